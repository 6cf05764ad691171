"""Rows that repeat by design, as when a questionnaire asks every person each item twice.

Someone who answers alike both times looks just like a task whose rows were copied. The other tasks
tell the two apart: under a design most of them repeat their features equally often, and some give
another answer the second time, which no copy does.
"""

import numpy as np

from skmeta._certificates.seen.rows import Hashed, Tally, n_equal
from skmeta._runtime.hashing import mix

_FEWEST_TASKS = 5  # so that one oversampled task cannot vouch for itself


def pairs_by_design(rows: Hashed) -> int:
    """How many pairs of rows with equal features a task has by design. It is 0 with no design."""
    n_pairs = Tally.of(rows.features, rows.sizes).n_equal_pairs
    if not n_pairs.any():
        return 0
    examples = Tally.of(rows.examples[:, 0], rows.sizes)
    # A task that was pasted in twice is no witness, even if it had differing answers before.
    is_witness = (examples.n_equal_pairs < n_pairs) & (examples.common_divisors == 1)
    return _count_of_most_tasks(n_pairs, is_witness)


def is_asked_again(new: Hashed, stored: Hashed, times: np.ndarray | None) -> bool:
    """Whether the `new` rows of the same tasks are another round of the `stored` questions."""
    new_tasks, stored_tasks = (mix(each.task_of_row.astype(np.uint64)) for each in (new, stored))
    questions = new.features + new_tasks
    asked = np.sort(stored.features + stored_tasks)
    n_earlier = np.searchsorted(asked, questions, "right") - np.searchsorted(asked, questions)
    is_old_answer = np.isin(new.examples[:, 0] + new_tasks, stored.examples[:, 0] + stored_tasks)

    def by_task(values: np.ndarray) -> np.ndarray:
        return np.bincount(new.task_of_row, weights=values, minlength=new.n_tasks)

    has_new_answer = by_task((n_earlier > 0) & ~is_old_answer) > 0
    # Stored rows that are passed along with new ones ask a question twice in one round.
    rounds = 0 if times is None else mix(times.view(np.uint64))
    asks_twice = by_task(n_equal(questions + rounds) > 1) > 0
    return _count_of_most_tasks(by_task(n_earlier), has_new_answer & ~asks_twice) > 0


def _count_of_most_tasks(n_pairs: np.ndarray, is_witness: np.ndarray) -> int:
    """The number of pairs that most tasks have, if one of those tasks is a witness. Or else 0."""
    usual = np.median(n_pairs)
    is_usual = n_pairs == usual
    is_shared = is_usual.sum() >= max(_FEWEST_TASKS, len(n_pairs) / 2)
    return int(usual) if is_shared and is_witness[is_usual].any() else 0
