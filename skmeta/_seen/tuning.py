"""The rows on which scikit-learn's wrappers tuned a threshold or a calibration.

A wrapper around a frozen model keeps nothing of them, but it asks the model to predict them.
"""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import TunedThresholdClassifierCV

from skmeta._seen.callers import fitting_now
from skmeta._seen.fingerprints import Rows
from skmeta._seen.memory import RowMemory

_TUNED_ON: WeakKeyDictionary[Any, tuple[RowMemory, ...]] = WeakKeyDictionary()


def note(X: np.ndarray) -> None:
    """Remember rows that are being predicted, if such a wrapper is being fitted."""
    for outer in fitting_now():
        if isinstance(outer, CalibratedClassifierCV | TunedThresholdClassifierCV):
            _TUNED_ON[outer] = (*tuned_on(outer), RowMemory.of(Rows.of([X], None)))


def tuned_on(wrapper: Any) -> tuple[RowMemory, ...]:
    return _TUNED_ON.get(wrapper, ())
