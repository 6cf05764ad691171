"""From a raw table to numbers."""

import copy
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
from skmeta._grouped.encoder.effects import NEW, Labelled, as_targets
from skmeta._grouped.encoder.kinds import kind_of
from skmeta._grouped.frame import Frame, as_table, find
from skmeta._runtime.warn import warn
from skmeta._saving.records import State
from skmeta._saving.versioned import VersionedEstimator

_MANY_ROWS, _NOTABLE_SHARE = 10, 0.05  # of one new value in a batch


class Context(NamedTuple):
    """What a grouped model knows of each row's task: its fold, and the keys of its parents."""

    folds: np.ndarray
    parents: list[np.ndarray]


class Training(NamedTuple):
    y: np.ndarray  # numbers are per exposure
    are_numbers: bool
    tasks: np.ndarray
    weights: np.ndarray | None


class TableEncoder(TransformerMixin, VersionedEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """The first step of a grouped model's `estimator_`. Only that model fits it.

    Its output has the numbers, marks for their missing values, the categories, the parents of
    nested ids, and the answers of any pooled models. A column that never varied is not read.
    """

    _saved_as = "table_encoder"

    names_: list[Any]
    has_names_: bool
    numeric_: np.ndarray  # places among the columns
    medians_: np.ndarray
    marked_: np.ndarray  # places among the numbers
    ranges_: np.ndarray  # dates are clipped to about those of training
    categorical_: np.ndarray
    categories_: list[Categories]
    parents_: dict[int, Categories]
    pooled_: list[Any]
    n_pooled_classes_: int

    def learn(
        self,
        frame: Frame,
        has_names: bool,
        categorical: Collection[int],
        context: Context,
        training: Training,
    ) -> Self:
        self.names_, self.has_names_, self.n_features_in_ = frame.names, has_names, len(frame.names)
        if has_names and frame.names and all(isinstance(name, str) for name in frame.names):
            self.feature_names_in_ = np.array(frame.names, dtype=object)
        kinds = [
            "categories" if place in categorical else kind_of(*column)
            for place, column in enumerate(zip(frame.columns, frame.names, strict=True))
        ]
        self._learn_numbers(frame, kinds, training.tasks)
        weights = np.ones(frame.n_rows) if training.weights is None else training.weights
        targets = as_targets(training.y, training.are_numbers)
        rows = Labelled(targets, training.tasks, context.folds, weights / weights.mean())
        found = {
            place: Categories.fit(frame.columns[place], frame.names[place], rows, False)
            for place, kind in enumerate(kinds)
            if kind == "categories"
        }
        self.categorical_ = np.array([i for i in found if len(found[i].levels) > 1], dtype=int)
        self.categories_ = [found[place] for place in self.categorical_]
        self.parents_ = {
            place: Categories.fit(keys, None, rows, True)
            for place, keys in enumerate(context.parents)
            if 1 < len(np.unique(keys)) <= training.tasks.max()
        }
        self.pooled_, self.n_pooled_classes_ = [], 0
        return self

    def _learn_numbers(self, frame: Frame, kinds: list[Any], tasks: np.ndarray) -> None:
        self.numeric_ = np.flatnonzero([kind != "categories" for kind in kinds])
        numbers = self._numbers(frame)
        is_missing = np.isnan(numbers)
        low, high = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
        varies = (low < high) | (is_missing.any(0) & ~is_missing.all(0))
        self.numeric_, self.marked_ = (
            self.numeric_[varies],
            np.flatnonzero(is_missing.any(0)[varies]),
        )
        self.medians_ = np.zeros(len(self.numeric_))
        self.ranges_ = np.outer([-np.inf, np.inf], np.ones(len(self.numeric_)))
        for index, column in enumerate(numbers.T[varies]):
            self.medians_[index] = shareable(np.nanmedian(column), column, tasks)
            if kinds[self.numeric_[index]] == "dates":
                self.ranges_[0, index] = shareable(np.nanmin(column), column, tasks, np.floor)
                self.ranges_[1, index] = shareable(np.nanmax(column), column, tasks, np.ceil)

    def learn_pooled(
        self, estimator: Any, frame: Frame, context: Context, training: Training, seed: int
    ) -> None:
        y, n_classes = training.y, 0
        if not training.are_numbers:
            classes, y = np.unique(y, return_inverse=True)
            n_classes = len(classes)
        given = self.encode(frame, context), y, training.weights, context.folds, seed
        self.pooled_, self.n_pooled_classes_ = pooled.cross_fitted(estimator, *given), n_classes

    def to_share(self, frame: Frame, context: Context, tasks: np.ndarray) -> Self:
        """A copy that holds no one's record. It is given the rows that this one learned from."""
        shared = copy.copy(self)
        shared.categories_ = [
            each.to_share(frame.columns[place], frame.names[place], tasks)
            for place, each in zip(self.categorical_, self.categories_, strict=True)
        ]
        shared.parents_ = {
            place: each.to_share(context.parents[place], None, tasks)
            for place, each in self.parents_.items()
        }
        return shared

    def only_of(self, frame: Frame, parents: list[np.ndarray]) -> Self:
        """A copy that holds no category and no parent besides those of these rows."""
        rest = copy.copy(self)
        rest.categories_ = [
            each.only_of(frame.columns[place], frame.names[place])
            for place, each in zip(self.categorical_, self.categories_, strict=True)
        ]
        rest.parents_ = {
            place: each.only_of(parents[place], None) for place, each in self.parents_.items()
        }
        return rest

    def fit(self, X: Any, y: Any = None) -> Self:
        raise TypeError("A TableEncoder needs the tasks' ids. Fit the grouped estimator instead.")

    def transform(self, X: Any) -> np.ndarray:
        """As for a new task, with no parents."""
        check_is_fitted(self)
        X, wanted = as_table(X), range(self.n_features_in_)
        places = (
            find(X, self.names_, self.has_names_, wanted, type(self).__name__) if wanted else []
        )
        return self.encode(Frame.of(X, places), Context(np.full(X.shape[0], NEW), []))

    def _numbers(self, frame: Frame) -> np.ndarray:
        numbers = np.empty((frame.n_rows, len(self.numeric_)))
        for index, place in enumerate(self.numeric_.tolist()):
            numbers[:, index] = as_numbers(frame.columns[place], frame.names[place])
        if (is_infinite := np.isinf(numbers).any(0)).any():
            name = frame.names[self.numeric_[is_infinite.argmax()]]
            raise ValueError(f"Column {name!r} has an infinite value. Make it missing.")
        return numbers

    def encode(self, frame: Frame, context: Context) -> np.ndarray:
        numbers = self._numbers(frame)
        is_missing, start = np.isnan(numbers), len(self.numeric_) + len(self.marked_)
        parts = [
            (each, each.codes(frame.columns[place], frame.names[place]))
            for place, each in zip(self.categorical_.tolist(), self.categories_, strict=True)
        ]
        for place, each in self.parents_.items():
            keys = (
                context.parents[place] if place < len(context.parents) else np.zeros(frame.n_rows)
            )
            parts.append((each, each.codes(keys, None)))
        # With nothing to read, one column of zeros leaves each task its own level.
        X = np.zeros((frame.n_rows, max(1, start + sum(each.width for each, _ in parts))))
        X[:, : len(self.numeric_)] = np.where(
            is_missing, self.medians_, numbers.clip(*self.ranges_)
        )
        X[:, len(self.numeric_) : start] = is_missing[:, self.marked_]
        for each, codes in parts:
            each.write(X[:, start : start + each.width], codes, context.folds)
            start += each.width
        if not self.pooled_:
            return X
        return np.hstack(
            [X, pooled.answers(self.pooled_, X, context.folds, self.n_pooled_classes_)]
        )

    def warn_of_new_values(self, frame: Frame) -> None:
        for place, each in zip(self.categorical_.tolist(), self.categories_, strict=True):
            values, name = frame.columns[place], frame.names[place]
            if len(values) < _MANY_ROWS:
                return
            cells, codes = distinct(values[each.codes(values, name) == len(each.levels)], name)
            counts = np.bincount(codes, minlength=1)
            if counts.max() >= max(_MANY_ROWS, _NOTABLE_SHARE * len(values)):
                warn(
                    f"Column {name!r} has {plain(cells[counts.argmax()])!r} in {counts.max():,} "
                    "rows, which the prior has not learned. Call refit() to learn it."
                )

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        numbers = [str(self.names_[place]) for place in self.numeric_]
        found = numbers + [f"missingindicator_{numbers[place]}" for place in self.marked_]
        names = [self.names_[place] for place in self.categorical_]
        names += [f"parent{place}" for place in self.parents_]
        for name, each in zip(names, [*self.categories_, *self.parents_.values()], strict=True):
            found += [f"{name}_{suffix}" for suffix in each.suffixes()]
        n_pooled = max(self.n_pooled_classes_ - 1, 1) if self.pooled_ else 0
        return np.array((found or ["zero"]) + [f"pooled{i}" for i in range(n_pooled)], dtype=object)

    def _to_state(self) -> State:
        def plain_data(each: Categories) -> State:
            return {field.name: getattr(each, field.name) for field in fields(each)}

        if not hasattr(self, "names_"):
            return dict(vars(self))
        parents = {place: plain_data(each) for place, each in self.parents_.items()}
        return vars(self) | {
            "categories_": [*map(plain_data, self.categories_)],
            "parents_": parents,
        }

    def _from_state(self, state: State) -> State:
        if "numeric_" not in state:
            return state
        parents = {place: Categories(**each) for place, each in state["parents_"].items()}
        categories = [Categories(**each) for each in state["categories_"]]
        return state | {"categories_": categories, "parents_": parents}
