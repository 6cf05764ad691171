"""Training a grouped model's `estimator_`: first the encoder, and then the prior behind it.

`Split` says which tasks are held out and which train. `train_estimator` fits a copy of the user's
`estimator` on the rows of the latter alone, so that certificates cover the preprocessing too.
"""

from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from skmeta._compose.callers import Front, Surroundings
from skmeta._compose.walk import walk
from skmeta._data import splits
from skmeta._data.rows import indices_in_task, task_indices
from skmeta._estimators.meta import BaseMetaLearner, family_kind_of, fit_on_table
from skmeta._grouped.encoder import (
    N_FOLDS,
    RawFeatures,
    TableEncoder,
    TimeColumn,
    TrainingTargets,
    holds_dates,
)
from skmeta._grouped.layout import Layout
from skmeta._grouped.row_encoder import RowEncoder, raw_cells_of
from skmeta._grouped.table import Table, TaskRuns
from skmeta._prior.training import TrainingTable
from skmeta._runtime.seeds import Stream, derive, root_seed

# More rows would hardly change the prior, and more held-out tasks hardly its certificate.
_MOST_ROWS = 400_000
_MOST_HELD_OUT = 5_000
_FEWEST_ROWS_OF_A_TASK = 64  # a large task is never thinned below this; tasks are left out instead
# A held-out task is served too, by a prior that has not learned from it. So by default no more are
# held out than this many, or this fraction if that is more.
_ENOUGH_HELD_OUT = 50
_FRACTION_HELD_OUT = 0.125


class Split(NamedTuple):
    """Indices among a table's `tasks`, each in the order in which the tasks first appear."""

    tasks: TaskRuns
    held_out: np.ndarray
    training: np.ndarray
    # For each training task, a number below `N_FOLDS`. Whatever the encoder learns from targets, it
    # learns for a task from the tasks with other numbers (cross-fitting).
    folds: np.ndarray

    @classmethod
    def of(
        cls, tasks: TaskRuns, is_known: np.ndarray, *, holdout: float | str, seed: int
    ) -> "Split":
        """Choose the held-out tasks at random, as a meta-learner would among a list of tasks.

        `is_known` marks the tasks that a frozen model has seen, which are never held out. It is
        all False unless the prior is frozen, so a task that is held out never trains the prior.
        """
        n_tasks = len(is_known)
        n_held_out = splits.n_held_out(holdout, n_tasks)
        if holdout == "auto":
            n_held_out = min(n_held_out, max(_ENOUGH_HELD_OUT, int(_FRACTION_HELD_OUT * n_tasks)))
        n_held_out = min(n_held_out, _MOST_HELD_OUT)

        # From here on a task is numbered by its first appearance, which does not depend on its id.
        appearing = tasks.by_first_row()
        ranks = splits.task_ranks(n_tasks, seed)
        shuffled = np.argsort(ranks)
        held_out = np.sort(shuffled[~is_known[appearing[shuffled]]][:n_held_out])
        others = shuffled[n_held_out:]
        fewest_rows = np.minimum(tasks.sizes[appearing[others]], _FEWEST_ROWS_OF_A_TASK)
        training = np.sort(others[np.cumsum(fewest_rows) <= _MOST_ROWS])
        folds = (ranks[training] - n_held_out) % N_FOLDS
        return cls(tasks, held_out=appearing[held_out], training=appearing[training], folds=folds)


