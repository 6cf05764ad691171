"""Certificates of any fixed predictor, from rows of its task that nothing fitted has seen."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skmeta._certificates import limits
from skmeta._certificates.claim import Claim, best_constant
from skmeta._certificates.record import Certificate, concluded, spendable, voided
from skmeta._certificates.screening import ScreenedRows, qualified
from skmeta._tasks.encoded_loss import EncodedLoss


class TestRows(NamedTuple):
    """Encoded targets, a hash that only copies share, and each task's `n_support`."""

    y: np.ndarray
    identities: np.ndarray
    screened: ScreenedRows
    n_support: np.ndarray

    def merge(self, other: "TestRows") -> "TestRows":
        """The same rows, screened for two models."""
        return self._replace(screened=self.screened.merge(other.screened))


def unseen_rows_certificate(claim: Claim, test: TestRows, predicted: np.ndarray) -> Certificate:
    """From test rows, and the answers of `predict`."""
    formula = "the Clopper-Pearson limit" if len(test.n_support) == 1 else "Chernoff's bound"
    formula = formula if claim.loss.is_zero_or_one else "a betting limit"
    blank, rows = claim.blank("test", formula, test.n_support), test.screened
    if rows.obstacle:
        return voided(blank, rows.obstacle)
    predicted = claim.targets.encode(np.asarray(predicted), test.y)
    blank = replace(blank, notes=claim.targets.notes(test.y))
    # Had rows matched by chance, it is leaving them out that would be unfair. So each reading
    # gets its limit, and the largest holds under all of them.
    readings = [np.flatnonzero(~rows.seen), *[np.arange(len(test.y))] * bool(rows.seen.any())]
    if rows.n_copies:
        readings.append(readings[0][np.unique(test.identities[readings[0]], return_index=True)[1]])
    certificates = (_measure(blank, claim.loss, test.y[r], predicted[r]) for r in readings)
    return qualified(max(certificates, key=float), rows)


def _measure(
    blank: Certificate, loss: EncodedLoss, y: np.ndarray, predicted: np.ndarray
) -> Certificate:
    """Given which rows fall in a group, they are independent."""
    members = loss.members(y).astype(bool)
    if not members.any(0).all():
        return voided(blank, f"no test row is of a class that the {loss.name} needs.")
    groups = [
        costs[rows] for costs, rows in zip(loss.costs(y, predicted).T, members.T, strict=True)
    ]
    delta = spendable(blank) / len(groups)
    if loss.is_zero_or_one and blank.n_tasks > 1:  # the rows' chances differ, so it is no binomial
        value = np.mean([limits.chernoff(c.mean(), len(c), delta) for c in groups])
    elif loss.is_zero_or_one:
        value = np.mean([limits.clopper_pearson(c.sum(), len(c), delta) for c in groups])
    else:
        value = np.mean([limits.betting_limit(costs, delta) for costs in groups])
    risk = float(np.mean([costs.mean() for costs in groups]))
    answers, risks = loss.constant_risks(y, np.array([len(y)]))
    return concluded(
        best_constant(blank, answers, risks[:, 0], lambda r: (r / members.mean(0)).mean(1)),
        value,
        {"test rows": spendable(blank)},
        empirical_error=risk,
        task_term=value - risk,
        risks=[risk],
        sizes=(int(members.any(1).sum()),),
    )
