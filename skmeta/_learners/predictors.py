"""What adapting gives: a fixed predictor for `predict`, and a Gibbs one that draws its weights.

A `Solver` returns them as a *stack*, which holds the predictors of many tasks on a device.
`unstack` gives each task's as a dataclass of numpy arrays, which is what an adapted model keeps,
and `Learner.stack` goes back. Each learner's folder has its own subclasses.

Here `tasks` are rising indices into the stack, and `X` has their rows: (tasks, rows, ...). There
must be at least one task and one row.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from skmeta._learners.rows import Block, TaskRows

# Takes indices into a `TaskRows`, (tasks, rows), and those rows' outputs, (tasks, outputs, rows).
# Gives each row's cost, (tasks, rows).
RowCosts = Callable[[np.ndarray, Tensor], np.ndarray]

# A Gibbs risk is estimated from draws. More draws tighten a certificate, and take longer.
DRAWS_PER_TASK = 10**5
_FEWEST_PASSES = 4  # through a task's rows, however large it is
_MOST_PASSES = 50  # however small it is
DRAWS_PER_BLOCK = 256  # bounds the memory


class DrawLimits(NamedTuple):
    """Limits on a Gibbs predictor's draws for one task. A draw is one row under new weights."""

    per_block: int  # the draws in one call of `draw_outputs`, which bounds the memory
    # The draws to aim for in measuring the task's risk, which bounds the time. `GibbsStack.risks`
    # makes at least `_FEWEST_PASSES` through the rows, even if this is 0.
    per_task: int


class FixedStack(ABC):
    """The deterministic predictors of a stack's tasks."""

    @abstractmethod
    def outputs(self, tasks: np.ndarray, X: Tensor, times: np.ndarray | None = None) -> Tensor:
        """The predictive outputs, (tasks, outputs, rows), in float64.

        Only a learner that `drifts` reads the rows' `times`, (tasks, rows). Without them, it
        answers for just after each task's last row.
        """

    def outputs_at_mean(self, tasks: np.ndarray, X: Tensor) -> Tensor:
        """The `outputs` at the posterior's mean weights, with no caution for their being unsure."""
        return self.outputs(tasks, X)

    @abstractmethod
    def unstack(self) -> list[Any]:
        """Each task's predictor, as numpy data."""


class GibbsStack(ABC):
    """The predictors of a stack's tasks that draw new weights from the posterior for each row."""

    @abstractmethod
    def draw_outputs(
        self, tasks: np.ndarray, X: Tensor, generator: torch.Generator, share_draws: bool = False
    ) -> Tensor:
        """The outputs, (tasks, outputs, rows), with new weights for each row.

        With `share_draws`, all tasks get the same noise, so that a task's result does not depend on
        its stack. Rows still get independent draws, so the certificate of a single task may use it.
        A bound that averages over tasks must not, as it needs their draws to be independent.
        """

    @abstractmethod
    def unstack(self) -> list[Any]:
        """Each task's predictor, as numpy data."""

    @property
    def draw_limits(self) -> DrawLimits:
        return DrawLimits(per_block=DRAWS_PER_BLOCK, per_task=DRAWS_PER_TASK)

    def risks(
        self, rows: TaskRows, costs: RowCosts, generator: torch.Generator, share_draws: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each task's mean cost over whole passes through its rows, and its number of passes.

        Both are (tasks,). The number of passes depends on the sizes alone, and never on the costs.
        A subclass that computes the mean exactly gives infinitely many. No task may be empty.
        """
        limits = self.draw_limits
        n_passes = np.clip(limits.per_task // rows.sizes, _FEWEST_PASSES, _MOST_PASSES)
        n_draws = n_passes * rows.sizes
        cost_sums = np.zeros(len(rows))
        draw = self._drawer(rows, generator, share_draws)
        for block in rows.blocks(n_draws, limits.per_block):
            cost_sums[block.tasks] += (costs(block.rows, draw(block)) * block.counted).sum(axis=1)
        return cost_sums / n_draws, n_passes

    def _drawer(
        self, rows: TaskRows, generator: torch.Generator, share_draws: bool
    ) -> Callable[[Block], Tensor]:
        """`draw_outputs` for blocks of these rows. A subclass may prepare what all passes share."""
        return lambda block: self.draw_outputs(block.tasks, block.X, generator, share_draws)
