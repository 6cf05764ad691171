"""Refuse work that cannot fit, before it starts."""

import math
import re
from contextlib import suppress
from pathlib import Path, PurePosixPath

import torch

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_MOUNT = Path("/sys/fs/cgroup")
_TRIFLE = 2**24  # less than this is not worth a look


def _bytes_in(file: str | Path, name: str, default: float) -> float:
    """The number after `name` in one of Linux's files."""
    with suppress(OSError):
        if found := re.search(rf"^{name}[ \t]*(\d+)( kB)?", Path(file).read_text(), re.MULTILINE):
            return int(found[1]) * (1024 if found[2] else 1)
    return default


def _cgroup_limit_files() -> list[Path]:
    """The files that may limit this process's memory: its own cgroup's, and those above it.

    systemd and Slurm give a job a cgroup of its own, and often put the limit on a parent. A
    container may show its cgroup as the root, so that only the root's file exists.
    """
    try:
        lines = _OWN_CGROUPS.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return []
    files = []
    for line in lines:
        _, controllers, path = line.split(":", maxsplit=2)
        if not controllers:  # cgroup v2
            mount, file_name = _CGROUP_MOUNT, "memory.max"
        elif "memory" in controllers.split(","):  # cgroup v1
            mount, file_name = _CGROUP_MOUNT / "memory", "memory.limit_in_bytes"
        else:
            continue
        own = PurePosixPath(path.lstrip("/"))
        files += [mount / cgroup / file_name for cgroup in (own, *own.parents)]
    return files


def _host_memory() -> float:
    """What is free, and allowed to this process. Other systems swap, and are not asked."""

    def left(file: str | Path, limit: str, used: str) -> float:
        return _bytes_in(file, limit, math.inf) - _bytes_in("/proc/self/status", used, 0)

    return min(
        _bytes_in("/proc/meminfo", "MemAvailable:", math.inf),
        left("/proc/self/limits", "Max address space", "VmSize:"),
        left("/proc/self/limits", "Max data size", "VmData:"),
        *(left(file, "", "VmRSS:") for file in _cgroup_limit_files()),
    )


def _cuda_memory(device: torch.device) -> float:
    (free, total), used = torch.cuda.mem_get_info(device), torch.cuda.memory_allocated(device)
    allowed = torch.cuda.get_per_process_memory_fraction(device.index) * total
    return min(free + torch.cuda.memory_reserved(device), allowed) - used


def require_memory(
    n_bytes: float, what: str, remedy: str, device: torch.device | None = None
) -> None:
    if n_bytes < _TRIFLE:
        return
    available = _cuda_memory(device) if device and device.type == "cuda" else _host_memory()
    if n_bytes > available:
        raise MemoryError(
            f"{what} would take about {n_bytes / 2**30:,.1f} GiB of memory, and "
            f"{available / 2**30:,.1f} GiB are free. {remedy}"
        )
