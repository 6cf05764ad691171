"""Certificates of one adapted model. They assume nothing about other tasks."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from skmeta._certificates import limits
from skmeta._certificates.record import Certificate, round_up
from skmeta._learners.base import BaseLearner, Solver
from skmeta._learners.predictors import FixedPredictor, GibbsPredictor
from skmeta._runtime.memory import require_memory
from skmeta._runtime.seeds import Stream, derive, generator
from skmeta._runtime.workers import Runtime
from skmeta._tasks.validation import Task, sizes_of


class Adapted(NamedTuple):
    fixed: FixedPredictor
    gibbs: GibbsPredictor
    certificate: Certificate


def adapt_tasks(learner: BaseLearner, tasks: Sequence[Task], runtime: Runtime) -> list[Adapted]:
    require_memory(
        learner.bytes_per_model * len(tasks),
        f"Holding {len(tasks):,} adapted models of {len(learner.prior.mean):,} weights",
        "Adapt to fewer tasks at a time.",
    )
    return learner.map(_adapt, tasks, sizes_of(tasks), runtime)


def _adapt(solver: Solver, tasks: list[Task]) -> list[Adapted]:
    learner, rows = solver.learner, solver.support_rows(tasks)
    fixed, gibbs, kls = solver.both(rows)

    # Each certificate stands alone, so tasks can share draws, and then a task's number
    # does not depend on the others. No draw here was used in training.
    measured, losses = solver.bound_rows(rows), learner.row_losses(learner.targets.default_loss)
    draws = generator(derive(learner.settings.seed, Stream.TASK_DRAWS), solver.network.device)
    risks, passes = gibbs.risks(measured, losses, draws, share_draws=True)
    terms = (part.tolist() for part in (risks, kls, measured.sizes, passes, rows.sizes))
    certify = partial(
        task_certificate, n_classes=learner.targets.n_classes, delta=learner.settings.delta
    )
    return list(map(Adapted, fixed.unstack(), gibbs.unstack(), map(certify, *terms)))


def task_certificate(
    error: float,
    kl: float,
    n_rows: int,
    n_passes: int,
    n_support: int,
    *,
    n_classes: int,
    delta: float,
) -> Certificate:
    """Catoni's bound at the best c of a fixed grid, each c with an equal share of delta."""
    grid = limits.catoni_grid(n_rows, n_passes, delta)
    nats = kl + math.log(len(grid) / delta)
    values = limits.catoni(error, nats, n_rows, grid, n_passes)
    value, exact = float(values.min()), limits.catoni(error, nats, n_rows, grid[values.argmin()])
    return Certificate(
        value=round_up(value),
        delta=delta,
        kind="task",
        formula="Catoni's PAC-Bayes bound",
        n_classes=n_classes,
        n_tasks=1,
        n_support=(n_support, n_support),
        empirical_error=error,
        monte_carlo_term=value - float(exact),
        task_term=float(exact) - error,
        environment_term=0.0,
        risks=(error,),
        kls=(kl,),
        sizes=(n_rows,),
        n_draws=(n_passes * n_rows,),
        delta_shares=tuple((f"c = {c:.3g}", delta / len(grid)) for c in grid.tolist()),
    )


def unseen_rows_certificate(wrong: np.ndarray, own: Certificate, delta: float) -> Certificate:
    """From whether `predict` was `wrong` on each of some rows that adaptation did not see."""
    value, error = limits.clopper_pearson(int(wrong.sum()), len(wrong), delta), float(wrong.mean())
    return Certificate(
        value=round_up(value),
        delta=delta,
        kind="test",
        formula="the Clopper-Pearson limit",
        n_classes=own.n_classes,
        n_tasks=1,
        n_support=own.n_support,
        empirical_error=error,
        monte_carlo_term=0.0,
        task_term=value - error,
        environment_term=0.0,
        risks=(error,),
        sizes=(len(wrong),),
        delta_shares=(("test rows", delta),),
    )
