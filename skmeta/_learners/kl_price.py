"""What a bound asks of the optimiser: how much risk one nat of KL is worth.

The optimiser follows the bound's tangent, and renews it after every round of steps. So
a step is the same few operations for every bound, and the formula runs on the host.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from skmeta.bounds import Bound, Comparator
from skmeta.bounds._base import Terms

STEPS_PER_ROUND = 10
_DEAREST_NAT, _SQUEEZE = 0.78, 0.25
_SMALLEST_RISK = 1e-4  # square roots have no tangent at 0
_SMALLEST_COUNT = 2  # squared comparators are infinite at 1


class Tangent(NamedTuple):
    """The bound's value, and its slopes up to a common factor.

    Nearby it moves as ``sum(shares * (risks + rates * kls)) + hyper_rate * hyper_kl``.
    """

    value: float
    shares: Tensor
    rates: Tensor
    hyper_rate: float


def rounds(n_steps: int) -> list[int]:
    """The number of steps in each round."""
    return [min(STEPS_PER_ROUND, n_steps - done) for done in range(0, n_steps, STEPS_PER_ROUND)]


def _leaf(values: Tensor, smallest: float) -> Tensor:
    return values.detach().cpu().double().clamp(min=smallest).requires_grad_()


@torch.enable_grad()
def meta_tangent(bound: Bound, terms: Terms, kl_weight: float | None) -> Tangent:
    """The tangent for meta-training, with its KL rates multiplied by `kl_weight`.

    None chooses the weight. Bounds charge anything from half of Bayes' rule's 1/size per
    nat to hundreds of times that. Above it, tasks stop moving away from the prior, and its
    spread collapses for good. So the charge is squeezed below `_DEAREST_NAT` / size, in a
    way that keeps a dearer bound dearer.
    """
    risks, kls = _leaf(terms.risks, _SMALLEST_RISK), _leaf(terms.kls, 0)
    hyper_kl = _leaf(terms.hyper_kl, 0)
    sizes, n_tasks = (n.clamp(min=_SMALLEST_COUNT) for n in (terms.sizes, terms.n_tasks))
    value = bound._levels(Terms(risks, kls, sizes, hyper_kl, n_tasks, terms.delta, True)).transfer
    by_risk, by_kl, by_hyper_kl = _slopes(value, risks, kls, hyper_kl)
    shares, rates = by_risk / by_risk.sum(), by_kl / by_risk
    if kl_weight is None:
        kl_weight = _DEAREST_NAT / (_SQUEEZE + (rates * sizes).mean().item())
    hyper_rate = (by_hyper_kl / by_risk.sum()).item()
    return Tangent(value.item(), shares, kl_weight * rates, kl_weight * hyper_rate)


@torch.enable_grad()
def task_rates(
    comparator: Comparator, risks: Tensor, kls: Tensor, sizes: Tensor, delta: float
) -> Tensor:
    """The rates for tasks that adapt on their own, with no hyper-KL."""
    risks, kls = _leaf(risks, _SMALLEST_RISK), _leaf(kls, 0)
    sizes = sizes.clamp(min=_SMALLEST_COUNT)
    values = comparator.surrogate(
        risks, kls + comparator.log_moment(sizes) - math.log(delta), sizes
    )
    by_risk, by_kl = _slopes(values.sum(), risks, kls)
    return by_kl / by_risk


def _slopes(value: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
    if value.requires_grad:
        slopes = torch.autograd.grad(value, inputs, materialize_grads=True)
        if all(((slope > 0) & slope.isfinite()).all() for slope in slopes):
            return slopes
    raise ValueError(
        "This bound cannot train: it must rise with the risk and the KL, with a finite "
        "gradient. Give its comparators a `surrogate` that is written in torch and not clipped."
    )
