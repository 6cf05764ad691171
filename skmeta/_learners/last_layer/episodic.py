"""The trainer of the last layer, for numbers and for classes that all tasks share.

A row's latent is a linear part, plus a network, plus its task's departure from both. Training
minimises the log loss of what a task is asked, after adapting to what it has seen: see `episodes`
for those, `episode_loss` for the arithmetic, and `episodic_prior` for the parameters. It goes
through three stages, whatever the size of the data.

1. The linear part starts from a `mixed_model`, and the network at 0 or from `row_descent`. Only
   the *variances* train: how much tasks differ and drift, and how noisy they are.
2. The *weights* train too, until the loss on left-out tasks stops falling. The best average of the
   parameters is kept (see `stopping`), which may be that of the first stage.
3. The left-out tasks join. The weights train on, in proportion to the steps that helped them.
"""

import math
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from enum import Enum, auto

import numpy as np
import torch
from torch import Tensor

from skmeta._data.rows import Rows
from skmeta._learners.last_layer.drift import Drift
from skmeta._learners.last_layer.episode_loss import EpisodeBatch, TaskModel, episode_losses
from skmeta._learners.last_layer.episodes import Episodes, EpisodeSampler
from skmeta._learners.last_layer.episodic_prior import EpisodicHyperPosterior
from skmeta._learners.last_layer.head import WIDTHS, Head, main_directions, narrowed
from skmeta._learners.last_layer.learner import LastLayerLearner
from skmeta._learners.last_layer.mixed_model import (
    MixedModel,
    Sample,
    explain_levels,
    fit_mixed_model,
)
from skmeta._learners.last_layer.over_time import SharedWalk, tasks_drift
from skmeta._learners.last_layer.row_descent import Prices, RowDescent
from skmeta._learners.last_layer.stopping import Average, BestSoFar, decay
from skmeta._learners.last_layer.trainer import Batch, HostBatch, LastLayerTrainer, StepLoss
from skmeta._learners.rows import combined
from skmeta._learners.settings import TrainSettings
from skmeta._learners.sizing import STEPS_PER_ROUND, LastLayerJobSize
from skmeta._learners.trainer import VALIDATE_AT, Build
from skmeta._learners.validation import targets_of
from skmeta._runtime.device import to_device, to_numpy
from skmeta._runtime.workers import Runtime
from skmeta.nn import SkipMLP

# If `max_iter` is "auto", a fit may take so many passes over the rows, within these limits on its
# steps. Most fits stop far sooner.
_MOST_PASSES = 150
_STEP_LIMITS = (600, 2000)
_USUAL_ROWS_PER_STEP = 1000

# The first stage has a round for each of these factors on the learning rate. The variances must be
# able to change a hundredfold in it, and then settle. It takes at most this share of all steps,
# and leaves out the first rounds if that is too few.
_VARIANCE_PACES = (3.0, 3.0, 2.0, 1.0)
_MAX_VARIANCE_SHARE = 0.3

# In the second stage at least this share of the tasks is left out, if validation tasks are fewer.
_LEFT_OUT_SHARE = 0.1
_STEPS_PER_CHECK = 20
# They are scored on episodes that have each row so many times, or as many as so many steps have.
_SCORES_PER_ROW = 12
_CHECKED_STEPS = 6
_UNCHECKED_STEPS = 200  # the length of the second stage if no task can be left out
_PATIENCE = 40  # steps without progress
_LEAST_PROGRESS = 6e-4  # in nats a row
_FEWEST_ROWS_TO_DESCEND = 8000  # fewer are each seen often enough in the episodes

# The weights take this share of their helpful steps again in the last stage. The variances take at
# least so many.
_JOINED_SHARE = 0.4
_FEWEST_JOINED_STEPS = 20

# A grouped model's head keeps the fewest main directions that cost less than this share of
# the log loss or the RMSE. They are found on so many rows.
_NARROWING_COST = 1e-3
_PROJECTED_ROWS = 1000


