"""Sets, intervals and thresholds, from what a grouped model has kept of its held-out tasks."""

from dataclasses import replace
from typing import Any

import numpy as np

from skmeta._certificates.coverage import ScoreLimits
from skmeta._certificates.options import Claim
from skmeta._certificates.record import Certificate, spendable, voided
from skmeta._certificates.thresholds import MOST_CLASSES, Counts, Search
from skmeta._certificates.unseen_rows import blank_for
from skmeta._grouped.certifying import Given, Lineage, later_rows
from skmeta._grouped.snapshot import Snapshot
from skmeta._grouped.table import Table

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
    what = "interval" if model.family.targets.are_numbers else "set"
    blank = _blank(model, delta, f"share of targets outside their {what}")
    return (
        model.coverage.certificate(blank, level) if model.coverage and not blank.reason else blank
    )


def score_limits(model: Snapshot, table: Table, level: float, delta: float | None) -> ScoreLimits:
    """Each row's threshold on scores. It warns if too few tasks were held out for the level."""
    if delta is not None:
        blank = _blank(model, delta, "")
        delta = spendable(blank)
        if reason := blank.reason or (model.coverage and model.coverage.why_not(level, delta)):
            raise ValueError(f"With delta, the level must be certified, but {reason}")
    if model.coverage is None:
        return ScoreLimits.uncalibrated(len(table.keys))
    return model.coverage.for_rows(model.store.counts(table.keys), level, delta)


def positive_code(model: Snapshot, pos_label: Any) -> int:
    labels = model.family.targets.decode(np.arange(model.family.targets.n_classes)).tolist()
    if pos_label is None and len(labels) == 2:
        return 1
    if pos_label not in labels:
        raise ValueError(f"pos_label must be one of {labels}; got {pos_label!r}.")
    return labels.index(pos_label)


def _of_class(counts: tuple[Counts, ...], code: int) -> Counts | None:
    return counts[code] if counts else None


def search_held_out(model: Snapshot, code: int, delta: float) -> tuple[Search | None, Certificate]:
    """The search on the held-out tasks, and a blank certificate that may say why there is none."""
    blank, counts = _blank(model, delta, "threshold's errors"), model.counts
    if blank.reason or counts is None:
        return None, blank
    if not counts.measured:
        reason = (
            f"fit keeps no counts for more than {MOST_CLASSES} classes. Pass later rows as X and y."
        )
        return None, voided(blank, reason)
    search = Search(counts.measured[code], _of_class(counts.others, code), counts.in_full)
    return search, blank


def search_later_rows(
    lineage: Lineage, given: Given, code: int, claim: Claim
) -> tuple[Search, Certificate]:
    """The search on later rows of known tasks, and a blank certificate about those."""
    model = lineage.models[0]
    test = later_rows(lineage, given).announced()
    chances = model.outputs(given.table)[0].softmax(0)[code].numpy()[test.is_counted]
    test = test.take(test.is_counted)
    if test.tasks is None:
        units = np.arange(len(test.y))
    else:
        units = np.unique(test.tasks, return_inverse=True)[1]
    is_suspect = np.bincount(units, weights=test.is_suspect | test.is_copy) > 0
    counts = Counts.of(units, chances, test.y == code, is_suspect)
    others = _of_class(model.counts.measured, code) if model.counts else None
    return Search(counts, others), replace(blank_for(test, claim), loss="threshold's errors")
