"""Running one module with many weight vectors at once.

The learners treat a network's trainable weights as one flat vector, and work on a *stack* of tasks
that each have their own. `Network` turns such vectors and the tasks' rows into outputs and
gradients. It takes the fastest way that the module allows: the batched products of `linear_chain`,
else `vmap`, else a loop over the tasks. Its rows come from `encoding.encode`.
"""

from collections.abc import Iterator
from functools import cached_property
from threading import Lock
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.nn.utils import parameters_to_vector

from skmeta._network.blueprint import move
from skmeta._network.linear_chain import (
    LinearChain,
    StackLoss,
    has_backward_hooks,
    has_hooks,
    is_linear_chain,
)
from skmeta._runtime.device import working_set

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
# On the CPU, from this many rows a task on, a loop of ordinary convolutions beats the grouped
# convolution that vmap makes.
_MIN_ROWS_TO_LOOP = 5
# Trying vmap changes a setting of torch, so threads take turns.
_VMAP_TRIAL_LOCK = Lock()
_functorch: Any = torch._C._functorch


class Network:
    """A module whose trainable parameters are read from flat vectors.

    The module is cut into parts that run one after another::

        rows -> backbone -> learner_layers -> encoded rows -> trainable -> outputs
                '------- encoder --------'

    Parameters
    ----------
    module : nn.Module
        It is moved to the device and put in eval mode, not copied.
    example : Tensor
        A batch of two rows, on the device to use.
    n_learner_layers : int, default=0
        How many of the encoder's last layers are `learner_layers`.

    Attributes
    ----------
    encoder : nn.Sequential
        The frozen layers at the start of a `Sequential`. They are the same for all tasks, so a row
        needs them only once.
    backbone, learner_layers : nn.Sequential
        The parts of the encoder that the user froze, and that a learner has trained and then
        frozen. Only the first is the same for all learners of one `fit`.
    trainable : nn.Sequential
        The other layers, some of which may be frozen too. All methods work on their inputs.
    parameters : dict of nn.Parameter
        The trainable parameters by name, in the order of a weight vector.
    counts : list of int
        The number of weights in each of those parameters. Their sum is `n_weights`.
    linear_chain : LinearChain or None
        The fast path, if the trainable layers are only linear layers and activations. With None,
        the module itself is called.
    """

    def __init__(self, module: nn.Module, example: Tensor, *, n_learner_layers: int = 0) -> None:
        self.device = example.device
        self.module = move(module, self.device).eval()
        for layer in self.module.modules():
            if isinstance(layer, nn.RNNBase):
                # cuDNN has no backward pass in eval mode. Without dropout, the modes agree.
                layer.train()
                layer.dropout = 0.0

        self.encoder, self.trainable = split_frozen(self.module, example)
        n_backbone_layers = len(self.encoder) - n_learner_layers
        self.backbone = self.encoder[:n_backbone_layers]
        self.learner_layers = self.encoder[n_backbone_layers:]
        with torch.no_grad():
            self._encoded_example = self.encoder(example)

        self.parameters = {
            name: parameter
            for name, parameter in self.trainable.named_parameters()
            if parameter.requires_grad
        }
        self.counts = [parameter.numel() for parameter in self.parameters.values()]
        self.n_weights = sum(self.counts)

        has_fast_path = is_linear_chain(self.trainable, self._encoded_example)
        self.linear_chain = LinearChain(self.trainable) if has_fast_path else None
        self._has_convolutions = any(
            isinstance(layer, _CONVOLUTIONS) for layer in self.trainable.modules()
        )

    def current_weights(self) -> Tensor:
        """Return the module's current trainable weights, as one flat vector."""
        return parameters_to_vector(
            parameter.detach().contiguous() for parameter in self.parameters.values()
        )

    def unit_stds(self) -> Tensor:
        """Return 1 / sqrt(fan-in) for each parameter, the unit of its standard deviation.

        Noise of that size on all of a layer's weights moves its outputs by about 1. A bias takes
        the value of its layer's matrix. Any other vector, such as a gain, takes that of the matrix
        before it.
        """
        fan_in = self._encoded_example[0].numel()
        units = []
        for name, parameter in self.parameters.items():
            matrix = parameter
            if name.endswith(".bias") and parameter.ndim == 1:  # it may come before its matrix
                matrix = self.parameters.get(name.removesuffix("bias") + "weight", parameter)
            if matrix.ndim > 1:
                fan_in = matrix[0].numel()
            units.append(fan_in**-0.5)
        return torch.tensor(units, dtype=torch.float32, device=self.device)

    def per_weight(self, values: Tensor) -> Tensor:
        """Repeat one value per parameter tensor into one per weight: (n_weights,).

        For a matrix of 6 weights and a bias of 2, [a, b] becomes [a, a, a, a, a, a, b, b].
        """
        return torch.cat(
            [value.expand(count) for value, count in zip(values, self.counts, strict=True)]
        )

    @cached_property
    def row_cost(self) -> int:
        """About how many numbers one row leaves in memory on its way through `trainable`."""
        n_example_rows = len(self._encoded_example)
        sizes_per_row = [self._encoded_example[0].numel()]

        def record_size(_layer: nn.Module, _inputs: object, output: object) -> None:
            if isinstance(output, Tensor):
                sizes_per_row.append(output.numel() // n_example_rows)

        hooks = [layer.register_forward_hook(record_size) for layer in self.trainable.modules()]
        with torch.no_grad():
            self.trainable(self._encoded_example)
        for hook in hooks:
            hook.remove()
        return sum(sizes_per_row)

    def tasks_at_once(self, n_rows: int, device: torch.device | None = None) -> int:
        """Return how many tasks of `n_rows` fit in a stack, by default on the network's device.

        The limit is the device's `working_set`, the numbers that one batch of work may hold.
        """
        numbers_per_task = self.n_weights + n_rows * self.row_cost
        return max(1, working_set(device or self.device) // numbers_per_task)

    def rows_at_once(self, n_tasks: int = 1) -> int:
        """Return how many rows of each of `n_tasks` fit in a block on the network's device."""
        return max(1, working_set(self.device) // (n_tasks * self.row_cost))

    def outputs(self, weights: Tensor, X: Tensor) -> Tensor:
        """Run each task's weights on its encoded rows.

        `weights` is (n_tasks, n_weights) and `X` is (n_tasks, n_rows, ...). The result is
        (n_tasks, n_outputs, n_rows).
        """
        if self.linear_chain is not None:
            return self.linear_chain.outputs(weights, X)
        loop_is_faster = (
            self._has_convolutions and self.device.type == "cpu" and X.shape[1] >= _MIN_ROWS_TO_LOOP
        )
        if len(X) > 1 and not loop_is_faster and self._can_vmap:
            return vmap(self._run_one_task)(weights, X).mT
        task_outputs = [
            self._run_one_task(task_weights, rows, channels_last=loop_is_faster)
            for task_weights, rows in zip(weights.unbind(), X, strict=True)
        ]
        return torch.stack(task_outputs).mT

    def risks_and_gradients(
        self, weights: Tensor, X: Tensor, loss: StackLoss
    ) -> tuple[Tensor, Tensor]:
        """Return each task's risk, and its gradient with respect to the task's weights."""
        if self.linear_chain is not None:
            return self.linear_chain.risks_and_gradients(weights, X, loss)
        with torch.enable_grad():
            weights = weights.detach().requires_grad_()
            outputs = self.outputs(weights, X)
            risks, output_gradients = loss(outputs.detach())
            (gradients,) = torch.autograd.grad(outputs, weights, grad_outputs=output_gradients)
        return risks, gradients

    def _run_one_task(self, weights: Tensor, X: Tensor, channels_last: bool = False) -> Tensor:
        """Run one weight vector on rows (n_rows, ...), giving (n_rows, n_outputs)."""
        parts = weights.split(self.counts)
        named_weights = {
            name: part.view(parameter.shape)
            for (name, parameter), part in zip(self.parameters.items(), parts, strict=True)
        }
        if channels_last and self.can_use_channels_last:
            named_weights = {name: as_channels_last(part) for name, part in named_weights.items()}
        return call_with(self.trainable, named_weights, X)

    @cached_property
    def _can_vmap(self) -> bool:
        """Whether vmap can batch the module, forwards and backwards, as a trial shows.

        Recurrent layers and branches on the data fail. So does an operation for which torch would
        fall back on a loop, because that fallback is turned off for the trial.
        """
        if any(map(has_backward_hooks, self.trainable.modules())):
            return False  # vmap would skip them, and raise no error
        weights = self.current_weights().expand(2, -1).requires_grad_()
        X = torch.stack([self._encoded_example] * 2)
        with _VMAP_TRIAL_LOCK, torch.enable_grad():
            had_fallback = _functorch._is_vmap_fallback_enabled()
            _functorch._set_vmap_fallback_enabled(False)
            try:
                outputs = vmap(self._run_one_task)(weights, X)
                torch.autograd.grad(outputs.sum(), weights)
            except RuntimeError:
                return False
            finally:
                _functorch._set_vmap_fallback_enabled(had_fallback)
        return True

    @cached_property
    def can_use_channels_last(self) -> bool:
        """Whether the module runs in the memory format that makes convolutions twice as fast.

        A module that calls `view` on a feature map does not.
        """
        named_weights = {
            name: as_channels_last(parameter.detach())
            for name, parameter in self.parameters.items()
        }
        try:
            call_with(self.trainable, named_weights, self._encoded_example)
        except RuntimeError:
            return False
        return True


def call_with(module: nn.Module, weights: dict[str, Tensor], X: Tensor) -> Tensor:
    """Run `module` on `X` with other `weights`, which are named as its `named_parameters` are."""
    # If a layer is listed twice, torch's own tying swaps its weights twice, and then restores the
    # wrong ones. So tie them here: `named_modules` names each layer once, and a parameter that
    # different layers share is recognised by its id.
    replacement_by_id = {
        id(parameter): weights[name]
        for name, parameter in module.named_parameters()
        if name in weights
    }
    replacement_by_path = {
        f"{layer_path}.{name}".lstrip("."): replacement_by_id[id(parameter)]
        for layer_path, layer in module.named_modules()
        for name, parameter in layer._parameters.items()
        if id(parameter) in replacement_by_id
    }
    return functional_call(module, replacement_by_path, (X,), tie_weights=False)


def as_channels_last(weight: Tensor) -> Tensor:
    """Copy a 2-D convolution's filters into the channels-last format, and leave other weights."""
    return weight.clone(memory_format=torch.channels_last) if weight.ndim == 4 else weight


def split_frozen(module: nn.Module, example: Tensor) -> tuple[nn.Sequential, nn.Sequential]:
    """Cut a module into the frozen layers at its start, and the other layers.

    The cut comes only where the example is a tensor with one entry for each row, because the
    encoded rows are later picked and stacked.
    """
    layers = list(_layers_in_turn(module))
    n_frozen = 0
    hidden = example
    with torch.no_grad():
        for index, layer in enumerate(layers):
            if any(parameter.requires_grad for parameter in layer.parameters()):
                break
            hidden = layer(hidden)
            if isinstance(hidden, Tensor) and len(hidden) == len(example):
                n_frozen = index + 1
    return nn.Sequential(*layers[:n_frozen]), nn.Sequential(*layers[n_frozen:])


def _layers_in_turn(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the layers that `module` runs one after another, looking inside plain Sequentials."""
    if type(module).forward is nn.Sequential.forward and not has_hooks(module):
        # `children()` would skip the second use of a layer.
        for child in module._modules.values():
            yield from _layers_in_turn(child)  # type: ignore[arg-type]
    else:
        yield module
