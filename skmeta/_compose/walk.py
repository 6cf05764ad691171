"""Finding the model inside a fitted pipeline, search or wrapper.

The functions `adapt`, `certify` and `extract_prior`, and the plots, take whatever the user has
fitted. They call `walk` to get the model at its core, with the transformers in front of that model.
`callers` looks the other way, from a model that is being fitted.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skmeta._compose.steps import Steps, active, learns
from skmeta._runtime.sklearn_private import BaseSearchCV

# These wrappers learn from data how to change a model's answers.
_TUNERS = CalibratedClassifierCV | TunedThresholdClassifierCV


class Part(NamedTuple):
    """A model that was found inside a user's estimator."""

    model: Any
    around: tuple[Any, ...] = ()  # the pipelines, searches and wrappers, the outermost first

    @property
    def steps(self) -> Steps:
        """The transformers in front of the model, in the order that rows pass them.

        The steps of an inner pipeline get that pipeline's name as a prefix, to keep names apart.
        """
        steps = []
        prefix = ""
        for outer in self.around:
            if isinstance(outer, Pipeline):
                steps += [(prefix + name, step) for name, step in active(outer.steps[:-1])]
                last_name, _ = outer.steps[-1]
                prefix += f"{last_name}_"
        return steps

    @property
    def is_wrapped(self) -> bool:
        """Whether a wrapper changes the model's answers, by a calibration or a threshold."""
        return any(isinstance(outer, _TUNERS | FixedThresholdClassifier) for outer in self.around)

    def assumptions(self) -> Iterator[str]:
        """Yield a note for a certificate about each thing that may have seen rows unnoticed.

        A model recognises only the rows that it was fitted on itself. It never got the rows of a
        wrapper that tunes it, nor those of anything that was fitted around it while it was frozen.
        """
        fitted_so_far: list[str] = []  # the steps and searches outside `outer` that learn, in words
        for outer in self.around:
            class_name = type(outer).__name__
            if isinstance(outer, FrozenEstimator):
                for description in fitted_so_far:
                    yield (
                        f"The certificate assumes that {description} was not fitted on these rows."
                    )
            elif isinstance(outer, _TUNERS):
                yield (
                    f"The certificate assumes that the wrapper {class_name} was not tuned on these "
                    "rows."
                )
            elif isinstance(outer, Pipeline):
                names = [name for name, step in active(outer.steps[:-1]) if learns(step)]
                fitted_so_far += [f"the pipeline's step {name!r}" for name in names]
            elif hasattr(outer, "best_estimator_"):
                fitted_so_far.append(class_name)


def walk(estimator: Any, around: tuple[Any, ...] = ()) -> list[Part]:
    """Return the model inside `estimator`, or for a calibrated ensemble each of its models.

    An estimator that holds no other is its own model. `around` is for the recursion.
    """
    children = _estimators_inside(estimator)
    if not children:
        return [Part(estimator, around)]
    return [part for child in children for part in walk(child, around=(*around, estimator))]


def _estimators_inside(estimator: Any) -> list[Any]:
    """Return the estimators, one level down, that `estimator` asks for its predictions."""
    if isinstance(estimator, Pipeline):
        return [estimator.steps[-1][1]]
    if isinstance(estimator, FrozenEstimator):
        return [estimator.estimator]

    if isinstance(estimator, _TUNERS | BaseSearchCV):
        check_is_fitted(estimator)
    if isinstance(estimator, FixedThresholdClassifier | TunedThresholdClassifierCV):
        # A fixed threshold around a fitted model works without being fitted itself.
        return [getattr(estimator, "estimator_", estimator.estimator)]
    if isinstance(estimator, CalibratedClassifierCV):
        return [calibrated.estimator for calibrated in estimator.calibrated_classifiers_]
    if hasattr(estimator, "best_estimator_"):  # also a search from another library
        return [estimator.best_estimator_]
    if isinstance(estimator, BaseSearchCV):
        raise ValueError(
            "The search kept no model. Fit the search with refit=True, or with refit set to a "
            "metric's name."
        )
    return []
