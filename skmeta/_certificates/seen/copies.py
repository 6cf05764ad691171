"""Rows that are copies of other rows of their task, as after oversampling.

A model gets a copy of a training row right by heart, so a copy is no evidence. But rows also repeat
*by nature*, as when their columns have few values. `Suspects` calls `count_copies` to tell the two
apart, task by task. An *example* is a row's features together with its label.

Rows can also repeat *by design*, as when a questionnaire asks every person each item twice. Someone
who answers alike both times looks just like a task whose rows were copied. The other tasks tell the
two apart: under a design most of them repeat their features equally often, and some give another
answer the second time, which no copy does. Such a task is called a *witness*. A design excuses rows
that `count_copies` or `own_rows` would take for suspects.
"""

import numpy as np

from skmeta._certificates.seen.chance import chances_from_columns, is_unusual, n_tied_pairs
from skmeta._certificates.seen.rows import (
    HashedRows,
    ValueCounts,
    marks_first,
    n_equal,
    within_task,
)
from skmeta._runtime.hashing import mix

# The chance of an equal pair may be this many times its estimate, since columns are correlated, and
# some tasks draw on fewer distinct rows than others.
_SLACK = 3
# Chance gives so many distinct rows an even count each only once in a thousand times.
_FEWEST_DISTINCT_ROWS = 10
# A design takes so many witnesses, and this share of the tasks that follow it. Otherwise a few
# corrected labels would excuse a whole table of copies. With 12 items asked twice, that share of
# people are witnesses if 2% of the answers change.
_FEWEST_WITNESSES = 5
_WITNESS_SHARE = 0.2


def count_copies(
    rows: HashedRows, *, pair_chance: np.ndarray | float, pairs_by_design: int
) -> np.ndarray:
    """Count each task's copies: its rows that equal an earlier one, unless that is natural.

    `pair_chance` is the chance that two rows have equal features, as other tasks show it.
    `pairs_by_design` is the number of such pairs that every task has on purpose, as when a survey
    asks each question twice. A task with no more pairs than that has no copies.
    """
    examples = rows.example_counts  # hashes of features and label
    n_distinct = examples.n_distinct
    n_repeats = rows.sizes - n_distinct
    if not n_repeats.any():
        return n_repeats

    n_equal_features = rows.feature_counts.n_equal_pairs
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


def count_pairs_by_design(rows: HashedRows) -> int:
    """Return how many pairs of rows with equal features every task has by design, or else 0.

    For example, a survey that asks each of 10 questions twice gives 10.
    """
    n_pairs = rows.feature_counts.n_equal_pairs
    if not n_pairs.any():
        return 0
    examples = rows.example_counts
    answers_in_two_ways = examples.n_equal_pairs < n_pairs
    # A task that was pasted in twice is no witness, even if it had differing answers before.
    is_witness = answers_in_two_ways & (examples.common_divisors == 1)
    return _count_of_most_tasks(n_pairs, is_witness)


def is_asked_again(new: HashedRows, stored: HashedRows, times: np.ndarray | None) -> bool:
    """Tell whether the `new` rows are another round of the questions in the `stored` rows.

    A *question* is a row's features, its *answer* is the label, and a *round* is one time.
    Both sets of rows have the same tasks in the same order. `times` are those of the new rows, if
    they have any.
    """

    def sum_by_task(values: np.ndarray) -> np.ndarray:
        return np.bincount(new.task_of_row, weights=values, minlength=new.n_tasks)

    questions = within_task(new.features, new.task_of_row)
    asked = np.sort(within_task(stored.features, stored.task_of_row))
    n_times_asked = np.searchsorted(asked, questions, "right") - np.searchsorted(asked, questions)
    is_old_answer = np.isin(
        within_task(new.exact_examples, new.task_of_row),
        within_task(stored.exact_examples, stored.task_of_row),
    )
    has_new_answer = sum_by_task((n_times_asked > 0) & ~is_old_answer) > 0

    # Stored rows that are passed along with new ones ask a question twice in one round.
    rounds = 0 if times is None else mix(times.view(np.uint64))
    asks_twice = sum_by_task(n_equal(questions + rounds) > 1) > 0
    is_witness = has_new_answer & ~asks_twice
    return _count_of_most_tasks(sum_by_task(n_times_asked), is_witness) > 0


def _count_of_most_tasks(n_pairs: np.ndarray, is_witness: np.ndarray) -> int:
    """Return the number of pairs that most tasks have, if enough are witnesses, or else 0."""
    usual = np.median(n_pairs)
    is_usual = n_pairs == usual
    is_shared = is_usual.sum() >= len(n_pairs) / 2
    n_needed = max(_FEWEST_WITNESSES, _WITNESS_SHARE * is_usual.sum())
    return int(usual) if is_shared and is_witness[is_usual].sum() >= n_needed else 0
