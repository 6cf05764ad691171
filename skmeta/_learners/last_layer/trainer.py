"""Meta-training for the last-layer learner: each task's posterior has a closed form."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from skmeta._data.rows import Rows
from skmeta._families.links import OneHot
from skmeta._families.noise import Shrinkage
from skmeta._learners.gaussians import StoredPrior
from skmeta._learners.last_layer.features import find_last_layer
from skmeta._learners.last_layer.hyper_posterior import LastLayerHyperPosterior
from skmeta._learners.last_layer.learner import LastLayerLearner
from skmeta._learners.last_layer.newton import Problem
from skmeta._learners.last_layer.options import HeadOptions
from skmeta._learners.last_layer.sites import find_sites, regression
from skmeta._learners.optimizer import Adam
from skmeta._learners.sizing import JobSize, LastLayerJobSize
from skmeta._learners.tangent import loss_per_nat
from skmeta._learners.trainer import Trainer
from skmeta._learners.validation import FEWEST_ROWS, fit_shrinkage, targets_of, validation_episodes
from skmeta._network.blueprint import Blueprint
from skmeta._runtime.cuda_graph import GraphedStep
from skmeta._runtime.device import to_numpy, zeros
from skmeta._runtime.feed import Feed

Batch = dict[str, Tensor]  # the rows' "places" and "weights", the tasks' "parts", and more


class Gradients(NamedTuple):
    """A loss's, in some `outputs` of the hyper-posterior."""

    outputs: list[Tensor]
    slopes: Any
    report: Callable[[], list[Tensor]]  # each task's risk and KL, which few steps are asked for


def task_means(losses: Tensor, weights: Tensor, parts: Tensor) -> Tensor:
    return (losses * weights).sum(1) * parts * len(parts)


class NoLastLayer(ValueError):
    pass


