"""Targets that are classes: one logit for each, and the cross-entropy."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from torch import Tensor

from skmeta._data.forms import is_missing
from skmeta._data.ragged import task_indices
from skmeta._data.rows import Rows
from skmeta._families.base import Family, HeadRecipe
from skmeta._families.costs import CostTable, EncodedLoss, Mismatch
from skmeta._families.links import PROBIT, Link, Logistic
from skmeta._runtime.hashing import hash_rows
from skmeta._runtime.warn import warn
from skmeta.losses import ErrorRate, Loss

UNKNOWN = -1  # the code of a label that the model lacks
_SOME_CLASSES, _MANY_CLASSES, _MOST_CLASSES = 20, 64, 2000
_OWN_CLASSES = "PACBayesMetaClassifier(shared_classes=False)"
NEEDS_ROWS = (
    "With shared_classes=False, a task's classes come from its rows, so there is no answer "
    "without some. Adapt on at least one row of each class."
)


class _Softmax(Family):
    newton_steps, curvature_is_exact, averaging = (3, 60), False, PROBIT
    stride = 0.6  # whole steps swing to and fro, as the curvature is a mean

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

    @property
    def n_outputs(self) -> int:
        return self.n_classes

    @property
    def chance_risk(self) -> float:
        return math.log(self.n_classes)

    def losses(self, latents: Tensor, y: Tensor) -> Tensor:
        picked = latents.gather(-2, y[:, None].expand_as(latents[..., :1, :]))
        return latents.logsumexp(-2) - picked[..., 0, :]

    def slopes_and_curvatures(self, latents: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        chances, n_classes = latents.softmax(1), latents.shape[1]
        # The mean of the Hessian's non-zero eigenvalues.
        curvatures = chances.addcmul(chances, chances, value=-1).sum(1) / (n_classes - 1)
        return chances.scatter(1, y[:, None], -1.0, reduce="add"), curvatures

    def curvatures_along(self, latents: Tensor, directions: Tensor) -> Tensor:
        chances = latents.softmax(1)
        centred = directions - (chances * directions).sum(1, keepdim=True)
        return (chances * centred.square()).sum(1)

    def risks_and_slopes(
        self, outputs: Tensor, y: Tensor, row_weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        # In few operations: on small tasks, their upkeep is most of the work.
        logs, labels, weights = outputs.log_softmax(1), y[:, None], row_weights[:, None]
        risks = logs.gather(1, labels).mul_(weights).sum((1, 2)).neg_()
        return risks, logs.exp_().mul_(weights).scatter_add_(1, labels, -weights)

    def decide(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(1)

    def on_link_scale(self, outputs: Tensor) -> np.ndarray:
        return super().on_link_scale(outputs - outputs.mean(1, keepdim=True))

    def tempered(self, outputs: Tensor, temperature: float | Tensor) -> Tensor:
        return outputs / temperature

    def best_constant(self, y: Tensor, row_weights: Tensor) -> Tensor:
        totals = torch.bincount(y, row_weights, self.n_classes)
        return (totals + row_weights.mean() / 2).log()  # half a row keeps every class possible


@dataclass(frozen=True, eq=False)
class Classes(_Softmax):
    """Labels, each encoded as its index among `labels`.

    In training a row counts by its class's entry in `weights`, or if `balance_each_task`, so
    that each class of the rows being fitted weighs the same.
    """

    labels: np.ndarray
    weights: np.ndarray | None = None
    balance_each_task: bool = False

    def weighted(self, class_weight: dict | str, encoded: Any) -> "Classes":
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
        encoded = np.array([codes.get(label, UNKNOWN) for label in labels], dtype=np.int64)
        if UNKNOWN in encoded:
            label = labels[encoded.argmin()]
            message = f"The label {label!r} is not among the prior's classes, {list(codes)}."
            if isinstance(label, str) != isinstance(next(iter(codes)), str):
                raise ValueError(f"{message} Convert the labels to the same type.")
            if not certifying:
                raise ValueError(
                    f"{message} Fit again on tasks that include it, or name it in a grouped "
                    "model's partial_fit(classes=). For each task's own classes, use "
                    f"{_OWN_CLASSES}."
                )
        return encoded

    def is_known(self, encoded: np.ndarray) -> np.ndarray:
        return encoded != UNKNOWN

    def for_training(self, rows: Rows) -> tuple[np.ndarray, np.ndarray | None]:
        encoded, sizes, known = rows.y, rows.sizes, self.is_known(rows.y)
        codes, weights = encoded * known, known.astype(np.float32)
        if self.balance_each_task:
            tasks = task_indices(sizes)
            counts = np.zeros((len(sizes), self.n_classes))
            np.add.at(counts, (tasks, codes), 1)
            weights *= (sizes / np.count_nonzero(counts, axis=1))[tasks] / counts[tasks, codes]
        elif self.weights is not None:
            weights *= self.weights[codes]
        elif known.all():
            return encoded, None
        return codes, weights

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        return self.labels[encoded]

    def encoded_loss(self, loss: Loss | None = None) -> EncodedLoss:
        return CostTable(loss or ErrorRate(), self.labels)

    def refusal(self, n_outputs: int | None) -> str | None:
        wanted = f"one logit for each of the {self.n_classes} classes"
        return None if n_outputs == self.n_classes else wanted

    @property
    def link(self) -> Link:
        return Logistic() if self.n_classes == 2 else self

    @property
    def head_recipes(self) -> tuple[HeadRecipe, ...]:
        # With two classes the ordinary last layer can already treat both alike.
        return (HeadRecipe(),) if self.n_classes == 2 else (HeadRecipe(), HeadRecipe(is_blind=True))

    @property
    def n_classes(self) -> int:
        return len(self.labels)


@dataclass(frozen=True, eq=False)
class OwnClasses(_Softmax):
    """Each task has labels of its own. `most` is the most classes that a training task had.

    A task's classes are numbered by a hash of their rows, so nothing depends on their names.
    """

    most: int

    are_shared = False
    head_recipes = (HeadRecipe(is_blind=True),)

    @classmethod
    def fit(cls, values: dict[Any, np.ndarray]) -> Self:
        counts = [np.unique(labels, return_counts=True)[1] for labels in values.values()]
        if not any(len(each) > 1 and each.max() > 1 for each in counts):
            raise ValueError(
                "With shared_classes=False, a row is learned from other rows of its class. So some "
                "training task needs two classes, and two rows of one of them."
            )
        return cls(_checked_count(max(map(len, counts))))

    def scaled(self, rows: Rows) -> Self:
        """The network's width must not depend on the tasks that are held out."""
        return replace(self, most=max(2, int(rows.y.max()) + 1))

    def across_tasks(self, values: Iterable[np.ndarray]) -> np.ndarray:
        codes: dict[Any, int] = {}
        return np.array([codes.setdefault(v, len(codes)) for each in values for v in each.tolist()])

    def of_task(self, y: Any, rows: np.ndarray) -> Classes:
        labels, codes = np.unique(self.check(y, rows), return_inverse=True)
        keys = np.zeros(_checked_count(len(labels)), dtype=np.uint64)
        np.add.at(keys, codes, hash_rows(rows))
        return Classes(labels[np.argsort(keys, kind="stable")])

    def encode(
        self, values: np.ndarray, rows: np.ndarray, *, certifying: bool = False
    ) -> np.ndarray:
        if not len(values):
            raise ValueError(NEEDS_ROWS)
        return self.of_task(values, rows).encode(values, rows)

    def for_training(self, rows: Rows) -> tuple[np.ndarray, None]:
        return rows.y, None

    def refusal(self, n_outputs: int | None) -> str | None:
        return None if n_outputs else "a vector of logits"  # each task gets its own last layer

    def encoded_loss(self, loss: Loss | None = None) -> EncodedLoss:
        if loss and type(loss) is not ErrorRate:
            raise ValueError(
                f"The {loss.name} needs classes that all tasks share. With shared_classes=False, "
                'use loss="error", or certify one adapted model on test rows.'
            )
        return Mismatch()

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
    _checked_count(len(labels))
    return labels, counts


