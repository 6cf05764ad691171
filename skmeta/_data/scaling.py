"""The standardisation that a prior carries."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skmeta._data.rows import Rows

_SAMPLE_NUMBERS = 2**23
_LIMIT = 8.0
_WILD = 20.001  # times the usual departure from the median; not whole, so that counts never tie
_FEW_WILD, _MOST_CODES = 0.05, 3
_OTHER_UNIT, _OTHER_CENTRE = 10, 5  # what tells channels from the steps or pixels of one signal
_FEWEST_PIXELS = 64
_FEWEST_CLIPPED, _NAMES_SHOWN = 4, 5


@dataclass(frozen=True, eq=False)
class Scaling:
    """``clip((X - center) / scale, -limit, limit)``, worked out in float64."""

    center: np.ndarray
    scale: np.ndarray
    limit: float

    @classmethod
    def none(cls) -> "Scaling":
        return cls(np.zeros(1), np.ones(1), np.inf)

    @classmethod
    def fit(cls, blocks: Sequence[np.ndarray], are_all_rows: bool = True) -> "Scaling":
        """One centre and scale per column of a table, or per channel of an image or a signal.

        If these `are_all_rows` that will train, a column that never varies is left with no effect.
        """
        # Blocks are shuffled, so the first rows of each are a fair sample of it.
        share = _SAMPLE_NUMBERS / sum(block.size for block in blocks)
        X = np.concatenate([b[: int(np.ceil(share * len(b)))] for b in blocks], dtype=np.float64)
        axes = _channel_axes(X)
        shape = [X.shape[axis] if axis in axes else 1 for axis in range(1, X.ndim)]
        moments = np.array([_moments(values) for values in _by_channel(X, axes)])
        is_table = X.ndim == 2 and bool(axes)
        if is_table and share < 1:  # the sample can miss a rare value
            flat = np.flatnonzero(moments[:, 2] == 0)
            for column, values in zip(
                flat, np.concatenate([b[:, flat] for b in blocks]).T, strict=True
            ):
                moments[column] = _moments(values.astype(np.float64))
        center, scale, typical = moments.T.reshape(3, *shape)
        if is_table:
            # A column that seldom leaves its usual value has a tiny deviation, and dividing
            # by it would blow up rare categories. Cap how large a typical departure gets.
            scale = np.maximum(scale, typical / 2)
        usual = np.median(scale[typical > 0]) if typical.any() else 1.0
        unvaried = np.inf if is_table and are_all_rows else usual
        return cls(center, np.where(typical > 0, scale, unvaried), _LIMIT)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        scaled = ((X - self.center) / self.scale).clip(-self.limit, self.limit)
        if np.abs(scaled).max() > np.finfo(np.float32).max:
            raise ValueError("X has values too large for float32. Use standardize=True.")
        return scaled.astype(np.float32, order="C")

    def warn_of_clipping(self, tasks: Rows, names: np.ndarray | None) -> None:
        """Warn of columns in which most of some task's rows differ, but are clipped alike."""
        if not len(tasks.y):
            return
        X, sizes = tasks.X.reshape(len(tasks.X), -1), tasks.sizes[tasks.sizes > 0]
        low, high = (self.center + sign * self.limit * self.scale for sign in (-1, 1))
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
                f"In {lost.any(1).sum():,} of {len(sizes):,} tasks, most rows lie more than "
                f"{self.limit:g} deviations from the training tasks in the columns "
                f"{(found if names is None else names[found]).tolist()}, where they are clipped "
                "and cannot be told apart. Check the units, centre those columns within each "
                "task, or fit on tasks that cover this range.",
                stacklevel=4,
            )


def _by_channel(X: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    moved = np.moveaxis(X, axes, range(len(axes)))
    return moved.reshape(math.prod(moved.shape[: len(axes)]), -1)


def _channel_axes(X: np.ndarray) -> tuple[int, ...]:
    """The axes along which the units may differ."""
    if X.ndim == 2:
        return () if _are_pixels(X) else (1,)
    sample, axes = X[:: math.ceil(X.size / 2**19)], []
    for axis in range(1, X.ndim):
        centres, _, sizes = np.array([_moments(each) for each in _by_channel(sample, (axis,))]).T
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
    is_bounded = np.quantile(X.max(0), 0.99) <= high + 0.1 * (high - low)
    return bool(
        X.shape[1] >= _FEWEST_PIXELS
        and share_ends
        and is_bounded
        and ((low < X) & (high > X)).any()
    )


def _moments(values: np.ndarray) -> tuple[float, float, float]:
    """The mean, the deviation, and the size of a departure from the median, without wild values."""
    sizes = np.abs(values - np.median(values))
    if not len(moved := sizes[sizes > 0]):
        return float(values[0]), 0.0, 0.0
    usual, large = np.quantile(moved, [0.5, 1 - _FEW_WILD], method="lower")
    far = sizes > _WILD * usual
    # Many far values that differ are the column's own tail. A few codes mean "missing".
    if far.mean() > _FEW_WILD and len(np.unique(values[far])) > _MOST_CODES:
        far = sizes > _WILD * large
    values, sizes = values[~far], sizes[~far]
    return values.mean(), values.std(), math.sqrt(sizes @ sizes / np.count_nonzero(sizes))
