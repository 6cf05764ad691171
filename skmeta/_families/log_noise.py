"""The noise of the families in `log_link`, which grows with the mean.

A target's variance is ``grain * mean + r * mean**2``, where the relative variance r is the second
predictive output. Means and variances here are in units of the family's `center`.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import gammaincinv
from torch import Tensor

from skmeta._families.log_link import LARGEST_LOG, scaled_means
from skmeta._families.noise import Rescaling, Shrinkage
from skmeta._families.numbers import NumericNoise

_RELATIVE_VARIANCES = np.geomspace(1e-4, 100, 49)  # the mean values of r that `shrinkage` tries
# The range in which `widened` looks for the family's `relative`, and for its `widening`.
_LOWEST = np.array([1e-4, 1.0])
_HIGHEST = np.array([100.0, 4.0])
# The square root of r at a temperature of 1. The `temperatures` then span 1/128 to 16.
_RELATIVE_STD = 1 / 16


class MultiplicativeNoise(NumericNoise):
    """A subclass gives the `log_losses` by which the noise is calibrated."""

    lowest = 0.0

    def _grain_range(self) -> tuple[float, float]:
        """The least and the most `grain` that `widened` may choose."""
        return 0.0, 0.0

    def _variances(self, outputs: Tensor) -> Tensor:
        means = scaled_means(outputs)
        return (self.family.grain + outputs[:, 1] * means) * means + 1e-300  # never 0

    def stds(self, outputs: Tensor) -> Tensor:
        return self.family.center * self._variances(outputs).sqrt()

    def intervals(self, outputs: Tensor, level: float) -> np.ndarray:
        """The quantiles of a gamma distribution with the same mean and variance."""
        grain = self.family.grain
        means = scaled_means(outputs)[0].numpy()
        shapes = (means**2 / self._variances(outputs)[0].numpy()).clip(min=1e-9)
        tail = (1 - level) / 2
        ends = gammaincinv(shapes[:, None], [tail, 1 - tail]) * (means / shapes)[:, None]
        if grain:
            # Counts can be exactly 0, so the interval starts there if that is likelier than the
            # tail. Under a negative binomial, -log P(0) = log(1 + r mean / grain) / r.
            relative = outputs[0, 1].numpy() + 1e-9
            surprise_of_zero = np.log1p(relative * means / grain) / relative
            ends[surprise_of_zero <= -math.log(tail), 0] = 0
        return self.family.center * ends

    # During meta-training. These are Pearson's residuals, and not the deviance. The deviance
    # understates rare large targets, which would then be taken for their task's level.

    def new_row_losses(
        self, latents: Tensor, variances: Tensor, y: Tensor, weights: Tensor
    ) -> Tensor:
        family = self.family
        log_means, of_posterior = family.link.log_normal_moments(latents, variances)
        means = log_means[:, 0].clamp(-LARGEST_LOG, LARGEST_LOG).exp()
        of_noise = family.null * means**family.power
        return (y - means).square() / (of_noise + weights * of_posterior[:, 0] * means.square()) / 2

    def solved_row_losses(
        self, moments: Callable[[], tuple[Tensor, Tensor]], y: Tensor, weights: Tensor
    ) -> Tensor:
        """Each row is first taken out of its task's posterior, by one Newton step backwards."""
        latents, variances = moments()
        gradient, hessian = self.family.gradient_hessian(latents, y)
        leverages = weights * hessian * variances
        left_out_variances = variances / (1 - leverages).clamp(min=1e-3)
        left_out_latents = latents + (left_out_variances * weights)[:, None] * gradient
        return self.new_row_losses(left_out_latents, left_out_variances, y, weights)

    # Calibrating on validation tasks.

    def tempered(self, outputs: Tensor, temperature: float | Tensor) -> Tensor:
        relative = torch.ones_like(outputs) * (_RELATIVE_STD * temperature) ** 2
        return torch.cat([outputs, relative], dim=1)

    def _risks(self, outputs: Tensor, y: Tensor, weights: Tensor) -> Tensor:
        return (self.log_losses(outputs, y) * weights).sum(dim=1)

    def widened(self, outputs: Tensor, y: Tensor, weights: Tensor) -> Any:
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
        return Rescaling(divisor, math.log(self.family.center) + offsets)
