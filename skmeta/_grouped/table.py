"""A user's table, sorted out into task keys, times, exposures and features."""

import datetime
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from skmeta._data.ragged import joined_ranges
from skmeta._grouped.cells import as_numbers, parsed, plain
from skmeta._grouped.frame import (
    Frame,
    as_table,
    categorical_places,
    find,
    library_of,
    make_table,
    names_of,
)
from skmeta._grouped.ids import Ids, id_form, padded_widths
from skmeta._runtime.sklearn_private import check_sample_weight, safe_indexing
from skmeta._runtime.warn import warn

_NO_EXPOSURE = -700.0  # stands for the logarithm of 0


class Table(NamedTuple):
    """`numbers` are the places of its rows in `X`, the table as the user gave it."""

    X: Any
    numbers: np.ndarray
    feature_places: list[int]
    features: Frame
    ids: Frame
    hashed: Ids
    keys: np.ndarray
    clock: Frame | None  # the column of `order_by`
    times: np.ndarray
    offsets: np.ndarray | None = None
    weights: np.ndarray | None = None
    whole: Frame | None = None  # every column that was read, for all rows of `X`

    def take(self, rows: np.ndarray) -> "Table":
        arrays = ("numbers", "keys", "times", "offsets", "weights")
        parts = {name: v[rows] for name in arrays if (v := getattr(self, name)) is not None}
        for name in ("features", "ids", "clock"):
            parts[name] = (frame := getattr(self, name)) and frame.take(rows)
        hashes = [each[rows] for each in self.hashed.hashes]
        return self._replace(hashed=self.hashed._replace(hashes=hashes), **parts)

    def to_learn_from(self, y: np.ndarray, sample_weight: Any) -> tuple["Table", np.ndarray]:
        """With weights, and without the rows that can teach nothing. Also gives their targets."""
        table, keep = self, np.ones(len(y), dtype=bool)
        if sample_weight is not None and len(y):
            options = {"ensure_non_negative": True, "allow_all_zero_weights": True}
            weights = check_sample_weight(sample_weight, y, dtype=np.float64, **options)
            table, keep = self._replace(weights=weights), weights > 0
        if self.offsets is not None:
            if (odd := keep & (self.offsets == _NO_EXPOSURE) & (y != 0)).any():
                raise ValueError(
                    f"Row {odd.argmax()} has an exposure of 0, but a target that is not."
                )
            keep = keep & (self.offsets > _NO_EXPOSURE)
        return (table, y) if keep.all() else (table.take(np.flatnonzero(keep)), y[keep])

    def own_features(self) -> Any:
        """In the kind of table that the user gave."""
        if not self.feature_places:
            return np.zeros((len(self.keys), 1))
        return safe_indexing(safe_indexing(self.X, self.numbers), self.feature_places, axis=1)

    def names(self, rows: np.ndarray) -> list[Any]:
        """The ids of some rows, as errors show them."""
        values = [column[rows].tolist() for column in self.ids.columns]
        return values[0] if len(values) == 1 else list(zip(*values, strict=True))

    def period(self, rows: np.ndarray) -> str | None:
        """The first and the last time of some rows, in words."""
        if self.clock is None or not len(rows):
            return None
        ends = rows[[self.times[rows].argmin(), self.times[rows].argmax()]]
        first, last = map(_shown, self.clock.columns[0][ends])
        return f"from {first} to {last} in {self.clock.names[0]!r}"

    def tasks(self) -> "TaskRuns":
        order = np.lexsort((self.times, self.keys))
        keys = self.keys[order]
        starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)])
        return TaskRuns(
            order, keys[starts], starts, np.append(starts[1:], len(keys))[: len(starts)] - starts
        )


class TaskRuns(NamedTuple):
    """The table's rows, sorted by key and then by time; and each task's run among them."""

    order: np.ndarray
    keys: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray

    def by_first_row(self) -> np.ndarray:
        """The tasks in the order in which they first appear, which does not depend on their ids."""
        return np.argsort(np.minimum.reduceat(self.order, self.starts))

    def rows_of(self, tasks: np.ndarray) -> np.ndarray:
        return self.order[joined_ranges(self.starts[tasks], self.sizes[tasks])]


