"""`BettingBound`, a bound on the risk of a new task, from tasks that the prior has not seen.

It gives each task a *score* in [0, 1], made from the task's empirical risk and KL by Catoni's
inequality (see `_catoni`). The scores are independent, so `_betting_limits` gives an upper limit on
their expectation, and that limit becomes a bound on the risk. All of delta goes to that one limit.

There are two forms, which differ in the score:

- The *per-task form* scores a task by Catoni's bound on its risk, with ln(1 / delta) left out. It
  makes up for that with an added term that shrinks with the rows, so it suits large tasks.
- The *form in expectation* first takes the expectation of Catoni's inequality over the draw of a
  task and its rows, and so bounds no single task. It has no added term, and suits small tasks.

`_certificates/forecast.py` chooses between them on training tasks. The proofs are under "The
betting bound" in docs/bounds.md. As there, task i has M_i rows, the empirical risk e_i and the KL
K_i. R is the expected risk of a new task, and F(r) = -ln(1 - r (1 - exp(-c))).
"""

import math
from dataclasses import replace
from numbers import Real
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import clone
from torch import Tensor

from skmeta._runtime.sklearn_private import Interval
from skmeta.bounds._base import Certified, LevelledBound, Levels, Terms, float64_tensor
from skmeta.bounds._betting_limits import betting_limit, fixed_stake_limit
from skmeta.bounds._catoni import catoni
from skmeta.bounds._comparators import Comparator, KLComparator

