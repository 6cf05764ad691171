"""Upper limits on a mean by betting against it, and `BettingBound`, which is built on them.

A gambler starts with a wealth of 1, and bets on each score in turn that it falls below a candidate
mean m. If m is the true mean, the bets are fair, and by Markov's inequality the wealth reaches
1 / delta with a chance of at most delta. So the smallest m at which it does is an upper limit.

Certificates on held-out rows call `betting_limit` and `log_wealth` directly, and the certificate
of a single task calls `catoni`. `BettingBound` joins the two: it scores each task by Catoni's
bound, and bets on the scores. docs/bounds.md has its proofs.
"""

import math
from collections.abc import Callable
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
from skmeta.bounds._binary_kl import bisect, kl_inverse_below
from skmeta.bounds._comparators import Comparator, KLComparator

# The part of its wealth that the steady bet risks on each score. The rest survives a score of 1.
_STEADY_STAKE = 0.9
# `betting_limit` cuts an interval into this many cells, and goes on in one of them.
_SEARCH_CELLS = 128
# So many rounds find the limit to within 128^-6 = 2^-42.
_SEARCH_ROUNDS = 6
# `log_wealth` takes this many distinct pairs at a time, which limits its memory.
_PAIRS_PER_BLOCK = 2**14
# The values of c and of the stake among which the form in expectation is chosen. The choice is made
# on training tasks, so a finer grid would cost time but none of delta.
_C_GRID = (0.003, 0.01, 0.025, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
_STAKE_GRID = (0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 0.95)


def betting_limit(
    scores: ArrayLike,
    delta: float,
    totals: ArrayLike = 1.0,
    *,
    suspects: ArrayLike = False,
    steady: float = 0.5,
    repeats: float = 1.0,
    effective_pairs: float | None = None,
) -> float:
    """Compute an upper limit on E score / E total, which fails with a chance of at most `delta`.

    Against a candidate m, a bet with the stake s multiplies its wealth by 1 + s (m total - score)
    for each pair. The wealth is split between two bets, whose stakes do not depend on the data.
    The *coin bet* suits scores of 0 or 1. The *steady bet* risks nearly everything, which suits
    scores that vary little.

    Parameters
    ----------
    scores : array-like of shape (n_pairs,)
        Independent of each other, with 0 <= score <= total.
    delta : float
        The chance that the limit is too low.
    totals : float or array-like of shape (n_pairs,)
        At most 1. With the default, the limit is on the mean score.
    suspects : bool or array-like of shape (n_pairs,)
        Marks the pairs that the model may have seen. They can lose wealth but not gain any. So the
        wealth is at most that of the unseen pairs, whichever of the suspects are among those.
    steady : float
        The part of the first wealth that goes to the steady bet.
    repeats : float
        How often each pair counts, where the pairs are a sample that stands for more.
    effective_pairs : float, optional
        The effective number of pairs, for which the coin bet is tuned: how many pairs with a total
        of 1 these amount to. It must not depend on the scores. The default is their number.
    """
    log_wealth_against = log_wealth(
        scores,
        delta,
        totals,
        suspects=suspects,
        steady=steady,
        repeats=repeats,
        effective_pairs=effective_pairs,
    )
    # The wealth rises with m, so the candidates that fall short come first. This is a bisection
    # with many cells, as many candidates at a time cost no more than one would.
    low, high = 0.0, 1.0
    for _ in range(_SEARCH_ROUNDS):
        edges = np.linspace(low, high, _SEARCH_CELLS + 1)
        is_rejected = log_wealth_against(edges[1:-1]) >= -math.log(delta)
        n_short = np.count_nonzero(~is_rejected)  # NaN falls short too, which is the safe side
        low, high = edges[n_short : n_short + 2].tolist()
    return high


def log_wealth(
    scores: ArrayLike,
    delta: float,
    totals: ArrayLike = 1.0,
    suspects: ArrayLike = False,
    *,
    steady: float = 0.5,
    repeats: float = 1.0,
    effective_pairs: float | None = None,
) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function from a vector of candidate means to the log of the final wealth.

    `betting_limit` describes the bets and the parameters.
    """
    # Equal pairs have equal factors, and scores of 0 or 1 leave only a few distinct pairs.
    pairs = np.stack(np.broadcast_arrays(scores, totals, suspects), axis=1).astype(float)
    distinct_pairs, counts = np.unique(pairs, axis=0, return_counts=True)
    effective_size = repeats * (effective_pairs or len(pairs))
    nats_per_pair = -math.log(delta) / effective_size

    @np.errstate(divide="ignore")  # a bet may start with nothing, or lose everything
    def log_wealth_against(means: np.ndarray) -> np.ndarray:
        # The coin bet expects the rate q < m that Chernoff's bound could just tell from m.
        expected_rates = kl_inverse_below(means, nats_per_pair)
        parts_at_risk = np.stack([1 - expected_rates / means, np.full_like(means, _STEADY_STAKE)])
        # A pair takes at most s (1 - m) of the wealth.
        stakes = parts_at_risk / (1 - means)  # (2 bets, n_means)

        log_wealths = np.log([[1 - steady], [steady]])
        for start in range(0, len(counts), _PAIRS_PER_BLOCK):
            block = slice(start, start + _PAIRS_PER_BLOCK)
            score, total, suspect_flag = distinct_pairs[block].T
            gains = stakes[..., None] * (means[:, None] * total - score)  # (2, n_means, n_pairs)
            log_factors = _log_factors(gains, is_suspect=suspect_flag > 0)
            log_wealths = log_wealths + repeats * log_factors @ counts[block]
        of_coin_bet, of_steady_bet = log_wealths
        return np.logaddexp(of_coin_bet, of_steady_bet)

    return log_wealth_against


def _log_factors(gains: np.ndarray, is_suspect: ArrayLike) -> np.ndarray:
    """Compute ln(1 + gain), where a suspect gains nothing and no bet loses more than it has."""
    largest_gains = np.where(is_suspect, 0, np.inf)
    return np.log1p(gains.clip(-1, largest_gains))


def fixed_stake_limit(
    scores: np.ndarray, stakes: np.ndarray, nats_per_score: float, suspects: ArrayLike = False
) -> np.ndarray:
    """Compute upper limits on a mean score, each by one bet that risks a fixed part of its wealth.

    Independent `scores` in [0, 1] lie along the last axis. The other axes broadcast against
    `stakes`, the parts at risk. `nats_per_score` is ln(1 / delta) over the number of scores.
    """

    @np.errstate(all="ignore")
    def is_rejected(means: np.ndarray) -> np.ndarray:
        # The wealth is prod_i [1 + s (m - score_i) / (1 - m)].
        gains = stakes[..., None] * (means[..., None] - scores) / (1 - means[..., None])
        return _log_factors(gains, suspects).mean(axis=-1) >= nats_per_score

    zeros = np.zeros_like(stakes * scores[..., 0])
    return bisect(is_rejected, low=zeros, high=zeros + 1)


def catoni(
    error: ArrayLike,
    nats: ArrayLike,
    n_rows: ArrayLike,
    c: ArrayLike,
    *,
    n_passes: ArrayLike = math.inf,
) -> np.ndarray:
    """Compute Catoni's bound on one task's true risk, for a `c` that was fixed in advance.

    `nats` is KL + ln(1 / delta). `error` is measured in t = `n_passes` > c passes over the rows,
    with a fresh draw of the weights for every row. Raising c to c_t in front of the error allows
    for that estimate, with no share of delta.
    """
    c = np.asarray(c, dtype=np.float64)
    # c_t = -t ln(1 - c / t). The floor gives its limit, c, for infinitely many passes.
    c_per_pass = np.maximum(c / n_passes, 1e-100)
    if c_per_pass.max() >= 1:
        raise ValueError(f"Catoni's bound needs more than c={c} passes; got {n_passes}.")
    c_t = -c * np.log1p(-c_per_pass) / c_per_pass
    # (1 - exp(-c_t error - nats / n_rows)) / (1 - exp(-c))
    return np.expm1(-c_t * error - np.divide(nats, n_rows)) / np.expm1(-c)


class _CatoniTangent(Comparator):
    """Catoni's bound with x in place of 1 - exp(-x), which keeps its gradient. It is for training.

    That tangent lies above the bound, so it is a valid comparator too.
    """

    def __init__(self, c: float | None) -> None:
        self.c = c

    def constants(self, n: Tensor) -> Tensor:
        """Return c for tasks of `n` rows. `BettingBound` explains the default."""
        if self.c is None:
            return (5 / n.sqrt()).clamp(max=2)
        return torch.full_like(n, self.c)

    def log_moment(self, n: Tensor) -> Tensor:
        return torch.zeros_like(n)

    def invert(self, risk: Tensor, budget: Tensor, n: Tensor) -> Tensor:
        c = self.constants(n)
        return (c * risk + budget / n) / -torch.expm1(-c)


def _levels_in_expectation(terms: Terms, c: Tensor, stakes: Tensor) -> Levels:
    """Compute `BettingBound`'s form in expectation, for each `c` and stake, which broadcast.

    The scores are linear in the risks, so the risks may be unbiased estimates.
    """
    # Z_i = (e_i + K_i / (c M_i)) / 2 if K_i / M_i <= c, and 1 otherwise, for a task of M_i rows
    # with the risk e_i and the KL K_i. Clipping a large KL instead would be wrong.
    kl_terms = terms.kls / terms.sizes / c[..., None]
    scores = torch.where(kl_terms <= 1, (terms.risks + kl_terms) / 2, 1)

    nats_per_task = -math.log(terms.delta) / float(terms.n_tasks)
    score_limits = fixed_stake_limit(
        scores.numpy(), stakes.numpy(), nats_per_task, suspects=terms._suspects
    )

    def risk_at(mean_score: Tensor) -> Tensor:
        # R <= (1 - exp(-2 c E Z)) / (1 - exp(-c))
        return (-2 * c * mean_score).expm1() / (-c).expm1()

    return Levels(
        observed=risk_at(scores.mean(dim=-1)), transfer=risk_at(float64_tensor(score_limits))
    )


class BettingBound(LevelledBound):
    """Score each task by Catoni's bound without its delta, and bet on the mean of the scores.

    It is usually the tightest bound. It needs tasks that the prior has not seen, so it takes no
    hyper-KL. Of its two forms, one suits low errors and tasks of a hundred rows or more. The other,
    "in expectation", suits small tasks.

    Parameters
    ----------
    c : float in (0, 4), default=None
        Catoni's constant, fixed before seeing the data. In the first form, None is 5 / sqrt(rows),
        up to 2, which suits an error near 5% and a small KL.
    stake : float in (0, 1), default=None
        A number asks for the form in expectation, with this stake, and then `c` is needed too.
        With None, a meta-learner picks the form, the stake and a missing `c` on its training
        tasks. `evaluate` has none, and takes the first form.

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
            raise ValueError("A BettingBound with a stake needs one c for all tasks. Give c too.")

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
        # A bet has no gradient, so training takes the relaxed kl inverse in its place.
        environment, task = self._comparators()
        observed = task.invert(terms.risks, terms.kls, terms.sizes).mean()
        budget = terms.hyper_kl - math.log(terms.delta)
        return Levels(observed, environment.surrogate(observed, budget, terms.n_tasks))

    def _bet(self, terms: Terms, n_passes: ArrayLike) -> Levels:
        """Compute the bound, from risks that were measured in `n_passes` over each task's rows."""
        if terms.hyper_kl > 0:
            raise ValueError("BettingBound holds only for unseen tasks, so hyper_kl must be 0.")
        if self.stake is not None:
            return _levels_in_expectation(terms, float64_tensor(self.c), float64_tensor(self.stake))

        _, task = self._comparators()
        c = task.constants(terms.sizes).numpy()
        sizes = terms.sizes.numpy()
        scores = catoni(terms.risks.numpy(), terms.kls.numpy(), sizes, c=c, n_passes=n_passes)
        scores = scores.clip(max=1)
        # Without ln(1 / delta), a score can fall short of its task's true risk. On average it does
        # so by at most exp(-1) / (rows (1 - exp(-c))).
        slack = (1 / (math.e * sizes * -np.expm1(-c))).max()
        # In a forecast, the scores are those of a sample of the tasks.
        repeats = float(terms.n_tasks) / len(scores)
        limit = betting_limit(scores, terms.delta, suspects=terms._suspects, repeats=repeats)
        return Levels(
            observed=float64_tensor(scores.mean() + slack), transfer=float64_tensor(limit + slack)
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
