"""Meta-training for the last-layer learner: gradients through each task's closed-form posterior."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import cross_entropy, one_hot

from skmeta._learners.all_layers.descent import diverged
from skmeta._learners.base import BaseLearner
from skmeta._learners.gaussians import Prior, StoredPrior
from skmeta._learners.kl_price import Tangent, meta_tangent, price_of_a_nat
from skmeta._learners.last_layer.features import Head, find_last_layer, replace_layer, with_constant
from skmeta._learners.last_layer.learner import LastLayerLearner
from skmeta._learners.last_layer.links import Link, Logistic, OneHot, Softmax
from skmeta._learners.last_layer.newton import Problem, find_mode, variances
from skmeta._learners.predictors import Shrinkage
from skmeta._meta.hyper_posterior import log_density_ratio
from skmeta._meta.no_rows import fit_shrinkage
from skmeta._meta.settings import HyperWidths, TrainSettings
from skmeta._meta.sizing import JobSize, LastLayerJobSize
from skmeta._meta.trainer import Trainer, in_rounds
from skmeta._network.blueprint import Blueprint
from skmeta._network.network import Network, as_channels_last
from skmeta._network.rows import TaskRows
from skmeta._runtime.device import to_device, to_float64, to_numpy, zeros
from skmeta._runtime.hashing import hash_rows
from skmeta._runtime.seeds import Stream, derive, generator, normal
from skmeta.bounds._base import Terms
from skmeta.nn import SkipMLP

_DEAREST_NAT = 1.1
_FIRST_SPREAD, _FIRST_FACTORS = 0.7, 0.1
_FIRST_RIDGE, _FIRST_SCALE = 0.1, 10.0
_CROWDED = 70  # weights per distinct row at which `_restraint` is 1
_STEPS_PER_ROUND = 10
_TINY = 1e-12


class LastLayerHyperPosterior(nn.Module):
    """N(theta, kappa_s^2 I) over u, against the hyper-prior N(0, kappa_p^2 I).

    u has the offsets of the shared weights and of the last layer's mean from the module's own, the
    log-spreads, the factors, and for a task's own classes the logs of the ridge and of the logits'
    scale. Weights are in units of 1 / sqrt(fan-in), where one learning rate suits every layer.
    """

    def __init__(
        self, network: Network, learner: LastLayerLearner, rank: int, widths: HyperWidths
    ) -> None:
        super().__init__()
        self.widths, device = widths, network.device
        last = network.module.get_submodule(learner.last_layer)
        [name] = [name for name, layer in network.head.named_modules() if layer is last]
        units = dict(
            zip(network.parameters, to_numpy(network.unit_spreads()).tolist(), strict=True)
        )
        body = replace_layer(copy_structure(network.head), name, nn.Identity())
        self._body = (body,)  # in a tuple, or its weights would count as hyper-parameters
        self._centres = {
            k: p.detach().clone() for k, p in body.named_parameters() if p.requires_grad
        }
        if learner.channels_last:
            self._centres = {k: as_channels_last(p) for k, p in self._centres.items()}
        self._units = [units[k] for k in self._centres]
        self._mean = to_device(learner.prior.mean, device)
        self._unit = to_device(learner.prior.std, device)
        self.offsets = nn.ParameterList(map(torch.zeros_like, self._centres.values()))
        self.mean = nn.Parameter(torch.zeros_like(self._mean))
        self.spreads = nn.Parameter(torch.zeros_like(self._unit))
        seed = derive(learner.settings.seed, Stream.FACTORS)
        self.factors = nn.Parameter(
            _FIRST_FACTORS * normal((rank, len(self._unit)), generator(seed, device), device)
        )
        self.overall = nn.Parameter(zeros(3, device=device))

    def shared_weights(self) -> dict[str, Tensor]:
        parts = zip(self._centres.items(), self.offsets, self._units, strict=True)
        return {name: centre.add(offset, alpha=unit) for (name, centre), offset, unit in parts}

    def features(self, X: Tensor) -> Tensor:
        return with_constant(functional_call(self._body[0], self.shared_weights(), (X,)))

    def head(self) -> Head:
        std = _FIRST_SPREAD * self._unit * (self.spreads + self.overall[0]).exp()
        return Head(Prior(self._mean + self._unit * self.mean, std, self._unit * self.factors))

    def ridge_and_scale(self) -> tuple[Tensor, Tensor]:
        return _FIRST_RIDGE * self.overall[1].exp(), _FIRST_SCALE * self.overall[2].exp()

    def _theta(self) -> Tensor:
        return nn.utils.parameters_to_vector(p.contiguous() for p in self.parameters())

    def trainable_kl(self) -> Tensor:
        return self._theta().square().sum() / (2 * self.widths.prior**2)

    @torch.no_grad()
    def draw(self, seed: int) -> float:
        """Move to one draw of u, and return its price, max(0, ln Q(u) - ln P(u))."""
        theta = self._theta()
        noise = normal(theta.shape, generator(seed, theta.device), theta.device)
        drawn = theta + self.widths.posterior * noise
        nn.utils.vector_to_parameters(drawn, self.parameters())
        return max(0.0, log_density_ratio(to_float64(theta), to_float64(noise), self.widths))


def copy_structure(module: nn.Module) -> nn.Module:
    """A copy that shares the module's tensors."""
    return copy.deepcopy(module, {id(t): t for t in (*module.parameters(), *module.buffers())})


