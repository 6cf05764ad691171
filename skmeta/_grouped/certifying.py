"""A grouped model's certificates: on held-out tasks, on fresh tasks, and on later rows.

The prior does the measuring. This module takes a table to it, and adds what only a grouped model
knows: which ids it has seen, which rows it stores, and which period the table spans.

- `with_certificates` ends a `fit`, and measures the held-out tasks.
- `on_fresh_tasks` serves `certify` on tasks with new ids.
- `later_rows` screens the rows for `certify(method="test")`, for thresholds and for gains.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor

from skmeta._certificates import late_labels
from skmeta._certificates.coverage import Coverage, bins_for
from skmeta._certificates.gain import HeldOutLosses
from skmeta._certificates.options import CertifyOptions
from skmeta._certificates.prequential import Turns, predict_in_turn
from skmeta._certificates.record import Certificate, noted
from skmeta._certificates.screening import Population, TestRows, left_out_note
from skmeta._certificates.seen.own_rows import find_stored
from skmeta._certificates.seen.rows import CheckedTasks, HashedRows, cell_numbers, with_raw
from skmeta._certificates.seen.suspects import refuse_if_mostly_seen
from skmeta._certificates.thresholds import Counts, HeldOutCounts
from skmeta._data.rows import Rows
from skmeta._families.base import Family
from skmeta._grouped.frame import Frame
from skmeta._grouped.later_rows import StoredRows, find_in_stores, screen_later_rows
from skmeta._grouped.snapshot import Snapshot
from skmeta._grouped.table import Table, TaskRuns
from skmeta._grouped.training import Split
from skmeta._runtime.seeds import Stream, derive
from skmeta._runtime.warn import warn

# The search for a threshold is planned on at most so many training tasks. More would make a better
# plan and a slower `fit`. The guarantee does not depend on the plan.
_MOST_PLANNING_TASKS = 48

_NO_IDS = (
    "The frozen estimator holds no ids, so skmeta cannot check which tasks it was trained on. The "
    "certificate assumes that it was trained on none of these tasks, not even on other rows of "
    "theirs."
)
_FORGOTTEN = (
    "Some tasks were forgotten since the prior was learned, so skmeta cannot recognise their ids. "
    "The certificate assumes that none of the measured tasks is a forgotten one."
)
_UNWEIGHTED = (
    "Rows had weights. The certificate counts each row alike, and leaves out rows of weight 0."
)
_WITH_TIMES = (
    "Each row was predicted with its time. The certificate does not cover rows that come without "
    "{!r}."
)
_SAME_PARENTS = "whose larger groups, such as regions, are those of the measured tasks"
_USE_NEW_IDS = 'Use tasks with new ids, or use method="test" for later rows of known tasks.'


class Lineage(NamedTuple):
    """A model, and then the frozen models that its prior came through. All may have seen tasks."""

    models: list[Snapshot]
    lacks_ids: bool  # whether the prior first came from an estimator that holds no ids

    def knows(self, keys: np.ndarray) -> np.ndarray:
        """Mark the tasks' `keys` that any of the models knows."""
        is_known = np.zeros(len(keys), dtype=bool)
        for model in self.models:
            is_known |= model.knows(keys)
        return is_known

    @property
    def notes(self) -> tuple[str, ...]:
        """What a certificate must assume, because `knows` may miss a task that was seen."""
        notes = []
        if self.lacks_ids:
            notes.append(_NO_IDS)
        if any(model.has_forgotten for model in self.models):
            notes.append(_FORGOTTEN)
        return tuple(notes)


