"""From a raw table to numbers. Saved models name this module, so it stays where it is."""

import re
import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.validation import check_is_fitted, validate_data

from skmeta._grouped import columns
from skmeta._versioned import VersionedEstimator

_MOST_CATEGORIES = 64  # in one column; the rarest share the last
_NEARLY_ALL = 0.9
_NUMBER = re.compile(r"\s*[-+]?[$€£]?\d[\d,.' ]*([eE][-+]?\d+)?\s*[%€]?\s*")


class TableEncoder(TransformerMixin, VersionedEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Imputes the columns of numbers, booleans and dates, and one-hot encodes all others."""

    _rows_stay_recognisable = True  # it ignores the targets, and always gives a row the same values

    def fit(self, X: Any, y: Any = None) -> Self:
        X = columns.as_table(X)
        validate_data(self, X, skip_check_array=True)
        is_text = np.array([_is_text(X, place) for place in range(X.shape[1])])
        self.numeric_, self.categorical_ = np.flatnonzero(~is_text), np.flatnonzero(is_text)
        numbers, text = self._read(X)
        self.imputer_ = self.one_hot_ = None
        if numbers.size:
            imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
            self.imputer_ = imputer.set_output(transform="default").fit(numbers)
        if text.size:
            one_hot = OneHotEncoder(
                handle_unknown="infrequent_if_exist",
                max_categories=_MOST_CATEGORIES,
                sparse_output=False,
            )
            self.one_hot_ = one_hot.set_output(transform="default").fit(text)
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        parts = zip((self.imputer_, self.one_hot_), self._read(columns.as_table(X)), strict=True)
        return np.hstack([step.transform(values) for step, values in parts if step])

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        names = getattr(self, "feature_names_in_", np.arange(self.n_features_in_).astype(str))
        parts = (self.imputer_, self.numeric_), (self.one_hot_, self.categorical_)
        return np.concatenate([step.get_feature_names_out(names[at]) for step, at in parts if step])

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
