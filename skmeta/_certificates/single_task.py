"""Adapting to tasks, with a certificate for each adapted model.

`Prior.adapt` calls `adapt_tasks`, and the estimators wrap its results. Each certificate is Catoni's
PAC-Bayes bound on the task's own rows, and assumes nothing about other tasks. docs/proofs.md
derives it under "task".

The first part of a task's rows *moves the prior*, that is, recentres it on the task. The bound is
taken on the other rows (see `second_prior`). It has a constant c, and `bounds/_catoni.py` has the
formula.

Certifying takes longer than adapting the last layer, and a service may never read the result. So
for one small task it waits until it is asked for.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from skmeta._certificates import limits
from skmeta._certificates.options import Claim
from skmeta._certificates.record import (
    ROWS_DEPEND,
    AddedTerms,
    Certificate,
    concluded,
    delta_per_candidate,
    noted,
    voided,
)
from skmeta._certificates.second_prior import CLASSES_FROM_BOUND_ROWS, reads_classes_from_bound_rows
from skmeta._certificates.seen.own_rows import OwnRows
from skmeta._certificates.seen.rows import CheckedTasks
from skmeta._certificates.seen.suspects import Suspects, copies_note, why_vacuous
from skmeta._certificates.seen.training_rows import TrainingRows
from skmeta._data.rows import Rows
from skmeta._families.costs import EncodedLoss
from skmeta._learners.base import Learner, Solver
from skmeta._learners.predictors import GibbsStack
from skmeta._learners.rows import TaskRows
from skmeta._runtime.device import CPU
from skmeta._runtime.memory import require_memory
from skmeta._runtime.seeds import Stream, derive
from skmeta._runtime.workers import Runtime
from skmeta.bounds._catoni import catoni

_FORMULA = "Catoni's PAC-Bayes bound"
_NO_ROWS = "the model was adapted on no rows. Call certify(X, y) on rows of the task."
# A model holds its rows while its certificate waits. These many bytes of them are no burden.
_MOST_WAITING_BYTES = 2**20
# From about 10**6, rounding can make a solve fail, and that error must come from adapting.
_LARGEST_WAITING_FEATURE = 10**3


class Guarantee(NamedTuple):
    """What an adapted model has for its certificates. It holds no row."""

    gibbs: Any  # the predictor behind `predict_randomized`, which the certificate covers
    certificate: Certificate
    own_rows: OwnRows | None  # hashes of the rows adapted on, or None if the task had none


class LazyGuarantee:
    """A `Guarantee`, or the function that will make it when it is first needed."""

    def __init__(self, source: Guarantee | Callable[[], Guarantee]) -> None:
        self._source = source

    def get(self) -> Guarantee:
        # Threads need no lock. Two that come at once both run the function, with equal results.
        source = self._source
        if callable(source):
            source = source()
            self._source = source  # this lets go of the function, and so of the task's rows
        return source


class Adapted(NamedTuple):
    """All that adapting to one task gives."""

    fixed: Any  # the predictor behind `predict`
    guarantee: LazyGuarantee


class _Measured(NamedTuple):
    """One task's Gibbs predictor, and the terms of its bound; see `task_certificate`."""

    gibbs: Any
    error: float
    kl: float
    n_rows: int
    n_passes: float
    baseline: float
    baseline_answer: str


def adapt_tasks(
    learner: Learner,
    tasks: CheckedTasks,
    claim: Claim,
    *,
    training: TrainingRows | None,
    runtime: Runtime,
) -> list[Adapted]:
    """Adapt on all of each task's rows, and certify it unless `training` may have had them.

    A task's model does not depend on what the checks find, nor its certificate on the other tasks.
    """
    sizes = tasks.rows.sizes
    require_memory(
        learner.model_bytes(sizes),
        f"Holding {len(sizes):,} adapted models",
        "Adapt to fewer tasks at a time.",
    )
    if _certificate_can_wait(learner, tasks.rows, runtime):
        return [_adapt_and_certify_later(learner, tasks, claim, training=training, runtime=runtime)]

    fixed: dict[int, Any] = {}
    measurements: dict[int, _Measured] = {}
    job = partial(_adapt_and_measure, claim.loss)
    for stack, (predictors, measured) in learner.adapt(job, runtime, tasks.rows):
        fixed.update(zip(stack.tolist(), predictors, strict=True))
        measurements.update(zip(stack.tolist(), measured, strict=True))
    guarantees = _guarantees(learner, tasks, claim, measurements, training=training)
    unadapted, _ = learner.unadapted
    return [
        Adapted(fixed.get(task, unadapted), LazyGuarantee(guarantee))
        for task, guarantee in enumerate(guarantees)
    ]


