"""Certificates of one adapted model. They assume nothing about other tasks."""

import math
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from skmeta._certificates import limits
from skmeta._certificates.claim import Claim
from skmeta._certificates.record import Certificate, concluded, noted, spendable, voided
from skmeta._certificates.screening import screen_each, with_copies
from skmeta._certificates.second_prior import CLASSES_FROM_BOUND_ROWS, reads_classes_from_bound_rows
from skmeta._certificates.seen.own_rows import OwnRows
from skmeta._certificates.seen.rows import Offered
from skmeta._certificates.seen.training_rows import TrainingRows
from skmeta._data.validation import Pooled, Task
from skmeta._learners.base import BaseLearner, Solver
from skmeta._learners.predictors import FixedPredictor, GibbsPredictor
from skmeta._runtime.memory import require_memory
from skmeta._runtime.seeds import Stream, derive, generator
from skmeta._runtime.workers import Runtime

_FORMULA = "Catoni's PAC-Bayes bound"
_NO_ROWS = "the model was adapted on no rows. Call certify(X, y) on rows of the task."


class Adapted(NamedTuple):
    fixed: FixedPredictor
    gibbs: GibbsPredictor
    certificate: Certificate
    own_rows: OwnRows | None


def adapt_tasks(
    learner: BaseLearner,
    offered: Offered,
    training: TrainingRows | None,
    claim: Claim,
    runtime: Runtime,
) -> list[Adapted]:
    """Adapt on all of each task's rows, and certify it unless `training` may have had them."""
    sizes = offered.sizes
    require_memory(
        learner.model_bytes(sizes),
        f"Holding {len(sizes):,} adapted models",
        "Adapt to fewer tasks at a time.",
    )
    screened = iter(screen_each(offered.select(sizes > 0), training) if sizes.any() else ())
    items = [(task, next(screened) if len(task.y) else None) for task in offered.tasks]
    return learner.map(
        partial(_adapt, claim), items, sizes, runtime, without_rows=partial(_keep_the_prior, claim)
    )


def _keep_the_prior(claim: Claim, solver: Solver, items: list) -> list[Adapted]:
    learner, certificate = (
        solver.learner,
        voided(claim.blank("task", _FORMULA, np.zeros(1)), _NO_ROWS),
    )
    return [Adapted(learner.unadapted, learner.unadapted_gibbs, certificate, None)] * len(items)


def _adapt(claim: Claim, solver: Solver, items: list[tuple[Task, Any]]) -> list[Adapted]:
    tasks, screened = zip(*items, strict=True)
    learner, rows = solver.learner, solver.support_rows(Pooled.of(tasks))
    fixed, gibbs, kls = solver.both(rows)

    # Each certificate stands alone, so tasks can share draws, and then a task's number
    # does not depend on the others. No draw here was used in training.
    measured = solver.bound_rows(rows)
    draws = generator(derive(learner.settings.seed, Stream.TASK_DRAWS), solver.network.device)
    risks, passes = gibbs.risks_of_draws(
        measured, learner.row_losses(claim.loss), draws, share_draws=True
    )
    risks = with_copies(risks, np.array([each.n_copies for each in screened]), measured.sizes)
    labels = measured.encoded[measured.places()]
    answers, baselines = claim.loss.own_constants(labels, measured.sizes)
    blanks = {
        size: claim.blank("task", _FORMULA, np.array([size])) for size in set(rows.sizes.tolist())
    }
    terms = rows.sizes, risks, kls, measured.sizes, passes, claim.loss.largest * baselines
    certificates = [
        task_certificate(blanks[size], *measures, baseline=baseline, baseline_answer=answer)
        for answer, size, *measures, baseline in zip(
            answers, *(t.tolist() for t in terms), strict=True
        )
    ]
    certificates = [
        voided(c, each.obstacle, keep_terms=False) if each.obstacle else noted(c, each.notes)
        for c, each in zip(certificates, screened, strict=True)
    ]
    own_rows = [each.own_rows for each in screened]
    for task in np.flatnonzero(reads_classes_from_bound_rows(learner, rows.sizes)):
        certificates[task] = voided(certificates[task], CLASSES_FROM_BOUND_ROWS)
    return list(map(Adapted, fixed.unstack(), gibbs.unstack(), certificates, own_rows))


@lru_cache
def _grid(n_rows: int, n_passes: float, delta: float) -> tuple[np.ndarray, dict[str, float]]:
    grid = limits.catoni_grid(n_rows, n_passes, delta)
    return grid, {f"c = {c:.3g}": delta / len(grid) for c in grid.tolist()}


def task_certificate(
    blank: Certificate, error: float, kl: float, n_rows: int, n_passes: float, **fields: Any
) -> Certificate:
    """Catoni's bound at the best c of a fixed grid, each c with an equal share of delta."""
    delta = spendable(blank)
    grid, events = _grid(n_rows, n_passes, delta)
    nats = kl + math.log(len(grid) / delta)
    values = limits.catoni(error, nats, n_rows, grid, n_passes)
    value = exact = float(values.min())
    if n_passes < math.inf:
        exact = float(limits.catoni(error, nats, n_rows, grid[values.argmin()]))
    return concluded(
        blank,
        value,
        events,
        empirical_error=error,
        monte_carlo_term=value - exact,
        task_term=exact - error,
        risks=[error],
        kls=(kl,),
        sizes=(n_rows,),
        n_draws=(int(n_passes * n_rows),) if n_passes < math.inf else (),
        **fields,
    )
