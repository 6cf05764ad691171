"""A user's table once it has been read: each row's task, time, exposure and raw features.

`Layout.read` makes a `Table`, and every grouped method works on that. Its features are still the
user's cells, which `RowEncoder` turns into numbers. `Table.tasks` sorts its rows by task.
"""

import datetime
from typing import Any, NamedTuple

import numpy as np

from skmeta._data.rows import joined_ranges
from skmeta._grouped.cells import value_of
from skmeta._grouped.frame import Frame
from skmeta._grouped.ids import HashedIds
from skmeta._runtime.sklearn_private import check_sample_weight, safe_indexing

# Stands in for log(0) as the offset of a row whose exposure is 0. It is finite, so sums with it are
# too, and exp(-700), about 1e-304, is near the smallest float64: the row's prediction is all but 0.
LOG_OF_ZERO = -700.0


class TaskRuns(NamedTuple):
    """The tasks of a table, by rising key. Task i has ``order[starts[i] :][: sizes[i]]``."""

    order: np.ndarray  # the indices of the table's rows, sorted by key and then by time
    keys: np.ndarray  # one for each task, as are the next two
    starts: np.ndarray
    sizes: np.ndarray

    def by_first_row(self) -> np.ndarray:
        """The tasks in the order in which they first appear, which does not depend on their ids."""
        first_rows = np.minimum.reduceat(self.order, self.starts)
        return np.argsort(first_rows)

    def rows_of(self, tasks: np.ndarray) -> np.ndarray:
        """The indices in the table of these tasks' rows, one task after another."""
        return self.order[joined_ranges(self.starts[tasks], self.sizes[tasks])]


class Table(NamedTuple):
    """Some or all of the rows of `X`. Each array has an entry for each of those rows."""

    X: Any  # the whole table, as the user gave it
    row_numbers: np.ndarray  # the indices of the rows in `X`, by which messages name them
    feature_indices: list[int]  # the indices of the features among the columns of `X`
    features: Frame  # the cells of the features, as the user typed them
    ids: Frame  # the cells of the columns in `groups`
    hashed_ids: HashedIds  # a hash of each of those cells
    keys: np.ndarray  # the 64-bit hash that stands for the row's task
    time_column: Frame | None  # the column of `order_by`, if it was read
    # That column as numbers. They are zeros if the model has no `order_by`. In a table to predict,
    # they are NaN where the cell is missing, or everywhere if the column was not read.
    times: np.ndarray
    time_name: Any = None  # the name of the model's column of `order_by`, whether read or not
    offsets: np.ndarray | None = None  # the logarithms of the exposures
    weights: np.ndarray | None = None
    # The ids, features, exposure and time together, for the store to keep for `refit`. `take`
    # leaves this whole, so index it by `row_numbers`. It is None in a table that is never stored.
    columns_to_store: Frame | None = None

    def take(self, rows: np.ndarray) -> "Table":
        return self._replace(
            row_numbers=self.row_numbers[rows],
            features=self.features.take(rows),
            ids=self.ids.take(rows),
            hashed_ids=self.hashed_ids.take(rows),
            keys=self.keys[rows],
            time_column=None if self.time_column is None else self.time_column.take(rows),
            times=self.times[rows],
            offsets=None if self.offsets is None else self.offsets[rows],
            weights=None if self.weights is None else self.weights[rows],
        )

    def tasks(self) -> TaskRuns:
        """Group the rows by task, and put each task's rows in time order, unknown times last."""
        if self.times.any():
            order = np.lexsort((self.times, self.keys))
        else:
            order = self.keys.argsort(kind="stable")
        sorted_keys = self.keys[order]
        is_start = np.ones(len(order), dtype=bool)
        is_start[1:] = sorted_keys[1:] != sorted_keys[:-1]
        [starts] = is_start.nonzero()
        sizes = np.concatenate([starts, [len(order)]])[1:] - starts
        return TaskRuns(order=order, keys=sorted_keys[starts], starts=starts, sizes=sizes)

    def to_learn_from(self, y: np.ndarray, sample_weight: Any) -> tuple["Table", np.ndarray]:
        """Add the weights, and drop the rows of weight or exposure 0 from the table and from y."""
        table = self
        teaches = np.ones(len(y), dtype=bool)
        if sample_weight is not None and len(y):
            weights = check_sample_weight(
                sample_weight,
                y,
                dtype=np.float64,
                ensure_non_negative=True,
                allow_all_zero_weights=True,
            )
            table = self._replace(weights=weights)
            teaches = weights > 0
        if self.offsets is not None:
            is_impossible = teaches & (self.offsets == LOG_OF_ZERO) & (y != 0)
            if is_impossible.any():
                raise ValueError(
                    f"Row {is_impossible.argmax()} has an exposure of 0, but its target is not 0. "
                    "With no exposure, nothing can have been counted. Correct the exposure, or "
                    "drop the row."
                )
            teaches &= self.offsets > LOG_OF_ZERO
        if teaches.all():
            return table, y
        return table.take(np.flatnonzero(teaches)), y[teaches]

    def features_as_given(self) -> Any:
        """The features in the kind of table that the user gave, for a user's transformers."""
        if not self.feature_indices:  # with one column of zeros, a task still learns its intercept
            return np.zeros((len(self.keys), 1))
        rows = safe_indexing(self.X, self.row_numbers)
        return safe_indexing(rows, self.feature_indices, axis=1)

    def ids_of(self, rows: np.ndarray) -> list[Any]:
        """The ids of these rows, as messages show them: values, or tuples of them."""
        columns = [column[rows].tolist() for column in self.ids.columns]
        return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))

    def period(self, rows: np.ndarray) -> str | None:
        """The first and the last time of these rows, in words. None if they have no times."""
        if self.time_column is None or not len(rows):
            return None
        [name] = self.time_column.names
        [cells] = self.time_column.columns
        times = self.times[rows]
        first = _time_as_text(cells[rows[times.argmin()]])
        last = _time_as_text(cells[rows[times.argmax()]])
        span = first if first == last else f"from {first} to {last}"
        return f"{span} in {name!r}"


def _time_as_text(cell: Any) -> str:
    # Parsing would turn a duration into a date, and a time of day into a number.
    if isinstance(cell, np.timedelta64 | datetime.timedelta | datetime.time):
        return str(cell)
    time = value_of(cell)
    if isinstance(time, np.datetime64):
        return str(np.datetime_as_string(time, unit="auto"))
    return str(time)
