"""Running a table's rows through the fitted preprocessing and learner, in bounded memory."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from skmeta._certificates.seen.rows import raw_cells
from skmeta._compose.mixing import trial_rows, why_void
from skmeta._compose.steps import transform
from skmeta._data.forms import naming, part_of_table
from skmeta._data.rows import Rows
from skmeta._estimators.functions import unwrap
from skmeta._estimators.grouped.encoder import TableEncoder
from skmeta._estimators.grouped.store import RowStore
from skmeta._estimators.grouped.table import Table, TaskRuns
from skmeta._runtime.memory import require_memory

_NUMBERS_AT_ONCE = 2**21


class Server:
    def __init__(
        self, estimator: Any, encoder: TableEncoder | None, n_columns: int, verbose: int
    ) -> None:
        """`encoder` takes the place of the first step, which lacks its rare values."""
        self._steps, self._meta = unwrap(estimator)
        if encoder is not None:
            self._steps[0] = "encoder", encoder
        self._all_steps = self._steps + [
            s for stage in self._meta.prior_._front for s in stage.steps
        ]
        self._n_columns, self._verbose = n_columns, verbose

    def check_rows_stay_apart(self, table: Table) -> None:
        X = table.features(trial_rows(len(table.keys)))
        if reason := why_void(self._all_steps, [X]):
            raise ValueError(f"In estimator, {reason}")

    def _blocks(self, costs: np.ndarray, doing: str) -> Iterator[slice]:
        """Runs of rows that each take bounded memory, where a row costs so many rows' worth."""
        width = math.prod(self._meta._learner.network.row_shape) + self._n_columns
        blocks = np.cumsum(costs) // max(1, _NUMBERS_AT_ONCE // width)
        edges = [0, *(np.flatnonzero(np.diff(blocks)) + 1).tolist(), len(costs)]
        with tqdm(
            total=len(costs), desc=doing, unit="row", disable=not self._verbose or len(edges) < 3
        ) as bar:
            for start, end in pairwise(edges):
                yield slice(start, end)
                bar.update(end - start)

    def _encoded(self, table: Table, rows: np.ndarray) -> np.ndarray:
        return self._meta._check_rows(
            transform(self._steps, table.features(rows)), table.number(rows)
        )

    def rows(self, table: Table, tasks: TaskRuns, y: np.ndarray, certifying: bool = False) -> Rows:
        meta, order = self._meta, tasks.order
        shape = len(order), *meta._learner.network.row_shape
        what = f"Keeping {len(order):,} encoded rows"
        require_memory(8 * math.prod(shape), what, "Use fewer rows, or fewer categories.")
        X, scaling = np.empty(shape), meta._learner.network.scaling
        with naming(None, None if table.numbers is None else part_of_table(X, y, table.numbers)):
            y = meta._family.encode(y, X, certifying=certifying)[order]
        last, names = self._steps[-1][1] if self._steps else None, meta.prior_._feature_names
        names = last.get_feature_names_out() if isinstance(last, TableEncoder) else names
        for block in self._blocks(np.ones(len(order), dtype=np.int8), "reading"):
            X[block] = self._encoded(table, order[block])
            sizes = np.unique(table.keys[order[block]], return_counts=True)[1]
            scaling.warn_of_clipping(Rows(X[block], y[block], sizes), names)
        return Rows(X, y, tasks.sizes, **table.extras(order))

    def raw(self, table: Table, rows: np.ndarray) -> np.ndarray | None:
        return raw_cells(self._all_steps, [table.features(rows)]) if self._all_steps else None

    def outputs(self, table: Table, store: RowStore) -> torch.Tensor:
        """Predictive outputs of shape (1, outputs, rows)."""
        meta, tasks, learner = self._meta, table.tasks(), self._meta._learner
        if not len(table.keys):
            raise ValueError("The table has no rows.")
        costs, outputs = np.ones(len(tasks.order), dtype=int), None
        costs[tasks.starts] += store.counts(tasks.keys)
        for block in self._blocks(costs, "predicting"):
            rows = tasks.order[block]
            keys, sizes = np.unique(table.keys[rows], return_counts=True)
            support = store.of(keys)
            y = np.zeros(len(rows), support.y.dtype)
            query = Rows(self._encoded(table, rows), y, sizes, **table.extras(rows))
            part = learner.query_outputs(support, query, meta._runtime(support, query))
            outputs = part.new_empty(1, part.shape[1], len(costs)) if outputs is None else outputs
            outputs[:, :, rows] = part
        return outputs  # type: ignore[return-value]
