"""Which rows of a table are new to a grouped model, and so can test it.

`certifying.later_rows` calls `screen_later_rows` with the table's tasks and the model's stored
rows. Times decide which rows are measured: those after their task's last stored row. Among those,
a row that equals a stored one is a suspect.

A model's *ancestors* are the frozen grouped models that its prior came from. They store rows too.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skmeta._certificates.screening import TestRows, screen_test_rows
from skmeta._certificates.seen.copies import is_asked_again
from skmeta._certificates.seen.own_rows import Matches, find_stored
from skmeta._certificates.seen.rows import CheckedTasks, HashedRows
from skmeta._certificates.seen.suspects import Suspects
from skmeta._certificates.seen.training_rows import TrainingRows
from skmeta._data.rows import Rows
from skmeta._grouped.row_encoder import without_columns


class StoredRows(NamedTuple):
    """What one model has stored of the tasks in question, in their order. A task may be empty."""

    rows: Rows
    has_times: bool  # whether the model has `order_by`


def screen_later_rows(
    tasks: CheckedTasks,
    stores: Sequence[StoredRows],
    training: TrainingRows | None,
    *,
    time_columns: Sequence[int],
) -> TestRows:
    """Screen the rows of `tasks` against the `stores` of a model and then of its ancestors.

    `time_columns` are the encoded columns that come from `order_by`.
    """
    rows = tasks.rows
    is_suspect, can_tell = find_in_stores(rows, stores, time_columns=time_columns)

    # A training task may come under another id, and then only the prior's record can notice it.
    is_new_task = np.all([stored.rows.sizes == 0 for stored in stores], axis=0)
    if training and is_new_task.any():
        of_new_tasks = Suspects(tasks.select(is_new_task), training)
        is_suspect[is_new_task[rows.task_of_row]] |= of_new_tasks.seen_rows

    suspects = Suspects(tasks, training=None, adapted_on=Matches(is_suspect, can_tell))
    test = screen_test_rows(suspects, n_support=stores[0].rows.sizes)
    if rows.time is None:
        return test
    # With times, a task's rows are not independent, so the bound counts each task once. Copies
    # among its rows then cannot pass for more evidence, and need not be marked.
    return test._replace(
        is_counted=_is_later(rows, stores),
        is_copy=np.zeros_like(is_suspect),
        tasks=rows.task_of_row,
    )


def find_in_stores(
    rows: Rows, stores: Sequence[StoredRows], *, time_columns: Sequence[int]
) -> Matches:
    """Mark those of the later `rows` that may be stored ones."""
    is_later = _is_later(rows, stores)
    # A stored row that comes again under a new time must still equal itself. A model and its
    # ancestors have one encoder, and so the same columns.
    later_rows = _timeless(rows, time_columns).encoded.take(is_later)
    later_times = None if rows.time is None else rows.time[is_later]

    is_suspect = np.zeros(len(rows.y), dtype=bool)
    can_tell = True  # False if some stored rows may be among these without being marked
    for stored in stores:
        if len(stored.rows.y) and is_later.any():
            matches = _find_in_store(later_rows, later_times, stored, time_columns)
            is_suspect[is_later] |= matches.is_suspect
            can_tell &= matches.can_tell
    return Matches(is_suspect, can_tell)


def _is_later(rows: Rows, stores: Sequence[StoredRows]) -> np.ndarray:
    """Mark the rows that are later than all stored rows of their task. Without times, all are."""
    if rows.time is None:
        return np.ones(len(rows.y), dtype=bool)
    last_time = np.full(rows.n_tasks, -np.inf)
    for stored in stores:
        if stored.has_times and stored.rows.time is not None:
            np.maximum.at(last_time, stored.rows.task_of_row, stored.rows.time)
    return rows.time > last_time[rows.task_of_row]


def _timeless(rows: Rows, time_columns: Sequence[int]) -> CheckedTasks:
    return CheckedTasks(replace(rows, X=without_columns(rows.X, time_columns)), names=[])


def _find_in_store(
    rows: HashedRows, times: np.ndarray | None, stored: StoredRows, time_columns: Sequence[int]
) -> Matches:
    """Mark the `rows`, which have these `times`, that may be stored ones passed again."""
    stored_tasks = _timeless(stored.rows, time_columns)
    hashed = stored_tasks.encoded
    # Stored rows at different times are different observations, even if they are equal.
    has_copies = not stored.has_times and Suspects(stored_tasks, training=None).n_copies.any()
    matches = find_stored(
        rows, hashed.examples, stored_sizes=hashed.sizes, has_copies=bool(has_copies)
    )
    # If tasks get the same rows again by design, as in a repeated survey, a match is no evidence.
    if matches.is_suspect.any() and is_asked_again(rows, hashed, times):
        matches = Matches.none(len(rows.y), can_tell=False)
    if not stored.has_times or times is None:
        return matches

    # The times vouch for these rows, unless stored ones have come again under other times.
    # Most of a task's rows would then match, whereas people repeat themselves in a few.
    n_matches = np.bincount(rows.task_of_row, weights=matches.is_suspect, minlength=rows.n_tasks)
    is_sent_again = n_matches > rows.sizes / 2
    return Matches(matches.is_suspect & is_sent_again[rows.task_of_row], can_tell=True)
