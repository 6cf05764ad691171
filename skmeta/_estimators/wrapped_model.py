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
from skmeta._certificates.screening import TestRows
from skmeta._certificates.unseen_rows import unseen_rows_certificate
from skmeta._compose.mixing import why_void
from skmeta._compose.steps import Steps, active, learns, transform
from skmeta._data.forms import RawTask, as_tasks
from skmeta._estimators.grouped.base import BaseGrouped
from skmeta._estimators.preprocessing import cells_before, refuse_without_steps
from skmeta._estimators.task import BaseTaskModel


class Part(NamedTuple):
    """An adapted model, and the transformers in front of it."""

    model: BaseTaskModel | BaseGrouped
    steps: Steps


def _opened(estimator: Any) -> tuple[Steps, list[Any]]:
    """The transformers and the estimators that lie directly inside `estimator`."""
    if isinstance(estimator, Pipeline):
        return active(estimator.steps[:-1]), [estimator.steps[-1][1]]
    if isinstance(estimator, FrozenEstimator):
        return [], [estimator.estimator]
    if isinstance(estimator, FixedThresholdClassifier):
        return [], [getattr(estimator, "estimator_", estimator.estimator)]
    if isinstance(estimator, TunedThresholdClassifierCV):
        check_is_fitted(estimator)
        return [], [estimator.estimator_]
    if isinstance(estimator, CalibratedClassifierCV):
        check_is_fitted(estimator)
        return [], [each.estimator for each in estimator.calibrated_classifiers_]
    return [], [estimator.best_estimator_] if hasattr(estimator, "best_estimator_") else []


def adapted_parts(estimator: Any) -> Iterator[Part]:
    """The adapted models inside `estimator`. A calibrated ensemble has several."""
    if isinstance(estimator, BaseTaskModel | BaseGrouped):
        yield Part(estimator, [])
        return
    steps, inner = _opened(estimator)
    for each in inner:
        for part in adapted_parts(each):
            yield Part(part.model, steps + part.steps)


def unrecorded_fits(estimator: Any, outer: tuple[str, ...] = ()) -> Iterator[str]:
    """What a certificate must assume of parts whose rows the model further in never got.

    Those are the wrappers that tune, and the parts in `outer` if the model turns out to be frozen.
    """
    steps, inner = _opened(estimator)
    if isinstance(estimator, FrozenEstimator):
        yield from (f"This assumes that {part} was not fitted on these rows." for part in outer)
        outer = ()
    elif isinstance(estimator, CalibratedClassifierCV | TunedThresholdClassifierCV):
        name = type(estimator).__name__
        yield f"This assumes that the wrapper {name} was not tuned on these rows."
    elif "best_estimator_" in getattr(estimator, "__dict__", ()):
        outer += (type(estimator).__name__,)
    outer += tuple(f"the pipeline's step {name!r}" for name, step in steps if learns(step))
    for each in inner:
        yield from unrecorded_fits(each, outer)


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
    test = reduce(TestRows.merge, (_test_rows(part, raw) for part in parts))
    claim = parts[0].model._claim(options.delta, options.loss)
    return unseen_rows_certificate(claim, test, estimator.predict(raw[None][0]))


def _test_rows(part: Part, raw: dict[Any, RawTask]) -> TestRows:
    if not part.steps and isinstance(part.model, BaseTaskModel):
        check_is_fitted(part.model)
        refuse_without_steps(part.model.prior_)
    (X, y), cells = raw[None], cells_before(part.steps, raw)
    test = part.model._test_rows(transform(part.steps, X), y, cells)
    return test._replace(obstacle=why_void(part.steps, [X]) or test.obstacle)
