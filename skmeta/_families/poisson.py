"""Counts, and any other target that is not negative: ``family="poisson"``.

The loss is half the Poisson deviance. Only the mean and the variance are modelled, so targets need
not be whole numbers. The rest is in `log_link` and `log_noise`, and so are two fields that appear
here. `null` is the mean deviance of a constant answer, which scales the loss. `grain` is the a in a
target's variance, a * mean + r * mean**2, and r is the relative variance.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from skmeta._data.rows import Rows
from skmeta._families.log_link import LARGEST_LOG, LogLink, LogLinkFamily, scaled_means
from skmeta._families.log_noise import MultiplicativeNoise


class _PoissonLink(LogLink):
    def expected_losses(self, means: Tensor, variances: Tensor, y: Tensor) -> Tensor:
        # Shifting by variance / 2 averages exp(f). The last term undoes the shift in -y f.
        shifted = means + variances[:, None] / 2
        return self.losses(shifted, y) + y * variances / (2 * self.family.null)


class _PoissonNoise(MultiplicativeNoise):
    has_shape = True  # both `grain` and the relative variance

    def log_losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The log loss of a Gaussian with the same two moments, as targets need not be whole."""
        variances = self._variances(outputs)
        return ((y - scaled_means(outputs)).square() / variances + variances.log()) / 2

    def _grain_range(self) -> tuple[float, float]:
        # Training explained all noise by this grain. Much of it may be relative variance instead.
        trained_grain = self.family.null * self.family.variance
        return trained_grain / 64, trained_grain * 4


@dataclass(frozen=True, eq=False)
class Poisson(LogLinkFamily):
    power = 1
    takes = "no negative target"

    @staticmethod
    def allows(y: np.ndarray) -> np.ndarray:
        return y >= 0

    @property
    def link(self) -> LogLink:
        return _PoissonLink(self)

    @property
    def noise(self) -> MultiplicativeNoise:
        return _PoissonNoise(self)

    @classmethod
    def rival(cls, training: Rows) -> Self | None:
        if training.offset is not None:  # exposures need a log link, even if there are refunds
            return cls(is_strict=False)
        return super().rival(training)

    def losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        # mean - y log(mean) + y log(y) - y
        log_means = outputs[..., 0, :].clamp(max=LARGEST_LOG)
        return (log_means.exp() - y * log_means + y.xlogy(y) - y) / self.null

    def gradient_hessian(self, outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        means = outputs.clamp(max=LARGEST_LOG).exp()
        return (means - y[:, None]) / self.null, means[:, 0] / self.null
