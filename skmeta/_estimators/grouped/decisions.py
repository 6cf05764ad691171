"""Sets, intervals and thresholds, from what a grouped model has kept of its held-out tasks."""

from dataclasses import replace
from typing import Any

import numpy as np

from skmeta._certificates.options import Claim
from skmeta._certificates.record import Certificate, spendable, voided
from skmeta._certificates.thresholds import MOST_CLASSES, Counts, Search
from skmeta._estimators.grouped.certifying import Given, Lineage, later_rows
from skmeta._estimators.grouped.snapshot import Snapshot
from skmeta._estimators.grouped.table import Table

_OLD = "the model was saved by a release that kept no scores of its held-out tasks. Fit it again."


def _blank(model: Snapshot, delta: float, loss: str) -> Certificate:
    """One that speaks of the same tasks as `certificate_`, and promises nothing yet."""
    names = "kind formula n_classes n_tasks n_support reason conditions notes n_candidates split"
    kept = {
        name: getattr(model.certificate, name)
        for name in [*names.split(), "period", "_is_shuffled"]
    }
    blank = Certificate(value=1.0, delta=delta, loss=loss, **kept)
    reason = blank.reason or (_OLD if model.coverage is None else None)
    return voided(blank, reason) if reason else blank


def certify_coverage(model: Snapshot, level: float, delta: float) -> Certificate:
    what = "interval" if model.family.are_numbers else "set"
    blank = _blank(model, delta, f"share of targets outside their {what}")
    return (
        model.coverage.certificate(blank, level) if model.coverage and not blank.reason else blank
    )


def score_limits(model: Snapshot, table: Table, level: float, delta: float | None) -> np.ndarray:
    """Each row's threshold on scores, or NaN where the model's own answer must do."""
    if delta is not None:
        blank = _blank(model, delta, "")
        delta = spendable(blank)
        if reason := blank.reason or (model.coverage and model.coverage.why_not(level, delta)):
            raise ValueError(f"With delta, the level must be certified, but {reason}")
    if model.coverage is None:
        return np.full(len(table.keys), np.nan)
    return model.coverage.for_rows(model.store.counts(table.keys), level, delta)


def positive_code(model: Snapshot, pos_label: Any) -> int:
    labels = model.server.meta.classes_.tolist()
    if pos_label is None and len(labels) == 2:
        return 1
    if pos_label not in labels:
        raise ValueError(f"pos_label must be one of {labels}; got {pos_label!r}.")
    return labels.index(pos_label)


def _of_class(counts: tuple[Counts, ...], code: int) -> Counts | None:
    return counts[code] if counts else None


def search_held_out(
    model: Snapshot, code: int, delta: float
) -> tuple[Search | None, Certificate, str]:
    """The search, a blank certificate that may say why there is none, and the rows it covers."""
    blank, kept = _blank(model, delta, "threshold's errors"), model.counts
    if blank.reason or kept is None:
        return None, blank, ""
    if not kept.measured:
        reason = (
            f"fit keeps no counts for more than {MOST_CLASSES} classes. Pass later rows as X and y."
        )
        return None, voided(blank, reason), ""
    rows = (
        f"a new task's rows with fewer than {kept.in_full} before them, each predicted from those. "
        "For the tasks that fit got, pass their later rows as X and y"
    )
    return Search(kept.measured[code], _of_class(kept.others, code)), blank, rows


def search_later_rows(
    lineage: Lineage, given: Given, code: int, claim: Claim
) -> tuple[Search, Certificate, str]:
    model, test = lineage.models[0], later_rows(lineage, given).announced()
    chances = model.outputs(given.table)[0].softmax(0)[code].numpy()[test.is_counted]
    test = test.take(test.is_counted)
    visits = np.arange(len(test.y)) if test.visits is None else test.visits
    _, units, sizes = np.unique(visits, return_inverse=True, return_counts=True)
    is_suspect = np.bincount(units, test.is_suspect | test.is_copy) > 0
    counts = Counts.of(units, chances, test.y == code, is_suspect)
    others = _of_class(model.counts.measured, code) if model.counts else None
    blank = claim.blank(
        "test", "a betting limit", test.n_support, notes=test.notes, period=test.period
    )
    rows = f"this model, on new rows of the same {blank.n_tasks:,} tasks in the same mix"
    return Search(counts, others, int(sizes.max())), replace(blank, loss="threshold's errors"), rows
