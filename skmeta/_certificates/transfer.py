"""Certificates of the whole procedure, from running the base learner on many tasks."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from skmeta._certificates import limits
from skmeta._certificates.record import Certificate, round_up, voided
from skmeta._learners.base import BaseLearner, Solver
from skmeta._losses import Loss
from skmeta._runtime.seeds import Stream, derive, generator
from skmeta._runtime.workers import Runtime
from skmeta._tasks.validation import Task, sizes_of
from skmeta.bounds import Bound
from skmeta.bounds._base import Terms

Split = tuple[Task, np.ndarray, int]  # a task, an order of its rows, and how many are support

_MONTE_CARLO_SHARE = 0.1
_HOPELESS = 0.999  # kl bounds only approach 1
_FEW_QUERY_ROWS, _SPLITS_FOR_FEW = 50, 3
_ONE_TASK = (
    "one task says nothing about other tasks. Use the adapted model's own certificate, "
    "or give more tasks."
)


def _blank(
    kind: Literal["bound", "holdout"],
    formula: str,
    n_support: np.ndarray,
    n_classes: int,
    delta: float,
) -> Certificate:
    return Certificate(
        value=1.0,
        delta=delta,
        kind=kind,
        formula=formula,
        n_classes=n_classes,
        n_tasks=len(n_support),
        n_support=(int(n_support.min()), int(n_support.max())),
    )


def _row_picker(learner: BaseLearner) -> np.random.Generator:
    # Each task gets its own order, or rows that were recorded in a fixed order would be
    # split in the same way in every task.
    return np.random.default_rng(derive(learner.settings.seed, Stream.CERTIFYING_ROWS))


def bound_certificate(
    learner: BaseLearner,
    tasks: Sequence[Task],
    n_support: np.ndarray,
    loss: Loss,
    bound: Bound,
    delta: float,
    runtime: Runtime,
    hyper_kl: float = 0.0,
    obstacle: str | None = None,
) -> Certificate:
    """Adapt on `n_support` rows of each task, and put the measured terms into `bound`.

    `hyper_kl` is 0 if the learner has not seen these tasks. An `obstacle` says why the
    proof does not apply.
    """
    blank = _blank("bound", _name(bound), n_support, learner.targets.n_classes, delta)
    blank = replace(blank, hyper_kl=hyper_kl)
    sizes = n_support - learner.settings.n_prior_rows(n_support)
    if reason := _hopeless(bound, sizes, hyper_kl, delta) or obstacle:
        return voided(blank, reason)

    rng = _row_picker(learner)
    samples = [
        (index, task.take(rng.permutation(len(task.y))[:size]))
        for index, (task, size) in enumerate(zip(tasks, n_support, strict=True))
    ]
    measure = partial(_measure_terms, loss)
    risks, kls, passes = np.array(learner.map(measure, samples, n_support, runtime)).T
    return with_bound(blank, bound, risks, kls, sizes, passes * sizes)


def _name(bound: Bound) -> str:
    return " ".join(repr(bound).split())


def _hopeless(bound: Bound, sizes: np.ndarray, hyper_kl: float, delta: float) -> str | None:
    """Why even a perfect learner could not be certified, if that is so."""
    if len(sizes) < 2:
        return _ONE_TASK
    zeros = np.zeros(len(sizes))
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
    n_tasks, delta_mc = len(risks), _MONTE_CARLO_SHARE * blank.delta
    if bound._needs_each_risk:
        safe_risks = limits.chernoff(risks, n_draws, delta_mc / n_tasks)
    else:
        safe_mean = limits.chernoff(risks.mean(), n_tasks * n_draws.min(), delta_mc)
        safe_risks = np.full(n_tasks, safe_mean)
    delta = blank.delta - delta_mc
    terms = Terms.of(safe_risks, kls, sizes, blank.hyper_kl, delta)
    observed, value = map(float, bound._levels(terms))
    return replace(
        blank,
        value=round_up(value),
        formula=_name(bound),
        empirical_error=float(risks.mean()),
        monte_carlo_term=float(safe_risks.mean() - risks.mean()),
        task_term=observed - float(safe_risks.mean()),
        environment_term=value - observed,
        risks=tuple(risks.tolist()),
        kls=tuple(kls.tolist()),
        sizes=tuple(sizes.tolist()),
        n_draws=tuple(n_draws.astype(int).tolist()),
        delta_shares=(("Monte Carlo", delta_mc), *bound._delta_shares(delta).items()),
        tighter_bound=_tighter_bound(bound, sizes),
    )


def holdout_certificate(
    learner: BaseLearner,
    tasks: Sequence[Task],
    n_support: np.ndarray,
    loss: Loss,
    delta: float,
    runtime: Runtime,
    obstacle: str | None = None,
) -> Certificate:
    """Adapt on `n_support` rows of each task, and count the errors of `predict` on the rest."""
    blank = _blank("holdout", "a betting limit", n_support, learner.targets.n_classes, delta)
    if reason := _ONE_TASK if len(tasks) < 2 else obstacle:
        return voided(blank, reason)
    n_query = sizes_of(tasks) - n_support
    # The limit rewards steady scores, so a task with few rows averages several splits.
    n_splits = np.where(n_query < _FEW_QUERY_ROWS, _SPLITS_FOR_FEW, 1)
    owners, rng = np.repeat(np.arange(len(tasks)), n_splits), _row_picker(learner)
    splits = [(tasks[i], rng.permutation(len(tasks[i].y)), n_support[i]) for i in owners.tolist()]
    scores = np.bincount(owners, query_risks(learner, splits, loss, runtime)) / n_splits
    value = limits.betting(scores, delta)
    return replace(
        blank,
        value=round_up(value),
        empirical_error=float(scores.mean()),
        monte_carlo_term=0.0,
        task_term=0.0,
        environment_term=value - float(scores.mean()),
        risks=tuple(scores.tolist()),
        sizes=tuple(n_query.tolist()),
        delta_shares=(("environment level", delta),),
    )


def query_risks(
    learner: BaseLearner, splits: list[Split], loss: Loss, runtime: Runtime
) -> list[float]:
    """The mean loss of `predict` on each split's query rows."""
    sizes = np.array([split[2] for split in splits])
    return learner.map(partial(_measure_queries, loss), splits, sizes, runtime)


def _measure_queries(loss: Loss, solver: Solver, splits: list[Split]) -> list[float]:
    support = solver.support_rows([task.take(order[:size]) for task, order, size in splits])
    query = solver.query_rows([task.take(order[size:]) for task, order, size in splits])
    return solver.fixed(support).risks(query, solver.learner.row_losses(loss)).tolist()
