"""Displays for deciding: how soon a new task is served well, and where to set a threshold.

Both draw what was measured on the way to a certificate: the losses by number of known rows that a
prequential certificate keeps, and the counts that `certify_threshold` searches.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from sklearn.base import is_classifier

from skmeta._certificates.record import Certificate
from skmeta._certificates.thresholds import GRID
from skmeta._compose.walk import walk
from skmeta._estimators.functions import certify
from skmeta.plot._display import BASELINE_LABEL, Display, grouped_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class ColdStartDisplay(Display):
    """The measured loss on new tasks, against the number of their rows that are known.

    The points further to the right are measured only on the tasks that have that many rows.

    Parameters
    ----------
    certificate : Certificate
        A certificate that was made with ``split="prequential"``, such as a grouped model's
        `certificate_`.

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
        """Draw the loss on a grouped model's held-out tasks, or a meta-learner's fresh `tasks`."""
        if tasks is None:
            certificate = walk(estimator)[0].model.certificate_
        else:
            certificate = certify(estimator, tasks, method="holdout", split="prequential")
        return cls(certificate).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        certificate = self.certificate
        if not certificate.by_rows_known:
            raise ValueError(
                'ColdStartDisplay needs a certificate that was measured with split="prequential". '
                "Pass from_estimator a grouped model that has held-out tasks, or a meta-learner "
                "together with fresh tasks. A grouped model from an older release of skmeta may "
                "need fitting again."
            )
        bin_starts, losses = zip(*certificate.by_rows_known, strict=True)
        ax.plot(losses, "o-", label="measured")
        ax.axhline(certificate.value, color="C1", label="certified, over all rows")
        ax.axhline(certificate.baseline or 0, color="k", linestyle=":", label=BASELINE_LABEL)
        _, most_rows = certificate._fewest_and_most_rows
        labels = [_bin_label(start, most_known=most_rows - 1) for start in bin_starts]
        ax.set_xticks(range(len(labels)), labels)
        ax.set(xlabel="rows known", ylim=(0, None))
        ax.set_ylabel(certificate.loss, parse_math=False)
        ax.legend(frameon=False)


def _bin_label(start: int, *, most_known: int) -> str:
    """The bins of the number of known rows double in width: 0, 1, 2-3, 4-7 and so on."""
    end = min(2 * start - 1, most_known)
    return f"{start}-{end}" if end > start else str(start)


class ThresholdDisplay(Display):
    """The measured precision and recall, against the threshold on a class's probability.

    A threshold that is picked from the picture has no certificate. `certify_threshold` finds one.

    Parameters
    ----------
    thresholds, precision, recall : sequence of float
        The thresholds, and the precision and the recall at each. The precision is NaN where no row
        reaches the threshold.
    certificate : Certificate, default=None
        A result of `certify_threshold`, whose threshold is then marked.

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
        """Draw the curves of a `GroupedClassifier`.

        They are measured on the held-out tasks, or on later rows of known tasks if you pass X and
        y. `pos_label` is as in `certify_threshold`.
        """
        classifier = grouped_of(estimator)
        if not is_classifier(classifier):
            raise TypeError("A threshold is for two classes, so this needs a GroupedClassifier.")
        search, blank, _ = classifier._threshold_search(X, y, pos_label=pos_label, delta=None)
        if search is None:
            raise ValueError(f"There is nothing to draw, as {blank.reason}")
        precision = [search.counts.measured("precision", index) for index in range(len(GRID))]
        recall = [search.counts.measured("recall", index) for index in range(len(GRID))]
        return cls(GRID.tolist(), precision, recall, certificate).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        ax.plot(self.thresholds, self.precision, label="precision")
        ax.plot(self.thresholds, self.recall, label="recall")
        if self.certificate and self.certificate.threshold is not None:
            ax.axvline(self.certificate.threshold, color="k", linestyle=":", label="certified")
        ax.set(xlabel="threshold", xlim=(0, 1), ylim=(0, 1.02))
        ax.legend(frameon=False)