def _untrained(start: BaseLearner, network: Network, usual_size: int) -> LastLayerLearner:
    """A learner whose head has the mean of the module's last layer, and spreads of one unit."""
    name = find_last_layer(
        network.module, zeros(2, *start.network.row_shape, device=network.device)
    )
    if name is None:
        raise ValueError(
            'adapt_layers="last" needs a module that ends in a trainable torch.nn.Linear, which '
            'it uses once and whose output it returns as it is. Use adapt_layers="all".'
        )
    last: Any = network.module.get_submodule(name)
    link: Link
    weight, has_bias = to_numpy(last.weight), last.bias is not None
    mean = np.column_stack([weight, to_numpy(last.bias) if has_bias else 0 * weight[:, 0]])
    # The constant feature has the size of a whole layer's output, unless there is no bias to learn.
    unit = np.append(
        np.full(weight.shape[1], weight.shape[1] ** -0.5), has_bias and last.bias.requires_grad
    )
    if not start.targets.are_shared:
        link, mean = OneHot(_FIRST_SCALE), mean[:0]
    elif len(mean) == 2:
        link, mean = Logistic(), mean[1:] - mean[:1]
    else:
        link = Softmax()
    prior = StoredPrior(mean, unit.astype(np.float32), mean[:0])
    return LastLayerLearner(
        start.network,
        start.targets,
        start.likelihood,
        prior,
        start.settings,
        weights=start.prior.mean,
        last_layer=name,
        link=link,
        usual_size=usual_size,
        channels_last=network.can_use_channels_last,
    )


def _restraint(learner: LastLayerLearner, network: Network, rows: TaskRows) -> float:
    """An extra price on the hyper-KL, which keeps the default network near the raw features.

    Episodes reuse one pool, so their number overstates the evidence, and a network with far more
    weights than the pool has rows would learn the training classes by heart.
    """
    if learner.targets.are_shared or not isinstance(network.module, SkipMLP):
        return 0.0
    n_distinct = len(np.unique(hash_rows(to_numpy(rows.X))))
    return (network.n_weights / n_distinct / _CROWDED) ** 2


