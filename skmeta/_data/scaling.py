"""The standardisation that a prior carries in front of its network.

Training fits a `Scaling` on the training tasks, and the prior saves it. Every later row is centred,
scaled and clipped by it. Outliers do not move the centre or the scale, and a heavy tail is clipped
only beyond its end. A prior may be shared, so a number that would give one row's value away is
rounded (see `rounding`).

A *departure* is a value's distance from its column's median. A *channel* is a set of numbers in a
row that share a unit, such as one colour of an image.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from skmeta._data.channels import by_channel, channel_axes
from skmeta._data.outliers import GAP, Moments, inlier_moments
from skmeta._data.rounding import (
    MIN_TASKS_TO_SHARE,
    has_lone_values,
    rounded_to_one_digit,
    rounded_up,
)
from skmeta._data.rows import Rows
from skmeta._runtime.warn import warn

# The moments come from at most so many numbers and rows, which bounds the time and the memory.
_SAMPLE_NUMBERS = 2**22
_SAMPLE_ROWS = 2**14
# Scaled values are clipped at this many standard deviations, or further out in a heavy tail.
_USUAL_LIMIT = 8.0
# Let d be the largest departure of an inlier. An outlier is over GAP * d from the median, and the
# mean is within d of the median. So from the mean, an outlier is further than (GAP - 2) * d, and
# an inlier is at most 2 * d away.
_GAP_FROM_MEAN = GAP - 2
# Fewer clipped rows than this, in one column of one task, are not worth a warning.
_MIN_CLIPPED_ROWS = 4
_MAX_NAMES_IN_WARNING = 5
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


@dataclass(frozen=True, eq=False)
class Scaling:
    """The map from X to ``(X - center) / scale``, worked out in float64, and then clipped.

    Attributes
    ----------
    center, scale : ndarray
        One number for each column of a table, or for each channel of an image or a signal. Both
        broadcast against a row. A column with an infinite scale has no effect.
    limit : float, or ndarray of shape (2, n_columns)
        Where scaled values are clipped: at plus and minus one number, or for a table at each
        column's own lower and upper limit.
    """

    center: np.ndarray
    scale: np.ndarray
    limit: float | np.ndarray

    @classmethod
    def none(cls) -> "Scaling":
        """Return the scaling that changes no value."""
        return cls(center=np.zeros(1), scale=np.ones(1), limit=np.inf)

    @classmethod
    def fit(
        cls,
        rows: Rows,
        are_all_rows: bool = True,
        is_table: bool = False,
        *,
        is_behind_steps: bool = False,
    ) -> "Scaling":
        """Fit a centre and a scale for each column of a table, or for each channel of other rows.

        Parameters
        ----------
        rows : Rows
            The training rows.
        are_all_rows : bool
            Whether no further rows will train. A table's column that is constant can then teach
            nothing, and is left with no effect.
        is_table : bool
            Whether flat rows are known to be a table's. Otherwise they may be taken for images.
        is_behind_steps : bool
            Whether the rows come out of a pipeline's transformers. Nothing is then rounded in the
            columns' own units, as a scaler among those transformers would no longer cancel.
        """
        # Each task's rows are shuffled, so rows at even intervals are a fair sample.
        stride = math.ceil(max(rows.X.size / _SAMPLE_NUMBERS, len(rows.X) / _SAMPLE_ROWS))
        sample = rows.X[::stride].astype(np.float64)
        axes = (1,) if is_table and sample.ndim == 2 else channel_axes(sample)
        moments = inlier_moments(by_channel(sample, axes))

        has_columns = sample.ndim == 2 and axes == (1,)
        if not has_columns:
            scale = _fill_constant_scales(moments.std, moments)
            shape = [sample.shape[axis] if axis in axes else 1 for axis in range(1, sample.ndim)]
            return cls(moments.mean.reshape(shape), scale.reshape(shape), _USUAL_LIMIT)

        if len(sample) < len(rows.X):
            _remeasure_constant_columns(moments, rows)
        if not is_behind_steps:
            _hide_lone_values(moments, rows, _seldom_varying(sample, rows.task_of_row[::stride]))

        # A column that seldom leaves its usual value has a tiny standard deviation, and dividing
        # by that would blow up a rare category. So a typical departure is scaled to 2 at most.
        scale = np.maximum(moments.std, moments.typical_departure / 2)
        if are_all_rows:
            scale = np.where(moments.typical_departure > 0, scale, np.inf)
        else:
            scale = _fill_constant_scales(scale, moments)
        return cls(moments.mean.copy(), scale, _column_limits(rows.X, moments, scale))

    @property
    def ends(self) -> Any:
        """The lower and the upper limit of scaled values, as two numbers or two arrays."""
        return self.limit if np.ndim(self.limit) else (-self.limit, self.limit)

    @cached_property
    def _is_bounded(self) -> bool:
        return bool(np.abs(self.limit).max() <= _LARGEST_FLOAT32)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Return the rows scaled and clipped, in float32."""
        low, high = self.ends
        scaled = X - self.center
        scaled /= self.scale
        np.minimum(np.maximum(scaled, low, out=scaled), high, out=scaled)
        if not self._is_bounded and np.abs(scaled).max() > _LARGEST_FLOAT32:
            raise ValueError(
                "X has values too large for float32. Use standardize=True, or scale the columns "
                "down."
            )
        return scaled.astype(np.float32, order="C")

    def outlier_weights(self, X: np.ndarray) -> np.ndarray | None:
        """Return training weights of shape (n_rows,) that discount outliers, or None if all are 1.

        An outlier is clipped to the limit of its column. In a heavy tail that limit is far out,
        where the outlier's row would outweigh all the other rows.
        """
        low, high = self.ends
        if not np.ndim(low):
            return None
        heavy_tailed = np.flatnonzero(np.maximum(-low, high) > _USUAL_LIMIT)
        if not len(heavy_tailed):
            return None

        scaled = (X[:, heavy_tailed] - self.center[heavy_tailed]) / self.scale[heavy_tailed]
        clipped = scaled.clip(low[heavy_tailed], high[heavy_tailed])
        furthest_limit = np.where(clipped != scaled, np.abs(clipped), _USUAL_LIMIT).max(axis=1)
        if not (furthest_limit > _USUAL_LIMIT).any():
            return None
        # weight = (usual limit / the furthest limit at which one of the row's cells is clipped)^4
        return (_USUAL_LIMIT / furthest_limit) ** 4

    def warn_of_clipping(self, rows: Rows, names: np.ndarray | None) -> None:
        """Warn of columns in which most of some task's rows differ, but are clipped alike.

        `names` holds the columns' names, if they have any.
        """
        if not len(rows.y):
            return
        low, high = (self.center + end * self.scale for end in self.ends)  # in the user's units
        X = rows.X.reshape(len(rows.X), -1)
        is_clipped = ((low > rows.X) | (high < rows.X)).reshape(X.shape)
        columns = np.flatnonzero(is_clipped.any(axis=0))
        if not len(columns):
            return

        sizes = rows.sizes[rows.sizes > 0]
        is_lost = _is_lost_to_clipping(X[:, columns], is_clipped[:, columns], sizes)
        if not is_lost.any():
            return
        shown = columns[is_lost.any(axis=0)][:_MAX_NAMES_IN_WARNING]
        if names is not None:
            shown = names[shown]
        warn(
            f"In {is_lost.any(axis=1).sum():,} of {len(sizes):,} tasks, most rows lie far beyond "
            f"the training tasks in the columns {shown.tolist()}, where they are clipped. The "
            "model cannot tell clipped values apart. Check the units of measurement, centre those "
            "columns within each task, or fit on tasks that cover this range."
        )


