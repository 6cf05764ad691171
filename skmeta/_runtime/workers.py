"""Running jobs on a device, in this process or in joblib's workers.

An estimator packs its `device`, `n_jobs` and `cuda_graph` into a `Runtime`, and hands that down to
training and certifying. A learner cuts its tasks into stacks, and maps a job over them with it.
"""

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
    """Where work runs. It is not saved, and of its fields only `device` can affect a result."""

    device: torch.device
    n_jobs: int | None = None
    cuda_graph: bool = False
    is_auto: bool = False  # the user asked for device="auto", and not for this very device

    def __setstate__(self, state: dict) -> None:
        """Choose an automatic GPU again when unpickled, as a worker's machine may have none."""
        vars(self).update(state)  # the class is frozen, so attributes cannot be assigned
        if self.is_auto and self.device.type != "cpu":
            vars(self)["device"] = resolve_device("auto")

    def map(self, job: Callable[..., Result], calls: Iterable[tuple], n_calls: int) -> list[Result]:
        """Return ``job(runtime, *arguments)`` for each of the `n_calls` tuples in `calls`.

        `runtime` is the worker's copy of this object. `calls` may be lazy, so that the arguments of
        all jobs need not be in memory at once. A single job runs here, with no worker.
        """
        if n_calls < 2:
            return [_run(job, arguments, self) for arguments in calls]
        return Parallel(self.n_jobs)(delayed(_run)(job, arguments, self) for arguments in calls)


def _run(job: Callable[..., Result], arguments: tuple, runtime: Runtime) -> Result:
    # A worker has torch settings of its own, and must run the very learner that is certified.
    with full_precision(runtime.device):
        return job(runtime, *arguments)
