"""The KL divergence between two coins, its inverse and its exponential moment."""

import math
from collections.abc import Callable

import torch
from scipy.special import gammaincc
from torch import Tensor

_BISECTIONS = 60  # enough to exhaust float64 on [0, 1]
_SERIES_FROM = 10_000


def binary_kl(q: Tensor, p: Tensor) -> Tensor:
    """kl(q, p), written with log1p so that it stays accurate when p is close to q."""
    gap = p - q
    errors = torch.where(q > 0, -q * torch.log1p(gap / q), 0)
    successes = torch.where(q < 1, -(1 - q) * torch.log1p(-gap / (1 - q)), 0)
    return errors + successes


def bisect(is_past: Callable[[Tensor], Tensor], low: Tensor, high: Tensor) -> Tensor:
    """The point where the monotone `is_past` turns true, approached from the side of `high`."""
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        past = is_past(middle)
        low, high = torch.where(past, low, middle), torch.where(past, middle, high)
    return high


def kl_inverse(q: Tensor, budget: Tensor) -> Tensor:
    """The largest p with kl(q, p) <= budget, rounded up. It has no gradient."""
    q, budget = torch.broadcast_tensors(q.detach().clamp(max=1), budget.detach())
    return bisect(lambda p: binary_kl(q, p) > budget, q, torch.ones_like(q))


def log_xi(n: Tensor) -> Tensor:
    """ln xi(n), where xi(n) = e^n Gamma(n + 1, n) / n^n bounds E exp(n kl) (Maurer 2004)."""
    tail = torch.as_tensor(gammaincc(n.numpy() + 1, n.numpy()))
    exact = n + torch.lgamma(n + 1) + tail.log() - n * n.log()
    # The exact form cancels badly for large n. The series' next term is negative,
    # so stopping here errs upwards.
    series = (math.pi * n / 2).sqrt() + 2 / 3 + (math.pi / (2 * n)).sqrt() / 12
    return torch.where(n < _SERIES_FROM, exact, series.log())
