"""The standardisation that a prior carries."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from skmeta._data.rounding import FEWEST_HOLDERS, rounded_up, without_lone_values
from skmeta._data.rows import Rows
from skmeta._data.wild import GAP, largest_tame

_SAMPLE_NUMBERS = 2**22
_LIMIT = 8.0  # in deviations
_MOST_TYPOS, _ROWS_PER_TYPO = 3, 1000
_OTHER_UNIT, _OTHER_CENTRE = 10, 5  # what tells channels from the steps or pixels of one signal
_FEWEST_PIXELS = 64
_FEWEST_CLIPPED, _NAMES_SHOWN = 4, 5


@dataclass(frozen=True, eq=False)
class Scaling:
    """``(X - center) / scale``, worked out in float64, and then clipped.

    `limit` is one number for both sides, or the lowest and the highest value of each column.
    """

    center: np.ndarray
    scale: np.ndarray
    limit: float | np.ndarray

    @classmethod
    def none(cls) -> "Scaling":
        return cls(np.zeros(1), np.ones(1), np.inf)

    @classmethod
    def fit(
        cls,
        rows: Rows,
        are_all_rows: bool = True,
        is_table: bool = False,
        *,
        is_behind_steps: bool = False,
    ) -> "Scaling":
        """One centre and scale per column of a table, or per channel of an image or a signal.

        If these `are_all_rows` that will train, a column that never varies is left with no effect.
        No row's value can be worked out from the result. But behind a pipeline's steps nothing is
        rounded in the columns' own units, as a scaler among those steps would then not cancel.
        """
        # Each task's rows are shuffled, so every so many are a fair sample.
        sample = slice(None, None, math.ceil(rows.X.size / _SAMPLE_NUMBERS))
        X, tasks = rows.X[sample].astype(np.float64), rows.owners
        axes = (1,) if is_table and X.ndim == 2 else _channel_axes(X)
        shape = [X.shape[axis] if axis in axes else 1 for axis in range(1, X.ndim)]
        moments = np.array([_moments(values) for values in _by_channel(X, axes)])
        is_table = X.ndim == 2 and bool(axes)
        if is_table and len(X) < len(rows.X):  # the sample can miss a rare value
            for column in np.flatnonzero(moments[:, 2] == 0):
                moments[column] = _moments(rows.X[:, column].astype(np.float64))
        if is_table and not is_behind_steps:
            for column in _seldom_varying(X, tasks[sample]):
                values = rows.X[:, column].astype(np.float64)
                if (rounded := without_lone_values(values, tasks)) is not values:
                    moments[column] = _moments(rounded)
        center, scale, typical, tame = moments.T.reshape(4, *shape)
        if is_table:
            # A column that seldom leaves its usual value has a tiny deviation, and dividing
            # by it would blow up rare categories. Cap how large a typical departure gets.
            scale = np.maximum(scale, typical / 2)
        usual = np.median(scale[typical > 0]) if typical.any() else 1.0
        unvaried = np.inf if is_table and are_all_rows else usual
        scale = np.where(typical > 0, scale, unvaried)
        if not is_table:
            return cls(center, scale, _LIMIT)
        ends, reach = np.stack([rows.X.min(0), rows.X.max(0)]) - center, (GAP - 2) * tame
        for column in np.flatnonzero((np.abs(ends) > reach).any(0)):  # with wild values
            departures = rows.X[:, column] - center[column]
            departures[np.abs(departures) > reach[column]] = 0
            ends[:, column] = departures.min(), departures.max()
        ends /= scale
        ends *= (np.abs(ends) / 4).clip(2, GAP - 2)  # the heavier a tail, the further it may go on
        low, high = rounded_up(np.maximum(np.abs(ends), _LIMIT))
        return cls(center, scale, np.stack([-low, high]))

    @property
    def ends(self) -> Any:
        return self.limit if np.ndim(self.limit) else (-self.limit, self.limit)

    def trust(self, X: np.ndarray) -> np.ndarray | None:
        """Weights for rows to learn from, unless all are 1.

        A wild cell is clipped to the end of its column. Far out in a heavy tail, it would
        outweigh all the other rows there.
        """
        low, high = self.ends
        if not np.ndim(low) or not len(wide := np.flatnonzero(np.maximum(-low, high) > _LIMIT)):
            return None
        scaled = (X[:, wide] - self.center[wide]) / self.scale[wide]
        clipped = scaled.clip(low[wide], high[wide])
        furthest = np.where(clipped != scaled, np.abs(clipped), _LIMIT).max(1)
        return (_LIMIT / furthest) ** 4 if (furthest > _LIMIT).any() else None

    def __call__(self, X: np.ndarray) -> np.ndarray:
        scaled = ((X - self.center) / self.scale).clip(*self.ends)
        if np.abs(scaled).max() > np.finfo(np.float32).max:
            raise ValueError("X has values too large for float32. Use standardize=True.")
        return scaled.astype(np.float32, order="C")

    def warn_of_clipping(self, tasks: Rows, names: np.ndarray | None) -> None:
        """Warn of columns in which most of some task's rows differ, but are clipped alike."""
        if not len(tasks.y):
            return
        X, sizes = tasks.X.reshape(len(tasks.X), -1), tasks.sizes[tasks.sizes > 0]
        low, high = (self.center + end * self.scale for end in self.ends)
        clipped = ((low > tasks.X) | (high < tasks.X)).reshape(X.shape)
        if not len(columns := np.flatnonzero(clipped.any(0))):
            return
        X, clipped, starts = X[:, columns], clipped[:, columns], np.cumsum(sizes) - sizes
        counts = np.add.reduceat(clipped, starts, dtype=int)
        lowest = np.minimum.reduceat(np.where(clipped, X, np.inf), starts)
        differ = np.maximum.reduceat(np.where(clipped, X, -np.inf), starts) > lowest
        lost = differ & (counts >= _FEWEST_CLIPPED) & (2 * counts > sizes[:, None])
        if lost.any():
            found = columns[lost.any(0)][:_NAMES_SHOWN]
            warnings.warn(
                f"In {lost.any(1).sum():,} of {len(sizes):,} tasks, most rows lie far beyond "
                "the training tasks in the columns "
                f"{(found if names is None else names[found]).tolist()}, where they are clipped "
                "and cannot be told apart. Check the units, centre those columns within each "
                "task, or fit on tasks that cover this range.",
                stacklevel=4,
            )


