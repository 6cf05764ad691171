"""From states of format 2 to states of format 3."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from skmeta._compose.steps import leaves
from skmeta._runtime.versioned import State

# The fingerprints of rows go, since those can be enumerated from them. A link is now the family's.
_DROPPED = {"_memories", "_held_out", "_adapted_on", "likelihood", "link"}
_RENAMED = {"_own_targets": "_own_family", "targets": "family", "order_by": "shuffle_by"}


def upgraded(state: State) -> State:
    if "likelihood" in state:  # a learner, with three records where it now has a family
        family, link = state["targets"], state.get("link", {})
        if family["_record"] == "numbers":
            variance = state["likelihood"]["variance"]
            widenings = link.get("noise_variance", variance) / variance, link.get("widening", 1.0)
            family = family | {"_record": "gaussian", "variance": variance, "widenings": widenings}
            family["by_majority"] = True
        state = state | {"targets": family}
        if "caution" in link:
            state["blind_link"] = {
                "_record": "one_hot",
                "scale": link["scale"],
                "averaging": link["caution"],
            }
    return {
        _RENAMED.get(name, name): upgraded(value)
        if type(value) is dict and "_record" in value
        else value
        for name, value in state.items()
        if name not in _DROPPED
    }


def wiped(step: Any) -> Any:
    """Format 2 also left them on scikit-learn's transformers. `step` must be our own copy."""
    for _, each in leaves([("", step)]):
        getattr(each, "__dict__", {}).pop("_skmeta_fitted_on", None)
    return step


def upgraded_encoder(state: State) -> State:
    """It had scikit-learn's imputer and one-hot encoder, which also held values without a code."""
    imputer, one_hot = state.pop("imputer_"), state.pop("one_hot_")
    categories = []
    for place, values in enumerate(one_hot.categories_ if one_hot else ()):
        rare = one_hot.infrequent_categories_[place]
        levels = values.tolist() if rare is None else values[~np.isin(values, rare)].tolist()
        categories.append(
            {"levels": levels, "n_one_hot": len(levels), "has_other": rare is not None}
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


def upgraded_grouped(state: State, owner: str) -> State:
    """Its fitted attributes are now one snapshot."""
    if "_history" not in state:
        return state
    if isinstance(estimator := state.pop("estimator_"), Pipeline):
        wiped(estimator)
    has_names = "feature_names_in_" in state
    names = tuple(state.pop("feature_names_in_", range(state.pop("n_features_in_"))))
    snapshot = {
        "owner": owner,
        "layout": state.pop("_layout") | {"names": names, "has_names": has_names},
        "server": (estimator,),
        "store": [(*segment, None, None) for segment in state.pop("_history")],  # weights, offsets
        "n_tasks": state.pop("n_tasks_"),
        "certificate": state.pop("certificate_"),
    }
    return {name: v for name, v in state.items() if name[0] != "_"} | {"_snapshot": snapshot}
