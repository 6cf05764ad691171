"""Deciding whether a column holds numbers, dates or categories.

`TableEncoder.learn` asks this of each column that the user has not declared categorical. A numpy
dtype settles it. A column of text or objects is judged by its cells, since files often hold numbers
as text. Where the reading is in doubt, the user gets an error or a warning that names the column.

A few *stray* cells never decide how the others are read: neither a "1" among "yes" and "no", nor a
"3?" among ratings.
"""

import datetime
import re
from collections import Counter
from typing import Any, Literal, NamedTuple

import numpy as np

from skmeta._grouped.cells import distinct, folded, has_digit, value_of
from skmeta._grouped.dates import MONTH
from skmeta._runtime.warn import warn

Kind = Literal["texts", "numbers", "numbers and typos", "dates", "categories"]

_NEARLY_A_NUMBER = re.compile(r"\s*[-+<>]?[$€£]?\d[\d,.' ]*\s*[%€+]?\s*")  # "$1,200", "5+"
_NEARLY_A_DATE = re.compile(  # "31/12/2024", "13 févr. 2024", "Dez 31, 2024", "31-Dec-24"
    r"\s*(\d{1,4}([-/.])\d\d?\2\d{2,4}"
    r"|\d\d?\.?[- ][^\W\d]{3,9}[- ,.]+\d{4}|[^\W\d]{3,9}\.? \d\d?, \d{4}"
    rf"|\d\d?[-/ ]{MONTH}[-/, ]+\d\d|{MONTH} \d\d?, \d\d)\b.*",
    re.IGNORECASE,
)
_SIGN_OF_A_GAP = re.compile(r"[-.?]*|#?n/?a|nan|nat|null")
_MOST_WORDS_FOR_MISSING = 2  # such as "refused" and "not asked"; more are categories
# So many rows are stray, or this fraction of the filled ones if that is more.
_FEW_STRAYS = 3
_STRAY_FRACTION = 0.01
_FEW_VALUES = 32  # a column with no more distinct numbers loses little if read as categories
# Free text rarely repeats, and has longer cells than the names of categories do.
_FREE_TEXT_DISTINCT_FRACTION = 0.25
_FREE_TEXT_WORDS = 4
_OR_CATEGORIES = "or name the column in categorical_features."


class _Census(NamedTuple):
    """What a column's cells are, once parsed. Missing ones are not counted."""

    texts: list[tuple[str, int]]  # each distinct cell that stays text, and its number of rows
    n_parsed: int  # the rows that are numbers or dates
    n_distinct: int  # cells of any kind, missing ones too
    n_values: int  # distinct numbers and dates

    @property
    def n_filled(self) -> int:
        return self.n_parsed + sum(count for _, count in self.texts)

    @property
    def texts_with_digits(self) -> list[tuple[str, int]]:
        return [(text, count) for text, count in self.texts if has_digit(text)]

    @property
    def word_counts(self) -> list[int]:
        """The rows of each text that has no digit and is no usual sign of a gap, fewest first."""
        counts: Counter[str] = Counter()
        for text, count in self.texts:
            if not has_digit(text) and not _SIGN_OF_A_GAP.fullmatch(folded(text)):
                counts[folded(text)] += count
        return sorted(counts.values())

    def are_stray(self, n_rows: int) -> bool:
        """Whether so many rows are too few to say what the column holds."""
        n_others = self.n_filled - n_rows
        return n_rows < n_others and n_rows <= max(_FEW_STRAYS, _STRAY_FRACTION * self.n_filled)

    def is_mostly_parsed_or(self, texts: list[tuple[str, int]]) -> bool:
        """Whether the parsed rows and those with these texts are over half of the filled ones."""
        return self.n_parsed + sum(count for _, count in texts) > self.n_filled / 2


def kind_of(values: np.ndarray, name: Any) -> Kind:
    """Decide how to read the column called `name`."""
    if values.dtype.kind in "biufmM":
        return "dates" if values.dtype.kind == "M" else "numbers"
    raw_cells, cell_of_row = distinct(values, name)
    cells = [value_of(cell) for cell in raw_cells]
    census = _census(cells, counts=np.bincount(cell_of_row).tolist())
    if _words_stand_for_missing(census):
        if not census.texts_with_digits:
            return "dates" if holds_dates(values, name) else "numbers"
        if _has_stray_typos(census) and not holds_dates(values, name):
            example, _ = census.texts_with_digits[0]
            warn(
                f"Column {name!r} is mostly numbers, so a cell such as {example!r} is treated as "
                f"missing. Correct such cells, {_OR_CATEGORIES}"
            )
            return "numbers and typos"
    _check_for_misspelled_values(census, name)
    _warn_of_free_text(census, name)
    return "categories"


