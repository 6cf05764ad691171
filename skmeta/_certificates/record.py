"""`Certificate`, and the functions that bring one to its final state.

A certificate never changes, so each step makes a new one. It starts *blank*, from `Claim.blank`,
and is *measured* once `Evidence.recorded` has filled in the losses. It ends either `concluded`,
with a value, or `voided`, with the reason why it has none.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skmeta._certificates.facts import CertificateFacts
from skmeta._certificates.wording import as_html, as_text, describe, why_vacuous
from skmeta._runtime.warn import warn
from skmeta._saving.versioned import Versioned

# Every value is raised by this, which is more than float64 loses in any of the formulas.
_ROUNDING = 1e-12

# Why a learner that drifts has no PAC-Bayes certificate, and none of a quantile.
ROWS_DEPEND = (
    "the prior has learned that tasks drift over time, so their rows are not the independent draws "
    'that this certificate needs. Call certify with method="holdout" and with split="ordered" or '
    '"prequential", or certify on later rows.'
)


@dataclass(frozen=True, kw_only=True, repr=False)
class Certificate(CertificateFacts, Versioned):
    """An upper bound on an error rate or another loss, with the terms that made it.

    Print a certificate to read in plain words what it promises. Estimators make certificates, so
    you never need to construct one.

    Attributes
    ----------
    value : float
        The bound, in the loss's own units. It is at most `largest`.
    delta : float
        The bound is wrong with at most this probability.
    kind : {"bound", "holdout", "task", "test"}
        "bound" and "holdout" cover new tasks. "task" and "test" cover one adapted model, or a
        grouped model's known tasks. "bound" and "task" come from a PAC-Bayes bound, and the other
        two from the losses of `predict` on unseen rows.
    formula : str
        The name of the formula that turned the measurements into `value`.
    n_classes : int
        Number of classes; 0 for a regressor.
    n_tasks : int
        Number of tasks that were measured.
    n_support : (int, int)
        The fewest and the most rows that a task was adapted on.
    empirical_error, monte_carlo_term, task_term, environment_term : float or None
        The measured loss, and then the allowances for chance: for drawing the weights at random,
        for having few rows, and for having few tasks. The four add up to the bound before it is
        clipped at `largest`. `empirical_error` is None if nothing was measured, and the allowances
        are None where they do not apply, as when there is a `reason`.
    risks, kls, sizes, n_draws : tuple
        Each has one entry per task: the task's contribution to the measured loss, its KL in nats,
        its number of measured rows, and its number of independent draws of the weights. `kls` is
        empty in a certificate of `predict`, and `n_draws` is empty if the loss was computed
        exactly. All four are empty in the certificates of a `MetaPrior`.
    hyper_kl : float
        The hyper-KL in nats, which allows for having learned the prior on the measured tasks.
    delta_shares : tuple of (str, float)
        The events that could make the bound wrong, with probabilities that add up to `delta`.
    reason : str or None
        Why nothing could be certified, if that is so.
    conditions : tuple of str
        Conditions that a new task must meet to be covered, such as "with more than 10 rows".
    notes : tuple of str
        What was left out, and what had to be assumed about this data in particular.
    n_candidates : int
        The number of settings that a search compared on the measured data. They share `delta`
        equally.
    loss : str
        The name of what is bounded, such as "error".
    largest : float
        The loss's largest value. For a regressor's mean error, that is the cap.
    baseline : float or None
        The same loss on the measured rows, for the best answer that ignores X. It is a
        measurement, not a bound.
    baseline_answer : str or None
        The constant answer that gave `baseline`.
    split : {"random", "ordered", "prequential"}
        How each task's support rows were chosen.
    quantile : float or None
        The fraction of new tasks on which the bound holds. If it is None, the bound is on the
        average over tasks.
    suspects : tuple of int
        The indices in `risks` of the tasks that training may have seen. They count against the
        model, and never for it.
    row_error : float or None
        The measured loss over all rows. In the bound, each task counts once instead.
    period : str or None
        The first and the last time that was measured, if rows had times.
    by_rows_known : tuple of (int, float)
        With ``split="prequential"``, the measured loss after adapting on 0 earlier rows, 1, 2 to 3,
        4 to 7 and so on.
    threshold, precision, recall : float or None
        `certify_threshold` sets these to the threshold that it found, if any, and to the precision
        and recall that it certified. `value` is then 1 minus the precision. If you asked only for a
        recall, `value` is 1 minus the recall.
    mean_size : float or None
        `certify_coverage` sets this to the measured mean number of classes in a set, or to the mean
        width of an interval. `value` then bounds the share of rows whose true answer lies outside.

    Examples
    --------
    >>> from skmeta import PACBayesClassifier
    >>> from skmeta.datasets import make_linear_tasks
    >>> X, y = make_linear_tasks(1, 400, random_state=0)[0]
    >>> certificate = PACBayesClassifier(random_state=0).fit(X, y).certificate_
    >>> certificate.value < 0.3, certificate.delta, certificate.is_vacuous
    (True, 0.05, False)
    """

    _saved_as: ClassVar[str] = "certificate"

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        return f"Certificate(value={self.value!r}, delta={self.delta!r}, kind={self.kind!r})"

    def __str__(self) -> str:
        return as_text(describe(self))

    def _repr_html_(self) -> str:
        return as_html(describe(self))


class AddedTerms(NamedTuple):
    """What a bound adds to the measured loss, by cause, on the scale of [0, 1]."""

    monte_carlo: float = 0.0  # for estimating the loss from random draws of the weights
    task: float = 0.0  # for having few rows of each task
    environment: float = 0.0  # for having few tasks


def round_up(value: float) -> float:
    """Return a computed bound as a certificate states it: on the safe side, and at most 1."""
    if value + _ROUNDING < 1:
        return float(value) + _ROUNDING
    return 1.0  # NaN ends here too, and so counts as no bound at all


def delta_per_candidate(blank: Certificate) -> float:
    """Return the delta that a formula may use: one candidate's share.

    A search keeps the candidate that looks best on the measured data. With an equal share of delta
    each, the certificates of all candidates hold together, and so the winner's does.
    """
    return blank.delta / blank.n_candidates


def all_delta_shares(blank: Certificate, events: dict[str, float]) -> tuple[tuple[str, float], ...]:
    """Complete the `events`, which share `delta_per_candidate(blank)`, to the whole of delta."""
    if blank.n_candidates > 1:
        events = events | {
            "the search's other candidates": blank.delta - delta_per_candidate(blank)
        }
    return tuple(events.items())


def concluded(
    measured: Certificate, value: float, events: dict[str, float], terms: ArrayLike, **fields: Any
) -> Certificate:
    """Return the measured certificate with a promise, in the loss's own units.

    Parameters
    ----------
    measured : Certificate
        What was asked, and what was measured.
    value : float
        The bound on the loss, on the scale of [0, 1].
    events : dict of str to float
        Each event that would make the bound wrong, and its chance. The chances add up to
        `delta_per_candidate(measured)`.
    terms : AddedTerms, or three numbers in its order
        How the gap between the measured loss and `value` divides.
    **fields
        Further fields of the certificate, which are stored as they are.
    """
    monte_carlo_term, task_term, environment_term = np.multiply(measured.largest, terms).tolist()
    # `dataclasses.replace` takes several times as long, which shows when thousands of tasks adapt.
    certificate = object.__new__(Certificate)
    vars(certificate).update(
        vars(measured),
        value=measured.largest * round_up(float(value)),
        delta_shares=all_delta_shares(measured, events),
        monte_carlo_term=monte_carlo_term,
        task_term=task_term,
        environment_term=environment_term,
        **fields,
    )
    return certificate


def voided(certificate: Certificate, reason: str) -> Certificate:
    """Return the same measurements with no promise, and with the `reason` for that."""
    return replace(
        certificate,
        value=certificate.largest,
        reason=reason,
        monte_carlo_term=None,
        task_term=None,
        environment_term=None,
        delta_shares=(("unspent", certificate.delta),),
        conditions=(),
        notes=(),
    )


def without_single_tasks(certificate: Certificate) -> Certificate:
    """Return the same promise with no figure for any one task, so that it can be shared."""
    sizes = certificate.sizes
    return replace(
        certificate,
        risks=(),
        kls=(),
        sizes=(),
        n_draws=(),
        suspects=(),
        _size_range=(min(sizes), max(sizes)) if sizes else None,
    )


def noted(certificate: Certificate, notes: tuple[str, ...]) -> Certificate:
    """Return the certificate with further `notes`, which are printed after those that it has."""
    if not notes:
        return certificate
    return replace(certificate, notes=certificate.notes + notes)


class VacuousCertificateWarning(UserWarning):
    """`fit` gave a model, but its `certificate_` promises nothing.

    Examples
    --------
    If you will certify on fresh tasks anyway, you can silence the warning:

    >>> import warnings
    >>> from skmeta import VacuousCertificateWarning
    >>> warnings.simplefilter("ignore", VacuousCertificateWarning)
    """


def warn_if_vacuous(certificate: Certificate) -> None:
    if certificate.is_vacuous:
        message = f"certificate_ is vacuous: {why_vacuous(certificate)}"
        warn(message, VacuousCertificateWarning)
