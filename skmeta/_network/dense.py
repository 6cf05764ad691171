"""The fast path for a chain of linear layers and element-wise activations."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

_aten = torch.ops.aten

# Each activation's backward pass, from the layer, the gradient after it, and its input.
_BACKWARD: dict[type, Callable[[Any, Tensor, Tensor], Tensor]] = {
    nn.ELU: lambda layer, slope, x: _aten.elu_backward(slope, layer.alpha, 1, 1, False, x),
    nn.ReLU: lambda layer, slope, x: _aten.threshold_backward(slope, x, 0),
    nn.GELU: lambda layer, slope, x: _aten.gelu_backward(slope, x, approximate=layer.approximate),
    nn.SiLU: lambda layer, slope, x: _aten.silu_backward(slope, x),
    nn.Tanh: lambda layer, slope, x: _aten.tanh_backward(slope, x.tanh()),
    nn.Dropout: lambda layer, slope, x: slope,  # modules run in eval mode
    nn.Identity: lambda layer, slope, x: slope,
}

# From outputs to each task's risk, and its gradient in those outputs.
StackLoss = Callable[[Tensor], tuple[Tensor, Tensor]]


def is_dense(chain: nn.Sequential, example: Tensor) -> bool:
    """Whether `chain` is such a one on flat rows, with every weight trainable and used once."""
    used = [p for layer in chain for p in layer.parameters()]
    return (
        example.ndim == 2
        and all(type(layer) in (nn.Linear, *_BACKWARD) for layer in chain)
        and not any(layer._forward_hooks or layer._forward_pre_hooks for layer in chain)
        and not any(getattr(layer, "inplace", False) for layer in chain)
        and all(layer.bias is not None for layer in chain if isinstance(layer, nn.Linear))
        and all(p.requires_grad for p in used)
        and len(used) == len(set(used))
    )


class DenseLayers:
    """Activations are (tasks, units, rows), so that no weight or gradient is transposed."""

    def __init__(self, chain: nn.Sequential) -> None:
        self._layers = list(chain)
        self._shapes = [p.shape for p in chain.parameters()]
        self._counts = [shape.numel() for shape in self._shapes]
        self.n_units = sum(self._counts[1::2])

    def _unpack(self, weights: Tensor) -> list[Tensor]:
        """Each layer's matrix (tasks, out, in) and bias (tasks, out, 1), in turn."""
        parts = zip(weights.split(self._counts, 1), self._shapes, strict=True)
        return [part.view(len(weights), shape[0], -1) for part, shape in parts]

    def _run(self, X: Tensor, linear: Callable[[Tensor], Tensor]) -> Tensor:
        hidden = X.mT
        for layer in self._layers:
            hidden = linear(hidden) if isinstance(layer, nn.Linear) else layer.forward(hidden)
        return hidden

    @staticmethod
    def _affine(parts: Iterator[Tensor], hidden: Tensor) -> Tensor:
        return torch.bmm(next(parts), hidden).add_(next(parts))

    def outputs(self, weights: Tensor, X: Tensor) -> Tensor:
        parts = iter(self._unpack(weights))
        return self._run(X, lambda hidden: self._affine(parts, hidden))

    def risks_and_gradients(
        self, weights: Tensor, X: Tensor, loss: StackLoss
    ) -> tuple[Tensor, Tensor]:
        """Backpropagation written out: on small tasks, autograd's upkeep would be most of it."""
        parts, hidden, inputs = self._unpack(weights), X.mT, []
        forward = iter(parts)
        for layer in self._layers:
            inputs.append(hidden)
            is_linear = isinstance(layer, nn.Linear)
            hidden = self._affine(forward, hidden) if is_linear else layer.forward(hidden)
        risks, slope = loss(hidden)

        matrices, gradients = parts[::2], []
        for layer, hidden in zip(self._layers[::-1], inputs[::-1], strict=True):
            if not isinstance(layer, nn.Linear):
                slope = _BACKWARD[type(layer)](layer, slope, hidden)
                continue
            gradients += [slope.sum(2), torch.bmm(slope, hidden.mT).flatten(1)]
            matrix = matrices.pop()
            if not matrices:
                break
            slope = torch.bmm(matrix.mT, slope)
        return risks, torch.cat(gradients[::-1], 1)

    def sampled_outputs(self, mean: Tensor, variance: Tensor, X: Tensor, noise: Tensor) -> Tensor:
        """Outputs as if each row had its own draw of the weights.

        For a linear layer that is used once, drawing its outputs has exactly that
        distribution. `noise` is standard normal, (tasks or 1, n_units, rows).
        """
        means, variances = iter(self._unpack(mean)), iter(self._unpack(variance))
        noises = iter(noise.split(self._counts[1::2], 1))

        def linear(hidden: Tensor) -> Tensor:
            std = self._affine(variances, hidden.square()).sqrt_()
            return self._affine(means, hidden).addcmul_(std, next(noises))

        return self._run(X, linear)
