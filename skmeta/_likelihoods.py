"""Likelihoods: what a network's outputs mean, and what training minimises.

Outputs are (tasks, outputs, rows). Targets and row weights are (tasks, rows).
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor


class Likelihood(ABC):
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
        """Each row's negative log-likelihood."""

    @abstractmethod
    def decide(self, outputs: Tensor) -> Tensor:
        """Each row's prediction, encoded like the targets."""

    @abstractmethod
    def tempered(self, outputs: Tensor, temperature: float) -> Tensor:
        """Outputs with the same predictions, made less confident by a temperature above 1."""

    @abstractmethod
    def best_constant(self, y: Tensor, row_weights: Tensor) -> Tensor:
        """The outputs with the lowest risk on these targets, among those that ignore the row."""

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

    def tempered(self, outputs: Tensor, temperature: float) -> Tensor:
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
