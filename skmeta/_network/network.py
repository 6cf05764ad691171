"""Run one module with many weight vectors at once."""

from collections.abc import Iterator
from functools import cached_property
from threading import Lock
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.nn.utils import parameters_to_vector

from skmeta._network.blueprint import move
from skmeta._network.dense import DenseLayers, StackLoss, is_dense
from skmeta._runtime.device import working_set

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_TRYING_VMAP = Lock()
_functorch: Any = torch._C._functorch


class Network:
    """A module whose trainable parameters are read from flat vectors of `n_weights`.

    The frozen layers at the start of a `Sequential` form the `encoder`, which sees each
    row once. Everything else here works on encoded rows.
    """

    def __init__(self, module: nn.Module, example: Tensor, n_own_layers: int = 0) -> None:
        """Take over `module`. `example` is a batch of two rows, on the device to use.

        The last `n_own_layers` of the encoder are a learner's, and not part of the `backbone`.
        """
        self.device = example.device
        self.module = move(module, self.device).eval()
        for layer in self.module.modules():
            if isinstance(layer, nn.RNNBase):  # cuDNN has no backward pass for these in eval mode
                layer.train().dropout = 0.0
        self.encoder, self.trainable = split_frozen(self.module, example)
        cut = len(self.encoder) - n_own_layers
        self.backbone, self.own_layers = self.encoder[:cut], self.encoder[cut:]
        with torch.no_grad():
            self._example = self.encoder(example)
        self.parameters = {k: p for k, p in self.trainable.named_parameters() if p.requires_grad}
        self.counts = [p.numel() for p in self.parameters.values()]
        self.n_weights = sum(self.counts)
        self.dense = (
            DenseLayers(self.trainable) if is_dense(self.trainable, self._example) else None
        )
        self._convolutional = any(isinstance(m, _CONVOLUTIONS) for m in self.trainable.modules())

    def own_weights(self) -> Tensor:
        return parameters_to_vector(p.detach().contiguous() for p in self.parameters.values())

    def unit_spreads(self) -> Tensor:
        """1 / sqrt(fan-in) for each parameter: the change in it that moves an output by about 1.

        A bias or a gain takes the value of the matrix before it.
        """
        units, fan_in = [], self._example[0].numel()
        for parameter in self.parameters.values():
            fan_in = parameter[0].numel() if parameter.ndim > 1 else fan_in
            units.append(fan_in**-0.5)
        return torch.tensor(units, dtype=torch.float32, device=self.device)

    def per_weight(self, values: Tensor) -> Tensor:
        """Repeat one value per parameter into one per weight."""
        return torch.cat([v.expand(n) for v, n in zip(values, self.counts, strict=True)])

    @cached_property
    def row_cost(self) -> int:
        """About how many numbers one row leaves in memory on its way through `trainable`."""
        total = self._example[0].numel()

        def count(_module: nn.Module, _inputs: object, output: object) -> None:
            nonlocal total
            total += output.numel() // len(self._example) if isinstance(output, Tensor) else 0

        hooks = [m.register_forward_hook(count) for m in self.trainable.modules()]
        with torch.no_grad():
            self.trainable(self._example)
        for hook in hooks:
            hook.remove()
        return total

    def tasks_at_once(self, n_rows: int, device: torch.device | None = None) -> int:
        """How many tasks, with `n_rows` each in a step, make a good stack on its device or this."""
        return max(
            1, working_set(device or self.device) // (self.n_weights + n_rows * self.row_cost)
        )

    def rows_at_once(self, n_tasks: int = 1) -> int:
        """How many rows of each of `n_tasks` make a good block on this device."""
        return max(1, working_set(self.device) // (n_tasks * self.row_cost))

    def outputs(self, weights: Tensor, X: Tensor) -> Tensor:
        """(n, n_weights) and (n, rows, ...) to (n, outputs, rows)."""
        if self.dense is not None:
            return self.dense.outputs(weights, X)
        # On the CPU, a loop of ordinary convolutions beats the grouped one that vmap makes.
        prefer_loop = self._convolutional and self.device.type == "cpu" and X.shape[1] > 4
        if len(X) > 1 and not prefer_loop and self._can_vmap:
            return vmap(self._call)(weights, X).mT
        pairs = zip(weights.unbind(), X, strict=True)
        return torch.stack([self._call(w, x, channels_last=prefer_loop) for w, x in pairs]).mT

    def risks_and_gradients(
        self, weights: Tensor, X: Tensor, loss: StackLoss
    ) -> tuple[Tensor, Tensor]:
        """Each task's risk, and its gradient in the weights."""
        if self.dense is not None:
            return self.dense.risks_and_gradients(weights, X, loss)
        with torch.enable_grad():
            weights = weights.detach().requires_grad_()
            outputs = self.outputs(weights, X)
            risks, slopes = loss(outputs.detach())
            return risks, torch.autograd.grad(outputs, weights, slopes)[0]

    def _call(self, weights: Tensor, X: Tensor, channels_last: bool = False) -> Tensor:
        parts = zip(self.parameters.items(), weights.split(self.counts), strict=True)
        named = {name: part.view(parameter.shape) for (name, parameter), part in parts}
        if channels_last and self.can_use_channels_last:
            named = {k: as_channels_last(w) for k, w in named.items()}
        return call_with(self.trainable, named, X)

    @cached_property
    def _can_vmap(self) -> bool:
        # Recurrent layers and data-dependent branches fail, and so does a hidden loop here.
        weights = self.own_weights().expand(2, -1).requires_grad_()
        with _TRYING_VMAP, torch.enable_grad():
            had_fallback = _functorch._is_vmap_fallback_enabled()
            _functorch._set_vmap_fallback_enabled(False)
            try:
                outputs = vmap(self._call)(weights, torch.stack([self._example] * 2))
                torch.autograd.grad(outputs.sum(), weights)
            except RuntimeError:
                return False
            finally:
                _functorch._set_vmap_fallback_enabled(had_fallback)
        return True

    @cached_property
    def can_use_channels_last(self) -> bool:
        # It is twice as fast, but a module that calls `view` on a feature map cannot take it.
        named = {k: as_channels_last(p.detach()) for k, p in self.parameters.items()}
        try:
            call_with(self.trainable, named, self._example)
        except RuntimeError:
            return False
        return True


def call_with(module: nn.Module, weights: dict[str, Tensor], X: Tensor) -> Tensor:
    """Run `module` on other `weights`, named as its `named_parameters`.

    torch would swap a layer that is listed twice in twice, and then restore the wrong weights.
    """
    by_id = {id(p): weights[name] for name, p in module.named_parameters() if name in weights}
    each_place = {
        f"{prefix}.{name}".lstrip("."): by_id[id(p)]
        for prefix, layer in module.named_modules()
        for name, p in layer._parameters.items()
        if id(p) in by_id
    }
    return functional_call(module, each_place, (X,), tie_weights=False)


def as_channels_last(weight: Tensor) -> Tensor:
    return weight.clone(memory_format=torch.channels_last) if weight.ndim == 4 else weight


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    """The modules that `module` runs in turn, looking inside plain Sequentials."""
    hooked = module._forward_hooks or module._forward_pre_hooks
    if type(module).forward is nn.Sequential.forward and not hooked:
        for child in module._modules.values():
            yield from _layers(child)  # type: ignore[arg-type]
    else:
        yield module


def split_frozen(module: nn.Module, example: Tensor) -> tuple[nn.Sequential, nn.Sequential]:
    layers = list(_layers(module))
    cut, rows = 0, example
    with torch.no_grad():
        for index, layer in enumerate(layers):
            if any(p.requires_grad for p in layer.parameters()):
                break
            rows = layer(rows)
            if isinstance(rows, Tensor) and len(rows) == len(example):
                cut = index + 1
    return nn.Sequential(*layers[:cut]), nn.Sequential(*layers[cut:])
