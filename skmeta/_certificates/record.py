"""The record of a certificate."""

import html
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from skmeta._certificates.facts import CertificateFacts
from skmeta._certificates.wording import TERM_NAMES, describe, why_vacuous
from skmeta._runtime.warn import warn
from skmeta._saving.versioned import Versioned

_ROUNDING = 1e-12  # more than float64 loses in any of the formulas


@dataclass(frozen=True, kw_only=True, repr=False)
class Certificate(CertificateFacts, Versioned):
    """An upper bound on an error rate or another loss, with the terms that made it.

    Print it to read in plain words what it promises. Estimators make certificates;
    there is no need to construct one.

    Attributes
    ----------
    value : float
        The bound, in the loss's own units. It is at most `largest`.
    delta : float
        The bound is wrong with at most this probability.
    kind : {"bound", "holdout", "task", "test"}
        "bound" and "holdout" speak of the average over new tasks, "task" and "test" of one adapted
        model, or of a grouped model's known tasks.
    formula : str
        What turned the measurements into `value`.
    n_classes : int
        Number of classes; 0 for a regressor.
    n_tasks : int
        Number of tasks that were measured.
    n_support : (int, int)
        The fewest and the most rows that a task was adapted on.
    empirical_error, monte_carlo_term, task_term, environment_term : float or None
        The measured error, then the prices of drawing weights, of having few rows, and
        of having few tasks. They add up to the bound before it is clipped. The error is
        None if nothing was measured, and the prices are None if the proof does not apply.
    risks, kls, sizes, n_draws : tuple
        For each task: its part in the measured loss, the KL in nats, and the rows and the
        independent weight draws behind it. Certificates of `predict` have no KLs, and no
        exact measurement has draws. Those of a `MetaPrior` have none of the four.
    hyper_kl : float
        The price in nats of having learned the prior on the measured tasks.
    delta_shares : tuple of (str, float)
        The events that could make the bound wrong, with probabilities that add up to `delta`.
    reason : str or None
        Why nothing could be certified, if that is so.
    conditions : tuple of str
        What narrows the new tasks that it speaks of, such as "with more than 10 rows".
    notes : tuple of str
        What was left out, and what had to be assumed about this data in particular.
    n_candidates : int
        The settings that a search compared on the measured data. They share `delta` equally.
    loss : str
        The name of what is bounded, such as "error".
    largest : float
        The loss's largest value. For a regressor's mean error, that is the cap.
    baseline : float or None
        The same loss on the measured rows, for the best answer that ignores X. It is a
        measurement, not a bound.
    baseline_answer : str or None
        That answer.
    split : {"random", "ordered", "prequential"}
        How each task's rows to adapt on were chosen.
    quantile : float or None
        The part of new tasks on which the bound holds. None is a bound on their average.
    suspects : tuple of int
        The places among `risks` of the tasks that may have been seen, and so only count against.
    row_error : float or None
        The measured loss over all rows. In the bound, each task counts once instead.
    period : str or None
        The first and the last time that was measured, if rows had times.
    by_rows_known : tuple of (int, float)
        For "prequential": the measured loss with 0 earlier rows, 1, 2 to 3, 4 to 7 and so on.
    threshold, precision, recall : float or None
        From `certify_threshold`: the threshold if one passed, and what is certified of it. `value`
        is then 1 minus the precision, or if none was asked for, 1 minus the recall.
    mean_size : float or None
        From `certify_coverage`: the measured mean number of classes in a set, or an interval's
        mean width. `value` is then the share of rows that fall outside.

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
        return "\n".join(describe(self, width=88))

    def _repr_html_(self) -> str:
        headline, *details = (html.escape(line) for line in describe(self, width=None))
        items = "".join(f"<li>{line.strip()}</li>" for line in details)
        return f"<div><strong>{headline}</strong><ul>{items}</ul></div>"


def round_up(value: float) -> float:
    """A computed bound as a certificate states it. NaN counts as no bound at all."""
    return float(value) + _ROUNDING if value + _ROUNDING < 1 else 1.0


def spendable(blank: Certificate) -> float:
    """The delta that the formula may use."""
    return blank.delta / blank.n_candidates


def concluded(
    measured: Certificate, value: float, events: dict[str, float], terms: ArrayLike, **others: Any
) -> Certificate:
    """With a `value` in [0, 1], and its `terms` for random weights, few rows and few tasks.

    The `events` share `spendable(measured)`.
    """
    if measured.n_candidates > 1:
        events = events | {"the search's other candidates": measured.delta - spendable(measured)}
    # `replace` takes several times as long, which shows when thousands of tasks adapt.
    unit, certificate = measured.largest, object.__new__(Certificate)
    prices = zip(list(TERM_NAMES)[1:], np.multiply(unit, terms).tolist(), strict=True)
    others |= {"value": unit * round_up(float(value)), "delta_shares": tuple(events.items())}
    vars(certificate).update(vars(measured), **dict(prices), **others)
    return certificate


def voided(certificate: Certificate, reason: str) -> Certificate:
    """The same measurements with no promise, and the `reason` for that."""
    prices = dict.fromkeys(list(TERM_NAMES)[1:])
    unspent = (("unspent", certificate.delta),)
    promise = {"value": certificate.largest, "delta_shares": unspent, "conditions": (), "notes": ()}
    return replace(certificate, reason=reason, **prices | promise)  # type: ignore[arg-type]


def without_single_tasks(certificate: Certificate) -> Certificate:
    """The same promise, with no figure for any one of the measured tasks. It may be shared."""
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
    return replace(certificate, notes=certificate.notes + notes) if notes else certificate


class VacuousCertificateWarning(UserWarning):
    """`fit` gave a model, but its `certificate_` promises nothing.

    Examples
    --------
    If you certify on fresh tasks anyway:

    >>> import warnings
    >>> from skmeta import VacuousCertificateWarning
    >>> warnings.simplefilter("ignore", VacuousCertificateWarning)
    """


def warn_if_vacuous(certificate: Certificate) -> None:
    if certificate.is_vacuous:
        message = f"certificate_ is vacuous: {why_vacuous(certificate)}"
        warn(message, VacuousCertificateWarning)
