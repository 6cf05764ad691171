"""Whether one learner is clearly better than another, on rows that neither has adapted on.

`fit_prior` and `from_scratch` go through their candidates in order, and keep the earlier of two
unless `is_clearly_better` says so of the later one. Both learners adapt on the same episodes, and
the differences between their scores are set against the standard error of those differences.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from skmeta._data.rows import Rows
from skmeta._families.costs import mean_by_task
from skmeta._families.links import Softmax
from skmeta._families.numbers import Numbers
from skmeta._learners.base import Learner
from skmeta._learners.validation import Episodes, log_losses, targets_of, validation_episodes
from skmeta._runtime.workers import Runtime

# Fewer validation tasks than this give no usable standard error between tasks.
ENOUGH_TASKS = 5
# The lead, in standard errors, that a later learner of the same family needs.
_LEARNER_MARGIN = 1
# The lead that another family needs, as a family also changes what users' predictions mean.
_FAMILY_MARGIN = 2
# A family is refused if its squared error is this many times the other's. One exploding
# prediction raises the standard error too, so that a margin alone would not catch it.
_MAX_ERROR_RATIO = 1.5
# Families are compared on intervals that are meant to hold these fractions of the targets.
_COVERAGES = (0.5, 0.9)
_OFTEN = 0.1  # as a share of the rows
# Keeps a task with a score of 0 from a division by 0.
_TINY = 1e-300


def is_clearly_better(challenger: Learner, best: Learner, tasks: Rows, runtime: Runtime) -> bool:
    """Whether `challenger` should replace `best`, going by episodes drawn from `tasks`."""
    # The challenger is the slower learner, so its network says how many episodes are affordable.
    network = challenger.network_on(runtime.device)
    # Learners differ most with few support rows, where some classes may be missing altogether.
    episode_sets = validation_episodes(tasks, challenger, network, always_few=True)
    if type(challenger.family) is type(best.family):
        return _has_lower_log_loss(challenger, best, episode_sets, runtime, margin=_LEARNER_MARGIN)
    if best.family.targets.are_numbers:
        return _has_better_family(challenger, best, episode_sets, runtime)
    # One of them has the classes in an order. That is the simpler model, so it wins a tie.
    margin = _LEARNER_MARGIN if isinstance(challenger.family.link, Softmax) else -_LEARNER_MARGIN
    return _has_lower_log_loss(challenger, best, episode_sets, runtime, margin=margin)


def _query_outputs(learner: Learner, episodes: Episodes, runtime: Runtime) -> Tensor:
    return learner.query_outputs(episodes.support, episodes.query, runtime)


def _has_lower_log_loss(
    challenger: Learner,
    best: Learner,
    episode_sets: list[Episodes],
    runtime: Runtime,
    *,
    margin: float,
) -> bool:
    """Compare the log losses, summed over the `episode_sets`: one for each support size."""

    def episode_losses(learner: Learner, episodes: Episodes) -> np.ndarray:
        return log_losses(
            [_query_outputs(learner, episodes, runtime)], episodes.query, learner.family
        )

    gains = [
        episode_losses(best, episodes) - episode_losses(challenger, episodes)
        for episodes in episode_sets
    ]
    total_gain = sum(gain.mean() for gain in gains)
    standard_error = np.sqrt(sum(gain.var() / len(gain) for gain in gains))
    return bool(total_gain > margin * standard_error)


class _RowScores(NamedTuple):
    """How a regressor did on each query row. The first axis of every array is the rows."""

    predictions: np.ndarray
    reaches: np.ndarray  # (rows, 2): the widest interval, before it is clipped to any range
    interval_scores: np.ndarray
    squared_errors: np.ndarray


def _has_better_family(
    challenger: Learner, best: Learner, episode_sets: list[Episodes], runtime: Runtime
) -> bool:
    """Compare intervals and errors, as the log loss of a count and of an amount do not compare.

    The challenger needs clearly better intervals, and a squared error that is not clearly worse.
    If it is the natural choice for the targets, it only must not be clearly worse in either.
    """
    query = Rows.followed_by(*(episodes.query for episodes in episode_sets))
    weights = targets_of(query, best.family)[1][0].numpy()
    new = _row_scores(challenger, episode_sets, query.y, runtime)
    old = _row_scores(best, episode_sets, query.y, runtime)

    # Errors are relative to their task's size, so that one task with huge targets does not decide.
    sizes = mean_by_task((np.abs(query.y) + np.abs(old.predictions))[:, None], query.sizes)
    sizes = (sizes + np.median(sizes) + _TINY**0.25)[query.task_of_row, 0]
    new_errors = weights * new.squared_errors / sizes**2
    old_errors = weights * old.squared_errors / sizes**2
    if new_errors.sum() > _MAX_ERROR_RATIO * old_errors.sum():
        return False
    # The challenger competes only if its range suits the targets. If the other's intervals often
    # leave that range before they are clipped, the challenger is the natural choice.
    assert isinstance(challenger.family, Numbers)
    leaves_range = (old.reaches != old.reaches.clip(*challenger.family.noise.domain)).any(axis=1)
    is_natural = leaves_range.mean() > _OFTEN
    if _mean_exceeds(
        new_errors - old_errors, _FAMILY_MARGIN if is_natural else _LEARNER_MARGIN, query
    ):
        return False

    # Gains are relative to their task's scores, so that tasks with large targets do not dominate.
    both_scores = weights * (new.interval_scores + old.interval_scores)
    task_scales = mean_by_task(both_scores[:, None], query.sizes)[query.task_of_row, 0]
    gains = weights * (old.interval_scores - new.interval_scores) / (task_scales + _TINY)
    return _mean_exceeds(gains, -_FAMILY_MARGIN if is_natural else _FAMILY_MARGIN, query)


def _row_scores(
    learner: Learner, episode_sets: list[Episodes], y: np.ndarray, runtime: Runtime
) -> _RowScores:
    """Score the query rows of all `episode_sets`, one set after another. `y` has the targets."""
    family = learner.family
    assert isinstance(family, Numbers)
    outputs = torch.cat(
        [_query_outputs(learner, episodes, runtime) for episodes in episode_sets], dim=2
    )
    interval_scores = np.zeros(len(y))
    for coverage in _COVERAGES:
        low, high = family.noise.intervals(outputs, coverage).T
        # The interval score (Gneiting and Raftery 2007), times alpha / 2 for alpha = 1 - coverage:
        # alpha / 2 * width + the distance from the target to the interval.
        interval_scores += (1 - coverage) / 2 * (high - low) + np.abs(y - y.clip(low, high))
    predictions = family.decide(outputs)[0].numpy()
    unclipped = replace(family, floor=-np.inf, ceiling=np.inf)
    reaches = unclipped.noise.intervals(outputs, max(_COVERAGES))
    return _RowScores(predictions, reaches, interval_scores, np.square(predictions - y))


def _mean_exceeds(values: np.ndarray, n_standard_errors: float, query: Rows) -> bool:
    """Whether the mean of `values`, one for each query row, is above so many standard errors.

    The standard error is taken between episodes, or between rows if there are too few episodes.
    """
    if query.n_tasks >= ENOUGH_TASKS:
        values = mean_by_task(values[:, None], query.sizes)
    return bool(values.mean() > n_standard_errors * values.std() / len(values) ** 0.5)
