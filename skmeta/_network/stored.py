"""A network as a prior keeps it: no tensors, and no device."""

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
    blueprint: Blueprint
    row_shape: tuple[int, ...]
    scaling: Scaling

    @cached_property
    def n_numbers(self) -> int:
        """In all of the module's tensors, frozen or not."""
        return sum(math.prod(slot["shape"]) for slot in self.blueprint.slots)

    def on(self, device: torch.device, weights: np.ndarray) -> Network:
        return Network(self.module(weights), zeros(2, *self.row_shape, device=device))

    def module(self, weights: np.ndarray) -> nn.Module:
        """A new module on the CPU, with these trainable weights."""
        module = self.blueprint.build()
        trainable = [parameter for parameter in module.parameters() if parameter.requires_grad]
        parts = torch.tensor(weights, device="cpu").split(
            [parameter.numel() for parameter in trainable]
        )
        for parameter, part in zip(trainable, parts, strict=True):
            parameter.data.copy_(part.view(parameter.shape))
        return module

    def encoded(self, X: np.ndarray, network: Network, n_rows: int) -> Iterator[Tensor]:
        """One task's rows as stacks of shape (1, `n_rows`, ...), the last one shorter."""
        for start in range(0, len(X), n_rows):
            yield encode(X[start : start + n_rows], self.scaling, network)[None]
