"""How far targets lie from predictions, and how trainers calibrate that.

A family's `noise` turns the network's outputs into predictive ones, and learns from errors how sure
those may be. There are three occasions:

- During meta-training, `refit` follows the size of the noise.
- On validation tasks, the last layer's trainer calls `widened`, and the all-layers trainer picks
  one of the `temperatures`.
- For a task with no rows, `shrinkage` pulls the prior's own answers towards a constant.

The base class is for classes, whose probabilities already hold their noise.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from skmeta._runtime.device import to_device

_SLOPES = np.linspace(1, 0, 21)  # that `shrinkage` tries. In a tie, the least shrinking wins


@dataclass(frozen=True, eq=False)
class Shrinkage:
    """Each of the prior's own predictive outputs is multiplied by a slope, and gets an offset."""

    slopes: np.ndarray  # (predictive outputs,)
    offsets: np.ndarray

    def __call__(self, outputs: Tensor) -> Tensor:
        both = to_device(np.stack([self.slopes, self.offsets])[..., None], outputs.device)
        return both[0] * outputs + both[1]


class Rescaling(NamedTuple):
    """What an exported network divides its outputs by, and then adds to them."""

    divisor: float
    offsets: np.ndarray | None


@dataclass(frozen=True)
class Noise:
    """A view of a family's fields. Methods that learn return a new family."""

    family: Any  # the `Family` that this is a part of

    # Whether the noise has a size of its own, which is part of every answer and must be learned.
    is_learned: ClassVar[bool] = False
    # Whether it also has a shape, which `widened` can learn and a temperature cannot.
    has_shape: ClassVar[bool] = False
    # None is below 1, as a few lucky validation rows must not sharpen the probabilities.
    temperatures: ClassVar[np.ndarray] = np.geomspace(1, 8, 22)

    # During meta-training.

    @property
    def dispersion(self) -> float:
        """What the family's `losses` must be divided by to be in nats."""
        return 1.0

    def refit(self, mean_loss: float) -> Any:
        """The family with its dispersion moved towards the one that explains this mean loss."""
        return self.family

    def new_row_losses(
        self, latents: Tensor, variances: Tensor, y: Tensor, weights: Tensor
    ) -> Tensor | None:
        """The losses whose mean `refit` gets, for rows that the last layer was not solved on.

        They leave out the part of the error that the posterior's `variances` explain. `weights`
        are those that the rows would have in the solve. None means that there is nothing to refit.
        """
        return None

    def solved_row_losses(
        self, moments: Callable[[], tuple[Tensor, Tensor]], y: Tensor, weights: Tensor
    ) -> Tensor | None:
        """The losses for `refit` on the rows of the solve, or None if their expected loss will do.

        `moments` computes the rows' latents and variances, which most families never need.
        """
        return None

    # Calibrating on validation tasks.

    def tempered(self, outputs: Tensor, temperature: float | Tensor) -> Tensor:
        """A network's outputs as predictive ones, the less confident the higher the temperature."""
        return outputs / temperature

    def log_losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Each row's negative log-likelihood under predictive outputs, up to a constant."""
        return self.family.losses(outputs, y)

    def widened(self, outputs: Tensor, y: Tensor, weights: Tensor) -> Any:
        """The family with predictions as wide as the errors of these predictive outputs ask."""
        return self.family

    def shrinkage(self, outputs: Tensor, constant: Tensor, y: Tensor, weights: Tensor) -> Shrinkage:
        """The blend of predictive `outputs` with the `constant` that suits these targets best."""
        risks = []
        for slope in _SLOPES.tolist():
            blend = slope * outputs + (1 - slope) * constant[:, None]
            risks.append((self.family.losses(blend, y) * weights).sum().item())
        best = _SLOPES[np.argmin(risks)]
        return Shrinkage(slopes=np.full(len(constant), best), offsets=(1 - best) * constant.numpy())

    def exported(self, temperature: float, shrinkage: Shrinkage | None) -> Rescaling:
        """The calibration as an exported network applies it."""
        if shrinkage is None:
            return Rescaling(temperature, offsets=None)
        slope = float(shrinkage.slopes[0])
        return Rescaling(temperature / slope if slope else math.inf, shrinkage.offsets)