class EncodedTable(NamedTuple):
    """A table with its tasks and their encoded rows. Methods take `chosen` indices of tasks."""

    table: Table
    tasks: TaskRuns
    rows: Rows  # in the order of `tasks`, and not that of the table

    @classmethod
    def of(cls, model: Snapshot, X: Any, y: Any, verbose: int) -> Self:
        """Read and encode a table to certify on. It may have labels that the model lacks."""
        table = model.read(X)
        tasks = table.tasks()
        y = model.family.targets.check(y, table.keys)
        if not len(y):
            raise ValueError("The table has no rows.")
        rows = model.encoder.rows(table, tasks, y, verbose=verbose, allow_unknown_labels=True)
        return cls(table, tasks, rows)

    def rows_of(self, chosen: np.ndarray) -> Rows:
        """Return the rows of the `chosen` tasks, with times only if the table has them."""
        rows = self.rows.select(chosen)
        return rows if self.table.time_column else replace(rows, time=None)

    def for_prior(self, model: Snapshot, chosen: np.ndarray) -> CheckedTasks:
        """Return the `chosen` tasks as a prior certifies them, with their ids and raw cells."""
        raw_cells = model.encoder.raw_cells(self.table.take(self.tasks.rows_of(chosen)))
        first_rows = self.tasks.order[self.tasks.starts[chosen]]
        return CheckedTasks(
            with_raw(self.rows_of(chosen), raw_cells),
            names=self.table.ids_of(first_rows),
            have_ids=True,
        )

    def described(
        self, certificate: Certificate, chosen: np.ndarray, *, notes: tuple[str, ...]
    ) -> Certificate:
        """Add what the table tells about the `chosen` tasks to their `certificate`, and `notes`."""
        conditions = certificate.conditions
        has_nested_ids = len(self.table.ids.names) > 1
        if has_nested_ids and certificate.reason is None:
            # Tasks of one region are alike, so they are independent only given the regions.
            conditions += (_SAME_PARENTS,)
        period = self.table.period(self.tasks.rows_of(chosen))
        certificate = replace(
            certificate, period=period, conditions=conditions, _model_certifies_gain=True
        )
        return noted(certificate, notes)

    def left_out_notes(self, is_known: np.ndarray) -> tuple[str, ...]:
        """Say what a certificate leaves out: the tasks that `is_known` marks, and any weights."""
        of_weights = () if self.table.weights is None else (_UNWEIGHTED,)
        return _known_ids_note(is_known) + of_weights


def _time_note(model: Snapshot) -> tuple[str, ...]:
    """Say that the rows were predicted with their times, if that changes the model's answers."""
    layout = model.layout
    reads_times = model.prior.learner.drifts or model.encoder.time_columns
    if layout.time is None or not reads_times:
        return ()
    return (_WITH_TIMES.format(layout.names[layout.time]),)


# The held-out tasks of a fit.


def with_certificates(
    model: Snapshot,
    data: EncodedTable,
    split: Split,
    *,
    is_known: np.ndarray,
    notes: tuple[str, ...],
) -> Snapshot:
    """Return the `model` with all that the held-out tasks of its `fit` can tell.

    Their rows are predicted once, each from the rows before it. That gives the certificate, the
    calibration of sets and intervals, the counts for thresholds, and the losses for gains.
    `is_known` marks the tasks that could not be held out, as a frozen ancestor knows them.
    """
    surroundings = model.surroundings
    held_out = data.for_prior(model, split.held_out)
    held_out = replace(held_out, obstacle=surroundings.reason(usual_remedy=""))
    if not model.encoder.is_frozen:  # a frozen estimator's classes were fixed before this fit
        # A label that only held-out tasks have got its class from them, so it must count as wrong.
        other_targets = np.delete(data.rows.y, data.rows.row_indices(split.held_out))
        late = late_labels.late_labels(model.family, other_targets)
        held_out, of_labels = late_labels.as_unknown(held_out, late)
        notes = of_labels + notes

    # `certify` hands its predictions to `observe`, so that they need not be made again below. They
    # come as `Turns`: each row's outputs after adapting on the rows before it.
    observed: list[tuple[Turns, Population]] = []
    certificate = model.prior.certify(
        held_out,
        CertifyOptions("holdout", split="prequential"),
        model.placement,
        n_candidates=surroundings.n_candidates,
        complain=False,
        observe=lambda turns, population: observed.append((turns, population)),
    )
    notes = data.left_out_notes(is_known) + _time_note(model) + notes + surroundings.notes
    certificate = data.described(certificate, split.held_out, notes=notes)
    if not observed:  # it was vacuous before anything was measured
        return replace(model, certificate=certificate)

    [(turns, population)] = observed
    is_suspect = population.is_suspect | (population.n_copies > 0)
    bin_edges = bins_for(data.tasks.sizes[split.training], len(split.held_out))
    coverage = Coverage.of(turns, is_suspect, model.family, bin_edges)
    counts = None
    if not model.family.targets.are_numbers:
        planning_counts = _planning_counts(model, data, split, like=turns)
        counts = HeldOutCounts(Counts.by_class(turns, is_suspect), planning_counts, turns.in_full)
    assert model.constant is not None  # only a model of an older format lacks one
    losses = HeldOutLosses.of(
        turns,
        population,
        model.family,
        constant=model.constant,
        shared_outputs=shared_outputs(model, population.rows.take(turns.indices)),
    )
    return replace(
        model, certificate=certificate, coverage=coverage, counts=counts, held_out_losses=losses
    )


