"""Certificates of the whole procedure, from a PAC-Bayes bound on the rows that were adapted on."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from skmeta._certificates import second_prior
from skmeta._certificates.comparator_check import why_wrong
from skmeta._certificates.evidence import Evidence
from skmeta._certificates.record import Certificate, concluded, noted, spendable, voided
from skmeta._certificates.screening import Population
from skmeta._data.rows import Rows
from skmeta._families.costs import EncodedLoss
from skmeta._learners.base import Learner, Solver
from skmeta._runtime.seeds import Stream, derive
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
    learner: Learner,
    population: Population,
    blank: Certificate,
    loss: EncodedLoss,
    runtime: Runtime,
    rng: np.random.Generator,
    *,
    bound: Bound,
    obstacle: str | None,
    measure_anyway: bool,
) -> Certificate:
    """Adapt on each task's support rows, and put the measured terms into `bound`.

    An `obstacle` says why the proof does not apply. The terms may be measured anyway.
    """
    rows, n_support, settings, reason = (
        population.rows,
        population.n_support,
        learner.settings,
        obstacle,
    )
    if not (obstacle and learner.family.targets.are_numbers):  # for them, its advice is no use
        reason = _hopeless(blank, bound, n_support - settings.n_prior_rows(n_support)) or obstacle
    if not reason and second_prior.reads_classes_from_bound_rows(learner, n_support).any():
        reason = second_prior.CLASSES_FROM_BOUND_ROWS
    if reason and not measure_anyway:
        return voided(blank, reason)

    support = rows.episodes(np.arange(rows.n_tasks), n_support, rng)[0]
    evidence = measure(learner, support, loss, runtime).with_copies(population.n_copies)
    alike = second_prior.split_alike(settings, support)
    costs = np.where(alike[:, None], 1, evidence.costs)
    evidence = replace(evidence, costs=costs, is_suspect=population.is_suspect)
    measured = evidence.recorded(blank, loss, support.y, n_support, rows.sizes)
    if reason := reason or second_prior.unfair_split(settings, support, alike):
        return voided(measured, reason)
    return under_bound(noted(measured, (_ALIKE.format(alike.sum()),) if alike.any() else ()), bound)


def measure(learner: Learner, rows: Rows, loss: EncodedLoss, runtime: Runtime) -> Evidence:
    """Adapt on all of each task's rows."""
    risks, kls, passes = terms = np.empty((3, rows.n_tasks))
    for stack, found in learner.adapt(partial(_measure, loss), runtime, rows):
        terms[:, stack] = found
    sizes, costs = rows.sizes - learner.settings.n_prior_rows(rows.sizes), risks[:, None]
    return Evidence(costs, np.ones_like(costs), sizes, sizes < 0, kls, passes * sizes)


def _measure(loss: EncodedLoss, solver: Solver, stack: np.ndarray, rows: Rows) -> tuple:
    support = solver.support_rows(rows)
    gibbs, kls = solver.gibbs(support)
    # Risks are pooled over tasks, so no two tasks, and no two stacks, may share a draw.
    seed = derive(solver.learner.settings.seed, Stream.TRANSFER_DRAWS, int(stack[0]))
    risks, passes = solver.gibbs_risks(gibbs, support, loss, seed, share_draws=False)
    return risks, kls, passes


def under_bound(measured: Certificate, bound: Bound) -> Certificate:
    """What `bound` makes of a certificate's measured terms."""
    measured = replace(measured, formula=name_of(bound), _named_bound=None)
    sizes = np.array(measured.sizes)
    risks = np.divide(measured.risks, measured.largest).clip(max=1)
    terms = _terms(measured, risks, np.array(measured.kls), sizes)
    if reason := _only_unseen(measured, bound) or why_wrong(bound, terms):
        return voided(measured, reason)
    if measured.suspects:
        terms = bound._with_suspects(terms, np.isin(range(len(risks)), measured.suspects))
    n_draws = np.array(measured.n_draws or [math.inf] * len(risks), dtype=float)
    monte_carlo, observed, value, events = bound._certify(terms, n_draws)
    prices = monte_carlo, observed - monte_carlo - risks.mean(), value - observed
    pools_unequal_sizes = getattr(bound, "pooled", False) and sizes.max() > 4 * sizes.min()
    tighter = "KLBound(pooled=False)" if pools_unequal_sizes else bound._tighter_suggestion
    return concluded(measured, value, events, prices, _tighter_bound=tighter)


def under_other_bound(certificate: Certificate, bound: Bound) -> Certificate:
    """What `bound` would have certified in place of the one that gave `certificate`."""
    certificate = replace(certificate, formula=name_of(bound))
    if reason := _hopeless(certificate, bound, np.array(certificate.sizes)):
        return voided(certificate, reason)
    return under_bound(certificate, bound)


def name_of(bound: Bound) -> str:
    return " ".join(repr(bound).split())


def _only_unseen(blank: Certificate, bound: Bound) -> str | None:
    reason = f"{name_of(bound)} holds only for tasks that the prior has not seen. {_KEEP_TASKS_OUT}"
    return reason if bound._needs_fixed_prior and not blank._prior_is_fixed else None


def _terms(blank: Certificate, risks: np.ndarray, kls: np.ndarray, sizes: np.ndarray) -> Terms:
    terms = Terms.of(risks, kls, sizes, blank.hyper_kl, spendable(blank))
    return replace(terms, prior_is_fixed=blank._prior_is_fixed)


def _hopeless(blank: Certificate, bound: Bound, sizes: np.ndarray) -> str | None:
    """Why even a perfect learner could not be certified, if that is so."""
    if reason := _only_unseen(blank, bound):
        return reason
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
