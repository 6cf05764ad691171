"""`Family`, the likelihood of a target given the network's outputs.

Every learner minimises a family's `losses`, and every prediction goes through its `decide`.

Shapes, here and in the whole folder: outputs are (tasks, outputs, rows), and targets and row
weights are (tasks, rows). An adapted model gives *predictive outputs*. Those are the network's
outputs, calibrated, followed by any others that say how sure the model is.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from skmeta._data.rows import Rows
from skmeta._families.links import Link
from skmeta._families.noise import Noise
from skmeta._families.targets import Targets
from skmeta._runtime.device import to_numpy


class Family(ABC):
    """A subclass is a frozen dataclass, and its fields are saved with the prior.

    So a family never changes: a method that learns something returns a new one.
    """

    # The class of `targets`, for checking users' targets before any family is fitted.
    target_kind: ClassVar[type[Targets]]

    # The three parts. Each is a light view of the family's fields.

    @property
    @abstractmethod
    def targets(self) -> Targets:
        """How users' targets are encoded, and what a certificate counts on them."""

    @property
    @abstractmethod
    def link(self) -> Link:
        """The likelihood in terms of the last layer's latents."""

    @property
    @abstractmethod
    def noise(self) -> Noise:
        """How far targets lie from predictions, and how that is calibrated."""

    @property
    @abstractmethod
    def n_outputs(self) -> int:
        """How many numbers the network gives for a row."""

    @property
    @abstractmethod
    def chance_risk(self) -> float:
        """The mean loss of guessing. It sets the scale of the optimiser's steps."""

    # Fitting, in the order of the calls.

    @classmethod
    def fit(cls, values: dict[Any, np.ndarray]) -> Self:
        """A family that can encode these checked targets, which are given by task name."""
        return cls()

    def scaled(self, rows: Rows) -> Self:
        """The family with what it needs to know of the training rows, such as their mean."""
        return self

    @property
    def for_prior(self) -> Self:
        """The family for meta-training. There, a task full of outliers gets no weight either."""
        return self

    def on(self, device: torch.device) -> Self:
        """The family with its arrays on the device, so that a training step uploads nothing."""
        return self

    def on_host(self) -> Self:
        """The family with numbers and arrays in the fields that training has made tensors."""
        plain: dict[str, Any] = {
            name: to_numpy(value) if value.ndim else value.item()
            for name, value in vars(self).items()
            if isinstance(value, Tensor)
        }
        return replace(self, **plain)  # type: ignore[type-var]

    def trained(self, step_variance: float) -> Self:
        """The family as it is saved, once meta-training has ended.

        A task's latent drifts by `step_variance` from one row to the next.
        """
        return self

    # The likelihood.

    @abstractmethod
    def for_training(
        self, rows: Rows, *, outputs_are_offset: bool = False
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The targets as `losses` takes them, and a weight for each row, or None if all are 1.

        Set `outputs_are_offset` to score outputs that have been through `offset`. Those hold the
        exposure already, so the targets are then not divided by it.
        """

    def weighs_alone(self, rows: Rows) -> np.ndarray:
        """Mark the rows whose weight in `for_training` no other row of their task can change."""
        return np.ones(len(rows.y), dtype=bool)

    def doubts(self, rows: Rows) -> Iterator[tuple[np.ndarray, str]]:
        """Masks of the targets that `for_training` alters, each with a phrase for a warning."""
        return iter(())

    @abstractmethod
    def losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Each row's negative log-likelihood, times the noise's dispersion: (..., rows)."""

    @abstractmethod
    def gradient_hessian(self, outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The gradient of `losses`, shaped like `outputs`, and one second derivative a row."""

    def risks_and_gradient(
        self, outputs: Tensor, y: Tensor, row_weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each task's weighted sum of `losses`, and the gradient of that sum in the outputs."""
        gradient, _ = self.gradient_hessian(outputs, y)
        risks = (self.losses(outputs, y) * row_weights).sum(dim=1)
        return risks, gradient * row_weights[:, None]

    @abstractmethod
    def best_constant(self, y: Tensor, row_weights: Tensor) -> Tensor:
        """The outputs (outputs,) with the lowest loss on `y` (rows,) that ignore the features."""

    # Predicting.

    def offset(self, outputs: Tensor, offsets: np.ndarray | None) -> Tensor:
        """The outputs for rows with these log exposures, (tasks, rows). Only a log link has any."""
        return outputs

    def without_gaps(self, scores: np.ndarray) -> np.ndarray:
        """Lower the classes' `scores` (rows, classes), so that those below a limit have no gap.

        Only classes with an order can have one: low and high, without mid.
        """
        return scores

    @abstractmethod
    def decide(self, outputs: Tensor) -> Tensor:
        """Each row's prediction, (tasks, rows), encoded as `targets` encodes a target."""
