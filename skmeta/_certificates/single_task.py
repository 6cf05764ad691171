"""Certificates of one adapted model. They assume nothing about other tasks."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from skmeta._certificates import limits
from skmeta._certificates.claim import Claim
from skmeta._certificates.record import Certificate, concluded, spendable, voided
from skmeta._certificates.screening import ScreenedRows, screen_rows
from skmeta._learners.base import BaseLearner, Solver
from skmeta._learners.predictors import FixedPredictor, GibbsPredictor
from skmeta._runtime.memory import require_memory
from skmeta._runtime.seeds import Stream, derive, generator
from skmeta._runtime.workers import Runtime
from skmeta._seen.memory import Memory
from skmeta._tasks.validation import Task, sizes_of


class Adapted(NamedTuple):
    fixed: FixedPredictor
    gibbs: GibbsPredictor
    certificate: Certificate
    memory: Memory


def adapt_tasks(
    learner: BaseLearner,
    tasks: Sequence[Task],
    memories: Sequence[Memory],
    claim: Claim,
    runtime: Runtime,
) -> list[Adapted]:
    """Adapt on all of each task's rows, and certify on those that no memory holds."""
    require_memory(
        learner.bytes_per_model * len(tasks),
        f"Holding {len(tasks):,} adapted models of {len(learner.prior.mean):,} weights",
        "Adapt to fewer tasks at a time.",
    )
    screened = screen_rows(tasks, learner.targets, memories)
    items = [(task, rows.seen) for task, rows in zip(tasks, screened, strict=True)]
    results = learner.map(partial(_adapt, claim), items, sizes_of(tasks), runtime)
    return [
        Adapted(fixed, gibbs, _qualified(certificate, rows), rows.memory)
        for (fixed, gibbs, certificate), rows in zip(results, screened, strict=True)
    ]


def _qualified(certificate: Certificate, rows: ScreenedRows) -> Certificate:
    if rows.obstacle:
        return voided(certificate, rows.obstacle)
    return replace(certificate, notes=certificate.notes + rows.notes) if rows.notes else certificate


def _adapt(
    claim: Claim, solver: Solver, items: list[tuple[Task, np.ndarray]]
) -> list[tuple[FixedPredictor, GibbsPredictor, Certificate]]:
    tasks, seen = zip(*items, strict=True)
    learner, rows = solver.learner, solver.support_rows(tasks, first=seen)
    fixed, gibbs, kls = solver.both(rows)

    # Each certificate stands alone, so tasks can share draws, and then a task's number
    # does not depend on the others. No draw here was used in training.
    measured = solver.bound_rows(rows, np.array([marks.sum() for marks in seen]))
    draws = generator(derive(learner.settings.seed, Stream.TASK_DRAWS), solver.network.device)
    risks, passes = gibbs.risks(measured, learner.row_losses(claim.loss), draws, share_draws=True)
    terms = (part.tolist() for part in (risks, kls, measured.sizes, passes, rows.sizes))
    certificates = map(partial(task_certificate, claim), *terms)
    return list(zip(fixed.unstack(), gibbs.unstack(), certificates, strict=True))


def task_certificate(
    claim: Claim, error: float, kl: float, n_rows: int, n_passes: int, n_support: int
) -> Certificate:
    """Catoni's bound at the best c of a fixed grid, each c with an equal share of delta."""
    blank = claim.blank("task", "Catoni's PAC-Bayes bound", np.array([n_support]))
    delta = spendable(blank)
    grid = limits.catoni_grid(n_rows, n_passes, delta)
    nats = kl + math.log(len(grid) / delta)
    values = limits.catoni(error, nats, n_rows, grid, n_passes)
    value, exact = float(values.min()), limits.catoni(error, nats, n_rows, grid[values.argmin()])
    return concluded(
        blank,
        value,
        {f"c = {c:.3g}": delta / len(grid) for c in grid.tolist()},
        empirical_error=error,
        monte_carlo_term=value - float(exact),
        task_term=float(exact) - error,
        risks=(error,),
        kls=(kl,),
        sizes=(n_rows,),
        n_draws=(n_passes * n_rows,),
    )


def unseen_rows_certificate(
    claim: Claim, y: np.ndarray, predicted: np.ndarray, rows: ScreenedRows, n_support: int
) -> Certificate:
    """From the encoded targets of test rows, and the answers of `predict`."""
    blank = claim.blank("test", "the Clopper-Pearson limit", np.array([n_support]))
    if rows.obstacle:
        return voided(blank, rows.obstacle)
    blank = replace(blank, notes=claim.targets.notes(y))
    wrong = claim.targets.encoded_loss(claim.loss)(y, predicted)
    certificate = _from_errors(blank, wrong[~rows.seen])
    if rows.seen.any():
        # Had those rows matched by chance, it is leaving them out that would be unfair.
        certificate = max(certificate, _from_errors(blank, wrong), key=float)
    return _qualified(certificate, rows)


def _from_errors(blank: Certificate, wrong: np.ndarray) -> Certificate:
    delta, error = spendable(blank), float(wrong.mean())
    value = limits.clopper_pearson(int(wrong.sum()), len(wrong), delta)
    return concluded(
        blank,
        value,
        {"test rows": delta},
        empirical_error=error,
        task_term=value - error,
        risks=(error,),
        sizes=(len(wrong),),
    )
