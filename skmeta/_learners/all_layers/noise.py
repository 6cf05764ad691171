"""The noise in gradient steps."""

import numpy as np
import torch
from torch import Tensor

from skmeta._runtime.seeds import generator, normal

_TASK_STRIDE = 17


class TrainingNoise:
    """Standard normal arrays for gradient steps. Never use it for a certificate.

    On the CPU, drawing costs more than the rest of a step on a wide network. So each array
    is a window, at a random offset, on one pool that is `slack` numbers longer. Any one task's
    noise is exactly standard normal; different steps and tasks see shifted copies, which a
    gradient does not mind.
    """

    def __init__(
        self, n_tasks: int, size: int, seed: int, device: torch.device, slack: int
    ) -> None:
        self._slack = slack
        self.generator = generator(seed, device)
        self.size = size
        self._shape = (n_tasks, size)
        self._device = device
        self._offsets = np.random.default_rng(seed)
        if device.type == "cpu":
            length = size + self._slack + n_tasks * _TASK_STRIDE
            self._pool = normal((length,), self.generator, device)

    def __next__(self) -> Tensor:
        if self._device.type != "cpu":
            return normal(self._shape, self.generator, self._device)
        offset = int(self._offsets.integers(self._slack))
        return self._pool.as_strided(self._shape, (_TASK_STRIDE, 1), offset)
