"""Check each task on its own: pooling first would hide a missing column or a changed type."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import _safe_indexing, check_array
from sklearn.utils.validation import validate_data

from skmeta._runtime.memory import require_memory
from skmeta._tasks.forms import RawTask, is_empty, naming
from skmeta._tasks.targets import Targets


class Task(NamedTuple):
    """Finite, dense rows as the user gave them, and their encoded targets."""

    X: np.ndarray
    y: np.ndarray

    def take(self, rows: np.ndarray) -> "Task":
        return Task(self.X[rows], self.y[rows])


def sizes_of(tasks: Sequence[Task]) -> np.ndarray:
    return np.array([len(task.y) for task in tasks], dtype=int)


def check_rows(estimator: BaseEstimator, X: Any, shape: tuple[int, ...] | None) -> np.ndarray:
    """Check X against the estimator's columns, or record them if there is no `shape` yet."""
    if hasattr(X, "columns"):  # names first: a wrong column is better named than converted
        validate_data(estimator, X, reset=shape is None, skip_check_array=True)
    rows = _to_numbers(X)
    if not hasattr(X, "columns"):
        validate_data(estimator, rows, reset=shape is None, skip_check_array=True)
    if shape is not None and rows.shape[1:] != shape:
        raise ValueError(f"Each row of X has shape {rows.shape[1:]}, but {shape} is expected.")
    if not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows.reshape(len(rows), -1)))[0].tolist()
        name = X.columns[column] if hasattr(X, "columns") else column
        raise ValueError(
            f"Input X contains NaN or infinity in column {name!r}, row {row}. Drop such rows, "
            "or fill them in with an imputer in a pipeline."
        )
    return rows


def _to_numbers(X: Any) -> np.ndarray:
    options = {"accept_sparse": "csr", "allow_nd": True, "ensure_all_finite": False}
    try:
        rows = check_array(X, input_name="X", **options)
        if rows.dtype.kind not in "biuf":  # "numeric" lets lists of objects and dates through
            rows = check_array(rows, dtype=np.float64, **options)
    except (ValueError, TypeError) as error:
        for index, name in enumerate(getattr(X, "columns", [])):
            if not _is_numeric(_safe_indexing(X, [index], axis=1)):
                raise ValueError(
                    f"Column {name!r} is not numeric. Encode it in a pipeline, for instance "
                    "with TaskWise(OneHotEncoder())."
                ) from error
        raise
    if sparse.issparse(rows):
        size = math.prod(rows.shape) * rows.dtype.itemsize
        require_memory(size, "X as a dense array", "Reduce it first, as TruncatedSVD does.")
        return rows.toarray()
    return rows


def _is_numeric(column: Any) -> bool:
    try:
        values = check_array(column, ensure_all_finite=False, ensure_min_samples=0)
    except (ValueError, TypeError):
        return False
    return values.dtype.kind in "biuf"


def check_training_tasks(
    estimator: BaseEstimator, tasks: dict[Any, RawTask], kind: type[Targets]
) -> tuple[list[Task], Targets]:
    """Return the tasks and the encoding of their targets, and record the columns on `estimator`."""
    shape, rows, values = None, {}, {}
    for name, (X, y) in tasks.items():
        with naming(name):
            rows[name] = check_rows(estimator, X, shape)
            values[name] = kind.check(y, rows[name])
        shape = rows[name].shape[1:]
    targets = kind.fit(values)
    return [Task(rows[name], targets.encode(values[name])) for name in tasks], targets


def check_new_tasks(
    estimator: BaseEstimator,
    tasks: dict[Any, RawTask],
    shape: tuple[int, ...],
    targets: Targets,
    certifying: bool,
    allow_empty: bool,
) -> list[Task]:
    """Check tasks against the columns and the targets of a fitted estimator."""
    checked = []
    for name, (X, y) in tasks.items():
        if allow_empty and is_empty(X, y):
            checked.append(Task(np.zeros((0, *shape)), targets.encode(np.zeros(0))))
            continue
        with naming(name):
            rows = check_rows(estimator, X, shape)
            checked.append(
                Task(rows, targets.encode(targets.check(y, rows), certifying=certifying))
            )
    return checked
