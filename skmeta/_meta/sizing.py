"""How large a meta-training job is: the sizes that "auto" stands for, and their memory."""

import math

import numpy as np

from skmeta._meta.settings import TrainSettings
from skmeta._network.architecture import COPIES_PER_WEIGHT
from skmeta._network.network import Network
from skmeta._runtime.memory import require_memory

_TASKS_PER_FACTOR, _MOST_FACTORS = 10, 8
_EPOCHS, _FEWEST_STEPS, _MOST_STEPS, _STEP_MULTIPLE = 12, 400, 2000, 10
_FEWEST_TASKS_PER_STEP, _MOST_TASKS_PER_STEP = 8, 128
_BUFFERS_PER_TASK = 8


class JobSize:
    """The prior's `rank`, the `n_steps` to take, and the `tasks_per_step`."""

    def __init__(
        self, settings: TrainSettings, sizes: np.ndarray, batch_size: int, network: Network
    ) -> None:
        self._sizes, self._network = sizes, network
        self._rows_per_step = np.minimum(sizes, batch_size)
        automatic_rank = min(len(sizes) // _TASKS_PER_FACTOR, _MOST_FACTORS)
        self.rank = automatic_rank if settings.prior_rank is None else settings.prior_rank
        self.tasks_per_step = min(settings.task_batch_size or self._comfortable(), len(sizes))
        self.n_steps = settings.max_iter or self._enough_steps()

    def _comfortable(self) -> int:
        count = 2 * self._network.tasks_at_once(self._rows_per_step.max())
        return int(np.clip(count, _FEWEST_TASKS_PER_STEP, _MOST_TASKS_PER_STEP))

    def _enough_steps(self) -> int:
        per_task = _EPOCHS * np.median(self._sizes / self._rows_per_step)
        wanted = per_task * len(self._sizes) / self.tasks_per_step
        n_steps = int(np.clip(wanted, _FEWEST_STEPS, _MOST_STEPS))
        return n_steps - n_steps % _STEP_MULTIPLE

    def check_memory(self, row_shape: tuple[int, ...]) -> None:
        network, n_rows = self._network, int(self._sizes.sum())
        copies = COPIES_PER_WEIGHT + 6 * self.rank + _BUFFERS_PER_TASK * self.tasks_per_step
        activations = self.tasks_per_step * int(self._rows_per_step.max()) * network.row_cost
        require_memory(
            4 * (2 * n_rows * math.prod(row_shape) + copies * network.n_weights + 2 * activations),
            f"Training {network.n_weights:,} weights on {n_rows:,} rows",
            "Lower task_batch_size, batch_size or prior_rank, freeze layers, or use fewer rows.",
            network.device,
        )
