"""Certifying an adapted model together with the pipelines and wrappers around it."""

from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skmeta._certificates.options import CertifyOptions
from skmeta._certificates.record import Certificate
from skmeta._certificates.unseen_rows import TestRows, unseen_rows_certificate
from skmeta._grouped.base import BaseGrouped
from skmeta._seen import tuning
from skmeta._seen.callers import Steps, active
from skmeta._seen.memory import Memory
from skmeta._task_model import BaseTaskModel
from skmeta._tasks.forms import as_tasks
from skmeta._taskwise import transform_through


class Part(NamedTuple):
    """An adapted model, the transformers in front of it, and the rows that wrappers tuned on."""

    model: BaseTaskModel | BaseGrouped
    steps: Steps
    tuned_on: tuple[Memory, ...]


def adapted_parts(estimator: Any) -> Iterator[Part]:
    """The adapted models inside `estimator`. A calibrated ensemble has several."""
    steps: Steps = []
    tuned_on: tuple[Memory, ...] = ()
    if isinstance(estimator, BaseTaskModel | BaseGrouped):
        yield Part(estimator, [], ())
        return
    if isinstance(estimator, Pipeline):
        steps, inner = active(estimator.steps[:-1]), [estimator.steps[-1][1]]
    elif isinstance(estimator, FrozenEstimator):
        inner = [estimator.estimator]
    elif isinstance(estimator, FixedThresholdClassifier):
        inner = [getattr(estimator, "estimator_", estimator.estimator)]
    elif isinstance(estimator, TunedThresholdClassifierCV):
        check_is_fitted(estimator)
        inner, tuned_on = [estimator.estimator_], tuning.tuned_on(estimator)
    elif isinstance(estimator, CalibratedClassifierCV):
        check_is_fitted(estimator)
        inner = [each.estimator for each in estimator.calibrated_classifiers_]
        tuned_on = tuning.tuned_on(estimator)
    else:
        inner = [estimator.best_estimator_] if hasattr(estimator, "best_estimator_") else []
    for each in inner:
        for part in adapted_parts(each):
            yield Part(part.model, steps + part.steps, tuned_on + part.tuned_on)


def certify_adapted(
    estimator: Any, parts: list[Part], X: Any, y: Any, options: CertifyOptions
) -> Certificate:
    raw = as_tasks(X, y)
    if list(raw) != [None]:
        raise ValueError("An adapted model is certified on rows of its own task: pass X and y.")
    if names := options.only_about_tasks():
        if isinstance(parts[0].model, BaseGrouped):
            raise ValueError(f"For {names[0]}, call the grouped estimator's own certify.")
        raise ValueError(f"{names[0]} is for a meta-learner. For an adapted model, leave it out.")
    tests = [
        model._test_rows(*transform_through(steps, raw)[None], tuned_on)
        for model, steps, tuned_on in parts
    ]
    claim = parts[0].model._claim(options.delta, options.loss)
    return unseen_rows_certificate(
        claim, reduce(TestRows.merge, tests), estimator.predict(raw[None][0])
    )
