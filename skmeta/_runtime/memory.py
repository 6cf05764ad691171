"""Refuse work that cannot fit, before it starts."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

# A container's limit, under cgroup v2 and v1.
_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cache
def _host_memory() -> float:
    limits = [math.inf]  # Windows has no sysconf
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for name in _LIMIT_FILES:
        with suppress(OSError, ValueError):  # "max" is no limit
            limits.append(int(Path(name).read_bytes()))
    return min(limits)


def require_memory(
    n_bytes: float, what: str, remedy: str, device: torch.device | None = None
) -> None:
    available = _host_memory()
    if device is not None and device.type == "cuda":
        available = torch.cuda.get_device_properties(device).total_memory
    if n_bytes > available:
        raise MemoryError(
            f"{what} would take about {n_bytes / 2**30:,.1f} GiB of memory, and there is "
            f"{available / 2**30:,.1f} GiB. {remedy}"
        )
