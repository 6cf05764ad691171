"""Which device a job runs on, from an estimator's parameters and the job's size.

A `Prior` belongs to no device. Whoever calls it passes a `Placement`, which becomes the `Runtime`
that the learners take.
"""

from dataclasses import dataclass

import torch

from skmeta._data.rows import Rows
from skmeta._learners.base import Learner
from skmeta._runtime.device import CPU, device_or_cpu, resolve_device
from skmeta._runtime.workers import Runtime
from skmeta._training.untrained import LearnerSpec

# The sizes under which device="auto" stays on the CPU. Both are reasoned, not measured on a GPU.
# Adapting and predicting, in rows times weights. A CPU takes about a millisecond for one pass of
# that size, so a GPU has little to gain.
_SMALL_JOB = 2**25
# Meta-training, in multiplications for one pass over all the rows. A fit makes many such passes,
# and from this size it takes a CPU seconds, which is what starting CUDA costs.
_SMALL_FIT = 2**26


@dataclass(frozen=True)
class Placement:
    """The parameters of an estimator that say where its work runs."""

    device: str | torch.device = "auto"
    n_jobs: int | None = None
    cuda_graph: bool = False

    def for_use(self, learner: Learner, n_rows: int) -> Runtime:
        """Where to adapt on, or predict, so many rows. A device that is absent becomes the CPU."""
        if self.device == "auto" and n_rows * learner.network.n_numbers < _SMALL_JOB:
            return self._on(CPU)
        return self._on(device_or_cpu(self.device))

    def for_training(self, spec: LearnerSpec, rows: Rows) -> Runtime:
        """Where to meta-train. Many rows make a job large, just as a large network does."""
        device = resolve_device(self.device)
        if self.device == "auto" and device != CPU:
            n_multiplications = len(rows.y) * spec.work_per_row(rows)
            if n_multiplications < _SMALL_FIT:
                return self._on(CPU)
        return self._on(device)

    def before_network_is_known(self) -> torch.device:
        """Where a model without a prior tries its first small fits, on the rows of one task."""
        return resolve_device("cpu" if self.device == "auto" else self.device)

    def _on(self, device: torch.device) -> Runtime:
        return Runtime(
            device, n_jobs=self.n_jobs, cuda_graph=self.cuda_graph, is_auto=self.device == "auto"
        )
