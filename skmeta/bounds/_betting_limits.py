"""Upper confidence limits on a mean, by betting against it."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from skmeta.bounds._binary_kl import bisect, kl_inverse_below

# The part of its wealth that the steady bet risks on each score. The rest survives a score of 1.
_STEADY_STAKE = 0.9
# `betting_limit` cuts an interval into this many cells, and goes on in one of them.
_SEARCH_CELLS = 128
# So many rounds find the limit to within 128^-6 = 2^-42.
_SEARCH_ROUNDS = 6
# `log_wealth` takes this many distinct pairs at a time, which limits its memory.
_PAIRS_PER_BLOCK = 2**14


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
