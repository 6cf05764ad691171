"""Encoding rows: from users' arrays to the tensors that a network's trainable layers get.

The learners call `encode`, which scales the rows and runs them through the network's frozen
layers. The *backbone* is the layers that the user froze at the start of the module. A pretrained
one can cost more than all the rest, and one `fit` meets the same rows several times. So the
estimators work inside `each_row_once`, which caches the backbone's outputs.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor

from skmeta._data.scaling import Scaling
from skmeta._network.network import Network
from skmeta._runtime.caches import caching_embeddings
from skmeta._runtime.device import working_set
from skmeta._runtime.hashing import hash_rows
from skmeta._runtime.precision import full_precision

_ROWS_IN_CACHE = 1024  # a table's network takes a third less time a row than in far larger blocks
# The backbone's output for each (hash of a scaled row, device). None means not to remember any.
_BACKBONE_OUTPUTS: ContextVar[dict[tuple[int, torch.device], Tensor] | None] = ContextVar(
    "backbone_outputs", default=None
)


@contextmanager
def each_row_once(enabled: bool = True) -> Iterator[None]:
    """Keep a frozen backbone, or a `PretrainedEncoder`, from getting any row twice.

    The outputs are remembered by row alone, so all networks inside must share one backbone. Where
    they may not, a nested block with ``enabled=False`` remembers no backbone's outputs.
    """
    token = _BACKBONE_OUTPUTS.set({} if enabled else None)
    try:
        with caching_embeddings():
            yield
    finally:
        _BACKBONE_OUTPUTS.reset(token)


def encode(X: np.ndarray, scaling: Scaling, network: Network) -> Tensor:
    """Scale the rows and run them through the network's encoder, in blocks that fit its device.

    `X` must have at least one row.
    """
    rows_per_block = max(1, working_set(network.device) // 2 // X[0].size)
    if network.device.type == "cpu":
        rows_per_block = min(rows_per_block, _ROWS_IN_CACHE)
    with full_precision(network.device):
        for start in range(0, len(X), rows_per_block):
            rows = slice(start, start + rows_per_block)
            block = network.learner_layers(_through_backbone(scaling(X[rows]), network))
            if len(block) == len(X):
                return block
            if start == 0:
                encoded = block.new_empty(len(X), *block.shape[1:])
            encoded[rows] = block
        return encoded


def _through_backbone(X: np.ndarray, network: Network) -> Tensor:
    """Return the backbone's outputs for scaled rows, computing only those not yet remembered."""
    remembered = _BACKBONE_OUTPUTS.get()
    device = network.device
    # A backbone without weights, such as a `Flatten`, is not worth hashing the rows for.
    if remembered is None or next(network.backbone.parameters(), None) is None:
        return network.backbone(torch.from_numpy(X).to(device))

    keys = [(row_hash, device) for row_hash in hash_rows(X).tolist()]
    row_of_new_key = {key: row for row, key in enumerate(keys) if key not in remembered}
    if row_of_new_key:
        new_rows = X[list(row_of_new_key.values())]
        outputs = network.backbone(torch.from_numpy(new_rows).to(device))
        remembered.update(zip(row_of_new_key, outputs, strict=True))
    return torch.stack([remembered[key] for key in keys])
