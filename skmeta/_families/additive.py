"""What the families with an identity link share: a target is its mean plus noise.

The network's output is the mean of the standardised target, (y - center) / scale. The second
predictive output is that target's standard deviation. A subclass, such as `Gaussian`, only adds
`losses` and `gradient_hessian`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from skmeta._data.rows import Rows
from skmeta._families.links import Link, OutputsAsLatents
from skmeta._families.noise import Rescaling, Shrinkage
from skmeta._families.numbers import LARGEST_TARGET, SMALLEST_NOISE, Numbers, NumericNoise
from skmeta._runtime.arrays import Array, library_of
from skmeta._runtime.device import to_float64


class IdentityLink(OutputsAsLatents):
    """The one latent is the standardised target's mean."""

    @property
    def unit(self) -> float:
        return self.family.scale

    def predictive(self, means: Array, variances: Array, noise_factors: Any = 1.0) -> Array:
        of_noise, of_posterior = self.family.widenings
        noise_variances = of_noise * self.family.variance * noise_factors
        stds = (noise_variances + of_posterior * variances) ** 0.5
        return library_of(means).concatenate([means, stds[:, None]], axis=1)


class AdditiveNoise(NumericNoise):
    """Noise of one size at every level, with a Gaussian as the predictive distribution."""

    def stds(self, outputs: Tensor) -> Tensor:
        return self.family.scale * outputs[:, 1]

    def _quantiles(self, outputs: Tensor, levels: np.ndarray) -> np.ndarray:
        means = self.family.means(outputs)[0].numpy()
        return means[:, None] + np.outer(self.stds(outputs)[0].numpy(), ndtri(levels))

    def tempered(self, outputs: Tensor, temperature: float | Tensor) -> Tensor:
        stds = torch.ones_like(outputs) * temperature * self.family.variance**0.5
        return torch.cat([outputs, stds], dim=1)

    def log_losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        stds = outputs[:, 1]
        return _squared_errors(outputs, y) / 2 / stds.square() + stds.log()

    def shrinkage(self, outputs: Tensor, constant: Tensor, y: Tensor, weights: Tensor) -> Shrinkage:
        """Shrink the mean, and then scale the deviation so that it matches the errors."""
        of_mean = self._shrinkage_of_mean(outputs, constant, y, weights)
        squared_z_scores = _squared_errors(of_mean(outputs[:, :1]), y) / outputs[:, 1].square()
        mean_square = (squared_z_scores * weights).sum() / weights.sum()
        factor = mean_square.sqrt().clamp(min=SMALLEST_NOISE).item()
        return Shrinkage(np.append(of_mean.slopes, factor), np.append(of_mean.offsets, 0))

    def exported(self, temperature: float, shrinkage: Shrinkage | None) -> Rescaling:
        """The exported network gives the prediction in the user's units."""
        family = self.family
        divisor, offsets = self._rescaling_of_mean(shrinkage)
        offsets = family.center + family.scale * offsets
        return Rescaling(divisor / family.scale, offsets, self._clipping())


@dataclass(frozen=True, eq=False)
class AdditiveFamily(Numbers):
    """A family whose loss depends only on the output minus the standardised target."""

    # Factors on the noise's `variance`, and on the variance of the last layer's posterior.
    widenings: tuple[float, float] = (1.0, 1.0)

    @property
    def link(self) -> Link:
        return IdentityLink(self)

    @property
    def noise(self) -> AdditiveNoise:
        return AdditiveNoise(self)

    def for_training(
        self, rows: Rows, *, outputs_are_offset: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        y = ((rows.y - self.center) / self.scale).clip(-LARGEST_TARGET, LARGEST_TARGET)
        return y.astype(np.float32), self._outlier_weights(rows)

    def best_constant(self, y: Tensor, row_weights: Tensor) -> Tensor:
        return (y.double() @ row_weights / row_weights.sum())[None]

    def means(self, outputs: Tensor) -> Tensor:
        return self.center + self.scale * to_float64(outputs[:, 0])


def _squared_errors(outputs: Tensor, y: Tensor) -> Tensor:
    return (outputs[..., 0, :] - y).square()
