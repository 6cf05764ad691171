"""Spreading stacks of tasks over joblib's workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from sklearn.utils.parallel import Parallel, delayed

from skmeta._runtime.device import full_precision, resolve_device

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Runtime:
    """Where work runs. Nothing here is saved, and results depend on none of it but the device."""

    device: torch.device
    n_jobs: int | None = None
    cuda_graph: bool = False
    is_auto: bool = False

    def __setstate__(self, state: dict) -> None:
        """A worker may be on another machine, with other devices."""
        own = (
            {"device": resolve_device("auto")}
            if state["is_auto"] and state["device"].type != "cpu"
            else {}
        )
        vars(self).update(state | own)

    def map(
        self,
        jobs: Sequence[Callable[[list[Item]], Sequence[Result]]],
        items: Sequence[Item],
        stacks: Sequence[np.ndarray],
    ) -> list[Result]:
        """One result per item. Each job gets the items of its stack of indices."""
        parts = Parallel(self.n_jobs if len(stacks) > 1 else 1)(
            delayed(_run)(job, [items[i] for i in stack], self)
            for job, stack in zip(jobs, stacks, strict=True)
        )
        results = [result for part in parts for result in part]
        return [results[i] for i in np.argsort(np.concatenate(stacks))]


def _run(job: Callable[[list], Sequence], items: list, runtime: Runtime) -> Sequence:
    # Adapting too: the learner that is deployed must be the one that was certified.
    with full_precision(runtime.device):
        return job(items)
