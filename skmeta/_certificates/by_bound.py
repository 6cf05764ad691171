"""Certificates of the whole procedure, from a PAC-Bayes bound on the rows that were adapted on."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from skmeta._certificates.claim import Claim
from skmeta._certificates.comparator_check import why_wrong
from skmeta._certificates.record import Certificate, concluded, spendable, voided
from skmeta._certificates.screening import Population, with_copies
from skmeta._certificates.second_prior import (
    CLASSES_FROM_BOUND_ROWS,
    reads_classes_from_bound_rows,
    split_alike,
    unfair_split,
)
from skmeta._certificates.transfer import blank_for, over_rows, random_split, row_picker, too_few
from skmeta._data.validation import Pooled, Task, sizes_of
from skmeta._families.costs import EncodedLoss
from skmeta._learners.base import BaseLearner, Solver
from skmeta._runtime.seeds import Stream, derive, generator
from skmeta._runtime.workers import Runtime
from skmeta.bounds import Bound, Terms

_HOPELESS = 0.999  # kl bounds only approach 1
_ALIKE = (
    "{:,} small tasks equal another, so their rows are not split independently. They count at the "
    'largest loss; method="holdout" has no such need.'
)
_KEEP_TASKS_OUT = (
    "Keep some tasks out with holdout= (the default does from 20 tasks on), or call certify on "
    "fresh tasks."
)


def bound_certificate(
    learner: BaseLearner,
    population: Population,
    claim: Claim,
    bound: Bound,
    runtime: Runtime,
    *,
    hyper_kl: float | None = None,
    obstacle: str | None = None,
    measure_anyway: bool = True,
) -> Certificate:
    """Adapt on each task's support rows, and put the measured terms into `bound`.

    `hyper_kl` is None if the learner has not seen these tasks. An `obstacle` says why the
    proof does not apply. The terms may be measured anyway, for the record.
    """
    blank = blank_for(claim, "bound", _name(bound), population)
    blank = replace(blank, hyper_kl=hyper_kl or 0.0, _prior_is_fixed=hyper_kl is None)
    n_support, rng = population.n_support, row_picker(learner)
    sizes = n_support - learner.settings.n_prior_rows(n_support)
    # Its advice on how to certify on the training tasks is no use for numbers.
    hopeless = None if obstacle and claim.targets.are_numbers else partial(_hopeless, blank, bound)
    if reason := too_few(population, obstacle):
        return voided(blank, reason)
    reason = (hopeless and hopeless(sizes)) or obstacle
    if not reason and reads_classes_from_bound_rows(learner, n_support).any():
        reason = CLASSES_FROM_BOUND_ROWS
    if reason and not measure_anyway:
        return voided(blank, reason)

    episodes = map(partial(random_split, rng=rng), population.tasks, n_support)
    samples = [task.take(support) for task, support, _ in episodes]
    found = measure(learner, samples, claim.loss, runtime)
    risks = with_copies(found.risks, population.n_copies, sizes)
    by_row, alike = over_rows(population, risks[:, None]), split_alike(learner.settings, samples)
    found = found._replace(risks=np.where(alike, 1, risks))
    baseline, answer = constant_answer(samples, claim.loss)
    measured = replace(
        blank,
        baseline=blank.largest * baseline,
        baseline_answer=answer,
        row_error=by_row and blank.largest * by_row,
        notes=blank.notes + ((_ALIKE.format(alike.sum()),) if alike.any() else ()),
        empirical_error=blank.largest * float(found.risks.mean()),
        risks=tuple((blank.largest * found.risks).tolist()),
        kls=tuple(found.kls.tolist()),
        sizes=tuple(sizes.tolist()),
        n_draws=tuple(found.n_draws[np.isfinite(found.n_draws)].astype(int).tolist()),
    )
    if reason := reason or unfair_split(learner.settings, samples):
        return voided(measured, reason)
    return _with_bound(measured, bound, *found)


class Measured(NamedTuple):
    """Each task's terms."""

    risks: np.ndarray
    kls: np.ndarray
    sizes: np.ndarray
    n_draws: np.ndarray


def measure(
    learner: BaseLearner, tasks: list[Task], loss: EncodedLoss, runtime: Runtime
) -> Measured:
    """Adapt on all of each task's rows."""
    n_rows, items = sizes_of(tasks), list(enumerate(tasks))
    sizes = n_rows - learner.settings.n_prior_rows(n_rows)
    risks, kls, passes = np.array(
        learner.map(partial(_measure_terms, loss), items, n_rows, runtime)
    ).T
    return Measured(risks, kls, sizes, passes * sizes)


