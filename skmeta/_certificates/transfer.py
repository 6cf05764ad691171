"""Certificates of the whole procedure, from running the base learner on many tasks."""

import math
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from skmeta._certificates import limits
from skmeta._certificates.claim import Claim
from skmeta._certificates.record import Certificate, concluded, spendable, voided
from skmeta._certificates.screening import Population
from skmeta._certificates.second_prior import unfair_split
from skmeta._learners.base import BaseLearner, Solver
from skmeta._runtime.seeds import Stream, derive, generator
from skmeta._runtime.workers import Runtime
from skmeta._tasks.validation import Task, sizes_of
from skmeta.bounds import Bound
from skmeta.bounds._base import Terms
from skmeta.losses import Loss

Episode = tuple[Task, np.ndarray, np.ndarray]  # a task, its support rows and its query rows

_MONTE_CARLO_SHARE = 0.1
_HOPELESS = 0.999  # kl bounds only approach 1
_FEW_QUERY_ROWS, _SPLITS_FOR_FEW = 50, 3
_ONE_TASK = (
    "one task says nothing about other tasks. Use the adapted model's own certificate, "
    "or give more tasks."
)


def _blank(
    claim: Claim, kind: Literal["bound", "holdout"], formula: str, population: Population
) -> Certificate:
    if not population.tasks:
        return replace(claim.blank(kind, formula, np.zeros(1)), n_tasks=0)
    labels = np.concatenate([task.y for task in population.tasks])
    return replace(
        claim.blank(kind, formula, population.n_support),
        conditions=population.conditions,
        notes=population.left_out + population.notes + claim.targets.notes(labels),
    )


def _too_few(population: Population, obstacle: str | None) -> str | None:
    if len(population.tasks) > 1:
        return None
    if not population.left_out:
        return _ONE_TASK
    return obstacle or " ".join(["too few tasks are left. Use fresh ones.", *population.left_out])


def _row_picker(learner: BaseLearner) -> np.random.Generator:
    return np.random.default_rng(derive(learner.settings.seed, Stream.CERTIFYING_ROWS))


def _split(task: Task, n_support: int, rng: np.random.Generator) -> Episode:
    # Support rows stay in the user's order, as they would be when passed to `adapt`.
    order = rng.permutation(len(task.y))
    return task, np.sort(order[:n_support]), order[n_support:]


def bound_certificate(
    learner: BaseLearner,
    population: Population,
    claim: Claim,
    bound: Bound,
    runtime: Runtime,
    hyper_kl: float = 0.0,
    obstacle: str | None = None,
) -> Certificate:
    """Adapt on each task's support rows, and put the measured terms into `bound`.

    `hyper_kl` is 0 if the learner has not seen these tasks. An `obstacle` says why the
    proof does not apply.
    """
    blank = replace(_blank(claim, "bound", _name(bound), population), hyper_kl=hyper_kl)
    n_support, rng = population.n_support, _row_picker(learner)
    sizes = n_support - learner.settings.n_prior_rows(n_support)
    if reason := _too_few(population, obstacle) or _hopeless(bound, sizes, blank) or obstacle:
        return voided(blank, reason)

    episodes = map(partial(_split, rng=rng), population.tasks, n_support)
    samples = [task.take(support) for task, support, _ in episodes]
    if reason := unfair_split(learner.settings, samples):
        return voided(blank, reason)
    measure, items = partial(_measure_terms, claim.loss), list(enumerate(samples))
    risks, kls, passes = np.array(learner.map(measure, items, n_support, runtime)).T
    return with_bound(blank, bound, risks, kls, sizes, passes * sizes)


def _name(bound: Bound) -> str:
    return " ".join(repr(bound).split())


def _hopeless(bound: Bound, sizes: np.ndarray, blank: Certificate) -> str | None:
    """Why even a perfect learner could not be certified, if that is so."""
    zeros, hyper_kl, delta = np.zeros(len(sizes)), blank.hyper_kl, spendable(blank)
    best = float(bound._levels(Terms.of(zeros, zeros, sizes, hyper_kl, delta)).transfer)
    if not math.isfinite(best):
        return (
            "this bound needs at least 2 rows of every task, besides those that move the "
            "prior. Use KLBound(), or tasks with more rows."
        )
    if hyper_kl > 0 and best >= _HOPELESS:
        return (
            f"the prior was learned on these same {len(sizes):,} tasks, and the hyper-KL for "
            f"that is {hyper_kl:,.0f} nats. Keep some tasks out with holdout= (the default "
            "does from 20 tasks on), or call certify on fresh tasks. Each adapted model has "
            "its own certificate all the same."
        )
    return None


