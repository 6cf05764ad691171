"""Choosing a torch device, and moving arrays to it and back.

Estimators turn their `device` parameter into a `torch.device` at each call. Fitted models hold only
numpy arrays, so that they load on any machine, and learners move those with the helpers here.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch

from skmeta._runtime.warn import warn

CPU = torch.device("cpu")
# These are counts of numbers. On a CPU, a step's arrays should stay in the last-level cache.
_CPU_WORKING_SET = 2**21
# A GPU needs large arrays to be busy. In float32, this is 256 MiB.
_GPU_WORKING_SET = 2**26


def resolve_device(device: str | torch.device) -> torch.device:
    """Return the device that a user's `device` parameter names, or raise if it is not here."""
    if device == "auto":  # MPS has no float64, and has never been tried
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    # Devices are counted only on demand, since a process that has touched CUDA cannot fork.
    count_of_kind: dict[str, Callable[[], int]] = {
        "cpu": lambda: 1,
        "cuda": torch.cuda.device_count,
        "mps": torch.backends.mps.is_available,
    }
    with suppress(RuntimeError, KeyError):  # a name or a kind that is not known
        chosen = torch.device(device)
        if (chosen.index or 0) < count_of_kind[chosen.type]():
            return chosen
    present = [kind for kind, count in count_of_kind.items() if count()]
    raise ValueError(
        f"device={device!r} is not available on this machine. Use one of {[*present, 'auto']}."
    )


def device_or_cpu(device: str | torch.device) -> torch.device:
    """Resolve a fitted model's device, or fall back to the CPU, so that it works anywhere."""
    try:
        return resolve_device(device)
    except ValueError:
        warn(f"device={device!r} is not available on this machine, so skmeta is using the CPU.")
        return CPU


def working_set(device: torch.device) -> int:
    """Return how many weights and activations to work on at once."""
    return _CPU_WORKING_SET if device.type == "cpu" else _GPU_WORKING_SET


def zeros(*shape: int, device: torch.device) -> torch.Tensor:
    """Return zeros in float32, whatever torch's default dtype is."""
    return torch.zeros(shape, dtype=torch.float32, device=device)


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Return a tensor with a copy of `array`, as the array may be read-only."""
    return torch.tensor(array, device=device)


def on_device(values: np.ndarray | torch.Tensor, device: torch.device) -> torch.Tensor:
    """Like `to_device`, for a field that is an array when saved, and a tensor in training."""
    return values.to(device) if isinstance(values, torch.Tensor) else to_device(values, device)


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    """Return a copy on the host, which later changes to the tensor leave as it is."""
    return tensor.numpy(force=True).copy()


def to_float64(values: torch.Tensor) -> torch.Tensor:
    """Convert to float64. Apple's MPS has no such type, so its values move to the CPU."""
    if values.device.type == "mps":
        values = values.cpu()
    return values.double()