class TrainingRowsOfTable(NamedTuple):
    """The rows to train on, one task after another."""

    layout: Layout
    table: Table
    y: np.ndarray
    sizes: np.ndarray  # by task, as are the next two
    keys: np.ndarray
    folds: np.ndarray
    all_targets: np.ndarray  # each class once, held-out tasks' too; or any one number

    @classmethod
    def of(
        cls, layout: Layout, table: Table, y: np.ndarray, *, split: Split, all_targets: np.ndarray
    ) -> "TrainingRowsOfTable":
        """Take the training tasks' rows. If they are too many, the largest tasks are thinned."""
        tasks = split.tasks
        full_sizes = tasks.sizes[split.training]
        largest = _MOST_ROWS
        while np.minimum(full_sizes, largest).sum() > _MOST_ROWS:
            largest = max(largest * 9 // 10, _FEWEST_ROWS_OF_A_TASK)
        sizes = np.minimum(full_sizes, largest)

        # A thinned task keeps evenly spaced rows, so that they still span its whole time.
        task_of_row = task_indices(sizes)
        within_task = (
            indices_in_task(sizes).astype(int) * full_sizes[task_of_row] // sizes[task_of_row]
        )
        rows = tasks.order[tasks.starts[split.training][task_of_row] + within_task]
        return cls(
            layout=layout,
            table=table.take(rows),
            y=y[rows],
            sizes=sizes,
            keys=tasks.keys[split.training],
            folds=split.folds,
            all_targets=all_targets,
        )


def train_estimator(
    estimator: Any,
    rows: TrainingRowsOfTable,
    *,
    meta_params: dict[str, Any],
    text_transformers: dict[int, Any],
    pooled_estimator: Any,
    declared_order: list[Any] | None,
    surroundings: Surroundings,
) -> RowEncoder:
    """Fit a copy of `estimator`, with `meta_params` set on its meta-learner."""
    pipeline = _as_pipeline(clone(estimator))
    meta = walk(pipeline)[0].model.set_params(holdout=0, **meta_params)
    seed = root_seed(meta.random_state)
    table = rows.table

    has_own_encoder = isinstance(pipeline[0], TableEncoder)
    if has_own_encoder:
        users_features = None
        encoder, X = _fit_own_encoder(
            pipeline,
            rows,
            are_numbers=family_kind_of(meta).target_kind.are_numbers,
            text_transformers=text_transformers,
            pooled_estimator=pooled_estimator,
            seed=derive(seed, Stream.PREPROCESSOR),
        )
    else:
        users_features = table.features_as_given()
        encoder = RowEncoder(pipeline)
        X = _fit_users_steps(pipeline, users_features, rows.y)

    # The pipeline's own `fit` is not running, so the meta-learner must be told of its steps.
    steps = walk(pipeline)[0].steps
    if steps:
        own_front = Front(steps, users_features, is_direct=True)
        surroundings = surroundings._replace(fronts=(*surroundings.fronts, own_front))
    training_table = TrainingTable(
        X=X,
        y=rows.y,
        row_numbers=table.row_numbers,
        sizes=rows.sizes,
        time=table.times if _time_column(rows) else None,
        offset=table.offsets,
        weight=table.weights,
        all_targets=rows.all_targets,
        declared_order=declared_order,
        raw_cells=raw_cells_of(steps, table),
        is_encoded=has_own_encoder,
    )
    fit_on_table(meta, training_table, seed=seed, surroundings=surroundings)
    return encoder


def _as_pipeline(estimator: Any) -> Pipeline:
    """A bare meta-learner gets a `TableEncoder` in front, unless it has a `preprocessor`."""
    if not isinstance(estimator, BaseMetaLearner):
        return estimator
    steps = [("encoder", TableEncoder())] if estimator.preprocessor is None else []
    return Pipeline([*steps, ("meta", estimator)])


def _fit_own_encoder(
    pipeline: Pipeline,
    rows: TrainingRowsOfTable,
    *,
    are_numbers: bool,
    text_transformers: dict[int, Any],
    pooled_estimator: Any,
    seed: int,
) -> tuple[RowEncoder, np.ndarray]:
    """Fit the pipeline's `TableEncoder`, and leave a copy there that may be shared.

    Also return the encoded training rows.
    """
    full_encoder = pipeline[0]
    raw = RawFeatures(
        frame=rows.table.features,
        folds=rows.folds.repeat(rows.sizes),
        parents=rows.table.hashed_ids.parents(),
        times=rows.table.times,
    )
    targets = _targets_per_exposure(rows, are_numbers=are_numbers)
    full_encoder.learn(
        raw,
        targets,
        has_names=rows.layout.has_names,
        categorical=rows.layout.categorical,
        text_transformers=text_transformers,
        time_column=_time_column(rows),
        pooled_estimator=pooled_estimator,
        seed=seed,
    )
    pipeline.steps[0] = "encoder", full_encoder.to_share(raw, targets.task_of_row)

    by_key = np.argsort(rows.keys)
    encoder = RowEncoder(
        pipeline,
        full_encoder=full_encoder,
        training_keys=rows.keys[by_key],
        training_folds=rows.folds[by_key].astype(np.int8),
    )
    return encoder, full_encoder.encode(raw)


def _time_column(rows: TrainingRowsOfTable) -> TimeColumn | None:
    """Describe the column of `order_by`, if the encoder and the prior are to learn from it."""
    frame = rows.table.time_column
    # The target is proportional to an exposure, which therefore must have no other effect.
    if frame is None or rows.layout.time == rows.layout.exposure:
        return None
    [name], [values] = frame.names, frame.columns
    return TimeColumn(name, holds_dates(values, name))


def _targets_per_exposure(rows: TrainingRowsOfTable, *, are_numbers: bool) -> TrainingTargets:
    """What the encoder learns from. A row with an exposure becomes a rate, weighted by it."""
    table = rows.table
    task_of_row = task_indices(rows.sizes)
    if table.offsets is None:
        return TrainingTargets(rows.y, are_numbers, task_of_row=task_of_row, weights=table.weights)
    exposures = np.exp(table.offsets)
    weights = exposures if table.weights is None else exposures * table.weights
    return TrainingTargets(
        rows.y / exposures, are_numbers, task_of_row=task_of_row, weights=weights / weights.mean()
    )


def _fit_users_steps(pipeline: Pipeline, X: Any, y: np.ndarray) -> Any:
    """Fit the transformers of a pipeline, and of any pipeline at its end. Return their output."""
    for nested in walk(pipeline)[0].around:
        if len(nested) == 1:
            continue
        transformers = nested[:-1]
        with config_context(enable_metadata_routing=False):
            X = transformers.fit_transform(X, y)
        nested.steps[:-1] = transformers.steps  # with `memory`, it has fitted copies of them
    return X
