"""How far targets lie from predictions, and how trainers calibrate that.

A family's `noise` turns the network's outputs into predictive ones, and learns from errors how sure
those may be. There are three occasions:

- The last layer's trainer starts from the noise that `matched` finds, and then learns the free
  parameters of `with_parameters` by gradient descent on the `training_losses`.
- The all-layers trainer follows the size of the noise with `refit`. On validation tasks it then
  fits the noise's shape, and picks one of the `temperatures`.
- For a task with no rows, `shrinkage` pulls the prior's own answers towards a constant.

The base class is for classes, whose probabilities already hold their noise.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor, nn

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
    """What an exported network divides its outputs by, then adds to them, and does last."""

    divisor: float
    offsets: np.ndarray | None
    last_step: nn.Module | None = None


@dataclass(frozen=True)
class Noise:
    """A view of a family's fields. Methods that learn return a new family."""

    family: Any  # the `Family` that this is a part of

    # Whether the noise has a size of its own, which is part of every answer and must be learned.
    is_learned: ClassVar[bool] = False
    # Whether it also has a shape, which `with_fitted_shape` can learn and a temperature cannot.
    has_shape: ClassVar[bool] = False
    # Whether a target is always above 0.
    is_positive: ClassVar[bool] = False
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

    def matched(self, latents: Tensor, y: Tensor, weights: Tensor, n_free_rows: float) -> Any:
        """The family with noise that matches how far `y` lies from these fitted latents.

        The rows pass as one task. `n_free_rows` is their number, less the fit's degrees of freedom.
        """
        return self.family

    @property
    def n_parameters(self) -> int:
        """How many free parameters `with_parameters` takes."""
        return 0

    def with_parameters(self, values: Tensor) -> Any:
        """The family, moved by unconstrained `values`. Zeros leave it about as it is.

        The fields that depend on them become tensors, so that training can differentiate the very
        code that later predicts.
        """
        return self.family

    def as_parameters(self) -> tuple[Any, np.ndarray]:
        """A family and values, from which `with_parameters` gives about this family.

        For classes that family must hold nothing that was read from rows. A certificate on the
        training tasks pays for the values alone.
        """
        return self.family, np.zeros(self.n_parameters)

    def training_losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The `log_losses` in a form whose lowest mean is at the targets' true mean."""
        return self.log_losses(outputs, y)

    # Calibrating on validation tasks.

    def tempered(self, outputs: Tensor, temperature: float | Tensor) -> Tensor:
        """A network's outputs as predictive ones, the less confident the higher the temperature."""
        return outputs / temperature

    def log_losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Each row's negative log-likelihood under predictive outputs, up to a constant."""
        return self.family.losses(outputs, y)

    def with_fitted_shape(self, outputs: Tensor, y: Tensor, weights: Tensor) -> Any:
        """The family whose noise best explains the errors of these predictive outputs."""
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
