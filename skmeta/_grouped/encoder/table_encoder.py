"""`TableEncoder`, which turns every column of a raw table into numbers.

`kinds` decides what each column holds. Numbers and dates are imputed here, as are their `codes`.
A column of dates also gets a `Calendar`, and the column of `order_by` a `Clock`. Each column of
categories, and each kind of parent of nested ids, gets a `Categories`, and each column of
`text_features` a `Texts`. A `pooled_estimator` then learns from the features, and adds its answers.
The fitted attributes are saved under their names.

With the ids (region, shop), a task is a shop and its *parent* is its region. Whatever is learned
from targets is cross-fitted: each training task is in a *fold*, and is encoded from the others.
"""

import copy
from collections.abc import Collection, Mapping
from dataclasses import fields
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from skmeta._data.rounding import shareable
from skmeta._grouped.cells import as_numbers, distinct, plain
from skmeta._grouped.encoder import pooled
from skmeta._grouped.encoder.calendar import Calendar
from skmeta._grouped.encoder.categories import Categories
from skmeta._grouped.encoder.clock import Clock, TimeColumn
from skmeta._grouped.encoder.codes import Code, find_codes
from skmeta._grouped.encoder.effects import NEW_TASK_FOLD, LabelledRows, as_targets
from skmeta._grouped.encoder.kinds import Kind, kind_of
from skmeta._grouped.encoder.texts import Texts, targets_of_scores
from skmeta._grouped.frame import Frame, as_table, find_columns, names_of
from skmeta._grouped.names import made_unique
from skmeta._runtime.hashing import sorted_unique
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
    times: np.ndarray | None = None  # as `Table.times`, with NaN where unknown; None if all are


class TrainingTargets(NamedTuple):
    """What the encoder learns from, besides the features. Each array has the shape (n_rows,)."""

    y: np.ndarray  # labels, or numbers per unit of exposure
    are_numbers: bool
    task_of_row: np.ndarray
    weights: np.ndarray | None


