"""Users' targets, and the numbers that stand for them inside."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from skmeta._losses import ErrorRate, Loss
from skmeta._tasks.forms import is_missing

EncodedLoss = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Targets(ABC):
    @staticmethod
    @abstractmethod
    def check(y: Any, rows: np.ndarray) -> np.ndarray:
        """One task's targets as a vector, with one valid value for each of its `rows`."""

    @classmethod
    @abstractmethod
    def fit(cls, values: dict[Any, np.ndarray]) -> Self:
        """Learn the encoding from the checked targets of tasks, given by name."""

    @abstractmethod
    def encode(self, values: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def decode(self, encoded: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def encoded_loss(self, loss: Loss) -> EncodedLoss:
        """`loss` as a function of encoded targets and predictions."""

    @property
    @abstractmethod
    def default_loss(self) -> Loss: ...

    @property
    @abstractmethod
    def n_classes(self) -> int: ...


@dataclass(frozen=True, eq=False)
class Classes(Targets):
    """Labels, each encoded as its index among the sorted `labels`."""

    labels: np.ndarray

    @staticmethod
    def check(y: Any, rows: np.ndarray) -> np.ndarray:
        # As objects, because numpy would turn the list [1, "1"] into two equal strings.
        mixed = isinstance(y, list | tuple) and len({isinstance(label, str) for label in y}) > 1
        labels = column_or_1d(np.asarray(y, dtype=object if mixed else None), warn=True)
        check_consistent_length(rows, labels)
        if labels.dtype.kind not in "Of":
            return labels
        values = [v.item() if isinstance(v, np.generic) else v for v in labels.tolist()]
        for row, value in enumerate(values):
            if is_missing(value) or value in (np.inf, -np.inf):
                raise ValueError(f"Input y contains NaN or infinity in row {row}. Drop that row.")
            if isinstance(value, float) and not value.is_integer():
                raise ValueError(
                    f"Unknown label type: continuous. y has {value} in row {row}, but it must "
                    "hold classes."
                )
        is_text = {isinstance(value, str) for value in values}
        if len(is_text) > 1:
            raise ValueError("y mixes text with numbers. Convert the labels to one type.")
        return labels if True in is_text or labels.dtype.kind == "f" else np.array(values)

    @classmethod
    def fit(cls, values: dict[Any, np.ndarray]) -> Self:
        first_with_text: dict[bool, Any] = {}
        for name, labels in values.items():
            first_with_text.setdefault(labels.dtype.kind in "OUT", name)
        if len(first_with_text) > 1:
            raise ValueError(
                f"Task {first_with_text[True]!r} has text labels, but task "
                f"{first_with_text[False]!r} has numbers. Convert the labels to one type."
            )
        all_labels = np.concatenate(list(values.values()))
        check_classification_targets(all_labels)
        labels = np.unique(all_labels)
        if len(labels) < 2:
            raise ValueError(f"The data has only one class, {labels.tolist()[0]!r}; it takes two.")
        return cls(labels)

    def encode(self, values: np.ndarray) -> np.ndarray:
        codes = {label: code for code, label in enumerate(self.labels.tolist())}
        try:
            return np.array([codes[label] for label in values.tolist()], dtype=np.int64)
        except KeyError as error:
            raise ValueError(
                f"The label {error.args[0]!r} is not among the prior's classes, {list(codes)}. "
                "Drop those rows, or fit again on tasks that include it."
            ) from None

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        return self.labels[encoded]

    def encoded_loss(self, loss: Loss) -> EncodedLoss:
        pairs = np.meshgrid(self.labels, self.labels, indexing="ij")
        table = np.asarray(loss(*pairs), dtype=np.float64)
        return lambda y, predicted: table[y, predicted]

    @property
    def default_loss(self) -> Loss:
        return ErrorRate()

    @property
    def n_classes(self) -> int:
        return len(self.labels)
