"""A head start for the default network: plain minibatches of rows, from any tasks.

An episode is what users will ask, but solving it is dear, and its rows are all of one task. What
the tasks share can be learned far sooner from single rows. So `EpisodicTrainer` first takes such
steps, with each task's level fixed where the mixed model puts it. They move the same parameters at
the same price in hyper-KL, and stop by the same rule (see `stopping`). If the network does not
clearly help left-out tasks, it stays at its start.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from skmeta._learners.last_layer.episodic_prior import EpisodicHyperPosterior
from skmeta._learners.last_layer.mixed_model import MixedModel, Sample, fit_levels
from skmeta._learners.last_layer.stopping import Average, BestSoFar, decay
from skmeta._learners.optimizer import Adam
from skmeta._learners.rows import TaskRows
from skmeta._learners.sizing import STEPS_PER_ROUND
from skmeta._runtime.cuda_graph import Feed, GraphedStep
from skmeta._runtime.device import to_device, to_numpy
from skmeta._runtime.workers import Runtime

_ROWS_PER_STEP = 1024
# The trainer's learning rate is multiplied by the first, and its weight decay by the second. Most
# of a table's finer structure shows only over hundreds of steps, and must not decay meanwhile.
_ROW_PACE = 0.4
_ROW_DECAY = 0.15
# It stops after so many steps without progress, or so many passes over the rows if that is more.
_ROW_PATIENCE = 60
_PATIENT_PASSES = 1.5
# Progress is a fall of the loss that makes all rows together likelier by so many nats. So a larger
# table, which can afford more steps and supports finer structure, goes on for smaller gains.
_LEAST_NATS = 30.0
_ROUNDS_PER_CHECK = 3
_CHECKED_ROWS = 8000  # the most rows on which left-out tasks are scored


class Prices(NamedTuple):
    """What the trainer's own steps go by."""

    learning_rate: float
    hyper_kl_coefficient: Tensor


class RowDescent:
    """Trains the shared layers of `hyper`, and the mean of its last layer, in place."""

    def __init__(
        self,
        hyper: EpisodicHyperPosterior,
        rows: TaskRows,
        start: MixedModel,
        *,
        prices: Prices,
        runtime: Runtime,
    ) -> None:
        self._hyper = hyper
        self._rows = rows
        self._prices = prices
        family = start.family.on(rows.y.device)
        self._link = family.link
        sample = Sample.whole(rows)
        self._weights = sample.weights / family.noise.dispersion
        self._levels = fit_levels(sample, start).to(rows.X)[sample.task_of_row]

        self._parameters = hyper.shared_parameters()
        self._optimizer = Adam(self._parameters, _ROW_PACE * prices.learning_rate)
        self._feed = Feed(runtime.device)
        self._graphed_step = GraphedStep(self._step, runtime.device, runtime.cuda_graph)

    def close(self) -> None:
        """Free the rows now. The step refers back to this object, which would keep them alive."""
        vars(self).clear()

    def run(self, pool: np.ndarray, most_steps: int, rng: np.random.Generator) -> None:
        """Train on the tasks in `pool`, and keep the average that does best on the others."""
        is_training = np.isin(self._rows.host.task_of_row, pool)
        training = np.flatnonzero(is_training)
        checked = rng.permutation(np.flatnonzero(~is_training))[:_CHECKED_ROWS]
        checked_tasks = self._rows.host.task_of_row[checked]
        checked_on_device = to_device(checked, self._rows.y.device)

        anchors = [parameter.detach().clone() for parameter in self._parameters]
        average = Average(self._parameters)
        first_losses = self._losses(checked_on_device)
        best = BestSoFar(
            average.values,
            first_losses,
            checked_tasks,
            n_rows=len(checked),
            least_progress=_LEAST_NATS / len(training),
        )
        patience = max(_ROW_PATIENCE, int(_PATIENT_PASSES * len(training) / _ROWS_PER_STEP))
        n_steps = 0
        while n_steps < most_steps and not best.has_stalled(n_steps, patience):
            for _ in range(_ROUNDS_PER_CHECK):
                self._take_steps(rng.choice(training, size=(STEPS_PER_ROUND, _ROWS_PER_STEP)))
                decay_rate = _ROW_DECAY * self._prices.learning_rate
                decay(self._parameters, anchors, decay_rate, STEPS_PER_ROUND)
                average.update()
                n_steps += STEPS_PER_ROUND
            with average.in_place():
                best.consider(average.values, self._losses(checked_on_device), n_steps)
        average.restart(best.values, n_rounds=0)

    def _take_steps(self, batches: np.ndarray) -> None:
        self._feed.load([{"indices": indices} for indices in batches])
        for _ in batches:
            self._graphed_step()

    def _latents(self, indices: Tensor) -> Tensor:
        """The rows pass as one task: (1, latents, rows)."""
        features = self._hyper.features(self._rows.X.index_select(0, indices))
        levels = self._levels.index_select(0, indices)
        return levels.addmm(features, self._hyper.mean().T).T[None]

    def _losses(self, indices: Tensor) -> np.ndarray:
        """Each row's loss, in nats."""
        losses = self._link.losses(self._latents(indices), self._rows.y[indices][None])
        return to_numpy(losses[0] * self._weights[indices])

    def _step(self) -> None:
        indices = next(self._feed)["indices"]
        with torch.enable_grad():
            losses = self._link.losses(self._latents(indices), self._rows.y[indices][None])
            loss = losses[0] @ self._weights[indices].to(losses) / len(indices)
        self._hyper.set_gradients(loss, self._prices.hyper_kl_coefficient, among=self._parameters)
        self._optimizer.step()
