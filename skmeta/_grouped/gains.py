"""A grouped model's gain over a baseline: on its held-out tasks, or on the rows of a table.

`certify_gain` comes here. `fit` has kept the held-out tasks' losses in `Snapshot.held_out_losses`,
and the constant baseline in `Snapshot.constant`. The statistics are in `_certificates/gain.py`.
"""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from skmeta._certificates import gain
from skmeta._certificates.gain_record import GainCertificate
from skmeta._certificates.screening import unknown_labels_note
from skmeta._certificates.seen.rows import HashedRows, marks_first
from skmeta._certificates.seen.suspects import Suspects, suspects_note
from skmeta._data.tables import column_names
from skmeta._families.base import Family
from skmeta._families.numbers import Numbers
from skmeta._grouped.certifying import EncodedTable, Lineage, later_rows, shared_outputs
from skmeta._grouped.snapshot import Snapshot
from skmeta._runtime.hashing import mix

# A row's probabilities may miss a sum of 1 by this, as when a file holds them to two decimals.
_SUM_TOLERANCE = 0.025

_USE_LATER_ROWS = "Call certify_gain(X, y) on later rows"
_OLD_FORMAT = (
    "the model was saved by an older release of skmeta, which did not keep the losses on its "
    f"held-out tasks. {_USE_LATER_ROWS}, or fit the model again."
)
_NOTHING_ADAPTED = (
    "the model has no rows of these tasks, so it has not adapted to them, and answers just as the "
    "baseline does. Pass their first rows to partial_fit and their later rows to certify_gain, or "
    "call certify_gain without X and y."
)
_NO_ROWS = (
    "the model was saved by an older release of skmeta, which did not keep the best constant "
    "answer, and the model has no rows left to compute that answer from. Fit the model again, or "
    "pass a constant answer's predictions as baseline."
)


def check_baseline(baseline: Any, *, has_rows: bool) -> None:
    """Refuse what is neither a name nor, given rows to go with them, predictions."""
    if isinstance(baseline, str):
        is_valid = baseline in ("constant", "shared")
    else:
        has_length = hasattr(baseline, "__len__") and getattr(baseline, "ndim", 1) > 0
        is_valid = has_length and not hasattr(baseline, "predict")  # a pipeline has a length too
    if not is_valid:
        raise ValueError(
            'baseline must be "constant", "shared", or another model\'s predictions for X; '
            f"got {baseline!r}."
        )
    if not has_rows and not isinstance(baseline, str):
        raise ValueError(
            "baseline holds predictions, but the rows that they are for were not given. Pass X and "
            "y as well."
        )


def check_cap(cap: float | None, family: Family, *, has_rows: bool) -> None:
    """Refuse a cap where it could not be applied."""
    if cap is None:
        return
    if not family.targets.are_numbers:
        raise ValueError("The Brier score of a classifier has no cap. Leave cap out.")
    if not has_rows:
        raise ValueError(
            f"fit measured the held-out tasks with the default cap of {gain.cap_of(family):,.15g}, "
            "and their losses cannot be capped anew. To use your own cap, pass later rows as X "
            "and y."
        )


def on_held_out_tasks(model: Snapshot, baseline: str, *, delta: float) -> GainCertificate:
    """Certify the gain on the tasks of `certificate_`. What voids that one voids this."""
    certificate, losses = model.certificate, model.held_out_losses
    blank = GainCertificate(delta=delta, kind="holdout", baseline=baseline)
    if certificate.reason:
        return replace(blank, reason=f"{certificate.reason} {_USE_LATER_ROWS} for a gain.")
    if losses is None:
        return replace(blank, reason=_OLD_FORMAT)
    blank = replace(
        _described(replace(blank, cap=gain.cap_of(model.family)), model, model.constant),
        conditions=certificate.conditions,
        notes=certificate.notes,
        n_candidates=certificate.n_candidates,
        period=certificate.period,
        _is_shuffled=certificate._is_shuffled,
    )
    return gain.with_limit(
        blank,
        of_model=losses.model,
        of_baseline=losses.constant if baseline == "constant" else losses.shared,
        is_suspect=losses.is_suspect,
    )


