"""Certificates of one adapted model. They assume nothing about other tasks."""

import math
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from skmeta._certificates import limits
from skmeta._certificates.options import Claim
from skmeta._certificates.record import Certificate, concluded, noted, spendable, voided
from skmeta._certificates.screening import screen_each
from skmeta._certificates.second_prior import CLASSES_FROM_BOUND_ROWS, reads_classes_from_bound_rows
from skmeta._certificates.seen.own_rows import OwnRows
from skmeta._certificates.seen.rows import Offered
from skmeta._certificates.seen.training_rows import TrainingRows
from skmeta._data.rows import Rows
from skmeta._families.costs import EncodedLoss
from skmeta._learners.base import Learner, Solver
from skmeta._runtime.memory import require_memory
from skmeta._runtime.seeds import Stream, derive
from skmeta._runtime.workers import Runtime
from skmeta.bounds._betting import catoni

_FORMULA = "Catoni's PAC-Bayes bound"
_NO_ROWS = "the model was adapted on no rows. Call certify(X, y) on rows of the task."


class Adapted(NamedTuple):
    fixed: Any
    gibbs: Any
    certificate: Certificate
    own_rows: OwnRows | None


def adapt_tasks(
    learner: Learner,
    offered: Offered,
    training: TrainingRows | None,
    claim: Claim,
    runtime: Runtime,
) -> list[Adapted]:
    """Adapt on all of each task's rows, and certify it unless `training` may have had them."""
    sizes = offered.rows.sizes
    what = f"Holding {len(sizes):,} adapted models"
    require_memory(learner.model_bytes(sizes), what, "Adapt to fewer tasks at a time.")
    blanks = {n: claim.blank("task", _FORMULA, np.array([n])) for n in {0, *sizes.tolist()}}
    results = [Adapted(*learner.unadapted, voided(blanks[0], _NO_ROWS), None)] * len(sizes)
    found = screen_each(offered.select(sizes > 0), training) if sizes.any() else ()
    screened = dict(zip(np.flatnonzero(sizes).tolist(), found, strict=True))
    reads_classes = reads_classes_from_bound_rows(learner, sizes)
    for stack, models in learner.adapt(partial(_adapt, claim.loss), runtime, offered.rows):
        for task, (fixed, gibbs, *terms) in zip(stack.tolist(), models, strict=True):
            blank, (obstacle, notes, n_copies, own_rows) = blanks[sizes[task]], screened[task]
            certificate = noted(task_certificate(blank, *terms, n_copies), notes)  # type: ignore[call-arg]
            if obstacle or reads_classes[task]:
                certificate = voided(
                    blank if obstacle else certificate, obstacle or CLASSES_FROM_BOUND_ROWS
                )
            results[task] = Adapted(fixed, gibbs, certificate, own_rows)
    return results


def _adapt(loss: EncodedLoss, solver: Solver, stack: np.ndarray, rows: Rows) -> list[tuple]:
    """Each task's predictors, and its arguments for `task_certificate`."""
    support, settings = solver.support_rows(rows), solver.learner.settings
    fixed, gibbs, kls = solver.both(support)
    # Each certificate stands alone, so tasks can share draws, and then a task's number
    # does not depend on the others. No draw here was used in training.
    seed = derive(settings.seed, Stream.TASK_DRAWS)
    risks, passes = solver.gibbs_risks(gibbs, support, loss, seed, share_draws=True)
    measured = support.after(settings.n_prior_rows(rows.sizes))
    answers, baselines = loss.own_constants(measured.host.y[measured.places()], measured.sizes)
    terms = (each.tolist() for each in (risks, kls, measured.sizes, passes, baselines))
    return list(zip(fixed.unstack(), gibbs.unstack(), *terms, answers, strict=True))


@lru_cache
def _grid(n_rows: int, n_passes: float, delta: float) -> tuple[np.ndarray, dict[str, float]]:
    grid = limits.catoni_grid(n_rows, n_passes, delta)
    return grid, {f"c = {c:.3g}": delta / len(grid) for c in grid.tolist()}


def task_certificate(
    blank: Certificate,
    error: float,
    kl: float,
    n_rows: int,
    n_passes: float,
    baseline: float = 0.0,
    answer: str | None = None,
    n_copies: int = 0,
) -> Certificate:
    """Catoni's bound at the best c of a fixed grid, each c with an equal share of delta."""
    delta, error, unit = spendable(blank), min(1, error + n_copies / n_rows), blank.largest
    grid, events = _grid(n_rows, n_passes, delta)
    nats = kl + math.log(len(grid) / delta)
    values = catoni(error, nats, n_rows, grid, n_passes=n_passes)
    value = exact = float(values.min())
    if n_passes < math.inf:
        exact = float(catoni(error, nats, n_rows, grid[values.argmin()]))
    return concluded(
        blank,
        value,
        events,
        (value - exact, exact - error, 0),
        empirical_error=unit * error,
        risks=(unit * error,),
        kls=(kl,),
        sizes=(n_rows,),
        n_draws=(int(n_passes * n_rows),) if n_passes < math.inf else (),
        baseline=unit * baseline,
        baseline_answer=answer,
    )
