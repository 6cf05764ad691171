"""Counts, and any other target that is not negative: ``family="poisson"``.

A target's variance is ``grain * mean + r * mean**2``, as under a negative binomial. The grain is
the size of one count, or less for counts that are steadier than chance would make them. r is the
relative variance. The loss is half the deviance of that variance function, which for r = 0 is
Poisson's. Only the mean and the variance are modelled, so targets need not be whole numbers.

The rest is in `log_link` and `log_noise`. There `null`, which scales the loss, is the mean deviance
of a constant answer.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from skmeta._data.rows import Rows
from skmeta._families.log_link import LARGEST_LOG, LogLinkFamily, scaled_means
from skmeta._families.log_noise import MultiplicativeNoise
from skmeta._families.numbers import nearly_all, rescaled

# The relative variance that training starts from: however large a count, it can be off by a tenth.
_INITIAL_RELATIVE = 0.01
# The grain starts at sigmoid(this) of its limit, so that it can move either way.
_INITIAL_GRAIN_LOGIT = 2.0
# It stays above this fraction, or a count would be so many grains that rounding swamps its loss.
_LEAST_GRAIN = 1e-3


class _PoissonNoise(MultiplicativeNoise):
    has_shape = True  # both `grain` and the relative variance

    def log_losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The log loss of a Gaussian with the same two moments, as targets need not be whole."""
        variances = self._variances(outputs)
        return ((y - scaled_means(outputs)).square() / variances + variances.log()) / 2

    def matched(self, latents: Tensor, y: Tensor, weights: Tensor, n_free_rows: float) -> Any:
        family = super().matched(latents, y, weights, n_free_rows)
        grain = family.null * family.variance
        return replace(family, grain=grain, overdispersion=_INITIAL_RELATIVE / grain)

    @property
    def n_parameters(self) -> int:
        return 2

    def with_parameters(self, values: Tensor) -> Any:
        family = self.family
        # The likelihood below is exact only if a count is a whole number of grains. On sparse
        # counts it would prefer a grain that is too large, so that stays below one count.
        limit = family.count_size or 2 * family.grain
        grain = limit * (_INITIAL_GRAIN_LOGIT + 2 * values[0]).sigmoid().clamp(min=_LEAST_GRAIN)
        # What the start had in a larger grain goes into r. The mean is 1 in these units.
        initial_relative = _INITIAL_RELATIVE + min(max(family.grain - limit, 0), 1)
        relative = rescaled(initial_relative, by=values[1])
        return replace(
            family,
            grain=grain,
            relative=relative,
            variance=grain / family.null,
            overdispersion=relative / grain,
        )

    def training_losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The log loss of a negative binomial, for the target counted in grains."""
        grain = self.family.grain
        counts = y / grain
        means = scaled_means(outputs) / grain
        sizes = 1 / outputs[:, 1]
        log_coefficients = (counts + sizes).lgamma() - sizes.lgamma() - (counts + 1).lgamma()
        log_powers = counts * (sizes / means).log1p() + sizes * (means / sizes).log1p()
        # A smaller grain spreads the probability of a positive target over more counts.
        return log_powers - log_coefficients + torch.where(y > 0, grain.log(), 0)

    def _grain_range(self) -> tuple[float, float]:
        # Training explained all noise by this grain. Much of it may be relative variance instead.
        trained_grain = self.family.null * self.family.variance
        return trained_grain / 64, trained_grain * 4


@dataclass(frozen=True, eq=False)
class Poisson(LogLinkFamily):
    # r / grain, as the loss has it. None gives Poisson's own deviance.
    overdispersion: Any = None
    count_size: float = 0.0  # one count, in units of `center`, or 0 if targets are not whole

    power = 1
    takes = "no negative target"

    @staticmethod
    def allows(y: np.ndarray) -> np.ndarray:
        return y >= 0

    @property
    def noise(self) -> MultiplicativeNoise:
        return _PoissonNoise(self)

    @classmethod
    def rival(cls, training: Rows) -> Self | None:
        if training.offset is not None:  # exposures need a log link, even if there are refunds
            return cls(is_strict=False)
        return super().rival(training) if _are_whole(training.y) else None

    def scaled(self, rows: Rows) -> Self:
        family = LogLinkFamily.scaled(self, rows)
        return replace(family, count_size=1 / family.center) if _are_whole(rows.y) else family

    @property
    def _whole_variance(self) -> float:
        # `variance` is that of the grain alone. At the mean, which is 1, r adds its share.
        return self.variance * (1 + (self.overdispersion or 0))

    def losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        log_means = outputs[..., 0, :].clamp(max=LARGEST_LOG)
        means = log_means.exp()
        y = y.to(means.dtype)  # the terms below nearly cancel
        excess = means - y
        if (k := self.overdispersion) is not None:
            excess = (y + 1 / k) * ((k * means).log1p() - (k * y).log1p())
        # The integral of (mean - y) / (mean + k mean²), from y to the mean.
        return (excess - y * log_means + y.xlogy(y)) / self.null

    def gradient_hessian(self, outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        means = outputs[:, 0].clamp(max=LARGEST_LOG).exp()
        k = 0 if self.overdispersion is None else self.overdispersion
        gradients = (means - y) / (1 + k * means)
        hessians = means * (1 + k * y) / (1 + k * means) ** 2
        return gradients[:, None] / self.null, hessians / self.null


def _are_whole(y: np.ndarray) -> bool:
    return nearly_all(y == np.rint(y))
