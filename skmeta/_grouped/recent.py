"""Answering a table's rows where an adapted task is too large to be kept for all tasks.

That is so if all layers adapt, or if the last layer is wide. The prior then adapts on the stored
rows of each task that is asked about. That is the slow part, so the predictor is remembered until
the task gets another row. Other learners have `states.StoredStates`, with the same public methods.
"""

from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import torch

from skmeta._data.rows import Rows
from skmeta._grouped.row_encoder import RowEncoder
from skmeta._grouped.store import RowStore
from skmeta._grouped.table import Table
from skmeta._learners.base import Keep

_MOST_BYTES = 2**28  # 256 MiB, for the predictors of all tasks
_BYTES_OF_OBJECTS = 2**10  # about what a predictor takes besides its arrays
_MOST_ROWS_UNBLOCKED = 10**4  # of one task; more are answered in blocks, as for many tasks


class _Entry(NamedTuple):
    n_rows: int  # that the task had when the predictor was adapted
    predictor: Any
    n_bytes: int


class RecentPredictors:
    """The predictors of the tasks that were asked about lately. They are never saved.

    A task only ever gains rows, so a predictor is up to date if it had as many as the task has.
    When there is no more room, the oldest go first.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._n_bytes = 0
        self._entries: dict[int, _Entry] = {}  # by key, the oldest first

    def outputs(
        self, table: Table, *, encoder: RowEncoder, store: RowStore, verbose: int
    ) -> torch.Tensor:
        """The predictive outputs for the table's rows, of shape (1, outputs, rows)."""
        n_rows = len(table.keys)
        if n_rows <= _MOST_ROWS_UNBLOCKED and (table.keys == table.keys[0]).all():
            return _of_one_task(table, encoder, store, self)

        tasks = table.tasks()
        # A task's stored rows are read along with the first row that is asked of it.
        memory_in_rows = np.ones(n_rows, dtype=int)
        memory_in_rows[tasks.starts] += store.counts(tasks.keys)
        result = torch.empty(0, device="cpu")
        for block in encoder.blocks(memory_in_rows, doing="predicting", verbose=verbose):
            rows = tasks.order[block]
            of_block = _of_many_tasks(table.take(rows), encoder, store, self)
            if not block.start:
                result = of_block.new_empty(1, of_block.shape[1], n_rows)
            result[:, :, rows] = of_block
        return result

    def plus(
        self, keys: np.ndarray, new: Rows, *, encoder: RowEncoder, store: RowStore, verbose: int
    ) -> "RecentPredictors":
        """Nothing is adapted until it is asked about."""
        return self

    def without(self, keys: np.ndarray) -> "RecentPredictors":
        """An empty cache, as a forgotten task may come back with as many rows as it had."""
        return RecentPredictors()

    def to_state(self) -> None:
        return None

    # The cache.

    def get(self, key: int, n_rows: int) -> Any:
        """The task's predictor, or None if there is none for so many rows."""
        entry = self._entries.get(key)
        return entry.predictor if entry and entry.n_rows == n_rows else None

    def has_room(self, n_bytes: int = 0) -> bool:
        return self._n_bytes + n_bytes < _MOST_BYTES

    def put(self, key: int, n_rows: int, predictor: Any) -> None:
        arrays = (value for value in vars(predictor).values() if isinstance(value, np.ndarray))
        entry = _Entry(n_rows, predictor, _BYTES_OF_OBJECTS + sum(a.nbytes for a in arrays))
        with self._lock:
            self._drop(key)
            self._entries[key] = entry
            self._n_bytes += entry.n_bytes
            while not self.has_room():
                self._drop(next(iter(self._entries)))

    def _drop(self, key: int) -> None:
        if key in self._entries:
            self._n_bytes -= self._entries.pop(key).n_bytes


def _of_one_task(
    table: Table, encoder: RowEncoder, store: RowStore, recent: RecentPredictors
) -> torch.Tensor:
    """The outputs for a table whose rows all have one key, adapting only if that is due."""
    prior = encoder.prior
    placement = encoder.unwrapped.placement
    key = int(table.keys[0])
    n_stored = int(store.counts(table.keys[:1])[0])
    predictor = recent.get(key, n_stored)
    if predictor is None:
        support = store.of(table.keys[:1])
        [predictor] = prior.learner.predictors(support, prior.runtime(placement, support))
        if n_stored:
            recent.put(key, n_stored, predictor)
    per_exposure = prior.outputs(predictor, encoder.features(table), placement, _times(table))
    return prior.family.offset(per_exposure, None if table.offsets is None else table.offsets[None])


def _of_many_tasks(
    table: Table, encoder: RowEncoder, store: RowStore, recent: RecentPredictors
) -> torch.Tensor:
    """The outputs for a table whose rows are sorted by key."""
    prior = encoder.prior
    keys, sizes = np.unique(table.keys, return_counts=True)
    support = store.of(keys)
    no_targets = np.zeros(len(table.keys), dtype=support.y.dtype)
    query = Rows(
        encoder.features(table), no_targets, sizes, offset=table.offsets, time=_times(table)
    )

    def remember(task: int, predictor: Any) -> None:
        recent.put(int(keys[task]), int(support.sizes[task]), predictor)

    # A large batch must not push out the predictors that single rows are being answered from.
    keep: Keep | None = None  # `query_outputs` calls this with each predictor that it adapts
    if recent.has_room(prior.learner.model_bytes(support.sizes)):
        keep = remember
    return prior.query_outputs(support, query, encoder.unwrapped.placement, keep=keep)


def _times(table: Table) -> np.ndarray | None:
    """The times at which the rows are asked about, or None if the model has no `order_by`."""
    return None if table.time_name is None else table.times
