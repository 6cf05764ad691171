"""From states of format 2 to states of format 3."""

from typing import Any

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
