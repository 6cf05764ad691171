"""The Gaussian posterior of a linear model, for a stack of tasks.

A task's latents are ``offsets + shift @ features.T``, and the prior on `shift` is standard normal.
The posterior's mean minimises ``sum(weights * losses) + |shift|^2 / 2``. Its covariance is
Laplace's, the inverse of I + features.T diag(weights * curvatures) features.
"""

from dataclasses import dataclass, fields
from functools import cached_property

import torch
from torch import Tensor

from skmeta._families.links import Link
from skmeta._learners.last_layer.cholesky import cholesky

_STEP_LENGTHS = (1.0, 0.5, 0.2, 0.05, 0.005, 0.0)
_CONVERGED = 1e-7  # twice the nats that one more step would gain
_SMALLEST_PIVOT = 1e-14  # of its diagonal entry; rounding in float64 is then 2% of it


@dataclass(frozen=True)
class Problem:
    """`features` are (tasks, rows, coordinates). Padding has the weight 0."""

    link: Link
    features: Tensor
    offsets: Tensor
    y: Tensor
    weights: Tensor

    @property
    def is_by_rows(self) -> bool:
        """Whether there are fewer of them than coordinates, so that it is solved in their space."""
        return self.features.shape[1] <= self.features.shape[2]

    @cached_property
    def gram(self) -> Tensor:
        return self.features @ self.features.mT

    @cached_property
    def identity(self) -> Tensor:
        features = self.features
        return torch.eye(min(features.shape[1:]), dtype=features.dtype, device=features.device)

    def linearise(self, shift: Tensor) -> tuple[Tensor, Tensor, "Precision"]:
        """The latents at `shift`, and the objective's gradient and precision there."""
        latents = self.latents(shift)
        slopes, curvatures = self.link.gradient_hessian(latents, self.y)
        gradient = shift + self.from_rows(slopes * self.weights[:, None])
        return latents, gradient, Precision(self, curvatures)

    def latents(self, shift: Tensor) -> Tensor:
        return self.offsets + self.on_rows(shift)

    def dot(self, a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum((1, 2), keepdim=True)

    def on_rows(self, shift: Tensor) -> Tensor:
        return shift @ self.features.mT

    def from_rows(self, values: Tensor) -> Tensor:
        return values @ self.features

    def step(self, shift: Tensor, latents: Tensor, gradient: Tensor, direction: Tensor) -> Tensor:
        """Move along `direction`. A whole step can overshoot where the loss is nearly straight."""
        along, squared = self.on_rows(direction), self.dot(direction, direction)
        lengths = self._lengths
        if not self.link.hessian_is_exact:
            bend = (self.link.hessian_along(latents, along) * self.weights).sum(1)
            bend = bend[:, None, None] + squared + 1e-30
            lengths = lengths * -self.dot(gradient, direction) / bend
        risks = (self.link.losses(latents + lengths * along, self.y) * self.weights).sum(2)
        penalties = lengths * (self.dot(shift, direction) + lengths * squared / 2)
        best = (risks[..., None, None] + penalties).argmin(0, keepdim=True)
        return shift + lengths.expand(-1, len(shift), -1, -1).gather(0, best)[0] * direction

    @cached_property
    def _lengths(self) -> Tensor:
        features = self.features
        lengths = torch.tensor(_STEP_LENGTHS, dtype=features.dtype, device=features.device)
        return lengths.view(-1, 1, 1, 1)


@dataclass(frozen=True)
class _DualProblem(Problem):
    """A shift is given by its coefficients on the rows' features, as there are fewer rows."""

    def dot(self, a: Tensor, b: Tensor) -> Tensor:
        return super().dot(self.on_rows(a), b)

    def on_rows(self, shift: Tensor) -> Tensor:
        return shift @ self.gram

    def from_rows(self, values: Tensor) -> Tensor:
        return values


class Precision:
    """The posterior's inverse covariance, factorised in the smaller of rows and coordinates."""

    def __init__(self, problem: Problem, curvatures: Tensor) -> None:
        self._problem, self.is_by_rows = problem, problem.is_by_rows
        # Of the rows' precisions, as (tasks, 1, rows). At 0 a root would have no gradient.
        self.roots = (problem.weights * curvatures).clamp(min=1e-30).sqrt()[:, None]
        if self.is_by_rows:
            self._matrix = problem.identity.addcmul(self.roots.mT * problem.gram, self.roots)
        else:
            scaled = problem.features * self.roots.mT
            self._matrix = problem.identity.baddbmm(scaled.mT, scaled)
        self._factor, self._needed_jitter = cholesky(self._matrix)

    @property
    def is_accurate(self) -> bool:
        """False if the features are so large that rounding has swallowed the prior."""
        pivots, entries = (each.diagonal(dim1=1, dim2=2) for each in (self._factor, self._matrix))
        has_clear_pivots = (pivots.square() > _SMALLEST_PIVOT * entries).all()
        return bool(has_clear_pivots & ~self._needed_jitter.any())

    def solve(self, gradient: Tensor) -> Tensor:
        if not self.is_by_rows:
            return self._divided(gradient)
        solved = self._divided(self.roots * self._problem.on_rows(gradient))
        return gradient - self._problem.from_rows(self.roots * solved)

    def _divided(self, values: Tensor) -> Tensor:
        # `cholesky_solve` has no kernel on MPS, and no batched one on CUDA.
        half = torch.linalg.solve_triangular(self._factor, values.mT, upper=False)
        return torch.linalg.solve_triangular(self._factor.mT, half, upper=True).mT

    @cached_property
    def inverse_factor(self) -> Tensor:
        return torch.linalg.solve_triangular(self._factor, self._problem.identity, upper=False)

    @property
    def root(self) -> Tensor:
        """The covariance is I - root.T @ root if `is_by_rows`, and root.T @ root otherwise."""
        if not self.is_by_rows:
            return self.inverse_factor
        return (self.inverse_factor * self.roots) @ self._problem.features

    def kls(self, shift: Tensor) -> Tensor:
        """Each task's KL from the prior. The same formula holds by rows and by coordinates."""
        trace = self.inverse_factor.square().sum((1, 2)) - self._factor.shape[1]
        log_determinant = 2 * self._factor.diagonal(dim1=1, dim2=2).log().sum(1)
        return (shift.square().sum((1, 2)) + shift.shape[1] * (trace + log_determinant)) / 2


def row_variances(features: Tensor, root: Tensor, kept: float) -> Tensor:
    """Each row's, under the covariance kept I - root.T @ root, or root.T @ root if `kept` is 0."""
    explained = (features @ root.mT).square().sum(2)
    return (kept * features.square().sum(2) - explained if kept else explained).clamp(min=1e-12)


def find_mode(problem: Problem, n_steps: int) -> tuple[Tensor, Precision]:
    """Newton's method. If the curvature is inexact, it preconditions conjugate gradients."""
    if problem.is_by_rows:
        problem = _DualProblem(*(getattr(problem, field.name) for field in fields(problem)))
    shift = problem.offsets.new_zeros(*problem.offsets.shape[:2], len(problem.identity))
    previous = None
    for _ in range(n_steps):
        latents, gradient, precision = problem.linearise(shift)
        newton = precision.solve(gradient)
        decrement = problem.dot(gradient, newton)
        is_done = decrement < _CONVERGED
        if is_done.all():
            break
        direction = -newton
        if previous is not None and not problem.link.hessian_is_exact:
            last_direction, last_gradient, last_decrement = previous
            momentum = (decrement - problem.dot(last_gradient, newton)) / (last_decrement + 1e-30)
            direction = direction + momentum.clamp(0, 1) * last_direction
        previous = direction, gradient, decrement
        # A task that is done stays put, so that its answer does not depend on its stack.
        shift = shift.where(is_done, problem.step(shift, latents, gradient, direction))
    return shift @ problem.features if precision.is_by_rows else shift, precision
