"""Upgrades from states of format 3 to states of format 4."""

from dataclasses import replace

from skmeta._saving.format_3_learners import upgraded_record
from skmeta._saving.records import State, map_records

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
    return {"format_version": 3} | _with_upgraded_records(state)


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
    "pretrained_encoder": _pretrained_encoder,
    "prior": _prior,
}
