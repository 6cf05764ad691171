"""A network as a prior saves it: no tensors, and no device.

A learner holds a `StoredNetwork`, and the trainable weights apart from it. To adapt or predict,
it asks for a `Network` on some device, and for a task's rows *encoded* for that network: scaled,
and passed through its frozen first layers.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from skmeta._data.scaling import Scaling
from skmeta._network.blueprint import Blueprint
from skmeta._network.encoding import encode
from skmeta._network.network import Network
from skmeta._runtime.device import zeros


@dataclass(frozen=True, eq=False)
class StoredNetwork:
    """All that it takes to run a network on users' rows, but for its trainable weights."""

    blueprint: Blueprint
    row_shape: tuple[int, ...]  # of one row as the module takes it
    scaling: Scaling  # applied to users' rows before the module gets them

    @cached_property
    def n_numbers(self) -> int:
        """The number of entries in all of the module's tensors, frozen or not."""
        return sum(math.prod(slot["shape"]) for slot in self.blueprint.slots)

    def on(self, device: torch.device, weights: np.ndarray) -> Network:
        """Build a `Network` on the device, with this flat vector as its trainable weights."""
        example = zeros(2, *self.row_shape, device=device)
        return Network(self.module(weights), example)

    def module(self, weights: np.ndarray) -> nn.Module:
        """Build a module on the CPU, with this flat vector as its trainable weights."""
        module = self.blueprint.build()
        trainable = [parameter for parameter in module.parameters() if parameter.requires_grad]
        sizes = [parameter.numel() for parameter in trainable]
        parts = torch.tensor(weights, device="cpu").split(sizes)
        for parameter, part in zip(trainable, parts, strict=True):
            parameter.data.copy_(part.view(parameter.shape))
        return module

    def encoded(self, X: np.ndarray, network: Network, n_rows: int) -> Iterator[Tensor]:
        """Yield one task's encoded rows in blocks, each a stack of shape (1, `n_rows`, ...).

        The last block may have fewer rows.
        """
        for start in range(0, len(X), n_rows):
            yield encode(X[start : start + n_rows], self.scaling, network)[None]
