"""Meta-training behind a pooled network: a task's earlier rows predict its next ones.

On a large table, `fit_prior` first trains a *pooled network* on the rows of all tasks together, and
fixes it. `ForwardTrainer` then trains the prior of a last layer that gets its outputs as features.

On such tables, tasks drift, repeat their rows, or have just one. The risk on the rows that were
adapted on then makes a wide prior look too good. So each step cuts tasks at a random row, adapts on
a *window* of support rows before the cut, and is scored on the query rows after it.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from skmeta._data.rows import Rows
from skmeta._learners.last_layer.learner import LastLayerLearner, fading_weights
from skmeta._learners.last_layer.newton import Problem, row_variances
from skmeta._learners.last_layer.options import HeadOptions
from skmeta._learners.last_layer.sites import find_sites, regression
from skmeta._learners.last_layer.trainer import (
    Batch,
    Gradients,
    HostBatch,
    LastLayerTrainer,
    task_means,
)
from skmeta._learners.settings import TrainSettings
from skmeta._learners.trainer import Build
from skmeta._runtime.workers import Runtime

# The pooled network has done the shared part, so the last layer starts narrow and moves little.
_OPTIONS = HeadOptions(
    shared_stiffness=10.0,
    covariance_stiffness=3.0,
    fewest_steps=150,
    most_steps=150,
    initial_std=0.25,
    mean_pace=0.07,
)
# The window is long enough that this fraction of all rows lie in tasks that fit into it whole,
# unless that would exceed `batch_size`.
_WINDOW_QUANTILE = 0.9
# The query rows are half as many as the window's, but at least so many.
_MIN_QUERY_ROWS = 4
# A step takes tasks until it has about so many support rows, or so many tasks.
_SUPPORT_ROWS_PER_STEP = 1024
_MAX_TASKS_PER_STEP = 256
# A row that n later rows have followed gets the weight (1 + n / scale) ** -power. Both numbers are
# learned, from these initial values.
_INITIAL_FADING_SCALE = 20.0
_INITIAL_FADING_POWER = 0.5


class ForwardTrainer(LastLayerTrainer):
    """Trains the prior to predict forward in time. If rows have times, it learns how they fade.

    Rows without times are taken in their random order. A *position* is an index into the rows as
    sorted by task and then by time. A *visit* is all the rows of one task that have the same time,
    such as the items of one order.
    """

    hides_task_columns = False

    def __init__(
        self, build: Build, tasks: Rows, settings: TrainSettings, runtime: Runtime
    ) -> None:
        super().__init__(build, tasks, settings, runtime, options=_OPTIONS)
        n_rows = len(tasks.y)
        # Tasks are stored one after another, so the task of row i is also that of position i.
        self._task_of_row = tasks.task_of_row
        times = np.arange(n_rows) if tasks.time is None else tasks.time
        self._row_at_position = np.lexsort((times, self._task_of_row))

        # For each position, the position at which its visit starts.
        is_new_time = np.diff(times[self._row_at_position]) != 0
        is_new_task = np.diff(self._task_of_row) != 0
        starts_a_visit = np.append(True, is_new_time | is_new_task)
        self._visit_starts = np.maximum.accumulate(np.where(starts_a_visit, np.arange(n_rows), 0))

        large_size = int(np.quantile(tasks.sizes[self._task_of_row], _WINDOW_QUANTILE))
        self._window = min(large_size, self.size.rows_per_task)
        n_affordable = min(_SUPPORT_ROWS_PER_STEP // self._window + 1, _MAX_TASKS_PER_STEP)
        self._cuts_per_step = settings.task_batch_size or n_affordable

    def train_on(self, pool: np.ndarray) -> None:
        super().train_on(pool)
        # One cut for each row, at the start of its visit, so that no visit predicts itself.
        self._cuts = self._visit_starts[self.tasks.row_indices(pool)]

    def _fading_settings(self) -> tuple[Tensor, Tensor]:
        """The current scale and power of `fading_weights`."""
        scale_multiplier, power_multiplier = (2 * self.hyper.log_multipliers[:2]).exp()
        return _INITIAL_FADING_SCALE * scale_multiplier, _INITIAL_FADING_POWER * power_multiplier

    def _draw(self) -> HostBatch:
        """Draw cuts. Each gives a batch's task: `_window` support rows, and then query rows.

        With times, "n_later_rows" (tasks, window) counts the rows between a visit and the cut.
        """
        window = self._window
        cuts = self._rng.choice(self._cuts, self._cuts_per_step)
        n_query_rows = max(_MIN_QUERY_ROWS, window // 2)
        positions = cuts[:, None] + np.arange(-window, n_query_rows)

        # A position outside the cut's task is padding, and points at the task's first row.
        tasks = self._task_of_row[cuts]
        starts = self.rows.starts[tasks, None]
        is_in_task = (positions >= starts) & (positions < starts + self.rows.sizes[tasks, None])
        positions = np.where(is_in_task, positions, starts)

        self._sizes = np.maximum(is_in_task[:, :window].sum(axis=1), 1)
        batch = self._host_batch(
            indices=self._row_at_position[positions],
            is_counted=is_in_task,
            n_scored_rows=is_in_task[:, window:].sum(axis=1),
        )
        if self.tasks.time is not None:
            support_visits = self._visit_starts[positions[:, :window]]
            visit_ends = np.searchsorted(self._visit_starts, support_visits, side="right")
            batch["n_later_rows"] = (cuts[:, None] - visit_ends).clip(min=0)
        return batch

    def _gradients(self, batch: Batch) -> Gradients:
        """The loss on the query rows, under the posterior from the support rows."""
        link, family = self.learner.link, self.family
        support, query = slice(self._window), slice(self._window, None)
        features, y = self._features_and_targets(batch)
        head = self.hyper.head()
        coordinates = head.coordinates(features)  # (tasks, rows, coordinates)
        offsets = head.offsets(features)  # (tasks, latents, rows)

        support_weights = self._nats_per_loss * batch["weights"][:, support]
        if "n_later_rows" in batch:
            scale, power = self._fading_settings()
            support_weights = support_weights * fading_weights(batch["n_later_rows"], scale, power)
        problem = Problem(
            link,
            features=coordinates[:, support],
            offsets=offsets[..., support],
            y=y[:, support],
            weights=support_weights,
        )
        # `find_sites` replaces each row by a Gaussian observation, without autograd. It gets a copy
        # of the problem, or it would cache a Gram matrix there that carries no gradient.
        sites = find_sites(replace(problem), averaged=False)
        posterior = regression(problem, sites)
        shift, precision = posterior.shift, posterior.precision

        query_coordinates = coordinates[:, query]
        query_y = y[:, query]
        query_weights = batch["weights"][:, query]
        means = offsets[..., query].baddbmm(shift, query_coordinates.mT)
        variances = row_variances(
            query_coordinates, precision.covariance_factor, precision.prior_variance
        )
        outputs = link.predictive(means, variances)[:, : family.n_outputs]
        risks = task_means(family.losses(outputs, query_y), query_weights, batch["row_fractions"])
        with torch.no_grad():
            noise_losses = family.noise.new_row_losses(
                means, variances, query_y, self._nats_per_loss * query_weights
            )
            self._add_noise_losses(noise_losses, query_weights, batch["row_fractions"])

        # The mean risk over the dispersion, as kl_coefficient * nats_per_loss = 1 / dispersion.
        loss = self.learner.kl_coefficient * self._nats_per_loss * risks.mean()
        return Gradients.of_loss(loss, report=lambda: [risks, precision.kls(shift).clamp(min=0)])

    def _current_learner(self) -> LastLayerLearner:
        learner = super()._current_learner()
        if self.tasks.time is None:
            return learner
        scale, power = self._fading_settings()
        return replace(learner, memory=(scale.item(), power.item()))
