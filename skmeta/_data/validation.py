"""Turning a user's table into finite, dense numbers, or saying which column prevents that.

Estimators call `check_rows` on each task's table, after any preprocessor, and on the rows that they
are asked to predict. scikit-learn does the conversion. This module adds messages that name the
column and the remedy, and refuses dates, which would otherwise pass as very large numbers.

Dates arrive in several ways, and each needs its own check:

- in a data frame, as a column's type, which is read before converting;
- in an array of objects, as cells, which are searched before numpy casts them to numbers;
- in an array of `datetime64`, or a list that becomes one, as the dtype after converting;
- in a list that becomes an array of objects, as cells, which are searched after converting;
- among text, where converting fails, and the cells are searched to name the column.
"""

import datetime
import math
from collections.abc import Collection, Iterator
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import (
    is_into_dataframe,
    is_pandas_dataframe,
    is_polars_dataframe,
)
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from skmeta._data.tables import column_names, refuse_non_table
from skmeta._runtime.memory import require_memory

# The widest sparse table that is made dense. `_training/architecture.py` holds any table to the
# same limit if it builds the network, which has weights for every column.
MAX_COLUMNS = 50_000
REDUCE_COLUMNS = (
    "Reduce the number of columns first, for instance with TruncatedSVD or PCA as the "
    "meta-learner's preprocessor."
)
# At its peak, a fit holds about this many dense copies of the rows. They keep the table's dtype.
_COPIES_IN_FIT = 5

_TEMPORAL = datetime.date | datetime.time | datetime.timedelta | np.datetime64 | np.timedelta64
# numpy's one-letter codes for kinds of dtype
_NUMERIC_KINDS = "biuf"
_TEMPORAL_KINDS = "mM"
_OBJECT_OR_TEXT_KINDS = "OSUT"
_PLAIN_POLARS_TYPES = {"Float32", "Float64", "Int8", "Int16", "Int32", "Int64"}


def check_rows(
    estimator: BaseEstimator | None,
    X: Any,
    shape: tuple[int, ...] | None,
    row_numbers: np.ndarray | None = None,
) -> np.ndarray:
    """Return the table X as a dense array of finite numbers, and check or record its columns.

    Parameters
    ----------
    estimator : estimator or None
        The estimator whose columns X must have. It is None for rows that a preprocessor made, as
        those do not have the user's columns.
    X : array-like, sparse matrix or data frame of shape (n_rows, ...)
        The table.
    shape : tuple of int, or None
        The shape that each row must have. It is None for the first table of a fit, whose columns
        are then recorded on `estimator`.
    row_numbers : ndarray of shape (n_rows,), default=None
        The rows' numbers for error messages, if X is only a part of the user's table.
    """
    refuse_non_table(X)  # such as a lazy frame, or a list of texts
    # With `reset=True`, `validate_data` sets `n_features_in_` and `feature_names_in_` on the
    # estimator. Otherwise it compares X with them.
    is_first_table = shape is None
    has_names = hasattr(X, "columns")
    # Names are checked before the cells, since "unexpected column" says more than "not numeric".
    if estimator is not None and has_names and (is_first_table or not _has_names_of(estimator, X)):
        validate_data(estimator, X, reset=is_first_table, skip_check_array=True)
    rows = _to_dense_numbers(X)
    if estimator is not None and not has_names:
        validate_data(estimator, rows, reset=is_first_table, skip_check_array=True)

    if not is_first_table and rows.shape[1:] != shape:
        raise ValueError(f"Each row of X has shape {rows.shape[1:]}, but {shape} is expected.")
    if not np.isfinite(rows).all():
        raise _not_finite_error(rows, column_names(X), row_numbers)
    return rows


def require_memory_for(tables: Collection[Any]) -> None:
    """Raise if the sparse ones among `tables` are too wide or too large to be made dense."""
    sparse_tables = [X for X in tables if sparse.issparse(X)]
    width = max((X.shape[-1] for X in sparse_tables), default=0)
    if width > MAX_COLUMNS:
        raise ValueError(
            f"X has {width:,} columns, and the limit is {MAX_COLUMNS:,}. {REDUCE_COLUMNS}"
        )
    dense_bytes = sum(math.prod(X.shape) * X.dtype.itemsize for X in sparse_tables)
    require_memory(
        _COPIES_IN_FIT * dense_bytes,
        what=f"X with its {width:,} columns as a dense array",
        remedy=REDUCE_COLUMNS,
    )


