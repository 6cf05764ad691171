"""Fitting the encoder and the meta-learner, or a user's pipeline, on some tasks of a table."""

from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from skmeta._compose.callers import Front, Surroundings
from skmeta._compose.walk import walk
from skmeta._data import splits
from skmeta._data.forms import part_of_table
from skmeta._estimators.meta import BaseMetaLearner, OneTable
from skmeta._grouped.effects import N_FOLDS
from skmeta._grouped.encoder import Context, TableEncoder, Training
from skmeta._grouped.serving import Server, raw_of
from skmeta._grouped.table import Layout, Table, TaskRuns
from skmeta._network.encoding import each_row_once
from skmeta._runtime.hashing import owners, positions
from skmeta._runtime.seeds import Stream, derive, root_seed

# More would hardly change the prior or its certificate.
_MOST_ROWS, _MOST_HELD_OUT = 400_000, 5_000
_ROWS_OF_A_TASK = 64  # that it keeps at least
_ENOUGH_HELD_OUT, _LEAST_HELD_OUT = 50, 0.125


class Split(NamedTuple):
    """Tasks to certify on, and tasks to train on with their folds. Both in order of appearance."""

    held_out: np.ndarray
    training: np.ndarray
    folds: np.ndarray

    @classmethod
    def of(cls, tasks: TaskRuns, known: np.ndarray, holdout: Any, seed: int) -> "Split":
        """As a list of the same tasks is split. No task that is `known` is held out."""
        order, ranks = tasks.by_first_row(), splits.task_ranks(n_tasks := len(known), seed)
        count = splits.n_held_out(holdout, n_tasks)
        if holdout == "auto":  # here the held-out tasks are also served, by a weaker prior
            count = min(count, max(_ENOUGH_HELD_OUT, int(_LEAST_HELD_OUT * n_tasks)))
        count, by_rank = min(count, _MOST_HELD_OUT), np.argsort(ranks)
        costs = np.cumsum(np.minimum(tasks.sizes[order[by_rank[count:]]], _ROWS_OF_A_TASK))
        training = np.sort(by_rank[count:][costs <= _MOST_ROWS])
        held_out = np.sort(by_rank[~known[order[by_rank]]][:count])
        return cls(order[held_out], order[training], (ranks[training] - count) % N_FOLDS)

    def training_rows(self, tasks: TaskRuns) -> tuple[np.ndarray, np.ndarray]:
        """Their places in the table, and the tasks' sizes. Very large tasks are thinned evenly."""
        sizes, most = tasks.sizes[self.training], _MOST_ROWS
        while np.minimum(sizes, most).sum() > _MOST_ROWS:
            most = max(most * 9 // 10, _ROWS_OF_A_TASK)
        kept = np.minimum(sizes, most)
        task = owners(kept)
        places = positions(kept).astype(int) * sizes[task] // kept[task]
        return tasks.order[tasks.starts[self.training][task] + places], kept


def fit_server(
    estimator: Any,
    params: dict[str, Any],
    pooled_estimator: Any,
    layout: Layout,
    table: Table,
    y: np.ndarray,
    all_targets: np.ndarray,
    split: Split,
    outside: Surroundings,
) -> Server:
    """Fit a copy of `estimator`, with `params` set on its meta-learner."""
    pipeline, tasks = clone(estimator), table.tasks()
    if isinstance(pipeline, BaseMetaLearner):
        steps = [("encoder", TableEncoder())] if pipeline.preprocessor is None else []
        pipeline = Pipeline([*steps, ("meta", pipeline)])
    meta = walk(pipeline)[0].model.set_params(holdout=0, **params)
    meta._validate_params()
    (rows, sizes), seed = split.training_rows(tasks), root_seed(meta.random_state)
    table, y, server = table.take(rows), y[rows], Server(pipeline)
    if isinstance(encoder := pipeline[0], TableEncoder):
        context = Context(split.folds.repeat(sizes), table.hashed.parents())
        training = _per_exposure(table, y, meta._family_kind.are_numbers, owners(sizes))
        encoder.learn(table.features, layout.has_names, layout.categorical, context, training)
        if pooled_estimator is not None:
            own_seed = derive(seed, Stream.PREPROCESSOR)
            encoder.learn_pooled(pooled_estimator, table.features, context, training, own_seed)
        X, ready = None, encoder.encode(table.features, context)
        pipeline.steps[0] = "encoder", encoder.to_share(table.features, context, training.tasks)
        by_key = np.argsort(keys := tasks.keys[split.training])
        server = Server(pipeline, encoder, keys[by_key], split.folds[by_key].astype(np.int8))
    else:
        X = table.own_features()
        ready = _through_steps(pipeline, X, y)
    steps = walk(pipeline)[0].steps
    own = (Front(steps, X, True),) if steps else ()
    extras = table.extras() | ({} if table.clock else {"time": None})
    given = OneTable(extras | {"sizes": sizes}, all_targets, X is None)
    with each_row_once():
        meta._fit(
            {None: part_of_table(ready, y, table.numbers)},
            np.zeros(len(sizes), dtype=bool),
            seed,
            outside._replace(fronts=(*outside.fronts, *own)),
            raw_of(steps, table),
            given,
        )
    return server


def _per_exposure(table: Table, y: np.ndarray, are_numbers: bool, tasks: np.ndarray) -> Training:
    if table.offsets is None:
        return Training(y, are_numbers, tasks, table.weights)
    exposures = np.exp(table.offsets)
    weights = exposures if table.weights is None else exposures * table.weights
    return Training(y / exposures, True, tasks, weights / weights.mean())


def _through_steps(pipeline: Pipeline, X: Any, y: np.ndarray) -> Any:
    for each in (each for each in walk(pipeline)[0].around if len(each) > 1):
        with config_context(enable_metadata_routing=False):
            X = (front := each[:-1]).fit_transform(X, y)
        each.steps[:-1] = front.steps  # with `memory`, it has fitted copies
    return X