def _seldom_varying(X: np.ndarray, tasks: np.ndarray) -> np.ndarray:
    """The columns that leave their median in only a task or two."""
    firsts = np.flatnonzero(np.diff(tasks, prepend=-1))
    departs_in_task = np.logical_or.reduceat(np.median(X, axis=0) != X, firsts)
    return np.flatnonzero(departs_in_task.sum(axis=0) < FEWEST_HOLDERS)


def _by_channel(X: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    moved = np.moveaxis(X, axes, range(len(axes)))
    return moved.reshape(math.prod(moved.shape[: len(axes)]), -1)


def _channel_axes(X: np.ndarray) -> tuple[int, ...]:
    """The axes along which the units may differ."""
    if X.ndim == 2:
        return () if _are_pixels(X) else (1,)
    sample, axes = X[:: math.ceil(X.size / 2**19)], []
    for axis in range(1, X.ndim):
        centres, _, sizes, _ = np.array([_moments(each) for each in _by_channel(sample, (axis,))]).T
        if not len(sizes := sizes[sizes > 0]):
            continue
        if sizes.max() > _OTHER_UNIT * sizes.min() or np.ptp(centres) > _OTHER_CENTRE * np.median(
            sizes
        ):
            axes.append(axis)
    if not axes and X.ndim > 3:  # colours are the shorter of the outer axes
        return (1 if X.shape[1] <= X.shape[-1] else X.ndim - 1,)
    return tuple(axes)


def _are_pixels(X: np.ndarray) -> bool:
    """Whether many columns run between the same two ends, with values in between."""
    low, high = np.median(X.min(0)), np.median(X.max(0))
    share_ends = (
        np.mean(X.min(0) == low) > 0.9 and np.mean(X.max(0) >= low + 0.9 * (high - low)) >= 0.5
    )
    is_bounded = X.max() <= high + 0.1 * (high - low)
    are_graded = ((low < X) & (high > X)).any(0).mean() >= 0.5  # unlike one-hot columns
    return bool(X.shape[1] >= _FEWEST_PIXELS and share_ends and is_bounded and are_graded)


def _moments(values: np.ndarray) -> tuple[float, float, float, float]:
    """Without wild values: the mean, the deviation, and a usual and the largest departure."""
    sizes = np.abs(values - np.median(values))
    if not sizes.any():
        return float(values[0]), 0.0, 0.0, 0.0
    tame = largest_tame(sizes, max(_MOST_TYPOS, len(values) // _ROWS_PER_TYPO), has_codes=True)
    values, sizes = values[sizes <= tame], sizes[sizes <= tame]
    return values.mean(), values.std(), math.sqrt(sizes @ sizes / np.count_nonzero(sizes)), tame
