"""Rounding the numbers that a prior saves, where they would be the value of a single row.

A prior may be shared. The mean and the standard deviation of a whole column give no one away, but
an extreme or a median is one row's value. So whatever fits such a number rounds it here first:

- `rounded_up`, for the limits at which `Scaling` clips features and the families clip targets;
- `shareable`, for the table encoder's medians and its latest time;
- `on_grid`, for the edges of quantile bins;
- `rounded_to_one_digit`, for a column whose very mean gives a value away (`has_lone_values`).

Rounding blurs a value: the saved number only tells an interval that the value was in. It is not a
formal guarantee of privacy.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from skmeta._runtime.precision import ROUNDING_ERROR

# A value that fewer tasks than this have could give one of those tasks away.
MIN_TASKS_TO_SHARE = 3
# A mean and a standard deviation are two equations, which can be solved for this many values.
_MAX_SOLVABLE_VALUES = 2
# A grid has at least this many steps to a width. More would be more exact, and would hide less.
_STEPS_PER_WIDTH = 8
# A step of 1 or less would leave a whole number, such as a date's day, exactly as it is.
_MIN_STEP_FOR_WHOLE_NUMBERS = 2


def rounded_up(ratios: Any) -> Any:
    """Round positive numbers up to a power of sqrt(2), such as 9 to 11.3, and 12 to 16.

    The `ratios` are distances from a column's mean, divided by its standard deviation. They have
    no unit, so the result does not depend on the column's unit. The factor sqrt(2) trades hiding
    against accuracy: a limit moves out by 41% at most, and is known only to within that factor.
    """
    # A number that is on the grid but for floating-point error must not go up a whole step.
    return 2 ** (np.ceil(2 * np.log2(ratios) - ROUNDING_ERROR) / 2)


def on_grid(values: Any, widths: Any, rounding: Callable = np.round) -> Any:
    """Round `values` to a step of 1/16 to 1/8 of `widths`, the positive scale on which they vary.

    The step is a power of 2. Were it exactly widths / 8, it could be read off the rounded values,
    and a width is itself the difference of two rows' values. `rounding` is `np.round`, `np.floor`
    or `np.ceil`.
    """
    step = 2 ** np.floor(np.log2(widths / _STEPS_PER_WIDTH))
    return step * rounding(values / step)


def shareable(
    value: float, column: np.ndarray, task_of_row: np.ndarray, rounding: Callable = np.round
) -> float:
    """Return `value`, an extreme or a median of `column`, rounded unless several tasks have it.

    `column` and `task_of_row` have the shape (n_rows,). The column may be constant and may hold
    NaN, but it must have at least one number, and no infinity. `rounding` is as in `on_grid`.
    """
    n_tasks_with_value = len(np.unique(task_of_row[column == value]))
    if n_tasks_with_value >= MIN_TASKS_TO_SHARE:
        return value
    numbers = column[~np.isnan(column)]
    lower_quartile, median, upper_quartile = np.quantile(numbers, [0.25, 0.5, 0.75])
    interquartile_range = upper_quartile - lower_quartile
    width = interquartile_range or np.ptp(numbers) or abs(value) or 1.0  # the first that is not 0
    # The further out a value lies, the fewer rows are near it, so the coarser its grid must be.
    width = max(width, abs(value - median))
    if n_tasks_with_value and (numbers == np.rint(numbers)).all():
        width = max(width, _MIN_STEP_FOR_WHOLE_NUMBERS * _STEPS_PER_WIDTH)
    return float(on_grid(value, width, rounding))


def has_lone_values(column: np.ndarray, task_of_row: np.ndarray) -> bool:
    """Return whether a value could be worked out from the column's mean and standard deviation.

    That is so if the column equals its median everywhere but in one or two tasks, which have one
    or two other values. If one of 800 rows won a prize, say, the prize is 800 times the mean.
    Both arrays have the shape (n_rows,), the column is finite, and tasks are numbered from 0.
    """
    departs = column != np.median(column)
    n_tasks = task_of_row.max() + 1
    # If there are only one or two tasks in all, the whole prior is about them, and hides no one.
    if not departs.any() or n_tasks < MIN_TASKS_TO_SHARE:
        return False
    n_departing_tasks = len(np.unique(task_of_row[departs]))
    n_departing_values = len(np.unique(column[departs]))
    return n_departing_tasks < MIN_TASKS_TO_SHARE and n_departing_values <= _MAX_SOLVABLE_VALUES


def rounded_to_one_digit(column: np.ndarray) -> np.ndarray:
    """Round a column's distances from its median to the first digit of the largest distance.

    So [0, 0, 12_345.67] becomes [0, 0, 10_000]. `Scaling.fit` measures a column in this form if it
    `has_lone_values`. The column must be finite and not constant, which that test ensures.
    """
    median = np.median(column)
    departures = column - median
    step = 10.0 ** math.floor(math.log10(np.abs(departures).max()))
    return median + step * np.round(departures / step)
