"""Users' rows of any kind, as hashes that can be compared.

A prior checks the user's tasks and hands them on as `CheckedTasks`. That holds the rows as the
network gets them and, if there are transformers, their *cells* from before those: one number for
each entry of the user's table. The checks in this folder read either form as `HashedRows`, and
count equal hashes with `ValueCounts` and `n_equal`.

Saved priors and models hold these hashes, so their values must never change.
"""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from skmeta._compose.steps import Steps, columns_read
from skmeta._data.forms import is_missing
from skmeta._data.rows import Rows, task_indices
from skmeta._data.tables import concatenate, holds_images
from skmeta._runtime.hashing import NUMBERS_AT_ONCE, hash_rows, mix, sum_by_task

# A sparse table with more columns is not made dense, but projected on one column.
_MOST_SPARSE_COLUMNS = 256
# The last bits of a float64 are ignored, as they may differ when a row is computed again.
_NOISE_BITS = np.uint64(12)
# NaN has many bit patterns, so this number, which no table is likely to hold, stands for all.
_MISSING = -(2.0**101)

# The two columns of `HashedRows.examples`.
EXACT = 0
FLOAT32 = 1


# From users' tables to cells.


def raw_cells(steps: Steps, tables: Sequence[Any]) -> np.ndarray | None:
    """Return what the transformers `steps` read of `tables`, as numbers (n_rows, n_columns).

    A transformer may take anything, such as a generator. The result is None if it is no table.
    """
    try:
        return _as_cells(concatenate([columns_read(steps, table) for table in tables]))
    except (ValueError, TypeError):
        return None


def _as_cells(X: Any) -> np.ndarray:
    if holds_images(X):
        return np.array([[zlib.crc32(np.asarray(image).tobytes())] for image in X], dtype=float)
    if sparse.issparse(X):
        if X.shape[1] <= _MOST_SPARSE_COLUMNS:
            return X.toarray()
        return X @ np.cos(np.arange(X.shape[1]))[:, None]
    cells = np.asarray(X, dtype=object if isinstance(X, list) else None)
    cells = cells.reshape(len(cells), -1)
    if cells.dtype.kind in "biuf":
        return cells
    return np.stack([cell_numbers(column) for column in cells.astype(object).T], axis=1)


def cell_numbers(column: np.ndarray) -> np.ndarray:
    """Return a column's numbers as they are, and a hash for each of its other cells."""
    if column.dtype.kind in "mM":
        # Dates and durations become objects, as they are in a data frame with other columns.
        times, time_of_row = np.unique(column, return_inverse=True)
        return cell_numbers(times.astype(f"{column.dtype.char}8[us]").astype(object))[time_of_row]
    try:
        return column.astype(float)
    except (ValueError, TypeError):
        # Texts tend to recur. Other cells may not be hashable, and so cannot be cached.
        text_number = cache(_cell_number)
        numbers = [
            text_number(cell) if type(cell) is str else _cell_number(cell)
            for cell in column.tolist()
        ]
        return np.array(numbers, dtype=float)


def _cell_number(cell: Any) -> float:
    try:
        return float(cell)
    except (ValueError, TypeError):
        return math.nan if is_missing(cell) else zlib.crc32(str(cell).encode(errors="replace"))


def with_raw(rows: Rows, cells: np.ndarray | None) -> Rows:
    """Attach the raw `cells` to `rows`, unless a step has changed the number of rows."""
    if cells is None or len(cells) != len(rows.y):
        return rows
    return replace(rows, raw=cells)


# From cells to hashes.


def cell_codes(cells: np.ndarray, *, is_fine: bool = True) -> np.ndarray:
    """Return a uint64 for each cell. Unless `is_fine`, cells are first rounded to float32."""
    with np.errstate(over="ignore"):
        rounded = cells if is_fine else cells.astype(np.float32)
        values = rounded.astype(np.float64) + 0.0  # -0.0 becomes 0.0
    bits = np.where(np.isnan(values), _MISSING, values).view(np.uint64)
    # Round to the nearest multiple of 2 ** _NOISE_BITS, by adding half of that before the shift.
    half = np.uint64(1) << (_NOISE_BITS - np.uint64(1))
    bits = (bits + half) >> _NOISE_BITS
    # Round numbers differ only in their upper bits, so those are folded into the lower ones.
    return bits ^ (bits >> np.uint64(32))


