"""What the families with a log link share: effects multiply, and the noise grows with the mean.

The network's output is the log of the target's mean, with targets in units of the training mean,
`center`. A row's offset is the log of its exposure. Learners never see it: they get the target per
exposure, and a weight. `poisson` and `gamma` add the loss, and `log_noise` has the noise.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from skmeta._data.rows import Rows
from skmeta._families.links import OutputsAsLatents
from skmeta._families.numbers import LARGEST_TARGET, Numbers
from skmeta._families.targets import NumericTargets
from skmeta._runtime.device import to_device, to_float64

LARGEST_LOG = 25.0  # so that exponentials stay finite in float32
# "auto" tries a log link only on targets that vary and are skewed at least so much. With less
# variation, as a part of the mean, the link is nearly a straight line. And effects that multiply
# leave a longer tail on the right.
_LEAST_VARIATION = 0.2
_LEAST_SKEW = 0.1


class LogLink(OutputsAsLatents):
    """The one latent is the log of the mean, so the mean is log-normal under the posterior."""

    max_steps = 50
    max_move = LARGEST_LOG  # `damped_hessian` keeps the steps short instead
    # E exp(f) = exp(mean + variance / 2). The limit keeps an unsure model from predicting wildly.
    averaging = 0.5
    max_log_shift = 1.0

    @property
    def _exponent_sign(self) -> int:
        """The loss curves as exp(latent) for Poisson's power 1, and as exp(-latent) for power 2."""
        return 3 - 2 * self.family.power

    def damped_hessian(self, gradient: Tensor, hessian: Tensor) -> Tensor:
        # Where Newton's step for one row is s, the step to its target is only log(1 + s).
        steps = (-self._exponent_sign * gradient[:, 0] / hessian).clamp(min=1e-4)
        return hessian * steps / steps.log1p()

    def expected_gradient_hessian(
        self, means: Tensor, variances: Tensor, y: Tensor
    ) -> tuple[Tensor, Tensor]:
        # E exp(±f) = exp(±(mean ± variance / 2)), so averaging only shifts the latent.
        shifted = means.add(variances[:, None], alpha=self._exponent_sign / 2)
        return self.gradient_hessian(shifted, y)

    def log_normal_moments(self, means: Tensor, variances: Tensor) -> tuple[Tensor, Tensor]:
        """The log of the mean of exp(latent), and its variance as a part of its squared mean."""
        shift = (self.averaging * variances[:, None]).clamp(max=self.max_log_shift)
        return means + shift, (2 * shift).expm1()

    def predictive(self, means: Tensor, variances: Tensor) -> Tensor:
        family = self.family
        log_means, of_posterior = self.log_normal_moments(means, variances)
        # A product of independent factors with relative variances a and b has a + b (1 + a).
        relative = family.relative + family.widening * of_posterior * (1 + family.relative)
        return torch.cat([log_means, relative], dim=1)


@dataclass(frozen=True, eq=False)
class LogLinkFamily(Numbers):
    """A target's predictive variance is ``grain * mean + r * mean**2``.

    The relative variance r is the second predictive output. It is `relative` plus a part for what
    the last layer does not yet know.
    """

    # Whether targets outside the range are refused. Otherwise a negative one is learned as 0.
    is_strict: bool = True
    null: float = 1.0  # the mean deviance of a constant, by which the losses are divided
    usual_offset: float = 0.0  # the log of the training rows' mean exposure
    grain: float = 0.0  # it would be 1 / center for exactly Poisson counts
    relative: float = 0.0
    widening: float = 1.0  # a factor on the variance of the last layer's posterior

    power: ClassVar[int]  # in training, the variance is taken to grow as the mean to this power
    takes: ClassVar[str]  # the family's range in words, for an error message

    @staticmethod
    @abstractmethod
    def allows(y: np.ndarray) -> np.ndarray:
        """Mark the targets that are in the family's range."""

    @property
    def targets(self) -> NumericTargets:
        return NumericTargets(self.cap, check_range=self._check_range if self.is_strict else None)

    @classmethod
    def rival(cls, training: Rows) -> Self | None:
        y = training.y
        is_skewed = np.mean((y - y.mean()) ** 3) > _LEAST_SKEW * y.std() ** 3
        varies = y.std() > _LEAST_VARIATION * y.mean()
        may_win = training.offset is not None or (is_skewed and varies)
        # The user did not ask for this family, so a later target must not be refused for its sake.
        return cls(is_strict=False) if may_win and cls.allows(y).all() else None

    def scaled(self, rows: Rows) -> Self:
        usual_offset = 0.0 if rows.offset is None else math.log(np.exp(rows.offset).mean())
        family = Numbers.scaled(replace(self, usual_offset=usual_offset), rows)
        family = replace(family, center=family.center or 1.0)  # all targets may be 0

        targets, weights = family.for_prior.for_training(rows)
        y = torch.tensor(targets, device="cpu")[None]
        losses_of_mean = family.losses(torch.zeros_like(y), y)
        risk = float((losses_of_mean * torch.tensor(weights, device="cpu")[None]).mean())
        return replace(family, null=max(2 * risk, 1e-6))

    def for_training(
        self, rows: Rows, *, outputs_are_offset: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        weights = self._outlier_weights(rows)
        if outputs_are_offset:
            y = (rows.y / self.center).clip(0, LARGEST_TARGET)
            return y.astype(np.float32), weights
        # For a variance of mean**power, the deviance of y at exposure e is e**(2 - power) times
        # that of y / e.
        y = (self._levels(rows) / self.center).clip(max=LARGEST_TARGET)
        weights = weights * self._exposures(rows) ** (2 - self.power)
        return y.astype(np.float32), weights.astype(np.float32)

    def doubts(self, rows: Rows) -> Iterator[tuple[np.ndarray, str]]:
        yield from super().doubts(rows)
        yield rows.y < 0, "is negative, which a log link cannot predict, so it is learned as 0"

    def best_constant(self, y: Tensor, row_weights: Tensor) -> Tensor:
        mean = y.double() @ row_weights / row_weights.sum()
        return mean.clamp(min=1e-9).log()[None]

    def offset(self, outputs: Tensor, offsets: np.ndarray | None) -> Tensor:
        if offsets is None:
            return outputs
        shifts = to_device(offsets - self.usual_offset, outputs.device)[:, None]
        return torch.cat([outputs[:, :1] + shifts, outputs[:, 1:]], dim=1)

    def decide(self, outputs: Tensor) -> Tensor:
        return self.center * scaled_means(outputs)

    def _levels(self, rows: Rows) -> np.ndarray:
        return rows.y.clip(min=0) / self._exposures(rows)

    def _exposures(self, rows: Rows) -> np.ndarray:
        """Each row's exposure, as a part of the training rows' mean exposure."""
        if rows.offset is None:
            return np.ones(len(rows.y))
        return np.exp(rows.offset - self.usual_offset)

    def _check_range(self, y: np.ndarray) -> None:
        is_allowed = self.allows(y)
        if not is_allowed.all():
            row = is_allowed.argmin()
            raise ValueError(
                f'y has {y[row]:g} in row {row}, but family="{type(self).__name__.lower()}" '
                f'takes {self.takes}. Use family="auto".'
            )


def scaled_means(outputs: Tensor) -> Tensor:
    """The predicted means (tasks, rows), in units of the family's `center`."""
    return to_float64(outputs[:, 0]).clamp(max=LARGEST_LOG).exp()
