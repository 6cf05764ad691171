"""The rows of every task, found by key, with no object for each task.

They lie in segments that never change, each sorted by key. New rows make a new segment, and
segments of like size merge. So there are few of them, and adding a row seldom copies many.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from skmeta._data.rows import Rows
from skmeta._learners.settings import hash_examples
from skmeta._runtime.hashing import mix, runs


class Segment(NamedTuple):
    """Tasks as the meta-learner gets them, by rising keys. Times are 0 if there are none."""

    keys: np.ndarray
    rows: Rows

    def find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the rows of each key start, and how many there are."""
        if not len(self.keys):
            return np.zeros(len(keys), dtype=int), np.zeros(len(keys), dtype=int)
        tasks = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return self.rows.starts[tasks], self.rows.sizes[tasks] * (self.keys[tasks] == keys)


def _gathered(segments: Sequence[Segment], keys: np.ndarray) -> Rows:
    found = [(each.rows, *each.find(keys)) for each in segments]
    parts = [rows.take(runs(starts, sizes), sizes) for rows, starts, sizes in found]
    order = np.argsort(np.concatenate([part.owners for part in parts]), kind="stable")
    return Rows.followed_by(*parts).take(order, np.sum([part.sizes for part in parts], axis=0))


def _joined(segments: Sequence[Segment]) -> Segment:
    keys = np.union1d(segments[0].keys, segments[1].keys)
    return Segment(keys, _gathered(segments, keys))


def merged_by_size(parts: list[Any], size: Callable, join: Callable) -> tuple[Any, ...]:
    while len(parts) > 1 and 2 * size(parts[-1]) > size(parts[-2]):
        parts[-2:] = [join(parts[-2:])]
    return tuple(parts)


@dataclass(frozen=True, eq=False)
class RowStore:
    segments: tuple[Segment, ...]

    def plus(self, segment: Segment) -> "RowStore":
        return RowStore(merged_by_size([*self.segments, segment], lambda s: len(s.rows.y), _joined))

    def without(self, keys: np.ndarray) -> "RowStore":
        marks = [~np.isin(segment.keys, keys) for segment in self.segments]
        pairs = zip(self.segments, marks, strict=True)
        return RowStore(
            tuple(s if m.all() else Segment(s.keys[m], s.rows.select(m)) for s, m in pairs)
        )

    def counts(self, keys: np.ndarray) -> np.ndarray:
        return np.sum([segment.find(keys)[1] for segment in self.segments], axis=0)

    def of(self, keys: np.ndarray) -> Rows:
        return _gathered(self.segments, keys)

    def warn_of_repeats(self, keys: np.ndarray, new: Rows, numbers: np.ndarray) -> None:
        """Of `new` rows, now stored, that equal an earlier one of their task, time and all."""
        times, n_found = cast(np.ndarray, new.time), np.zeros(len(new.y), dtype=int)
        for segment in self.segments:
            starts, sizes = segment.find(keys)
            if len(keys) == 1:  # a huge task must not be copied for one row
                span = slice(starts[0], starts[0] + sizes[0])
                near = starts[0] + np.flatnonzero(
                    np.isin(cast(np.ndarray, segment.rows.time)[span], times)
                )
                old = segment.rows.take(near, np.array([len(near)]))
            else:
                old = _gathered([segment], keys)
            if len(old.y):
                n_found += _n_among(_identities(new), _identities(old))
        if (is_repeat := n_found > _n_among(own := _identities(new), own)).any():
            warnings.warn(
                f"{is_repeat.sum():,} of these rows, such as row {numbers[is_repeat].min()}, equal "
                "a stored row of their task, in time and target too. They count again. If a batch "
                "was sent twice, forget those tasks and send their rows once.",
                stacklevel=6,
            )

    def packed(self) -> list[tuple]:
        """As plain arrays, with each column in the smallest type that holds it exactly."""
        return [
            (
                keys.repeat(r.sizes),
                _smallest(r.time),
                r.X.shape,
                [*map(_smallest, r.X.reshape(len(r.y), math.prod(r.X.shape[1:])).T)],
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


def _identities(rows: Rows) -> np.ndarray:
    times = cast(np.ndarray, rows.time).view(np.uint64)
    return mix(mix(hash_examples(rows) + rows.owners.astype(np.uint64)) + times)


def _n_among(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    others = np.sort(others)
    return np.searchsorted(others, values, "right") - np.searchsorted(others, values)


def _smallest(values: Any) -> np.ndarray:
    with np.errstate(invalid="ignore", over="ignore"):
        copies = (values.astype(dtype) for dtype in (np.int8, np.float32, np.float64))
        return next(copy for copy in copies if (copy == values).all())
