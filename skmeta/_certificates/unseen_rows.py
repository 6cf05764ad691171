"""Certificates of any fixed predictor, from rows of its task that nothing fitted has seen."""

from dataclasses import replace

import numpy as np

from skmeta._certificates import limits
from skmeta._certificates.claim import Claim, best_constant
from skmeta._certificates.record import Certificate, concluded, spendable, voided
from skmeta._certificates.screening import ScreenedRows, qualified
from skmeta._learners.settings import hash_examples
from skmeta._tasks.encoded_loss import EncodedLoss
from skmeta._tasks.validation import Task


def unseen_rows_certificate(
    claim: Claim, task: Task, predicted: np.ndarray, rows: ScreenedRows, n_support: int
) -> Certificate:
    """From test rows, and the encoded answers of `predict`."""
    formula = "the Clopper-Pearson limit" if claim.loss.is_zero_or_one else "a betting limit"
    blank = claim.blank("test", formula, np.array([n_support]))
    if rows.obstacle:
        return voided(blank, rows.obstacle)
    blank = replace(blank, notes=claim.targets.notes(task.y))
    # Had rows matched by chance, it is leaving them out that would be unfair. So each reading
    # gets its limit, and the largest holds under all of them.
    readings = [np.flatnonzero(~rows.seen), *[np.arange(len(task.y))] * bool(rows.seen.any())]
    if rows.n_copies:
        _, firsts = np.unique(hash_examples([task.take(readings[0])]), return_index=True)
        readings.append(readings[0][firsts])
    certificates = (_measure(blank, claim.loss, task.y[r], predicted[r]) for r in readings)
    return qualified(max(certificates, key=float), rows)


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
