"""Adapting the last layer to a stack of tasks.

`LastLayerLearner.solver` makes a `LastLayerSolver`, and `Learner.adapt` hands it rows that have
been through the shared layers. It states them as a `newton.Problem`, solves that, and returns a
`LinearStack`. Certificates rest on the KLs that `gibbs` returns.

If tasks drift, `filtering` takes their rows in time order instead, a block at a time.

Two variants appear below. With a `prior_fraction`, a task's first rows make a narrow *second prior*
for the Gibbs predictor. A *class-symmetric head* has the prior mean 0, and is a ridge regression on
one-hot labels. Its *gains* are one factor for each class, on that class's latent, which undoes the
shrinking by the extra ridge that classes with few rows get. Its fixed predictor may be a logistic
regression instead; see `softmax_fit`.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from skmeta._data.rows import Rows
from skmeta._families.links import Link, OneHot, few_shot_terms
from skmeta._learners.base import Solver
from skmeta._learners.last_layer import filtering
from skmeta._learners.last_layer.descriptions import with_descriptions
from skmeta._learners.last_layer.drift import Drift
from skmeta._learners.last_layer.head import Head
from skmeta._learners.last_layer.newton import Mode, Problem, find_mode, row_variances
from skmeta._learners.last_layer.noise_factors import NoiseFactors
from skmeta._learners.last_layer.predictors import LinearStack
from skmeta._learners.last_layer.softmax_fit import ABSENT_LOGIT, cross_validate_softmax
from skmeta._learners.predictors import FixedStack, GibbsStack
from skmeta._learners.rows import Block, TaskRows
from skmeta._learners.settings import hash_examples
from skmeta._runtime.device import to_device, to_float64, to_numpy
from skmeta._runtime.memory import require_memory

# For the estimate of memory: the copies of each kind of array at the peak of the line search.
_COPIES_OF_FEATURES = 4
_COPIES_OF_LATENTS = 24
_COPIES_OF_PRECISION = 5

# A task may multiply its logits by a correction (see `_scale_corrections`). These are the logs of
# the corrections that are tried, and the standard deviation of the prior over those logs.
_LOG_CORRECTIONS = np.linspace(-2, 2, 21)
_LOG_CORRECTION_STD = 0.4
# A row's leverage is how much its own label counts in its fitted value, from 0 to 1. Leaving the
# row out divides by 1 - leverage, which this limit keeps above 0.
_MAX_LEVERAGE = 0.999


@dataclass(frozen=True, kw_only=True)
class LastLayerSolver(Solver):
    """A `LastLayerLearner` on a device. The fields are that learner's."""

    head: Head  # in float64
    link: Link
    max_newton_steps: int
    kl_coefficient: float  # what one nat of KL costs in summed loss
    second_kl_coefficient: float  # the same for the KL from the second prior
    narrowing: float  # the second prior's standard deviation, as a fraction of the first's
    drift: Drift | None
    noise: NoiseFactors | None

    def support_rows(self, rows: Rows) -> TaskRows:
        if self.drift is None:
            return super().support_rows(rows)
        # Rows without times count as simultaneous. Ties go by hash, and not by how they came.
        times = np.zeros(len(rows.y)) if rows.time is None else rows.time
        order = np.lexsort((hash_examples(rows), times, rows.task_of_row))
        return self.on_device(replace(rows, time=times).take(order, rows.sizes))

    def fixed(self, rows: TaskRows) -> LinearStack:
        if self.drift is not None:
            states = self.unfiltered(rows, self.drift)
            self.filter(states, rows)
            return self.stack_of(states, rows.total_weights())
        if isinstance(self.link, OneHot) and self.link.softmax_weight is not None:
            return self._softmax_predictor(rows, self.link.softmax_weight)
        calibrate = isinstance(self.link, OneHot) and self.link.calibrates
        stack, _ = self._posterior(rows, calibrate=calibrate)
        return stack

    def gibbs(self, rows: TaskRows) -> tuple[LinearStack, np.ndarray]:
        if self.drift is not None:
            # No PAC-Bayes bound holds for rows that depend on each other, so no KL is ever read.
            return self.fixed(rows), np.zeros(len(rows))
        # `LastLayerLearner.stacks` ensures that all of a stack's tasks have such rows, or none has.
        n_prior_rows = self.learner.settings.n_prior_rows(rows.sizes)
        if n_prior_rows.any():
            return self._from_second_prior(rows.first(n_prior_rows), rows.after(n_prior_rows))
        # The KL is that of the stack's own mean, which has a class-symmetric head's gains in it.
        stack, mode = self._posterior(rows)
        return stack, to_numpy(mode.precision.kls(stack.shift).clamp(min=0))

    def both(self, rows: TaskRows) -> tuple[FixedStack, GibbsStack, np.ndarray]:
        if self.drift is None:
            return super().both(rows)
        stack, kls = self.gibbs(rows)
        return stack, stack, kls

    def _from_second_prior(
        self, first_rows: TaskRows, later_rows: TaskRows
    ) -> tuple[LinearStack, np.ndarray]:
        """The posteriors and their KLs, from a second prior that has seen only the `first_rows`.

        That prior is N(first shift, narrowing² I): a narrow copy of the first prior, around the
        first rows' solution. The posterior moves only its mean, as so narrow a covariance has
        little to learn from the later rows.
        """
        narrowing = self.narrowing
        first, _ = self._posterior(first_rows)

        # With shift = first shift + narrowing * z, the second prior on z is standard normal.
        later = self.problem(later_rows, n_classes=first.shift.shape[1])
        problem_in_z = replace(
            later,
            features=narrowing * later.features,
            offsets=later.latents(first.shift),
            weights=later.weights * (self.kl_coefficient / self.second_kl_coefficient),
        )
        z = self.solve(problem_in_z).shift  # (tasks, latents, coordinates)
        if first.present is not None:
            # A class that the first rows lack is never predicted, so moving it would waste KL.
            z *= first.present[..., None]

        # A factor with no rows makes the covariance narrowing² I.
        stack = replace(
            first,
            shift=first.shift + narrowing * z,
            covariance_factor=first.covariance_factor[:, :0],
            n_factor_rows=np.zeros(len(first_rows), dtype=int),
            prior_variance=narrowing**2,
        )
        # KL(N(z, I) || N(0, I)) = |z|² / 2
        return stack, to_numpy(z.square().sum(dim=(1, 2)) / 2)

    def level_stds(self, rows: TaskRows, X: Tensor) -> Tensor:
        return self.fixed(rows).level_stds(X)

    @property
    def device(self) -> torch.device:
        """Where tasks are solved. That is the host, if the network's device has no float64."""
        return self.head.prior.std.device

    def unfiltered(self, rows: TaskRows, drift: Drift) -> filtering.States:
        """The states of tasks that drift, before their first rows."""
        assert rows.host.time is not None
        return filtering.States.before_any_row(rows.host.time[rows.starts], self.head, drift)

    def filter(self, states: filtering.States, rows: TaskRows) -> None:
        """Update the `states` in place with their tasks' next `rows`. A task may have none."""
        times = rows.host.time
        assert times is not None
        for block in rows.blocks(rows.sizes, np.clip(rows.sizes.max(), 1, filtering.BLOCK_ROWS)):
            # Padding repeats a task's earlier rows. It gets the time of the last one instead.
            block_times = np.maximum.accumulate(times[block.rows], axis=1)
            problem = self._problem_of_block(rows, block)
            states.update(block.tasks, problem, block_times, solve=self.solve)

    def stack_of(self, states: filtering.States, total_weights: np.ndarray) -> LinearStack:
        """The posteriors at the times of the tasks' last rows. All rows have `total_weights`."""
        n_tasks, _, n_states = states.means.shape
        return LinearStack(
            network=self.network,
            head=self.head,
            link=self.link,
            shift=states.means,
            covariance_factor=filtering.lower_factors(states.covariances).mT,
            n_factor_rows=np.full(n_tasks, n_states),
            prior_variance=0.0,
            drift=states.drift,
            times=states.times,
            noise=self.noise,
            noise_factors=self.noise_factors(states.misfits, total_weights),
        )

    def noise_factors(self, misfits: Tensor, total_weights: np.ndarray) -> Tensor | None:
        """How much noisier than usual each task is, going by its `Mode.misfits`."""
        if self.noise is None:
            return None
        n_rows = to_device(total_weights, misfits.device)
        return self.noise.of_tasks(self.kl_coefficient * misfits, n_rows)

    def _posterior(self, rows: TaskRows, *, calibrate: bool = False) -> tuple[LinearStack, Mode]:
        """The tasks' posteriors from the learner's prior, and the mode that they come from."""
        if self.head.is_symmetric:
            return self._symmetric_posterior(rows, calibrate=calibrate)
        mode = self.solve(self.problem(rows))
        return self._as_stack(mode, rows), mode

    def _symmetric_posterior(self, rows: TaskRows, *, calibrate: bool) -> tuple[LinearStack, Mode]:
        """Ridge regression on one-hot labels, with more ridge where classes have few rows.

        With `calibrate`, each task corrects the scale of its logits. It also keeps its centroids,
        the mean coordinates of each class's rows, for `LastLayerLearner.likeness`.
        """
        rows, problem = self._symmetric_problem(rows)
        labels = _one_hot_labels(problem)  # (tasks, classes, rows)
        counts = labels.sum(dim=2)  # (tasks, classes)

        # Under a squared loss the KL coefficient is the ridge, and `_problem` has divided the
        # weights by it. Dividing them by `ridge_growth` makes that kl_coefficient + extra_ridge.
        extra_ridge, gains = few_shot_terms(counts)
        ridge_growth = 1 + extra_ridge / self.kl_coefficient
        problem = replace(problem, weights=problem.weights / ridge_growth)
        mode = self.solve(problem)
        stack = self._as_stack(mode, rows)

        centroids = None
        if calibrate:
            logits = self.link.outputs(gains[..., None] * _left_out_latents(problem, stack, labels))
            # No other row can predict the only row of a class, so that one is not scored.
            scored_labels = labels * (counts > 1)[..., None]
            gains = gains * _scale_corrections(logits, scored_labels, present=counts > 0)
            centroids = _centroids(problem, labels)
        stack = replace(
            stack,
            shift=mode.shift * gains[..., None],
            present=None if self.learner.family.targets.are_shared else counts > 0,
            centroids=centroids,
        )
        return stack, mode

    def _softmax_predictor(self, rows: TaskRows, row_weight: float) -> LinearStack:
        """Logistic regression for tasks with their own classes, each with a corrected scale."""
        _, problem = self._symmetric_problem(rows)
        labels = _one_hot_labels(problem)  # (tasks, classes, rows)
        present = labels.sum(dim=2) > 0
        fit = cross_validate_softmax(replace(problem, weights=row_weight * problem.weights), labels)
        if not fit.shift.isfinite().all():
            raise _unsolvable()
        logits = self.link.outputs(fit.left_out_latents)
        corrections = _scale_corrections(logits, fit.left_out_labels, present=present)
        return LinearStack(
            network=self.network,
            head=self.head,
            link=self.link,
            shift=fit.shift * corrections[..., None],
            # The link does not average over a posterior, so the prior's covariance stands in.
            covariance_factor=fit.shift[:, :0],
            n_factor_rows=np.zeros(len(rows), dtype=int),
            prior_variance=1.0,
            present=present,
            centroids=_centroids(problem, labels),
        )

    def _symmetric_problem(self, rows: TaskRows) -> tuple[TaskRows, Problem]:
        """The rows with their classes' descriptions, and a problem with a latent for each class."""
        targets = self.learner.family.targets
        n_classes = targets.n_classes if targets.are_shared else int(rows.host.y.max()) + 1
        rows = with_descriptions(rows, self.learner.network.scaling, self.network)
        return rows, self.problem(rows, n_classes=n_classes)

    def problem(self, rows: TaskRows, *, n_classes: int = 0) -> Problem:
        """The tasks' rows in the head's coordinates, padded to the largest task.

        Only a class-symmetric head needs `n_classes`.
        """
        self._check_memory(rows, n_latents=len(self.head.prior.mean) or n_classes)
        [block] = rows.blocks(rows.sizes, rows.sizes.max())
        return self._problem_of_block(rows, block, n_classes=n_classes)

    def _problem_of_block(self, rows: TaskRows, block: Block, *, n_classes: int = 0) -> Problem:
        features = to_float64(block.X)  # (tasks, rows, inputs)
        device = features.device
        indices = to_device(block.rows, rows.y.device)

        # Minimising losses / dispersion + kl_coefficient * KL is minimising weights * losses + KL.
        dispersion = self.learner.family.noise.dispersion
        weights = to_device(block.counted / self.kl_coefficient / dispersion, device)
        if rows.weights is not None:
            weights *= rows.weights[indices].to(device)
        if self.noise is not None:
            weights /= self.noise.of_rows(features)
        return Problem(
            self.link,
            features=self.head.coordinates(features),
            offsets=self.head.offsets(features, n_classes=n_classes),
            y=rows.y[indices].to(device),
            weights=weights,
        )

    def _check_memory(self, rows: TaskRows, n_latents: int) -> None:
        n_rows = int(rows.sizes.max())
        n_coordinates = self.head.n_coordinates
        numbers_per_task = (
            _COPIES_OF_FEATURES * n_rows * n_coordinates
            + _COPIES_OF_LATENTS * n_rows * n_latents
            + _COPIES_OF_PRECISION * min(n_rows, n_coordinates) ** 2
        )
        require_memory(
            torch.float64.itemsize * len(rows) * numbers_per_task,
            f"Adapting on {n_rows:,} rows with {n_coordinates:,} features and "
            f"{n_latents:,} outputs",
            "Use a sample of the task's rows, or fewer columns or classes.",
            rows.y.device,
        )

    def solve(self, problem: Problem) -> Mode:
        """Find the mode, and refuse one that rounding has spoilt, as its KL could be too low."""
        mode = find_mode(problem, self.max_newton_steps)
        if not (mode.precision.is_accurate and mode.shift.isfinite().all()):
            raise _unsolvable()
        return mode

    def _as_stack(self, mode: Mode, rows: TaskRows) -> LinearStack:
        factor = mode.precision.covariance_factor
        # In the dual form, the factor has a row for each of a task's rows, and then padding.
        is_padded = mode.precision.uses_dual_form
        return LinearStack(
            network=self.network,
            head=self.head,
            link=self.link,
            shift=mode.shift,
            covariance_factor=factor,
            n_factor_rows=rows.sizes if is_padded else np.full(len(rows), factor.shape[1]),
            prior_variance=mode.precision.prior_variance,
            noise=self.noise,
            noise_factors=self.noise_factors(mode.misfits, rows.total_weights()),
        )


