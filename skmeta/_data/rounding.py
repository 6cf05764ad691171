"""Rounding the numbers that a prior keeps, so that none of them is one person's value.

A prior may be shared. The mean and the standard deviation of a whole column give no one away, but
an extreme or a median is the value of a single row. So whatever fits such a number, as `Scaling`,
the table encoder and the families of numeric targets do, rounds it here before keeping it.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

# A value that fewer tasks than this have could give one of those tasks away.
MIN_TASKS_TO_SHARE = 3
# A grid has at least this many steps to a width. More would be more exact, and would hide less.
_STEPS_PER_WIDTH = 8
# A number that is on the grid, but for floating-point error, must not be rounded up a whole step.
_ROUNDING_ERROR = 1e-9


def rounded_up(ratios: Any) -> Any:
    """Round positive numbers that have no unit up to a power of sqrt(2)."""
    return 2 ** (np.ceil(2 * np.log2(ratios) - _ROUNDING_ERROR) / 2)


def on_grid(values: Any, widths: Any, rounding: Callable = np.round) -> Any:
    """Round `values` to a step that is small beside `widths`, the scale on which they vary.

    The step is a power of 2, as any other step would give the width away. `rounding` is
    `np.round`, `np.floor` or `np.ceil`.
    """
    step = 2 ** np.floor(np.log2(widths / _STEPS_PER_WIDTH))
    return step * rounding(values / step)


def shareable(
    value: float, column: np.ndarray, task_of_row: np.ndarray, rounding: Callable = np.round
) -> float:
    """Return `value`, an extreme or a median of `column`, rounded unless several tasks have it.

    `column` and `task_of_row` have the shape (n_rows,). The column may hold NaN.
    """
    n_holders = len(np.unique(task_of_row[column == value]))
    if n_holders >= MIN_TASKS_TO_SHARE:
        return value
    lower_quartile, upper_quartile = np.nanquantile(column, [0.25, 0.75])
    interquartile_range = upper_quartile - lower_quartile
    full_range = np.nanmax(column) - np.nanmin(column)
    width = interquartile_range or full_range or abs(value) or 1.0  # the first that is not 0
    return float(on_grid(value, width, rounding))


def has_lone_values(column: np.ndarray, task_of_row: np.ndarray) -> bool:
    """Return whether a value could be worked out from the column's mean and standard deviation.

    That is so if only a value or two depart from the usual one, in a task or two among others.
    """
    departs = column != np.median(column)
    n_tasks = task_of_row.max() + 1
    if not departs.any() or n_tasks < MIN_TASKS_TO_SHARE:
        return False
    n_departing_tasks = len(np.unique(task_of_row[departs]))
    n_departing_values = len(np.unique(column[departs]))
    return n_departing_tasks < MIN_TASKS_TO_SHARE and n_departing_values < MIN_TASKS_TO_SHARE


def rounded_to_one_digit(column: np.ndarray) -> np.ndarray:
    """Round a column's departures from its median to the first digit of the largest departure."""
    median = np.median(column)
    departures = column - median
    step = 10.0 ** math.floor(math.log10(np.abs(departures).max()))
    return median + step * np.round(departures / step)
