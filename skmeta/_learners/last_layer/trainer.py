"""Meta-training for the last-layer learner, which solves for each task's posterior in every step.

`fit_prior` drives a `LastLayerTrainer` as `Trainer` describes. The host draws the rows of a round's
minibatches at once (`_draw`). Each `step` then solves one minibatch on the device, takes the
bound's gradient from `sites` (`_gradients`), and moves the hyper-posterior. The other trainers of
this folder override those two methods, and `_current_learner`.

A *round* is a few steps on the device. Between rounds the trainer takes the bound's
*tangent*, its linear approximation, which gives the KL coefficients for the next round. The
*dispersion* is the variance of a regression's noise, and 1 for classes.
"""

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
from skmeta._learners.settings import TrainSettings
from skmeta._learners.sizing import JobSize, LastLayerJobSize
from skmeta._learners.tangent import loss_per_nat
from skmeta._learners.trainer import Build, Trainer
from skmeta._learners.validation import FEWEST_ROWS, fit_shrinkage, targets_of, validation_episodes
from skmeta._network.blueprint import Blueprint
from skmeta._runtime.cuda_graph import Feed, GraphedStep
from skmeta._runtime.device import to_numpy, zeros
from skmeta._runtime.workers import Runtime

# One step's arrays by name, as a `Feed` takes and gives them. Subclasses add more.
#   "indices" (tasks, rows): where each row is in the trainer's `rows`.
#   "weights" (tasks, rows): each row's weight, which is 0 for padding.
#   "row_fractions" (tasks,): 1 / (tasks * the task's scored rows), a row's weight in the mean risk.
#   "hidden" (tasks, 1, columns): the columns that `TaskColumns` hides, if there are any.
HostBatch = dict[str, np.ndarray]
Batch = dict[str, Tensor]


class Gradients(NamedTuple):
    """Where backpropagation starts in a step, as `torch.autograd.grad` takes it.

    `outputs` are tensors that the hyper-posterior computed, and `output_gradients` are the
    gradients of the step's loss with respect to them.
    """

    outputs: list[Tensor]
    output_gradients: list[Tensor] | None  # None if the one output is the loss itself
    # Computes each task's risk and KL. Only a round's last step is asked for them.
    report: Callable[[], list[Tensor]]

    @classmethod
    def of_loss(cls, loss: Tensor, *, report: Callable[[], list[Tensor]]) -> "Gradients":
        """Start from the scalar loss itself, and leave all of the gradient to autograd."""
        return cls(outputs=[loss], output_gradients=None, report=report)


def task_means(losses: Tensor, weights: Tensor, row_fractions: Tensor) -> Tensor:
    """Each task's weighted mean of `losses` (tasks, rows), with the arrays of a `Batch`."""
    n_tasks = len(row_fractions)
    return (losses * weights).sum(dim=1) * row_fractions * n_tasks


class NoLastLayerError(ValueError):
    """The module does not end in a linear layer that can be solved for."""


