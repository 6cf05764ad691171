"""Detecting transformers whose output for a row depends on the rows beside it.

Centring each batch on its own mean is an example. A certificate would measure such a transformer on
whole tasks, but `predict` may get one row at a time, and would then be another model. So estimators
and `certify` try the transformers in front of a model here, and void the certificate if they mix:
it is then vacuous, and says why. The *trial* transforms a few rows at once and in two halves.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import FunctionTransformer

from skmeta._compose.steps import Steps, parts_of, transform
from skmeta._data.forms import take_rows
from skmeta._runtime.sklearn_private import num_samples

MIXES_ROWS = "the preprocessing gives a row other values depending on which rows come with it"
MIXING_REMEDY = "Compute such features beforehand, in the same way as you will when you predict."

# The trial transforms its rows three times over, so it takes few.
_MAX_TRIAL_ROWS = 32
# With fewer rows than this, one half of them would be a single row.
_MIN_TRIAL_ROWS = 4
# Batches of other sizes may round differently. Two outputs count as equal within this fraction of
# their column's range, plus the second fraction of the largest output.
_TOLERANCE_OF_RANGE = 1e-3
_TOLERANCE_OF_LARGEST = 1e-5


def why_void(steps: Steps, tables: Iterable[Any]) -> str | None:
    """Return the reason for a void certificate if `steps` mix rows, and otherwise None."""
    return f"{MIXES_ROWS}. {MIXING_REMEDY}" if mixes_rows(steps, tables) else None


def trial_rows(n_rows: int) -> np.ndarray:
    """Return the indices of a few rows, at even intervals through a table of `n_rows`."""
    return np.unique(np.linspace(0, n_rows - 1, _MAX_TRIAL_ROWS).astype(int))


def mixes_rows(steps: Steps, tables: Iterable[Any]) -> bool:
    """Return whether a trial on the largest of `tables` shows that the fitted `steps` mix rows.

    The transformers of scikit-learn and skmeta are trusted, so only users' code brings on a trial.
    """
    transformers = (part for part in parts_of(steps) if hasattr(part, "transform"))
    if not any(map(_runs_users_code, transformers)):
        return False
    try:
        with np.errstate(all="ignore"):
            return _halves_differ_from_whole(steps, max(tables, key=num_samples))
    except Exception:
        return False  # users' code may refuse a few rows in any way, and then nothing is known


def _runs_users_code(transformer: Any) -> bool:
    package = type(transformer).__module__.partition(".")[0]
    return isinstance(transformer, FunctionTransformer) or package not in ("sklearn", "skmeta")


def _halves_differ_from_whole(steps: Steps, X: Any) -> bool:
    """Transform some rows of X at once and in two halves, and compare the outputs."""
    rows = trial_rows(num_samples(X))
    if len(rows) < _MIN_TRIAL_ROWS:
        return False
    whole = _output_for(steps, X, rows)
    whole_again = _output_for(steps, X, rows)
    in_halves = np.concatenate([_output_for(steps, X, half) for half in np.array_split(rows, 2)])

    tolerance = (
        _TOLERANCE_OF_RANGE * np.ptp(whole, axis=0) + _TOLERANCE_OF_LARGEST * np.abs(whole).max()
    )
    differs = (np.abs(whole - in_halves) > tolerance).any()
    # A transformer that adds noise differs every time, which shows nothing about mixing.
    is_random = (np.abs(whole - whole_again) > tolerance).any()
    return bool(differs and not is_random)


def _output_for(steps: Steps, X: Any, rows: np.ndarray) -> np.ndarray:
    """Transform these `rows` of X, and return the output as dense and finite numbers."""
    output = transform(steps, take_rows(X, rows))
    if sparse.issparse(output):
        output = output.toarray()
    return np.nan_to_num(np.asarray(output, dtype=float))