# The values of Catoni's constant c and of the bet's stake that the form in expectation chooses
# from. The choice is made on training tasks, so a finer grid would cost time but none of delta.
_C_GRID = (0.003, 0.01, 0.025, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
_STAKE_GRID = (0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 0.95)


class _CatoniTangent(Comparator):
    """The task level of the per-task form, in a shape that training can differentiate.

    Catoni's bound is (1 - exp(-x)) / (1 - exp(-c)) with x = c e + K / M, whose gradient vanishes
    for a large x. This has the tangent x in place of 1 - exp(-x). The tangent lies above the curve,
    so it is a valid comparator too.
    """

    def __init__(self, c: float | None) -> None:
        self.c = c

    def constants(self, n: Tensor) -> Tensor:
        """Return c for tasks of `n` rows. `BettingBound` explains the default."""
        if self.c is None:
            return (5 / n.sqrt()).clamp(max=2)
        return torch.full_like(n, self.c)

    def log_moment(self, n: Tensor) -> Tensor:
        """Catoni's comparator has an exponential moment of at most 1, whose log is 0."""
        return torch.zeros_like(n)

    def invert(self, risk: Tensor, budget: Tensor, n: Tensor) -> Tensor:
        c = self.constants(n)
        return (c * risk + budget / n) / -torch.expm1(-c)


def _levels_in_expectation(terms: Terms, c: Tensor, stakes: Tensor) -> Levels:
    """Compute `BettingBound`'s form in expectation, for each `c` and stake, which broadcast.

    The scores are linear in the risks, so the risks may be unbiased estimates.
    """
    # Jensen's inequality turns Catoni's into F(R) <= E[c e_i + K_i / M_i], for any learner. A bet
    # needs bounded scores, but K_i has no bound. So apply that to a stand-in learner, which keeps
    # the prior wherever K_i / M_i > c. There the stand-in has c e + K / M <= c, and the real
    # learner's F(r) exceeds the stand-in's by at most F(1) = c. Such a task thus counts 2 c, which
    # no other task exceeds. Dividing by 2 c gives scores in [0, 1], with F(R) <= 2 c E Z_i:
    #     Z_i = (e_i + K_i / (c M_i)) / 2 if K_i / M_i <= c, and 1 otherwise.
    # Merely clipping c e_i + K_i / M_i at c would leave out the second c, and can give too low a
    # bound. tests/bounds/test_expectation.py shows that by enumeration.
    kl_terms = terms.kls / terms.sizes / c[..., None]
    scores = torch.where(kl_terms <= 1, (terms.risks + kl_terms) / 2, 1)

    nats_per_task = -math.log(terms.delta) / float(terms.n_tasks)
    score_limits = fixed_stake_limit(
        scores.numpy(), stakes.numpy(), nats_per_task, suspects=terms._suspects
    )

    def risk_at(mean_score: Tensor) -> Tensor:
        # F(R) <= 2 c E Z, solved for R: R <= (1 - exp(-2 c E Z)) / (1 - exp(-c))
        return (-2 * c * mean_score).expm1() / (-c).expm1()

    return Levels(
        observed=risk_at(scores.mean(dim=-1)), transfer=risk_at(float64_tensor(score_limits))
    )


class BettingBound(LevelledBound):
    """Score each task by Catoni's bound without its delta, and bet on the mean of the scores.

    This is usually the tightest bound. It needs tasks that the prior has not seen, so it takes no
    hyper-KL. It has two forms. The *per-task form* suits low errors and tasks of a hundred rows or
    more. The *form in expectation* averages Catoni's inequality over tasks, and suits small tasks.

    Parameters
    ----------
    c : float in (0, 4), default=None
        Catoni's constant, fixed before seeing the data. In the per-task form, None is
        5 / sqrt(rows), up to 2, which suits an error near 5% and a small KL.
    stake : float in (0, 1), default=None
        The bound's proof is a bet on each task in turn, and `stake` is the fraction of its money
        that the bet risks each time. Passing a number selects the form in expectation, and then you
        must pass `c` too. With None, a meta-learner picks the form, the stake and a missing `c` on
        its training tasks. `evaluate` has no such tasks, and takes the per-task form.

    Examples
    --------
    >>> from skmeta.bounds import BettingBound
    >>> round(BettingBound().evaluate([0.05] * 100, [5.0] * 100, [400] * 100), 3)
    0.149
    >>> small_tasks = [0.25] * 100, [0.01] * 100, [10] * 100
    >>> [round(b.evaluate(*small_tasks), 2) for b in (BettingBound(), BettingBound(0.05, 0.95))]
    [0.48, 0.33]
    """

    _parameter_constraints: ClassVar[dict] = {
        # A pass draws weights once for each row. `catoni` corrects for that sampling, which it can
        # do only if c is below the number of passes. Certificates make at least 4.
        "c": [Interval(Real, 0, 4, closed="neither"), None],
        "stake": [Interval(Real, 0, 1, closed="neither"), None],
    }
    _needs_fixed_prior = True

    def __init__(self, c: float | None = None, stake: float | None = None) -> None:
        self.c = c
        self.stake = stake

    def _check(self) -> None:
        super()._check()
        if self.stake is not None and self.c is None:
            raise ValueError(
                "A BettingBound with a stake needs one c for all tasks. Set c too, or leave stake "
                "out."
            )

    def _best_in_expectation(self, terms: Terms) -> "BettingBound":
        """Return the form in expectation with the c and the stake that are lowest on `terms`.

        The choice has seen the tasks of `terms`, so the result holds only for other tasks.
        """
        c_grid = _C_GRID if self.c is None else (self.c,)
        levels = _levels_in_expectation(
            terms, c=float64_tensor(c_grid)[:, None], stakes=float64_tensor(_STAKE_GRID)
        )
        c_index, stake_index = divmod(int(levels.transfer.argmin()), len(_STAKE_GRID))
        return clone(self).set_params(c=c_grid[c_index], stake=_STAKE_GRID[stake_index])

    def _comparators(self) -> tuple[Comparator, _CatoniTangent]:
        return KLComparator(), _CatoniTangent(self.c)

    def _levels(self, terms: Terms) -> Levels:
        if not terms.training:
            return self._bet(terms, n_passes=math.inf)
        # A betting limit has no gradient. So for both forms, training takes Chernoff's limit on the
        # mean score, kl(observed, R) <= nats / N, in `KLComparator`'s "quadratic" relaxation.
        environment, task = self._comparators()
        observed = task.invert(terms.risks, terms.kls, terms.sizes).mean()
        nats = terms.hyper_kl - math.log(terms.delta)
        return Levels(observed, environment.surrogate(observed, nats, terms.n_tasks))

    def _bet(self, terms: Terms, n_passes: ArrayLike) -> Levels:
        """Compute the bound, from risks that were measured in `n_passes` over each task's rows."""
        if terms.hyper_kl > 0:
            raise ValueError(
                "BettingBound holds only for tasks that the prior has not seen, so hyper_kl must "
                "be 0. For the training tasks, use another bound, such as KLBound()."
            )
        if self.stake is not None:
            return _levels_in_expectation(terms, float64_tensor(self.c), float64_tensor(self.stake))
        return self._per_task_levels(terms, n_passes)

    def _per_task_levels(self, terms: Terms, n_passes: ArrayLike) -> Levels:
        """Compute the per-task form: a betting limit on Catoni's bounds, plus their shortfall."""
        _, task = self._comparators()
        c = task.constants(terms.sizes).numpy()
        sizes = terms.sizes.numpy()
        scores = catoni(terms.risks.numpy(), terms.kls.numpy(), sizes, c=c, n_passes=n_passes)
        scores = scores.clip(max=1)
        # Without ln(1 / delta), a score can fall short of its task's true risk r. Catoni's
        # inequality is E exp(V) <= 1 for V = M F(r) - c M e - K. As max(v, 0) <= exp(v - 1),
        # E max(V, 0) <= exp(-1). The inverse of F has a derivative of at most 1 / (1 - exp(-c)), so
        # the expected shortfall is at most exp(-1) / (M (1 - exp(-c))).
        shortfall = (1 / (math.e * sizes * -np.expm1(-c))).max()
        # This is 1 in a certificate. To predict one, a few tasks stand in for `n_tasks` of them.
        repeats = float(terms.n_tasks) / len(scores)
        limit = betting_limit(scores, terms.delta, suspects=terms._suspects, repeats=repeats)
        return Levels(
            observed=float64_tensor(scores.mean() + shortfall),
            transfer=float64_tensor(limit + shortfall),
        )

    def _with_suspects(self, terms: Terms, suspects: np.ndarray) -> Terms:
        if self._has_custom_formula:
            return super()._with_suspects(terms, suspects)
        # A bet can keep a suspect from gaining, which is milder than giving it the largest risk.
        return replace(terms, _suspects=suspects)

    def _certify(self, terms: Terms, n_draws: np.ndarray) -> Certified:
        if self._has_custom_formula:
            return super()._certify(terms, n_draws)
        # Both forms allow for estimated risks by themselves, so the bet gets all of delta.
        levels = self._bet(terms, n_passes=n_draws / terms.sizes.numpy())
        levels_if_exact = self._bet(terms, n_passes=math.inf)
        return Certified(
            monte_carlo=float(levels.observed - levels_if_exact.observed),
            observed=float(levels.observed),
            transfer=float(levels.transfer),
            events={"environment level": terms.delta},
        )

    @property
    def _tighter_suggestion(self) -> str | None:
        return None
