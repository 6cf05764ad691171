"""Cutting a module before its last linear layer, and seeing those features as the prior does."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from skmeta._learners.gaussians import WeightPrior
from skmeta._network.blueprint import move
from skmeta.nn import Adapter

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)


def find_last_layer(module: nn.Module, example: Tensor) -> str | None:
    """The name of the trainable linear layer whose output, as it is, the module returns."""
    calls: list[tuple[str, Tensor, Tensor]] = []
    hooks = [
        layer.register_forward_hook(
            lambda _, __, out, name=name: calls.append((name, out, out.clone()))
        )
        for name, layer in module.named_modules()
        if type(layer) is nn.Linear
    ]
    with torch.no_grad():
        output = module(example)
    for hook in hooks:
        hook.remove()
    if not calls or calls[-1][1] is not output or not torch.equal(calls[-1][2], output):
        return None
    name, weight = calls[-1][0], module.get_submodule(calls[-1][0]).weight
    uses = [each for _, each in module.named_parameters(remove_duplicate=False) if each is weight]
    is_alone = len(uses) == [call[0] for call in calls].count(name) == 1
    return name if is_alone and weight.requires_grad else None


def replace_layer(module: nn.Module, name: str, layer: nn.Module) -> nn.Module:
    if not name:
        return layer
    module.set_submodule(name, layer)
    return module


def with_constant(features: Tensor) -> Tensor:
    return nn.functional.pad(features, (0, 1), value=1.0)


class Shared(nn.Module):
    """The frozen layers before the last. They give its inputs, and a 1 for its bias."""

    def __init__(self, body: nn.Module, device: torch.device) -> None:
        super().__init__()
        # float64 keeps rounding from tying a row's answer to its batch. But it slows convolutions
        # and GPUs, and users' own layers may make float32 tensors.
        is_plain = all(
            type(layer).__module__.startswith(("torch.nn.", "skmeta.nn"))
            and not isinstance(layer, Adapter)
            and not isinstance(layer, _CONVOLUTIONS)
            for layer in body.modules()
        )
        self.dtype = torch.float64 if is_plain and device.type == "cpu" else torch.float32
        self.body = move(body.requires_grad_(False), torch.device("cpu"), self.dtype)

    def forward(self, X: Tensor) -> Tensor:
        return with_constant(self.body(X.to(self.dtype)))


@dataclass(frozen=True)
class Head:
    """The prior over one latent's weights. `mean` has a row for each latent.

    With no rows, it is blind to what the classes are called. Its mean is then 0, and each
    row's coordinates are scaled to length 1.
    """

    prior: WeightPrior

    @property
    def is_symmetric(self) -> bool:
        return not len(self.prior.mean)

    def coordinates(self, features: Tensor) -> Tensor:
        """Features (..., inputs) in which the prior is standard normal: (..., inputs + rank)."""
        scaled = torch.cat([features * self.prior.std, features @ self.prior.factors.T], -1)
        return nn.functional.normalize(scaled, dim=-1) if self.is_symmetric else scaled

    def offsets(self, features: Tensor, n_latents: int) -> Tensor:
        """The prior's mean latents: (tasks, latents, rows)."""
        if self.is_symmetric:
            return features.new_zeros(len(features), n_latents, features.shape[1])
        return self.prior.mean @ features.mT
