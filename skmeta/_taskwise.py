"""Ordinary transformers on task lists."""

import copy
from collections.abc import Collection
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import MetaEstimatorMixin, TransformerMixin, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, check_consistent_length, get_tags
from sklearn.utils._param_validation import HasMethods
from sklearn.utils.validation import check_is_fitted

from skmeta._foreign import raw_rows, seen_by
from skmeta._saving.records import RecordKeeper
from skmeta._seen import callers, transformed
from skmeta._seen.fingerprints import Rows
from skmeta._seen.memory import Marks, RowMemory
from skmeta._tasks.forms import RawTask, as_tasks, in_form_of, is_task_list, naming
from skmeta._tasks.tables import check_same_columns, concatenate, cut_like, have_one_schema


class TaskWise(MetaEstimatorMixin, TransformerMixin, RecordKeeper, auto_wrap_output_keys=None):  # type: ignore[call-arg]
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
    `preprocessor`. This keeps hashes of each row that it was fitted on, so that the same holds
    outside a pipeline.

    Examples
    --------
    >>> from sklearn.preprocessing import OneHotEncoder
    >>> from skmeta import TaskWise
    >>> tasks = [([["red"], ["blue"]], [0, 1]), ([["green"]], [1])]
    >>> [X.shape for X, y in TaskWise(OneHotEncoder()).fit_transform(tasks)]
    [(2, 3), (1, 3)]
    """

    _parameter_constraints: ClassVar[dict] = {"transformer": [HasMethods(["fit", "transform"])]}
    _rows_stay_recognisable = True
    _memory: RowMemory | None = None
    _memory_of_inputs: RowMemory | None = None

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
        self._fit(X, y, with_outputs=False)
        return self

    def _fit(self, X: Any, y: Any, with_outputs: bool) -> list[RawTask]:
        """Fit, and remember the rows. The outputs are the pooled table's, cut into its tasks."""
        self._validate_params()
        tasks = pooled_alike(as_tasks(X, y)) if is_task_list(X) else {None: (X, y)}
        if is_task_list(X):
            X, y = pooled(tasks.values())
        self.transformer_, outputs = clone(self.transformer), None
        self._memory = self._memory_of_inputs = None
        if not self._learns:
            self.transformer_.fit(X, y)
            return list(self._transform_tasks(tasks)[0].values()) if with_outputs else []
        before, copies = transformed.as_raw_rows(tasks.values()), copy.deepcopy(tasks)
        if with_outputs and hasattr(self.transformer_, "fit_transform"):
            # It can differ from `transform` on purpose, as TargetEncoder's does.
            parts = cut_like(self.transformer_.fit_transform(X, y), [X for X, _ in copies.values()])
            outputs = [(part, y) for part, (_, y) in zip(parts, tasks.values(), strict=True)]
        else:
            self.transformer_.fit(X, y)
        # From copies, as some transformers work in place.
        later = list(_transform_each(self.transformer_, copies).values())
        self._memory = _memory_of_changes(before, later)
        # An encoder can make rows alike that were easy to tell apart before it.
        if before is not None and self._memory and self._memory.has_equal_features:
            self._memory_of_inputs = transformed.memory_of(before)
        # An estimator of ours finds a pipeline or a preprocessor by itself.
        is_by_hand = with_outputs and not any(
            isinstance(each, Pipeline) or hasattr(each, "_check_tasks")
            for each in callers.fitting_now()
        )
        if is_by_hand and (memory := _memory_of_changes(before, outputs or later)):
            transformed.report(memory)
        return outputs or later

    @property
    def _learns(self) -> bool:
        return callers.learns(self.transformer)

    def _transform_tasks(self, tasks: dict[Any, RawTask]) -> tuple[dict[Any, RawTask], Any]:
        """Transform, and report and mark the rows that this or an earlier TaskWise has seen."""
        is_needed = transformed.reported() or self._memory_of_inputs
        before = raw_rows(self, tasks) if is_needed else None
        outputs = _transform_each(self.transformer_, tasks)
        if (before or self._memory) and (after := transformed.as_rows(outputs.values())):
            return outputs, transformed.report_outputs(
                before, after, self._memory_of_inputs, self._memory
            )
        return outputs, False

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
        if is_task_list(X):
            return in_form_of(X, self._transform_tasks(pooled_alike(as_tasks(X)))[0].values())
        return self._transform_tasks({None: (X, None)})[0][None][0]

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, then transform. See `fit` and `transform`."""
        tasks = self._fit(X, y, with_outputs=True)
        return in_form_of(X, tasks) if is_task_list(X) else tasks[0][0]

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


def _memory_of_changes(before: Rows | None, outputs: list[RawTask]) -> RowMemory | None:
    after = transformed.as_rows(outputs)
    if after is None or not len((changed := _changed(before, after)).sizes):
        return None
    return transformed.memory_of(changed)


def transform_through(
    steps: callers.Steps, tasks: dict[Any, RawTask]
) -> tuple[dict[Any, RawTask], tuple[Marks, ...]]:
    """The transformed tasks, and which of their rows a transformer was fitted on."""
    stages, seen = [], np.zeros((), dtype=bool)
    for _, step in callers.leaves(steps):
        stages.append((step, tasks))
        if isinstance(step, TaskWise):
            tasks, marks = step._transform_tasks(tasks)
        else:
            tasks, marks = _transform_each(step, tasks), False
        seen = seen | marks | seen_by(step, stages)
    return tasks, (Marks(seen),) * bool(seen.any())


def _transform_each(transformer: Any, tasks: dict[Any, RawTask]) -> dict[Any, RawTask]:
    outputs = {}
    for name, (X, y) in tasks.items():
        with naming(name):
            outputs[name] = transformer.transform(X), y
    return outputs


def _changed(before: Rows | None, after: Rows) -> Rows:
    """The rows `after` a transformer, or if it passed most on as they were, the others."""
    if before is None or before.X.shape != after.X.shape:
        return after
    if sparse.issparse(before.X) != sparse.issparse(after.X):
        return after
    changed = np.flatnonzero((before.X != after.X).sum(1))
    return after if 2 * len(changed) > after.X.shape[0] else after.where(changed)