def _certificate_can_wait(learner: Learner, rows: Rows, runtime: Runtime) -> bool:
    # Many tasks are certified much faster together, and no model should hold another's rows.
    is_one_task = rows.n_tasks == 1 and len(rows.y) > 0
    n_bytes = rows.X.nbytes + (0 if rows.raw is None else rows.raw.nbytes)
    # When all layers adapt, the two predictors share their steps.
    has_separate_predictors = learner.layers == "last"
    return (
        is_one_task
        and n_bytes <= _MOST_WAITING_BYTES
        and has_separate_predictors
        and runtime.device == CPU  # a fitted model takes none of a card's memory
    )


def _adapt_and_certify_later(
    learner: Learner,
    task: CheckedTasks,
    claim: Claim,
    *,
    training: TrainingRows | None,
    runtime: Runtime,
) -> Adapted:
    """Adapt to one task, and keep all that certifying needs in a form that cannot change."""
    # Checking has copied the features and targets, but the raw cells may be the caller's array.
    if task.rows.raw is not None:
        task = replace(task, rows=replace(task.rows, raw=task.rows.raw.copy()))

    def adapt(solver: Solver, stack: np.ndarray, rows: Rows) -> tuple[list[Any], TaskRows]:
        support = solver.support_rows(rows)
        return solver.fixed(support).unstack(), support

    [(_, ([fixed], support))] = learner.adapt(adapt, runtime, task.rows)

    def measure(solver: Solver, stack: np.ndarray, rows: Rows) -> list[_Measured]:
        # `support` has been through the shared layers, so no user's module runs again.
        gibbs, kls = solver.gibbs(support)
        return _measure(claim.loss, solver, support, gibbs=gibbs, kls=kls)

    def certify() -> Guarantee:
        [(_, [measured])] = learner.adapt(measure, runtime, task.rows)
        [guarantee] = _guarantees(learner, task, claim, {0: measured}, training=training)
        return guarantee

    guarantee = LazyGuarantee(certify)
    if support.X.abs().max() > _LARGEST_WAITING_FEATURE:
        guarantee.get()
    return Adapted(fixed, guarantee)


def _guarantees(
    learner: Learner,
    tasks: CheckedTasks,
    claim: Claim,
    measurements: dict[int, _Measured],
    *,
    training: TrainingRows | None,
) -> list[Guarantee]:
    """Certify each task. `measurements` has those with rows, by their index."""
    sizes = tasks.rows.sizes
    # Tasks of one size share a blank certificate, which saves time when thousands of them adapt.
    blanks = {n: claim.blank("task", _FORMULA, np.array([n])) for n in {0, *sizes.tolist()}}
    _, unadapted = learner.unadapted
    results = [Guarantee(unadapted, voided(blanks[0], _NO_ROWS), own_rows=None)] * len(sizes)
    if not sizes.any():
        return results

    suspects = Suspects(tasks.select(sizes > 0), training, each_alone=True)
    own_rows = OwnRows.of_each(suspects.tasks, has_copies=suspects.n_copies > 0)
    notes = suspects.notes_for_one_task
    obstacle = ROWS_DEPEND if learner.drifts else tasks.obstacle
    reads_classes = reads_classes_from_bound_rows(learner, sizes)

    # `task` counts all tasks, and `index` only those with rows, as `suspects` does.
    for index, task in enumerate(np.flatnonzero(sizes).tolist()):
        measured = measurements[task]
        size = int(sizes[task])
        n_suspects = int(suspects.seen_tasks[index])
        if reason := obstacle or why_vacuous(n_suspects=n_suspects, n_tasks=1):
            certificate = voided(blanks[size], reason)
        else:
            n_copies = int(suspects.n_copies[index])
            certificate = task_certificate(
                blanks[size],
                error=measured.error,
                kl=measured.kl,
                n_rows=measured.n_rows,
                n_passes=measured.n_passes,
                baseline=measured.baseline,
                baseline_answer=measured.baseline_answer,
                n_copies=n_copies,
            )
            certificate = noted(certificate, notes + copies_note(n_copies, size))
            if reads_classes[task]:
                certificate = voided(certificate, CLASSES_FROM_BOUND_ROWS)
        results[task] = Guarantee(measured.gibbs, certificate, own_rows[index])
    return results


