"""Proportions from 0 to 1, both ends included: ``family="beta"``.

The network's output is the logit of the mean, and the loss is half the binomial deviance, as in
fractional regression (Papke and Wooldridge 1996). Unlike the beta density, that is finite at 0 and
at 1. A target's variance is ``share * mean * (1 - mean)``. The *share*, of the largest variance
that a proportion can have, is the second predictive output. Intervals are those of the beta
distribution with that mean and variance.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from scipy.special import betaincinv
from torch import Tensor, nn
from torch.nn.functional import softplus

from skmeta._data.rows import Rows
from skmeta._families.links import PROBIT, Link, OutputsAsLatents
from skmeta._families.noise import Rescaling, Shrinkage
from skmeta._families.numbers import Numbers, NumericNoise, nearly_all
from skmeta._families.targets import NumericTargets
from skmeta._runtime.arrays import Array, library_of
from skmeta._runtime.device import to_float64

# A mean stays this far from the ends, and so does a share, as the beta distribution needs.
_MARGIN = 1e-6
# An interval that ends this near to 0 or 1, in standard deviations, includes it. A beta quantile
# never quite gets there, however many targets lie on the end.
_NEAR_AN_END = 0.05
# The square root of the share's odds at a temperature of 1, in the middle of the `temperatures`.
_USUAL_NOISE = 1 / 16


class _LogitLink(OutputsAsLatents):
    """The one latent is the logit of the mean."""

    averaging = PROBIT
    scale_in_words = "the log-odds of the proportion"

    def first_guess(self, prior_means: Tensor, y: Tensor) -> Tensor:
        # A fifth of the way from the target to the prior's mean, which keeps it off the ends.
        return (0.8 * y[:, None] + 0.2 * prior_means.sigmoid()).logit(eps=_MARGIN)

    def predictive(self, means: Array, variances: Array, noise_factors: Any = 1.0) -> Array:
        logits = super().predictive(means, variances)[:, 0]
        library = library_of(means)
        proportions = (1 + library.tanh(logits / 2)) / 2  # the sigmoid
        # For a small variance v of the latent, the mean has the variance v (p (1 - p))², which is
        # the share v p (1 - p). Such shares add to the noise's as odds, and so stay below 1.
        of_posterior = variances * proportions * (1 - proportions)
        odds = self.family.null * self.family.variance * noise_factors + of_posterior
        return library.stack([logits, odds / (1 + odds)], axis=1)


class _BetaNoise(NumericNoise):
    domain = (0.0, 1.0)

    def _moments(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The predicted means and shares, (tasks, rows), strictly between 0 and 1."""
        means = self.family.means(outputs).clamp(_MARGIN, 1 - _MARGIN)
        return means, outputs[:, 1].clamp(_MARGIN, 1 - _MARGIN)

    def stds(self, outputs: Tensor) -> Tensor:
        means, shares = self._moments(outputs)
        return (shares * means * (1 - means)).sqrt()

    def _quantiles(self, outputs: Tensor, levels: np.ndarray) -> np.ndarray:
        means, shares = (part[0].numpy()[:, None] for part in self._moments(outputs))
        precisions = 1 / shares - 1
        quantiles = betaincinv(means * precisions, (1 - means) * precisions, levels)
        nearest_ends = quantiles.round()
        stds = self.stds(outputs)[0].numpy()[:, None]
        is_near = np.abs(quantiles - nearest_ends) < _NEAR_AN_END * stds
        return np.where(is_near, nearest_ends, quantiles)

    def log_losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The extended quasi-likelihood (Nelder and Pregibon 1987), finite at both ends."""
        _, shares = self._moments(outputs)
        half_deviances = self.family.null * self.family.losses(outputs, y)
        return half_deviances / shares + shares.log() / 2

    def tempered(self, outputs: Tensor, temperature: float | Tensor) -> Tensor:
        odds = torch.ones_like(outputs) * (_USUAL_NOISE * temperature) ** 2
        return torch.cat([outputs, odds / (1 + odds)], dim=1)

    def shrinkage(self, outputs: Tensor, constant: Tensor, y: Tensor, weights: Tensor) -> Shrinkage:
        """Shrink the logit, and then scale the share so that it matches the errors."""
        of_mean = self._shrinkage_of_mean(outputs, constant, y, weights)
        deviances = 2 * self.family.null * self.family.losses(of_mean(outputs[:, :1]), y)
        factor = ((deviances / outputs[:, 1] * weights).sum() / weights.sum()).item()
        return Shrinkage(np.append(of_mean.slopes, factor), np.append(of_mean.offsets, 0))

    def exported(self, temperature: float, shrinkage: Shrinkage | None) -> Rescaling:
        divisor, offsets = self._rescaling_of_mean(shrinkage)
        return Rescaling(divisor, offsets, nn.Sequential(nn.Sigmoid(), self._clipping()))


@dataclass(frozen=True, eq=False)
class Beta(Numbers):
    # Whether targets outside [0, 1] are refused. Otherwise one is learned as the nearer end.
    is_strict: bool = True
    null: float = 1.0  # the mean deviance of a constant, by which the losses are divided

    @property
    def link(self) -> Link:
        return _LogitLink(self)

    @property
    def noise(self) -> NumericNoise:
        return _BetaNoise(self)

    @property
    def targets(self) -> NumericTargets:
        return NumericTargets(self.cap, check_range=_check_range if self.is_strict else None)

    @classmethod
    def rival(cls, training: Rows) -> Self | None:
        may_win = training.offset is None and nearly_all(_is_proportion(training.y))
        return cls(is_strict=False) if may_win else None

    def scaled(self, rows: Rows) -> Self:
        family = Numbers.scaled(self, rows)
        y = torch.tensor(self._levels(rows), device="cpu")[None]
        constant = y.mean().logit(eps=_MARGIN).expand(1, 1, y.shape[1])
        return replace(family, null=max(2 * family.losses(constant, y).mean().item(), _MARGIN))

    def _levels(self, rows: Rows) -> np.ndarray:
        return rows.y.clip(0, 1)

    def for_training(
        self, rows: Rows, *, outputs_are_offset: bool = False
    ) -> tuple[np.ndarray, None]:
        return self._levels(rows).astype(np.float32), None

    def doubts(self, rows: Rows) -> Iterator[tuple[np.ndarray, str]]:
        yield from self._doubts_of_range(rows)
        yield (
            ~_is_proportion(rows.y),
            "is not between 0 and 1, so it is learned as 0 or 1, whichever is nearer",
        )

    def losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        # The cross-entropy, less its lowest value, which is the entropy of y.
        logits = outputs[..., 0, :]
        y = y.to(logits.dtype)  # the terms below nearly cancel
        entropies = torch.special.entr(y) + torch.special.entr(1 - y)
        return (softplus(logits) - y * logits - entropies) / self.null

    def gradient_hessian(self, outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        means = outputs.sigmoid()
        return (means - y[:, None]) / self.null, (means * (1 - means))[:, 0] / self.null

    def best_constant(self, y: Tensor, row_weights: Tensor) -> Tensor:
        return (y.double() @ row_weights / row_weights.sum()).logit(eps=_MARGIN)[None]

    def means(self, outputs: Tensor) -> Tensor:
        return to_float64(outputs[:, 0]).sigmoid()


def _is_proportion(y: np.ndarray) -> np.ndarray:
    return (y >= 0) & (y <= 1)


def _check_range(y: np.ndarray) -> None:
    is_allowed = _is_proportion(y)
    if not is_allowed.all():
        row = is_allowed.argmin()
        raise ValueError(
            f'y has {y[row]:g} in row {row}, but family="beta" takes only targets from 0 to 1. '
            'Divide percentages by 100, or use family="auto".'
        )
