"""Certificates of any fixed predictor, from test rows that nothing fitted has seen.

The estimators screen the rows into `TestRows`, predict them, and call `unseen_rows_certificate`.
docs/proofs.md derives its limits under "test".

A limit needs independent units. Rows without times are taken to be such units. Rows with times are
not, as a drift in their task since `fit` affects them all, so then each task is one unit.
"""

from dataclasses import replace

import numpy as np

from skmeta._certificates import limits
from skmeta._certificates.evidence import Evidence
from skmeta._certificates.options import Claim
from skmeta._certificates.record import (
    AddedTerms,
    Certificate,
    concluded,
    delta_per_candidate,
    voided,
)
from skmeta._certificates.screening import TestRows, unknown_labels_note
from skmeta._families.base import Family
from skmeta._families.costs import EncodedLoss


def unseen_rows_certificate(
    family: Family, claim: Claim, test: TestRows, predicted: np.ndarray
) -> Certificate:
    """Bound the loss of `predicted`, the answers of `predict` for the `test` rows."""
    loss = claim.loss
    predicted = family.targets.encode(np.asarray(predicted), test.y)[test.is_counted]
    # `reported` warns of suspects and of rows that are left out, and raises if most were seen.
    test = test.reported().take(test.is_counted)
    by_row = Evidence(
        costs=loss.costs(test.y, predicted),
        totals=loss.members(test.y, predicted),  # each row's part in a rate's denominator
        sizes=np.ones(len(test.y), dtype=int),
        is_suspect=test.is_suspect | test.is_copy,  # a copy was seen earlier in this very call
    )
    blank = blank_for(test, claim, notes=unknown_labels_note(family, test.y))
    if test.obstacle:
        return voided(blank, test.obstacle)
    if not by_row.has_every_group:
        return voided(
            blank,
            f"the test rows lack a class that the {loss.name} needs. Pass rows of that class too, "
            "or choose another loss.",
        )
    if test.tasks is None:
        return _from_rows(blank, by_row, loss, y=test.y)
    return _from_tasks(blank, by_row, loss, y=test.y, tasks=test.tasks)


def blank_for(test: TestRows, claim: Claim, notes: tuple[str, ...] = ()) -> Certificate:
    """Return a certificate that promises nothing yet, about the tasks of these rows."""
    n_support = test.n_support if test.tasks is None else test.n_support[np.unique(test.tasks)]
    return claim.blank(
        "test",
        "a betting limit",
        n_support,
        notes=notes + test.notes,
        period=test.period,
        _counts_tasks=test.tasks is not None,
    )


def _from_rows(
    blank: Certificate, by_row: Evidence, loss: EncodedLoss, *, y: np.ndarray
) -> Certificate:
    """Take each row as a unit. Only for single rows may a rate's denominator be taken as fixed."""
    delta = delta_per_candidate(blank)
    as_if_fresh = replace(by_row, is_suspect=np.zeros(len(y), dtype=bool))
    if loss.is_zero_or_one:
        # Rows of different tasks have different chances of an error, so their sum is no binomial.
        is_binomial = blank.n_tasks == 1
        formula = "the Clopper-Pearson limit" if is_binomial else "Chernoff's bound"
        value = limits.by_counting(as_if_fresh, delta, is_binomial)
    else:
        formula = blank.formula
        value = limits.by_betting(as_if_fresh, delta, totals_are_known=True)
    if by_row.is_suspect.any():
        # Only the betting limit can count suspects against the model. But whether there is a
        # suspect depends on the rows, so switching to a limit that may be lower would be a choice
        # made on the data. The larger of the two is valid either way.
        formula = blank.formula
        value = max(value, limits.by_betting(by_row, delta, totals_are_known=True))

    # The certificate records the rows as one unit. Its size counts those that the loss applies to.
    all_rows = by_row.mean_by(np.zeros(len(y), dtype=int))
    all_rows = replace(
        all_rows,
        sizes=np.array([by_row.totals.any(axis=1).sum()]),
        is_suspect=np.array([False]),
    )
    blank = replace(blank, formula=formula)
    measured = all_rows.recorded(blank, loss, y, np.array([len(y)]), task_sizes=None)
    task_term = value - by_row.loss()
    return concluded(measured, value, {"test rows": delta}, AddedTerms(task=task_term))


def _from_tasks(
    blank: Certificate, by_row: Evidence, loss: EncodedLoss, *, y: np.ndarray, tasks: np.ndarray
) -> Certificate:
    """Take each task as a unit, which weighs the same however many rows it has.

    Weighing by rows would take a known limit on their number: a rare, huge task could hold most
    of all rows, and be missing from the sample.
    """
    delta = delta_per_candidate(blank)
    by_task = by_row.mean_by(tasks)
    value = limits.by_betting(by_task, delta)
    y_by_task = y[np.argsort(tasks, kind="stable")]
    measured = by_task.recorded(blank, loss, y_by_task, by_task.sizes, task_sizes=by_task.sizes)
    environment_term = value - by_task.loss()
    return concluded(measured, value, {"tasks": delta}, AddedTerms(environment=environment_term))
