"""Finding the meta-learner inside pipelines and searches."""

from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skmeta._compose.steps import Steps, active
from skmeta._estimators.meta import BaseMetaLearner
from skmeta._estimators.meta_classifier import PACBayesMetaClassifier
from skmeta._estimators.meta_regressor import PACBayesMetaRegressor
from skmeta._estimators.prior import MetaPrior, learner_of
from skmeta._runtime.sklearn_private import BaseSearchCV


def meta_learner_of(prior: MetaPrior) -> BaseMetaLearner:
    """One that adapts and certifies as the prior's own did. It has no record of that fit."""
    targets = learner_of(prior).targets
    if targets.are_numbers:
        return PACBayesMetaRegressor()._serving(prior)
    return PACBayesMetaClassifier(shared_classes=targets.are_shared)._serving(prior)


def unwrap(estimator: Any) -> tuple[Steps, BaseMetaLearner]:
    """The fitted transformers in front of the meta-learner, and the meta-learner."""
    if isinstance(estimator, BaseMetaLearner):
        check_is_fitted(estimator)
        return [], estimator
    if isinstance(estimator, MetaPrior):
        return [], meta_learner_of(estimator)
    if isinstance(estimator, FrozenEstimator):
        return unwrap(estimator.estimator)
    if hasattr(estimator, "best_estimator_"):
        return unwrap(estimator.best_estimator_)
    if isinstance(estimator, BaseSearchCV):
        check_is_fitted(estimator)
        raise ValueError("The search kept no model. Fit it with refit=True, or a metric's name.")
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        inner, meta = unwrap(last)
        return [*active(estimator.steps[:-1]), *((f"{name}_{n}", s) for n, s in inner)], meta
    raise TypeError(
        "Expected a PACBayesMetaClassifier or PACBayesMetaRegressor, a pipeline or search that "
        f"ends in one, or a MetaPrior; got a {type(estimator).__name__}."
    )
