"""The Gaussian posterior of a linear model, for a stack of tasks.

A task's latents are ``offsets + shift @ features.T``, and the prior on `shift` is standard normal.
The posterior's mean minimises ``sum(weights * losses) + |shift|^2 / 2``. Its covariance is
Laplace's, the inverse of I + features.T diag(weights * curvatures) features.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import cast

import torch
from torch import Tensor

from skmeta._families.links import Link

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

    @cached_property
    def gram(self) -> Tensor | None:
        """Rows against rows, if there are fewer of them than coordinates."""
        n_rows, n_coordinates = self.features.shape[1:]
        return self.features @ self.features.mT if n_rows <= n_coordinates else None

    def linearise(self, shift: Tensor) -> tuple[Tensor, Tensor, "Precision"]:
        """The latents at `shift`, and the objective's gradient and precision there."""
        latents = self.latents(shift)
        slopes, curvatures = self.link.slopes_and_curvatures(latents, self.y)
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
        with torch.no_grad():
            along, squared = self.on_rows(direction), self.dot(direction, direction)
            lengths = torch.tensor(_STEP_LENGTHS, dtype=shift.dtype, device=shift.device)
            lengths = lengths.view(-1, 1, 1, 1)
            if not self.link.curvature_is_exact:
                bend = (self.link.curvatures_along(latents, along) * self.weights).sum(1)
                bend = bend[:, None, None] + squared + 1e-30
                lengths = lengths * -self.dot(gradient, direction) / bend
            risks = (self.link.losses(latents + lengths * along, self.y) * self.weights).sum(2)
            penalties = lengths * (self.dot(shift, direction) + lengths * squared / 2)
            best = (risks[..., None, None] + penalties).argmin(0, keepdim=True)
            length = lengths.expand(-1, len(shift), -1, -1).gather(0, best)[0]
        return shift + length * direction


@dataclass(frozen=True)
class _DualProblem(Problem):
    """A shift is given by its coefficients on the rows' features, as there are fewer rows."""

    def dot(self, a: Tensor, b: Tensor) -> Tensor:
        return super().dot(self.on_rows(a), b)

    def on_rows(self, shift: Tensor) -> Tensor:
        return shift @ cast(Tensor, self.gram)

    def from_rows(self, values: Tensor) -> Tensor:
        return values


class Precision:
    """The posterior's inverse covariance, factorised in the smaller of rows and coordinates."""

    def __init__(self, problem: Problem, curvatures: Tensor) -> None:
        self._problem, gram = problem, problem.gram
        self._roots = (problem.weights.sqrt() * (curvatures + 1e-12).sqrt())[:, None]
        self.is_by_rows = gram is not None
        if gram is None:
            scaled = problem.features * self._roots.mT
            matrix = scaled.mT @ scaled
        else:
            matrix = self._roots.mT * gram * self._roots
        self._identity = torch.eye(matrix.shape[1], dtype=matrix.dtype, device=matrix.device)
        self._matrix = matrix + self._identity
        self._factor, self._failed = torch.linalg.cholesky_ex(self._matrix)

    @property
    def is_accurate(self) -> bool:
        """False if the features are so large that rounding has swallowed the prior."""
        pivots, entries = (each.diagonal(dim1=1, dim2=2) for each in (self._factor, self._matrix))
        return bool((pivots.square() > _SMALLEST_PIVOT * entries).all() & ~self._failed.any())

    def solve(self, gradient: Tensor) -> Tensor:
        if not self.is_by_rows:
            return torch.cholesky_solve(gradient.mT, self._factor).mT
        on_rows = self._roots * self._problem.on_rows(gradient)
        solved = torch.cholesky_solve(on_rows.mT, self._factor).mT
        return gradient - self._problem.from_rows(self._roots * solved)

    @cached_property
    def _inverse_factor(self) -> Tensor:
        return torch.linalg.solve_triangular(self._factor, self._identity, upper=False)

    @property
    def root(self) -> Tensor:
        """The covariance is I - root.T @ root if `is_by_rows`, and root.T @ root otherwise."""
        if not self.is_by_rows:
            return self._inverse_factor
        return (self._inverse_factor * self._roots) @ self._problem.features

    def kls(self, shift: Tensor) -> Tensor:
        """Each task's KL from the prior. The same formula holds by rows and by coordinates."""
        trace = self._inverse_factor.square().sum((1, 2)) - len(self._identity)
        log_determinant = 2 * self._factor.diagonal(dim1=1, dim2=2).log().sum(1)
        return (shift.square().sum((1, 2)) + shift.shape[1] * (trace + log_determinant)) / 2


def row_variances(features: Tensor, root: Tensor, kept: float) -> Tensor:
    """Each row's, under the covariance kept I - root.T @ root, or root.T @ root if `kept` is 0."""
    explained = (features @ root.mT).square().sum(2)
    return (kept * features.square().sum(2) - explained if kept else explained).clamp(min=1e-12)


def find_mode(problem: Problem, n_steps: int, *, may_stop: bool) -> tuple[Tensor, Precision]:
    """Newton's method. If the curvature is inexact, it preconditions conjugate gradients."""
    n_rows, n_coordinates = problem.features.shape[1:]
    if n_rows <= n_coordinates:
        problem = _DualProblem(*(getattr(problem, field.name) for field in fields(problem)))
    shift = problem.offsets.new_zeros(*problem.offsets.shape[:2], min(n_rows, n_coordinates))
    previous = None
    for _ in range(n_steps):
        latents, gradient, precision = problem.linearise(shift)
        newton = precision.solve(gradient)
        decrement = problem.dot(gradient, newton)
        is_done = decrement < _CONVERGED
        if may_stop and is_done.all():
            break
        direction = -newton
        if previous is not None and not problem.link.curvature_is_exact:
            last_direction, last_gradient, last_decrement = previous
            momentum = (decrement - problem.dot(last_gradient, newton)) / (last_decrement + 1e-30)
            direction = direction + momentum.clamp(0, 1) * last_direction
        previous = direction, gradient, decrement
        # A task that is done stays put, so that its answer does not depend on its stack.
        shift = shift.where(is_done, problem.step(shift, latents, gradient, direction))
    return shift @ problem.features if precision.is_by_rows else shift, precision
