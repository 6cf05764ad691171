"""The columns and cells of a pandas or polars table, or an array."""

import datetime
import math
from collections.abc import Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from skmeta._data.forms import is_missing
from skmeta._data.tables import column_names, refuse_unmade_table
from skmeta._runtime.sklearn_private import safe_indexing

_EPOCH = np.datetime64(0, "us")


def as_table(X: Any) -> Any:
    if column_names(X) is not None:
        return X
    refuse_unmade_table(X)
    # As objects, because numpy would turn a list's numbers into text if any cell is text.
    dtype = object if isinstance(X, list | tuple) else None
    return check_array(X, dtype=dtype, ensure_all_finite=False, ensure_min_samples=0)


def names_of(X: Any) -> list[Any]:
    """An array's columns are called by their positions."""
    return column_names(X) or list(range(X.shape[1]))


def find(estimator: Any, X: Any, wanted: Sequence[int]) -> list[int]:
    """Where these columns of the table that `estimator` was fitted on are in X."""
    names, fitted = column_names(X), getattr(estimator, "feature_names_in_", None)
    if names is None or fitted is None:
        validate_data(estimator, X, reset=False, skip_check_array=True)
        return list(wanted)
    places = {name: place for place, name in enumerate(names)}
    if missing := [name for name in fitted[list(wanted)] if name not in places]:
        raise ValueError(f"X lacks the column {missing[0]!r}, which fit had.")
    return [places[name] for name in fitted[list(wanted)]]


def values_of(X: Any, place: int) -> np.ndarray:
    if isinstance(X, np.ndarray):
        return X[:, place]
    return nw.from_native(X, eager_only=True)[:, place].to_numpy()


def is_categorical(X: Any, place: int) -> bool:
    if isinstance(X, np.ndarray):
        return False
    return nw.from_native(X, eager_only=True)[:, place].dtype in (nw.Categorical, nw.Enum)


def part_of(X: Any, rows: np.ndarray, places: list[int]) -> Any:
    return safe_indexing(safe_indexing(X, rows), places, axis=1)


def factorize(values: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """The distinct cells, each as `plain` gives it, and each row's index among them."""
    if values.dtype.kind not in "OT":
        distinct, codes = np.unique(values, return_inverse=True)
        return list(map(plain, distinct)), codes
    seen: dict[Any, int] = {}
    codes = np.fromiter((seen.setdefault(value, len(seen)) for value in values), int, len(values))
    return list(map(plain, seen)), codes


def plain(cell: Any) -> Any:
    """One form for all the spellings of a value: 7, 7.0 and a numpy 7 are the int 7.

    It is an int, a float, a str, a numpy date, or None for a missing value.
    """
    if type(cell) is str:
        return cell
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return None if np.isnat(cell) else as_dates(np.array(cell))[()]
    cell = cell.item() if isinstance(cell, np.generic) else cell
    if is_missing(cell):
        return None
    if isinstance(cell, Real | Decimal):
        is_whole = isinstance(cell, Integral) or float(cell).is_integer()
        return math.trunc(cell) if is_whole else float(cell)
    if isinstance(cell, datetime.datetime) and cell.tzinfo:
        cell = cell.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(cell, datetime.timedelta):
        return _EPOCH + np.timedelta64(cell)
    return np.datetime64(cell, "us") if isinstance(cell, datetime.date) else str(cell)


def as_dates(values: np.ndarray) -> np.ndarray:
    """Dates in one unit. A duration counts from 1970."""
    return np.asarray(_EPOCH + values if values.dtype.kind == "m" else values).astype("M8[us]")


def as_numbers(values: np.ndarray, name: Any) -> np.ndarray:
    """In float64, with NaN where a cell is missing. Dates are days since 1970."""
    if values.dtype.kind in "biuf":
        return values.astype(np.float64)
    if values.dtype.kind in "mM":
        return (as_dates(values) - _EPOCH) / np.timedelta64(1, "D")
    cells, codes = factorize(values)
    if text := [cell for cell in cells if isinstance(cell, str)]:
        raise ValueError(f"Column {name!r} must hold numbers or dates, but it has {text[0]!r}.")
    numbers = [
        (cell - _EPOCH) / np.timedelta64(1, "D") if isinstance(cell, np.datetime64) else cell
        for cell in cells
    ]
    return np.array(numbers, dtype=np.float64)[codes]
