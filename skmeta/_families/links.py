"""How the last layer's Gaussian outputs, the latents, explain a task's targets.

Latents are (..., latents, rows), and targets (tasks, rows). A row's latents are independent
and share one variance. A family is its own link, unless it has a better one.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot, softplus

# sigmoid(f) is close to Phi(f sqrt(pi / 8)), whose mean over a Gaussian f is known (MacKay 1992).
PROBIT = math.pi / 8
_SPARE_ROWS = 0.3  # the extra ridge is then 11 for one row a class, and 0.05 for five


class Link(ABC):
    newton_steps: ClassVar[tuple[int, int]] = (3, 25)  # in meta-training, and at most in `adapt`
    leash: ClassVar[float] = 3.0  # how far one of the former may move a latent
    stride: ClassVar[float] = 1.0  # and the part of it that is taken
    curvature_is_exact: ClassVar[bool] = True
    # Outputs that are divided by sqrt(1 + this * variance) average over the posterior.
    averaging: float = 0.0
    most_lift: ClassVar[float | None] = None  # a log link adds that product instead, up to this

    @abstractmethod
    def losses(self, latents: Tensor, y: Tensor) -> Tensor:
        """Each row's negative log-likelihood, up to the dispersion: (..., rows)."""

    @abstractmethod
    def slopes_and_curvatures(self, latents: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The loss's gradient in the latents, and one second derivative for each row."""

    def curvatures_along(self, latents: Tensor, directions: Tensor) -> Tensor:
        """Each row's second derivative along `directions`, if one number cannot tell it."""
        raise NotImplementedError

    def cautious(self, slopes: Tensor, curvatures: Tensor) -> Tensor:
        """Curvatures under which a row's own Newton step does not go far past its target."""
        return curvatures

    def expected_losses(self, means: Tensor, variances: Tensor, y: Tensor) -> Tensor:
        """Each row's mean loss under the posterior, or nearly. Only training reads it."""
        blur = (1 + self.averaging * variances).sqrt()
        return blur * self.losses(means / blur[:, None], y)

    def expected_slopes_and_curvatures(
        self, means: Tensor, variances: Tensor, y: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Those of `expected_losses` in the means."""
        blur = (1 + self.averaging * variances).sqrt()
        slopes, curvatures = self.slopes_and_curvatures(means / blur[:, None], y)
        return slopes, curvatures / blur

    def latent_weights(self, weights: np.ndarray) -> np.ndarray:
        """From those of the network's outputs."""
        return weights

    def outputs(self, latents: Tensor) -> Tensor:
        """The network's outputs for these latents. It is linear."""
        return latents

    def predictive(self, means: Tensor, variances: Tensor) -> Tensor:
        """The predictive outputs under the posterior."""
        return self.outputs(means) / (1 + self.averaging * variances[:, None]).sqrt()

    def answer_chances(self, means: Tensor, variances: Tensor) -> Tensor | None:
        """The chance that drawn latents give each class, if it has a formula."""
        return None


class Logistic(Link):
    """Two classes. The one latent is the difference of their logits."""

    averaging = PROBIT

    def losses(self, latents: Tensor, y: Tensor) -> Tensor:
        return softplus((1 - 2 * y) * latents[..., 0, :])

    def slopes_and_curvatures(self, latents: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        chances = latents.sigmoid()
        return chances - y[:, None], chances.addcmul(chances, chances, value=-1)[:, 0]

    def latent_weights(self, weights: np.ndarray) -> np.ndarray:
        return weights[1:] - weights[:1]

    def outputs(self, latents: Tensor) -> Tensor:
        return torch.cat([torch.zeros_like(latents), latents], -2)

    def answer_chances(self, means: Tensor, variances: Tensor) -> Tensor:
        scores = means / variances.sqrt()[:, None]
        return torch.special.ndtr(torch.cat([-scores, scores], 1))


@dataclass(frozen=True)
class OneHot(Link):
    """For a blind head: ridge regression on one-hot labels. Logits are `scale` times it."""

    scale: float
    averaging: float = 0.0
    calibrates: bool = False  # whether each task corrects that scale by its own left-out rows
    newton_steps = (1, 1)

    def losses(self, latents: Tensor, y: Tensor) -> Tensor:
        return (latents - one_hot(y, latents.shape[-2]).mT).square().sum(-2) / 2

    def slopes_and_curvatures(self, latents: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return latents - one_hot(y, latents.shape[1]).mT, torch.ones_like(latents[:, 0])

    def outputs(self, latents: Tensor) -> Tensor:
        return self.scale * latents

    def latent_weights(self, weights: np.ndarray) -> np.ndarray:
        return weights[:0]


def extra_ridge(spare: Any) -> Any:
    """For so many rows of a class beyond the first."""
    return (spare + _SPARE_ROWS) ** -2


def few_shot_terms(counts: Tensor, own_counts: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """For `OneHot`: an extra ridge for each task, and a gain for each class that makes up for it.

    A regression learns from how rows vary within classes. With one row of each, there is nothing
    to learn that from, and the nearest row does better. `counts` are (..., classes).
    """
    n_classes = (counts > 0).sum(-1, keepdim=True).clamp(min=1)
    spare = (counts.sum(-1, keepdim=True) / n_classes - 1).clamp(min=0)
    extra = extra_ridge(spare)
    return extra, 1 + extra / (counts if own_counts is None else own_counts).clamp(min=1)
