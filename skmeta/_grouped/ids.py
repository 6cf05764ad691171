"""Task ids of any type, in one column or several, as 64-bit keys. Saved models depend on them."""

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

_DATE = np.uint64(0xDA7E << 48)
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.0|\.\d*[1-9])?")
_MOST_TRIED = 100  # unknown ids, for other spellings
_MAY_DIFFER = "They may be different tasks, so they stay apart. If they are not, spell them alike."


def id_form(cell: Any) -> Any:
    """As `plain`, but 7, "7" and b"7" are one id, and so are a UUID, its text and its bytes."""
    if isinstance(cell, tuple):
        return str(tuple(map(id_form, cell)))
    if isinstance(cell, bytes):
        text = cell.decode(errors="surrogateescape")
        cell = uuid.UUID(bytes=cell) if len(cell) == 16 and not text.isprintable() else text
    if isinstance(cell := plain(cell), str) and _PLAIN_NUMBER.fullmatch(cell):
        whole, _, fraction = cell.partition(".")
        if fraction in ("", "0"):
            return int(whole)
        return float(cell) if repr(float(cell)) == cell else cell
    return cell


class Ids(NamedTuple):
    """For each column of ids: its rows' hashes, and the kinds of value in it."""

    hashes: list[np.ndarray]
    kinds: tuple[tuple[str, ...], ...]

    @classmethod
    def of(cls, frame: Frame, form: Callable[[Any], Any]) -> "Ids":
        hashes, kinds = [], []
        for name, values in zip(frame.names, frame.columns, strict=True):
            own, is_missing, found = _hash(values, name, form)
            if is_missing.any():
                raise ValueError(
                    f"Row {is_missing.argmax()} has no task id in column {name!r}. Fill it in, or "
                    "drop the row."
                )
            hashes.append(own)
            kinds.append(tuple(sorted(found)))
        return cls(hashes, tuple(kinds))

    def keys(self, n_columns: int | None = None) -> np.ndarray:
        keys = np.zeros(len(self.hashes[0]), dtype=np.uint64)
        for hashes in self.hashes[:n_columns]:
            keys = mix(keys + hashes)  # one to one, so whole numbers in one column never collide
        return keys

    def parents(self) -> list[np.ndarray]:
        """The keys of what tasks may be nested in: each column, and the first two or more."""
        if len(self.hashes) == 1:
            return []
        return [*map(mix, self.hashes), *map(self.keys, range(2, len(self.hashes)))]


def _hash(values: np.ndarray, name: Any, form: Callable) -> tuple[np.ndarray, np.ndarray, set[str]]:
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
            return _hash(values.astype(np.int64), name, form)
    raw, codes = distinct(values, name)
    if floats := [cell for cell in raw if isinstance(cell, float) and abs(cell) > 2**53]:
        _hash(np.array(floats), name, form)
    cells = list(map(form, raw))
    hashes = np.fromiter(map(_hash_cell, cells), np.uint64, len(cells))
    is_missing = np.array(
        [cell is None or (isinstance(cell, str) and not cell) for cell in cells], bool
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


def padded_widths(frame: Frame) -> tuple[int, ...]:
    """For each column, the length of its ids with leading zeros. Warns of ids that look alike."""
    widths = []
    for name, values in zip(frame.names, frame.columns, strict=True):
        cells = distinct(values, name)[0] if values.dtype.kind in "OSUT" else []
        texts = dict.fromkeys(str(id_form(cell)) for cell in cells)
        first: dict[str, str] = {}
        widths.append(max((len(text) for text in texts if text.startswith("0")), default=0))
        for text in texts:
            if (other := first.setdefault(text.strip().casefold().lstrip("0"), text)) != text:
                message = f"Column {name!r} has the ids {other!r} and {text!r}. {_MAY_DIFFER}"
                warn(message)
                break
    return tuple(widths)


def warn_of_other_spellings(
    unknown: Frame, widths: tuple[int, ...], are_known: Callable[[np.ndarray], np.ndarray]
) -> None:
    """Warn if some of these ids would be known in another case, or with other leading zeros."""
    unknown = unknown.take(np.arange(min(unknown.n_rows, _MOST_TRIED)))
    for place, width in enumerate(widths):
        tried = [
            (row, other)
            for row, cell in enumerate(unknown.columns[place].tolist())
            for other in _spellings(str(id_form(cell)), width)
        ]
        if not tried:
            continue
        rows, others = (np.array(each, dtype=object) for each in zip(*tried, strict=True))
        frame = unknown.take(rows.astype(int))
        frame.columns[place] = others
        if (found := are_known(Ids.of(frame, id_form).keys())).any():
            cell, other = plain(unknown.columns[place][rows[found][0]]), others[found][0]
            message = (
                f"Column {frame.names[place]!r} has the new id {cell!r}, and {other!r} is known."
            )
            warn(f"{message} {_MAY_DIFFER}")


def _spellings(text: str, width: int) -> list[str]:
    bare = text.strip()
    others = bare, bare.lower(), bare.upper(), bare.title(), bare.lstrip("0"), bare.zfill(width)
    return [other for other in dict.fromkeys(others) if other not in ("", text)]
