"""The noise of the families in `log_link`, which grows with the mean.

A target's variance is ``grain * mean + r * mean**2``, where the relative variance r is the second
predictive output. Means and variances here are in units of the family's `center`.
"""

import math
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import gammaincinv
from torch import Tensor

from skmeta._families.log_link import scaled_means
from skmeta._families.noise import Rescaling, Shrinkage
from skmeta._families.numbers import NumericNoise

_RELATIVE_VARIANCES = np.geomspace(1e-4, 100, 49)  # the mean values of r that `shrinkage` tries
# The range in which `with_fitted_shape` looks for the family's `relative`, and for its `widening`.
_LOWEST = np.array([1e-4, 1.0])
_HIGHEST = np.array([100.0, 4.0])
# The square root of r at a temperature of 1. The `temperatures` then span 1/128 to 16.
_RELATIVE_STD = 1 / 16


class MultiplicativeNoise(NumericNoise):
    """A subclass gives the `log_losses` by which the noise is calibrated."""

    domain = (0.0, math.inf)

    def _grain_range(self) -> tuple[float, float]:
        """The least and the most `grain` that `with_fitted_shape` may choose."""
        return 0.0, 0.0

    def _variances(self, outputs: Tensor) -> Tensor:
        means = scaled_means(outputs)
        return (self.family.grain + outputs[:, 1] * means) * means + 1e-300  # never 0

    def stds(self, outputs: Tensor) -> Tensor:
        return self.family.center * self._variances(outputs).sqrt()

    def _quantiles(self, outputs: Tensor, levels: np.ndarray) -> np.ndarray:
        """The quantiles of a gamma distribution with the same mean and variance."""
        grain = self.family.grain
        means = scaled_means(outputs)[0].numpy()
        shapes = (means**2 / self._variances(outputs)[0].numpy()).clip(min=1e-9)
        quantiles = gammaincinv(shapes[:, None], levels) * (means / shapes)[:, None]
        if grain:
            # Counts can be exactly 0, so a lower quantile is 0 if that is likelier than its level.
            # Under a negative binomial, -log P(0) = log(1 + r mean / grain) / r.
            relative = outputs[0, 1].numpy() + 1e-9
            surprise_of_zero = np.log1p(relative * means / grain) / relative
            quantiles[(surprise_of_zero[:, None] <= -np.log(levels)) & (levels < 0.5)] = 0
        return self.family.center * quantiles

    # Calibrating on validation tasks.

    def tempered(self, outputs: Tensor, temperature: float | Tensor) -> Tensor:
        relative = torch.ones_like(outputs) * (_RELATIVE_STD * temperature) ** 2
        return torch.cat([outputs, relative], dim=1)

    def _risks(self, outputs: Tensor, y: Tensor, weights: Tensor) -> Tensor:
        return (self.log_losses(outputs, y) * weights).sum(dim=1)

    def with_fitted_shape(self, outputs: Tensor, y: Tensor, weights: Tensor) -> Any:
        """Fit the family's `relative`, `widening` and `grain` by maximum likelihood."""
        family = self.family
        # The posterior's part of r, by undoing the last line of `LogLink.predictive`.
        of_posterior = (outputs[:, 1:] - family.relative).clamp(min=0) / (1 + family.relative)
        least_grain, most_grain = self._grain_range()

        def family_at(point: np.ndarray) -> Any:
            """The unit cube spans the logarithms of the three settings."""
            relative, widening = _LOWEST * (_HIGHEST / _LOWEST) ** point[:2]
            grain = least_grain ** (1 - point[2]) * most_grain ** point[2]
            return replace(
                family, grain=float(grain), relative=float(relative), widening=float(widening)
            )

        def risk_at(point: np.ndarray) -> float:
            trial = family_at(point)
            factor = trial.widening / family.widening * (1 + trial.relative)
            relative = trial.relative + of_posterior * factor
            trial_outputs = torch.cat([outputs[:, :1], relative], dim=1)
            return trial.noise._risks(trial_outputs, y, weights).item()

        # A coarse grid finds the valley, and a few steps of L-BFGS find its floor.
        grid = product(np.linspace(0.1, 0.9, 7), [0.3], np.linspace(0.1, 0.9, 5))
        start = min(map(np.array, grid), key=risk_at)
        options = {"eps": 1e-4, "maxiter": 15}
        best = minimize(risk_at, start, method="L-BFGS-B", bounds=[(0, 1)] * 3, options=options)
        return family_at(best.x)

    def shrinkage(self, outputs: Tensor, constant: Tensor, y: Tensor, weights: Tensor) -> Shrinkage:
        """Shrink the log of the mean, and then scale r so that it matches the errors."""
        of_mean = self._shrinkage_of_mean(outputs, constant, y, weights)
        factors = torch.tensor(_RELATIVE_VARIANCES / outputs[:, 1].mean().item(), device="cpu")
        # Each factor takes the place of a task, so that one call tries them all.
        log_means = of_mean(outputs[:, :1]).expand(len(factors), -1, -1)
        trials = torch.cat([log_means, factors[:, None, None] * outputs[:, 1:]], dim=1)
        factor = factors[self._risks(trials, y, weights).argmin()].item()
        return Shrinkage(np.append(of_mean.slopes, factor), np.append(of_mean.offsets, 0))

    def exported(self, temperature: float, shrinkage: Shrinkage | None) -> Rescaling:
        """The exported network gives the log of the prediction in the user's units."""
        divisor, offsets = self._rescaling_of_mean(shrinkage)
        return Rescaling(divisor, math.log(self.family.center) + offsets, self._clipping())
