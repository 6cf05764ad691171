"""Users' rows of any kind, as numbers that can be compared."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from skmeta._compose.steps import Steps, columns_read
from skmeta._data.forms import is_missing
from skmeta._data.ragged import task_indices
from skmeta._data.rows import Rows
from skmeta._data.tables import concatenate, holds_images
from skmeta._runtime.hashing import hash_rows, mix, sum_by_task

_MOST_SPARSE_COLUMNS = 256  # a wider sparse table is projected on one column
_NUMBERS_AT_ONCE = 2**20
_NOISE_BITS = np.uint64(12)  # of a float64, which may differ when a row is computed again
_MISSING = -(2.0**101)


def raw_cells(steps: Steps, tables: Sequence[Any]) -> np.ndarray | None:
    """What goes into `steps`, with a hash for each cell that is no number. None if that fails."""
    try:
        X = concatenate([columns_read(steps, table) for table in tables])
        if holds_images(X):
            return np.array([[zlib.crc32(np.asarray(image).tobytes())] for image in X], dtype=float)
        if sparse.issparse(X):
            is_narrow = X.shape[1] <= _MOST_SPARSE_COLUMNS
            return X.toarray() if is_narrow else X @ np.cos(np.arange(X.shape[1]))[:, None]
        cells = np.asarray(X, dtype=object if isinstance(X, list) else None)
        cells = cells.reshape(len(cells), -1)
        is_numeric = cells.dtype.kind in "biuf"
        return (
            cells if is_numeric else np.stack([cell_numbers(c) for c in cells.astype(object).T], 1)
        )
    except (ValueError, TypeError):  # a transformer may take anything, such as a generator
        return None


def cell_numbers(column: np.ndarray) -> np.ndarray:
    """A column's numbers as they are, and a hash for each other cell."""
    if column.dtype.kind in "mM":  # as a data frame gives them among other columns
        column = column.astype(f"{column.dtype.char}8[us]").astype(object)
    try:
        return column.astype(float)
    except (ValueError, TypeError):
        of_text = cache(_number)
        return np.array(
            [(of_text if type(c) is str else _number)(c) for c in column.tolist()], float
        )


def _number(cell: Any) -> float:
    try:
        return float(cell)
    except (ValueError, TypeError):
        return math.nan if is_missing(cell) else zlib.crc32(str(cell).encode(errors="replace"))


def cell_codes(cells: np.ndarray, is_fine: bool = True) -> np.ndarray:
    """A uint64 for each value. Unless `is_fine`, a copy in float32 gets the same."""
    with np.errstate(over="ignore"):
        values = (cells if is_fine else cells.astype(np.float32)).astype(np.float64) + 0.0
    bits = np.where(np.isnan(values), _MISSING, values).view(np.uint64)
    bits = (bits + (np.uint64(1) << _NOISE_BITS - np.uint64(1))) >> _NOISE_BITS
    return bits ^ bits >> np.uint64(32)


def hash_cells(cells: np.ndarray, is_fine: bool = True) -> np.ndarray:
    """A uint64 for each row. Saved priors depend on its values, so they never change."""
    weights = mix(np.arange(cells.shape[1], dtype=np.uint64)) | np.uint64(1)
    blocks = np.array_split(cells, 1 + cells.size // _NUMBERS_AT_ONCE)
    return mix(np.concatenate([cell_codes(block, is_fine) @ weights for block in blocks]))


class Tally(NamedTuple):
    """Each task's distinct values, sorted by task, and how often the task has each."""

    tasks: np.ndarray
    values: np.ndarray
    counts: np.ndarray
    n_tasks: int

    @classmethod
    def of(cls, values: np.ndarray, sizes: np.ndarray) -> "Tally":
        tasks = task_indices(sizes)
        values = values[np.lexsort((values, tasks))]
        is_first = np.append(True, (tasks[1:] != tasks[:-1]) | (values[1:] != values[:-1]))
        firsts = np.flatnonzero(is_first[: len(tasks)])
        return cls(tasks[firsts], values[firsts], np.diff(firsts, append=len(tasks)), len(sizes))

    def sum(self, terms: np.ndarray | None = None) -> np.ndarray:
        """By task. With no `terms`, the number of distinct values."""
        return np.bincount(self.tasks, terms, self.n_tasks)

    @property
    def n_equal_pairs(self) -> np.ndarray:
        return self.sum(self.counts * (self.counts - 1) / 2)

    @property
    def common_divisors(self) -> np.ndarray:
        """Of each task's counts. A task that was pasted in k times has a multiple of k."""
        divisors = np.zeros(self.n_tasks, dtype=int)
        np.gcd.at(divisors, self.tasks, self.counts)
        return divisors


def n_equal(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """For each value, how many equal it, itself included."""
    places = np.unique(values, return_inverse=True)[1]
    return np.bincount(places, weights)[places]


class Hashed(Rows):
    """Rows whose `X` is a flat table of cells, with their hashes."""

    @cached_property
    def features(self) -> np.ndarray:
        return hash_cells(self.X)

    @cached_property
    def labels(self) -> np.ndarray:
        return mix(hash_rows(self.y))

    @cached_property
    def examples(self) -> np.ndarray:
        """Features and label together: as they are, and as they would be in float32."""
        both = np.stack([self.features, hash_cells(self.X, is_fine=False)], 1)
        return mix(both ^ self.labels[:, None])

    @cached_property
    def digests(self) -> np.ndarray:
        """One hash for each task, whatever the order of its rows."""
        return sum_by_task(self.examples[:, 1], self.sizes)

    @cached_property
    def is_first(self) -> np.ndarray:
        """Marks the tasks that equal no earlier one."""
        return np.isin(np.arange(len(self.sizes)), np.unique(self.digests, return_index=True)[1])

    @cached_property
    def distinct(self) -> "Hashed":
        """Each task once."""
        return self if self.is_first.all() else self.select(self.is_first)


@dataclass(frozen=True, eq=False)
class Offered:
    """Checked tasks, by the names that messages give them."""

    rows: Rows
    names: list[Any]
    obstacle: str | None = None  # why no certificate can come from them
    have_ids: bool = False

    def select(self, keep: np.ndarray) -> "Offered":
        if keep.all():
            return self
        return replace(self, rows=self.rows.select(keep), names=list(compress(self.names, keep)))

    @cached_property
    def encoded(self) -> Hashed:
        """As the network gets them."""
        return Hashed(self.rows.X.reshape(len(self.rows.y), -1), self.rows.y, self.rows.sizes)

    @cached_property
    def rawest(self) -> Hashed:
        rows = self.rows
        return self.encoded if rows.raw is None else Hashed(rows.raw, rows.y, rows.sizes)

    def comparable(self, is_raw: bool, width: int) -> Hashed | None:
        """In the form that a record was made from, if that is at hand."""
        rows = self.rawest if is_raw else self.encoded
        return rows if rows.X.shape[1] == width and not (is_raw and self.rows.raw is None) else None


def with_raw(rows: Rows, cells: np.ndarray | None) -> Rows:
    """Unless a step has resampled them."""
    return rows if cells is None or len(cells) != len(rows.y) else replace(rows, raw=cells)