def _census(cells: list[Any], counts: list[int]) -> _Census:
    texts = []
    n_parsed = 0
    for cell, count in zip(cells, counts, strict=True):
        if isinstance(cell, str):
            texts.append((cell, count))
        elif cell is not None:
            n_parsed += count
    values = {cell for cell in cells if cell is not None and not isinstance(cell, str)}
    return _Census(texts, n_parsed, n_distinct=len(cells), n_values=len(values))


def holds_dates(values: np.ndarray, name: Any) -> bool:
    """Return whether more rows of a column are dates than numbers."""
    if values.dtype.kind in "biufmM":
        return values.dtype.kind == "M"
    raw_cells, cell_of_row = distinct(values, name)
    lead_of_dates = 0
    for raw_cell, count in zip(raw_cells, np.bincount(cell_of_row).tolist(), strict=True):
        cell = value_of(raw_cell)
        # A duration is parsed to a date too, but is a number.
        is_duration = isinstance(raw_cell, datetime.timedelta | np.timedelta64)
        if isinstance(cell, np.datetime64) and not is_duration:
            lead_of_dates += count
        elif cell is not None and not isinstance(cell, str):
            lead_of_dates -= count
    return lead_of_dates > 0


def _words_stand_for_missing(census: _Census) -> bool:
    """Whether any text without a digit is best read as a gap among numbers or dates."""
    counts = census.word_counts
    if not census.texts:
        return True
    has_few_values = census.n_values <= _FEW_VALUES
    has_stray_values = sum(counts) > census.n_parsed and census.are_stray(census.n_parsed)
    # Many different numbers beside a single word are a measurement that is seldom made.
    if has_stray_values and (has_few_values or len(counts) > 1):
        return False
    # As gaps, "yes" and "no" would be one. As categories, a few numbers beside them lose little.
    n_common_words = sum(not census.are_stray(count) for count in counts)
    if n_common_words > 1 and has_few_values:
        return False
    # The commonest words may fill any number of rows. All other words together must fill fewer rows
    # than the numbers and dates do.
    return census.n_parsed > sum(counts[:-_MOST_WORDS_FOR_MISSING])


def _has_stray_typos(census: _Census) -> bool:
    """Whether a column of a few numbers has stray cells, such as "3?", that cannot be read.

    Among many numbers such a cell is an error, as "1,200" may well be the largest of them.
    """
    n_typos = sum(count for _, count in census.texts_with_digits)
    is_stray = census.are_stray(n_typos) and n_typos < census.n_parsed
    return is_stray and census.n_distinct <= _FEW_VALUES


def _check_for_misspelled_values(census: _Census, name: Any) -> None:
    """Complain if the column is mostly dates or numbers, some of which could not be parsed."""
    with_digits = census.texts_with_digits
    dates = [(text, count) for text, count in with_digits if _NEARLY_A_DATE.fullmatch(text)]
    if dates and census.is_mostly_parsed_or(dates):
        example, _ = dates[0]
        raise ValueError(
            f"Column {name!r} has dates such as {example!r}, which cannot be read beyond doubt. "
            "Convert them to dates or write them like 2024-12-31 or '31 Dec 2024', "
            f"{_OR_CATEGORIES}"
        )
    numbers = [(text, count) for text, count in with_digits if _NEARLY_A_NUMBER.fullmatch(text)]
    if with_digits and census.is_mostly_parsed_or(numbers):
        example, _ = (numbers or with_digits)[0]
        problem = f"Column {name!r} is mostly numbers, but it has {example!r}"
        remedy = f"Convert such cells to numbers, {_OR_CATEGORIES}"
        if census.n_distinct > _FEW_VALUES:
            raise ValueError(f"{problem}. {remedy}")
        warn(f"{problem}, so it is read as categories. {remedy}")


def _warn_of_free_text(census: _Census, name: Any) -> None:
    if len(census.texts) <= _FREE_TEXT_DISTINCT_FRACTION * census.n_filled:
        return
    if np.mean([len(text.split()) for text, _ in census.texts]) >= _FREE_TEXT_WORDS:
        warn(
            f"Column {name!r} looks like free text. It is read as categories, from which the model "
            "can learn next to nothing. Name the column in text_features, with a PretrainedEncoder "
            "or a TfidfVectorizer, or drop it."
        )
