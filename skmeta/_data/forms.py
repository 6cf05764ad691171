"""The three forms that data can take: a list or dict of tasks, a long table, and one plain task."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
from scipy import sparse
from sklearn.utils import check_consistent_length

from skmeta._data.tables import column_names, is_document
from skmeta._runtime.sklearn_private import num_samples, safe_indexing

RawTask = tuple[Any, Any]


class _CutTask(tuple):
    """A pair that knows its id and its `rows` in a long table, for messages."""

    group: Any
    rows: np.ndarray

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)


def part_of_table(X: Any, y: Any, rows: np.ndarray, group: Any = None) -> RawTask:
    task = _CutTask((X, y))
    task.group, task.rows = group, rows
    return task


def is_task(item: Any) -> bool:
    """Whether `item` is an (X, y) pair, as opposed to two rows or two tasks."""
    if not isinstance(item, tuple | list) or len(item) != 2:
        return False
    X, y = item
    if hasattr(X, "shape"):
        return len(X.shape) >= 1 and _depth(y) < max(len(X.shape), 2) + isinstance(item, tuple)
    holds_documents = _depth(X) == 1 and len(X) > 0 and is_document(X[0])
    return ((_depth(X) >= 2 or holds_documents) and _depth(y) == 1) or is_empty(X, y)


def _depth(values: Any) -> int:
    if isinstance(values, tuple | list):
        return 1 + (_depth(values[0]) if values else 0)
    return len(getattr(values, "shape", ()))


def is_task_list(X: Any) -> bool:
    """Whether `X` is a list or a dict of tasks."""
    if isinstance(X, Mapping):
        return any(map(is_task, X.values()))
    return isinstance(X, tuple | list) and any(map(is_task, X))


def tables_in(X: Any) -> list[Any]:
    """Each task's X, or else the one table that `X` is."""
    return [table for table, _ in as_tasks(X).values()] if is_task_list(X) else [X]


def in_form_of(tasks: Any, results: Iterable[Any]) -> Any:
    """One result for each of `tasks`: in a dict if they came in one, and else in a list."""
    return dict(zip(tasks, results, strict=True)) if isinstance(tasks, Mapping) else list(results)


def no_tasks(tasks: Any) -> bool:
    return isinstance(tasks, list | tuple | Mapping) and not tasks


def is_empty(X: Any, y: Any) -> bool:
    return all(_depth(part) and not num_samples(part) for part in (X, y))


def as_task(X: Any, y: Any) -> RawTask:
    """The arguments of ``adapt(X, y)`` or ``adapt((X, y))``, as a pair."""
    if y is not None:
        return X, y
    if is_task(X):
        return X[0], X[1]
    raise ValueError(
        "Pass one task, as adapt(X, y) or adapt((X, y)). For a list of tasks, use adapt_many."
    )


def as_tasks(X: Any, y: Any = None, groups: Any = None) -> dict[Any, RawTask]:
    """Tasks by the name that errors give them. A plain task has the name None."""
    X = list(X) if isinstance(X, Iterator) else X
    if y is None and is_task(X):
        X, y = X
    if is_task_list(X):
        if y is not None or groups is not None:
            raise ValueError("A task list holds its own labels and groups: leave y and groups out.")
        named = X if isinstance(X, Mapping) else dict(enumerate(X))
        for name, task in named.items():
            if not isinstance(task, tuple | list) or len(task) != 2:
                raise ValueError(f"Task {name!r} is not an (X, y) pair.")
        return {name: task if isinstance(task, tuple) else (*task,) for name, task in named.items()}
    if y is None:
        raise ValueError(
            "This requires y to be passed, but the target y is None. Pass a non-empty list "
            "of (X, y) tasks, as split_tasks makes, or a table X with y and groups."
        )
    return {None: (X, y)} if groups is None else _split(X, y, groups)