def on_later_rows(
    lineage: Lineage,
    labelled: EncodedTable,
    baseline: Any,
    *,
    cap: float | None,
    delta: float,
    verbose: int,
) -> GainCertificate:
    """Certify the gain of the model as it is now, on the `labelled` rows of any tasks."""
    model = lineage.models[0]
    family, table, rows = model.family, labelled.table, labelled.rows
    if cap is not None:
        family = replace(cast(Numbers, family), cap=float(cap))
    name = baseline if isinstance(baseline, str) else "predictions"
    blank = GainCertificate(delta=delta, kind="test", baseline=name, cap=gain.cap_of(family))
    # Arrays of rows are in the table's order from here on, as the user's predictions are.
    to_table_order = np.argsort(labelled.tasks.order)

    constant = None
    if name == "constant":
        constant = _constant_of(model, family)
        if constant is None:
            return replace(blank, reason=_NO_ROWS)
        baseline_answers = gain.constant_answers(constant, table.offsets, len(rows.y))
    elif name == "shared":
        outputs = shared_outputs(model, labelled.rows_of(np.arange(rows.n_tasks)))
        baseline_answers = gain.answers_of(family, outputs)[to_table_order]
    else:
        baseline_answers = _checked_predictions(baseline, family, n_rows=len(rows.y))

    test = later_rows(lineage, labelled).reported()
    task_of_row = rows.task_of_row[to_table_order]
    sizes = np.bincount(task_of_row, weights=test.is_counted)
    measured = np.flatnonzero(sizes)  # the tasks that have a row which is late enough

    def mean_by_task(values: np.ndarray) -> np.ndarray:
        return np.bincount(task_of_row, values * test.is_counted)[measured] / sizes[measured]

    is_fresh = test.n_support[measured] == 0
    if name == "shared" and is_fresh.all():
        return replace(blank, reason=_NOTHING_ADAPTED)

    # One row that may have been seen, or that is a copy, makes its whole task a suspect. So does
    # repeating another task, which would pass for more evidence.
    is_repeat = _repeated_tasks(model, labelled, measured)
    is_suspect = (mean_by_task(test.is_suspect | test.is_copy) > 0) | is_repeat
    notes = (
        unknown_labels_note(family, test.y[test.is_counted])
        + suspects_note(
            is_suspect, noun="tasks", why="have a suspect or copied row, or repeat another task"
        )
        + _fresh_tasks_note(is_fresh)
        + test.notes
    )
    model_answers = gain.answers_of(family, model.outputs(table, verbose))
    return gain.with_limit(
        replace(_described(blank, model, constant), notes=notes, period=test.period),
        of_model=mean_by_task(gain.model_losses(family, test.y, model_answers)),
        of_baseline=mean_by_task(gain.baseline_losses(family, test.y, baseline_answers)),
        is_suspect=is_suspect,
    )


def _repeated_tasks(model: Snapshot, labelled: EncodedTable, measured: np.ndarray) -> np.ndarray:
    """Mark the `measured` tasks that repeat an earlier one, in their later and their stored rows.

    A later row or two are often equal by chance, and then the stored rows tell the tasks apart.
    """
    tasks = labelled.for_prior(model, measured)
    is_repeat = Suspects(tasks, model.prior.training_rows).repeated_tasks
    stored = model.store.of(labelled.tasks.keys[measured])
    has_stored_rows = stored.sizes > 0
    if not (is_repeat & has_stored_rows).any():
        return is_repeat
    stored_digests = HashedRows(stored.X, stored.y, stored.sizes).digests
    is_unlike_earlier = marks_first(mix(stored_digests) + tasks.raw_or_encoded.digests)
    return is_repeat & ~(has_stored_rows & is_unlike_earlier)


