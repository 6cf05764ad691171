"""Choosing the bound that certifies, from tasks that it will not be measured on.

Which bound is lowest depends on the tasks, but choosing it on the held-out ones would cost a share
of delta for each candidate. So after training, `_prior/training.py` calls `forecast`. A bound's
*forecast* is the certificate that it would give, predicted from a sample of training tasks. A poor
forecast can make the certificate looser, but never invalid. The prior saves the choice as its
`CertifyDefaults`. See "The bound that certifies" in docs/bounds.md.

`BettingBound` has two forms: the per-task form, and the form in expectation, which has a `stake`.
One without a stake is called *open* here, since it leaves the choice of its form to the forecast.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, TypeGuard

import numpy as np

from skmeta._certificates.by_bound import measure
from skmeta._certificates.options import Claim
from skmeta._data.rows import Rows
from skmeta._learners.base import Learner
from skmeta._runtime.seeds import Stream, derive
from skmeta._runtime.workers import Runtime
from skmeta.bounds import BettingBound, Bound, KLBound, Terms

# A forecast adapts to at most this many tasks. More would make it steadier, and `fit` slower.
_MAX_SAMPLE_TASKS = 64
# One loss is clearly below another if it is lower by this share of the loss's range.
_CLEAR_GAP = 0.05


@dataclass(frozen=True)
class CertifyDefaults:
    """What `certify` uses unless it is told otherwise. The prior saves it by these names.

    A field that is None leaves the matter to the learner's own settings.
    """

    delta: float | None = None
    given: Bound | None = None  # the user's `certificate_bound`
    automatic: Bound | None = None  # the bound that the forecast prefers to the one that trained
    bet: BettingBound | None = None  # the form of `BettingBound` that was lowest in the forecast

    def bound(self, asked: Bound | None, trained: Bound) -> Bound:
        """Return the bound to certify with.

        `asked` is the argument of `certify`, and `trained` is the bound that trained the prior. A
        `BettingBound` that leaves its form open gets the forecast's, unless it has another `c`.
        """
        bound = asked or self.given or self.automatic or trained
        if self.bet and _is_open_betting_bound(bound) and bound.c in (None, self.bet.c):
            return self.bet
        return bound


def _is_open_betting_bound(bound: Bound | None) -> TypeGuard[BettingBound]:
    """Whether `bound` is a `BettingBound` that leaves the choice of its form to the forecast."""
    return type(bound) is BettingBound and bound.stake is None


class _Sample(NamedTuple):
    """The terms of a few training tasks, standing in for those of the tasks that will certify."""

    terms: Terms
    n_draws: np.ndarray  # (n_sampled,), as `Bound._certify` takes them
    standard_error: float  # of the mean risk

    def value(self, bound: Bound) -> float:
        """Forecast the certificate of `bound`. One that is undefined counts as vacuous."""
        # `transfer` is the bound on a new task, as opposed to the measured ones.
        return float(np.fmin(bound._certify(self.terms, self.n_draws).transfer, 1))


def forecast(
    defaults: CertifyDefaults,
    rehearsal: tuple[Learner, Rows],
    training: Rows,
    *,
    n_held_out: int,
    claim: Claim,
    runtime: Runtime,
    is_named: bool,
) -> CertifyDefaults:
    """Return the `defaults` with the form of the bet and the automatic bound filled in.

    Parameters
    ----------
    defaults : CertifyDefaults
        What the user has set.
    rehearsal : (Learner, Rows)
        A learner, and tasks to try it on. If there are validation tasks, these are those and the
        learner from before it trained on them. Otherwise they are the final learner and its
        training tasks, which flatter it.
    training : Rows
        All training tasks.
    n_held_out : int
        The number of tasks that will certify. With 0, the bound that trained also certifies.
    claim : Claim
        What the certificate will be about.
    runtime : Runtime
        Where the tasks adapt.
    is_named : bool
        Whether the user chose the bound that trained. It then certifies too, unless it is clearly
        worse than another, and also does not clearly beat the best constant answer.
    """
    learner, _ = rehearsal
    trained = learner.settings.bound
    wanted = defaults.given or trained
    if not n_held_out and not _is_open_betting_bound(wanted):
        return defaults
    sample = _measure_sample(rehearsal, claim, runtime, n_tasks=n_held_out or training.n_tasks)

    per_task_form = wanted if _is_open_betting_bound(wanted) else BettingBound()
    form_in_expectation = per_task_form._best_in_expectation(sample.terms)
    defaults = replace(defaults, bet=min(per_task_form, form_in_expectation, key=sample.value))
    if not n_held_out:
        return defaults

    best_bet = defaults.bound(asked=BettingBound(), trained=trained)
    lowest = min(KLBound(), best_bet, key=sample.value)
    if is_named:
        named_value = sample.value(defaults.bound(asked=trained, trained=trained))
        # The sample is small, so a bound that does not beat a constant answer can seem to. Without
        # the standard error, that kept such a bound in 3 of 7 fits on a survey.
        cautious_value = named_value + sample.standard_error
        beats_constant = cautious_value <= _best_constant_loss(claim, training) - _CLEAR_GAP
        is_nearly_lowest = named_value <= sample.value(lowest) + _CLEAR_GAP
        if beats_constant or is_nearly_lowest:
            return defaults
    return replace(defaults, automatic=lowest)


def _measure_sample(
    rehearsal: tuple[Learner, Rows], claim: Claim, runtime: Runtime, n_tasks: int
) -> _Sample:
    """Measure some tasks of the `rehearsal`, as if they were `n_tasks` that the prior never saw."""
    learner, tasks = rehearsal
    rng = np.random.default_rng(derive(learner.settings.seed, Stream.FORECAST))
    sampled = rng.permutation(tasks.n_tasks)[: min(n_tasks, _MAX_SAMPLE_TASKS)]
    evidence = measure(learner, tasks.select(sampled), claim.loss, runtime)

    risks = evidence.costs[:, 0]  # the default loss has one group, of all rows
    delta = claim.delta / claim.n_candidates
    terms = Terms.of(risks, np.asarray(evidence.kls), evidence.sizes, hyper_kl=0, delta=delta)
    return _Sample(
        terms=replace(terms, n_tasks=terms.n_tasks.new_tensor(n_tasks), prior_is_fixed=True),
        n_draws=np.asarray(evidence.n_draws),
        standard_error=risks.std() / len(sampled) ** 0.5,
    )


def _best_constant_loss(claim: Claim, tasks: Rows) -> float:
    """Return the mean loss over the `tasks` of the best answer that ignores X."""
    _, risks = claim.loss.constant_risks(tasks.y, tasks.sizes)  # (n_answers, n_tasks, n_groups)
    return risks.mean(axis=(1, 2)).min()
