"""Deciding whether a column holds numbers, dates or categories.

`TableEncoder.learn` asks this of each column that the user has not declared categorical. A numpy
dtype settles it. A column of text or objects is judged by its cells, since files often hold numbers
as text. Where the reading is in doubt, the user gets an error or a warning that names the column.
"""

import datetime
import re
from typing import Any, Literal, NamedTuple

import numpy as np

from skmeta._grouped.cells import distinct, has_digit, parsed
from skmeta._runtime.warn import warn

Kind = Literal["numbers", "dates", "categories"]

_NEARLY_A_NUMBER = re.compile(r"\s*[-+<>]?[$€£]?\d[\d,.' ]*\s*[%€+]?\s*")  # "$1,200", "5+"
_NEARLY_A_DATE = re.compile(  # "31/12/2024", "31 Dec 2024", "Dec 31, 2024"
    r"\s*(\d{1,4}([-/.])\d\d?\2\d{2,4}"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ,]+\d{4}|[A-Za-z]{3,9} \d\d?, \d{4})\b.*"
)
_MOST_WORDS_FOR_MISSING = 2  # such as "n/a" and "-"; more are categories
_FEW_VALUES = 32  # a column with no more distinct numbers loses little if read as categories
# Free text rarely repeats, and has longer cells than the names of categories do.
_FREE_TEXT_DISTINCT_FRACTION = 0.25
_FREE_TEXT_WORDS = 4
_REMEDY = "Convert it, or name it in categorical_features."


class _Census(NamedTuple):
    """What a column's cells are, once parsed. Missing ones are not counted."""

    texts: list[tuple[str, int]]  # each distinct cell that stays text, and its number of rows
    n_parsed: int  # the rows that are numbers or dates
    n_distinct: int  # cells of any kind, missing ones too

    @property
    def n_filled(self) -> int:
        return self.n_parsed + sum(count for _, count in self.texts)

    @property
    def texts_with_digits(self) -> list[tuple[str, int]]:
        return [(text, count) for text, count in self.texts if has_digit(text)]

    def is_mostly_parsed_or(self, texts: list[tuple[str, int]]) -> bool:
        """Whether the parsed rows and those with these texts are over half of the filled ones."""
        return self.n_parsed + sum(count for _, count in texts) > self.n_filled / 2


def kind_of(values: np.ndarray, name: Any) -> Kind:
    """Decide how to read the column called `name`."""
    if values.dtype.kind in "biufmM":
        return "dates" if values.dtype.kind == "M" else "numbers"
    raw_cells, cell_of_row = distinct(values, name)
    cells = [parsed(cell) for cell in raw_cells]
    census = _census(cells, counts=np.bincount(cell_of_row).tolist())
    if _texts_stand_for_missing(census):
        return "dates" if holds_dates(values, name) else "numbers"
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
    return _Census(texts, n_parsed, n_distinct=len(cells))


def holds_dates(values: np.ndarray, name: Any) -> bool:
    """Return whether more rows of a column are dates than numbers."""
    if values.dtype.kind in "biufmM":
        return values.dtype.kind == "M"
    raw_cells, cell_of_row = distinct(values, name)
    lead_of_dates = 0
    for raw_cell, count in zip(raw_cells, np.bincount(cell_of_row).tolist(), strict=True):
        cell = parsed(raw_cell)
        # A duration is parsed to a date too, but is a number.
        is_duration = isinstance(raw_cell, datetime.timedelta | np.timedelta64)
        if isinstance(cell, np.datetime64) and not is_duration:
            lead_of_dates += count
        elif cell is not None and not isinstance(cell, str):
            lead_of_dates -= count
    return lead_of_dates > 0


def _texts_stand_for_missing(census: _Census) -> bool:
    """Whether any text in the column is best read as a gap among numbers or dates."""
    if not census.texts:
        return True
    if census.texts_with_digits:
        return False
    # The commonest words, such as "n/a", may fill any number of rows. All other words together must
    # fill fewer rows than the numbers and dates do.
    counts = sorted(count for text, count in census.texts if text.strip())
    return census.n_parsed > sum(counts[:-_MOST_WORDS_FOR_MISSING])


def _check_for_misspelled_values(census: _Census, name: Any) -> None:
    """Complain if the column is mostly dates or numbers, some of which could not be parsed."""
    with_digits = census.texts_with_digits
    dates = [(text, count) for text, count in with_digits if _NEARLY_A_DATE.fullmatch(text)]
    if dates and census.is_mostly_parsed_or(dates):
        example, _ = dates[0]
        raise ValueError(
            f"Column {name!r} has dates such as {example!r}, but only the spelling 2024-12-31 "
            f"is beyond doubt. {_REMEDY}"
        )
    numbers = [(text, count) for text, count in with_digits if _NEARLY_A_NUMBER.fullmatch(text)]
    if with_digits and census.is_mostly_parsed_or(numbers):
        example, _ = (numbers or with_digits)[0]
        problem = f"Column {name!r} is mostly numbers, but it has {example!r}"
        if census.n_distinct > _FEW_VALUES:
            raise ValueError(f"{problem}. {_REMEDY}")
        warn(f"{problem}, so it is read as categories. {_REMEDY}")


def _warn_of_free_text(census: _Census, name: Any) -> None:
    if len(census.texts) <= _FREE_TEXT_DISTINCT_FRACTION * census.n_filled:
        return
    if np.mean([len(text.split()) for text, _ in census.texts]) >= _FREE_TEXT_WORDS:
        warn(
            f"Column {name!r} looks like free text, and as categories it says next to nothing. "
            "Encode it in the estimator's preprocessor, with PretrainedEncoder or TfidfVectorizer."
        )