def _described(
    blank: GainCertificate, model: Snapshot, constant: np.ndarray | None
) -> GainCertificate:
    """Add the baseline's answer, if that is the `constant`."""
    if blank.baseline != "constant" or constant is None:
        return blank
    return replace(
        blank,
        constant=tuple(constant.tolist()) if constant.ndim else constant.item(),
        _has_exposure=model.layout.exposure is not None,
    )


def _fresh_tasks_note(is_fresh: np.ndarray) -> tuple[str, ...]:
    if not is_fresh.any():
        return ()
    return (
        f"The model has no rows of {is_fresh.sum():,} of the {len(is_fresh):,} tasks, so it "
        "answered those tasks without adapting.",
    )


def _constant_of(model: Snapshot, family: Family) -> np.ndarray | None:
    """The best constant for the loss of `family`, or None if there is nothing to find it from.

    `fit` has found it for the default cap. For another cap, or in a model of an older format, it
    comes from the stored rows. Those are no more among the measured rows than the training rows.
    """
    if model.constant is not None and gain.cap_of(family) == gain.cap_of(model.family):
        return model.constant
    parts = [segment.rows for segment in model.store.segments]
    y = np.concatenate([part.y for part in parts])
    if not family.targets.is_known(y).any():
        return model.constant
    keys = [segment.keys.repeat(segment.rows.sizes) for segment in model.store.segments]
    offsets = [part.offset for part in parts if part.offset is not None]
    return gain.best_constant(
        family, y, np.concatenate(offsets) if offsets else None, tasks=np.concatenate(keys)
    )


# Another model's predictions. Misreading them would make that model look worse than it is, and the
# gain too high, so whatever is ambiguous is refused.


def _checked_predictions(predictions: Any, family: Family, *, n_rows: int) -> np.ndarray:
    """Return the user's `baseline` as answers, in float64."""
    if len(predictions) != n_rows:
        raise ValueError(
            f"baseline has {len(predictions):,} rows, but X has {n_rows:,}. Pass one prediction "
            "for each row of X."
        )
    if not family.targets.are_numbers:
        labels = family.targets.decode(np.arange(family.targets.n_classes)).tolist()
        return _checked_probabilities(predictions, labels)
    values = np.asarray(predictions)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"baseline must have one number for each row; got the shape {values.shape}."
        )
    return _finite_numbers(values.ravel())


def _checked_probabilities(predictions: Any, labels: list[Any]) -> np.ndarray:
    values = np.asarray(predictions)
    if values.shape[1:] != (len(labels),):
        raise ValueError(
            f"baseline must have a probability for each of the classes {labels}, as from "
            f"predict_proba; got the shape {values.shape}. Labels will not do, since the Brier "
            "score would count each as a claim of certainty. With two classes and the probability "
            "p of the second, pass np.column_stack([1 - p, p])."
        )
    # A table whose columns are named after the classes is read by name, as X is.
    names = [str(name) for name in column_names(predictions) or []]
    if sorted(names) == sorted(map(str, labels)):
        values = values[:, [names.index(str(label)) for label in labels]]
    values = _finite_numbers(values)
    is_valid = (values >= 0).all(axis=1) & (np.abs(values.sum(axis=1) - 1) <= _SUM_TOLERANCE)
    if not is_valid.all():
        raise ValueError(
            f"Row {is_valid.argmin()} of baseline is {values[is_valid.argmin()].tolist()}, but a "
            "row's probabilities must add up to 1, and none may be negative. Pass the result of "
            "predict_proba."
        )
    return values


def _finite_numbers(values: np.ndarray) -> np.ndarray:
    problem = "baseline must hold a finite number in every cell, but"
    if values.dtype.kind not in "biufO":
        raise ValueError(f"{problem} it has the dtype {values.dtype}.")
    try:
        numbers = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{problem} some cells are missing or are not numbers: {error}") from None
    is_finite = np.isfinite(numbers).reshape(len(numbers), -1).all(axis=1)
    if not is_finite.all():
        raise ValueError(
            f"{problem} row {is_finite.argmin()} does not. Fill in that prediction, or drop the "
            "row from X, y and baseline."
        )
    return numbers
