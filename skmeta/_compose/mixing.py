"""Transformers whose output for a row depends on the rows beside it, such as centring a batch.

A certificate would measure them on whole tasks, but `predict` may get one row at a time.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import FunctionTransformer

from skmeta._compose.steps import Steps, parts_of, transform
from skmeta._data.forms import take_rows
from skmeta._runtime.sklearn_private import num_samples

MIXES_ROWS = "the preprocessing gives a row other values when it comes with other rows"
MIXING_REMEDY = "Compute such features beforehand, as you will have them when you predict."
_MOST_ROWS, _FEWEST_ROWS, _ROUNDING = 32, 4, 1e-3


def why_void(steps: Steps, tables: Iterable[Any]) -> str | None:
    return f"{MIXES_ROWS}. {MIXING_REMEDY}" if mixes_rows(steps, tables) else None


def trial_rows(n_rows: int) -> np.ndarray:
    return np.unique(np.linspace(0, n_rows - 1, _MOST_ROWS).astype(int))


def mixes_rows(steps: Steps, tables: Iterable[Any]) -> bool:
    """Whether a trial on some rows of the largest table shows it. Only users' own code is tried."""
    if not any(_is_own_code(part) for part in parts_of(steps) if hasattr(part, "transform")):
        return False
    # That code may refuse a few rows in any way, and then nothing is known.
    with suppress(Exception), np.errstate(all="ignore"):
        X = max(tables, key=num_samples)
        rows = trial_rows(num_samples(X))
        if len(rows) < _FEWEST_ROWS:
            return False
        whole, again, *halves = (
            _numbers(transform(steps, take_rows(X, part)))
            for part in (rows, rows, *np.array_split(rows, 2))
        )
        tolerance = _ROUNDING * np.ptp(whole, axis=0) + 1e-5 * np.abs(whole).max()
        is_random, differs = (
            (np.abs(whole - other) > tolerance).any() for other in (again, np.concatenate(halves))
        )
        return bool(differs and not is_random)
    return False


def _is_own_code(part: Any) -> bool:
    package = type(part).__module__.partition(".")[0]
    return isinstance(part, FunctionTransformer) or package not in ("sklearn", "skmeta")


def _numbers(X: Any) -> np.ndarray:
    return np.nan_to_num(np.asarray(X.toarray() if sparse.issparse(X) else X, dtype=float))
