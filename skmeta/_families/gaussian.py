"""Numbers with Gaussian noise."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from skmeta._data.rows import Rows
from skmeta._families.base import Shrinkage
from skmeta._families.numbers import LARGEST, SMALLEST_NOISE, Numbers
from skmeta._runtime.device import to_float64

_WIDENINGS = np.geomspace(1, 16, 33)


@dataclass(frozen=True, eq=False)
class Gaussian(Numbers):
    """One output, the mean of (target - center) / scale, around which it has the `variance`."""

    widenings: tuple[float, float] = (1.0, 1.0)  # of that, and of the last layer's own variance

    newton_steps = (1, 1)

    @classmethod
    def rival(cls, training: Rows) -> Self | None:
        return cls() if training.offset is None else None

    def for_training(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        y = ((rows.y - self.center) / self.scale).clip(-LARGEST, LARGEST)
        return y.astype(np.float32), self.trust(rows)

    def losses(self, latents: Tensor, y: Tensor) -> Tensor:
        return (latents[..., 0, :] - y).square() / 2

    def slopes_and_curvatures(self, latents: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return latents - y[:, None], torch.ones_like(latents[:, 0])

    def expected_losses(self, means: Tensor, variances: Tensor, y: Tensor) -> Tensor:
        return self.losses(means, y) + variances / 2

    def noise_losses(
        self, latents: Tensor, variances: Tensor, y: Tensor, weights: Tensor
    ) -> Tensor:
        return self.losses(latents, y) / (1 + weights * variances)

    def decide(self, outputs: Tensor) -> Tensor:
        return self.center + self.scale * to_float64(outputs[:, 0])

    @property
    def link_unit(self) -> float:
        return self.scale

    def stds(self, outputs: Tensor) -> Tensor:
        return self.scale * outputs[:, 1]

    def tempered(self, outputs: Tensor, temperature: float | Tensor) -> Tensor:
        return torch.cat([outputs, torch.ones_like(outputs) * temperature * self.variance**0.5], 1)

    def predictive(self, means: Tensor, variances: Tensor) -> Tensor:
        stds = (self.widenings[0] * self.variance + self.widenings[1] * variances).sqrt()
        return torch.cat([means, stds[:, None]], 1)

    def predictive_losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self.losses(outputs, y) / outputs[:, 1].square() + outputs[:, 1].log()

    def widened(self, outputs: Tensor, y: Tensor, weights: Tensor) -> Self:
        of_noise, of_layer = self.widenings
        variances = (outputs[:, 1].square() - of_noise * self.variance).clamp(min=0) / of_layer
        squares, noises = (
            2 * self.losses(outputs, y),
            torch.tensor(self.variance * _WIDENINGS, device="cpu"),
        )
        totals = (noises[:, None] + widening * variances for widening in _WIDENINGS.tolist())
        losses = torch.stack([((squares / t + t.log()) * weights).sum(1) for t in totals], 1)
        best = _WIDENINGS[list(divmod(int(losses.argmin()), len(_WIDENINGS)))]
        return replace(self, widenings=tuple(np.maximum(self.widenings, best).tolist()))

    def best_constant(self, y: Tensor, row_weights: Tensor) -> Tensor:
        return (y.double() @ row_weights / row_weights.sum())[None]

    def shrinkage(self, outputs: Tensor, constant: Tensor, y: Tensor, weights: Tensor) -> Shrinkage:
        of_mean = super().shrinkage(outputs[:, :1], constant, y, weights)
        squares = 2 * self.losses(of_mean(outputs[:, :1]), y) / outputs[:, 1].square()
        widening = ((squares * weights).sum() / weights.sum()).sqrt().clamp(min=SMALLEST_NOISE)
        return Shrinkage(np.append(of_mean.slopes, widening.item()), np.append(of_mean.offsets, 0))

    def exported(self, temperature: float, shrinkage: Shrinkage | None) -> tuple[float, np.ndarray]:
        divisor, offsets = super().exported(1.0, shrinkage)
        offset = np.zeros(1) if offsets is None else offsets[:1]
        return divisor / self.scale, self.center + self.scale * offset
