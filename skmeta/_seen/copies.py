"""Rows that equal another row of their task more often than chance explains, as after oversampling.

A copy is no new evidence, and a model that has learned it by heart gets it right. Three things show
that rows repeat by nature instead: they recur in other tasks, they recur with other labels, or
their columns have few values.
"""

import numpy as np

from skmeta._runtime.hashing import as_float32, owners
from skmeta._seen.fingerprints import Rows, without_labels
from skmeta._seen.memory import RowMemory, is_unusual
from skmeta._seen.overlap import TaskSets

_SLACK = 3  # columns are correlated, and pools differ in size
_FEWEST_TILED = 10  # chance gives so many different rows even counts once in a thousand times


def count_copies(rows: Rows, own: RowMemory, pool_chance: float) -> np.ndarray:
    """How many of each task's rows must be taken for copies. `own` is the memory of `rows`."""
    sets, sizes = own.sets, rows.sizes
    n_distinct = np.bincount(sets.tasks, minlength=len(sizes))
    if (n_distinct == sizes).all():
        return sizes - n_distinct
    is_tiled = np.gcd.reduceat(sets.counts, np.cumsum(n_distinct) - n_distinct) > 1
    n_equal, n_pairs = _n_equal_features(own), sizes * (sizes - 1) // 2
    chances = _SLACK * np.maximum(pool_chance, _chances_by_labels(own))
    unusual = is_unusual(n_equal, n_pairs, chances.clip(max=1)) & (n_distinct < sizes)
    if unusual.any():
        suspects = rows.where(np.flatnonzero(unusual[owners(sizes)]))
        chances = _SLACK * _chances_by_columns(suspects, own.n_equal_pairs[unusual])
        unusual[unusual] = is_unusual(n_equal[unusual], n_pairs[unusual], chances.clip(max=1))
    return (sizes - n_distinct) * (unusual | (is_tiled & (n_distinct >= _FEWEST_TILED)))


def chance_of_match(rows: Rows, own: RowMemory, pool_chance: float, n_others: int) -> float:
    """The chance that a row of one task equals any of `n_others` further draws from it."""
    chances = pool_chance, *_chances_by_labels(own), *_chances_by_columns(rows, own.n_equal_pairs)
    return 1 - (1 - min(1, _SLACK * max(chances))) ** n_others


def _n_equal_features(own: RowMemory) -> np.ndarray:
    return TaskSets.of(without_labels(own.fingerprints), own.sizes).n_equal_pairs(len(own.sizes))


def _chances_by_labels(own: RowMemory) -> np.ndarray:
    """How often two rows with different labels have equal features. No copy is such a pair."""
    labels = TaskSets.of(own.fingerprints ^ without_labels(own.fingerprints), own.sizes)
    n_pairs = own.sizes * (own.sizes - 1) / 2 - labels.n_equal_pairs(len(own.sizes))
    return (_n_equal_features(own) - own.n_equal_pairs) / np.maximum(n_pairs, 1)


def _chances_by_columns(rows: Rows, n_equal_pairs: np.ndarray) -> np.ndarray:
    """The chance that two rows of each task are equal, if its columns are independent."""
    tasks, places = owners(rows.sizes).astype(np.uint64), np.arange(len(rows.X))[:, None]
    cells = np.sort(tasks[:, None] << np.uint64(32) | as_float32(rows.X).view(np.uint32), axis=0)
    is_new = np.vstack([np.ones_like(cells[:1], dtype=bool), cells[1:] != cells[:-1]])
    n_earlier = places - np.maximum.accumulate(places * is_new, axis=0)
    n_tied = np.add.reduceat(n_earlier, np.cumsum(rows.sizes) - rows.sizes)
    # A column whose values recur only in the rows in question is no excuse for them.
    n_tied *= n_tied > n_equal_pairs[:, None]
    return (n_tied / np.maximum(rows.sizes * (rows.sizes - 1) / 2, 1)[:, None]).prod(1)
