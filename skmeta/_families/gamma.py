"""Positive amounts, whose noise grows in proportion to their level: ``family="gamma"``.

The loss is half the gamma deviance. It is divided by `null`, the mean deviance of a constant
answer. The rest is in `log_link` and `log_noise`.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from skmeta._families.log_link import LARGEST_LOG, LogLinkFamily
from skmeta._families.log_noise import MultiplicativeNoise

_TINY = 1e-12  # stands for a target of 0 in log(y), which only adds a constant to the loss


class _GammaNoise(MultiplicativeNoise):
    is_positive = True

    def with_parameters(self, values: Tensor) -> Any:
        family = super().with_parameters(values)
        return replace(family, relative=family.null * family.variance)

    def log_losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The log loss of a gamma distribution, whose shape is 1 / relative variance."""
        shapes = 1 / outputs[:, 1]
        half_deviances = self.family.null * self.family.losses(outputs, y)
        return shapes * (half_deviances + 1 - shapes.log()) + shapes.lgamma()


@dataclass(frozen=True, eq=False)
class Gamma(LogLinkFamily):
    power = 2
    takes = "only positive targets"

    @staticmethod
    def allows(y: np.ndarray) -> np.ndarray:
        return y > 0

    @property
    def noise(self) -> MultiplicativeNoise:
        return _GammaNoise(self)

    def losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        # y / mean + log(mean) - log(y) - 1
        log_means = outputs[..., 0, :].clamp(min=-LARGEST_LOG)
        return (y * (-log_means).exp() + log_means - y.clamp(min=_TINY).log() - 1) / self.null

    def gradient_hessian(self, outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        ratios = y[:, None] * (-outputs).clamp(max=LARGEST_LOG).exp()  # y / mean
        return (1 - ratios) / self.null, ratios[:, 0] / self.null
