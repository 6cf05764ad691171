"""Certificates of the kind "bound": a PAC-Bayes bound on the loss of new tasks.

`of_tasks` calls `bound_certificate` with the tasks that count. It adapts to each with the very
learner that users get, and measures the randomised predictor's risk and its KL on the rows that it
adapted on. `under_bound` puts those terms into a `Bound`. The certificate keeps the terms, so `fit`
and the displays can try other bounds on them without adapting again.

Two things about a task's rows matter here:

- Adapting splits them in two. The first part (`prior_fraction` of them) *moves the prior*: it
  recentres the learned prior on this task, which makes the KL small. The bound is taken only on the
  other part, the *bound rows*, which that second prior has not seen.
- That split is pseudo-random, and seeded by the rows themselves. So two tasks with the same rows
  are *split alike*, and not independently as the proof needs. The module `second_prior` checks it.

The formulas are in `skmeta.bounds`, and the proof is under "bound" in docs/proofs.md.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from skmeta._certificates import second_prior
from skmeta._certificates.comparator_check import why_wrong
from skmeta._certificates.evidence import Evidence
from skmeta._certificates.record import (
    AddedTerms,
    Certificate,
    concluded,
    delta_per_candidate,
    noted,
    voided,
)
from skmeta._certificates.screening import Population
from skmeta._data.rows import Rows
from skmeta._families.costs import EncodedLoss
from skmeta._learners.base import Learner, Solver
from skmeta._runtime.seeds import Stream, derive
from skmeta._runtime.workers import Runtime
from skmeta.bounds import Bound, Terms

# A bound this high counts as vacuous. Bounds that invert the kl only approach 1.
_AS_GOOD_AS_VACUOUS = 0.999
# A bound with ``pooled=True`` counts every task as having the rows of the smallest. If the largest
# has over this many times as many, a poor certificate suggests the bound that does not pool.
_UNEQUAL_SIZE_RATIO = 4

_SPLIT_ALIKE_NOTE = (
    "{:,} small tasks equal another task, so their rows are not split independently, and they "
    'count at the largest loss. To avoid that, use method="holdout".'
)
_KEEP_TASKS_OUT = (
    "Set holdout to keep some tasks out of training (the default does so from 20 tasks on), or "
    "call certify on fresh tasks."
)


def bound_certificate(
    learner: Learner,
    population: Population,
    blank: Certificate,
    loss: EncodedLoss,
    *,
    runtime: Runtime,
    rng: np.random.Generator,
    bound: Bound,
    obstacle: str | None,
    measure_anyway: bool,
) -> Certificate:
    """Adapt on each task's support rows, and put the measured terms into `bound`.

    Parameters
    ----------
    learner : Learner
        What is certified.
    population : Population
        The screened tasks, and how many rows of each to adapt on.
    blank : Certificate
        The claim, with no measurement yet.
    loss : EncodedLoss
        What is measured.
    runtime : Runtime
        Where the tasks adapt.
    rng : Generator
        Chooses each task's support rows.
    bound : Bound
        The formula.
    obstacle : str or None
        Why the proof does not apply, if the caller knows a reason.
    measure_anyway : bool
        Whether to measure the terms even if the certificate is sure to be vacuous.
    """
    rows = population.rows
    n_support = population.n_support
    reason = _why_not_before_measuring(learner, blank, bound, n_support, obstacle=obstacle)
    if reason and not measure_anyway:
        return voided(blank, reason)

    support, _ = rows.episodes(np.arange(rows.n_tasks), n_support, rng)
    evidence = measure(learner, support, loss, runtime)
    # Rows that are copies of their task's other rows, as after oversampling, count as errors.
    evidence = evidence.with_copies(population.n_copies)
    # Tasks that are split alike are not independent, so they count at the largest loss.
    is_alike = second_prior.split_alike(learner.settings, support)
    costs = np.where(is_alike[:, None], 1, evidence.costs)
    evidence = replace(evidence, costs=costs, is_suspect=population.is_suspect)
    measured = evidence.recorded(blank, loss, y=support.y, y_sizes=n_support, task_sizes=rows.sizes)

    reason = reason or second_prior.unfair_split(learner.settings, support, is_alike)
    if reason:
        return voided(measured, reason)
    if is_alike.any():
        measured = noted(measured, (_SPLIT_ALIKE_NOTE.format(is_alike.sum()),))
    return under_bound(measured, bound)


# Measuring the terms


class _StackTerms(NamedTuple):
    """The measurements on one stack of tasks. Each has the shape (n_tasks_in_stack,)."""

    risks: np.ndarray
    kls: np.ndarray
    n_passes: np.ndarray  # over the rows, with a new draw for each; infinite if the risk is exact


def measure(learner: Learner, rows: Rows, loss: EncodedLoss, runtime: Runtime) -> Evidence:
    """Adapt on all of each task's `rows`, and measure the randomised predictor's risk and KL."""
    risks, kls, n_passes = np.empty((3, rows.n_tasks))
    for stack, terms in learner.adapt(partial(_measure_stack, loss), runtime, rows):
        risks[stack] = terms.risks
        kls[stack] = terms.kls
        n_passes[stack] = terms.n_passes
    n_bound_rows = _n_bound_rows(learner, rows.sizes)
    return Evidence(
        costs=risks[:, None],
        # The loss is a mean over all rows, so it has one group of rows, which is the whole task.
        totals=np.ones((rows.n_tasks, 1)),
        sizes=n_bound_rows,
        is_suspect=np.zeros(rows.n_tasks, dtype=bool),
        kls=kls,
        n_draws=n_passes * n_bound_rows,
    )


def _measure_stack(loss: EncodedLoss, solver: Solver, stack: np.ndarray, rows: Rows) -> _StackTerms:
    """Measure the tasks with the indices `stack`, whose `rows` these are."""
    support = solver.support_rows(rows)
    gibbs, kls = solver.gibbs(support)
    # Risks are pooled over tasks, so no two tasks, and no two stacks, may share a draw.
    seed = derive(solver.learner.settings.seed, Stream.TRANSFER_DRAWS, int(stack[0]))
    risks, n_passes = solver.gibbs_risks(gibbs, support, loss, seed, share_draws=False)
    return _StackTerms(risks, kls, n_passes)


def _n_bound_rows(learner: Learner, sizes: np.ndarray) -> np.ndarray:
    """Return how many of each task's rows the bound is taken on: all that do not move the prior."""
    return sizes - learner.settings.n_prior_rows(sizes)


