"""What the families with a log link share.

The output is the log of the mean, as a part of the training tasks' mean. The predictive outputs add
a relative variance r, and a target's variance is ``grain * mean + r * mean**2``. A row's offset is
the log of its exposure. Learners never see it: they get the target per exposure, and a weight.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import gammaincinv
from torch import Tensor

from skmeta._data.rows import Rows
from skmeta._families.base import Shrinkage
from skmeta._families.numbers import LARGEST, Numbers
from skmeta._runtime.device import to_device, to_float64

MOST_LOG = 25.0  # so that exponentials stay finite in float32
_LEAST_VARIATION = 0.2  # of the mean. With less, a log link is nearly a straight line
_LEAST_SKEW = 0.1  # effects that multiply leave a longer tail on the right
_RELATIVE_VARIANCES = np.geomspace(1e-4, 100, 49)
_LOWEST, _HIGHEST = np.array([[1e-4, 1], [100, 4]])  # of the relative variance, and the widening
_PER_TEMPERATURE = 1 / 16  # the relative deviation at a temperature of 1


@dataclass(frozen=True, eq=False)
class LogLink(Numbers):
    """`null` is a constant's deviance. Unless `is_strict`, a negative target counts as 0."""

    is_strict: bool = True
    null: float = 1.0
    usual_offset: float = 0.0
    grain: float = 0.0  # 1 / center for Poisson's own noise
    relative: float = 0.0
    widening: float = 1.0  # of the last layer's own variance

    newton_steps, averaging, most_lift, lowest = (3, 50), 0.5, 1.0, 0.0
    leash = MOST_LOG
    power: ClassVar[int]  # of the mean, that the variance is proportional to in training
    takes: ClassVar[str]

    @staticmethod
    @abstractmethod
    def allows(y: np.ndarray) -> np.ndarray:
        """Marks the targets that are in the family's range."""

    @classmethod
    def rival(cls, training: Rows) -> Self | None:
        y, std = training.y, training.y.std()
        is_skewed = np.mean((y - y.mean()) ** 3) > _LEAST_SKEW * std**3
        is_worth_it = training.offset is not None or (
            is_skewed and std > _LEAST_VARIATION * y.mean()
        )
        return cls(is_strict=False) if is_worth_it and cls.allows(y).all() else None

    def encode(
        self, values: np.ndarray, rows: np.ndarray, *, certifying: bool = False
    ) -> np.ndarray:
        if self.is_strict and not (allowed := self.allows(values)).all():
            raise ValueError(
                f'y has {values[allowed.argmin()]:g} in row {allowed.argmin()}, but family="'
                f'{type(self).__name__.lower()}" takes {self.takes}. Use family="auto".'
            )
        return values

    def _exposures(self, rows: Rows) -> np.ndarray:
        """As parts of the usual one."""
        if rows.offset is None:
            return np.ones(len(rows.y))
        return np.exp(rows.offset - self.usual_offset)

    def levels(self, rows: Rows) -> np.ndarray:
        return rows.y.clip(min=0) / self._exposures(rows)

    def scaled(self, rows: Rows) -> Self:
        usual = 0.0 if rows.offset is None else math.log(np.exp(rows.offset).mean())
        new = Numbers.scaled(replace(self, usual_offset=usual), rows)
        new = replace(new, center=new.center or 1.0)
        y, weights = (
            torch.tensor(each, device="cpu")[None] for each in new.for_prior.for_training(rows)
        )
        risk = float((new.losses(torch.zeros_like(y), y) * weights).mean())
        return replace(new, null=max(2 * risk, 1e-6))

    def for_scoring(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        return (rows.y / self.center).clip(0, LARGEST).astype(np.float32), self.trust(rows)

    def for_training(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        y = (self.levels(rows) / self.center).clip(max=LARGEST)
        weights = self.trust(rows) * self._exposures(rows) ** (2 - self.power)
        return y.astype(np.float32), weights.astype(np.float32)

    def doubts(self, rows: Rows) -> Iterator[tuple[np.ndarray, str]]:
        yield from super().doubts(rows)
        yield rows.y < 0, "is negative, which a log link cannot predict, so it is learned as 0"

    @property
    def _rise(self) -> int:
        """The loss bends as exp(latent) for counts, and as exp(-latent) for amounts."""
        return 3 - 2 * self.power

    def cautious(self, slopes: Tensor, curvatures: Tensor) -> Tensor:
        steps = (-self._rise * slopes[:, 0] / curvatures).clamp(min=1e-4)
        return curvatures * steps / steps.log1p()

    def expected_slopes_and_curvatures(
        self, means: Tensor, variances: Tensor, y: Tensor
    ) -> tuple[Tensor, Tensor]:
        return self.slopes_and_curvatures(means.add(variances[:, None], alpha=self._rise / 2), y)

    def left_out_noise_losses(
        self, moments: Callable[[], tuple[Tensor, Tensor]], y: Tensor, weights: Tensor
    ) -> Tensor:
        """Pearson's, with each row left out of its task's posterior.

        The deviance understates rare large targets, which would then be taken for their task's
        level.
        """
        latents, variances = moments()
        slopes, curvatures = self.slopes_and_curvatures(latents, y)
        variances = variances / (1 - weights * curvatures * variances).clamp(min=1e-3)
        logs = latents + (variances * weights)[:, None] * slopes
        return self.noise_losses(logs, variances, y, weights)

    def noise_losses(
        self, latents: Tensor, variances: Tensor, y: Tensor, weights: Tensor
    ) -> Tensor:
        logs, relative = torch.cat(self._log_normal(latents, variances), 1).unbind(1)
        means = logs.clamp(-MOST_LOG, MOST_LOG).exp()
        noise = self.null * means**self.power
        return (y - means).square() / (noise + weights * relative * means.square()) / 2

    def offset(self, outputs: Tensor, offsets: np.ndarray | None) -> Tensor:
        if offsets is None:
            return outputs
        shifts = to_device(offsets - self.usual_offset, outputs.device)[:, None]
        return torch.cat([outputs[:, :1] + shifts, outputs[:, 1:]], 1)

    def _means(self, outputs: Tensor) -> Tensor:
        return to_float64(outputs[:, 0]).clamp(max=MOST_LOG).exp()

    def _variances(self, outputs: Tensor) -> Tensor:
        means = self._means(outputs)
        return (self.grain + outputs[:, 1] * means) * means + 1e-300

    def decide(self, outputs: Tensor) -> Tensor:
        return self.center * self._means(outputs)

    def stds(self, outputs: Tensor) -> Tensor:
        return self.center * self._variances(outputs).sqrt()

    def intervals(self, outputs: Tensor, level: float) -> np.ndarray:
        """Those of a gamma distribution, which start at 0 if that is a likely target."""
        means, variances = self._means(outputs)[0].numpy(), self._variances(outputs)[0].numpy()
        shapes, tail = (means**2 / variances).clip(min=1e-9), (1 - level) / 2
        ends = gammaincinv(shapes[:, None], [tail, 1 - tail]) * (means / shapes)[:, None]
        if self.grain:  # by the chance of 0 under a negative binomial
            relative = outputs[0, 1].numpy() + 1e-9
            ends[:, 0] *= np.log1p(relative * means / self.grain) / relative > -math.log(tail)
        return self.center * ends

    def tempered(self, outputs: Tensor, temperature: float | Tensor) -> Tensor:
        relative = torch.ones_like(outputs) * (_PER_TEMPERATURE * temperature) ** 2
        return torch.cat([outputs, relative], 1)

    def _log_normal(self, means: Tensor, variances: Tensor) -> tuple[Tensor, Tensor]:
        """The log of its mean, and its relative variance."""
        lift = (self.averaging * variances[:, None]).clamp(max=self.most_lift)
        return means + lift, (2 * lift).expm1()

    def predictive(self, means: Tensor, variances: Tensor) -> Tensor:
        logs, of_level = self._log_normal(means, variances)
        return torch.cat([logs, self.relative + self.widening * of_level * (1 + self.relative)], 1)

    def _risk(self, outputs: Tensor, y: Tensor, weights: Tensor) -> Tensor:
        return (self.predictive_losses(outputs, y) * weights).sum(1)

    def _grain_range(self) -> tuple[float, float]:
        return 0.0, 0.0

    def widened(self, outputs: Tensor, y: Tensor, weights: Tensor) -> Self:
        of_level = (outputs[:, 1:] - self.relative).clamp(min=0) / (1 + self.relative)
        least, most = self._grain_range()

        def at(point: np.ndarray) -> Any:
            """The unit cube spans the logarithms of the three settings."""
            relative, widening = _LOWEST * (_HIGHEST / _LOWEST) ** point[:2]
            grain = least ** (1 - point[2]) * most ** point[2]
            return replace(
                self, grain=float(grain), relative=float(relative), widening=float(widening)
            )

        def risk(point: np.ndarray) -> float:
            new = at(point)
            totals = new.relative + of_level * (new.widening / self.widening * (1 + new.relative))
            return new._risk(torch.cat([outputs[:, :1], totals], 1), y, weights).item()

        grid = product(np.linspace(0.1, 0.9, 7), [0.3], np.linspace(0.1, 0.9, 5))
        start = min(map(np.array, grid), key=risk)
        return at(
            minimize(
                risk,
                start,
                method="L-BFGS-B",
                bounds=[(0, 1)] * 3,
                options={"eps": 1e-4, "maxiter": 15},
            ).x
        )

    def best_constant(self, y: Tensor, row_weights: Tensor) -> Tensor:
        return (y.double() @ row_weights / row_weights.sum()).clamp(min=1e-9).log()[None]

    def shrinkage(self, outputs: Tensor, constant: Tensor, y: Tensor, weights: Tensor) -> Shrinkage:
        of_mean = super().shrinkage(outputs[:, :1], constant, y, weights)
        factors = torch.tensor(_RELATIVE_VARIANCES / outputs[:, 1].mean().item(), device="cpu")[
            :, None, None
        ]
        logs = of_mean(outputs[:, :1]).expand(len(factors), -1, -1)
        best = self._risk(torch.cat([logs, factors * outputs[:, 1:]], 1), y, weights).argmin()
        slopes = np.append(of_mean.slopes, factors[best].item())
        return Shrinkage(slopes, np.append(of_mean.offsets, 0))

    def exported(self, temperature: float, shrinkage: Shrinkage | None) -> tuple[float, np.ndarray]:
        divisor, offsets = super().exported(1.0, shrinkage)
        return divisor, math.log(self.center) + (np.zeros(1) if offsets is None else offsets[:1])