def _adapt_and_measure(
    loss: EncodedLoss, solver: Solver, stack: np.ndarray, rows: Rows
) -> tuple[list[Any], list[_Measured]]:
    """Each task's fixed predictor, and its measurements. This is a job for `Learner.adapt`."""
    support = solver.support_rows(rows)
    fixed, gibbs, kls = solver.both(support)
    return fixed.unstack(), _measure(loss, solver, support, gibbs=gibbs, kls=kls)


def _measure(
    loss: EncodedLoss, solver: Solver, support: TaskRows, *, gibbs: GibbsStack, kls: np.ndarray
) -> list[_Measured]:
    """Measure the Gibbs predictors of one stack of tasks on the rows that they adapted to."""
    settings = solver.learner.settings
    # Each certificate stands alone, so tasks can share draws, and then a task's number
    # does not depend on the others. No draw here was used in training.
    seed = derive(settings.seed, Stream.TASK_DRAWS)
    errors, n_passes = solver.gibbs_risks(gibbs, support, loss, seed, share_draws=True)
    # The first rows moved the prior, so the bound is taken on the others.
    bound_rows = support.after(settings.n_prior_rows(support.sizes))
    answers, baselines = loss.own_constants(
        bound_rows.host.y[bound_rows.indices()], bound_rows.sizes
    )
    by_task = zip(
        gibbs.unstack(),
        errors.tolist(),
        kls.tolist(),
        bound_rows.sizes.tolist(),
        n_passes.tolist(),
        baselines.tolist(),
        answers,
        strict=True,
    )
    return list(map(_Measured._make, by_task))


@lru_cache
def _grid(n_rows: int, n_passes: float, delta: float) -> tuple[np.ndarray, dict[str, float]]:
    """Return the values of c to try, and the equal share of `delta` that each gets."""
    grid = limits.catoni_grid(n_rows, n_passes, delta)
    return grid, {f"c = {c:.3g}": delta / len(grid) for c in grid.tolist()}


def task_certificate(
    blank: Certificate,
    error: float,
    kl: float,
    n_rows: int,
    *,
    n_passes: float,
    baseline: float = 0.0,
    baseline_answer: str | None = None,
    n_copies: int = 0,
) -> Certificate:
    """Fill in `blank` with Catoni's bound, at the best c of a grid that is fixed beforehand.

    `error` is the randomised predictor's mean loss in [0, 1] on `n_rows` rows, estimated in
    `n_passes` passes over them. `n_passes` is infinite if the loss has a formula. `kl` is from the
    posterior to the prior, and `baseline` is the loss of the best constant answer. `n_copies`
    counts the rows that duplicate others of the task, as after oversampling.
    """
    # As if every copy were among the measured rows, and had the largest loss.
    error = min(1, error + n_copies / n_rows)
    grid, delta_shares = _grid(n_rows, n_passes, delta_per_candidate(blank))
    # r <= (1 - exp(-c_t error - (KL + ln(|grid| / delta)) / n_rows)) / (1 - exp(-c))
    complexity = kl + math.log(len(grid) / delta_per_candidate(blank))
    values = catoni(error, complexity, n_rows, grid, n_passes=n_passes)
    value = float(values.min())

    # The same bound with an exact error shows how much of the value is due to drawing weights.
    without_draws = value
    n_draws: tuple[int, ...] = ()
    if n_passes < math.inf:
        without_draws = float(catoni(error, complexity, n_rows, grid[values.argmin()]))
        n_draws = (int(n_passes * n_rows),)
    monte_carlo_term = value - without_draws
    task_term = without_draws - error
    return concluded(
        blank,
        value,
        delta_shares,
        AddedTerms(monte_carlo=monte_carlo_term, task=task_term),
        empirical_error=blank.largest * error,
        risks=(blank.largest * error,),
        kls=(kl,),
        sizes=(n_rows,),
        n_draws=n_draws,
        baseline=blank.largest * baseline,
        baseline_answer=baseline_answer,
    )
