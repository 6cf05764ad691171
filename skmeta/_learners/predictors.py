"""What a learner returns: a fixed predictor for `predict`, and a randomised (Gibbs) one.

A stack holds the predictors of many tasks on a device. `unstack` gives each task's as a dataclass
of numpy arrays, which is what an adapted model keeps, and `Learner.stack` goes back.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from skmeta._learners.rows import TaskRows

# From places in a `TaskRows` (tasks, rows) and outputs (tasks, outputs, rows) to each row's cost.
RowCosts = Callable[[np.ndarray, Tensor], np.ndarray]
DRAWS_PER_BLOCK, DRAWS_PER_TASK = 256, 10**5
_FEWEST_PASSES, _MOST_PASSES = 4, 50


class FixedStack(ABC):
    @abstractmethod
    def outputs(self, tasks: np.ndarray, X: Tensor) -> Tensor:
        """Predictive outputs (tasks, outputs, rows) of some of the stack's `tasks`, in float64."""

    @abstractmethod
    def unstack(self) -> list[Any]: ...


class GibbsStack(ABC):
    @abstractmethod
    def draw_outputs(
        self, tasks: np.ndarray, X: Tensor, generator: torch.Generator, share_draws: bool = False
    ) -> Tensor:
        """Outputs with new weights for each row. Tasks may `share_draws` of the noise."""

    @abstractmethod
    def unstack(self) -> list[Any]: ...

    @property
    def draws(self) -> tuple[int, int]:
        """How many to make for a task at once, and about how many in all to measure its risk."""
        return DRAWS_PER_BLOCK, DRAWS_PER_TASK

    def risks(
        self, rows: TaskRows, costs: RowCosts, generator: torch.Generator, share_draws: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each task's mean cost over whole passes through its rows, and how many passes.

        The number depends on sizes alone. It is infinite where the mean is exact.
        """
        (at_once, in_all), sums = self.draws, np.zeros(len(rows))
        passes = np.clip(in_all // rows.sizes, _FEWEST_PASSES, _MOST_PASSES)
        for block in rows.blocks(passes * rows.sizes, at_once):
            outputs = self.draw_outputs(block.tasks, block.X, generator, share_draws)
            sums[block.tasks] += (costs(block.rows, outputs) * block.counted).sum(1)
        return sums / (passes * rows.sizes), passes
