"""Running ordinary transformers on task lists.

A scikit-learn transformer takes one table. So it is fitted on the pooled rows of all tasks, and
then transforms each task. `TaskWise` does this as a step of a user's pipeline, and a meta-learner
does it for its `preprocessor` with the functions at the end of this module.
"""

import copy
from collections.abc import Collection
from contextlib import suppress
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin, TransformerMixin, clone
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted

from skmeta._compose import callers
from skmeta._compose.steps import Steps, learns, learns_from_labels, parts_of, tags_of, transform
from skmeta._data.forms import RawTask, as_tasks, in_form_of, is_task_list, naming, with_table
from skmeta._data.tables import check_same_columns, concatenate, cut_like, have_one_schema
from skmeta._runtime.caches import caching_embeddings
from skmeta._runtime.sklearn_private import HasMethods, output_container, remember_output_container
from skmeta._runtime.warn import warn
from skmeta._saving.versioned import VersionedEstimator


class TaskWise(
    MetaEstimatorMixin, TransformerMixin, VersionedEstimator, auto_wrap_output_keys=None
):  # type: ignore[call-arg]
    """Let an ordinary transformer work on a list of tasks.

    `TaskWise` fits the transformer once, on the rows of all tasks together, and returns the
    transformed rows as tasks again. It also transforms plain rows, so the same pipeline can
    predict.

    Parameters
    ----------
    transformer : transformer
        Any transformer that keeps the rows and their order, a `ColumnTransformer` or `Pipeline`
        included.

    Attributes
    ----------
    transformer_ : transformer
        The fitted copy.

    Notes
    -----
    In a pipeline, the transformer is also fitted on the tasks that the meta-learner holds out. If
    it learns anything but each column's scale, the meta-learner's own certificates are vacuous. So
    pass such a transformer as the meta-learner's `preprocessor` instead. If you fit a `TaskWise`
    outside a pipeline, no certificate can know which rows it was fitted on.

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
        """Fit the transformer on the rows of all tasks together.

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
        transformer = self._copy_to_fit()
        if is_task_list(X):
            tasks = aligned_for_pooling(as_tasks(X, y))
            X, y = pooled(tasks.values())
        transformer.fit(X, y)
        self.transformer_ = transformer
        return self

    def _copy_to_fit(self) -> Any:
        """Check the parameters, and return an unfitted copy of the transformer."""
        self._validate_params()
        # Inside a pipeline or a meta-learner, the certificates see this step and allow for it.
        if learns_from_labels(self.transformer) and callers.is_called_by_user():
            warn(
                "This TaskWise learns from labels, outside a pipeline. Certificates on its output "
                "do not hold for the rows that it is fitted on. Pass the transformer as a "
                "meta-learner's preprocessor= instead, or certify only on other rows."
            )
        transformer = clone(self.transformer, safe=False)  # a deep copy, if it has no `get_params`
        container = output_container(self)
        return transformer if container is None else _with_output(transformer, container)

    @property
    def _wrapped(self) -> Any:
        """The fitted transformer, or before `fit` the user's.

        `steps.leaves`, which flattens wrappers into the transformers inside them, cannot import
        this class. It recognises a `TaskWise` by this property, and reads it.
        """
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
        transformed = transform_each([("transformer", self.transformer_)], tasks)
        return in_form_of(X, transformed.values())

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, then transform. See `fit` and `transform`."""
        if not hasattr(self.transformer, "fit_transform") or not learns(self.transformer):
            return self.fit(X, y).transform(X)

        # A transformer's `fit_transform` can differ from `transform` on purpose, as the
        # cross-fitting of `TargetEncoder` does. So it is called, on the pooled rows.
        transformer = self._copy_to_fit()
        if not is_task_list(X):
            output = transformer.fit_transform(X, y)
            self.transformer_ = transformer
            return output
        tasks = aligned_for_pooling(as_tasks(X, y)).values()
        X_pooled, y_pooled = pooled(tasks)
        pooled_output = transformer.fit_transform(X_pooled, y_pooled)
        outputs = cut_like(pooled_output, [table for table, _ in tasks])
        self.transformer_ = transformer
        labels = [task_labels for _, task_labels in tasks]
        return in_form_of(X, zip(outputs, labels, strict=True))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Get the transformer's output column names."""
        check_is_fitted(self)
        return self.transformer_.get_feature_names_out(input_features)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Set the container of the transformer's output, as in scikit-learn."""
        if transform is None:
            return self
        configured = _with_output(self._wrapped, transform)  # this raises if it cannot be done
        if hasattr(self, "transformer_"):
            self.transformer_ = configured
        remember_output_container(self, transform)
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


def _with_output(transformer: Any, container: str) -> Any:
    """Return a copy of the transformer whose output is in this `container`, such as "pandas"."""
    if not hasattr(transformer, "set_output"):
        raise ValueError(
            f"{type(transformer).__name__} has no set_output, so TaskWise cannot give its output "
            f"as {container!r}. Use a transformer that has set_output, or keep the default output."
        )
    # Even a clone may hold the user's own objects, as a `FrozenEstimator` is its own clone.
    configured = copy.deepcopy(transformer)
    configured.set_output(transform=container)
    return configured


def aligned_for_pooling(tasks: dict[Any, RawTask]) -> dict[Any, RawTask]:
    """Check that the tasks can be pooled, and give each the pooled table's column order and types.

    A transformer that is fitted on the pooled table then finds the same columns in every task.
    """
    tables = [X for X, _ in tasks.values()]
    for name, task in tasks.items():
        X, y = task
        with naming(name, task):  # an error in this block gets "In task ...:" in front
            check_consistent_length(X, y)
            check_same_columns(tables[0], X)
    if have_one_schema(tables):
        return tasks
    aligned_tables = cut_like(concatenate(tables), tables)
    return {
        name: with_table(task, X)
        for (name, task), X in zip(tasks.items(), aligned_tables, strict=True)
    }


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
        for name, task in tasks.items():
            X, y = task
            with naming(name, task):
                # A plain pair, even if `task` knows its rows in a long table. The next step of a
                # pipeline would take such numbers for indices into the pipeline's own input.
                transformed[name] = transform(steps, X), y
    return transformed


def _has_pretrained_encoder(steps: Steps) -> bool:
    """Return whether a `PretrainedEncoder` is among the steps, at any depth.

    This layer may not import that class, so the class marks itself with an attribute.
    """
    return any(hasattr(part, "_takes_tasks_together") for part in parts_of(steps))
