"""The pipelines, searches and wrappers that an estimator is being fitted in.

scikit-learn hands the last step of a pipeline nothing but the data, and a search's winner
nothing but its parameters. Both decide whether a certificate holds, and the call stack is the
only place that shows them. No other module reads it.
"""

import inspect
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple

from joblib.parallel import BatchedCalls
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import (
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    ParameterGrid,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier, OutputCodeClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer

from skmeta._compose.mixing import MIXES_ROWS, MIXING_REMEDY, mixes_rows
from skmeta._compose.steps import Steps, active, learns
from skmeta._data.forms import tables_in
from skmeta._runtime.sklearn_private import FIT_ONE_FOLD, BaseSearchCV

_FITS = ("fit", "fit_predict")
# These hand each row on unchanged and at most once, or `look_around` allows for what they do.
_PASS_ROWS_ON = (
    BaseSearchCV,
    CalibratedClassifierCV,
    ColumnTransformer,
    FeatureUnion,
    FixedThresholdClassifier,
    FunctionTransformer,
    MultiOutputClassifier,
    MultiOutputRegressor,
    OneVsOneClassifier,
    OneVsRestClassifier,
    OutputCodeClassifier,
    Pipeline,
    TransformedTargetRegressor,
    TunedThresholdClassifierCV,
    VotingClassifier,
    VotingRegressor,
)
_UNSEEN = (
    "This was fitted {}, where skmeta could not see what was around it. It assumes that no "
    "transformer or search out there saw the same data."
)


class Front(NamedTuple):
    """A pipeline's transformers, and the X that goes into them."""

    steps: Steps
    X: Any
    is_direct: bool  # only pipelines and searches lie between them and the estimator


class Surroundings(NamedTuple):
    """What has seen the data of a `fit` besides the estimator itself."""

    obstacle: str | None = None  # why no certificate can come from that data
    n_candidates: int = 1  # how many settings a search chose among, by looking at it
    remedy: str | None = None  # unless the estimator's usual one will do
    fronts: tuple[Front, ...] = ()  # the outermost first
    is_trial: bool = False  # it is fitted on one fold, to be scored
    notes: tuple[str, ...] = ()  # what could not be seen

    @property
    def steps(self) -> Steps:
        return [step for front in self.fronts for step in front.steps]

    @property
    def rawest(self) -> Front | None:
        """The outermost whose rows are known to be those that the estimator gets."""
        return next((front for front in self.fronts if front.is_direct), None)

    def settled(self, usual_remedy: str) -> "Surroundings":
        """With the same `reason`, and with none of the user's objects."""
        name = next((name for name, step in self.steps if learns(step)), None)
        obstacle = self.obstacle or (
            None if name is None else f"the pipeline's step {name!r} was fitted on the same data"
        )
        return Surroundings(
            obstacle, self.n_candidates, self.remedy or usual_remedy, notes=self.notes
        )

    def reason(self, usual_remedy: str) -> str | None:
        settled = self.settled(usual_remedy)
        return settled.obstacle and f"{settled.obstacle}. {settled.remedy}"


class Scoring(NamedTuple):
    """How a search or a cross-validation scores the estimator that it is fitting."""

    scorer: Any = None
    may_have_groups: bool = False
    best_score: float = 0.0  # of a search that is fitting its winner


def _frames() -> Iterator[FrameType]:
    """The running calls in this thread, innermost first."""
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _calls(*names: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """The running calls of these functions, with their local variables."""
    for frame in _frames():
        if frame.f_code.co_name in names:
            yield frame.f_code.co_name, frame.f_locals


def _untrusted_wrapper() -> Any:
    """The scikit-learn wrapper around this fit that may have built its rows from their labels.

    Only those that are known to pass rows on are trusted, so a new one in scikit-learn is not.
    """
    being_fitted = [call.get("self") for _, call in _calls(*_FITS)]
    for frame in _frames():
        if not frame.f_globals.get("__name__", "").startswith("sklearn."):
            continue
        outer = frame.f_locals.get("self")
        if not _is_fitted_by_sklearn(outer) or isinstance(outer, _PASS_ROWS_ON):
            continue
        if isinstance(outer, StackingClassifier | StackingRegressor):
            # Its base estimators get the rows as they are. Only the final one gets their answers.
            final = getattr(outer, "final_estimator_", None)
            if not any(each is final for each in being_fitted):
                continue
        return outer
    return None


def _is_fitted_by_sklearn(estimator: Any) -> bool:
    """Whether it has a `fit` from scikit-learn. A user's class with only its mixins has not."""
    bases = type(estimator).__mro__
    return any(base.__module__.startswith("sklearn.") and "fit" in vars(base) for base in bases)


def _is_in_worker() -> bool:
    return any(isinstance(call.get("self"), BatchedCalls) for _, call in _calls("__call__"))


def is_by_hand() -> bool:
    """Whether no pipeline or estimator of ours is behind the `fit` that is running."""
    outers = (call.get("self") for _, call in _calls(*_FITS))
    is_inside = any(isinstance(o, Pipeline) or hasattr(type(o), "certified_bound_") for o in outers)
    return not is_inside and not _is_in_worker()


def surroundings(inner: Any) -> Surroundings:
    """What has seen the data that `inner` is being fitted on."""
    found = look_around(inner)
    if (wrapper := _untrusted_wrapper()) is not None:
        return found._replace(
            obstacle=(
                f"it was fitted inside a {type(wrapper).__name__}, which may have built or chosen "
                "its rows by looking at the same labels"
            ),
            remedy="Call certify on fresh data, prepared as that wrapper prepares it.",
        )
    if any(mixes_rows(front.steps, tables_in(front.X)) for front in found.fronts):
        return found._replace(obstacle=MIXES_ROWS, remedy=MIXING_REMEDY)
    return found


def look_around(inner: Any) -> Surroundings:
    """The pipelines and searches around `inner`, with no check of what they do to its rows."""
    found, is_on_its_rows, is_direct = Surroundings(), True, True
    if _is_in_worker():
        found = found._replace(notes=(_UNSEEN.format("in a parallel worker"),))
    for name, call in _calls(*_FITS, "score", FIT_ONE_FOLD):
        outer = call.get("self")
        if name == FIT_ONE_FOLD:
            found = found._replace(is_trial=True)
        if outer is None or outer is inner:
            continue
        if isinstance(outer, Pipeline):
            # Inside a transformer, nothing shows which rows an estimator is fitted on.
            is_last, steps = outer.steps[-1][1] is inner, active(outer.steps[:-1])
            is_on_its_rows &= is_last
            if is_on_its_rows and steps:
                front = Front(steps, call.get("X"), is_direct)
                found = found._replace(fronts=(front, *found.fronts))
            elif any(learns(step) for _, step in (steps if is_last else steps[:-1])):
                found = found._replace(notes=(_UNSEEN.format("inside a pipeline's transformer"),))
        elif getattr(outer, "__dict__", {}).get("best_estimator_") is inner:
            found = _searched(found, outer)
        else:
            is_direct &= isinstance(outer, BaseSearchCV)
            if isinstance(outer, TransformedTargetRegressor) and learns(outer.transformer):
                found = found._replace(
                    obstacle="the target's transformer was fitted on the same data",
                    remedy="Give TransformedTargetRegressor a func instead.",
                )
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
    for name, call in _calls(*_FITS, FIT_ONE_FOLD, "cross_validate"):
        outer = call.get("self")
        if outer is inner or (isinstance(outer, Pipeline) and outer.steps[-1][1] is inner):
            inner = outer
        elif name == FIT_ONE_FOLD and call.get("estimator") is inner:
            # A worker sees neither the search nor its `groups`, so it must allow for some.
            found = Scoring(call.get("scorer"), may_have_groups=_is_in_worker())
        elif name == "cross_validate" and found:
            return found._replace(may_have_groups=call.get("groups") is not None)
        elif isinstance(outer, BaseSearchCV):
            has_groups = call.get("params", {}).get("groups") is not None
            best_score = 0.0 if found else getattr(outer, "best_score_", 0.0)
            return Scoring(call.get("scorers"), has_groups, best_score)
        else:
            break
    return found
