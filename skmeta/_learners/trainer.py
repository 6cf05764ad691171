"""What the skorch loop asks of a base learner's trainer."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from skmeta._families.likelihoods import Likelihood
from skmeta._learners.base import BaseLearner, diverged
from skmeta._learners.kl_price import Tangent
from skmeta._learners.rows import TaskRows
from skmeta._learners.settings import TrainSettings
from skmeta._learners.sizing import JobSize
from skmeta._learners.task_columns import TaskColumns
from skmeta._network.adapter import has_embeddings
from skmeta._network.network import Network

_DIVERGED = 20  # times the risk of guessing


class Trainer(ABC):
    """Trains the hyper-posterior in rounds of a few steps, between which the host has its say."""

    shares_layers: ClassVar[bool] = False  # between tasks, with no spread
    hides_task_columns: ClassVar[bool] = True
    job_size: ClassVar[type[JobSize]] = JobSize
    hyper: nn.Module
    optimizer: torch.optim.Optimizer
    _risks: Tensor  # of the latest tasks, on the host, and not yet divided by the dispersion
    _kls: Tensor

    def __init__(
        self,
        network: Network,
        likelihood: Likelihood,
        rows: TaskRows,
        settings: TrainSettings,
        size: JobSize,
        rounds: list[int],
    ) -> None:
        self.rows, self.settings, self.size, self.rounds = rows, settings, size, rounds
        self.after_gradients: Callable[[], None] = lambda: None
        self.network, self.likelihood, self.n_steps = network, likelihood, 0
        self._task_columns = TaskColumns(
            rows, self.hides_task_columns and not has_embeddings(network.head)
        )

    @abstractmethod
    def train_on(self, pool: np.ndarray) -> None:
        """From now on, draw minibatches from these tasks."""

    @abstractmethod
    def _take_steps(self, n_steps: int, pace: float) -> tuple[Tangent, float]:
        """Step, then give the bound's tangent and the hyper-KL. `pace` falls from 1 to 0."""

    @abstractmethod
    def validate(self, tasks: np.ndarray) -> None:
        """Choose settings on these tasks, which training has not yet seen."""

    @abstractmethod
    def finish(self, draw_seed: int | None) -> tuple[BaseLearner, float | None]:
        """The learner at the hyper-posterior's centre, or at one draw and with that one's price."""

    @property
    def unpaid(self) -> str | None:
        """What the learner took from the tasks that the price of a draw leaves out."""
        return None

    def round(self, n_steps: int) -> dict[str, float]:
        """Take `n_steps`, and report on the latest tasks."""
        decay = min(1.0, 2 * (1 - self.n_steps / self.size.n_steps))
        # The rate is put back afterwards, so that users' schedulers find what they left.
        [group] = self.optimizer.param_groups
        rate = group["lr"] * 1
        _set_rate(group, rate * decay)
        tangent, hyper_kl = self._take_steps(n_steps, decay)
        _set_rate(group, rate)
        self.n_steps += n_steps
        risks = self._risks / self.likelihood.dispersion
        self.likelihood = self.likelihood.refit(self._risks.mean().item())
        loss = tangent.task_weights @ (risks + tangent.prices * self._kls)
        return {
            "train_loss": loss.item() + tangent.hyper_price * hyper_kl,
            "risk": self._risks.mean().item(),
            "kl": self._kls.mean().item(),
            "hyper_kl": hyper_kl,
            "bound": tangent.value,
        }

    def close(self) -> None:
        """Free the rows and the weights now. Its steps refer back to it, so nothing else would."""
        vars(self).clear()

    def check_converged(self, first_risk: float) -> None:
        if self._risks.mean() > max(first_risk, _DIVERGED * self.likelihood.chance_risk):
            raise diverged()


def _set_rate(group: dict, rate: Any) -> None:
    if isinstance(group["lr"], Tensor):  # a CUDA graph refers to it
        group["lr"].copy_(rate)
    else:
        group["lr"] = rate
