"""A grouped estimator's `pooled_estimator`: any scikit-learn model on the rows of all tasks.

`TableEncoder` fits a few copies of it on the encoded rows, and adds their answer as more columns.
The training tasks are dealt into *folds*. Each copy is fitted without some folds, and answers for
those (cross-fitting). Otherwise the answers for training tasks would be better than any that a new
task gets, and the prior would learn to trust them too much.
"""

from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import has_fit_parameter

from skmeta._grouped.encoder.effects import NEW_TASK_FOLD
from skmeta._runtime.seeds import seeded_copy

_N_MODELS = 5  # each leaves out two of the encoder's ten folds, which halves the fits
_ADDED_PROBABILITY = 1e-3  # it keeps the logarithm of a probability of 0 finite


def cross_fit(
    estimator: Any,
    X: np.ndarray,
    y: np.ndarray,
    *,
    weights: np.ndarray | None,
    folds: np.ndarray,
    seed: int,
) -> list[Any]:
    """Fit copies of `estimator`. Copy i leaves out the rows whose fold is i, modulo `_N_MODELS`."""
    n_folds = folds.max() + 1
    if n_folds < 2:
        raise ValueError(
            "pooled_estimator needs at least two tasks to train on. Add tasks, lower holdout, or "
            "leave pooled_estimator out."
        )
    if weights is not None and not has_fit_parameter(estimator, "sample_weight"):
        raise ValueError(
            "Rows have weights or exposures, but pooled_estimator takes no sample_weight. Choose a "
            "model whose fit takes sample_weight, or leave pooled_estimator out."
        )
    models = []
    for index in range(min(_N_MODELS, n_folds)):
        is_used = folds % _N_MODELS != index
        fit_params = {} if weights is None else {"sample_weight": weights[is_used]}
        model = seeded_copy(estimator, seed + index)
        models.append(model.fit(X[is_used], y[is_used], **fit_params))
    return models


def answers(models: list[Any], X: np.ndarray, *, folds: np.ndarray, n_classes: int) -> np.ndarray:
    """Answer a training task by the model that never saw it, and any other by the mean of all.

    Regressors, for which `n_classes` is 0, give one column. Classifiers give the score of each
    class but the first, less that of the first.
    """
    is_new_task = folds == NEW_TASK_FOLD
    scores = np.zeros((len(X), max(n_classes, 1)))
    for index, model in enumerate(models):
        is_asked = is_new_task | (folds % _N_MODELS == index)
        if is_asked.any():
            scores[is_asked] += _scores(model, X[is_asked], n_classes)
    scores[is_new_task] /= len(models)
    return scores[:, 1:] - scores[:, :1] if n_classes else scores


def _scores(model: Any, X: np.ndarray, n_classes: int) -> np.ndarray:
    """One model's predictions, log-probabilities or decision values, with a row for each of X."""
    if not is_classifier(model):
        return model.predict(X).reshape(len(X), 1)
    scores = np.zeros((len(X), n_classes))  # the model's own rows may have lacked a class
    if hasattr(model, "predict_proba"):
        scores[:, model.classes_] = model.predict_proba(X)
        return np.log(scores + _ADDED_PROBABILITY)
    # With two classes there is one decision value, which is that of the second.
    decisions = model.decision_function(X).reshape(len(X), -1)
    scores[:, model.classes_[-decisions.shape[1] :]] = decisions
    return scores