def _fill_constant_scales(scale: np.ndarray, moments: Moments) -> np.ndarray:
    """Give each constant column or channel the median scale of those that vary."""
    varies = moments.typical_departure > 0
    median_scale = np.median(scale[varies]) if varies.any() else 1.0
    return np.where(varies, scale, median_scale)


def _remeasure(moments: Moments, column: int, values: np.ndarray) -> None:
    """Replace the moments of one column, in place, by those of `values`."""
    for statistic, replacement in zip(moments, inlier_moments([values]), strict=True):
        statistic[column] = replacement[0]


def _remeasure_constant_columns(moments: Moments, rows: Rows) -> None:
    """Measure on all rows each column that was constant in a sample, which can miss rare values."""
    for column in np.flatnonzero(moments.typical_departure == 0).tolist():
        _remeasure(moments, column, rows.X[:, column].astype(np.float64))


def _seldom_varying(X: np.ndarray, task_of_row: np.ndarray) -> np.ndarray:
    """Return the indices of the columns that leave their median in only a task or two."""
    starts = np.flatnonzero(np.diff(task_of_row, prepend=-1))
    departs = np.median(X, axis=0) != X
    departs_in_task = np.logical_or.reduceat(departs, starts)  # (n_tasks, n_columns)
    return np.flatnonzero(departs_in_task.sum(axis=0) < MIN_TASKS_TO_SHARE)


def _hide_lone_values(moments: Moments, rows: Rows, columns: np.ndarray) -> None:
    """Where one of these `columns` has moments that give a value away, measure it rounded."""
    task_of_row = rows.task_of_row
    for column in columns:
        values = rows.X[:, column].astype(np.float64)
        if has_lone_values(values, task_of_row):
            _remeasure(moments, column, rounded_to_one_digit(values))


def _column_limits(X: np.ndarray, moments: Moments, scale: np.ndarray) -> np.ndarray:
    """Return where to clip each column of a table after scaling, in the shape (2, n_columns)."""
    # Find the lowest and the highest inlier of each column, as distances from its mean.
    extremes = np.stack([X.min(axis=0), X.max(axis=0)]) - moments.mean
    outlier_distance = _GAP_FROM_MEAN * moments.largest_departure
    has_outliers = (np.abs(extremes) > outlier_distance).any(axis=0)
    for column in np.flatnonzero(has_outliers):
        centred = X[:, column] - moments.mean[column]
        centred[np.abs(centred) > outlier_distance[column]] = 0
        extremes[:, column] = centred.min(), centred.max()

    # New rows may go beyond the training rows, and the heavier a tail is, the further.
    tail_lengths = np.abs(extremes / scale)
    # So a limit is 2 to about 8 times as far out as the furthest inlier.
    headroom = (tail_lengths / 4).clip(2, _GAP_FROM_MEAN)
    # An extreme is the value of a single row, so the limits are rounded.
    below, above = rounded_up(np.maximum(tail_lengths * headroom, _USUAL_LIMIT))
    return np.stack([-below, above])


def _is_lost_to_clipping(X: np.ndarray, is_clipped: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Mark, in the shape (n_tasks, n_columns), where most cells are clipped though they differ.

    `X` and `is_clipped` have the shape (n_rows, n_columns), and no task is empty.
    """
    starts = np.cumsum(sizes) - sizes
    n_clipped = np.add.reduceat(is_clipped, starts, dtype=int)
    lowest_clipped = np.minimum.reduceat(np.where(is_clipped, X, np.inf), starts)
    highest_clipped = np.maximum.reduceat(np.where(is_clipped, X, -np.inf), starts)
    are_most_clipped = (n_clipped >= _MIN_CLIPPED_ROWS) & (2 * n_clipped > sizes[:, None])
    return are_most_clipped & (highest_clipped > lowest_clipped)
