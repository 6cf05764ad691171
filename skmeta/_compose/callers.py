"""Finding the pipelines, searches and wrappers that an estimator is being fitted in.

A certificate holds only if nothing else has learned from the rows that it is measured on. But
scikit-learn hands the last step of a pipeline nothing but the data, and a search's winner nothing
but its parameters. The call stack is the only place that shows what is around them, and no other
module lets it decide a result.

Each estimator's `fit` calls `surroundings`. Its certificates are void if the result has a `reason`,
and share their delta among the `n_candidates` of a search. *Void* means vacuous, with that reason.
The function `scoring` tells the module `searches` how the estimator is about to be scored.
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

_FIT_METHODS = ("fit", "fit_predict")
# These wrappers hand each row on unchanged and at most once, or `look_around` allows for what they
# do. Any other is distrusted, so a wrapper that scikit-learn adds cannot break a certificate.
_TRUSTED_WRAPPERS = (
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
_UNSEEN_NOTE = (
    "This model was fitted {where}, where skmeta could not see any pipeline or search around it. "
    "The certificate assumes that no transformer or search around the model saw the same data."
)


class Front(NamedTuple):
    """The transformers that one pipeline has in front of the estimator."""

    steps: Steps
    X: Any  # what goes into the first of them
    # Only pipelines and searches lie between these steps and the estimator, so it gets all of
    # their rows, in order.
    is_direct: bool


class Surroundings(NamedTuple):
    """What has seen the data of a `fit`, besides the estimator itself.

    Attributes
    ----------
    obstacle : str or None
        Why no certificate can come from that data, as a clause for the user. Transformers that
        learn are not counted here, because a scaler may turn out to be undone by the prior's own
        standardising, and is then harmless. `reason` counts them.
    n_candidates : int
        The number of settings among which searches have chosen by looking at the data.
    remedy : str or None
        What the user can do about the obstacle, unless the estimator's usual advice will do.
    fronts : tuple of Front
        The transformers of each pipeline around the estimator, the outermost first.
    is_trial : bool
        Whether the estimator is fitted on one fold, only to be scored.
    notes : tuple of str
        Sentences for the certificate, about what could not be seen.
    """

    obstacle: str | None = None
    n_candidates: int = 1
    remedy: str | None = None
    fronts: tuple[Front, ...] = ()
    is_trial: bool = False
    notes: tuple[str, ...] = ()

    @property
    def steps(self) -> Steps:
        """All transformers in front of the estimator, in the order in which rows pass them."""
        return [step for front in self.fronts for step in front.steps]

    @property
    def outermost_direct(self) -> Front | None:
        """The outermost front whose rows are known to be those that the estimator gets."""
        return next((front for front in self.fronts if front.is_direct), None)

    def settled(self, usual_remedy: str) -> "Surroundings":
        """Return surroundings to save, with the same `reason` and none of the user's objects.

        `usual_remedy` is the estimator's advice to the user, for an obstacle that has no `remedy`.
        """
        return Surroundings(
            obstacle=self.obstacle or _obstacle_from(self.steps),
            n_candidates=self.n_candidates,
            remedy=self.remedy or usual_remedy,
            notes=self.notes,
        )

    def reason(self, usual_remedy: str) -> str | None:
        """Say why certificates from this data are void and what to do, or None if they hold."""
        settled = self.settled(usual_remedy)
        if not settled.obstacle:
            return None
        return f"{settled.obstacle}. {settled.remedy}"


def _obstacle_from(steps: Steps) -> str | None:
    for name, step in steps:
        if learns(step):
            return f"the pipeline's step {name!r} was fitted on the same data"
    return None


class Scoring(NamedTuple):
    """How a search or a cross-validation scores the estimator that it is fitting."""

    scorer: Any = None
    may_have_groups: bool = False  # it was passed `groups`, or that cannot be seen
    best_score: float = 0.0  # 0, unless a search is fitting its winner


class _Call(NamedTuple):
    """A call of a function that has not yet returned."""

    function: str
    variables: Mapping[str, Any]  # its arguments and other local variables

    @property
    def instance(self) -> Any:
        """The object whose method is running, or None for a plain function."""
        return self.variables.get("self")


def _frames() -> Iterator[FrameType]:
    """Yield the frames of this thread's call stack, the innermost first."""
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _running_calls(*functions: str) -> Iterator[_Call]:
    """Yield the running calls of functions and methods with these names, the innermost first."""
    for frame in _frames():
        if frame.f_code.co_name in functions:
            yield _Call(frame.f_code.co_name, frame.f_locals)


