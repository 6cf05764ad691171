"""How a task with no rows is answered.

A column can say one thing between tasks and another within one. Larger firms have more staff, but a
firm's staff does not follow its assets from year to year. Once a task has rows, they give its
level, and the effect within the task is what counts. Before that, the columns are all there is to
tell the level by. So the prior's mean is for tasks with rows, and a `ColdStart` corrects it.
"""

from dataclasses import dataclass
from typing import Any

import torch

from skmeta._runtime.device import on_device, to_numpy


@dataclass(frozen=True, eq=False)
class ColdStart:
    """Its fields are tensors in training."""

    changes: Any  # (latents, inputs): added to the prior's mean weights
    variance_factor: Any  # multiplies the variance of the latents

    def on(self, device: torch.device) -> "ColdStart":
        return ColdStart(on_device(self.changes, device).double(), self.variance_factor)

    def on_host(self) -> "ColdStart":
        return ColdStart(to_numpy(self.changes), self.variance_factor.item())
