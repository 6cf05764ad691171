"""The rows of every task, found by key, with no object for each task.

They lie in segments that never change, each sorted by key. New rows make a new segment, and
segments of like size merge. So there are few of them, and adding a row seldom copies many.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from skmeta._data.rows import Rows
from skmeta._runtime.hashing import runs


class Segment(NamedTuple):
    """Tasks as the meta-learner gets them, by rising keys. Times are 0 if there are none."""

    keys: np.ndarray
    rows: Rows

    def find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the rows of each key start, and how many there are."""
        tasks = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return self.rows.starts[tasks], self.rows.sizes[tasks] * (self.keys[tasks] == keys)


def _gathered(segments: Sequence[Segment], keys: np.ndarray) -> Rows:
    found = [(each.rows, *each.find(keys)) for each in segments]
    parts = [rows.take(runs(starts, sizes), sizes) for rows, starts, sizes in found]
    order = np.argsort(np.concatenate([part.owners for part in parts]), kind="stable")
    return Rows.followed_by(*parts).take(order, np.sum([part.sizes for part in parts], axis=0))


@dataclass(frozen=True, eq=False)
class RowStore:
    segments: tuple[Segment, ...]

    def plus(self, segment: Segment) -> "RowStore":
        segments = [*self.segments, segment]
        while len(segments) > 1 and 2 * len(segments[-1].rows.y) > len(segments[-2].rows.y):
            keys = np.union1d(segments[-2].keys, segments[-1].keys)
            segments[-2:] = [Segment(keys, _gathered(segments[-2:], keys))]
        return RowStore(tuple(segments))

    def counts(self, keys: np.ndarray) -> np.ndarray:
        return np.sum([segment.find(keys)[1] for segment in self.segments], axis=0)

    def of(self, keys: np.ndarray) -> Rows:
        return _gathered(self.segments, keys)

    def packed(self) -> list[tuple]:
        """As plain arrays, with each column in the smallest type that holds it exactly."""
        return [
            (
                keys.repeat(r.sizes),
                _smallest(r.time),
                r.X.shape,
                [*map(_smallest, r.X.reshape(len(r.y), -1).T)],
                r.y,
                r.weight,
                r.offset,
            )
            for keys, r in self.segments
        ]

    @classmethod
    def unpacked(cls, saved: list[tuple]) -> "RowStore":
        segments = []
        for keys, times, shape, columns, y, weight, offset in saved:
            keys, sizes = np.unique(keys, return_counts=True)
            X = np.stack(columns, 1, dtype=float).reshape(shape)
            segments.append(Segment(keys, Rows(X, y, sizes, weight, offset, times.astype(float))))
        return cls(tuple(segments))


def _smallest(values: Any) -> np.ndarray:
    with np.errstate(invalid="ignore", over="ignore"):
        copies = (values.astype(dtype) for dtype in (np.int8, np.float32, np.float64))
        return next(copy for copy in copies if (copy == values).all())
