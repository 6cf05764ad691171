"""What a cell of a user's table stands for, however it is typed or spelled.

The same value can arrive as a Python, numpy, pandas or polars object, or as text. Ids, times and
features all go through these functions, each of which merges more cells than the one before:
`plain` merges types, `parsed` also reads text, and `loose` also ignores case and spaces.
Saved models hold keys and levels that were made so, and so the results must not change.
`value_of` reads more spellings of dates than `parsed`, for columns of numbers and dates alone.

A function that takes a column's `name` uses it only in error messages.
"""

import datetime
import itertools
import math
import re
from collections import defaultdict
from contextlib import suppress
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from skmeta._data.forms import is_missing
from skmeta._grouped.dates import spelled_date

_EPOCH = np.datetime64(0, "us")
_DAY = np.timedelta64(1, "D")
_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ].+)?)?")  # a month, a day, or a day with a time
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_TRUTH_VALUES = {"true": 1, "false": 0}
# Up to so many numbers, a dict finds the distinct ones sooner than numpy sorts them.
_FEW_NUMBERS = 16
has_digit = re.compile(r"\d").search


def distinct(values: np.ndarray, name: Any) -> tuple[list[Any], np.ndarray]:
    """Return a column's distinct cells, and each row's index among them.

    Slow work on cells is then done once for each, and not for every row.
    """
    kind = values.dtype.kind
    are_few_numbers = kind in "biuf" and len(values) <= _FEW_NUMBERS
    if kind not in "OT" and not are_few_numbers:
        unique, cell_of_row = np.unique(values, return_inverse=True)
        # `tolist` would turn dates in nanoseconds into integers.
        return list(unique) if kind in "mM" else unique.tolist(), cell_of_row
    # Objects of mixed types cannot be sorted. A cell that is not yet a key gets the next index.
    index_of: dict[Any, int] = defaultdict(itertools.count().__next__)
    try:
        cell_of_row = np.fromiter(map(index_of.__getitem__, values.tolist()), int, len(values))
    except TypeError:
        raise ValueError(
            f"Column {name!r} has cells that hold several values, such as lists. Split it into "
            "columns with one value in each cell, or drop it."
        ) from None
    return list(index_of), cell_of_row


def plain(cell: Any) -> Any:
    """Give all the types of a value one form: 7, 7.0 and a numpy 7 are the int 7.

    The result is an int, a float, a str, a numpy date in UTC, or None for a missing value.
    """
    if type(cell) in (str, int):
        return cell
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return None if np.isnat(cell) else as_dates(np.array(cell))[()]
    if isinstance(cell, np.generic):
        cell = cell.item()
    if is_missing(cell):
        return None
    if isinstance(cell, float | Real | Decimal):  # float comes first, as it is quick to test
        is_whole = isinstance(cell, Integral) or float(cell).is_integer()
        return math.trunc(cell) if is_whole else float(cell)
    if isinstance(cell, datetime.date | datetime.timedelta):
        return _as_numpy_date(cell)
    return str(cell)


def _as_numpy_date(cell: datetime.date | datetime.timedelta) -> np.datetime64:
    if isinstance(cell, datetime.timedelta):
        return _EPOCH + np.timedelta64(cell)
    if isinstance(cell, datetime.datetime) and cell.tzinfo:
        cell = cell.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(cell, "us")


def as_dates(values: np.ndarray) -> np.ndarray:
    """Convert numpy dates or durations to dates in microseconds. A duration counts from 1970."""
    dates = _EPOCH + values if values.dtype.kind == "m" else values
    return np.asarray(dates).astype("M8[us]")


def parsed(cell: Any) -> Any:
    """Like `plain`, but text that spells a number, a truth value or an ISO date is that value.

    A pandas period is its first day, and a time of day is its number of hours.
    """
    cell = plain(cell.to_timestamp() if hasattr(cell, "to_timestamp") else cell)
    if not isinstance(cell, str):
        return cell
    text = cell.strip()
    if text.isdecimal():
        return int(text)
    if _NUMBER.fullmatch(text):
        return plain(float(text))
    if _TIME_OF_DAY.fullmatch(text):
        # hours + minutes / 60 + seconds / 60^2
        return sum(float(part) / 60**power for power, part in enumerate(text.split(":")))
    if _ISO_DATE.fullmatch(text):
        is_month = len(text) == len("2024-12")
        with suppress(ValueError):  # such as a thirteenth month, which stays text
            return plain(datetime.datetime.fromisoformat(f"{text}-01" if is_month else text))
    return _TRUTH_VALUES.get(text.lower(), cell)


def loose(cell: Any) -> str:
    """Return the text that all spellings of one category share, as "01" and 1, or "A " and "a"."""
    cell = parsed(cell)
    return "" if cell is None else folded(str(cell))


def folded(text: str) -> str:
    """Return the text in lower case and without spare spaces."""
    return " ".join(text.casefold().split())


def value_of(cell: Any) -> Any:
    """Like `parsed`, but any text that spells a date beyond doubt is that date."""
    cell = parsed(cell)
    date = spelled_date(cell) if isinstance(cell, str) else None
    return cell if date is None else plain(date)


def holds_numbers(values: np.ndarray) -> bool:
    """Whether all cells are numbers as they stand, even if in an array of objects."""
    if values.dtype.kind == "O":
        return all(issubclass(kind, Real) for kind in set(map(type, values.tolist())))
    return values.dtype.kind in "biuf"


def as_numbers(values: np.ndarray, name: Any, *, has_typos: bool = False) -> np.ndarray:
    """Read a column as float64. Dates are days since 1970.

    Empty cells and text without a digit, such as "n/a", are NaN. Other text that cannot be read is
    an error, or NaN too if the column is known to have typos.
    """
    if values.dtype.kind in "biuf":
        return values.astype(np.float64)
    if values.dtype.kind in "mM":
        return (as_dates(values) - _EPOCH) / _DAY
    if values.dtype.kind == "O" and set(map(type, values.tolist())) <= {float, int}:
        return values.astype(np.float64)
    cells, cell_of_row = distinct(values, name)
    numbers = [_as_number(cell, name, has_typos=has_typos) for cell in cells]
    return np.array(numbers, dtype=np.float64)[cell_of_row]


def _as_number(cell: Any, name: Any, *, has_typos: bool) -> float:
    if type(cell) in (float, int):
        return cell
    cell = value_of(cell)
    if isinstance(cell, str) and has_digit(cell) and not has_typos:
        raise ValueError(
            f"Column {name!r} must hold numbers, or dates such as 2024-12-31, but it has {cell!r}. "
            "Correct that cell."
        )
    if cell is None or isinstance(cell, str):
        return math.nan
    if isinstance(cell, np.datetime64):
        return (cell - _EPOCH) / _DAY
    return cell
