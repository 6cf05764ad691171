"""The hyper-posterior: a Gaussian over priors, (24), and its hyper-prior, (23)."""

import math

import torch
from torch import Tensor, nn

from skmeta._learners.gaussians import WeightPrior, log_density_ratio
from skmeta._learners.settings import HyperWidths
from skmeta._network.network import Network
from skmeta._runtime.device import to_float64, zeros
from skmeta._runtime.seeds import seeded_normal

# Spreads are in units of 1 / sqrt(fan-in). Without a floor, one that collapsed early in
# training would have no gradient to grow back with.
_SPREAD_FLOOR = 0.1
_SPREAD_ABOVE_FLOOR = 0.2
_FIRST_FACTORS = 0.03
_FACTOR_UNIT = 0.15  # the hyper-prior holds them so much more firmly


class HyperPosterior(nn.Module):
    """N(theta, kappa_s^2 I) over u, against the hyper-prior N(0, kappa_p^2 I).

    u = 0 is the module's own weights with a standard spread. u has four parts: the mean's
    offset, one log-spread per layer, one log-variance per weight, and the factors. The parameters
    hold theta in units where one learning rate suits every layer.
    """

    _floor = _SPREAD_FLOOR

    def __init__(self, network: Network, rank: int, widths: HyperWidths, seed: int) -> None:
        super().__init__()
        self._network = network
        self.widths = widths
        self._centre = network.current_weights()
        self._unit = network.per_weight(network.unit_stds())
        # A log-variance is twice a log-spread.
        self._units: tuple[Tensor | float, ...] = self._unit, 1.0, 2.0, 1 / _FACTOR_UNIT
        device, n_weights = network.device, network.n_weights
        self.offset = nn.Parameter(zeros(n_weights, device=device))
        self.layer_stds = nn.Parameter(self._sum_by_layer(zeros(n_weights, device=device)))
        self.weight_stds = nn.Parameter(zeros(n_weights, device=device))
        first = seeded_normal((rank, n_weights), seed, device)
        self.factors = nn.Parameter(_FIRST_FACTORS * first)
        self._parts = (self.offset, self.layer_stds, self.weight_stds, self.factors)
        self._counts = [part.numel() for part in self._parts]
        self.size = sum(self._counts)
        self._noise_scales = [widths.posterior / unit for unit in self._units]
        self._decays = [(unit / widths.prior) ** 2 for unit in self._units]

    @torch.no_grad()
    def prior(self, noise: Tensor | None = None) -> WeightPrior:
        """The prior at u = theta + kappa_s * `noise`."""
        parts = [part.detach() for part in self._parts]
        if noise is not None:
            pieces = zip(
                parts, noise.flatten().split(self._counts), self._noise_scales, strict=True
            )
            parts = [(z.view_as(part) * scale).add_(part) for part, z, scale in pieces]
        offset, layer_stds, weight_stds, factors = parts
        logs = self._log_spreads(layer_stds, weight_stds)
        std = logs.exp_().add_(self._floor).mul_(self._unit)
        return WeightPrior(
            torch.addcmul(self._centre, self._unit, offset), std, factors * self._unit
        )

    def _log_spreads(self, of_layers: Tensor, of_weights: Tensor) -> Tensor:
        return self._network.per_weight(of_layers + math.log(_SPREAD_ABOVE_FLOOR)).add_(of_weights)

    def _sum_by_layer(self, values: Tensor) -> Tensor:
        return torch.stack([part.sum() for part in values.split(self._network.counts)])

    @torch.no_grad()
    def set_gradients(
        self,
        prior: WeightPrior,
        z: Tensor,
        gradients: Tensor,
        task_weights: Tensor,
        hyper_kl_coefficient: Tensor,
    ) -> None:
        """Differentiate ``task_weights @ risks + hyper_kl_coefficient * hyper-KL``. It overwrites `z`.

        `gradients` are the risks' in the weights. The task KLs add nothing, because the
        posteriors are written relative to the prior.
        """
        n_weights = len(self._unit)
        by_factors = ((z[:, n_weights:].T * task_weights) @ gradients).mul_(self._unit)
        by_std = task_weights @ z[:, :n_weights].mul_(gradients)
        by_logs = by_std.mul_(torch.add(prior.std, self._unit, alpha=-self._floor))
        by_layers = self._sum_by_layer(by_logs)
        slopes = ((task_weights @ gradients).mul_(self._unit), by_layers, by_logs, by_factors)
        for part, slope, decay in zip(self._parts, slopes, self._decays, strict=True):
            part.grad = slope.addcmul_(part, hyper_kl_coefficient * decay)

    def _theta(self) -> Tensor:
        parts = zip(self._parts, self._units, strict=True)
        return torch.cat([(part.detach() * unit).flatten() for part, unit in parts])

    def trainable_kl(self) -> Tensor:
        """The part of the hyper-KL, (27) corrected, that depends on theta."""
        return self._theta().square().sum() / (2 * self.widths.prior**2)

    def draw(self, seed: int) -> tuple[WeightPrior, float]:
        """One prior, and its price max(0, ln Q(u) - ln P(u)), which replaces the hyper-KL."""
        device = self._network.device
        noise = seeded_normal((self.size,), seed, device)
        theta, z = to_float64(self._theta()), to_float64(noise)
        return self.prior(noise), max(0.0, log_density_ratio(theta, z, self.widths))