# From the terms to a value


def under_bound(measured: Certificate, bound: Bound) -> Certificate:
    """Return the certificate that `bound` makes of the terms in a `measured` one.

    `measured` must be of the kind "bound", and list the terms of its tasks. If it was voided it
    stays so: its reason may be one that no bound gets round, and that the terms do not show.
    """
    measured = _relabelled(measured, bound)
    if measured.reason:
        return measured
    sizes = np.array(measured.sizes)
    risks = np.divide(measured.risks, measured.largest).clip(max=1)
    terms = _terms(measured, risks, np.array(measured.kls), sizes)
    reason = _why_only_for_unseen_tasks(measured, bound) or why_wrong(bound, terms)
    if reason:
        return voided(measured, reason)

    if measured.suspects:
        is_suspect = np.isin(np.arange(len(risks)), measured.suspects)
        terms = bound._with_suspects(terms, is_suspect)
    # A certificate lists no draws if its risks are exact.
    n_draws = np.array(measured.n_draws or [math.inf] * len(risks), dtype=float)
    certified = bound._certify(terms, n_draws)

    # `observed` bounds the mean true risk of the measured tasks, and `transfer` the risk of a new
    # task. `events` names each way in which the bound can fail, with its share of delta.
    added_terms = AddedTerms(
        monte_carlo=certified.monte_carlo,
        task=certified.observed - certified.monte_carlo - risks.mean(),
        environment=certified.transfer - certified.observed,
    )
    return concluded(
        measured,
        certified.transfer,
        events=certified.events,
        terms=added_terms,
        _tighter_bound=_tighter_bound(bound, sizes),
    )