@dataclass(frozen=True)
class Layout:
    """The columns of the table of `fit`, by their places among its `names`, and its kind of ids.

    `categorical` are places among the features. Ids of format 2 have no `widths`, and 7 is not "7".
    """

    names: tuple[Any, ...]
    has_names: bool
    ids: tuple[int, ...]
    time: int | None
    features: tuple[int, ...]
    exposure: int | None = None
    categorical: tuple[int, ...] = ()
    id_kinds: tuple[tuple[str, ...], ...] = ()
    widths: tuple[int, ...] | None = None
    library: str = "numpy"
    typed_as_categories: tuple[int, ...] = ()

    @classmethod
    def of(cls, X: Any, groups: Any, order_by: Any, exposure: Any, categorical: Any) -> "Layout":
        names = names_of(X)
        groups = [groups] if isinstance(groups, str | Integral) else list(groups)
        if not 0 < len(groups) <= len(names):
            raise ValueError("groups must name columns of X. Put the ids in X as a column.")
        ids = tuple(_place(name, names, "groups") for name in groups)
        time = None if order_by is None else _place(order_by, names, "order_by")
        exposed = None if exposure is None else _place(exposure, names, "exposure")
        features = tuple(i for i in range(len(names)) if i not in (*ids, time, exposed))
        named = [] if categorical is None else np.array(categorical, dtype=object, ndmin=1).tolist()
        if len(named) == len(names) and all(isinstance(each, bool) for each in named):
            named = [name for name, is_one in zip(names, named, strict=True) if is_one]
        places = {_place(name, names, "categorical_features") for name in named}
        places.update(typed := categorical_places(X))
        chosen = tuple(index for index, place in enumerate(features) if place in places)
        has_names = not isinstance(X, np.ndarray)
        return cls(
            tuple(names),
            has_names,
            ids,
            time,
            features,
            exposed,
            chosen,
            (),
            (),
            library_of(X),
            tuple(typed),
        )

    def with_ids_of(self, table: Table) -> "Layout":
        widths = None if self.widths is None else padded_widths(table.ids)
        return replace(self, id_kinds=table.hashed.kinds, widths=widths)

    def hashed(self, ids: Frame) -> Ids:
        hashed = Ids.of(ids, plain if self.widths is None else id_form)
        for name, now, then in zip(ids.names, hashed.kinds, self.id_kinds, strict=False):
            if (
                ids.n_rows
                and not set(now) & set(then)
                and (self.widths is None or "dates" in now + then)
            ):
                warn(
                    f"The ids in column {name!r} are {' and '.join(now)}, but in fit they were "
                    f"{' and '.join(then)}. So none match, and every task counts as new."
                )
        return hashed

    def places(self, with_times: bool = True) -> list[int]:
        """Those of the columns that `read` takes, in its order."""
        others = self.exposure, self.time if with_times else None
        return [*self.ids, *self.features, *(place for place in others if place is not None)]

    def table_of(self, columns: list[np.ndarray]) -> Any:
        """Those columns again as a table of the kind that `fit` got."""
        by_place = sorted(zip(self.places(), columns, strict=True), key=lambda pair: pair[0])
        named = {self.names[place]: column for place, column in by_place}
        return make_table(self.library, named, [self.names[i] for i in self.typed_as_categories])

    def frames_of(self, columns: list[np.ndarray]) -> tuple[Frame, Frame]:
        """The ids and the features among those columns."""
        frame = Frame([self.names[place] for place in self.places()], columns, len(columns[0]))
        n_ids, end = len(self.ids), len(self.ids) + len(self.features)
        return frame.part(range(n_ids)), frame.part(range(n_ids, end))

    def features_as_table(self, features: Frame) -> Any:
        typed = [self.names[i] for i in self.typed_as_categories if i in self.features]
        names = (self.names[place] for place in self.features)
        return make_table(self.library, dict(zip(names, features.columns, strict=True)), typed)

    def id_frame(self, ids: Any) -> Frame:
        """From a list of ids, which are tuples if there are several columns of them."""
        if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
            raise ValueError(f"ids must be a list. For one task, pass [{ids!r}].")
        rows = [(each,) for each in ids] if len(self.ids) == 1 else list(ids)
        if any(
            not isinstance(row, tuple | list | np.ndarray) or len(row) != len(self.ids)
            for row in rows
        ):
            raise ValueError(
                f"Each id must be a tuple with a value for each of the {len(self.ids)} groups."
            )
        columns = [
            np.fromiter((row[i] for row in rows), object, len(rows)) for i in range(len(self.ids))
        ]
        return Frame([self.names[place] for place in self.ids], columns, len(rows))

    def read(self, X: Any, owner: str, with_times: bool) -> Table:
        X, timed = as_table(X), with_times and self.time is not None
        places = find(X, self.names, self.has_names, self.places(with_times), owner)
        frame, n_ids, end = Frame.of(X, places), len(self.ids), len(self.ids) + len(self.features)
        ids, features = frame.part(range(n_ids)), frame.part(range(n_ids, end))
        hashed, clock = self.hashed(ids), frame.part([-1]) if timed else None
        return Table(
            X,
            np.arange(frame.n_rows),
            places[n_ids:end],
            features,
            ids,
            hashed,
            hashed.keys(),
            clock,
            _times(clock.columns[0], clock.names[0]) if clock else np.zeros(frame.n_rows),
            _offsets(frame.columns[end], frame.names[end]) if self.exposure is not None else None,
            whole=frame,
        )


def _place(column: Any, names: list[Any], parameter: str) -> int:
    if column in names:
        return names.index(column)
    if isinstance(column, Integral) and -len(names) <= int(column) < len(names):
        return int(column) % len(names)
    raise ValueError(f"{parameter} names the column {column!r}, but X has the columns {names}.")


def _shown(cell: Any) -> str:
    time = (
        cell
        if isinstance(cell, np.timedelta64 | datetime.timedelta | datetime.time)
        else parsed(cell)
    )
    return np.datetime_as_string(time, "auto") if isinstance(time, np.datetime64) else str(time)


def _times(values: np.ndarray, name: Any) -> np.ndarray:
    if np.isnan(times := as_numbers(values, name)).any():
        raise ValueError(f"Row {np.isnan(times).argmax()} has no time in column {name!r}.")
    return times


def _offsets(values: np.ndarray, name: Any) -> np.ndarray:
    exposures = as_numbers(values, name)
    if not (is_valid := (exposures >= 0) & (exposures < np.inf)).all():
        raise ValueError(
            f"Row {is_valid.argmin()} has the exposure {exposures[is_valid.argmin()]:g} in column "
            f"{name!r}. It must be a finite number that is not negative."
        )
    return np.log(exposures, out=np.full(len(exposures), _NO_EXPOSURE), where=exposures > 0)
