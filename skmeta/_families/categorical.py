"""The families of classes: one logit for each class, and the cross-entropy as the loss.

`Classes` is for labels that all tasks share, and `OwnClasses` for ``shared_classes=False``. How
labels are checked and numbered is in `labels`.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils.class_weight import compute_class_weight
from torch import Tensor

from skmeta._data.rows import Rows
from skmeta._families.base import Family
from skmeta._families.labels import (
    OwnLabels,
    SharedLabels,
    labels_of_all_tasks,
    refuse_too_many_classes,
)
from skmeta._families.links import Link, Logistic, Softmax
from skmeta._families.noise import Noise


class _Categorical(Family):
    """The softmax likelihood, which both families share."""

    @property
    def link(self) -> Link:
        return Softmax(self)

    @property
    def noise(self) -> Noise:
        return Noise(self)

    @property
    def chance_risk(self) -> float:
        return math.log(self.n_outputs)

    def losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        true_logits = outputs.gather(-2, y[:, None].expand_as(outputs[..., :1, :]))
        return outputs.logsumexp(dim=-2) - true_logits[..., 0, :]

    def gradient_hessian(self, outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        probabilities = outputs.softmax(dim=1)
        gradient = probabilities.scatter(1, y[:, None], -1.0, reduce="add")  # p - one_hot(y)
        # The Hessian diag(p) - p p' has one eigenvalue of 0. This is the mean of the others.
        trace = probabilities.addcmul(probabilities, probabilities, value=-1).sum(dim=1)
        return gradient, trace / (outputs.shape[1] - 1)

    def risks_and_gradient(
        self, outputs: Tensor, y: Tensor, row_weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        # The base class's result in fewer operations, whose overhead dominates on small tasks.
        log_probabilities = outputs.log_softmax(dim=1)
        labels = y[:, None]
        weights = row_weights[:, None]
        risks = log_probabilities.gather(1, labels).mul_(weights).sum(dim=(1, 2)).neg_()
        gradient = log_probabilities.exp_().mul_(weights).scatter_add_(1, labels, -weights)
        return risks, gradient

    def best_constant(self, y: Tensor, row_weights: Tensor) -> Tensor:
        totals = torch.bincount(y, row_weights, minlength=self.n_outputs)
        return (totals + row_weights.mean() / 2).log()  # half a row keeps every class possible

    def decide(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(dim=1)


@dataclass(frozen=True, eq=False)
class Classes(_Categorical):
    """Classes that mean the same in every task."""

    labels: np.ndarray  # in the order of the network's outputs
    weights: np.ndarray | None = None  # what a row of each class counts in training
    # In place of `weights`: within each task, all of its classes count the same.
    balance_each_task: bool = False

    target_kind = SharedLabels

    @property
    def targets(self) -> SharedLabels:
        return SharedLabels(self.labels)

    @property
    def link(self) -> Link:
        return Logistic() if self.n_outputs == 2 else Softmax(self)

    @property
    def n_outputs(self) -> int:
        return len(self.labels)

    @classmethod
    def fit(cls, values: dict[Any, np.ndarray]) -> Self:
        return cls(labels_of_all_tasks(values))

    def weighted(self, class_weight: dict | str, encoded: Any) -> Self:
        """The family with scikit-learn's `class_weight`. "balanced" goes by the `encoded` rows."""
        if class_weight == "balanced":
            counts = np.bincount(encoded, minlength=self.n_outputs)
            weights = len(encoded) / self.n_outputs / np.maximum(counts, 1)
            return replace(self, weights=weights, balance_each_task=False)
        unknown = [label for label in class_weight if label not in self.labels.tolist()]
        if unknown:
            raise ValueError(
                f"class_weight names {unknown[0]!r}, but the classes are {self.labels.tolist()}."
            )
        weights = compute_class_weight(class_weight, classes=self.labels, y=self.labels)
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
            raise ValueError(
                "class_weight needs finite values that are not negative, and at least one must be "
                f"above 0; got {class_weight!r}."
            )
        return replace(self, weights=weights, balance_each_task=False)

    def for_training(
        self, rows: Rows, *, outputs_are_offset: bool = False
    ) -> tuple[np.ndarray, np.ndarray | None]:
        is_known = self.targets.is_known(rows.y)
        if is_known.all() and self.weights is None and not self.balance_each_task:
            return rows.y, None

        # A row with a label that the model lacks gets any valid code, and no weight.
        codes = np.where(is_known, rows.y, 0)
        weights = is_known.astype(np.float32)
        if self.balance_each_task:
            tasks = rows.task_of_row
            counts = np.zeros((rows.n_tasks, self.n_outputs))
            np.add.at(counts, (tasks, codes), 1)
            rows_per_class = rows.sizes / np.count_nonzero(counts, axis=1)
            weights *= rows_per_class[tasks] / counts[tasks, codes]
        elif self.weights is not None:
            weights *= self.weights[codes]
        return codes, weights

    def weighs_alone(self, rows: Rows) -> np.ndarray:
        return np.full(len(rows.y), not self.balance_each_task)


@dataclass(frozen=True, eq=False)
class OwnClasses(_Categorical):
    """Each task has classes of its own, as in few-shot learning."""

    most: int  # the most classes that any training task had

    target_kind = OwnLabels

    @property
    def targets(self) -> OwnLabels:
        return OwnLabels(self.most)

    @property
    def n_outputs(self) -> int:
        return self.most

    @classmethod
    def fit(cls, values: dict[Any, np.ndarray]) -> Self:
        class_sizes = [np.unique(labels, return_counts=True)[1] for labels in values.values()]
        if not any(len(sizes) > 1 and sizes.max() > 1 for sizes in class_sizes):
            raise ValueError(
                "With shared_classes=False, the model learns to recognise a row from other rows of "
                "its class. So at least one training task needs two classes, and two rows of one "
                "of them, but no task has that. Give the tasks more rows."
            )
        most_classes = max(map(len, class_sizes))
        refuse_too_many_classes(most_classes)
        return cls(most_classes)

    def scaled(self, rows: Rows) -> Self:
        # `fit` also saw the held-out tasks, on which the network's width must not depend.
        return replace(self, most=max(2, int(rows.y.max()) + 1))

    def for_training(
        self, rows: Rows, *, outputs_are_offset: bool = False
    ) -> tuple[np.ndarray, None]:
        return rows.y, None
