"""Eight bytes for a row, by which a copy is recognised even if it was rounded or recomputed.

A row is projected on a few fixed directions, and the cell of a fine grid that it falls in is
hashed. A copy that was nudged over a cell's edge is found by also trying the cells next door.
From the top, a fingerprint has 44 bits for the cell, 12 for the label, and 8 for the exact place.
"""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from skmeta._runtime.hashing import as_float32, hash_rows, mix, owners

_LABEL_BITS, _EXACT_BITS = np.uint64(12), np.uint64(8)
N_LABEL_HASHES = 2 ** _LABEL_BITS.item()
_MOST_DIRECTIONS = 6
_GRID_BITS = 40  # over all directions, so that different rows seldom share a cell
_FINEST_BITS = 18  # in one direction, so that a cell is wider than float32's rounding
_FEW_VALUES = 64
_NEAR_EDGE = 0.25  # of a cell
_NUMBERS_AT_ONCE = 2**20
_FEWEST_SAMPLE_ROWS = 16
_N_DECOYS, _DECOY_CELLS = 8, 1000  # far more cells than rounding moves a row by


class Rows(NamedTuple):
    """The rows of tasks that stand one after another. `X` is dense or CSR, and flat."""

    X: Any
    labels: np.ndarray | None
    sizes: np.ndarray

    @classmethod
    def of(cls, tables: Sequence[Any], labels: Sequence[np.ndarray] | None) -> "Rows":
        sizes = np.array([table.shape[0] for table in tables])
        if any(map(sparse.issparse, tables)):
            X = sparse.vstack([sparse.csr_array(table) for table in tables], format="csr")
        else:
            X = np.concatenate(tables).reshape(sizes.sum(), math.prod(tables[0].shape[1:]))
        return cls(X, None if labels is None else hash_labels(np.concatenate(labels)), sizes)

    def where(self, rows: np.ndarray) -> "Rows":
        """Some rows, by their rising indices. Tasks that keep none disappear."""
        sizes = np.unique(owners(self.sizes)[rows], return_counts=True)[1]
        return Rows(self.X[rows], None if self.labels is None else self.labels[rows], sizes)


