"""The inner loop: a stack of tasks, each fitting its posterior under a prior."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from skmeta._families.base import Family
from skmeta._learners.all_layers.constants import DescentConstants
from skmeta._learners.all_layers.noise import TrainingNoise
from skmeta._learners.all_layers.posteriors import Posteriors
from skmeta._learners.base import diverged
from skmeta._learners.gaussians import WeightPrior
from skmeta._learners.rows import Minibatches, TaskRows
from skmeta._network.network import Network
from skmeta._runtime.device import zeros


class Descent:
    """The buffers and the step that meta-training and adaptation share.

    A step reads nothing back from the device.
    """

    def __init__(
        self,
        network: Network,
        rows: TaskRows,
        noise: TrainingNoise,
        family: Family,
        batch_size: int,
        constants: DescentConstants,
    ) -> None:
        self.network = network
        self.noise = noise
        self.batches = Minibatches(rows, batch_size)
        self.posteriors = Posteriors(
            len(rows), noise.size, network.device, constants, noise.size - network.n_weights
        )
        self.hide_columns: Callable[[Tensor], Tensor] = lambda X: X
        self._family = family
        self._risk_sums = zeros(len(rows), device=network.device)

    def step(
        self, prior: WeightPrior, observe: Callable[[Tensor, Tensor], None] | None = None
    ) -> None:
        """Move the posteriors. `observe` sees the drawn z and the gradients in the weights."""
        noise = next(self.noise)
        z = self.posteriors.sample(noise)
        X, y, row_weights = next(self.batches)
        loss = partial(self._family.risks_and_gradient, y=y, row_weights=row_weights)
        risks, gradients = self.network.risks_and_gradients(
            prior.weights(z), self.hide_columns(X), loss
        )
        self._risk_sums += risks
        if observe is not None:
            observe(z, gradients)
        self.posteriors.step(prior.pull_back(gradients), noise)

    def run(self, step: Callable[[], None], n_steps: int) -> tuple[Tensor, Tensor]:
        """Call `step` for one round, and bring its mean risks and the KLs to the host."""
        self._risk_sums.zero_()
        for _ in range(n_steps):
            step()
        risks, kls = torch.stack([self._risk_sums / n_steps, self.posteriors.kls()]).cpu().double()
        if not (risks + kls).isfinite().all():
            raise diverged()
        return risks, kls
