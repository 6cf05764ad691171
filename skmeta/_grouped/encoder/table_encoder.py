"""`TableEncoder`, which turns every column of a raw table into numbers.

`kinds` decides what each column holds. Numbers and dates are imputed here. Each column of
categories, and each kind of parent of nested ids, gets a `Categories`. A `pooled_estimator` then
learns from all of that, and adds its answers. The fitted attributes are saved under their names.

With the ids (region, shop), a task is a shop and its *parent* is its region. Whatever is learned
from targets is cross-fitted: each training task is in a *fold*, and is encoded from the others.
"""

import copy
import itertools
from collections.abc import Collection
from dataclasses import fields
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from skmeta._data.rounding import shareable
from skmeta._grouped.cells import as_numbers, distinct, plain
from skmeta._grouped.encoder import pooled
from skmeta._grouped.encoder.categories import Categories
from skmeta._grouped.encoder.effects import NEW_TASK_FOLD, LabelledRows, as_targets
from skmeta._grouped.encoder.kinds import Kind, kind_of
from skmeta._grouped.frame import Frame, as_table, find_columns
from skmeta._runtime.warn import warn
from skmeta._saving.records import State
from skmeta._saving.versioned import VersionedEstimator

# A new category gets a warning if it has this many rows of a batch, and this fraction of them.
# Rarer ones, such as a new address, come all the time.
_NOTABLE_ROWS = 10
_NOTABLE_FRACTION = 0.05


class RawFeatures(NamedTuple):
    """Rows to encode, with what a grouped model knows of each row's task."""

    frame: Frame
    folds: np.ndarray  # (n_rows,): the fold of each row's task, or else `NEW_TASK_FOLD`
    parents: list[np.ndarray]  # as `HashedIds.parents` gives them


class TrainingTargets(NamedTuple):
    """What the encoder learns from, besides the features. Each array has the shape (n_rows,)."""

    y: np.ndarray  # labels, or numbers per unit of exposure
    are_numbers: bool
    task_of_row: np.ndarray
    weights: np.ndarray | None


