"""The KL divergence between two coins, its inverse and its exponential moment."""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.special import gammaincc, xlog1py
from torch import Tensor

_BISECTIONS = 60  # enough to exhaust float64 on [0, 1]
_NEWTON_STEPS = 12  # enough for `kl_inverse_below` to agree with those
_SERIES_FROM = 10_000


def binary_kl(q: np.ndarray, p: np.ndarray) -> np.ndarray:
    """kl(q, p), written with log1p so that it stays accurate when p is close to q."""
    gap = p - q
    with np.errstate(all="ignore"):
        return -xlog1py(q, gap / (q + (q == 0))) - xlog1py(1 - q, -gap / (1 - q + (q == 1)))


def bisect(
    is_past: Callable[[np.ndarray], np.ndarray], low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """The point where the monotone `is_past` turns true, approached from the side of `high`."""
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        past = is_past(middle)
        low, high = np.where(past, low, middle), np.where(past, middle, high)
    return high


def kl_inverse(q: ArrayLike, budget: ArrayLike) -> Tensor:
    """The largest p with kl(q, p) <= budget, rounded up. It has no gradient."""
    parts = (
        torch.as_tensor(each, dtype=torch.float64, device="cpu").numpy(force=True)
        for each in (q, budget)
    )
    rates, nats = np.broadcast_arrays(np.minimum(next(parts), 1), next(parts))
    return torch.tensor(
        bisect(lambda p: binary_kl(rates, p) > nats, rates, np.ones_like(rates)), device="cpu"
    )


def kl_inverse_below(p: np.ndarray, budget: float) -> np.ndarray:
    """The smallest q with kl(q, p) <= budget, for 0 < p < 1, to within rounding either way.

    kl is convex in q, and at least (p - q)^2 / 2p, so Newton's steps rise to it from there.
    """
    floor = p * 2.0**-_BISECTIONS
    q = np.maximum(p - np.sqrt(2 * p * budget), floor)
    for _ in range(_NEWTON_STEPS):
        slope = np.log1p((p - q) / (q * (1 - p)))
        q = np.maximum(q + (binary_kl(q, p) - budget) / slope, floor)
    return q


def log_xi(n: Tensor) -> Tensor:
    """ln xi(n), where xi(n) = e^n Gamma(n + 1, n) / n^n bounds E exp(n kl) (Maurer 2004)."""
    tail = torch.as_tensor(gammaincc(n.numpy() + 1, n.numpy()), device="cpu")
    exact = n + torch.lgamma(n + 1) + tail.log() - n * n.log()
    # The exact form cancels badly for large n. The series' next term is negative,
    # so stopping here errs upwards.
    series = (math.pi * n / 2).sqrt() + 2 / 3 + (math.pi / (2 * n)).sqrt() / 12
    return torch.where(n < _SERIES_FROM, exact, series.log())
