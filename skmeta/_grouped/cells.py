"""What a cell stands for, however it is typed or spelled."""

import datetime
import math
import re
from contextlib import suppress
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from skmeta._data.forms import is_missing

_EPOCH, _DAY = np.datetime64(0, "us"), np.timedelta64(1, "D")
_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ].+)?)?")
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_TRUTHS = {"true": 1, "false": 0}
has_digit = re.compile(r"\d").search


def distinct(values: np.ndarray, name: Any) -> tuple[list[Any], np.ndarray]:
    """The distinct cells, and each row's index among them."""
    if values.dtype.kind not in "OT":
        cells, codes = np.unique(values, return_inverse=True)
        return list(cells), codes
    seen: dict[Any, int] = {}
    try:
        codes = np.array([seen.setdefault(value, len(seen)) for value in values.tolist()], int)
    except TypeError:
        raise ValueError(
            f"Column {name!r} has cells that hold several values. Split it up, or drop it."
        ) from None
    return list(seen), codes


def plain(cell: Any) -> Any:
    """One form for all the types of a value: 7, 7.0 and a numpy 7 are the int 7.

    It is an int, a float, a str, a numpy date, or None for a missing value.
    """
    if type(cell) in (str, int):
        return cell
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return None if np.isnat(cell) else as_dates(np.array(cell))[()]
    cell = cell.item() if isinstance(cell, np.generic) else cell
    if is_missing(cell):
        return None
    if isinstance(cell, float | Real | Decimal):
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


def parsed(cell: Any) -> Any:
    """As `plain`, but text that spells a number, a truth value or an ISO date is that.

    A period is its first day, and a time of day is its hour.
    """
    cell = plain(cell.to_timestamp() if hasattr(cell, "to_timestamp") else cell)
    if not isinstance(cell, str):
        return cell
    if _NUMBER.fullmatch(text := cell.strip()):
        return int(text) if text.isdecimal() else plain(float(text))
    if _CLOCK.fullmatch(text):
        return sum(float(part) / 60**place for place, part in enumerate(text.split(":")))
    if _ISO_DATE.fullmatch(text):
        with suppress(ValueError):
            return plain(datetime.datetime.fromisoformat(text if len(text) > 7 else f"{text}-01"))
    return _TRUTHS.get(text.lower(), cell)


def loose(cell: Any) -> str:
    """What the spellings of one category share."""
    cell = parsed(cell)
    return "" if cell is None else " ".join(str(cell).casefold().split())


def as_numbers(values: np.ndarray, name: Any) -> np.ndarray:
    """In float64. Dates are days since 1970. Empty cells and text without a digit are NaN."""
    if values.dtype.kind in "biuf":
        return values.astype(np.float64)
    if values.dtype.kind in "mM":
        return (as_dates(values) - _EPOCH) / _DAY
    cells, codes = distinct(values, name)
    return np.array([as_number(cell, name) for cell in cells], dtype=np.float64)[codes]


def as_number(cell: Any, name: Any) -> float:
    if type(cell) in (float, int):
        return cell
    if isinstance(cell := parsed(cell), str) and has_digit(cell):
        raise ValueError(
            f"Column {name!r} must hold numbers, or dates such as 2024-12-31, but it has {cell!r}."
        )
    if isinstance(cell, np.datetime64):
        return (cell - _EPOCH) / _DAY
    return math.nan if cell is None or isinstance(cell, str) else cell
