"""Upgrades from states of format 1 to states of format 2.

Format 1 pickled the private objects themselves. Their classes are gone, so they unpickle as the
empty shells of `old_names`, whose attributes are copied into records here.
"""

import copy
from collections import OrderedDict
from typing import Any

from skmeta._saving.records import State, record

# These held hashes of rows and of tasks, labels included, from which rows can be worked out.
_DROPPED = ("_seen_rows", "_trained_on")

# Format 1 did not save the constants that its learner ran with. These are they.
_DESCENT_CONSTANTS = record(
    "descent_constants",
    momentum=0.9,
    step_length=0.06,
    spread_step=0.3,
    longest_factor_step=2.5,
    smallest_spread=1e-4,
    smallest_risk=1e-4,
    noise_slack=2**16,
    steps_per_round=10,
    step_counts=(100, 200, 400),
    epochs=6,
    narrowing=0.1,
    second_stage_steps=20,
)
_UNCHECKED = (
    "This certificate was made by an earlier release, which did not check single rows against the "
    "training tasks, and did not record which tasks it left out. Call certify again to get both."
)


def _prior(state: State) -> State:
    old = state["_learner"]
    settings = dict(vars(old.recipe))
    n_classes = settings.pop("n_classes")
    network = record(
        "network",
        blueprint=_blueprint(old.blueprint),
        row_shape=old.row_shape,
        scaling=record("scaling", **vars(old.scaling)),
    )
    learner = record(
        "all_layers_learner",
        network=network,
        targets=record("classes", labels=state["_classes"]),
        likelihood=record("categorical", n_classes=n_classes),
        prior=record("prior", mean=old.mean, std=old.std, factors=old.factors),
        settings=record("adapt_settings", **settings, order_by="size"),
        constants=_DESCENT_CONSTANTS,
        temperatures=record("temperatures", **vars(old.temperatures)),
    )
    return {"_learner": learner, "_feature_names": state["_feature_names"], "format_version": 1}


def _blueprint(old: Any) -> State:
    """The module's skeleton has a slot in the place of each tensor. Those become plain dicts."""
    slots = {id(slot): OrderedDict(vars(slot)) for slot in old.slots}
    # `deepcopy` takes what its memo has for an object in the place of a copy.
    skeleton = copy.deepcopy(old.skeleton, memo=dict(slots))
    return record("blueprint", skeleton=skeleton, slots=tuple(slots.values()))


def _estimator(state: State) -> State:
    state = {name: value for name, value in state.items() if name not in _DROPPED}
    if "_fixed" in state:
        state["_fixed"] = record("fixed_weights", **vars(state["_fixed"]))
    if "_random" in state:
        state["_gibbs"] = record("random_weights", **vars(state.pop("_random")))
    return state


def _certificate(state: State) -> State:
    could_be_tighter = state["kind"] == "bound" and not state["formula"].startswith("KLBound")
    tighter_bound = "KLBound()" if could_be_tighter else None
    return state | {"_tighter_bound": tighter_bound, "notes": (_UNCHECKED,)}


UPGRADES = {"certificate": _certificate, "estimator": _estimator, "prior": _prior}
