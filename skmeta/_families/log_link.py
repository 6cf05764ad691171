"""What the families with a log link share: effects multiply, and the noise grows with the mean.

The network's output is the log of the target's mean, with targets in units of the training mean,
`center`. A row's offset is the log of its exposure. Learners never see it: they get the target per
exposure, and a weight. `poisson`, `gamma` and `tweedie` add the loss, and `log_noise` the noise.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from skmeta._data.rows import Rows
from skmeta._families.links import OutputsAsLatents, Sites
from skmeta._families.numbers import LARGEST_TARGET, Numbers, nearly_all
from skmeta._families.targets import NumericTargets
from skmeta._runtime.arrays import Array, clipped, library_of
from skmeta._runtime.device import to_device, to_float64

LARGEST_LOG = 25.0  # so that exponentials stay finite in float32
# "auto" tries a log link only on targets that vary and are skewed at least so much. With less
# variation, as a part of the mean, the link is nearly a straight line. And effects that multiply
# leave a longer tail on the right.
_LEAST_VARIATION = 0.2
_LEAST_SKEW = 0.1
_SMALL = 1e-4  # keeps the argument of a logarithm, and a step that is divided by, clear of 0


class LogLink(OutputsAsLatents):
    """The one latent is the log of the mean, so the mean is log-normal under the posterior."""

    max_steps = 50
    max_move = LARGEST_LOG  # `sites` keeps the steps short instead
    # E exp(f) = exp(mean + variance / 2). The limit keeps an unsure model from predicting wildly.
    averaging = 0.5
    max_log_shift = 1.0
    scale_in_words = "the logarithm of the target's mean"

    def first_guess(self, prior_means: Tensor, y: Tensor) -> Tensor:
        # A task's level may be orders of magnitude from the prior's. A target of 0 only says that
        # the mean is not much above one grain.
        of_zeros = prior_means.exp().clamp(max=self.family.grain + _SMALL)
        return torch.where(y[:, None] > 0, y[:, None], of_zeros).log().clamp(min=-LARGEST_LOG)

    def sites(self, latents: Tensor, y: Tensor) -> Sites:
        """Fisher's scoring, with steps up that do not overshoot their target."""
        means = latents[:, 0].clamp(-LARGEST_LOG, LARGEST_LOG).exp()
        _, expected_hessians = self.gradient_hessian(latents, means)
        scoring_steps = y / means - 1
        # Where scoring would step up by s, the target is only log(1 + s) away. A Hessian that is
        # larger by s / log(1 + s) leaves the gradient, and so the mode, as it is.
        steps_up = scoring_steps.clamp(min=_SMALL)
        damping = steps_up / steps_up.log1p()
        return Sites(latents + (scoring_steps / damping)[:, None], expected_hessians * damping)

    def predictive(self, means: Array, variances: Array, noise_factors: Any = 1.0) -> Array:
        family = self.family
        # exp(latent) has the mean exp(mean + shift), and the relative variance exp(2 shift) - 1.
        shifts = clipped(self.averaging * variances, high=self.max_log_shift)
        library = library_of(means)
        of_posterior = family.widening * library.expm1(2 * shifts)
        of_noise = family.relative * noise_factors
        # A product of independent factors with relative variances a and b has a + b (1 + a).
        relative = of_noise + of_posterior * (1 + of_noise)
        return library.concatenate([means + shifts[:, None], relative[:, None]], axis=1)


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
    grain: Any = 0.0  # it would be 1 / center for exactly Poisson counts
    relative: Any = 0.0
    widening: float = 1.0  # a factor on the variance of the last layer's posterior

    power: ClassVar[float]  # in training, the variance is taken to grow as the mean to this power
    takes: ClassVar[str]  # the family's range in words, for an error message

    @staticmethod
    @abstractmethod
    def allows(y: np.ndarray) -> np.ndarray:
        """Mark the targets that are in the family's range."""

    @property
    def link(self) -> LogLink:
        return LogLink(self)

    @property
    def targets(self) -> NumericTargets:
        return NumericTargets(self.cap, check_range=self._check_range if self.is_strict else None)

    @classmethod
    def rival(cls, training: Rows) -> Self | None:
        is_allowed = cls.allows(training.y)
        if not nearly_all(is_allowed):
            return None
        y = training.y[is_allowed]
        is_skewed = np.mean((y - y.mean()) ** 3) > _LEAST_SKEW * y.std() ** 3
        varies = y.std() > _LEAST_VARIATION * y.mean()
        may_win = training.offset is not None or (is_skewed and varies)
        # The user did not ask for this family, so a later target must not be refused for its sake.
        return cls(is_strict=False) if may_win else None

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
        if not self.follows_tasks:  # a slip, such as a refund, must not shape the prior
            weights = weights * self.allows(rows.y)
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
        yield (
            rows.y < 0,
            "is negative, but the family allows no negative target, so it is learned as 0",
        )

    def best_constant(self, y: Tensor, row_weights: Tensor) -> Tensor:
        mean = y.double() @ row_weights / row_weights.sum()
        return mean.clamp(min=1e-9).log()[None]

    def offset(self, outputs: Tensor, offsets: np.ndarray | None) -> Tensor:
        if offsets is None:
            return outputs
        shifts = to_device(offsets - self.usual_offset, outputs.device)[:, None]
        return torch.cat([outputs[:, :1] + shifts, outputs[:, 1:]], dim=1)

    def means(self, outputs: Tensor) -> Tensor:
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
                f'y has {y[row]:g} in row {row}, but family="{type(self).__name__.lower()}" takes '
                f'{self.takes}. Correct that target, or use family="auto".'
            )


def scaled_means(outputs: Tensor) -> Tensor:
    """The predicted means (tasks, rows), in units of the family's `center`."""
    return to_float64(outputs[:, 0]).clamp(max=LARGEST_LOG).exp()
