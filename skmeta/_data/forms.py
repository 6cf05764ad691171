"""Finding the tasks in the arguments of a public call.

A task is a pair (X, y). Users pass tasks in one of three forms:

- a task list, which is a list or a dict of pairs;
- a long table X, with labels y and with `groups` that give each row's task;
- one plain task, as X and y or as a pair.

Estimators, scorers and `TaskWise` call `as_tasks`, which turns any of these into a dict of pairs.
The tables stay in the user's containers, and `validation` checks their cells afterwards.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
from scipy import sparse
from sklearn.utils import check_consistent_length

from skmeta._data.tables import column_names, is_document
from skmeta._runtime.sklearn_private import num_samples, safe_indexing

RawTask = tuple[Any, Any]  # X and y, unchecked and in the user's containers

# A row's number in an error message. After a quote, "row 5" is the name of a column instead.
_ROW_NUMBER = re.compile(r"(?<!')\brow (\d+)")


class _TaskFromTable(tuple):
    """A pair that was cut from a long table, and remembers from where, for error messages."""

    group: Any  # the task's id
    rows: np.ndarray  # the indices of the task's rows in the table

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a plain tuple, so that no user's file names this private class."""
        return tuple, (tuple(self),)


def part_of_table(X: Any, y: Any, rows: np.ndarray, group: Any = None) -> RawTask:
    """Return the task (X, y), marked as these `rows` of a long table, with the id `group`."""
    task = _TaskFromTable((X, y))
    task.group = group
    task.rows = rows
    return task


def with_table(task: RawTask, X: Any) -> RawTask:
    """Return the task with X, which has the same rows, as its table. It keeps any row numbers."""
    _, y = task
    if isinstance(task, _TaskFromTable):
        return part_of_table(X, y, task.rows, task.group)
    return X, y


def rows_in_table(task: RawTask) -> np.ndarray:
    """Return the indices of a task's rows in the long table that the task was cut from."""
    return cast(_TaskFromTable, task).rows


def is_task(item: Any) -> bool:
    """Tell an (X, y) pair from a table of two rows, and from a list of two tasks."""
    if not isinstance(item, tuple | list) or len(item) != 2:
        return False
    X, y = item

    if hasattr(X, "shape"):
        if not X.shape:
            return False
        # A list of two arrays with equally many axes may be two images. In a tuple, they are taken
        # for a task, whose y may be a column.
        n_table_axes = max(len(X.shape), 2)
        if isinstance(item, tuple):
            return _n_axes(y) <= n_table_axes
        return _n_axes(y) < n_table_axes

    return (_holds_rows(X) and _n_axes(y) == 1) or is_empty(X, y)


def _holds_rows(X: Any) -> bool:
    """Return whether X is a table: rows of numbers, or one axis of texts, paths or images."""
    n_axes = _n_axes(X)
    return n_axes >= 2 or (n_axes == 1 and is_document(next(iter(X), None)))


def _n_axes(values: Any) -> int:
    """Count the axes of an array, or of nested lists by their first items."""
    if isinstance(values, tuple | list):
        return 1 + (_n_axes(values[0]) if values else 0)
    return len(getattr(values, "shape", ()))


def is_task_list(X: Any) -> bool:
    """Return whether `X` is a list or a dict with a task in it. `as_tasks` checks every item."""
    if isinstance(X, Mapping):
        return any(map(is_task, X.values()))
    return isinstance(X, tuple | list) and any(map(is_task, X))


def no_tasks(tasks: Any) -> bool:
    """Return whether `tasks` is an empty task list."""
    return isinstance(tasks, list | tuple | Mapping) and not tasks


def is_empty(X: Any, y: Any) -> bool:
    """Return whether X and y are both containers with no rows."""
    return all(_n_axes(part) > 0 and num_samples(part) == 0 for part in (X, y))


def is_missing(value: Any) -> bool:
    """Return whether a single cell is None, NaN, NaT or pandas' NA."""
    # NaN and NaT differ from themselves. pandas' NA answers the comparison with NA.
    differs = value != value
    return value is None or not isinstance(differs, bool | np.bool_) or bool(differs)


def as_task(X: Any, y: Any) -> RawTask:
    """Return the arguments of ``adapt(X, y)`` or of ``adapt((X, y))`` as a pair."""
    if y is not None:
        return X, y
    if is_task(X):
        return X[0], X[1]
    raise ValueError(
        "y is missing, and X is not an (X, y) pair. Pass one task, as adapt(X, y) or adapt((X, "
        "y)). For a list of tasks, use adapt_many."
    )