def _measure_terms(
    loss: Loss, solver: Solver, samples: list[tuple[int, Task]]
) -> list[tuple[float, float, int]]:
    indices, tasks = zip(*samples, strict=True)
    learner, rows = solver.learner, solver.support_rows(tasks)
    gibbs, kls = solver.gibbs(rows)
    # Risks are pooled over tasks, so no two tasks, and no two stacks, may share a draw.
    seed = derive(learner.settings.seed, Stream.TRANSFER_DRAWS, indices[0])
    draws = generator(seed, solver.network.device)
    risks, passes = gibbs.risks(
        solver.bound_rows(rows), learner.row_losses(loss), draws, share_draws=False
    )
    return list(zip(risks, kls, passes, strict=True))


def _tighter_bound(bound: Bound, sizes: np.ndarray) -> str | None:
    if not bound._is_exact_kl:
        return "KLBound()"
    pools_unequal_sizes = not bound._needs_each_risk and sizes.max() > 4 * sizes.min()
    return "KLBound(pooled=False)" if pools_unequal_sizes else None


def with_bound(
    blank: Certificate,
    bound: Bound,
    risks: np.ndarray,
    kls: np.ndarray,
    sizes: np.ndarray,
    n_draws: np.ndarray,
) -> Certificate:
    """Fill in `blank`, from risks that were estimated with `n_draws` in each task."""
    n_tasks, delta_mc = len(risks), _MONTE_CARLO_SHARE * spendable(blank)
    if bound._needs_each_risk:
        safe_risks = limits.chernoff(risks, n_draws, delta_mc / n_tasks)
    else:
        safe_mean = limits.chernoff(risks.mean(), n_tasks * n_draws.min(), delta_mc)
        safe_risks = np.full(n_tasks, safe_mean)
    delta = spendable(blank) - delta_mc
    terms = Terms.of(safe_risks, kls, sizes, blank.hyper_kl, delta)
    observed, value = map(float, bound._levels(terms))
    return concluded(
        blank,
        value,
        {"Monte Carlo": delta_mc} | bound._delta_shares(delta),
        formula=_name(bound),
        empirical_error=float(risks.mean()),
        monte_carlo_term=float(safe_risks.mean() - risks.mean()),
        task_term=observed - float(safe_risks.mean()),
        environment_term=value - observed,
        risks=tuple(risks.tolist()),
        kls=tuple(kls.tolist()),
        sizes=tuple(sizes.tolist()),
        n_draws=tuple(n_draws.astype(int).tolist()),
        tighter_bound=_tighter_bound(bound, sizes),
    )


def holdout_certificate(
    learner: BaseLearner,
    population: Population,
    claim: Claim,
    runtime: Runtime,
    obstacle: str | None = None,
) -> Certificate:
    """Adapt on each task's support rows, and count the errors of `predict` on the rest."""
    blank = _blank(claim, "holdout", "a betting limit", population)
    if reason := _too_few(population, obstacle) or obstacle:
        return voided(blank, reason)
    tasks, n_support = population.tasks, population.n_support
    n_query = sizes_of(tasks) - n_support
    # The limit rewards steady scores, so a task with few rows averages several splits.
    n_splits = np.where(n_query < _FEW_QUERY_ROWS, _SPLITS_FOR_FEW, 1)
    owners, rng = np.repeat(np.arange(len(tasks)), n_splits), _row_picker(learner)
    episodes = [_split(tasks[i], n_support[i], rng) for i in owners.tolist()]
    scores = np.bincount(owners, query_risks(learner, episodes, claim.loss, runtime)) / n_splits
    value = limits.betting(scores, spendable(blank))
    return concluded(
        blank,
        value,
        {"environment level": spendable(blank)},
        empirical_error=float(scores.mean()),
        environment_term=value - float(scores.mean()),
        risks=tuple(scores.tolist()),
        sizes=tuple(n_query.tolist()),
    )


def query_risks(
    learner: BaseLearner, episodes: list[Episode], loss: Loss, runtime: Runtime
) -> np.ndarray:
    """The mean loss of `predict` on each episode's query rows."""
    # `adapt` takes no label that the model lacks, so a user would adapt on the other rows.
    known = learner.targets.is_known
    episodes = [(task, rows[known(task.y[rows])], query) for task, rows, query in episodes]
    sizes, risks = np.array([len(rows) for _, rows, _ in episodes]), np.ones(len(episodes))
    if sizes.any():
        usable = [episode for episode, size in zip(episodes, sizes, strict=True) if size]
        measure = partial(_measure_queries, loss)
        risks[sizes > 0] = learner.map(measure, usable, sizes[sizes > 0], runtime)
    return risks


def _measure_queries(loss: Loss, solver: Solver, episodes: list[Episode]) -> list[float]:
    support = solver.support_rows([task.take(rows) for task, rows, _ in episodes])
    query = solver.query_rows([task.take(rows) for task, _, rows in episodes])
    return solver.fixed(support).risks(query, solver.learner.row_losses(loss)).tolist()
