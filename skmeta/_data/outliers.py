"""Telling outliers, such as a typo or the code -999, from a heavy tail.

A tail thins out gradually, and its values carry information. An outlier stands apart, beyond a wide
gap. `Scaling` leaves outliers out of a column's mean and standard deviation, and the families of
numeric targets use the same rule for targets.

A *departure* is a value's distance from the median. A *gap* is a jump by more than the factor `GAP`
in the sorted departures. A *code* is a number that stands for "missing", such as -999.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

# An outlier is more than this many times as far from the median as every inlier. The factor is not
# whole, so that the ratio of two counts never ties with it.
GAP = 10.001
# A gap counts only with this many values below it. Among fewer, chance makes such gaps.
_MIN_VALUES_BELOW_GAP = 5

# A column may have this many outliers, or one in `_VALUES_PER_TYPO` if that is more. A larger
# group beyond a gap is taken for real data, unless it is a code.
_MAX_TYPOS = 3
_VALUES_PER_TYPO = 1000

# Codes for "missing", such as 997, 998 and 999, are few, are alike in size, and are in a minority.
_MAX_DISTINCT_CODES = 3
_MAX_RATIO_OF_CODES = 1.2
_MAX_FRACTION_OF_CODES = 0.4


def largest_inlier(departures: np.ndarray, max_outliers: int, has_codes: bool = False) -> float:
    """Return the largest of `departures` that belongs to an inlier, or 0 if all of them are 0.

    `departures` holds the values' distances from their median, and has the shape (n_values,). A
    group of up to `max_outliers` beyond a gap are outliers. If the values may hold codes
    (`has_codes`), so is a code beyond a gap, however often it recurs.
    """
    ascending = np.sort(departures[departures > 0])
    if not len(ascending):
        return 0.0
    first_beyond_gaps = np.flatnonzero(ascending[1:] > GAP * ascending[:-1]) + 1

    # Peel groups off from the outside, until one of them looks like real data.
    n_inliers = len(ascending)
    for n_below_gap in first_beyond_gaps[::-1]:
        group = ascending[n_below_gap:n_inliers]
        is_few = len(group) <= max_outliers
        are_outliers = is_few or (has_codes and _are_codes(group, n_values=len(departures)))
        if n_below_gap < _MIN_VALUES_BELOW_GAP or not are_outliers:
            break
        n_inliers = n_below_gap
    return float(ascending[n_inliers - 1])


def _are_codes(ascending: np.ndarray, n_values: int) -> bool:
    """Return whether these departures, out of `n_values`, look like codes for "missing"."""
    return (
        ascending[-1] <= _MAX_RATIO_OF_CODES * ascending[0]
        and len(ascending) <= _MAX_FRACTION_OF_CODES * n_values
        and len(np.unique(ascending)) <= _MAX_DISTINCT_CODES
    )


class Moments(NamedTuple):
    """Statistics of the inliers of several columns. Each has the shape (n_columns,).

    A departure is a distance from the median. In a constant column, all but the mean are 0.
    """

    mean: np.ndarray
    std: np.ndarray
    typical_departure: np.ndarray  # the quadratic mean of the departures that are not 0
    largest_departure: np.ndarray


def inlier_moments(columns: Iterable[np.ndarray]) -> Moments:
    """Return the moments of `columns`, which gives the values of one column after another."""
    by_column = np.array([_moments_of_column(values) for values in columns])
    return Moments(*by_column.T)


def _moments_of_column(values: np.ndarray) -> tuple[float, float, float, float]:
    """Return the fields of `Moments`, in their order."""
    departures = np.abs(values - np.median(values))
    if not departures.any():
        return float(values[0]), 0.0, 0.0, 0.0
    max_outliers = max(_MAX_TYPOS, len(values) // _VALUES_PER_TYPO)
    largest = largest_inlier(departures, max_outliers, has_codes=True)
    is_inlier = departures <= largest
    inliers = values[is_inlier]
    departures = departures[is_inlier]
    typical = math.sqrt(departures @ departures / np.count_nonzero(departures))
    return inliers.mean(), inliers.std(), typical, largest
