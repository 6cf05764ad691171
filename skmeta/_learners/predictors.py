"""What a base learner returns: a fixed predictor for `predict`, and a randomised (Gibbs) one.

Each has two forms. A stack holds the predictors of many tasks on a device. A stored predictor
holds one task's as numpy arrays, and is what an adapted model keeps.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from skmeta._families.likelihoods import Likelihood, Shrinkage
from skmeta._learners.gaussians import StoredPrior
from skmeta._learners.rows import Block, TaskRows
from skmeta._network.network import Network

# From encoded targets (tasks, rows) and outputs (tasks, outputs, rows) to an `EncodedLoss`'s costs.
RowLosses = Callable[[np.ndarray, Tensor], np.ndarray]


class FixedStack(ABC):
    network: Network

    @abstractmethod
    def outputs(self, tasks: np.ndarray, X: Tensor) -> Tensor:
        """Predictive outputs (tasks, outputs, rows) of some of the stack's `tasks`, in float64."""

    @abstractmethod
    def unstack(self) -> Sequence["FixedPredictor"]: ...

    def risks(self, rows: TaskRows, losses: RowLosses) -> np.ndarray:
        """Each task's mean cost on its rows: (tasks, groups)."""
        sums = None
        for block in rows.each_once(self.network):
            total = _total(losses, rows, block, self.outputs(block.tasks, block.X))
            sums = np.zeros_like(total) if sums is None else sums
            sums[block.tasks] += total
        return sums / rows.sizes[:, None]


class GibbsStack(ABC):
    @abstractmethod
    def draw_outputs(
        self, tasks: np.ndarray, X: Tensor, generator: torch.Generator, share_draws: bool = False
    ) -> Tensor:
        """Outputs with new weights for each row. Tasks may `share_draws` of the noise."""

    @property
    @abstractmethod
    def draws_at_once(self) -> int:
        """How many rows of each task `draw_outputs` should get."""

    @abstractmethod
    def n_passes(self, sizes: np.ndarray) -> np.ndarray:
        """How many passes over its rows measure a task's risk. It depends on sizes alone."""

    @abstractmethod
    def unstack(self) -> Sequence["GibbsPredictor"]: ...

    def risks_of_draws(
        self, rows: TaskRows, losses: RowLosses, generator: torch.Generator, share_draws: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each task's mean cost over whole passes through its rows, and how many passes.

        The number is infinite where the mean is exact.
        """
        passes, sums = self.n_passes(rows.sizes), np.zeros(len(rows))
        for block in rows.blocks(passes * rows.sizes, self.draws_at_once):
            outputs = self.draw_outputs(block.tasks, block.X, generator, share_draws)
            sums[block.tasks] += _total(losses, rows, block, outputs)[:, 0]
        return sums / (passes * rows.sizes), passes


def _total(losses: RowLosses, rows: TaskRows, block: Block, outputs: Tensor) -> np.ndarray:
    return (losses(rows.encoded[block.rows], outputs) * block.counted[..., None]).sum(1)


class FixedPredictor(ABC):
    def reordered(self, order: np.ndarray | slice) -> "FixedPredictor":
        """With its outputs in `order`. Only a task's own classes ever need that."""
        return self

    @abstractmethod
    def on(self, network: Network, prior: StoredPrior, likelihood: Likelihood) -> FixedStack:
        """A stack of this one."""

    @abstractmethod
    def export(
        self, module: nn.Module, example: Tensor, prior: StoredPrior
    ) -> tuple[nn.Module, float, Shrinkage | None]:
        """Turn the prior's `module` into this predictor, but for a temperature and a shrinkage."""


class GibbsPredictor(ABC):
    @abstractmethod
    def on(self, network: Network, prior: StoredPrior, likelihood: Likelihood) -> GibbsStack:
        """A stack of this one."""
