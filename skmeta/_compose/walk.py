"""The one walk through fitted pipelines, searches and wrappers."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skmeta._compose.steps import Steps, active, learns
from skmeta._runtime.sklearn_private import BaseSearchCV

_TUNERS = CalibratedClassifierCV | TunedThresholdClassifierCV


class Part(NamedTuple):
    """An estimator that holds no other, and what lies around it, the outermost first."""

    model: Any
    around: tuple[Any, ...] = ()

    @property
    def steps(self) -> Steps:
        """The transformers in front. Those of an inner pipeline have its name before theirs."""
        steps, prefix = [], ""
        for pipeline in (each for each in self.around if isinstance(each, Pipeline)):
            steps += [(prefix + name, step) for name, step in active(pipeline.steps[:-1])]
            prefix += f"{pipeline.steps[-1][0]}_"
        return steps

    @property
    def is_wrapped(self) -> bool:
        """Whether something changes the model's answers."""
        return any(isinstance(each, _TUNERS | FixedThresholdClassifier) for each in self.around)

    def assumptions(self) -> Iterator[str]:
        """Of the parts whose rows the model never got, as they tune it or it is frozen."""
        fitted: list[str] = []
        for each in self.around:
            name = type(each).__name__
            if isinstance(each, FrozenEstimator):
                yield from (
                    f"This assumes that {part} was not fitted on these rows." for part in fitted
                )
            elif isinstance(each, _TUNERS):
                yield f"This assumes that the wrapper {name} was not tuned on these rows."
            elif isinstance(each, Pipeline):
                steps = active(each.steps[:-1])
                fitted += [f"the pipeline's step {name!r}" for name, step in steps if learns(step)]
            elif hasattr(each, "best_estimator_"):
                fitted.append(name)


def walk(estimator: Any, around: tuple[Any, ...] = ()) -> list[Part]:
    """One part, or for a calibrated ensemble several."""
    if not (inner := _opened(estimator)):
        return [Part(estimator, around)]
    return [part for each in inner for part in walk(each, (*around, estimator))]


def _opened(estimator: Any) -> list[Any]:
    if isinstance(estimator, Pipeline):
        return [estimator.steps[-1][1]]
    if isinstance(estimator, FrozenEstimator):
        return [estimator.estimator]
    if isinstance(estimator, _TUNERS | BaseSearchCV):
        check_is_fitted(estimator)
    if isinstance(estimator, FixedThresholdClassifier | TunedThresholdClassifierCV):
        return [getattr(estimator, "estimator_", estimator.estimator)]
    if isinstance(estimator, CalibratedClassifierCV):
        return [each.estimator for each in estimator.calibrated_classifiers_]
    if isinstance(estimator, BaseSearchCV) and not hasattr(estimator, "best_estimator_"):
        raise ValueError("The search kept no model. Fit it with refit=True, or a metric's name.")
    return [estimator.best_estimator_] if hasattr(estimator, "best_estimator_") else []