def as_tasks(X: Any, y: Any = None, groups: Any = None) -> dict[Any, RawTask]:
    """Return the tasks in data of any form, under the names that error messages give them.

    A task's name is its index in a list, its key in a dict, or its id in a long table. One plain
    task has the name None.
    """
    if isinstance(X, Iterator):
        X = list(X)
    if y is None and is_task(X):
        X, y = X

    if is_task_list(X):
        if y is not None or groups is not None:
            raise ValueError(
                "X is a list or a dict of tasks, and each task holds its own labels. Leave y and "
                "groups out."
            )
        return _named_pairs(X)
    if y is None:
        raise ValueError(
            "This call requires y to be passed, but the target y is None. Pass a non-empty list of "
            "(X, y) tasks, such as split_tasks makes, or a table X with y and groups."
        )
    if _are_tables_and_their_labels(X, y):
        raise ValueError(
            "X seems to hold a table for each task, and y the labels of each. Pass them as one "
            "list of (X, y) pairs, such as list(zip(X, y)), and leave y out."
        )
    if groups is None:
        return {None: (X, y)}
    return _split_long_table(X, y, groups)


def _are_tables_and_their_labels(X: Any, y: Any) -> bool:
    """Return whether X holds several tables, and y holds a label for each row of each of them."""
    if isinstance(X, Mapping) and isinstance(y, Mapping):
        X = list(X.values())
        y = list(y.values())
    are_sequences = all(isinstance(part, list | tuple | np.ndarray) for part in (X, y))
    if not are_sequences or not _n_axes(X) or not _n_axes(y) or len(X) != len(y):
        return False
    most_rows = 0
    for table, labels in zip(X, y, strict=True):
        if _n_axes(labels) != 1 or not _holds_rows(table):
            return False
        if num_samples(table) != num_samples(labels):
            return False
        most_rows = max(most_rows, num_samples(table))
    return most_rows > 1  # images with one channel and a column of labels look like one-row tasks


def _named_pairs(task_list: Any) -> dict[Any, RawTask]:
    items = task_list.items() if isinstance(task_list, Mapping) else enumerate(task_list)
    tasks = {}
    for name, task in items:
        if not isinstance(task, tuple | list) or len(task) != 2:
            raise ValueError(
                f"Task {name!r} is not an (X, y) pair. Give each task as a tuple of its rows and "
                "their targets."
            )
        # A tuple is not copied, as it may be a `_TaskFromTable`.
        tasks[name] = task if isinstance(task, tuple) else (task[0], task[1])
    return tasks


def tables_in(X: Any) -> list[Any]:
    """Return each task's table if `X` is a task list, and otherwise `[X]`."""
    if is_task_list(X):
        return [table for table, _ in as_tasks(X).values()]
    return [X]


def in_form_of(tasks: Any, results: Iterable[Any]) -> Any:
    """Return one result for each task: in a dict if `tasks` is a dict, and otherwise in a list."""
    if isinstance(tasks, Mapping):
        return dict(zip(tasks, results, strict=True))
    return list(results)


@contextmanager
def naming(name: Any, task: Any = None) -> Iterator[None]:
    """Put a task's `name` in front of any error that the block raises about the task's data.

    For example, "NaN in row 2" becomes "In task 'b': NaN in row 2". A `name` of None adds nothing.
    If `task` was cut from a long table, the message gives its id, and counts rows as in the table.
    """
    try:
        yield
    except (ValueError, TypeError) as error:
        message = str(error)
        if isinstance(task, _TaskFromTable):
            name = task.group
            message = _with_rows_of_table(message, task.rows)
        elif name is None:
            raise
        if name is not None:
            message = f"In task {name!r}: {message}"
        error_type = TypeError if isinstance(error, TypeError) else ValueError
        raise error_type(message) from error


def _with_rows_of_table(message: str, rows: np.ndarray) -> str:
    """Rewrite "row 2", counted within a task, as "row 57 of the table" if ``rows[2]`` is 57."""

    def renumbered(match: re.Match[str]) -> str:
        row = int(match[1])
        # A user's transformer may mean something else by a row.
        return f"row {rows[row]} of the table" if row < len(rows) else match[0]

    return _ROW_NUMBER.sub(renumbered, message)


