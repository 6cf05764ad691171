"""The inner loop: a stack of tasks, each fitting its posterior under a prior by gradient steps.

`AllLayersSolver` runs it under a fixed prior. `AllLayersTrainer` passes a new prior to each step,
and uses the same gradients to move it. Between rounds of steps, both give the posteriors new KL
coefficients.

`Minibatches` gives each step its rows. Its indices live on the device and change in place, so a
step uploads nothing, and a CUDA graph can replay it.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from skmeta._families.base import Family
from skmeta._learners.all_layers.noise import TrainingNoise
from skmeta._learners.all_layers.posteriors import DescentConstants, Posteriors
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


class Minibatch(NamedTuple):
    X: Tensor  # (tasks, rows, ...)
    y: Tensor  # (tasks, rows)
    row_weights: Tensor  # (tasks, rows): a task's risk is the sum of its losses times these


class Minibatches:
    """Cycles through each task's rows, which were shuffled beforehand.

    A task's batches do not depend on the other tasks. A task that has fewer rows than the batch
    gives all of them, and the padding gets no weight.
    """

    def __init__(self, rows: TaskRows, batch_size: int) -> None:
        self._rows = rows
        self._width = int(min(batch_size, rows.sizes.max()))
        # (rows,): where the next batch lies within each task, before wrapping round.
        self._positions = torch.arange(self._width, device=rows.y.device)
        self._starts, self._sizes = _starts_and_sizes(rows)
        self._mean_weights = self._weights_of_a_mean()

    def _weights_of_a_mean(self) -> Tensor:
        """(tasks, rows): 1 / n for a task's n rows in a batch, and 0 for its padding."""
        is_counted = torch.arange(self._width, device=self._sizes.device) < self._sizes
        return is_counted.float() / self._sizes.clamp(max=self._width)

    def switch_to(self, rows: TaskRows) -> None:
        """Serve other tasks from the same buffers.

        `rows` must select as many tasks as before, from the same `TaskRows`. The batch keeps its
        width, so the first tasks should have been the largest.
        """
        starts, sizes = _starts_and_sizes(rows)
        self._starts.copy_(starts)
        self._sizes.copy_(sizes)
        self._mean_weights.copy_(self._weights_of_a_mean())

    def __next__(self) -> Minibatch:
        indices = (self._starts + self._positions % self._sizes).flatten()  # (tasks * rows,)
        self._positions += self._width
        X = self._rows.X.index_select(0, indices)
        y = self._rows.y.index_select(0, indices)
        weights = self._mean_weights
        if self._rows.weights is not None:
            weights = weights * self._rows.weights.index_select(0, indices).view_as(weights)
        return Minibatch(X.unflatten(0, weights.shape), y.view_as(weights), weights)


def _starts_and_sizes(rows: TaskRows) -> tuple[Tensor, Tensor]:
    """The tasks' `starts` and `sizes`, each (tasks, 1), sent to the device in one transfer."""
    on_host = torch.as_tensor(np.stack([rows.starts, rows.sizes])[..., None], device="cpu")
    starts, sizes = on_host.to(rows.y.device)
    return starts, sizes
