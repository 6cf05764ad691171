"""The price of the KL: how much risk one nat is worth under a bound.

The optimiser follows the bound's tangent, and renews it after every round of steps. So
a step is the same few operations for every bound, and the formula runs on the host.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from skmeta.bounds import Bound, Comparator, Terms

_SQUEEZE = 0.25
_SMALLEST_RISK = 1e-4  # square roots have no tangent at 0
_USUAL_RISK = 0.5  # saved priors depend on it
_SMALLEST_COUNT = 2  # squared comparators are infinite at 1


class Tangent(NamedTuple):
    """The bound's value, and its slopes up to a common factor.

    Nearby it moves as ``sum(task_weights * (risks + kl_coefficients * kls)) + hyper_kl_coefficient * hyper_kl``.
    """

    value: float
    task_weights: Tensor
    kl_coefficients: Tensor
    hyper_kl_coefficient: float


def in_rounds(n_steps: int, length: int) -> list[int]:
    """The number of steps in each round. The KL's price is renewed between rounds."""
    return [min(length, n_steps - done) for done in range(0, n_steps, length)]


def _leaf(values: Tensor, smallest: float) -> Tensor:
    return values.detach().cpu().double().clamp(min=smallest).requires_grad_()


@torch.enable_grad()
def meta_tangent(
    bound: Bound, terms: Terms, kl_weight: float | None, largest_kl_coefficient: float
) -> Tangent:
    """The tangent for meta-training, with its KL kl_coefficients multiplied by `kl_weight`.

    None chooses the weight. Bounds charge anything from half of Bayes' rule's 1/size per
    nat to hundreds of times that. Above it, tasks stop moving away from the prior, and its
    spread collapses for good. So the charge is lowered to below `largest_kl_coefficient` / size. A bound that
    penalises the KL more still does so afterwards.
    """
    risks, kls = _leaf(terms.risks, _SMALLEST_RISK), _leaf(terms.kls, 0)
    hyper_kl = _leaf(terms.hyper_kl, 0)
    sizes, n_tasks = (n.clamp(min=_SMALLEST_COUNT) for n in (terms.sizes, terms.n_tasks))
    value = bound.formula(Terms(risks, kls, sizes, hyper_kl, n_tasks, terms.delta, True))
    by_risk, by_kl, by_hyper_kl = _slopes(value, risks, kls, hyper_kl)
    task_weights, kl_coefficients = by_risk / by_risk.sum(), by_kl / by_risk
    if kl_weight is None:
        kl_weight = largest_kl_coefficient / (_SQUEEZE + (kl_coefficients * sizes).mean().item())
    hyper_kl_coefficient = (by_hyper_kl / by_risk.sum()).item()
    return Tangent(
        value.item(), task_weights, kl_weight * kl_coefficients, kl_weight * hyper_kl_coefficient
    )


@torch.enable_grad()
def task_kl_coefficients(
    comparator: Comparator,
    risks: Tensor,
    kls: Tensor,
    sizes: Tensor,
    delta: float,
    smallest_risk: float,
) -> Tensor:
    """The kl_coefficients for tasks that adapt on their own, with no hyper-KL."""
    risks, kls = _leaf(risks, smallest_risk), _leaf(kls, 0)
    sizes = sizes.clamp(min=_SMALLEST_COUNT)
    values = comparator.surrogate(
        risks, kls + comparator.log_moment(sizes) - math.log(delta), sizes
    )
    by_risk, by_kl = _slopes(values.sum(), risks, kls)
    return by_kl / by_risk


def loss_per_nat(bound: Bound, size: int, delta: float) -> float:
    """What a task of `size` rows pays for a nat, in rows' worth of loss, before it has moved."""
    risk, kl, sizes = torch.tensor([[_USUAL_RISK], [0], [size]], dtype=torch.float64, device="cpu")
    return size * task_kl_coefficients(bound._comparators()[1], risk, kl, sizes, delta, 0).item()


def _slopes(value: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
    if isinstance(value, Tensor) and value.requires_grad:
        slopes = torch.autograd.grad(value, inputs, materialize_grads=True)
        if all(((slope > 0) & slope.isfinite()).all() for slope in slopes):
            return slopes
    raise ValueError(
        "This bound cannot train: it must rise with the risk and the KL, with a finite "
        "gradient. Write its formula, or its comparators' `surrogate`, in torch and not clipped."
    )
