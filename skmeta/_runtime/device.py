"""Where the work runs, and in what precision."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Lock
from typing import Any

import numpy as np
import torch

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


class _ExactProducts:
    """Turns TF32 and its kin off. torch's switches are global, so threads share one hold."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._holders = 0
        self._saved: list[str] = []
        backends: Any = torch.backends  # the switches are missing from torch's annotations
        cuda, cudnn, mkldnn = backends.cuda, backends.cudnn, backends.mkldnn
        self._switches = [cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv]

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._saved = [switch.fp32_precision for switch in self._switches]
                self._set(["ieee"] * len(self._switches), cudnn_tf32=False)
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._set(self._saved, cudnn_tf32="tf32" in self._saved[1:3])

    def _set(self, precisions: list[str], cudnn_tf32: bool) -> None:
        # cuDNN's older flag must agree with the newer ones, or code that reads it fails.
        torch.backends.cudnn.allow_tf32 = cudnn_tf32
        for switch, precision in zip(self._switches, precisions, strict=True):
            switch.fp32_precision = precision


_EXACT_PRODUCTS = _ExactProducts()


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """True float32, whatever the caller has turned on."""
    kind = "cpu" if device.type == "meta" else device.type
    plain = torch.autocast(kind, enabled=False)
    with _EXACT_PRODUCTS, plain, torch.inference_mode(False), torch.no_grad():
        yield
