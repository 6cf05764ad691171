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
from skmeta._certificates.screening import left_out_note
from skmeta._certificates.unseen_rows import TestRows, unseen_rows_certificate
from skmeta._foreign import TUNERS, fitted_on, step_to_note
from skmeta._grouped.base import BaseGrouped
from skmeta._preprocessing import refuse_without_steps
from skmeta._seen.callers import Steps, active
from skmeta._seen.memory import Memory
from skmeta._seen.mixing import why_void
from skmeta._task_model import BaseTaskModel
from skmeta._tasks.forms import RawTask, as_tasks
from skmeta._taskwise import transform_through


class Part(NamedTuple):
    """An adapted model, the transformers in front of it, and the rows that wrappers tuned on."""

    model: BaseTaskModel | BaseGrouped
    steps: Steps
    tuned_on: tuple[Memory, ...]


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
        yield Part(estimator, [], ())
        return
    steps, inner = _opened(estimator)
    for each in inner:
        for part in adapted_parts(each):
            yield Part(part.model, steps + part.steps, fitted_on(estimator) + part.tuned_on)


def unrecorded_fit(estimator: Any, outer: str | None = None) -> str | None:
    """Names a part that was fitted on rows of which nothing has a record.

    A frozen model is not told what is fitted around it, and a wrapper that tunes in workers gets no
    fingerprints back. `outer` is such a part, if the model further in turns out to be frozen.
    """
    if isinstance(estimator, FrozenEstimator) and outer:
        return outer
    steps, inner = _opened(estimator)
    if isinstance(estimator, TUNERS):
        if not fitted_on(estimator):
            return f"{type(estimator).__name__} with n_jobs"
        outer = None  # whatever is around it was fitted on the same rows
    elif (first := step_to_note(steps)) and not fitted_on(first[1]):
        outer = f"the pipeline's step {first[0]!r}"
    elif "best_estimator_" in getattr(estimator, "__dict__", ()):
        outer = type(estimator).__name__
    return next(filter(None, (unrecorded_fit(each, outer) for each in inner)), None)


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
    if unknown := unrecorded_fit(estimator):
        raise ValueError(
            f"No certificate can tell whether {unknown} was fitted on these rows, as it kept no "
            "record of them. Fit a threshold or a calibration with n_jobs=None. Around a frozen "
            "model, freeze each transformer, and pass a search's best_estimator_, if they were "
            "fitted on other rows."
        )
    test = reduce(TestRows.merge, (_test_rows(part, raw) for part in parts))
    claim = parts[0].model._claim(options.delta, options.loss)
    return unseen_rows_certificate(claim, test, estimator.predict(raw[None][0]))


def _test_rows(part: Part, raw: dict[Any, RawTask]) -> TestRows:
    if not part.steps and isinstance(part.model, BaseTaskModel):
        check_is_fitted(part.model)
        refuse_without_steps(part.model.prior_)
    ready, marks = transform_through(part.steps, raw)
    test = part.model._test_rows(*ready[None], part.tuned_on)
    rows = test.screened
    if obstacle := why_void(part.steps, raw.values()):
        return test._replace(screened=rows._replace(obstacle=obstacle))
    if not marks or not (seen := marks[0].seen & ~rows.seen).any():
        return test
    note = left_out_note(seen.sum(), len(seen), "rows", "a transformer was fitted on")
    return test._replace(screened=rows.merge(rows._replace(seen=seen, notes=(note,))))
