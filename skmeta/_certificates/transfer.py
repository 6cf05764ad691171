"""Certificates of the whole procedure, from running the base learner on many tasks."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from skmeta._certificates import limits
from skmeta._certificates.record import Certificate, round_up, voided
from skmeta._learners.all_layers.learner import Learner
from skmeta._learners.all_layers.predictors import fixed_errors, randomized_errors
from skmeta._learners.base import Runtime, StoredLearner
from skmeta._network.rows import TaskRows
from skmeta._runtime.seeds import Stream, derive, generator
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


def _row_picker(stored: StoredLearner) -> np.random.Generator:
    # Each task gets its own order, or rows that were recorded in a fixed order would be
    # split in the same way in every task.
    return np.random.default_rng(derive(stored.recipe.seed, Stream.CERTIFYING_ROWS))


def bound_certificate(
    stored: StoredLearner,
    tasks: Sequence[Task],
    n_support: np.ndarray,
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
    blank = _blank("bound", _name(bound), n_support, stored.recipe.n_classes, delta)
    blank = replace(blank, hyper_kl=hyper_kl)
    sizes = n_support - stored.recipe.n_prior_rows(n_support)
    if reason := _hopeless(bound, sizes, hyper_kl, delta) or obstacle:
        return voided(blank, reason)

    rng = _row_picker(stored)
    samples = [
        (index, task.take(rng.permutation(len(task.y))[:size]))
        for index, (task, size) in enumerate(zip(tasks, n_support, strict=True))
    ]
    risks, kls, passes = np.array(stored.map(_measure_terms, samples, n_support, runtime)).T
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
    stored: StoredLearner, learner: Learner, samples: list[tuple[int, Task]]
) -> list[tuple[float, float, int]]:
    indices, tasks = zip(*samples, strict=True)
    rows = stored.rows(tasks, learner.network)
    gibbs, kls = learner.gibbs(rows)
    # Errors are pooled over tasks, so no two tasks, and no two stacks, may share a draw.
    seed = derive(stored.recipe.seed, Stream.TRANSFER_DRAWS, indices[0])
    draws = generator(seed, learner.network.device)
    errors, passes = randomized_errors(
        learner.network, gibbs, learner.bound_rows(rows), draws, share_draws=False
    )
    return list(zip(errors, kls, passes, strict=True))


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
    )


def holdout_certificate(
    stored: StoredLearner,
    tasks: Sequence[Task],
    n_support: np.ndarray,
    delta: float,
    runtime: Runtime,
    obstacle: str | None = None,
) -> Certificate:
    """Adapt on `n_support` rows of each task, and count the errors of `predict` on the rest."""
    blank = _blank("holdout", "a betting limit", n_support, stored.recipe.n_classes, delta)
    if reason := _ONE_TASK if len(tasks) < 2 else obstacle:
        return voided(blank, reason)
    n_query = sizes_of(tasks) - n_support
    # The limit rewards steady scores, so a task with few rows averages several splits.
    n_splits = np.where(n_query < _FEW_QUERY_ROWS, _SPLITS_FOR_FEW, 1)
    owners, rng = np.repeat(np.arange(len(tasks)), n_splits), _row_picker(stored)
    splits = [(tasks[i], rng.permutation(len(tasks[i].y)), n_support[i]) for i in owners.tolist()]
    scores = np.bincount(owners, query_errors(stored, splits, runtime)) / n_splits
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


def query_errors(stored: StoredLearner, splits: list[Split], runtime: Runtime) -> list[float]:
    """The error of `predict` on each split's query rows."""
    return stored.map(_measure_queries, splits, np.array([split[2] for split in splits]), runtime)


def _measure_queries(stored: StoredLearner, learner: Learner, splits: list[Split]) -> list[float]:
    support = [task.take(order[:size]) for task, order, size in splits]
    query = [task.take(order[size:]) for task, order, size in splits]
    weights = learner.weights(stored.rows(support, learner.network))
    rows = TaskRows.stack(query, stored.scaling, learner.network)
    return fixed_errors(learner.network, weights, rows).tolist()
