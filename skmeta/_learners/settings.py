"""The settings that users choose: those of adapting, and those that only training reads."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from skmeta._data.ragged import indices_in_task
from skmeta._data.rows import Rows
from skmeta._runtime.hashing import hash_rows, mix, sum_by_task
from skmeta._runtime.seeds import Stream, derive
from skmeta.bounds import Bound

DEFAULT_KL_WEIGHT = 0.05  # where there is no validation task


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
    shuffle_by: Literal["rows", "size"] = "rows"  # see `row_order`; format 1 has "size"
    unit_weight: float = 1.0  # the training rows' mean weight, which counts as one row

    def in_unit_weights(self, rows: Rows) -> Rows:
        return rows if rows.weight is None else replace(rows, weight=rows.weight / self.unit_weight)

    def n_prior_rows(self, sizes: np.ndarray) -> np.ndarray:
        """How many of each task's first rows move the prior. At least one row is left."""
        return np.minimum((self.prior_fraction * sizes).astype(int), sizes - 1)

    def row_order(self, rows: Rows) -> np.ndarray:
        """The order in which the learner uses the rows. Each task's stay together.

        It is a shuffle seeded by the rows themselves. So it does not depend on how they were
        stored, and different tasks are split independently, as the bounds assume.
        """
        if self.shuffle_by == "size":
            return order_by_size(rows, self.seed)
        sizes, task = rows.sizes, rows.task_of_row
        hashes, seed = hash_examples(rows), np.uint64(derive(self.seed, Stream.ROW_ORDER))
        keys = mix(mix(sum_by_task(hashes, sizes) + seed)[task] + indices_in_task(sizes))
        return np.lexsort((hashes, task))[np.lexsort((keys, task))]


def hash_examples(rows: Rows) -> np.ndarray:
    return mix(hash_rows(rows.X) ^ mix(hash_rows(rows.y)))


def order_by_size(rows: Rows, seed: int) -> np.ndarray:
    """One shuffle for all the tasks of a size. Meta-training uses it."""
    orders = {
        size: np.random.default_rng(derive(seed, Stream.ROW_ORDER, size)).permutation(size)
        for size in np.unique(rows.sizes).tolist()
    }
    return (
        np.concatenate([orders[size] for size in rows.sizes.tolist()])
        + rows.starts[rows.task_of_row]
    )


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