def _has_names_of(estimator: BaseEstimator, X: Any) -> bool:
    """Whether X has just the columns that were recorded. It spares each small task a slow check."""
    names = getattr(estimator, "feature_names_in_", None)
    is_frame = is_pandas_dataframe(X) or is_polars_dataframe(X)
    return is_frame and names is not None and list(X.columns) == names.tolist()


def _holds_plain_numbers(X: Any) -> bool:
    """Whether X is a table with cells, whose types alone show that numpy can take it as it is."""
    if type(X) is np.ndarray:
        are_numbers = X.ndim > 1 and X.dtype.kind in _NUMERIC_KINDS
    elif is_pandas_dataframe(X):  # beside numbers, truth values would become objects
        dtypes = set(X.dtypes.tolist())
        are_numbers = all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in dtypes)
    elif is_polars_dataframe(X):
        are_numbers = {type(dtype).__name__ for dtype in X.dtypes} <= _PLAIN_POLARS_TYPES
    else:
        return False
    return are_numbers and 0 not in X.shape


def _to_dense_numbers(X: Any) -> np.ndarray:
    if _holds_plain_numbers(X):  # the checks below take longer than adapting to a small task
        return np.asarray(X)
    if is_into_dataframe(X):  # pandas and polars would both turn dates into numbers
        for name, dtype in nw.from_native(X, eager_only=True).schema.items():
            if dtype.is_temporal():
                raise _date_error(name)
    try:
        rows = _to_numbers(X)
    except (ValueError, TypeError):
        # scikit-learn does not say which column failed. Looking is slow, so it is done only here.
        dtype_kind = getattr(getattr(X, "dtype", None), "kind", "O")  # lists and frames have none
        if dtype_kind in _OBJECT_OR_TEXT_KINDS:
            _refuse_text_and_dates(X)
        raise
    if sparse.issparse(rows):
        require_memory_for([rows])
        return rows.toarray()
    return rows


def _to_numbers(X: Any) -> Any:
    """Convert X to an array or a sparse matrix of numbers, and raise if a cell is a date."""
    options = {"accept_sparse": "csr", "allow_nd": True, "ensure_all_finite": False}
    if getattr(X, "dtype", None) == np.dtype(object):
        _refuse_dates(X)
    rows = check_array(X, input_name="X", **options)
    if rows.dtype.kind in _TEMPORAL_KINDS:
        raise _date_error(column=0)
    if rows.dtype.kind not in _NUMERIC_KINDS:  # `check_array` lets lists of objects through
        _refuse_dates(X)
        rows = check_array(rows, dtype=np.float64, **options)
    return rows


def _cells(X: Any) -> Iterator[tuple[Any, Any]]:
    """Yield every cell of a table with two axes, after the name or the index of its column."""
    cells = np.asarray(X, dtype=object)
    if cells.ndim != 2:
        return
    names = column_names(X) or range(cells.shape[1])
    for name, column in zip(names, cells.T, strict=True):
        for cell in column:
            yield name, cell


def _refuse_dates(X: Any) -> None:
    for column, cell in _cells(X):
        if isinstance(cell, _TEMPORAL):
            raise _date_error(column)


def _refuse_text_and_dates(X: Any) -> None:
    """Raise for the first cell that is a date, or is text that does not spell a number."""
    for column, cell in _cells(X):
        if isinstance(cell, _TEMPORAL):
            raise _date_error(column)
        if isinstance(cell, str | bytes):
            try:
                float(cell)
            except ValueError:
                raise ValueError(
                    f"Column {column!r} is not numeric: it has {cell!r}. Encode that column as "
                    "numbers, for instance by passing the meta-learner a preprocessor with a "
                    "OneHotEncoder for that column."
                ) from None


def _date_error(column: Any) -> ValueError:
    return ValueError(
        f"Column {column!r} holds dates or times, not numbers. Replace the column with numbers, "
        "such as the days since some event or the weekday, or drop it."
    )


def _not_finite_error(
    rows: np.ndarray, names: list[Any] | None, row_numbers: np.ndarray | None
) -> ValueError:
    """Return an error that points to the first cell of `rows` that is NaN or infinite."""
    row, column = np.argwhere(~np.isfinite(rows.reshape(len(rows), -1)))[0].tolist()
    if row_numbers is not None:
        row = row_numbers[row]
    if names is not None:
        column = names[column]
    return ValueError(
        f"Input X contains NaN or infinity in column {column!r}, row {row}. Drop such rows, "
        "or fill them in with an imputer, as a preprocessor or in a pipeline."
    )
