"""A network as a prior keeps it: no tensors, and no device."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from skmeta._network.blueprint import Blueprint
from skmeta._network.network import Network
from skmeta._network.rows import encode
from skmeta._runtime.device import to_device, zeros
from skmeta._tasks.scaling import Scaling
from skmeta.nn import ExportedNetwork


@dataclass(frozen=True, eq=False)
class StoredNetwork:
    blueprint: Blueprint
    row_shape: tuple[int, ...]
    scaling: Scaling

    def on(self, device: torch.device, weights: np.ndarray) -> Network:
        network = Network(self.blueprint.build(), zeros(2, *self.row_shape, device=device))
        network.set_weights(to_device(weights, device))
        return network

    def encoded(self, X: np.ndarray, network: Network, n_rows: int) -> Iterator[Tensor]:
        """One task's rows as stacks of shape (1, `n_rows`, ...), the last one shorter."""
        for start in range(0, len(X), n_rows):
            yield encode(X[start : start + n_rows], self.scaling, network)[None]

    def export(
        self, weights: np.ndarray, temperature: float, offsets: np.ndarray | None
    ) -> ExportedNetwork:
        module, scaling = self.on(torch.device("cpu"), weights).module, self.scaling
        return ExportedNetwork(
            module, scaling.center, scaling.scale, scaling.limit, temperature, offsets
        ).eval()
