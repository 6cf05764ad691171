"""Deciding whether a column holds numbers, dates or categories."""

import datetime
import re
from typing import Any, Literal

import numpy as np

from skmeta._grouped.cells import distinct, has_digit, parsed
from skmeta._runtime.warn import warn

_NEARLY_A_NUMBER = re.compile(r"\s*[-+<>]?[$€£]?\d[\d,.' ]*\s*[%€+]?\s*")
_NEARLY_A_DATE = re.compile(
    r"\s*(\d{1,4}([-/.])\d\d?\2\d{2,4}"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ,]+\d{4}|[A-Za-z]{3,9} \d\d?, \d{4})\b.*"
)
_FEW_VALUES = 32  # as categories, so few numbers lose little
_MANY_WORDS = 4
_REMEDY = "Convert it, or name it in categorical_features."


def kind_of(values: np.ndarray, name: Any) -> Literal["numbers", "dates", "categories"]:
    if values.dtype.kind in "biufmM":
        return "dates" if values.dtype.kind == "M" else "numbers"
    raw, codes = distinct(values, name)
    cells, counts = list(map(parsed, raw)), np.bincount(codes)
    texts = [(cell, n) for cell, n in zip(cells, counts, strict=True) if isinstance(cell, str)]
    n_read = sum(n for cell, n in zip(cells, counts, strict=True) if cell is not None)
    n_read -= sum(n for _, n in texts)
    odd = [(cell, n) for cell, n in texts if has_digit(cell)]
    # One or two words can stand for "missing", however often. More are categories.
    n_words = sum(sorted(n for cell, n in texts if cell.strip())[:-2])
    if not odd and (n_read > n_words or not texts):
        pairs = zip(cells, raw, strict=True)
        is_date = (
            isinstance(c, np.datetime64) and not isinstance(r, datetime.timedelta) for c, r in pairs
        )
        return "dates" if any(is_date) else "numbers"
    n_filled = n_read + sum(n for _, n in texts)
    dates = [(cell, n) for cell, n in odd if _NEARLY_A_DATE.fullmatch(cell)]
    numbers = [(cell, n) for cell, n in odd if _NEARLY_A_NUMBER.fullmatch(cell)]
    if dates and 2 * (n_read + sum(n for _, n in dates)) > n_filled:
        raise ValueError(
            f"Column {name!r} has dates such as {dates[0][0]!r}, but only the spelling 2024-12-31 "
            f"is beyond doubt. {_REMEDY}"
        )
    if odd and 2 * (n_read + sum(n for _, n in numbers)) > n_filled:
        found = f"Column {name!r} is mostly numbers, but it has {(numbers or odd)[0][0]!r}"
        if len(cells) > _FEW_VALUES:
            raise ValueError(f"{found}. {_REMEDY}")
        warn(f"{found}, so it is read as categories. {_REMEDY}")
    if 4 * len(texts) > n_filled and np.mean([len(c.split()) for c, _ in texts]) >= _MANY_WORDS:
        warn(
            f"Column {name!r} looks like free text, and as categories it says next to nothing. "
            "Encode it in the estimator's preprocessor, with PretrainedEncoder or TfidfVectorizer."
        )
    return "categories"
