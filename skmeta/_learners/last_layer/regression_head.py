"""Meta-training for a last layer that predicts a number, with Gaussian noise."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from skmeta._families.links import Identity, Link
from skmeta._learners.base import Solver
from skmeta._learners.kl_price import Tangent
from skmeta._learners.last_layer.hyper_posterior import Firmness
from skmeta._learners.last_layer.learner import LastLayerLearner
from skmeta._learners.last_layer.trainer import LastLayerTrainer
from skmeta._learners.rows import TaskRows
from skmeta._learners.sizing import LastLayerJobSize
from skmeta._learners.validation import FEWEST_ROWS, validation_episodes
from skmeta._runtime.device import to_numpy
from skmeta._runtime.workers import Runtime

_WIDENINGS = np.geomspace(1, 16, 33)


class RegressionTrainer(LastLayerTrainer):
    """Validation tasks say how much wider than the model's own the spreads must be."""

    _widenings = np.ones(2)  # of the noise's variance, and of the posterior's
    _judges = np.zeros(0, dtype=int)

    def _first_link(self, weights: np.ndarray) -> tuple[Link, np.ndarray]:
        return Identity(), weights

    def _take_steps(self, n_steps: int, pace: float) -> tuple[Tangent, float]:
        result = super()._take_steps(n_steps, pace)
        self._update_link()
        return result

    def _update_link(self) -> None:
        of_noise, of_posterior = self._widenings.tolist()
        link = Identity(of_noise * self.likelihood.dispersion, of_posterior)
        self._learner = replace(self._learner, likelihood=self.likelihood, link=link)

    def validate(self, tasks: np.ndarray) -> None:
        self._judges = tasks
        self._widen()
        super().validate(tasks)

    def finish(self, draw_seed: int | None) -> tuple[LastLayerLearner, float | None]:
        if self._shrinkage and self.n_steps == self.size.n_steps:
            # The prior may since have narrowed. It now knows these tasks, so they only widen it.
            self._widen()
            (of_mean, before), now = self._shrinkage.slopes, self._shrink(self._judges).slopes[1]
            self._shrinkage = replace(self._shrinkage, slopes=np.array([of_mean, max(before, now)]))
        return super().finish(draw_seed)

    def _widen(self) -> None:
        rows = self.rows[self._judges]
        levels = validation_episodes(
            rows.starts, rows.sizes, self._learner, self.network, fewest=FEWEST_ROWS[:2]
        )
        solver = self._current_learner().solver(Runtime(self.network.device))
        parts = [part for _, places in levels for part in self._errors(solver, rows, places)]
        squares, variances, weights = np.concatenate(parts, 1)
        noise = self.likelihood.dispersion * _WIDENINGS[:, None]
        totals = (noise + widening * variances for widening in _WIDENINGS)
        losses = np.stack([(squares / total + np.log(total)) @ weights for total in totals], 1)
        best = _WIDENINGS[list(np.unravel_index(losses.argmin(), losses.shape))]
        self._widenings = np.maximum(self._widenings, best)
        self._update_link()

    def _errors(self, solver: Solver, rows: TaskRows, places: np.ndarray) -> Iterator[np.ndarray]:
        """The squared errors, posterior variances and weights of query rows: (3, rows)."""
        link = cast(Identity, self._learner.link)
        for stack in solver.learner.stacks(places[1], solver.network):
            support, query = (
                replace(rows, starts=starts[stack], sizes=sizes[stack]).mapped(self.hyper.features)
                for starts, sizes in (places[:2], places[2:])
            )
            fixed, y = solver.fixed(support), to_numpy(query.y)
            for tasks, X, at, counted in query.each_once(solver.network):
                means, spreads = to_numpy(fixed.outputs(tasks, X)).swapaxes(0, 1)
                variances = (spreads**2 - link.noise_variance).clip(min=0) / link.widening
                yield np.stack([(y[at] - means) ** 2, variances, query.row_weights(at)])[:, counted]


class _LongJob(LastLayerJobSize):
    _fewest_steps = 500


class FreeRegressionTrainer(RegressionTrainer):
    """For clean curves, which need free shared layers and more steps to shape them."""

    firmness = Firmness(shared=1.0, covariance=3.0)
    job_size = _LongJob


class FirmRegressionTrainer(RegressionTrainer):
    """For noisy tables, on which a freer prior learns its tasks' noise."""

    firmness = Firmness(shared=3.0, covariance=10.0)
