"""Displays of certificates."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from skmeta._certificates.by_bound import under_bound
from skmeta._certificates.record import Certificate
from skmeta._certificates.wording import TERM_NAMES, at_most, terms_of
from skmeta._compose.walk import walk
from skmeta._estimators.functions import certify
from skmeta._estimators.task import BaseTaskModel
from skmeta._estimators.unwrap import unwrap
from skmeta._grouped.base import BaseGrouped
from skmeta.bounds import Bound
from skmeta.bounds._names import NAMED_BOUNDS, check_bound
from skmeta.plot._display import Display, label_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BASELINE = "best constant answer"


class _TermBars(Display):
    def __init__(self, certificates: Mapping[str, Certificate]) -> None:
        self.certificates = certificates

    def _size(self) -> tuple[float, float]:
        return 7.5, 1.3 + 0.35 * len(self.certificates)

    def _draw(self, ax: "Axes") -> None:
        certificates = list(self.certificates.values())
        terms, ends = [terms_of(c) for c in certificates], np.zeros(len(certificates))
        largest = np.array([c.largest for c in certificates])
        for field, name in TERM_NAMES.items():
            widths = np.clip([parts[field] for parts in terms], 0, largest - ends)
            ax.barh(range(len(ends)), widths, left=ends, label=name)
            ends = ends + widths
        baselines = np.array([c.baseline for c in certificates], dtype=float)
        ax.plot(
            baselines, range(len(ends)), "k|", markersize=18, markeredgewidth=2, label=_BASELINE
        )
        # A label must clear the mark of a constant answer that is only just beaten.
        widest = np.nanmax([*ends, *baselines]) or 1
        starts = np.where(baselines < ends + 0.1 * widest, np.fmax(ends, baselines), ends)
        for row, (certificate, start) in enumerate(zip(certificates, starts, strict=True)):
            text = _verdict(certificate)
            ax.annotate(text, (start, row), (4, 0), textcoords="offset points", va="center")
        label_rows(ax, self.certificates)
        losses = ", ".join(dict.fromkeys(c.loss for c in certificates))
        ax.set_xlabel(f"bound on the {losses}", parse_math=False)
        longest = max(len(_verdict(c)) for c in certificates)
        ax.set_xlim(0, widest * (1.05 + longest / 55))
        ax.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))


def _verdict(certificate: Certificate) -> str:
    if certificate.is_vacuous:
        return "vacuous"
    beaten = certificate.baseline is not None and not certificate.beats_baseline
    return at_most(certificate) + ", no better than a constant" * beaten


class CertificateDisplay(_TermBars):
    """Certificates, each split into the terms that make it.

    Parameters
    ----------
    certificates : dict of str to Certificate
        One bar each.

    Examples
    --------
    >>> from skmeta import PACBayesMetaClassifier
    >>> from skmeta.datasets import make_linear_tasks
    >>> from skmeta.plot import CertificateDisplay
    >>> meta = PACBayesMetaClassifier(certificate_bound="kl", adapt_layers="last", max_iter=20)
    >>> meta = meta.fit(make_linear_tasks(20))
    >>> list(CertificateDisplay.from_estimator(meta).certificates)
    ['KLBound()', 'hold-out']
    """

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: "Axes | None" = None) -> Self:
        """Draw the certificates of a meta-learner, an adapted model or a grouped estimator."""
        last = walk(estimator)[0].model
        if isinstance(last, BaseTaskModel | BaseGrouped):
            return cls.from_certificate(last.certificate_, ax=ax)
        meta = unwrap(estimator).model
        found = [meta.certificate_, meta.holdout_certificate_]
        return cls({_label(c): c for c in found if c is not None}).plot(ax)

    @classmethod
    def from_certificate(cls, certificate: Certificate, *, ax: "Axes | None" = None) -> Self:
        """Draw one certificate on `ax`, or on a new figure."""
        return cls({_label(certificate): certificate}).plot(ax)


def _label(certificate: Certificate) -> str:
    names = {"holdout": "hold-out", "task": "this task", "test": "test rows"}
    return names.get(certificate.kind, certificate.formula)


class BoundComparisonDisplay(_TermBars):
    """Many bounds on the same measured terms, smallest first.

    Each bar holds for a bound that was chosen beforehand. The smallest, picked from
    the picture, is not a certificate.

    Parameters
    ----------
    certificates : dict of str to Certificate
        One bar each.

    Examples
    --------
    >>> from skmeta import PACBayesMetaClassifier
    >>> from skmeta.datasets import make_linear_tasks
    >>> from skmeta.plot import BoundComparisonDisplay
    >>> meta = PACBayesMetaClassifier(adapt_layers="last", max_iter=20).fit(make_linear_tasks(20))
    >>> len(BoundComparisonDisplay.from_estimator(meta).certificates)
    13
    """

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        tasks: Any = None,
        *,
        bounds: Sequence[Bound | str] | None = None,
        ax: "Axes | None" = None,
    ) -> Self:
        """Compare `bounds` (by default all named ones) on fresh `tasks`, or the held-out ones."""
        unwrapped = unwrap(estimator)
        measured = unwrapped.model.certificate_ if tasks is None else certify(estimator, tasks)
        strategies = map(check_bound, NAMED_BOUNDS if bounds is None else bounds)
        chosen = [unwrapped.engine.defaults.bound(each, each) for each in strategies]
        return cls.from_certificate(measured, bounds=chosen, ax=ax)

    @classmethod
    def from_certificate(
        cls,
        certificate: Certificate,
        *,
        bounds: Sequence[Bound | str] | None = None,
        ax: "Axes | None" = None,
    ) -> Self:
        """Compare `bounds` (by default all named ones) on the terms of a certificate."""
        if certificate.kind != "bound" or certificate.reason or not certificate.sizes:
            raise ValueError(
                'This takes the measured terms of a method="bound" certificate, and not a '
                "prior's. Pass fresh tasks to from_estimator."
            )
        strategies = map(check_bound, NAMED_BOUNDS if bounds is None else bounds)
        results = [under_bound(certificate, bound) for bound in strategies]
        return cls({c.formula: c for c in sorted(results, key=_unclipped)}).plot(ax)


def _unclipped(certificate: Certificate) -> float:
    total = sum(terms_of(certificate).values())
    return total if math.isfinite(total) and certificate.reason is None else math.inf


class SupportCurveDisplay(Display):
    """The error and its certificates against the number of rows adapted on.

    Parameters
    ----------
    n_support : sequence of int
        The numbers of rows.
    holdout, bound : sequence of Certificate
        For each of them, the certificates by the two methods.

    Examples
    --------
    >>> from skmeta import PACBayesMetaClassifier
    >>> from skmeta.datasets import make_linear_tasks
    >>> from skmeta.plot import SupportCurveDisplay
    >>> tasks = make_linear_tasks(20)
    >>> meta = PACBayesMetaClassifier(adapt_layers="last", max_iter=20).fit(tasks[:10])
    >>> SupportCurveDisplay.from_estimator(meta, tasks[10:], [5, 20]).n_support
    [5, 20]
    """

    def __init__(
        self, n_support: Sequence[int], holdout: Sequence[Certificate], bound: Sequence[Certificate]
    ) -> None:
        self.n_support = n_support
        self.holdout = holdout
        self.bound = bound

    @classmethod
    def from_estimator(
        cls, estimator: Any, tasks: Any, n_support: Sequence[int], *, ax: "Axes | None" = None
    ) -> Self:
        """Adapt to fresh `tasks` on each number of rows in `n_support`, and draw the results."""
        sizes = sorted(n_support)
        holdout, bound = (
            [certify(estimator, tasks, method=method, n_support=size) for size in sizes]
            for method in ("holdout", "bound")
        )
        return cls(sizes, holdout, bound).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        curves = {
            f"certificate from {self.bound[0].formula}": [c.value for c in self.bound],
            "hold-out certificate": [c.value for c in self.holdout],
            "measured error": [c.empirical_error for c in self.holdout],
        }
        for label, values in curves.items():
            ax.plot(self.n_support, np.array(values, dtype=float), "o-", label=label)
        baselines = np.array([c.baseline for c in self.holdout], dtype=float)
        ax.plot(self.n_support, baselines, "k:", label=_BASELINE)
        ax.set(xlabel="rows of the new task", xscale="log", ylim=(0, None))
        ax.set_ylabel(self.holdout[0].loss, parse_math=False)
        ax.set_xticks(self.n_support, map(str, self.n_support))
        ax.minorticks_off()
        for text in ax.legend(frameon=False).get_texts():
            text.set_parse_math(False)
