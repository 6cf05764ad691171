"""Any scikit-learn model on the rows of all tasks together, cross-fitted by task."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import has_fit_parameter

from skmeta._grouped.encoder.effects import NEW
from skmeta._runtime.seeds import seeded_copy

_N_MODELS = 5  # each leaves out two of the encoder's folds
_SMALLEST_CHANCE = 1e-3


def cross_fitted(
    estimator: Any,
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None,
    folds: np.ndarray,
    seed: int,
) -> list[Any]:
    if folds.max() < 1:
        raise ValueError("pooled_estimator needs at least two tasks to train on.")
    if weights is not None and not has_fit_parameter(estimator, "sample_weight"):
        raise ValueError(
            "Rows have weights or exposures, but pooled_estimator takes no sample_weight."
        )
    models = []
    for fold in range(min(_N_MODELS, folds.max() + 1)):
        rows = folds % _N_MODELS != fold
        weighted = {} if weights is None else {"sample_weight": weights[rows]}
        models.append(seeded_copy(estimator, seed + fold).fit(X[rows], y[rows], **weighted))
    return models


def answers(models: list[Any], X: np.ndarray, folds: np.ndarray, n_classes: int) -> np.ndarray:
    """A training task gets the model that never saw it, and any other task the mean of all."""
    sums, is_new = np.zeros((len(X), max(n_classes, 1))), folds == NEW
    for fold, model in enumerate(models):
        if (rows := is_new | (folds % _N_MODELS == fold)).any():
            sums[rows] += _outputs(model, X[rows], n_classes)
    sums[is_new] /= len(models)
    return sums[:, 1:] - sums[:, :1] if n_classes else sums


def _outputs(model: Any, X: np.ndarray, n_classes: int) -> np.ndarray:
    if not is_classifier(model):
        return model.predict(X).reshape(len(X), 1)
    outputs = np.zeros((len(X), n_classes))  # a fold may lack a class
    if hasattr(model, "predict_proba"):
        outputs[:, model.classes_] = model.predict_proba(X)
        return np.log(outputs + _SMALLEST_CHANCE)
    scores = model.decision_function(X).reshape(len(X), -1)
    outputs[:, model.classes_[-scores.shape[1] :]] = scores
    return outputs