def shared_outputs(model: Snapshot, rows: Rows) -> Tensor:
    """The outputs (1, outputs, rows) that the model gives these rows if it has none of theirs."""
    return model.prior.query_outputs(rows.first(0), rows, model.placement)


def _planning_counts(
    model: Snapshot, data: EncodedTable, split: Split, *, like: Turns
) -> tuple[Counts, ...]:
    """Predict some training tasks as the held-out ones were in `like`, and count the results.

    A search for a threshold must fix its plan before it sees the held-out tasks, so it uses these.
    """
    candidates = np.setdiff1d(split.training, split.held_out, assume_unique=True)
    if not len(candidates):
        return ()
    prior = model.prior
    rng = np.random.default_rng(derive(prior.learner.settings.seed, Stream.FORECAST))
    n_held_out = like.tasks.max() + 1
    rows = data.rows_of(rng.permutation(candidates)[: min(_MOST_PLANNING_TASKS, n_held_out)])

    # Thresholds count only each task's first `in_full` rows, every one of which is predicted.
    # Without times, any rows may come first.
    is_shuffled = not data.table.time_column
    first_rows, _ = rows.episodes(
        np.arange(rows.n_tasks), np.minimum(rows.sizes, like.in_full), rng if is_shuffled else None
    )
    runtime = prior.runtime(model.placement, first_rows)
    turns = predict_in_turn(
        prior.learner, first_rows, runtime, rng, is_shuffled=is_shuffled, in_full=like.in_full
    )
    no_suspects = np.zeros(first_rows.n_tasks, dtype=bool)
    return Counts.by_class(turns, no_suspects)


# Fresh tasks.


def on_fresh_tasks(lineage: Lineage, data: EncodedTable, options: CertifyOptions) -> Certificate:
    """Certify the prior on the table's tasks, but for those whose ids the `lineage` knows.

    Leaving tasks out for what their rows hold could bias the bound. Leaving them out for their ids
    cannot, as an id does not depend on the labels.
    """
    model = lineage.models[0]
    is_known = lineage.knows(data.tasks.keys)
    refuse_if_mostly_seen(is_known, noun="tasks", remedy=_USE_NEW_IDS)
    if is_known.any():
        warn(" ".join([*_known_ids_note(is_known), _USE_NEW_IDS]))
    in_table_order = data.tasks.by_first_row()
    fresh = in_table_order[~is_known[in_table_order]]
    certificate = model.encoder.unwrapped.engine.certify(
        data.for_prior(model, fresh), options, model.placement
    )
    notes = data.left_out_notes(is_known) + _time_note(model) + lineage.notes
    return data.described(certificate, fresh, notes=notes)


