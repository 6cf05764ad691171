"""The evidence that a stream of losses has risen above a level. `Monitor` is its public face.

Units arrive in turn, with losses X_t in [0, 1]. For the level m and each stake s, the wealth starts
at 0, and

    W_t = (W_{t-1} + 1 / (t (t + 1))) (1 + s X_t) / (1 + s m).

So every unit starts a bet of its own, and a long quiet past costs only about 2 ln t nats. The
*evidence* is the mean of the wealths over the stakes. If no unit's expected loss is above m, it
ever reaches 1 / delta with a chance of at most delta. See "The alarm" in docs/proofs.md.

A wealth soon leaves the range of a float, so it is kept in logarithms, and in two parts. With F_t
the product of the first t factors, the recursion unrolls to

    W_t = F_t sum_{k <= t} 1 / (k (k + 1) F_{k-1}).

Both parts are running totals. numpy takes them in order, so batching does not change a single bit.
"""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

# The best stake grows with the rise, as a multiple of the level. These span rises from a few
# percent of a common error to many times a rare one, each about three times the one before.
_STAKES = np.array([0.02, 0.05, 0.15, 0.5, 1.5, 5, 20])
# The history has at most so many points, which is more than a plot has pixels across.
_MOST_POINTS = 1024
# Units are taken so many at a time, which keeps their arrays in the cache.
_UNITS_PER_BLOCK = 2**13


@dataclass(frozen=True, eq=False)
class Wealth:
    """The bets after `n_units`. It never changes, and its size is bounded."""

    n_units: int = 0
    total_loss: float = 0.0
    # ln F_t and the logarithm of the sum in the module's docstring, each of shape (n_stakes,).
    log_growth: np.ndarray = field(default_factory=lambda: np.zeros(len(_STAKES)))
    log_deposits: np.ndarray = field(default_factory=lambda: np.full(len(_STAKES), -np.inf))
    log_evidence: float = -math.inf
    # The number of the unit, from 1, at which the evidence first reached 1 / delta.
    alarm_at: int | None = None
    # The log evidence after every `spacing` units.
    history: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @property
    def spacing(self) -> int:
        return _spacing(self.n_units)

    def after(self, losses: np.ndarray, *, level: float, delta: float) -> Self:
        """The bets after these further units. `losses` and `level` are scaled to [0, 1]."""
        wealth = self
        for start in range(0, len(losses), _UNITS_PER_BLOCK):
            block = losses[start : start + _UNITS_PER_BLOCK]
            wealth = wealth._after_block(block, level=level, delta=delta)
        return wealth

    def _after_block(self, losses: np.ndarray, *, level: float, delta: float) -> Self:
        n_units = self.n_units + len(losses)
        unit_numbers = np.arange(self.n_units + 1, n_units + 1)
        stakes = _STAKES[:, None]
        log_factors = np.log1p(stakes * losses) - np.log1p(stakes * level)  # (n_stakes, n_new)
        # Both running totals have a first column for where they stood before.
        log_growth = np.column_stack([self.log_growth, log_factors]).cumsum(axis=1)
        new_deposits = -np.log(unit_numbers * (unit_numbers + 1.0)) - log_growth[:, :-1]
        log_deposits = np.logaddexp.accumulate(
            np.column_stack([self.log_deposits, new_deposits]), axis=1
        )
        log_wealths = (log_growth + log_deposits)[:, 1:]
        log_evidence = np.logaddexp.reduce(log_wealths, axis=0) - math.log(len(_STAKES))

        # The evidence may reach the threshold and fall back within one call. That is an alarm too.
        is_reached = log_evidence >= -math.log(delta)
        alarm_at = self.alarm_at
        if alarm_at is None and is_reached.any():
            alarm_at = int(unit_numbers[is_reached.argmax()])

        spacing = _spacing(n_units)
        thinning = spacing // self.spacing
        history = self.history[thinning - 1 :: thinning], log_evidence[unit_numbers % spacing == 0]
        return type(self)(
            n_units=n_units,
            total_loss=float(np.append(self.total_loss, losses).cumsum()[-1]),
            log_growth=log_growth[:, -1].copy(),
            log_deposits=log_deposits[:, -1].copy(),
            log_evidence=float(log_evidence[-1]),
            alarm_at=alarm_at,
            history=np.concatenate(history),
        )


def _spacing(n_units: int) -> int:
    """The smallest power of two that leaves at most `_MOST_POINTS` points in the history."""
    return 1 << (max(n_units - 1, 0) // _MOST_POINTS).bit_length()
