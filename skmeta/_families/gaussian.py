"""Numbers with Gaussian noise."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from skmeta._families.base import HeadRecipe, Shrinkage
from skmeta._families.costs import quantiles_by_task
from skmeta._families.numbers import Numbers
from skmeta._runtime.device import to_float64
from skmeta._runtime.hashing import owners

_TAIL, _FEWEST_TO_TRIM = 0.01, 5
_REACH = 5  # times the range without the tails
_LARGEST = 1e6  # after scaling, so that squares stay finite in float32
_CAP_IN_STDS, _CAP_IN_NOISES = 3, 6
_SMALLEST_NOISE = 1e-3  # of the targets' standard deviation
_WIDENINGS = np.geomspace(1, 16, 33)


@dataclass(frozen=True, eq=False)
class Gaussian(Numbers):
    """One output, the mean of (target - center) / scale, around which it has a `variance`.

    A target that is further than `reach` from the centre is wild, and teaches next to nothing.
    But if `follows_tasks`, a task whose targets are mostly out there is believed.
    """

    center: float = 0.0
    scale: float = 1.0
    reach: float = math.inf
    follows_tasks: bool = True
    variance: float = 1.0
    widenings: tuple[float, float] = (1.0, 1.0)  # of that, and of the last layer's own variance

    has_noise, newton_steps, chance_risk = True, (1, 1), 0.5
    temperatures = np.geomspace(1 / 8, 256, 89)
    head_recipes = (
        HeadRecipe(3.0, 10.0),  # for noisy tables, on which a freer prior learns its tasks' noise
        HeadRecipe(1.0, 3.0, 500),  # for clean curves, which need free layers and more steps
    )

    def scaled(self, encoded: np.ndarray) -> Self:
        y = np.sort(encoded)
        n_cut = math.ceil(_TAIL * len(y)) * (len(y) >= _FEWEST_TO_TRIM)
        reach = float(_REACH * (y[-1 - n_cut] - y[n_cut])) or math.inf
        y = y[np.abs(y - np.median(y)) <= reach]
        center = float(y.mean())
        scale = float(y.std()) if y[0] < y[-1] else min(abs(center), 1.0) or 1.0
        cap = _rounded(_CAP_IN_STDS * scale)
        return replace(self, center=center, scale=scale, reach=reach, cap=cap)

    @property
    def for_prior(self) -> Self:
        return replace(self, follows_tasks=False)

    def for_training(self, encoded: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        distances = np.abs(encoded - self.center)
        if self.follows_tasks and (distances > self.reach).any():
            low, usual, high = quantiles_by_task(encoded, sizes, np.array([0.25, 0.5, 0.75]))
            own_reach = np.maximum(self.reach, 2 * _REACH * np.minimum(high - usual, usual - low))
            tasks = owners(sizes)
            from_own = np.abs(encoded - usual[tasks]) / (own_reach / self.reach)[tasks]
            distances = np.minimum(distances, np.where(sizes[tasks] > 2, from_own, np.inf))
        weights = np.maximum(distances / self.reach, 1) ** -4.0
        y = ((encoded - self.center) / self.scale).clip(-_LARGEST, _LARGEST)
        return y.astype(np.float32), weights.astype(np.float32)

    def losses(self, latents: Tensor, y: Tensor) -> Tensor:
        return (latents[..., 0, :] - y).square() / 2

    def slopes_and_curvatures(self, latents: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return latents - y[:, None], torch.ones_like(latents[:, 0])

    def expected_losses(self, means: Tensor, variances: Tensor, y: Tensor, noise: Tensor) -> Tensor:
        return self.losses(means, y) + variances / 2

    @property
    def dispersion(self) -> float:
        return self.variance

    def refit(self, mean_loss: float) -> Self:
        # Half a step of EM, since one minibatch's loss is noisy.
        wanted = max(2 * mean_loss, _SMALLEST_NOISE**2)
        return replace(self, variance=math.sqrt(self.variance * wanted))

    def trained(self) -> Self:
        # A cap far above the usual error would only loosen the certificates.
        cap = _rounded(_CAP_IN_NOISES * self.variance**0.5 * self.scale)
        return replace(self, cap=min(self.cap, cap))

    def decide(self, outputs: Tensor) -> Tensor:
        return self.center + self.scale * to_float64(outputs[:, 0])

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
        squares, noises = 2 * self.losses(outputs, y), torch.tensor(self.variance * _WIDENINGS)
        totals = (noises[:, None] + widening * variances for widening in _WIDENINGS.tolist())
        losses = torch.stack([((squares / t + t.log()) * weights).sum(1) for t in totals], 1)
        best = _WIDENINGS[list(divmod(int(losses.argmin()), len(_WIDENINGS)))]
        return replace(self, widenings=tuple(np.maximum(self.widenings, best).tolist()))

    def best_constant(self, y: Tensor, row_weights: Tensor) -> Tensor:
        return (y.double() @ row_weights / row_weights.sum())[None]

    def shrinkage(self, outputs: Tensor, constant: Tensor, y: Tensor, weights: Tensor) -> Shrinkage:
        of_mean = super().shrinkage(outputs[:, :1], constant, y, weights)
        squares = 2 * self.losses(of_mean(outputs[:, :1]), y) / outputs[:, 1].square()
        widening = ((squares * weights).sum() / weights.sum()).sqrt().clamp(min=_SMALLEST_NOISE)
        return Shrinkage(np.append(of_mean.slopes, widening.item()), np.append(of_mean.offsets, 0))

    def exported(self, temperature: float, shrinkage: Shrinkage | None) -> tuple[float, np.ndarray]:
        divisor, offsets = super().exported(1.0, shrinkage)
        offset = np.zeros(1) if offsets is None else offsets[:1]
        return divisor / self.scale, self.center + self.scale * offset


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
