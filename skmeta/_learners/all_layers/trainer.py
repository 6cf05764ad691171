"""Meta-training for the all-layers learner (section 6 of the paper).

The hyper-posterior and the tasks' posteriors are trained together. In each step, a minibatch of
tasks moves its posteriors under one draw of the prior, and the same gradients move the
hyper-posterior. `skmeta._learners.trainer.Trainer` says in which order `fit_prior` calls the
methods.

A *round* is a few steps on one minibatch. Between rounds the minibatch changes, and the bound's
*tangent*, its linear approximation at the latest risks and KLs, gives new KL coefficients. The
*pool* is the tasks that minibatches are drawn from.
"""

import math
from dataclasses import replace
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from skmeta._data.rows import Rows
from skmeta._families.noise import Shrinkage
from skmeta._learners.all_layers.choice import (
    CANDIDATES,
    Candidate,
    Candidates,
    Choice,
    choose,
    widened,
)
from skmeta._learners.all_layers.descent import Descent
from skmeta._learners.all_layers.hyper_posterior import HyperPosterior
from skmeta._learners.all_layers.learner import AllLayersLearner
from skmeta._learners.all_layers.noise import TrainingNoise
from skmeta._learners.optimizer import Adam
from skmeta._learners.settings import TrainSettings
from skmeta._learners.trainer import Build, Trainer
from skmeta._learners.validation import fit_shrinkage
from skmeta._runtime.cuda_graph import GraphedStep
from skmeta._runtime.device import to_device, zeros
from skmeta._runtime.seeds import Stream, derive
from skmeta._runtime.workers import Runtime

POSTERIOR_BYTES = 2**29  # the memory that all the tasks' posteriors may take: 512 MiB
_CATCH_UP_ROUNDS = 3  # the rounds that a task with no posterior takes before it may move the prior


class _WaitingPosteriors:
    """The posteriors of the tasks that are not in the current minibatch.

    If they would outgrow `POSTERIOR_BYTES`, none is stored. A task then starts again from the
    prior whenever it enters a minibatch.
    """

    def __init__(self, n_tasks: int, n_coordinates: int, device: torch.device) -> None:
        self.is_stored = np.zeros(n_tasks, dtype=bool)
        n_numbers = 2 * n_tasks * n_coordinates  # a shift and a scale for each coordinate
        self._has_room = n_numbers * torch.float32.itemsize <= POSTERIOR_BYTES
        if self._has_room:
            self._shifts = zeros(n_tasks, n_coordinates, device=device)
            self._scales = torch.ones_like(self._shifts)

    def put(self, tasks: np.ndarray, shift: Tensor, scale: Tensor) -> None:
        if self._has_room:
            self._shifts[tasks] = shift
            self._scales[tasks] = scale
            self.is_stored[tasks] = True

    def get(self, tasks: np.ndarray) -> tuple[Tensor | float, Tensor | float]:
        """The tasks' shifts and scales. Those of the prior itself are 0 and 1."""
        if not self._has_room:
            return 0.0, 1.0
        return self._shifts[tasks], self._scales[tasks]


