"""The noise in gradient steps."""

import numpy as np
import torch
from torch import Tensor

from skmeta._runtime.device import to_device
from skmeta._runtime.seeds import generator, normal

_TASK_STRIDE = 17


class TrainingNoise:
    """Standard normal arrays for meta-training's steps. Never use it for a certificate.

    On the CPU, drawing costs more than the rest of a step on a wide network. So each array
    is a window, at a random offset, on one pool that is `slack` numbers longer. Any one task's
    noise is exactly standard normal; different steps and tasks see shifted copies, which a
    gradient does not mind.
    """

    def __init__(
        self, n_tasks: int, size: int, seed: int, device: torch.device, slack: int
    ) -> None:
        self.generator = generator(seed, device)
        self.size = size
        self._shape, self._device, self._slack = (n_tasks, size), device, slack
        self._offsets = np.random.default_rng(seed)
        if device.type == "cpu":
            self._pool = normal((size + slack + n_tasks * _TASK_STRIDE,), self.generator, device)

    def __next__(self) -> Tensor:
        if self._device.type != "cpu":
            return normal(self._shape, self.generator, self._device)
        offset = int(self._offsets.integers(self._slack))
        return self._pool.as_strided(self._shape, (_TASK_STRIDE, 1), offset)


class AdaptationNoise(TrainingNoise):
    """The CPU's noise for one task, on any device, so that all devices run the same learner."""

    def __init__(
        self, size: int, seed: int, device: torch.device, slack: int, n_steps: int
    ) -> None:
        super().__init__(1, size, seed, torch.device("cpu"), slack)
        self._target = device
        if device.type != "cpu":
            # A CUDA graph runs no Python, so the offsets and the step count live on the device.
            self._pool = self._pool.to(device)
            self._all_offsets = to_device(self._offsets.integers(slack, size=n_steps), device)
            self._window = torch.arange(size, device=device)
            self._step = self._window.new_zeros(1)

    def __next__(self) -> Tensor:
        if self._target.type == "cpu":
            return super().__next__()
        places = self._window + self._all_offsets.index_select(0, self._step)
        self._step += 1
        return self._pool.index_select(0, places)[None]
