"""Running a table's rows through the fitted preprocessing and learner, in bounded memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from tqdm.auto import tqdm

from skmeta._certificates.seen.rows import cell_numbers, raw_cells
from skmeta._compose.mixing import trial_rows, why_void
from skmeta._compose.steps import Steps, transform
from skmeta._data.forms import naming, part_of_table
from skmeta._data.rows import Rows
from skmeta._estimators.functions import unwrap
from skmeta._estimators.meta import BaseMetaLearner
from skmeta._grouped.effects import NEW
from skmeta._grouped.encoder import Context, TableEncoder
from skmeta._grouped.frame import Frame, find
from skmeta._grouped.solved import Solved
from skmeta._grouped.store import RowStore
from skmeta._grouped.table import Table, TaskRuns
from skmeta._learners.base import Keep
from skmeta._runtime.memory import require_memory

_NUMBERS_AT_ONCE = 2**22
_MANY_ROWS = 10**4


def raw_of(steps: Steps, table: Table) -> np.ndarray | None:
    """The cells that go into `steps`, for the checks for seen rows."""
    if steps and isinstance(steps[0][1], TableEncoder):
        columns = [cell_numbers(column) for column in table.features.columns]
        return np.stack(columns or [np.zeros(len(table.keys))], 1)
    return raw_cells(steps, [table.own_features()]) if steps else None


@dataclass(frozen=True, eq=False)
class Server:
    """`encoder` stands in for the first step of `estimator`, which lacks its folds and rare values.

    `folds` are those of the training tasks, which have these rising `keys`.
    """

    estimator: Any
    encoder: TableEncoder | None = None
    keys: np.ndarray | None = None
    folds: np.ndarray | None = None

    @cached_property
    def meta(self) -> BaseMetaLearner:
        return unwrap(self.estimator)[1]

    @property
    def is_frozen(self) -> bool:
        """Whether the estimator was fitted elsewhere, and came in as a parameter."""
        return isinstance(self.estimator, FrozenEstimator)

    @cached_property
    def _steps(self) -> Steps:
        steps = unwrap(self.estimator)[0]
        return [("encoder", self.encoder), *steps[1:]] if self.encoder else steps

    @cached_property
    def own_encoder(self) -> TableEncoder | None:
        """Unless the user's own steps get the columns."""
        step = self._steps[0][1] if len(self._steps) == 1 else None
        return step if isinstance(step, TableEncoder) else None

    @property
    def all_steps(self) -> Steps:
        return self._steps + [step for stage in self.meta.prior_._front for step in stage.steps]

    def check_rows_stay_apart(self, table: Table) -> None:
        if self.own_encoder:
            return
        X = table.take(trial_rows(len(table.keys))).own_features()
        if reason := why_void(self.all_steps, [X]):
            raise ValueError(f"In estimator, {reason}")

    def in_own_order(self, table: Table) -> Table:
        """A frozen encoder may have had its columns in another order."""
        encoder, features = self.own_encoder, table.features
        if not encoder or encoder.names_ == features.names:
            return table
        wanted = range(len(encoder.names_))
        places = (
            find(
                table.take(np.arange(0)).own_features(),
                encoder.names_,
                encoder.has_names_,
                wanted,
                "estimator",
            )
            if wanted
            else []
        )
        return table._replace(features=features.part(places))

    def _blocks(self, costs: np.ndarray, doing: str, verbose: int) -> Iterator[slice]:
        """Runs of rows that each take bounded memory, where a row costs so many rows' worth."""
        width = math.prod(self.meta._learner.network.row_shape) + 8
        blocks = np.cumsum(costs) // max(1, _NUMBERS_AT_ONCE // width)
        edges = [0, *(np.flatnonzero(np.diff(blocks)) + 1).tolist(), len(costs)]
        with tqdm(
            total=len(costs), desc=doing, unit="row", disable=not verbose or len(edges) < 3
        ) as bar:
            for start, end in pairwise(edges):
                yield slice(start, end)
                bar.update(end - start)

    def without(self, keys: np.ndarray) -> "Server":
        """It no longer knows these tasks, and has kept no predictor."""
        if self.keys is None or self.folds is None:
            return replace(self)
        kept = ~np.isin(self.keys, keys)
        return replace(self, keys=self.keys[kept], folds=self.folds[kept])

    def only_of(self, features: Frame, parents: list[np.ndarray]) -> "Server":
        """Its own encoder, and the shared copy of that, keep only the categories of these rows."""
        assert self.encoder is not None
        (name, shared), *others = self.estimator.steps
        estimator = Pipeline([(name, shared.only_of(features, parents)), *others])
        return replace(self, estimator=estimator, encoder=self.encoder.only_of(features, parents))

    @cached_property
    def _solved(self) -> Solved:
        return Solved()

    def _keeper(self, keys: np.ndarray, sizes: np.ndarray) -> Keep | None:
        """A batch leaves its tasks' predictors behind, for as long as they push no others out."""
        if not self._solved.has_room(self.meta._learner.model_bytes(sizes)):
            return None
        return lambda task, found: self._solved.put(int(keys[task]), int(sizes[task]), found)

    def _of_one_task(self, table: Table, store: RowStore, n_rows: int) -> torch.Tensor:
        meta, key = self.meta, int(table.keys[0])
        if (predictor := self._solved.get(key, n_rows)) is None:
            support = store.of(table.keys[:1])
            [predictor] = meta._learner.predictors(support, meta._runtime(support))
            if n_rows:
                self._solved.put(key, n_rows, predictor)
        outputs = meta._learner.outputs(
            predictor, self.encoded(table), meta._fitted_device(len(table.keys))
        )
        return meta._family.offset(outputs, None if table.offsets is None else table.offsets[None])

    def _folds_of(self, keys: np.ndarray) -> np.ndarray:
        if self.keys is None or self.folds is None or not len(self.keys):
            return np.full(len(keys), NEW)
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[places] == keys, self.folds[places], NEW)

    def encoded(self, table: Table) -> np.ndarray:
        if encoder := self.own_encoder:
            context = Context(self._folds_of(table.keys), table.hashed.parents())
            return encoder.encode(self.in_own_order(table).features, context)
        return self.meta._check_rows(transform(self._steps, table.own_features()), table.numbers)

    def rows(
        self, table: Table, tasks: TaskRuns, y: np.ndarray, verbose: int, certifying: bool = False
    ) -> Rows:
        meta, order = self.meta, tasks.order
        shape = len(order), *meta._learner.network.row_shape
        what = f"Keeping {len(order):,} encoded rows"
        require_memory(8 * math.prod(shape), what, "Use fewer rows, or fewer categories.")
        X, scaling = np.empty(shape), meta._learner.network.scaling
        is_whole = len(order) == table.X.shape[0]
        with naming(None, None if is_whole else part_of_table(X, y, table.numbers)):
            y = meta._family.encode(y, X, certifying=certifying)[order]
        names = (
            self.own_encoder.get_feature_names_out
            if self.own_encoder
            else lambda: meta.prior_._feature_names
        )
        for block in self._blocks(np.ones(len(order), dtype=np.int8), "reading", verbose):
            X[block] = self.encoded(part := table.take(order[block]))
            if (sizes := np.unique(part.keys, return_counts=True)[1]).max() > 1:
                scaling.warn_of_clipping(Rows(X[block], y[block], sizes), names())
        extras = {name: None if v is None else v[order] for name, v in table.extras().items()}
        return Rows(X, y, tasks.sizes, **extras)

    def outputs(self, table: Table, store: RowStore, verbose: int) -> torch.Tensor:
        """Predictive outputs of shape (1, outputs, rows)."""
        if not len(keys := table.keys):
            raise ValueError("The table has no rows.")
        if len(keys) <= _MANY_ROWS and (keys == keys[0]).all():
            return self._of_one_task(table, store, int(store.counts(keys[:1])[0]))
        meta, tasks, learner = self.meta, table.tasks(), self.meta._learner
        costs, outputs = np.ones(len(tasks.order), dtype=int), None
        costs[tasks.starts] += store.counts(tasks.keys)
        for block in self._blocks(costs, "predicting", verbose):
            part = table.take(rows := tasks.order[block])
            keys, sizes = np.unique(part.keys, return_counts=True)
            support = store.of(keys)
            y = np.zeros(len(rows), support.y.dtype)
            query = Rows(self.encoded(part), y, sizes, offset=part.offsets)
            runtime, keep = meta._runtime(support, query), self._keeper(keys, support.sizes)
            found = learner.query_outputs(support, query, runtime, keep=keep)
            outputs = found.new_empty(1, found.shape[1], len(costs)) if outputs is None else outputs
            outputs[:, :, rows] = found
        return outputs  # type: ignore[return-value]
