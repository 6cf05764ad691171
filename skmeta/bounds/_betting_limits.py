"""Upper confidence limits on the mean of independent scores, by betting against it.

`_certificates/limits.py` calls these on the losses of held-out tasks or rows, and `BettingBound`
on scores that it computes for each task. The proof is under "holdout" in docs/proofs.md.
`gain_limit` turns the same bets round, for a lower limit on a model's gain over a baseline.

The idea
--------
Each *unit*, a task or a row, has a score x in [0, 1]. A gambler starts with a wealth of 1, and
bets on each unit in turn that x falls below a candidate mean m. The *stake* s is the fraction of
the wealth that is lost if x = 1. Each unit multiplies the wealth by the factor

    1 + s (m - x) / (1 - m)  =  (1 - s) + s (1 - x) / (1 - m).

If m is the true mean, and s was fixed without seeing the scores, each factor has the expectation 1.
By Markov's inequality, the final wealth then reaches 1 / delta with a chance of at most delta. An m
at which it does is *rejected*. The wealth rises with m, so the smallest rejected m is an upper
limit on the true mean.

The two bets
------------
The *steady bet* has a large, fixed stake. That wins most on scores that vary little. The right side
above shows that its factor rises with m.

The *coin bet* suits scores of 0 or 1. It is Kelly's bet for a coin with a rate q < m: the one that
maximises the expected logarithm of the wealth. Its stake is s = 1 - q / m, which makes the factor

    x q / m + (1 - x) (1 - q) / (1 - m).

On n such coins the log of the wealth is about n kl(q, m). So q is taken to solve
n kl(q, m) = ln(1 / delta), which is the highest rate at which m can still be rejected.
Differentiating that equation shows that dq/dm is the logarithmic mean of q / m and
(1 - q) / (1 - m), and so lies between them. Hence both ratios rise with m, and so does the factor.

Ratios
------
A rate such as the false-negative rate is E score / E total. For a task, the total is then the
fraction of its rows that are positive, and the score the fraction that are positive and missed. The
factor becomes 1 + s (m total - score) / (1 - m). That is (1 - total) plus total times the factor
above at x = score / total, so it too rises with m, and has the expectation 1 at the true ratio.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from skmeta.bounds._binary_kl import bisect, kl_inverse_below

# The stake of the steady bet. With a stake of 1, a single score of 1 would take all of its wealth.
_STEADY_STAKE = 0.9
# The stakes of `gain_limit`. The large ones win on few tasks or steady gains, and the small ones
# survive gains that vary much. Having five costs ln(5) nats.
_GAIN_STAKES = np.array([0.95, 0.7, 0.35, 0.15, 0.05])
# `betting_limit` cuts an interval into this many cells, and goes on in one of them.
_SEARCH_CELLS = 128
# So many rounds find the limit to within 128^-6 = 2^-42.
_SEARCH_ROUNDS = 6
# `log_wealth` takes this many distinct units at a time, which limits its memory.
_UNITS_PER_BLOCK = 2**14


def betting_limit(
    scores: ArrayLike,
    delta: float,
    totals: ArrayLike = 1.0,
    *,
    suspects: ArrayLike = False,
    steady_weight: float = 0.5,
    repeats: float = 1.0,
    n_effective: float | None = None,
) -> float:
    """Compute an upper limit on E score / E total, which fails with a chance of at most `delta`.

    The wealth is divided between the coin bet and the steady bet of the module's docstring, and
    the limit is the smallest candidate that their summed wealth rejects.

    Parameters
    ----------
    scores : array-like of shape (n_units,)
        Independent of each other, with 0 <= score <= total.
    delta : float
        The chance that the limit is too low.
    totals : float or array-like of shape (n_units,)
        At most 1. With the default, the limit is on the mean score.
    suspects : bool or array-like of shape (n_units,)
        Marks the units that the model may have seen. They can lose wealth but not gain any. So the
        wealth is at most that of the unseen units, whichever of the suspects are among those.
    steady_weight : float
        The fraction of the starting wealth that goes to the steady bet. The coin bet gets the rest.
    repeats : float
        How often each unit counts. Only 1 gives a confidence limit. A larger number predicts what
        the limit would be on so many times as many units like these.
    n_effective : float, optional
        The n for which the coin bet is tuned: how many units with a total of 1 these amount to. It
        must not depend on the scores. The default is the number of units.
    """
    log_wealth_against = log_wealth(
        scores,
        delta,
        totals,
        suspects=suspects,
        steady_weight=steady_weight,
        repeats=repeats,
        n_effective=n_effective,
    )
    # The wealth rises with m, so the candidates that are not rejected come first. This is a
    # bisection with many cells, as numpy evaluates many candidates about as fast as one.
    low, high = 0.0, 1.0
    for _ in range(_SEARCH_ROUNDS):
        edges = np.linspace(low, high, _SEARCH_CELLS + 1)
        is_rejected = log_wealth_against(edges[1:-1]) >= -math.log(delta)
        n_accepted = np.count_nonzero(~is_rejected)  # NaN rejects nothing, which is safe
        low, high = edges[n_accepted : n_accepted + 2].tolist()
    return high


def log_wealth(
    scores: ArrayLike,
    delta: float,
    totals: ArrayLike = 1.0,
    suspects: ArrayLike = False,
    *,
    steady_weight: float = 0.5,
    repeats: float = 1.0,
    n_effective: float | None = None,
) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function from a vector of candidate means to the log of the final wealth.

    The candidates must lie strictly between 0 and 1. `betting_limit` describes the parameters.
    """
    # A unit is a row (score, total, is_suspect). Equal units have equal factors, and scores of 0 or
    # 1 leave only a few distinct units.
    units = np.stack(np.broadcast_arrays(scores, totals, suspects), axis=1).astype(float)
    distinct_units, counts = _distinct_rows(units)
    effective_size = repeats * (n_effective or len(units))
    nats_per_unit = -math.log(delta) / effective_size

    @np.errstate(divide="ignore")  # a bet may start with nothing, or lose everything
    def log_wealth_against(means: np.ndarray) -> np.ndarray:
        # The coin bet's q < m solves kl(q, m) = ln(1 / delta) / n, and its stake is 1 - q / m.
        coin_rates = kl_inverse_below(means, nats_per_unit)
        stakes = np.stack([1 - coin_rates / means, np.full_like(means, _STEADY_STAKE)])
        # factor = 1 + gain, where gain = s / (1 - m) * (m total - score)
        multipliers = stakes / (1 - means)  # (2 bets, n_means)

        log_wealths = np.log([[1 - steady_weight], [steady_weight]])
        for start in range(0, len(counts), _UNITS_PER_BLOCK):
            block = slice(start, start + _UNITS_PER_BLOCK)
            score, total, suspect_flag = distinct_units[block].T
            # The gains have the shape (2 bets, n_means, n_units).
            gains = multipliers[..., None] * (means[:, None] * total - score)
            log_factors = _log_factors(gains, is_suspect=suspect_flag > 0)
            log_wealths = log_wealths + repeats * log_factors @ counts[block]
        coin_log_wealth, steady_log_wealth = log_wealths
        return np.logaddexp(coin_log_wealth, steady_log_wealth)

    return log_wealth_against


