"""Users' targets, and the numbers that stand for them inside."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from skmeta._data.forms import is_missing
from skmeta._families.costs import CostTable, EncodedLoss, Mismatch
from skmeta._runtime.hashing import hash_rows, owners
from skmeta.losses import ErrorRate, Loss

_UNKNOWN = -1
_SOME_CLASSES, _MANY_CLASSES = 20, 64
_OWN_CLASSES = "PACBayesMetaClassifier(shared_classes=False)"
NEEDS_ROWS = (
    "With shared_classes=False, a task's classes come from its rows, so there is no answer "
    "without some. Adapt on at least one row of each class."
)


class Targets(ABC):
    are_shared: ClassVar[bool] = True  # whether a target means the same in every task
    are_numbers: ClassVar[bool] = False  # whose scale and default loss are read from tasks

    @staticmethod
    @abstractmethod
    def check(y: Any, rows: np.ndarray) -> np.ndarray:
        """One task's targets as a vector, with one valid value for each of its `rows`."""

    @classmethod
    @abstractmethod
    def fit(cls, values: dict[Any, np.ndarray]) -> Self:
        """Learn the encoding from the checked targets of tasks, given by name."""

    @staticmethod
    def one_of_each(values: np.ndarray) -> np.ndarray:
        """As few of the checked targets as `fit` needs to make room for them all."""
        return values[:1]

    @abstractmethod
    def encode(
        self, values: np.ndarray, rows: np.ndarray, *, certifying: bool = False
    ) -> np.ndarray:
        """Only when `certifying` may there be targets that the model can never predict."""

    def of_task(self, y: Any, rows: np.ndarray) -> "Targets":
        """The encoding for a model that is adapted to this task."""
        return self

    def scaled(self, tasks: Sequence[np.ndarray]) -> "Targets":
        """With whatever training needs to know of these tasks' encoded targets."""
        return self

    def with_noise(self, noise: float) -> "Targets":
        """Once training has found how much of the targets' spread is noise."""
        return self

    @property
    def for_prior(self) -> "Targets":
        """The same targets as meta-training takes them."""
        return self

    def score_loss(self, tasks: Sequence[np.ndarray]) -> EncodedLoss:
        """1 minus the mean of this is the `score` on tasks with these targets."""
        return self.encoded_loss(self.default_loss)

    def is_known(self, encoded: np.ndarray) -> np.ndarray:
        return np.ones(len(encoded), dtype=bool)

    def for_training(
        self, encoded: np.ndarray, sizes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Tasks' targets as the likelihood takes them, and the rows' weights unless all are 1."""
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
    """Labels, each encoded as its index among `labels`.

    In training a row counts by its class's entry in `weights`, or if `balance_each_task`, so
    that each class of the rows being fitted weighs the same.
    """

    labels: np.ndarray
    weights: np.ndarray | None = None
    balance_each_task: bool = False

    def weighted(self, class_weight: dict | str, encoded: np.ndarray) -> "Classes":
        """With scikit-learn's `class_weight`, where "balanced" goes by these targets."""
        if class_weight == "balanced":
            counts = np.bincount(encoded, minlength=self.n_classes)
            return Classes(self.labels, len(encoded) / self.n_classes / np.maximum(counts, 1))
        if unknown := [label for label in class_weight if label not in self.labels.tolist()]:
            raise ValueError(
                f"class_weight names {unknown[0]!r}, but the classes are {self.labels.tolist()}."
            )
        weights = compute_class_weight(class_weight, classes=self.labels, y=self.labels)
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
            raise ValueError("class_weight needs finite values that are not negative, nor all 0.")
        return Classes(self.labels, weights)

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
        labels, counts = _count_labels(all_labels)
        check_classification_targets(all_labels)
        _warn_of_odd_labels(labels, counts)
        if len(labels) < 2:
            raise ValueError(f"The data has only one class, {labels.tolist()[0]!r}; it takes two.")
        return cls(labels)

    @staticmethod
    def one_of_each(values: np.ndarray) -> np.ndarray:
        return _count_labels(values)[0]

    def encode(
        self, values: np.ndarray, rows: np.ndarray, *, certifying: bool = False
    ) -> np.ndarray:
        codes, labels = {v: i for i, v in enumerate(self.labels.tolist())}, values.tolist()
        encoded = np.array([codes.get(label, _UNKNOWN) for label in labels], dtype=np.int64)
        if _UNKNOWN in encoded:
            label = labels[encoded.argmin()]
            message = f"The label {label!r} is not among the prior's classes, {list(codes)}."
            if isinstance(label, str) != isinstance(next(iter(codes)), str):
                raise ValueError(f"{message} Convert the labels to the same type.")
            if not certifying:
                raise ValueError(
                    f"{message} Fit again on tasks that include it. If each task has classes of "
                    f"its own, use {_OWN_CLASSES}."
                )
        return encoded

    def is_known(self, encoded: np.ndarray) -> np.ndarray:
        return encoded != _UNKNOWN

    def for_training(
        self, encoded: np.ndarray, sizes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        known = self.is_known(encoded)
        codes, weights = encoded * known, known.astype(np.float32)
        if self.balance_each_task:
            tasks = owners(sizes)
            counts = np.zeros((len(sizes), self.n_classes))
            np.add.at(counts, (tasks, codes), 1)
            weights *= (sizes / np.count_nonzero(counts, axis=1))[tasks] / counts[tasks, codes]
        elif self.weights is not None:
            weights *= self.weights[codes]
        elif known.all():
            return encoded, None
        return codes, weights

    def notes(self, encoded: np.ndarray) -> tuple[str, ...]:
        count = np.count_nonzero(~self.is_known(encoded))
        text = f"{count:,} of the {len(encoded):,} rows have labels that the model lacks."
        return (f"{text} They count as errors.",) if count else ()

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        return self.labels[encoded]

    def encoded_loss(self, loss: Loss) -> EncodedLoss:
        return CostTable(loss, self.labels)

    @property
    def default_loss(self) -> Loss:
        return ErrorRate()

    @property
    def n_classes(self) -> int:
        return len(self.labels)


@dataclass(frozen=True, eq=False)
class OwnClasses(Targets):
    """Each task has labels of its own. `most` is the most classes that a training task had.

    A task's classes are numbered by a hash of their rows, so nothing depends on their names.
    """

    most: int

    are_shared = False
    check = staticmethod(Classes.check)

    @classmethod
    def fit(cls, values: dict[Any, np.ndarray]) -> Self:
        counts = [np.unique(labels, return_counts=True)[1] for labels in values.values()]
        if not any(len(each) > 1 and each.max() > 1 for each in counts):
            raise ValueError(
                "With shared_classes=False, a row is learned from other rows of its class. So some "
                "training task needs two classes, and two rows of one of them."
            )
        return cls(max(map(len, counts)))

    def of_task(self, y: Any, rows: np.ndarray) -> Classes:
        labels, codes = np.unique(self.check(y, rows), return_inverse=True)
        keys = np.zeros(len(labels), dtype=np.uint64)
        np.add.at(keys, codes, hash_rows(rows))
        return Classes(labels[np.argsort(keys, kind="stable")])

    def encode(
        self, values: np.ndarray, rows: np.ndarray, *, certifying: bool = False
    ) -> np.ndarray:
        if not len(values):
            raise ValueError(NEEDS_ROWS)
        return self.of_task(values, rows).encode(values, rows)

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        raise ValueError(NEEDS_ROWS)

    def encoded_loss(self, loss: Loss) -> EncodedLoss:
        if type(loss) is not ErrorRate:
            raise ValueError(
                f"The {loss.name} needs classes that all tasks share. With shared_classes=False, "
                'use loss="error", or certify one adapted model on test rows.'
            )
        return Mismatch()

    @property
    def default_loss(self) -> Loss:
        return ErrorRate()

    @property
    def n_classes(self) -> int:
        return self.most


def _count_labels(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    labels, counts = np.unique(values, return_counts=True)
    if len(labels) > max(_MANY_CLASSES, len(values) / 2):
        raise ValueError(
            f"y has {len(labels):,} different labels in {len(values):,} rows, as a column of ids "
            "would. For numbers use a regressor, and for tasks with classes of their own, "
            f"{_OWN_CLASSES}."
        )
    return labels, counts


def _warn_of_odd_labels(labels: np.ndarray, counts: np.ndarray) -> None:
    if labels.dtype.kind in "iuf" and len(labels) > _SOME_CLASSES:
        # Neighbouring scores are about as frequent as each other, which classes need not be.
        is_smooth = (
            np.square(np.diff(counts)).mean() < counts.var() / 2 and np.ptp(counts) > counts.mean()
        )
        if is_smooth or len(labels) > _MANY_CLASSES:
            warnings.warn(
                f"y has {len(labels):,} whole numbers, each of which becomes a class. If they are "
                "scores or counts, use PACBayesMetaRegressor or GroupedRegressor. If they are "
                "classes, pass them as text.",
                stacklevel=5,
            )
    spellings: dict[str, list[str]] = {}
    for label in labels.tolist() if labels.dtype.kind in "OUT" else ():
        if len(str(label)) > 1:  # "a" and "A" are different letters
            spellings.setdefault(" ".join(str(label).split()).casefold(), []).append(label)
    if twins := [each for each in spellings.values() if len(each) > 1]:
        warnings.warn(
            f"Some labels differ only in case or spaces, yet count as different classes: {twins}.",
            stacklevel=5,
        )
