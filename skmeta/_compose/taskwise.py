"""Ordinary transformers on task lists."""

import warnings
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
from skmeta._runtime.kept import keeping_embeddings
from skmeta._runtime.sklearn_private import HasMethods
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
        self._start()
        X, y = pooled(pooled_alike(as_tasks(X, y)).values()) if is_task_list(X) else (X, y)
        self.transformer_.fit(X, y)
        return self

    def _start(self) -> None:
        self._validate_params()
        self.transformer_ = clone(self.transformer, safe=False)  # a copy, if it has no parameters
        if learns_from_labels(self.transformer) and callers.is_by_hand():
            warnings.warn(
                "This TaskWise learns from labels, outside a pipeline. Certificates on its output "
                "do not hold for the rows that it is fitted on. Pass the transformer as a "
                "meta-learner's preprocessor= instead, or certify only on other rows.",
                stacklevel=3,
            )

    @property
    def _wrapped(self) -> Any:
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
        return in_form_of(X, transform_each([("", self)], pooled_alike(as_tasks(X))).values())

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, then transform. See `fit` and `transform`."""
        if not hasattr(self.transformer, "fit_transform") or not learns(self.transformer):
            return self.fit(X, y).transform(X)
        self._start()
        # It can differ from `transform` on purpose, as TargetEncoder's does.
        if not is_task_list(X):
            return self.transformer_.fit_transform(X, y)
        tasks = pooled_alike(as_tasks(X, y)).values()
        parts = cut_like(self.transformer_.fit_transform(*pooled(tasks)), [X for X, _ in tasks])
        return in_form_of(X, zip(parts, (y for _, y in tasks), strict=True))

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
        tags, inner = super().__sklearn_tags__(), tags_of(self.transformer)
        tags.input_tags, tags.transformer_tags = inner.input_tags, inner.transformer_tags
        return tags


def pooled_alike(tasks: dict[Any, RawTask]) -> dict[Any, RawTask]:
    """The tasks with the column order and the types that their pooled table has."""
    first = next(iter(tasks.values()))[0]
    for name, task in tasks.items():
        with naming(name, task):
            check_consistent_length(*task)
            check_same_columns(first, task[0])
    tables = [X for X, _ in tasks.values()]
    if have_one_schema(tables):
        return tasks
    parts = cut_like(concatenate(tables), tables)
    return {name: (X, y) for X, (name, (_, y)) in zip(parts, tasks.items(), strict=True)}


def pooled(tasks: Collection[RawTask]) -> RawTask:
    return concatenate([X for X, _ in tasks]), np.concatenate([np.asarray(y) for _, y in tasks])


def transform_each(steps: Steps, tasks: dict[Any, RawTask]) -> dict[Any, RawTask]:
    outputs, tables = {}, [X for X, _ in tasks.values()]
    with keeping_embeddings():
        if len(tasks) > 1 and any(
            hasattr(part, "_takes_tasks_together") for part in parts_of(steps)
        ):
            with suppress(ValueError, TypeError):  # it is named below
                transform(steps, concatenate(tables))  # in full batches, which the encoder keeps
        for name, (X, y) in tasks.items():
            with naming(name):
                outputs[name] = transform(steps, X), y
    return outputs