class LastLayerTrainer(Trainer):
    """Each step solves a fresh minibatch of tasks, so no posterior is kept between steps."""

    shares_layers, largest_kl_coefficient = True, 1.1
    hyper: LastLayerHyperPosterior
    learner: LastLayerLearner
    _ridge_link: ClassVar[OneHot | None] = None

    def __init__(self, *arguments: Any, options: HeadOptions) -> None:
        self._options = options
        super().__init__(*arguments)
        network, size, settings = self.network, self.size, self.settings
        sizes = np.minimum(self.tasks.sizes, size.rows_per_task)
        self.learner = learner = self._untrained(int(np.median(sizes)))
        self._validation: Rows | None = None
        self.hyper = LastLayerHyperPosterior(network, learner, size.rank, settings.widths, options)
        self.optimizer = Adam(self.hyper.parameters(), settings.learning_rate)
        self._row_weights = None if self.rows.weights is None else to_numpy(self.rows.weights)
        # What changes between rounds, or is summed over one, stays where a graph can refer to it.
        self._worth, self._kl_price, self._noise_sum = zeros(3, device=network.device)
        self._sums_noise, self._width = False, int(sizes.max())
        self.fresh_norms = self.hyper.fresh_batch_norms()
        # The bound sees a large task as one minibatch, but all its rows are evidence for the prior.
        self._seen_at_once = sizes.sum() / self.tasks.sizes.sum()
        self._sizes = np.full(size.tasks_per_step, learner.usual_size)
        self._kls = torch.ones(size.tasks_per_step, dtype=torch.float64, device="cpu")
        self._risks = self.family.chance_risk * self._kls
        if settings.kl_weight is None:
            # It comes from the bound and the sizes alone, so it adds nothing to the hyper-KL.
            own = learner.settings
            price = self._tangent()[0].kl_coefficients.mean().item() * learner.usual_size
            weight = price / loss_per_nat(own.bound, learner.usual_size, own.delta)
            self.learner = replace(learner, settings=replace(own, kl_weight=weight))

    def _job_size(self) -> JobSize:
        given = self.settings, self.tasks.sizes, self.learner.settings.batch_size, self.network
        return LastLayerJobSize(*given, self._options.fewest_steps, self._options.most_steps)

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
        mean = (self._ridge_link or self.family.link).latent_weights(weights)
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
            ridge_link=self._ridge_link,
            channels_last=network.can_use_channels_last,
        )

    def train_on(self, pool: np.ndarray) -> None:
        super().train_on(pool)
        self._feed = Feed(self.network.device)
        self._step = GraphedStep(self.step, self.network.device, self.runtime.cuda_graph)

    def _take_steps(self, n_steps: int, pace: float) -> None:
        self._kl_price.fill_(self._seen_at_once * self._tangent()[0].hyper_kl_coefficient)
        self._worth.fill_(1 / (self.learner.kl_coefficient * self.family.noise.dispersion))
        self._feed.load([self._draw() for _ in range(n_steps)])
        self._noise_sum.zero_()
        for layer in self.fresh_norms:
            layer.train()
        for _ in range(n_steps):
            self._step()
        for layer in self.fresh_norms:
            layer.eval()
        self._n_summed = n_steps
        self._risks, self._kls = torch.stack(self._report()).detach().cpu().double()

    def step(self) -> None:
        """It reads nothing from the host, and nothing back."""
        with torch.enable_grad():
            outputs, slopes, self._report = self._slopes(next(self._feed))
        self.hyper.set_gradients(outputs, slopes, self._kl_price)
        self.after_gradients()
        self.optimizer.step()

    def _draw(self) -> dict[str, np.ndarray]:
        """The `Batch` of one step. Padding has the weight 0."""
        count, rows = min(self.size.tasks_per_step, len(self._pool)), self.rows
        if len(self._queue) < count:
            self._queue = self._rng.permutation(self._pool)
        tasks, self._queue = self._queue[:count], self._queue[count:]
        self._sizes, columns = np.minimum(rows.sizes[tasks], self._width), np.arange(self._width)
        shifted = self._rng.integers(rows.sizes[tasks])[:, None] + columns
        places = rows.starts[tasks, None] + shifted % rows.sizes[tasks, None]
        batch = self._batch(places, columns < self._sizes[:, None], self._sizes)
        if self._task_columns:
            batch["hidden"] = self._task_columns.draw(count, self._rng)
        return batch

    def _batch(
        self, places: np.ndarray, counted: np.ndarray, sizes: np.ndarray
    ) -> dict[str, np.ndarray]:
        weights = counted if self._row_weights is None else counted * self._row_weights[places]
        parts = (1 / (len(sizes) * sizes)).astype(np.float32)  # of a row, in the step's mean
        return {"places": places, "weights": weights.astype(np.float32), "parts": parts}

    def _rows_of(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Features (tasks, rows, inputs), and targets."""
        places = batch["places"]
        X, y = (each.index_select(0, places.flatten()) for each in (self.rows.X, self.rows.y))
        if "hidden" in batch:
            X = self._task_columns.hide(X.unflatten(0, places.shape), batch["hidden"]).flatten(0, 1)
        return self.hyper.features(X).unflatten(0, places.shape), y.view_as(places)

    def _slopes(self, batch: Batch) -> Gradients:
        (features, y), head, link = self._rows_of(batch), self.hyper.head(), self.learner.link
        coordinates, offsets = head.coordinates(features), head.offsets(features, 0)
        weights, parts = batch["weights"], batch["parts"]
        with torch.no_grad():
            problem = Problem(link, coordinates, offsets, y, self._worth * weights)
            found = regression(problem, *find_sites(problem, averaged=True))
            factors = -self.learner.kl_coefficient * parts[:, None, None]
            slopes = [factors * each for each in found.gradients()]
            of_noise = self.family.noise.solved_row_losses(
                lambda: (found.latents, found.variances), y, problem.weights
            )
            self._add_noise(of_noise, weights, parts)

        def report() -> list[Tensor]:
            losses = link.expected_losses(found.latents, found.variances, y)
            return [task_means(losses, weights, parts), found.precision.kls(found.shift)]

        return Gradients([coordinates, offsets], slopes, report)

    def _add_noise(self, losses: Tensor | None, weights: Tensor, parts: Tensor) -> None:
        if losses is not None:
            self._noise_sum += (losses * weights).sum() / parts.reciprocal().mean()
            self._sums_noise = True

    def _noise_risk(self) -> float:
        return (
            self._noise_sum.item() / self._n_summed if self._sums_noise else super()._noise_risk()
        )

    def validate(self, tasks: Rows) -> None:
        self._validation = tasks
        self.learner = replace(self.learner, shrinkage=self._calibrate(tasks))

    def _widened_learner(self, tasks: Rows) -> LastLayerLearner:
        """The current learner, with a family that is as wide as these tasks call for."""
        learner = self._current_learner()
        if not self.family.noise.is_learned:
            return learner
        levels = validation_episodes(tasks, learner, self.network, fewest=FEWEST_ROWS[:2])
        outputs = torch.cat([learner.query_outputs(*level, self.runtime) for level in levels], 2)
        query = Rows.followed_by(*(level.query for level in levels))
        return replace(
            learner, family=self.family.noise.widened(outputs, *targets_of(query, self.family))
        )

    def _calibrate(self, tasks: Rows) -> Shrinkage:
        """Widen the family, and give the prior's own shrinkage."""
        learner = self._widened_learner(tasks)
        self.family = learner.family
        return fit_shrinkage(learner, self.tasks, tasks, self.runtime.device)

    def finish(self, draw_seed: int | None) -> tuple[LastLayerLearner, float | None]:
        shrinkage, is_done = self.learner.shrinkage, self.n_steps == self.size.n_steps
        if self.family.noise.is_learned and shrinkage and self._validation and is_done:
            # The prior may since have narrowed. It now knows these tasks, so they only widen it.
            of_mean, widths = np.split(shrinkage.slopes, [self.family.n_outputs])
            now = self._calibrate(self._validation).slopes[len(of_mean) :]
            shrinkage = replace(shrinkage, slopes=np.append(of_mean, np.maximum(widths, now)))
        hyper_kl = None if draw_seed is None else self.hyper.draw(draw_seed)
        learner = self._current_learner()
        if self.family.targets.are_shared and not shrinkage:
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
            weights=to_numpy(self.network.current_weights()),
        )
