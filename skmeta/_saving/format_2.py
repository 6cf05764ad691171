"""From format 2 to format 3: drop the fingerprints of rows, from which those can be enumerated."""

from typing import Any

from skmeta._compose.steps import leaves
from skmeta._runtime.versioned import State

_FINGERPRINTS = {"_memories", "_held_out", "_adapted_on"}


def without_fingerprints(state: State) -> State:
    return {name: value for name, value in state.items() if name not in _FINGERPRINTS}


def wiped(step: Any) -> Any:
    """Format 2 also left them on scikit-learn's transformers. `step` must be our own copy."""
    for _, each in leaves([("", step)]):
        getattr(each, "__dict__", {}).pop("_skmeta_fitted_on", None)
    return step
