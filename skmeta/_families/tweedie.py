"""Amounts that are often exactly zero, such as claims or rainfall: ``family="tweedie"``.

A target is taken to be the sum of a Poisson number of exponential amounts. That is the Tweedie
distribution with the power 1.5, the one power for which its density has a closed form. Its variance
is ``grain * mean**1.5``, and the loss is half its deviance, divided by `null`. The rest is in
`log_link` and `log_noise`.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy.special import gammaincinv
from torch import Tensor

from skmeta._data.rows import Rows
from skmeta._families.log_link import LARGEST_LOG, LogLinkFamily, scaled_means
from skmeta._families.log_noise import MultiplicativeNoise
from skmeta._families.numbers import nearly_all

# "auto" tries this family on targets with zeros, unless they are counts: whole numbers, of which
# the positive ones are typically at most this.
_SMALL_COUNT = 10
_TINY = 1e-12  # stands for a target of 0 in the density of positive ones, which is then not used


class _Compound(NamedTuple):
    """A Poisson number of exponential amounts. Both fields are (tasks, rows)."""

    rates: Tensor  # the mean number of amounts
    scales: Tensor  # the mean size of one


class _TweedieNoise(MultiplicativeNoise):
    has_shape = True  # both `grain` and the relative variance

    def _variances(self, outputs: Tensor) -> Tensor:
        means = scaled_means(outputs)
        return self.family.grain * means**1.5 + outputs[:, 1] * means.square() + 1e-300  # never 0

    def _compound(self, outputs: Tensor) -> _Compound:
        """The distribution with the predicted mean, rate * scale, and variance, 2 rate scale²."""
        means = scaled_means(outputs).clamp(min=_TINY)
        scales = self._variances(outputs) / (2 * means)
        return _Compound(rates=means / scales, scales=scales)

    def log_losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        rates, scales = self._compound(outputs)
        sizes = y.clamp(min=_TINY) / scales
        # The density is exp(-rate - size) sqrt(rate / size) I1(2 sqrt(rate size)) / scale, for the
        # Bessel function I1. `i1e` is I1 times exp(-2 sqrt(rate size)).
        bessel = torch.special.i1e(2 * (rates * sizes).sqrt())
        of_positive = (rates.sqrt() - sizes.sqrt()).square()
        of_positive = of_positive - (bessel * (rates / sizes).sqrt() / scales).log()
        return torch.where(y > 0, of_positive, rates)

    def _quantiles(self, outputs: Tensor, levels: np.ndarray) -> np.ndarray:
        """0 up to its probability, and then a gamma with the positive targets' two moments."""
        rates, scales = (part[0].numpy()[:, None] for part in self._compound(outputs))
        chances = -np.expm1(-rates)  # of a positive target
        means = rates * scales / chances
        variances = rates * (2 + rates) * scales**2 / chances - means**2
        levels_among_positive = (1 - (1 - levels) / chances).clip(min=0)
        quantiles = gammaincinv(means**2 / variances, levels_among_positive) * variances / means
        return self.family.center * quantiles

    def with_parameters(self, values: Tensor) -> Any:
        family = super().with_parameters(values)
        return replace(family, grain=family.null * family.variance)

    def _grain_range(self) -> tuple[float, float]:
        # The deviance of a target of 0 understates its noise, so the grain may be larger too.
        trained_grain = self.family.null * self.family.variance
        return trained_grain / 16, trained_grain * 16


@dataclass(frozen=True, eq=False)
class Tweedie(LogLinkFamily):
    power = 1.5
    takes = "no negative target"

    @staticmethod
    def allows(y: np.ndarray) -> np.ndarray:
        return y >= 0

    @property
    def noise(self) -> MultiplicativeNoise:
        return _TweedieNoise(self)

    @classmethod
    def rival(cls, training: Rows) -> Self | None:
        y = training.y
        if nearly_all(y != 0) or not (y > 0).any():
            return None
        are_counts = nearly_all(y == np.rint(y)) and np.median(y[y > 0]) <= _SMALL_COUNT
        return None if are_counts else super().rival(training)

    def losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        # 2 (sqrt(mean) - sqrt(y))² / sqrt(mean)
        roots = _roots_of_means(outputs[..., 0, :])
        return 2 * (roots - y.sqrt()).square() / roots / self.null

    def gradient_hessian(self, outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        roots = _roots_of_means(outputs[:, 0])
        return (roots - y / roots)[:, None] / self.null, (roots + y / roots) / (2 * self.null)


def _roots_of_means(log_means: Tensor) -> Tensor:
    return (log_means.clamp(-LARGEST_LOG, LARGEST_LOG) / 2).exp()
