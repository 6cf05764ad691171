"""Meta-training for the last-layer learner: gradients through each task's closed-form posterior."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from skmeta._families.likelihoods import Shrinkage
from skmeta._families.links import Link, Logistic, Softmax
from skmeta._learners.base import BaseLearner, diverged
from skmeta._learners.gaussians import StoredPrior
from skmeta._learners.kl_price import Tangent, in_rounds, meta_tangent, price_of_a_nat
from skmeta._learners.last_layer.features import find_last_layer
from skmeta._learners.last_layer.hyper_posterior import Firmness, LastLayerHyperPosterior
from skmeta._learners.last_layer.learner import LastLayerLearner
from skmeta._learners.last_layer.newton import Problem, find_mode, variances
from skmeta._learners.no_rows import fit_shrinkage
from skmeta._learners.rows import TaskRows
from skmeta._learners.settings import TrainSettings
from skmeta._learners.sizing import JobSize, LastLayerJobSize
from skmeta._learners.trainer import Trainer
from skmeta._network.blueprint import Blueprint
from skmeta._network.network import Network
from skmeta._runtime.device import to_device, to_numpy, zeros
from skmeta._runtime.seeds import Stream, derive, generator, normal
from skmeta.bounds._base import Terms

_DEAREST_NAT = 1.1
_STEPS_PER_ROUND = 10


class NoLastLayer(ValueError):
    pass


class LastLayerTrainer(Trainer):
    """Each step solves a fresh minibatch of tasks, so no posterior is kept between steps."""

    hyper: LastLayerHyperPosterior
    shares_layers = True
    job_size = LastLayerJobSize
    firmness = Firmness()

    def __init__(
        self,
        start: BaseLearner,
        network: Network,
        rows: TaskRows,
        settings: TrainSettings,
        size: JobSize,
        cuda_graph: bool,
    ) -> None:
        usual_size = int(np.median(np.minimum(rows.sizes, size.rows_per_task)))
        learner = self._untrained(start, network, usual_size)
        self._shrinkage: Shrinkage | None = None
        self.hyper = LastLayerHyperPosterior(
            network, learner, size.rank, settings.widths, self.firmness
        )
        super().__init__(
            network,
            learner.likelihood,
            rows,
            settings,
            size,
            in_rounds(size.n_steps, _STEPS_PER_ROUND),
        )
        self._learner = learner
        self.optimizer = torch.optim.Adam(
            self.hyper.parameters(),
            settings.learning_rate,
            betas=(0.9, 0.99),
            fused=network.device.type != "meta",
        )
        seed = derive(learner.settings.seed, Stream.META_TRAINING)
        self._rng, self._noise = np.random.default_rng(seed), generator(seed, network.device)
        self._pool = self._queue = np.arange(len(rows))
        self.fresh_norms = self.hyper.fresh_batch_norms()
        # The bound sees a large task as one minibatch, but all its rows are evidence for the prior.
        self._seen_at_once = np.minimum(rows.sizes, size.rows_per_task).sum() / rows.sizes.sum()
        self._sizes = np.full(size.tasks_per_step, learner.usual_size)
        self._risks = torch.full(
            (len(self._sizes),), self.likelihood.chance_risk, dtype=torch.float64
        )
        self._kls = torch.ones_like(self._risks)
        if settings.kl_weight is None:
            # It comes from the bound and the sizes alone, so it adds nothing to the hyper-KL.
            price = self._price(self._tangent()[0]) / price_of_a_nat(
                learner.settings.bound, learner.usual_size, learner.settings.delta
            )
            self._learner = replace(learner, settings=replace(learner.settings, kl_weight=price))

    def _untrained(self, start: BaseLearner, network: Network, usual_size: int) -> LastLayerLearner:
        """A learner whose head has the mean of the module's last layer, and spreads of one unit."""
        example = zeros(2, *start.network.row_shape, device=network.device)
        if (name := find_last_layer(network.module, example)) is None:
            raise NoLastLayer(
                'adapt_layers="last" needs a module that ends in a trainable torch.nn.Linear, '
                'which it uses once and whose output it returns as it is. Use adapt_layers="all".'
            )
        last: Any = network.module.get_submodule(name)
        weight, has_bias = to_numpy(last.weight), last.bias is not None
        link, mean = self._first_link(
            np.column_stack([weight, to_numpy(last.bias) if has_bias else 0 * weight[:, 0]])
        )
        # The constant feature has the size of a whole layer's output, unless its bias is fixed.
        unit = np.full(weight.shape[1] + 1, weight.shape[1] ** -0.5, dtype=np.float32)
        unit[-1] = has_bias and last.bias.requires_grad
        return LastLayerLearner(
            start.network,
            start.targets,
            start.likelihood,
            StoredPrior(mean, unit, mean[:0]),
            start.settings,
            weights=start.prior.mean,
            last_layer=name,
            link=link,
            usual_size=usual_size,
            channels_last=network.can_use_channels_last,
        )

    def _first_link(self, weights: np.ndarray) -> tuple[Link, np.ndarray]:
        """The link, and its latents' mean weights, for a last layer with these `weights`."""
        return (
            (Logistic(), weights[1:] - weights[:1]) if len(weights) == 2 else (Softmax(), weights)
        )

    def _hyper_price(self, tangent: Tangent) -> float:
        return self._seen_at_once * tangent.hyper_price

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
            self._risks / self.likelihood.dispersion,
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
        price, hyper_price = self._price(tangent), self._hyper_price(tangent)
        for layer in self.fresh_norms:
            layer.train()
        for _ in range(n_steps):
            with torch.enable_grad():
                loss, risks, kls = self._terms(*self._minibatch(), price)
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
        X, columns_of_tasks = rows.X[places], self._task_columns
        if columns_of_tasks:
            X = columns_of_tasks.hide(X, columns_of_tasks.draw(count, self._rng))
        features = self.hyper.features(X.flatten(0, 1)).unflatten(0, places.shape)
        return (
            features,
            rows.y[places],
            weights if rows.weights is None else weights * rows.weights[places],
            sizes,
        )

    def _terms(
        self, features: Tensor, y: Tensor, weights: Tensor, sizes: Tensor, price: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The loss, and each task's Gibbs risk and KL. Gradients pass the last Newton step."""
        head, link, dispersion = self.hyper.head(), self._learner.link, self.likelihood.dispersion
        coordinates, offsets = head.coordinates(features), head.offsets(features, 0)
        problem = Problem(
            link, coordinates, offsets, y, weights / (self._learner.price * dispersion)
        )
        with torch.no_grad():
            shift = find_mode(replace(problem), link.newton_steps[0], may_stop=False)[0]
        latents, gradient, precision = problem.linearise(shift)
        shift = problem.step(shift, latents, gradient, -precision.solve(gradient))
        spreads = variances(coordinates, precision.root, float(precision.is_by_rows))
        noise = normal(latents.shape, self._noise, latents.device)
        losses = link.expected_losses(problem.latents(shift), spreads, y, noise)
        risks, kls = (losses * weights).sum(1) / sizes, precision.kls(shift)
        return (risks / dispersion + price * kls / sizes).mean(), risks, kls

    def validate(self, tasks: np.ndarray) -> None:
        self._shrinkage = self._shrink(tasks)

    def _shrink(self, judges: np.ndarray | slice) -> Shrinkage:
        learner = replace(self._learner, prior=self.hyper.head().prior.stored())
        unadapted = learner.unadapted_gibbs.on(self.network, learner.prior, self.likelihood)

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
        for layer in self.fresh_norms:  # a callback may have stopped training within a round
            layer.eval()
        learner, prior, module = self._learner, self.hyper.head().prior, self.network.module
        for name, weight in self.hyper.shared_weights().items():
            self.network.parameters[name].copy_(weight)
        last: Any = module.get_submodule(learner.last_layer)
        rows = learner.link.outputs(prior.mean) if len(prior.mean) else 0 * prior.std[None]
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
