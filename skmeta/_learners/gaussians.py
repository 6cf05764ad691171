"""Priors, and posteriors written relative to them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from skmeta._runtime.device import zeros

_MOMENTUM = 0.9
_STEP_LENGTH = 0.06
_SPREAD_STEP = 0.3
_LONGEST_FACTOR_STEP = 2.5


@dataclass(frozen=True)
class Prior:
    """Weights are ``mean + std * z[:n_weights] + z[n_weights:] @ factors``, z standard normal.

    Without factors this is the paper's (25). `mean` and `std` are (n_weights,), or have one
    row per task; `factors` is (rank, n_weights).
    """

    mean: Tensor
    std: Tensor
    factors: Tensor

    @property
    def n_coordinates(self) -> int:
        return sum(self.factors.shape)

    def weights(self, z: Tensor) -> Tensor:
        """(tasks, n_coordinates) to (tasks, n_weights)."""
        rank, n_weights = self.factors.shape
        weights = torch.addcmul(self.mean, self.std, z[:, :n_weights])
        return weights.addmm_(z[:, n_weights:], self.factors) if rank else weights

    def pull_back(self, gradients: Tensor) -> Tensor:
        """Gradients in the weights to gradients in z. It overwrites its argument."""
        if not len(self.factors):
            return gradients.mul_(self.std)
        along_factors = gradients @ self.factors.T
        return torch.cat([gradients.mul_(self.std), along_factors], 1)


@dataclass(frozen=True)
class Gibbs:
    """For each task, weights ``mean + std * z + (factor_scale * z') @ factors``."""

    mean: Tensor
    std: Tensor
    factor_scale: Tensor
    factors: Tensor

    @classmethod
    def of(cls, prior: Prior, shift: Tensor, scale: Tensor) -> "Gibbs":
        scale, factor_scale = scale.split(prior.factors.shape[::-1], 1)
        return cls(prior.weights(shift), prior.std * scale, factor_scale, prior.factors)

    def __getitem__(self, tasks: slice | Tensor) -> "Gibbs":
        return Gibbs(self.mean[tasks], self.std[tasks], self.factor_scale[tasks], self.factors)


def gaussian_kl(shift: Tensor, scale: Tensor) -> Tensor:
    """KL(N(shift, scale^2) || N(0, 1)), summed over the last axis: (28) corrected."""
    terms = scale.log().mul_(-2).addcmul_(scale, scale).sub_(1).addcmul_(shift, shift)
    return terms.sum(-1) / 2


class Posteriors:
    """One N(shift, scale^2) over the prior's z for each task, and the optimiser for them.

    Each task minimises its risk + rate * KL. The risk gets a momentum step of a set
    length: one normaliser per task, where Adam's one per weight would pay KL for noise in
    every idle weight. The KL gets an exact proximal step, which is stable at any rate.
    """

    def __init__(
        self, n_tasks: int, n_coordinates: int, device: torch.device, rank: int = 0
    ) -> None:
        self._rank = rank
        self.shift = zeros(n_tasks, n_coordinates, device=device)
        self.scale = torch.ones_like(self.shift)
        self._velocity = torch.zeros_like(self.shift)
        self._squares, self._count, self._rate, self._length = zeros(4, n_tasks, 1, device=device)

    def restart(self, shift: Tensor | float, scale: Tensor | float) -> None:
        """Continue from other posteriors, in the same buffers."""
        self.shift[:], self.scale[:] = shift, scale
        for memory in (self._velocity, self._squares, self._count):
            memory.zero_()

    def set_pace(self, rates: Tensor, chance_risk: float, pace: float) -> None:
        """Set each task's price of a nat, and with it the length of its steps."""
        self._rate.copy_(rates[:, None].float())
        # No optimum lies further out than this, where the KL alone costs as much as guessing.
        radius = (2 * chance_risk / self._rate).sqrt()
        self._length.copy_(_STEP_LENGTH * pace * radius)

    def sample(self, noise: Tensor) -> Tensor:
        return torch.addcmul(self.shift, self.scale, noise)

    def kls(self) -> Tensor:
        return gaussian_kl(self.shift, self.scale)

    def step(self, gradients: Tensor, noise: Tensor) -> None:
        """Take a step, given the risks' gradients at ``sample(noise)``. It overwrites them."""
        norm = torch.linalg.vector_norm(gradients, dim=1, keepdim=True)
        self._squares.mul_(_MOMENTUM).addcmul_(norm, norm)
        self._count.mul_(_MOMENTUM).add_(1)
        step = self._length / (self._squares / self._count).sqrt_().add_(1e-8)
        self._velocity.lerp_(gradients, 1 - _MOMENTUM)
        arrays = self.shift, self.scale, self._velocity, gradients.mul_(noise)
        if not self._rank:
            return _proximal_step(step, self._rate, *arrays)
        _proximal_step(step, self._rate, *(array[:, : -self._rank] for array in arrays))
        # A large task takes long steps, which are meant to spread over many weights. One
        # factor's coordinate moves all the weights at once, and must not take a whole step.
        step = step * (_LONGEST_FACTOR_STEP / self._length).clamp_(max=1)
        return _proximal_step(step, self._rate, *(array[:, -self._rank :] for array in arrays))


def _proximal_step(
    step: Tensor, rate: Tensor, shift: Tensor, scale: Tensor, by_shift: Tensor, by_scale: Tensor
) -> None:
    """Move `shift` and `scale` in place, against their gradients. It overwrites `by_scale`."""
    pull = step * rate
    shift.addcmul_(by_shift, step, value=-1).div_(1 + pull)

    # The proximal point solves (1 + pull) s^2 - moved s - pull = 0.
    pull = _SPREAD_STEP * pull
    half = scale.addcmul_(by_scale, step, value=-_SPREAD_STEP).div_(2 + 2 * pull)
    root = torch.addcmul(pull / (1 + pull), half, half, out=by_scale).sqrt_()
    half.add_(root).clamp_(min=1e-4)
