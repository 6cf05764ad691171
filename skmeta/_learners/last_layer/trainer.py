"""What the trainers of the last layer share: each step solves a fresh minibatch of tasks.

`fit_prior` drives a `LastLayerTrainer` as `Trainer` describes. The host draws the rows of a round's
minibatches at once (`_draw`). Each `step` then takes one minibatch's `_loss` on the device, and
moves the hyper-posterior. `episodic` and `symmetric_head` write those two methods.

A *round* is a few steps on the device. Between rounds the trainer takes the bound's *tangent*, its
linear approximation, which gives the coefficient of the hyper-KL for the next round.
"""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from skmeta._data.rows import Rows
from skmeta._families.links import OneHot
from skmeta._learners.gaussians import StoredPrior
from skmeta._learners.last_layer.features import find_last_layer
from skmeta._learners.last_layer.head import Head
from skmeta._learners.last_layer.hyper_posterior import LastLayerHyperPosterior
from skmeta._learners.last_layer.learner import LastLayerLearner
from skmeta._learners.optimizer import Adam
from skmeta._learners.settings import TrainSettings
from skmeta._learners.sizing import LastLayerJobSize
from skmeta._learners.tangent import loss_per_nat
from skmeta._learners.trainer import Build, Trainer
from skmeta._network.blueprint import Blueprint
from skmeta._runtime.cuda_graph import Feed, GraphedStep
from skmeta._runtime.device import to_numpy, zeros
from skmeta._runtime.workers import Runtime

# One step's arrays by name, as a `Feed` takes and gives them. Subclasses add more.
#   "indices" (tasks, rows): where each row is in the trainer's `rows`.
#   "weights" (tasks, rows): each row's weight, which is 0 for padding.
#   "hidden" (tasks, 1, columns): the columns that `TaskColumns` hides, if there are any.
HostBatch = dict[str, np.ndarray]
Batch = dict[str, Tensor]


class StepLoss(NamedTuple):
    """What a step minimises, and what it reports of each of its tasks."""

    loss: Tensor  # in nats a row
    risks: Tensor
    kls: Tensor


class NoLastLayerError(ValueError):
    """The module does not end in a linear layer that can be solved for."""


