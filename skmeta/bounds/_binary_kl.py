"""The KL divergence between two coins, its inverses and its exponential moment.

kl(q, p) = q ln(q / p) + (1 - q) ln((1 - q) / (1 - p)), for a measured rate q and a true rate p.
Most limits in the package have the form "kl(q, p) <= max_kl, so p <= kl_inverse(q, max_kl)". For a
mean of n losses, max_kl is a number of nats divided by n. The comparators, the Monte-Carlo step and
the certificates' limits all take that step here.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.special import gammaincc, xlog1py
from torch import Tensor

# Enough halvings to exhaust float64 on [0, 1].
_BISECTIONS = 60
# Enough for `kl_inverse_below` to agree with a bisection.
_NEWTON_STEPS = 12
# From this n on, `log_xi` takes a series, because the exact form loses digits to cancellation.
_SERIES_FROM = 10_000


def binary_kl(q: np.ndarray, p: np.ndarray) -> np.ndarray:
    """Compute kl(q, p), in a form that stays accurate when p is close to q."""
    gap = p - q
    # A term whose weight is 0 vanishes. Any other divisor than 0 keeps it from being NaN.
    heads_divisor = np.where(q == 0, 1, q)
    tails_divisor = np.where(q == 1, 1, 1 - q)
    # kl = -q ln(1 + gap / q) - (1 - q) ln(1 - gap / (1 - q))
    with np.errstate(all="ignore"):
        return -xlog1py(q, gap / heads_divisor) - xlog1py(1 - q, -gap / tails_divisor)


def bisect(
    is_past: Callable[[np.ndarray], np.ndarray], low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """Find, for each entry, the point between `low` and `high` where `is_past` turns true.

    `is_past` must be monotone. The result is the upper end of the last interval, which is the safe
    side for an upper limit.
    """
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        middle_is_past = is_past(middle)
        low = np.where(middle_is_past, low, middle)
        high = np.where(middle_is_past, middle, high)
    return high


def kl_inverse(q: ArrayLike, max_kl: ArrayLike) -> Tensor:
    """Find the largest p with kl(q, p) <= max_kl, rounded up. The result has no gradient."""
    rates, max_kls = np.broadcast_arrays(np.minimum(_as_array(q), 1), _as_array(max_kl))
    limits = bisect(lambda p: binary_kl(rates, p) > max_kls, low=rates, high=np.ones_like(rates))
    return torch.tensor(limits, device="cpu")


def _as_array(values: ArrayLike) -> np.ndarray:
    """Convert numbers to float64, also from a tensor that requires a gradient."""
    return torch.as_tensor(values, dtype=torch.float64, device="cpu").numpy(force=True)


def kl_inverse_below(p: np.ndarray, max_kl: float) -> np.ndarray:
    """Find the smallest q with kl(q, p) <= max_kl, for 0 < p < 1.

    The result is near 0 if even q = 0 is within `max_kl`. It may be rounded either way, so it
    suits tuning a bet in `_betting_limits`, but is no confidence limit.
    """
    # At q = 0 the derivative is infinite, so stay just above it.
    floor = p * 2.0**-_BISECTIONS
    # kl(q, p) >= (p - q)^2 / 2p for q < p, so this start is below the solution. As kl is convex in
    # q, Newton's steps rise from there without overshooting.
    q = np.maximum(p - np.sqrt(2 * p * max_kl), floor)
    for _ in range(_NEWTON_STEPS):
        # -d kl / dq = ln(p (1 - q) / (q (1 - p)))
        negative_derivative = np.log1p((p - q) / (q * (1 - p)))
        q = np.maximum(q + (binary_kl(q, p) - max_kl) / negative_derivative, floor)
    return q


def log_xi(n: Tensor) -> Tensor:
    """Compute ln xi(n), where xi(n) bounds E exp(n kl(q, p)) for a mean q of n losses.

    The bound is Maurer's (2004).
    """
    # xi(n) = e^n Gamma(n + 1, n) / n^n, and scipy has Gamma(n + 1, n) / Gamma(n + 1).
    gamma_ratio = torch.as_tensor(gammaincc(n.numpy() + 1, n.numpy()), device="cpu")
    exact = n + torch.lgamma(n + 1) + gamma_ratio.log() - n * n.log()
    # xi(n) = sqrt(pi n / 2) + 2/3 + sqrt(pi / 2n) / 12 - ...
    # The next term is negative, so stopping here errs upwards, which is the safe side.
    series = (math.pi * n / 2).sqrt() + 2 / 3 + (math.pi / (2 * n)).sqrt() / 12
    return torch.where(n < _SERIES_FROM, exact, series.log())
