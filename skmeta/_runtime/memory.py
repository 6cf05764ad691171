"""Refusing work that cannot fit in memory, before the work starts.

When Linux runs out of memory, it kills the process with no message. So code that is about to
allocate much estimates its need and calls `require_memory`, which raises an error with a remedy.
Only Linux and CUDA are asked what is free.
"""

import math
import re
from pathlib import Path, PurePosixPath

import torch

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_MOUNT = Path("/sys/fs/cgroup")
# A request for fewer bytes than this is not worth reading the system's files for.
_MIN_BYTES_TO_CHECK = 2**24


def require_memory(
    n_bytes: float, what: str, remedy: str, device: torch.device | None = None
) -> None:
    """Raise a `MemoryError` unless `n_bytes` are free on `device`, or by default on the host.

    `what` names the work, as the subject of the message, and `remedy` is its last sentence.
    """
    if n_bytes < _MIN_BYTES_TO_CHECK:
        return
    available = _cuda_memory(device) if device and device.type == "cuda" else _host_memory()
    if n_bytes > available:
        raise MemoryError(
            f"{what} would take about {n_bytes / 2**30:,.1f} GiB of memory, and "
            f"{available / 2**30:,.1f} GiB are free. {remedy}"
        )


def _cuda_memory(device: torch.device) -> float:
    """Return how many more bytes this process can allocate on the card."""
    free, total = torch.cuda.mem_get_info(device)
    # The driver counts all that torch has reserved as taken, though torch can use it again.
    obtainable = free + torch.cuda.memory_reserved(device)
    allowed = torch.cuda.get_per_process_memory_fraction(device.index) * total
    return min(obtainable, allowed) - torch.cuda.memory_allocated(device)


def _host_memory() -> float:
    """Return how many more bytes are both free and allowed to this process.

    Systems other than Linux swap, and have none of these files. The result is then infinite.
    """
    return min(
        _bytes_in("/proc/meminfo", "MemAvailable:", default=math.inf),
        _bytes_left("/proc/self/limits", limit="Max address space", usage="VmSize:"),
        _bytes_left("/proc/self/limits", limit="Max data size", usage="VmData:"),
        # A cgroup's file holds just the number, with no label.
        *(_bytes_left(file, limit="", usage="VmRSS:") for file in _cgroup_limit_files()),
    )


def _bytes_left(file: str | Path, *, limit: str, usage: str) -> float:
    """Return the number labelled `limit` in `file`, less this process's `usage` of that kind."""
    allowed = _bytes_in(file, limit, default=math.inf)
    return allowed - _bytes_in("/proc/self/status", usage, default=0)


def _bytes_in(file: str | Path, label: str, default: float) -> float:
    """Read the size after `label` in one of Linux's files.

    The result is `default` if the file is missing, or has a word there, such as "unlimited".
    """
    try:
        text = Path(file).read_text()
    except OSError:
        return default
    match = re.search(rf"^{label}[ \t]*(\d+)( kB)?", text, re.MULTILINE)
    if match is None:
        return default
    number, in_kilobytes = match.groups()
    return int(number) * 1024 if in_kilobytes else int(number)


def _cgroup_limit_files() -> list[Path]:
    """Return the files that may limit this process's memory: its cgroup's, and those above it.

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
            mount = _CGROUP_MOUNT
            file_name = "memory.max"
        elif "memory" in controllers.split(","):  # cgroup v1
            mount = _CGROUP_MOUNT / "memory"
            file_name = "memory.limit_in_bytes"
        else:
            continue
        innermost = PurePosixPath(path.lstrip("/"))
        files += [mount / cgroup / file_name for cgroup in (innermost, *innermost.parents)]
    return files
