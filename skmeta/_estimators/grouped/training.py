"""Fitting the meta-learner, or the pipeline that ends in one, on some tasks of a table."""

import warnings
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from skmeta._compose.steps import Steps
from skmeta._estimators.grouped.encoder import TableEncoder
from skmeta._estimators.meta import BaseMetaLearner


def last_step(estimator: Any) -> tuple[str, Any]:
    """The prefix of the last step's parameters, and that step."""
    if not isinstance(estimator, Pipeline):
        return "", estimator
    name, step = estimator.steps[-1]
    prefix, last = last_step(step)
    return f"{name}__{prefix}", last


def fit_prior(
    estimator: Any, X: Any, y: np.ndarray, ids: np.ndarray, all_targets: np.ndarray, **params: Any
) -> Pipeline:
    """Fit a copy of `estimator`, with `params` set on its meta-learner."""
    pipeline = clone(estimator)
    if isinstance(pipeline, BaseMetaLearner):
        encoder = [("encoder", TableEncoder())] if pipeline.preprocessor is None else []
        pipeline = Pipeline([*encoder, ("meta", pipeline)])
    prefix, meta = last_step(pipeline)
    meta.set_params(holdout=0, **params)._other_targets = all_targets
    with config_context(enable_metadata_routing=False), warnings.catch_warnings():
        # The grouped estimator says this itself, in terms of the user's table.
        warnings.filterwarnings("ignore", ".*where they are clipped")
        return pipeline.fit(X, y, **{f"{prefix}groups": ids})


def encoded_names(steps: Steps, meta: BaseMetaLearner) -> np.ndarray | None:
    """What users call the columns that the meta-learner gets, if that is known."""
    if steps and isinstance(encoder := steps[-1][1], TableEncoder):
        return encoder.get_feature_names_out()
    return meta.prior_._feature_names


def set_aside_rare_values(pipeline: Pipeline, X: Any, tasks: np.ndarray) -> TableEncoder | None:
    """Take the encoder out of a pipeline that was fitted on X, and leave one that can be shared."""
    name, encoder = pipeline.steps[0]
    if not isinstance(encoder, TableEncoder):
        return None
    pipeline.steps[0] = name, encoder.without_rare_values(X, tasks)
    return encoder
