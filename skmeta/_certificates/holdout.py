"""Certificates of the whole procedure, from each task's rows that were not adapted on."""

from dataclasses import replace
from functools import partial

import numpy as np

from skmeta._certificates import limits
from skmeta._certificates.claim import Claim, best_constant
from skmeta._certificates.record import Certificate, concluded, spendable, voided
from skmeta._certificates.screening import Population, with_copies
from skmeta._certificates.transfer import (
    Episode,
    blank_for,
    over_rows,
    random_split,
    row_picker,
    too_few,
)
from skmeta._data.validation import Pooled, sizes_of
from skmeta._families.costs import EncodedLoss, mean_by_task
from skmeta._learners.base import BaseLearner, Solver
from skmeta._runtime.workers import Runtime

_ENOUGH_QUERY_ROWS, _MOST_SPLITS = 64, 6
_TASK_FAILURE = 0.2  # of each task's own limit, in a certificate of a quantile


def holdout_certificate(
    learner: BaseLearner,
    population: Population,
    claim: Claim,
    runtime: Runtime,
    *,
    split: str = "random",
    quantile: float | None = None,
) -> Certificate:
    """Adapt on each task's support rows, and count the loss of `predict` on the rest."""
    formula = "a betting limit" if quantile is None else "an order statistic of the tasks' limits"
    blank = blank_for(claim, "holdout", formula, population)
    blank = replace(blank, split=split, quantile=quantile)
    if reason := too_few(population, None) or _too_few_for_quantile(blank):
        return voided(blank, reason)
    tasks, n_support, loss = population.tasks, population.n_support, claim.loss
    n_query = sizes_of(tasks) - n_support

    n_splits = np.ones(len(tasks), dtype=int)
    if split == "ordered":
        places = (np.split(np.arange(len(t.y)), [k]) for t, k in zip(tasks, n_support, strict=True))
        episodes = [
            (task, first, later) for task, (first, later) in zip(tasks, places, strict=True)
        ]
    else:
        # The limit rewards steady scores, so a task with few rows averages several splits.
        if quantile is None:
            wanted = np.minimum(-(-_ENOUGH_QUERY_ROWS // n_query), _MOST_SPLITS)
            n_splits = np.where(n_support > 0, wanted, 1)
        rng, owners = row_picker(learner), np.repeat(np.arange(len(tasks)), n_splits)
        episodes = [random_split(tasks[i], n_support[i], rng) for i in owners.tolist()]

    scores = mean_by_task(query_risks(learner, episodes, loss, runtime), n_splits)
    y, counts = np.concatenate([task.y[rows] for task, _, rows in episodes]), n_query * n_splits
    totals = mean_by_task(loss.members(y), counts)
    scores = with_copies(scores, population.n_copies[:, None], n_query[:, None], totals)
    blank = replace(blank, sizes=tuple(n_query.tolist()))
    if quantile is not None:
        return _of_quantile(blank, quantile, scores[:, 0], loss, y)
    if not totals.any(0).all():
        return voided(blank, f"no measured row is of a class that the {loss.name} needs.")
    delta = spendable(blank) / scores.shape[1]
    value = np.mean(
        [
            limits.betting_limit(a, delta, b, suspects=population.is_suspect)
            for a, b in zip(scores.T, totals.T, strict=True)
        ]
    )

    def measured(risks: np.ndarray) -> np.ndarray:
        return (risks.sum(-2) / totals.sum(0)).mean(-1)

    risk, by_row = float(measured(scores)), over_rows(population, scores, totals)
    return concluded(
        best_constant(blank, *loss.constant_risks(y, counts), measured),
        value,
        {"environment level": spendable(blank)},
        empirical_error=risk,
        environment_term=value - risk,
        risks=(scores / totals.mean(0)).mean(1),
        row_error=by_row and blank.largest * by_row,
    )


def _too_few_for_quantile(blank: Certificate) -> str | None:
    if blank.quantile is None:
        return None
    needed = limits.tasks_for_quantile(blank.quantile, _TASK_FAILURE, spendable(blank))
    if blank.n_tasks >= needed:
        return None
    return (
        f"it takes {needed:,} tasks to speak of {100 * blank.quantile:g}% of all tasks, and "
        f"there are {blank.n_tasks:,}. Give more, or lower quantile."
    )


def _of_quantile(
    blank: Certificate, quantile: float, scores: np.ndarray, loss: EncodedLoss, y: np.ndarray
) -> Certificate:
    sizes = np.array(blank.sizes)
    if loss.is_zero_or_one:
        own = limits.clopper_pearson(np.rint(scores * sizes), sizes, _TASK_FAILURE)
    else:
        own = limits.chernoff(scores, sizes, _TASK_FAILURE)
    own[list(blank.suspects)] = 1
    value = limits.quantile_limit(own, quantile, _TASK_FAILURE, spendable(blank))
    measured = partial(np.quantile, q=quantile, axis=-1, method="inverted_cdf")
    risk, of_limits = float(measured(scores)), min(value, float(measured(own)))
    answers, risks = loss.constant_risks(y, sizes)
    return concluded(
        best_constant(blank, answers, risks[..., 0], measured),
        value,
        {"environment level": spendable(blank)},
        empirical_error=risk,
        task_term=of_limits - risk,
        environment_term=value - of_limits,
        risks=scores,
    )


def query_risks(
    learner: BaseLearner, episodes: list[Episode], loss: EncodedLoss, runtime: Runtime
) -> np.ndarray:
    """The mean cost of `predict` on each episode's query rows: (episodes, groups)."""
    # `adapt` takes no label that the model lacks, so a user would adapt on the other rows.
    known = learner.targets.is_known
    episodes = [(task, rows[known(task.y[rows])], query) for task, rows, query in episodes]
    sizes = np.array([len(rows) for _, rows, _ in episodes])
    measure, unadapted = partial(_measure_queries, loss), partial(_measure_unadapted, loss)
    return np.array(learner.map(measure, episodes, sizes, runtime, without_rows=unadapted))


def _measure_queries(loss: EncodedLoss, solver: Solver, episodes: list[Episode]) -> np.ndarray:
    support = solver.support_rows(Pooled.of([task.take(rows) for task, rows, _ in episodes]))
    query = solver.query_rows(Pooled.of([task.take(rows) for task, _, rows in episodes]))
    return solver.fixed(support).risks(query, solver.learner.row_losses(loss))


def _measure_unadapted(loss: EncodedLoss, solver: Solver, episodes: list[Episode]) -> np.ndarray:
    learner, query = solver.learner, [task.take(rows) for task, _, rows in episodes]
    X, y, sizes = Pooled.of(query)
    predicted = learner.predict(learner.unadapted, X, solver.network.device)
    return mean_by_task(loss.costs(y, predicted), sizes)
