"""Finding which numbers in a row share a unit.

Each column of a table has its own unit, and needs its own centre and scale. The pixels of an image
or the steps of a signal share one, and scaling each on its own would distort the picture. A channel
is a set of numbers that share a unit, such as one colour or one sensor. Users do not say how their
rows are laid out, so `Scaling.fit` has the channels worked out here, from the values.
"""

import math

import numpy as np

from skmeta._data.outliers import inlier_moments
from skmeta._runtime.precision import ROUNDING_ERROR

# The layout is judged on about this many numbers, which bounds the time that judging takes.
_SAMPLE_NUMBERS = 2**19
# Slices along an axis are channels if one varies this many times as much as another,
_MIN_RATIO_OF_UNITS = 10
# or if two means lie this many typical departures (distances from the median) apart.
_MIN_DISTANCE_OF_MEANS = 5
# A flat row with fewer numbers than an image of 8 by 8 is always taken for a table's.
_MIN_PIXELS = 64
# A scale from 0 to 10 has so many values between its ends. Columns are ratings if that many values
# fill this fraction of the cells between the ends. In scikit-learn's digits they fill two thirds.
_MOST_STEPS_OF_A_RATING = 9
_FRACTION_OF_RATINGS = 0.8
# Correlations are measured in a few runs of consecutive rows, since each task may have its pixels
# in an order of its own. So many columns are each compared with all others.
_N_RUNS = 8
_ROWS_OF_A_RUN = 50
_N_PROBED_COLUMNS = 128
# The least `_likeness_to_neighbours` of images. It is about 0.5 for the digits, 0.8 for MNIST, and
# 0 for independent columns.
_MIN_LIKENESS = 0.25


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
    """Return whether many columns have one range of greys, and are alike as neighbours are."""
    if X.shape[1] < _MIN_PIXELS or not _run_from_black_to_white(X):
        return False
    starts = np.linspace(0, max(0, len(X) - _ROWS_OF_A_RUN), _N_RUNS).astype(int)
    runs = [X[start : start + _ROWS_OF_A_RUN] for start in np.unique(starts)]
    return bool(np.median([_likeness_to_neighbours(run) for run in runs]) > _MIN_LIKENESS)


def _likeness_to_neighbours(X: np.ndarray) -> float:
    """Return how well a typical column correlates with its best match, from 0 for chance to 1.

    A pixel's best match is a neighbour, wherever in the row that stands.
    """
    varying = X[:, np.ptp(X, axis=0) > 0]
    if varying.shape[1] < 2:
        return 0.0
    centred = varying - varying.mean(axis=0)
    units = centred / np.linalg.norm(centred, axis=0)
    probed = np.arange(0, units.shape[1], math.ceil(units.shape[1] / _N_PROBED_COLUMNS))
    correlations = units[:, probed].T @ units
    correlations[np.arange(len(probed)), probed] = 0  # a column is not its own neighbour
    best = np.median(correlations.max(axis=1))
    # Among few rows and many columns, some column always matches. Shuffled rows show how well.
    shuffled = np.random.default_rng(0).permuted(units[:, probed], axis=0)
    by_chance = np.median((shuffled.T @ units).max(axis=1))
    return float((best - by_chance) / max(1 - by_chance, ROUNDING_ERROR))


def _run_from_black_to_white(X: np.ndarray) -> bool:
    """Return whether the columns run between the same two ends, with many greys in between."""
    lowest = X.min(axis=0)
    highest = X.max(axis=0)
    black = np.median(lowest)
    white = np.median(highest)

    # Nearly every pixel is black in some image. Fewer get near white, as those at the edge may not.
    have_same_black = np.mean(lowest == black) > 0.9
    have_same_white = np.mean(highest >= black + 0.9 * (white - black)) >= 0.5
    is_bounded = X.max() <= white + 0.1 * (white - black)
    # One-hot columns share their two ends too, but have nothing in between.
    is_grey = (black < X) & (white > X)
    have_greys = is_grey.any(axis=0).mean() >= 0.5
    if not (have_same_black and have_same_white and is_bounded and have_greys):
        return False
    # A questionnaire's ratings may be as alike as pixels, but have few steps.
    counts = np.sort(np.unique(X[is_grey], return_counts=True)[1])
    return bool(counts[-_MOST_STEPS_OF_A_RATING:].sum() < _FRACTION_OF_RATINGS * counts.sum())
