"""Positive amounts, whose noise grows in proportion to their level."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from skmeta._families.log_link import MOST_LOG, LogLink

_SMALLEST = 1e-12  # stands for a 0 where the logarithm is only a constant


@dataclass(frozen=True, eq=False)
class Gamma(LogLink):
    power, takes = 2, "only positive targets"

    @staticmethod
    def allows(y: np.ndarray) -> np.ndarray:
        return y > 0

    def losses(self, latents: Tensor, y: Tensor) -> Tensor:
        logs = latents[..., 0, :].clamp(min=-MOST_LOG)
        return (y * (-logs).exp() + logs - y.clamp(min=_SMALLEST).log() - 1) / self.null

    def slopes_and_curvatures(self, latents: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        ratios = y[:, None] * (-latents).clamp(max=MOST_LOG).exp()
        return (1 - ratios) / self.null, ratios[:, 0] / self.null

    def expected_losses(self, means: Tensor, variances: Tensor, y: Tensor) -> Tensor:
        return self.losses(means - variances[:, None] / 2, y) + variances / (2 * self.null)

    def predictive_losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        shapes, half_deviances = 1 / outputs[:, 1], self.null * self.losses(outputs, y)
        return shapes * (half_deviances + 1 - shapes.log()) + shapes.lgamma()
