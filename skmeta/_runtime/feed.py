"""Bringing the minibatches of several training steps to the device at once.

The last-layer trainer draws its minibatches on the host, with numpy, for a round of steps at a
time. It loads them into a `Feed`, and each step takes its own with ``next(feed)``.
The *host* is the CPU with its memory. A *round* is the steps that the trainer is asked for at once.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from skmeta._runtime.device import to_device


class Feed:
    """The arrays for one round of steps, held on the device.

    Steps index them by a counter that is on the device too. So a step uploads nothing, and a CUDA
    graph can replay it. A graph keeps the buffers' addresses, so they are allocated only once: the
    first round must be the longest, and every step's arrays must have the same shapes.
    """

    def __init__(self, device: torch.device) -> None:
        self._next_step = torch.zeros(1, dtype=torch.int64, device=device)
        self._buffers: dict[str, Tensor] = {}  # each of shape (n_steps, ...)

    def load(self, steps: Sequence[dict[str, np.ndarray]]) -> None:
        """Start a round. `steps` holds each step's arrays by name."""
        for name in steps[0]:
            values = np.stack([step[name] for step in steps])
            if name in self._buffers:
                self._buffers[name][: len(steps)].copy_(torch.from_numpy(values))
            else:
                self._buffers[name] = to_device(values, self._next_step.device)
        self._next_step.zero_()

    def __next__(self) -> dict[str, Tensor]:
        """Return the next step's arrays by name."""
        # Plain indexing would read the counter back to the host, which a graph cannot do.
        arrays = {
            name: buffer.index_select(0, self._next_step)[0]
            for name, buffer in self._buffers.items()
        }
        self._next_step += 1
        return arrays
