"""Computing in true float32, whatever faster arithmetic the caller has turned on.

torch can round the inputs of matrix products and convolutions, to TF32 or bfloat16. A model would
then depend on the settings of the process, and might not be the model that was certified. So
training and adapting, and predicting with a network, run inside `full_precision`.

torch has two kinds of switch for this. The newer is an attribute `fp32_precision` on each backend
and operation, where "ieee" is exact, and "none" inherits from the level above. The older are
`allow_tf32` and `set_float32_matmul_precision`. Both kinds are global to the process.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from threading import Lock
from typing import Any

import torch

# The allowance for float64's own error, where a computed number is compared or made a whole one.
# It is far above that error, and far below any difference that matters.
ROUNDING_ERROR = 1e-9

_BACKENDS: Any = torch.backends  # the switches are missing from torch's annotations
_MATMUL_SWITCHES = _BACKENDS.cuda.matmul, _BACKENDS.mkldnn.matmul
_HOST_SWITCHES = _BACKENDS.mkldnn.matmul, _BACKENDS.mkldnn.conv, _BACKENDS.mkldnn.rnn
_CUDA_SWITCHES = _BACKENDS.cudnn, _BACKENDS.cuda.matmul, _BACKENDS.cudnn.conv, _BACKENDS.cudnn.rnn


def _is_exact(switch: Any) -> bool:
    return switch.fp32_precision in ("none", "ieee")


class _ExactSwitches:
    """Sets the switches to exact arithmetic while any thread is inside `held`.

    The switches are global, so there is one instance, and the last thread to leave restores them.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._n_holders = 0
        self._undo = ExitStack()  # restores each switch that was changed, the last one first

    @contextmanager
    def held(self, device: torch.device) -> Iterator[None]:
        with self._lock:
            if device.type == "cuda":
                _load_linear_algebra(device)
            self._turn_off(_CUDA_SWITCHES if device.type == "cuda" else _HOST_SWITCHES)
            self._n_holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._n_holders -= 1
                if not self._n_holders:
                    self._undo.close()

    def _turn_off(self, switches: tuple[Any, ...]) -> None:
        """Turn reduced precision off for these switches, and touch none if it is off already."""
        if all(map(_is_exact, switches)):
            return
        # Reading one of the older switches raises if the two kinds disagree.
        # Users' modules do read them, as `torch.backends.cudnn.flags` does, so both are turned off.
        # An older switch that raises already is left alone.
        with suppress(RuntimeError):
            self._turn_off_older_matmul_switch()
        if _BACKENDS.cudnn in switches:
            with suppress(RuntimeError):
                self._turn_off_older_cudnn_switch()
            # A module that leaves `cudnn.flags` resets the switches for convolutions and
            # recurrent layers, which then follow this one.
            self._make_exact(_BACKENDS.cudnn)
        for switch in switches:
            if not _is_exact(switch):
                self._make_exact(switch)

    def _turn_off_older_matmul_switch(self) -> None:
        precision = torch.get_float32_matmul_precision()
        if precision != "highest":
            for switch in _MATMUL_SWITCHES:
                self._make_exact(switch)
            self._undo.callback(torch.set_float32_matmul_precision, precision)
            torch.set_float32_matmul_precision("highest")

    def _turn_off_older_cudnn_switch(self) -> None:
        """Turn `allow_tf32` off. It comes back as after `cudnn.flags`: as if a user had set it."""
        if _BACKENDS.cudnn.allow_tf32:
            self._undo.callback(setattr, _BACKENDS.cudnn, "allow_tf32", True)
            _BACKENDS.cudnn.allow_tf32 = False

    def _make_exact(self, switch: Any) -> None:
        """Set one of the newer switches to "ieee", and arrange for it to be restored."""
        # Reading a switch gives the value in effect, which may be inherited. Writing that back
        # would cut the switch off from the level above. Clearing it shows what it would inherit.
        in_effect = switch.fp32_precision
        switch.fp32_precision = "none"
        is_inherited = switch.fp32_precision == in_effect
        self._undo.callback(
            setattr, switch, "fp32_precision", "none" if is_inherited else in_effect
        )
        switch.fp32_precision = "ieee"


@cache
def _load_linear_algebra(device: torch.device) -> None:
    """Have torch load its CUDA library for linear algebra. The caller holds the lock.

    torch loads the library at its first use, which fails if several threads get there at once.
    """
    torch.linalg.cholesky_ex(torch.ones(1, 1, device=device))


_EXACT_SWITCHES = _ExactSwitches()


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Run the block in true float32, and restore torch's settings afterwards.

    Gradients are off. So is inference mode, so that code in the block can turn gradients on.
    """
    # The meta device, which tests use to find stray host tensors, has no autocast.
    no_autocast = torch.autocast("cpu" if device.type == "meta" else device.type, enabled=False)
    with _EXACT_SWITCHES.held(device), no_autocast, torch.inference_mode(False), torch.no_grad():
        yield