def _unsolvable() -> ValueError:
    return ValueError(
        "A task's last layer cannot be solved, as its inputs are too large or not finite. Keep "
        "standardize=True, check X for huge numbers that stand for missing values, and check the "
        "module's outputs. A tiny kl_weight can also cause this."
    )


def _one_hot_labels(problem: Problem) -> Tensor:
    """1 where a row is of a class, and 0 elsewhere and for padding: (tasks, classes, rows)."""
    n_classes = problem.offsets.shape[1]
    is_counted = problem.weights > 0
    labels = nn.functional.one_hot(problem.y, n_classes).mT * is_counted[:, None]
    return labels.to(problem.weights.dtype)


def _left_out_latents(problem: Problem, ridge_fit: LinearStack, labels: Tensor) -> Tensor:
    """What the ridge regression predicts for each row without it: (tasks, classes, rows)."""
    variances = row_variances(
        problem.features, ridge_fit.covariance_factor, ridge_fit.prior_variance
    )
    leverages = (problem.weights * variances).clamp(max=_MAX_LEVERAGE)[:, None]
    return (problem.latents(ridge_fit.shift) - leverages * labels) / (1 - leverages)


def _centroids(problem: Problem, labels: Tensor) -> Tensor:
    """The mean coordinates of each class's rows: (tasks, classes, coordinates)."""
    return labels @ problem.features / labels.sum(dim=2, keepdim=True).clamp(min=1)


def _scale_corrections(logits: Tensor, scored_labels: Tensor, *, present: Tensor) -> Tensor:
    """A factor near 1 for each task, (tasks, 1), that suits the `logits` of its left-out rows best.

    `logits` and the one-hot `scored_labels` are (tasks, classes, rows). `present` (tasks, classes)
    marks the classes that have rows.
    """
    logits = logits.masked_fill(~present[..., None], ABSENT_LOGIT)
    log_corrections = to_device(_LOG_CORRECTIONS, logits.device)
    log_likelihoods = torch.stack(  # (tasks, corrections)
        [
            ((log_correction.exp() * logits).log_softmax(dim=1) * scored_labels).sum(dim=(1, 2))
            for log_correction in log_corrections
        ],
        dim=1,
    )
    # The posterior mean of the log correction, on its grid, under a Gaussian prior around 0.
    log_posterior = log_likelihoods - (log_corrections / _LOG_CORRECTION_STD).square() / 2
    return (log_posterior.softmax(dim=1) @ log_corrections).exp()[:, None]
