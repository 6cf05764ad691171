"""What the host draws for the steps of one round, brought to the device at once."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from skmeta._runtime.device import to_device


class Feed:
    """Steps read it by a counter on the device, so they upload nothing and a graph can run them.

    The first round must be the longest, and all steps' arrays must have the same shapes.
    """

    def __init__(self, device: torch.device) -> None:
        self._step = torch.zeros(1, dtype=torch.int64, device=device)
        self._buffers: dict[str, Tensor] = {}

    def load(self, steps: Sequence[dict[str, np.ndarray]]) -> None:
        for name in steps[0]:
            values = np.stack([step[name] for step in steps])
            if name in self._buffers:
                self._buffers[name][: len(steps)].copy_(torch.from_numpy(values))
            else:
                self._buffers[name] = to_device(values, self._step.device)
        self._step.zero_()

    def __next__(self) -> dict[str, Tensor]:
        parts = {name: each.index_select(0, self._step)[0] for name, each in self._buffers.items()}
        self._step += 1
        return parts
