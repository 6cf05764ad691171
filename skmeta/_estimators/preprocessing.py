"""Fitting and applying the transformers that a prior carries."""

import copy
from collections.abc import Collection
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from skmeta._certificates.seen.rows import raw_cells
from skmeta._compose import callers
from skmeta._compose.mixing import why_void
from skmeta._compose.stage import Stage
from skmeta._compose.steps import Steps, leaves, transform
from skmeta._compose.taskwise import pooled, pooled_alike, transform_each
from skmeta._data.forms import RawTask, is_empty, naming, rows_in_table, tables_in
from skmeta._data.tables import column_names, cut_like, in_order_of
from skmeta._estimators.prior import MetaPrior
from skmeta._runtime.seeds import seeded_copy
from skmeta._saving.format_2 import drop_fingerprints

Tasks = dict[Any, RawTask]


def names_of(X: Any) -> np.ndarray | None:
    return None if (names := column_names(X)) is None else np.array(names, dtype=object)


def fit_preprocessor(preprocessor: Any, training: Tasks, seed: int) -> tuple[Stage, Tasks]:
    """A fitted copy, and what it makes of these tasks for training."""
    transformer, tasks = seeded_copy(preprocessor, seed), pooled_alike(training)
    X, y = pooled(tasks.values())
    names, steps = names_of(X), [("preprocessor", transformer)]
    width = X.shape[1] if len(getattr(X, "shape", ())) > 1 else None
    # As in a pipeline, since `fit_transform` can differ from `transform` on purpose.
    outputs = cut_like(Pipeline(steps).fit_transform(X, y), [X for X, _ in tasks.values()])
    stage = Stage(
        tuple(steps),
        names,
        width,
        why_void(steps, [pooled(tasks.values())[0]]),
    )
    return stage, {name: (X, y) for X, (name, (_, y)) in zip(outputs, tasks.items(), strict=True)}


def copies_of(steps: Steps) -> Steps:
    """Fitting a pipeline again would change its own steps in place."""
    copies = [(name, copy.deepcopy(step)) for name, step in steps]
    for _, step in copies:
        drop_fingerprints(step)
    return copies


def stage_of(steps: Steps) -> Stage:
    first = next((step for _, step in leaves(steps)), None)
    columns = (getattr(first, name, None) for name in ("feature_names_in_", "n_features_in_"))
    return Stage(tuple(copies_of(steps)), *columns)


def cells_before(steps: Collection[tuple[str, Any]], tasks: Tasks) -> np.ndarray | None:
    """The raw rows of tasks that are about to go through `steps`, if there are any."""
    tables = [X for X, y in tasks.values() if not is_empty(X, y)]
    return raw_cells(list(steps), tables) if steps and tables else None


def cells_around(outside: callers.Surroundings, tasks: Tasks) -> np.ndarray | None:
    """The raw rows of the pipeline that is being fitted, in the order of these tasks."""
    cells = outside.rawest and raw_cells(outside.rawest.steps, tables_in(outside.rawest.X))
    if cells is None or not hasattr(next(iter(tasks.values())), "rows"):
        return cells
    order = np.concatenate(list(map(rows_in_table, tasks.values())))
    return cells[order] if len(order) == len(cells) else None


def in_fitted_order(names: np.ndarray | None, X: Any) -> Any:
    """A data frame's columns by name. Whether one may be missing is the transformer's to say."""
    X = in_order_of(names, X)
    if names is not None and (unknown := set(column_names(X) or ()) - set(names)):
        missing = [name for name in names if name not in (column_names(X) or ())]
        raise ValueError(
            f"X lacks the columns {missing}, and has {sorted(unknown, key=str)}, which fit did "
            "not see."
        )
    return X


def prepare_rows(prior: MetaPrior, X: Any) -> Any:
    for stage in prior._front:
        X = transform(list(stage.steps), in_fitted_order(stage.feature_names, X))
    return in_fitted_order(prior._feature_names, X)


def prepare_tasks(
    front: Collection[Stage], names: np.ndarray | None, tasks: Tasks
) -> tuple[Tasks, str | None]:
    """The tasks as they come out of the `front`, with these `names`, and why none may certify."""
    ready, obstacle = {name: task for name, task in tasks.items() if not is_empty(*task)}, None
    if not front or not ready:
        return tasks, None
    for stage in front:
        ready, steps = _in_fitted_order(stage.feature_names, ready), list(stage.steps)
        obstacle = obstacle or stage.obstacle or why_void(steps, (X for X, _ in ready.values()))
        ready = transform_each(steps, ready)
    return tasks | _in_fitted_order(names, ready), obstacle


def _in_fitted_order(names: np.ndarray | None, tasks: Tasks) -> Tasks:
    ordered = {}
    for name, (X, y) in tasks.items():
        with naming(name):
            ordered[name] = in_fitted_order(names, X), y
    return ordered


def refuse_without_steps(prior: MetaPrior, estimator: Any = None) -> None:
    """Unless a pipeline is fitting or scoring `estimator` right now, it is getting raw rows."""
    if prior._behind and not callers.look_around(estimator).steps:
        raise ValueError(
            f"This was fitted behind the pipeline's step {prior._behind[0]!r}, and would misread "
            "rows that have not been through it. Call skmeta.adapt(pipeline, ...) or "
            "skmeta.certify(pipeline, ...), or take skmeta.extract_prior(pipeline), which "
            "carries the transformers."
        )
