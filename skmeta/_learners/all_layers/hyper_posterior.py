"""The hyper-posterior: a Gaussian over priors, the paper's (24), with its hyper-prior, (23).

Its centre is what `AllLayersTrainer` learns. In each step the trainer draws a `prior`, lets the
tasks take a step under it, and hands their gradients to `set_gradients`. At the end, `draw` gives
the one prior that a certificate is about. κ_p and κ_s are the standard deviations of the
hyper-prior and the hyper-posterior, which `HyperWidths` holds.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from skmeta._learners.gaussians import WeightPrior, log_density_ratio
from skmeta._learners.settings import HyperWidths
from skmeta._network.network import Network
from skmeta._runtime.device import to_float64, zeros
from skmeta._runtime.seeds import seeded_normal

# The first three are in a weight's `unit`, 1 / sqrt(fan-in). Without a floor, a standard deviation
# that collapsed early in training would have no gradient to grow back with. In this file's names,
# "first" means before training.
_STD_FLOOR = 0.1
_FIRST_STD_ABOVE_FLOOR = 0.2
_FIRST_FACTOR_STD = 0.03  # factors start at random, or they would all learn the same direction
_FACTOR_UNIT = 0.15  # the smaller it is, the more firmly the hyper-prior holds the factors


class _Parts(NamedTuple):
    """One tensor for each parameter of a `HyperPosterior`. Here a layer is one module parameter."""

    offset: Tensor  # (weights,)
    layer_log_stds: Tensor  # (layers,)
    weight_log_stds: Tensor  # (weights,)
    factors: Tensor  # (rank, weights)


class HyperPosterior(nn.Module):
    """N(theta, κ_s² I) over a vector u that describes a prior. The hyper-prior is N(0, κ_p² I).

    The module's four parameters give the prior at u = theta::

        mean    = the network's first weights + unit * offset
        std     = unit * (0.1 + 0.2 * exp(layer_log_stds + weight_log_stds))
        factors = unit * factors

    With `unit` = 1 / sqrt(fan-in), one learning rate suits every layer. theta is the four
    parameters, each times its entry in `_theta_scales`, in one vector of length `size`.
    """

    _floor = _STD_FLOOR

    def __init__(self, network: Network, rank: int, widths: HyperWidths, seed: int) -> None:
        super().__init__()
        self._network = network
        self.widths = widths
        self._first_weights = network.current_weights()  # (weights,)
        self._unit = network.per_weight(network.unit_stds())  # (weights,)

        device = network.device
        n_weights = network.n_weights
        self.offset = nn.Parameter(zeros(n_weights, device=device))
        self.layer_log_stds = nn.Parameter(self._sum_by_layer(zeros(n_weights, device=device)))
        self.weight_log_stds = nn.Parameter(zeros(n_weights, device=device))
        directions = seeded_normal((rank, n_weights), seed, device)
        self.factors = nn.Parameter(_FIRST_FACTOR_STD * directions)

        # Each sequence below has one entry for each part.
        self._parts = _Parts(self.offset, self.layer_log_stds, self.weight_log_stds, self.factors)
        self._theta_scales: tuple[Tensor | float, ...] = (
            self._unit,  # u has the mean's offset in the weights' own scale
            1.0,
            2.0,  # u has log-variances, as in the paper
            1 / _FACTOR_UNIT,
        )
        self._part_sizes = [part.numel() for part in self._parts]
        self.size = sum(self._part_sizes)
        # The standard deviation κ_s, in the parameters' scale.
        self._noise_stds = [widths.posterior / scale for scale in self._theta_scales]
        # The hyper-KL has (scale * part)² / (2 κ_p²), whose gradient is decay * part.
        self._decays = [(scale / widths.prior) ** 2 for scale in self._theta_scales]

    @torch.no_grad()
    def prior(self, noise: Tensor | None = None) -> WeightPrior:
        """The prior at u = theta + κ_s * `noise`, or at theta. `noise` has `size` numbers."""
        parts = _Parts(*(part.detach() for part in self._parts))
        if noise is not None:
            parts = self._perturbed(parts, noise)
        log_stds = self._log_stds_above_floor(parts.layer_log_stds, parts.weight_log_stds)
        return WeightPrior(
            mean=torch.addcmul(self._first_weights, self._unit, parts.offset),
            std=log_stds.exp_().add_(self._floor).mul_(self._unit),
            factors=parts.factors * self._unit,
        )

    def _perturbed(self, parts: _Parts, noise: Tensor) -> _Parts:
        part_noises = noise.flatten().split(self._part_sizes)
        perturbed = [
            (part_noise.view_as(part) * std).add_(part)
            for part, part_noise, std in zip(parts, part_noises, self._noise_stds, strict=True)
        ]
        return _Parts(*perturbed)

    def _log_stds_above_floor(self, layer_log_stds: Tensor, weight_log_stds: Tensor) -> Tensor:
        """ln(std / unit - floor), as a new tensor: (weights,)."""
        by_layer = layer_log_stds + math.log(_FIRST_STD_ABOVE_FLOOR)
        return self._network.per_weight(by_layer).add_(weight_log_stds)

    def _sum_by_layer(self, values: Tensor) -> Tensor:
        """From (weights,) to (layers,)."""
        return torch.stack([layer.sum() for layer in values.split(self._network.counts)])

    @torch.no_grad()
    def set_gradients(
        self,
        prior: WeightPrior,
        z: Tensor,
        gradients: Tensor,
        *,
        task_weights: Tensor,
        hyper_kl_coefficient: Tensor,
    ) -> None:
        """Set each `grad` to that of ``task_weights @ risks + hyper_kl_coefficient * hyper-KL``.

        The tasks drew their weights as ``prior.weights(z)``. `gradients`, (tasks, weights), are
        those of their risks with respect to these weights. `z` is (tasks, coordinates), and is
        overwritten. `task_weights`, (tasks,), say how much each task counts in the bound. The
        tasks' KLs add nothing, because their posteriors are over z, and do not involve the prior.
        """
        # The chain rule, through weights = mean + std * weight_z + factor_z @ factors.
        n_weights = len(self._unit)
        weight_z = z[:, :n_weights]  # (tasks, weights)
        factor_z = z[:, n_weights:]  # (tasks, rank)
        mean_gradient = task_weights @ gradients  # (weights,)
        std_gradient = task_weights @ weight_z.mul_(gradients)  # (weights,)
        factor_gradient = (factor_z.T * task_weights) @ gradients  # (rank, weights)

        # std = unit * (floor + exp(log_std)), so d std / d log_std = std - floor * unit.
        log_std_gradient = std_gradient.mul_(torch.add(prior.std, self._unit, alpha=-self._floor))
        risk_gradients = _Parts(
            offset=mean_gradient.mul_(self._unit),
            layer_log_stds=self._sum_by_layer(log_std_gradient),
            weight_log_stds=log_std_gradient,
            factors=factor_gradient.mul_(self._unit),
        )
        for part, gradient, decay in zip(self._parts, risk_gradients, self._decays, strict=True):
            part.grad = gradient.addcmul_(part, hyper_kl_coefficient * decay)

    def _theta(self) -> Tensor:
        """The hyper-posterior's centre: (size,)."""
        pairs = zip(self._parts, self._theta_scales, strict=True)
        return torch.cat([(part.detach() * scale).flatten() for part, scale in pairs])

    def trainable_kl(self) -> Tensor:
        """|theta|² / (2 κ_p²): the part of the hyper-KL that depends on theta.

        The hyper-KL is the paper's (27), as corrected in docs/bounds.md.
        """
        return self._theta().square().sum() / (2 * self.widths.prior**2)

    def draw(self, seed: int) -> tuple[WeightPrior, float]:
        """One prior u, and the nats that take the hyper-KL's place in a certificate for it.

        Those are max(0, ln Q(u) - ln P(u)), for the hyper-posterior Q and the hyper-prior P.
        """
        noise = seeded_normal((self.size,), seed, self._network.device)
        log_ratio = log_density_ratio(to_float64(self._theta()), to_float64(noise), self.widths)
        return self.prior(noise), max(0.0, log_ratio)
