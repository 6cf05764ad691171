"""The base learner: one fixed procedure from a prior and a task's rows to a classifier.

`adapt`, the scorers and every certificate run this code, which is what makes a
certificate true of the model that a user gets. A task's result depends on the prior, the
seed and its own rows, and (up to rounding) not on the tasks that are stacked with it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from skmeta._learners.all_layers.descent import Descent
from skmeta._learners.gaussians import Gibbs, Posteriors, Prior, gaussian_kl
from skmeta._learners.kl_price import rounds, task_rates
from skmeta._network.network import Network
from skmeta._network.rows import TaskRows
from skmeta._runtime.cuda_graph import Replay
from skmeta._runtime.device import to_float64
from skmeta._runtime.seeds import Stream, TrainingNoise, derive
from skmeta._tasks.validation import Task, sizes_of
from skmeta.bounds import Bound

_STEP_COUNTS = np.array([100, 200, 400])
_EPOCHS = 6
_MOST_TASKS_AT_ONCE = 256
_NARROWING = 0.1
_SECOND_STAGE_STEPS = 20


@dataclass(frozen=True)
class Recipe:
    """The base learner's settings. `max_iter=None` goes by each task's size."""

    bound: Bound
    delta: float
    kl_weight: float
    prior_fraction: float
    max_iter: int | None
    batch_size: int
    n_classes: int
    seed: int

    def n_steps(self, sizes: np.ndarray) -> np.ndarray:
        if self.max_iter is not None:
            return np.full_like(sizes, self.max_iter)
        # Only a few counts, so that tasks of different sizes can still be stacked.
        wanted = _EPOCHS * sizes / self.batch_size
        return _STEP_COUNTS[np.searchsorted(_STEP_COUNTS[:-1], wanted)]

    def n_prior_rows(self, sizes: np.ndarray) -> np.ndarray:
        """How many of each task's first rows move the prior. At least one row is left."""
        return np.minimum((self.prior_fraction * sizes).astype(int), sizes - 1)

    def shuffled(self, tasks: Sequence[Task]) -> list[Task]:
        """Tasks with their rows in the order in which the learner uses them."""
        orders = {}
        for size in np.unique(sizes_of(tasks)).tolist():
            rng = np.random.default_rng(derive(self.seed, Stream.ROW_ORDER, size))
            orders[size] = rng.permutation(size)
        return [task.take(orders[len(task.y)]) for task in tasks]

    def stacks(self, sizes: np.ndarray, network: Network) -> Iterator[np.ndarray]:
        """Indices of tasks that can be adapted together, in bounded memory."""
        moved = self.n_prior_rows(sizes)
        schedule = np.stack([self.n_steps(sizes), self.n_steps(moved) * (moved > 0)], 1)
        order = np.argsort(-sizes, kind="stable")
        while len(order):
            count = network.tasks_at_once(min(self.batch_size, sizes[order[0]]))
            stack = order[: min(count, _MOST_TASKS_AT_ONCE)]
            stack = stack[(schedule[stack] == schedule[stack[0]]).all(1)]  # a prefix, by the sort
            yield stack
            order = order[len(stack) :]


@dataclass(frozen=True)
class Learner:
    """A recipe and a prior on a device. Its methods take one of ``recipe.stacks``."""

    network: Network
    prior: Prior
    recipe: Recipe
    cuda_graph: bool = False

    def weights(self, rows: TaskRows, kl_weights: Tensor | None = None) -> Tensor:
        """The weights behind `predict`: the mean of the posterior from all rows."""
        return self.prior.weights(self._descend(self.prior, rows, kl_weights).shift)

    def weights_and_gibbs(self, rows: TaskRows) -> tuple[Tensor, Gibbs, np.ndarray]:
        if self.recipe.n_prior_rows(rows.sizes).any():
            return self.weights(rows), *self.gibbs(rows)
        gibbs, kls = self.gibbs(rows)
        return gibbs.mean, gibbs, kls

    def gibbs(self, rows: TaskRows) -> tuple[Gibbs, np.ndarray]:
        """The distribution behind `predict_randomized`, and its KL in float64.

        The KL is from a prior that has not seen ``bound_rows(rows)``.
        """
        prior, moved = self.prior, self.recipe.n_prior_rows(rows.sizes)
        if moved.any():
            first = self._descend(prior, rows.first(moved))
            centre = Gibbs.of(prior, first.shift, first.scale)
            prior = Prior(centre.mean, _NARROWING * centre.std, prior.factors[:0])
            posteriors = self._descend(
                prior, rows, torch.ones(1), _SECOND_STAGE_STEPS, rows.sizes - moved
            )
        else:
            posteriors = self._descend(prior, rows)
        kls = gaussian_kl(to_float64(posteriors.shift), to_float64(posteriors.scale)).clamp(min=0)
        return Gibbs.of(prior, posteriors.shift, posteriors.scale), kls.cpu().numpy()

    def bound_rows(self, rows: TaskRows) -> TaskRows:
        return rows.after(self.recipe.n_prior_rows(rows.sizes))

    def _descend(
        self,
        prior: Prior,
        rows: TaskRows,
        kl_weights: Tensor | None = None,
        n_steps: int | None = None,
        sizes: np.ndarray | None = None,
    ) -> Posteriors:
        """Minimise the task-level comparator for `sizes` rows, with the KL weighted."""
        recipe = self.recipe
        weights = recipe.kl_weight if kl_weights is None else kl_weights
        schedule = rounds(n_steps or int(recipe.n_steps(rows.sizes)[0]))
        counts = torch.tensor(rows.sizes if sizes is None else sizes, dtype=torch.float64)
        comparator = recipe.bound._comparators()[1]

        seed = derive(recipe.seed, Stream.ADAPTATION)
        noise = TrainingNoise(1, prior.n_coordinates, seed, self.network.device)
        descent = Descent(self.network, rows, noise, recipe.n_classes, recipe.batch_size)
        step = Replay(partial(descent.step, prior), [noise.generator], self.cuda_graph)
        risks, kls = torch.full_like(counts, descent.chance_risk), torch.zeros_like(counts)
        for index, n_round in enumerate(schedule):
            rates = weights * task_rates(comparator, risks, kls, counts, recipe.delta)
            descent.posteriors.set_pace(rates, descent.chance_risk, 1 - index / len(schedule))
            risks, kls = descent.run(step, n_round)
        return descent.posteriors
