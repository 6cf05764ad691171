"""Displays of certificates: what each is made of, and how it changes with the bound or the rows.

The numbers all come from `Certificate` records, so a picture shows nothing that was not certified
in the usual way. Two displays draw stacked bars, through `_TermBars`, and one draws curves.
"""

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
from skmeta.plot._display import BASELINE_LABEL, Display, height_of_bars, label_rows, legend_above

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LABELS_BY_KIND = {"holdout": "hold-out", "task": "this task", "test": "test rows"}
# These are in units of the longest bar. A baseline's mark so near a bar's end would hit its text.
_NEAR_THE_END = 0.1
_CHARACTERS_PER_BAR = 55


class _TermBars(Display):
    """A bar for each certificate, stacked from its terms, with a mark at its baseline."""

    def __init__(self, certificates: Mapping[str, Certificate]) -> None:
        self.certificates = certificates

    def _figure_size(self) -> tuple[float, float]:
        return 7.5, height_of_bars(len(self.certificates), margin=1.3)

    def _draw(self, ax: "Axes") -> None:
        certificates = list(self.certificates.values())
        ends = _draw_terms(ax, certificates)
        baselines = _baselines(certificates)
        rows = range(len(certificates))
        ax.plot(baselines, rows, "k|", markersize=18, markeredgewidth=2, label=BASELINE_LABEL)

        # A verdict stands after its bar, or after the mark of a baseline that is only just beaten.
        longest_bar = np.nanmax([*ends, *baselines]) or 1
        is_in_the_way = baselines < ends + _NEAR_THE_END * longest_bar
        starts = np.where(is_in_the_way, np.fmax(ends, baselines), ends)
        verdicts = [_verdict(certificate) for certificate in certificates]
        for row, verdict, start in zip(rows, verdicts, starts, strict=True):
            ax.annotate(
                verdict, xy=(start, row), xytext=(4, 0), textcoords="offset points", va="center"
            )
        room_for_verdicts = max(map(len, verdicts)) / _CHARACTERS_PER_BAR
        ax.set_xlim(0, longest_bar * (1.05 + room_for_verdicts))

        label_rows(ax, self.certificates)
        losses = ", ".join(dict.fromkeys(certificate.loss for certificate in certificates))
        ax.set_xlabel(f"bound on the {losses}", parse_math=False)
        legend_above(ax, n_columns=3)


def _draw_terms(ax: "Axes", certificates: list[Certificate]) -> np.ndarray:
    """Stack each certificate's terms, up to the largest possible loss. Return the bars' ends."""
    all_terms = [terms_of(certificate) for certificate in certificates]
    largest_losses = np.array([certificate.largest for certificate in certificates])
    ends = np.zeros(len(certificates))
    for field, label in TERM_NAMES.items():
        widths = np.clip([terms[field] for terms in all_terms], 0, largest_losses - ends)
        ax.barh(range(len(certificates)), widths, left=ends, label=label)
        ends = ends + widths
    return ends


def _baselines(certificates: Sequence[Certificate]) -> np.ndarray:
    """The losses of the best constant answers. A missing one is NaN, which is not drawn."""
    return np.array([certificate.baseline for certificate in certificates], dtype=float)


def _verdict(certificate: Certificate) -> str:
    if certificate.is_vacuous:
        return "vacuous"
    if certificate.baseline is not None and not certificate.beats_baseline:
        return f"{at_most(certificate)}, no better than a constant"
    return at_most(certificate)


