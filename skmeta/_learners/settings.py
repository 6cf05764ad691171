"""The settings that users choose: those of adapting, and those that only training reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from skmeta._data.validation import Pooled, Task, sizes_of
from skmeta._runtime.hashing import hash_rows, mix, owners, positions, sum_by_task
from skmeta._runtime.seeds import Stream, derive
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
    order_by: Literal["rows", "size"]  # see `row_order`; "size" is for priors of format 1

    def n_prior_rows(self, sizes: np.ndarray) -> np.ndarray:
        """How many of each task's first rows move the prior. At least one row is left."""
        return np.minimum((self.prior_fraction * sizes).astype(int), sizes - 1)

    def row_order(self, tasks: Pooled) -> np.ndarray:
        """The order in which the learner uses the rows. Each task's stay together.

        It is a shuffle seeded by the rows themselves. So it does not depend on how they were
        stored, and different tasks are split independently, as the bounds assume.
        """
        sizes, task = tasks.sizes, owners(tasks.sizes)
        if self.order_by == "size":
            return (
                np.concatenate(orders_by_size(sizes, self.seed)) + (np.cumsum(sizes) - sizes)[task]
            )
        hashes, seed = hash_examples(tasks), np.uint64(derive(self.seed, Stream.ROW_ORDER))
        keys = mix(mix(sum_by_task(hashes, sizes) + seed)[task] + positions(sizes))
        return np.lexsort((hashes, task))[np.lexsort((keys, task))]


def hash_examples(rows: Task | Pooled) -> np.ndarray:
    return mix(hash_rows(rows.X) ^ mix(hash_rows(rows.y)))


def orders_by_size(sizes: np.ndarray, seed: int) -> list[np.ndarray]:
    """One shuffle for all the tasks of a size."""
    orders = {
        size: np.random.default_rng(derive(seed, Stream.ROW_ORDER, size)).permutation(size)
        for size in np.unique(sizes).tolist()
    }
    return [orders[size] for size in sizes.tolist()]


def shuffled(tasks: Sequence[Task], seed: int) -> list[Task]:
    """The tasks with their rows in the order that meta-training uses."""
    return list(map(Task.take, tasks, orders_by_size(sizes_of(tasks), seed)))


@dataclass(frozen=True)
class HyperWidths:
    """kappa_p and kappa_s, as standard deviations."""

    prior: float
    posterior: float


@dataclass(frozen=True)
class TrainSettings:
    """The estimator's parameters of the same names, with None for "auto". They are not saved."""

    adapt_layers: str
    kl_weight: float | None
    prior_rank: int | None
    widths: HyperWidths
    max_iter: int | None
    task_batch_size: int | None
    learning_rate: float
    callbacks: list[Any]
    verbose: int
    plain_prior: bool = False
