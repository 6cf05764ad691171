"""The fast path for a chain of linear layers and element-wise activations.

`Network` hands its work to `LinearChain` if `is_linear_chain` says that its trainable part is such
a chain, as `skmeta.nn.MLP` is. A linear layer then runs for a whole stack of tasks as one batched
matrix product, with neither `vmap` nor autograd.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_aten = torch.ops.aten


def _elu_backward(layer: nn.ELU, grad_output: Tensor, x: Tensor) -> Tensor:
    # The kernel also serves SELU and CELU, which scale the output or the input. ELU scales neither.
    return _aten.elu_backward(
        grad_output, layer.alpha, scale=1, input_scale=1, is_result=False, self_or_result=x
    )


# Each activation's backward pass, as a function (layer, grad_output, x) -> grad_input. Here x is
# the layer's input, and the two gradients are those of the risk with respect to the layer's output
# and to x. The kernels are those that autograd would call.
_BACKWARD: dict[type, Callable[[Any, Tensor, Tensor], Tensor]] = {
    nn.ELU: _elu_backward,
    nn.ReLU: lambda layer, grad, x: _aten.threshold_backward(grad, x, threshold=0),
    nn.GELU: lambda layer, grad, x: _aten.gelu_backward(grad, x, approximate=layer.approximate),
    nn.SiLU: lambda layer, grad, x: _aten.silu_backward(grad, x),
    nn.Tanh: lambda layer, grad, x: _aten.tanh_backward(grad, x.tanh()),
    nn.Dropout: lambda layer, grad, x: grad,  # modules run in eval mode
    nn.Identity: lambda layer, grad, x: grad,
}

# A function outputs -> (risks, gradient). The risks are (n_tasks,). The outputs, and the gradient
# of each task's risk with respect to them, are (n_tasks, n_outputs, n_rows).
StackLoss = Callable[[Tensor], tuple[Tensor, Tensor]]


def is_linear_chain(chain: nn.Sequential, example: Tensor) -> bool:
    """Whether `LinearChain` computes exactly what `chain` does, on rows like those of `example`."""
    parameters = [parameter for layer in chain for parameter in layer.parameters()]
    has_tied_weights = len(parameters) != len(set(parameters))
    return (
        example.ndim == 2
        and all(map(_is_supported, chain))
        and all(parameter.requires_grad for parameter in parameters)
        and not has_tied_weights
    )


def has_hooks(layer: nn.Module) -> bool:
    """Whether `layer` itself has forward or backward hooks, which run only if it is called."""
    return bool(layer._forward_pre_hooks or layer._forward_hooks) or has_backward_hooks(layer)


def has_backward_hooks(layer: nn.Module) -> bool:
    return bool(layer._backward_pre_hooks or layer._backward_hooks)


def _is_supported(layer: nn.Module) -> bool:
    if has_hooks(layer):  # the fast path would skip them
        return False
    parameter_names = [name for name, _ in layer.named_parameters()]
    if type(layer) is nn.Linear:  # a subclass may compute something else
        # A weight vector is read in this order. `prune.remove`, for one, puts the bias first.
        return parameter_names == ["weight", "bias"]
    # Working in place would overwrite the input that the backward pass needs.
    works_in_place = getattr(layer, "inplace", False)
    return type(layer) in _BACKWARD and not parameter_names and not works_in_place


class _Linear(NamedTuple):
    """One linear layer's weights, for each task of a stack."""

    matrix: Tensor  # (n_tasks, n_out, n_in)
    bias: Tensor  # (n_tasks, n_out, 1)

    def apply(self, hidden: Tensor) -> Tensor:
        return torch.bmm(self.matrix, hidden).add_(self.bias)