def constant_answer(tasks: list[Task], loss: EncodedLoss) -> tuple[float, str]:
    """The mean loss of the best one, and that answer."""
    answers, risks = loss.constant_risks(np.concatenate([y for _, y in tasks]), sizes_of(tasks))
    means = risks.mean((1, 2))
    return float(means.min()), answers[means.argmin()]


def under_another_bound(certificate: Certificate, bound: Bound) -> Certificate:
    """What `bound` makes of the same measured terms."""
    if bound._needs_fixed_prior and not certificate._prior_is_fixed:
        return voided(replace(certificate, formula=_name(bound)), _only_unseen(bound))
    risks = np.array(certificate.risks) / certificate.largest
    n_draws = certificate.n_draws or [math.inf] * len(risks)
    others = map(np.array, (certificate.kls, certificate.sizes, n_draws))
    return _with_bound(certificate, bound, risks, *others)


def _name(bound: Bound) -> str:
    return " ".join(repr(bound).split())


def _only_unseen(bound: Bound) -> str:
    return f"{_name(bound)} holds only for tasks that the prior has not seen. {_KEEP_TASKS_OUT}"


def _terms(blank: Certificate, risks: np.ndarray, kls: np.ndarray, sizes: np.ndarray) -> Terms:
    terms = Terms.of(risks, kls, sizes, blank.hyper_kl, spendable(blank))
    return replace(terms, prior_is_fixed=blank._prior_is_fixed)


def _hopeless(blank: Certificate, bound: Bound, sizes: np.ndarray) -> str | None:
    """Why even a perfect learner could not be certified, if that is so."""
    if bound._needs_fixed_prior and not blank._prior_is_fixed:
        return _only_unseen(bound)
    zeros = np.zeros(len(sizes))
    best = float(bound.formula(_terms(blank, zeros, zeros, sizes)))
    if not math.isfinite(best):
        return (
            "this bound needs at least 2 rows of every task, besides those that move the "
            "prior. Use KLBound(), or tasks with more rows."
        )
    if blank.hyper_kl > 0 and best >= _HOPELESS:
        return (
            f"the prior was learned on these same {len(sizes):,} tasks, and paying for that takes "
            f"far more of them. {_KEEP_TASKS_OUT} To certify on the training tasks, as the paper "
            "does, takes a small model and thousands of tasks; see examples/no_holdout.py."
        )
    return None


def _measure_terms(
    loss: EncodedLoss, solver: Solver, samples: list[tuple[int, Task]]
) -> list[tuple[float, float, int]]:
    indices, tasks = zip(*samples, strict=True)
    learner, rows = solver.learner, solver.support_rows(Pooled.of(tasks))
    gibbs, kls = solver.gibbs(rows)
    # Risks are pooled over tasks, so no two tasks, and no two stacks, may share a draw.
    seed = derive(learner.settings.seed, Stream.TRANSFER_DRAWS, indices[0])
    draws = generator(seed, solver.network.device)
    risks, passes = gibbs.risks_of_draws(
        solver.bound_rows(rows), learner.row_losses(loss), draws, share_draws=False
    )
    return list(zip(risks, kls, passes, strict=True))


def _tighter_bound(bound: Bound, sizes: np.ndarray) -> str | None:
    pools_unequal_sizes = getattr(bound, "pooled", False) and sizes.max() > 4 * sizes.min()
    return "KLBound(pooled=False)" if pools_unequal_sizes else bound._tighter


def _with_bound(
    blank: Certificate,
    bound: Bound,
    risks: np.ndarray,
    kls: np.ndarray,
    sizes: np.ndarray,
    n_draws: np.ndarray,
) -> Certificate:
    """Fill in `blank`, from risks that were estimated with `n_draws` in each task."""
    terms = _terms(blank, risks, kls, sizes)
    if reason := why_wrong(bound, terms):
        return voided(replace(blank, formula=_name(bound)), reason)
    if blank.suspects:
        terms = bound._against(terms, torch.tensor(np.isin(range(len(risks)), blank.suspects)))
    monte_carlo, observed, value, events = bound._certify(terms, n_draws)
    return concluded(
        blank,
        value,
        events,
        formula=_name(bound),
        empirical_error=float(risks.mean()),
        monte_carlo_term=monte_carlo,
        task_term=observed - monte_carlo - risks.mean(),
        environment_term=value - observed,
        risks=risks,
        _tighter_bound=_tighter_bound(bound, sizes),
    )
