"""A family is a kind of target: its encoding, its loss, its link and its calibration.

Outputs are (tasks, outputs, rows). Targets and row weights are (tasks, rows). A fixed predictor
gives predictive outputs: the network's, calibrated, and then any that tell its confidence.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from torch import Tensor

from skmeta._data.rows import Rows
from skmeta._families.costs import EncodedLoss
from skmeta._families.links import Link
from skmeta._runtime.device import to_device
from skmeta.losses import Loss

_SLOPES = np.linspace(1, 0, 21)


@dataclass(frozen=True, eq=False)
class Shrinkage:
    """Each of the prior's own predictive outputs is multiplied by a slope, and gets an offset."""

    slopes: np.ndarray
    offsets: np.ndarray

    def __call__(self, outputs: Tensor) -> Tensor:
        both = to_device(np.stack([self.slopes, self.offsets])[..., None], outputs.device)
        return both[0] * outputs + both[1]


class HeadRecipe(NamedTuple):
    """One way to train a prior for the last layer. Stiffer parts stay nearer their start."""

    shared_stiffness: float = 1.0
    covariance_stiffness: float = 1.0
    fewest_steps: int = 250
    is_blind: bool = False
    most_steps: int = 2000
    first_std: float = 0.7  # of the weights but the bias, in units of 1 / sqrt(fan-in)
    mean_pace: float = 1.0  # as a part of the learning rate


class Family(Link):
    """A subclass is a frozen dataclass. Its fields are saved with the prior."""

    are_shared: ClassVar[bool] = True  # whether a target means the same in every task
    are_numbers: ClassVar[bool] = False  # whose scale and default loss are read from tasks
    has_noise: ClassVar[bool] = False  # whose size must be learned, as it is part of every answer
    noise_has_shape: ClassVar[bool] = False  # which `widened` learns, and a temperature cannot
    # A few lucky query rows must not sharpen predictions.
    temperatures: ClassVar[np.ndarray] = np.geomspace(1, 8, 22)

    # Users' targets, and the numbers that stand for them.

    @staticmethod
    @abstractmethod
    def check(y: Any, rows: np.ndarray) -> np.ndarray:
        """One task's targets as a vector, with one valid value for each of its `rows`."""

    @classmethod
    def fit(cls, values: dict[Any, np.ndarray]) -> Self:
        """Learn the encoding from the checked targets of tasks, given by name."""
        return cls()

    @staticmethod
    def one_of_each(values: np.ndarray) -> np.ndarray:
        """As few of the checked targets as `fit` needs to make room for them all."""
        return values[:1]

    def encode(
        self, values: np.ndarray, rows: np.ndarray, *, certifying: bool = False
    ) -> np.ndarray:
        """Only when `certifying` may there be targets that the model can never predict."""
        return values

    def across_tasks(self, values: Iterable[np.ndarray]) -> np.ndarray | None:
        """One code for each distinct target of these tasks, unless `encode` gives that."""
        return None

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        return encoded

    def is_known(self, encoded: np.ndarray) -> np.ndarray:
        return np.ones(len(encoded), dtype=bool)

    def of_task(self, y: Any, rows: np.ndarray) -> "Family":
        """The encoding for a model that is adapted to this task."""
        return self

    # Training.

    @property
    @abstractmethod
    def n_outputs(self) -> int:
        """How many numbers the network gives for a row."""

    @abstractmethod
    def refusal(self, n_outputs: int | None) -> str | None:
        """What a module must give, unless one with so many outputs will do."""

    @property
    @abstractmethod
    def chance_risk(self) -> float:
        """The risk of guessing. It sets the scale of the optimiser's steps."""

    @property
    def link(self) -> Link:
        return self

    @property
    def head_recipes(self) -> tuple[HeadRecipe, ...]:
        """Those worth trying, in turn."""
        return (HeadRecipe(),)

    def scaled(self, rows: Rows) -> Self:
        """With whatever training needs to know of the training tasks' targets."""
        return self

    @property
    def for_prior(self) -> Self:
        """As meta-training takes it."""
        return self

    @abstractmethod
    def for_training(self, rows: Rows) -> tuple[np.ndarray, np.ndarray | None]:
        """Targets as `losses` takes them, and the family's weights for rows unless all are 1."""

    def for_scoring(self, rows: Rows) -> tuple[np.ndarray, np.ndarray | None]:
        """The same, for outputs that have been `offset`."""
        return self.for_training(rows)

    def doubts(self, rows: Rows) -> Iterator[tuple[np.ndarray, str]]:
        """Marks for targets that adapting does not take as they are, and what becomes of them."""
        return iter(())

    def risks_and_slopes(
        self, outputs: Tensor, y: Tensor, row_weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each task's weighted sum of losses, and its gradient in the outputs."""
        slopes = self.slopes_and_curvatures(outputs, y)[0] * row_weights[:, None]
        return (self.losses(outputs, y) * row_weights).sum(1), slopes

    @property
    def dispersion(self) -> float:
        """What `losses` must be divided by to be in nats."""
        return 1.0

    def noise_losses(
        self, latents: Tensor, variances: Tensor, y: Tensor, weights: Tensor
    ) -> Tensor | None:
        """What `refit` gets for new rows: their losses, less the part that `variances` explain.

        `weights` are those that the rows would have in the last layer's solve.
        """
        return None

    def left_out_noise_losses(
        self, moments: Callable[[], tuple[Tensor, Tensor]], y: Tensor, weights: Tensor
    ) -> Tensor | None:
        """The same for the rows of that solve, unless their expected `losses` will do.

        `moments` computes their latents and variances, which most families never need.
        """
        return None

    def refit(self, mean_loss: float) -> Self:
        """With the dispersion moved towards the one that explains this mean of `losses`."""
        return self

    def trained(self) -> Self:
        """Once training has ended."""
        return self

    # Predicting, and calibrating on validation tasks.

    def offset(self, outputs: Tensor, offsets: np.ndarray | None) -> Tensor:
        """Outputs for rows with these offsets, (tasks, rows). Only a log link has any."""
        return outputs

    @abstractmethod
    def decide(self, outputs: Tensor) -> Tensor:
        """Each row's prediction, encoded like the targets."""

    def on_link_scale(self, outputs: Tensor) -> np.ndarray:
        """One task's predictive outputs as users of linear models know them: (latents, rows)."""
        return self.link_unit * self.link.latent_weights(outputs[0, : self.n_outputs].numpy())

    @property
    def link_unit(self) -> float:
        return 1.0

    @abstractmethod
    def tempered(self, outputs: Tensor, temperature: float | Tensor) -> Tensor:
        """A network's outputs as predictive ones, the less confident the higher the temperature."""

    def predictive_losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Each row's log loss under predictive outputs."""
        return self.losses(outputs, y)

    def widened(self, outputs: Tensor, y: Tensor, weights: Tensor) -> Self:
        """With a `predictive` that is as wide as the errors of these outputs of it call for."""
        return self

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

    # Certifying.

    @abstractmethod
    def encoded_loss(self, loss: Loss | None = None) -> EncodedLoss:
        """`loss`, or the family's default one, as a function of encoded targets and predictions."""

    def score_loss(self, encoded: np.ndarray, sizes: np.ndarray) -> EncodedLoss:
        """1 minus the mean of this is the `score` on tasks with these targets."""
        return self.encoded_loss()

    @property
    def n_classes(self) -> int:
        return 0
