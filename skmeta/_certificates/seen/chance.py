"""Whether equal rows are a coincidence, copies as after oversampling, or draws from one pool."""

from typing import Any

import numpy as np
from scipy.stats import binom

from skmeta._certificates.seen.rows import Hashed, Tally, cell_codes, n_equal
from skmeta._runtime.hashing import mix

UNLIKELY = 1e-3
_SLACK = 3  # columns are correlated, and pools differ in size
_FEWEST_TILED = 10  # chance gives so many different rows even counts once in a thousand times
_MOST_QUESTIONS = 100  # so few distinct rows are a questionnaire, not a pool
_SAMPLE_NUMBERS = 2**20


def is_unusual(count: Any, total: Any, chance: Any) -> np.ndarray:
    """Whether `count` matches of `total` are too many, if each happens with `chance`."""
    return binom.sf(count - 1, total, np.minimum(chance, 1)) < UNLIKELY


def recurrence(hashes: np.ndarray, sizes: np.ndarray) -> float:
    """The part of each task's distinct rows that another task has too. One task's rows compare."""
    values = Tally.of(hashes, sizes).values if len(sizes) > 1 else hashes
    return float(np.mean(n_equal(values) > 1))


def chances_from_others(rows: Hashed) -> np.ndarray:
    """For each task, the chance that one of its rows has the features of a row of another."""
    own = Tally.of(rows.features, rows.sizes)
    n_pairs = rows.sizes * (rows.sizes.sum() - rows.sizes)
    n_elsewhere = n_equal(own.values, own.counts) - own.counts
    return own.sum(own.counts * n_elsewhere) / np.maximum(n_pairs, 1)


def count_copies(
    rows: Hashed, *, pair_chance: np.ndarray | float, pairs_by_design: int
) -> np.ndarray:
    """How many of each task's rows equal another of its rows more often than chance explains.

    A model gets a copy right by heart. Four things show that rows repeat by nature instead: they
    recur in other tasks, by `pair_chance`; they recur with other labels; their columns have few
    values; or every task has as many such pairs, by design.
    """
    sizes, examples = rows.sizes, Tally.of(rows.examples[:, 0], rows.sizes)
    n_distinct = examples.sum()
    if (n_distinct == sizes).all():
        return sizes - n_distinct
    n_pairs, n_equal_rows = sizes * (sizes - 1) // 2, Tally.of(rows.features, sizes).n_equal_pairs
    n_other_labels = n_pairs - Tally.of(rows.labels, sizes).n_equal_pairs
    by_labels = (n_equal_rows - examples.n_equal_pairs) / np.maximum(n_other_labels, 1)
    unusual = is_unusual(n_equal_rows, n_pairs, _SLACK * np.maximum(pair_chance, by_labels))
    unusual &= (n_distinct < sizes) & (n_equal_rows < n_pairs)  # all alike, they may all be empty
    if unusual.any():
        chances = _chances_by_columns(rows.select(unusual), examples.n_equal_pairs[unusual])
        unusual[unusual] = is_unusual(n_equal_rows[unusual], n_pairs[unusual], _SLACK * chances)
    is_repeated_whole = (examples.common_divisors > 1) & (n_distinct >= _FEWEST_TILED)
    has_copies = (unusual | is_repeated_whole) & (n_equal_rows > pairs_by_design)
    return np.where(has_copies, sizes - n_distinct, 0)


def _chances_by_columns(rows: Hashed, n_in_question: np.ndarray) -> np.ndarray:
    """The chance that two rows of each task are equal, if its columns are independent."""
    cells = np.sort(rows.task_of_row[:, None] << 32 | _short(rows.X), axis=0)
    places = np.arange(len(cells))[:, None]
    is_new = np.vstack([np.ones_like(cells[:1], dtype=bool), cells[1:] != cells[:-1]])
    n_earlier = places - np.maximum.accumulate(places * is_new, axis=0)
    n_tied = np.add.reduceat(n_earlier, np.cumsum(rows.sizes) - rows.sizes)
    # A column whose values recur only in the rows in question is no excuse for them.
    n_tied *= n_tied > n_in_question[:, None]
    return (n_tied / np.maximum(rows.sizes * (rows.sizes - 1) / 2, 1)[:, None]).prod(1)


def _short(cells: np.ndarray) -> np.ndarray:
    return (mix(cell_codes(cells)) >> np.uint64(32)).astype(np.int64)


def sample_of(cells: np.ndarray) -> np.ndarray:
    """Enough rows to tell what the columns are like."""
    return cells[:: 1 + cells.size // _SAMPLE_NUMBERS]


def is_pool(rows: Hashed) -> bool:
    """Whether tasks share rows that their columns would not make equal by chance."""
    own = Tally.of(rows.distinct.features, rows.distinct.sizes)
    n_holders = np.unique(own.values, return_counts=True)[1]
    n_shared = np.count_nonzero(n_holders > 1)
    if len(n_holders) <= _MOST_QUESTIONS or n_shared < max(3, len(n_holders) / 100):
        return False
    sample = sample_of(rows.X)
    [chance] = _chances_by_columns(Hashed(sample, sample, np.array([len(sample)])), np.array([-1]))
    return bool(chance * len(own.values) ** 2 / 2 < n_shared / 100)
