"""The default network as a function of numpy arrays, which is far quicker on a few rows.

skmeta's own layers run their own `forward`, which is written for both libraries (see
`skmeta._runtime.arrays`). Only torch's layers are restated here.
"""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace

import numpy as np
from scipy.special import ndtr
from torch import nn

from skmeta._network.linear_chain import has_hooks
from skmeta.nn import Columns, Ramps, SkipMLP

Function = Callable[[np.ndarray], np.ndarray]

_KNOWN_LAYERS = (nn.Sequential, nn.Linear, nn.GELU, nn.Identity, Columns, Ramps, SkipMLP)


def runs_in_numpy(module: nn.Module) -> bool:
    """Whether `in_numpy` knows every layer. A subclass may compute something else."""
    return all(
        type(layer) in _KNOWN_LAYERS
        and not has_hooks(layer)
        and getattr(layer, "approximate", "none") == "none"
        for layer in module.modules()
    )


def in_numpy(layer: nn.Module) -> Function:
    """The function that a frozen module on the CPU computes. It shares the module's memory."""
    if isinstance(layer, nn.Sequential):
        return _InTurn(map(in_numpy, layer))
    if isinstance(layer, nn.Identity):
        return _InTurn()
    if isinstance(layer, nn.GELU):
        return lambda X: X * ndtr(X)
    if isinstance(layer, nn.Linear):
        weights = layer.weight.numpy().T
        bias = 0 if layer.bias is None else layer.bias.numpy()
        return lambda X: X @ weights + bias
    buffers = {name: buffer.numpy() for name, buffer in layer.named_buffers(recurse=False)}
    children = {name: in_numpy(child) for name, child in layer.named_children()}
    return partial(type(layer).forward, SimpleNamespace(**buffers, **children))


class _InTurn(tuple[Function, ...]):
    """Functions that run one after another, like a `Sequential`."""

    def __call__(self, X: np.ndarray) -> np.ndarray:
        for function in self:
            X = function(X)
        return X
