"""What meta-training learns for the last-layer learner: shared weights, and the head's prior.

A trainer's optimiser moves the parameters of a `LastLayerHyperPosterior`. Each step reads
`features` and `head` from it, and hands its loss back to `set_gradients`.
"""

import copy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from skmeta._learners.gaussians import WeightPrior, log_density_ratio
from skmeta._learners.last_layer.features import name_of_layer, replace_layer, with_constant
from skmeta._learners.last_layer.head import Head
from skmeta._learners.last_layer.learner import LastLayerLearner
from skmeta._learners.settings import HyperWidths
from skmeta._network.network import Network, as_channels_last, call_with
from skmeta._runtime.device import to_device, to_float64, to_numpy, zeros
from skmeta._runtime.seeds import Stream, derive, seeded_normal

# After `start_from`, the factors' unit is this fraction of the standard deviations.
_NARROW_FACTOR_UNIT = 0.7
# The factors start as noise of this size, since at 0 they would have no gradient.
_INITIAL_FACTOR_STD = 0.1


class HeadUnits(NamedTuple):
    """The scales of the last layer's prior. Each has an entry for each of the layer's inputs."""

    mean: np.ndarray  # how far one unit of the optimiser moves the mean
    std: np.ndarray  # the standard deviations at the start
    factors: np.ndarray  # how far one unit moves a factor
    shared: float = 1.0  # how far one unit moves a shared weight, in its own unit


class Part(NamedTuple):
    """One parameter. Its entries of theta are its values times its stiffness.

    So a stiffness of 10 makes the hyper-prior 10 times narrower for that parameter.
    """

    parameter: Tensor
    stiffness: float | Tensor  # a tensor has an entry for each of the last layer's inputs


