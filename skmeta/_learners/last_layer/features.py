"""Cutting a module before its last linear layer, so that it gives that layer's inputs.

A trainer calls `find_last_layer` once, and the learner saves the name. Both then put an identity in
that layer's place. What comes out, with a constant for the bias, are the *features* of a `Head`.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from skmeta._network.blueprint import move
from skmeta._network.in_numpy import Function, in_numpy, runs_in_numpy
from skmeta._network.linear_chain import has_hooks
from skmeta._runtime.arrays import FEW_ROWS, Array, library_of
from skmeta.nn import Adapter

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)


class _LinearCall(NamedTuple):
    """One call of a linear layer in a forward pass."""

    name: str
    output: Tensor
    # torch's count of changes to `output` in place. Comparing values would miss an in-place ReLU
    # on an example whose outputs are all positive.
    version: int


def find_last_layer(module: nn.Module, example: Tensor) -> str | None:
    """The name of the trainable linear layer whose output the module returns unchanged, or None.

    The layer must be called once and share its weight with no other layer. Otherwise the module's
    output would not be linear in that weight. Nor may it have a hook, which solving would skip.
    """
    output, calls = _trace_linear_layers(module, example)
    if not calls:
        return None
    last = calls[-1]
    if last.output is not output or output._version != last.version:
        return None

    layer = module.get_submodule(last.name)
    if has_hooks(layer):
        return None
    weight = layer.weight
    parameters = module.named_parameters(remove_duplicate=False)
    n_uses_of_weight = sum(parameter is weight for _, parameter in parameters)
    n_calls = sum(call.name == last.name for call in calls)
    if n_uses_of_weight == 1 and n_calls == 1 and weight.requires_grad:
        return last.name
    return None


def _trace_linear_layers(module: nn.Module, example: Tensor) -> tuple[Tensor, list[_LinearCall]]:
    """Run the module, and return its output and the calls of its linear layers, in order."""
    calls: list[_LinearCall] = []

    def record(name: str, layer: nn.Module, inputs: Any, output: Tensor) -> None:
        calls.append(_LinearCall(name, output, output._version))

    hooks = [
        layer.register_forward_hook(partial(record, name))
        for name, layer in module.named_modules()
        if type(layer) is nn.Linear
    ]
    with torch.no_grad():
        output = module(example)
    for hook in hooks:
        hook.remove()
    return output, calls


def name_of_layer(module: nn.Module, layer: nn.Module) -> str:
    """The name under which `module` holds this very `layer`."""
    return next(name for name, candidate in module.named_modules() if candidate is layer)


def replace_layer(module: nn.Module, name: str, layer: nn.Module) -> nn.Module:
    """Put `layer` into `module`, in place, and return the result. The name "" is the whole."""
    if not name:
        return layer
    module.set_submodule(name, layer)
    return module


def with_constant(features: Array) -> Array:
    """Append a 1 to each row, so that the bias is a weight like any other."""
    library = library_of(features)
    return library.concatenate([features, library.ones_like(features[..., :1])], axis=-1)


class SharedLayers(nn.Module):
    """The layers before the last, frozen. They map rows to features (rows, inputs)."""

    def __init__(self, body: nn.Module, device: torch.device) -> None:
        super().__init__()
        # A matrix product rounds differently for different batch sizes, so in float32 a row's
        # answer would visibly depend on its batch. float64 hides that, but is slow on a GPU.
        takes_float64 = device.type == "cpu" and all(map(_suits_float64, body.modules()))
        self.dtype = torch.float64 if takes_float64 else torch.float32
        self.body = move(body.requires_grad_(False), torch.device("cpu"), self.dtype)
        # The same layers as a function of flat numpy rows, or None if they take torch.
        self.in_numpy = None
        if takes_float64 and runs_in_numpy(self.body):
            self.in_numpy = partial(_features_in_numpy, in_numpy(self.body))

    def forward(self, X: Tensor) -> Tensor:
        if self.in_numpy and X.ndim == 2 and len(X) <= FEW_ROWS:
            return torch.from_numpy(self.in_numpy(X.numpy()))
        return with_constant(self.body(X.to(self.dtype)))


def _features_in_numpy(body: Function, X: np.ndarray) -> np.ndarray:
    return with_constant(body(X.astype(float)))


def _suits_float64(layer: nn.Module) -> bool:
    """Convolutions are slow in float64, and users' own layers may make float32 tensors."""
    is_from_torch_or_skmeta = type(layer).__module__.startswith(("torch.nn.", "skmeta.nn"))
    return is_from_torch_or_skmeta and not isinstance(layer, (Adapter, *_CONVOLUTIONS))
