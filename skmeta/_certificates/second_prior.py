"""When the rows that move the prior are not a fair sample of their task.

A bound over many tasks needs each task split at random, independently of the others. But `adapt`
must be repeatable, so its split is a fixed function of what it gets.
"""

from collections.abc import Iterable
from itertools import compress

import numpy as np

from skmeta._certificates.seen.rows import Tally, n_equal
from skmeta._data.rows import Rows
from skmeta._learners.base import Learner
from skmeta._learners.settings import AdaptSettings, hash_examples
from skmeta._runtime.hashing import sum_by_task

_DEVIATIONS = 4
_FEWEST_UNREPEATED = 12  # independent draws give so many distinct rows again at most 1 in 18,000
_REMEDY = 'Use method="holdout", or fit with prior_fraction=0.'


CLASSES_FROM_BOUND_ROWS = (
    "the task's classes were read from the very rows that would certify. Fit with a "
    "prior_fraction that gives each task a row, or certify on test rows."
)


def reads_classes_from_bound_rows(learner: Learner, sizes: np.ndarray) -> np.ndarray:
    """A task's own classes are part of its prior, so the rows that move it must name them."""
    return (learner.settings.n_prior_rows(sizes) == 0) & (not learner.family.targets.are_shared)


def split_alike(settings: AdaptSettings, rows: Rows) -> np.ndarray:
    """Marks tasks that equal another, as independent rows can make them, and so share its split."""
    hashes, sizes = hash_examples(rows), rows.sizes
    n_distinct, is_split = Tally.of(hashes, sizes).sum(), settings.n_prior_rows(sizes) > 0
    can_matter = is_split & (n_distinct > 1) & (n_distinct < _FEWEST_UNREPEATED)
    return can_matter & (n_equal(sum_by_task(hashes, sizes)) > 1) & (settings.shuffle_by == "rows")


def unfair_split(settings: AdaptSettings, rows: Rows, alike: np.ndarray) -> str | None:
    """Why no bound holds for these support rows, if that is so."""
    is_split = settings.n_prior_rows(rows.sizes) > 0
    if settings.shuffle_by == "size" and _labels_are_ordered(
        compress(rows.by_task(rows.y), is_split)
    ):
        return (
            "this prior was saved by a release that splits a task's rows by their position, "
            f"and these are not in random order. Shuffle them, here and for adapt. {_REMEDY}"
        )
    if 2 * alike.sum() > is_split.sum():
        return f"most tasks equal another one, and equal tasks are split in the same way. {_REMEDY}"
    return None


def _labels_are_ordered(tasks: Iterable[np.ndarray]) -> bool:
    """Whether neighbouring rows share their label much more or less often than in a shuffle."""
    excess = variance = 0.0
    for y in tasks:
        counts = np.unique(y, return_counts=True)[1]
        chance = (counts * (counts - 1)).sum() / (len(y) * (len(y) - 1))
        excess += (y[1:] == y[:-1]).sum() - (len(y) - 1) * chance
        variance += (len(y) - 1) * chance * (1 - chance)
    return abs(excess) > _DEVIATIONS * variance**0.5 + 1e-9