class TableEncoder(TransformerMixin, VersionedEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """The first step of a grouped model's `estimator_`. Only that model fits it.

    Its output has the numbers, marks for their missing values and their codes, the calendars of
    dates, the categories, the parents of nested ids, the texts, the answers of any pooled models,
    and the time of `order_by`. A column that never varied is not read.
    """

    _saved_as = "table_encoder"

    names_: list[Any]  # of the columns that it takes
    has_names_: bool  # whether those came from a data frame
    numeric_: np.ndarray  # the indices of the columns of numbers and dates
    medians_: np.ndarray  # for each of those, what stands in for a missing value
    # Where numbers are clipped, in the shape (2, 1 or numeric columns). `learn` sets no limits. A
    # loaded encoder may have some for its dates, as its prior was trained so.
    ranges_: np.ndarray
    marked_: np.ndarray  # indices into `numeric_`, of the columns whose missing values get a mark
    with_typos_: list[int]  # indices of the columns in which unreadable text is a missing value
    codes_: list[Code]  # such as 999999; each counts as missing, and gets a mark of its own
    calendars_: dict[int, Calendar]  # by their index into `numeric_`
    categorical_: np.ndarray  # the indices of the columns of categories
    categories_: list[Categories]  # for each of those
    parents_: dict[int, Categories]  # by their index into `RawFeatures.parents`
    texts_: dict[int, Texts]  # by the index of their column
    pooled_: list[Any]  # the cross-fitted copies of `pooled_estimator`
    n_pooled_classes_: int  # 0 if those are regressors, or if there are none
    clock_: Clock | None  # None if no column comes from `order_by`

    # Fitting.

    def fit(self, X: Any, y: Any = None) -> Self:
        raise TypeError(
            "This encoder is part of a grouped model, and cannot be fitted alone, as it needs the "
            "tasks' ids. Fit the GroupedClassifier or GroupedRegressor instead. To reuse a fitted "
            "estimator_ without training, wrap it in a FrozenEstimator."
        )

    def learn(
        self,
        raw: RawFeatures,
        targets: TrainingTargets,
        *,
        has_names: bool,
        categorical: Collection[int],
        text_transformers: Mapping[int, Any],
        time_column: TimeColumn | None,
        pooled_estimator: Any,
        seed: int,
    ) -> Self:
        """Fit on the training tasks. The columns at `categorical` are categories in any case.

        `text_transformers` has an unfitted transformer for the index of each column of texts.
        `time_column` describes `raw.times`. If it is None, the encoder never reads a time.
        """
        frame = raw.frame
        self.names_ = frame.names
        self.has_names_ = has_names
        self.n_features_in_ = len(frame.names)
        if has_names and frame.names and all(isinstance(name, str) for name in frame.names):
            self.feature_names_in_ = np.array(frame.names, dtype=object)

        declared: dict[int, Kind] = dict.fromkeys(categorical, "categories")
        declared.update(dict.fromkeys(text_transformers, "texts"))
        kinds: list[Kind] = [
            declared.get(index) or kind_of(frame.columns[index], name)
            for index, name in enumerate(frame.names)
        ]
        weights = np.ones(frame.n_rows) if targets.weights is None else targets.weights
        rows = LabelledRows(
            targets=as_targets(targets.y, are_numbers=targets.are_numbers),
            task_of_row=targets.task_of_row,
            folds=raw.folds,
            weights=weights / weights.mean(),
        )
        numbers = self._learn_numbers(frame, kinds, targets.task_of_row)
        dates = {
            position: numbers[:, position]
            for position, index in enumerate(self.numeric_.tolist())
            if kinds[index] == "dates"
        }
        calendars = {position: Calendar.fit(days, rows) for position, days in dates.items()}
        self.calendars_ = {position: each for position, each in calendars.items() if each.means}
        self._learn_categories(raw, kinds, rows)
        self.texts_ = {}
        if text_transformers:
            of_texts = rows._replace(targets=targets_of_scores(targets.y, targets.are_numbers))
            self.texts_ = {
                index: Texts.fit(
                    each, frame.columns[index], frame.names[index], of_texts, seed=seed
                )
                for index, each in sorted(text_transformers.items())
            }

        self.clock_ = None
        if time_column is not None and raw.times is not None:
            imputed = np.where(np.isnan(numbers), self.medians_, numbers)
            self.clock_ = Clock.fit(
                raw.times, time_column, rows, numbers=imputed, dates=list(dates.values())
            )
        self.pooled_ = []
        self.n_pooled_classes_ = 0
        if pooled_estimator is not None:
            self._learn_pooled(pooled_estimator, raw, targets, seed=seed)
        return self

    def _learn_numbers(
        self, frame: Frame, kinds: list[Kind], task_of_row: np.ndarray
    ) -> np.ndarray:
        """Also return the columns of `numeric_`, with NaN for missing values and codes."""
        candidates = np.flatnonzero([kind not in ("categories", "texts") for kind in kinds])
        self.with_typos_ = [
            index for index, kind in enumerate(kinds) if kind == "numbers and typos"
        ]
        numbers = self._read_numbers(frame, candidates)
        is_missing = np.isnan(numbers)
        has_missing = is_missing.any(axis=0)
        has_two_values = np.fmin.reduce(numbers) < np.fmax.reduce(numbers)
        varies = has_two_values | (has_missing & ~is_missing.all(axis=0))

        self.numeric_ = candidates[varies]
        self.marked_ = np.flatnonzero(has_missing[varies])
        numbers = numbers[:, varies]
        self.codes_ = [
            code
            for position, column in enumerate(numbers.T)
            for code in find_codes(column, task_of_row, position=position)
        ]
        self._blank_codes(numbers)
        self.medians_ = np.zeros(len(self.numeric_))
        self.ranges_ = np.array([[-np.inf], [np.inf]])
        for index, column in enumerate(numbers.T):
            # `shareable` rounds a number that would be the value of only one or two tasks.
            self.medians_[index] = shareable(np.nanmedian(column), column, task_of_row)
        return numbers

    def _learn_categories(self, raw: RawFeatures, kinds: list[Kind], rows: LabelledRows) -> None:
        frame = raw.frame
        by_column = {
            index: Categories.fit(frame.columns[index], frame.names[index], rows, is_parent=False)
            for index, kind in enumerate(kinds)
            if kind == "categories"
        }
        varying = [index for index, categories in by_column.items() if len(categories.levels) > 1]
        self.categorical_ = np.array(varying, dtype=int)
        self.categories_ = [by_column[index] for index in varying]

        # A parent tells nothing if all tasks share it, or if there are as many parents as tasks.
        n_tasks = rows.task_of_row.max() + 1
        self.parents_ = {
            index: Categories.fit(keys, None, rows, is_parent=True)
            for index, keys in enumerate(raw.parents)
            if 1 < len(sorted_unique(keys)) < n_tasks
        }

    def _learn_pooled(
        self, estimator: Any, raw: RawFeatures, targets: TrainingTargets, *, seed: int
    ) -> None:
        y = targets.y
        if not targets.are_numbers:
            classes, y = np.unique(y, return_inverse=True)
            self.n_pooled_classes_ = len(classes)
        X = np.zeros((raw.frame.n_rows, self._width_of_features))
        self._write_features(X, raw)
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
        by_name = self.has_names_ and not isinstance(X, np.ndarray)
        return find_columns(names_of(X), self.names_, every_column, by_name=by_name, owner=owner)

    @property
    def numeric_inputs(self) -> list[int]:
        """The indices of the columns that it reads as numbers or dates."""
        return self.numeric_.tolist()

    def reads_as_text(self, name: Any) -> bool:
        """Whether the column of this name goes through a transformer of `text_features`."""
        return any(self.names_[index] == name for index in self.texts_)

    def numbers_of(self, values: np.ndarray, name: Any) -> np.ndarray | None:
        """Read the column of this name, with NaN for codes. None if it is not read as numbers."""
        for position, index in enumerate(self.numeric_.tolist()):
            if self.names_[index] == name:
                numbers = as_numbers(values, name, has_typos=index in self.with_typos_)
                marks = [code.marks(numbers) for code in self.codes_ if code.position == position]
                return np.where(np.any(marks, axis=0), np.nan, numbers)
        return None

    def _categorical_columns(self) -> list[tuple[int, Categories]]:
        return list(zip(self.categorical_.tolist(), self.categories_, strict=True))

    # The columns that it gives.

    @property
    def width(self) -> int:
        """The number of columns in the output."""
        return self._width_of_features + self._n_pooled_answers + self._width_of_time

    @property
    def _width_of_features(self) -> int:
        """The number of columns before the pooled answers and the time."""
        width = self._width_of_numbers
        for calendar in self.calendars_.values():
            width += calendar.width
        for categories in (*self.categories_, *self.parents_.values()):
            width += categories.width
        width += self._width_of_texts
        # With nothing to read, one column of zeros still lets each task learn its intercept.
        return max(1, width)

    @property
    def _width_of_numbers(self) -> int:
        """The number of columns that the numbers and their marks take."""
        return len(self.numeric_) + len(self.marked_) + len(self.codes_)

    @property
    def _width_of_texts(self) -> int:
        return sum(texts.width for texts in self.texts_.values())

    @property
    def text_columns(self) -> list[int]:
        """The indices in the output of the columns that come from texts."""
        return list(range(self._width_of_features - self._width_of_texts, self._width_of_features))

    @property
    def _n_pooled_answers(self) -> int:
        return max(self.n_pooled_classes_ - 1, 1) if self.pooled_ else 0

    @property
    def _width_of_time(self) -> int:
        return 0 if self.clock_ is None else self.clock_.width

    @property
    def time_columns(self) -> list[int]:
        """The indices in the output of the columns that come from `order_by`. No others do."""
        return list(range(self.width - self._width_of_time, self.width))

    @property
    def calendar_columns(self) -> list[int]:
        """The indices in the output of the calendars of the features that hold dates."""
        start = self._width_of_numbers
        return list(range(start, start + sum(each.width for each in self.calendars_.values())))

    def origins(
        self, *, features: list[int], parents: list[int], time: int | None
    ) -> list[int | None]:
        """Say what each column of the output comes from, in the caller's own numbering.

        The arguments number the columns that it takes, `RawFeatures.parents`, and the time. A
        column that comes from none of them, or from several as a pooled answer does, gets None.
        """
        numbers = [features[index] for index in self.numeric_]
        origins: list[int | None] = [*numbers, *(numbers[index] for index in self.marked_)]
        origins += [numbers[code.position] for code in self.codes_]
        for position, calendar in self.calendars_.items():
            origins += [numbers[position]] * calendar.width
        for index, categories in self._categorical_columns():
            origins += [features[index]] * categories.width
        for index, categories in self.parents_.items():
            origins += [parents[index] if index < len(parents) else None] * categories.width
        for index, texts in self.texts_.items():
            origins += [features[index]] * texts.width
        origins += [None] * (self.width - self._width_of_time - len(origins))
        return origins + [time] * self._width_of_time

    def takes_times_from(self, name: Any) -> bool:
        """Whether a table's column of `order_by` is the one that this encoder learned from.

        A frozen encoder may meet another one, in another unit. Only names can show that.
        """
        if self.clock_ is None or name is None:
            return False
        are_named = isinstance(name, str) and isinstance(self.clock_.name, str)
        return name == self.clock_.name or not are_named

    # Transforming.

    def transform(self, X: Any) -> np.ndarray:
        """Encode rows as those of a new task, with no known parents and at no known time."""
        check_is_fitted(self)
        X = as_table(X)
        frame = Frame.of(X, self.find_columns(X, owner=type(self).__name__))
        folds = np.full(frame.n_rows, NEW_TASK_FOLD)
        return self.encode(RawFeatures(frame, folds=folds, parents=[]))

    def encode(
        self, raw: RawFeatures, out: np.ndarray | None = None, *, with_pooled: bool = True
    ) -> np.ndarray:
        """Encode rows whose columns are in the encoder's order.

        If there is an `out`, which is zeros of shape (n_rows, width), it is filled and returned.
        Unless it is `with_pooled`, the columns of the pooled answers stay 0.
        """
        X = np.zeros((raw.frame.n_rows, self.width)) if out is None else out
        self._write_features(X, raw)
        if with_pooled:
            self.write_pooled_answers(X, folds=raw.folds)
        if self.clock_ is not None:
            times = np.full(len(X), np.nan) if raw.times is None else raw.times
            self.clock_.write(X[:, -self.clock_.width :], times)
        return X

    def write_pooled_answers(self, X: np.ndarray, *, folds: np.ndarray) -> None:
        """Fill the columns of any pooled answers in encoded rows, from the columns before them."""
        # Pooled models do not get the time. They would learn each training day's shock, which no
        # later row has, and the prior would learn to trust them too much.
        if self.pooled_:
            start = self._width_of_features
            X[:, start : start + self._n_pooled_answers] = pooled.answers(
                self.pooled_, X[:, :start], folds=folds, n_classes=self.n_pooled_classes_
            )

    def _write_features(self, out: np.ndarray, raw: RawFeatures) -> None:
        """Fill the columns of `out` that come before the pooled answers and the time."""
        numbers = self._read_numbers(raw.frame, self.numeric_)
        self._write_numbers(out, numbers)
        start = self._width_of_numbers
        for position, calendar in self.calendars_.items():
            calendar.write(out[:, start : start + calendar.width], numbers[:, position])
            start += calendar.width
        for categories, codes in self._codes(raw):
            categories.write(out[:, start : start + categories.width], codes, raw.folds)
            start += categories.width
        for index, texts in self.texts_.items():
            values, name = raw.frame.columns[index], raw.frame.names[index]
            texts.write(out[:, start : start + texts.width], values, name, raw.folds)
            start += texts.width

    def _write_numbers(self, out: np.ndarray, numbers: np.ndarray) -> None:
        """Fill the first columns of `out` with the numbers and their marks. Codes become NaN."""
        end_of_numbers = len(self.numeric_)
        end_of_marks = end_of_numbers + len(self.marked_)
        if len(self.marked_):
            out[:, end_of_numbers:end_of_marks] = np.isnan(numbers)[:, self.marked_]
        if self.codes_:
            out[:, end_of_marks : self._width_of_numbers] = self._blank_codes(numbers)
        clipped = np.minimum(np.maximum(numbers, self.ranges_[0]), self.ranges_[1])
        out[:, :end_of_numbers] = np.where(np.isnan(numbers), self.medians_, clipped)

    def _read_numbers(self, frame: Frame, indices: np.ndarray) -> np.ndarray:
        """Read these columns in the shape (n_rows, len(indices)), with NaN where missing."""
        by_column = np.empty((len(indices), frame.n_rows))  # so that each column is contiguous
        for position, index in enumerate(indices.tolist()):
            values = frame.columns[index]
            if values.dtype.kind not in "biuf":
                has_typos = index in self.with_typos_
                values = as_numbers(values, frame.names[index], has_typos=has_typos)
            by_column[position] = values
        is_infinite = np.isinf(by_column)
        if np.count_nonzero(is_infinite):
            name = frame.names[indices[is_infinite.any(axis=1).argmax()]]
            raise ValueError(
                f"Column {name!r} has an infinite value. Replace it with a number, or with NaN, "
                "which counts as missing."
            )
        return by_column.T

    def _blank_codes(self, numbers: np.ndarray) -> np.ndarray:
        """Set the codes in `numbers` to NaN. Return their marks, of shape (n_rows, codes)."""
        marks = np.zeros((len(numbers), len(self.codes_)), dtype=bool)
        for index, code in enumerate(self.codes_):
            marks[:, index] = code.marks(numbers[:, code.position])
        for code, is_marked in zip(self.codes_, marks.T, strict=True):
            numbers[is_marked, code.position] = np.nan
        return marks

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
                    "rows, but the prior has not learned that category. Call refit() to learn it, "
                    "unless estimator is frozen."
                )

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return a distinct name for each column of the output."""
        numbers = [str(self.names_[index]) for index in self.numeric_]
        names = numbers + [f"missingindicator_{numbers[index]}" for index in self.marked_]
        names += [f"codeindicator_{numbers[code.position]}" for code in self.codes_]
        for position, calendar in self.calendars_.items():
            names += [f"{numbers[position]}_{suffix}" for suffix in calendar.suffixes()]
        for index, categories in self._categorical_columns():
            names += [f"{self.names_[index]}_{suffix}" for suffix in categories.suffixes()]
        for index, categories in self.parents_.items():
            names += [f"parent{index}_{suffix}" for suffix in categories.suffixes()]
        for index, texts in self.texts_.items():
            names += [f"{self.names_[index]}_{suffix}" for suffix in texts.suffixes()]
        names = names or ["zero"]
        names += [f"pooled{index}" for index in range(self._n_pooled_answers)]
        if self.clock_ is not None:
            names += self.clock_.names()
        return np.array(made_unique(names), dtype=object)

    # Saving. Each `Categories`, `Calendar`, `Texts` and `Clock` is saved as a dict of its fields.

    def _to_state(self) -> State:
        if not hasattr(self, "names_"):
            return dict(vars(self))
        return vars(self) | {
            "categories_": [_fields_of(categories) for categories in self.categories_],
            "parents_": {index: _fields_of(parent) for index, parent in self.parents_.items()},
            "calendars_": {index: vars(calendar) for index, calendar in self.calendars_.items()},
            "texts_": {index: vars(texts) for index, texts in self.texts_.items()},
            "codes_": [tuple(code) for code in self.codes_],
            "clock_": self.clock_ and self.clock_.to_state(),
        }

    def _from_state(self, state: State) -> State:
        if "numeric_" not in state:
            return state
        return state | {
            "categories_": [Categories(**saved) for saved in state["categories_"]],
            "parents_": {index: Categories(**saved) for index, saved in state["parents_"].items()},
            "calendars_": {
                index: Calendar(**saved) for index, saved in state["calendars_"].items()
            },
            "texts_": {index: Texts(**saved) for index, saved in state.get("texts_", {}).items()},
            "codes_": [Code(*saved) for saved in state["codes_"]],
            "clock_": state["clock_"] and Clock.from_state(state["clock_"]),
        }


def _fields_of(categories: Categories) -> State:
    return {field.name: getattr(categories, field.name) for field in fields(categories)}
