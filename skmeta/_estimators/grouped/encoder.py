"""From a raw table to numbers."""

import copy
import re
import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.validation import check_is_fitted, validate_data

from skmeta._estimators.grouped import columns
from skmeta._runtime.versioned import State, VersionedEstimator

_MOST_CATEGORIES = 64  # in one column; the rarest share the last
_FEWEST_HOLDERS = 3  # a value that fewer tasks have could give one away
_NEARLY_ALL = 0.9
_NUMBER = re.compile(r"\s*[-+]?[$€£]?\d[\d,.' ]*([eE][-+]?\d+)?\s*[%€]?\s*")


class TableEncoder(TransformerMixin, VersionedEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Imputes the columns of numbers, booleans and dates, and one-hot encodes all others.

    `levels_` has each text column's values, in the order of their codes. None stands for one that
    is withheld. If `has_other_` is set for a column, all its other values share one more code.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        X = columns.as_table(X)
        validate_data(self, X, skip_check_array=True)
        is_text = np.array([_is_text(X, place) for place in range(X.shape[1])])
        self.numeric_, self.categorical_ = np.flatnonzero(~is_text), np.flatnonzero(is_text)
        numbers, text = self._read(X)
        self.imputer_ = None
        if numbers.size:
            imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
            self.imputer_ = imputer.set_output(transform="default").fit(numbers)
        one_hot = OneHotEncoder(max_categories=_MOST_CATEGORIES).fit(text) if text.size else None
        self.levels_, self.has_other_ = _levels(one_hot)
        return self

    def without_rare_values(self, X: Any, tasks: np.ndarray) -> Self:
        """A copy that reads as unknown what only one or two of the `tasks` of these rows have."""
        shared = copy.copy(self)
        shared.levels_ = []
        for values, levels in zip(self._read(X)[1].T, self.levels_, strict=True):
            held = np.unique(np.stack([_codes(values, levels), tasks]), axis=1)[0]
            counts = np.bincount(held, minlength=len(levels))
            shared.levels_.append(
                [v if n >= _FEWEST_HOLDERS else None for v, n in zip(levels, counts, strict=False)]
            )
        return shared

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        numbers, text = self._read(columns.as_table(X))
        parts = [self.imputer_.transform(numbers)] if self.imputer_ else []
        for values, levels, has_other in zip(text.T, self.levels_, self.has_other_, strict=True):
            parts.append(_codes(values, levels)[:, None] == np.arange(len(levels) + has_other))
        return np.hstack(parts, dtype=float)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        names = getattr(self, "feature_names_in_", np.arange(self.n_features_in_).astype(str))
        found = (
            [*self.imputer_.get_feature_names_out(names[self.numeric_])] if self.imputer_ else []
        )
        for name, levels, has_other in zip(
            names[self.categorical_], self.levels_, self.has_other_, strict=True
        ):
            found += [f"{name}_{f'rare{i}' if v is None else v}" for i, v in enumerate(levels)]
            found += [f"{name}_other"] if has_other else []
        return np.array(found, dtype=object)

    def _attributes(self, state: State, version: int) -> State:
        if "one_hot_" in state:  # of format 2. It holds every value, also those without a code
            state["levels_"], state["has_other_"] = _levels(state.pop("one_hot_"))
        return state

    def _read(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        places, names = columns.find(self, X, range(self.n_features_in_)), columns.names_of(X)
        numbers = np.empty((X.shape[0], len(self.numeric_)))
        text = np.empty((X.shape[0], len(self.categorical_)), dtype=object)
        for index, place in enumerate(places[column] for column in self.numeric_):
            numbers[:, index] = columns.as_numbers(columns.values_of(X, place), names[place])
            if np.isinf(numbers[:, index]).any():
                raise ValueError(f"Column {names[place]!r} has an infinite value. Make it missing.")
        for index, place in enumerate(places[column] for column in self.categorical_):
            cells, codes = columns.factorize(columns.values_of(X, place))
            text[:, index] = np.array(["" if c is None else str(c) for c in cells], object)[codes]
        return numbers, text


def _levels(one_hot: OneHotEncoder | None) -> tuple[list[list[str | None]], list[bool]]:
    if one_hot is None:
        return [], []
    others = [set(() if each is None else each) for each in one_hot.infrequent_categories_]
    pairs = zip(one_hot.categories_, others, strict=True)
    return [[v for v in all_ if v not in other] for all_, other in pairs], list(map(bool, others))


def _codes(values: np.ndarray, levels: list[str | None]) -> np.ndarray:
    codes = {value: code for code, value in enumerate(levels)}
    return np.fromiter((codes.get(value, len(levels)) for value in values), int, len(values))


def _is_text(X: Any, place: int) -> bool:
    if columns.is_categorical(X, place):
        return True
    values = columns.values_of(X, place)
    if values.dtype.kind in "biufmM":
        return False
    try:
        cells, codes = columns.factorize(values)
    except TypeError as error:
        raise ValueError(
            f"Column {columns.names_of(X)[place]!r} has cells that hold several values ({error}). "
            "Split it into columns, or drop it."
        ) from error
    if not any(isinstance(cell, str) for cell in cells):
        return False
    counts = np.bincount(codes) * [cell not in (None, "") for cell in cells]
    is_number = np.array([bool(_NUMBER.fullmatch(str(cell))) for cell in cells])
    if counts @ is_number >= _NEARLY_ALL * counts.sum() > 0:
        texts = [i for i, cell in enumerate(cells) if isinstance(cell, str) and cell]
        odd = max(texts, key=lambda i: (not is_number[i], "," in cells[i]), default=0)
        warnings.warn(
            f"Column {columns.names_of(X)[place]!r} is nearly all numbers, but it is read as "
            f"categories because it has text such as {cells[odd]!r}. Convert it to numbers, or "
            "give it a categorical dtype if that is what it is.",
            stacklevel=2,
        )
    return True