def _known_ids_note(is_known: np.ndarray) -> tuple[str, ...]:
    return left_out_note(is_known, noun="tasks", why="have known ids")


# Later rows of known tasks.


def later_rows(
    lineage: Lineage, data: EncodedTable, outer_cells: np.ndarray | None = None
) -> TestRows:
    """Screen the table's rows as test rows, and return them in the table's order.

    If the model is in a pipeline, `outer_cells` are the table's cells from before that pipeline.
    """
    model = lineage.models[0]
    order = data.tasks.order
    stores = [
        StoredRows(member.store.of(data.tasks.keys), has_times=member.layout.time is not None)
        for member in lineage.models
    ]
    tasks = data.for_prior(model, np.arange(data.rows.n_tasks))
    test = screen_later_rows(
        tasks, stores, model.prior.training_rows, time_columns=model.encoder.time_columns
    )
    if model.encoder.runs_users_transformers:
        test = test._replace(is_suspect=test.is_suspect | _has_stored_cells(lineage, data))
    if outer_cells is not None and len(outer_cells) == len(test.y):
        was_in_fit = _went_into_the_pipeline(model, outer_cells[order], test.y)
        test = test._replace(is_suspect=test.is_suspect | was_in_fit)
    period = data.table.period(order[test.is_counted])
    test = test._replace(period=period, notes=test.notes + _time_note(model) + lineage.notes)
    return test.take(np.argsort(order))


def _has_stored_cells(lineage: Lineage, data: EncodedTable) -> np.ndarray:
    """Mark the rows, in the order of their tasks, whose raw cells may be those of stored rows.

    The encoded rows cannot show that if a transformer rounds otherwise in another batch, as a
    pretrained model does.
    """
    cells = _cells(lineage.models[0], data.table.features.take(data.tasks.order))
    rows = replace(data.rows_of(np.arange(data.rows.n_tasks)), X=cells)
    stores = [
        StoredRows(
            member.store.cells_of(data.tasks.keys, partial(_stored_cells, member)),
            has_times=member.layout.time is not None,
        )
        for member in lineage.models
        if member.store.has_raw_rows
    ]
    comparable = [stored for stored in stores if stored.rows.X.shape[1] == cells.shape[1]]
    return find_in_stores(rows, comparable, time_columns=[]).is_suspect


def _stored_cells(model: Snapshot, columns: list[np.ndarray]) -> np.ndarray:
    _, features = model.layout.frames_of(columns)
    return _cells(model, features)


def _cells(model: Snapshot, features: Frame) -> np.ndarray:
    """The features as numbers (rows, columns), in an order that a model's ancestors share."""
    if model.encoder.table_encoder:
        features = features.select(model.encoder.feature_order(model.layout))
    elif model.layout.has_names:
        features = features.select(np.argsort(list(map(str, model.layout.feature_names))).tolist())
    return np.column_stack([np.zeros(features.n_rows), *map(cell_numbers, features.columns)])


def _went_into_the_pipeline(model: Snapshot, outer_cells: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Mark the rows that the pipeline around the model may have been fitted on.

    The stored rows cannot show that if a transformer gives its training rows other values later,
    as `TargetEncoder` does.
    """
    if model.outer_rows is None:
        return np.zeros(len(y), dtype=bool)
    _, stored = model.outer_rows
    rows = as_one_task(outer_cells, model.family, y)
    matches = find_stored(rows, stored, stored_sizes=np.array([len(stored)]), has_copies=False)
    return matches.is_suspect


def as_one_task(cells: np.ndarray, family: Family, y: np.ndarray) -> HashedRows:
    """Prepare rows for hashing, as one task. `y` holds the family's codes for the targets.

    The targets are decoded first, since `refit` may give a label another code.
    """
    return HashedRows(cells, cell_numbers(family.targets.decode(y)), sizes=np.array([len(y)]))
