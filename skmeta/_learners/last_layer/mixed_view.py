"""A `LastLayerLearner`, read as a mixed model: effects with their errors, and variances.

The network has no coefficients, and its linear part is shrunk. So the effects come from one
generalised least-squares regression on the rows' columns D. Its targets z are the working responses
at each task's own posterior, and its covariance V is the learner's: the prior's for the task's
departure, plus the noise. With F for the rows' coordinates and H for the Hessians of their losses,

    inv(V) = H - H F inv(I + F.T H F) F.T H.

The errors are a sandwich over tasks (Liang and Zeger 1986), so they hold even if V is wrong.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from skmeta._data.rows import Rows, indices_in_task
from skmeta._learners.base import Learner
from skmeta._learners.last_layer.drift import Drift
from skmeta._learners.last_layer.filtering import lower_factors
from skmeta._learners.last_layer.newton import Mode, Problem, row_variances
from skmeta._learners.last_layer.solver import LastLayerSolver
from skmeta._learners.mixed_view import MixedView, Regression
from skmeta._network.encoding import encode
from skmeta._runtime.arrays import as_tensor
from skmeta._runtime.device import CPU, to_device, to_float64, to_numpy
from skmeta._runtime.workers import Runtime

# A drift's covariance is cubic in the rows, so V takes pieces of this many to be independent.
_PIECE_ROWS = 32
_NUMBERS_AT_ONCE = 2**19  # of the terms, so that their copies stay in the cache
_STEP = 1e-4  # of a latent, in the differences that give a loss's higher derivatives
_SPREAD_TASKS, _SPREAD_ROWS = 200, 20  # the sample on which `_Spread` is measured
_TINY = 1e-30
_N_GAPS = 2000  # on which the half-life is looked for


@dataclass(frozen=True)
class LastLayerView(MixedView):
    learner: Learner
    solver: LastLayerSolver  # on the CPU

    @property
    def n_latents(self) -> int:
        return len(self.solver.head.prior.mean)

    def regression(self, rows: Rows, runtime: Runtime) -> Regression:
        pieces = self.learner.weighed(rows)
        if self.learner.drifts:
            starts = np.flatnonzero(indices_in_task(rows.sizes) % _PIECE_ROWS == 0)
            pieces = replace(pieces, sizes=np.diff(starts, append=len(rows.y)))
        n_rows, n_latents = len(rows.y), self.n_latents
        columns = _columns(self.learner, rows)
        weighted = np.empty((n_rows, n_latents, n_latents * columns.shape[1] + 1))
        precisions = np.empty(n_rows)

        job = partial(_terms_job, spread=self._spread(rows))
        by_size = np.argsort(pieces.sizes, kind="stable")
        chunk_of_piece = np.cumsum(pieces.sizes[by_size]) * weighted[0].size // _NUMBERS_AT_ONCE
        for chunk in np.split(by_size, np.flatnonzero(np.diff(chunk_of_piece)) + 1):
            for stack, terms in self.learner.adapt(job, runtime, pieces.select(chunk)):
                indices = pieces.row_indices(chunk[stack])
                weighted[indices], precisions[indices] = terms
        return Regression(columns, weighted[..., :-1], weighted[..., -1], precisions, pieces.starts)

    def task_stds(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        def mean_coordinates(X: np.ndarray) -> Tensor:
            coordinates = self.solver.head.coordinates(self._features(X.reshape(-1, *X.shape[2:])))
            return coordinates.unflatten(0, X.shape[:2]).mean(dim=1)

        stds = to_numpy((mean_coordinates(high) - mean_coordinates(low)).norm(dim=1))
        # With several latents, an effect is taken against their mean.
        return stds if self.n_latents == 1 else stds * (1 - 1 / self.n_latents) ** 0.5

    def shared_latents(self, X: np.ndarray) -> np.ndarray:
        return to_numpy(self.solver.head.offsets(self._features(X)[None])[0].T)

    def variances_of_tasks(self, X: np.ndarray, gaps: np.ndarray) -> tuple[float, float]:
        drift = self.solver.drift
        of_tasks = self.solver.head.coordinates(self._features(X)).square().sum(dim=1).mean().item()
        if drift is None:
            return of_tasks, 0.0
        # A drift that is slower than a task's span acts as a part of the task's level.
        lasting = drift.covariances(to_device(gaps, CPU)).mean().item()
        return of_tasks + lasting, drift.variance.item() - lasting

    def half_life(self, span: float) -> float | None:
        drift = self.solver.drift
        if drift is None or not span > 0:
            return None
        gaps = np.append(0, np.geomspace(span / 10**6, span, _N_GAPS))
        covariances = to_numpy(drift.covariances(to_device(gaps, CPU)))
        return float(gaps[np.argmax(covariances <= (covariances[0] + covariances[-1]) / 2)])

    def _spread(self, rows: Rows) -> "_Spread":
        """Measure it on the first tasks, by an analysis of variance."""
        sample = rows.select(slice(_SPREAD_TASKS)).first(_SPREAD_ROWS)
        coordinates = to_numpy(self.solver.head.coordinates(self._features(sample.X)))
        means = np.add.reduceat(coordinates, sample.starts) / sample.sizes[:, None]
        squares = np.square(coordinates - means[sample.task_of_row]).sum(axis=0)
        within = squares / max(len(sample.y) - sample.n_tasks, 1)
        between = means.var(axis=0) - within * np.mean(1 / sample.sizes)
        return _Spread(means.mean(axis=0), between.clip(min=0), within)

    def _features(self, X: np.ndarray) -> Tensor:
        return to_float64(encode(X, self.learner.network.scaling, self.solver.network))


class _Spread(NamedTuple):
    """Each coordinate's mean, and its variances between tasks and within them: (coordinates,)."""

    mean: np.ndarray
    between: np.ndarray
    within: np.ndarray

    def evened(self, problem: Problem) -> Problem:
        """The problem in which all tasks' levels are equally unsure.

        A slope on a column that is constant within a task is only a part of the task's level. It
        would make the levels of unusual tasks unsure, and those tasks say most about the column.
        So what is lasting in a task's mean coordinates gives way to one level of the mean size.
        """
        features = problem.features
        mean, between, within = (to_device(part, features.device) for part in self)
        is_row = (problem.weights > 0)[..., None]
        n_rows = is_row.sum(dim=1, keepdim=True).clamp(min=1)
        departures = (features * is_row).sum(dim=1, keepdim=True) / n_rows - mean
        lasting = departures * between / (between + within / n_rows + _TINY)
        level = between.sum().sqrt().expand(*features.shape[:2], 1)
        return replace(problem, features=torch.cat([features - lasting, level], dim=2))


