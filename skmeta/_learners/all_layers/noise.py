"""Streams of standard normal numbers, from which gradient steps draw their weights.

On the CPU, drawing the numbers costs more than the rest of a step on a wide network. So they are
drawn once, into a pool, and each step takes a window on that pool at a random offset. Any one
window is exactly standard normal, which is enough for an estimate of a gradient. But windows
overlap, and so are not independent. Never measure a certificate's risk with them.
"""

import numpy as np
import torch
from torch import Tensor

from skmeta._runtime.device import to_device
from skmeta._runtime.seeds import generator, normal

_TASK_STRIDE = 17  # between the windows of neighbouring tasks in one step


class TrainingNoise:
    """Each `next` gives noise of the shape (n_tasks, size), which must not be changed in place.

    On the CPU it is a view of the pool, at one of `slack` offsets. Other devices draw it afresh.
    """

    def __init__(
        self, n_tasks: int, size: int, *, seed: int, device: torch.device, slack: int
    ) -> None:
        self.generator = generator(seed, device)
        self.size = size
        self._shape = (n_tasks, size)
        self._device = device
        self._slack = slack
        self._offset_rng = np.random.default_rng(seed)
        if device.type == "cpu":
            pool_size = size + slack + n_tasks * _TASK_STRIDE
            self._pool = normal((pool_size,), self.generator, device)

    def __next__(self) -> Tensor:
        if self._device.type != "cpu":
            return normal(self._shape, self.generator, self._device)
        offset = int(self._offset_rng.integers(self._slack))
        # noise[task, i] = pool[offset + task * _TASK_STRIDE + i]
        return self._pool.as_strided(self._shape, (_TASK_STRIDE, 1), storage_offset=offset)


class AdaptationNoise(TrainingNoise):
    """The noise for `n_steps` of adapting: (1, size), which all the tasks of a stack share.

    So a task's result does not depend on its stack. The numbers are the CPU's on every device, so
    that all devices run the same learner. `next` may be called at most `n_steps` times.
    """

    def __init__(
        self, size: int, *, seed: int, device: torch.device, slack: int, n_steps: int
    ) -> None:
        super().__init__(1, size, seed=seed, device=torch.device("cpu"), slack=slack)
        self._is_on_cpu = device.type == "cpu"
        if not self._is_on_cpu:
            # A CUDA graph runs no Python, so the offsets and the step count live on the device.
            self._pool = self._pool.to(device)
            self._offsets = to_device(self._offset_rng.integers(slack, size=n_steps), device)
            self._window = torch.arange(size, device=device)
            self._step = self._window.new_zeros(1)

    def __next__(self) -> Tensor:
        if self._is_on_cpu:
            return super().__next__()
        indices = self._window + self._offsets.index_select(0, self._step)
        self._step += 1
        return self._pool.index_select(0, indices)[None]
