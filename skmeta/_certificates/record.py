"""The record of a certificate."""

import html
from dataclasses import dataclass, replace
from typing import Any

from skmeta._certificates.fields import CertificateFields
from skmeta._certificates.wording import describe
from skmeta._versioned import State, Versioned

_UNCHECKED = (
    "This was made by a release that did not check single rows against the training tasks, and "
    "did not record which tasks it left out. Certify again to have both done."
)
_ROUNDING = 1e-12  # more than float64 loses in any of the formulas


@dataclass(frozen=True, kw_only=True, repr=False)
class Certificate(Versioned, CertificateFields):
    """An upper bound on an error rate, with the terms that made it.

    Print it to read in plain words what it promises. Estimators make certificates;
    there is no need to construct one.

    Attributes
    ----------
    value : float
        The bound, at most 1.
    delta : float
        The bound is wrong with at most this probability.
    kind : {"bound", "holdout", "task", "test"}
        "bound" and "holdout" speak of the average error on new tasks, "task" and "test"
        of one adapted model.
    formula : str
        What turned the measurements into `value`.
    n_classes : int
        Number of classes.
    n_tasks : int
        Number of tasks that were measured.
    n_support : (int, int)
        The fewest and the most rows that a task was adapted on.
    empirical_error, monte_carlo_term, task_term, environment_term : float or None
        The measured error, then the prices of drawing weights, of having few rows, and
        of having few tasks. They add up to the bound before it is clipped at 1. They are
        None if nothing was measured.
    risks, kls, sizes, n_draws : tuple
        For each task: the measured error, the KL in nats, and the rows and the independent
        weight draws behind the error. Certificates of `predict` have no KLs and no draws.
    hyper_kl : float
        The price in nats of having learned the prior on the measured tasks.
    delta_shares : tuple of (str, float)
        The events that could make the bound wrong, with probabilities that add up to `delta`.
    reason : str or None
        Why nothing could be certified, if nothing was measured.
    tighter_bound : str or None
        A strategy that might have certified a smaller number from these tasks.
    conditions : tuple of str
        What narrows the new tasks that it speaks of, such as "with more than 10 rows".
    notes : tuple of str
        What was left out, and what had to be assumed about this data in particular.
    n_candidates : int
        The settings that a search compared on the measured data. They share `delta` equally.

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
            "tighter_bound": "KLBound()" if could_be_tighter else None,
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
    blank: Certificate, value: float, events: dict[str, float], **measured: Any
) -> Certificate:
    """Fill in `blank`. The `events` share `spendable(blank)`. Terms that are not given are 0."""
    if blank.n_candidates > 1:
        events = events | {"the search's other candidates": blank.delta - spendable(blank)}
    terms = dict.fromkeys(("monte_carlo_term", "task_term", "environment_term"), 0.0)
    measured = terms | measured
    return replace(blank, value=round_up(value), delta_shares=tuple(events.items()), **measured)


def voided(certificate: Certificate, reason: str) -> Certificate:
    """The same certificate with no promise and no measurements, and the `reason` for that."""
    kept = (
        "delta",
        "kind",
        "formula",
        "n_classes",
        "n_tasks",
        "n_support",
        "hyper_kl",
        "n_candidates",
    )
    return Certificate(
        value=1.0,
        delta_shares=(("unspent", certificate.delta),),
        reason=reason,
        **{name: getattr(certificate, name) for name in kept},
    )
