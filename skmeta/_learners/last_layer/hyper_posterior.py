"""What meta-training learns for the last-layer learner: shared weights, and the head's prior.

A trainer's optimiser moves the parameters of a `LastLayerHyperPosterior`. Each step reads
`features` and `head` from it, and hands its loss back to `set_gradients`.
"""

import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from skmeta._learners.gaussians import WeightPrior, log_density_ratio
from skmeta._learners.last_layer.features import name_of_layer, replace_layer, with_constant
from skmeta._learners.last_layer.head import Head
from skmeta._learners.last_layer.learner import LastLayerLearner
from skmeta._learners.settings import HyperWidths
from skmeta._network.network import Network, as_channels_last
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
        device = network.device

        # The shared layers, and where their weights start.
        last_layer = network.module.get_submodule(learner.last_layer)
        name = name_of_layer(network.trainable, last_layer)
        body = replace_layer(_with_own_weights(network.trainable), name, nn.Identity())
        self._body = (body,)  # in a tuple, or its weights would count as this module's parameters
        # They are worked out from u whenever it may have changed; see `shared_weights`.
        self._weights: dict[str, Tensor] = {
            name: weight for name, weight in body.named_parameters() if weight.requires_grad
        }
        if learner.channels_last:
            for weight in self._weights.values():
                weight.data = as_channels_last(weight.data)
        self._initial_weights = [weight.detach().clone() for weight in self._weights.values()]
        unit_of = dict(zip(network.parameters, to_numpy(network.unit_stds()).tolist(), strict=True))
        self._weight_units = [units.shared * unit_of[name] for name in self._weights]

        # Where the head's prior starts. The mean is (latents, inputs), and the others (inputs,).
        self._initial_mean = to_device(learner.prior.mean, device)
        self._head_unit = to_device(units.mean, device)
        self._initial_std = to_device(units.std, device)
        self._factor_unit = to_device(units.factors, device)

        # The parts of u.
        self.weight_offsets = nn.ParameterList(
            torch.zeros_like(weight, memory_format=torch.contiguous_format)
            for weight in self._initial_weights
        )
        self._offsets = list(self.weight_offsets)  # a plain list is much quicker to read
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
        """Bring the weights of the shared layers up to date, and return them by name."""
        if self._weights:
            # Through `data`, as an earlier call's results may still be waiting for their gradients.
            weights = [weight.data for weight in self._weights.values()]
            torch._foreach_copy_(weights, [offset.data for offset in self._offsets])
            torch._foreach_mul_(weights, self._weight_units)
            torch._foreach_add_(weights, self._initial_weights)
        return self._weights

    def features(self, X: Tensor) -> Tensor:
        """Pass rows through the shared layers: (rows, inputs)."""
        for weight, offset in zip(self.shared_weights().values(), self._offsets, strict=True):
            weight.requires_grad_(offset.requires_grad)
        [body] = self._body
        return with_constant(body(X))

    def head(self) -> Head:
        """The prior over the last layer."""
        std = self._initial_std * (self.log_stds + self.common_log_std).exp()
        return Head(WeightPrior(self.mean(), std, self._factor_unit * self.factors))

    def mean(self) -> Tensor:
        """The mean of that prior: (latents, inputs)."""
        return self._initial_mean.addcmul(self._head_unit, self.mean_offset)

    def shared_parameters(self) -> list[Tensor]:
        """The parameters of `features` and of `mean`."""
        return [*self._offsets, self.mean_offset]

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

    def set_gradients(
        self, loss: Tensor, kl_coefficient: Tensor, among: list[Tensor] | None = None
    ) -> None:
        """Set `grad` to that of `loss` plus `kl_coefficient` times the hyper-KL.

        A parameter that does not require a gradient, or is not `among` those named, gets None. The
        optimiser then leaves it alone.
        """
        moving = []
        for parameter, precision in self._precisions:
            parameter.grad = None
            if parameter.requires_grad and (among is None or any(parameter is p for p in among)):
                moving.append((parameter, precision))
        parameters, precisions = map(list, zip(*moving, strict=True))
        gradients = torch._foreach_mul([parameter.data for parameter in parameters], precisions)
        torch._foreach_mul_(gradients, kl_coefficient)

        # The loss depends on a shared weight's offset through the weight, by the weight's unit.
        through = dict(
            zip(
                self._offsets,
                zip(self._weights.values(), self._weight_units, strict=True),
                strict=True,
            )
        )
        inputs, units = zip(*(through.get(part, (part, 1)) for part in parameters), strict=True)
        of_loss = torch.autograd.grad(loss, inputs, allow_unused=True)
        for parameter, gradient, term, unit in zip(
            parameters, gradients, of_loss, units, strict=True
        ):
            parameter.grad = gradient if term is None else gradient.add_(term, alpha=unit)

    @cached_property
    def _precisions(self) -> list[tuple[Tensor, Tensor]]:
        """Each parameter with (stiffness / kappa_p)², which gives the gradient of its KL."""
        return [
            (parameter, torch.ones_like(parameter.data) * (stiffness / self.widths.prior) ** 2)
            for parameter, stiffness in self._parts()
        ]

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


def _with_own_weights(module: nn.Module) -> nn.Module:
    """A copy that shares the module's tensors, but for the weights that train."""
    frozen = (weight for weight in module.parameters() if not weight.requires_grad)
    return copy.deepcopy(
        module, memo={id(shared): shared for shared in (*frozen, *module.buffers())}
    )
