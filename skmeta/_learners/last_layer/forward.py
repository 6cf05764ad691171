"""Meta-training behind a pooled network: a task's earlier rows predict its next ones.

On large tables, tasks drift, repeat their rows, or have just one. The risk on the rows that were
adapted on then flatters a wide prior, and this does not.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from skmeta._learners.last_layer.learner import LastLayerLearner, fading
from skmeta._learners.last_layer.newton import Problem, row_variances
from skmeta._learners.last_layer.options import HeadOptions
from skmeta._learners.last_layer.sites import find_sites, regression
from skmeta._learners.last_layer.trainer import Batch, Gradients, LastLayerTrainer, task_means

# The pooled network has done the shared part, so the last layer starts narrow and moves little.
_OPTIONS = HeadOptions(10.0, 3.0, 150, most_steps=150, first_std=0.25, mean_pace=0.07)
_FEWEST_AHEAD, _ROWS_PER_STEP, _MOST_TASKS = 4, 1024, 256
_FIRST_MEMORY, _FIRST_FADING = 20.0, 0.5


class ForwardTrainer(LastLayerTrainer):
    """Rows without times are taken in their random order."""

    hides_task_columns = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments, options=_OPTIONS)
        tasks, self._owners = self.tasks, self.tasks.task_of_row
        times = np.arange(len(tasks.y)) if tasks.time is None else tasks.time
        self._order = np.lexsort((times, self._owners))
        is_first = np.append(
            True, (np.diff(times[self._order]) != 0) | (np.diff(self._owners) != 0)
        )
        self._visits = np.maximum.accumulate(is_first * np.arange(len(is_first)))  # their starts
        usual = int(np.quantile(tasks.sizes[self._owners], 0.9))
        self._window = min(usual, self.size.rows_per_task)
        self._n_tasks = self.settings.task_batch_size or min(
            _ROWS_PER_STEP // self._window + 1, _MOST_TASKS
        )

    def train_on(self, pool: np.ndarray) -> None:
        super().train_on(pool)
        self._cuts = self._visits[self.tasks.row_indices(pool)]

    def _memory(self) -> tuple[Tensor, Tensor]:
        memory, power = (2 * self.hyper.link_settings[:2]).exp()
        return _FIRST_MEMORY * memory, _FIRST_FADING * power

    def _draw(self) -> dict[str, np.ndarray]:
        rows, window = self.rows, self._window
        cuts = self._rng.choice(self._cuts, self._n_tasks)
        tasks = self._owners[cuts]
        places = cuts[:, None] + np.arange(-window, max(_FEWEST_AHEAD, window // 2))
        starts = rows.starts[tasks, None]
        inside = (places >= starts) & (places < starts + rows.sizes[tasks, None])
        places = np.where(inside, places, starts)
        self._sizes = np.maximum(inside[:, :window].sum(1), 1)
        batch = self._batch(self._order[places], inside, inside[:, window:].sum(1))
        if self.tasks.time is not None:
            ends = np.searchsorted(self._visits, self._visits[places[:, :window]], side="right")
            batch["ages"] = (cuts[:, None] - ends).clip(min=0)
        return batch

    def _slopes(self, batch: Batch) -> Gradients:
        (features, y), head, window = self._rows_of(batch), self.hyper.head(), self._window
        link, family, parts = self.learner.link, self.family, batch["parts"]
        coordinates, offsets = head.coordinates(features), head.offsets(features, 0)
        known, weights = self._worth * batch["weights"][:, :window], batch["weights"][:, window:]
        if "ages" in batch:
            known = known * fading(batch["ages"], *self._memory())
        given = coordinates[:, :window], offsets[..., :window], y[:, :window], known
        sites = find_sites(Problem(link, *given), averaged=False)
        found = regression(Problem(link, *given), *sites)
        shift, precision, ahead, y = (
            found.shift,
            found.precision,
            coordinates[:, window:],
            y[:, window:],
        )
        means = offsets[..., window:].baddbmm(shift, ahead.mT)
        variances = row_variances(ahead, precision.root, float(precision.is_by_rows))
        outputs = link.predictive(means, variances)[:, : family.n_outputs]
        risks = task_means(family.losses(outputs, y), weights, parts)
        with torch.no_grad():
            losses = family.noise.new_row_losses(means, variances, y, self._worth * weights)
            self._add_noise(losses, weights, parts)
        loss = self.learner.kl_coefficient * self._worth * risks.mean()
        return Gradients([loss], None, lambda: [risks, precision.kls(shift).clamp(min=0)])

    def _current_learner(self) -> LastLayerLearner:
        learner = super()._current_learner()
        if self.tasks.time is None:
            return learner
        memory, power = self._memory()
        return replace(learner, memory=(memory.item(), power.item()))
