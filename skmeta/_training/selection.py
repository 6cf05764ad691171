"""Comparing base learners on the validation tasks."""

from collections.abc import Sequence

import numpy as np

from skmeta._data.validation import Pooled, Task, sizes_of
from skmeta._learners.base import BaseLearner, Solver
from skmeta._learners.trainer import Trainer
from skmeta._learners.validation import validation_episodes
from skmeta._network.network import Network
from skmeta._runtime.workers import Runtime

Episode = tuple[Task, Task]

# So few tasks can hardly tell the learners apart, and shared layers memorise the few others.
_ENOUGH_TASKS, _BENEFIT_OF_THE_DOUBT = 5, -2  # in standard errors


class Lost(Exception):
    """Stops the training of a learner that did not do clearly better than an earlier one."""


class Contest:
    """Judges every learner by its log loss on the same episodes, and remembers the best."""

    def __init__(self, tasks: Sequence[Task], runtime: Runtime) -> None:
        """`tasks` have their rows in random order."""
        self._tasks, self._runtime = tasks, runtime
        self._levels: list[list[Episode]] = []
        self._best: list[np.ndarray] = []

    def enter(self, trainer: Trainer, learner: BaseLearner) -> None:
        """Raise `Lost` unless `learner` beats the best so far by more than a standard error."""
        self._levels = self._levels or self._draw(learner, trainer.network)
        losses = [
            np.array(
                learner.map(_log_losses, level, sizes_of([s for s, _ in level]), self._runtime)
            )
            for level in self._levels
        ]
        if self._best:
            gains = [best - loss for best, loss in zip(self._best, losses, strict=True)]
            is_favoured = not trainer.shares_layers and len(self._tasks) < _ENOUGH_TASKS
            margin = _BENEFIT_OF_THE_DOUBT if is_favoured else 1
            error = np.sqrt(sum(gain.var() / len(gain) for gain in gains))

            if not sum(gain.mean() for gain in gains) > margin * error:
                raise Lost
        self._best = losses

    def _draw(self, learner: BaseLearner, network: Network) -> list[list[Episode]]:
        pooled = Task(*map(np.concatenate, zip(*self._tasks, strict=True)))
        sizes = sizes_of(self._tasks)
        # Learners differ most with few rows, where a blind head lacks some classes altogether.
        levels = validation_episodes(
            np.cumsum(sizes) - sizes, sizes, learner, network, always_few=True
        )
        return [
            [
                (pooled.take(np.arange(a, a + n)), pooled.take(np.arange(b, b + m)))
                for a, n, b, m in level.T
            ]
            for _, level in levels
        ]


def _log_losses(solver: Solver, episodes: list[Episode]) -> np.ndarray:
    support, query = map(Pooled.of, zip(*episodes, strict=True))
    predictors, rows = solver.fixed(solver.support_rows(support)), solver.query_rows(query)
    sums, y = np.zeros(len(rows)), rows.y.cpu()
    for tasks, X, places, counted in rows.each_once(solver.network):
        losses = solver.learner.likelihood.predictive_losses(
            predictors.outputs(tasks, X).cpu(), y[places]
        )
        sums[tasks] += (losses.numpy() * rows.row_weights(places) * counted).sum(1)
    return sums / rows.sizes
