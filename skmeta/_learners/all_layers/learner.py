"""The paper's learner: a Gaussian over every trainable weight, fitted by gradient steps.

`AllLayersLearner` is the saved form, which `AllLayersTrainer` makes. For each stack of tasks, its
`AllLayersSolver` runs a `Descent` under the prior, and turns the posteriors into predictors:

- The fixed predictor is the network at the posterior's mean, fitted on all of a task's rows.
- The Gibbs predictor draws from a posterior, whose KL goes into the task's certificate. With a
  `prior_fraction`, it has two stages. The task's first rows make a narrow *second prior*, and a
  posterior under that is fitted on all rows. The KL is then from the second prior, and the
  certificate counts only the rows that this prior has not seen.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from skmeta._learners.all_layers.descent import Descent
from skmeta._learners.all_layers.noise import AdaptationNoise
from skmeta._learners.all_layers.posteriors import DescentConstants, Posteriors
from skmeta._learners.all_layers.predictors import (
    FixedWeights,
    GaussianStack,
    RandomWeights,
    WeightStack,
)
from skmeta._learners.base import Learner, Solver
from skmeta._learners.gaussians import WeightPrior, gaussian_kl
from skmeta._learners.rows import TaskRows
from skmeta._learners.tangent import task_kl_coefficients
from skmeta._network.network import Network
from skmeta._runtime.cuda_graph import GraphedStep
from skmeta._runtime.device import to_device, to_float64
from skmeta._runtime.seeds import Stream, derive, generator, normal
from skmeta._runtime.workers import Runtime

_MOST_TASKS_AT_ONCE = 256  # in a stack, however small the network is
_LEVEL_DRAWS = 64  # of the weights, from which `level_stds` is estimated


@dataclass(frozen=True)
class Temperatures:
    """The fixed predictor's temperature, as a function of the number of rows adapted on.

    The network at the posterior's mean ignores the posterior's variance, so it is overconfident.
    """

    sizes: tuple[float, ...] = (1.0,)  # the rising numbers of rows at which one was fitted
    values: tuple[float, ...] = (1.0,)  # the temperature at each

    def at(self, sizes: np.ndarray) -> np.ndarray:
        """The temperatures, linear in the log of the size, and constant beyond the ends."""
        return np.interp(np.log(sizes), np.log(self.sizes), self.values)


@dataclass(frozen=True, eq=False)
class AllLayersLearner(Learner):
    """A learner whose prior covers all the network's trainable weights."""

    constants: DescentConstants = field(default_factory=DescentConstants)  # of its optimiser
    temperatures: Temperatures = field(default_factory=Temperatures)  # of its fixed predictors

    layers = "all"

    def solver(self, runtime: Runtime) -> "AllLayersSolver":
        return AllLayersSolver(
            learner=self,
            network=self.network_on(runtime.device),
            prior=self.prior.on(runtime.device),
            cuda_graph=runtime.cuda_graph,
        )

    def n_steps(self, sizes: np.ndarray) -> np.ndarray:
        if self.settings.max_iter is not None:
            return np.full_like(sizes, self.settings.max_iter)
        return self.constants.n_steps(sizes, self.settings.batch_size)

    def stacks(self, sizes: np.ndarray, network: Network) -> Iterator[np.ndarray]:
        """Stacks from the largest tasks down, whose tasks all take the same numbers of steps."""
        n_prior_rows = self.settings.n_prior_rows(sizes)
        first_stage_steps = np.where(n_prior_rows > 0, self.n_steps(n_prior_rows), 0)
        schedules = np.stack([self.n_steps(sizes), first_stage_steps], axis=1)  # (tasks, 2)

        remaining = np.argsort(-sizes, kind="stable")
        while len(remaining):
            largest = remaining[0]
            capacity = network.tasks_at_once(min(self.settings.batch_size, sizes[largest]))
            stack = remaining[: min(capacity, _MOST_TASKS_AT_ONCE)]
            # Steps never fall as a size grows, so the tasks that match are a prefix of `remaining`.
            stack = stack[(schedules[stack] == schedules[largest]).all(axis=1)]
            yield stack
            remaining = remaining[len(stack) :]

    @property
    def unadapted(self) -> tuple[FixedWeights, RandomWeights]:
        prior = self.prior
        fixed = FixedWeights(prior.mean, temperature=1.0, shrinkage=self.shrinkage)
        factor_scale = np.ones(len(prior.factors), dtype=np.float32)
        return fixed, RandomWeights(prior.mean, prior.std, factor_scale)

    def stack(self, predictor: FixedWeights | RandomWeights, network: Network) -> Any:
        device = network.device
        if isinstance(predictor, FixedWeights):
            return WeightStack(
                network,
                self.family,
                weights=to_device(predictor.weights[None], device),
                temperatures=np.array([predictor.temperature]),
                shrinkage=predictor.shrinkage,
            )
        rank = len(predictor.factor_scale)  # 0 under a second prior, which has no factors
        return GaussianStack(
            network,
            mean=to_device(predictor.mean[None], device),
            std=to_device(predictor.std[None], device),
            factor_scale=to_device(predictor.factor_scale[None], device),
            factors=to_device(self.prior.factors[:rank], device),
        )

    def as_module(
        self, predictor: FixedWeights, order: np.ndarray | slice
    ) -> tuple[nn.Module, float]:
        # Only tasks with their own classes have another order, and they use the last-layer learner.
        return self.network.module(predictor.weights), predictor.temperature

    def model_bytes(self, sizes: np.ndarray) -> int:
        # A task has its fixed weights, and its Gibbs predictor's means and standard deviations.
        return 3 * self.prior.mean.nbytes * len(sizes)


