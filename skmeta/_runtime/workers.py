"""Spreading stacks of tasks over joblib's workers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import torch
from joblib import Parallel, delayed  # scikit-learn's would reset the process's warning filters

from skmeta._runtime.device import resolve_device
from skmeta._runtime.precision import full_precision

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

    def map(self, job: Callable[..., Result], calls: Iterable[tuple], n_calls: int) -> list[Result]:
        """The result of `job` for each tuple of arguments, which follow the worker's runtime."""
        if n_calls < 2:
            return [_run(job, arguments, self) for arguments in calls]
        return Parallel(self.n_jobs)(delayed(_run)(job, arguments, self) for arguments in calls)


def _run(job: Callable[..., Result], arguments: tuple, runtime: Runtime) -> Result:
    # Adapting too: the learner that is deployed must be the one that was certified.
    with full_precision(runtime.device):
        return job(runtime, *arguments)