class CertificateDisplay(_TermBars):
    """Certificates as bars, each split into the measured loss and the allowances for chance.

    Parameters
    ----------
    certificates : dict of str to Certificate
        The certificates by the names to show. Each gets one bar.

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
        model = walk(estimator)[0].model
        if isinstance(model, BaseTaskModel | BaseGrouped):
            return cls.from_certificate(model.certificate_, ax=ax)
        meta = unwrap(estimator).model
        certificates = {
            _label(certificate): certificate
            for certificate in (meta.certificate_, meta.holdout_certificate_)
            if certificate is not None
        }
        return cls(certificates).plot(ax)

    @classmethod
    def from_certificate(cls, certificate: Certificate, *, ax: "Axes | None" = None) -> Self:
        """Draw one certificate on `ax`, or on a new figure."""
        return cls({_label(certificate): certificate}).plot(ax)


def _label(certificate: Certificate) -> str:
    return _LABELS_BY_KIND.get(certificate.kind, certificate.formula)


class BoundComparisonDisplay(_TermBars):
    """The values that several PAC-Bayes bounds give for the same measurements, smallest first.

    A bar is a valid certificate only if you chose its bound beforehand. If you pick the smallest
    bar from the picture, its value is not a certificate.

    Parameters
    ----------
    certificates : dict of str to Certificate
        The certificates by the names to show. Each gets one bar.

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
        """Compare `bounds` on fresh `tasks`, or without `tasks` on the held-out tasks.

        By default, `bounds` are all the bounds that can be named by a string.
        """
        unwrapped = unwrap(estimator)
        measured = unwrapped.model.certificate_ if tasks is None else certify(estimator, tasks)
        # A betting bound that leaves its stake open gets the one that `certify` would use.
        defaults = unwrapped.engine.defaults
        completed = [defaults.bound(bound, bound) for bound in _checked(bounds)]
        return cls.from_certificate(measured, bounds=completed, ax=ax)

    @classmethod
    def from_certificate(
        cls,
        certificate: Certificate,
        *,
        bounds: Sequence[Bound | str] | None = None,
        ax: "Axes | None" = None,
    ) -> Self:
        """Compare `bounds` on the measurements of a certificate from ``method="bound"``.

        By default, `bounds` are all the bounds that can be named by a string.
        """
        if certificate.kind != "bound" or certificate.reason or not certificate.sizes:
            raise ValueError(
                "BoundComparisonDisplay needs the measurements behind a certificate from "
                'method="bound", and this certificate has none. A prior does not keep them. Pass '
                "fresh tasks, as in BoundComparisonDisplay.from_estimator(estimator, tasks)."
            )
        results = [under_bound(certificate, bound) for bound in _checked(bounds)]
        results.sort(key=_unclipped)
        return cls({result.formula: result for result in results}).plot(ax)


def _checked(bounds: Sequence[Bound | str] | None) -> list[Bound]:
    return [check_bound(bound) for bound in (NAMED_BOUNDS if bounds is None else bounds)]


def _unclipped(certificate: Certificate) -> float:
    """The sum of the terms, which also ranks vacuous bounds. One that does not apply comes last."""
    total = sum(terms_of(certificate).values())
    return total if math.isfinite(total) and certificate.reason is None else math.inf


class SupportCurveDisplay(Display):
    """The measured error and its certificates, against the number of support rows.

    Parameters
    ----------
    n_support : sequence of int
        The numbers of rows that each task was adapted on.
    holdout, bound : sequence of Certificate
        For each number of rows, the certificate from ``method="holdout"``, and the one from
        ``method="bound"``.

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
        holdout = [certify(estimator, tasks, method="holdout", n_support=size) for size in sizes]
        bound = [certify(estimator, tasks, method="bound", n_support=size) for size in sizes]
        return cls(sizes, holdout, bound).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        curves = {
            f"certificate from {self.bound[0].formula}": [point.value for point in self.bound],
            "hold-out certificate": [point.value for point in self.holdout],
            "measured error": [point.empirical_error for point in self.holdout],
        }
        for label, values in curves.items():
            ax.plot(self.n_support, np.array(values, dtype=float), "o-", label=label)
        ax.plot(self.n_support, _baselines(self.holdout), "k:", label=BASELINE_LABEL)
        ax.set(xlabel="rows of the new task", xscale="log", ylim=(0, None))
        ax.set_ylabel(self.holdout[0].loss, parse_math=False)
        ax.set_xticks(self.n_support, map(str, self.n_support))
        ax.minorticks_off()
        for text in legend_above(ax, n_columns=2).get_texts():
            text.set_parse_math(False)  # the name of a user's bound may have a $
