"""A grouped model's certificates: on held-out tasks, on fresh tasks, and on later rows."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from skmeta._certificates import late_labels
from skmeta._certificates.coverage import Coverage, bins_for
from skmeta._certificates.options import CertifyOptions
from skmeta._certificates.prequential import Turns, predict_in_turn
from skmeta._certificates.record import Certificate, noted
from skmeta._certificates.screening import TestRows, left_out_note, refuse_if_seen
from skmeta._certificates.seen.own_rows import find_stored
from skmeta._certificates.seen.rows import Hashed, Offered, cell_numbers, with_raw
from skmeta._certificates.thresholds import Counts, HeldOutCounts
from skmeta._data.rows import Rows
from skmeta._families.base import Family
from skmeta._grouped.later_rows import screen_later_rows
from skmeta._grouped.snapshot import Snapshot
from skmeta._grouped.table import Table, TaskRuns
from skmeta._grouped.training import Split
from skmeta._runtime.seeds import Stream, derive
from skmeta._runtime.warn import warn

_MOST_OTHERS = 48  # training tasks, on which the search for a threshold is planned
_NO_IDS = (
    "The frozen estimator holds no ids. This assumes that it was trained on none of these tasks, "
    "not even on other rows of theirs."
)
_FORGOTTEN = (
    "Some tasks were forgotten since the prior was learned. This assumes that none of these is "
    "among them."
)
_UNWEIGHTED = "Rows had weights. This counts each row alike, and leaves out those of weight 0."
_NESTED = "whose parents, such as regions, are those of the measured ones"


class Lineage(NamedTuple):
    """A model and the frozen ones that its prior came through. The last may not know its tasks."""

    models: list[Snapshot]
    lacks_ids: bool

    def knows(self, keys: np.ndarray) -> np.ndarray:
        return np.any([np.zeros(len(keys), bool), *(m.knows(keys) for m in self.models)], axis=0)

    @property
    def notes(self) -> tuple[str, ...]:
        notes = {_NO_IDS: self.lacks_ids, _FORGOTTEN: any(m.has_forgotten for m in self.models)}
        return tuple(note for note, applies in notes.items() if applies)


class Given(NamedTuple):
    """A table, its tasks, and their encoded rows."""

    table: Table
    tasks: TaskRuns
    rows: Rows

    @classmethod
    def of(cls, model: Snapshot, X: Any, y: Any, verbose: int) -> "Given":
        table = model.read(X)
        tasks, y = table.tasks(), model.family.targets.check(y, table.keys)
        if not len(y):
            raise ValueError("The table has no rows.")
        return cls(
            table,
            tasks,
            model.encoder.rows(table, tasks, y, verbose=verbose, allow_unknown_labels=True),
        )

    def select(self, chosen: np.ndarray) -> Rows:
        rows = self.rows.select(chosen)
        return rows if self.table.clock else replace(rows, time=None)

    def offered(self, model: Snapshot, chosen: np.ndarray) -> Offered:
        table, tasks = self.table, self.tasks
        raw = model.encoder.raw_cells(table.take(tasks.rows_of(chosen)))
        names = table.names(tasks.order[tasks.starts[chosen]])
        return Offered(with_raw(self.select(chosen), raw), names, have_ids=True)

    def described(
        self,
        certificate: Certificate,
        chosen: np.ndarray,
        known: np.ndarray,
        notes: tuple[str, ...],
    ) -> Certificate:
        # Tasks of one region are alike, so they are independent only given the regions.
        nested = (_NESTED,) if len(self.table.ids.names) > 1 and certificate.reason is None else ()
        period = self.table.period(self.tasks.rows_of(chosen))
        certificate = replace(
            certificate, period=period, conditions=certificate.conditions + nested
        )
        weighted = () if self.table.weights is None else (_UNWEIGHTED,)
        return noted(certificate, _known_note(known) + weighted + notes)


def with_certificates(
    model: Snapshot, given: Given, split: Split, known: np.ndarray, notes: tuple[str, ...]
) -> Snapshot:
    """With all that the held-out tasks can tell."""
    outside, seen = model.surroundings, []
    offered = replace(given.offered(model, split.held_out), obstacle=outside.reason(""))
    if not model.encoder.is_frozen:  # or its classes were fixed before this fit
        earlier = np.delete(given.rows.y, given.rows.row_indices(split.held_out))
        late = late_labels.late_labels(model.family, earlier)
        offered, of_labels = late_labels.as_unknown(offered, late)
        notes = of_labels + notes
    options = CertifyOptions("holdout", split="prequential")
    certificate = model.prior.certify(
        offered,
        options,
        model.placement,
        n_candidates=outside.n_candidates,
        complain=False,
        observe=lambda *found: seen.append(found),
    )
    certificate = given.described(certificate, split.held_out, known, notes + outside.notes)
    if not seen:
        return replace(model, certificate=certificate)
    [(turns, is_suspect)] = seen
    edges = bins_for(given.tasks.sizes[split.training], len(split.held_out))
    coverage, counts = Coverage.of(turns, is_suspect, model.family, edges), None
    if not model.family.targets.are_numbers:
        others = _others_in_turn(
            model, given, np.setdiff1d(split.training, split.held_out, True), turns
        )
        counts = HeldOutCounts(Counts.by_class(turns, is_suspect), others, turns.in_full)
    return replace(model, certificate=certificate, coverage=coverage, counts=counts)


def _others_in_turn(
    model: Snapshot, given: Given, tasks: np.ndarray, like: Turns
) -> tuple[Counts, ...]:
    if not len(tasks):
        return ()
    prior = model.prior
    rng = np.random.default_rng(derive(prior.learner.settings.seed, Stream.FORECAST))
    rows = given.select(rng.permutation(tasks)[: min(_MOST_OTHERS, like.tasks.max() + 1)])
    rows = rows.episodes(
        np.arange(rows.n_tasks),
        np.minimum(rows.sizes, like.in_full),
        None if given.table.clock else rng,
    )[0]
    turns = predict_in_turn(
        prior.learner,
        rows,
        prior.runtime(model.placement, rows),
        rng,
        not given.table.clock,
        like.in_full,
    )
    return Counts.by_class(turns, np.zeros(rows.n_tasks, dtype=bool))


def on_fresh_tasks(lineage: Lineage, given: Given, options: CertifyOptions) -> Certificate:
    model, known = lineage.models[0], lineage.knows(given.tasks.keys)
    remedy = 'Use tasks with new ids, or method="test" for later rows of known ones.'
    refuse_if_seen(known.sum(), len(known), "tasks", remedy)
    if known.any():
        warn(f"{_known_note(known)[0]} {remedy}")
    fresh = (order := given.tasks.by_first_row())[~known[order]]
    certificate = model.encoder.unwrapped.engine.certify(
        given.offered(model, fresh), options, model.placement
    )
    return given.described(certificate, fresh, known, lineage.notes)


def later_rows(lineage: Lineage, given: Given, outer: np.ndarray | None = None) -> TestRows:
    """In the table's order. `outer` are its cells before a pipeline around the model."""
    model, (table, tasks, rows) = lineage.models[0], given
    stores = [(each.store, each.layout.time is not None) for each in lineage.models]
    offered, seen = (
        given.offered(model, np.arange(rows.n_tasks)),
        model.prior.training_rows,
    )
    test = screen_later_rows(offered, tasks.keys, stores, seen)
    if (
        model.outer_rows
        and len(stored := model.outer_rows[1])
        and outer is not None
        and len(outer) == len(test.y)
    ):
        # A transformer can give its training rows other values later, as TargetEncoder does.
        found = find_stored(
            as_one_task(outer[tasks.order], model.family, test.y),
            stored,
            np.array([len(stored)]),
            False,
        )
        test = test._replace(is_suspect=test.is_suspect | found.suspects)
    period = table.period(tasks.order[test.is_counted])
    return test._replace(period=period, notes=test.notes + lineage.notes).take(
        np.argsort(tasks.order)
    )


def as_one_task(cells: np.ndarray, family: Family, y: np.ndarray) -> Hashed:
    """With the targets themselves, as their codes may change in `refit`."""
    return Hashed(cells, cell_numbers(family.targets.decode(y)), np.array([len(y)]))


def _known_note(known: np.ndarray) -> tuple[str, ...]:
    note = left_out_note(known.sum(), len(known), "tasks", "have known ids")
    return (note,) if known.any() else ()