def _distinct_rows(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows and their counts, as from `np.unique`, which is far slower on rows."""
    ordered = table[np.lexsort(table.T[::-1])]
    is_first = np.ones(len(table), dtype=bool)
    is_first[1:] = (ordered[1:] != ordered[:-1]).any(axis=1)
    starts = np.flatnonzero(is_first)
    return ordered[starts], np.diff(starts, append=len(table))


def _log_factors(gains: np.ndarray, is_suspect: ArrayLike) -> np.ndarray:
    """Compute ln(1 + gain), where a suspect gains nothing and no bet loses more than it has."""
    largest_gains = np.where(is_suspect, 0, np.inf)
    return np.log1p(gains.clip(-1, largest_gains))


def fixed_stake_limit(
    scores: np.ndarray, stakes: np.ndarray, nats_per_score: float, suspects: ArrayLike = False
) -> np.ndarray:
    """Compute upper limits on a mean score, each by a single bet with a fixed stake.

    Independent `scores` in [0, 1] lie along the last axis. The other axes broadcast against
    `stakes`, which lie in (0, 1). `nats_per_score` is ln(1 / delta) over the number of scores.
    """

    @np.errstate(all="ignore")
    def is_rejected(means: np.ndarray) -> np.ndarray:
        # The wealth is prod_i [1 + s (m - score_i) / (1 - m)].
        gains = stakes[..., None] * (means[..., None] - scores) / (1 - means[..., None])
        return _log_factors(gains, suspects).mean(axis=-1) >= nats_per_score

    zeros = np.zeros_like(stakes * scores[..., 0])
    return bisect(is_rejected, low=zeros, high=zeros + 1)


def gain_limit(gains: np.ndarray, delta: float, suspects: ArrayLike = False) -> float:
    """Compute a lower limit on the expected mean of independent `gains` in [-1, 1].

    It is the largest candidate g at which the wealth of `gain_log_wealths`, averaged over the
    stakes, reaches 1 / delta. That wealth falls as g rises. See "Gains" in docs/proofs.md.
    """
    nats_to_reject = math.log(len(_GAIN_STAKES) / delta)

    @np.errstate(divide="ignore", invalid="ignore")  # at g = -1, where NaN rejects nothing
    def is_rejected(negated_candidate: np.ndarray) -> np.ndarray:
        log_wealths = gain_log_wealths(gains, -float(negated_candidate), suspects)
        return np.logaddexp.reduce(log_wealths) >= nats_to_reject

    # `bisect` rounds up, so searching for -g rounds the limit down.
    return -float(bisect(is_rejected, low=np.array(-1.0), high=np.array(1.0)))


def gain_log_wealths(gains: np.ndarray, candidate: float, suspects: ArrayLike) -> np.ndarray:
    """Compute ln prod_i [1 - s + s (gain_i + 1) / (candidate + 1)] for each stake s.

    These are steady bets on the scores (1 - gain) / 2. A suspect can lose wealth but gain none.
    """
    returns = (gains - candidate) / (candidate + 1)
    return _log_factors(_GAIN_STAKES[:, None] * returns, suspects).sum(axis=1)


def repeats_for_a_gain(gains: np.ndarray, delta: float, suspects: ArrayLike) -> float:
    """Predict how many times as many gains like these would give a limit above 0, or infinity."""
    best_log_wealth = gain_log_wealths(gains, 0.0, suspects).max()
    if best_log_wealth <= 0:
        return math.inf
    return math.log(len(_GAIN_STAKES) / delta) / best_log_wealth
