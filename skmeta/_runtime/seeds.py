"""Random numbers, from private generators only.

A fit turns the user's `random_state` into one number with `root_seed`. Each use of randomness then
gets a seed of its own from `derive`. So drawing more numbers for one purpose changes no other, and
the global generators of numpy and torch are neither read nor moved.
"""

from enum import IntEnum
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor

from skmeta._runtime.device import CPU


class Stream(IntEnum):
    """The uses of randomness, whose draws must be independent of each other.

    A saved prior adapts with seeds that come from these numbers, so they must never change.
    """

    INITIAL_WEIGHTS = 0  # of the network
    HOLDOUT = 1  # which tasks are held out
    META_TRAINING = 2
    DEPLOYED_PRIOR = 3  # the one prior that is drawn from the hyper-posterior and saved
    ROW_ORDER = 4  # the order in which adapting takes a task's rows
    ADAPTATION = 5
    CERTIFYING_ROWS = 6  # which rows of a task a certificate adapts on
    TASK_DRAWS = 7  # the weights that are drawn for one task's certificate
    TRANSFER_DRAWS = 8  # the weights that are drawn for a bound on new tasks
    FACTORS = 9  # the start of the prior's low-rank factors
    VALIDATION_TASKS = 10
    PREDICTION = 11  # the weights that are drawn for predicting
    FORECAST = 12  # trials on training tasks, which plan how to certify the held-out ones
    PREPROCESSOR = 13
    BY_ROWS = 14  # the network that is first trained on the pooled rows of a large table


def derive(seed: int, stream: Stream, *keys: int) -> int:
    """Return the seed for one use of randomness. `keys` tell repeats of that use apart."""
    sequence = np.random.SeedSequence(seed, spawn_key=(stream, *keys))
    return int(sequence.generate_state(1)[0])


def root_seed(random_state: int | np.random.RandomState | None) -> int:
    """Return the one seed of a whole fit. None takes fresh entropy, not numpy's global state."""
    return int(np.random.default_rng(random_state).integers(2**63))


def seeded_copy(estimator: Any, seed: int) -> Any:
    """Return a clone in which every `random_state` that was None, at any depth, is `seed`.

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
    """Return a new torch generator for draws on `device`."""
    # The meta device, which tests use to find stray host tensors, has no generator of its own.
    return torch.Generator("cpu" if device.type == "meta" else device).manual_seed(seed)


def normal(shape: tuple[int, ...], generator: torch.Generator, device: torch.device) -> Tensor:
    """Draw standard normal numbers in float32, whatever torch's default dtype is."""
    return torch.randn(shape, generator=generator, dtype=torch.float32, device=device)


def seeded_normal(shape: tuple[int, ...], seed: int, device: torch.device) -> Tensor:
    """Draw standard normal numbers on the CPU, so that they are the same for every `device`."""
    return normal(shape, generator(seed, CPU), CPU).to(device)
