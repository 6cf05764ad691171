"""What was measured, in the one form that every limit reads.

Each kind of certificate measures its tasks or rows into an `Evidence`. It hands that to a function
of `limits` or to a `Bound` for the value, and calls `recorded` to copy the measurements into the
`Certificate`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from skmeta._certificates.record import Certificate
from skmeta._families.costs import EncodedLoss


@dataclass(frozen=True, eq=False)
class Evidence:
    """The losses of independent *units*, which are tasks or single rows.

    A loss is a mean over *groups* of rows, of the group's cost over its total. The error rate has
    one group with all rows, the false-negative rate one with the positives, and the balanced error
    one for each class. See `EncodedLoss`.

    For example, take a task of 10 rows, of which 4 are positive and 1 of those is missed. Under the
    false-negative rate it has the cost 0.1 and the total 0.4. Under the error rate its total is 1.

    Attributes
    ----------
    costs : ndarray of shape (n_units, n_groups)
        The mean over the unit's rows of their cost in the group. It lies between 0 and the total.
    totals : ndarray of shape (n_units, n_groups)
        The fraction of the unit's rows that are in the group.
    sizes : ndarray of shape (n_units,)
        The number of rows that were measured.
    is_suspect : ndarray of shape (n_units,)
        Whether the unit may have been seen. No limit may let such a unit count for the model.
    kls : ndarray of shape (n_units,) or None
        For a PAC-Bayes bound, the KL divergence from each task's posterior to its prior.
    n_draws : ndarray of shape (n_units,) or None
        For such a bound, how often weights were drawn. It is infinite where the cost is exact.
    """

    costs: np.ndarray
    totals: np.ndarray
    sizes: np.ndarray
    is_suspect: np.ndarray
    kls: np.ndarray | None = None
    n_draws: np.ndarray | None = None

    @property
    def has_every_group(self) -> bool:
        """Whether each group has a measured row. Otherwise the loss is not defined."""
        return bool(self.totals.any(axis=0).all())

    def loss(self, costs: np.ndarray | None = None, weights: np.ndarray | None = None) -> Any:
        """Return the measured loss, with these `weights` for the units, or else equal ones.

        Other `costs` can stand in for the measured ones. A leading axis gives several losses.
        """
        costs = self.costs if costs is None else costs
        weights = np.ones(len(self.sizes)) if weights is None else weights
        return (weights @ costs / (weights @ self.totals)).mean(axis=-1)

    def with_copies(self, n_copies: np.ndarray) -> Self:
        """Raise the costs as if all of each task's copies had been measured, at the largest loss.

        `n_copies` counts each task's rows that duplicate its other rows, as after oversampling. The
        model may know those by heart. Only a whole unit can be marked as a suspect, so their cost
        is added instead. A higher cost keeps every bound true, even if the rows were no copies.
        """
        raised = self.costs + (n_copies / self.sizes)[:, None]
        ceiling = np.maximum(self.costs, self.totals)  # so that no cost can fall
        return replace(self, costs=np.minimum(raised, ceiling))

    def mean_by(self, units: np.ndarray) -> "Evidence":
        """Average single rows into larger units, such as tasks, which then all weigh the same.

        `units` has the id of each row's unit. A unit is a suspect if any of its rows is.
        """
        _, unit_of_row, sizes = np.unique(units, return_inverse=True, return_counts=True)

        def means(values: np.ndarray) -> np.ndarray:
            sums = [np.bincount(unit_of_row, weights=group) for group in values.T]
            return np.stack(sums, axis=1) / sizes[:, None]

        is_suspect = np.bincount(unit_of_row, weights=self.is_suspect) > 0
        return Evidence(means(self.costs), means(self.totals), sizes, is_suspect)

    def recorded(
        self,
        blank: Certificate,
        loss: EncodedLoss,
        y: np.ndarray,
        y_sizes: np.ndarray,
        *,
        task_sizes: np.ndarray | None,
        summary: Callable[[np.ndarray], Any] | None = None,
    ) -> Certificate:
        """Copy the measurements into `blank`, beside the loss of the best constant answer.

        `y` holds the measured targets, `y_sizes` of them for each unit in turn. If `task_sizes`
        differ, the loss over all rows is recorded too. `summary` turns costs into the figure that
        is certified, which by default is `loss`.
        """
        summary = summary or self.loss
        largest = blank.largest  # costs lie in [0, 1], and a certificate is in the loss's own unit

        answers, constant_costs = loss.constant_risks(y, y_sizes)  # (n_answers, n_units, n_groups)
        if loss.is_among_answers:
            # A row's group depends on its prediction, as for precision, which counts the rows that
            # are predicted positive. A constant answer puts every row into that group.
            baselines = constant_costs.mean(axis=(1, 2))
        else:
            baselines = summary(constant_costs)

        row_error = None
        if task_sizes is not None and task_sizes.min() < task_sizes.max():
            row_error = largest * float(self.loss(weights=task_sizes))
        # Each unit's contribution to the loss, scaled so that their mean is the loss.
        risks = (self.costs / self.totals.mean(axis=0)).mean(axis=1)
        n_draws = np.zeros(0) if self.n_draws is None else self.n_draws
        return replace(
            blank,
            empirical_error=largest * float(summary(self.costs)),
            row_error=row_error,
            risks=tuple((largest * risks).tolist()),
            kls=() if self.kls is None else tuple(self.kls.tolist()),
            sizes=tuple(self.sizes.tolist()),
            n_draws=tuple(n_draws[np.isfinite(n_draws)].astype(int).tolist()),
            suspects=tuple(np.flatnonzero(self.is_suspect).tolist()),
            baseline=largest * float(baselines.min()),
            baseline_answer=answers[baselines.argmin()],
        )
