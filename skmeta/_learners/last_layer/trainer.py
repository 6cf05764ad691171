"""Meta-training for the last-layer learner: gradients through each task's closed-form posterior."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from skmeta._data.rows import Rows
from skmeta._families.base import HeadRecipe, Shrinkage
from skmeta._families.links import OneHot
from skmeta._learners.gaussians import StoredPrior
from skmeta._learners.kl_price import Tangent, price_of_a_nat
from skmeta._learners.last_layer.features import find_last_layer
from skmeta._learners.last_layer.hyper_posterior import LastLayerHyperPosterior
from skmeta._learners.last_layer.learner import LastLayerLearner
from skmeta._learners.last_layer.newton import Problem, find_mode, row_variances
from skmeta._learners.sizing import JobSize, LastLayerJobSize
from skmeta._learners.trainer import Trainer
from skmeta._learners.validation import FEWEST_ROWS, fit_shrinkage, targets_of, validation_episodes
from skmeta._network.blueprint import Blueprint
from skmeta._runtime.device import to_device, to_numpy, zeros
from skmeta._runtime.seeds import Stream, derive, generator, normal


class NoLastLayer(ValueError):
    pass


class LastLayerTrainer(Trainer):
    """Each step solves a fresh minibatch of tasks, so no posterior is kept between steps."""

    shares_layers, most_price = True, 1.1
    hyper: LastLayerHyperPosterior
    learner: LastLayerLearner
    _blind_link: ClassVar[OneHot | None] = None

    def __init__(self, *arguments: Any, recipe: HeadRecipe) -> None:
        self._recipe = recipe
        super().__init__(*arguments)
        network, size, settings = self.network, self.size, self.settings
        sizes = np.minimum(self.tasks.sizes, size.rows_per_task)
        self.learner = learner = self._untrained(int(np.median(sizes)))
        self._validation: Rows | None = None
        self._noise_risks: list[Tensor] = []
        self.hyper = LastLayerHyperPosterior(network, learner, size.rank, settings.widths, recipe)
        self.optimizer = torch.optim.Adam(
            self.hyper.parameters(),
            settings.learning_rate,
            betas=(0.9, 0.99),
            fused=network.device.type != "meta",
        )
        self._noise = generator(derive(learner.settings.seed, Stream.META_TRAINING), network.device)
        self.fresh_norms = self.hyper.fresh_batch_norms()
        # The bound sees a large task as one minibatch, but all its rows are evidence for the prior.
        self._seen_at_once = sizes.sum() / self.tasks.sizes.sum()
        self._sizes = np.full(size.tasks_per_step, learner.usual_size)
        self._kls = torch.ones(size.tasks_per_step, dtype=torch.float64)
        self._risks = self.family.chance_risk * self._kls
        if settings.kl_weight is None:
            # It comes from the bound and the sizes alone, so it adds nothing to the hyper-KL.
            own = learner.settings
            weight = self._price(self._tangent()[0]) / price_of_a_nat(
                own.bound, learner.usual_size, own.delta
            )
            self.learner = replace(learner, settings=replace(own, kl_weight=weight))

    def _job_size(self) -> JobSize:
        given = self.settings, self.tasks.sizes, self.learner.settings.batch_size, self.network
        return LastLayerJobSize(*given, self._recipe.fewest_steps, self._recipe.most_steps)

    def _untrained(self, usual_size: int) -> LastLayerLearner:
        """A learner whose head has the mean of the module's last layer, and spreads of one unit."""
        start, network = self.learner, self.network
        example = zeros(2, *start.network.row_shape, device=network.device)
        if (name := find_last_layer(network.module, example)) is None:
            raise NoLastLayer(
                'adapt_layers="last" needs a module that ends in a trainable torch.nn.Linear, '
                'which it uses once and whose output it returns as it is. Use adapt_layers="all".'
            )
        last: Any = network.module.get_submodule(name)
        weight, has_bias = to_numpy(last.weight), last.bias is not None
        weights = np.column_stack([weight, to_numpy(last.bias) if has_bias else 0 * weight[:, 0]])
        mean = (self._blind_link or self.family.link).latent_weights(weights)
        # The constant feature has the size of a whole layer's output, unless its bias is fixed.
        unit = np.full(weight.shape[1] + 1, weight.shape[1] ** -0.5, dtype=np.float32)
        unit[-1] = has_bias and last.bias.requires_grad
        return LastLayerLearner(
            start.network,
            start.family,
            StoredPrior(mean, unit, mean[:0]),
            start.settings,
            weights=start.prior.mean,
            last_layer=name,
            usual_size=usual_size,
            blind_link=self._blind_link,
            channels_last=network.can_use_channels_last,
        )

    def _hyper_price(self, tangent: Tangent) -> float:
        return self._seen_at_once * tangent.hyper_price

    def _price(self, tangent: Tangent) -> float:
        return float(tangent.prices.numpy() @ self._sizes / len(self._sizes))

    def _take_steps(self, n_steps: int, pace: float) -> None:
        tangent, _ = self._tangent()
        price, hyper_price = self._price(tangent), self._hyper_price(tangent)
        for layer in self.fresh_norms:
            layer.train()
        for _ in range(n_steps):
            with torch.enable_grad():
                loss, risks, kls = self._step_terms(price)
                self.optimizer.zero_grad()
                (loss + hyper_price * self.hyper.trainable_kl()).backward()
            self.after_gradients()
            self.optimizer.step()
        for layer in self.fresh_norms:
            layer.eval()
        self._risks, self._kls = torch.stack([risks, kls]).detach().cpu().double()

    def _step_terms(self, price: float) -> tuple[Tensor, Tensor, Tensor]:
        return self._terms(*self._minibatch(), price)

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
        head, link, dispersion = self.hyper.head(), self.learner.link, self.family.dispersion
        coordinates, offsets = head.coordinates(features), head.offsets(features, 0)
        problem = Problem(
            link, coordinates, offsets, y, weights / (self.learner.price * dispersion)
        )
        with torch.no_grad():
            shift = find_mode(replace(problem), link.newton_steps[0], may_stop=False)[0]
        latents, gradient, precision = problem.linearise(shift)
        shift = problem.step(shift, latents, gradient, -precision.solve(gradient))
        variances = row_variances(coordinates, precision.root, float(precision.is_by_rows))
        noise = normal(latents.shape, self._noise, latents.device)
        latents = problem.latents(shift)
        losses = link.expected_losses(latents, variances, y, noise)
        with torch.no_grad():
            of_noise = self.family.left_out_noise_losses(latents, variances, y, problem.weights)
            if of_noise is not None:
                self._noise_risks.append((of_noise * weights).sum() / sizes.sum())
        risks, kls = (losses * weights).sum(1) / sizes, precision.kls(shift)
        return (risks / dispersion + price * kls / sizes).mean(), risks, kls

    def _noise_risk(self) -> float:
        risks, self._noise_risks = self._noise_risks, []
        return torch.stack(risks).mean().item() if risks else super()._noise_risk()

    def validate(self, tasks: Rows) -> None:
        self._validation = tasks
        self.learner = replace(self.learner, shrinkage=self._calibrate(tasks))

    def _calibrate(self, tasks: Rows) -> Shrinkage:
        """Widen the family as far as these tasks call for, and give the prior's own shrinkage."""
        learner = self._current_learner()
        if self.family.has_noise:
            levels = validation_episodes(tasks, learner, self.network, fewest=FEWEST_ROWS[:2])
            outputs = torch.cat(
                [learner.query_outputs(*level, self.runtime) for level in levels], 2
            )
            query = Rows.followed_by(*(level.query for level in levels))
            self.family = self.family.widened(outputs, *targets_of(query, self.family))
            learner = replace(learner, family=self.family)
        return fit_shrinkage(learner, self.tasks, tasks, self.runtime.device)

    def finish(self, draw_seed: int | None) -> tuple[LastLayerLearner, float | None]:
        shrinkage, is_done = self.learner.shrinkage, self.n_steps == self.size.n_steps
        if self.family.has_noise and shrinkage and self._validation and is_done:
            # The prior may since have narrowed. It now knows these tasks, so they only widen it.
            of_mean, widths = np.split(shrinkage.slopes, [self.family.n_outputs])
            now = self._calibrate(self._validation).slopes[len(of_mean) :]
            shrinkage = replace(shrinkage, slopes=np.append(of_mean, np.maximum(widths, now)))
        hyper_kl = None if draw_seed is None else self.hyper.draw(draw_seed)
        learner = self._current_learner()
        if self.family.are_shared and not shrinkage:
            shrinkage = fit_shrinkage(learner, self.tasks, self.tasks, self.runtime.device)
        return replace(learner, shrinkage=shrinkage), hyper_kl

    @property
    def unpaid(self) -> str | None:
        return (
            "batch norm took its statistics from the tasks that would certify"
            if self.fresh_norms
            else None
        )

    def _current_learner(self) -> LastLayerLearner:
        """The learner at the hyper-posterior's current centre."""
        for layer in self.fresh_norms:  # a callback may have stopped training within a round
            layer.eval()
        learner, prior, module = self.learner, self.hyper.head().prior, self.network.module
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
            family=self.family,
            prior=prior.stored(),
            weights=to_numpy(self.network.own_weights()),
        )
