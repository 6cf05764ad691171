"""The hyper-posterior of the last-layer learner: shared weights, and the prior over the head."""

import copy

import torch
from torch import Tensor, nn

from skmeta._learners.gaussians import WeightPrior, log_density_ratio
from skmeta._learners.last_layer.features import Head, replace_layer, with_constant
from skmeta._learners.last_layer.learner import LastLayerLearner
from skmeta._learners.last_layer.options import HeadOptions
from skmeta._learners.settings import HyperWidths
from skmeta._network.network import Network, as_channels_last, call_with
from skmeta._runtime.device import to_device, to_float64, to_numpy, zeros
from skmeta._runtime.seeds import Stream, derive, seeded_normal

_FIRST_LEVEL = 0.7  # the bias's standard deviation
_NARROW_FACTORS = 0.7
_FIRST_FACTORS = 0.1  # at 0 they would have no gradient


class LastLayerHyperPosterior(nn.Module):
    """N(theta, kappa_s^2 I) over u, against the hyper-prior N(0, kappa_p^2 I).

    u has the offsets of the shared weights and of the last layer's mean from the module's own, the
    log-spreads, the factors, and the logs of whatever settings the link has.
    Weights are in units of 1 / sqrt(fan-in), where one learning rate suits every layer.
    """

    def __init__(
        self,
        network: Network,
        learner: LastLayerLearner,
        rank: int,
        widths: HyperWidths,
        options: HeadOptions,
    ) -> None:
        super().__init__()
        self.widths, self._options, device = widths, options, network.device
        last = network.module.get_submodule(learner.last_layer)
        [name] = [name for name, layer in network.trainable.named_modules() if layer is last]
        units = dict(zip(network.parameters, to_numpy(network.unit_stds()).tolist(), strict=True))
        body = replace_layer(_copy_structure(network.trainable), name, nn.Identity())
        self._body = (body,)  # in a tuple, or its weights would count as hyper-parameters
        self._centres = {
            k: p.detach().clone() for k, p in body.named_parameters() if p.requires_grad
        }
        self._laid_out = as_channels_last if learner.channels_last else lambda weight: weight
        self._units = [units[k] for k in self._centres]
        self._mean = to_device(learner.prior.mean, device)
        self._unit = to_device(learner.prior.std, device)
        self._first = options.first_std * self._unit
        self._first[-1] = max(options.first_std, _FIRST_LEVEL) * self._unit[-1]
        self._factor_unit = options.first_std / _FIRST_LEVEL * self._unit
        self.offsets = nn.ParameterList(map(torch.zeros_like, self._centres.values()))
        self.mean = nn.Parameter(torch.zeros_like(self._mean))
        self.spreads = nn.Parameter(torch.zeros_like(self._unit))
        seed = derive(learner.settings.seed, Stream.FACTORS)
        self.factors = nn.Parameter(
            _FIRST_FACTORS * seeded_normal((rank, len(self._unit)), seed, device)
        )
        self.overall_spread = nn.Parameter(zeros(1, device=device))
        self.link_settings = nn.Parameter(zeros(4, device=device))

    def start_from(self, std: Tensor) -> None:
        """Take these standard deviations for the last layer's weights, and narrow factors."""
        self._first, self._factor_unit = std, _NARROW_FACTORS * std

    def shared_weights(self) -> dict[str, Tensor]:
        parts = zip(self._centres.items(), self.offsets, self._units, strict=True)
        return {
            k: self._laid_out(centre.add(offset, alpha=unit)) for (k, centre), offset, unit in parts
        }

    def fresh_batch_norms(self) -> list[nn.Module]:
        """Those that have seen no data. With no statistics to freeze, they learn them in `fit`."""
        layers = self._body[0].modules()
        norms = (each for each in layers if isinstance(each, nn.modules.batchnorm._BatchNorm))
        return [norm for norm in norms if not norm.num_batches_tracked]

    def features(self, X: Tensor) -> Tensor:
        return with_constant(call_with(self._body[0], self.shared_weights(), X))

    def head(self) -> Head:
        std = self._first * (self.spreads + self.overall_spread).exp()
        mean = self._mean.addcmul(self._unit, self.mean, value=self._options.mean_pace)
        return Head(WeightPrior(mean, std, self._factor_unit * self.factors))

    def _theta(self) -> Tensor:
        return torch.cat([(unit * part).flatten() for part, unit in self._parts()])

    def _parts(self) -> list[tuple[Tensor, float]]:
        return [
            *((part, 1.0) for part in (self.mean, self.overall_spread, self.link_settings)),
            *((part, self._options.covariance_stiffness) for part in (self.spreads, self.factors)),
            *((part, self._options.shared_stiffness) for part in self.offsets),
        ]

    def trainable_kl(self) -> Tensor:
        parts, units = zip(*self._parts(), strict=True)
        lengths = torch.stack(torch._foreach_norm(torch._foreach_mul(parts, units)))
        return lengths.square().sum() / (2 * self.widths.prior**2)

    def set_gradients(self, outputs: list[Tensor], slopes: list[Tensor], price: Tensor) -> None:
        """Those of a loss with these `slopes` in the `outputs`, plus `price` times the KL."""
        parts, units = zip(*self._parts(), strict=True)
        totals = torch._foreach_mul(parts, [(unit / self.widths.prior) ** 2 for unit in units])
        torch._foreach_mul_(totals, price)
        found = torch.autograd.grad(outputs, parts, slopes, allow_unused=True)
        used = [i for i, each in enumerate(found) if each is not None]
        torch._foreach_add_([totals[i] for i in used], [found[i] for i in used])
        for part, total in zip(parts, totals, strict=True):
            part.grad = total

    @torch.no_grad()
    def draw(self, seed: int) -> float:
        """Move to one draw of u, and return its price, max(0, ln Q(u) - ln P(u))."""
        theta = self._theta()
        noise = seeded_normal(theta.shape, seed, theta.device)
        parts = self._parts()
        for (part, unit), z in zip(parts, noise.split([p.numel() for p, _ in parts]), strict=True):
            part.add_(z.view(part.shape), alpha=self.widths.posterior / unit)
        return max(0.0, log_density_ratio(to_float64(theta), to_float64(noise), self.widths))


def _copy_structure(module: nn.Module) -> nn.Module:
    """A copy that shares the module's tensors."""
    return copy.deepcopy(module, {id(t): t for t in (*module.parameters(), *module.buffers())})
