"""The hold-out certificate: adapt on some rows of each task, and score `predict` on the others.

`certify_tasks` calls `holdout_certificate` with the screened tasks. A task's *score* is its mean
loss on the query rows. The scores are independent values in [0, 1], so the confidence limits on
them treat the learner as a black box. docs/proofs.md derives them under "holdout".
"""

from typing import NamedTuple

import numpy as np

from skmeta._certificates import limits
from skmeta._certificates.evidence import Evidence
from skmeta._certificates.record import (
    AddedTerms,
    Certificate,
    concluded,
    delta_per_candidate,
    voided,
)
from skmeta._certificates.screening import Population
from skmeta._families.costs import EncodedLoss, mean_by_task
from skmeta._learners.base import Learner
from skmeta._runtime.workers import Runtime

# The betting limit is lower if the scores vary less. So a task with few query rows is scored on
# several random splits, until about this many rows are scored. `benchmarks.heuristics` measures
# how much nearer that brings the limit to the measured loss.
_ENOUGH_QUERY_ROWS = 64
# Each split takes another adaptation, so this trades that variance against time.
_MOST_SPLITS = 6


class _Scores(NamedTuple):
    """The tasks' scores, and the targets that they were taken on."""

    evidence: Evidence
    y: np.ndarray  # of the query rows of all splits, one task after another
    n_scored: np.ndarray  # (n_tasks,), how many of those belong to each task


def holdout_certificate(
    learner: Learner,
    population: Population,
    blank: Certificate,
    loss: EncodedLoss,
    *,
    runtime: Runtime,
    rng: np.random.Generator,
) -> Certificate:
    """Fill in `blank` with a limit on the mean over tasks, or on the quantile that it asks for."""
    rows = population.rows
    if reason := _too_few_for_quantile(blank, rows.n_tasks):
        return voided(blank, reason)

    n_query = rows.sizes - population.n_support
    n_splits = _n_splits(blank, n_support=population.n_support, n_query=n_query)
    task_of_split = np.arange(rows.n_tasks).repeat(n_splits)
    support, query = rows.episodes(
        task_of_split,
        population.n_support[task_of_split],
        rng if blank.split == "random" else None,  # None adapts on each task's first rows
    )
    answers = learner.query_answers(support, query, runtime)

    n_scored = n_query * n_splits
    evidence = Evidence(
        costs=mean_by_task(loss.costs(query.y, answers), n_scored),
        totals=mean_by_task(loss.members(query.y, answers), n_scored),
        sizes=n_query,
        is_suspect=population.is_suspect,
    )
    if not evidence.has_every_group:
        return voided(
            blank,
            f"the measured rows lack a class that the {loss.name} needs. Pass tasks that have rows "
            "of that class, or choose another loss.",
        )
    scores = _Scores(evidence.with_copies(population.n_copies), query.y, n_scored)
    if blank.quantile:
        return _limit_on_quantile(blank, scores, loss, quantile=blank.quantile)
    return _limit_on_mean(blank, scores, loss, task_sizes=rows.sizes)


def _too_few_for_quantile(blank: Certificate, n_tasks: int) -> str | None:
    """Say how many tasks the quantile of `blank` takes, if it has one and these are too few."""
    if not blank.quantile:
        return None
    n_needed = limits.tasks_for_quantile(
        blank.quantile, limits.TASK_FAILURE, delta_per_candidate(blank)
    )
    if n_tasks >= n_needed:
        return None
    return (
        f"a promise about {100 * blank.quantile:g}% of new tasks takes {n_needed:,} measured "
        f"tasks, and there are {n_tasks:,}. Pass more tasks, or lower quantile."
    )


def _n_splits(blank: Certificate, *, n_support: np.ndarray, n_query: np.ndarray) -> np.ndarray:
    """Decide from sizes alone on how many splits each task is scored."""
    # There is only one ordered split. A quantile needs a limit for each task, and so independent
    # rows, which the rows of several splits are not.
    if blank.split != "random" or blank.quantile:
        return np.ones_like(n_support)
    n_wanted = np.ceil(_ENOUGH_QUERY_ROWS / n_query).astype(int)
    # With no rows to adapt on, all splits are the same.
    return np.where(n_support > 0, np.minimum(n_wanted, _MOST_SPLITS), 1)


def _limit_on_mean(
    blank: Certificate, scores: _Scores, loss: EncodedLoss, *, task_sizes: np.ndarray
) -> Certificate:
    delta = delta_per_candidate(blank)
    evidence = scores.evidence
    value = limits.by_betting(evidence, delta)
    measured = evidence.recorded(blank, loss, scores.y, scores.n_scored, task_sizes=task_sizes)
    environment_term = value - evidence.loss()
    return concluded(
        measured, value, {"environment level": delta}, AddedTerms(environment=environment_term)
    )


def _limit_on_quantile(
    blank: Certificate, scores: _Scores, loss: EncodedLoss, *, quantile: float
) -> Certificate:
    """Give each task an upper limit of its own, and take an order statistic of those."""

    def at_quantile(costs: np.ndarray) -> np.ndarray:
        """Take the quantile over tasks of `costs`, which have the shape (..., n_tasks, 1)."""
        return np.quantile(costs[..., 0], quantile, axis=-1, method="inverted_cdf")

    delta = delta_per_candidate(blank)
    evidence = scores.evidence
    task_limits = limits.of_each_task(evidence, loss.is_zero_or_one)
    value = limits.quantile_limit(task_limits, quantile, limits.TASK_FAILURE, delta)

    # The gap from the quantile of the scores to that of the tasks' limits is due to having few
    # rows. The gap from there to the value is due to having few tasks.
    quantile_of_limits = min(value, float(at_quantile(task_limits[:, None])))
    task_term = quantile_of_limits - at_quantile(evidence.costs)
    environment_term = value - quantile_of_limits
    measured = evidence.recorded(
        blank, loss, scores.y, scores.n_scored, task_sizes=None, summary=at_quantile
    )
    terms = AddedTerms(task=task_term, environment=environment_term)
    return concluded(measured, value, {"environment level": delta}, terms)
