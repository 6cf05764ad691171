"""The range that numeric targets never leave, as far as the training targets show one.

``family="auto"`` gives each family that it tries this range, and answers and intervals are clipped
to it. A limit that is not real would stop a trend, so the lowest and highest training targets are
not enough. It takes a value on which targets pile up, as on the ends of a rating scale, or one of
the natural ends 0 and 1.
"""

import math
from typing import NamedTuple

import numpy as np

from skmeta._data.rounding import MIN_TASKS_TO_SHARE
from skmeta._data.rows import Rows
from skmeta._families.numbers import nearly_all

# A pile has at least so many rows, and at least this fraction of the rows at the next value. The
# end of a tail, such as the largest count so far, has fewer.
_FEWEST_ROWS_IN_PILE = 20
_LEAST_FRACTION_OF_NEXT = 1 / 3
# Positive targets whose mean is more standard deviations than this from 0 do not show that they
# cannot be negative.
_STDS_FROM_ZERO = 3


class Range(NamedTuple):
    floor: float
    ceiling: float


def range_of(training: Rows) -> Range:
    """The range of these targets. An end for which there is no evidence is infinite."""
    y = training.y
    if training.offset is not None:  # a target then depends on its exposure
        return Range(-math.inf, math.inf)
    floor = _pile_at_lower_end(y, training.task_of_row)
    ceiling = -_pile_at_lower_end(-y, training.task_of_row)
    if nearly_all(y >= 0):
        are_proportions = nearly_all(y <= 1)
        if are_proportions or y.mean() < _STDS_FROM_ZERO * y.std():
            floor = max(floor, 0.0)
        if are_proportions:
            ceiling = min(ceiling, 1.0)
    return Range(floor, ceiling) if floor < ceiling else Range(-math.inf, math.inf)


def _pile_at_lower_end(y: np.ndarray, task_of_row: np.ndarray) -> float:
    """The value on which the lowest targets pile up, or -inf if they do not."""
    values, counts = np.unique(y, return_counts=True)
    lowest = int(np.argmax(counts[:-1] >= _FEWEST_ROWS_IN_PILE)) if len(values) > 1 else 0
    if len(values) < 2 or not nearly_all(y >= values[lowest]):
        return -math.inf
    is_pile = counts[lowest] >= max(
        _FEWEST_ROWS_IN_PILE, _LEAST_FRACTION_OF_NEXT * counts[lowest + 1]
    )
    # One task that stays at its own level is no pile, and a prior must not give its value away.
    n_tasks = len(np.unique(task_of_row[y == values[lowest]]))
    return float(values[lowest]) if is_pile and n_tasks >= MIN_TASKS_TO_SHARE else -math.inf