class LastLayerTrainer(Trainer):
    """Each step solves a fresh minibatch of tasks, so no posterior is kept between steps."""

    shares_layers = True
    largest_kl_coefficient = 1.1
    hyper: LastLayerHyperPosterior
    learner: LastLayerLearner
    optimizer: Adam
    size: LastLayerJobSize
    # A subclass sets this link to train a class-symmetric head. None means the family's own link.
    _initial_ridge_link: ClassVar[OneHot | None] = None

    def __init__(
        self, build: Build, tasks: Rows, settings: TrainSettings, runtime: Runtime
    ) -> None:
        super().__init__(build, tasks, settings, runtime)
        batch_sizes = np.minimum(tasks.sizes, self.size.rows_per_task)
        # The bound sees a large task as one minibatch, but all its rows are evidence for the prior.
        # So the hyper-KL counts only by this fraction.
        self._fraction_of_rows_seen = batch_sizes.sum() / tasks.sizes.sum()
        self._row_weights = None if self.rows.weights is None else to_numpy(self.rows.weights)

        self.learner = self._untrained_learner(usual_size=int(np.median(batch_sizes)))
        self.hyper = self._hyper_posterior()
        self.optimizer = Adam(self.hyper.parameters(), settings.learning_rate)
        self._untrained_batch_norms = self.hyper.untrained_batch_norms()

        # It changes between rounds, so it stays where a graph can refer to it.
        self._hyper_kl_coefficient = zeros(device=self.network.device)

        # The first tangent is taken before any round, at the risk of guessing and a KL of 1.
        self._sizes = np.full(self.size.tasks_per_step, self.learner.usual_size)
        self._kls = torch.ones(self.size.tasks_per_step, dtype=torch.float64, device="cpu")
        self._risks = self.family.chance_risk * self._kls
        if settings.kl_weight is None:  # "auto"
            automatic = replace(self.learner.settings, kl_weight=self._automatic_kl_weight())
            self.learner = replace(self.learner, settings=automatic)

    @abstractmethod
    def _hyper_posterior(self) -> LastLayerHyperPosterior:
        """All that is to be learned, around the untrained `learner`."""

    def _untrained_learner(self, usual_size: int) -> LastLayerLearner:
        """A learner whose prior is centred on the module's last layer, with std 1/sqrt(fan-in)."""
        start, network = self.learner, self.network
        example = zeros(2, *start.network.row_shape, device=network.device)
        name = find_last_layer(network.module, example)
        if name is None:
            raise NoLastLayerError(
                'adapt_layers="last" needs a module that ends in a trainable torch.nn.Linear. That '
                "layer must have no hook and be used only once, and the module must return its "
                'output unchanged. Change the module, or use adapt_layers="all".'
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
        self._renew_step()

    def _renew_step(self) -> None:
        """Drop any CUDA graph. It takes this whenever a step is to do other work than before."""
        self._graphed_step = GraphedStep(self.step, self.network.device, self.runtime.cuda_graph)

    def _price_hyper_kl(self) -> None:
        tangent, _ = self._tangent()
        self._hyper_kl_coefficient.fill_(self._fraction_of_rows_seen * tangent.hyper_kl_coefficient)

    def _take_steps(self, n_steps: int, pace: float) -> None:
        self._price_hyper_kl()
        self._feed.load([self._draw() for _ in range(n_steps)])

        self._set_batch_norm_mode(training=True)
        for _ in range(n_steps):
            self._graphed_step()
        self._set_batch_norm_mode(training=False)
        self._risks, self._kls = torch.stack(self._report).detach().cpu().double()

    def _set_batch_norm_mode(self, *, training: bool) -> None:
        for layer in self._untrained_batch_norms:
            layer.train(training)

    @abstractmethod
    def _draw(self) -> HostBatch:
        """Draw one step's batch, and leave its tasks' numbers of rows in `_sizes`."""

    # Steps, on the device.

    def step(self) -> None:
        """Take one step. It moves nothing to or from the host, so a CUDA graph can replay it."""
        with torch.enable_grad():
            loss, *self._report = self._loss(next(self._feed))
        self.hyper.set_gradients(loss, self._hyper_kl_coefficient)
        self.after_gradients()
        self.optimizer.step()

    @abstractmethod
    def _loss(self, batch: Batch) -> StepLoss:
        """The loss of one step's batch."""

    def _features_and_targets(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The batch's features (tasks, rows, inputs) and targets (tasks, rows)."""
        indices = batch["indices"]
        X = self.rows.X.index_select(0, indices.flatten())
        y = self.rows.y.index_select(0, indices.flatten())
        if "hidden" in batch:
            X_by_task = X.unflatten(0, indices.shape)
            X = self._task_columns.hide(X_by_task, batch["hidden"]).flatten(0, 1)
        return self.hyper.features(X).unflatten(0, indices.shape), y.view_as(indices)

    # Finishing.

    def finish(self, draw_seed: int | None) -> tuple[LastLayerLearner, float | None]:
        hyper_kl = None if draw_seed is None else self.hyper.draw(draw_seed)
        return self._current_learner(), hyper_kl

    @property
    def unpaid(self) -> str | None:
        if self._untrained_batch_norms:
            return "batch norm took its statistics from the tasks that would certify"
        return None

    @abstractmethod
    def _current_learner(self) -> LastLayerLearner:
        """The learner at the hyper-posterior's current parameters."""

    def _learner_with(self, head: Head) -> LastLayerLearner:
        """The learner with the current shared layers, and this prior over the last one."""
        self._set_batch_norm_mode(training=False)  # a callback may have stopped a round halfway
        prior = head.prior
        module = self.network.module

        # The module takes the prior's mean, so that its weights can be saved as one vector.
        for name, weight in self.hyper.shared_weights().items():
            self.network.parameters[name].copy_(weight)
        if len(prior.mean):
            mean_weights = self.learner.link.output_weights(prior.mean)  # (outputs, inputs)
        else:  # a class-symmetric head
            mean_weights = 0 * prior.std[None]
        layer: Any = module.get_submodule(self.learner.last_layer)
        layer.weight.copy_(mean_weights[:, :-1])
        if _has_trainable_bias(layer):
            layer.bias.copy_(mean_weights[:, -1])

        stored_network = self.learner.network
        # A batch norm's statistics are not weights, and are saved in the blueprint.
        if self._untrained_batch_norms:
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
