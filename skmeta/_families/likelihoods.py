"""Likelihoods: what a network's outputs mean, and what training minimises.

Outputs are (tasks, outputs, rows). Targets and row weights are (tasks, rows). A fixed predictor
gives predictive outputs, which also tell its confidence: calibrated logits, or a mean and a spread.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from skmeta._runtime.device import to_device, to_float64

_SLOPES = np.linspace(1, 0, 21)
_SMALLEST_NOISE = 1e-3  # of the targets' spread


@dataclass(frozen=True, eq=False)
class Shrinkage:
    """Each of the prior's own predictive outputs is multiplied by a slope, and gets an offset."""

    slopes: np.ndarray
    offsets: np.ndarray

    def __call__(self, outputs: Tensor) -> Tensor:
        slopes, offsets = to_device(
            np.stack([self.slopes, self.offsets])[..., None], outputs.device
        )
        return slopes * outputs + offsets


class Likelihood(ABC):
    has_noise: ClassVar[bool] = False  # whose size must be learned, as it is part of every answer
    # A few lucky query rows must not sharpen predictions.
    temperatures: ClassVar[np.ndarray] = np.geomspace(1, 8, 22)

    @property
    def dispersion(self) -> float:
        """What `losses` must be divided by to be in nats."""
        return 1.0

    def refit(self, mean_loss: float) -> Self:
        """With the dispersion moved towards the one that explains this mean of `losses`."""
        return self

    @property
    @abstractmethod
    def n_outputs(self) -> int:
        """How many numbers the network gives for a row."""

    def accepts(self, n_outputs: int) -> bool:
        """Whether a module with so many outputs will do."""
        return n_outputs == self.n_outputs

    @property
    @abstractmethod
    def outputs_in_words(self) -> str:
        """What those numbers are, for the message that refuses a module."""

    @property
    @abstractmethod
    def chance_risk(self) -> float:
        """The risk of guessing. It sets the scale of the optimiser's steps."""

    @abstractmethod
    def losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Each row's negative log-likelihood, up to the dispersion."""

    def predictive_losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Each row's log loss under predictive outputs."""
        return self.losses(outputs, y)

    @abstractmethod
    def decide(self, outputs: Tensor) -> Tensor:
        """Each row's prediction, encoded like the targets."""

    @abstractmethod
    def tempered(self, outputs: Tensor, temperature: float | Tensor) -> Tensor:
        """A network's outputs as predictive ones, the less confident the higher the temperature."""

    @abstractmethod
    def best_constant(self, y: Tensor, row_weights: Tensor) -> Tensor:
        """The outputs with the lowest risk on these targets, among those that ignore the row."""

    def shrinkage(self, outputs: Tensor, constant: Tensor, y: Tensor, weights: Tensor) -> Shrinkage:
        """The blend of predictive `outputs` with a `constant` that suits these targets best."""
        blends = (slope * outputs + (1 - slope) * constant[:, None] for slope in _SLOPES.tolist())
        slope = _SLOPES[np.argmin([(self.losses(b, y) * weights).sum().item() for b in blends])]
        return Shrinkage(np.full(len(constant), slope), (1 - slope) * constant.numpy())

    def exported(
        self, temperature: float, shrinkage: Shrinkage | None
    ) -> tuple[float, np.ndarray | None]:
        """What an exported network divides its outputs by, and then adds to them."""
        if shrinkage is None:
            return temperature, None
        slope = float(shrinkage.slopes[0])
        return temperature / slope if slope else math.inf, shrinkage.offsets

    def risks_and_slopes(
        self, outputs: Tensor, y: Tensor, row_weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each task's weighted sum of losses, and its gradient in the outputs."""
        with torch.enable_grad():
            outputs = outputs.detach().requires_grad_()
            risks = (self.losses(outputs, y) * row_weights).sum(1)
            return risks.detach(), torch.autograd.grad(risks.sum(), outputs)[0]


@dataclass(frozen=True)
class Categorical(Likelihood):
    """One logit per class, and the cross-entropy."""

    n_classes: int

    @property
    def n_outputs(self) -> int:
        return self.n_classes

    @property
    def outputs_in_words(self) -> str:
        return f"one logit for each of the {self.n_classes} classes"

    @property
    def chance_risk(self) -> float:
        return math.log(self.n_classes)

    def losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        return torch.nn.functional.cross_entropy(outputs, y, reduction="none")

    def decide(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(1)

    def tempered(self, outputs: Tensor, temperature: float | Tensor) -> Tensor:
        return outputs / temperature

    def best_constant(self, y: Tensor, row_weights: Tensor) -> Tensor:
        totals = torch.bincount(y, row_weights, self.n_classes)
        return (totals + row_weights.mean() / 2).log()  # half a row keeps every class possible

    def risks_and_slopes(
        self, outputs: Tensor, y: Tensor, row_weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        # Written out: on small tasks, autograd's upkeep would be most of the work.
        logs, labels, weights = outputs.log_softmax(1), y[:, None], row_weights[:, None]
        risks = logs.gather(1, labels).mul_(weights).sum((1, 2)).neg_()
        return risks, logs.exp_().mul_(weights).scatter_add_(1, labels, -weights)


@dataclass(frozen=True)
class OpenCategorical(Categorical):
    """The same for a task's own classes, of which `n_classes` is only the usual most."""

    def accepts(self, n_outputs: int) -> bool:
        return True  # the module's last layer is replaced for each task

    @property
    def outputs_in_words(self) -> str:
        return "a vector of logits"


@dataclass(frozen=True)
class Gaussian(Likelihood):
    """One output, the mean of (target - center) / scale, around which it has a `variance`."""

    center: float
    scale: float
    variance: float = 1.0

    has_noise = True
    temperatures = np.geomspace(1 / 8, 256, 89)
    n_outputs, outputs_in_words, chance_risk = 1, "one number, in a tensor of shape (rows, 1)", 0.5

    @property
    def dispersion(self) -> float:
        return self.variance

    def refit(self, mean_loss: float) -> Self:
        # Half a step of EM, since one minibatch's loss is noisy.
        wanted = max(2 * mean_loss, _SMALLEST_NOISE**2)
        return replace(self, variance=math.sqrt(self.variance * wanted))

    def losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        return (outputs[:, 0] - y).square() / 2

    def predictive_losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self.losses(outputs, y) / outputs[:, 1].square() + outputs[:, 1].log()

    def decide(self, outputs: Tensor) -> Tensor:
        return self.center + self.scale * to_float64(outputs[:, 0])

    def answers(self, outputs: Tensor, with_spreads: bool) -> Any:
        """Means, and if asked standard deviations, from predictive outputs on the host."""
        means = self.decide(outputs)[0].numpy()
        return (means, self.scale * outputs[0, 1].numpy()) if with_spreads else means

    def tempered(self, outputs: Tensor, temperature: float | Tensor) -> Tensor:
        return torch.cat([outputs, torch.ones_like(outputs) * temperature * self.variance**0.5], 1)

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

    def risks_and_slopes(
        self, outputs: Tensor, y: Tensor, row_weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        residuals = outputs[:, 0] - y
        slopes = residuals * row_weights
        return (residuals * slopes).sum(1) / 2, slopes[:, None]
