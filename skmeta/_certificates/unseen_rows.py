"""Certificates of any fixed predictor, from rows of its task that nothing fitted has seen."""

from dataclasses import replace

import numpy as np

from skmeta._certificates import limits
from skmeta._certificates.claim import Claim, best_constant
from skmeta._certificates.record import Certificate, concluded, spendable, voided
from skmeta._certificates.screening import ScreenedRows, qualified
from skmeta._tasks.encoded_loss import EncodedLoss


def unseen_rows_certificate(
    claim: Claim, y: np.ndarray, predicted: np.ndarray, rows: ScreenedRows, n_support: int
) -> Certificate:
    """From the encoded targets of test rows, and the encoded answers of `predict`."""
    formula = "the Clopper-Pearson limit" if claim.loss.is_zero_or_one else "a betting limit"
    blank = claim.blank("test", formula, np.array([n_support]))
    if rows.obstacle:
        return voided(blank, rows.obstacle)
    blank = replace(blank, notes=claim.targets.notes(y))
    certificate = _measure(blank, claim.loss, y[~rows.seen], predicted[~rows.seen])
    if rows.seen.any():
        # Had those rows matched by chance, it is leaving them out that would be unfair.
        certificate = max(certificate, _measure(blank, claim.loss, y, predicted), key=float)
    return qualified(certificate, rows)


def _measure(
    blank: Certificate, loss: EncodedLoss, y: np.ndarray, predicted: np.ndarray
) -> Certificate:
    """Given which rows fall in a group, they are independent draws from it."""
    members = loss.members(y).astype(bool)
    if not members.any(0).all():
        return voided(blank, f"no test row is of a class that the {loss.name} needs.")
    groups = [
        costs[rows] for costs, rows in zip(loss.costs(y, predicted).T, members.T, strict=True)
    ]
    delta = spendable(blank) / len(groups)
    if loss.is_zero_or_one:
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
