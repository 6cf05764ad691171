"""What was measured, in the one form that every limit reads."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from skmeta._certificates.record import Certificate
from skmeta._families.costs import EncodedLoss


@dataclass(frozen=True, eq=False)
class Evidence:
    """Independent units: tasks or rows. The loss is the mean over groups of costs / totals.

    `costs` and `totals` are (units, groups), with 0 <= cost <= total <= 1. See `EncodedLoss`.
    """

    costs: np.ndarray
    totals: np.ndarray
    sizes: np.ndarray  # the rows that were measured
    is_suspect: np.ndarray
    kls: np.ndarray | None = None
    n_draws: np.ndarray | None = None  # of the weights; infinite where the cost is exact

    def loss(self, costs: np.ndarray | None = None, weights: np.ndarray | None = None) -> Any:
        """The measured one, or that of other `costs`, which may have a leading axis."""
        sums = np.ones(len(self.sizes)) if weights is None else weights
        return (sums @ (self.costs if costs is None else costs) / (sums @ self.totals)).mean(-1)

    def with_copies(self, n_copies: np.ndarray) -> Self:
        """As if all of each task's copies had been measured, and each had cost the most it can.

        A higher cost keeps every bound true if the rows were independent after all.
        """
        raised = self.costs + (n_copies / self.sizes)[:, None]
        return replace(self, costs=np.minimum(raised, np.maximum(self.costs, self.totals)))

    def mean_by(self, units: np.ndarray) -> "Evidence":
        """Join rows into larger `units`, each of which weighs the same whatever its size.

        A unit is a suspect if any of its rows is.
        """
        _, units, sizes = np.unique(units, return_inverse=True, return_counts=True)

        def means(values: np.ndarray) -> np.ndarray:
            sums = [np.bincount(units, weights=group) for group in values.T]
            return np.stack(sums, axis=1) / sizes[:, None]

        is_suspect = np.bincount(units, weights=self.is_suspect) > 0
        return Evidence(means(self.costs), means(self.totals), sizes, is_suspect)

    def recorded(
        self,
        blank: Certificate,
        loss: EncodedLoss,
        y: np.ndarray,
        y_sizes: np.ndarray,
        task_sizes: np.ndarray,
        summary: Callable[[np.ndarray], Any] | None = None,
    ) -> Certificate:
        """Fill in the measurements, and the best constant answer to each unit's targets `y`."""
        unit, summary = blank.largest, summary or self.loss
        answers, constants = loss.constant_risks(y, y_sizes)
        # A constant answer puts every row into a group that goes by the answer.
        baselines = constants.mean((1, 2)) if loss.is_among_answers else summary(constants)
        draws = np.zeros(0) if self.n_draws is None else self.n_draws
        return replace(
            blank,
            empirical_error=unit * float(summary(self.costs)),
            row_error=unit * float(self.loss(None, task_sizes)) if np.ptp(task_sizes) else None,
            risks=tuple((unit * (self.costs / self.totals.mean(0)).mean(1)).tolist()),
            kls=() if self.kls is None else tuple(self.kls.tolist()),
            sizes=tuple(self.sizes.tolist()),
            n_draws=tuple(draws[np.isfinite(draws)].astype(int).tolist()),
            suspects=tuple(np.flatnonzero(self.is_suspect).tolist()),
            baseline=unit * float(baselines.min()),
            baseline_answer=answers[baselines.argmin()],
        )
