"""A bounded loss, scaled to [0, 1] and ready for encoded targets."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np

from skmeta._data.ragged import task_indices
from skmeta.losses import Loss, OutsideTolerance

_CONSTANT_LEVELS = np.linspace(0.05, 0.95, 19)  # quantiles that are tried as constant answers


class EncodedLoss(ABC):
    """The loss is the mean over groups of rows of the mean cost within each.

    A plain loss has one group, which holds every row. A conditional one, such as the share of
    positives that are missed, does not. The last axis of every result runs over the groups.
    """

    name: str
    largest: float
    meaning: str | None
    is_conditional: bool
    is_zero_or_one: bool
    proviso: str | None = None
    is_among_answers: bool = False

    @abstractmethod
    def costs(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Each row's cost in the groups that it belongs to, and 0 in the others."""

    @abstractmethod
    def members(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """1 in the groups that each row belongs to."""

    @abstractmethod
    def constant_answers(self, y: np.ndarray) -> Iterator[tuple[Any, str]]:
        """Answers that could be the best constant one: as encoded, and in words."""

    def constant_risks(self, y: np.ndarray, sizes: np.ndarray) -> tuple[list[str], np.ndarray]:
        """The constant answers, and their mean costs: (answers, tasks, groups)."""
        encoded, shown = zip(*self.constant_answers(y), strict=True)
        risks = [mean_by_task(self.costs(y, np.full_like(y, each)), sizes) for each in encoded]
        return list(shown), np.stack(risks)

    def own_constants(self, y: np.ndarray, sizes: np.ndarray) -> tuple[list[str], np.ndarray]:
        """Each task's best constant answer, and its mean cost, for a loss with one group."""
        answers, risks = self.constant_risks(y, sizes)
        return [answers[best] for best in risks[..., 0].argmin(0)], risks[..., 0].min(0)

    def _describe(self, loss: Loss) -> None:
        loss._check()
        self.name, self.largest, self.proviso = loss.name, loss.largest, loss._proviso
        if not (isinstance(self.largest, Real) and 0 < self.largest < math.inf):
            raise ValueError(f"A loss's `largest` must be a positive number; got {self.largest!r}.")


def _checked_costs(loss: Loss, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    """The costs of vectors of targets and answers, as parts of the largest."""
    costs = np.asarray(loss(y_true, y_pred), dtype=np.float64)
    if costs.shape != y_true.shape:
        raise ValueError(f"{type(loss).__name__} must return one cost for each entry.")
    if not (valid := (costs >= 0) & (costs <= loss.largest)).all():
        true, answer, cost = (each.tolist()[valid.argmin()] for each in (y_true, y_pred, costs))
        raise ValueError(
            f"{type(loss).__name__} gives {cost} for answering {answer!r} to {true!r}, but "
            f"a certificate needs every cost between 0 and largest={loss.largest}."
        )
    return costs / loss.largest


def quantiles_by_task(values: np.ndarray, sizes: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """(levels, tasks). Each is one of its task's values."""
    places = np.cumsum(sizes) - sizes + np.rint(levels[:, None] * (sizes - 1)).astype(int)
    return values[np.lexsort((values, task_indices(sizes)))][places]


def mean_by_task(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    sums = [np.bincount(task_indices(sizes), column, len(sizes)) for column in values.T]
    return np.stack(sums, 1) / np.maximum(sizes, 1)[:, None]


class CostTable(EncodedLoss):
    """A cost for each pair of classes. The code -1 is for labels that the model lacks."""

    _table: np.ndarray
    _members: np.ndarray
    _labels: np.ndarray

    def __init__(self, loss: Loss, labels: np.ndarray) -> None:
        self._describe(loss)
        self.meaning, count, groups = loss._meaning(labels), len(labels), loss._groups(labels)
        if loss._needs == "numbers" and labels.dtype.kind not in "iuf":
            raise ValueError(f"{type(loss).__name__} needs numbers, but the labels are not.")
        costs = _checked_costs(loss, np.repeat(labels, count), np.tile(labels, count))
        self._table = np.vstack([costs.reshape(count, count), np.ones(count)])
        groups = np.ones((1, count)) if groups is None else groups
        self._members = np.vstack([groups.T, np.ones(len(groups))])
        self._labels, self.is_among_answers = labels, loss._groups_by_prediction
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
        if self._members.shape[1] > 1 and (y < 0).any():
            raise ValueError(
                f"Some labels are not among the model's classes, so the {self.name}, a mean over "
                'classes, is not defined. loss="error" counts them as errors.'
            )
        return self._members[y]

    def constant_answers(self, y: np.ndarray) -> Iterator[tuple[Any, str]]:
        answers = enumerate(map(repr, self._labels.tolist()))
        return (each for each in answers if not self.is_among_answers or self._members[each[0], 0])


class Mismatch(EncodedLoss):
    """The error, where each task numbers its own classes."""

    name, largest, meaning, is_conditional, is_zero_or_one = "error", 1.0, None, False, True

    def costs(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return (y != predicted)[..., None] * 1.0

    def members(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return np.ones((*y.shape, 1))

    def constant_answers(self, y: np.ndarray) -> Iterator[tuple[Any, str]]:
        return ((code, "the same class") for code in range(y.max() + 1))


class NumericCosts(EncodedLoss):
    """A loss on numbers. Its costs are checked as they come, since there is no end to them."""

    meaning, is_conditional = None, False

    def __init__(self, loss: Loss) -> None:
        if loss._needs == "classes":
            raise ValueError(
                f"The {loss.name} needs classes. For numbers, use skmeta.losses.AbsoluteError or "
                "OutsideTolerance."
            )
        self._describe(loss)
        self._loss, self.is_zero_or_one = loss, type(loss) is OutsideTolerance

    def costs(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return _checked_costs(self._loss, y.ravel(), predicted.ravel()).reshape(*y.shape, 1)

    def members(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return np.ones((*y.shape, 1))

    def constant_answers(self, y: np.ndarray) -> Iterator[tuple[Any, str]]:
        answers = np.unique(np.quantile(y, _CONSTANT_LEVELS, method="nearest")).tolist()
        return zip(answers, _shown(np.array(answers), np.std(y)), strict=True)

    def own_constants(self, y: np.ndarray, sizes: np.ndarray) -> tuple[list[str], np.ndarray]:
        answers = quantiles_by_task(y, sizes, _CONSTANT_LEVELS)
        risks = np.hstack(
            [mean_by_task(self.costs(y, a[task_indices(sizes)]), sizes) for a in answers]
        )
        best = answers[risks.argmin(1), np.arange(len(sizes))]
        return _shown(best, answers[-1] - answers[0]), risks.min(1)


def _shown(answers: np.ndarray, widths: np.ndarray) -> list[str]:
    """With enough digits to tell them from the other targets."""
    ratios = np.abs(answers) / np.where(widths > 0, widths, np.inf)
    digits = 3 + np.ceil(np.log10(np.maximum(ratios, 1))).astype(int)
    return [f"{float(f'{a:.{n}g}'):,.15g}" for a, n in zip(answers, digits, strict=True)]