def hash_labels(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind not in "biuf":
        labels = np.array([as_number(label) for label in labels.tolist()])
    return hash_rows(labels)


def as_number(value: Any) -> float:
    if isinstance(value, Real):
        return float(value)
    return zlib.crc32(str(value).encode(errors="replace"))


def features_of(fingerprints: np.ndarray) -> np.ndarray:
    return fingerprints >> (_LABEL_BITS + _EXACT_BITS)


def examples_of(fingerprints: np.ndarray) -> np.ndarray:
    """The features together with the label."""
    return fingerprints >> _EXACT_BITS


def features_of_examples(examples: np.ndarray) -> np.ndarray:
    return examples >> _LABEL_BITS


def labels_of_examples(examples: np.ndarray) -> np.ndarray:
    return examples % N_LABEL_HASHES


def without_labels(fingerprints: np.ndarray) -> np.ndarray:
    return fingerprints & ~(((np.uint64(1) << _LABEL_BITS) - np.uint64(1)) << _EXACT_BITS)


def look_up(values: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each value is among the sorted `known` ones, and where."""
    places = np.searchsorted(known, values).clip(max=len(known) - 1)
    return known[places] == values, places


@dataclass(frozen=True, eq=False)
class Grid:
    """Column j is divided by 2 ** exponents[j]. `cell` is the width of a cell after that."""

    exponents: np.ndarray
    cell: float

    @classmethod
    def fit(cls, X: Any) -> "Grid":
        n_rows, n_columns = X.shape
        count = min(n_rows, max(_FEWEST_SAMPLE_ROWS, _NUMBERS_AT_ONCE // n_columns))
        sample = X[np.linspace(0, n_rows - 1, count).astype(int)]
        sample = as_float32(sample.toarray() if sparse.issparse(X) else sample)
        exponents = np.round(np.log2(_spreads(sample))).astype(np.int16)
        projected = cls(exponents, 1.0)._project(sample)
        # Columns with few values do not spread rows over the cells, so the others need finer ones.
        n_spreading = np.count_nonzero(_n_values(sample) > min(_FEW_VALUES, count / 2)) or n_columns
        bits = min(_FINEST_BITS, math.ceil(_GRID_BITS / min(n_spreading, projected.shape[1])))
        return cls(exponents, float(np.median(_spreads(projected))) / 2**bits)

    @cached_property
    def _directions(self) -> np.ndarray:
        """Pseudo-random, and the same in every release and on every machine."""
        n_columns = len(self.exponents)
        if n_columns <= _MOST_DIRECTIONS:
            directions = np.eye(n_columns)
        else:
            entries = np.arange(n_columns * _MOST_DIRECTIONS, dtype=np.uint64)
            directions = (mix(entries) / 2.0**64 - 0.5).reshape(n_columns, -1)
        return np.ldexp(directions, -self.exponents[:, None].astype(int))

    def _project(self, X: Any) -> np.ndarray:
        if sparse.issparse(X):
            rounded = sparse.csr_array((as_float32(X.data), X.indices, X.indptr), X.shape)
            return rounded @ self._directions / self.cell
        return as_float32(X) @ self._directions / self.cell

    def decoys(self, X: np.ndarray) -> Iterator[np.ndarray]:
        """Rows like these that are copies of nothing: moved a little in each column that varies."""
        varies = _n_values(X) > len(X) / 2
        step = varies * np.ldexp(_DECOY_CELLS * self.cell, self.exponents.astype(int))
        return (X + turn * step for turn in range(1, 1 + _N_DECOYS * varies.any()))

    def fingerprints(self, rows: Rows, known: np.ndarray | None = None) -> np.ndarray:
        """A row that is within rounding of one with `known` features (sorted) takes its cell."""
        step = max(1, _NUMBERS_AT_ONCE // max(rows.X.shape[1], 2**_MOST_DIRECTIONS))
        parts = []
        for start in range(0, rows.X.shape[0], step):
            # The odd offset keeps round values, such as 0 and 1, away from the edges.
            places = self._project(rows.X[start : start + step]) + 1 / math.e
            exact = (
                _hash_cells(np.floor(places * 2 ** _EXACT_BITS.item())) % 2 ** _EXACT_BITS.item()
            )
            parts.append(_cells(places, known) << (_LABEL_BITS + _EXACT_BITS) | exact)
        fingerprints = np.concatenate(parts)
        if rows.labels is None:
            return fingerprints
        return fingerprints | (rows.labels % N_LABEL_HASHES) << _EXACT_BITS


def _n_values(X: np.ndarray) -> np.ndarray:
    ordered = np.sort(X, axis=0)
    return 1 + (ordered[1:] != ordered[:-1]).sum(0)


def _spreads(X: np.ndarray) -> np.ndarray:
    """Each column's usual distance from its median, which a few wild values cannot move."""
    distances = np.abs(X - np.median(X.astype(np.float64), axis=0))
    counts = np.count_nonzero(distances, axis=0)
    usual = np.sort(distances, axis=0)[len(X) - 1 - counts // 2, np.arange(X.shape[1])]
    return np.where(counts, usual, np.median(usual[counts > 0]) if counts.any() else 1.0)


def _hash_axes(corners: np.ndarray) -> np.ndarray:
    keys = np.arange(corners.shape[1], dtype=np.uint64)
    return mix(mix(corners.view(np.uint64)) + keys)


def _hash_cells(corners: np.ndarray) -> np.ndarray:
    return features_of(mix(_hash_axes(corners).sum(1)))


def _cells(places: np.ndarray, known: np.ndarray | None) -> np.ndarray:
    corners = np.floor(places)
    cells = _hash_cells(corners)
    if known is None:
        return cells
    inside = places - corners
    towards = (inside > 1 - _NEAR_EDGE).astype(int) - (inside < _NEAR_EDGE)
    # A cell's hash comes from a sum over the axes, so a step along one changes one term.
    terms, rows = _hash_axes(corners), np.flatnonzero(~look_up(cells, known)[0])
    changes, sums = _hash_axes(corners + towards) - terms, terms.sum(1)[rows]
    for change in changes.T:
        near = np.flatnonzero(change[rows])
        rows, sums = np.append(rows, rows[near]), np.append(sums, sums[near] + change[rows[near]])
    neighbours = features_of(mix(sums))
    found = np.arange(len(neighbours))
    if len(neighbours) > len(known):  # then a table of the low bits is the quickest first test
        table = np.zeros(2 ** (len(known).bit_length() + 4), dtype=bool)
        table[known % len(table)] = True
        found = np.flatnonzero(table[neighbours & np.uint64(len(table) - 1)])
    found = found[look_up(neighbours[found], known)[0]]
    cells[rows[found]] = neighbours[found]
    return cells
