"""Limits on a mean by betting against it, and the bound that is built on one."""

import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from skmeta._runtime.sklearn_private import Interval
from skmeta.bounds._base import Certified, LevelledBound, Levels, Terms
from skmeta.bounds._binary_kl import bisect, kl_inverse_below
from skmeta.bounds._comparators import Comparator, KLComparator

_STEADY_STAKE = 0.9
_SEARCH_CELLS, _SEARCH_ROUNDS = 128, 6  # to within 2^-42
_NUMBERS_AT_ONCE = 2**14
_CONSTANTS = (0.003, 0.01, 0.025, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
_STAKES = (0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 0.95)


def betting_limit(
    scores: ArrayLike,
    delta: float,
    totals: ArrayLike = 1.0,
    *,
    suspects: ArrayLike = False,
    steady: float = 0.5,
    repeats: float = 1.0,
    worth: float | None = None,
) -> float:
    """Limit on E score / E total, for independent pairs with 0 <= score <= total <= 1.

    Against a candidate m, a bet with stake s multiplies its wealth by 1 + s (m total - score)
    for each pair, which is fair if m is true. The limit is the smallest m against which the
    wealth reaches 1 / delta, and by Markov's inequality a true m allows that with chance delta.

    The wealth is split between two bets that do not depend on the data. One suits scores of 0 or
    1: it expects the q < m that Chernoff's bound could just tell from m. The other, with the part
    `steady`, stakes nearly everything. Each pair counts `repeats` times. If the totals were known
    beforehand, `worth` may say how many pairs with a total of 1 they amount to.

    `suspects` can lose wealth but not gain any. So it is at most that of all the pairs, and at most
    that of the fresh ones, whichever of the suspects those are.
    """
    wealth = log_wealth(
        scores, delta, totals, suspects, steady=steady, repeats=repeats, worth=worth
    )
    # Every factor rises with m. Many candidates at a time cost no more than one would.
    low, high = 0.0, 1.0
    for _ in range(_SEARCH_ROUNDS):
        edges = np.linspace(low, high, _SEARCH_CELLS + 1)
        n_losing = np.count_nonzero(~(wealth(edges[1:-1]) >= -math.log(delta)))
        low, high = edges[n_losing : n_losing + 2].tolist()
    return high


def log_wealth(
    scores: ArrayLike,
    delta: float,
    totals: ArrayLike = 1.0,
    suspects: ArrayLike = False,
    *,
    steady: float = 0.5,
    repeats: float = 1.0,
    worth: float | None = None,
) -> Callable[[np.ndarray], np.ndarray]:
    """That of the bets in `betting_limit`, as a function of a vector of candidates."""
    pairs = np.stack(np.broadcast_arrays(scores, totals, suspects), 1).astype(float)
    distinct, counts = np.unique(pairs, axis=0, return_counts=True)
    n, nats = repeats * (worth or len(pairs)), -math.log(delta)

    @np.errstate(divide="ignore")
    def against(m: np.ndarray) -> np.ndarray:
        q = kl_inverse_below(m, nats / n)
        stakes = np.stack([1 - q / m, np.full_like(m, _STEADY_STAKE)]) / (1 - m)
        wealth = np.log([[1 - steady], [steady]])
        for start in range(0, len(counts), _NUMBERS_AT_ONCE):
            score, total, is_suspect = distinct[start : start + _NUMBERS_AT_ONCE].T
            logs = _log_factors(stakes[..., None] * (m[:, None] * total - score), is_suspect > 0)
            wealth = wealth + repeats * logs @ counts[start : start + _NUMBERS_AT_ONCE]
        return np.logaddexp(*wealth)

    return against


def _log_factors(gains: np.ndarray, suspects: Any) -> np.ndarray:
    return np.log1p(gains.clip(-1, np.where(suspects, 0, np.inf)))


def fixed_stake_limit(
    scores: np.ndarray, stakes: np.ndarray, nats_per_score: float, suspects: Any = False
) -> np.ndarray:
    """`betting_limit` for one bet, which stakes a fixed part of all that it could.

    The independent scores in [0, 1] lie along the last axis, and the other axes broadcast.
    """

    @np.errstate(all="ignore")
    def wins(m: np.ndarray) -> np.ndarray:
        gains = stakes[..., None] * (m[..., None] - scores) / (1 - m[..., None])
        return _log_factors(gains, suspects).mean(-1) >= nats_per_score

    low = np.zeros_like(stakes * scores[..., 0])
    return bisect(wins, low, low + 1)


def catoni(
    error: ArrayLike,
    nats: ArrayLike,
    n_rows: ArrayLike,
    c: ArrayLike,
    n_passes: ArrayLike = math.inf,
) -> np.ndarray:
    """Catoni's bound for a `c` that was fixed in advance; `nats` is KL + ln(1 / delta).

    `error` is measured in `n_passes` > c passes, with a fresh weight draw for every row.
    Raising c to c_t in front of it pays for that, with no share of delta.
    """
    c = np.asarray(c, dtype=np.float64)
    ratio = np.maximum(c / n_passes, 1e-100)
    c_t = -c * np.log1p(-ratio) / ratio
    return np.expm1(-c_t * error - np.divide(nats, n_rows)) / np.expm1(-c)


class _CatoniTangent(Comparator):
    """Catoni's bound without its outer exponential, which only lowers it. It is for training."""

    def __init__(self, c: float | None) -> None:
        self.c = c

    def constants(self, n: Tensor) -> Tensor:
        return (5 / n.sqrt()).clamp(max=2) if self.c is None else torch.full_like(n, self.c)

    def log_moment(self, n: Tensor) -> Tensor:
        return torch.zeros_like(n)

    def invert(self, risk: Tensor, budget: Tensor, n: Tensor) -> Tensor:
        c = self.constants(n)
        return (c * risk + budget / n) / -torch.expm1(-c)


def _expected(terms: Terms, c: Tensor, stakes: Tensor) -> Levels:
    """The form in expectation, for each c and stake. The risks may be unbiased estimates."""
    per_row = terms.kls / terms.sizes / c[..., None]
    # Clipping a large KL would be wrong. Such a task stands for two at the largest loss instead.
    scores = torch.where(per_row <= 1, (terms.risks + per_row) / 2, 1)
    nats = -math.log(terms.delta) / float(terms.n_tasks)
    limits = torch.tensor(
        fixed_stake_limit(scores.numpy(), stakes.numpy(), nats, terms._suspects), device="cpu"
    )
    return Levels(*((-2 * c * mean).expm1() / (-c).expm1() for mean in (scores.mean(-1), limits)))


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

    def _in_expectation(self, terms: Terms) -> "BettingBound":
        """The lowest of that form on these terms. It holds only for other tasks than theirs."""
        constants = _CONSTANTS if self.c is None else (self.c,)
        c, stakes = (
            torch.tensor(each, dtype=torch.float64, device="cpu") for each in (constants, _STAKES)
        )
        row, column = divmod(
            int(_expected(terms, c[:, None], stakes).transfer.argmin()), len(stakes)
        )
        return BettingBound(constants[row], _STAKES[column])

    def _comparators(self) -> tuple[Comparator, _CatoniTangent]:
        return KLComparator(), _CatoniTangent(self.c)

    def _levels(self, terms: Terms) -> Levels:
        if not terms.training:
            return self._bet(terms, math.inf)
        environment, task = self._comparators()
        observed = task.invert(terms.risks, terms.kls, terms.sizes).mean()
        budget = terms.hyper_kl - math.log(terms.delta)
        return Levels(observed, environment.surrogate(observed, budget, terms.n_tasks))

    def _bet(self, terms: Terms, n_passes: ArrayLike) -> Levels:
        if terms.hyper_kl > 0:
            raise ValueError("BettingBound holds only for unseen tasks, so hyper_kl must be 0.")
        if self.stake is not None:
            return _expected(
                terms, *torch.tensor([self.c, self.stake], dtype=torch.float64, device="cpu")
            )
        c = self._comparators()[1].constants(terms.sizes).numpy()
        risks, kls, sizes = (part.numpy() for part in (terms.risks, terms.kls, terms.sizes))
        scores = catoni(risks, kls, sizes, c, n_passes).clip(max=1)
        # A score can fall short of its task's true risk, by at most this much on average.
        slack = (1 / (math.e * sizes * -np.expm1(-c))).max()
        repeats = float(terms.n_tasks) / len(scores)
        limit = betting_limit(scores, terms.delta, suspects=terms._suspects, repeats=repeats)
        return Levels(*torch.tensor([scores.mean() + slack, limit + slack], device="cpu"))

    def _against(self, terms: Terms, suspects: np.ndarray) -> Terms:
        if self._is_users:
            return super()._against(terms, suspects)
        return replace(terms, _suspects=suspects)

    def _certify(self, terms: Terms, n_draws: np.ndarray) -> Certified:
        if self._is_users:
            return super()._certify(terms, n_draws)
        observed, transfer = map(float, self._bet(terms, n_draws / terms.sizes.numpy()))
        monte_carlo = observed - float(self._bet(terms, math.inf).observed)
        return Certified(monte_carlo, observed, transfer, {"environment level": terms.delta})

    @property
    def _tighter(self) -> str | None:
        return None
