"""Upgrades from states of format 3 to states of format 4."""

from dataclasses import replace

import numpy as np

from skmeta._saving.format_3_learners import upgraded_record
from skmeta._saving.records import State, map_records, record

_ENGINE_FIELDS = {
    "_learner": "learner",
    "_feature_names": "feature_names",
    "_training_rows": "training_rows",
    "_defaults": "defaults",
    "_front": "stages",
    "_behind": "missing_steps",
}
_NOT_KEPT = (
    "this was saved by a release that kept no such certificate. Call certify on fresh tasks."
)
_COUNTED_ROWS = (
    "This was made by a release that took a task's later rows to be independent, and the largest "
    "visit that it saw to be the largest there is. It may be too low. Certify again."
)


def _with_upgraded_records(state: State) -> State:
    return {name: map_records(upgraded_record, value) for name, value in state.items()}


def _prior(state: State) -> State:
    """The prior's fields move into one record, its engine."""
    fields = _with_upgraded_records(state)
    format_version = fields.pop("format_version", 3)
    if not fields:  # the empty prior that is loaded first, to check the format
        return {}
    engine = record("engine", **{_ENGINE_FIELDS[name]: value for name, value in fields.items()})
    return {"_engine": engine, "format_version": format_version}


def _estimator(state: State) -> State:
    """A meta-learner now also has the certificate by the bound that it was trained on."""
    state = _with_upgraded_records(state)
    if "bound_" not in state:  # it is no fitted meta-learner
        return state
    certificate = state["certificate_"]
    formula = " ".join(repr(state["bound_"]).split())
    if certificate.formula != formula:
        certificate = replace(
            certificate,
            formula=formula,
            value=certificate.largest,
            reason=_NOT_KEPT,
            monte_carlo_term=None,
            task_term=None,
            environment_term=None,
            delta_shares=(("unspent", certificate.delta),),
        )
    return state | {"training_bound_certificate_": certificate}


def _grouped(state: State) -> State:
    """The snapshot's parts get names, and its two collections of rows become one store."""
    if "_snapshot" not in state:  # it was not fitted
        return state
    snapshot = dict(state["_snapshot"])
    encoder_fields = ("estimator", "full_encoder", "training_keys", "training_folds")
    snapshot["encoder"] = dict(zip(encoder_fields, snapshot.pop("server"), strict=False))
    snapshot["store"] = _store(snapshot["store"], ledger=snapshot.pop("ledger", None))
    snapshot["surroundings"] = snapshot.pop("outside", {})
    snapshot["announced_classes"] = snapshot.pop("classes", None)
    return state | {"_snapshot": snapshot}


def _store(old_segments: list[tuple], ledger: list[tuple] | None) -> State:
    """The ledger had the raw rows of each segment, in the order in which they had come."""
    segments = []
    n_arrived = 0
    for index, (key_of_row, time, shape, features, y, weight, offset) in enumerate(old_segments):
        keys, sizes = np.unique(key_of_row, return_counts=True)
        segments.append(
            {
                "keys": keys,
                "sizes": sizes,
                "shape": shape,
                "features": features,
                "y": y,
                "time": time,
                "weight": weight,
                "offset": offset,
                "raw": _raw_rows(ledger[index], first_arrival=n_arrived) if ledger else None,
            }
        )
        n_arrived += len(y)
    return {"segments": segments, "n_arrived": n_arrived}


def _raw_rows(batch: tuple, first_arrival: int) -> State:
    keys, y, weights, columns = batch
    by_key = np.argsort(keys, kind="stable")
    return {
        "arrival": first_arrival + by_key,
        "y": y[by_key],
        "weights": None if weights is None else weights[by_key],
        "columns": [(values[codes], by_key) for values, codes in columns],
    }


def _certificate(state: State) -> State:
    is_on_later_rows = state["kind"] == "test" and state.get("period")
    if not is_on_later_rows:
        return state
    return state | {"notes": (*state["notes"], _COUNTED_ROWS)}


def _pretrained_encoder(state: State) -> State:
    """It added no prompt, and must go on so, as the prior behind it was trained without one."""
    fitted = {"prompt_": None} if "weights_" in state else {}
    return state | {"prompt": None} | fitted


UPGRADES = {
    "certificate": _certificate,
    "estimator": _estimator,
    "grouped": _grouped,
    "pretrained_encoder": _pretrained_encoder,
    "prior": _prior,
}
