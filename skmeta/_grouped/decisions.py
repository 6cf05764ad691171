"""Sets, intervals and thresholds of a grouped model.

`fit` keeps two summaries of how the model did on its held-out tasks: their scores, in
`Snapshot.coverage`, and their flagged rows by threshold, in `Snapshot.counts`. The estimators'
`predict_set`, `predict_interval`, `certify_coverage` and `certify_threshold` come here to turn
those into limits and certificates. The statistics are in `_certificates`.

A *score* says how badly a target fits a prediction, as in conformal prediction: a set or an
interval holds the targets that score at most a limit. A row is *flagged* if its probability of the
positive class reaches the threshold.

A *blank* certificate says what it is about, and has no value yet. If it has a `reason`, then it
cannot get one, and is returned as it is.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from skmeta._certificates.coverage import ScoreLimits
from skmeta._certificates.record import Certificate, delta_per_candidate, voided
from skmeta._certificates.thresholds import MOST_CLASSES, Counts, Search
from skmeta._certificates.unseen_rows import blank_for
from skmeta._grouped.certifying import EncodedTable, Lineage, later_rows
from skmeta._grouped.snapshot import Snapshot
from skmeta._grouped.table import Table

_NO_SCORES = (
    "the model was saved by an older release of skmeta, which did not keep the results on its "
    "held-out tasks. Fit it again."
)
_THRESHOLD_LOSS = "threshold's errors"
# The fields of a certificate that say which tasks were measured, and how, whatever the loss.
_ABOUT_THE_TASKS = (
    "kind",
    "formula",
    "n_classes",
    "n_tasks",
    "n_support",
    "reason",
    "conditions",
    "notes",
    "n_candidates",
    "split",
    "period",
    "_is_shuffled",
)


def _blank_for_held_out(model: Snapshot, *, delta: float, loss: str) -> Certificate:
    """A blank certificate about the tasks of `certificate_`. What voids that one voids this."""
    about_the_tasks = {name: getattr(model.certificate, name) for name in _ABOUT_THE_TASKS}
    blank = Certificate(value=1.0, delta=delta, loss=loss, **about_the_tasks)
    if blank.reason:
        return voided(blank, blank.reason)
    if model.coverage is None:
        return voided(blank, _NO_SCORES)
    return blank


# Sets and intervals.


def certify_coverage(model: Snapshot, *, level: float, delta: float) -> Certificate:
    """Certify that the sets or intervals of new tasks hold a fraction `level` of their targets."""
    answer = "interval" if model.family.targets.are_numbers else "set"
    loss = f"share of targets outside their {answer}"
    blank = _blank_for_held_out(model, delta=delta, loss=loss)
    if blank.reason or model.coverage is None:
        return blank
    return model.coverage.certificate(blank, level)


def score_limits(
    model: Snapshot, table: Table, *, level: float, delta: float | None
) -> ScoreLimits:
    """Return, for each row, the largest score of a target that its set or interval must hold.

    With a `delta`, a level that cannot be certified is an error. With none, it gives a warning.
    """
    if delta is not None:
        blank = _blank_for_held_out(model, delta=delta, loss="")
        delta = delta_per_candidate(blank)  # what a search's other candidates leave of it
        reason = blank.reason
        if not reason and model.coverage is not None:
            reason = model.coverage.why_not(level, delta)
        if reason:
            raise ValueError(
                f"With delta, confidence_level must be certified, but {reason} Leave delta out to "
                "get answers without a certificate."
            )
    if model.coverage is None:
        return ScoreLimits.uncalibrated(len(table.keys))
    n_known_rows = model.store.counts(table.keys)
    is_training = model.encoder.has_trained_on(table.keys)
    return model.coverage.for_rows(n_known_rows, level, delta, is_training)


# Thresholds.


class PositiveClass(NamedTuple):
    """The class that a threshold is to find."""

    code: int  # its index among the model's outputs
    label: Any


class ThresholdSearch(NamedTuple):
    """A search for a threshold that is ready to run, once a precision or a recall is named."""

    search: Search | None  # None if there is nothing to search on; `blank.reason` then says why
    blank: Certificate
    label: Any  # of the positive class


def positive_class(model: Snapshot, pos_label: Any) -> PositiveClass:
    """Look up the user's `pos_label`. None is the second of two classes."""
    labels = model.family.targets.decode(np.arange(model.family.targets.n_classes)).tolist()
    if pos_label is None and len(labels) == 2:
        code = 1
    elif pos_label in labels:
        code = labels.index(pos_label)
    else:
        raise ValueError(f"pos_label must be one of {labels}; got {pos_label!r}.")
    return PositiveClass(code, labels[code])


def search_held_out(model: Snapshot, positive: PositiveClass, *, delta: float) -> ThresholdSearch:
    """Prepare the search on the first rows of the held-out tasks."""
    blank = _blank_for_held_out(model, delta=delta, loss=_THRESHOLD_LOSS)
    counts = model.counts
    if blank.reason or counts is None:
        return ThresholdSearch(None, blank, positive.label)
    if not counts.measured:
        reason = (
            "fit does not measure thresholds on the held-out tasks if there are more than "
            f"{MOST_CLASSES} classes. Pass later rows as X and y."
        )
        return ThresholdSearch(None, voided(blank, reason), positive.label)
    search = Search(
        counts.measured[positive.code],
        others=counts.others[positive.code] if counts.others else None,
        first_rows=counts.in_full,
    )
    return ThresholdSearch(search, blank, positive.label)


def search_later_rows(
    lineage: Lineage, labelled: EncodedTable, positive: PositiveClass, *, delta: float
) -> ThresholdSearch:
    """Prepare the search on `labelled`, which are later rows of known tasks."""
    model = lineage.models[0]
    claim = model.prior.claim(delta)
    test = later_rows(lineage, labelled).reported()
    logits = model.outputs(labelled.table)[0]  # (classes, rows)
    probabilities = logits.softmax(dim=0)[positive.code].numpy()[test.is_counted]
    test = test.take(test.is_counted)

    # The independent units are the rows, or with times the tasks.
    if test.tasks is None:
        unit_of_row = np.arange(len(test.y))
    else:
        _, unit_of_row = np.unique(test.tasks, return_inverse=True)
    # One row that may have been seen, or that is a copy, makes its whole unit a suspect.
    is_suspect_unit = np.bincount(unit_of_row, weights=test.is_suspect | test.is_copy) > 0
    counts = Counts.of(unit_of_row, probabilities, test.y == positive.code, is_suspect_unit)

    # The search must be planned on other rows than those it measures. The held-out tasks serve.
    held_out_counts = None
    if model.counts and model.counts.measured:
        held_out_counts = model.counts.measured[positive.code]
    blank = replace(blank_for(test, claim), loss=_THRESHOLD_LOSS)
    return ThresholdSearch(Search(counts, others=held_out_counts), blank, positive.label)
