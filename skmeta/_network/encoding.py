"""From users' rows to what the trainable layers get."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor

from skmeta._data.scaling import Scaling
from skmeta._network.network import Network
from skmeta._runtime.device import working_set
from skmeta._runtime.hashing import hash_rows
from skmeta._runtime.kept import keeping_embeddings
from skmeta._runtime.precision import full_precision

_ENCODED: ContextVar[dict[tuple[int, torch.device], Tensor] | None] = ContextVar(
    "encoded", default=None
)


@contextmanager
def each_row_once(enabled: bool = True) -> Iterator[None]:
    """Inside, a frozen backbone gets no row twice. All networks inside must share that backbone."""
    token = _ENCODED.set({} if enabled else None)
    try:
        with keeping_embeddings():
            yield
    finally:
        _ENCODED.reset(token)


def encode(X: np.ndarray, scaling: Scaling, network: Network) -> Tensor:
    step = max(1, working_set(network.device) // 2 // X[0].size)
    blocks = (scaling(X[i : i + step]) for i in range(0, len(X), step))
    with full_precision(network.device):
        return torch.cat(
            [network.own_layers(_through_backbone(block, network)) for block in blocks]
        )


def _through_backbone(X: np.ndarray, network: Network) -> Tensor:
    known, device = _ENCODED.get(), network.device
    if known is None or not any(True for _ in network.backbone.parameters()):
        return network.backbone(torch.from_numpy(X).to(device))
    keys = [(key, device) for key in hash_rows(X).tolist()]
    if new := {key: row for row, key in enumerate(keys) if key not in known}:
        outputs = network.backbone(torch.from_numpy(X[list(new.values())]).to(device))
        known.update(zip(new, outputs, strict=True))
    return torch.stack([known[key] for key in keys])
