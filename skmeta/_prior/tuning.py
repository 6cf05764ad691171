"""Fitting a preprocessor that tunes an encoder, for tasks that have their own classes.

A tuned encoder separates the classes that it was trained on far better than it will new ones. So
some *validation classes* are kept from it. On those the encoder judges its tuning, and the last
layer is then chosen and calibrated.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from skmeta._compose.steps import parts_of
from skmeta._data.forms import RawTask, take_rows
from skmeta._prior.descriptions import Setting, descriptions_of, labels_of

_VALIDATION_ONE_IN = 5
_FEWEST_CLASSES = 2  # to tune on, and to validate on


class Tuning(NamedTuple):
    """Which classes tune the preprocessor, and which are kept from it."""

    validation_labels: list[Any]
    descriptions: dict[Any, Any]  # of the others

    @classmethod
    def of(cls, training: Collection[RawTask], *, setting: Setting, seed: int) -> "Tuning":
        """Split the classes of the `training` tasks."""
        labels, _ = labels_of(training)
        most_in_a_task = max(len(labels_of([task])[0]) for task in training)
        if len(labels) <= most_in_a_task or len(labels) < 2 * _FEWEST_CLASSES:
            raise ValueError(
                "tune_layers needs more classes than one task has, and at least "
                f"{2 * _FEWEST_CLASSES}, but all training tasks together have {len(labels)} "
                "labels. If each task numbers its own classes, change the labels so that each "
                "label means the same class in every task. Otherwise set tune_layers=0."
            )
        shuffled = [labels[index] for index in np.random.default_rng(seed).permutation(len(labels))]
        n_validation = max(_FEWEST_CLASSES, len(labels) // _VALIDATION_ONE_IN)
        return cls(shuffled[:n_validation], descriptions_of(setting, shuffled[n_validation:]))

    def fit(self, preprocessor: Any, X: Any, y: np.ndarray) -> None:
        """Fit it in place, on the training tasks' pooled rows."""
        is_validation = np.isin(y, self.validation_labels)
        tuning_rows, validation_rows = (
            (take_rows(X, np.flatnonzero(mask)), y[mask])
            for mask in (~is_validation, is_validation)
        )
        if _tunes_itself(preprocessor):
            preprocessor.fit(
                *tuning_rows, descriptions=self.descriptions, validation=validation_rows
            )
        else:  # inside a pipeline, the encoder sets some of its own classes aside
            preprocessor.fit(*tuning_rows)


def tunes(preprocessor: Any) -> bool:
    """Whether it is, or holds, an encoder with `tune_layers`."""
    return any(map(_tunes_itself, parts_of([("preprocessor", preprocessor)])))


def _tunes_itself(transformer: Any) -> bool:
    return bool(getattr(transformer, "tune_layers", 0))