class TableEncoder(TransformerMixin, VersionedEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """The first step of a grouped model's `estimator_`. Only that model fits it.

    Its output has the numbers, marks for their missing values, the categories, the parents of
    nested ids, and the answers of any pooled models. A column that never varied is not read.
    """

    _saved_as = "table_encoder"

    names_: list[Any]  # of the columns that it takes
    has_names_: bool  # whether those came from a data frame
    numeric_: np.ndarray  # the indices of the columns of numbers and dates
    medians_: np.ndarray  # for each of those, what stands in for a missing value
    ranges_: np.ndarray  # (2, numeric columns); dates are clipped to about those of training
    marked_: np.ndarray  # indices into `numeric_`, of the columns whose missing values get a mark
    categorical_: np.ndarray  # the indices of the columns of categories
    categories_: list[Categories]  # for each of those
    parents_: dict[int, Categories]  # by their index into `RawFeatures.parents`
    pooled_: list[Any]  # the cross-fitted copies of `pooled_estimator`
    n_pooled_classes_: int  # 0 if those are regressors, or if there are none

    # Fitting.

    def fit(self, X: Any, y: Any = None) -> Self:
        raise TypeError("A TableEncoder needs the tasks' ids. Fit the grouped estimator instead.")

    def learn(
        self,
        raw: RawFeatures,
        targets: TrainingTargets,
        *,
        has_names: bool,
        categorical: Collection[int],
        pooled_estimator: Any,
        seed: int,
    ) -> Self:
        """Fit on the training tasks. The columns at `categorical` are categories in any case."""
        frame = raw.frame
        self.names_ = frame.names
        self.has_names_ = has_names
        self.n_features_in_ = len(frame.names)
        if has_names and frame.names and all(isinstance(name, str) for name in frame.names):
            self.feature_names_in_ = np.array(frame.names, dtype=object)

        kinds: list[Kind] = [
            "categories" if index in categorical else kind_of(frame.columns[index], name)
            for index, name in enumerate(frame.names)
        ]
        self._learn_numbers(frame, kinds, targets.task_of_row)
        self._learn_categories(raw, kinds, targets)
        self.pooled_ = []
        self.n_pooled_classes_ = 0
        if pooled_estimator is not None:
            self._learn_pooled(pooled_estimator, raw, targets, seed=seed)
        return self

    def _learn_numbers(self, frame: Frame, kinds: list[Kind], task_of_row: np.ndarray) -> None:
        candidates = np.flatnonzero([kind != "categories" for kind in kinds])
        numbers = _read_numbers(frame, candidates)
        is_missing = np.isnan(numbers)
        has_missing = is_missing.any(axis=0)
        has_two_values = np.fmin.reduce(numbers) < np.fmax.reduce(numbers)
        varies = has_two_values | (has_missing & ~is_missing.all(axis=0))

        self.numeric_ = candidates[varies]
        self.marked_ = np.flatnonzero(has_missing[varies])
        self.medians_ = np.zeros(len(self.numeric_))
        self.ranges_ = np.outer([-np.inf, np.inf], np.ones(len(self.numeric_)))
        for index, column in enumerate(numbers.T[varies]):
            # `shareable` rounds a number that would be the value of only one or two tasks.
            self.medians_[index] = shareable(np.nanmedian(column), column, task_of_row)
            # Later rows have later dates, and the prior must not extrapolate a trend to them.
            if kinds[self.numeric_[index]] == "dates":
                self.ranges_[0, index] = shareable(np.nanmin(column), column, task_of_row, np.floor)
                self.ranges_[1, index] = shareable(np.nanmax(column), column, task_of_row, np.ceil)

    def _learn_categories(
        self, raw: RawFeatures, kinds: list[Kind], targets: TrainingTargets
    ) -> None:
        frame = raw.frame
        weights = np.ones(frame.n_rows) if targets.weights is None else targets.weights
        rows = LabelledRows(
            targets=as_targets(targets.y, are_numbers=targets.are_numbers),
            task_of_row=targets.task_of_row,
            folds=raw.folds,
            weights=weights / weights.mean(),
        )
        by_column = {
            index: Categories.fit(frame.columns[index], frame.names[index], rows, is_parent=False)
            for index, kind in enumerate(kinds)
            if kind == "categories"
        }
        varying = [index for index, categories in by_column.items() if len(categories.levels) > 1]
        self.categorical_ = np.array(varying, dtype=int)
        self.categories_ = [by_column[index] for index in varying]

        # A parent tells nothing if all tasks share it, or if there are as many parents as tasks.
        n_tasks = targets.task_of_row.max() + 1
        self.parents_ = {
            index: Categories.fit(keys, None, rows, is_parent=True)
            for index, keys in enumerate(raw.parents)
            if 1 < len(np.unique(keys)) < n_tasks
        }

    def _learn_pooled(
        self, estimator: Any, raw: RawFeatures, targets: TrainingTargets, *, seed: int
    ) -> None:
        y = targets.y
        if not targets.are_numbers:
            classes, y = np.unique(y, return_inverse=True)
            self.n_pooled_classes_ = len(classes)
        X = self.encode(raw)  # with no pooled answers, as `pooled_` is still empty
        self.pooled_ = pooled.cross_fit(
            estimator, X, y, weights=targets.weights, folds=raw.folds, seed=seed
        )

    # Copies that hold less.

    def to_share(self, raw: RawFeatures, task_of_row: np.ndarray) -> Self:
        """Return a copy with no category or parent that only one or two tasks have.

        That copy goes into `estimator_`, which users may give away. `raw` must be the rows that
        this encoder learned from. Any pooled models stay as they are.
        """
        shared = copy.copy(self)
        shared.categories_ = [
            categories.to_share(raw.frame.columns[index], raw.frame.names[index], task_of_row)
            for index, categories in self._categorical_columns()
        ]
        shared.parents_ = {
            index: categories.to_share(raw.parents[index], None, task_of_row)
            for index, categories in self.parents_.items()
        }
        return shared

    @property
    def holds_categories(self) -> bool:
        """Whether the encoder holds any category or parent, which `only_of` might remove."""
        return bool(self.categories_ or self.parents_)

    def only_of(self, frame: Frame, parents: list[np.ndarray]) -> Self:
        """A copy that holds no category and no parent besides those of these rows."""
        reduced = copy.copy(self)
        reduced.categories_ = [
            categories.only_of(frame.columns[index], frame.names[index])
            for index, categories in self._categorical_columns()
        ]
        reduced.parents_ = {
            index: categories.only_of(parents[index], None)
            for index, categories in self.parents_.items()
        }
        return reduced

    # The columns that it takes.

    def has_columns(self, names: list[Any]) -> bool:
        """Whether these are the encoder's columns, in its order."""
        return names == self.names_

    def find_columns(self, X: Any, *, owner: str) -> list[int]:
        """The indices of the encoder's columns in a user's table. An error names the `owner`."""
        if not self.names_:
            return []
        every_column = range(len(self.names_))
        return find_columns(X, self.names_, every_column, has_names=self.has_names_, owner=owner)

    def reads_as_numbers(self, name: Any) -> bool:
        """Whether the column of this name is read as numbers or dates."""
        return any(self.names_[index] == name for index in self.numeric_)

    def _categorical_columns(self) -> list[tuple[int, Categories]]:
        return list(zip(self.categorical_.tolist(), self.categories_, strict=True))

    # Transforming.

    def transform(self, X: Any) -> np.ndarray:
        """Encode rows as those of a new task, with no known parents."""
        check_is_fitted(self)
        X = as_table(X)
        frame = Frame.of(X, self.find_columns(X, owner=type(self).__name__))
        folds = np.full(frame.n_rows, NEW_TASK_FOLD)
        return self.encode(RawFeatures(frame, folds=folds, parents=[]))

    def encode(self, raw: RawFeatures) -> np.ndarray:
        """Encode rows whose columns are in the encoder's order."""
        numbers = _read_numbers(raw.frame, self.numeric_)
        is_missing = np.isnan(numbers)
        coded = self._codes(raw)
        n_numbers = len(self.numeric_)
        start = n_numbers + len(self.marked_)
        width = start + sum(categories.width for categories, _ in coded)

        # With nothing to read, one column of zeros still lets each task learn its intercept.
        X = np.zeros((raw.frame.n_rows, max(1, width)))
        X[:, :n_numbers] = np.where(is_missing, self.medians_, numbers.clip(*self.ranges_))
        X[:, n_numbers:start] = is_missing[:, self.marked_]
        for categories, codes in coded:
            categories.write(X[:, start : start + categories.width], codes, raw.folds)
            start += categories.width
        if not self.pooled_:
            return X
        answers = pooled.answers(self.pooled_, X, folds=raw.folds, n_classes=self.n_pooled_classes_)
        return np.hstack([X, answers])

    def _codes(self, raw: RawFeatures) -> list[tuple[Categories, np.ndarray]]:
        """Each column of categories and then each parent, with its rows' codes."""
        frame = raw.frame
        coded = [
            (categories, categories.codes(frame.columns[index], frame.names[index]))
            for index, categories in self._categorical_columns()
        ]
        for index, categories in self.parents_.items():
            # Rows that come without their ids get the key 0, which is an unknown parent.
            keys = raw.parents[index] if index < len(raw.parents) else np.zeros(frame.n_rows)
            coded.append((categories, categories.codes(keys, None)))
        return coded

    def warn_of_new_values(self, frame: Frame) -> None:
        """Warn of a category that is common in these rows, and that the encoder does not know."""
        if frame.n_rows < _NOTABLE_ROWS:
            return
        for index, categories in self._categorical_columns():
            values = frame.columns[index]
            name = frame.names[index]
            is_unknown = categories.codes(values, name) == categories.unknown_code
            cells, cell_of_row = distinct(values[is_unknown], name)
            counts = np.bincount(cell_of_row, minlength=1)
            if counts.max() >= max(_NOTABLE_ROWS, _NOTABLE_FRACTION * frame.n_rows):
                warn(
                    f"Column {name!r} has {plain(cells[counts.argmax()])!r} in {counts.max():,} "
                    "rows, which the prior has not learned. Call refit() to learn it."
                )

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return a distinct name for each column of the output."""
        numbers = [str(self.names_[index]) for index in self.numeric_]
        names = numbers + [f"missingindicator_{numbers[index]}" for index in self.marked_]
        for index, categories in self._categorical_columns():
            names += [f"{self.names_[index]}_{suffix}" for suffix in categories.suffixes()]
        for index, categories in self.parents_.items():
            names += [f"parent{index}_{suffix}" for suffix in categories.suffixes()]
        names = names or ["zero"]
        if self.pooled_:
            n_answers = max(self.n_pooled_classes_ - 1, 1)
            names += [f"pooled{index}" for index in range(n_answers)]
        return np.array(_made_unique(names), dtype=object)

    # Saving. Each `Categories` is saved as a dict of its fields.

    def _to_state(self) -> State:
        if not hasattr(self, "names_"):
            return dict(vars(self))
        return vars(self) | {
            "categories_": [_fields_of(categories) for categories in self.categories_],
            "parents_": {index: _fields_of(parent) for index, parent in self.parents_.items()},
        }

    def _from_state(self, state: State) -> State:
        if "numeric_" not in state:
            return state
        return state | {
            "categories_": [Categories(**saved) for saved in state["categories_"]],
            "parents_": {index: Categories(**saved) for index, saved in state["parents_"].items()},
        }


def _made_unique(names: list[str]) -> list[str]:
    """Number each repeat of a name: "c_count" and "c_count" become "c_count" and "c_count_2".

    Names are put together from the user's columns and categories, so any of them can repeat.
    """
    taken = set(names)
    seen = set()
    unique_names = []
    for name in names:
        unique_name = name
        if name in seen:
            numbered = (f"{name}_{number}" for number in itertools.count(2))
            unique_name = next(candidate for candidate in numbered if candidate not in taken)
            taken.add(unique_name)
        seen.add(name)
        unique_names.append(unique_name)
    return unique_names


def _fields_of(categories: Categories) -> State:
    return {field.name: getattr(categories, field.name) for field in fields(categories)}


def _read_numbers(frame: Frame, indices: np.ndarray) -> np.ndarray:
    """Read these columns as an array of shape (n_rows, len(indices)), with NaN where missing."""
    numbers = np.empty((frame.n_rows, len(indices)))
    for position, index in enumerate(indices.tolist()):
        numbers[:, position] = as_numbers(frame.columns[index], frame.names[index])
    has_infinity = np.isinf(numbers).any(axis=0)
    if has_infinity.any():
        name = frame.names[indices[has_infinity.argmax()]]
        raise ValueError(f"Column {name!r} has an infinite value. Make it missing.")
    return numbers
