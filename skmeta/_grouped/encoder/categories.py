"""Encoding one column of categories as numbers.

`TableEncoder` has a `Categories` for each such column, and for each kind of *parent*. With the ids
(region, shop), a task is a shop and its parent is its region, which is encoded as a category too.

A column's known values are its *levels*, kept as text, and a value's *code* is its index among
them. Common levels get a one-hot column each. If the levels are many, a few more columns hold each
level's mean target and count, from `effects`. That is target encoding, and it is cross-fitted: the
training tasks are dealt into *folds*, and a task's rows are encoded from the other folds' targets,
so that its own labels never reach its features. A task that did not train has the fold
`NEW_TASK_FOLD`, whose table comes from all the folds.

Methods take a column's `values` along with its `name`, which is only for error messages.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from skmeta._data.rounding import MIN_TASKS_TO_SHARE
from skmeta._grouped.cells import distinct, folded, loose, plain
from skmeta._grouped.encoder.effects import NEW_TASK_FOLD, LabelledRows, effect_tables
from skmeta._runtime.hashing import sorted_unique

# Each one-hot column lets tasks differ in one more way, and makes every stored row wider.
_MOST_ONE_HOT = 64
# If there are more levels than that, a level needs this fraction of the rows to get a column.
_LEAST_FRACTION = 0.003


@dataclass(frozen=True, eq=False)
class Categories:
    """The levels of one column, and how each is encoded. The fields are saved by name."""

    levels: list[str | None]  # None stands for a level that was erased, but still has its column
    n_one_hot: int  # the first so many levels get a column each
    # Whether unknown values get one more one-hot column. `fit` never sets it, so they are all 0
    # there. Only `_saving` does, and then every level is one-hot, so that this column's index is
    # `unknown_code`.
    has_other: bool = False
    # From `effect_tables`, of shape (folds + 1, levels + 1, targets + 1). None for a few levels.
    tables: np.ndarray | None = None

    @classmethod
    def fit(
        cls, values: np.ndarray, name: Any, rows: LabelledRows, *, is_parent: bool
    ) -> "Categories":
        """Learn the levels of a column. With `is_parent`, its values are the keys of parents."""
        texts, text_of_row = _texts(values, name)
        counts: dict[str, int] = dict.fromkeys(texts, 0)
        for text, count in zip(texts, np.bincount(text_of_row).tolist(), strict=True):
            counts[text] += count  # two cells, such as 7 and "7", can have one text
        if is_parent:
            # A parent's text is a hash of its id. Sorted by that, the columns would change order if
            # the regions were renamed, and so would the fit. First appearance does not change.
            _, first_rows = np.unique(text_of_row, return_index=True)
            levels = [texts[index] for index in np.argsort(first_rows)]
        else:
            if values.dtype.kind not in "biuf":  # a number has one spelling
                counts = _with_spellings_merged(counts)
            levels = sorted(counts)

        if len(levels) <= _MOST_ONE_HOT:
            # The prior learns each level's effect from its own column. Beside that column, a mean
            # from the other folds would only tell the network how this fold's targets differ.
            return cls([*levels], n_one_hot=len(levels))

        levels.sort(key=counts.__getitem__, reverse=True)
        fewest_rows = _LEAST_FRACTION * len(values)
        n_one_hot = sum(counts[level] >= fewest_rows for level in levels[:_MOST_ONE_HOT])
        categories = cls([*levels], n_one_hot)
        codes = categories._codes_of_texts(texts, name)[text_of_row]
        return replace(categories, tables=effect_tables(codes, len(levels), rows))

    # Erasing levels. A level is a user's cell, such as an address, and is saved with the model.

    def to_share(self, values: np.ndarray, name: Any, task_of_row: np.ndarray) -> "Categories":
        """Return a copy that may be given away, as it names no level of only one or two tasks.

        It also has only the table for new tasks, since the differences between the folds' tables
        tell about the targets of each fold. `values` must be those that `fit` got.
        """
        n_levels = len(self.levels)
        # Each pair is packed into one number. That is safe, as no value of `fit` is unknown.
        task_level_pairs = sorted_unique(task_of_row * n_levels + self.codes(values, name))
        n_tasks_by_level = np.bincount(task_level_pairs % n_levels)
        tables = None if self.tables is None else self.tables[NEW_TASK_FOLD:]
        return replace(self, tables=tables)._keeping(n_tasks_by_level >= MIN_TASKS_TO_SHARE)

    def only_of(self, values: np.ndarray, name: Any) -> "Categories":
        """Return a copy with only the levels among `values`, the rows that `forget` has left."""
        return self._keeping(np.isin(np.arange(len(self.levels)), self.codes(values, name)))

    def _keeping(self, is_kept: np.ndarray) -> "Categories":
        """Make the other levels unknown. Their one-hot columns stay, as the prior expects them."""
        is_one_hot = np.arange(len(is_kept)) < self.n_one_hot
        codes = np.flatnonzero(is_kept | is_one_hot)
        levels = [self.levels[code] if is_kept[code] else None for code in codes.tolist()]
        if self.tables is None:
            return replace(self, levels=levels)
        # The tables' last entry is for unknown values. It is 0, as those of erased levels become.
        has_effects = np.append(is_kept[codes], False)
        tables = self.tables[:, np.append(codes, -1)] * has_effects[:, None]
        return replace(self, levels=levels, tables=tables)

    # From values to codes.

    @property
    def unknown_code(self) -> int:
        return len(self.levels)

    def codes(self, values: np.ndarray, name: Any) -> np.ndarray:
        """Each row's code. A value in another spelling, such as "Sun " for "sun", is known."""
        texts, text_of_row = _texts(values, name)
        return self._codes_of_texts(texts, name)[text_of_row]

    def _codes_of_texts(self, texts: list[str], name: Any) -> np.ndarray:
        known = self._code_by_level
        codes = [known[text] if text in known else self._loose_code(text, name) for text in texts]
        return np.array(codes, dtype=int)

    def _loose_code(self, text: str, name: Any) -> int:
        """The code of a text that is not spelled as any level is."""
        codes = self._codes_by_loose_spelling.get(loose(text), [self.unknown_code])
        if len(codes) > 1:  # as for "1E3", if both "1e3" and "1000" are levels
            codes = [c for c in codes if folded(self.levels[c] or "") == folded(text)] or codes
        if len(codes) > 1:
            raise ValueError(
                f"Column {name!r} has {text!r}, which could be either {self.levels[codes[0]]!r} or "
                f"{self.levels[codes[1]]!r}. Spell the value exactly as it was spelled in fit."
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

    @cached_property
    def _n_indicators(self) -> int:
        return self.n_one_hot + 1 if self.has_other else self.n_one_hot

    @cached_property
    def width(self) -> int:
        """The number of columns that `write` fills."""
        n_effects = 0 if self.tables is None else self.tables.shape[2]
        return self._n_indicators + n_effects

    def write(self, out: np.ndarray, codes: np.ndarray, folds: np.ndarray) -> None:
        """Encode rows into `out`, which is zeros of shape (n_rows, width)."""
        # A code is also its one-hot column's index. Rare and unknown values have higher codes.
        [hot_rows] = (codes < self._n_indicators).nonzero()
        out[hot_rows, codes[hot_rows]] = 1
        if self.tables is not None:
            is_shared_copy = len(self.tables) == 1
            out[:, self._n_indicators :] = self.tables[0 if is_shared_copy else folds, codes]

    def suffixes(self) -> list[str]:
        """The ends of the names of the columns that `write` fills, as "sun" in "weather_sun".

        An erased level has no text left, so its column is named by its code, as in "rare7".
        """
        one_hot = enumerate(self.levels[: self.n_one_hot])
        suffixes = [f"rare{code}" if level is None else level for code, level in one_hot]
        if self.has_other:
            suffixes.append("other")
        if self.tables is not None:
            suffixes += [f"effect{index}" for index in range(self.tables.shape[2] - 1)]
            suffixes.append("count")
        return suffixes


def _with_spellings_merged(counts: dict[str, int]) -> dict[str, int]:
    """Count the texts that differ only in case and spaces under the commonest of them.

    Texts such as "1e3" and "1000" stay apart, as a table that has both may well mean two things.
    """
    if len(set(map(folded, counts))) == len(counts):
        return counts
    commonest: dict[tuple[str, str], str] = {}
    merged: Counter[str] = Counter()
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        # `_loose_code` finds a level by both of these forms.
        merged[commonest.setdefault((loose(text), folded(text)), text)] += counts[text]
    # If only case tells the values apart, as with the genotypes AA, Aa and aa, it is meant.
    return merged if len(merged.keys() - {""}) > 1 else counts


def _texts(values: np.ndarray, name: Any) -> tuple[list[str], np.ndarray]:
    """Each distinct cell as text, with "" for a missing one, and each row's index among them."""
    cells, cell_of_row = distinct(values, name)
    if values.dtype.kind in "iu":  # these are plain already
        return list(map(str, cells)), cell_of_row
    return ["" if cell is None else str(cell) for cell in map(plain, cells)], cell_of_row
