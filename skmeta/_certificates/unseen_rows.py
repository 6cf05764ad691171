"""Certificates of any fixed predictor, from rows of its task that nothing fitted has seen."""

from dataclasses import replace

import numpy as np

from skmeta._certificates import limits
from skmeta._certificates.claim import Claim, best_constant
from skmeta._certificates.record import Certificate, concluded, spendable, voided
from skmeta._certificates.screening import TestRows


def unseen_rows_certificate(claim: Claim, test: TestRows, predicted: np.ndarray) -> Certificate:
    """From test rows and the answers of `predict`. Given their groups, rows are independent."""
    loss, test, rows = claim.loss, test.announced(), test.is_counted
    y, predicted = test.y[rows], claim.targets.encode(np.asarray(predicted), test.y)[rows]
    suspects = (test.is_suspect | test.is_copy)[rows]
    visits = np.arange(len(y)) if test.visits is None else test.visits[rows]
    is_plain = not suspects.any() and len(np.unique(visits)) == len(y)
    # The rows of many tasks have different chances of an error, so their count is no binomial.
    formula = "the Clopper-Pearson limit" if len(test.n_support) == 1 else "Chernoff's bound"
    formula = formula if loss.is_zero_or_one and is_plain else "a betting limit"
    blank = claim.blank("test", formula, test.n_support)
    blank = replace(blank, notes=claim.targets.notes(y) + test.notes, period=test.period)
    members = loss.members(y).astype(bool)
    if test.obstacle:
        return voided(blank, test.obstacle)
    if not members.any(0).all():
        return voided(blank, f"no test row is of a class that the {loss.name} needs.")

    delta, values, risks = spendable(blank) / members.shape[1], [], []
    for costs, own in zip(loss.costs(y, predicted).T, members.T, strict=True):
        value = _of_rows(costs[own], delta, loss.is_zero_or_one, blank.n_tasks)
        if not is_plain:  # the rows decide that, so the limit must not fall with it
            value = max(value, _of_visits(costs[own], visits[own], suspects[own], delta))
        values.append(value)
        risks.append(costs[own].mean())
    value, risk = float(np.mean(values)), float(np.mean(risks))
    answers, constants = loss.constant_risks(y, np.array([len(y)]))
    return concluded(
        best_constant(blank, answers, constants[:, 0], lambda r: (r / members.mean(0)).mean(1)),
        value,
        {"test rows": spendable(blank)},
        empirical_error=risk,
        task_term=value - risk,
        risks=[risk],
        sizes=(int(members.any(1).sum()),),
    )


def _of_rows(costs: np.ndarray, delta: float, is_zero_or_one: bool, n_tasks: int) -> float:
    if not is_zero_or_one:
        return limits.betting_limit(costs, delta)
    if n_tasks > 1:
        return float(limits.chernoff(costs.mean(), len(costs), delta))
    return float(limits.clopper_pearson(costs.sum(), len(costs), delta))


def _of_visits(costs: np.ndarray, visits: np.ndarray, suspects: np.ndarray, delta: float) -> float:
    """A limit on the mean over rows, where only the visits are independent."""
    _, visits, sizes = np.unique(visits, return_inverse=True, return_counts=True)
    scores, totals = np.bincount(visits, costs) / sizes.max(), sizes / sizes.max()
    suspects = np.bincount(visits, suspects) > 0
    return limits.betting_limit(scores, delta, totals, suspects=suspects, worth=totals @ totals)
