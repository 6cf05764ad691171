"""A family's likelihood, in the form that the last layer's learner needs.

That learner gives each task a Gaussian posterior over a linear layer. The layer's outputs, the
*latents*, are then Gaussian too: a row's latents are independent, and share one variance. A `Link`
says how latents explain the targets, and how to average over them. Mostly the latents are the
network's outputs, but two classes need only one latent for their two logits.

Latents and their means are (tasks, latents, rows). Variances and targets are (tasks, rows).
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot, softplus

from skmeta._runtime.arrays import Array, library_of

# sigmoid(f) is close to Phi(f sqrt(pi / 8)), whose mean over a Gaussian f is known (MacKay 1992).
PROBIT = math.pi / 8
_SPARE_ROWS = 0.3  # `extra_ridge` is then 11 for one row a class, and 0.05 for five
# A site's target lies gradient / hessian away, which must stay finite where the loss is flat.
_SMALLEST_HESSIAN = 1e-6


class Sites(NamedTuple):
    """Gaussian observations of the latents, one for each row, that stand in for the targets.

    They are the working responses of iteratively reweighted least squares. A site's precision is
    its row's weight times its Hessian.
    """

    targets: Tensor  # (tasks, latents, rows)
    hessians: Tensor  # (tasks, rows)


class Link(ABC):
    """The defaults suit a loss that is convex in the latents."""

    # Meta-training solves a task by a few regressions on `sites`. Each step is cut to `step_size`
    # of its length, and moves no latent by more than `max_move`.
    training_steps: ClassVar[int] = 3
    step_size: ClassVar[float] = 1.0
    max_move: ClassVar[float] = 3.0
    # Adapting solves to the end, with a line search, in at most so many steps.
    max_steps: ClassVar[int] = 25
    # Whether the one number a row from `gradient_hessian` is the whole Hessian.
    hessian_is_exact: ClassVar[bool] = True
    # If Newton's whole step moves no latent further than this, a line search would surely take it.
    safe_move: ClassVar[float] = 0.0

    # To average over the posterior, logits are divided by sqrt(1 + averaging * variance). A log
    # link adds averaging * variance instead, up to `max_log_shift`, which is None for other links.
    averaging: float = 0.0
    max_log_shift: ClassVar[float | None] = None

    # What `on_link_scale` gives, for a report. It may name the {last_class}.
    scale_in_words: ClassVar[str] = "the target"

    @property
    def unit(self) -> float:
        """What one unit of a latent is in the user's terms."""
        return 1.0

    # Finding the posterior's mode.

    @abstractmethod
    def losses(self, latents: Tensor, y: Tensor) -> Tensor:
        """Each row's negative log-likelihood, times the noise's dispersion: (..., rows)."""

    @abstractmethod
    def gradient_hessian(self, latents: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The gradient of `losses`, shaped like `latents`, and one second derivative a row."""

    def hessian_along(self, latents: Tensor, directions: Tensor) -> Tensor:
        """Each row's second derivative along `directions`. Needed unless `hessian_is_exact`."""
        raise NotImplementedError

    def first_guess(self, prior_means: Tensor, y: Tensor) -> Tensor:
        """The latents at which to take the first `sites`."""
        return prior_means

    def sites(self, latents: Tensor, y: Tensor) -> Sites:
        """The sites whose parabolas have the losses' gradients at these latents."""
        gradients, hessians = self.gradient_hessian(latents, y)
        hessians = hessians.clamp(min=_SMALLEST_HESSIAN)
        return Sites(targets=latents - gradients / hessians[:, None], hessians=hessians)

    # Averaging over the posterior.

    def predictive(self, means: Array, variances: Array, noise_factors: Any = 1.0) -> Array:
        """The predictive outputs under the posterior.

        For numbers, `noise_factors` (tasks, rows) multiply the usual variance of the noise. The
        arguments may be numpy arrays; see `skmeta._runtime.arrays`.
        """
        return self.outputs(means) / (1 + self.averaging * variances[:, None]) ** 0.5

    def answer_probabilities(self, means: Tensor, variances: Tensor) -> Tensor | None:
        """The probability that drawn latents predict each class, or None if it has no formula."""
        return None

    # Between latents and the network's outputs.

    def outputs(self, latents: Tensor) -> Tensor:
        """The network's outputs for these latents."""
        return latents

    def output_weights(self, weights: Tensor) -> Tensor:
        """The last layer's weights (outputs, inputs) for the latents' (latents, inputs)."""
        return self.outputs(weights)

    def latent_weights(self, weights: np.ndarray) -> np.ndarray:
        """The weights (latents, ...) that stand for a last layer's `weights` (outputs, ...)."""
        return weights

    def on_link_scale(self, outputs: Tensor) -> np.ndarray:
        """One task's predictive outputs as users of linear models know them: (latents, rows)."""
        return self.unit * outputs[0, :1].numpy()


@dataclass(frozen=True)
class OutputsAsLatents(Link):
    """A link whose latents are the network's outputs, so that its loss is the family's."""

    family: Any  # the `Family` that this is a part of

    def losses(self, latents: Tensor, y: Tensor) -> Tensor:
        return self.family.losses(latents, y)

    def gradient_hessian(self, latents: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return self.family.gradient_hessian(latents, y)


class Softmax(OutputsAsLatents):
    """More than two classes, with one latent for each."""

    # The family gives the mean of the Hessian's eigenvalues, so whole steps swing to and fro.
    # Training's gradient passes through the steps, and a third would make it widen the prior.
    hessian_is_exact = False
    training_steps = 2
    step_size = 0.6
    max_steps = 60
    scale_in_words = "each class's log-odds against the mean of all classes"
    averaging = PROBIT

    def hessian_along(self, latents: Tensor, directions: Tensor) -> Tensor:
        # d' (diag(p) - p p') d is the variance of d under the probabilities p.
        probabilities = latents.softmax(dim=1)
        centred = directions - (probabilities * directions).sum(dim=1, keepdim=True)
        return (probabilities * centred.square()).sum(dim=1)

    def on_link_scale(self, outputs: Tensor) -> np.ndarray:
        return (outputs - outputs.mean(dim=1, keepdim=True))[0].numpy()


class Logistic(Link):
    """Two classes. The one latent is the second logit minus the first."""

    training_steps = 2
    averaging = PROBIT
    scale_in_words = "the log-odds of {last_class!r}"
    safe_move = 0.5  # over which the Hessian changes by a factor of exp(0.5) at most

    def losses(self, latents: Tensor, y: Tensor) -> Tensor:
        # log(1 + exp(-f)) if y is 1, and log(1 + exp(f)) if y is 0.
        return softplus((1 - 2 * y) * latents[..., 0, :])

    def gradient_hessian(self, latents: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        probabilities = latents.sigmoid()
        hessian = probabilities.addcmul(probabilities, probabilities, value=-1)  # p - p²
        return probabilities - y[:, None], hessian[:, 0]

    def answer_probabilities(self, means: Tensor, variances: Tensor) -> Tensor:
        z_scores = means / variances.sqrt()[:, None]
        return torch.special.ndtr(torch.cat([-z_scores, z_scores], dim=1))

    def outputs(self, latents: Array) -> Array:
        library = library_of(latents)
        return library.concatenate([library.zeros_like(latents), latents], axis=-2)

    def latent_weights(self, weights: np.ndarray) -> np.ndarray:
        return weights[1:] - weights[:1]

    def on_link_scale(self, outputs: Tensor) -> np.ndarray:
        return self.latent_weights(outputs[0].numpy())


@dataclass(frozen=True)
class OneHot(Link):
    """Ridge regression on one-hot labels, which a class-symmetric head uses in place of a softmax.

    It belongs to a learner and not to a family, and is saved with the learner.
    """

    scale: float  # logits are this times the regression's outputs
    averaging: float = 0.0
    calibrates: bool = False  # whether each task corrects that scale by its own left-out rows
    # If this is given, the fixed predictor is a logistic regression in place of the ridge one, and
    # each row's loss counts so many times as much in it. `scale` is then for that one's outputs.
    softmax_weight: float | None = None

    # The loss is quadratic, so one Newton step is exact.
    training_steps = 1
    max_steps = 1

    def losses(self, latents: Tensor, y: Tensor) -> Tensor:
        return (latents - one_hot(y, latents.shape[-2]).mT).square().sum(dim=-2) / 2

    def gradient_hessian(self, latents: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return latents - one_hot(y, latents.shape[1]).mT, torch.ones_like(latents[:, 0])

    def outputs(self, latents: Tensor) -> Tensor:
        return self.scale * latents

    def latent_weights(self, weights: np.ndarray) -> np.ndarray:
        """No weights at all: a prior that treats all classes alike has a mean of 0."""
        return weights[:0]


def extra_ridge(n_spare_rows: Any) -> Any:
    """The ridge that `OneHot` adds, for so many rows of a class beyond the first."""
    return (n_spare_rows + _SPARE_ROWS) ** -2


def few_shot_terms(counts: Tensor, own_counts: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """For `OneHot`: an extra ridge for each task, and a gain for each class that makes up for it.

    A regression learns from how rows vary within classes. With one row of each, there is nothing
    to learn that from, and the nearest row does better. `counts` are the rows of each class,
    (..., classes). The gains go by `own_counts` in their place, if those are given.
    """
    n_classes = (counts > 0).sum(dim=-1, keepdim=True).clamp(min=1)
    n_spare_rows = (counts.sum(dim=-1, keepdim=True) / n_classes - 1).clamp(min=0)
    ridge = extra_ridge(n_spare_rows)
    if own_counts is None:
        own_counts = counts
    return ridge, 1 + ridge / own_counts.clamp(min=1)
