"""Gaussian priors over a network's weights, and the KLs that certificates count.

A prior maps standard normal coordinates z to weights. Learners write a task's posterior over z and
not over the weights, so its KL from the prior is a KL from N(0, I). Equation numbers are those of
the paper in docs/bounds.md, which also has the corrections.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from skmeta._learners.settings import HyperWidths
from skmeta._runtime.device import to_device, to_numpy


@dataclass(frozen=True, eq=False)
class StoredPrior:
    """A `WeightPrior` as numpy arrays, which is how a `Learner` holds it."""

    mean: np.ndarray  # of each weight
    std: np.ndarray  # of each weight's own variation, without that along the factors
    factors: np.ndarray  # (rank, weights): directions along which weights vary together

    def on(self, device: torch.device) -> "WeightPrior":
        return WeightPrior(
            mean=to_device(self.mean, device),
            std=to_device(self.std, device),
            factors=to_device(self.factors, device),
        )


@dataclass(frozen=True)
class WeightPrior:
    """Weights are ``mean + std * z[:n_weights] + z[n_weights:] @ factors``, z standard normal.

    So z has one coordinate for each weight, and then one for each factor. Without factors this is
    the paper's (25).
    """

    mean: Tensor  # (weights,), or (tasks, weights) if each task has its own prior
    std: Tensor  # (weights,) or (tasks, weights), likewise
    factors: Tensor  # (rank, weights)

    @property
    def n_coordinates(self) -> int:
        """The length of z."""
        rank, n_weights = self.factors.shape
        return n_weights + rank

    def stored(self) -> StoredPrior:
        return StoredPrior(to_numpy(self.mean), to_numpy(self.std), to_numpy(self.factors))

    def weights(self, z: Tensor) -> Tensor:
        """The weights, (tasks, weights), at the coordinates `z`, (tasks, coordinates)."""
        rank, n_weights = self.factors.shape
        weights = torch.addcmul(self.mean, self.std, z[:, :n_weights])
        if rank:
            weights.addmm_(z[:, n_weights:], self.factors)
        return weights

    def pull_back(self, gradients: Tensor) -> Tensor:
        """Turn gradients with respect to the weights into gradients with respect to z.

        This is the chain rule through `weights`, from (tasks, weights) to (tasks, coordinates). The
        argument is overwritten.
        """
        if not len(self.factors):
            return gradients.mul_(self.std)
        along_factors = gradients @ self.factors.T  # (tasks, rank)
        return torch.cat([gradients.mul_(self.std), along_factors], dim=1)


def gaussian_kl(shift: Tensor, scale: Tensor) -> Tensor:
    """KL(N(shift, scale²) || N(0, 1)), summed over the last axis: the paper's (28), corrected."""
    # KL = Σ (-2 ln scale + scale² - 1 + shift²) / 2
    terms = scale.log().mul_(-2).addcmul_(scale, scale).sub_(1).addcmul_(shift, shift)
    return terms.sum(dim=-1) / 2


def log_density_ratio(theta: Tensor, z: Tensor, widths: HyperWidths) -> float:
    """ln Q(u) - ln P(u) at u = theta + κ_s z, where `theta` and `z` are vectors of one length.

    Q = N(theta, κ_s² I) is the hyper-posterior, and P = N(0, κ_p² I) is the hyper-prior. The mean
    of this ratio over a standard normal z is the hyper-KL: the paper's (27), corrected.
    """
    u = theta + widths.posterior * z
    # ln Q(u) - ln P(u) = (|u / κ_p|² - |z|²) / 2 + len(u) ln(κ_p / κ_s)
    squares = (u / widths.prior).square().sum() - z.square().sum()
    return squares.item() / 2 + len(theta) * math.log(widths.prior / widths.posterior)
