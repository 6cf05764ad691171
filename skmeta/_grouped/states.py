"""The store of tasks' states, which makes predicting a gather and a dot product.

Each task is adapted as soon as it gets rows, and its state (see `skmeta._learners.states`) is kept
and saved. A learner whose tasks are too large for that has `recent.RecentPredictors` instead. The
two classes have the same public methods.
"""

from dataclasses import dataclass, field, replace
from typing import Self, cast

import numpy as np
import torch

from skmeta._data.rows import Rows
from skmeta._grouped.by_key import ByKey
from skmeta._grouped.row_encoder import RowEncoder
from skmeta._grouped.store import RowStore
from skmeta._grouped.table import Table
from skmeta._learners.states import Checkpoints, Continued, TaskStates, take
from skmeta._saving.records import State

# Rows are answered so many at a time, which keeps their states and activations in the cache.
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class StoredStates:
    """It never changes. A task has a state if any of its rows has a label that the model knows."""

    states: ByKey[TaskStates] = field(default_factory=ByKey)
    checkpoints: ByKey[Checkpoints] = field(default_factory=ByKey)  # of long tasks

    # Answering.

    def outputs(
        self, table: Table, *, encoder: RowEncoder, store: RowStore, verbose: int
    ) -> torch.Tensor:
        """The predictive outputs for the table's rows, of shape (1, outputs, rows)."""
        n_rows = len(table.keys)
        prior = encoder.prior
        device = encoder.unwrapped.placement.for_use(prior.learner, n_rows).device
        if n_rows <= _ROWS_AT_ONCE:
            X = encoder.features(table)
            outputs = self._outputs_of(X, table.keys, table.times, encoder=encoder, device=device)
        else:
            outputs = self._outputs_in_blocks(table, encoder, device, verbose)
        return prior.family.offset(outputs, None if table.offsets is None else table.offsets[None])

    def _outputs_in_blocks(
        self, table: Table, encoder: RowEncoder, device: torch.device, verbose: int
    ) -> torch.Tensor:
        n_rows = len(table.keys)
        outputs = torch.empty(0, device="cpu")
        sizes = np.ones(n_rows, dtype=np.int8)
        for block in encoder.blocks(sizes, doing="predicting", verbose=verbose):
            part = table.take(np.arange(block.start, block.stop))
            X = encoder.features(part)
            step = _ROWS_AT_ONCE if device.type == "cpu" else len(X)
            for start in range(0, len(X), step):
                rows = slice(start, start + step)
                of_rows = self._outputs_of(
                    X[rows], part.keys[rows], part.times[rows], encoder=encoder, device=device
                )
                if not outputs.numel():
                    outputs = of_rows.new_empty(1, of_rows.shape[1], n_rows)
                outputs[:, :, block][:, :, rows] = of_rows
        return outputs

    def _outputs_of(
        self,
        X: np.ndarray,
        keys: np.ndarray,
        times: np.ndarray,
        *,
        encoder: RowEncoder,
        device: torch.device,
    ) -> torch.Tensor:
        """The outputs for encoded rows, before any exposure."""
        learner = encoder.prior.learner
        unadapted, _ = learner.unadapted
        known, states = self.states.get(keys)
        if states is None:
            return learner.outputs(unadapted, X, device, times)
        if len(keys) == 1:
            return learner.state_outputs(states, X, device, times)

        of_known = learner.state_outputs(states, X[known], device, times[known])
        outputs = of_known.new_empty(1, of_known.shape[1], len(keys))
        outputs[:, :, known] = of_known
        new = np.delete(np.arange(len(keys)), known)
        if len(new):
            outputs[:, :, new] = learner.outputs(unadapted, X[new], device, times[new])
        return outputs

    # Changing.

    def plus(
        self, keys: np.ndarray, new: Rows, *, encoder: RowEncoder, store: RowStore, verbose: int
    ) -> Self:
        """With the tasks of these rising `keys` adapted again. The `store` has their `new` rows."""
        updated, is_done = self._resumed(keys, new, encoder, store)
        keys = keys[~is_done]
        if not len(keys):
            return updated
        updated = replace(updated, checkpoints=updated.checkpoints.without(keys))
        # Tasks of like size are solved together, with little padding.
        sizes = store.counts(keys)
        by_size = np.argsort(sizes, kind="stable")
        for block in encoder.blocks(sizes[by_size], doing="adapting", verbose=verbose):
            of_block = keys[np.sort(by_size[block])]
            updated = updated._from_all_rows(of_block, store.of(of_block), encoder)
        return updated

    def _resumed(
        self, keys: np.ndarray, new: Rows, encoder: RowEncoder, store: RowStore
    ) -> tuple[Self, np.ndarray]:
        """Go on from the checkpoints that the `new` rows leave valid. Mark the tasks so done."""
        is_done = np.zeros(len(keys), dtype=bool)
        tasks, start = self.checkpoints.get(keys)
        if start is None:
            return self, is_done
        first_times = cast(np.ndarray, new.time)[new.starts[tasks]]
        is_valid = (first_times >= start.open_from) & _are_ordinary(new, encoder)[tasks]
        rising = np.argsort(tasks)
        chosen = rising[is_valid[rising]]
        if not len(chosen):
            return self, is_done

        tasks, start = tasks[chosen], take(start, chosen)
        latest = store.latest(keys[tasks], store.counts(keys[tasks]) - start.n_settled)
        continued = _continued(latest, start, encoder)
        is_done[tasks] = continued.is_accurate
        return self._with(keys[tasks], continued), is_done

    def _from_all_rows(self, keys: np.ndarray, rows: Rows, encoder: RowEncoder) -> Self:
        prior = encoder.prior
        updated = self
        is_done = np.zeros(len(keys), dtype=bool)
        is_long = rows.sizes > prior.learner.rows_without_checkpoint
        if is_long.any():
            is_long &= _are_ordinary(rows, encoder)
        if is_long.any():
            continued = _continued(rows.select(is_long), None, encoder)
            updated = self._with(keys[is_long], continued)
            is_done[is_long] = continued.is_accurate

        # A label that the model lacks teaches nothing.
        is_due = prior.family.targets.is_known(rows.y) & ~is_done[rows.task_of_row]
        if not is_due.all():
            rows = rows.take(is_due)
            keys, rows = keys[rows.sizes > 0], replace(rows, sizes=rows.sizes[rows.sizes > 0])
        if not len(keys):
            return updated
        states = prior.learner.states(rows, prior.runtime(encoder.unwrapped.placement, rows))
        return replace(updated, states=updated.states.plus(keys, states))

    def _with(self, keys: np.ndarray, continued: Continued) -> Self:
        is_accurate = continued.is_accurate
        # If most of a task's rows are of its latest time, none may come before a checkpoint.
        has_rows = continued.checkpoints.n_rows > 0
        return replace(
            self,
            states=self.states.plus(keys[is_accurate], take(continued.states, is_accurate)),
            checkpoints=self.checkpoints.plus(
                keys[has_rows], take(continued.checkpoints, has_rows)
            ),
        )

    def without(self, keys: np.ndarray) -> Self:
        """With all that is known of these tasks erased."""
        return replace(
            self, states=self.states.without(keys), checkpoints=self.checkpoints.without(keys)
        )

    # Saving.

    def to_state(self) -> State:
        return {"states": self.states.to_state(), "checkpoints": self.checkpoints.to_state()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            ByKey.from_state(state["states"], TaskStates),
            ByKey.from_state(state["checkpoints"], Checkpoints),
        )


def _are_ordinary(rows: Rows, encoder: RowEncoder) -> np.ndarray:
    """Mark the tasks whose rows all teach, with weights that later rows will not change."""
    family = encoder.prior.family
    is_ordinary = family.targets.is_known(rows.y) & family.weighs_alone(rows)
    return np.logical_and.reduceat(is_ordinary, rows.starts)


def _continued(rows: Rows, start: Checkpoints | None, encoder: RowEncoder) -> Continued:
    prior = encoder.prior
    return prior.learner.continued(rows, prior.runtime(encoder.unwrapped.placement, rows), start)
