"""Running ordinary transformers on task lists.

A scikit-learn transformer takes one table. So it is fitted on the pooled rows of all tasks, and
then transforms each task. `TaskWise` does this as a step of a user's pipeline, and a meta-learner
does it for its `preprocessor` with the functions at the end of this module.
"""

from collections.abc import Collection
from contextlib import suppress
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin, TransformerMixin, clone
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted

from skmeta._compose import callers
from skmeta._compose.steps import Steps, learns, learns_from_labels, parts_of, tags_of, transform
from skmeta._data.forms import RawTask, as_tasks, in_form_of, is_task_list, naming
from skmeta._data.tables import check_same_columns, concatenate, cut_like, have_one_schema
from skmeta._runtime.caches import caching_embeddings
from skmeta._runtime.sklearn_private import HasMethods
from skmeta._runtime.warn import warn
from skmeta._saving.versioned import VersionedEstimator


class TaskWise(
    MetaEstimatorMixin, TransformerMixin, VersionedEstimator, auto_wrap_output_keys=None
):  # type: ignore[call-arg]
    """Let an ordinary transformer work on a list of tasks.

    It gives what the transformer gives on the pooled table of all tasks, cut up again. Plain rows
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
    A transformer that learns has seen the tasks that the meta-learner holds out. Unless it only
    scales each column, the meta-learner's own certificates are then vacuous, so prefer its
    `preprocessor`. Outside a pipeline, no certificate can know which rows this was fitted on.

    Examples
    --------
    >>> from sklearn.preprocessing import OneHotEncoder
    >>> from skmeta import TaskWise
    >>> tasks = [([["red"], ["blue"]], [0, 1]), ([["green"]], [1])]
    >>> [X.shape for X, y in TaskWise(OneHotEncoder()).fit_transform(tasks)]
    [(2, 3), (1, 3)]
    """

    _saved_as = "taskwise"
    _parameter_constraints: ClassVar[dict] = {"transformer": [HasMethods(["fit", "transform"])]}

    def __init__(self, transformer: Any) -> None:
        self.transformer = transformer

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the transformer on the pooled rows.

        Parameters
        ----------
        X : list or dict of (X, y) tasks, or array-like of shape (n_rows, ...)
            The data.
        y : array-like of shape (n_rows,), default=None
            The labels, if `X` is a table.

        Returns
        -------
        self
        """
        self._begin_fit()
        if is_task_list(X):
            tasks = aligned_for_pooling(as_tasks(X, y))
            X, y = pooled(tasks.values())
        self.transformer_.fit(X, y)
        return self

    def _begin_fit(self) -> None:
        """Check the parameters, and make `transformer_` an unfitted copy of the transformer."""
        self._validate_params()
        self.transformer_ = clone(self.transformer, safe=False)  # a copy, if it has no parameters
        if learns_from_labels(self.transformer) and callers.is_by_hand():
            warn(
                "This TaskWise learns from labels, outside a pipeline. Certificates on its output "
                "do not hold for the rows that it is fitted on. Pass the transformer as a "
                "meta-learner's preprocessor= instead, or certify only on other rows."
            )

    @property
    def _wrapped(self) -> Any:
        """The fitted transformer, or before `fit` the user's. `leaves` looks for this name."""
        return getattr(self, "transformer_", self.transformer)

    def transform(self, X: Any) -> Any:
        """Transform each task's rows, or plain rows.

        Parameters
        ----------
        X : list or dict of (X, y) tasks, or array-like of shape (n_rows, ...)
            The data.

        Returns
        -------
        list or dict of (X, y) tasks, or array-like
            In the form that `X` had.
        """
        check_is_fitted(self)
        if not is_task_list(X):
            return self.transformer_.transform(X)
        tasks = aligned_for_pooling(as_tasks(X))
        transformed = transform_each([("", self)], tasks)
        return in_form_of(X, transformed.values())

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, then transform. See `fit` and `transform`."""
        if not hasattr(self.transformer, "fit_transform") or not learns(self.transformer):
            return self.fit(X, y).transform(X)

        # A transformer's `fit_transform` can differ from `transform` on purpose, as the
        # cross-fitting of `TargetEncoder` does. So it is called, on the pooled rows.
        self._begin_fit()
        if not is_task_list(X):
            return self.transformer_.fit_transform(X, y)
        tasks = aligned_for_pooling(as_tasks(X, y)).values()
        X_pooled, y_pooled = pooled(tasks)
        pooled_output = self.transformer_.fit_transform(X_pooled, y_pooled)
        outputs = cut_like(pooled_output, [table for table, _ in tasks])
        labels = [task_labels for _, task_labels in tasks]
        return in_form_of(X, zip(outputs, labels, strict=True))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Get the transformer's output column names."""
        check_is_fitted(self)
        return self.transformer_.get_feature_names_out(input_features)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Set the container of the transformer's output, as in scikit-learn."""
        for transformer in (self.transformer, self._wrapped):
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
        tags = super().__sklearn_tags__()
        inner_tags = tags_of(self.transformer)
        tags.input_tags = inner_tags.input_tags
        tags.transformer_tags = inner_tags.transformer_tags
        return tags


def aligned_for_pooling(tasks: dict[Any, RawTask]) -> dict[Any, RawTask]:
    """Check that the tasks can be pooled, and give each the pooled table's column order and types.

    A transformer that is fitted on the pooled table then finds the same columns in every task.
    """
    tables = [X for X, _ in tasks.values()]
    for name, task in tasks.items():
        X, y = task
        with naming(name, task):
            check_consistent_length(X, y)
            check_same_columns(tables[0], X)
    if have_one_schema(tables):
        return tasks
    aligned_tables = cut_like(concatenate(tables), tables)
    return {name: (X, y) for X, (name, (_, y)) in zip(aligned_tables, tasks.items(), strict=True)}


def pooled(tasks: Collection[RawTask]) -> RawTask:
    """Return the rows of all tasks as one pair (X, y)."""
    return concatenate([X for X, _ in tasks]), np.concatenate([np.asarray(y) for _, y in tasks])


def transform_each(steps: Steps, tasks: dict[Any, RawTask]) -> dict[Any, RawTask]:
    """Pass each task's table through the fitted `steps`. An error names the task that caused it."""
    transformed = {}
    with caching_embeddings():
        if len(tasks) > 1 and _has_pretrained_encoder(steps):
            # An encoder is faster on full batches than on small tasks. So this pass embeds all rows
            # at once, and the loop finds them in the cache. An error recurs there, with its task.
            with suppress(ValueError, TypeError):
                transform(steps, concatenate([X for X, _ in tasks.values()]))
        for name, (X, y) in tasks.items():
            with naming(name):
                transformed[name] = transform(steps, X), y
    return transformed


def _has_pretrained_encoder(steps: Steps) -> bool:
    return any(hasattr(part, "_takes_tasks_together") for part in parts_of(steps))
