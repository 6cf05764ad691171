"""Meta-training behind a pooled network: a task's earlier rows predict its next ones.

On large tables, tasks drift, repeat their rows, or have just one. The risk on the rows that were
adapted on then flatters a wide prior, and this does not.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from skmeta._families.base import HeadRecipe
from skmeta._learners.last_layer.learner import LastLayerLearner, fading
from skmeta._learners.last_layer.newton import Problem, find_mode, row_variances
from skmeta._learners.last_layer.trainer import LastLayerTrainer
from skmeta._runtime.device import to_device

# The pooled network has done the shared part, so the last layer starts narrow and moves little.
_RECIPE = HeadRecipe(10.0, 3.0, 150, most_steps=150, first_std=0.25, mean_pace=0.07)
_FEWEST_AHEAD, _ROWS_PER_STEP, _MOST_TASKS = 4, 1024, 256
_FIRST_MEMORY, _FIRST_FADING = 20.0, 0.5


class ForwardTrainer(LastLayerTrainer):
    """Rows without times are taken in their random order."""

    hides_task_columns = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments, recipe=_RECIPE)
        tasks, self._owners = self.tasks, self.tasks.owners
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
        self._cuts = self._visits[self.tasks.places(pool)]

    def _memory(self) -> tuple[Tensor, Tensor]:
        memory, power = (2 * self.hyper.link_settings[:2]).exp()
        return _FIRST_MEMORY * memory, _FIRST_FADING * power

    def _step_terms(self, price: float) -> tuple[Tensor, Tensor, Tensor]:
        rows, window, link, family = self.rows, self._window, self.learner.link, self.family
        cuts = self._rng.choice(self._cuts, self._n_tasks)
        tasks, device = self._owners[cuts], rows.y.device
        places = cuts[:, None] + np.arange(-window, max(_FEWEST_AHEAD, window // 2))
        starts = rows.starts[tasks, None]
        inside = (places >= starts) & (places < starts + rows.sizes[tasks, None])
        places = np.where(inside, places, starts)
        self._sizes = np.maximum(inside[:, :window].sum(1), 1)
        index, weights = to_device(self._order[places], device), to_device(inside, device).float()
        sizes = weights[:, window:].sum(1)
        weights = weights if rows.weights is None else weights * rows.weights[index]
        features = self.hyper.features(rows.X[index.flatten()]).unflatten(0, index.shape)
        head, y, worth = (
            self.hyper.head(),
            rows.y[index],
            1 / (self.learner.price * family.dispersion),
        )
        coordinates, offsets = head.coordinates(features), head.offsets(features, 0)
        known = worth * weights[:, :window]
        if self.tasks.time is not None:
            ends = np.searchsorted(self._visits, self._visits[places[:, :window]], side="right")
            ages = to_device((cuts[:, None] - ends).clip(min=0), device)
            known = known * fading(ages, *self._memory()) + 1e-12
        problem = Problem(
            link, coordinates[:, :window], offsets[..., :window], y[:, :window], known
        )
        with torch.no_grad():
            shift = find_mode(replace(problem), link.newton_steps[0], may_stop=False)[0]
        latents, gradient, precision = problem.linearise(shift)
        shift = problem.step(shift, latents, gradient, -precision.solve(gradient))

        ahead, y, weights = coordinates[:, window:], y[:, window:], weights[:, window:]
        means = offsets[..., window:] + shift @ ahead.mT
        variances = row_variances(ahead, precision.root, float(precision.is_by_rows))
        outputs = link.predictive(means, variances)[:, : family.n_outputs]
        risks = (family.losses(outputs, y) * weights).sum(1) / sizes
        with torch.no_grad():
            if (of_noise := family.noise_losses(means, variances, y, worth * weights)) is not None:
                self._noise_risks.append((of_noise * weights).sum() / sizes.sum())
            kls = precision.kls(shift).clamp(min=0)
        return risks.mean() / family.dispersion, risks, kls

    def _current_learner(self) -> LastLayerLearner:
        learner = super()._current_learner()
        if self.tasks.time is None:
            return learner
        memory, power = self._memory()
        return replace(learner, memory=(memory.item(), power.item()))
