"""Factorised Gaussian posteriors, written relative to the prior, and their optimiser."""

import torch
from torch import Tensor

from skmeta._learners.all_layers.constants import DescentConstants
from skmeta._learners.gaussians import gaussian_kl
from skmeta._runtime.device import zeros


class Posteriors:
    """One N(shift, scale^2) over the prior's z for each task, and the optimiser for them.

    Each task minimises its risk + price * KL. The risk gets a momentum step of a set
    length: one normaliser per task, where Adam's one per weight would pay KL for noise in
    every idle weight. The KL gets an exact proximal step, which is stable at any price.
    """

    def __init__(
        self,
        n_tasks: int,
        n_coordinates: int,
        device: torch.device,
        constants: DescentConstants,
        rank: int = 0,
    ) -> None:
        self._constants = constants
        self._rank = rank
        self.shift = zeros(n_tasks, n_coordinates, device=device)
        self.scale = torch.ones_like(self.shift)
        self._velocity = torch.zeros_like(self.shift)
        self._squares, self._count, self._price, self._length = zeros(4, n_tasks, 1, device=device)

    def restart(self, shift: Tensor | float, scale: Tensor | float) -> None:
        """Continue from other posteriors, in the same buffers."""
        self.shift[:], self.scale[:] = shift, scale
        for memory in (self._velocity, self._squares, self._count):
            memory.zero_()

    def set_pace(self, kl_coefficients: Tensor, chance_risk: float, pace: float) -> None:
        """Set each task's price of a nat, and with it the length of its steps."""
        self._price.copy_(kl_coefficients[:, None].float())
        # No optimum lies further out than this, where the KL alone costs as much as guessing.
        radius = (2 * chance_risk / self._price).sqrt()
        self._length.copy_(self._constants.step_length * pace * radius)

    def sample(self, noise: Tensor) -> Tensor:
        return torch.addcmul(self.shift, self.scale, noise)

    def kls(self) -> Tensor:
        return gaussian_kl(self.shift, self.scale)

    def step(self, gradients: Tensor, noise: Tensor) -> None:
        """Take a step, given the risks' gradients at ``sample(noise)``. It overwrites them."""
        momentum = self._constants.momentum
        norm = torch.linalg.vector_norm(gradients, dim=1, keepdim=True)
        self._squares.mul_(momentum).addcmul_(norm, norm)
        self._count.mul_(momentum).add_(1)
        step = self._length / (self._squares / self._count).sqrt_().add_(1e-8)
        self._velocity.lerp_(gradients, 1 - momentum)
        arrays = self.shift, self.scale, self._velocity, gradients.mul_(noise)
        if not self._rank:
            return self._proximal_step(step, *arrays)
        self._proximal_step(step, *(array[:, : -self._rank] for array in arrays))
        # A large task takes long steps, which are meant to spread over many weights. One
        # factor's coordinate moves all the weights at once, and must not take a whole step.
        step = step * (self._constants.longest_factor_step / self._length).clamp_(max=1)
        return self._proximal_step(step, *(array[:, -self._rank :] for array in arrays))

    def _proximal_step(
        self, step: Tensor, shift: Tensor, scale: Tensor, by_shift: Tensor, by_scale: Tensor
    ) -> None:
        """Move `shift` and `scale` in place, against their gradients. It overwrites `by_scale`."""
        pull, std_step = step * self._price, self._constants.std_step
        shift.addcmul_(by_shift, step, value=-1).div_(1 + pull)

        # The proximal point solves (1 + pull) s^2 - moved s - pull = 0.
        pull = std_step * pull
        half = scale.addcmul_(by_scale, step, value=-std_step).div_(2 + 2 * pull)
        root = torch.addcmul(pull / (1 + pull), half, half, out=by_scale).sqrt_()
        half.add_(root).clamp_(min=self._constants.smallest_std)