def take(task: RawTask, rows: np.ndarray) -> RawTask:
    """Return the task's rows at these indices, in the containers that the task came in."""
    X, y = task
    return take_rows(X, rows), take_rows(y, rows)


def take_rows(X: Any, rows: np.ndarray) -> Any:
    """Return the rows at these indices, from a table of any kind."""
    return safe_indexing(X.tocsr() if sparse.issparse(X) else X, rows)


def split_tasks(X: Any, y: Any, groups: Any) -> list[RawTask]:
    """Cut one table that holds the rows of all tasks into a list of tasks.

    Parameters
    ----------
    X : array-like, sparse matrix or DataFrame of shape (n_rows, ...)
        The rows of all tasks.
    y : array-like of shape (n_rows,), or str
        The targets, or the name of the column of `X` that holds them. That column is then left out
        of the tasks' features.
    groups : array-like of shape (n_rows,), str, or list of str
        Each row's task id, or the names of the columns of `X` that hold the ids. Those columns are
        then left out of the tasks' features. With several columns, each combination of their values
        is a task.

    Returns
    -------
    list of (X, y)
        One pair for each id, in the order in which the ids first appear. DataFrames stay
        DataFrames.

    Examples
    --------
    >>> from skmeta import split_tasks
    >>> split_tasks([[1], [2], [3]], ["no", "yes", "no"], groups=["b", "a", "b"])
    [([[1], [3]], ['no', 'no']), ([[2]], ['yes'])]
    """
    return list(_split_long_table(X, y, groups).values())


def _split_long_table(X: Any, y: Any, groups: Any) -> dict[Any, RawTask]:
    """Return the tasks of a long table by their ids. `split_tasks` describes the arguments."""
    X, y, groups = _take_out_named_columns(X, y, groups)
    check_consistent_length(X, y, groups)
    if sparse.issparse(X):
        X = X.tocsr()  # once, and not again for every task

    tasks = {
        group: part_of_table(take_rows(X, rows), take_rows(y, rows), rows, group)
        for group, rows in _rows_by_group(groups).items()
    }
    if not tasks:
        raise ValueError("The table has no rows.")
    return tasks


def _take_out_named_columns(X: Any, y: Any, groups: Any) -> tuple[Any, Any, Any]:
    """Where `y` or `groups` name columns of X, move those columns out of X and into them."""
    columns = column_names(X) or []
    label_names = [y] if isinstance(y, str) else []
    id_names = _id_column_names(X, groups)
    names = label_names + id_names
    if not names:
        return X, y, groups

    for name in names:
        if name not in columns:
            raise ValueError(f"X has no column {name!r}. Its named columns are {columns}.")
    if label_names:
        y = X[y]
    if id_names:
        groups = np.stack([np.asarray(X[name], dtype=object) for name in id_names], axis=1)
    features = [index for index, name in enumerate(columns) if name not in names]
    return safe_indexing(X, features, axis=1), y, groups


def _id_column_names(X: Any, groups: Any) -> list[str]:
    """Return the names of columns that `groups` gives, or none if it holds the ids themselves."""
    if isinstance(groups, str):
        return [groups]
    columns = column_names(X)
    is_text = isinstance(groups, list | tuple) and all(isinstance(item, str) for item in groups)
    if not is_text or not columns:
        return []
    # A list of strings could be either. It holds ids if it has one for each row, unless all of
    # them are names of columns.
    holds_ids = len(groups) == num_samples(X) and not set(groups) <= set(columns)
    return [] if holds_ids else list(groups)


def _rows_by_group(groups: Any) -> dict[Any, np.ndarray]:
    """Map each id, in order of first appearance, to the indices of its rows.

    `groups` has the shape (n_rows,) or (n_rows, n_id_columns). An id of several columns is a tuple.
    """
    cells = np.asarray(groups, dtype=object)
    if not len(cells):
        return {}
    rows_of_group: dict[Any, list[int]] = {}
    for row, id_cells in enumerate(cells.reshape(len(cells), -1).tolist()):
        # Python's own scalars read better than numpy's in messages.
        parts = [cell.item() if isinstance(cell, np.generic) else cell for cell in id_cells]
        if any(map(is_missing, parts)):
            raise ValueError(f"Row {row} has no task id in groups. Fill it in, or drop the row.")
        group = parts[0] if len(parts) == 1 else tuple(parts)
        rows_of_group.setdefault(group, []).append(row)
    return {group: np.array(rows) for group, rows in rows_of_group.items()}
