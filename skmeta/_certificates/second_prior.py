"""When the rows that move the prior are not a fair sample of their task.

`adapt` splits a task's rows in two. The first part *moves the prior*: a posterior is fitted to it,
and a narrow Gaussian around that becomes the *second prior*, which makes the KL small. The bound is
taken on the other part, the *bound rows*. See "Moving the prior" in docs/proofs.md.

A bound over many tasks needs each task split at random, independently of the others. But `adapt`
must be repeatable, so its split is a fixed function of what it gets. `by_bound` asks here whether
that has made a difference. Both it and `single_task` also ask whether the first part is empty
where the prior needs it.
"""

from collections.abc import Iterable
from itertools import compress

import numpy as np

from skmeta._certificates.seen.rows import ValueCounts, n_equal
from skmeta._data.rows import Rows
from skmeta._learners.base import Learner
from skmeta._learners.settings import AdaptSettings, hash_examples
from skmeta._runtime.hashing import sum_by_task
from skmeta._runtime.precision import ROUNDING_ERROR

# A task with this many distinct rows does not equal another by chance. Independent draws give the
# same rows again with a chance of at most 12! / 12^12, which is below 1 in 18,000.
_TOO_MANY_ROWS_TO_RECUR = 12
# Labels count as ordered beyond this many standard deviations from what a shuffle gives. A lower
# number would notice a weaker order, and void more certificates on shuffled rows.
_ORDER_DEVIATIONS = 4

_REMEDY = 'Use method="holdout", or fit with prior_fraction=0.'
CLASSES_FROM_BOUND_ROWS = (
    "the task's classes were read from the very rows that would certify. Fit with a prior_fraction "
    "that sets aside at least one row of each task, or call certify on test rows."
)


def reads_classes_from_bound_rows(learner: Learner, sizes: np.ndarray) -> np.ndarray:
    """Mark the tasks, of these `sizes`, whose classes could only come from the rows of the bound.

    If tasks have their own classes, those are part of the prior, which must not see these rows. So
    the rows that move the prior have to name them, and there must be such rows.
    """
    if learner.family.targets.are_shared:
        return np.zeros(len(sizes), dtype=bool)
    return learner.settings.n_prior_rows(sizes) == 0


def split_alike(settings: AdaptSettings, rows: Rows) -> np.ndarray:
    """Mark the small tasks that equal another, and so are split in the same way as that one.

    The shuffle is seeded by a task's rows, and a few independent rows can be the same in two tasks.
    """
    if settings.shuffle_by != "rows":
        return np.zeros(rows.n_tasks, dtype=bool)
    row_hashes = hash_examples(rows)
    task_hashes = sum_by_task(row_hashes, rows.sizes)
    equals_another = n_equal(task_hashes) > 1

    n_distinct_rows = ValueCounts.of(row_hashes, rows.sizes).n_distinct
    # If all of a task's rows are the same, every split of them is too.
    does_split_matter = (settings.n_prior_rows(rows.sizes) > 0) & (n_distinct_rows > 1)
    return equals_another & does_split_matter & (n_distinct_rows < _TOO_MANY_ROWS_TO_RECUR)


def unfair_split(settings: AdaptSettings, rows: Rows, is_alike: np.ndarray) -> str | None:
    """Say why no bound holds for these support `rows`, or return None if their split is fair.

    `is_alike` is the result of `split_alike`.
    """
    is_split = settings.n_prior_rows(rows.sizes) > 0
    # With ``shuffle_by="size"``, a task's size alone seeds its shuffle, so the same positions of
    # every task move the prior. That is a random split only if the rows come in a random order.
    if settings.shuffle_by == "size":
        labels_of_split_tasks = compress(rows.by_task(rows.y), is_split)
        if _labels_are_ordered(labels_of_split_tasks):
            return (
                "this prior was saved by a release that splits a task's rows by their position, "
                "and these rows are not in random order. Shuffle each task's rows before you call "
                f"certify or adapt. {_REMEDY}"
            )
    if is_alike.sum() > is_split.sum() / 2:
        return (
            f"most tasks equal another task, and equal tasks are split in the same way. {_REMEDY}"
        )
    return None


def _labels_are_ordered(labels_by_task: Iterable[np.ndarray]) -> bool:
    """Whether neighbouring rows share their label much more or less often than in a shuffle."""
    excess = 0.0
    variance = 0.0
    for y in labels_by_task:
        _, counts = np.unique(y, return_counts=True)
        n_neighbours = len(y) - 1
        # In a shuffle, two rows share a label with the chance sum_k n_k (n_k - 1) / (n (n - 1)).
        chance = (counts * (counts - 1)).sum() / (len(y) * n_neighbours)
        n_matches = (y[1:] == y[:-1]).sum()
        excess += n_matches - n_neighbours * chance
        variance += n_neighbours * chance * (1 - chance)  # as if the matches were independent
    # Rounding must not count as an order where a shuffle could change nothing.
    return abs(excess) > _ORDER_DEVIATIONS * variance**0.5 + ROUNDING_ERROR