class LastLayerTrainer(Trainer):
    """Each step solves a fresh minibatch of tasks, so no posterior is kept between steps."""

    hyper: LastLayerHyperPosterior
    wants_skip_connection = True
    job_size = LastLayerJobSize

    def __init__(
        self,
        start: BaseLearner,
        network: Network,
        rows: TaskRows,
        settings: TrainSettings,
        size: JobSize,
        cuda_graph: bool,
    ) -> None:
        learner = _untrained(
            start, network, int(np.median(np.minimum(rows.sizes, size.rows_per_task)))
        )
        self._shrinkage: Shrinkage | None = None
        self.hyper = LastLayerHyperPosterior(network, learner, size.rank, settings.widths)
        super().__init__(rows, settings, size, in_rounds(size.n_steps, _STEPS_PER_ROUND))
        self.network, self._learner = network, learner
        self.optimizer = torch.optim.Adam(
            self.hyper.parameters(),
            settings.learning_rate,
            betas=(0.9, 0.99),
            fused=network.device.type != "meta",
        )
        seed = derive(learner.settings.seed, Stream.META_TRAINING)
        self._rng, self._noise = np.random.default_rng(seed), generator(seed, network.device)
        self._chance_risk = learner.likelihood.chance_risk
        self._pool = self._queue = np.arange(len(rows))
        # Batch norm that has never seen data has no statistics to freeze, so it learns them here.
        self.fresh_norms = [
            layer
            for layer in self.hyper._body[0].modules()
            if isinstance(layer, nn.modules.batchnorm._BatchNorm) and not layer.num_batches_tracked
        ]
        self._restraint = _restraint(learner, network, rows)
        self._sizes = np.full(size.tasks_per_step, learner.usual_size)
        self._risks = torch.full((len(self._sizes),), self._chance_risk, dtype=torch.float64)
        self._kls = torch.ones_like(self._risks)
        if settings.kl_weight is None:
            # It comes from the bound and the sizes alone, so it adds nothing to the hyper-KL.
            price = self._price(self._tangent()[0]) / price_of_a_nat(
                learner.settings.bound, learner.usual_size, learner.settings.delta
            )
            self._learner = replace(learner, settings=replace(learner.settings, kl_weight=price))

    def train_on(self, pool: np.ndarray) -> None:
        self._pool, self._queue = pool, pool[:0]

    def _price(self, tangent: Tangent) -> float:
        return float(tangent.prices.numpy() @ self._sizes / len(self._sizes))

    def _tangent(self) -> tuple[Tangent, float]:
        hyper_kl, settings = (
            self.hyper.trainable_kl().detach().cpu().double(),
            self._learner.settings,
        )
        if not (hyper_kl + self._risks.sum() + self._kls.sum()).isfinite():
            raise diverged()
        sizes = torch.tensor(self._sizes, dtype=torch.float64)
        terms = Terms(
            self._risks,
            self._kls,
            sizes,
            hyper_kl,
            sizes.new_tensor(len(self._pool)),
            settings.delta,
        )
        return meta_tangent(
            settings.bound, terms, self.settings.kl_weight, _DEAREST_NAT
        ), hyper_kl.item()

    def _take_steps(self, n_steps: int, pace: float) -> tuple[Tangent, float]:
        tangent, _ = self._tangent()
        price, hyper_price = self._price(tangent), tangent.hyper_price + self._restraint
        for layer in self.fresh_norms:
            layer.train()
        for _ in range(n_steps):
            with torch.enable_grad():
                features, y, weights, sizes = self._minibatch()
                if not self._learner.targets.are_shared:
                    risks, kls = self._left_out_terms(features, y, weights)
                    loss = risks.mean()
                else:
                    risks, kls = self._terms(features, y, weights, sizes)
                    loss = (risks + price * kls / sizes).mean()
                self.optimizer.zero_grad()
                (loss + hyper_price * self.hyper.trainable_kl()).backward()
            self.after_gradients()
            self.optimizer.step()
        for layer in self.fresh_norms:
            layer.eval()
        self._risks, self._kls = torch.stack([risks, kls]).detach().cpu().double()
        return self._tangent()

    def _minibatch(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Features (tasks, rows, inputs), targets, the rows' weights, and the tasks' sizes."""
        count, rows = min(self.size.tasks_per_step, len(self._pool)), self.rows
        if len(self._queue) < count:
            self._queue = self._rng.permutation(self._pool)
        tasks, self._queue = self._queue[:count], self._queue[count:]
        self._sizes = np.minimum(rows.sizes[tasks], self.size.rows_per_task)
        columns = np.arange(self._sizes.max())
        shifted = self._rng.integers(rows.sizes[tasks])[:, None] + columns
        places = to_device(
            rows.starts[tasks, None] + shifted % rows.sizes[tasks, None], rows.y.device
        )
        weights = to_device((columns < self._sizes[:, None]).astype(np.float32), places.device)
        sizes = weights.sum(1)
        features = self.hyper.features(rows.X[places.flatten()]).unflatten(0, places.shape)
        return (
            features,
            rows.y[places],
            weights if rows.weights is None else weights * rows.weights[places],
            sizes,
        )

    def _terms(
        self, features: Tensor, y: Tensor, weights: Tensor, sizes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each task's Gibbs risk and KL, with gradients through the last Newton step."""
        head, link = self.hyper.head(), self._learner.link
        coordinates, offsets = head.coordinates(features), head.offsets(features, 0)
        problem = Problem(link, coordinates, offsets, y, weights / self._learner.price)
        with torch.no_grad():
            shift = find_mode(replace(problem), link.newton_steps[0], may_stop=False)[0]
        latents, gradient, precision = problem.linearise(shift)
        shift = problem.step(shift, latents, gradient, -precision.solve(gradient))
        spreads = variances(coordinates, precision.root, float(precision.is_by_rows))
        noise = normal(latents.shape, self._noise, latents.device)
        losses = link.expected_losses(problem.latents(shift), spreads, y, noise)
        return (losses * weights).sum(1) / sizes, precision.kls(shift)

    def _left_out_terms(
        self, features: Tensor, y: Tensor, weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The loss on each row of the ridge regression on the task's other rows, and its KL."""
        ridge, scale = self.hyper.ridge_and_scale()
        counted = weights > 0
        coordinates = self.hyper.head().coordinates(features) * counted[..., None]
        labels = one_hot(y, int(self.rows.encoded.max()) + 1) * counted[..., None]
        gram = coordinates @ coordinates.mT
        inverse = torch.linalg.inv_ex(
            gram + torch.diag_embed(ridge / weights.where(counted, 1))
        ).inverse
        duals = inverse @ labels.float()
        logits = scale * (labels - duals / inverse.diagonal(dim1=1, dim2=2)[..., None])
        # A row is only judged among the classes that the other rows hold.
        available = labels.sum(1, keepdim=True) > labels
        judged = weights * available.gather(2, y[..., None])[..., 0]
        losses = cross_entropy(logits.masked_fill(~available, -1e4).mT, y, reduction="none")
        kls = (duals * (gram @ duals)).sum((1, 2)) / 2
        return (losses * judged).sum(1) / judged.sum(1).clamp(min=_TINY), kls

    def validate(self, tasks: np.ndarray) -> None:
        self._shrinkage = self._shrink(tasks)

    def _shrink(self, judges: np.ndarray | slice) -> Shrinkage:
        learner = replace(self._learner, prior=self.hyper.head().prior.stored())
        unadapted = learner.unadapted_gibbs.on(self.network, learner.prior)

        def outputs(tasks: np.ndarray, X: Tensor) -> Tensor:
            return unadapted.outputs(tasks, self.hyper.features(X[0])[None])

        return fit_shrinkage(
            outputs, self.network, self._learner.likelihood, self.rows, self.rows[judges]
        )

    def finish(self, draw_seed: int | None) -> tuple[LastLayerLearner, float | None]:
        hyper_kl = None if draw_seed is None else self.hyper.draw(draw_seed)
        if self._learner.targets.are_shared and self._shrinkage is None:
            self._shrinkage = self._shrink(slice(None))
        return replace(self._current_learner(), shrinkage=self._shrinkage), hyper_kl

    @property
    def unpaid(self) -> str | None:
        return (
            "batch norm took its statistics from the tasks that would certify"
            if self.fresh_norms
            else None
        )

    def _current_learner(self) -> LastLayerLearner:
        """The base learner at the hyper-posterior's current centre."""
        learner, prior, module = self._learner, self.hyper.head().prior, self.network.module
        for name, weight in self.hyper.shared_weights().items():
            self.network.parameters[name].copy_(weight)
        last: Any = module.get_submodule(learner.last_layer)
        if len(prior.mean):
            rows = learner.link.outputs(prior.mean)
        else:
            rows, (ridge, scale) = (
                last.weight.new_zeros(1, len(prior.std)),
                self.hyper.ridge_and_scale(),
            )
            price_scale = learner.price_scale * ridge.item() / learner.price
            learner = replace(learner, link=OneHot(scale.item()), price_scale=price_scale)
        last.weight.copy_(rows[:, :-1])
        if last.bias is not None and last.bias.requires_grad:
            last.bias.copy_(rows[:, -1])
        stored = (
            replace(learner.network, blueprint=Blueprint.of(module))
            if self.fresh_norms
            else learner.network
        )
        return replace(
            learner,
            network=stored,
            prior=prior.stored(),
            weights=to_numpy(self.network.own_weights()),
        )
