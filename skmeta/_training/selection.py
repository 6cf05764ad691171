"""Choosing among learners on the validation tasks."""

import numpy as np

from skmeta._data.rows import Rows
from skmeta._learners.base import Learner
from skmeta._learners.trainer import Trainer
from skmeta._learners.validation import Episodes, log_losses, validation_episodes
from skmeta._runtime.workers import Runtime

# So few tasks can hardly tell the learners apart, and shared layers memorise the few others.
_ENOUGH_TASKS, _BENEFIT_OF_THE_DOUBT = 5, -2  # in standard errors


class Lost(Exception):
    """Stops the training of a learner that did not do clearly better than an earlier one."""


class Selection:
    """Scores every learner by its log loss on the same episodes, and remembers the best."""

    def __init__(self, tasks: Rows, runtime: Runtime) -> None:
        self._tasks, self._runtime = tasks, runtime
        self._levels: list[Episodes] = []
        self._best: list[np.ndarray] = []

    def enter(self, trainer: Trainer, learner: Learner) -> None:
        """Raise `Lost` unless `learner` beats the best so far by more than a standard error."""
        # Learners differ most with few rows, where a blind head lacks some classes altogether.
        self._levels = self._levels or validation_episodes(
            self._tasks, learner, trainer.network, always_few=True
        )
        losses = [
            log_losses([learner.query_outputs(*level, self._runtime)], level.query, learner.family)
            for level in self._levels
        ]
        if self._best:
            gains = [best - loss for best, loss in zip(self._best, losses, strict=True)]
            is_favoured = not trainer.shares_layers and self._tasks.n_tasks < _ENOUGH_TASKS
            margin = _BENEFIT_OF_THE_DOUBT if is_favoured else 1
            error = np.sqrt(sum(gain.var() / len(gain) for gain in gains))
            if not sum(gain.mean() for gain in gains) > margin * error:
                raise Lost
        self._best = losses
