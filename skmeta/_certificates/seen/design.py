"""Rows that repeat by design, as when a questionnaire asks every person each item twice.

Someone who answers alike both times looks just like a task whose rows were copied. The other tasks
tell the two apart: under a design most of them repeat their features equally often, and some give
another answer the second time, which no copy does. Such a task is called a witness here.

A design excuses rows that `copies` or `own_rows` would take for suspects.
"""

import numpy as np

from skmeta._certificates.seen.rows import HashedRows, ValueCounts, n_equal, within_task
from skmeta._runtime.hashing import mix

# A design takes so many tasks, so that one oversampled task cannot vouch for itself.
_FEWEST_TASKS = 5


def pairs_by_design(rows: HashedRows) -> int:
    """Return how many pairs of rows with equal features every task has by design, or else 0.

    For example, a survey that asks each of 10 questions twice gives 10.
    """
    n_pairs = ValueCounts.of(rows.features, rows.sizes).n_equal_pairs
    if not n_pairs.any():
        return 0
    examples = ValueCounts.of(rows.exact_examples, rows.sizes)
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
    """Return the number of pairs that most tasks have, if one of those is a witness, or else 0."""
    usual = np.median(n_pairs)
    is_usual = n_pairs == usual
    is_shared = is_usual.sum() >= max(_FEWEST_TASKS, len(n_pairs) / 2)
    return int(usual) if is_shared and is_witness[is_usual].any() else 0
