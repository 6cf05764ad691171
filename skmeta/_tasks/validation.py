"""Check each task on its own: pooling first would hide a missing column or a changed type."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import _safe_indexing, check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from skmeta._runtime.memory import require_memory
from skmeta._tasks.forms import RawTask, is_missing, naming


class Task(NamedTuple):
    """Finite, dense rows as the user gave them, and each row's index in the classes."""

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


def check_labels(y: Any, rows: np.ndarray) -> np.ndarray:
    # As objects, because numpy would turn the list [1, "1"] into two equal strings.
    mixed = isinstance(y, list | tuple) and len({isinstance(label, str) for label in y}) > 1
    labels = column_or_1d(np.asarray(y, dtype=object if mixed else None), warn=True)
    check_consistent_length(rows, labels)
    if labels.dtype.kind not in "Of":
        return labels
    values = [v.item() if isinstance(v, np.generic) else v for v in labels.tolist()]
    for row, value in enumerate(values):
        if is_missing(value) or value in (np.inf, -np.inf):
            raise ValueError(f"Input y contains NaN or infinity in row {row}. Drop that row.")
        if isinstance(value, float) and not value.is_integer():
            raise ValueError(
                f"Unknown label type: continuous. y has {value} in row {row}, but it must "
                "hold classes."
            )
    is_text = {isinstance(value, str) for value in values}
    if len(is_text) > 1:
        raise ValueError("y mixes text with numbers. Convert the labels to one type.")
    return labels if True in is_text or labels.dtype.kind == "f" else np.array(values)


def encode_labels(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    codes = {label: code for code, label in enumerate(classes.tolist())}
    try:
        return np.array([codes[label] for label in labels.tolist()], dtype=np.int64)
    except KeyError as error:
        raise ValueError(
            f"The label {error.args[0]!r} is not among the prior's classes, {classes.tolist()}. "
            "Drop those rows, or fit again on tasks that include it."
        ) from None


def check_training_tasks(
    estimator: BaseEstimator, tasks: dict[Any, RawTask]
) -> tuple[list[Task], np.ndarray]:
    """Return the tasks and their classes, and record the columns on `estimator`."""
    shape, checked = None, []
    first_with_text: dict[bool, Any] = {}
    for name, (X, y) in tasks.items():
        with naming(name):
            rows = check_rows(estimator, X, shape)
            checked.append((rows, check_labels(y, rows)))
        shape = rows.shape[1:]
        first_with_text.setdefault(checked[-1][1].dtype.kind in "OUT", name)
    if len(first_with_text) > 1:
        raise ValueError(
            f"Task {first_with_text[True]!r} has text labels, but task "
            f"{first_with_text[False]!r} has numbers. Convert the labels to one type."
        )
    all_labels = np.concatenate([labels for _, labels in checked])
    check_classification_targets(all_labels)
    classes = np.unique(all_labels)
    if len(classes) < 2:
        raise ValueError(f"The data has only one class, {classes.tolist()[0]!r}; it takes two.")
    return [Task(rows, encode_labels(labels, classes)) for rows, labels in checked], classes


def check_new_tasks(
    estimator: BaseEstimator, tasks: dict[Any, RawTask], shape: tuple[int, ...], classes: np.ndarray
) -> list[Task]:
    """Check tasks against the columns and classes of a fitted estimator."""
    checked = []
    for name, (X, y) in tasks.items():
        with naming(name):
            rows = check_rows(estimator, X, shape)
            checked.append(Task(rows, encode_labels(check_labels(y, rows), classes)))
    return checked
