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
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

Steps = list[tuple[str, Any]]

_FITS = ("fit", "fit_predict")
_TRIAL, _CROSS_VALIDATION = "_fit_and_score", "cross_validate"  # scikit-learn's functions


class Surroundings(NamedTuple):
    """What has seen the data of a `fit` besides the estimator itself."""

    obstacle: str | None = None  # why no certificate can come from that data
    n_candidates: int = 1  # how many settings a search chose among, by looking at it
    remedy: str | None = None  # unless the estimator's usual one will do
    steps: tuple[tuple[str, Any], ...] = ()  # the transformers in front, in turn
    is_direct: bool = True  # only pipelines and searches lie between those and the estimator
    is_trial: bool = False  # it is fitted on one fold, to be scored

    def reason(self, usual_remedy: str) -> str | None:
        if self.obstacle:
            return f"{self.obstacle}. {self.remedy or usual_remedy}"
        name = next((name for name, step in self.steps if learns(step)), None)
        return name and f"the pipeline's step {name!r} was fitted on the same data. {usual_remedy}"


class Scoring(NamedTuple):
    """How a search or a cross-validation scores the estimator that it is fitting."""

    scorer: Any = None
    has_groups: bool = False
    best_score: float = 0.0  # of a search that is fitting its winner


def _calls(*names: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """The running calls of these functions in this thread, innermost first, with their locals."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name in names:
            yield frame.f_code.co_name, frame.f_locals
        frame = frame.f_back


def fitting_now() -> Iterator[Any]:
    """The objects whose `fit` is running in this thread, innermost first."""
    return (call.get("self") for _, call in _calls(*_FITS))


def pipelines_being_fitted() -> Iterator[tuple[Pipeline, Any, Any]]:
    """Each with the X and the y that it was given."""
    for _, call in _calls(*_FITS):
        if isinstance(call.get("self"), Pipeline) and "X" in call:
            yield call["self"], call["X"], call.get("y")


def surroundings(inner: Any) -> Surroundings:
    found, is_on_its_rows, is_direct = Surroundings(), True, True
    for name, call in _calls(*_FITS, "score", _TRIAL):
        outer = call.get("self")
        if name == _TRIAL:
            found = found._replace(is_trial=True)
        if outer is None or outer is inner:
            continue
        if isinstance(outer, Pipeline):
            # Inside a transformer, nothing shows which rows an estimator is fitted on.
            is_on_its_rows &= outer.steps[-1][1] is inner
            if is_on_its_rows and (steps := active(outer.steps[:-1])):
                found = found._replace(steps=(*steps, *found.steps), is_direct=is_direct)
        elif getattr(outer, "__dict__", {}).get("best_estimator_") is inner:
            found = _searched(found, outer)
        else:
            is_direct &= isinstance(outer, BaseSearchCV)
        inner = outer
    return found


def _searched(found: Surroundings, search: Any) -> Surroundings:
    if isinstance(search, GridSearchCV):
        return found._replace(
            n_candidates=found.n_candidates * len(ParameterGrid(search.param_grid))
        )
    if isinstance(search, RandomizedSearchCV):
        return found._replace(n_candidates=found.n_candidates * search.n_iter)
    return found._replace(
        obstacle=f"{type(search).__name__} chose the settings by looking at the same data",
        remedy="Call skmeta.certify(search, ...) on fresh data, or use GridSearchCV.",
    )


def scoring(inner: Any) -> Scoring | None:
    """None unless a search or a cross-validation fits `inner`, or a pipeline that ends in it."""
    found = None
    for name, call in _calls(*_FITS, _TRIAL, _CROSS_VALIDATION):
        outer = call.get("self")
        if outer is inner or (isinstance(outer, Pipeline) and outer.steps[-1][1] is inner):
            inner = outer
        elif name == _TRIAL and call.get("estimator") is inner:
            found = Scoring(call.get("scorer"))
        elif name == _CROSS_VALIDATION and found:
            return found._replace(has_groups=call.get("groups") is not None)
        elif isinstance(outer, BaseSearchCV):
            has_groups = call.get("params", {}).get("groups") is not None
            best_score = 0.0 if found else getattr(outer, "best_score_", 0.0)
            return Scoring(call.get("scorers"), has_groups, best_score)
        else:
            break
    return found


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
