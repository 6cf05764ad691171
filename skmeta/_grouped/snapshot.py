"""All that a grouped model has learned and holds. It never changes, so threads can share it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from skmeta._certificates.coverage import Coverage
from skmeta._certificates.record import Certificate
from skmeta._certificates.thresholds import HeldOutCounts
from skmeta._compose.callers import Surroundings
from skmeta._data.rows import Rows
from skmeta._estimators.diagnostics import warn_of_targets
from skmeta._families.base import Family
from skmeta._grouped.ids import warn_of_other_spellings
from skmeta._grouped.ledger import Batch, Ledger
from skmeta._grouped.serving import Server
from skmeta._grouped.store import RowStore, Segment
from skmeta._grouped.table import Layout, Table, TaskRuns
from skmeta._prior.records import RECORDS
from skmeta._runtime.hashing import runs
from skmeta._saving.records import State


@dataclass(frozen=True, eq=False)
class Snapshot:
    owner: str  # the estimator's name, for messages
    layout: Layout
    server: Server
    store: RowStore
    n_tasks: int
    certificate: Certificate
    ledger: Ledger | None = None  # format 2 has none
    coverage: Coverage | None = None
    counts: HeldOutCounts | None = None
    outside: Surroundings = Surroundings()  # noqa: RUF009, as it is a tuple
    outer_rows: tuple[np.ndarray, np.ndarray] | None = None  # keys and hashes, before a pipeline
    classes: np.ndarray | None = None  # that were announced
    has_forgotten: bool = False

    @property
    def family(self) -> Family:
        return self.server.meta._family

    def read(self, X: Any, with_times: bool = True) -> Table:
        table = self.layout.read(X, self.owner, with_times)
        if self.layout.widths and not (is_known := self.knows(table.keys)).all():
            firsts = np.unique(table.keys[~is_known], return_index=True)[1]
            unknown = table.ids.take(np.flatnonzero(~is_known)[firsts])
            warn_of_other_spellings(unknown, self.layout.widths, self.knows)
        return table

    def knows(self, keys: np.ndarray) -> np.ndarray:
        return self.store.counts(keys) > 0

    def outputs(self, table: Table, verbose: int = 0) -> torch.Tensor:
        return self.server.outputs(table, self.store, verbose)

    def plus(self, X: Any, y: Any, sample_weight: Any, classes: Any, verbose: int) -> "Snapshot":
        table, family, new = self.read(X), self.family, self
        table, y = table.to_learn_from(family.check(y, table.keys), sample_weight)
        if classes is not None:
            classes = family.check(classes, classes)
            family.encode(classes, classes, certifying=True)  # or they are of another type
            new = replace(
                self, classes=np.union1d(classes, classes if self.classes is None else self.classes)
            )
        if not len(y):
            return new
        # A class that was announced waits for `refit`. Until then, its rows teach nothing.
        if new.classes is not None:
            family.encode(others := y[~np.isin(y, new.classes)], others)
        rows = self.server.rows(table, tasks := table.tasks(), y, verbose, new.classes is not None)
        if encoder := self.server.own_encoder:
            encoder.warn_of_new_values(self.server.in_own_order(table).features)
        new = replace(
            new,
            store=self.store.plus(Segment(tasks.keys, rows)),
            ledger=self.ledger and self.ledger.plus(Batch.of(table, y)),
            n_tasks=self.n_tasks + int(np.count_nonzero(~self.knows(tasks.keys))),
        )
        new.warn_of_rows(table, tasks, rows, is_later=True)
        return new

    def warn_of_rows(self, table: Table, tasks: TaskRuns, rows: Rows, is_later: bool) -> None:
        """`rows` are the table's, and are stored behind their tasks' earlier ones."""
        if is_later and table.clock:
            self.store.warn_of_repeats(tasks.keys, rows, table.numbers[tasks.order])
        if not any(marks.any() for marks, _ in self.family.doubts(rows)):
            return
        whole = self.server.meta._learner.settings.in_unit_weights(self.store.of(tasks.keys))
        numbers = np.full(len(whole.y), -1)
        numbers[runs(whole.starts + whole.sizes - rows.sizes, rows.sizes)] = table.numbers[
            tasks.order
        ]
        warn_of_targets(
            self.family, whole, lambda i: f"row {numbers[i]} of the table", numbers >= 0
        )

    def without(self, ids: Any, must_be_known: bool = True) -> "Snapshot":
        frame = self.layout.id_frame(ids)
        is_known = self.knows(keys := self.layout.hashed(frame).keys())
        if must_be_known and not is_known.all():
            unknown = [column[is_known.argmin()] for column in frame.columns]
            shown = unknown[0] if len(unknown) == 1 else tuple(unknown)
            raise ValueError(f"The model has no task with the id {shown!r}. Nothing was forgotten.")
        if not is_known.any():
            return self
        outer = self.outer_rows
        kept = outer and ~np.isin(outer[0], keys)
        server, ledger = self.server.without(keys), self.ledger and self.ledger.without(keys)
        # A frozen encoder is the user's own object, and was not learned from these rows.
        if ledger and server.encoder and not server.is_frozen:
            id_columns, features = self.layout.frames_of(ledger.whole().columns)
            parents = self.layout.hashed(id_columns).parents() if server.encoder.parents_ else []
            server = server.only_of(features, parents)
        return replace(
            self,
            server=server,
            store=self.store.without(keys),
            ledger=ledger,
            n_tasks=self.n_tasks - len(np.unique(keys[is_known])),
            outer_rows=outer and (outer[0][kept], outer[1][kept]),
            has_forgotten=True,
        )

    def raw_rows(self, purpose: str) -> Batch:
        if self.ledger is None:
            raise ValueError(
                f"{purpose} needs the raw rows, but this model was saved by a release that kept "
                "only encoded ones. Fit it again on your table."
            )
        return self.ledger.whole()

    def packed(self) -> State:
        server = self.server
        return vars(self) | {
            "layout": vars(self.layout),
            "server": (server.estimator, server.encoder, server.keys, server.folds),
            "store": self.store.packed(),
            "ledger": self.ledger and self.ledger.packed(),
            "coverage": RECORDS.to_plain(self.coverage),
            "counts": RECORDS.to_plain(self.counts),
            "outside": self.outside._asdict(),
        }

    @classmethod
    def unpacked(cls, state: State) -> "Snapshot":
        readers: dict[str, Any] = {
            "layout": lambda fields: Layout(**fields),
            "server": lambda parts: Server(*parts),
            "store": RowStore.unpacked,
            "ledger": lambda batches: batches and Ledger.unpacked(batches),
            "outside": lambda fields: Surroundings(**fields),
        }
        return cls(
            **{name: readers.get(name, RECORDS.from_plain)(value) for name, value in state.items()}
        )