class LastLayerHyperPosterior(nn.Module):
    """N(theta, kappa_s² I) over a vector u, against the hyper-prior N(0, kappa_p² I).

    These are the paper's (24) and (23), and `widths` has kappa_s and kappa_p. Here u says how far
    the prior has moved from its start, so all parameters but the factors start at 0.
    Weights are in units of 1 / sqrt(fan-in), where one learning rate suits every layer.
    """

    def __init__(
        self,
        network: Network,
        learner: LastLayerLearner,
        *,
        rank: int,
        widths: HyperWidths,
        units: HeadUnits,
        n_multipliers: int,
    ) -> None:
        """The mean starts at that of the untrained `learner`."""
        super().__init__()
        self.widths = widths
        self._channels_last = learner.channels_last
        device = network.device

        # The shared layers, and where their weights start.
        last_layer = network.module.get_submodule(learner.last_layer)
        name = name_of_layer(network.trainable, last_layer)
        body = replace_layer(_copy_structure(network.trainable), name, nn.Identity())
        self._body = (body,)  # in a tuple, or its weights would count as this module's parameters
        self._initial_weights = {
            name: weight.detach().clone()
            for name, weight in body.named_parameters()
            if weight.requires_grad
        }
        unit_of = dict(zip(network.parameters, to_numpy(network.unit_stds()).tolist(), strict=True))
        self._weight_units = [units.shared * unit_of[name] for name in self._initial_weights]

        # Where the head's prior starts. The mean is (latents, inputs), and the others (inputs,).
        self._initial_mean = to_device(learner.prior.mean, device)
        self._head_unit = to_device(units.mean, device)
        self._initial_std = to_device(units.std, device)
        self._factor_unit = to_device(units.factors, device)

        # The parts of u.
        self.weight_offsets = nn.ParameterList(
            map(torch.zeros_like, self._initial_weights.values())
        )
        self.mean_offset = nn.Parameter(torch.zeros_like(self._initial_mean))
        self.log_stds = nn.Parameter(torch.zeros_like(self._head_unit))
        seed = derive(learner.settings.seed, Stream.FACTORS)
        noise = seeded_normal((rank, len(self._head_unit)), seed, device)
        self.factors = nn.Parameter(_INITIAL_FACTOR_STD * noise)
        self.common_log_std = nn.Parameter(zeros(1, device=device))  # is added to all `log_stds`
        # Free parameters for whatever else a trainer learns. `SymmetricTrainer`, for example, takes
        # its ridge to be an initial value times exp(log_multipliers[0]).
        self.log_multipliers = nn.Parameter(zeros(n_multipliers, device=device))

    def start_from(self, std: Tensor) -> None:
        """Start the head's prior from these standard deviations (inputs,), and narrow factors."""
        self._initial_std = std
        self._factor_unit = _NARROW_FACTOR_UNIT * std

    # The prior at the parameters' current values.

    def shared_weights(self) -> dict[str, Tensor]:
        """The weights of the shared layers, by name."""
        weights = {}
        for (name, initial), offset, unit in zip(
            self._initial_weights.items(), self.weight_offsets, self._weight_units, strict=True
        ):
            weight = initial.add(offset, alpha=unit)
            weights[name] = as_channels_last(weight) if self._channels_last else weight
        return weights

    def features(self, X: Tensor) -> Tensor:
        """Pass rows through the shared layers: (rows, inputs)."""
        [body] = self._body
        return with_constant(call_with(body, self.shared_weights(), X))

    def head(self) -> Head:
        """The prior over the last layer."""
        std = self._initial_std * (self.log_stds + self.common_log_std).exp()
        mean = self._initial_mean.addcmul(self._head_unit, self.mean_offset)
        return Head(WeightPrior(mean, std, self._factor_unit * self.factors))

    def untrained_batch_norms(self) -> list[nn.Module]:
        """The batch norms that have seen no data, and so must learn their statistics in `fit`."""
        [body] = self._body
        return [
            layer
            for layer in body.modules()
            if isinstance(layer, nn.modules.batchnorm._BatchNorm) and not layer.num_batches_tracked
        ]

    # The hyper-KL.

    def _parts(self) -> list[Part]:
        """All parameters, in the order in which they make up theta."""
        return [Part(parameter, stiffness=1.0) for parameter in self.parameters()]

    def trainable_kl(self) -> Tensor:
        """|theta|² / (2 kappa_p²), the part of the hyper-KL that depends on the parameters."""
        theta = [parameter * stiffness for parameter, stiffness in self._parts()]
        return torch.stack(torch._foreach_norm(theta)).square().sum() / (2 * self.widths.prior**2)

    def set_gradients(self, loss: Tensor, kl_coefficient: Tensor) -> None:
        """Set `grad` to that of `loss` plus `kl_coefficient` times the hyper-KL.

        A parameter that does not require a gradient gets None, and the optimiser leaves it alone.
        """
        self.zero_grad()
        parts = [part for part in self._parts() if part.parameter.requires_grad]
        parameters = [part.parameter for part in parts]
        # The gradient of `trainable_kl` is parameter * (stiffness / kappa_p)².
        gradients = [part.parameter * (part.stiffness / self.widths.prior) ** 2 for part in parts]
        torch._foreach_mul_(gradients, kl_coefficient)

        loss_gradients = torch.autograd.grad(loss, parameters, allow_unused=True)
        used = [index for index, gradient in enumerate(loss_gradients) if gradient is not None]
        torch._foreach_add_([gradients[i] for i in used], [loss_gradients[i] for i in used])
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient

    @torch.no_grad()
    def draw(self, seed: int) -> float:
        """Move the parameters to one draw of u, and return what a certificate pays for that draw.

        That is max(0, ln Q(u) - ln P(u)), for the hyper-posterior Q and the hyper-prior P.
        """
        parts = self._parts()
        theta = torch.cat([(part.stiffness * part.parameter).flatten() for part in parts])
        noise = seeded_normal(theta.shape, seed, theta.device)
        # u = theta + kappa_s * noise
        noise_by_part = noise.split([part.parameter.numel() for part in parts])
        for (parameter, stiffness), z in zip(parts, noise_by_part, strict=True):
            parameter.add_(z.view(parameter.shape) / stiffness, alpha=self.widths.posterior)
        return max(0.0, log_density_ratio(to_float64(theta), to_float64(noise), self.widths))


def _copy_structure(module: nn.Module) -> nn.Module:
    """A copy that shares the module's tensors."""
    tensors = (*module.parameters(), *module.buffers())
    return copy.deepcopy(module, memo={id(tensor): tensor for tensor in tensors})
