"""What meta-training asks of a learner's trainer.

`skmeta._training.candidates` says which trainers run, and `fit_prior` runs each of them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from skmeta._data.rows import Rows
from skmeta._learners.base import Learner, diverged
from skmeta._learners.rows import TaskRows
from skmeta._learners.settings import TrainSettings
from skmeta._learners.sizing import JobSize
from skmeta._learners.tangent import Tangent, in_rounds, meta_tangent
from skmeta._learners.task_columns import TaskColumns
from skmeta._network.adapter import has_embeddings
from skmeta._network.network import Network
from skmeta._runtime.device import zeros
from skmeta._runtime.seeds import Stream, derive
from skmeta._runtime.workers import Runtime
from skmeta.bounds import Terms

# Builds a learner with a broad prior, and its network: with shared layers, or without.
Build = Callable[[bool], tuple[Any, Network]]

_DIVERGED = 20  # times the risk of guessing
_STEPS_PER_ROUND = 10
VALIDATE_AT = 0.7  # of the steps; what has waited trains for the rest


class Trainer(ABC):
    """Trains the hyper-posterior in rounds of a few steps, between which the host has its say.

    `fit_prior` makes a trainer, and calls these in turn:

    1. `train_on`, with all but the validation tasks.
    2. `round`, for each entry of `rounds`, until `VALIDATE_AT` of the steps are taken.
    3. `validate` and `finish`, if there are validation tasks, and then `train_on` with all tasks.
       So training must be able to go on after `finish(None)`, and leave that learner unchanged.
    4. `round` for the remaining entries, `check_converged`, `unpaid`, `finish` and `close`.

    A subclass sets `largest_kl_coefficient`, `hyper` and `optimizer`, and writes `_take_steps`, `validate` and
    `finish`. Its `_take_steps` calls `after_gradients` before each step of the optimiser, and
    leaves `_risks`, `_kls` and `_sizes` behind.
    """

    shares_layers: ClassVar[bool] = False  # between tasks, with no spread
    hides_task_columns: ClassVar[bool] = True
    largest_kl_coefficient: ClassVar[float]  # see `meta_tangent`
    hyper: Any  # a module with a `trainable_kl`
    optimizer: torch.optim.Optimizer
    # Of the latest tasks, on the host. The risks are not yet divided by the dispersion.
    _risks: Tensor
    _kls: Tensor
    _sizes: np.ndarray

    def __init__(
        self, build: Build, tasks: Rows, settings: TrainSettings, runtime: Runtime
    ) -> None:
        """`tasks` have their rows in random order."""
        self.tasks, self.settings, self.runtime = tasks, settings, runtime
        self.learner, self.network = build(self.shares_layers)
        self.family, self.size, self.n_steps = self.learner.family, self._job_size(), 0
        self.size.check_memory(tasks.X.shape[1:])
        self.rounds = in_rounds(self.size.n_steps, _STEPS_PER_ROUND)
        scaling = self.learner.network.scaling
        self.rows = TaskRows.of(tasks, scaling, self.family.for_prior, self.network)
        self.after_gradients: Callable[[], None] = lambda: None
        hides = self.hides_task_columns and not has_embeddings(self.network.trainable)
        self._task_columns = TaskColumns(self.rows, hides)
        self._rng = np.random.default_rng(derive(self.learner.settings.seed, Stream.META_TRAINING))
        self._pool = np.arange(tasks.n_tasks)
        self._rate = zeros(device=runtime.device)  # a CUDA graph refers to it

    def _job_size(self) -> JobSize:
        return JobSize(
            self.settings, self.tasks.sizes, self.learner.settings.batch_size, self.network
        )

    def train_on(self, pool: np.ndarray) -> None:
        """From now on, draw minibatches from these tasks."""
        self._pool, self._queue = pool, pool[:0]

    @abstractmethod
    def _take_steps(self, n_steps: int, pace: float) -> None:
        """`pace` falls from 1 to 0."""

    @abstractmethod
    def validate(self, tasks: Rows) -> None:
        """Choose settings on these tasks, which training has not yet seen."""

    @abstractmethod
    def finish(self, draw_seed: int | None) -> tuple[Learner, float | None]:
        """The learner at the hyper-posterior's centre, or at one draw and with that one's price."""

    def _tangent(self) -> tuple[Tangent, float]:
        """The bound's, at the latest tasks, and the hyper-KL."""
        hyper_kl, settings = (
            self.hyper.trainable_kl().detach().cpu().double(),
            self.learner.settings,
        )
        if not (hyper_kl + self._risks.sum() + self._kls.sum()).isfinite():
            raise diverged()
        sizes, risks = (
            torch.tensor(self._sizes, device="cpu").double(),
            self._risks / self.family.noise.dispersion,
        )
        terms = Terms(
            risks, self._kls, sizes, hyper_kl, sizes.new_tensor(len(self._pool)), settings.delta
        )
        tangent = meta_tangent(
            settings.bound, terms, self.settings.kl_weight, self.largest_kl_coefficient
        )
        return tangent, hyper_kl.item()

    @property
    def unpaid(self) -> str | None:
        """What the learner took from the tasks that the price of a draw leaves out."""
        return None

    def round(self, n_steps: int) -> dict[str, float]:
        """Take `n_steps`, and report on the latest tasks."""
        decay = min(1.0, 2 * (1 - self.n_steps / self.size.n_steps))
        # The rate is put back afterwards, so that users' schedulers find the number that they left.
        [group] = self.optimizer.param_groups
        rate = group["lr"]
        group["lr"] = self._rate.fill_(rate * decay) if self.runtime.cuda_graph else rate * decay
        self._take_steps(n_steps, decay)
        tangent, hyper_kl = self._tangent()
        group["lr"] = rate
        self.n_steps += n_steps
        risks = self._risks / self.family.noise.dispersion
        self.family = self.family.noise.refit(self._noise_risk())
        loss = tangent.task_weights @ (risks + tangent.kl_coefficients * self._kls)
        return {
            "train_loss": loss.item() + tangent.hyper_kl_coefficient * hyper_kl,
            "risk": self._risks.mean().item(),
            "kl": self._kls.mean().item(),
            "hyper_kl": hyper_kl,
            "bound": tangent.value,
        }

    def _noise_risk(self) -> float:
        return self._risks.mean().item()

    def close(self) -> None:
        """Free the rows and the weights now. Its steps refer back to it, so nothing else would."""
        vars(self).clear()

    def check_converged(self, first_risk: float) -> None:
        if self._risks.mean() > max(first_risk, _DIVERGED * self.family.chance_risk):
            raise diverged()
