"""Choosing among learners and families on the validation tasks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from skmeta._data.rows import Rows
from skmeta._families.costs import mean_by_task
from skmeta._families.numbers import Numbers
from skmeta._learners.base import Learner
from skmeta._learners.validation import Episodes, log_losses, targets_of, validation_episodes
from skmeta._network.network import Network
from skmeta._runtime.workers import Runtime

# So few tasks can hardly tell the learners apart, and shared layers memorise the few others.
ENOUGH_TASKS, _BENEFIT_OF_THE_DOUBT = 5, -2  # in standard errors
_CLEARLY = 2  # standard errors
_MOST_ERROR = 1.5  # times the other family's. One explosion can hide in its standard error
_LEVELS = (0.5, 0.9)


class Lost(Exception):
    """Stops the training of a learner that did not do clearly better than an earlier one."""


@dataclass(frozen=True)
class _Entry:
    learner: Learner
    levels: list[Episodes]
    runtime: Runtime

    @cached_property
    def outputs(self) -> list[torch.Tensor]:
        """For each number of support rows."""
        return [self.learner.query_outputs(*each, self.runtime) for each in self.levels]


class Selection:
    """Scores every learner on the same episodes, and remembers the best."""

    def __init__(self, tasks: Rows, runtime: Runtime) -> None:
        self._tasks, self._runtime = tasks, runtime
        self._levels: list[Episodes] = []
        self._best: _Entry | None = None
        self._latest_glimpse: _Entry | None = None
        self._best_glimpse: _Entry | None = None

    def _entry(self, learner: Learner, network: Network) -> _Entry:
        # Learners differ most with few rows, where a blind head lacks some classes altogether.
        self._levels = self._levels or validation_episodes(
            self._tasks, learner, network, always_few=True
        )
        return _Entry(learner, self._levels, self._runtime)

    def glimpse(self, take: Callable[[], Learner], layers: str, network: Network) -> None:
        """Early in training, raise `Lost` if a learner is behind where the best one then was."""
        self._latest_glimpse = None
        if self._is_favoured(layers):
            return
        self._latest_glimpse = new = self._entry(take(), network)
        if (best := self._best_glimpse) and not self._is_better(new, best, 0, -1):
            raise Lost

    def enter(self, learner: Learner, network: Network, may_favour: bool = True) -> None:
        """Raise `Lost` unless `learner` clearly beats the best so far."""
        new, is_favoured = (
            self._entry(learner, network),
            may_favour and self._is_favoured(learner.layers),
        )
        margin = _BENEFIT_OF_THE_DOUBT if is_favoured else 1
        if self._best and not self._is_better(new, self._best, margin, _CLEARLY):
            raise Lost
        self._best, self._best_glimpse = new, self._latest_glimpse

    def _is_favoured(self, layers: str) -> bool:
        return layers == "all" and self._tasks.n_tasks < ENOUGH_TASKS

    def _is_better(self, new: _Entry, best: _Entry, margin: float, of_families: float) -> bool:
        """By so many standard errors."""
        if type(best.learner.family) is not type(new.learner.family):
            return self._is_better_family(new, best, of_families)
        gains = [
            log_losses([theirs], level.query, best.learner.family)
            - log_losses([ours], level.query, new.learner.family)
            for level, ours, theirs in zip(self._levels, new.outputs, best.outputs, strict=True)
        ]
        error = np.sqrt(sum(gain.var() / len(gain) for gain in gains))
        return bool(sum(gain.mean() for gain in gains) > margin * error)

    def _is_better_family(self, new: _Entry, best: _Entry, margin: float) -> bool:
        """Densities of counts and of amounts do not compare, but intervals and errors do."""
        query = Rows.followed_by(*(level.query for level in self._levels))
        weights = targets_of(query, best.learner.family)[1][0].numpy()
        (ours, our_means), (theirs, their_means) = (_scored(e, query.y) for e in (new, best))
        errors = [weights * np.square(means - query.y) for means in (our_means, their_means)]
        # Each task counts alike, whatever its level.
        sizes = mean_by_task((weights * (ours + theirs))[:, None], query.sizes)[query.owners, 0]
        margin = -1 if (their_means < 0).any() else margin  # as no target was negative
        is_better = _exceeds(weights * (theirs - ours) / (sizes + 1e-300), margin, query)
        is_off = errors[0].sum() > _MOST_ERROR * errors[1].sum()
        return is_better and not (is_off or _exceeds(errors[0] - errors[1], _CLEARLY, query))


def _exceeds(values: np.ndarray, n_errors: float, query: Rows) -> bool:
    """Whether the mean of the rows' values is above so many standard errors."""
    if query.n_tasks >= ENOUGH_TASKS:
        values = mean_by_task(values[:, None], query.sizes)
    return bool(values.mean() > n_errors * values.std() / len(values) ** 0.5)


def _scored(entry: _Entry, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's interval score (Gneiting and Raftery 2007), and its prediction."""
    family, outputs, scores = entry.learner.family, torch.cat(entry.outputs, 2), np.zeros(len(y))
    assert isinstance(family, Numbers)
    for level in _LEVELS:
        low, high = family.intervals(outputs, level).T
        scores += (1 - level) / 2 * (high - low) + np.abs(y - y.clip(low, high))
    return scores, family.decide(outputs)[0].numpy()
