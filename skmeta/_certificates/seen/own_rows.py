"""Whether test rows are those that a model was adapted on."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skmeta._certificates.seen.chance import is_unusual
from skmeta._certificates.seen.rows import Hashed, Offered, n_equal
from skmeta._data.ragged import task_indices
from skmeta._runtime.hashing import mix


class Matches(NamedTuple):
    suspects: np.ndarray  # by row
    can_tell: bool


@dataclass(frozen=True, eq=False)
class OwnRows:
    """Hashes of one task's rows, labels included, as `Hashed.examples` gives them."""

    examples: np.ndarray
    has_copies: bool
    is_raw: bool
    width: int

    def find(self, offered: Offered) -> Matches:
        if (rows := offered.comparable(self.is_raw, self.width)) is None:
            return Matches(np.zeros(offered.rows.sizes.sum(), dtype=bool), False)
        return find_stored(rows, self.examples, np.array([len(self.examples)]), self.has_copies)


def find_stored(rows: Hashed, stored: np.ndarray, sizes: np.ndarray, has_copies: bool) -> Matches:
    """Rows that equal a `stored` one of their task, if more do than the stored ones each other.

    If those are copies, they are no excuse: oversampling before a split puts twins on both sides.
    """
    tasks, stored_tasks = rows.task_of_row, task_indices(sizes)
    old = stored + mix(stored_tasks.astype(np.uint64))[:, None]

    def matches(with_tasks: np.ndarray) -> np.ndarray:
        new = rows.examples + mix(with_tasks.astype(np.uint64))[:, None]
        return np.isin(new[:, 0], old) | np.isin(new[:, 1], old[:, 0])

    if not (matched := matches(tasks)).any() or has_copies:
        return Matches(matched, True)
    # A stored row has one row fewer to match than a new one has, and a lone one has none.
    n_twins = np.bincount(stored_tasks, n_equal(old[:, 0]) > 1, len(sizes))
    recur = any((n_equal(each[:, 0]) > 1).any() for each in (stored, rows.examples[~matched]))
    rate = np.where(sizes == 1, recur, n_twins / np.maximum(sizes - 1, 1))[tasks].mean()
    if len(known := np.flatnonzero(sizes)) > 1:
        # An encoder can make new rows more alike than old ones. They then match any task's.
        others = np.arange(len(sizes))
        others[known] = np.roll(known, 1)
        rate = max(rate, matches(others[tasks]).mean())
    # That rate was itself counted, in pairs, so the test has fewer rows' worth of evidence.
    worth = np.ceil(len(tasks) / (1 + 2 * len(tasks) / len(old)))
    if is_unusual(np.ceil(matched.mean() * worth), worth, rate):
        return Matches(matched, True)
    return Matches(np.zeros_like(matched), rate < 0.5)