class LinearChain:
    """A chain of layers, run for a stack of tasks that each have their own weights.

    In all methods, weights are (n_tasks, n_weights), `X` is (n_tasks, n_rows, n_features), and
    outputs are (n_tasks, n_outputs, n_rows). The hidden activations have the rows last too, so
    that no weight or gradient has to be transposed.

    The chain must pass `is_linear_chain`, be in eval mode, and have at least one linear layer.
    """

    def __init__(self, chain: nn.Sequential) -> None:
        self._layers = list(chain)
        self._parameter_sizes = [parameter.numel() for parameter in chain.parameters()]
        # The number of outputs of each linear layer, by its index in the chain.
        self._widths = {
            index: len(layer.weight)
            for index, layer in enumerate(chain)
            if isinstance(layer, nn.Linear)
        }
        self.n_units = sum(self._widths.values())  # the outputs of all linear layers together

    def _unpack(self, weights: Tensor) -> dict[int, _Linear]:
        """Return views of the weights for each linear layer, by its index in the chain."""
        n_tasks = len(weights)
        parts = iter(weights.split(self._parameter_sizes, dim=1))
        linears = {}
        for index, width in self._widths.items():
            matrix = next(parts).view(n_tasks, width, -1)
            bias = next(parts).view(n_tasks, width, 1)
            linears[index] = _Linear(matrix, bias)
        return linears

    def outputs(self, weights: Tensor, X: Tensor) -> Tensor:
        linears = self._unpack(weights)
        hidden = X.mT
        for index, layer in enumerate(self._layers):
            hidden = linears[index].apply(hidden) if index in linears else layer.forward(hidden)
        return hidden

    def risks_and_gradients(
        self, weights: Tensor, X: Tensor, loss: StackLoss
    ) -> tuple[Tensor, Tensor]:
        """Return each task's risk, and its gradient with respect to the task's weights.

        Backpropagation is written out, because on small tasks autograd's bookkeeping would take
        most of the time.
        """
        linears = self._unpack(weights)
        layer_inputs = []
        hidden = X.mT
        for index, layer in enumerate(self._layers):
            layer_inputs.append(hidden)
            hidden = linears[index].apply(hidden) if index in linears else layer.forward(hidden)
        risks, gradient = loss(hidden)

        # On the way back, `gradient` is with respect to the output of the layer at hand.
        first_linear = min(linears)
        weight_gradients: list[Tensor] = []
        for index in reversed(range(first_linear, len(self._layers))):
            layer = self._layers[index]
            if index not in linears:
                gradient = _BACKWARD[type(layer)](layer, gradient, layer_inputs[index])
                continue
            matrix_gradient = torch.bmm(gradient, layer_inputs[index].mT).flatten(1)
            bias_gradient = gradient.sum(dim=2)
            weight_gradients = [matrix_gradient, bias_gradient, *weight_gradients]
            if index > first_linear:  # nothing needs the gradient with respect to the rows
                gradient = torch.bmm(linears[index].matrix.mT, gradient)
        return risks, torch.cat(weight_gradients, dim=1)

    def sampled_outputs(self, mean: Tensor, variance: Tensor, X: Tensor, noise: Tensor) -> Tensor:
        """Return outputs as if each row had its own draw of independent Gaussian weights.

        This is the local reparameterisation trick. Given its inputs, a linear layer's outputs are
        Gaussian too, so they are drawn in place of the weights. That is exact for a layer that is
        used once. `mean` and `variance` are those of the weights. `noise` is standard normal, of
        shape (n_tasks, n_units, n_rows), or with a first axis of 1 if all tasks share it.
        """
        means = self._unpack(mean)
        variances = self._unpack(variance)
        layer_noises = iter(noise.split(list(self._widths.values()), dim=1))
        hidden = X.mT
        for index, layer in enumerate(self._layers):
            if index in means:
                # W h + b has the mean E[W] h + E[b], and the variance Var[W] h^2 + Var[b].
                std = variances[index].apply(hidden.square()).sqrt_()
                hidden = means[index].apply(hidden).addcmul_(std, next(layer_noises))
            else:
                hidden = layer.forward(hidden)
        return hidden