@contextmanager
def naming(name: Any, task: Any = None) -> Iterator[None]:
    """Put the task's name in front of any complaint about its data."""
    try:
        yield
    except (ValueError, TypeError) as error:
        if name is None and not isinstance(task, _CutTask):
            raise
        kind, text = TypeError if isinstance(error, TypeError) else ValueError, str(error)
        if isinstance(task, _CutTask):
            name = task.group
            text = re.sub(
                r"(?<!')\brow (\d+)", lambda m: f"row {task.rows[int(m[1])]} of the table", text
            )
        raise kind(text if name is None else f"In task {name!r}: {text}") from error


def is_missing(value: Any) -> bool:
    # NaN and NaT differ from themselves; pandas' NA answers with NA.
    differs = value != value
    return value is None or not isinstance(differs, bool | np.bool_) or bool(differs)


def take(task: RawTask, rows: np.ndarray) -> RawTask:
    """Some rows of a task, in the containers that it came in."""
    return take_rows(task[0], rows), take_rows(task[1], rows)


def take_rows(X: Any, rows: np.ndarray) -> Any:
    return safe_indexing(X.tocsr() if sparse.issparse(X) else X, rows)


def _rows_by_group(groups: Any) -> dict[Any, np.ndarray]:
    rows: dict[Any, list[int]] = {}
    cells = np.asarray(groups, dtype=object)
    for row, parts in enumerate(cells.reshape(len(cells), -1).tolist() if len(cells) else ()):
        parts = [part.item() if isinstance(part, np.generic) else part for part in parts]
        group = parts[0] if len(parts) == 1 else tuple(parts)
        if any(map(is_missing, parts)):
            raise ValueError(f"Row {row} has no task id in groups. Fill it in, or drop the row.")
        rows.setdefault(group, []).append(row)
    return {group: np.array(indices) for group, indices in rows.items()}


def rows_in_table(task: RawTask) -> np.ndarray:
    """Where a task's rows stood in the long table that it was cut from."""
    return cast(_CutTask, task).rows


def _split(X: Any, y: Any, groups: Any) -> dict[Any, RawTask]:
    columns, id_names = column_names(X) or [], [groups] if isinstance(groups, str) else []
    is_text = isinstance(groups, list | tuple) and all(isinstance(each, str) for each in groups)
    if is_text and columns and (len(groups) != num_samples(X) or set(groups) <= set(columns)):
        id_names = list(groups)
    if named := [y] * isinstance(y, str) + id_names:
        if unknown := [name for name in named if name not in columns]:
            raise ValueError(f"X has no column {unknown[0]!r}. Its named columns are {columns}.")
        y = X[y] if isinstance(y, str) else y
        if id_names:
            groups = np.stack([np.asarray(X[name], dtype=object) for name in id_names], 1)
        X = safe_indexing(X, [i for i, name in enumerate(columns) if name not in named], axis=1)
    check_consistent_length(X, y, groups)
    table = X.tocsr() if sparse.issparse(X) else X, y
    by_group = _rows_by_group(groups).items()
    tasks = {group: part_of_table(*take(table, rows), rows, group) for group, rows in by_group}
    if not tasks:
        raise ValueError("The table has no rows.")
    return tasks


def split_tasks(X: Any, y: Any, groups: Any) -> list[RawTask]:
    """Cut one long table into a list of tasks.

    Parameters
    ----------
    X : array-like, sparse matrix or DataFrame of shape (n_rows, ...)
        The rows of all tasks.
    y : array-like of shape (n_rows,), or str
        The labels, or the name of their column, which is then taken out of `X`.
    groups : array-like of shape (n_rows,), str, or list of str
        Each row's task id, or the names of the columns that make it, which are then taken out of
        `X`. Several columns give a task for each combination.

    Returns
    -------
    list of (X, y)
        One pair per id, in order of first appearance. DataFrames stay DataFrames.

    Examples
    --------
    >>> from skmeta import split_tasks
    >>> split_tasks([[1], [2], [3]], ["no", "yes", "no"], groups=["b", "a", "b"])
    [([[1], [3]], ['no', 'no']), ([[2]], ['yes'])]
    """
    return list(_split(X, y, groups).values())
