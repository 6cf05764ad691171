"""Gaussian priors over a network's weights, and the KL from them."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from skmeta._learners.settings import HyperWidths
from skmeta._runtime.device import to_device, to_numpy


@dataclass(frozen=True, eq=False)
class StoredPrior:
    """A `WeightPrior` as numpy arrays."""

    mean: np.ndarray
    std: np.ndarray
    factors: np.ndarray

    def on(self, device: torch.device) -> "WeightPrior":
        return WeightPrior(
            *(to_device(part, device) for part in (self.mean, self.std, self.factors))
        )


@dataclass(frozen=True)
class WeightPrior:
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

    def stored(self) -> StoredPrior:
        return StoredPrior(*map(to_numpy, (self.mean, self.std, self.factors)))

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


def gaussian_kl(shift: Tensor, scale: Tensor) -> Tensor:
    """KL(N(shift, scale^2) || N(0, 1)), summed over the last axis: (28) corrected."""
    terms = scale.log().mul_(-2).addcmul_(scale, scale).sub_(1).addcmul_(shift, shift)
    return terms.sum(-1) / 2


def log_density_ratio(theta: Tensor, z: Tensor, widths: HyperWidths) -> float:
    """ln Q(u) - ln P(u) at u = theta + kappa_s z. Its mean over z is (27) corrected."""
    u = theta + widths.posterior * z
    squares = (u / widths.prior).square().sum() - z.square().sum()
    return squares.item() / 2 + len(theta) * math.log(widths.prior / widths.posterior)
