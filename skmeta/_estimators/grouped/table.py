"""A user's table, sorted out into task keys, times and features."""

import datetime
import warnings
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from skmeta._data.forms import take_rows
from skmeta._estimators.grouped import columns
from skmeta._estimators.grouped.ids import keys_of
from skmeta._runtime.hashing import runs
from skmeta._runtime.sklearn_private import check_sample_weight

_NO_EXPOSURE = -700.0  # stands for the logarithm of 0


class Table(NamedTuple):
    X: Any
    id_places: list[int]
    feature_places: list[int]
    times: np.ndarray
    keys: np.ndarray
    id_kinds: tuple[tuple[str, ...], ...]
    time_place: int | None
    offsets: np.ndarray | None = None
    weights: np.ndarray | None = None
    numbers: np.ndarray | None = None  # of the rows in the user's table, if some were dropped

    def to_learn_from(self, y: np.ndarray, sample_weight: Any) -> tuple["Table", np.ndarray]:
        """With weights, and without the rows that can teach nothing. Also gives their targets."""
        table, keep = self, np.ones(len(y), dtype=bool)
        if sample_weight is not None and len(y):
            weights = check_sample_weight(
                sample_weight,
                y,
                ensure_non_negative=True,
                dtype=np.float64,
                allow_all_zero_weights=True,
            )
            table, keep = self._replace(weights=weights), weights > 0
        if self.offsets is not None:
            if (odd := keep & (self.offsets == _NO_EXPOSURE) & (y != 0)).any():
                raise ValueError(
                    f"Row {odd.argmax()} has an exposure of 0, but a target that is not."
                )
            keep = keep & (self.offsets > _NO_EXPOSURE)
        if keep.all():
            return table, y
        rows, names = np.flatnonzero(keep), ("times", "keys", "offsets", "weights")
        kept = {name: v[rows] for name in names if (v := getattr(table, name)) is not None}
        return table._replace(X=take_rows(self.X, rows), numbers=rows, **kept), y[rows]

    def number(self, rows: Any) -> Any:
        return rows if self.numbers is None else self.numbers[rows]

    def extras(self, rows: np.ndarray) -> dict[str, Any]:
        """The fields of `Rows` that some rows have, besides features and targets."""
        given = {"time": self.times, "offset": self.offsets, "weight": self.weights}
        return {name: values[rows] for name, values in given.items() if values is not None}

    def features(self, rows: np.ndarray) -> Any:
        return columns.part_of(self.X, rows, self.feature_places)

    def ids(self, rows: np.ndarray) -> np.ndarray:
        """The ids of some rows, as errors show them."""
        part = columns.part_of(self.X, rows, self.id_places)
        values = [columns.values_of(part, place).tolist() for place in range(part.shape[1])]
        return np.fromiter(values[0] if len(values) == 1 else zip(*values, strict=True), object)

    def period(self, rows: np.ndarray) -> str | None:
        """The first and the last time of some rows, in words."""
        if self.time_place is None or not len(rows):
            return None
        ends = rows[[self.times[rows].argmin(), self.times[rows].argmax()]]
        first, last = map(_shown, columns.values_of(self.X, self.time_place)[ends])
        return f"from {first} to {last} in {columns.names_of(self.X)[self.time_place]!r}"

    def tasks(self) -> "TaskRuns":
        order = np.lexsort((self.times, self.keys))
        keys = self.keys[order]
        starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)])
        return TaskRuns(order, keys[starts], starts, np.diff(starts, append=len(keys)))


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
        return self.order[runs(self.starts[tasks], self.sizes[tasks])]


@dataclass(frozen=True)
class Layout:
    """The positions of the columns in the table of `fit`, and the kinds of value among its ids."""

    ids: tuple[int, ...]
    time: int | None
    features: tuple[int, ...]
    id_kinds: tuple[tuple[str, ...], ...] = ()
    exposure: int | None = None

    @classmethod
    def of(cls, X: Any, groups: Any, order_by: Any, exposure: Any) -> "Layout":
        names = columns.names_of(X)
        groups = [groups] if isinstance(groups, str | Integral) else list(groups)
        if not 0 < len(groups) <= len(names):
            raise ValueError("groups must name columns of X. Put the ids in X as a column.")
        ids = tuple(_place(name, names, "groups") for name in groups)
        time = None if order_by is None else _place(order_by, names, "order_by")
        exposed = None if exposure is None else _place(exposure, names, "exposure")
        features = tuple(place for place in range(len(names)) if place not in (*ids, time, exposed))
        if not features:
            raise ValueError(
                "X has no column to learn from, besides those in groups and order_by "
                f"(n_features={len(names)})."
            )
        return cls(ids, time, features, exposure=exposed)

    def read(self, estimator: Any, X: Any, with_times: bool) -> Table:
        X, timed = columns.as_table(X), [self.time] if with_times and self.time is not None else []
        places = columns.find(estimator, X, [*self.ids, *self.features, *timed])
        names, ids = columns.names_of(X), places[: len(self.ids)]
        keys, kinds = keys_of({names[place]: columns.values_of(X, place) for place in ids})
        for place, now, then in zip(ids, kinds, self.id_kinds, strict=False):
            if len(keys) and not set(now) & set(then):
                warnings.warn(
                    f"The ids in column {names[place]!r} are {' and '.join(now)}, but in fit they "
                    f"were {' and '.join(then)}. So none match, and every task counts as new.",
                    stacklevel=3,
                )
        times = _times(X, places[-1]) if timed else np.broadcast_to(0.0, len(keys))
        features, time = places[len(ids) :][: len(self.features)], places[-1] if timed else None
        offsets = None
        if self.exposure is not None:
            offsets = _offsets(X, *columns.find(estimator, X, [self.exposure]))
        return Table(X, ids, features, times, keys, kinds, time, offsets)


def _place(column: Any, names: list[Any], parameter: str) -> int:
    if column in names:
        return names.index(column)
    if isinstance(column, Integral) and -len(names) <= int(column) < len(names):
        return int(column) % len(names)
    raise ValueError(f"{parameter} names the column {column!r}, but X has the columns {names}.")


def _shown(cell: Any) -> str:
    time = cell if isinstance(cell, np.timedelta64 | datetime.timedelta) else columns.plain(cell)
    return np.datetime_as_string(time, "auto") if isinstance(time, np.datetime64) else str(time)


def _times(X: Any, place: int) -> np.ndarray:
    # Text is refused, since 02/01 sorts after 01/02 in only one of its two meanings.
    name = columns.names_of(X)[place]
    times = columns.as_numbers(columns.values_of(X, place), name)
    if np.isnan(times).any():
        raise ValueError(f"Row {np.isnan(times).argmax()} has no time in column {name!r}.")
    return times


def _offsets(X: Any, place: int) -> np.ndarray:
    name = columns.names_of(X)[place]
    exposures = columns.as_numbers(columns.values_of(X, place), name)
    if not (is_valid := (exposures >= 0) & (exposures < np.inf)).all():
        raise ValueError(
            f"Row {is_valid.argmin()} has the exposure {exposures[is_valid.argmin()]:g} in column "
            f"{name!r}. It must be a finite number that is not negative."
        )
    return np.log(exposures, out=np.full(len(exposures), _NO_EXPOSURE), where=exposures > 0)