def under_other_bound(certificate: Certificate, bound: Bound) -> Certificate:
    """Return what `bound` would have certified in place of the one that gave `certificate`.

    This adds to `under_bound` the check that `bound_certificate` makes before it measures.
    """
    certificate = _relabelled(certificate, bound)
    if certificate.reason:
        return certificate
    if reason := _why_hopeless(certificate, bound, np.array(certificate.sizes)):
        return voided(certificate, reason)
    return under_bound(certificate, bound)


def _relabelled(certificate: Certificate, bound: Bound) -> Certificate:
    """Return the certificate with `bound` as its formula.

    `_named_bound` prints the line "Your bound, ..., gives ...". That line compares the training
    bound with the one that certified before, and so does not belong under another bound.
    """
    return replace(certificate, formula=name_of(bound), _named_bound=None)


def name_of(bound: Bound) -> str:
    """Return the bound's `repr` on one line. scikit-learn wraps a long one."""
    return " ".join(repr(bound).split())


def _terms(
    certificate: Certificate, risks: np.ndarray, kls: np.ndarray, sizes: np.ndarray
) -> Terms:
    """Join each task's terms to the hyper-KL and the delta of a blank or measured certificate."""
    # If a search compared several candidates on these tasks, each has only its share of delta.
    delta = delta_per_candidate(certificate)
    terms = Terms.of(risks, kls, sizes, hyper_kl=certificate.hyper_kl, delta=delta)
    return replace(terms, prior_is_fixed=certificate._prior_is_fixed)


def _tighter_bound(bound: Bound, sizes: np.ndarray) -> str | None:
    """Name a bound that is likely to be lower than `bound` on tasks of these `sizes`, if any."""
    if getattr(bound, "pooled", False) and sizes.max() > _UNEQUAL_SIZE_RATIO * sizes.min():
        return "KLBound(pooled=False)"
    return bound._tighter_suggestion


# Reasons that need no measurement


def _why_not_before_measuring(
    learner: Learner,
    blank: Certificate,
    bound: Bound,
    n_support: np.ndarray,
    *,
    obstacle: str | None,
) -> str | None:
    """Return the most helpful reason why the certificate will be vacuous, if one is known yet."""
    # `_why_hopeless` may advise a smaller model on more tasks. That is of no use to a regressor,
    # whose training tasks can never certify it.
    if obstacle and learner.family.targets.are_numbers:
        return obstacle
    reason = _why_hopeless(blank, bound, _n_bound_rows(learner, n_support)) or obstacle
    if not reason and second_prior.reads_classes_from_bound_rows(learner, n_support).any():
        return second_prior.CLASSES_FROM_BOUND_ROWS
    return reason


def _why_only_for_unseen_tasks(certificate: Certificate, bound: Bound) -> str | None:
    """Give a reason if the prior has seen the measured tasks, and `bound` cannot allow for that."""
    if bound._needs_fixed_prior and not certificate._prior_is_fixed:
        return (
            f"{name_of(bound)} holds only for tasks that the prior has not seen. {_KEEP_TASKS_OUT}"
        )
    return None


def _why_hopeless(certificate: Certificate, bound: Bound, sizes: np.ndarray) -> str | None:
    """Say why even a learner with no loss and no KL could not be certified, if that is so."""
    if reason := _why_only_for_unseen_tasks(certificate, bound):
        return reason
    zeros = np.zeros(len(sizes))
    best_value = float(bound.formula(_terms(certificate, risks=zeros, kls=zeros, sizes=sizes)))
    if not math.isfinite(best_value):
        if sizes.min() >= 2:
            return (
                f"the formula of {name_of(bound)} gives {best_value} for tasks of these sizes. Use "
                "another bound, such as KLBound()."
            )
        return (
            "this bound needs at least 2 rows of every task, besides the rows that prior_fraction "
            "sets aside. Use KLBound(), or pass tasks with more rows."
        )
    if certificate.hyper_kl > 0 and best_value >= _AS_GOOD_AS_VACUOUS:
        return (
            f"the prior was learned on these same {len(sizes):,} tasks, and a bound needs far more "
            f"tasks to allow for that. {_KEEP_TASKS_OUT} Certifying on the training tasks, as the "
            "paper does, takes a small model and thousands of tasks; see examples/no_holdout.py."
        )
    return None
