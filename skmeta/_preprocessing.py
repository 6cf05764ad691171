"""Fitting and applying the transformers that a prior carries."""

import copy
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from skmeta._prior import MetaPrior
from skmeta._seen import callers, transformed
from skmeta._seen.memory import Marks
from skmeta._seen.mixing import why_void
from skmeta._seen.stage import Stage
from skmeta._tasks.forms import RawTask, is_empty, naming
from skmeta._tasks.tables import column_names, cut_like, in_order_of
from skmeta._taskwise import pooled, pooled_alike, transform_through

Tasks = dict[Any, RawTask]


class Prepared(NamedTuple):
    """Tasks as the network gets them, the rows that were seen before, and why none may count."""

    tasks: Tasks
    marks: tuple[Marks, ...] = ()
    obstacle: str | None = None


def names_of(X: Any) -> np.ndarray | None:
    return None if (names := column_names(X)) is None else np.array(names, dtype=object)


def fit_preprocessor(preprocessor: Any, training: Tasks, seed: int) -> tuple[Stage, Tasks]:
    """A fitted copy, and what it makes of these tasks for training."""
    transformer, tasks = clone(preprocessor), pooled_alike(training)
    unseeded = (n for n, v in transformer.get_params().items() if v is None)
    transformer.set_params(**{n: seed for n in unseeded if n.split("__")[-1] == "random_state"})
    X, y = pooled(tasks.values())
    raw = transformed.as_raw_rows(tasks.values()) if callers.learns(transformer) else None
    names, steps = names_of(X), [("preprocessor", transformer)]
    width = X.shape[1] if len(getattr(X, "shape", ())) > 1 else None
    # As in a pipeline, since `fit_transform` can differ from `transform` on purpose.
    outputs = cut_like(Pipeline(steps).fit_transform(X, y), [X for X, _ in tasks.values()])
    stage = Stage(
        tuple(steps),
        names,
        width,
        raw and transformed.memory_of(raw),
        why_void(steps, [pooled(tasks.values())]),
    )
    return stage, {name: (X, y) for X, (name, (_, y)) in zip(outputs, tasks.items(), strict=True)}


def stage_of(steps: callers.Steps) -> Stage:
    """From copies, because fitting a pipeline again changes its steps in place."""
    first = callers.leaves(steps)[0][1]
    columns = (getattr(first, name, None) for name in ("feature_names_in_", "n_features_in_"))
    return Stage(tuple(copy.deepcopy(steps)), *columns)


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
        X = callers.transform_plainly(list(stage.steps), in_fitted_order(stage.feature_names, X))
    return in_fitted_order(prior._feature_names, X)


def prepare_tasks(front: Collection[Stage], names: np.ndarray | None, tasks: Tasks) -> Prepared:
    """`names` are those of the columns that come out of the `front`."""
    ready = {name: task for name, task in tasks.items() if not is_empty(*task)}
    if not front or not ready:
        return Prepared(tasks)
    marks, obstacle = [], None
    for stage in front:
        ready, steps = _in_fitted_order(stage.feature_names, ready), list(stage.steps)
        obstacle = obstacle or stage.obstacle or why_void(steps, ready.values())
        if stage.memory and (raw := transformed.as_raw_rows(ready.values())):
            marks.append(Marks(stage.memory.find_together(raw)))
        ready, seen = transform_through(steps, ready)
        marks += seen
    return Prepared(tasks | _in_fitted_order(names, ready), tuple(marks), obstacle)


def _in_fitted_order(names: np.ndarray | None, tasks: Tasks) -> Tasks:
    ordered = {}
    for name, (X, y) in tasks.items():
        with naming(name):
            ordered[name] = in_fitted_order(names, X), y
    return ordered


def refuse_without_steps(prior: MetaPrior, estimator: Any = None) -> None:
    """Unless a pipeline is fitting or scoring `estimator` right now, it is getting raw rows."""
    if prior._behind and not callers.surroundings(estimator).steps:
        raise ValueError(
            f"This was fitted behind the pipeline's step {prior._behind[0]!r}, and would misread "
            "rows that have not been through it. Call skmeta.adapt(pipeline, ...) or "
            "skmeta.certify(pipeline, ...), or take skmeta.extract_prior(pipeline), which "
            "carries the transformers."
        )
