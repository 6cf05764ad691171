"""The one store of a grouped model's rows, found by the key of their task.

Each row is held twice: encoded, for adapting, and raw as the user gave it, for `refit`. The rows
lie in a few *segments*, each sorted by key and never changed, so there is no object for each task,
and a call that fails leaves nothing half done. New rows make a new segment, and the last two
segments merge while they are of like size. So a row is copied only a logarithmic number of times.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from skmeta._data.rows import Rows, joined_by_task, joined_ranges
from skmeta._grouped.by_key import find
from skmeta._grouped.cells import distinct
from skmeta._grouped.table import Table, TaskRuns
from skmeta._learners.settings import hash_examples
from skmeta._runtime.hashing import mix
from skmeta._saving.records import State

_SAMPLE_SIZE = 1000  # cells that tell whether a column repeats its values


class RawRows(NamedTuple):
    """Rows as the user gave them."""

    arrival: np.ndarray  # it rises in the order in which the rows came
    y: np.ndarray
    weights: np.ndarray | None
    columns: list[np.ndarray]  # those of `Layout.columns_read`

    def take(self, rows: np.ndarray) -> "RawRows":
        return RawRows(
            arrival=self.arrival[rows],
            y=self.y[rows],
            weights=None if self.weights is None else self.weights[rows],
            columns=[column[rows] for column in self.columns],
        )


class Segment(NamedTuple):
    """Tasks in the order of their rising `keys`.

    A task's `rows` are in time order, and rows of one time are in the order in which they came.
    A task has the same run of indices in `rows` and in `raw`, though not always in the same order.
    """

    keys: np.ndarray  # one for each task
    rows: Rows  # their `time` is 0 if the table has no times
    raw: RawRows | None  # None in a model that was saved without its raw rows

    def find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the rows of each key start, and how many there are."""
        if not len(self.keys):
            return np.zeros(len(keys), dtype=int), np.zeros(len(keys), dtype=int)
        nearest, is_here = find(keys, among=self.keys)
        return self.rows.starts[nearest], self.rows.sizes[nearest] * is_here

    def last_times(self, keys: np.ndarray) -> np.ndarray:
        """The time of each task's latest row here, or NaN if it has none."""
        if not len(self.keys):
            return np.full(len(keys), np.nan)
        nearest, is_here = find(keys, among=self.keys)
        return np.where(is_here, self.rows.last_times[nearest], np.nan)

    def rows_of(self, keys: np.ndarray, most: np.ndarray | None = None) -> Rows:
        """The rows of these tasks, or of each at `most` so many of the latest."""
        starts, sizes = self.find(keys)
        if most is not None:
            n_skipped = (sizes - most).clip(min=0)
            starts, sizes = starts + n_skipped, sizes - n_skipped
        return self.rows.take(joined_ranges(starts, sizes), sizes)

    def without(self, keys: np.ndarray) -> "Segment":
        stays = ~np.isin(self.keys, keys)
        if stays.all():
            return self
        raw = self.raw and self.raw.take(self.rows.row_indices(stays))
        return Segment(self.keys[stays], self.rows.select(stays), raw)

    def merged_with(self, later: "Segment") -> "Segment":
        """One segment with the rows of both."""
        key_of_row = np.concatenate([part.keys.repeat(part.rows.sizes) for part in (self, later)])
        keys, sizes = np.unique(key_of_row, return_counts=True)
        rows = self.rows.followed_by(later.rows)
        order = np.lexsort((cast(np.ndarray, rows.time), key_of_row))
        rows = rows.take(order, sizes)
        if self.raw is None or later.raw is None:
            return Segment(keys, rows, raw=None)
        return Segment(keys, rows, raw=_concatenated([self.raw, later.raw]).take(order))


