"""Where the work runs."""

import warnings
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch

CPU = torch.device("cpu")
_CPU_WORKING_SET = 2**21  # small enough that a step's arrays stay in the last-level cache
_GPU_WORKING_SET = 2**26


def resolve_device(device: str | torch.device) -> torch.device:
    """The device that a user's `device` parameter names, if this machine has it."""
    if device == "auto":  # MPS has no float64, and has never been tried
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    # Each is asked only when named, since a process that has touched CUDA cannot fork.
    counts: dict[str, Callable[[], int]] = {
        "cpu": lambda: 1,
        "cuda": torch.cuda.device_count,
        "mps": torch.backends.mps.is_available,
    }
    with suppress(RuntimeError, KeyError):
        chosen = torch.device(device)
        if (chosen.index or 0) < counts[chosen.type]():
            return chosen
    present = [kind for kind, count in counts.items() if count()]
    raise ValueError(
        f"device={device!r} is not available on this machine. Use one of {[*present, 'auto']}."
    )


def device_or_cpu(device: str | torch.device) -> torch.device:
    """The device of a fitted model, which must keep working on any machine that loads it."""
    try:
        return resolve_device(device)
    except ValueError:
        warnings.warn(f"device={device!r} is not available; using the CPU.", stacklevel=4)
        return CPU


def working_set(device: torch.device) -> int:
    """How many weights and activations to work on at once."""
    return _CPU_WORKING_SET if device.type == "cpu" else _GPU_WORKING_SET


def zeros(*shape: int, device: torch.device) -> torch.Tensor:
    """In float32, whatever torch's default is."""
    return torch.zeros(shape, dtype=torch.float32, device=device)


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    return torch.tensor(array, device=device)  # a copy: the array may be read-only


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    return tensor.numpy(force=True).copy()


def to_float64(values: torch.Tensor) -> torch.Tensor:
    """MPS has no float64, so there the values move to the host."""
    return (values.cpu() if values.device.type == "mps" else values).double()