class _DescentPlan(NamedTuple):
    """What one descent minimises, and how long it runs."""

    kl_weights: Tensor | float  # factors on the bound's KL coefficients: one, or one for each task
    sizes: np.ndarray  # (tasks,): the numbers of rows that the bound is taken for
    n_steps: int
    cuda_graph: bool


@dataclass(frozen=True)
class AllLayersSolver(Solver):
    """An `AllLayersLearner` on a device.

    A `shift` and a `scale`, each (tasks, coordinates), are the posteriors' means and standard
    deviations in whitened coordinates, where the prior has 0 and 1.
    """

    learner: AllLayersLearner
    prior: WeightPrior
    cuda_graph: bool = False

    def fixed(self, rows: TaskRows, kl_weights: Tensor | None = None) -> WeightStack:
        """The fixed predictors. `kl_weights`, (tasks,), replace the learner's one KL weight."""
        posteriors = self._posteriors(rows, kl_weights)
        return self._tempered(self.prior.weights(posteriors.shift), rows)

    def gibbs(self, rows: TaskRows) -> tuple[GaussianStack, np.ndarray]:
        # `stacks` sees to it that either all of a stack's tasks have such rows, or none has.
        n_prior_rows = self.learner.settings.n_prior_rows(rows.sizes)
        if not n_prior_rows.any():
            return self._gibbs_predictors(self.prior, self._posteriors(rows))
        first_stage = self._posteriors(rows.first(n_prior_rows))
        return self._second_stage(first_stage.shift, first_stage.scale, rows)

    def both(self, rows: TaskRows) -> tuple[WeightStack, GaussianStack, np.ndarray]:
        n_prior_rows = self.learner.settings.n_prior_rows(rows.sizes)
        if not n_prior_rows.any():
            # Both predictors then come from one posterior.
            gibbs, kls = self.gibbs(rows)
            return self._tempered(gibbs.mean, rows), gibbs, kls

        if self._can_share_steps(rows, n_prior_rows):
            # Each task is in the stack twice: with all its rows, and with only its first ones.
            n_tasks = len(rows)
            doubled = replace(
                rows, starts=np.tile(rows.starts, 2), sizes=np.append(rows.sizes, n_prior_rows)
            )
            posteriors = self._posteriors(doubled)
            shift, scale = posteriors.shift, posteriors.scale
            fixed = self._tempered(self.prior.weights(shift[:n_tasks]), rows)
            gibbs, kls = self._second_stage(shift[n_tasks:], scale[n_tasks:], rows)
        else:
            fixed = self.fixed(rows)
            gibbs, kls = self.gibbs(rows)
        return fixed, gibbs, kls

    def _can_share_steps(self, rows: TaskRows, n_prior_rows: np.ndarray) -> bool:
        """Whether the fixed predictors and the Gibbs ones' first stage can run as one stack."""
        if rows.weights is not None:
            return False  # the first stage needs other weights for the same rows: `TaskRows.first`
        rows_per_step = min(rows.sizes.max(), self.learner.settings.batch_size)
        has_room = self.network.tasks_at_once(rows_per_step) >= 2 * len(rows)
        n_steps = self.learner.n_steps
        return has_room and n_steps(n_prior_rows)[0] == n_steps(rows.sizes)[0]

    def level_stds(self, rows: TaskRows, X: Tensor) -> Tensor:
        """The standard deviation of each task's mean latent over `X`, from draws of its weights."""
        posteriors = self._posteriors(rows)
        device = self.network.device
        rng = generator(derive(self.learner.settings.seed, Stream.PREDICTION), device)
        levels = []
        for noise in normal((_LEVEL_DRAWS, 1, self.prior.n_coordinates), rng, device):
            weights = self.prior.weights(posteriors.sample(noise))
            levels.append(self.network.outputs(weights, X).mean(dim=2))  # (tasks, outputs)
        by_output: Any = torch.stack(levels).movedim(2, 0)  # (outputs, draws, tasks)
        # Latents are linear in the outputs, so the link's map of weights also maps outputs.
        by_latent: Any = self.learner.family.link.latent_weights(by_output)
        return by_latent.var(dim=1).mean(dim=0).sqrt()

    # From posteriors to predictors.

    def _tempered(self, weights: Tensor, rows: TaskRows) -> WeightStack:
        """Fixed predictors with these weights, at the temperatures for the tasks' sizes."""
        temperatures = self.learner.temperatures.at(rows.sizes)
        return WeightStack(self.network, self.learner.family, weights, temperatures)

    def _gibbs_predictors(
        self, prior: WeightPrior, posteriors: Posteriors
    ) -> tuple[GaussianStack, np.ndarray]:
        """The Gibbs predictors of posteriors under `prior`, and their KLs from it."""
        shift, scale = posteriors.shift, posteriors.scale
        # A certificate rests on these KLs, so they are summed in float64.
        kls = gaussian_kl(to_float64(shift), to_float64(scale)).clamp(min=0)
        return GaussianStack.of(self.network, prior, shift, scale), kls.cpu().numpy()

    def _second_stage(
        self, shift: Tensor, scale: Tensor, rows: TaskRows
    ) -> tuple[GaussianStack, np.ndarray]:
        """Gibbs predictors and their KLs, given the posteriors from the tasks' first rows."""
        constants = self.learner.constants
        first_stage = GaussianStack.of(self.network, self.prior, shift, scale)
        second_prior = WeightPrior(
            mean=first_stage.mean,
            std=constants.narrowing * first_stage.std,
            factors=self.prior.factors[:0],
        )
        # This stage minimises the certificate itself: the KL has its full weight, and the bound is
        # for the rows that the second prior has not seen.
        plan = _DescentPlan(
            kl_weights=torch.ones(1, device="cpu"),
            sizes=rows.sizes - self.learner.settings.n_prior_rows(rows.sizes),
            n_steps=constants.second_stage_steps,
            cuda_graph=False,  # it is too short to repay a capture
        )
        return self._gibbs_predictors(second_prior, self._descend(second_prior, rows, plan))

    # From rows to posteriors.

    def _posteriors(self, rows: TaskRows, kl_weights: Tensor | None = None) -> Posteriors:
        """The posteriors under the learner's prior, by default with the learner's KL weight."""
        plan = _DescentPlan(
            kl_weights=self.learner.settings.kl_weight if kl_weights is None else kl_weights,
            sizes=rows.sizes,
            n_steps=int(self.learner.n_steps(rows.sizes)[0]),  # the same for a whole stack
            cuda_graph=self.cuda_graph,
        )
        return self._descend(self.prior, rows, plan)

    def _descend(self, prior: WeightPrior, rows: TaskRows, plan: _DescentPlan) -> Posteriors:
        """Minimise the task-level part of the bound, in rounds of a few steps.

        A round minimises ``risk + kl_coefficient * KL``, the bound's tangent at the latest values.
        """
        settings = self.learner.settings
        constants = self.learner.constants
        family = self.learner.family
        device = self.network.device

        noise = AdaptationNoise(
            prior.n_coordinates,
            seed=derive(settings.seed, Stream.ADAPTATION),
            device=device,
            slack=constants.noise_slack,
            n_steps=plan.n_steps,
        )
        descent = Descent(
            self.network,
            rows,
            noise,
            family=family,
            batch_size=settings.batch_size,
            constants=constants,
        )
        step = GraphedStep(partial(descent.step, prior), device, enabled=plan.cuda_graph)

        _, task_comparator = settings.bound._comparators()
        dispersion = family.noise.dispersion
        sizes = torch.tensor(plan.sizes, dtype=torch.float64, device="cpu")
        # The first tangent is taken as if the prior were guessing.
        risks = torch.full_like(sizes, family.chance_risk)
        kls = torch.zeros_like(sizes)
        rounds = constants.rounds(plan.n_steps)
        for index, n_steps in enumerate(rounds):
            # The bound takes risks in nats, while the steps work on the family's losses. Those are
            # nats times the dispersion (the noise's variance, or 1 for classes), so the
            # coefficients are multiplied by it too.
            in_nats = task_kl_coefficients(
                task_comparator,
                risks / dispersion,
                kls,
                sizes=sizes,
                delta=settings.delta,
                smallest_risk=constants.smallest_risk,
            )
            kl_coefficients = (plan.kl_weights * dispersion) * in_nats
            pace = 1 - index / len(rounds)  # multiplies the step lengths, and falls towards 0
            descent.posteriors.set_pace(kl_coefficients, family.chance_risk, pace)
            risks, kls = descent.run(step, n_steps)
        return descent.posteriors
