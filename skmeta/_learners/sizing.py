"""How large a meta-training job is: the sizes that "auto" stands for, and their memory.

Each `Trainer` makes a `JobSize` before it allocates anything. A size that the user gave is taken as
it is. The others follow from the tasks' sizes and the network, and never from the device, so that
all devices train alike.
"""

import math

import numpy as np

from skmeta._learners.settings import TrainSettings
from skmeta._network.network import Network
from skmeta._runtime.device import CPU
from skmeta._runtime.memory import require_memory

# The prior's rank. A factor is learned from how tasks differ, so more tasks support more factors.
_TASKS_PER_FACTOR = 10
_MOST_FACTORS = 8
# The same two for a prior over the last layer alone.
_TASKS_PER_HEAD_FACTOR = 4
_MOST_HEAD_FACTORS = 16

# The number of steps.
_EPOCHS = 12  # passes through a typical task's rows
STEPS_PER_ROUND = 10  # longer rounds wait less for the device, but follow a staler tangent

# The tasks in a step. More of them steady the prior's gradient, and make the step slower.
_FEWEST_TASKS_PER_STEP = 8
_MOST_TASKS_PER_STEP = 128
# For the last-layer learner, the tasks in a step follow from these limits on the step's rows.
_ACTIVATIONS_PER_STEP = 2**21
_FEWEST_ROWS_PER_STEP = 128
_MOST_ROWS_PER_STEP = 1024
_MOST_SOLVED_TASKS = 32  # in one step
_MOST_ROWS_OF_EPISODES = 1024  # in one step, padding included
_MOST_ROWS_IN_TRIAL = 384  # a trial learns only a few variances

# For the estimate of memory: how many numbers training holds for each of the network's weights.
COPIES_PER_WEIGHT = 40  # the prior's parts with Adam's state, and one task's buffers
_COPIES_PER_FACTOR = 6  # further ones, for each of the prior's factors
_COPIES_PER_TASK = 8  # further ones, for each task in a step
_COPIES_PER_SHARED_WEIGHT = 12  # a weight that has no posterior


class JobSize:
    """The size of a job for the all-layers learner, on tasks of these `sizes`.

    The attributes are the prior's `rank`, the `n_steps` to take, the `tasks_per_step`, and the most
    `rows_per_task` in a step. An automatic `n_steps` lies between `fewest_steps` and `most_steps`.
    """

    def __init__(
        self,
        settings: TrainSettings,
        sizes: np.ndarray,
        batch_size: int,
        network: Network,
        *,
        fewest_steps: int = 400,
        most_steps: int = 2000,
    ) -> None:
        self._sizes = sizes
        self._network = network
        self._is_trial = settings.is_trial
        self._batch_sizes = np.minimum(sizes, batch_size)  # (tasks,): each one's rows in a step
        self.rows_per_task = batch_size
        self.rank = self._automatic_rank() if settings.prior_rank is None else settings.prior_rank
        tasks_per_step = settings.task_batch_size or self._automatic_tasks_per_step()
        self.tasks_per_step = min(tasks_per_step, len(sizes))
        self.n_steps = settings.max_iter or self._automatic_n_steps(fewest_steps, most_steps)

    def _automatic_rank(self) -> int:
        return min(len(self._sizes) // _TASKS_PER_FACTOR, _MOST_FACTORS)

    def _automatic_tasks_per_step(self) -> int:
        # The CPU's capacity is used on every device, or the result would depend on the device.
        n_tasks = 2 * self._network.tasks_at_once(self._batch_sizes.max(), CPU)
        return int(np.clip(n_tasks, _FEWEST_TASKS_PER_STEP, _MOST_TASKS_PER_STEP))

    def _automatic_n_steps(self, fewest: int, most: int) -> int:
        steps_per_task = _EPOCHS * np.median(self._sizes / self._batch_sizes)
        wanted = steps_per_task * len(self._sizes) / self.tasks_per_step
        n_steps = int(np.clip(wanted, fewest, most))
        return n_steps - n_steps % STEPS_PER_ROUND

    def _copies_per_weight(self) -> float:
        """How many numbers training holds for each weight."""
        for_factors = _COPIES_PER_FACTOR * self.rank
        return COPIES_PER_WEIGHT + for_factors + _COPIES_PER_TASK * self.tasks_per_step

    def check_memory(self, row_shape: tuple[int, ...]) -> None:
        """Raise a MemoryError that says what to lower, if the job cannot fit on the device."""
        network = self._network
        n_rows = int(self._sizes.sum())
        rows_per_step = self.tasks_per_step * int(self._batch_sizes.max())
        for_rows = 2 * n_rows * math.prod(row_shape)
        for_weights = self._copies_per_weight() * network.n_weights
        for_activations = 2 * rows_per_step * network.row_cost
        require_memory(
            np.dtype(np.float32).itemsize * (for_rows + for_weights + for_activations),
            f"Training {network.n_weights:,} weights on {n_rows:,} rows",
            "Lower task_batch_size, batch_size or prior_rank, freeze layers, or use fewer rows.",
            network.device,
        )


class LastLayerJobSize(JobSize):
    """The size of a job for the last-layer learner.

    A task costs only its rows here, and a factor is only as long as a row of the last layer.
    """

    def _automatic_rank(self) -> int:
        return min(len(self._sizes) // _TASKS_PER_HEAD_FACTOR, _MOST_HEAD_FACTORS)

    def _automatic_tasks_per_step(self) -> int:
        rows_per_task = int(np.median(self._batch_sizes))
        affordable = _ACTIVATIONS_PER_STEP // (rows_per_task * self._network.row_cost)
        fewest = math.ceil(_FEWEST_ROWS_PER_STEP / rows_per_task)
        most = min(_MOST_SOLVED_TASKS, math.ceil(_MOST_ROWS_PER_STEP / rows_per_task))
        return min(max(affordable, fewest), most)

    def episodes_per_step(self, rows_per_episode: int, asked: int | None) -> int:
        """How many episodes make a step, unless the user has `asked`. A task may have several."""
        affordable = _ACTIVATIONS_PER_STEP // self._network.row_cost
        # A step that has each row once is steady enough.
        most = _MOST_ROWS_IN_TRIAL if self._is_trial else _MOST_ROWS_OF_EPISODES
        n_rows = np.clip(min(affordable, self._sizes.sum()), _FEWEST_ROWS_PER_STEP, most)
        return asked or math.ceil(n_rows / rows_per_episode)

    def _copies_per_weight(self) -> float:
        # A row's activations include the last layer's inputs, so they bound a factor's length.
        factor_fraction = min(1, self._network.row_cost / self._network.n_weights)
        return _COPIES_PER_SHARED_WEIGHT + _COPIES_PER_FACTOR * self.rank * factor_fraction
