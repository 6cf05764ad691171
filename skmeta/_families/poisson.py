"""Counts, and any other target that is not negative."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from skmeta._data.rows import Rows
from skmeta._families.log_link import MOST_LOG, LogLink


@dataclass(frozen=True, eq=False)
class Poisson(LogLink):
    """Only the mean and the variance are modelled, so targets need not be whole numbers."""

    power, takes, noise_has_shape = 1, "no negative target", True

    @staticmethod
    def allows(y: np.ndarray) -> np.ndarray:
        return y >= 0

    @classmethod
    def rival(cls, training: Rows) -> Self | None:
        """An exposure needs a log link, even if there are refunds."""
        return super().rival(training) if training.offset is None else cls(is_strict=False)

    def losses(self, latents: Tensor, y: Tensor) -> Tensor:
        logs = latents[..., 0, :].clamp(max=MOST_LOG)
        return (logs.exp() - y * logs + y.xlogy(y) - y) / self.null

    def slopes_and_curvatures(self, latents: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        means = latents.clamp(max=MOST_LOG).exp()
        return (means - y[:, None]) / self.null, means[:, 0] / self.null

    def expected_losses(self, means: Tensor, variances: Tensor, y: Tensor) -> Tensor:
        return self.losses(means + variances[:, None] / 2, y) + y * variances / (2 * self.null)

    def predictive_losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        variances = self._variances(outputs)
        return ((y - self._means(outputs)).square() / variances + variances.log()) / 2

    def _grain_range(self) -> tuple[float, float]:
        return self.null * self.variance / 64, self.null * self.variance * 4
