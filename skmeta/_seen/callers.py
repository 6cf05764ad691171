"""The pipelines and searches that an estimator is being fitted in.

scikit-learn hands the last step of a pipeline nothing but the data, and a search's winner
nothing but its parameters. Both decide whether a certificate holds, and the call stack is the
only place that shows them.
"""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, ParameterGrid, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

Steps = list[tuple[str, Any]]


class Surroundings(NamedTuple):
    """What has seen the data of a `fit` besides the estimator itself."""

    obstacle: str | None  # why no certificate can come from that data
    n_candidates: int  # how many settings a search chose among, by looking at it
    remedy: str | None = None  # unless the estimator's usual one will do

    def reason(self, usual_remedy: str) -> str | None:
        return self.obstacle and f"{self.obstacle}. {self.remedy or usual_remedy}"


def _calls_of_fit() -> Iterator[Mapping[str, Any]]:
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name in ("fit", "fit_predict"):
            yield frame.f_locals
        frame = frame.f_back


def fitting_now() -> Iterator[Any]:
    """The objects whose `fit` is running in this thread, innermost first."""
    return (call.get("self") for call in _calls_of_fit())


def pipelines_being_fitted() -> Iterator[tuple[Pipeline, Any, Any]]:
    """Each with the X and the y that it was given."""
    for call in _calls_of_fit():
        if isinstance(call.get("self"), Pipeline) and "X" in call:
            yield call["self"], call["X"], call.get("y")


def last_steps_being_fitted() -> list[Any]:
    return [each.steps[-1][1] for each in fitting_now() if isinstance(each, Pipeline)]


def surroundings(estimator: Any) -> Surroundings:
    obstacle, n_candidates = None, 1
    for outer in fitting_now():
        if isinstance(outer, Pipeline) and outer.steps[-1][1] is estimator:
            if names := [name for name, step in active(outer.steps[:-1]) if learns(step)]:
                obstacle = f"the pipeline's step {names[0]!r} was fitted on the same data"
        elif getattr(outer, "__dict__", {}).get("best_estimator_") is not estimator:
            continue
        elif isinstance(outer, GridSearchCV):
            n_candidates *= len(ParameterGrid(outer.param_grid))
        elif isinstance(outer, RandomizedSearchCV):
            n_candidates *= outer.n_iter
        else:
            obstacle = f"{type(outer).__name__} chose the settings by looking at the same data"
        estimator = outer
    return Surroundings(obstacle, n_candidates)


def active(steps: Steps) -> Steps:
    return [(name, step) for name, step in steps if step is not None and step != "passthrough"]


def leaves(steps: Steps, thaw: bool = True) -> Steps:
    """The transformers in turn, from inside pipelines and, if `thaw`, frozen estimators."""
    found = []
    for name, step in steps:
        while thaw and isinstance(step, FrozenEstimator):
            step = step.estimator
        found += leaves(active(step.steps), thaw) if isinstance(step, Pipeline) else [(name, step)]
    return found


def transform_plainly(steps: Steps, X: Any) -> Any:
    """Past any TaskWise's own record of rows, which only certificates need to ask."""
    for name, step in leaves(steps):
        is_taskwise = hasattr(step, "_transform_tasks")
        X = transform_plainly([(name, step.transformer_)], X) if is_taskwise else step.transform(X)
    return X


def learns(transformer: Any) -> bool:
    """Whether fitting can make the transformer depend on the data."""
    if isinstance(transformer, Pipeline):
        return any(learns(step) for _, step in active(transformer.steps))
    if isinstance(transformer, FrozenEstimator):
        return False
    if hasattr(transformer, "_learns"):
        return transformer._learns
    return not hasattr(transformer, "__sklearn_tags__") or get_tags(transformer).requires_fit
