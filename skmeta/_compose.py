"""Task lists in pipelines, and adapting or certifying through pipelines and searches."""

import copy
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin, TransformerMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, check_consistent_length, get_tags
from sklearn.utils._param_validation import HasMethods, validate_params
from sklearn.utils.validation import check_is_fitted

from skmeta._certificates.record import Certificate
from skmeta._meta_learner import CERTIFY_CONSTRAINTS, BaseMetaLearner
from skmeta._tasks import provenance
from skmeta._tasks.forms import RawTask, as_task, as_tasks, is_task_list, naming
from skmeta._tasks.tables import check_same_columns, concatenate
from skmeta._versioned import VersionedEstimator
from skmeta.bounds import Bound

Steps = list[tuple[str, Any]]


class TaskWise(
    MetaEstimatorMixin, TransformerMixin, VersionedEstimator, auto_wrap_output_keys=None
):  # type: ignore[call-arg]
    """Let an ordinary transformer work on a list of tasks.

    One transformer is fitted on the rows of all tasks, and then applied to each. Plain rows
    go straight through it, so the same pipeline predicts too.

    Parameters
    ----------
    transformer : transformer
        Any that keeps the rows and their order, a `ColumnTransformer` or `Pipeline` included.

    Attributes
    ----------
    transformer_ : transformer
        The fitted copy.

    Notes
    -----
    A fitted transformer has seen the tasks that the meta-learner holds out, so the
    meta-learner's own certificates are then vacuous. Use `certify` on fresh tasks.

    Examples
    --------
    >>> from sklearn.preprocessing import OneHotEncoder
    >>> from skmeta import TaskWise
    >>> tasks = [([["red"], ["blue"]], [0, 1]), ([["green"]], [1])]
    >>> [X.shape for X, y in TaskWise(OneHotEncoder()).fit_transform(tasks)]
    [(2, 3), (1, 3)]
    """

    _parameter_constraints: ClassVar[dict] = {"transformer": [HasMethods(["fit", "transform"])]}

    def __init__(self, transformer: Any) -> None:
        self.transformer = transformer

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the transformer on the pooled rows.

        Parameters
        ----------
        X : list of (X, y) tasks, or array-like of shape (n_rows, ...)
            The data.
        y : array-like of shape (n_rows,), default=None
            The labels, if `X` is a table.

        Returns
        -------
        self
        """
        self._validate_params()
        if is_task_list(X):
            tasks = as_tasks(X, y)
            _check_poolable(tasks)
            X = concatenate([rows for rows, _ in tasks.values()])
            y = np.concatenate([np.asarray(labels) for _, labels in tasks.values()])
        self.transformer_ = clone(self.transformer).fit(X, y)
        return self

    def transform(self, X: Any) -> Any:
        """Transform each task's rows, or plain rows.

        Parameters
        ----------
        X : list of (X, y) tasks, or array-like of shape (n_rows, ...)
            The data.

        Returns
        -------
        list of (X, y) tasks, or array-like
            In the form that `X` had.
        """
        check_is_fitted(self)
        if not is_task_list(X):
            return self.transformer_.transform(X)
        tasks = list(_transform([("", self.transformer_)], as_tasks(X)).values())
        if provenance.any_seen(X):
            provenance.record_as_seen(tasks)
        return tasks

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, then transform. See `fit` and `transform`."""
        result = self.fit(X, y).transform(X)
        if is_task_list(X) and _learns(self.transformer):
            provenance.record_as_seen(result)
        return result

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Get the transformer's output column names."""
        check_is_fitted(self)
        return self.transformer_.get_feature_names_out(input_features)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Set the container of the transformer's output, as in scikit-learn."""
        for transformer in (self.transformer, getattr(self, "transformer_", self.transformer)):
            transformer.set_output(transform=transform)
        return self

    @property
    def n_features_in_(self) -> int:
        """Number of columns seen in `fit`."""
        return self.transformer_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Column names seen in `fit`."""
        return self.transformer_.feature_names_in_

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.transformer)
        tags.input_tags, tags.transformer_tags = inner.input_tags, inner.transformer_tags
        return tags


def _check_poolable(tasks: dict[Any, RawTask]) -> None:
    first = next(iter(tasks.values()))[0]
    for name, (X, y) in tasks.items():
        with naming(name):
            check_consistent_length(X, y)
            check_same_columns(first, X)


def _learns(transformer: Any) -> bool:
    if isinstance(transformer, Pipeline):
        return any(_learns(step) for _, step in _active(transformer.steps))
    return not isinstance(transformer, FrozenEstimator) and get_tags(transformer).requires_fit


def _active(steps: Steps) -> Steps:
    return [(name, step) for name, step in steps if step is not None and step != "passthrough"]


def _transform(steps: Steps, tasks: dict[Any, RawTask]) -> dict[Any, RawTask]:
    transformed = {}
    for name, (X, y) in tasks.items():
        with naming(name):
            for _, step in steps:
                X = step.transform(X)
        transformed[name] = (X, y)
    return transformed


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
        return [*_active(estimator.steps[:-1]), *((f"{name}_{n}", s) for n, s in inner)], meta
    raise TypeError(
        "Expected a PACBayesMetaClassifier, or a pipeline or search that ends in one; "
        f"got a {type(estimator).__name__}."
    )


def transformed(
    estimator: Any, tasks: dict[Any, RawTask]
) -> tuple[BaseMetaLearner, dict[Any, RawTask]]:
    """The meta-learner inside `estimator`, and the tasks as it would get them."""
    steps, meta = unwrap(estimator)
    return meta, _transform(steps, tasks)


def adapt(estimator: Any, X: Any, y: Any = None) -> Any:
    """Adapt to a new task through a pipeline or a search.

    Parameters
    ----------
    estimator : estimator
        A fitted `PACBayesMetaClassifier`, or a pipeline or search that ends in one.
    X : array-like of shape (n_rows, ...), or an (X, y) pair
        The new task's raw rows.
    y : array-like of shape (n_rows,), default=None
        Their labels.

    Returns
    -------
    Pipeline or PACBayesClassifier
        The frozen transformers followed by the adapted classifier, which is ``result[-1]``.
        If there is no pipeline, just the classifier.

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
    model = meta.adapt(_transform(steps, {None: as_task(X, y)})[None])
    if not steps and not isinstance(getattr(estimator, "best_estimator_", estimator), Pipeline):
        return model
    # Copies, because fitting the original pipeline again would change its steps in place.
    frozen = [(name, FrozenEstimator(copy.deepcopy(step))) for name, step in steps]
    return Pipeline([*frozen, (type(model).__name__.lower(), model)])


@validate_params(CERTIFY_CONSTRAINTS, prefer_skip_nested_validation=False)
def certify(
    estimator: Any,
    tasks: Any,
    *,
    method: str = "bound",
    bound: Bound | str | None = None,
    n_support: float | None = None,
    delta: float | None = None,
) -> Certificate:
    """Certify a pipeline or a search, on tasks that none of its parts has seen.

    This is the sound way to get a certificate after fitting transformers or searching.

    Parameters
    ----------
    estimator : estimator
        A fitted `PACBayesMetaClassifier`, or a pipeline or search that ends in one.
    tasks : list of (X, y)
        Fresh tasks, with raw rows.
    method, bound, n_support, delta
        As in `PACBayesMetaClassifier.certify`.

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
    meta, ready = transformed(estimator, as_tasks(tasks))
    return meta._certify(ready, method, bound, n_support, delta, wrapped=meta is not estimator)