@dataclass(frozen=True, eq=False)
class RowStore:
    """All rows of a grouped model. A change gives a new store, which shares most segments."""

    segments: tuple[Segment, ...] = ()  # the oldest first
    n_arrived: int = 0  # the rows that have ever been added, forgotten ones included

    def plus(self, table: Table, tasks: TaskRuns, *, y: np.ndarray, rows: Rows) -> "RowStore":
        """With a table's rows added. `y` are the user's targets, and `rows` the encoded table."""
        assert table.columns_to_store is not None
        raw = RawRows(
            arrival=self.n_arrived + tasks.order,
            y=y[tasks.order],
            weights=rows.weight,
            columns=table.columns_to_store.take(table.row_numbers[tasks.order]).columns,
        )
        segments = [*self.segments, Segment(tasks.keys, rows, raw)]
        while len(segments) > 1 and 2 * len(segments[-1].rows.y) > len(segments[-2].rows.y):
            segments[-2:] = [segments[-2].merged_with(segments[-1])]
        return RowStore(tuple(segments), self.n_arrived + len(y))

    def without(self, keys: np.ndarray) -> "RowStore":
        return RowStore(tuple(segment.without(keys) for segment in self.segments), self.n_arrived)

    def counts(self, keys: np.ndarray) -> np.ndarray:
        """How many rows the task of each key has."""
        counts = np.zeros(len(keys), dtype=int)
        for segment in self.segments:
            counts += segment.find(keys)[1]
        return counts

    def last_times(self, keys: np.ndarray) -> np.ndarray:
        """The time of each task's latest row. An unknown task has NaN."""
        return np.fmax.reduce([segment.last_times(keys) for segment in self.segments])

    def of(self, keys: np.ndarray) -> Rows:
        """The encoded rows of these tasks, in this order. An unknown task has none."""
        return joined_by_task([segment.rows_of(keys) for segment in self.segments], by_time=True)

    def cells_of(
        self, keys: np.ndarray, as_cells: Callable[[list[np.ndarray]], np.ndarray]
    ) -> Rows:
        """Like `of`, but X is what `as_cells` makes of the raw columns. It needs raw rows."""
        parts = []
        for segment in self.segments:
            starts, sizes = segment.find(keys)
            indices = joined_ranges(starts, sizes)
            cells = as_cells(cast(RawRows, segment.raw).take(indices).columns)
            parts.append(replace(segment.rows.take(indices, sizes), X=cells))
        return joined_by_task(parts, by_time=True)

    def latest(self, keys: np.ndarray, counts: np.ndarray) -> Rows:
        """So many of each task's latest rows, in a time that does not grow with its others."""
        parts = [segment.rows_of(keys, most=counts) for segment in self.segments]
        rows = joined_by_task(parts, by_time=True)
        return rows.take(joined_ranges(rows.starts + rows.sizes - counts, counts), counts)

    def raw_rows(self) -> RawRows | None:
        """All raw rows in the order in which they came, or None if the store lacks some."""
        parts = [segment.raw for segment in self.segments if segment.raw is not None]
        if len(parts) < len(self.segments):
            return None
        whole = parts[0] if len(parts) == 1 else _concatenated(parts)
        return whole.take(np.argsort(whole.arrival))

    @property
    def has_raw_rows(self) -> bool:
        return all(segment.raw is not None for segment in self.segments)

    def sample_of_raw_rows(self, n_rows: int, rng: np.random.Generator) -> RawRows:
        """Up to so many raw rows, in a random order that does not depend on ids or on batches."""
        parts = [cast(RawRows, segment.raw) for segment in self.segments]
        is_held = np.zeros(self.n_arrived, dtype=bool)
        for part in parts:
            is_held[part.arrival] = True
        held = np.flatnonzero(is_held)
        is_drawn = np.zeros_like(is_held)
        is_drawn[rng.choice(held, min(n_rows, len(held)), replace=False)] = True
        drawn = [part.take(np.flatnonzero(is_drawn[part.arrival])) for part in parts]
        sample = drawn[0] if len(drawn) == 1 else _concatenated(drawn)
        return sample.take(rng.permutation(np.argsort(sample.arrival)))

    def repeats(self, keys: np.ndarray, new: Rows) -> np.ndarray:
        """Mark the `new` rows that equal a stored row of their task, time and all."""
        is_repeat = np.zeros(len(new.y), dtype=bool)
        identities = _identities(new)
        for segment in self.segments:
            if len(keys) == 1:  # a huge task must not be copied for the sake of one row
                old = _rows_at_times(segment, keys, times=cast(np.ndarray, new.time))
            else:
                old = segment.rows_of(keys)
            if len(old.y):
                is_repeat |= np.isin(identities, _identities(old))
        return is_repeat

    def to_state(self) -> State:
        segments = [_segment_to_state(segment) for segment in self.segments]
        return {"segments": segments, "n_arrived": self.n_arrived}

    @classmethod
    def from_state(cls, state: State) -> "RowStore":
        return cls(tuple(map(_segment_from_state, state["segments"])), state["n_arrived"])


def _rows_at_times(segment: Segment, key: np.ndarray, times: np.ndarray) -> Rows:
    """The rows of one task that have one of these times."""
    [start], [size] = segment.find(key)
    stored_times = cast(np.ndarray, segment.rows.time)[start : start + size]
    matching = start + np.flatnonzero(np.isin(stored_times, times))
    return segment.rows.take(matching, np.array([len(matching)]))


