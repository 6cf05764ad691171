"""`Trainer`: what meta-training asks of each learner, and the part that all of them share.

Meta-training learns a *hyper-posterior*, a narrow Gaussian over priors, by minimising a PAC-Bayes
bound on many tasks. `skmeta._training.candidates` says which trainers run, and `fit_prior` runs
each of them. What a trainer leaves behind is a `Learner`.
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
from skmeta._learners.sizing import STEPS_PER_ROUND, JobSize
from skmeta._learners.tangent import Tangent, in_rounds, meta_tangent
from skmeta._learners.task_columns import TaskColumns
from skmeta._network.network import Network
from skmeta._runtime.device import zeros
from skmeta._runtime.seeds import Stream, derive
from skmeta._runtime.workers import Runtime
from skmeta.bounds import Terms
from skmeta.nn._adapter import has_embeddings

# Builds an untrained learner with a broad prior, and its network. It is `LearnerSpec.build`, and
# takes `Trainer.shares_layers` and `Trainer.reads_columns`.
Build = Callable[..., tuple[Any, Network]]

# After this fraction of the steps, the validation tasks are scored. From then on they train too.
VALIDATE_AT = 0.7
_DIVERGED = 20  # a final risk of so many times that of guessing counts as divergence


class Trainer(ABC):
    """Trains the hyper-posterior in rounds of a few steps.

    A round runs on the device. Between rounds, the host takes a new *tangent* of the bound: its
    linear approximation at the latest risks and KLs, which gives the KL coefficients for the next
    round. `fit_prior` makes a trainer, and calls in turn:

    1. `train_on`, with all but the validation tasks.
    2. `round`, for each entry of `rounds`, until `is_validation_due`.
    3. `validate` and `finish`, if there are validation tasks, and then `train_on` with all tasks.
       So training must be able to go on after `finish(None)`, and leave that learner unchanged.
    4. `round` until `is_finished`, and then `check_converged`, `unpaid`, `finish` and `close`.

    A subclass sets `largest_kl_coefficient`, `hyper` and `optimizer`, and writes `_take_steps`,
    `validate` and `finish`.
    """

    # Whether all tasks use the same weights in every layer but the last.
    shares_layers: ClassVar[bool] = False
    # Whether the default network reads a table through `skmeta._training.columns`.
    reads_columns: ClassVar[bool] = False
    # Whether to hide columns that are constant within a task; see `task_columns`.
    hides_task_columns: ClassVar[bool] = True
    # The limit of `kl_weight="auto"`, in units of 1 / task size; see `meta_tangent`.
    largest_kl_coefficient: ClassVar[float]

    hyper: Any  # the hyper-posterior: a module with a method `trainable_kl`
    optimizer: torch.optim.Optimizer  # of the hyper-posterior's parameters

    # These describe the latest minibatch of tasks. Each is (tasks,), and on the host.
    _risks: Tensor  # mean losses, not yet divided by the dispersion (the noise's variance)
    _kls: Tensor
    _sizes: np.ndarray

    def __init__(
        self, build: Build, tasks: Rows, settings: TrainSettings, runtime: Runtime
    ) -> None:
        """Build the network, and move the `tasks` to the device. Their rows are in random order."""
        self.tasks = tasks
        self.settings = settings
        self.runtime = runtime
        self.learner, self.network = build(self.shares_layers, reads_columns=self.reads_columns)
        self.family = self.learner.family  # its noise is refitted after each round

        self.size = self._job_size()
        self.size.check_memory(row_shape=tasks.X.shape[1:])
        self.rounds = in_rounds(self.size.n_steps, STEPS_PER_ROUND)
        self.n_steps = 0  # taken so far

        scaling = self.learner.network.scaling
        self.rows = TaskRows.of(tasks, scaling, self.family.for_prior, self.network)
        # An embedding looks its column up, so it cannot take the column's mean.
        may_hide = self.hides_task_columns and not has_embeddings(self.network.trainable)
        self._task_columns = TaskColumns(self.rows, enabled=may_hide)

        self.after_gradients: Callable[[], None] = lambda: None  # runs users' callbacks
        self._rng = np.random.default_rng(derive(self.learner.settings.seed, Stream.META_TRAINING))
        self._pool = np.arange(tasks.n_tasks)  # the tasks that minibatches are drawn from
        # A CUDA graph would freeze a plain number, so it reads the learning rate from a tensor.
        self._rate_on_device = zeros(device=runtime.device)

    def _job_size(self) -> JobSize:
        batch_size = self.learner.settings.batch_size
        return JobSize(self.settings, self.tasks.sizes, batch_size, self.network)

    def train_on(self, pool: np.ndarray) -> None:
        """From now on, draw minibatches from the tasks with these indices."""
        self._pool = pool
        self._queue = pool[:0]  # the tasks that are still to come in this pass through the pool

    @property
    def is_validation_due(self) -> bool:
        return self.n_steps / self.size.n_steps >= VALIDATE_AT

    @property
    def is_finished(self) -> bool:
        """Whether to take no further round. A trainer may stop before the last of its `rounds`."""
        return self.n_steps >= self.size.n_steps

    def _pace(self) -> float:
        """A factor on the rate: 1 for the first half of training, and then a line down to 0."""
        return min(1.0, 2 * (1 - self.n_steps / self.size.n_steps))

    def round(self, n_steps: int) -> dict[str, float]:
        """Take `n_steps`, and return an entry for the history, about the latest tasks."""
        pace = self._pace()
        [group] = self.optimizer.param_groups
        full_rate = group["lr"]
        rate = full_rate * pace
        group["lr"] = self._rate_on_device.fill_(rate) if self.runtime.cuda_graph else rate
        self._take_steps(n_steps, pace)
        tangent, hyper_kl = self._tangent()
        # The rate is put back, so that users' schedulers find the number that they left.
        group["lr"] = full_rate
        self.n_steps += n_steps

        risks = self._risks / self.family.noise.dispersion
        task_loss = tangent.task_weights @ (risks + tangent.kl_coefficients * self._kls)
        self._refit_noise()
        return {
            "train_loss": task_loss.item() + tangent.hyper_kl_coefficient * hyper_kl,
            "risk": self._risks.mean().item(),
            "kl": self._kls.mean().item(),
            "hyper_kl": hyper_kl,
            "bound": tangent.value,
        }

    @abstractmethod
    def _take_steps(self, n_steps: int, pace: float) -> None:
        """Take one round's steps, and leave `_risks`, `_kls` and `_sizes` behind.

        Call `after_gradients` before each step of the optimiser. `pace` is the factor that its
        learning rate already has, for any other step size that should fall with it.
        """

    def _tangent(self) -> tuple[Tangent, float]:
        """The bound's tangent at the latest tasks, and the hyper-KL at which it was taken."""
        hyper_kl = self.hyper.trainable_kl().detach().cpu().double()
        if not (hyper_kl + self._risks.sum() + self._kls.sum()).isfinite():
            raise diverged()
        sizes = torch.tensor(self._sizes, device="cpu").double()
        terms = Terms(
            risks=self._risks / self.family.noise.dispersion,
            kls=self._kls,
            sizes=sizes,
            hyper_kl=hyper_kl,
            n_tasks=sizes.new_tensor(len(self._pool)),
            delta=self.learner.settings.delta,
        )
        tangent = meta_tangent(
            self.learner.settings.bound,
            terms,
            kl_weight=self.settings.kl_weight,
            largest_kl_coefficient=self.largest_kl_coefficient,
        )
        return tangent, hyper_kl.item()

    def _refit_noise(self) -> None:
        """Bring the `family` up to date after a round."""
        self.family = self.family.noise.refit(self._risks.mean().item())

    @abstractmethod
    def validate(self, tasks: Rows) -> None:
        """Choose settings on these tasks, which training has not yet seen."""

    def check_converged(self, first_risk: float) -> None:
        """Raise `DivergedError` if the risk has risen since the start and is far above guessing."""
        if self._risks.mean() > max(first_risk, _DIVERGED * self.family.chance_risk):
            raise diverged()

    @property
    def unpaid(self) -> str | None:
        """Why the training tasks cannot certify the learner, as a phrase for users, or None.

        A bound on the training tasks holds only if the hyper-KL of `finish` accounts for ("pays
        for") all that was learned from them. Batch norm's statistics, for example, are not in it.
        """
        return None

    @abstractmethod
    def finish(self, draw_seed: int | None) -> tuple[Learner, float | None]:
        """The trained learner, and the nats that a certificate counts as its hyper-KL.

        With a `draw_seed`, the prior is one draw from the hyper-posterior. Without one, it is the
        hyper-posterior's centre, for which there is no such number.
        """

    def close(self) -> None:
        """Free the rows and the weights now.

        A trainer's step refers back to the trainer, so they would wait for the garbage collector.
        """
        vars(self).clear()
