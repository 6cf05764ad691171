"""The transformers in front of a prior's network: fitting them, and running users' rows through.

A prior carries them as `Stage`s. One stage is the meta-learner's `preprocessor`, and another may be
the steps of a pipeline that `extract_prior` took along. The *raw cells* are what went into the
first transformer, as numbers. Certificates look for seen rows among those, because a transformer
can make different rows alike, or give one row other values later.
"""

import copy
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from sklearn.pipeline import Pipeline

from skmeta._certificates.seen.rows import raw_cells
from skmeta._compose.callers import Surroundings
from skmeta._compose.mixing import why_void
from skmeta._compose.steps import Stage, Steps, leaves, transform
from skmeta._compose.taskwise import aligned_for_pooling, pooled, transform_each
from skmeta._data.forms import RawTask, is_empty, is_task_list, naming, rows_in_table, tables_in
from skmeta._data.tables import column_names, cut_like, in_order_of
from skmeta._prior.tuning import Tuning
from skmeta._runtime.seeds import seeded_copy
from skmeta._saving.format_2 import drop_fingerprints

Tasks = dict[Any, RawTask]  # by the names that messages give them


class Incoming(NamedTuple):
    """Tasks on their way to a prior, with what any transformers so far have left to remember."""

    tasks: Tasks
    raw_cells: np.ndarray | None = None
    obstacle: str | None = None  # why no certificate can come from them


def through_steps(steps: Steps, tasks: Tasks) -> Incoming:
    """Run tasks through the fitted steps of a user's pipeline. An empty task stays as it is."""
    with_rows = _with_rows(tasks)
    return Incoming(
        tasks=tasks | transform_each(steps, with_rows),
        raw_cells=cells_before(steps, with_rows),
        obstacle=why_void(steps, (X for X, _ in with_rows.values())),
    )


def through_stages(
    stages: Collection[Stage], tasks: Tasks, *, output_names: np.ndarray | None
) -> tuple[Tasks, str | None]:
    """Run tasks through a prior's own stages. Also say why they may not certify, if so."""
    transformed = _with_rows(tasks)
    if not stages or not transformed:
        return tasks, None
    obstacle = None
    for stage in stages:
        steps = list(stage.steps)
        transformed = _tasks_in_fitted_order(stage.feature_names, transformed)
        obstacle = obstacle or stage.obstacle
        obstacle = obstacle or why_void(steps, (X for X, _ in transformed.values()))
        transformed = transform_each(steps, transformed)
    return tasks | _tasks_in_fitted_order(output_names, transformed), obstacle


def rows_through_stages(stages: Collection[Stage], X: Any, output_names: np.ndarray | None) -> Any:
    """Run the rows of one table through a prior's own stages."""
    for stage in stages:
        X = transform(list(stage.steps), _in_fitted_order(stage.feature_names, X))
    return _in_fitted_order(output_names, X)


def fit_preprocessor(
    preprocessor: Any, training: Tasks, seed: int, tuning: Tuning | None = None
) -> tuple[Stage, Tasks]:
    """Fit a copy on the pooled training tasks. Return it with those tasks, transformed."""
    tasks = aligned_for_pooling(training)
    X, y = pooled(tasks.values())
    names = names_of(X)
    n_features = X.shape[1] if len(getattr(X, "shape", ())) > 1 else None
    steps = [("preprocessor", seeded_copy(preprocessor, seed))]
    if tuning is None:
        # As in a pipeline, since `fit_transform` can differ from `transform` on purpose.
        pooled_output = Pipeline(steps).fit_transform(X, y)
    else:
        [(_, transformer)] = steps
        tuning.fit(transformer, X, y)
        pooled_output = transform(steps, X)
    outputs = cut_like(pooled_output, [X for X, _ in tasks.values()])
    transformed = {
        name: (output, y) for output, (name, (_, y)) in zip(outputs, tasks.items(), strict=True)
    }
    X_again, _ = pooled(tasks.values())  # a transformer may have changed X in place
    return Stage(tuple(steps), names, n_features, why_void(steps, [X_again])), transformed


def stage_of(steps: Steps) -> Stage:
    """Copies of a pipeline's fitted steps, for a prior to carry."""
    first = next((step for _, step in leaves(steps)), None)
    return Stage(
        tuple(copies_of(steps)),
        feature_names=getattr(first, "feature_names_in_", None),
        n_features=getattr(first, "n_features_in_", None),
    )


def copies_of(steps: Steps) -> Steps:
    """Deep copies, because fitting the user's pipeline again would change its steps in place."""
    copies = [(name, copy.deepcopy(step)) for name, step in steps]
    for _, step in copies:
        drop_fingerprints(step)
    return copies


def cells_before(steps: Collection[tuple[str, Any]], tasks: Tasks) -> np.ndarray | None:
    """The raw cells of tasks that are about to go through `steps`. None if there are no steps."""
    tables = [X for X, _ in _with_rows(tasks).values()]
    return raw_cells(list(steps), tables) if steps and tables else None


def cells_around(surroundings: Surroundings, tasks: Tasks) -> np.ndarray | None:
    """The raw cells that went into the pipeline that is being fitted, in the order of `tasks`."""
    pipeline = surroundings.outermost_direct
    if pipeline is None:
        return None
    cells = raw_cells(pipeline.steps, tables_in(pipeline.X))
    # If the pipeline got a list, its cells are in order already, wherever those tasks came from.
    remember_their_rows = hasattr(next(iter(tasks.values())), "rows")
    were_cut_from_a_table = remember_their_rows and not is_task_list(pipeline.X)
    if cells is None or not were_cut_from_a_table:
        return cells
    order = np.concatenate([rows_in_table(task) for task in tasks.values()])
    # A step may have dropped or added rows, and then the cells cannot be matched with them.
    return cells[order] if len(order) == len(cells) else None


def names_of(X: Any) -> np.ndarray | None:
    """A data frame's column names, as scikit-learn keeps them. None for any other table."""
    names = column_names(X)
    return None if names is None else np.array(names, dtype=object)


def _with_rows(tasks: Tasks) -> Tasks:
    return {name: task for name, task in tasks.items() if not is_empty(*task)}


def _in_fitted_order(names: np.ndarray | None, X: Any) -> Any:
    """A data frame's columns in the order of `names`.

    A column that is merely missing passes, as the transformer may not need it.
    """
    X = in_order_of(names, X)
    if names is None:
        return X
    present = column_names(X) or []
    unknown = set(present) - set(names)
    if unknown:
        missing = [name for name in names if name not in present]
        raise ValueError(
            f"X lacks the columns {missing}, and has {sorted(unknown, key=str)}, which fit did not "
            "see. Pass the same columns as in fit."
        )
    return X


def _tasks_in_fitted_order(names: np.ndarray | None, tasks: Tasks) -> Tasks:
    ordered = {}
    for name, (X, y) in tasks.items():
        with naming(name):
            ordered[name] = _in_fitted_order(names, X), y
    return ordered
