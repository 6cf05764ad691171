"""True float32, whatever the caller has turned on."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from threading import Lock
from typing import Any

import torch

_BACKENDS: Any = torch.backends  # the switches are missing from torch's annotations
_MATMULS = _BACKENDS.cuda.matmul, _BACKENDS.mkldnn.matmul
_ON_HOST = _BACKENDS.mkldnn.matmul, _BACKENDS.mkldnn.conv, _BACKENDS.mkldnn.rnn
# cuDNN's defaults cannot be written back, so the switch that they follow comes first.
_ON_CUDA = _BACKENDS.cudnn, _BACKENDS.cuda.matmul, _BACKENDS.cudnn.conv, _BACKENDS.cudnn.rnn


def _is_exact(switch: Any) -> bool:
    return switch.fp32_precision in ("none", "ieee")


class _Hold:
    """Turns TF32 and its kin off. torch's switches are global, so threads share one hold."""

    def __init__(self) -> None:
        self._lock, self._n_holders, self._undo = Lock(), 0, ExitStack()

    @contextmanager
    def on(self, device: torch.device) -> Iterator[None]:
        with self._lock:
            if device.type == "cuda":
                _load_linear_algebra(device)
            self._turn_off(_ON_CUDA if device.type == "cuda" else _ON_HOST)
            self._n_holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._n_holders -= 1
                if not self._n_holders:
                    self._undo.close()

    def _turn_off(self, switches: tuple[Any, ...]) -> None:
        if all(map(_is_exact, switches)):
            return
        # The older switch must agree with the newer ones. Reading it fails if it does not.
        with suppress(RuntimeError):
            if (older := torch.get_float32_matmul_precision()) != "highest":
                for switch in _MATMULS:
                    self._set(switch)
                self._undo.callback(torch.set_float32_matmul_precision, older)
                torch.set_float32_matmul_precision("highest")
        for switch in switches:
            if not all(map(_is_exact, switches if switch is _BACKENDS.cudnn else [switch])):
                self._set(switch)

    def _set(self, switch: Any) -> None:
        """A value that it only inherits must not be written back."""
        value, switch.fp32_precision = switch.fp32_precision, "none"
        own = "none" if switch.fp32_precision == value else value
        self._undo.callback(setattr, switch, "fp32_precision", own)
        switch.fp32_precision = "ieee"


@cache
def _load_linear_algebra(device: torch.device) -> None:
    """torch loads it at the first call, which fails if several threads make that at once."""
    torch.linalg.cholesky_ex(torch.ones(1, 1, device=device))


_HOLD = _Hold()


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Also with no gradients. torch's settings are as they were afterwards."""
    plain = torch.autocast("cpu" if device.type == "meta" else device.type, enabled=False)
    with _HOLD.on(device), plain, torch.inference_mode(False), torch.no_grad():
        yield
