"""Refuse work that cannot fit, before it starts."""

import math
import os

import torch


def require_memory(
    n_bytes: float, what: str, remedy: str, device: torch.device | None = None
) -> None:
    available: float = math.inf  # Windows has no sysconf
    if device is not None and device.type == "cuda":
        available = torch.cuda.get_device_properties(device).total_memory
    elif hasattr(os, "sysconf"):
        available = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if n_bytes > available:
        raise MemoryError(
            f"{what} would take about {n_bytes / 2**30:,.1f} GiB of memory, and there is "
            f"{available / 2**30:,.1f} GiB. {remedy}"
        )
