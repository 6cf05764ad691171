"""Displays for deciding: how soon a new task is served well, and where to set a threshold."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from skmeta._certificates.record import Certificate
from skmeta._certificates.thresholds import GRID
from skmeta._compose.walk import walk
from skmeta._estimators.functions import certify
from skmeta.plot._display import Display, grouped_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class ColdStartDisplay(Display):
    """The measured loss on new tasks, against the number of their rows that are known.

    Later points come from the longer tasks alone.

    Parameters
    ----------
    certificate : Certificate
        One that was made with ``split="prequential"``, as a grouped model's `certificate_` is.

    Examples
    --------
    >>> from skmeta import PACBayesMetaClassifier
    >>> from skmeta.datasets import make_linear_tasks
    >>> from skmeta.plot import ColdStartDisplay
    >>> tasks = make_linear_tasks(20, 8)
    >>> meta = PACBayesMetaClassifier(adapt_layers="last", max_iter=20).fit(tasks[:10])
    >>> [n for n, _ in ColdStartDisplay.from_estimator(meta, tasks[10:]).certificate.by_rows_known]
    [0, 1, 2, 4]
    """

    def __init__(self, certificate: Certificate) -> None:
        self.certificate = certificate

    @classmethod
    def from_estimator(cls, estimator: Any, tasks: Any = None, *, ax: "Axes | None" = None) -> Self:
        """Draw a grouped model's held-out tasks, or a meta-learner's fresh `tasks`."""
        if tasks is None:
            return cls(walk(estimator)[0].model.certificate_).plot(ax)
        return cls(certify(estimator, tasks, method="holdout", split="prequential")).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        c = self.certificate
        if not c.by_rows_known:
            raise ValueError(
                'This needs a certificate that was measured with split="prequential". Pass a newly '
                "fitted grouped model with held-out tasks, or a meta-learner and fresh tasks."
            )
        counts, losses = zip(*c.by_rows_known, strict=True)
        ax.plot(losses, "o-", label="measured")
        ax.axhline(c.value, color="C1", label="certified, over all rows")
        ax.axhline(c.baseline or 0, color="k", linestyle=":", label="best constant answer")
        ax.set_xticks(range(len(counts)), [f"{n}" if n < 2 else f"{n}-{2 * n - 1}" for n in counts])
        ax.set(xlabel="rows known", ylim=(0, None))
        ax.set_ylabel(c.loss, parse_math=False)
        ax.legend(frameon=False)


class ThresholdDisplay(Display):
    """The measured precision and recall, against the threshold on a class's probability.

    A threshold that is picked from the picture has no certificate. `certify_threshold` finds one.

    Parameters
    ----------
    thresholds, precision, recall : sequence of float
        The curves. The precision is NaN where no row is flagged.
    certificate : Certificate, default=None
        From `certify_threshold`, to mark its threshold.

    Examples
    --------
    >>> from skmeta.plot import ThresholdDisplay
    >>> ThresholdDisplay([0, 0.5], [0.3, 0.8], [1, 0.6]).plot().ax_.get_xlabel()
    'threshold'
    """

    def __init__(
        self,
        thresholds: Sequence[float],
        precision: Sequence[float],
        recall: Sequence[float],
        certificate: Certificate | None = None,
    ) -> None:
        self.thresholds = thresholds
        self.precision = precision
        self.recall = recall
        self.certificate = certificate

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any = None,
        y: Any = None,
        *,
        pos_label: Any = None,
        certificate: Certificate | None = None,
        ax: "Axes | None" = None,
    ) -> Self:
        """Draw a `GroupedClassifier`'s held-out tasks, or later rows of its known ones."""
        search, blank, *_ = grouped_of(estimator)._search(X, y, pos_label, None)
        if search is None:
            raise ValueError(f"There is nothing to draw, as {blank.reason}")
        precision, recall = (
            [search.counts.measured(name, place) for place in range(len(GRID))]
            for name in ("precision", "recall")
        )
        return cls(GRID.tolist(), precision, recall, certificate).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        ax.plot(self.thresholds, self.precision, label="precision")
        ax.plot(self.thresholds, self.recall, label="recall")
        if self.certificate and self.certificate.threshold is not None:
            ax.axvline(self.certificate.threshold, color="k", linestyle=":", label="certified")
        ax.set(xlabel="threshold", xlim=(0, 1), ylim=(0, 1.02))
        ax.legend(frameon=False)
