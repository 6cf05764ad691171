"""One column of categories, or one kind of parent of nested ids, as numbers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from skmeta._data.rounding import MIN_TASKS_TO_SHARE
from skmeta._grouped.cells import distinct, loose, plain
from skmeta._grouped.encoder.effects import NEW, Labelled, effects

MOST_ONE_HOT = 64
_LEAST_SHARE = 0.003  # of the rows, for one of more values than that to get a column of its own
_FEWEST_FOR_EFFECTS = 16


@dataclass(frozen=True, eq=False)
class Categories:
    """The first `n_one_hot` of the `levels` get a column each. None is one that is withheld.

    With `has_other`, all other values share one more. `tables` are those of `effects`.
    """

    levels: list[str | None]
    n_one_hot: int
    has_other: bool = False
    tables: np.ndarray | None = None

    @classmethod
    def fit(cls, values: np.ndarray, name: Any, rows: Labelled, is_parent: bool) -> "Categories":
        cells, codes = _texts(values, name)
        counts: dict[str, int] = {}
        for cell, count in zip(cells, np.bincount(codes).tolist(), strict=True):
            counts[cell] = counts.get(cell, 0) + count
        # A parent's text is a hash, and the model must not depend on how ids are spelled.
        firsts = np.argsort(np.unique(codes, return_index=True)[1]) if is_parent else ()
        levels = [cells[code] for code in firsts] if is_parent else sorted(counts)
        n_one_hot = len(levels)
        if n_one_hot > MOST_ONE_HOT:
            levels.sort(key=lambda level: -counts[level])
            n_one_hot = sum(counts[v] >= _LEAST_SHARE * len(values) for v in levels[:MOST_ONE_HOT])
        new = cls([*levels], n_one_hot)
        if len(levels) >= _FEWEST_FOR_EFFECTS:
            return replace(new, tables=effects(new.codes(values, name), len(levels), rows))
        return new

    def to_share(self, values: np.ndarray, name: Any, tasks: np.ndarray) -> "Categories":
        """Without the folds, and without what only one or two of the `tasks` of these rows have."""
        pairs = np.unique(tasks * len(self.levels) + self.codes(values, name))
        is_common = np.bincount(pairs % len(self.levels)) >= MIN_TASKS_TO_SHARE
        tables = None if self.tables is None else self.tables[NEW:]
        return replace(self, tables=tables)._keeping(is_common)

    def only_of(self, values: np.ndarray, name: Any) -> "Categories":
        """Without the levels that are not among these values."""
        return self._keeping(np.isin(np.arange(len(self.levels)), self.codes(values, name)))

    def _keeping(self, is_kept: np.ndarray) -> "Categories":
        """The other levels become unknown ones. Those with a column of their own leave it empty."""
        places = np.flatnonzero(is_kept | (np.arange(len(is_kept)) < self.n_one_hot))
        levels = [self.levels[place] if is_kept[place] else None for place in places]
        if self.tables is None:
            return replace(self, levels=levels)
        tables = self.tables[:, [*places, -1]] * np.append(is_kept[places], False)[:, None]
        return replace(self, levels=levels, tables=tables)

    @cached_property
    def _exact(self) -> dict[str | None, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _loose(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for level, code in self._exact.items():
            found.setdefault(loose(level), []).extend([] if level is None else [code])
        return found

    def _code(self, text: str, name: Any) -> int:
        if (code := self._exact.get(text)) is not None:
            return code
        codes = self._loose.get(loose(text)) or [len(self.levels)]
        if len(codes) > 1:
            raise ValueError(
                f"Column {name!r} has {text!r}, which could be either {self.levels[codes[0]]!r} or "
                f"{self.levels[codes[1]]!r}. Spell it as in fit."
            )
        return codes[0]

    def codes(self, values: np.ndarray, name: Any) -> np.ndarray:
        """An unknown value gets the one after the last."""
        cells, codes = _texts(values, name)
        return np.array([self._code(cell, name) for cell in cells], dtype=int)[codes]

    @property
    def width(self) -> int:
        return (
            self.n_one_hot + self.has_other + (0 if self.tables is None else self.tables.shape[2])
        )

    def write(self, out: np.ndarray, codes: np.ndarray, folds: np.ndarray) -> None:
        """Into `width` columns of zeros."""
        hot = np.flatnonzero(codes < self.n_one_hot + self.has_other)
        out[hot, codes[hot]] = 1
        if self.tables is not None:
            folds = np.minimum(folds, len(self.tables) - 1)
            out[:, -self.tables.shape[2] :] = self.tables[folds, codes]

    def suffixes(self) -> list[str]:
        hot = enumerate(self.levels[: self.n_one_hot])
        found = [f"rare{code}" if level is None else level for code, level in hot]
        found += ["other"] if self.has_other else []
        if self.tables is not None:
            found += [*(f"effect{i}" for i in range(self.tables.shape[2] - 1)), "count"]
        return found


def _texts(values: np.ndarray, name: Any) -> tuple[list[str], np.ndarray]:
    cells, codes = distinct(values, name)
    return ["" if (value := plain(cell)) is None else str(value) for cell in cells], codes
