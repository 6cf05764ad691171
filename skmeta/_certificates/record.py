"""The record of a certificate."""

import html
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skmeta._certificates.fields import CertificateFields
from skmeta._certificates.wording import describe, why_vacuous
from skmeta._runtime.versioned import State, Versioned

_UNCHECKED = (
    "This was made by a release that did not check single rows against the training tasks, and "
    "did not record which tasks it left out. Certify again to have both done."
)
_ROUNDING = 1e-12  # more than float64 loses in any of the formulas


@dataclass(frozen=True, kw_only=True, repr=False)
class Certificate(Versioned, CertificateFields):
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
        "bound" and "holdout" speak of the average error on new tasks, "task" and "test"
        of one adapted model.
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
        exact measurement has draws.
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
    split : {"random", "ordered"}
        How each task's rows to adapt on were chosen.
    quantile : float or None
        The part of new tasks on which the bound holds. None is a bound on their average.
    suspects : tuple of int
        The places among `risks` of the tasks that may have been seen, and so only count against.
    row_error : float or None
        The measured loss over all rows. In the bound, each task counts once instead.
    period : str or None
        The first and the last time that was measured, if rows had times.

    Examples
    --------
    >>> from skmeta import PACBayesClassifier
    >>> from skmeta.datasets import make_linear_tasks
    >>> X, y = make_linear_tasks(1, 400, random_state=0)[0]
    >>> certificate = PACBayesClassifier(random_state=0).fit(X, y).certificate_
    >>> certificate.value < 0.3, certificate.delta, certificate.is_vacuous
    (True, 0.05, False)
    """

    def _attributes(self, state: State, version: int) -> State:
        if version > 1:
            return state
        could_be_tighter = state["kind"] == "bound" and not state["formula"].startswith("KLBound")
        return state | {
            "_tighter_bound": "KLBound()" if could_be_tighter else None,
            "notes": (_UNCHECKED,),
        }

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
    blank: Certificate,
    value: float | np.floating,
    events: dict[str, float],
    *,
    risks: ArrayLike,
    empirical_error: float,
    monte_carlo_term: float = 0.0,
    task_term: float | np.floating = 0.0,
    environment_term: float | np.floating = 0.0,
    **others: Any,
) -> Certificate:
    """Fill in `blank`, from losses in [0, 1]. The `events` share `spendable(blank)`."""
    if blank.n_candidates > 1:
        events = events | {"the search's other candidates": blank.delta - spendable(blank)}
    # `replace` takes several times as long, which shows when thousands of tasks adapt.
    unit, certificate = blank.largest, object.__new__(Certificate)
    vars(certificate).update(
        vars(blank),
        value=unit * round_up(float(value)),
        delta_shares=tuple(events.items()),
        risks=tuple((unit * np.asarray(risks)).tolist()),
        empirical_error=unit * empirical_error,
        monte_carlo_term=unit * monte_carlo_term,
        task_term=unit * float(task_term),
        environment_term=unit * float(environment_term),
        **others,
    )
    return certificate


def voided(certificate: Certificate, reason: str, *, keep_terms: bool = True) -> Certificate:
    """The same certificate with no promise, and the `reason` for that."""
    kept = ["delta", "kind", "formula", "n_classes", "n_tasks", "n_support", "hyper_kl"]
    kept += ["n_candidates", "loss", "largest", "_proviso", "split", "quantile", "_prior_is_fixed"]
    if keep_terms:
        kept += [
            "empirical_error",
            "risks",
            "kls",
            "sizes",
            "n_draws",
            "baseline",
            "baseline_answer",
        ]
    return Certificate(
        value=certificate.largest,
        delta_shares=(("unspent", certificate.delta),),
        reason=reason,
        **{name: getattr(certificate, name) for name in kept},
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


def warn_if_vacuous(certificate: Certificate, stacklevel: int = 3) -> None:
    if certificate.is_vacuous:
        message = f"certificate_ is vacuous: {why_vacuous(certificate)}"
        warnings.warn(message, VacuousCertificateWarning, stacklevel)
