"""Adapting and certifying through pipelines and searches."""

import copy
from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils._param_validation import validate_params
from sklearn.utils.validation import check_is_fitted

from skmeta._certificates.options import CERTIFY_CONSTRAINTS, CertifyOptions
from skmeta._certificates.record import Certificate
from skmeta._meta_learner import BaseMetaLearner
from skmeta._seen.callers import Steps, active
from skmeta._tasks.forms import RawTask, as_task, as_tasks, is_empty
from skmeta._taskwise import TaskWise, transform_through
from skmeta._wrapped_model import adapted_parts, certify_adapted
from skmeta.bounds import Bound
from skmeta.losses import Loss

__all__ = ["TaskWise", "adapt", "certify"]  # files of format 1 look for TaskWise here


def unwrap(estimator: Any) -> tuple[Steps, BaseMetaLearner]:
    """The fitted transformers in front of the meta-learner, and the meta-learner."""
    if isinstance(estimator, BaseMetaLearner):
        check_is_fitted(estimator)
        return [], estimator
    if isinstance(estimator, FrozenEstimator):
        return unwrap(estimator.estimator)
    if isinstance(estimator, BaseSearchCV):
        check_is_fitted(estimator)
        if not hasattr(estimator, "best_estimator_"):
            raise ValueError(
                "The search kept no model. Fit it with refit=True, or a metric's name."
            )
        return unwrap(estimator.best_estimator_)
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        inner, meta = unwrap(last)
        return [*active(estimator.steps[:-1]), *((f"{name}_{n}", s) for n, s in inner)], meta
    raise TypeError(
        "Expected a PACBayesMetaClassifier or PACBayesMetaRegressor, or a pipeline or search that "
        f"ends in one; got a {type(estimator).__name__}."
    )


def transformed(
    estimator: Any, tasks: dict[Any, RawTask]
) -> tuple[BaseMetaLearner, dict[Any, RawTask]]:
    """The meta-learner inside `estimator`, and the tasks as it would get them."""
    steps, meta = unwrap(estimator)
    return meta, transform_through(steps, tasks)


def adapt(estimator: Any, X: Any, y: Any = None) -> Any:
    """Adapt to a new task through a pipeline or a search.

    Parameters
    ----------
    estimator : estimator
        A fitted meta-learner, or a pipeline or search that ends in one.
    X : array-like of shape (n_rows, ...), or an (X, y) pair
        The new task's raw rows.
    y : array-like of shape (n_rows,), default=None
        Their labels.

    Returns
    -------
    Pipeline, PACBayesClassifier or PACBayesRegressor
        The frozen transformers followed by the adapted model, which is ``result[-1]``.
        If there is no pipeline, just the model.

    Examples
    --------
    >>> from sklearn.decomposition import PCA
    >>> from sklearn.pipeline import make_pipeline
    >>> from skmeta import PACBayesMetaClassifier, TaskWise, adapt
    >>> from skmeta.datasets import make_linear_tasks
    >>> *tasks, (X, y) = make_linear_tasks(9, random_state=0)
    >>> pipe = make_pipeline(TaskWise(PCA(3)), PACBayesMetaClassifier(max_iter=20)).fit(tasks)
    >>> adapt(pipe, X, y).predict(X).shape
    (40,)
    """
    steps, meta = unwrap(estimator)
    task = as_task(X, y)
    raw = {None: task} if is_empty(*task) else transform_through(steps, {None: task})
    [model] = meta._adapt(raw, wrapped=meta is not estimator)
    if not steps and not isinstance(getattr(estimator, "best_estimator_", estimator), Pipeline):
        return model
    # Copies, because fitting the original pipeline again would change its steps in place.
    frozen = [(name, FrozenEstimator(copy.deepcopy(step))) for name, step in steps]
    return Pipeline([*frozen, (type(model).__name__.lower(), model)])


@validate_params(CERTIFY_CONSTRAINTS, prefer_skip_nested_validation=False)
def certify(
    estimator: Any,
    tasks: Any,
    y: Any = None,
    *,
    method: str = "bound",
    bound: Bound | str | None = None,
    n_support: float | None = None,
    delta: float | None = None,
    loss: Loss | str | None = None,
    split: str = "random",
    quantile: float | None = None,
) -> Certificate:
    """Certify a pipeline or a search, on data that none of its parts has seen.

    This is the sound way to get a certificate after fitting transformers or searching.

    Parameters
    ----------
    estimator : estimator
        A fitted meta-learner, or a pipeline or search that ends in one. Or an
        adapted model, which may be in a pipeline, a search, or scikit-learn's wrappers that set
        a threshold or calibrate. The certificate is then of the whole estimator's `predict`.
    tasks : list of (X, y), or array-like
        Fresh tasks, with raw rows. For an adapted model: test rows of its task, or an (X, y) pair.
    y : array-like of shape (n_rows,), default=None
        The labels of test rows.
    method, bound, n_support, delta, loss, split, quantile
        As in `PACBayesMetaClassifier.certify`. An adapted model takes only `delta` and `loss`.

    Returns
    -------
    Certificate

    Examples
    --------
    >>> from sklearn.model_selection import GridSearchCV
    >>> from skmeta import PACBayesMetaClassifier, certify
    >>> from skmeta.datasets import make_linear_tasks
    >>> meta = PACBayesMetaClassifier("fast_rate", max_iter=50, random_state=0)
    >>> search = GridSearchCV(meta, {"bound__lam_task": [1, 4]}, cv=2)
    >>> search = search.fit(make_linear_tasks(10, random_state=0))
    >>> certify(search, make_linear_tasks(50, random_state=1), method="holdout").value < 0.3
    True
    """
    options = CertifyOptions(method, bound, n_support, delta, loss, split, quantile)
    if parts := list(adapted_parts(estimator)):
        return certify_adapted(estimator, parts, tasks, y, options)
    meta, ready = transformed(estimator, as_tasks(tasks, y))
    return meta._certify(ready, options, wrapped=meta is not estimator)
