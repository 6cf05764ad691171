"""From a user's table to finite, dense numbers."""

import datetime
import math
from collections.abc import Collection
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import is_into_dataframe
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from skmeta._data.tables import column_names, refuse_unmade_table
from skmeta._runtime.memory import require_memory

_TEMPORAL = datetime.date | datetime.time | datetime.timedelta | np.datetime64 | np.timedelta64
MOST_COLUMNS = 50_000
_COPIES = 5  # of the rows, at the peak of a fit
REDUCE = "Reduce them first, as TruncatedSVD or PCA does as a preprocessor."
_DATES = (
    "Column {!r} holds dates or times, not numbers. Derive what matters from it, such as the days "
    "since some event or the weekday, or drop it."
)


def check_rows(
    estimator: BaseEstimator | None,
    X: Any,
    shape: tuple[int, ...] | None,
    row_numbers: np.ndarray | None = None,
) -> np.ndarray:
    """Check X against the estimator's columns, or record them if there is no `shape` yet.

    There is no `estimator` for rows that a preprocessor made: those are not the user's columns.
    """
    refuse_unmade_table(X)
    if estimator is not None and hasattr(X, "columns"):
        # Names first: a wrong column is better named than converted.
        validate_data(estimator, X, reset=shape is None, skip_check_array=True)
    rows = _to_numbers(X)
    if estimator is not None and not hasattr(X, "columns"):
        validate_data(estimator, rows, reset=shape is None, skip_check_array=True)
    if shape is not None and rows.shape[1:] != shape:
        raise ValueError(f"Each row of X has shape {rows.shape[1:]}, but {shape} is expected.")
    if not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows.reshape(len(rows), -1)))[0].tolist()
        row = row if row_numbers is None else row_numbers[row]
        names = column_names(X)
        name = column if names is None else names[column]
        raise ValueError(
            f"Input X contains NaN or infinity in column {name!r}, row {row}. Drop such rows, "
            "or fill them in with an imputer, as a preprocessor or in a pipeline."
        )
    return rows


def _to_numbers(X: Any) -> np.ndarray:
    options = {"accept_sparse": "csr", "allow_nd": True, "ensure_all_finite": False}
    if is_into_dataframe(X):  # pandas and polars would both turn dates into numbers
        for name, dtype in nw.from_native(X, eager_only=True).schema.items():
            if dtype.is_temporal():
                raise ValueError(_DATES.format(name))
    try:
        if getattr(X, "dtype", None) == np.dtype(object):
            _refuse_other_cells(X, only_dates=True)
        rows = check_array(X, input_name="X", **options)
        if rows.dtype.kind in "mM":
            raise ValueError(_DATES.format(0))
        if rows.dtype.kind not in "biuf":  # "numeric" lets lists of objects through
            _refuse_other_cells(X, only_dates=True)
            rows = check_array(rows, dtype=np.float64, **options)
    except (ValueError, TypeError):
        if getattr(getattr(X, "dtype", None), "kind", "O") in "OSUT":
            _refuse_other_cells(X)
        raise
    if sparse.issparse(rows):
        require_memory_for([rows])
        return rows.toarray()
    return rows


def require_memory_for(tables: Collection[Any]) -> None:
    """Sparse tables are made dense."""
    tables = [X for X in tables if sparse.issparse(X)]
    if (width := max((X.shape[-1] for X in tables), default=0)) > MOST_COLUMNS:
        raise ValueError(f"X has {width:,} columns, and the limit is {MOST_COLUMNS:,}. {REDUCE}")
    size = sum(math.prod(X.shape) * X.dtype.itemsize for X in tables)
    require_memory(_COPIES * size, f"X with its {width:,} columns as a dense array", REDUCE)


def _refuse_other_cells(X: Any, only_dates: bool = False) -> None:
    """Name the first column that has text or dates, in a table of any kind."""
    cells = np.asarray(X, dtype=object)
    for index, column in enumerate(cells.T if cells.ndim == 2 else ()):
        name = (column_names(X) or range(cells.shape[1]))[index]
        for cell in column:
            if isinstance(cell, _TEMPORAL):
                raise ValueError(_DATES.format(name))
            if isinstance(cell, str | bytes) and not only_dates:
                try:
                    float(cell)
                except ValueError:
                    raise ValueError(
                        f"Column {name!r} is not numeric: it has {cell!r}. Encode it, for "
                        "instance with a meta-learner's preprocessor=OneHotEncoder()."
                    ) from None
