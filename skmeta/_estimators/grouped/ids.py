"""Task ids of any type, in one column or several, as 64-bit keys. Saved models depend on them."""

import hashlib
from typing import Any

import numpy as np

from skmeta._estimators.grouped.columns import as_dates, factorize
from skmeta._runtime.hashing import mix

_DATE = np.uint64(0xDA7E << 48)


def keys_of(columns: dict[Any, np.ndarray]) -> tuple[np.ndarray, tuple[tuple[str, ...], ...]]:
    """Each row's key, and the kinds of value in each column."""
    keys, kinds = np.zeros(len(next(iter(columns.values()))), dtype=np.uint64), []
    for name, values in columns.items():
        hashes, is_missing, found = _hash(values, name)
        if is_missing.any():
            raise ValueError(
                f"Row {is_missing.argmax()} has no task id in column {name!r}. Fill it in, or "
                "drop the row."
            )
        keys = mix(keys + hashes)  # one to one, so whole numbers in one column never collide
        kinds.append(tuple(sorted(found)))
    return keys, tuple(kinds)


def _hash(values: np.ndarray, name: Any) -> tuple[np.ndarray, np.ndarray, set[str]]:
    kind = values.dtype.kind
    if kind in "mM":
        return as_dates(values).view(np.uint64) ^ _DATE, np.isnat(values), {"dates"}
    if kind in "biu":
        return values.astype(np.uint64), np.zeros(len(values), dtype=bool), {"numbers"}
    if kind == "f":
        if (np.abs(values) > 2.0 ** (np.finfo(values.dtype).nmant + 1)).any():
            raise ValueError(
                f"Column {name!r} has ids that are too large for {values.dtype}, which may have "
                "merged some. Read it as integers or as text."
            )
        if (values == np.rint(values)).all():
            return _hash(values.astype(np.int64), name)
    cells, codes = factorize(values)
    hashes = np.fromiter(map(_hash_cell, cells), np.uint64, len(cells))
    is_missing = np.array(
        [cell is None or (isinstance(cell, str) and not cell) for cell in cells], dtype=bool
    )
    names = {str: "text", np.datetime64: "dates"}
    return hashes[codes], is_missing[codes], {names.get(type(cell), "numbers") for cell in cells}


def _hash_cell(cell: Any) -> int:
    if isinstance(cell, np.datetime64):
        return int(cell.view(np.uint64) ^ _DATE)
    if isinstance(cell, int) and -(2**63) <= cell < 2**64:
        return cell % 2**64
    text = f"{type(cell).__name__}:{cell}".encode(errors="backslashreplace")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little")
