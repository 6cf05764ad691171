"""Certificates of the whole procedure, from each task's rows that were not adapted on."""

from functools import partial

import numpy as np

from skmeta._certificates import limits
from skmeta._certificates.evidence import Evidence
from skmeta._certificates.record import Certificate, concluded, spendable, voided
from skmeta._certificates.screening import Population
from skmeta._families.costs import EncodedLoss, mean_by_task
from skmeta._learners.base import Learner
from skmeta._runtime.workers import Runtime

_ENOUGH_QUERY_ROWS, _MOST_SPLITS = 64, 6


def holdout_certificate(
    learner: Learner,
    population: Population,
    blank: Certificate,
    loss: EncodedLoss,
    runtime: Runtime,
    rng: np.random.Generator,
) -> Certificate:
    """Adapt on each task's support rows, and count the loss of `predict` on the rest."""
    rows, n_support, quantile, delta = (
        population.rows,
        population.n_support,
        blank.quantile,
        spendable(blank),
    )
    needed = limits.tasks_for_quantile(quantile, limits.TASK_FAILURE, delta) if quantile else 0
    if quantile and rows.n_tasks < needed:
        return voided(
            blank,
            f"it takes {needed:,} tasks to speak of {100 * quantile:g}% of all tasks, and there "
            f"are {rows.n_tasks:,}. Give more, or lower quantile.",
        )
    n_query, n_splits, is_random = (
        rows.sizes - n_support,
        np.ones_like(n_support),
        blank.split == "random",
    )
    if (
        is_random and not quantile
    ):  # the limit rewards steady scores, so few rows take several splits
        wanted = np.minimum(-(-_ENOUGH_QUERY_ROWS // n_query), _MOST_SPLITS)
        n_splits = np.where(n_support > 0, wanted, 1)
    tasks, counts = np.arange(rows.n_tasks).repeat(n_splits), n_query * n_splits
    support, query = rows.episodes(tasks, n_support[tasks], rng if is_random else None)
    answers = learner.query_answers(support, query, runtime)
    costs, totals = (mean_by_task(f(query.y, answers), counts) for f in (loss.costs, loss.members))
    if not totals.any(0).all():
        return voided(blank, f"no measured row is of a class that the {loss.name} needs.")
    evidence = Evidence(costs, totals, n_query, population.is_suspect).with_copies(
        population.n_copies
    )
    record = partial(evidence.recorded, blank, loss, query.y, counts)
    if not quantile:
        value = limits.by_betting(evidence, delta)
        return concluded(
            record(rows.sizes), value, {"environment level": delta}, (0, 0, value - evidence.loss())
        )

    def at_quantile(costs: np.ndarray) -> np.ndarray:
        return np.quantile(costs[..., 0], quantile, axis=-1, method="inverted_cdf")

    own = limits.of_each_task(evidence, loss.is_zero_or_one)
    value = limits.quantile_limit(own, quantile, limits.TASK_FAILURE, delta)
    of_limits = min(value, float(at_quantile(own[:, None])))
    terms = 0, of_limits - at_quantile(evidence.costs), value - of_limits
    return concluded(record(n_splits, at_quantile), value, {"environment level": delta}, terms)