def _is_in_worker() -> bool:
    """Return whether this is one of joblib's workers, whose stack lacks the calls that led here."""
    return any(isinstance(call.instance, BatchedCalls) for call in _running_calls("__call__"))


def surroundings(estimator: Any) -> Surroundings:
    """Return what has seen the data that `estimator` is being fitted on."""
    around = look_around(estimator)
    wrapper = _untrusted_wrapper()
    if wrapper is not None:
        return around._replace(
            obstacle=(
                f"the model was fitted inside a {type(wrapper).__name__}, which may have built or "
                "chosen the model's rows by looking at the same labels"
            ),
            remedy="Call certify on fresh data, prepared as that wrapper prepares it.",
        )
    if any(mixes_rows(front.steps, tables_in(front.X)) for front in around.fronts):
        return around._replace(obstacle=MIXES_ROWS, remedy=MIXING_REMEDY)
    return around


def look_around(estimator: Any) -> Surroundings:
    """Return the pipelines and searches around `estimator`, without the checks of `surroundings`.

    The loop goes outwards through the call stack, from each `inner` estimator to the `outer` one
    that is fitting or scoring it.
    """
    around = Surroundings()
    if _is_in_worker():
        around = around._replace(notes=(_UNSEEN_NOTE.format(where="in a parallel worker"),))

    inner = estimator
    is_always_last = True  # every pipeline so far has ended in the estimator
    is_direct = True  # there have been only pipelines and searches so far
    for call in _running_calls(*_FIT_METHODS, "score", FIT_ONE_FOLD):
        if call.function == FIT_ONE_FOLD:
            around = around._replace(is_trial=True)
        outer = call.instance
        if outer is None or outer is inner:
            continue

        if isinstance(outer, Pipeline):
            is_always_last = is_always_last and _ends_in(outer, inner)
            if is_always_last:
                front = Front(active(outer.steps[:-1]), call.variables.get("X"), is_direct)
                around = _with_front(around, front)
            else:
                around = _inside_transformer(around, outer, inner)
        elif getattr(outer, "__dict__", {}).get("best_estimator_") is inner:
            around = _as_winner_of(around, outer)
        else:
            is_direct = is_direct and isinstance(outer, BaseSearchCV)
            around = _inside_wrapper(around, outer)
        inner = outer
    return around


def _ends_in(outer: Any, inner: Any) -> bool:
    return isinstance(outer, Pipeline) and outer.steps[-1][1] is inner


def _with_front(around: Surroundings, front: Front) -> Surroundings:
    """Add the transformers of a pipeline that lies outside all those in `around`."""
    if not front.steps:
        return around
    return around._replace(fronts=(front, *around.fronts))


def _inside_transformer(around: Surroundings, pipeline: Pipeline, inner: Any) -> Surroundings:
    """Allow for a pipeline around an estimator that is part of a transformer.

    Nothing shows which rows such an estimator is fitted on, so the certificate only gets a note.
    """
    earlier_steps = active(pipeline.steps[:-1])
    if not _ends_in(pipeline, inner):
        # `inner` is one of the transformers, so the last of them cannot come before it.
        earlier_steps = earlier_steps[:-1]
    if not any(learns(step) for _, step in earlier_steps):
        return around
    return around._replace(notes=(_UNSEEN_NOTE.format(where="inside a pipeline's transformer"),))


