"""From a bound to KL coefficients: how much risk one nat of KL costs under that bound.

Training and adapting do not differentiate the bound in each step. They minimise its tangent,
``risk + kl_coefficient * KL``, and take a new tangent after each *round* of a few steps. So a step
is the same few operations for every bound, and the bound's formula runs on the host, in float64.

Trainers call `meta_tangent`. Adapting calls `task_kl_coefficients` or `loss_per_nat`.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from skmeta.bounds import Bound, Comparator, Terms

# A bound whose own KL coefficient is this number over the task's size gets half the largest
# coefficient under `kl_weight="auto"`. `meta_tangent` has the formula.
_HALF_SATURATION = 0.25
_SMALLEST_RISK = 1e-4  # square roots have no tangent at 0
_SMALLEST_COUNT = 2  # of rows or tasks: squared comparators are infinite at 1
_USUAL_RISK = 0.5  # where `loss_per_nat` takes its tangent. Saved priors' results depend on it


class Tangent(NamedTuple):
    """A bound's value at one point, and its gradient there.

    Nearby, and up to a common factor, the bound moves as::

        sum(task_weights * (risks + kl_coefficients * kls)) + hyper_kl_coefficient * hyper_kl
    """

    value: float
    task_weights: Tensor  # (tasks,), with a sum of 1
    kl_coefficients: Tensor  # (tasks,)
    hyper_kl_coefficient: float


def in_rounds(n_steps: int, length: int) -> list[int]:
    """The number of steps in each round. All but the last round have the full `length`."""
    return [min(length, n_steps - n_done) for n_done in range(0, n_steps, length)]


@torch.enable_grad()
def meta_tangent(
    bound: Bound, terms: Terms, kl_weight: float | None, largest_kl_coefficient: float
) -> Tangent:
    """The tangent for meta-training, with the coefficients of all KLs multiplied by `kl_weight`.

    A `kl_weight` of None stands for "auto", and the weight is then chosen here.

    For a task of M rows, Bayes' rule has the coefficient 1 / M, and bounds have anything from half
    to hundreds of times that. Above about 1 / M, tasks stop moving away from the prior, and its
    standard deviations collapse for good. So the chosen weight brings the coefficient below
    ``largest_kl_coefficient / M``. A bound that penalises the KL more than another still does so
    afterwards.
    """
    risks = _variable(terms.risks, smallest=_SMALLEST_RISK)
    kls = _variable(terms.kls, smallest=0)
    hyper_kl = _variable(terms.hyper_kl, smallest=0)
    sizes = terms.sizes.clamp(min=_SMALLEST_COUNT)
    value = bound.formula(
        Terms(
            risks=risks,
            kls=kls,
            sizes=sizes,
            hyper_kl=hyper_kl,
            n_tasks=terms.n_tasks.clamp(min=_SMALLEST_COUNT),
            delta=terms.delta,
            training=True,
        )
    )
    risk_gradient, kl_gradient, hyper_kl_gradient = _positive_gradients(value, risks, kls, hyper_kl)
    kl_coefficients = kl_gradient / risk_gradient
    hyper_kl_coefficient = (hyper_kl_gradient / risk_gradient.sum()).item()

    if kl_weight is None:
        # A coefficient of p / M becomes largest * p / (p + _HALF_SATURATION) / M.
        times_bayes = (kl_coefficients * sizes).mean().item()
        kl_weight = largest_kl_coefficient / (_HALF_SATURATION + times_bayes)
    return Tangent(
        value=value.item(),
        task_weights=risk_gradient / risk_gradient.sum(),
        kl_coefficients=kl_weight * kl_coefficients,
        hyper_kl_coefficient=kl_weight * hyper_kl_coefficient,
    )


@torch.enable_grad()
def task_kl_coefficients(
    comparator: Comparator,
    risks: Tensor,
    kls: Tensor,
    *,
    sizes: Tensor,
    delta: float,
    smallest_risk: float,
) -> Tensor:
    """The KL coefficients of tasks that adapt on their own, with no hyper-KL.

    `comparator` is the task-level part of a bound. All tensors are (tasks,).
    """
    risks = _variable(risks, smallest=smallest_risk)
    kls = _variable(kls, smallest=0)
    sizes = sizes.clamp(min=_SMALLEST_COUNT)
    nats = kls + comparator.log_moment(sizes) - math.log(delta)
    # The surrogate is the comparator's bound on the true risk, in a form that has a gradient.
    bounds = comparator.surrogate(risks, nats, sizes)
    # Each bound depends on one task alone, so the sum's gradient has each one's derivative.
    risk_gradient, kl_gradient = _positive_gradients(bounds.sum(), risks, kls)
    return kl_gradient / risk_gradient


def loss_per_nat(bound: Bound, size: int, delta: float) -> float:
    """What a nat of KL costs in the summed loss of a task of `size` rows that has not yet moved.

    Bayes' rule has 1. The result depends on no row, so no certificate has to allow for it.
    """
    risks, kls, sizes = torch.tensor(
        [[_USUAL_RISK], [0], [size]], dtype=torch.float64, device="cpu"
    )
    _, task_comparator = bound._comparators()
    coefficients = task_kl_coefficients(
        task_comparator, risks, kls, sizes=sizes, delta=delta, smallest_risk=0
    )
    return size * coefficients.item()


def _variable(values: Tensor, *, smallest: float) -> Tensor:
    """A copy of `values` on the host, in float64, that autograd can differentiate by."""
    return values.detach().cpu().double().clamp(min=smallest).requires_grad_()


def _positive_gradients(value: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
    """The gradients of a bound's `value` with respect to the `inputs`, checked to be positive."""
    if isinstance(value, Tensor) and value.requires_grad:
        gradients = torch.autograd.grad(value, inputs, materialize_grads=True)
        if all(((gradient > 0) & gradient.isfinite()).all() for gradient in gradients):
            return gradients
    raise ValueError(
        "This bound cannot train a model: its value must rise with the risk and with the KL, and "
        "have a finite gradient. Write its formula, or its comparators' `surrogate`, with torch "
        "operations, and do not clip the result."
    )
