"""How much less a model loses than a baseline, when both answer the same rows.

A certified error often fails to beat a constant although the model is clearly better. Most of its
slack is for the differences between tasks, and the two share those. Pairing them removes that.

The loss lies in [0, 1], and rewards good probabilities: it is the Brier score for classes, and the
capped squared error, over its largest value, for numbers. A task's *gain* is the baseline's mean
loss less the model's. The proof is under "Gains" in docs/proofs.md.

*Answers* are probabilities of shape (rows, classes), or numbers of shape (rows,).
"""

import math
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
from torch import Tensor

from skmeta._certificates.gain_record import GainCertificate
from skmeta._certificates.prequential import Turns
from skmeta._certificates.screening import Population
from skmeta._families.base import Family
from skmeta._families.numbers import Numbers
from skmeta.bounds._betting_limits import gain_limit, repeats_for_a_gain

# The search for the best constant number starts from the mean and from these quantiles,
_STARTING_LEVELS = np.linspace(0.1, 0.9, 9)
# and improves the best of them so many times. Only rows near the cap make a further step matter.
_REFINEMENTS = 5
# The limit is lowered by this, which is more than float64 loses in it.
_ROUNDING = 1e-12


# The loss.


def cap_of(family: Family) -> float | None:
    """The largest miss that counts. Classes have none."""
    return cast(Numbers, family).cap if family.targets.are_numbers else None


def answers_of(family: Family, outputs: Tensor) -> np.ndarray:
    """What `predict_proba`, or a regressor's `predict`, gives for outputs (1, outputs, rows)."""
    if family.targets.are_numbers:
        return family.decide(outputs)[0].numpy()
    return outputs[0].T.softmax(dim=1).numpy()


def _losses(family: Family, y: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Each row's loss, for encoded targets. It is NaN where the answer is."""
    answers = answers.astype(np.float64, copy=False)
    if cap := cap_of(family):
        return np.square(np.minimum(np.abs(y - answers), cap) / cap)
    # sum_k (p_k - [y = k])^2 / 2, which for two classes is (p - y)^2.
    of_true_class = np.where(family.targets.is_known(y), answers[np.arange(len(y)), y], 0)
    return ((1 + np.square(answers).sum(axis=1)) / 2 - of_true_class).clip(0, 1)


def model_losses(family: Family, y: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Each row's loss. It is the largest for an answer of NaN, and for a label that is unknown."""
    losses = np.nan_to_num(_losses(family, y, answers), nan=1.0)
    return np.where(family.targets.is_known(y), losses, 1.0)


def baseline_losses(family: Family, y: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Each row's loss. No doubt goes against the baseline, as that would count for the model."""
    return np.nan_to_num(_losses(family, y, answers), nan=0.0)


# The constant.


def best_constant(
    family: Family, y: np.ndarray, offsets: np.ndarray | None, *, tasks: np.ndarray
) -> np.ndarray:
    """Find the answer with the lowest loss on these rows, with each of their `tasks` counting once.

    It is the classes' probabilities, of shape (classes,), or a number of shape (). If there are
    `offsets`, the logarithms of exposures, the number is per unit of exposure.
    """
    is_known = family.targets.is_known(y)
    _, task_of_row, sizes = np.unique(tasks, return_inverse=True, return_counts=True)
    weights = 1 / sizes[task_of_row]
    if family.targets.are_numbers:
        exposures = np.ones(len(y)) if offsets is None else np.exp(offsets)
        return np.array(_best_number(family, y, exposures, weights))
    totals = np.bincount(y[is_known], weights[is_known], minlength=family.targets.n_classes)
    return totals / totals.sum()


def _best_number(
    family: Family, y: np.ndarray, exposures: np.ndarray, weights: np.ndarray
) -> float:
    """The plain mean will not do: one outlier could make it a baseline that anything beats."""

    def losses(number: float) -> np.ndarray:
        return _losses(family, y, number * exposures)

    def least_squares(row_weights: np.ndarray) -> float:
        return float((row_weights * exposures) @ y / ((row_weights * exposures) @ exposures))

    quantiles = np.quantile(y / exposures, _STARTING_LEVELS, method="nearest")
    starts = [least_squares(weights), *np.unique(quantiles).tolist()]
    number = min(starts, key=lambda start: weights @ losses(start))
    for _ in range(_REFINEMENTS):
        # Least squares on the rows within the cap cannot raise the capped loss.
        number = least_squares(weights * (losses(number) < 1))
    return number


def constant_answers(constant: np.ndarray, offsets: np.ndarray | None, n_rows: int) -> np.ndarray:
    """The answers of `best_constant` for so many rows, which have these log exposures."""
    answers = np.broadcast_to(constant, (n_rows, *constant.shape))
    return answers if offsets is None else answers * np.exp(offsets)


# The held-out tasks.


@dataclass(frozen=True, eq=False)
class HeldOutLosses:
    """Each held-out task's mean loss, with every row predicted from the rows before it.

    All arrays have the shape (n_tasks,). The tasks are sorted by their losses, so not even a task's
    position says whose it is.
    """

    model: np.ndarray
    constant: np.ndarray
    shared: np.ndarray  # of the model with no rows of the task
    is_suspect: np.ndarray

    @classmethod
    def of(
        cls,
        turns: Turns,
        population: Population,
        family: Family,
        *,
        constant: np.ndarray,
        shared_outputs: Tensor,
    ) -> Self:
        """Estimate the losses without bias, from the rows that `turns` has scored."""
        rows, y = population.rows, turns.y
        offsets = None if rows.offset is None else rows.offset[turns.indices]
        by_row = [
            model_losses(family, y, answers_of(family, turns.outputs)),
            baseline_losses(family, y, constant_answers(constant, offsets, len(y))),
            baseline_losses(family, y, answers_of(family, shared_outputs)),
        ]
        of_model, of_constant, of_shared = turns.by_task(np.stack(by_row, axis=1)).T
        # The model may know copies by heart, so they cost what `Evidence.with_copies` adds.
        of_model = np.minimum(of_model + population.n_copies / rows.sizes, 1)
        order = np.lexsort((of_shared, of_constant, of_model))
        return cls(
            model=of_model[order],
            constant=of_constant[order],
            shared=of_shared[order],
            is_suspect=population.is_suspect[order],
        )


# The limit.


def with_limit(
    blank: GainCertificate, *, of_model: np.ndarray, of_baseline: np.ndarray, is_suspect: np.ndarray
) -> GainCertificate:
    """Fill in the `blank` from the mean losses of independent tasks, each of shape (n_tasks,)."""
    delta = blank.delta / blank.n_candidates  # as in `record.delta_per_candidate`
    # No floor under the gains may tighten the limit: that would forgive confident mistakes.
    gains = of_baseline - of_model
    value = max(gain_limit(gains, delta, is_suspect) - _ROUNDING, -1.0)
    n_needed = len(gains) * repeats_for_a_gain(gains, delta, is_suspect)
    return replace(
        blank,
        value=value,
        model_loss=float(of_model.mean()),
        baseline_loss=float(of_baseline.mean()),
        n_tasks=len(gains),
        n_suspects=int(is_suspect.sum()),
        n_tasks_needed=math.ceil(n_needed) if value <= 0 and n_needed < math.inf else None,
    )
