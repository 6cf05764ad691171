"""Finding which numbers in a row share a unit.

Each column of a table has its own unit, and needs its own centre and scale. The pixels of an image
or the steps of a signal share one, and scaling each on its own would distort the picture. A channel
is a set of numbers that share a unit, such as one colour or one sensor. Users do not say how their
rows are laid out, so `Scaling.fit` has the channels worked out here, from the values.
"""

import math

import numpy as np

from skmeta._data.outliers import inlier_moments

# The layout is judged on about this many numbers, which bounds the time that judging takes.
_SAMPLE_NUMBERS = 2**19
# Slices along an axis are channels if one varies this many times as much as another,
_MIN_RATIO_OF_UNITS = 10
# or if two means lie this many typical departures (distances from the median) apart.
_MIN_DISTANCE_OF_MEANS = 5
# A flat row with fewer numbers than an image of 8 by 8 is always taken for a table's.
_MIN_PIXELS = 64


def channel_axes(X: np.ndarray) -> tuple[int, ...]:
    """Return the axes of X, of shape (n_rows, ...), along which the units may differ.

    For a table that is (1,), and for rows whose numbers all share one unit it is ().
    """
    if X.ndim == 2:
        return () if _are_flat_images(X) else (1,)
    sample = X[:: math.ceil(X.size / _SAMPLE_NUMBERS)]
    axes = tuple(axis for axis in range(1, X.ndim) if _units_differ_along(sample, axis))
    if not axes and X.ndim > 3:
        # These are images with colours, whose axis is the shorter of a row's first and last.
        return (1,) if X.shape[1] <= X.shape[-1] else (X.ndim - 1,)
    return axes


def by_channel(X: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """Rearrange X to the shape (n_channels, n_values), given its `channel_axes`."""
    n_channels = math.prod(X.shape[axis] for axis in axes)
    return np.moveaxis(X, axes, range(len(axes))).reshape(n_channels, -1)


def _units_differ_along(X: np.ndarray, axis: int) -> bool:
    moments = inlier_moments(by_channel(X, (axis,)))
    widths = moments.typical_departure[moments.typical_departure > 0]
    if not len(widths):
        return False
    widths_differ = widths.max() > _MIN_RATIO_OF_UNITS * widths.min()
    means_differ = np.ptp(moments.mean) > _MIN_DISTANCE_OF_MEANS * np.median(widths)
    return bool(widths_differ or means_differ)


def _are_flat_images(X: np.ndarray) -> bool:
    """Return whether many columns run between the same two ends, with values in between."""
    if X.shape[1] < _MIN_PIXELS:
        return False
    lowest = X.min(axis=0)
    highest = X.max(axis=0)
    black = np.median(lowest)
    white = np.median(highest)

    # Nearly every pixel is black in some image. Fewer get near white, as those at the edge may not.
    have_same_black = np.mean(lowest == black) > 0.9
    have_same_white = np.mean(highest >= black + 0.9 * (white - black)) >= 0.5
    is_bounded = X.max() <= white + 0.1 * (white - black)
    # One-hot columns share their two ends too, but have nothing in between.
    column_has_greys = ((black < X) & (white > X)).any(axis=0)
    return bool(
        have_same_black and have_same_white and is_bounded and column_has_greys.mean() >= 0.5
    )
