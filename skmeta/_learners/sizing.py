"""How large a meta-training job is: the sizes that "auto" stands for, and their memory."""

import math

import numpy as np

from skmeta._learners.settings import TrainSettings
from skmeta._network.network import Network
from skmeta._runtime.device import CPU
from skmeta._runtime.memory import require_memory

COPIES_PER_WEIGHT = 40  # the prior's parts with Adam's state, and one task's buffers
_TASKS_PER_FACTOR, _MOST_FACTORS = 10, 8
_EPOCHS, _STEP_MULTIPLE = 12, 10
_FEWEST_TASKS_PER_STEP, _MOST_TASKS_PER_STEP = 8, 128
_BUFFERS_PER_TASK, _COPIES_PER_SHARED_WEIGHT = 8, 12
_TASKS_PER_HEAD_FACTOR, _MOST_HEAD_FACTORS = 4, 16
_NUMBERS_PER_STEP, _MOST_SOLVED_TASKS = 2**21, 32
_FEWEST_ROWS_PER_STEP, _MOST_ROWS_PER_STEP = 128, 1024


class JobSize:
    """The prior's `rank`, the `n_steps` to take, and the `tasks_per_step`."""

    def __init__(
        self,
        settings: TrainSettings,
        sizes: np.ndarray,
        batch_size: int,
        network: Network,
        fewest_steps: int = 400,
        most_steps: int = 2000,
    ) -> None:
        self._sizes, self._network = sizes, network
        self._rows_per_step = np.minimum(sizes, batch_size)
        self.rows_per_task = batch_size
        self.rank = self._automatic_rank() if settings.prior_rank is None else settings.prior_rank
        self.tasks_per_step = min(settings.task_batch_size or self._comfortable(), len(sizes))
        self.n_steps = settings.max_iter or self._enough_steps(fewest_steps, most_steps)

    def _automatic_rank(self) -> int:
        return min(len(self._sizes) // _TASKS_PER_FACTOR, _MOST_FACTORS)

    def _comfortable(self) -> int:
        count = 2 * self._network.tasks_at_once(self._rows_per_step.max(), CPU)  # on any device
        return int(np.clip(count, _FEWEST_TASKS_PER_STEP, _MOST_TASKS_PER_STEP))

    def _enough_steps(self, fewest: int, most: int) -> int:
        per_task = _EPOCHS * np.median(self._sizes / self._rows_per_step)
        wanted = per_task * len(self._sizes) / self.tasks_per_step
        n_steps = int(np.clip(wanted, fewest, most))
        return n_steps - n_steps % _STEP_MULTIPLE

    def _n_copies(self) -> float:
        """How many numbers training keeps for each weight."""
        return COPIES_PER_WEIGHT + 6 * self.rank + _BUFFERS_PER_TASK * self.tasks_per_step

    def check_memory(self, row_shape: tuple[int, ...]) -> None:
        network, n_rows = self._network, int(self._sizes.sum())
        activations = self.tasks_per_step * int(self._rows_per_step.max()) * network.row_cost
        require_memory(
            4
            * (
                2 * n_rows * math.prod(row_shape)
                + self._n_copies() * network.n_weights
                + 2 * activations
            ),
            f"Training {network.n_weights:,} weights on {n_rows:,} rows",
            "Lower task_batch_size, batch_size or prior_rank, freeze layers, or use fewer rows.",
            network.device,
        )


class LastLayerJobSize(JobSize):
    """A task costs only its rows here, and a factor only a row of the last layer."""

    def _automatic_rank(self) -> int:
        return min(len(self._sizes) // _TASKS_PER_HEAD_FACTOR, _MOST_HEAD_FACTORS)

    def _comfortable(self) -> int:
        n_rows = int(np.median(self._rows_per_step))
        affordable = _NUMBERS_PER_STEP // (n_rows * self._network.row_cost)
        wanted = max(affordable, math.ceil(_FEWEST_ROWS_PER_STEP / n_rows))
        return min(wanted, _MOST_SOLVED_TASKS, math.ceil(_MOST_ROWS_PER_STEP / n_rows))

    def _n_copies(self) -> float:
        head_part = min(1, self._network.row_cost / self._network.n_weights)
        return _COPIES_PER_SHARED_WEIGHT + 6 * self.rank * head_part
