"""Users' targets, and the numbers that stand for them inside."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from skmeta._tasks.forms import is_missing
from skmeta.losses import ErrorRate, Loss

EncodedLoss = Callable[[np.ndarray, np.ndarray], np.ndarray]
_UNKNOWN = -1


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
    def encode(self, values: np.ndarray, *, certifying: bool = False) -> np.ndarray:
        """Only when `certifying` may there be targets that the model can never predict."""

    def is_known(self, encoded: np.ndarray) -> np.ndarray:
        return np.ones(len(encoded), dtype=bool)

    def for_training(self, encoded: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The targets as the likelihood takes them, and the rows' weights unless all are 1."""
        return encoded, None

    def notes(self, encoded: np.ndarray) -> tuple[str, ...]:
        """What a certificate must say about these measured targets."""
        return ()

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

    def encode(self, values: np.ndarray, *, certifying: bool = False) -> np.ndarray:
        codes, labels = {v: i for i, v in enumerate(self.labels.tolist())}, values.tolist()
        encoded = np.array([codes.get(label, _UNKNOWN) for label in labels], dtype=np.int64)
        if (encoded == _UNKNOWN).any():
            label = labels[encoded.argmin()]
            message = f"The label {label!r} is not among the prior's classes, {list(codes)}."
            if isinstance(label, str) != isinstance(next(iter(codes)), str):
                raise ValueError(f"{message} Convert the labels to the same type.")
            if not certifying:
                raise ValueError(f"{message} Fit again on tasks that include it.")
        return encoded

    def is_known(self, encoded: np.ndarray) -> np.ndarray:
        return encoded != _UNKNOWN

    def for_training(self, encoded: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        known = self.is_known(encoded)
        return (encoded, None) if known.all() else (encoded * known, known.astype(np.float32))

    def notes(self, encoded: np.ndarray) -> tuple[str, ...]:
        count = np.count_nonzero(~self.is_known(encoded))
        text = f"{count:,} of the {len(encoded):,} rows have labels that the model lacks."
        return (f"{text} They count as errors.",) if count else ()

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        return self.labels[encoded]

    def encoded_loss(self, loss: Loss) -> EncodedLoss:
        pairs = np.meshgrid(self.labels, self.labels, indexing="ij")
        # The last row is for labels that the model lacks, which cost the most.
        table = np.vstack([loss(*pairs), np.ones(len(self.labels))])
        return lambda y, predicted: table[y, predicted]

    @property
    def default_loss(self) -> Loss:
        return ErrorRate()

    @property
    def n_classes(self) -> int:
        return len(self.labels)
