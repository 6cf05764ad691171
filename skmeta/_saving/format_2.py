"""Upgrades from states of format 2 to states of format 3.

Format 2 kept fingerprints of training rows, from which rows with few values can be worked out.
They are dropped wherever loading can reach them.
"""

from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from skmeta._saving.records import NAME_KEY, State, map_records, record

_FINGERPRINTS = ("_memories", "_held_out", "_adapted_on")
_NOW_IN_THE_FAMILY = ("likelihood", "link")
_RENAMED = {"_own_targets": "_own_family", "targets": "family", "order_by": "shuffle_by"}


def drop_fingerprints(transformer: Any) -> None:
    """Remove those that format 2 left on scikit-learn's transformers. Pass only our own copy."""
    getattr(transformer, "__dict__", {}).pop("_skmeta_fitted_on", None)
    if isinstance(transformer, FrozenEstimator):
        drop_fingerprints(transformer.estimator)
    elif isinstance(transformer, Pipeline):
        for _, step in transformer.steps:
            drop_fingerprints(step)
    elif hasattr(transformer, "transformer_"):  # a `TaskWise`
        drop_fingerprints(transformer.transformer_)


def _renamed(state: State) -> State:
    return {
        _RENAMED.get(name, name): value
        for name, value in state.items()
        if name not in _FINGERPRINTS + _NOW_IN_THE_FAMILY
    }


def _record(old: State) -> State:
    """A learner had three records, its targets, likelihood and link, where it now has a family."""
    if "likelihood" not in old:
        return _renamed(old)
    learner = dict(old)
    link = learner.get("link", {})
    if learner["targets"][NAME_KEY] == "numbers":
        variance = learner["likelihood"]["variance"]
        noise_widening = link.get("noise_variance", variance) / variance
        learner["targets"] = learner["targets"] | record(
            "gaussian",
            variance=variance,
            widenings=(noise_widening, link.get("widening", 1.0)),
            by_majority=True,
        )
    if "caution" in link:
        learner["blind_link"] = record("one_hot", scale=link["scale"], averaging=link["caution"])
    return _renamed(learner)


def _estimator(state: State) -> State:
    return {name: map_records(_record, value) for name, value in _renamed(state).items()}


def _prior(state: State) -> State:
    return {"format_version": 2} | _estimator(state)


def _taskwise(state: State) -> State:
    """Its only private attributes were fingerprints."""
    return {name: value for name, value in state.items() if not name.startswith("_")}


def _table_encoder(state: State) -> State:
    """It had scikit-learn's imputer and one-hot encoder, which also listed the rarest values."""
    if "numeric_" not in state:  # it was not fitted
        return state
    state = dict(state)
    imputer = state.pop("imputer_")
    one_hot = state.pop("one_hot_")
    categories = []
    for place, values in enumerate(one_hot.categories_ if one_hot else ()):
        rare = one_hot.infrequent_categories_[place]
        levels = values if rare is None else values[~np.isin(values, rare)]
        categories.append(
            {"levels": levels.tolist(), "n_one_hot": len(levels), "has_other": rare is not None}
        )
    return state | {
        "names_": list(state.get("feature_names_in_", range(state["n_features_in_"]))),
        "has_names_": "feature_names_in_" in state,
        "medians_": imputer.statistics_ if imputer else np.zeros(0),
        "marked_": imputer.indicator_.features_ if imputer else np.zeros(0, dtype=int),
        "ranges_": np.array([[-np.inf], [np.inf]]),
        "categories_": categories,
        "parents_": {},
        "pooled_": [],
        "n_pooled_classes_": 0,
    }


def _grouped(state: State) -> State:
    """Its fitted attributes become one snapshot. It kept only encoded rows, and no raw ones."""
    if "_history" not in state:  # it was not fitted
        return state
    state = dict(state)
    estimator = state.pop("estimator_")
    if isinstance(estimator, Pipeline):  # and so our own copy, as a frozen one is not
        drop_fingerprints(estimator)
    has_names = "feature_names_in_" in state
    names = tuple(state.pop("feature_names_in_", range(state.pop("n_features_in_"))))
    certificate = state.pop("certificate_")
    no_weights_or_offsets = (None, None)
    snapshot = {
        "owner": "GroupedClassifier" if certificate.n_classes else "GroupedRegressor",
        "layout": state.pop("_layout") | {"names": names, "has_names": has_names},
        "server": (estimator,),
        "store": [(*segment, *no_weights_or_offsets) for segment in state.pop("_history")],
        "n_tasks": state.pop("n_tasks_"),
        "certificate": certificate,
    }
    parameters = {name: value for name, value in state.items() if not name.startswith("_")}
    return parameters | {"_snapshot": snapshot}


UPGRADES = {
    "estimator": _estimator,
    "grouped": _grouped,
    "prior": _prior,
    "table_encoder": _table_encoder,
    "taskwise": _taskwise,
}
