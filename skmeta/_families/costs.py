"""The loss that a certificate bounds, scaled to [0, 1] and ready for encoded targets.

Users name a `skmeta.losses.Loss`, which takes their own labels or numbers. A family's `targets`
wraps it in an `EncodedLoss`, and the certificates see only that. One row's loss is its *cost*.
This is not the loss that training minimises, which is `Family.losses`.
"""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np

from skmeta._data.rows import task_indices
from skmeta.losses import Loss, OutsideTolerance

_CONSTANT_LEVELS = np.linspace(0.05, 0.95, 19)  # quantiles that are tried as constant answers


class EncodedLoss(ABC):
    """The loss is the mean, over groups of rows, of the mean cost within each group.

    A plain loss has one group, which holds every row. The share of positives that are missed has
    one group of the positive rows, and the balanced error has a group for each class. The last
    axis of every result runs over the groups.
    """

    name: str
    largest: float  # in the user's units. Costs are parts of this
    meaning: str | None  # a sentence that explains a conditional loss
    is_conditional: bool  # whether a group holds only some of the rows
    is_zero_or_one: bool
    proviso: str | None = None  # a clause that a certificate must print, such as the cap
    is_among_answers: bool = False  # whether the prediction, not the target, decides the group

    @abstractmethod
    def costs(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Each row's cost in the groups that it belongs to, and 0 in the others: (rows, groups)."""

    @abstractmethod
    def members(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """1 in the groups that each row belongs to, and 0 in the others: (rows, groups)."""

    @abstractmethod
    def constant_answers(self, y: np.ndarray) -> Iterator[tuple[Any, str]]:
        """Answers that could be the best constant one, each as a code and in words."""

    def constant_risks(self, y: np.ndarray, sizes: np.ndarray) -> tuple[list[str], np.ndarray]:
        """The constant answers in words, and their mean costs: (answers, tasks, groups)."""
        codes, words = zip(*self.constant_answers(y), strict=True)
        risks = [mean_by_task(self.costs(y, np.full_like(y, code)), sizes) for code in codes]
        return list(words), np.stack(risks)

    def own_constants(self, y: np.ndarray, sizes: np.ndarray) -> tuple[list[str], np.ndarray]:
        """Each task's best constant answer in words, and its mean cost. It is for one group."""
        words, risks = self.constant_risks(y, sizes)
        risks = risks[..., 0]
        return [words[best] for best in risks.argmin(axis=0)], risks.min(axis=0)

    def _take_description(self, loss: Loss) -> None:
        """Check a user's loss, and copy what a certificate prints of it."""
        check_loss(loss)
        self.name = loss.name
        self.largest = loss.largest
        self.proviso = loss._proviso


class CostTable(EncodedLoss):
    """A loss on shared classes, looked up for each pair of a true and a predicted class.

    Both tables have an extra last row, which the code -1 finds. It is for labels that the model
    lacks: they have the largest cost, and are in every group.
    """

    _table: np.ndarray  # (true class, predicted class)
    _members: np.ndarray  # (class, groups)
    _labels: np.ndarray

    def __init__(self, loss: Loss, labels: np.ndarray) -> None:
        self._take_description(loss)
        self.meaning = loss._meaning(labels)
        n_classes = len(labels)
        groups = loss._groups(labels)  # (groups, classes)
        if groups is None:
            groups = np.ones((1, n_classes))
        if loss._needs == "numbers" and labels.dtype.kind not in "iuf":
            raise ValueError(
                f"{type(loss).__name__} needs numbers, but the labels are not numbers. Use a loss "
                'for classes, such as loss="error".'
            )

        costs = checked_costs(loss, np.repeat(labels, n_classes), np.tile(labels, n_classes))
        self._table = np.vstack([costs.reshape(n_classes, n_classes), np.ones(n_classes)])
        self._members = np.vstack([groups.T, np.ones(len(groups))])
        self._labels = labels
        self.is_among_answers = loss._groups_by_prediction
        self.is_conditional = not groups.all()
        self.is_zero_or_one = bool(np.isin(self._table, (0, 1)).all())

    def always_wrong_on(self, codes: np.ndarray) -> "CostTable":
        """A copy in which a row of these classes has the largest cost, whatever the answer."""
        changed = copy.copy(self)
        changed._table = self._table.copy()
        changed._table[codes] = 1
        return changed

    def costs(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return self._table[y, predicted, None] * self.members(y, predicted)

    def members(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        if self.is_among_answers:
            return self._members[predicted]
        has_several_groups = self._members.shape[1] > 1
        if has_several_groups and (y < 0).any():
            raise ValueError(
                f"Some labels are not among the model's classes, so the {self.name}, which is a "
                'mean over those classes, is not defined. Use loss="error", which counts such rows '
                "as errors."
            )
        return self._members[y]

    def constant_answers(self, y: np.ndarray) -> Iterator[tuple[Any, str]]:
        for code, label in enumerate(self._labels.tolist()):
            # A rate among some predictions is not defined for an answer that is never one of them.
            if not self.is_among_answers or self._members[code, 0]:
                yield code, repr(label)


class Mismatch(EncodedLoss):
    """The error rate, where each task numbers its own classes and so no table is shared."""

    name = "error"
    largest = 1.0
    meaning = None
    is_conditional = False
    is_zero_or_one = True

    def costs(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return (y != predicted)[..., None].astype(float)

    def members(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return np.ones((*y.shape, 1))

    def constant_answers(self, y: np.ndarray) -> Iterator[tuple[Any, str]]:
        return ((code, "the same class") for code in range(y.max() + 1))


class NumericCosts(EncodedLoss):
    """A loss on numbers. No table can hold all its costs, so each is checked as it is computed."""

    meaning = None
    is_conditional = False

    def __init__(self, loss: Loss) -> None:
        if loss._needs == "classes":
            raise ValueError(
                f"The {loss.name} needs classes, but this model predicts numbers. Use "
                "skmeta.losses.AbsoluteError or skmeta.losses.OutsideTolerance."
            )
        self._take_description(loss)
        self._loss = loss
        self.is_zero_or_one = type(loss) is OutsideTolerance  # a subclass may give any cost

    def costs(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return checked_costs(self._loss, y.ravel(), predicted.ravel()).reshape(*y.shape, 1)

    def members(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return np.ones((*y.shape, 1))

    def constant_answers(self, y: np.ndarray) -> Iterator[tuple[Any, str]]:
        answers = np.unique(np.quantile(y, _CONSTANT_LEVELS, method="nearest"))
        return zip(answers.tolist(), _in_words(answers, widths=np.std(y)), strict=True)

    def own_constants(self, y: np.ndarray, sizes: np.ndarray) -> tuple[list[str], np.ndarray]:
        answers = quantiles_by_task(y, sizes, _CONSTANT_LEVELS)  # (levels, tasks)
        tasks = task_indices(sizes)
        by_level = [mean_by_task(self.costs(y, of_level[tasks]), sizes) for of_level in answers]
        risks = np.hstack(by_level)  # (tasks, levels)
        best = answers[risks.argmin(axis=1), np.arange(len(sizes))]
        return _in_words(best, widths=answers[-1] - answers[0]), risks.min(axis=1)


class UnexplainedVariance(NumericCosts):
    """Squared errors as a part of the targets' variance, for R². No certificate can bound them."""

    def __init__(self, variance: float) -> None:
        self._variance = variance

    def costs(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return np.square(y - predicted)[..., None] / self._variance


def quantiles_by_task(values: np.ndarray, sizes: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Each task's quantiles, (levels, tasks). Each quantile is one of its task's values."""
    sorted_within_tasks = values[np.lexsort((values, task_indices(sizes)))]
    starts = np.cumsum(sizes) - sizes
    ranks = np.rint(levels[:, None] * (sizes - 1)).astype(int)
    return sorted_within_tasks[starts + ranks]


def mean_by_task(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """From (rows, columns) to (tasks, columns). A task with no rows gets 0."""
    tasks = task_indices(sizes)
    sums = [np.bincount(tasks, weights=column, minlength=len(sizes)) for column in values.T]
    return np.stack(sums, axis=1) / np.maximum(sizes, 1)[:, None]


def check_loss(loss: Loss) -> None:
    """Refuse a user's loss that has bad parameters, or no bound."""
    loss._check()
    if not (isinstance(loss.largest, Real) and 0 < loss.largest < math.inf):
        raise ValueError(
            f"{type(loss).__name__}.largest, the highest cost that the loss can give, must be a "
            f"positive number; got {loss.largest!r}."
        )


def checked_costs(loss: Loss, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    """The costs of vectors of targets and answers, as parts of the largest cost."""
    costs = np.asarray(loss(y_true, y_pred), dtype=np.float64)
    if costs.shape != y_true.shape:
        raise ValueError(
            f"{type(loss).__name__} must return one cost for each entry of y_true, in the shape "
            f"{y_true.shape}; got the shape {costs.shape}."
        )
    is_valid = (costs >= 0) & (costs <= loss.largest)
    if not is_valid.all():
        row = is_valid.argmin()
        raise ValueError(
            f"{type(loss).__name__} gives {costs.tolist()[row]} for the prediction "
            f"{y_pred.tolist()[row]!r} when the target is {y_true.tolist()[row]!r}, but a "
            f"certificate needs every cost between 0 and largest={loss.largest}. Clip the costs to "
            "that range, or raise largest."
        )
    return costs / loss.largest


def _in_words(answers: np.ndarray, widths: np.ndarray) -> list[str]:
    """Numbers as text, with three digits beyond those that targets within `widths` share."""
    ratios = np.abs(answers) / np.where(widths > 0, widths, np.inf)
    n_digits = 3 + np.ceil(np.log10(np.maximum(ratios, 1))).astype(int)
    rounded = [float(f"{answer:.{n}g}") for answer, n in zip(answers, n_digits, strict=True)]
    return [f"{answer:,.15g}" for answer in rounded]