def hash_cells(cells: np.ndarray, *, is_fine: bool = True) -> np.ndarray:
    """Return a uint64 for each row of `cells`. `is_fine` is as for `cell_codes`."""
    # hash = mix(sum over columns j of weight_j * code_j), with odd weights, which lose no bit.
    weights = mix(np.arange(cells.shape[1], dtype=np.uint64)) | np.uint64(1)
    blocks = np.array_split(cells, 1 + cells.size // NUMBERS_AT_ONCE)
    return mix(np.concatenate([cell_codes(block, is_fine=is_fine) @ weights for block in blocks]))


def within_task(hashes: np.ndarray, task_of_row: np.ndarray) -> np.ndarray:
    """Return hashes that are equal only for equal rows of the same task."""
    return hashes + mix(task_of_row.astype(np.uint64))


# Counting equal hashes.


def n_equal(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """For each value, count the values that equal it, itself included, or sum their `weights`."""
    _, indices = np.unique(values, return_inverse=True)
    return np.bincount(indices, weights=weights)[indices]


def marks_first(values: np.ndarray) -> np.ndarray:
    """Mark the values that equal no earlier one."""
    _, first_indices = np.unique(values, return_index=True)
    is_first = np.zeros(len(values), dtype=bool)
    is_first[first_indices] = True
    return is_first


class ValueCounts(NamedTuple):
    """The value counts of each task. The arrays have an entry for each distinct value of a task."""

    tasks: np.ndarray  # the index of the task, in rising order
    values: np.ndarray
    counts: np.ndarray  # how often the task has the value
    n_tasks: int

    @classmethod
    def of(cls, values: np.ndarray, sizes: np.ndarray) -> Self:
        """Count `values`, of shape (n_rows,), within tasks of these `sizes`."""
        distinct, ranks = np.unique(values, return_inverse=True)
        # Each pair of a task and a value is packed into one number, which is quick to sort.
        pairs, counts = np.unique(task_indices(sizes) * len(distinct) + ranks, return_counts=True)
        tasks, ranks = np.divmod(pairs, len(distinct))
        return cls(tasks, distinct[ranks], counts, n_tasks=len(sizes))

    def sum(self, terms: np.ndarray | None = None) -> np.ndarray:
        """Sum `terms`, one for each entry, within each task. By default every term is 1."""
        return np.bincount(self.tasks, weights=terms, minlength=self.n_tasks)

    @property
    def n_distinct(self) -> np.ndarray:
        """The number of distinct values in each task."""
        return self.sum()

    @property
    def n_equal_pairs(self) -> np.ndarray:
        """The number of pairs of rows with the same value in each task."""
        return self.sum(self.counts * (self.counts - 1) / 2)

    @property
    def common_divisors(self) -> np.ndarray:
        """The greatest common divisor of each task's counts."""
        divisors = np.zeros(self.n_tasks, dtype=int)
        np.gcd.at(divisors, self.tasks, self.counts)
        return divisors


# Tasks with their hashes.


class HashedRows(Rows):
    """Rows whose `X` is a flat table of cells. Each hash is computed when it is first read."""

    @cached_property
    def features(self) -> np.ndarray:
        """A hash of each row's features, in the shape (n_rows,)."""
        return hash_cells(self.X)

    @cached_property
    def labels(self) -> np.ndarray:
        """A hash of each row's target, in the shape (n_rows,)."""
        return mix(hash_rows(self.y))

    @cached_property
    def examples(self) -> np.ndarray:
        """Two hashes of each row's features and target together, in the shape (n_rows, 2).

        The column `EXACT` is of the features as they are, and `FLOAT32` of a copy in float32.
        """
        features = np.stack([self.features, hash_cells(self.X, is_fine=False)], axis=1)
        return mix(features ^ self.labels[:, None])

    @property
    def exact_examples(self) -> np.ndarray:
        return self.examples[:, EXACT]

    @cached_property
    def feature_counts(self) -> ValueCounts:
        """How often each task has each of its `features`."""
        return ValueCounts.of(self.features, self.sizes)

    @cached_property
    def example_counts(self) -> ValueCounts:
        """How often each task has each of its `exact_examples`."""
        return ValueCounts.of(self.exact_examples, self.sizes)

    @cached_property
    def digests(self) -> np.ndarray:
        """A hash of each task, whatever the order and the dtype of its rows."""
        return sum_by_task(self.examples[:, FLOAT32], self.sizes)

    @cached_property
    def is_first_task(self) -> np.ndarray:
        """Marks the tasks that equal no earlier one."""
        return marks_first(self.digests)

    @cached_property
    def distinct_tasks(self) -> "HashedRows":
        """The tasks that equal no earlier one."""
        return self if self.is_first_task.all() else self.select(self.is_first_task)


@dataclass(frozen=True, eq=False)
class CheckedTasks:
    """A user's tasks after checking, as adapting and certifying take them."""

    rows: Rows
    names: list[Any]  # what messages call each task
    obstacle: str | None = None  # why no certificate can come from these tasks
    have_ids: bool = False  # whether they come from a grouped table, whose ids tell tasks apart

    def select(self, is_chosen: np.ndarray) -> Self:
        """Return the tasks that the mask `is_chosen` marks."""
        if is_chosen.all():
            return self
        names = list(compress(self.names, is_chosen))
        return replace(self, rows=self.rows.select(is_chosen), names=names)

    @property
    def has_raw(self) -> bool:
        """Whether there are transformers, and the cells from before them are at hand."""
        return self.rows.raw is not None

    @cached_property
    def encoded(self) -> HashedRows:
        """The rows as the network gets them."""
        rows = self.rows
        return HashedRows(rows.X.reshape(len(rows.y), -1), rows.y, rows.sizes)

    @cached_property
    def raw_or_encoded(self) -> HashedRows:
        """The raw rows where they are at hand, since an encoder can make different rows alike."""
        rows = self.rows
        return self.encoded if rows.raw is None else HashedRows(rows.raw, rows.y, rows.sizes)

    def comparable(self, is_raw: bool, width: int) -> HashedRows | None:
        """Return the rows in the form that some saved hashes were made from, or None if absent.

        Those were of rows with `width` columns, and from before any transformer if `is_raw`.
        """
        if is_raw and not self.has_raw:
            return None
        rows = self.raw_or_encoded if is_raw else self.encoded
        return rows if rows.X.shape[1] == width else None
