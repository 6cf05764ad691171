"""Choosing the bound that certifies, from tasks that it will not be measured on."""

from dataclasses import dataclass, replace
from typing import TypeGuard

import numpy as np

from skmeta._certificates.by_bound import measure
from skmeta._certificates.options import Claim
from skmeta._data.rows import Rows
from skmeta._learners.base import Learner
from skmeta._runtime.seeds import Stream, derive
from skmeta._runtime.workers import Runtime
from skmeta.bounds import BettingBound, Bound, KLBound, Terms

_MOST_TASKS = 64
_CLEARLY = 0.05  # of the loss's range


@dataclass(frozen=True)
class CertifyDefaults:
    """What `certify` uses unless it is told otherwise. It is saved with the prior.

    A field that is None leaves the matter to the learner's own settings.
    """

    delta: float | None = None
    given: Bound | None = None  # the user's `certificate_bound`
    automatic: Bound | None = None
    bet: BettingBound | None = None  # the form that was lowest on the training tasks

    def bound(self, asked: Bound | None, trained: Bound) -> Bound:
        bound = asked or self.given or self.automatic or trained
        return self.bet if self.bet and _is_open(bound) and bound.c in (None, self.bet.c) else bound


def _is_open(bound: Bound | None) -> TypeGuard[BettingBound]:
    """Whether it is a `BettingBound` that leaves its form to us."""
    return type(bound) is BettingBound and bound.stake is None


def forecast(
    defaults: CertifyDefaults,
    rehearsal: tuple[Learner, Rows],
    training: Rows,
    n_held_out: int,
    claim: Claim,
    runtime: Runtime,
    *,
    is_named: bool,
) -> CertifyDefaults:
    """Fill in the choices, by trying the bounds on a `rehearsal` with some of the training tasks.

    A poor forecast can cost tightness, never truth.
    """
    learner, tasks = rehearsal
    trained = learner.settings.bound
    wanted = defaults.given or trained
    if not n_held_out and not _is_open(wanted):
        return defaults
    n_tasks = n_held_out or training.n_tasks
    rng = np.random.default_rng(derive(learner.settings.seed, Stream.FORECAST))
    chosen = rng.permutation(tasks.n_tasks)[: min(n_tasks, _MOST_TASKS)]
    found = measure(learner, tasks.select(chosen), claim.loss, runtime)
    risks, kls, n_draws = found.costs[:, 0], np.asarray(found.kls), np.asarray(found.n_draws)
    sample = Terms.of(risks, kls, found.sizes, 0, claim.delta / claim.n_candidates)
    terms = replace(sample, n_tasks=sample.n_tasks.new_tensor(n_tasks), prior_is_fixed=True)

    def value(bound: Bound) -> float:
        return float(np.fmin(bound._certify(terms, n_draws).transfer, 1))

    open_bet = wanted if _is_open(wanted) else BettingBound()
    defaults = replace(defaults, bet=min(open_bet, open_bet._best_in_expectation(terms), key=value))
    if not n_held_out:
        return defaults
    lowest = min(KLBound(), defaults.bound(BettingBound(), trained), key=value)
    if is_named:
        own = value(defaults.bound(trained, trained))
        # Without the standard error, luck kept a useless bound in 3 of 7 fits on a survey.
        cautious = own + risks.std() / len(chosen) ** 0.5
        constants = claim.loss.constant_risks(training.y, training.sizes)[1].mean((1, 2))
        is_of_use = cautious <= constants.min() - _CLEARLY
        if is_of_use or own <= value(lowest) + _CLEARLY:
            return defaults
    return replace(defaults, automatic=lowest)