class AllLayersTrainer(Trainer):
    """Trains in rounds: a minibatch of tasks takes a few steps, and the prior moves with them."""

    largest_kl_coefficient = 0.78
    hyper: HyperPosterior
    learner: AllLayersLearner
    _hyper_class: ClassVar[type[HyperPosterior]] = HyperPosterior
    _candidates: ClassVar[Candidates] = CANDIDATES  # for `kl_weight="auto"`

    def __init__(
        self, build: Build, tasks: Rows, settings: TrainSettings, runtime: Runtime
    ) -> None:
        super().__init__(build, tasks, settings, runtime)
        network = self.network
        seed = derive(self.learner.settings.seed, Stream.FACTORS)
        self.hyper = self._hyper_class(network, self.size.rank, settings.widths, seed)
        self.optimizer = Adam(self.hyper.parameters(), settings.learning_rate, eps=1e-12)
        self._hyper_noise = self._new_noise(n_tasks=1, size=self.hyper.size)

        self._n_coordinates = network.n_weights + self.size.rank
        self._waiting = _WaitingPosteriors(len(self.rows), self._n_coordinates, network.device)
        self._minibatch = np.zeros(0, dtype=int)  # the tasks whose posteriors are in `_descent`

        # `validate` sets these two.
        self._choice: Choice | None = None
        self._shrinkage: Shrinkage | None = None

    def _new_noise(self, n_tasks: int, size: int) -> TrainingNoise:
        return TrainingNoise(
            n_tasks,
            size,
            seed=int(self._rng.integers(2**32)),
            device=self.network.device,
            slack=self.learner.constants.noise_slack,
        )

    # Training.

    def train_on(self, pool: np.ndarray) -> None:
        """Also make the buffers of a step. Later rounds refill them in place, for a CUDA graph."""
        self._put_minibatch_aside()
        super().train_on(pool)
        self._minibatch = pool[:0]
        device = self.network.device
        n_tasks = min(len(pool), self.size.tasks_per_step)

        # Buffers that are made for the largest tasks are wide enough for any minibatch.
        largest_tasks = pool[np.argsort(-self.rows.sizes[pool])[:n_tasks]]
        noise = self._new_noise(n_tasks, size=self._n_coordinates)
        self._descent = Descent(
            self.network,
            self.rows[largest_tasks],
            noise,
            family=self.learner.family,
            batch_size=self.learner.settings.batch_size,
            constants=self.learner.constants,
        )
        if self._task_columns.hides_any:
            self._hidden = to_device(self._task_columns.draw(n_tasks, self._rng), device)
            self._descent.hide_columns = partial(self._task_columns.hide, hidden=self._hidden)
        self._task_weights = zeros(n_tasks, device=device)
        self._hyper_kl_coefficient = zeros(device=device)
        self._graphed_step = GraphedStep(
            self.step,
            device,
            enabled=self.runtime.cuda_graph,
            generators=[noise.generator, self._hyper_noise.generator],
        )

    def step(self) -> None:
        """Move the minibatch's posteriors and the hyper-posterior, under one draw of the prior."""
        prior = self.hyper.prior(next(self._hyper_noise))
        set_hyper_gradients = partial(
            self.hyper.set_gradients,
            prior,
            task_weights=self._task_weights,
            hyper_kl_coefficient=self._hyper_kl_coefficient,
        )
        self._descent.step(prior, observe=set_hyper_gradients)
        self.after_gradients()
        self.optimizer.step()

    def _take_steps(self, n_steps: int, pace: float) -> None:
        # A minibatch that holds the whole pool stays where it is.
        if len(self._minibatch) < len(self._pool):
            self._load_next_minibatch()
        if self._task_columns.hides_any:
            hidden = self._task_columns.draw(len(self._hidden), self._rng)
            self._hidden.copy_(torch.from_numpy(hidden))
        self._follow_tangent(pace)
        self._risks, self._kls = self._descent.run(self._graphed_step, n_steps)

    def _follow_tangent(self, pace: float) -> None:
        """Give the next steps their coefficients, from the bound's tangent at the latest tasks."""
        tangent, _ = self._tangent()
        # The tangent is for risks in nats, but the steps' losses are nats times the dispersion,
        # which is the noise's variance, or 1 for classes.
        dispersion = self.family.noise.dispersion
        self._descent.posteriors.set_pace(
            dispersion * tangent.kl_coefficients, self.family.chance_risk, pace
        )
        self._task_weights.copy_(tangent.task_weights.float())
        self._hyper_kl_coefficient.fill_(dispersion * tangent.hyper_kl_coefficient)

    def _put_minibatch_aside(self) -> None:
        if len(self._minibatch):
            posteriors = self._descent.posteriors
            self._waiting.put(self._minibatch, posteriors.shift, posteriors.scale)

    def _load_next_minibatch(self) -> None:
        """Swap the next tasks' rows and posteriors into the descent."""
        self._put_minibatch_aside()
        self._minibatch = tasks = self._pop_tasks(count=len(self._task_weights))
        self._descent.batches.switch_to(self.rows[tasks])
        shift, scale = self._waiting.get(tasks)
        self._descent.posteriors.restart(shift, scale)

        # The next tangent needs these. The risks are unknown until a round has run.
        self._sizes = self.rows.sizes[tasks]
        self._kls = self._descent.posteriors.kls().cpu().double()
        self._risks = torch.full_like(self._kls, self.family.chance_risk)
        if self.n_steps > 0 and not self._waiting.is_stored[tasks].all():
            self._catch_up()

    def _pop_tasks(self, count: int) -> np.ndarray:
        """The next `count` distinct tasks, in shuffled passes through the pool."""
        if len(self._queue) < count:
            not_queued = np.setdiff1d(self._pool, self._queue)
            self._queue = np.concatenate([self._queue, self._rng.permutation(not_queued)])
        tasks = self._queue[:count]
        self._queue = self._queue[count:]
        return tasks

    def _catch_up(self) -> None:
        """Let the minibatch adapt for a few rounds, with the prior held still.

        Tasks that are still at the prior would pull it towards a pooled model.
        """
        step = partial(self._descent.step, self.hyper.prior())
        for _ in range(_CATCH_UP_ROUNDS):
            self._follow_tangent(pace=1.0)
            self._risks, self._kls = self._descent.run(step, self.learner.constants.steps_per_round)

    # Making the learner.

    def validate(self, tasks: Rows) -> None:
        candidates = self._candidates
        if self.settings.kl_weight is not None:  # the user gave a number, and not "auto"
            # Only the temperatures are then left to fit.
            assumed = self._assumed_choice()
            candidates = [Candidate(assumed.kl_weight, assumed.extra_std)]
        learner = self._learner_at_centre()
        self._choice = choose(learner, tasks, candidates, self.runtime)
        # The choice suits the present noise, so the learner keeps this family from here on.
        self.learner = replace(learner, family=self._choice.family or learner.family)
        self._shrinkage = fit_shrinkage(self.learner, self.tasks, tasks, self.runtime.device)

    def finish(self, draw_seed: int | None) -> tuple[AllLayersLearner, float | None]:
        if self._choice is not None:  # `validate` has run
            learner = self.learner
            choice = self._choice
            shrinkage = self._shrinkage
            # The chosen candidate is one more hyper-parameter, under a uniform hyper-prior.
            nats_of_choice = math.log(len(self._candidates))
        else:
            learner = self._learner_at_centre()
            choice = self._assumed_choice()
            shrinkage = fit_shrinkage(learner, self.tasks, self.tasks, self.runtime.device)
            nats_of_choice = 0.0

        if draw_seed is None:
            prior = self.hyper.prior()
            hyper_kl = None
        else:
            prior, nats_of_draw = self.hyper.draw(draw_seed)
            hyper_kl = nats_of_draw + nats_of_choice

        trained = replace(
            learner,
            prior=widened(prior, self.network, choice.extra_std).stored(),
            settings=replace(learner.settings, kl_weight=choice.kl_weight),
            temperatures=choice.temperatures,
            shrinkage=shrinkage,
        )
        return trained, hyper_kl

    def _learner_at_centre(self) -> AllLayersLearner:
        """The learner with the present noise, and the prior at the hyper-posterior's centre."""
        return replace(self.learner, family=self.family, prior=self.hyper.prior().stored())

    def _assumed_choice(self) -> Choice:
        """The choice that needs no validation task."""
        return Choice.assumed(self.learner.settings.kl_weight, n_tasks=len(self.rows))
