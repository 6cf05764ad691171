"""Rows that a `TaskWise` returned after it was fitted on them, outside any pipeline of ours.

Users slice, copy and convert such rows, so no mark on the container would last. Instead this
process keeps the fingerprints of the latest ones, and every certificate looks among them.
"""

from collections import deque
from collections.abc import Collection

import numpy as np
from sklearn.utils import check_array

from skmeta._runtime.hashing import owners
from skmeta._seen.fingerprints import Rows, as_number
from skmeta._seen.memory import RowMemory, among
from skmeta._tasks.forms import RawTask

_LATEST: deque[RowMemory] = deque(maxlen=32)


def as_rows(tasks: Collection[RawTask]) -> Rows | None:
    """None unless they are numbers, in the same columns. No estimator of ours takes others."""
    options = {"accept_sparse": "csr", "allow_nd": True, "ensure_all_finite": False}
    try:
        tables = [check_array(X, dtype=(np.float64, np.float32), **options) for X, _ in tasks]
        labels = [np.asarray(y) for _, y in tasks]
        return Rows.of(tables, labels if all(y.ndim == 1 for y in labels) else None)
    except (ValueError, TypeError):
        return None


def as_raw_rows(tasks: Collection[RawTask]) -> Rows | None:
    """Rows of any kind, with a hash in place of each cell that is not a number."""
    if rows := as_rows(tasks):
        return rows
    to_numbers = np.vectorize(as_number, otypes=[float])
    try:
        cells = [(to_numbers(np.asarray(X, dtype=object)), y) for X, y in tasks]
        return as_rows([(X.reshape(len(X), -1), y) for X, y in cells])
    except (ValueError, TypeError):  # a transformer may take anything, such as a generator
        return None


def memory_of(outputs: Rows) -> RowMemory:
    # The same labels beside the raw rows are not a transformer's output.
    return RowMemory.of(outputs).without_label_orders()


def report(memory: RowMemory) -> None:
    if memory not in list(_LATEST):
        _LATEST.append(memory)


def reported() -> tuple[RowMemory, ...]:
    return tuple(_LATEST)


def forget() -> None:
    _LATEST.clear()


def have_seen(rows: Rows, least: float) -> tuple[RowMemory, ...]:
    """The reported memories that hold rows of more than the `least` part of these tasks."""
    return tuple(memory for memory in reported() if _has_seen(memory, rows, least))


def _has_seen(memory: RowMemory, rows: Rows, least: float) -> bool:
    found = memory.find(rows)
    if np.mean(np.bincount(owners(rows.sizes), found.seen) > 0) > least:
        return True
    # One table has no tasks to compare with. If its rows repeat by nature, all that can be
    # asked is whether they would suffice to make up these.
    is_table = len(memory.sizes) == 1
    return bool(is_table and found.shared.all() and among(*memory.comparable(rows)).all())


def report_outputs(
    before: Rows | None, after: Rows, inputs: RowMemory | None, outputs: RowMemory | None
) -> np.ndarray:
    """Report and mark rows that a transformer was fitted on, or that were reported before it.

    `inputs` and `outputs` are its memories of the rows that it was fitted on.
    """
    earlier, recognised = reported(), np.zeros(after.X.shape[0], dtype=bool)
    if outputs is not None and (recognised := outputs.find(after).seen).any():
        report(outputs)
    if before is None or before.X.shape[0] != after.X.shape[0]:
        return recognised
    marks = [memory.find_together(before) for memory in (*earlier, inputs) if memory is not None]
    # Whole tasks, as their outputs may be too much alike to be found row by row.
    tasks = owners(after.sizes)
    missed = np.bincount(tasks, np.any(marks, axis=0) & ~recognised) > 0
    if missed.any():
        report(memory_of(after.where(np.flatnonzero(missed[tasks]))))
    return np.any([recognised, *marks], axis=0)