class LastLayerTrainer(Trainer):
    """Each step solves a fresh minibatch of tasks, so no posterior is kept between steps."""

    shares_layers = True
    largest_kl_coefficient = 1.1
    hyper: LastLayerHyperPosterior
    learner: LastLayerLearner
    # A subclass sets this link to train a class-symmetric head. None means the family's own link.
    _initial_ridge_link: ClassVar[OneHot | None] = None

    def __init__(
        self,
        build: Build,
        tasks: Rows,
        settings: TrainSettings,
        runtime: Runtime,
        *,
        options: HeadOptions,
    ) -> None:
        self._options = options
        super().__init__(build, tasks, settings, runtime)
        batch_sizes = np.minimum(tasks.sizes, self.size.rows_per_task)
        self._batch_width = int(batch_sizes.max())
        # The bound sees a large task as one minibatch, but all its rows are evidence for the prior.
        # So the hyper-KL counts only by this fraction.
        self._fraction_of_rows_seen = batch_sizes.sum() / tasks.sizes.sum()
        self._row_weights = None if self.rows.weights is None else to_numpy(self.rows.weights)
        self._validation_tasks: Rows | None = None

        self.learner = self._untrained_learner(usual_size=int(np.median(batch_sizes)))
        self.hyper = LastLayerHyperPosterior(
            self.network, self.learner, rank=self.size.rank, widths=settings.widths, options=options
        )
        self.optimizer = Adam(self.hyper.parameters(), settings.learning_rate)
        self._untrained_batch_norms = self.hyper.untrained_batch_norms()

        # What changes between rounds, or is summed over one, stays where a graph can refer to it.
        device = self.network.device
        self._nats_per_loss = zeros(device=device)  # 1 / (KL coefficient * dispersion)
        self._hyper_kl_coefficient = zeros(device=device)
        self._noise_loss_sum = zeros(device=device)
        self._has_noise_losses = False

        # The first tangent is taken before any round, at the risk of guessing and a KL of 1.
        self._sizes = np.full(self.size.tasks_per_step, self.learner.usual_size)
        self._kls = torch.ones(self.size.tasks_per_step, dtype=torch.float64, device="cpu")
        self._risks = self.family.chance_risk * self._kls
        if settings.kl_weight is None:  # "auto"
            automatic = replace(self.learner.settings, kl_weight=self._automatic_kl_weight())
            self.learner = replace(self.learner, settings=automatic)

    def _job_size(self) -> JobSize:
        return LastLayerJobSize(
            self.settings,
            self.tasks.sizes,
            self.learner.settings.batch_size,
            self.network,
            fewest_steps=self._options.fewest_steps,
            most_steps=self._options.most_steps,
        )

    def _untrained_learner(self, usual_size: int) -> LastLayerLearner:
        """A learner whose prior is centred on the module's last layer, with std 1/sqrt(fan-in)."""
        start, network = self.learner, self.network
        example = zeros(2, *start.network.row_shape, device=network.device)
        name = find_last_layer(network.module, example)
        if name is None:
            raise NoLastLayerError(
                'adapt_layers="last" needs a module that ends in a trainable torch.nn.Linear, '
                "which has no hook, is used once, and whose output is returned as it is. Use "
                'adapt_layers="all".'
            )
        layer: Any = network.module.get_submodule(name)
        weight = to_numpy(layer.weight)  # (outputs, fan-in)
        bias = 0 * weight[:, 0] if layer.bias is None else to_numpy(layer.bias)
        link = self._initial_ridge_link or self.family.link
        mean = link.latent_weights(np.column_stack([weight, bias]))  # (latents, inputs)

        fan_in = weight.shape[1]
        unit = np.full(fan_in + 1, fan_in**-0.5, dtype=np.float32)
        # The bias alone may vary as much as all other weights together. A fixed one cannot vary.
        unit[-1] = 1.0 if _has_trainable_bias(layer) else 0.0
        return LastLayerLearner(
            network=start.network,
            family=start.family,
            prior=StoredPrior(mean=mean, std=unit, factors=mean[:0]),
            settings=start.settings,
            weights=start.prior.mean,
            last_layer=name,
            usual_size=usual_size,
            ridge_link=self._initial_ridge_link,
            channels_last=network.can_use_channels_last,
        )

    def _automatic_kl_weight(self) -> float:
        """The `kl_weight` under which adapting has the KL coefficient that "auto" trains with.

        It comes from the bound and the tasks' sizes alone, so it adds nothing to the hyper-KL.
        """
        settings, usual_size = self.learner.settings, self.learner.usual_size
        tangent, _ = self._tangent()
        # The tangent's coefficients go with a task's mean loss, and the learner's with its sum.
        kl_coefficient = tangent.kl_coefficients.mean().item() * usual_size
        return kl_coefficient / loss_per_nat(settings.bound, usual_size, settings.delta)

    # Rounds, on the host.

    def train_on(self, pool: np.ndarray) -> None:
        super().train_on(pool)
        self._feed = Feed(self.network.device)
        self._graphed_step = GraphedStep(self.step, self.network.device, self.runtime.cuda_graph)

    def _take_steps(self, n_steps: int, pace: float) -> None:
        tangent, _ = self._tangent()
        self._hyper_kl_coefficient.fill_(self._fraction_of_rows_seen * tangent.hyper_kl_coefficient)
        self._nats_per_loss.fill_(1 / (self.learner.kl_coefficient * self.family.noise.dispersion))
        self._feed.load([self._draw() for _ in range(n_steps)])
        self._noise_loss_sum.zero_()

        self._set_batch_norm_mode(training=True)
        for _ in range(n_steps):
            self._graphed_step()
        self._set_batch_norm_mode(training=False)
        self._n_steps_in_round = n_steps
        self._risks, self._kls = torch.stack(self._report()).detach().cpu().double()

    def _set_batch_norm_mode(self, *, training: bool) -> None:
        for layer in self._untrained_batch_norms:
            layer.train(training)

    def _draw(self) -> HostBatch:
        """Draw one step's batch: the next tasks in a shuffled queue, and some rows of each."""
        n_tasks = min(self.size.tasks_per_step, len(self._pool))
        if len(self._queue) < n_tasks:
            self._queue = self._rng.permutation(self._pool)
        tasks = self._queue[:n_tasks]
        self._queue = self._queue[n_tasks:]

        # A task's rows are in random order. Its batch starts at a random one, and wraps round.
        task_sizes = self.rows.sizes[tasks]
        positions = np.arange(self._batch_width)
        first_rows = self._rng.integers(task_sizes)
        indices_in_task = (first_rows[:, None] + positions) % task_sizes[:, None]
        self._sizes = np.minimum(task_sizes, self._batch_width)
        batch = self._host_batch(
            indices=self.rows.starts[tasks, None] + indices_in_task,
            is_counted=positions < self._sizes[:, None],
            n_scored_rows=self._sizes,
        )
        if self._task_columns.hides_any:
            batch["hidden"] = self._task_columns.draw(n_tasks, self._rng)
        return batch

    def _host_batch(
        self, *, indices: np.ndarray, is_counted: np.ndarray, n_scored_rows: np.ndarray
    ) -> HostBatch:
        """A batch of the rows at `indices` (tasks, rows). Those not counted are padding."""
        weights = is_counted
        if self._row_weights is not None:
            weights = is_counted * self._row_weights[indices]
        row_fractions = 1 / (len(indices) * n_scored_rows)
        return {
            "indices": indices,
            "weights": weights.astype(np.float32),
            "row_fractions": row_fractions.astype(np.float32),
        }

    def _noise_risk(self) -> float:
        if self._has_noise_losses:
            return self._noise_loss_sum.item() / self._n_steps_in_round
        return super()._noise_risk()

    # Steps, on the device.

    def step(self) -> None:
        """Take one step. It moves nothing to or from the host, so a CUDA graph can replay it."""
        with torch.enable_grad():
            outputs, output_gradients, self._report = self._gradients(next(self._feed))
        self.hyper.set_gradients(outputs, output_gradients, self._hyper_kl_coefficient)
        self.after_gradients()
        self.optimizer.step()

    def _features_and_targets(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The batch's features (tasks, rows, inputs) and targets (tasks, rows)."""
        indices = batch["indices"]
        X = self.rows.X.index_select(0, indices.flatten())
        y = self.rows.y.index_select(0, indices.flatten())
        if "hidden" in batch:
            X_by_task = X.unflatten(0, indices.shape)
            X = self._task_columns.hide(X_by_task, batch["hidden"]).flatten(0, 1)
        return self.hyper.features(X).unflatten(0, indices.shape), y.view_as(indices)

    def _gradients(self, batch: Batch) -> Gradients:
        """The gradients of the tasks' mean of risk + KL coefficient * KL, at their posteriors."""
        weights, row_fractions = batch["weights"], batch["row_fractions"]
        link = self.learner.link
        features, y = self._features_and_targets(batch)
        head = self.hyper.head()
        coordinates = head.coordinates(features)
        offsets = head.offsets(features)

        with torch.no_grad():
            problem = Problem(link, coordinates, offsets, y, weights=self._nats_per_loss * weights)
            posterior = regression(problem, find_sites(problem, averaged=True))
            # A task's summed loss + kl_coefficient * KL has the gradient of
            # -kl_coefficient * log evidence.
            scales = -self.learner.kl_coefficient * row_fractions[:, None, None]
            evidence_gradients = posterior.gradients()
            output_gradients = [
                scales * evidence_gradients.features,
                scales * evidence_gradients.offsets,
            ]
            noise_losses = self.family.noise.solved_row_losses(
                lambda: (posterior.latents, posterior.variances), y, problem.weights
            )
            self._add_noise_losses(noise_losses, weights, row_fractions)

        def report() -> list[Tensor]:
            losses = link.expected_losses(posterior.latents, posterior.variances, y)
            risks = task_means(losses, weights, row_fractions)
            return [risks, posterior.precision.kls(posterior.shift)]

        return Gradients([coordinates, offsets], output_gradients, report)

    def _add_noise_losses(
        self, losses: Tensor | None, weights: Tensor, row_fractions: Tensor
    ) -> None:
        """Add the step's mean of `losses` (tasks, rows) to the sum that the noise is refit to."""
        if losses is not None:
            n_rows = row_fractions.reciprocal().mean()  # of all the step's tasks together
            self._noise_loss_sum += (losses * weights).sum() / n_rows
            self._has_noise_losses = True

    # Validating and finishing.

    def validate(self, tasks: Rows) -> None:
        self._validation_tasks = tasks
        self.learner = replace(self.learner, shrinkage=self._calibrate(tasks))

    def _calibrate(self, validation_tasks: Rows) -> Shrinkage:
        """Widen `family`'s noise to suit these tasks, and calibrate for a task with no rows.

        Such a task gets the prior's own predictions. The result shrinks those towards a constant.
        """
        learner = self._current_learner()
        if self.family.noise.is_learned:
            self._widen_noise(learner, validation_tasks)
            learner = replace(learner, family=self.family)
        return fit_shrinkage(learner, self.tasks, validation_tasks, self.runtime.device)

    def _widen_noise(self, learner: LastLayerLearner, validation_tasks: Rows) -> None:
        """Widen `family`'s noise to cover the learner's errors, after few rows and after many."""
        episodes = validation_episodes(
            validation_tasks, learner, self.network, fewest=FEWEST_ROWS[:2]
        )
        outputs = [learner.query_outputs(e.support, e.query, self.runtime) for e in episodes]
        query_rows = Rows.followed_by(*(e.query for e in episodes))
        y, weights = targets_of(query_rows, self.family)
        self.family = self.family.noise.widened(torch.cat(outputs, dim=2), y, weights)

    def finish(self, draw_seed: int | None) -> tuple[LastLayerLearner, float | None]:
        shrinkage = self.learner.shrinkage
        is_trained = self.n_steps == self.size.n_steps
        if is_trained and shrinkage and self._validation_tasks and self.family.noise.is_learned:
            shrinkage = self._widened_again(shrinkage, self._validation_tasks)
        hyper_kl = None if draw_seed is None else self.hyper.draw(draw_seed)
        learner = self._current_learner()
        if self.family.targets.are_shared and not shrinkage:
            # There were no validation tasks, so the training tasks stand in.
            shrinkage = fit_shrinkage(learner, self.tasks, self.tasks, self.runtime.device)
        return replace(learner, shrinkage=shrinkage), hyper_kl

    def _widened_again(self, shrinkage: Shrinkage, validation_tasks: Rows) -> Shrinkage:
        """Calibrate once more, as the prior may have narrowed since `validate`.

        The prior has trained on these tasks meanwhile, so they may only widen its predictions.
        """
        # The first predictive outputs are the mean, and the others say how wide a prediction is.
        n_outputs = self.family.n_outputs
        mean_slopes, width_slopes = np.split(shrinkage.slopes, [n_outputs])
        new_width_slopes = self._calibrate(validation_tasks).slopes[n_outputs:]
        return replace(
            shrinkage, slopes=np.append(mean_slopes, np.maximum(width_slopes, new_width_slopes))
        )

    @property
    def unpaid(self) -> str | None:
        if self._untrained_batch_norms:
            return "batch norm took its statistics from the tasks that would certify"
        return None

    def _current_learner(self) -> LastLayerLearner:
        """The learner at the hyper-posterior's current parameters."""
        self._set_batch_norm_mode(training=False)  # a callback may have stopped a round halfway
        prior = self.hyper.head().prior
        module = self.network.module

        # The module takes the prior's mean, so that its weights can be saved as one vector.
        for name, weight in self.hyper.shared_weights().items():
            self.network.parameters[name].copy_(weight)
        if len(prior.mean):
            mean_weights = self.learner.link.outputs(prior.mean)  # (outputs, inputs)
        else:  # a class-symmetric head
            mean_weights = 0 * prior.std[None]
        layer: Any = module.get_submodule(self.learner.last_layer)
        layer.weight.copy_(mean_weights[:, :-1])
        if _has_trainable_bias(layer):
            layer.bias.copy_(mean_weights[:, -1])

        stored_network = self.learner.network
        if (
            self._untrained_batch_norms
        ):  # their statistics are not weights, and are saved in the blueprint
            stored_network = replace(stored_network, blueprint=Blueprint.of(module))
        return replace(
            self.learner,
            network=stored_network,
            family=self.family,
            prior=prior.stored(),
            weights=to_numpy(self.network.current_weights()),
        )


def _has_trainable_bias(layer: torch.nn.Linear) -> bool:
    return layer.bias is not None and layer.bias.requires_grad
