"""Predictors that have a Gaussian posterior over the last layer for each task.

The solver returns a `LinearStack`, which predicts for many tasks on a device. It serves both as the
fixed predictor, which averages over the posterior, and as the randomised one, which draws from it.
An adapted model saves its own task's part as a `LinearPosterior`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from skmeta._families.links import Link
from skmeta._families.noise import Shrinkage
from skmeta._learners.last_layer.cold_start import ColdStart
from skmeta._learners.last_layer.drift import Drift
from skmeta._learners.last_layer.head import Head
from skmeta._learners.last_layer.newton import row_variances
from skmeta._learners.last_layer.noise_factors import NoiseFactors
from skmeta._learners.predictors import FixedStack, GibbsStack, RowCosts
from skmeta._learners.rows import Block, TaskRows, of_tasks
from skmeta._network.network import Network
from skmeta._runtime.arrays import Array, as_tensor, library_of, like
from skmeta._runtime.device import to_device, to_float64, to_numpy
from skmeta._runtime.seeds import normal


@dataclass(frozen=True, eq=False)
class LinearPosterior:
    """One task's Gaussian over the last layer, in the whitened coordinates of the `Head`.

    All latents have the same covariance. With R for `covariance_factor`, it is
    ``prior_variance * I - R.T @ R``. A `prior_variance` of 0 is a marker for the other form that
    `newton` gives, in which the covariance is ``R.T @ R``.
    """

    shift: np.ndarray  # (latents, coordinates): the mean
    covariance_factor: np.ndarray  # (at most as many rows as coordinates, coordinates)
    prior_variance: float
    # (latents,): where tasks have their own classes, those that have rows. No other is predicted.
    present: np.ndarray | None = None
    # Only a task with no rows has these. `shrinkage` pulls its outputs towards a constant.
    shrinkage: Shrinkage | None = None
    cold_start: ColdStart | None = None
    centroids: np.ndarray | None = None  # (present classes, coordinates): their rows' means
    # If the learner has a `Drift`, the last coordinates are its state at this time, the last row's.
    time: float = 0.0
    noise_factor: float = 1.0  # how much noisier the task is than usual; see `NoiseFactors`


@dataclass(frozen=True, kw_only=True)
class LinearStack(FixedStack, GibbsStack):
    """The fields of several tasks' `LinearPosterior`, each padded and with a first axis of tasks.

    Its methods take some of the stack's `tasks`, and their rows' features X (tasks, rows, inputs).
    """

    network: Network
    head: Head
    link: Link
    shift: Tensor
    covariance_factor: Tensor
    n_factor_rows: np.ndarray  # (tasks,): the rows of `covariance_factor` that are not padding
    prior_variance: float
    present: Tensor | None = None
    shrinkage: Shrinkage | None = None
    centroids: Tensor | None = None  # (tasks, latents, coordinates), for absent classes too
    cold_start: ColdStart | None = None
    drift: Drift | None = None
    times: np.ndarray | None = None  # (tasks,); only with a `drift`
    noise: NoiseFactors | None = None
    noise_factors: Tensor | None = None  # (tasks,); only with `noise`

    def _moments(
        self, tasks: np.ndarray, features: Array, times: np.ndarray | None = None
    ) -> tuple[Array, Array]:
        """The means (tasks, latents, rows) and the variances (tasks, rows) of the rows' latents."""
        coordinates = self.head.coordinates(features)
        to_come = None
        if self.drift is not None:
            assert self.times is not None
            last_times = self.times[tasks, None]
            gaps = np.full(features.shape[:2], np.nan) if times is None else times - last_times
            gaps[np.isnan(gaps)] = self.drift.step
            loadings = self.drift.loadings(like(features, gaps))
            coordinates = library_of(features).concatenate([coordinates, loadings], axis=2)
            to_come = self.drift.variances_to_come(loadings, gaps, last_times)

        shift = of_tasks(self.shift, tasks)
        offsets = self.head.offsets(features, n_classes=shift.shape[1])
        means = offsets + shift @ coordinates.swapaxes(1, 2)
        if self.present is not None:
            is_absent = ~of_tasks(self.present, tasks)
            means = means.masked_fill(is_absent[..., None], -torch.inf)
        covariance_factor = of_tasks(self.covariance_factor, tasks)
        variances = row_variances(coordinates, covariance_factor, self.prior_variance)
        return means, variances if to_come is None else variances + to_come

    def outputs(self, tasks: np.ndarray, X: Array, times: np.ndarray | None = None) -> Tensor:
        """Of all methods, only this one also works if the stack and X are numpy arrays."""
        features = X if isinstance(X, np.ndarray) else to_float64(X)
        means, variances = self._moments(tasks, features, times)
        if self.cold_start is not None:
            means = means + self.cold_start.changes @ features.swapaxes(1, 2)
            variances = variances * self.cold_start.variance_factor
        noise_factors: Array | float = 1.0
        if self.noise is not None and self.noise_factors is not None:
            of_task = of_tasks(self.noise_factors, tasks)[:, None]
            noise_factors = of_task * self.noise.of_rows(features)
        outputs = as_tensor(self.link.predictive(means, variances, noise_factors))
        return outputs if self.shrinkage is None else self.shrinkage(outputs)

    def outputs_at_mean(self, tasks: np.ndarray, X: Tensor) -> Tensor:
        features = to_float64(X)
        means, variances = self._moments(tasks, features)
        if self.cold_start is not None:
            means = means + self.cold_start.changes @ features.mT
        outputs = as_tensor(self.link.predictive(means, 0 * variances))
        return outputs if self.shrinkage is None else self.shrinkage(outputs)

    def level_stds(self, X: Tensor) -> Tensor:
        """The standard deviation of each task's mean latent over its rows in X: (tasks,)."""
        # A latent is linear in the coordinates, so its mean over rows is that of their mean row.
        if self.head.is_symmetric:
            mean_row = self.head.coordinates(to_float64(X)).mean(dim=1, keepdim=True)
            variances = row_variances(mean_row, self.covariance_factor, self.prior_variance)
            return self.link.outputs(variances.sqrt())[:, 0]
        _, variances = self._moments(np.arange(len(X)), to_float64(X).mean(dim=1, keepdim=True))
        return variances.sqrt()[:, 0]

    def draw_outputs(
        self, tasks: np.ndarray, X: Tensor, generator: torch.Generator, share_draws: bool = False
    ) -> Tensor:
        return self._draw(*self._moments(tasks, to_float64(X)), generator, share_draws)

    def _drawer(
        self, rows: TaskRows, generator: torch.Generator, share_draws: bool
    ) -> Callable[[Block], Tensor]:
        """A row's moments are the same in every pass, so they are worked out only once."""
        device = self.shift.device
        n_rows = rows.sizes.sum()
        # These turn an index into `rows` into one among the tasks' own rows, laid end to end.
        offsets = (np.cumsum(rows.sizes) - rows.sizes - rows.starts)[:, None]
        means = self.shift.new_zeros(n_rows, self.shift.shape[1])
        variances = self.shift.new_zeros(n_rows)
        for block in rows.each_once(self.network):
            block_means, block_variances = self._moments(block.tasks, to_float64(block.X))
            # Padding repeats a task's own rows, and so writes the same values again.
            indices = to_device(block.rows + offsets[block.tasks], device)
            means[indices] = block_means.mT
            variances[indices] = block_variances

        def draw(block: Block) -> Tensor:
            indices = to_device(block.rows + offsets[block.tasks], device)
            return self._draw(means[indices].mT, variances[indices], generator, share_draws)

        return draw

    def _draw(
        self, means: Tensor, variances: Tensor, generator: torch.Generator, share_draws: bool
    ) -> Tensor:
        # The latents are linear in the weights, so drawing them is drawing the weights.
        n_tasks, n_latents, n_rows = means.shape
        # A task's draws must not depend on how many classes the stack's widest task has. So
        # `generator` gives just one seed, and the latents then take their noise one after another.
        seed = torch.randint(2**62, (1,), generator=generator, device=generator.device).item()
        noise_generator = torch.Generator(generator.device).manual_seed(int(seed))
        shape = (1 if share_draws else n_tasks, n_rows)
        noise = torch.stack(
            [normal(shape, noise_generator, self.network.device) for _ in range(n_latents)], dim=1
        )
        return self.link.outputs(means + variances.sqrt()[:, None] * to_float64(noise))

    def risks(
        self, rows: TaskRows, costs: RowCosts, generator: torch.Generator, share_draws: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each task's mean cost, exactly if the link knows each answer's probability.

        The second result is each task's number of passes over its rows, from which a certificate
        allows for sampling error. An exact mean has none, so it counts as infinitely many passes.
        For other links, `GibbsStack.risks` samples.
        """
        summed_costs = np.zeros(len(rows))
        for block in rows.each_once(self.network):
            means, variances = self._moments(block.tasks, to_float64(block.X))
            # (tasks, classes, rows)
            probabilities = self.link.answer_probabilities(means, variances)
            if probabilities is None:
                return super().risks(rows, costs, generator, share_draws)
            # `costs` takes outputs, and one-hot outputs stand for each answer in turn.
            for answer, outputs in enumerate(torch.eye(probabilities.shape[1], device="cpu")):
                answer_costs = costs(block.rows, outputs[:, None].expand(probabilities.shape))
                expected_costs = answer_costs * to_numpy(probabilities[:, answer])
                summed_costs[block.tasks] += (expected_costs * block.counted).sum(axis=1)
        risks = (summed_costs / rows.sizes).clip(max=1)
        return risks, np.full(len(rows), np.inf)

    def unstack(self) -> list[LinearPosterior]:
        """Each task's posterior without padding, in copies that do not keep the stack alive."""
        shifts = to_numpy(self.shift)
        factors = to_numpy(self.covariance_factor)
        all_present = None if self.present is None else to_numpy(self.present)
        all_centroids = None if self.centroids is None else to_numpy(self.centroids)
        times = np.zeros(len(shifts)) if self.times is None else self.times
        noise_factors = np.ones(len(shifts))
        if self.noise_factors is not None:
            noise_factors = to_numpy(self.noise_factors)

        posteriors = []
        for task, shift in enumerate(shifts):
            present = None if all_present is None else all_present[task]
            centroids = None if all_centroids is None else all_centroids[task]
            if present is not None:
                if centroids is not None:
                    centroids = centroids[present].astype(np.float32)
                # Latents after the task's last class are padding.
                n_latents = np.flatnonzero(present)[-1] + 1
                present = present[:n_latents].copy()
                shift = shift[:n_latents]
            posterior = LinearPosterior(
                shift=shift.copy(),
                covariance_factor=factors[task, : self.n_factor_rows[task]].copy(),
                prior_variance=self.prior_variance,
                present=present,
                shrinkage=self.shrinkage,
                centroids=centroids,
                time=float(times[task]),
                noise_factor=float(noise_factors[task]),
            )
            posteriors.append(posterior)
        return posteriors
