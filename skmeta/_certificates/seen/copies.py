"""Rows that are copies of other rows of their task, as after oversampling.

A model gets a copy of a training row right by heart, so a copy is no evidence. But rows also repeat
*by nature*, as when their columns have few values. `Suspects` calls `count_copies` to tell the two
apart, task by task. An *example* is a row's features together with its label.
"""

import numpy as np

from skmeta._certificates.seen.chance import chances_from_columns, is_unusual, n_tied_pairs
from skmeta._certificates.seen.rows import HashedRows, ValueCounts, marks_first, within_task

# The chance of an equal pair may be this many times its estimate, since columns are correlated, and
# some tasks draw on fewer distinct rows than others.
_SLACK = 3
# Chance gives so many distinct rows an even count each only once in a thousand times.
_FEWEST_DISTINCT_ROWS = 10


def count_copies(
    rows: HashedRows, *, pair_chance: np.ndarray | float, pairs_by_design: int
) -> np.ndarray:
    """Count each task's copies: its rows that equal an earlier one, unless that is natural.

    `pair_chance` is the chance that two rows have equal features, as other tasks show it.
    `pairs_by_design` is the number of such pairs that every task has on purpose, as when a survey
    asks each question twice. A task with no more pairs than that has no copies.
    """
    examples = ValueCounts.of(rows.exact_examples, rows.sizes)  # hashes of features and label
    n_distinct = examples.n_distinct
    n_repeats = rows.sizes - n_distinct
    if not n_repeats.any():
        return n_repeats

    n_equal_features = ValueCounts.of(rows.features, rows.sizes).n_equal_pairs
    has_too_many_matches = (n_repeats > 0) & _are_beyond_chance(
        rows,
        n_equal_features=n_equal_features,
        n_equal_examples=examples.n_equal_pairs,
        pair_chance=pair_chance,
    )
    # A task that was pasted in k times has every row a multiple of k times.
    is_repeated_whole = (examples.common_divisors > 1) & (n_distinct >= _FEWEST_DISTINCT_ROWS)
    has_copies = (has_too_many_matches | is_repeated_whole) & (n_equal_features > pairs_by_design)
    return np.where(has_copies, n_repeats, 0)


def _are_beyond_chance(
    rows: HashedRows,
    *,
    n_equal_features: np.ndarray,
    n_equal_examples: np.ndarray,
    pair_chance: np.ndarray | float,
) -> np.ndarray:
    """Mark the tasks with more equal pairs of rows than any of three estimates of chance explains.

    The counts are of each task's pairs with equal features, and of those with equal labels too.
    The estimates come from other tasks (`pair_chance`), from the task's pairs with different
    labels, and from its columns taken as independent.
    """
    n_pairs = rows.sizes * (rows.sizes - 1) // 2
    # Two rows with different labels are not copies, so such pairs show how often features agree.
    n_with_different_labels = n_pairs - ValueCounts.of(rows.labels, rows.sizes).n_equal_pairs
    from_labels = (n_equal_features - n_equal_examples) / np.maximum(n_with_different_labels, 1)
    chance = np.maximum(pair_chance, from_labels)
    is_beyond = is_unusual(n_equal_features, n_pairs, _SLACK * chance)
    # If all rows of a task are alike, they may simply all be empty.
    is_beyond &= n_equal_features < n_pairs
    if not is_beyond.any():
        return is_beyond

    # The estimate from the columns sorts every cell, so it is made only for the tasks that remain.
    remaining = np.flatnonzero(is_beyond)
    sizes = rows.sizes[remaining]
    n_tied = n_tied_pairs(rows.X[rows.row_indices(remaining)], sizes)
    # Ignore a column whose ties all come from the suspected copies, as those prove nothing.
    n_tied[n_tied <= n_equal_examples[remaining, None]] = 0
    chance = chances_from_columns(n_tied, sizes)
    is_beyond[remaining] = is_unusual(
        n_equal_features[remaining], n_pairs[remaining], _SLACK * chance
    )
    return is_beyond


def mark_copies(rows: HashedRows, *, has_copies: np.ndarray) -> np.ndarray:
    """Mark the rows that equal an earlier row of their task, in the tasks that have copies."""
    is_first = marks_first(within_task(rows.exact_examples, rows.task_of_row))
    return has_copies[rows.task_of_row] & ~is_first