def _identities(rows: Rows) -> np.ndarray:
    """A hash of each row's task, time, features and target."""
    times = cast(np.ndarray, rows.time).view(np.uint64)
    return mix(mix(hash_examples(rows) + rows.task_of_row.astype(np.uint64)) + times)


# Joining raw rows that came in different calls.


def _concatenated(parts: Sequence[RawRows]) -> RawRows:
    weights = None
    if any(part.weights is not None for part in parts):
        weights = np.concatenate(
            [np.ones(len(part.y)) if part.weights is None else part.weights for part in parts]
        )
    pieces_of_columns = zip(*(part.columns for part in parts), strict=True)
    return RawRows(
        arrival=np.concatenate([part.arrival for part in parts]),
        y=np.concatenate([part.y for part in parts]),
        weights=weights,
        columns=[joined_column(pieces) for pieces in pieces_of_columns],
    )


def joined_column(pieces: Sequence[np.ndarray]) -> np.ndarray:
    """The pieces in the type of the first, if that loses nothing, and else as objects.

    The cells of a single row arrive as objects. They must not turn a column of numbers to objects.
    """
    dtype = pieces[0].dtype
    if dtype.kind in "biufmM" and all(_fits_in(piece, dtype) for piece in pieces):
        return np.concatenate([piece.astype(dtype, copy=False) for piece in pieces])
    return np.concatenate([_as_objects(piece) for piece in pieces])


def _fits_in(values: np.ndarray, dtype: np.dtype) -> bool:
    """Whether the values can be converted to `dtype` with no loss."""
    if values.dtype == dtype or dtype.kind in "mM":
        return values.dtype == dtype
    try:
        with np.errstate(invalid="ignore"):
            is_same = values.astype(dtype) == values
        is_nan = values != values
        return bool((is_same | is_nan if dtype.kind == "f" else is_same).all())
    except (ValueError, TypeError, OverflowError):  # such as text, or pandas' missing value
        return False


def _as_objects(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "mM":  # numpy would turn nanoseconds into integers
        values = values.astype(f"{values.dtype.char}8[us]")
    return values.astype(object)


# Saving. Each column is written in as few bytes as hold it exactly.


def _segment_to_state(segment: Segment) -> State:
    rows, raw = segment.rows, segment.raw
    flat_features = rows.X.reshape(len(rows.y), math.prod(rows.X.shape[1:]))
    raw_state = None
    if raw is not None:
        raw_state = raw._asdict() | {
            "arrival": raw.arrival.astype(np.min_scalar_type(raw.arrival.max(initial=0))),
            "columns": [_as_values_and_codes(column) for column in raw.columns],
        }
    return {
        "keys": segment.keys,
        "sizes": rows.sizes,
        "shape": rows.X.shape,
        "features": [_in_smallest_type(column) for column in flat_features.T],
        "y": rows.y,
        "time": _in_smallest_type(cast(np.ndarray, rows.time)),
        "weight": rows.weight,
        "offset": rows.offset,
        "raw": raw_state,
    }


def _segment_from_state(state: State) -> Segment:
    rows = Rows(
        X=np.stack(state["features"], axis=1, dtype=float).reshape(state["shape"]),
        y=state["y"],
        sizes=state["sizes"],
        time=state["time"].astype(float),
        weight=state["weight"],
        offset=state["offset"],
    )
    if state["raw"] is None:
        return Segment(state["keys"], rows, raw=None)
    raw = RawRows(**state["raw"])
    columns = [values[codes] for values, codes in state["raw"]["columns"]]
    return Segment(
        state["keys"], rows, raw._replace(arrival=raw.arrival.astype(int), columns=columns)
    )


def _in_smallest_type(values: np.ndarray) -> np.ndarray:
    for dtype in (np.int8, np.float32):
        with np.errstate(invalid="ignore", over="ignore"):
            smaller = values.astype(dtype)
        if (smaller == values).all():
            return smaller
    return np.ascontiguousarray(values)


def _as_values_and_codes(column: np.ndarray) -> tuple[np.ndarray, Any]:
    """A pair with ``values[codes] == column``. If values repeat much, each stands there once."""
    sample = column[:_SAMPLE_SIZE].tolist()
    if 2 * len(set(map(repr, sample))) < len(sample):
        with suppress(ValueError):  # cells that hold several values cannot be told apart so
            _, codes = distinct(column, None)
            _, first_rows = np.unique(codes, return_index=True)
            return column[first_rows], codes.astype(np.min_scalar_type(len(first_rows)))
    return column, slice(None)