def _columns(learner: Learner, rows: Rows) -> np.ndarray:
    columns = np.ones((len(rows.y), 1 + rows.X[0].size))
    columns[:, 1:] = learner.network.scaling(rows.X).reshape(len(rows.y), -1)
    return columns


def _terms_job(
    solver: LastLayerSolver, stack: np.ndarray, support: Rows, *, spread: _Spread
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's entries of inv(V) [D z], and the precision of its noise."""
    rows = solver.on_device(support)
    problem = spread.evened(solver.problem(rows))
    # The bound tempers adapting, but has no say in what the rows show.
    problem = replace(problem, weights=problem.weights * solver.kl_coefficient)
    [block] = rows.blocks(rows.sizes, rows.sizes.max())
    if solver.drift is not None:
        assert support.time is not None
        problem = _with_drift(problem, solver.drift, support.time[block.rows])
    sites = _sites(problem, solver.solve(problem))

    padded = as_tensor(_columns(solver.learner, support)[block.rows]).to(solver.device)
    # H D, where each latent has its own coefficients: (tasks, latents, rows, latents * columns).
    weighted_columns = (sites.hessians[..., None] * padded[:, None, :, None]).flatten(3)
    both = torch.cat([weighted_columns, sites.weighted_targets[..., None]], dim=3)
    both = _without_departures(both, problem.features, sites.hessians)

    precisions = sites.hessians.diagonal(dim1=1, dim2=3).mean(dim=2)
    return both.movedim(1, 2).numpy(force=True)[block.counted], to_numpy(precisions)[block.counted]


def _with_drift(problem: Problem, drift: Drift, times: np.ndarray) -> Problem:
    """The problem with a further coordinate for each row, which together make up the drift."""
    gaps = to_device(times[:, :, None] - times[:, None], problem.features.device)
    of_drift = lower_factors(drift.covariances(gaps))
    return replace(problem, features=torch.cat([problem.features, of_drift], dim=2))


class _Sites(NamedTuple):
    hessians: Tensor  # H: (tasks, latents, rows, latents)
    weighted_targets: Tensor  # H z: (tasks, latents, rows)


def _sites(problem: Problem, mode: Mode) -> _Sites:
    """The parabolas that stand in for the rows' losses.

    Their gradients are averaged over the posterior, to second order. The gradients at the mode
    would pull the effects towards 0, by a tenth for two classes and short tasks (Breslow and Lin
    1995).
    """
    latents = problem.latents(mode.shift)
    precision = mode.precision
    variances = row_variances(
        problem.features, precision.covariance_factor, precision.prior_variance
    )

    def gradients_at(points: Tensor) -> Tensor:
        gradients, _ = problem.link.gradient_hessian(points, problem.y)
        return gradients * problem.weights[:, None]

    at_mode = gradients_at(latents)
    averaged = at_mode
    hessians = []
    for step in _STEP * torch.eye(latents.shape[1], dtype=latents.dtype, device=latents.device):
        above, below = gradients_at(latents + step[:, None]), gradients_at(latents - step[:, None])
        hessians.append((above - below) / (2 * _STEP))
        averaged = averaged + variances[:, None] / 2 * (above - 2 * at_mode + below) / _STEP**2
    hessian = torch.stack(hessians, dim=3)
    return _Sites(hessian, torch.einsum("tanb,tbn->tan", hessian, latents) - averaged)


def _without_departures(weighted: Tensor, features: Tensor, hessians: Tensor) -> Tensor:
    """From H Y to inv(V) Y, both (tasks, latents, rows, any), by the formula at the top."""

    def on_coordinates(values: Tensor) -> Tensor:  # F.T values
        return (features.mT[:, None] @ values).flatten(1, 2)

    weighted_features = (hessians[..., None] * features[:, None, :, None]).flatten(3)  # H F
    precision = on_coordinates(weighted_features)
    precision.diagonal(dim1=1, dim2=2).add_(1)
    departures = torch.cholesky_solve(on_coordinates(weighted), lower_factors(precision))
    return weighted - weighted_features @ departures[:, None]
