"""Clocks, and the machine's ceilings."""

import statistics
import time
from collections.abc import Callable

import torch


def seconds(work: Callable[[], object], repeats: int = 1, warm_up: int = 0) -> float:
    """The median wall time of `work`, with a GPU's queue drained on both sides."""
    times = []
    for _ in range(warm_up + repeats):
        _drain()
        start = time.perf_counter()
        work()
        _drain()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_up:])


def _drain() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def ceilings(device: str) -> tuple[float, float]:
    """float32 matrix products in GFLOP/s, and memory copies in GB/s."""
    square, long = torch.randn(2048, 2048, device=device), torch.zeros(2, 2**26, device=device)
    product = seconds(lambda: square @ square, 5, 1)
    copy = seconds(lambda: long[0].copy_(long[1]), 5, 1)
    return 2 * 2048**3 / product / 1e9, long[0].nbytes / copy / 1e9
