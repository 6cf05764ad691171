"""From states of format 3 to states of format 4."""

from dataclasses import replace

from skmeta._certificates.by_bound import name_of
from skmeta._certificates.record import voided
from skmeta._runtime.versioned import State

_NOT_KEPT = (
    "this was saved by a release that kept no such certificate. Call certify on fresh tasks."
)


def upgraded(state: State) -> State:
    """A meta-learner now also has the certificate by the bound that it was trained on."""
    if "bound_" not in state:
        return state
    certificate, formula = state["certificate_"], name_of(state["bound_"])
    if certificate.formula != formula:
        certificate = voided(replace(certificate, formula=formula), _NOT_KEPT)
    return state | {"training_bound_certificate_": certificate}
