"""From a table to a fitted grouped model."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.frozen import FrozenEstimator

from skmeta._certificates.of_fit import too_few_tasks
from skmeta._certificates.record import Certificate, voided, warn_if_vacuous
from skmeta._compose.callers import Surroundings
from skmeta._estimators.meta import BaseMetaLearner
from skmeta._estimators.preprocessing import cells_around
from skmeta._grouped.certifying import Given, Lineage, as_one_task, with_certificates
from skmeta._grouped.frame import as_table
from skmeta._grouped.ledger import Batch, Ledger
from skmeta._grouped.serving import Server
from skmeta._grouped.snapshot import Snapshot
from skmeta._grouped.store import RowStore, Segment
from skmeta._grouped.table import Layout, Table, TaskRuns
from skmeta._grouped.training import Split, fit_server
from skmeta._runtime.kept import keeping_embeddings
from skmeta._runtime.seeds import root_seed

_NONE_HELD_OUT = (
    "no task was held out. Set holdout=, or call certify on later rows or on fresh tasks."
)
_ALL_KNOWN = "the frozen model has every one of these tasks. Call certify on later rows."
_LATER_ROWS = "For the tasks that you have, call certify on later rows."


class Recipe(NamedTuple):
    """A grouped estimator's parameters. `meta` is the meta-learner in `estimator`."""

    owner: str
    columns: tuple  # the arguments of `Layout.of`
    estimator: Any
    meta: BaseMetaLearner
    meta_params: dict[str, Any]
    pooled_estimator: Any
    holdout: float | str
    ancestors: Lineage

    def refit(self, old: Snapshot) -> Snapshot:
        rows = old.raw_rows("refit")
        X = old.layout.table_of(rows.columns)
        new = self.fit(X, rows.y, rows.weights, old.classes, old.outside)
        return replace(new, outer_rows=old.outer_rows)

    @keeping_embeddings()
    def fit(
        self, X: Any, y: Any, sample_weight: Any, classes: Any, outside: Surroundings
    ) -> Snapshot:
        cells = cells_around(outside, {None: (X, y)}) if y is not None else None
        layout, table, y = self._read(X, y, sample_weight)
        tasks, verbose = table.tasks(), self.meta_params.get("verbose", 0)
        seed = root_seed(self.meta_params.get("random_state", self.meta.random_state))
        split = Split.of(tasks, known := self.ancestors.knows(tasks.keys), self.holdout, seed)
        classes = None if classes is None else self.meta._family_kind.check(classes, classes)
        if self.ancestors.models:
            server = self.ancestors.models[0].server
            server = replace(server, estimator=FrozenEstimator(server.estimator))
        elif isinstance(self.estimator, FrozenEstimator):
            server = Server(self.estimator)
        else:
            _warn_unless_grouped(tasks, self.columns[0])
            labels = self.meta._family_kind.one_of_each(y)
            labels = labels if classes is None else np.union1d(labels, classes)
            given = self.pooled_estimator, layout, table, y, labels, split, outside
            server = fit_server(self.estimator, self.meta_params, *given)
        server.check_rows_stay_apart(table)
        rows, outer = server.rows(table, tasks, y, verbose), None
        if cells is not None and len(cells) == table.X.shape[0]:
            hashed = as_one_task(cells[table.numbers[tasks.order]], server.meta._family, rows.y)
            outer = tasks.keys.repeat(tasks.sizes), hashed.examples
        model = Snapshot(
            self.owner,
            layout,
            server,
            RowStore((Segment(tasks.keys, rows),)),
            rows.n_tasks,
            self._no_certificate(server, known),
            Ledger((Batch.of(table, y),)),
            outside=outside.settled("Move that into estimator=."),
            outer_rows=outer,
            classes=classes,
        )
        model.warn_of_rows(table, tasks, rows, is_later=False)
        if len(split.held_out):
            model = with_certificates(
                model, Given(table, tasks, rows), split, known, self.ancestors.notes
            )
        if not outside.is_trial and rows.n_tasks > 1:
            warn_if_vacuous(model.certificate, stacklevel=8)
        return model

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Layout, Table, np.ndarray]:
        if y is None:
            raise ValueError(f"{self.owner} requires y to be passed, but the target y is None.")
        if isinstance(y, str):
            raise ValueError(f"y must hold the targets: fit(X.drop(columns={y!r}), X[{y!r}]).")
        layout = Layout.of(X := as_table(X), *self.columns)
        if any(each.layout.widths is None for each in self.ancestors.models):
            layout = replace(layout, widths=None)  # or a frozen model would not know its own ids
        table = layout.read(X, self.owner, with_times=True)
        if not len(table.keys):
            raise ValueError("The table has no rows.")
        table, y = table.to_learn_from(self.meta._family_kind.check(y, table.keys), sample_weight)
        if not len(y):
            raise ValueError("No row is left to learn from, as every weight or exposure is zero.")
        return layout.with_ids_of(table), table, y

    def _no_certificate(self, server: Server, known: np.ndarray) -> Certificate:
        blank = server.meta._claim().blank("holdout", "a betting limit", np.zeros(0))
        too_few = self.holdout == "auto" and too_few_tasks(len(known), blank.delta, _LATER_ROWS)
        reason = f"no task was held out, as {too_few}" if too_few else _NONE_HELD_OUT
        return voided(blank, _ALL_KNOWN if known.all() else reason)


def _warn_unless_grouped(tasks: TaskRuns, groups: Any) -> None:
    if len(tasks.keys) == 1 or tasks.sizes.max() == 1:
        what = "the same id in every row" if len(tasks.keys) == 1 else "another id in every row"
        warnings.warn(
            f"groups={groups!r} has {what}, so nothing can be learned about how tasks differ. "
            "Name the column that says whose row each is.",
            stacklevel=8,
        )
