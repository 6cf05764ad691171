"""The rows as they were given, in the order in which they came, for `refit`."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from skmeta._grouped.cells import distinct
from skmeta._grouped.store import merged_by_size
from skmeta._grouped.table import Table


class Batch(NamedTuple):
    """`columns` are those of `Layout.places`."""

    keys: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    columns: list[np.ndarray]

    @classmethod
    def of(cls, table: Table, y: np.ndarray) -> "Batch":
        assert table.whole is not None
        weights = None if table.weights is None else table.weights.copy()
        return cls(table.keys, y.copy(), weights, table.whole.take(table.numbers).columns)

    def take(self, rows: np.ndarray) -> "Batch":
        weights = None if self.weights is None else self.weights[rows]
        return Batch(self.keys[rows], self.y[rows], weights, [each[rows] for each in self.columns])


def _joined(batches: Any) -> Batch:
    keys, y, weights, columns = zip(*batches, strict=True)
    filled = (np.ones(len(k)) if w is None else w for k, w in zip(keys, weights, strict=True))
    joined = None if all(each is None for each in weights) else np.concatenate(list(filled))
    parts = [_one_column(each) for each in zip(*columns, strict=True)]
    return Batch(np.concatenate(keys), np.concatenate(y), joined, parts)


def _one_column(parts: tuple[np.ndarray, ...]) -> np.ndarray:
    """In the type of the first part, if that loses nothing."""
    first = parts[0].dtype
    if first.kind in "biufmM":
        with suppress(ValueError, TypeError, OverflowError), np.errstate(invalid="ignore"):
            alike = [part.astype(first) if _is_like(part, first) else part for part in parts]
            if {part.dtype for part in alike} == {first}:
                return np.concatenate(alike)
    in_micros = (p.astype(f"{p.dtype.char}8[us]") if p.dtype.kind in "mM" else p for p in parts)
    return np.concatenate([part.astype(object) for part in in_micros])


def _is_like(part: np.ndarray, dtype: np.dtype) -> bool:
    if part.dtype == dtype or dtype.kind in "mM":
        return part.dtype == dtype
    return bool(((part.astype(dtype) == part) | (part != part)).all()) and (
        dtype.kind == "f" or not (part != part).any()
    )


@dataclass(frozen=True, eq=False)
class Ledger:
    batches: tuple[Batch, ...]

    def plus(self, batch: Batch) -> "Ledger":
        return Ledger(merged_by_size([*self.batches, batch], lambda each: len(each.y), _joined))

    def without(self, keys: np.ndarray) -> "Ledger":
        marks = (np.isin(batch.keys, keys) for batch in self.batches)
        return Ledger(
            tuple(b.take(~m) if m.any() else b for b, m in zip(self.batches, marks, strict=True))
        )

    def whole(self) -> Batch:
        return self.batches[0] if len(self.batches) == 1 else _joined(self.batches)

    def packed(self) -> list[tuple]:
        return [(*batch[:3], list(map(_packed, batch.columns))) for batch in self.batches]

    @classmethod
    def unpacked(cls, saved: list[tuple]) -> "Ledger":
        return cls(
            tuple(Batch(k, y, w, [v[codes] for v, codes in columns]) for k, y, w, columns in saved)
        )


def _packed(column: np.ndarray) -> tuple[np.ndarray, Any]:
    """Its distinct values and their codes, if that is shorter."""
    with suppress(ValueError):  # cells that hold several values
        if 2 * len(set(map(repr, column[:1000].tolist()))) < min(len(column), 1000):
            codes = distinct(column, None)[1]
            firsts = np.unique(codes, return_index=True)[1]
            return column[firsts], codes.astype(np.min_scalar_type(len(firsts)))
    return column, slice(None)
