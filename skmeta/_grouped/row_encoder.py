"""From a `Table` to the rows of numbers that the prior takes.

The work is done by the steps of the grouped model's `estimator_`: the table's own `TableEncoder`,
or a user's transformers. This module runs them in blocks of bounded size, for `fit`, `partial_fit`,
`predict` and the certificates alike.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from tqdm.auto import tqdm

from skmeta._certificates.seen.rows import cell_numbers, raw_cells
from skmeta._compose.mixing import trial_rows, why_void
from skmeta._compose.steps import Steps, transform
from skmeta._data.forms import naming, part_of_table
from skmeta._data.rows import Rows
from skmeta._estimators.unwrap import Unwrapped, unwrap
from skmeta._grouped.cells import holds_numbers
from skmeta._grouped.encoder import NEW_TASK_FOLD, RawFeatures, TableEncoder
from skmeta._grouped.frame import Frame
from skmeta._grouped.layout import Layout
from skmeta._grouped.table import Table, TaskRuns
from skmeta._prior.prior import Prior
from skmeta._runtime.memory import require_memory

_NUMBERS_AT_ONCE = 2**22  # 32 MiB in float64
_NUMBERS_BESIDE_FEATURES = 8  # that a row also takes, for its key, its target, its time and so on


def raw_cells_of(steps: Steps, table: Table) -> np.ndarray | None:
    """The cells that go into `steps`, as numbers. Certificates look for seen rows among these."""
    if not steps:
        return None
    _, first_step = steps[0]
    if not isinstance(first_step, TableEncoder):
        return raw_cells(steps, [table.features_as_given()])
    columns = [cell_numbers(column) for column in table.features.columns]
    return np.stack(columns or [np.zeros(len(table.keys))], axis=1)


def without_columns(X: np.ndarray, columns: Sequence[int]) -> np.ndarray:
    """Return encoded rows with zeros in these columns, so that the others keep their indices."""
    if not columns:
        return X
    X = X.copy()
    X[:, columns] = 0
    return X


@dataclass(frozen=True, eq=False)
class RowEncoder:
    """The fitted `estimator`, which ends in the meta-learner, and how to get rows through it.

    Users may share `estimator`, so its `TableEncoder` lacks rare categories and knows no task. The
    `full_encoder`, which has them all, stands in for it here. Its target encodings are
    cross-fitted: each training task is in a *fold*, and is encoded from the other folds, so that
    the task's labels never reach its own features. The last three fields are None if there is no
    such encoder, as with a user's own transformers.
    """

    estimator: Any
    full_encoder: TableEncoder | None = None
    training_keys: np.ndarray | None = None  # of the training tasks, in rising order
    training_folds: np.ndarray | None = None  # of those same tasks

    @cached_property
    def unwrapped(self) -> Unwrapped:
        return unwrap(self.estimator)

    @cached_property
    def prior(self) -> Prior:
        """The fitted `Prior`, cached for speed.

        To certify, take `unwrapped.engine` instead. That is the same prior, but with the `delta`
        and the bound that the meta-learner has at this moment, after any `set_params`.
        """
        return self.unwrapped.engine

    @property
    def is_frozen(self) -> bool:
        """Whether the estimator was fitted elsewhere, and came in as a parameter."""
        return isinstance(self.estimator, FrozenEstimator)

    @cached_property
    def _steps(self) -> Steps:
        steps = self.unwrapped.steps
        return [("encoder", self.full_encoder), *steps[1:]] if self.full_encoder else steps

    @cached_property
    def table_encoder(self) -> TableEncoder | None:
        """The encoder that reads the columns. None if a user's transformers read them."""
        if len(self._steps) != 1:
            return None
        [(_, step)] = self._steps
        return step if isinstance(step, TableEncoder) else None

    @cached_property
    def time_columns(self) -> list[int]:
        """The indices of the columns of `features` that come from `order_by`."""
        return self.table_encoder.time_columns if self.table_encoder else []

    @cached_property
    def text_columns(self) -> list[int]:
        """The indices of the columns of `features` that come from `text_features`."""
        return self.table_encoder.text_columns if self.table_encoder else []

    @property
    def runs_users_transformers(self) -> bool:
        """Whether a row's encoding may vary in its last digits, as with the size of its batch."""
        return self.table_encoder is None or bool(self.text_columns)

    @property
    def _all_steps(self) -> Steps:
        """The pipeline's steps, and then the meta-learner's `preprocessor`."""
        return self._steps + [step for stage in self.prior.stages for step in stage.steps]

    def raw_cells(self, table: Table) -> np.ndarray | None:
        return raw_cells_of(self._all_steps, self.in_fitted_order(table))

    def refuse_if_rows_mix(self, table: Table) -> None:
        """Refuse a user's transformer whose output for a row depends on the rows beside it."""
        if self.table_encoder:
            return
        X = table.take(trial_rows(len(table.keys))).features_as_given()
        if reason := why_void(self._all_steps, [X]):
            raise ValueError(f"In estimator, {reason}")

    def in_fitted_order(self, table: Table) -> Table:
        """The table with its features in the encoder's order, which differs if that is frozen."""
        encoder = self.table_encoder
        if not encoder or encoder.has_columns(table.features.names):
            return table
        names = table.features.names
        if encoder.has_names_ and set(names) == set(encoder.names_):
            index_of = {name: index for index, name in enumerate(names)}
            indices = [index_of[name] for name in encoder.names_]
            return table._replace(features=table.features.select(indices))
        if isinstance(table.X, np.ndarray) and len(table.features.names) == len(encoder.names_):
            return table  # an array has no names to go by
        header = table.take(np.arange(0)).features_as_given()
        indices = encoder.find_columns(header, owner="estimator")
        return table._replace(features=table.features.select(indices))

    def feature_order(self, layout: Layout) -> list[int]:
        """The index among the layout's features of each column that `table_encoder` takes."""
        encoder = self.table_encoder
        assert encoder is not None
        names = layout.feature_names
        if not encoder.names_ or encoder.has_columns(names):
            return list(range(len(encoder.names_)))
        header = layout.features_as_table(Frame(names, [np.empty(0)] * len(names), n_rows=0))
        return encoder.find_columns(header, owner="estimator")

    def numeric_features(self, layout: Layout, table: Table) -> list[int]:
        """The indices of the features that hold numbers or dates, in the table of `fit`."""
        if self.table_encoder:
            order = self.feature_order(layout)
            return [order[index] for index in self.table_encoder.numeric_inputs]
        return [
            index
            for index, cells in enumerate(table.features.columns)
            if index not in layout.categorical and (holds_numbers(cells) or cells.dtype.kind == "M")
        ]

    def features(self, table: Table, out: np.ndarray | None = None) -> np.ndarray:
        """The table's rows as the learner takes them, in the table's order.

        If there is an `out`, which is zeros in the shape of the result, it is filled and returned.
        """
        if self.table_encoder:
            has_its_times = self.table_encoder.takes_times_from(table.time_name)
            raw = RawFeatures(
                frame=self.in_fitted_order(table).features,
                folds=self.folds_of(table.keys),
                parents=table.hashed_ids.parents(),
                times=table.times if has_its_times else None,
            )
            return self.table_encoder.encode(raw, out)
        X = self.through_users_steps(table.features_as_given(), table.row_numbers)
        if out is None:
            return X
        out[:] = X
        return out

    def through_users_steps(self, X: Any, row_numbers: np.ndarray | None = None) -> np.ndarray:
        """Encode a table of features, where there is no `table_encoder`."""
        X = transform(self._steps, X)
        return self.prior.check_rows(X, owner=self.unwrapped.name, row_numbers=row_numbers)

    def has_trained_on(self, keys: np.ndarray) -> np.ndarray:
        """Mark the keys of training tasks. Without a `full_encoder`, none is known to be one."""
        return self.folds_of(keys) != NEW_TASK_FOLD

    def folds_of(self, keys: np.ndarray) -> np.ndarray:
        """Return the fold of each key's task, or `NEW_TASK_FOLD` if it did not train."""
        if self.training_keys is None or self.training_folds is None or not len(self.training_keys):
            return np.full(len(keys), NEW_TASK_FOLD)
        nearest = self.training_keys.searchsorted(keys)
        is_training_task = self.training_keys.take(nearest, mode="clip") == keys
        return np.where(
            is_training_task, self.training_folds.take(nearest, mode="clip"), NEW_TASK_FOLD
        )

    def rows(
        self,
        table: Table,
        tasks: TaskRuns,
        y: np.ndarray,
        *,
        verbose: int,
        allow_unknown_labels: bool = False,
    ) -> Rows:
        """The table and its checked targets `y`, encoded and in the order of `tasks`."""
        network = self.prior.learner.network
        n_rows = len(tasks.order)
        require_memory(
            8 * n_rows * math.prod(network.row_shape),  # in float64
            f"Keeping {n_rows:,} encoded rows",
            "Use fewer rows, fewer columns, or fewer categories.",
        )
        X = np.zeros((n_rows, *network.row_shape))

        # If rows were dropped, an error must still name a row by its number in the user's table.
        has_all_rows = n_rows == table.X.shape[0]
        rows_in_table = None if has_all_rows else part_of_table(X, y, table.row_numbers)
        with naming(name=None, task=rows_in_table):
            y = self.prior.family.targets.encode(y, X, certifying=allow_unknown_labels)[tasks.order]

        for block in self.blocks(np.ones(n_rows, dtype=np.int8), doing="reading", verbose=verbose):
            part = table.take(tasks.order[block])
            self.features(part, out=X[block])
            if (part.keys[1:] == part.keys[:-1]).any():  # a task has several rows
                _, sizes = np.unique(part.keys, return_counts=True)
                self._warn_of_clipping(Rows(X[block], y[block], sizes))
        return Rows(
            X,
            y,
            tasks.sizes,
            # Zeros that are never written to take no memory.
            time=table.times[tasks.order] if table.times.any() else np.zeros(n_rows),
            offset=None if table.offsets is None else table.offsets[tasks.order],
            weight=None if table.weights is None else table.weights[tasks.order],
        )

    def _warn_of_clipping(self, rows: Rows) -> None:
        # Time moves on, so a time far beyond those of training is no sign of a mistake. Nor is a
        # text on a new topic. Their columns are blanked in place and put back, which saves a copy
        # of all the others.
        exempt = self.text_columns + self.time_columns
        values = rows.X[:, exempt]
        rows.X[:, exempt] = 0
        self.prior.learner.network.scaling.warn_of_clipping(rows, self._names)
        rows.X[:, exempt] = values

    @cached_property
    def _names(self) -> np.ndarray | None:
        """The names of the columns that `features` gives."""
        if self.table_encoder:
            return self.table_encoder.get_feature_names_out()
        return self.prior.feature_names

    def blocks(self, memory_in_rows: np.ndarray, *, doing: str, verbose: int) -> Iterator[slice]:
        """Yield slices of consecutive rows that each take bounded memory.

        Row i needs the memory of ``memory_in_rows[i]`` encoded rows. `doing` labels the progress
        bar.
        """
        width = math.prod(self.prior.learner.network.row_shape) + _NUMBERS_BESIDE_FEATURES
        block_size = max(1, _NUMBERS_AT_ONCE // width)
        total = int(memory_in_rows.sum())
        if total < block_size:
            yield slice(0, len(memory_in_rows))
            return
        # A block starts at each row that brings the running total to a multiple of its size.
        multiples = np.arange(block_size, total + 1, block_size)
        starts = np.unique(np.cumsum(memory_in_rows).searchsorted(multiples))
        starts = starts[starts > 0]
        is_quiet = not verbose or not len(starts)
        with tqdm(total=len(memory_in_rows), desc=doing, unit="row", disable=is_quiet) as bar:
            for start, end in pairwise([0, *starts.tolist(), len(memory_in_rows)]):
                yield slice(start, end)
                bar.update(end - start)

    def without_tasks(self, keys: np.ndarray) -> "RowEncoder":
        """A copy that takes these tasks for new ones."""
        if self.training_keys is None or self.training_folds is None:
            return self
        stays = ~np.isin(self.training_keys, keys)
        return replace(
            self, training_keys=self.training_keys[stays], training_folds=self.training_folds[stays]
        )

    def with_categories_of(self, features: Frame, parents: list[np.ndarray]) -> "RowEncoder":
        """A copy whose two encoders hold only the categories and the parents of these rows."""
        assert self.full_encoder is not None
        (name, shared_encoder), *later_steps = self.estimator.steps
        estimator = Pipeline([(name, shared_encoder.only_of(features, parents)), *later_steps])
        full_encoder = self.full_encoder.only_of(features, parents)
        return replace(self, estimator=estimator, full_encoder=full_encoder)
