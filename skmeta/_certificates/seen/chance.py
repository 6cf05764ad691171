"""How often rows are equal *by nature*, that is, although nothing was copied.

That happens if their columns have few values, or if all tasks are sampled from one *pool*, a finite
set of rows such as the images of one data set. So the checks of this folder first estimate the
chance of a match with the functions here, and then ask `is_unusual` whether there are more matches
than that chance explains. *Cells* are the entries of a table, as numbers.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import binom

from skmeta._certificates.seen.rows import (
    CheckedTasks,
    HashedRows,
    ValueCounts,
    cell_codes,
    n_equal,
)
from skmeta._data.rows import task_indices
from skmeta._runtime.hashing import mix

# The level of `is_unusual`. A higher one notices more, and accuses more innocent data.
SIGNIFICANCE_LEVEL = 1e-3
# Tasks answer one questionnaire, and are not from a pool, if they have no more distinct rows than
# this between them, and if the average task has at least this share of those rows.
_MOST_QUESTIONS = 100
_SHARE_OF_QUESTIONS = 0.9
# A pool shows in at least so many rows that several tasks have, and in this share of all rows.
_FEWEST_SHARED_ROWS = 3
_LEAST_SHARED_FRACTION = 0.01
# In a pool, chance explains less than this fraction of the shared rows.
_MOST_EXPLAINED_FRACTION = 0.01
# A sample of about so many cells shows what the columns are like, and is quick to sort.
_CELLS_IN_SAMPLE = 2**20


def is_unusual(n_matches: ArrayLike, n_trials: ArrayLike, chance: ArrayLike) -> np.ndarray:
    """Test whether `n_matches` are too many, if each of `n_trials` is a match with `chance`."""
    p_value = binom.sf(np.subtract(n_matches, 1), n_trials, np.minimum(chance, 1))
    return p_value < SIGNIFICANCE_LEVEL


def recurrence(hashes: np.ndarray, sizes: np.ndarray) -> float:
    """Estimate the chance that a fresh task's row is in these tasks, by leaving each out in turn.

    That is the share of the tasks' distinct rows that another task has too. If there is only one
    task, each of its rows is left out in turn.
    """
    if len(sizes) > 1:
        hashes = ValueCounts.of(hashes, sizes).values
    return float(np.mean(n_equal(hashes) > 1))


def chances_from_other_tasks(rows: HashedRows) -> np.ndarray:
    """For each task, the chance that one of its rows has the features of a row of another task."""
    features = rows.feature_counts
    n_in_other_tasks = n_equal(features.values, weights=features.counts) - features.counts
    n_equal_pairs = features.sum(features.counts * n_in_other_tasks)
    n_pairs = rows.sizes * (rows.sizes.sum() - rows.sizes)
    return n_equal_pairs / np.maximum(n_pairs, 1)


def n_tied_pairs(cells: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Count the pairs of a task's rows that agree in a column, as (n_tasks, n_columns)."""
    # A key has the task in its upper 32 bits, and a hash of the cell in the lower ones. So sorting
    # a column leaves the tasks where they are, and brings each task's equal cells together.
    short_hashes = (mix(cell_codes(cells)) >> np.uint64(32)).astype(np.int64)
    keys = np.sort(task_indices(sizes)[:, None] << 32 | short_hashes, axis=0)

    # In a run of equal keys, each makes a pair with every earlier one.
    starts_run = np.ones(keys.shape, dtype=bool)
    starts_run[1:] = keys[1:] != keys[:-1]
    row_index = np.arange(len(keys))[:, None]
    start_of_run = np.maximum.accumulate(np.where(starts_run, row_index, 0), axis=0)
    task_starts = np.cumsum(sizes) - sizes
    return np.add.reduceat(row_index - start_of_run, task_starts)


def chances_from_columns(n_tied: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each task, the chance that two of its rows are equal if its columns are independent.

    `n_tied` is as `n_tied_pairs` gives it.
    """
    n_pairs = np.maximum(sizes * (sizes - 1) / 2, 1)
    return (n_tied / n_pairs[:, None]).prod(axis=1)


def sample_of(cells: np.ndarray) -> np.ndarray:
    """Return evenly spaced rows of `cells`, enough to tell what the columns are like."""
    return cells[:: 1 + cells.size // _CELLS_IN_SAMPLE]


def is_pool(tasks: CheckedTasks) -> bool:
    """Tell whether tasks share many rows that their columns would not make equal by chance."""
    distinct_tasks = tasks.raw_or_encoded.distinct_tasks
    # Each row's hash is listed once for each task that has it.
    features = distinct_tasks.feature_counts.values
    _, n_tasks_with_row = np.unique(features, return_counts=True)
    n_distinct = len(n_tasks_with_row)
    n_shared = np.count_nonzero(n_tasks_with_row > 1)
    share_in_a_task = n_tasks_with_row.mean() / distinct_tasks.n_tasks
    if n_distinct <= _MOST_QUESTIONS and share_in_a_task >= _SHARE_OF_QUESTIONS:
        return False
    if n_shared < max(_FEWEST_SHARED_ROWS, _LEAST_SHARED_FRACTION * n_distinct):
        return False

    chance = _chance_of_equal_rows(tasks.raw_or_encoded.X)
    if tasks.has_raw:
        # A raw text or image is a single cell, and one column explains all of its own ties. The
        # encoded rows show how much such a cell holds.
        chance = min(chance, _chance_of_equal_rows(tasks.encoded.X))
    # n rows make about n^2 / 2 pairs, each of which is equal with that chance.
    n_expected = chance * len(features) ** 2 / 2
    return bool(n_expected < _MOST_EXPLAINED_FRACTION * n_shared)


def _chance_of_equal_rows(cells: np.ndarray) -> float:
    """The chance that two of these rows are equal if their columns are independent."""
    sample = sample_of(cells)
    as_one_task = np.array([len(sample)])
    [chance] = chances_from_columns(n_tied_pairs(sample, as_one_task), as_one_task)
    return float(chance)
