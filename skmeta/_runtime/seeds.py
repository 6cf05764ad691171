"""Random numbers, from private generators only."""

from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

_SLACK = 2**16
_TASK_STRIDE = 17


class Stream(IntEnum):
    """The uses of randomness. Each gets its own seed, so none can leak into another."""

    INITIAL_WEIGHTS = 0
    HOLDOUT = 1
    META_TRAINING = 2
    DEPLOYED_PRIOR = 3
    ROW_ORDER = 4
    ADAPTATION = 5
    CERTIFYING_ROWS = 6
    TASK_DRAWS = 7
    TRANSFER_DRAWS = 8
    FACTORS = 9
    LEFT_OUT = 10
    PREDICTION = 11


def derive(seed: int, stream: Stream, *keys: int) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=(stream, *keys)).generate_state(1)[0])


def root_seed(random_state: int | np.random.RandomState | None) -> int:
    """One number for a whole fit. None takes fresh entropy, not numpy's global state."""
    return int(np.random.default_rng(random_state).integers(2**63))


def generator(seed: int, device: torch.device) -> torch.Generator:
    # The meta device, which tests use to find stray host tensors, has no generator of its own.
    return torch.Generator("cpu" if device.type == "meta" else device).manual_seed(seed)


def normal(shape: tuple[int, ...], generator: torch.Generator, device: torch.device) -> Tensor:
    return torch.randn(shape, generator=generator, dtype=torch.float32, device=device)


class TrainingNoise:
    """Standard normal arrays for gradient steps. Never use it for a certificate.

    On the CPU, drawing costs more than the rest of a step on a wide network. So each array
    is a window, at a random offset, on one pool. Any one task's noise is exactly standard
    normal; different steps and tasks see shifted copies, which a gradient does not mind.
    """

    def __init__(self, n_tasks: int, size: int, seed: int, device: torch.device) -> None:
        self.generator = generator(seed, device)
        self.size = size
        self._shape = (n_tasks, size)
        self._device = device
        self._offsets = np.random.default_rng(seed)
        if device.type == "cpu":
            length = size + _SLACK + n_tasks * _TASK_STRIDE
            self._pool = normal((length,), self.generator, device)

    def __next__(self) -> Tensor:
        if self._device.type != "cpu":
            return normal(self._shape, self.generator, self._device)
        offset = int(self._offsets.integers(_SLACK))
        return self._pool.as_strided(self._shape, (_TASK_STRIDE, 1), offset)
