"""Task ids of any type, in one column or several, as 64-bit keys.

`Layout` hashes the id columns of every table here, and the store finds a task's rows by its key.
Saved models hold keys, so **the key of an id must never change**.

Ids that differ only in type, such as 7 and "7", get one key. Ids that differ in case or in leading
zeros get two, as they may be two tasks. The functions at the end warn of those.
"""

import hashlib
import re
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from skmeta._grouped.cells import as_dates, distinct, plain
from skmeta._grouped.frame import Frame
from skmeta._runtime.hashing import mix
from skmeta._runtime.warn import warn

# A date's bits are flipped by this, so that it is not the id of its number of microseconds.
_DATE_TAG = np.uint64(0xDA7E << 48)
# A number as Python would print it: no plus sign, no leading zero, and no trailing zero but ".0".
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.0|\.\d*[1-9])?")
_UUID_BYTES = 16
# Of a table's unknown ids, so many are tried in other spellings. More would slow large tables.
_MOST_IDS_TRIED = 100
_MAY_DIFFER = (
    "skmeta treats them as different tasks. If they are one task, spell the id the same way in "
    "every row."
)

Canonicalizer = Callable[[Any], Any]  # it maps all the cells that are one id to one value


def canonical_id(cell: Any) -> Any:
    """Return the one value that stands for an id in all of its types.

    `plain` already merges 7, 7.0 and a numpy 7. This also merges "7" and b"7" with them, and a UUID
    with its text and its bytes. "007" stays text, and so is another id.
    """
    if isinstance(cell, tuple):
        return str(tuple(map(canonical_id, cell)))
    if isinstance(cell, bytes):
        text = cell.decode(errors="surrogateescape")
        is_uuid = len(cell) == _UUID_BYTES and not text.isprintable()
        cell = uuid.UUID(bytes=cell) if is_uuid else text
    cell = plain(cell)
    if not (isinstance(cell, str) and _PLAIN_NUMBER.fullmatch(cell)):
        return cell
    whole, _, fraction = cell.partition(".")
    if fraction in ("", "0"):
        return int(whole)
    # Text with more digits than a float holds stays text, or two ids could become one.
    return float(cell) if repr(float(cell)) == cell else cell


class HashedIds(NamedTuple):
    """The hashed ids of a table's rows. Both fields have an entry for each column of ids."""

    hashes: list[np.ndarray]  # of shape (n_rows,), in uint64
    kinds: tuple[tuple[str, ...], ...]  # which of "dates", "numbers" and "text" the column holds

    @classmethod
    def of(cls, frame: Frame, *, canonicalize: Canonicalizer) -> "HashedIds":
        """Hash columns of ids, and refuse a row that has none."""
        hashes = []
        kinds = []
        for name, values in zip(frame.names, frame.columns, strict=True):
            column = _hash_column(values, name, canonicalize)
            if column.is_missing is not None and column.is_missing.any():
                raise ValueError(
                    f"Row {column.is_missing.argmax()} has no task id in column {name!r}. Fill it "
                    "in, or drop the row."
                )
            hashes.append(column.hashes)
            kinds.append(tuple(sorted(column.kinds)))
        return cls(hashes, tuple(kinds))

    def take(self, rows: np.ndarray) -> "HashedIds":
        return HashedIds([column[rows] for column in self.hashes], self.kinds)

    def keys(self, n_columns: int | None = None) -> np.ndarray:
        """Each row's key, from all columns of ids or from the first `n_columns`."""
        first, *others = self.hashes[:n_columns]
        keys = mix(first)  # one to one, so whole numbers in one column never collide
        for hashes in others:
            keys = mix(keys + hashes)
        return keys

    def parents(self) -> list[np.ndarray]:
        """Each row's keys for its *parents*: the larger groups that its task may be nested in.

        For ids (region, town, shop) those are the region, the town, the shop, and (region, town).
        The encoder treats each as a category, and drops any that is as fine as the tasks are.
        """
        n_columns = len(self.hashes)
        if n_columns == 1:
            return []
        of_one_column = [mix(hashes) for hashes in self.hashes]
        of_first_columns = [self.keys(n_first) for n_first in range(2, n_columns)]
        return of_one_column + of_first_columns


class _HashedColumn(NamedTuple):
    hashes: np.ndarray
    is_missing: np.ndarray | None  # None if no id can be missing
    kinds: set[str]


def _hash_column(values: np.ndarray, name: Any, canonicalize: Canonicalizer) -> _HashedColumn:
    """Hash dates and whole numbers all at once, to what `_hash_cell` would give each of them."""
    dtype_kind = values.dtype.kind
    if dtype_kind in "mM":
        hashes = as_dates(values).view(np.uint64) ^ _DATE_TAG
        return _HashedColumn(hashes, np.isnat(values), {"dates"})
    if dtype_kind in "biu":
        # The usual dtype has the bits of its hashes, and need not be copied.
        hashes = values.view(np.uint64) if values.dtype == np.int64 else values.astype(np.uint64)
        return _HashedColumn(hashes, None, {"numbers"})
    if dtype_kind == "f":
        _refuse_rounded_ids(values, name)
        if (values == np.rint(values)).all():
            return _hash_column(values.astype(np.int64), name, canonicalize)
    return _hash_cell_by_cell(values, name, canonicalize)


