"""Labels that a model has only because it read them from the rows that certify it.

`fit` gives the model a class for every label that it finds. But a limit needs the classes fixed
before the measured rows are seen: if each task has a label of its own, the model has those of the
measured tasks, and never that of a new one. So a certificate counts such a late label as an error.
"""

from dataclasses import replace

import numpy as np

from skmeta._certificates.options import Claim
from skmeta._certificates.seen.rows import Offered
from skmeta._families.base import Family
from skmeta._families.categorical import Classes
from skmeta._families.costs import CostTable
from skmeta._families.labels import UNKNOWN


def late_labels(family: Family, earlier: np.ndarray) -> np.ndarray:
    """The codes of the classes that are not among the `earlier` targets, which are encoded."""
    if not isinstance(family, Classes):
        return np.zeros(0, dtype=int)
    return np.setdiff1d(np.arange(family.targets.n_classes), earlier)


def recurring_labels(y: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The targets that two units have. They stand in for earlier ones, if all units are measured.

    Each unit is then judged by the classes that the model would have had without it.
    """
    labels = np.unique(np.stack([y, units]), axis=1)[0]
    values, n_units = np.unique(labels, return_counts=True)
    return values[n_units > 1]


def as_unknown(tasks: Offered, late: np.ndarray) -> tuple[Offered, tuple[str, ...]]:
    """The tasks as a model without these classes would get them, and a note if that is a change."""
    rows = tasks.rows
    is_late = np.isin(rows.y, late)
    if not is_late.any():
        return tasks, ()
    changed = replace(rows, y=np.where(is_late, UNKNOWN, rows.y))
    return replace(tasks, rows=changed), _note(np.unique(rows.y[is_late]))


def as_errors(claim: Claim, late: np.ndarray) -> tuple[Claim, tuple[str, ...]]:
    """The same for one task, whose model must be measured just as it was adapted."""
    if not len(late):
        return claim, ()
    assert isinstance(claim.loss, CostTable)
    return replace(claim, loss=claim.loss.always_wrong_on(late)), _note(late)


def _note(late: np.ndarray) -> tuple[str, ...]:
    return (
        f"The model has {len(late):,} of its classes only from the measured rows, so this takes it "
        "to lack them, and to err on their rows. It assumes that they do not help with other rows.",
    )
