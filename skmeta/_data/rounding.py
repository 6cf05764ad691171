"""Rounding the numbers that a prior keeps, so that none of them is one person's value.

A prior may be shared. Means and standard deviations of whole columns give no one away, but an
extreme or a median is the value of a single row. Whatever comes from one is rounded here.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

FEWEST_HOLDERS = 3  # a value that fewer tasks have could give one of them away
_STEPS_PER_WIDTH = 8  # at least, so rounding moves a value by at most an eighth of the width
_ROUNDING_ERROR = 1e-9


def rounded_up(ratios: Any) -> Any:
    """Positive numbers without a unit, rounded up to a power of the square root of 2."""
    return 2 ** (np.ceil(2 * np.log2(ratios) - _ROUNDING_ERROR) / 2)


def on_grid(values: Any, widths: Any, rounding: Callable = np.round) -> Any:
    """Values rounded to a step that is small beside `widths`.

    The step is a power of 2, as any other would give the width away.
    """
    step = 2 ** np.floor(np.log2(widths / _STEPS_PER_WIDTH))
    return step * rounding(values / step)


def shareable(
    value: float, column: np.ndarray, tasks: np.ndarray, rounding: Callable = np.round
) -> float:
    """An extreme or a median of `column`: as it is if several `tasks` have it, and else rounded."""
    if len(np.unique(tasks[column == value])) >= FEWEST_HOLDERS:
        return value
    low, high = np.nanquantile(column, [0.25, 0.75])
    width = (high - low) or (np.nanmax(column) - np.nanmin(column)) or abs(value) or 1.0
    return float(on_grid(value, width, rounding))


def without_lone_values(column: np.ndarray, tasks: np.ndarray) -> np.ndarray:
    """The column, rounded to one digit where its mean and deviation would give a value away.

    That is so if only a value or two depart from the usual one, in a task or two among others.
    """
    usual = np.median(column)
    departs = column != usual
    is_lone = all(len(np.unique(each[departs])) < FEWEST_HOLDERS for each in (tasks, column))
    if not (is_lone and departs.any() and tasks.max() + 1 >= FEWEST_HOLDERS):
        return column
    departures = column - usual
    digit = 10.0 ** math.floor(math.log10(np.abs(departures).max()))
    return usual + digit * np.round(departures / digit)
