"""Labels that a model has only because it read them from the rows that certify it.

`fit` gives the model a class for every label that it finds. But a limit needs the classes fixed
before the measured rows are seen: if each task has a label of its own, the model has those of the
measured tasks, and never that of a new one. A label that only the measured rows have is called
*late*, and a certificate counts its rows as errors.

Before it certifies, an estimator's `fit` finds them with `late_labels`. It then passes them to
`as_unknown` for a certificate of new tasks, or to `as_errors` for that of one adapted model.
"""

from dataclasses import replace

import numpy as np

from skmeta._certificates.options import Claim
from skmeta._certificates.seen.rows import CheckedTasks
from skmeta._families.base import Family
from skmeta._families.categorical import Classes
from skmeta._families.costs import CostTable
from skmeta._families.labels import UNKNOWN


def late_labels(family: Family, earlier: np.ndarray) -> np.ndarray:
    """Return the codes of the model's classes that are missing from the `earlier` targets.

    `earlier` has the encoded targets of the rows that are not measured, such as the training rows.
    Only classes that all tasks share can be late, so the result is empty for any other family.
    """
    if not isinstance(family, Classes):
        return np.zeros(0, dtype=int)
    return np.setdiff1d(np.arange(family.targets.n_classes), earlier)


def recurring_labels(y: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Return the encoded targets that occur in at least two units, which are tasks or rows.

    `y` and `units` have each row's target and the index of its unit. If every unit is measured,
    there are no earlier targets, and these stand in for them. Each unit is then judged by the
    classes that the model would have had without it.
    """
    distinct_pairs = np.unique(np.stack([y, units]), axis=1)  # (2, n_pairs): a label and a unit
    labels, n_units = np.unique(distinct_pairs[0], return_counts=True)
    return labels[n_units > 1]


def as_unknown(tasks: CheckedTasks, late: np.ndarray) -> tuple[CheckedTasks, tuple[str, ...]]:
    """Return the tasks as a model without the `late` classes would get them, and notes to print.

    A row with an unknown label teaches the model nothing, and counts as an error.
    """
    rows = tasks.rows
    is_late = np.isin(rows.y, late)
    if not is_late.any():
        return tasks, ()
    relabelled = replace(rows, y=np.where(is_late, UNKNOWN, rows.y))
    n_late_classes = len(np.unique(rows.y[is_late]))
    return replace(tasks, rows=relabelled), (_note(n_late_classes),)


def as_errors(claim: Claim, late: np.ndarray) -> tuple[Claim, tuple[str, ...]]:
    """Return the claim with the largest loss on every row of a `late` class, and notes to print.

    A single task's model must be measured just as it was adapted. So its rows stay as they are,
    and the loss changes instead.
    """
    if not len(late):
        return claim, ()
    assert isinstance(claim.loss, CostTable)  # only classes can be late
    return replace(claim, loss=claim.loss.always_wrong_on(late)), (_note(len(late)),)


def _note(n_late_classes: int) -> str:
    return (
        f"The model knows {n_late_classes:,} of its classes only from the measured rows. So the "
        "certificate treats them as unknown, and counts their rows as errors. It assumes that "
        "having those classes does not help the model on other rows."
    )
