"""The settings that users choose, as the learners get them from the estimators.

`AdaptSettings` say how one task is adapted, and stay with the prior. `TrainSettings` are read only
during meta-training. The order in which a learner uses a task's rows is also defined here, as the
settings' seed decides it.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from skmeta._data.rows import Rows, indices_in_task
from skmeta._runtime.hashing import hash_rows, mix, sum_by_task
from skmeta._runtime.seeds import Stream, derive
from skmeta.bounds import Bound

# What `kl_weight="auto"` falls back on, where there is no validation task to choose by.
DEFAULT_KL_WEIGHT = 0.05


@dataclass(frozen=True)
class AdaptSettings:
    """How a learner adapts to one task. They are saved with the prior."""

    bound: Bound  # adapting minimises its task-level part
    delta: float  # the probability with which that bound may fail
    kl_weight: float  # multiplies the KL coefficient that the bound gives
    # The fraction of a task's rows on which the Gibbs predictor fits a second, narrower prior. The
    # certificate is then on the other rows. With 0 there is no second prior.
    prior_fraction: float
    max_iter: int | None  # the optimiser's steps. None is "auto", which the learner decides
    batch_size: int  # a task's rows in one gradient step
    seed: int  # of the rows' order, and of the noise in the steps
    shuffle_by: Literal["rows", "size"] = "rows"  # what seeds a task's shuffle; see `row_order`
    unit_weight: float = 1.0  # the training rows' mean weight, which counts as one row

    def in_unit_weights(self, rows: Rows) -> Rows:
        """The rows, with weights in which 1 stands for one ordinary row."""
        if rows.weight is None:
            return rows
        return replace(rows, weight=rows.weight / self.unit_weight)

    def n_prior_rows(self, sizes: np.ndarray) -> np.ndarray:
        """How many of each task's first rows fit the second prior. At least one row is left."""
        return np.minimum((self.prior_fraction * sizes).astype(int), sizes - 1)

    def row_order(self, rows: Rows) -> np.ndarray:
        """Row indices in the order in which the learner uses them. Each task's stay together.

        A task's shuffle is seeded by its rows themselves. So it does not depend on how they were
        stored, and different tasks are split independently, as the bounds assume. With
        ``shuffle_by="size"`` it is `order_by_size` instead.
        """
        if self.shuffle_by == "size":
            return order_by_size(rows, self.seed)
        task_of_row = rows.task_of_row
        hashes = hash_examples(rows)
        # Sorting by hash undoes the order in which the rows came.
        canonical_order = np.lexsort((hashes, task_of_row))

        # A sum of hashes does not depend on that order either.
        seed = np.uint64(derive(self.seed, Stream.ROW_ORDER))
        task_seeds = mix(sum_by_task(hashes, rows.sizes) + seed)
        random_keys = mix(task_seeds[task_of_row] + indices_in_task(rows.sizes))
        shuffle = np.lexsort((random_keys, task_of_row))
        return canonical_order[shuffle]


def hash_examples(rows: Rows) -> np.ndarray:
    """A 64-bit hash of each row's features and target together: (rows,)."""
    return mix(hash_rows(rows.X) ^ mix(hash_rows(rows.y)))


def order_by_size(rows: Rows, seed: int) -> np.ndarray:
    """Row indices that shuffle each task, with one permutation for all the tasks of a size.

    Meta-training uses this order.
    """
    permutations = {
        size: np.random.default_rng(derive(seed, Stream.ROW_ORDER, size)).permutation(size)
        for size in np.unique(rows.sizes).tolist()
    }
    within_tasks = np.concatenate([permutations[size] for size in rows.sizes.tolist()])
    return within_tasks + rows.starts[rows.task_of_row]


@dataclass(frozen=True)
class HyperWidths:
    """The standard deviations of the two Gaussians over priors."""

    prior: float  # of the hyper-prior: the paper's κ_p
    posterior: float  # of the hyper-posterior: the paper's κ_s


@dataclass(frozen=True)
class TrainSettings:
    """The meta-learner's parameters of the same names, with None for "auto". They are not saved."""

    adapt_layers: str
    kl_weight: float | None
    prior_rank: int | None
    widths: HyperWidths
    max_iter: int | None
    task_batch_size: int | None
    learning_rate: float
    callbacks: list[Any]
    verbose: int
    narrows_head: bool = False  # whether a task is to be a small vector, as for a grouped model
    is_trial: bool = False  # only families are being compared, so a trainer may stop early
    # The codes, as in `Rows.label`, of the classes that a tuned encoder has not been trained on.
    unseen_labels: np.ndarray | None = None
