"""Fitting the meta-learner, or the pipeline that ends in one, on some tasks of a table."""

from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from skmeta._compose.callers import Front, Surroundings
from skmeta._compose.walk import walk
from skmeta._data.forms import part_of_table
from skmeta._estimators.diagnostics import warn_if_useless
from skmeta._estimators.grouped.encoder import TableEncoder
from skmeta._estimators.meta import BaseMetaLearner, OneTable
from skmeta._estimators.preprocessing import cells_before
from skmeta._network.encoding import each_row_once
from skmeta._runtime.hashing import owners
from skmeta._runtime.seeds import root_seed


def with_encoder(estimator: Any, **params: Any) -> Pipeline:
    """A copy of `estimator` as a pipeline, with `params` set on its meta-learner."""
    pipeline = clone(estimator)
    if isinstance(pipeline, BaseMetaLearner):
        encoder = [("encoder", TableEncoder())] if pipeline.preprocessor is None else []
        pipeline = Pipeline([*encoder, ("meta", pipeline)])
    walk(pipeline)[0].model.set_params(holdout=0, **params)
    return pipeline


def fit_pipeline(
    pipeline: Pipeline,
    X: Any,
    y: np.ndarray,
    places: np.ndarray,
    table: OneTable,
    outside: Surroundings,
) -> TableEncoder | None:
    """Fit on rows that had these `places` in the user's table.

    If it has our encoder, that is returned, and it keeps one without the rare values.
    """
    [part], ready, sizes = walk(pipeline), X, table.layout["sizes"]
    for each in (each for each in part.around if len(each) > 1):
        with config_context(enable_metadata_routing=False):
            ready = (front := each[:-1]).fit_transform(ready, y)
        each.steps[:-1] = front.steps  # with `memory`, it has fitted copies
    meta, own = part.model, (Front(part.steps, X, True),) if part.steps else ()
    outside = outside._replace(fronts=(*outside.fronts, *own))
    task, raw = {None: part_of_table(ready, y, places)}, cells_before(part.steps, {None: (X, y)})
    meta._validate_params()
    with each_row_once():
        seed, none = root_seed(meta.random_state), np.zeros(len(sizes), dtype=bool)
        rows = meta._fit(task, none, seed, outside, raw, table)
        warn_if_useless(meta._learner, rows, np.arange(len(sizes)), meta._runtime(rows))
    name, encoder = pipeline.steps[0]
    if not isinstance(encoder, TableEncoder):
        return None
    pipeline.steps[0] = name, encoder.without_rare_values(X, owners(sizes))
    return encoder
