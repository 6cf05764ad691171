"""Logistic regression on a class-symmetric head's coordinates, by repeated ridge regressions.

A squared loss asks for an output of exactly 0 on every other class's rows, however far away they
are. A softmax spends its weights on the classes that are easily confused, which is worth about a
point of accuracy on embeddings. Only the fixed predictor is fitted so, and no KL is taken of it.

A softmax's Hessian is at most 1/2 (Böhning 1992). With that in its place, each of Newton's steps
is a ridge regression with one and the same matrix, which is factorised once. The number of steps is
fixed, so a task's result does not depend on its stack.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from skmeta._learners.last_layer.newton import Precision, Problem

_LARGEST_HESSIAN = 0.5
# With Nesterov's momentum, twice as many steps gave the same accuracy on embeddings.
_N_STEPS = 30
# A few rows cover little of their class, so its other rows would go to larger classes. A class of n
# rows must therefore win its rows by a further margin of this / sqrt(n), as in Cao et al. (2019).
# Unlike balanced weights, that still has an effect if the rows can be separated, and it fades where
# the classes' sizes are real evidence.
_SMALL_CLASS_MARGIN = 4.0
# The fewer the classes, the more a fit on few rows understates its chance of being right. So its
# weights are multiplied by n_classes ** this, which lets one scale of the logits serve all tasks.
_CLASSES_EXPONENT = -0.12
# Each of so many further fits leaves out another fifth of every class's rows.
_N_FOLDS = 2
_ROWS_PER_LEFT_OUT_ROW = 5
# A sine of this frequency shuffles rows of norm 1, and does not magnify their rounding much.
_SHUFFLING_FREQUENCY = 30.0
# The logit of a class with no rows. It is finite, as its log probability is multiplied by 0.
ABSENT_LOGIT = -1e9


class CrossValidatedFit(NamedTuple):
    """A fit on all rows, and what fits on fewer rows predict for the others."""

    shift: Tensor  # (tasks, classes, coordinates)
    left_out_latents: Tensor  # (tasks, classes, rows)
    left_out_labels: Tensor  # (tasks, classes, rows): one-hot, and 0 for a row never left out


def fit_softmax(problem: Problem, labels: Tensor) -> Tensor:
    """The shift (tasks, classes, coordinates) for one-hot `labels` (tasks, classes, rows).

    But for its length, it nearly minimises ``sum(weights * cross-entropies) + |shift|² / 2``. The
    problem's link, offsets and targets are not read.
    """
    return _fit_each(problem, labels[:, None])[:, 0]


def cross_validate_softmax(problem: Problem, labels: Tensor) -> CrossValidatedFit:
    """`fit_softmax`, with predictions for some rows from fits that have not seen them."""
    # No other row can predict the only row of a class, so that one is never left out.
    has_other_rows = labels.sum(dim=2, keepdim=True) > 1
    fold_of_row = _places_in_class(problem.features, labels) % _ROWS_PER_LEFT_OUT_ROW
    left_out = torch.stack(  # (tasks, folds, classes, rows)
        [labels * has_other_rows * (fold_of_row == fold) for fold in range(_N_FOLDS)], dim=1
    )
    all_labels = labels[:, None]
    shifts = _fit_each(problem, torch.cat([all_labels, all_labels - left_out], dim=1))
    latents = problem.on_rows(shifts[:, 1:].flatten(1, 2)).view_as(left_out)
    is_left_out = left_out.sum(dim=2, keepdim=True)
    return CrossValidatedFit(shifts[:, 0], (latents * is_left_out).sum(dim=1), left_out.sum(dim=1))


def _places_in_class(features: Tensor, labels: Tensor) -> Tensor:
    """Number each class's rows from 0, in an arbitrary order: (tasks, classes, rows).

    Rows arrive in the order of their hashes, which the last bit of an embedding can change. This
    order is a smooth function of the rows, so rounding leaves it as it is.
    """
    keys = (_SHUFFLING_FREQUENCY * features.sum(dim=2)).sin()
    order = keys.argsort(dim=1)[:, None].expand_as(labels)
    places = labels.gather(2, order).cumsum(dim=2) - 1
    return torch.empty_like(places).scatter_(2, order, places)


def _fit_each(problem: Problem, labels: Tensor) -> Tensor:
    """Shifts (tasks, fits, classes, coordinates) for labels (tasks, fits, classes, rows).

    A fit leaves out the rows whose labels are all 0.
    """
    counts = labels.sum(dim=3, keepdim=True)
    handicaps = torch.where(counts > 0, -_SMALL_CLASS_MARGIN * counts.rsqrt(), ABSENT_LOGIT)
    is_fitted = labels.sum(dim=2, keepdim=True)

    # A ridge regression on targets (tasks, latents, rows) has the shift targets @ regression.
    regression = _regression_matrix(problem)  # (tasks, rows, coordinates)
    # With few rows, one product takes targets straight to the fitted values.
    hat_matrix = problem.on_rows(regression) if problem.uses_dual_form else None

    latents = ahead = torch.zeros_like(labels)
    for step in range(_N_STEPS):
        residuals = labels - is_fitted * (ahead + handicaps).softmax(dim=2)
        targets = ahead.add(residuals, alpha=1 / _LARGEST_HESSIAN).flatten(1, 2)
        if hat_matrix is None:
            fitted = problem.on_rows(targets @ regression).view_as(labels)
        else:
            fitted = (targets @ hat_matrix).view_as(labels)
        ahead = fitted.add(fitted - latents, alpha=step / (step + 3))  # Nesterov's momentum
        latents = fitted

    shifts = (targets @ regression).unflatten(1, labels.shape[1:3])
    n_classes = counts.sign().sum(dim=2, keepdim=True).clamp(min=1)
    return shifts * n_classes**_CLASSES_EXPONENT


def _regression_matrix(problem: Problem) -> Tensor:
    """S² F inv(I + F.T S² F), in the notation of `Precision`: (tasks, rows, coordinates)."""
    precision = Precision(problem, torch.full_like(problem.weights, _LARGEST_HESSIAN))
    if problem.uses_dual_form:
        return precision.duals(problem.features.mT).mT
    return precision.solve(precision.row_scales.mT.square() * problem.features, problem)
