"""Certificates of any fixed predictor, from rows of its task that nothing fitted has seen."""

from dataclasses import replace

import numpy as np

from skmeta._certificates import limits
from skmeta._certificates.evidence import Evidence
from skmeta._certificates.options import Claim
from skmeta._certificates.record import Certificate, concluded, spendable, voided
from skmeta._certificates.screening import TestRows, unknown_labels_note
from skmeta._families.base import Family


def unseen_rows_certificate(
    family: Family, claim: Claim, test: TestRows, predicted: np.ndarray
) -> Certificate:
    """From test rows and the answers of `predict`. Given their groups, rows are independent."""
    predicted = family.encode(np.asarray(predicted), test.y)[test.is_counted]
    loss, test = claim.loss, test.announced().take(test.is_counted)
    y, visits = test.y, np.arange(len(test.y)) if test.visits is None else test.visits
    rows = Evidence(
        loss.costs(y, predicted),
        loss.members(y, predicted),
        np.ones_like(visits),
        test.is_suspect | test.is_copy,
    )
    is_plain = not rows.is_suspect.any() and len(np.unique(visits)) == len(y)
    is_binomial = len(test.n_support) == 1  # or the rows' chances of an error differ
    formula = "the Clopper-Pearson limit" if is_binomial else "Chernoff's bound"
    formula = formula if loss.is_zero_or_one and is_plain else "a betting limit"
    notes = unknown_labels_note(family, y) + test.notes
    blank = claim.blank("test", formula, test.n_support, notes=notes, period=test.period)
    if test.obstacle or not rows.totals.any(0).all():
        return voided(
            blank, test.obstacle or f"no test row is of a class that the {loss.name} needs."
        )

    delta, trusted = spendable(blank), replace(rows, is_suspect=np.zeros(len(y), dtype=bool))
    if loss.is_zero_or_one:
        value = limits.by_counting(trusted, delta, is_binomial)
    else:
        value = limits.by_betting(trusted, delta, totals_are_known=True)
    if not is_plain:  # the rows decide that, so the limit must not fall with it
        value = max(value, limits.by_betting(rows.merged(visits), delta, totals_are_known=True))
    size = np.array([len(y)])
    means = (each.mean(0, keepdims=True) for each in (rows.costs, rows.totals))
    whole = Evidence(next(means), next(means), np.array([rows.totals.any(1).sum()]), size < 0)
    measured = whole.recorded(blank, loss, y, size, size)
    return concluded(measured, value, {"test rows": delta}, (0, value - rows.loss(), 0))
