"""Joint training of the hyper-posterior and the tasks' posteriors (section 6 of the paper)."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from skmeta._data.rows import Rows
from skmeta._families.noise import Shrinkage
from skmeta._learners.all_layers.choice import CANDIDATES, Candidates, Choice, choose, widened
from skmeta._learners.all_layers.descent import Descent
from skmeta._learners.all_layers.hyper_posterior import HyperPosterior
from skmeta._learners.all_layers.learner import AllLayersLearner
from skmeta._learners.all_layers.noise import TrainingNoise
from skmeta._learners.gaussians import WeightPrior
from skmeta._learners.optimizer import Adam
from skmeta._learners.trainer import Trainer
from skmeta._learners.validation import fit_shrinkage
from skmeta._runtime.cuda_graph import GraphedStep
from skmeta._runtime.device import to_device, zeros
from skmeta._runtime.seeds import Stream, derive

POSTERIOR_BYTES = 2**29
_CATCH_UP_ROUNDS = 3


class _WaitingPosteriors:
    """The posteriors of the tasks that are not in the current minibatch.

    If they would outgrow `POSTERIOR_BYTES` none is kept, and every visit starts afresh.
    """

    def __init__(self, n_tasks: int, n_coordinates: int, device: torch.device) -> None:
        self.holds = np.zeros(n_tasks, dtype=bool)
        fits = 8 * n_tasks * n_coordinates <= POSTERIOR_BYTES
        self._store = zeros(2, n_tasks * fits, n_coordinates, device=device)
        self._store[1] = 1

    def put(self, tasks: np.ndarray, shift: Tensor, scale: Tensor) -> None:
        if self._store.numel():
            self._store[0, tasks], self._store[1, tasks] = shift, scale
            self.holds[tasks] = True

    def get(self, tasks: np.ndarray) -> tuple[Tensor | float, Tensor | float]:
        return (self._store[0, tasks], self._store[1, tasks]) if self._store.numel() else (0.0, 1.0)


class AllLayersTrainer(Trainer):
    """Trains in rounds: a minibatch of tasks takes a few steps, and the prior moves with them."""

    largest_kl_coefficient = 0.78
    hyper: HyperPosterior
    learner: AllLayersLearner
    _hyper_class: ClassVar[type[HyperPosterior]] = HyperPosterior
    _candidates: ClassVar[Candidates] = CANDIDATES

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        network, rank = self.network, self.size.rank
        self._choice: Choice | None = None
        self._shrinkage: Shrinkage | None = None
        seed = derive(self.learner.settings.seed, Stream.FACTORS)
        self.hyper = self._hyper_class(network, rank, self.settings.widths, seed)
        self.optimizer = Adam(self.hyper.parameters(), self.settings.learning_rate, eps=1e-12)
        self._n_coordinates = network.n_weights + rank
        self._waiting = _WaitingPosteriors(len(self.rows), self._n_coordinates, network.device)
        self._hyper_noise = self._noise(1, self.hyper.size)
        self._tasks = np.zeros(0, dtype=int)

    def _noise(self, n_tasks: int, size: int) -> TrainingNoise:
        seed, slack = int(self._rng.integers(2**32)), self.learner.constants.noise_slack
        return TrainingNoise(n_tasks, size, seed, self.network.device, slack)

    def train_on(self, pool: np.ndarray) -> None:
        self._put_aside()
        super().train_on(pool)
        self._tasks = pool[:0]
        count = min(len(pool), self.size.tasks_per_step)
        largest = self.rows[pool[np.argsort(-self.rows.sizes[pool])[:count]]]
        noise, learner = self._noise(count, self._n_coordinates), self.learner
        self._descent = Descent(
            self.network,
            largest,
            noise,
            learner.family,
            learner.settings.batch_size,
            learner.constants,
        )
        if self._task_columns:
            self._hidden = to_device(self._task_columns.draw(count, self._rng), self.network.device)
            self._descent.hide_columns = partial(self._task_columns.hide, hidden=self._hidden)
        self._task_weights = zeros(count, device=self.network.device)
        self._hyper_kl_coefficient = zeros(device=self.network.device)
        generators = [noise.generator, self._hyper_noise.generator]
        self._step = GraphedStep(
            self.step, self.network.device, self.runtime.cuda_graph, generators
        )

    def step(self) -> None:
        prior = self.hyper.prior(next(self._hyper_noise))
        slopes = {
            "task_weights": self._task_weights,
            "hyper_kl_coefficient": self._hyper_kl_coefficient,
        }
        self._descent.step(prior, partial(self.hyper.set_gradients, prior, **slopes))
        self.after_gradients()
        self.optimizer.step()

    def _take_steps(self, n_steps: int, pace: float) -> None:
        if len(self._tasks) < len(self._pool):
            self._next_tasks()
        if self._task_columns:  # in place, for a CUDA graph
            hidden = self._task_columns.draw(len(self._hidden), self._rng)
            self._hidden.copy_(torch.from_numpy(hidden))
        self._follow_tangent(pace)
        self._risks, self._kls = self._descent.run(self._step, n_steps)

    def validate(self, tasks: Rows) -> None:
        # What is chosen now suits the present noise, so the learner keeps that.
        self.learner = learner = self._at_the_centre()
        candidates = self._candidates if self.settings.kl_weight is None else [self._assumed()[:2]]
        self._choice = choose(learner, tasks, candidates, self.runtime)
        self.learner = learner = replace(learner, family=self._choice.family or learner.family)
        self._shrinkage = fit_shrinkage(learner, self.tasks, tasks, self.runtime.device)

    def _as_chosen(
        self, learner: AllLayersLearner, prior: WeightPrior, choice: Choice
    ) -> AllLayersLearner:
        return replace(
            learner,
            prior=widened(prior, self.network, choice.extra_std).stored(),
            settings=replace(learner.settings, kl_weight=choice.kl_weight),
            temperatures=choice.temperatures,
        )

    def _at_the_centre(self) -> AllLayersLearner:
        return replace(self.learner, family=self.family, prior=self.hyper.prior().stored())

    def _assumed(self) -> Choice:
        return Choice.assumed(self.learner.settings.kl_weight, len(self.rows))

    def finish(self, draw_seed: int | None) -> tuple[AllLayersLearner, float | None]:
        learner, prior, hyper_kl = self.learner, self.hyper.prior(), None
        choice, shrinkage = self._choice or self._assumed(), self._shrinkage
        if not self._choice:
            learner = self._at_the_centre()
            shrinkage = fit_shrinkage(learner, self.tasks, self.tasks, self.runtime.device)
        if draw_seed is not None:
            prior, hyper_kl = self.hyper.draw(draw_seed)
            # The chosen candidate is one more hyper-parameter, under a uniform hyper-prior.
            hyper_kl += math.log(len(self._candidates)) if self._choice else 0.0
        return replace(self._as_chosen(learner, prior, choice), shrinkage=shrinkage), hyper_kl

    def _put_aside(self) -> None:
        if len(self._tasks):
            posteriors = self._descent.posteriors
            self._waiting.put(self._tasks, posteriors.shift, posteriors.scale)

    def _next_tasks(self) -> None:
        self._put_aside()
        count = len(self._task_weights)
        if len(self._queue) < count:
            others = self._rng.permutation(np.setdiff1d(self._pool, self._queue))
            self._queue = np.concatenate([self._queue, others])
        self._tasks, self._queue = self._queue[:count], self._queue[count:]
        descent, self._sizes = self._descent, self.rows.sizes[self._tasks]
        descent.batches.switch_to(self.rows[self._tasks])
        descent.posteriors.restart(*self._waiting.get(self._tasks))
        self._kls = descent.posteriors.kls().cpu().double()
        self._risks = torch.full_like(self._kls, self.family.chance_risk)
        if self.n_steps and not self._waiting.holds[self._tasks].all():
            # Tasks that are still at the prior would pull it towards a pooled model.
            step = partial(descent.step, self.hyper.prior())
            for _ in range(_CATCH_UP_ROUNDS):
                self._follow_tangent(1.0)
                self._risks, self._kls = descent.run(step, self.learner.constants.steps_per_round)

    def _follow_tangent(self, pace: float) -> None:
        tangent, _ = self._tangent()
        dispersion = self.family.noise.dispersion
        self._descent.posteriors.set_pace(
            dispersion * tangent.kl_coefficients, self.family.chance_risk, pace
        )
        self._task_weights.copy_(tangent.task_weights.float())
        self._hyper_kl_coefficient.fill_(dispersion * tangent.hyper_kl_coefficient)
