"""Upgrades from states of format 3 to states of format 4.

A state is the dict that a public object is pickled as. When one of format 3 is loaded, `versioned`
looks up the kind of object in `UPGRADES`, and passes the state through that function. States of
older formats have been brought to format 3 by then.
"""

from dataclasses import replace

import numpy as np

from skmeta._saving.records import NAME_KEY, State, map_records, record

# Each attribute of a `MetaPrior` of format 3, and the field of `Prior` that takes its value.
_ENGINE_FIELDS = {
    "_learner": "learner",
    "_feature_names": "feature_names",
    "_training_rows": "training_rows",
    "_defaults": "defaults",
    "_front": "stages",  # the transformers that the prior carries
    "_behind": "missing_steps",  # the names of a pipeline's steps that it does not carry
}
_NO_SUCH_CERTIFICATE = (
    "this model was saved by an earlier release, which kept no such certificate. Call certify on "
    "fresh tasks."
)
_MAY_BE_TOO_LOW = (
    "This certificate was made by an earlier release, which assumed that a task's later rows are "
    "independent, and that no task has more of them than the largest measured task. The value may "
    "be too low. Call certify again."
)
# For each kind of record in a learner, the fields that format 4 has under another name.
_RENAMED_FIELDS = {
    "descent_constants": {"spread_step": "std_step", "smallest_spread": "smallest_std"},
    "last_layer_learner": {
        "blind_link": "ridge_link",
        "price_scale": "kl_scale",
        "second_price": "second_kl_coefficient",
    },
    "linear_posterior": {"root": "covariance_factor", "kept": "prior_variance"},
}


def _upgraded_record(old: State) -> State:
    """Rename the fields of one record. The records inside it are upgraded already."""
    new_names = _RENAMED_FIELDS.get(old[NAME_KEY], {})
    return {new_names.get(name, name): value for name, value in old.items()}


def _with_upgraded_records(state: State) -> State:
    return {name: map_records(_upgraded_record, value) for name, value in state.items()}


def _prior(state: State) -> State:
    """Move the attributes of a `MetaPrior` into one record, its engine."""
    fields = _with_upgraded_records(state)
    format_version = fields.pop("format_version", 3)
    # A file starts with an empty prior, so that a format that is too new is refused before
    # anything else in it is unpickled.
    if not fields:
        return {}
    engine = record("engine", **{_ENGINE_FIELDS[name]: value for name, value in fields.items()})
    return {"_engine": engine, "format_version": format_version}


def _estimator(state: State) -> State:
    """Give a fitted meta-learner its certificate by the bound that it was trained on.

    That is its `certificate_` if that came from the same bound. Otherwise it is a vacuous one.
    """
    state = _with_upgraded_records(state)
    if "bound_" not in state:  # it is no fitted meta-learner
        return state
    certificate = state["certificate_"]
    formula = " ".join(repr(state["bound_"]).split())  # as a certificate names its bound
    # If the texts differ for any other reason, the result is vacuous, which is the safe side.
    if certificate.formula != formula:
        certificate = replace(
            certificate,
            formula=formula,
            value=certificate.largest,
            reason=_NO_SUCH_CERTIFICATE,
            monte_carlo_term=None,
            task_term=None,
            environment_term=None,
            delta_shares=(("unspent", certificate.delta),),
        )
    return state | {"training_bound_certificate_": certificate}


def _grouped(state: State) -> State:
    """Name the parts of a grouped model's snapshot, and join its rows into one store."""
    if "_snapshot" not in state:  # it was not fitted
        return state
    snapshot = dict(state["_snapshot"])
    # Format 3 saved the fields of `RowEncoder` as a tuple, under "server". One that was upgraded
    # from format 2 has only the first, and the others keep their defaults.
    encoder_fields = ("estimator", "full_encoder", "training_keys", "training_folds")
    snapshot["encoder"] = dict(zip(encoder_fields, snapshot.pop("server"), strict=False))
    snapshot["store"] = _store(snapshot["store"], ledger=snapshot.pop("ledger", None))
    snapshot["surroundings"] = snapshot.pop("outside", {})
    snapshot["announced_classes"] = snapshot.pop("classes", None)
    return state | {"_snapshot": snapshot}


def _store(old_segments: list[tuple], ledger: list[tuple] | None) -> State:
    """Join the encoded rows in `old_segments` with their raw rows, if the model has those.

    A segment is a batch of rows that is sorted by task, and `shape` is the shape of one row. Format
    3 held the raw rows apart, in a `ledger` with one batch for each segment.
    """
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
    """Sort a batch of the ledger by task, like its segment, and record the order of arrival."""
    keys, y, weights, columns = batch
    by_key = np.argsort(keys, kind="stable")
    return {
        "arrival": first_arrival + by_key,
        "y": y[by_key],
        "weights": None if weights is None else weights[by_key],
        # A column is saved as some values, and each row's index among them. Here the values are
        # all rows as they arrived, so the order that sorts them is that index.
        "columns": [(values[codes], by_key) for values, codes in columns],
    }


def _certificate(state: State) -> State:
    """Add a warning to a certificate that took the rows of a table with times to be independent.

    That is one from test rows (of kind "test") that has a `period`: rows that came after `fit`.
    """
    is_on_later_rows = state["kind"] == "test" and state.get("period")
    if not is_on_later_rows:
        return state
    return state | {"notes": (*state["notes"], _MAY_BE_TOO_LOW)}


def _pretrained_encoder(state: State) -> State:
    """Keep an encoder from adding a prompt or reading on in long texts, as its prior expects."""
    state = state | {"prompt": None, "long_texts": "cut"}
    if "weights_" not in state:  # it was not fitted
        return state
    untuned = {"is_tuned_": False, "tuning_gain_": float("nan"), "tuned_layers_": {}}
    return state | untuned | {"prompt_": None, "_tuned_scale": 0.0, "_tuning_digest": ""}


def _table_encoder(state: State) -> State:
    """It knew no calendars, codes or typos, and did not read the column of `order_by`."""
    if "numeric_" not in state:  # it was not fitted
        return state
    return state | {"calendars_": {}, "clock_": None, "codes_": [], "with_typos_": []}


UPGRADES = {
    "certificate": _certificate,
    "estimator": _estimator,
    "grouped": _grouped,
    "pretrained_encoder": _pretrained_encoder,
    "prior": _prior,
    "table_encoder": _table_encoder,
}