def _checked_count(n_classes: int) -> int:
    if n_classes > _MOST_CLASSES:
        raise ValueError(
            f"y has {n_classes:,} classes, and the limit is {_MOST_CLASSES:,}. Merge the rare "
            "ones, or predict a coarser class first, and then the class within it."
        )
    return n_classes


def _warn_of_odd_labels(labels: np.ndarray, counts: np.ndarray) -> None:
    if labels.dtype.kind in "iuf" and len(labels) > _SOME_CLASSES:
        # Neighbouring scores are about as frequent as each other, which classes need not be.
        is_smooth = (
            np.square(np.diff(counts)).mean() < counts.var() / 2 and np.ptp(counts) > counts.mean()
        )
        if is_smooth or len(labels) > _MANY_CLASSES:
            warn(
                f"y has {len(labels):,} whole numbers, each of which becomes a class. If they are "
                "scores or counts, use PACBayesMetaRegressor or GroupedRegressor. If they are "
                "classes, pass them as text."
            )
    spellings: dict[str, list[str]] = {}
    for label in labels.tolist() if labels.dtype.kind in "OUT" else ():
        if len(str(label)) > 1:  # "a" and "A" are different letters
            spellings.setdefault(" ".join(str(label).split()).casefold(), []).append(label)
    if twins := [each for each in spellings.values() if len(each) > 1]:
        warn(f"Some labels differ only in case or spaces, yet count as different classes: {twins}.")