def _hash_cell_by_cell(values: np.ndarray, name: Any, canonicalize: Canonicalizer) -> _HashedColumn:
    cells, cell_of_row = distinct(values, name)
    floats = [cell for cell in cells if isinstance(cell, float)]
    if floats:
        _refuse_rounded_ids(np.array(floats), name)
    ids = [canonicalize(cell) for cell in cells]
    hashes = np.fromiter(map(_hash_cell, ids), dtype=np.uint64, count=len(ids))
    are_missing = [_is_missing(task_id) for task_id in ids]
    is_missing = np.array(are_missing)[cell_of_row] if any(are_missing) else None
    kind_of_type = {str: "text", np.datetime64: "dates"}
    kinds = {kind_of_type.get(type(task_id), "numbers") for task_id in ids}
    return _HashedColumn(hashes[cell_of_row], is_missing, kinds)


def _is_missing(task_id: Any) -> bool:
    return task_id is None or (isinstance(task_id, str) and not task_id)


def _refuse_rounded_ids(floats: np.ndarray, name: Any) -> None:
    """Refuse floats that are too large for their dtype to tell all whole numbers apart."""
    largest_exact = 2.0 ** (np.finfo(floats.dtype).nmant + 1)
    if (np.abs(floats) > largest_exact).any():
        raise ValueError(
            f"Column {name!r} has ids that are too large for {floats.dtype} to hold exactly, so "
            "different ids may have been merged. Load that column as integers or as text."
        )


def _hash_cell(cell: Any) -> int:
    if isinstance(cell, np.datetime64):
        return int(cell.view(np.uint64) ^ _DATE_TAG)
    if isinstance(cell, int) and -(2**63) <= cell < 2**64:  # it fits an int64 or a uint64
        return cell % 2**64
    text = f"{type(cell).__name__}:{cell}".encode(errors="backslashreplace")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little")


# Ids that may be one task in two spellings.


def padded_widths(ids: Frame) -> tuple[int, ...]:
    """Return, for each column, the length of its longest id with a leading zero, or else 0.

    `fit` calls this, which also warns of two ids in its table that look alike.
    """
    widths = []
    for name, values in zip(ids.names, ids.columns, strict=True):
        may_hold_text = values.dtype.kind in "OSUT"
        cells = distinct(values, name)[0] if may_hold_text else []
        texts = list(dict.fromkeys(str(canonical_id(cell)) for cell in cells))
        _warn_of_look_alikes(texts, name)
        widths.append(max((len(text) for text in texts if text.startswith("0")), default=0))
    return tuple(widths)


def _warn_of_look_alikes(texts: list[str], name: Any) -> None:
    """Warn of the first two ids that differ only in spaces, case or leading zeros."""
    first_spellings: dict[str, str] = {}
    for text in texts:
        first = first_spellings.setdefault(text.strip().casefold().lstrip("0"), text)
        if first != text:
            warn(f"Column {name!r} has the ids {first!r} and {text!r}. {_MAY_DIFFER}")
            return


def warn_of_other_spellings(
    unknown: Frame, widths: tuple[int, ...], are_known: Callable[[np.ndarray], np.ndarray]
) -> None:
    """Warn if an `unknown` id would be known in another case, or with other leading zeros.

    `widths` are the `padded_widths` of `fit`, and `are_known` marks the keys that a model has.
    """
    unknown = unknown.take(np.arange(min(unknown.n_rows, _MOST_IDS_TRIED)))
    for index, width in enumerate(widths):
        cells = unknown.columns[index]
        rows = []
        spellings = []
        for row, cell in enumerate(cells.tolist()):
            for spelling in _other_spellings(str(canonical_id(cell)), width):
                rows.append(row)
                spellings.append(spelling)
        if not rows:
            continue

        respelled = unknown.take(np.array(rows))
        respelled.columns[index] = np.array(spellings, dtype=object)
        is_known = are_known(HashedIds.of(respelled, canonicalize=canonical_id).keys())
        if is_known.any():
            first = is_known.argmax()
            warn(
                f"Column {unknown.names[index]!r} has the new id {plain(cells[rows[first]])!r}, "
                f"and {spellings[first]!r} is known. {_MAY_DIFFER}"
            )


def _other_spellings(text: str, width: int) -> list[str]:
    bare = text.strip()
    spellings = bare, bare.lower(), bare.upper(), bare.title(), bare.lstrip("0"), bare.zfill(width)
    return [spelling for spelling in dict.fromkeys(spellings) if spelling not in ("", text)]
