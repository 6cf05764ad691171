"""The inner loop: a stack of tasks, each fitting its posterior under a prior by gradient steps.

`AllLayersSolver` runs it under a fixed prior. `AllLayersTrainer` passes a new prior to each step,
and uses the same gradients to move it. Between rounds of steps, both give the posteriors new KL
coefficients.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from skmeta._families.base import Family
from skmeta._learners.all_layers.constants import DescentConstants
from skmeta._learners.all_layers.minibatches import Minibatches
from skmeta._learners.all_layers.noise import TrainingNoise
from skmeta._learners.all_layers.posteriors import Posteriors
from skmeta._learners.base import diverged
from skmeta._learners.gaussians import WeightPrior
from skmeta._learners.rows import TaskRows
from skmeta._network.network import Network
from skmeta._runtime.device import zeros

# Receives a step's draws z in whitened coordinates, (tasks, coordinates), and the gradients of the
# risks with respect to the weights, (tasks, weights).
Observer = Callable[[Tensor, Tensor], None]


class Descent:
    """The buffers and the step of one stack. A step reads nothing back from the device."""

    def __init__(
        self,
        network: Network,
        rows: TaskRows,
        noise: TrainingNoise,
        *,
        family: Family,
        batch_size: int,
        constants: DescentConstants,
    ) -> None:
        self.network = network
        self.noise = noise
        self.batches = Minibatches(rows, batch_size)
        # The noise has one number for each coordinate: the weights, and then the factors.
        rank = noise.size - network.n_weights
        self.posteriors = Posteriors(len(rows), noise.size, network.device, constants, rank=rank)
        # The trainer may replace this, to mask columns that identify a task; see `task_columns`.
        self.hide_columns: Callable[[Tensor], Tensor] = lambda X: X
        self._family = family
        self._risk_sums = zeros(len(rows), device=network.device)  # (tasks,), over a round

    def step(self, prior: WeightPrior, observe: Observer | None = None) -> None:
        """Draw weights from each task's posterior, and move it against a minibatch's gradient."""
        noise = next(self.noise)
        z = self.posteriors.sample(noise)
        batch = next(self.batches)
        loss = partial(self._family.risks_and_gradient, y=batch.y, row_weights=batch.row_weights)
        risks, gradients = self.network.risks_and_gradients(
            prior.weights(z), self.hide_columns(batch.X), loss
        )
        self._risk_sums += risks
        if observe is not None:  # before `pull_back` overwrites the gradients
            observe(z, gradients)
        # `pull_back` is the chain rule from the weights to z.
        self.posteriors.step(prior.pull_back(gradients), noise)

    def run(self, step: Callable[[], None], n_steps: int) -> tuple[Tensor, Tensor]:
        """Take one round of steps. `step` wraps `Descent.step`, for instance in a CUDA graph.

        Returns the round's mean risks and the final KLs, each (tasks,), on the host in float64.
        """
        self._risk_sums.zero_()
        for _ in range(n_steps):
            step()
        risks, kls = torch.stack([self._risk_sums / n_steps, self.posteriors.kls()]).cpu().double()
        if not (risks + kls).isfinite().all():
            raise diverged()
        return risks, kls
