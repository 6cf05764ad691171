"""One column of categories, or one kind of parent of nested ids, as numbers.

`TableEncoder` has a `Categories` for each. Its known values are its *levels*, kept as text, and a
value's *code* is its index among them. Common levels get a one-hot column each. If the levels are
many, a few more columns hold each level's mean target and count, from `effects`.

Methods take a column's `values` along with its `name`, which is only for error messages.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from skmeta._data.rounding import MIN_TASKS_TO_SHARE
from skmeta._grouped.cells import distinct, loose, plain
from skmeta._grouped.encoder.effects import NEW_TASK_FOLD, LabelledRows, effect_tables

# Each one-hot column lets tasks differ in one more way, and makes every stored row wider.
_MOST_ONE_HOT = 64
# If there are more levels than that, a level needs this share of the rows to get a column.
_LEAST_SHARE = 0.003
# With fewer levels, the prior can learn each one's effect from its one-hot column.
_FEWEST_LEVELS_FOR_EFFECTS = 16


@dataclass(frozen=True, eq=False)
class Categories:
    """The levels of one column, and how each is encoded. The fields are saved by name."""

    levels: list[str | None]  # None stands for a level that was erased, but still has its column
    n_one_hot: int  # the first so many levels get a column each
    has_other: bool = False  # whether unknown values share one more column
    tables: np.ndarray | None = None  # from `effect_tables`, of shape (folds, codes, outputs)

    @classmethod
    def fit(
        cls, values: np.ndarray, name: Any, rows: LabelledRows, *, is_parent: bool
    ) -> "Categories":
        texts, text_of_row = _texts(values, name)
        counts: Counter[str] = Counter()  # two cells, such as 7 and "7", can have one text
        for text, count in zip(texts, np.bincount(text_of_row).tolist(), strict=True):
            counts[text] += count
        if is_parent:
            # A parent's text is a hash, and the model must not depend on how ids are spelled.
            _, first_rows = np.unique(text_of_row, return_index=True)
            levels = [texts[index] for index in np.argsort(first_rows)]
        else:
            levels = sorted(counts)

        n_one_hot = len(levels)
        if n_one_hot > _MOST_ONE_HOT:
            levels.sort(key=lambda level: -counts[level])
            fewest_rows = _LEAST_SHARE * len(values)
            n_one_hot = sum(counts[level] >= fewest_rows for level in levels[:_MOST_ONE_HOT])
        categories = cls([*levels], n_one_hot)
        if len(levels) < _FEWEST_LEVELS_FOR_EFFECTS:
            return categories
        tables = effect_tables(categories.codes(values, name), len(levels), rows)
        return replace(categories, tables=tables)

    # Erasing levels.

    def to_share(self, values: np.ndarray, name: Any, task_of_row: np.ndarray) -> "Categories":
        """A copy without the folds' tables, and without levels that only one or two tasks have."""
        n_levels = len(self.levels)
        task_level_pairs = np.unique(task_of_row * n_levels + self.codes(values, name))
        n_tasks_by_level = np.bincount(task_level_pairs % n_levels)
        tables = None if self.tables is None else self.tables[NEW_TASK_FOLD:]
        return replace(self, tables=tables)._keeping(n_tasks_by_level >= MIN_TASKS_TO_SHARE)

    def only_of(self, values: np.ndarray, name: Any) -> "Categories":
        """A copy without the levels that are not among these values."""
        return self._keeping(np.isin(np.arange(len(self.levels)), self.codes(values, name)))

    def _keeping(self, is_kept: np.ndarray) -> "Categories":
        """Make the other levels unknown. Their one-hot columns stay, but are empty."""
        is_one_hot = np.arange(len(is_kept)) < self.n_one_hot
        codes = np.flatnonzero(is_kept | is_one_hot)
        levels = [self.levels[code] if is_kept[code] else None for code in codes]
        if self.tables is None:
            return replace(self, levels=levels)
        # The tables' last entry is for unknown values. It is 0, as those of erased levels become.
        has_effects = np.append(is_kept[codes], False)
        tables = self.tables[:, [*codes, -1]] * has_effects[:, None]
        return replace(self, levels=levels, tables=tables)

    # From values to codes.

    @property
    def unknown_code(self) -> int:
        return len(self.levels)

    def codes(self, values: np.ndarray, name: Any) -> np.ndarray:
        """Each row's code. A value in another spelling, such as "Sun " for "sun", is known."""
        texts, text_of_row = _texts(values, name)
        return np.array([self._code(text, name) for text in texts], dtype=int)[text_of_row]

    def _code(self, text: str, name: Any) -> int:
        code = self._code_by_level.get(text)
        if code is not None:
            return code
        codes = self._codes_by_loose_spelling.get(loose(text), [self.unknown_code])
        if len(codes) > 1:
            raise ValueError(
                f"Column {name!r} has {text!r}, which could be either {self.levels[codes[0]]!r} or "
                f"{self.levels[codes[1]]!r}. Spell it as in fit."
            )
        return codes[0]

    @cached_property
    def _code_by_level(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels) if level is not None}

    @cached_property
    def _codes_by_loose_spelling(self) -> dict[str, list[int]]:
        codes: dict[str, list[int]] = {}
        for level, code in self._code_by_level.items():
            codes.setdefault(loose(level), []).append(code)
        return codes

    # From codes to columns.

    @property
    def _n_indicators(self) -> int:
        return self.n_one_hot + 1 if self.has_other else self.n_one_hot

    @property
    def width(self) -> int:
        """The number of columns that `write` fills."""
        n_effects = 0 if self.tables is None else self.tables.shape[2]
        return self._n_indicators + n_effects

    def write(self, out: np.ndarray, codes: np.ndarray, folds: np.ndarray) -> None:
        """Encode rows into `out`, which is zeros of shape (n_rows, width)."""
        hot_rows = np.flatnonzero(codes < self._n_indicators)
        out[hot_rows, codes[hot_rows]] = 1
        if self.tables is not None:
            folds = np.minimum(folds, len(self.tables) - 1)  # a shared copy has only one table
            out[:, self._n_indicators :] = self.tables[folds, codes]

    def suffixes(self) -> list[str]:
        """The ends of the names of the columns that `write` fills."""
        one_hot = enumerate(self.levels[: self.n_one_hot])
        suffixes = [f"rare{code}" if level is None else level for code, level in one_hot]
        if self.has_other:
            suffixes.append("other")
        if self.tables is not None:
            suffixes += [f"effect{index}" for index in range(self.tables.shape[2] - 1)]
            suffixes.append("count")
        return suffixes


def _texts(values: np.ndarray, name: Any) -> tuple[list[str], np.ndarray]:
    """Each distinct cell as text, with "" for a missing one, and each row's index among them."""
    cells, cell_of_row = distinct(values, name)
    return ["" if cell is None else str(cell) for cell in map(plain, cells)], cell_of_row
