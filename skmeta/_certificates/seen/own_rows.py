"""Whether test rows are among those that a model was adapted on.

An adapted model keeps hashes of its task's rows in an `OwnRows`. A grouped model stores the rows
themselves, and calls `find_stored` directly. Either way the result is a `Matches`, which goes into
`Suspects` beside what the prior knows.

Each row has two hashes of its features and label, its `examples`: one of the values as they are
(`EXACT`), and one of them rounded to `FLOAT32`. A *twin* is an equal row of the same task.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from skmeta._certificates.seen.chance import is_unusual
from skmeta._certificates.seen.rows import (
    EXACT,
    FLOAT32,
    CheckedTasks,
    HashedRows,
    n_equal,
    within_task,
)
from skmeta._data.rows import task_indices

# If at least this share of fresh rows would match by chance, the check says that it cannot tell.
_BLIND_MATCH_CHANCE = 0.5


class Matches(NamedTuple):
    """The test rows that a model may have been adapted on."""

    is_suspect: np.ndarray  # (n_rows,)
    can_tell: bool  # False if the model may have been adapted on rows that are not marked

    @classmethod
    def none(cls, n_rows: int, *, can_tell: bool) -> Self:
        """Mark none of `n_rows` rows."""
        return cls(np.zeros(n_rows, dtype=bool), can_tell)


@dataclass(frozen=True, eq=False)
class OwnRows:
    """Hashes of the rows that one model was adapted on. They are saved with the model."""

    examples: np.ndarray  # (n_rows, 2), as in `HashedRows.examples`
    has_copies: bool  # whether some of those rows were copies of others
    is_raw: bool  # whether they were hashed before any transformer
    width: int  # their number of columns

    @classmethod
    def of_each(cls, tasks: CheckedTasks, *, has_copies: np.ndarray) -> list[Self]:
        """Make one record for each of the `tasks`."""
        rows = tasks.raw_or_encoded
        by_task = zip(rows.by_task(rows.examples), has_copies.tolist(), strict=True)
        # A view would keep the hashes of all other tasks alive in each model.
        return [
            cls(examples.copy(), task_has_copies, is_raw=tasks.has_raw, width=rows.X.shape[1])
            for examples, task_has_copies in by_task
        ]

    def find(self, test: CheckedTasks) -> Matches:
        """Look for these rows among the `test` rows, which are one task."""
        rows = test.comparable(self.is_raw, self.width)
        if rows is None:
            return Matches.none(len(test.rows.y), can_tell=False)
        sizes = np.array([len(self.examples)])
        return find_stored(rows, self.examples, stored_sizes=sizes, has_copies=self.has_copies)


def find_stored(
    rows: HashedRows, stored: np.ndarray, *, stored_sizes: np.ndarray, has_copies: bool
) -> Matches:
    """Mark the `rows` that equal a stored row of their task, if more do than chance explains.

    `stored` holds `HashedRows.examples` of the same tasks, which have `stored_sizes` rows there.
    The chance is read from how often the stored rows equal each other. If they have copies, that
    is no excuse: oversampling before a split puts twins on both sides.
    """
    stored_rows = _StoredRows(stored, stored_sizes)
    is_match = stored_rows.contain(rows, task_of_row=rows.task_of_row)
    if has_copies or not is_match.any():
        return Matches(is_match, can_tell=True)

    chance = max(
        stored_rows.chance_within_tasks(rows, is_match), stored_rows.chance_across_tasks(rows)
    )
    # That chance was itself counted, in pairs of stored rows, so the test has fewer trials' worth
    # of evidence than there are rows: 1 / n_trials = 1 / n_rows + 2 / n_stored.
    n_rows = len(is_match)
    n_trials = np.ceil(n_rows / (1 + 2 * n_rows / len(stored)))
    if is_unusual(np.ceil(is_match.mean() * n_trials), n_trials, chance):
        return Matches(is_match, can_tell=True)
    return Matches.none(n_rows, can_tell=chance < _BLIND_MATCH_CHANCE)


class _StoredRows:
    """Hashes of the stored rows of several tasks, in which new rows are looked up."""

    def __init__(self, examples: np.ndarray, sizes: np.ndarray) -> None:
        self.examples = examples  # (n_stored, 2)
        self.sizes = sizes
        self.task_of_row = task_indices(sizes)
        self.keys = within_task(examples, self.task_of_row[:, None])

    def contain(self, rows: HashedRows, *, task_of_row: np.ndarray) -> np.ndarray:
        """Mark the `rows` that equal a stored row of these tasks, or do once one is in float32."""
        keys = within_task(rows.examples, task_of_row[:, None])
        # The two sides are never both rounded, as rows that differ could then be equal.
        is_stored = np.isin(keys[:, EXACT], self.keys)
        is_stored_in_float32 = np.isin(keys[:, FLOAT32], self.keys[:, EXACT])
        return is_stored | is_stored_in_float32

    def chance_within_tasks(self, rows: HashedRows, is_match: np.ndarray) -> float:
        """Estimate the chance of a match from the stored rows that equal another of their task."""
        has_twin = n_equal(self.keys[:, EXACT]) > 1
        n_twins = np.bincount(self.task_of_row, weights=has_twin, minlength=len(self.sizes))
        # A stored row has one row fewer to match than a new row has.
        chances = n_twins / np.maximum(self.sizes - 1, 1)
        # A task with one stored row gives no estimate. Its matches count as chance if equal rows
        # occur elsewhere: among the stored rows, or among the new rows that match none.
        unmatched = rows.exact_examples[~is_match]
        if _has_repeats(self.examples[:, EXACT]) or _has_repeats(unmatched):
            chances[self.sizes == 1] = 1
        return chances[rows.task_of_row].mean()

    def chance_across_tasks(self, rows: HashedRows) -> float:
        """Estimate the chance of a match by looking each row up under another task.

        An encoder can make new rows more alike than old ones, and they then match any task's.
        """
        with_rows = np.flatnonzero(self.sizes)
        if len(with_rows) < 2:
            return 0.0
        other_task = np.arange(len(self.sizes))
        other_task[with_rows] = np.roll(with_rows, 1)
        return self.contain(rows, task_of_row=other_task[rows.task_of_row]).mean()


def _has_repeats(hashes: np.ndarray) -> bool:
    return len(np.unique(hashes)) < len(hashes)
