"""From states of format 1 to states of format 2.

Format 1 was the private object graph. Its classes unpickle as the bare shells of `old_names`.
"""

import copy
from typing import Any

from skmeta._network.blueprint import slot
from skmeta._runtime.versioned import State


def record(name: str, **values: Any) -> State:
    return {"_record": name, **values}


_HASHES = ("_seen_rows", "_trained_on")  # of rows and of tasks, labels included
# What the base learner of format 1 ran with. These never change.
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


def _prior(state: State) -> State:
    old = state["_learner"]
    settings = dict(vars(old.recipe))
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
        likelihood=record("categorical", n_classes=settings.pop("n_classes")),
        prior=record("prior", mean=old.mean, std=old.std, factors=old.factors),
        settings=record("adapt_settings", **settings, order_by="size"),
        constants=_DESCENT_CONSTANTS,
        temperatures=record("temperatures", **vars(old.temperatures)),
    )
    return {"_learner": learner, "_feature_names": state["_feature_names"]}


def _blueprint(old: Any) -> State:
    slots = {id(each): slot(**vars(each)) for each in old.slots}
    skeleton = copy.deepcopy(old.skeleton, dict(slots))
    return record("blueprint", skeleton=skeleton, slots=tuple(slots.values()))


def upgraded(state: State) -> State:
    state = _prior(state) if "_learner" in state else dict(state)
    if "_fixed" in state:
        state["_fixed"] = record("fixed_weights", **vars(state["_fixed"]))
    if "_random" in state:
        state["_gibbs"] = record("random_weights", **vars(state.pop("_random")))
    return {name: value for name, value in state.items() if name not in _HASHES}
