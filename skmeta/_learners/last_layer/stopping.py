"""Averaging the parameters as training goes, and remembering the average that did best.

`EpisodicTrainer` scores the average on left-out tasks now and then. The first score is that of the
mixed model, before the network has taken a step, so the network is used only if it does better.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

# After each round, the average moves this far towards the parameters: a fraction 3 / (rounds + 2),
_AVERAGING_ROUNDS = 3
# but no less than this.
_LEAST_AVERAGING_RATE = 0.05
# To replace the mixed model, a later one must gain this many standard errors over it.
_FIRST_MARGIN = 1.0
# On a handful of rows, a standard error is itself a matter of luck. So the left-out rows together
# must also become likelier by so many nats, which a worse model manages one time in exp(this).
_LEAST_EVIDENCE = 3.0
# Training does not stop until this share of its steps has gone by without progress.
_PATIENCE_FRACTION = 1 / 3
# In each step, what the weights have learned decays by this times the learning rate.
_DECAY = 0.04


def decay(weights: list[Tensor], anchors: list[Tensor], learning_rate: float, n_steps: int) -> None:
    """Move the `weights` back towards their `anchors`, as far as `n_steps` of weight decay do."""
    kept = max(0.0, 1 - _DECAY * learning_rate) ** n_steps
    torch._foreach_lerp_([weight.data for weight in weights], anchors, 1 - kept)


class Average:
    """A moving average of some parameters, which removes most of the noise of their steps."""

    def __init__(self, parameters: list[Tensor]) -> None:
        self._parameters = [parameter.detach() for parameter in parameters]
        self.values = [parameter.clone() for parameter in self._parameters]
        self._n_rounds = 0

    def update(self) -> None:
        self._n_rounds += 1
        rate = max(_LEAST_AVERAGING_RATE, _AVERAGING_ROUNDS / (self._n_rounds + _AVERAGING_ROUNDS))
        torch._foreach_lerp_(self.values, self._parameters, rate)

    def restart(self, values: list[Tensor], n_rounds: int) -> None:
        """Set both the parameters and their average to `values`, an average of `n_rounds`."""
        torch._foreach_copy_(self._parameters, values)
        torch._foreach_copy_(self.values, values)
        self._n_rounds = n_rounds

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Within the block, the parameters hold their average."""
        latest = [parameter.clone() for parameter in self._parameters]
        torch._foreach_copy_(self._parameters, self.values)
        try:
            yield
        finally:
            torch._foreach_copy_(self._parameters, latest)


class BestSoFar:
    """The parameters with the lowest loss on left-out tasks, and when they were reached."""

    def __init__(
        self,
        values: list[Tensor],
        losses: np.ndarray,
        tasks: np.ndarray,
        *,
        n_rows: int,
        least_progress: float,
    ) -> None:
        """Start from the mixed model.

        `losses` are by episode or by row, and `tasks` are theirs. Those tasks have `n_rows` in all.
        Progress is a fall of the loss by `least_progress` nats a row.
        """
        self.values = [value.clone() for value in values]
        self.n_steps = 0  # that the network had taken
        self._first_losses = losses
        self._loss = losses.mean()
        self._last_progress = 0
        self._lowest_loss = losses.mean()
        self._tasks = tasks
        self._n_rows = n_rows
        self._least_progress = least_progress

    def consider(self, values: list[Tensor], losses: np.ndarray, n_steps: int) -> None:
        loss = losses.mean()
        if loss < self._lowest_loss - self._least_progress:
            self._lowest_loss = loss
            self._last_progress = n_steps
        if loss < self._loss and self._is_clear(self._first_losses - losses):
            self.values = [value.clone() for value in values]
            self.n_steps = n_steps
            self._loss = loss

    def _is_clear(self, gains: np.ndarray) -> bool:
        has_evidence = gains.mean() * self._n_rows > _LEAST_EVIDENCE
        return has_evidence and _mean_in_standard_errors(gains, self._tasks) > _FIRST_MARGIN

    def has_stalled(self, n_steps: int, patience: int) -> bool:
        """Whether the latest `patience` steps, or more in a long run, have made no progress."""
        return n_steps - self._last_progress >= max(patience, _PATIENCE_FRACTION * n_steps)


def _mean_in_standard_errors(gains: np.ndarray, tasks: np.ndarray) -> float:
    """The mean of episodes' `gains`, over its standard error between their `tasks`."""
    _, task_of_episode = np.unique(tasks, return_inverse=True)
    departures = np.bincount(task_of_episode, gains - gains.mean())
    # However few the tasks, their episodes vary too.
    of_sum = max(np.linalg.norm(departures), np.linalg.norm(gains - gains.mean()))
    return float(gains.sum() / (of_sum + np.finfo(float).tiny))