class _Stage(Enum):
    VARIANCES = auto()
    WEIGHTS = auto()
    JOINING = auto()  # the second stage has ended, and the left-out tasks have yet to join
    JOINED = auto()


class EpisodicTrainer(LastLayerTrainer):
    """Trains the prior on what it will be asked."""

    reads_columns = True
    hyper: EpisodicHyperPosterior

    def __init__(
        self, build: Build, tasks: Rows, settings: TrainSettings, runtime: Runtime
    ) -> None:
        super().__init__(build, tasks, settings, runtime)
        self._sampler = EpisodeSampler(tasks, max_window=self.size.rows_per_task)
        self._n_episodes = self.size.episodes_per_step(
            self._sampler.n_rows, asked=settings.task_batch_size
        )

        # With exposures, a row is adapted on as a rate, and scored as it is.
        device = self.network.device
        [y], [weights] = targets_of(tasks, self.family)
        self._scored_y = y.to(device)
        self._scored_weights = combined(weights.numpy(), self.rows.outlier_weights)
        zero_outputs = torch.zeros(1, 1, len(y), dtype=torch.float32, device="cpu")
        offsets = None if tasks.offset is None else tasks.offset[None]
        self._log_exposures = self.family.offset(zero_outputs, offsets)[0, 0].float().to(device)

        self._stage: _Stage | None = None  # until `train_on`
        self._last_step = self.size.n_steps  # unless `max_iter` is given, it is brought forward
        self._weight_steps = range(0)  # the steps in which the weights train
        self._checked: list[Episodes] = []  # of the left-out tasks
        self._best: BestSoFar | None = None
        self._width: int | None = None  # of the narrowed head
        self._shared_walk: SharedWalk | None = None
        self._has_rows_to_spare = False  # whether the mixed model took only some of the pool's rows

    def _job_size(self) -> LastLayerJobSize:
        batch_size = self.learner.settings.batch_size
        n_steps = int(
            np.clip(_MOST_PASSES * len(self.tasks.y) / _USUAL_ROWS_PER_STEP, *_STEP_LIMITS)
        )
        return LastLayerJobSize(
            self.settings,
            self.tasks.sizes,
            batch_size,
            self.network,
            fewest_steps=n_steps,
            most_steps=n_steps,
        )

    def _hyper_posterior(self) -> EpisodicHyperPosterior:
        return EpisodicHyperPosterior(
            self.network,
            self.learner,
            rank=self.size.rank,
            widths=self.settings.widths,
            n_columns=self._n_columns,
            n_rows=len(self.tasks.y),
            has_times=self.tasks.time is not None,
        )

    @property
    def _n_columns(self) -> int:
        """How many of the last layer's inputs are the row itself, which make the linear part."""
        # Behind another trainable layer, a `SkipMLP` would pass on that layer's outputs.
        first, *others = self.network.trainable
        has_linear_part = isinstance(first, SkipMLP) and not others
        return self.rows.X[0].numel() if has_linear_part else 0

    # The first stage.

    def train_on(self, pool: np.ndarray) -> None:
        if self._stage is not None:
            self._join()
            return
        self._stage = _Stage.VARIANCES
        n_tasks = self.tasks.n_tasks
        n_to_train = min(len(pool), n_tasks - int(_LEFT_OUT_SHARE * n_tasks))
        super().train_on(np.sort(self._rng.permutation(pool)[:n_to_train]))

        sampler = self._sampler
        sample, start = self._start_linear_part()
        gaps_in_span = None
        if sampler.has_times and tasks_drift(sample, start):
            gaps_in_span = sampler.usual_span / sampler.usual_gap
        self.hyper.start_variances(start, gaps_in_span)
        self._descend_on_rows(start)
        self._average = Average(list(self.hyper.parameters()))

    def _descend_on_rows(self, start: MixedModel) -> None:
        """Give the default network its head start."""
        has_network = self._n_columns and len(self.hyper.weight_offsets)
        is_worth_it = len(self.tasks.y) >= _FEWEST_ROWS_TO_DESCEND and not self.settings.is_trial
        if not (has_network and is_worth_it and len(self._pool) < self.tasks.n_tasks):
            return
        self.family = start.family
        self._price_hyper_kl()
        prices = Prices(self.settings.learning_rate, self._hyper_kl_coefficient)
        descent = RowDescent(self.hyper, self.rows, start, prices=prices, runtime=self.runtime)
        with closing(descent):
            descent.run(self._pool, self.size.n_steps, self._rng)

    def _start_linear_part(self) -> tuple[Sample, MixedModel]:
        """Fit a mixed model to the tasks that train, and start from it."""
        rows = self.rows[self._pool]
        columns = replace(rows, X=rows.X.flatten(1)[:, : self._n_columns])
        sample = Sample.of(columns, is_rough=self.settings.is_trial)
        self._has_rows_to_spare = len(sample.y) < rows.sizes.sum()
        has_times = self._sampler.has_times
        start = fit_mixed_model(sample, self.family, has_times=has_times)
        if self._n_columns:
            cold_changes = explain_levels(sample, start, has_times=has_times)
            self.hyper.start_linear_part(start.coefficients, cold_changes)
        if has_times:
            self._shared_walk = SharedWalk.fit(sample, start)
        return sample, start

    # Rounds.

    def _pace(self) -> float:
        """The average of the parameters settles by itself, so the rate need not fall to 0."""
        if self._stage is _Stage.VARIANCES:
            return _VARIANCE_PACES[(self.n_steps - self._n_variance_steps) // STEPS_PER_ROUND]
        return 1.0

    @property
    def _n_variance_steps(self) -> int:
        n_affordable = int(_MAX_VARIANCE_SHARE * self.size.n_steps / STEPS_PER_ROUND)
        return STEPS_PER_ROUND * int(np.clip(n_affordable, 1, len(_VARIANCE_PACES)))

    def _take_steps(self, n_steps: int, pace: float) -> None:
        self._join()
        weights = self.hyper.weights()
        trains_weights = self.n_steps in self._weight_steps
        if trains_weights != weights[0].requires_grad:
            for weight in weights:
                weight.requires_grad_(trains_weights)
            self._renew_step()
        super()._take_steps(n_steps, pace)
        if trains_weights:
            decay(weights, self._anchors, self.settings.learning_rate, n_steps)
        self._average.update()

        n_taken = self.n_steps + n_steps
        if self._stage is _Stage.WEIGHTS:
            self._check_progress(n_taken)
        elif self._stage is _Stage.VARIANCES and n_taken >= self._n_variance_steps:
            self._start_weights(n_taken)

    def _refit_noise(self) -> None:
        """The noise trains with all else. The bound's tangent only needs to know its size."""
        with torch.no_grad():
            self.family = self._model().family.on_host()

    # The second stage.

    def _start_weights(self, n_taken: int) -> None:
        self._stage = _Stage.WEIGHTS
        if self.settings.is_trial:  # the mixed model is enough to tell families apart
            self._last_step = n_taken
            return
        self._weight_steps = range(n_taken, self.size.n_steps)
        self._anchors = [weight.detach().clone() for weight in self.hyper.weights()]
        self._average.restart(self._average.values, n_rounds=0)
        left_out = np.setdiff1d(np.arange(self.tasks.n_tasks), self._pool)
        if len(left_out):
            self._checked = self._draw_many(left_out)
            losses = self._checked_losses()
            tasks = np.concatenate([episodes.tasks for episodes in self._checked])
            n_rows = self.tasks.sizes[left_out].sum()
            self._best = BestSoFar(
                self._average.values, losses, tasks, n_rows=n_rows, least_progress=_LEAST_PROGRESS
            )
        else:
            self._stop_after(n_taken + _UNCHECKED_STEPS)

    def _check_progress(self, n_taken: int) -> None:
        """Score the average on the left-out tasks if that is due, and stop if it has stalled."""
        n_weight_steps = n_taken - self._weight_steps.start
        is_out_of_steps = n_taken >= VALIDATE_AT * self.size.n_steps
        is_due = is_out_of_steps or n_weight_steps % _STEPS_PER_CHECK == 0
        if self._best is None or not is_due:
            return
        with self._average.in_place():
            losses = self._checked_losses()
        self._best.consider(self._average.values, losses, n_weight_steps)
        has_stalled = self.settings.max_iter is None and self._best.has_stalled(
            n_weight_steps, _PATIENCE
        )
        if has_stalled or is_out_of_steps:
            self._go_back_to_best()

    def _go_back_to_best(self) -> None:
        self._stage = _Stage.JOINING
        if self._best is not None:
            self._average.restart(self._best.values, self._best.n_steps // STEPS_PER_ROUND)
            self.optimizer.forget_momentum()

    @property
    def is_validation_due(self) -> bool:
        return self._stage is _Stage.JOINING

    def validate(self, tasks: Rows) -> None:
        """These tasks are among the left-out ones, which have chosen the best parameters."""
        if self._stage is not _Stage.JOINING:  # training was cut short
            self._go_back_to_best()

    # The last stage.

    def _join(self) -> None:
        """Go on with all tasks, if the second stage has just ended."""
        if self._stage is not _Stage.JOINING or self.settings.is_trial:
            return
        self._stage = _Stage.JOINED
        super().train_on(np.arange(self.tasks.n_tasks))
        n_helpful = 0 if self._best is None else self._best.n_steps

        # The linear part moves by what the left-out tasks change in the mixed model.
        weights = [weight.detach() for weight in self.hyper.weights()]
        before = [weight.clone() for weight in weights]
        if not self._has_rows_to_spare:
            self._start_linear_part()
        if n_helpful:
            torch._foreach_add_(self._anchors, torch._foreach_sub(weights, before))
        parameters = [parameter.detach() for parameter in self.hyper.parameters()]
        self._average.restart(parameters, n_helpful // STEPS_PER_ROUND)

        n_more = round(_JOINED_SHARE * n_helpful)
        self._weight_steps = range(self.n_steps, self.n_steps + n_more)
        self._stop_after(self.n_steps + max(n_more, _FEWEST_JOINED_STEPS))

    def _stop_after(self, n_steps: int) -> None:
        if self.settings.max_iter is None:
            self._last_step = min(self._last_step, n_steps)

    @property
    def is_finished(self) -> bool:
        return self.n_steps >= self._last_step

    # Batches and their losses.

    def _draw(self) -> HostBatch:
        episodes = self._sampler.draw(self._pool, self._n_episodes, self._rng)
        self._sizes = episodes.is_support.sum(axis=1).clip(min=1)
        batch = self._host_batch(episodes)
        if self._task_columns.hides_any:
            may_memorise = self.n_steps in self._weight_steps  # the variances alone cannot
            hidden = self._task_columns.draw(len(episodes.tasks), self._rng)
            batch["hidden"] = hidden & may_memorise
        return batch

    def _draw_many(self, pool: np.ndarray) -> list[Episodes]:
        """Enough steps' episodes to score the tasks in `pool` on."""
        n_wanted = _SCORES_PER_ROW * self.tasks.sizes[pool].sum()
        n_steps = min(
            _CHECKED_STEPS, math.ceil(n_wanted / (self._n_episodes * self._sampler.n_rows))
        )
        return [self._sampler.draw(pool, self._n_episodes, self._rng) for _ in range(n_steps)]

    def _host_batch(self, episodes: Episodes) -> HostBatch:
        indices = episodes.indices
        weights = 1 if self._row_weights is None else self._row_weights[indices]
        is_counted = episodes.is_support | episodes.is_query
        assert self._scored_weights is not None
        return {
            "indices": indices,
            "gaps": episodes.gaps.astype(np.float32),
            "is_query": episodes.is_query,
            "weights": (episodes.is_support * weights).astype(np.float32),
            "scored_weights": is_counted * self._scored_weights[indices],
        }

    def _episode_batch(self, batch: Batch) -> EpisodeBatch:
        features, y = self._features_and_targets(batch)
        if "hidden" in batch and self._n_columns:
            features = self._with_true_columns(features, batch["indices"])
        return EpisodeBatch(
            window=self._sampler.window,
            features=features,
            gaps=batch["gaps"],
            is_query=batch["is_query"],
            y=y,
            weights=batch["weights"],
            scored_y=self._scored_y[batch["indices"]],
            scored_weights=batch["scored_weights"],
            log_exposures=self._log_exposures[batch["indices"]],
        )

    def _with_true_columns(self, features: Tensor, indices: Tensor) -> Tensor:
        """Hide nothing from the linear part. It cannot memorise, and would take that for noise."""
        of_network, _, constant = features.tensor_split([-self._n_columns - 1, -1], dim=2)
        return torch.cat([of_network, self.rows.X[indices], constant], dim=2)

    def _model(self) -> TaskModel:
        return self.hyper.model(self.learner.kl_coefficient)

    def _loss(self, batch: Batch) -> StepLoss:
        log_losses, risks, kls = episode_losses(self._model(), self._episode_batch(batch))
        return StepLoss(log_losses.mean(), risks, kls)

    def _on_device(self, episodes: Episodes) -> EpisodeBatch:
        device = self.network.device
        arrays = self._host_batch(episodes)
        return self._episode_batch({name: to_device(part, device) for name, part in arrays.items()})

    @torch.no_grad()
    def _checked_losses(self) -> np.ndarray:
        """The log loss of each of the left-out tasks' episodes, at the current parameters."""
        return _losses_of(map(self._on_device, self._checked), self._model())

    # Finishing.

    def finish(self, draw_seed: int | None) -> tuple[LastLayerLearner, float | None]:
        with self._average.in_place():
            return super().finish(draw_seed)

    @torch.no_grad()
    def _current_learner(self) -> LastLayerLearner:
        model = self._model()
        head = self._narrowed_head(model) if self.settings.narrows_head else model.head
        drift = None
        if model.drift is not None:
            gap = self._sampler.usual_gap
            in_gaps = model.drift.on_host()
            timescales = gap * in_gaps.timescales.astype(float)
            drift = Drift(in_gaps.stds, timescales, step=gap, shared=self._shared_walk)
        return replace(
            self._learner_with(head),
            family=model.family.on_host(),
            drift=drift,
            noise=model.noise and model.noise.on_host(),
            cold_start=model.cold_start.on_host(),
        )

    def _narrowed_head(self, model: TaskModel) -> Head:
        """The head with as few coordinates as will do, which makes each task a small vector."""
        stride = -(-len(self.rows.X) // _PROJECTED_ROWS)
        widest = main_directions(model.head, self.hyper.features(self.rows.X[::stride]))
        if self.settings.is_trial:
            return widest
        if self._width is None:  # it is chosen once, before the left-out tasks have trained
            self._width = self._narrowest_width(model, widest)
        # The filter's work is cubic in the width, so tasks that drift never keep them all.
        if self._width > max(WIDTHS) and model.drift is None:
            return model.head
        return narrowed(widest, self._width)

    def _narrowest_width(self, model: TaskModel, widest: Head) -> int:
        episodes = self._checked or self._draw_many(self._pool)
        batches = [self._on_device(part) for part in episodes]
        losses = _losses_of(batches, model)
        # For numbers, a rise of the log loss by some nats is a rise of the RMSE by that share.
        tolerance = _NARROWING_COST * (1 if self.family.targets.are_numbers else losses.mean())
        for width in WIDTHS:
            costs = _losses_of(batches, model._replace(head=narrowed(widest, width))) - losses
            standard_error = costs.std() / len(costs) ** 0.5
            # On few rows, where a narrow head saves little, a low cost may be luck.
            is_all = width >= widest.n_coordinates == len(widest.prior.std)
            if is_all or costs.mean() + standard_error / 2 < tolerance:
                return width
        return model.head.n_coordinates


@torch.no_grad()
def _losses_of(batches: Iterable[EpisodeBatch], model: TaskModel) -> np.ndarray:
    """The log loss of each episode."""
    return to_numpy(torch.cat([episode_losses(model, batch).log_losses for batch in batches]))