def _as_winner_of(around: Surroundings, search: Any) -> Surroundings:
    """Allow for a search that is fitting its winner on the data by which it chose that winner.

    A union bound covers a choice among candidates that were fixed beforehand. Other searches may
    make up their candidates as they go.
    """
    if isinstance(search, GridSearchCV):
        n_candidates = len(ParameterGrid(search.param_grid))
    elif isinstance(search, RandomizedSearchCV):
        n_candidates = search.n_iter
    else:
        return around._replace(
            obstacle=f"{type(search).__name__} chose the settings by looking at the same data",
            remedy="Call skmeta.certify(search, ...) on fresh data, or use GridSearchCV.",
        )
    return around._replace(n_candidates=around.n_candidates * n_candidates)


def _inside_wrapper(around: Surroundings, wrapper: Any) -> Surroundings:
    """Allow for a wrapper that has learned how to transform the targets."""
    if isinstance(wrapper, TransformedTargetRegressor) and learns(wrapper.transformer):
        return around._replace(
            obstacle="the target's transformer was fitted on the same data",
            remedy=(
                "Give TransformedTargetRegressor a func and an inverse_func instead of a "
                "transformer."
            ),
        )
    return around


def _untrusted_wrapper() -> Any:
    """Return a scikit-learn wrapper that may have built this fit's rows from labels, or None."""
    being_fitted = [call.instance for call in _running_calls(*_FIT_METHODS)]
    for frame in _frames():
        if not frame.f_globals.get("__name__", "").startswith("sklearn."):
            continue
        outer = frame.f_locals.get("self")
        if not _has_fit_from_sklearn(outer) or isinstance(outer, _TRUSTED_WRAPPERS):
            continue
        if isinstance(outer, StackingClassifier | StackingRegressor):
            # Its base estimators get the rows as they are. Only the final one gets their answers.
            final = getattr(outer, "final_estimator_", None)
            if not any(estimator is final for estimator in being_fitted):
                continue
        return outer
    return None


def _has_fit_from_sklearn(estimator: Any) -> bool:
    """Tell scikit-learn's estimators and their subclasses from classes that only use its mixins."""
    bases = type(estimator).__mro__
    return any(base.__module__.startswith("sklearn.") and "fit" in vars(base) for base in bases)


def is_called_by_user() -> bool:
    """Return whether the user surely called the running `fit`, and no pipeline or model of ours.

    In a parallel worker the callers cannot be seen, so the answer there is False.
    """
    for call in _running_calls(*_FIT_METHODS):
        # The estimators of skmeta lie in a higher layer, so they are known by an attribute
        # that all of them have.
        is_from_skmeta = hasattr(type(call.instance), "certified_bound_")
        if is_from_skmeta or isinstance(call.instance, Pipeline):
            return False
    return not _is_in_worker()


def scoring(estimator: Any) -> Scoring | None:
    """Return how `estimator` is scored by the search or the cross-validation that is fitting it.

    The estimator may be the last step of a pipeline. The result is None if nothing is scoring it.
    """
    inner = estimator
    fold_scoring = None  # set once the loop has passed the call that fits and scores one fold
    for call in _running_calls(*_FIT_METHODS, FIT_ONE_FOLD, "cross_validate"):
        outer = call.instance
        if outer is inner or _ends_in(outer, inner):
            inner = outer
        elif call.function == FIT_ONE_FOLD and call.variables.get("estimator") is inner:
            # A worker sees neither the search nor its `groups`, so it must allow for some.
            fold_scoring = Scoring(call.variables.get("scorer"), may_have_groups=_is_in_worker())
        elif call.function == "cross_validate" and fold_scoring is not None:
            return fold_scoring._replace(may_have_groups=call.variables.get("groups") is not None)
        elif isinstance(outer, BaseSearchCV):
            is_fitting_winner = fold_scoring is None
            return Scoring(
                scorer=call.variables.get("scorers"),
                may_have_groups=call.variables.get("params", {}).get("groups") is not None,
                best_score=getattr(outer, "best_score_", 0.0) if is_fitting_winner else 0.0,
            )
        else:
            break
    return fold_scoring
