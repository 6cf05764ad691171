"""Random numbers, from private generators only."""

from enum import IntEnum
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor

from skmeta._runtime.device import CPU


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
    VALIDATION_TASKS = 10
    PREDICTION = 11
    FORECAST = 12
    PREPROCESSOR = 13
    BY_ROWS = 14


def derive(seed: int, stream: Stream, *keys: int) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=(stream, *keys)).generate_state(1)[0])


def root_seed(random_state: int | np.random.RandomState | None) -> int:
    """One number for a whole fit. None takes fresh entropy, not numpy's global state."""
    return int(np.random.default_rng(random_state).integers(2**63))


def seeded_copy(estimator: Any, seed: int) -> Any:
    """A clone in which every `random_state` that was None is `seed`.

    An object without `get_params` is copied as it is, as a pipeline does with such a step.
    """
    copy = clone(estimator, safe=False)
    if not hasattr(copy, "get_params"):
        return copy
    seeds = {
        name: seed
        for name, value in copy.get_params().items()
        if value is None and name.split("__")[-1] == "random_state"
    }
    return copy.set_params(**seeds) if seeds else copy


def generator(seed: int, device: torch.device) -> torch.Generator:
    # The meta device, which tests use to find stray host tensors, has no generator of its own.
    return torch.Generator("cpu" if device.type == "meta" else device).manual_seed(seed)


def normal(shape: tuple[int, ...], generator: torch.Generator, device: torch.device) -> Tensor:
    return torch.randn(shape, generator=generator, dtype=torch.float32, device=device)


def seeded_normal(shape: tuple[int, ...], seed: int, device: torch.device) -> Tensor:
    """The same numbers on every device."""
    return normal(shape, generator(seed, CPU), CPU).to(device)
