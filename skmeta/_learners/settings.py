"""The settings of adaptation that users choose, and that every base learner follows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skmeta._runtime.seeds import Stream, derive
from skmeta._tasks.validation import Task, sizes_of
from skmeta.bounds import Bound


@dataclass(frozen=True)
class AdaptSettings:
    """They are saved with the prior. `max_iter=None` goes by each task's size."""

    bound: Bound
    delta: float
    kl_weight: float
    prior_fraction: float
    max_iter: int | None
    batch_size: int
    seed: int

    def n_prior_rows(self, sizes: np.ndarray) -> np.ndarray:
        """How many of each task's first rows move the prior. At least one row is left."""
        return np.minimum((self.prior_fraction * sizes).astype(int), sizes - 1)

    def shuffled(self, tasks: Sequence[Task]) -> list[Task]:
        """Tasks with their rows in the order in which the learner uses them."""
        orders = {}
        for size in np.unique(sizes_of(tasks)).tolist():
            rng = np.random.default_rng(derive(self.seed, Stream.ROW_ORDER, size))
            orders[size] = rng.permutation(size)
        return [task.take(orders[len(task.y)]) for task in tasks]
