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
        # torch has older switches beside these, and reading one raises if the two kinds disagree.
        # Users' modules do read them, as `torch.backends.cudnn.flags` does, so both are turned off.
        # An older switch that cannot be read even now is left alone.
        with suppress(RuntimeError):
            self._turn_off_older_matmul_switch()
        if _BACKENDS.cudnn in switches:
            with suppress(RuntimeError):
                self._turn_off_older_cudnn_switch()
            # A module that leaves `cudnn.flags` resets the switches for convolutions and
            # recurrent layers, which then follow this one.
            self._set(_BACKENDS.cudnn)
        for switch in switches:
            if not _is_exact(switch):
                self._set(switch)

    def _turn_off_older_matmul_switch(self) -> None:
        precision = torch.get_float32_matmul_precision()
        if precision != "highest":
            for switch in _MATMULS:
                self._set(switch)
            self._undo.callback(torch.set_float32_matmul_precision, precision)
            torch.set_float32_matmul_precision("highest")

    def _turn_off_older_cudnn_switch(self) -> None:
        """It is put back as `cudnn.flags` does it: as if the user had set it to True."""
        if _BACKENDS.cudnn.allow_tf32:
            self._undo.callback(setattr, _BACKENDS.cudnn, "allow_tf32", True)
            _BACKENDS.cudnn.allow_tf32 = False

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
