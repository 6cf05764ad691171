"""The rows of every task, found by key, with no object for each task.

They lie in segments that never change, each sorted by key. New rows make a new segment, and
segments of like size merge. So there are few of them, and adding a row seldom copies many.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skmeta._data.validation import Pooled
from skmeta._runtime.hashing import runs


class Segment(NamedTuple):
    """Rows as the meta-learner gets them. `times` is 0 where they have none."""

    keys: np.ndarray
    times: np.ndarray
    X: np.ndarray
    y: np.ndarray

    def take(self, rows: np.ndarray) -> "Segment":
        return Segment(*(part[rows] for part in self))

    def find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the rows of each key start, and how many there are."""
        starts = np.searchsorted(self.keys, keys)
        return starts, np.searchsorted(self.keys, keys, "right") - starts


def _joined(parts: Sequence[Segment]) -> Segment:
    whole = Segment(*map(np.concatenate, zip(*parts, strict=True)))
    return whole.take(np.argsort(whole.keys, kind="stable"))


@dataclass(frozen=True, eq=False)
class History:
    segments: tuple[Segment, ...]

    def plus(self, segment: Segment) -> "History":
        """`segment` is sorted by key."""
        segments = [*self.segments, segment]
        while len(segments) > 1 and 2 * len(segments[-1].keys) > len(segments[-2].keys):
            segments[-2:] = [_joined(segments[-2:])]
        return History(tuple(segments))

    def counts(self, keys: np.ndarray) -> np.ndarray:
        return np.sum([segment.find(keys)[1] for segment in self.segments], axis=0)

    def of(self, keys: np.ndarray) -> tuple[Pooled, np.ndarray]:
        """The tasks with these rising keys, and their rows' times."""
        rows = _joined([segment.take(runs(*segment.find(keys))) for segment in self.segments])
        return Pooled(rows.X, rows.y, self.counts(keys)), rows.times

    def packed(self) -> list[tuple]:
        """As plain arrays, with each column in the smallest type that holds it exactly."""
        return [
            (keys, _smallest(times), X.shape, list(map(_smallest, X.reshape(len(X), -1).T)), y)
            for keys, times, X, y in self.segments
        ]

    @classmethod
    def unpacked(cls, saved: list[tuple]) -> "History":
        return cls(
            tuple(
                Segment(keys, times.astype(float), np.stack(X, 1, dtype=float).reshape(shape), y)
                for keys, times, shape, X, y in saved
            )
        )


def _smallest(values: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", over="ignore"):
        copies = (values.astype(dtype) for dtype in (np.int8, np.float32, np.float64))
        return next(copy for copy in copies if (copy == values).all())
