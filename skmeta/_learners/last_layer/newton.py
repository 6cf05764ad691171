"""The Gaussian posterior of a linear model, for a stack of tasks, by Newton's method.

The solver and the trainers state a `Problem` in whitened coordinates. `head.Head` has absorbed the
prior's mean into `offsets`, and its covariance into the rows' features F. So a task's latents are
``offsets + shift @ F.T``, and the prior on the unknown `shift` is standard normal.

- The posterior's mean minimises ``sum(weights * losses) + |shift|² / 2``. `find_mode` finds it.
- Its covariance is Laplace's, the inverse of ``I + F.T diag(weights * hessians) F``.
  All latents of a task share it, as the link gives one second derivative for each row.

F is (rows, coordinates). Every matrix that is factorised here has the smaller of those two sizes:
(coordinates, coordinates) in the *primal form*, and (rows, rows) in the *dual form*.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from skmeta._families.links import Link
from skmeta._learners.last_layer.cholesky import cholesky
from skmeta._runtime.arrays import Array, clipped

# The line search tries all these fractions of Newton's step at once, and keeps the best. As 0 is
# among them, a task's objective never rises.
_STEP_LENGTHS = (1.0, 0.5, 0.2, 0.05, 0.005, 0.0)
# Under a log link a step is first cut to this move of a latent, so that the shortest tried is 1.
_LONGEST_LOG_MOVE = 200.0
# A task is solved once its Newton decrement, gradient @ covariance @ gradient, is below this. One
# more step would lower the objective by about half the decrement, in nats.
_CONVERGED_DECREMENT = 1e-7
# A Cholesky factor L of a matrix A is trusted if every L[i, i]² is above this fraction of A[i, i].
# L[i, i]² is A[i, i] minus a sum, so at this limit float64's rounding of 2e-16 is 2% of it.
_SMALLEST_PIVOT = 1e-14
# Keeps a divisor, and the argument of a square root that needs a gradient, away from 0.
_TINY = 1e-30
# A variance that is a difference can round to below 0, and callers divide by its square root.
_SMALLEST_VARIANCE = 1e-12


@dataclass(frozen=True)
class Problem:
    """The rows of a stack of tasks. A shift or a gradient is (tasks, latents, coordinates)."""

    link: Link
    features: Tensor  # (tasks, rows, coordinates)
    offsets: Tensor  # (tasks, latents, rows): the latents at a shift of 0
    y: Tensor  # (tasks, rows)
    # (tasks, rows): the factor on each row's loss in the objective, and 0 for padding. Callers
    # pass row weight / (KL coefficient * dispersion), which leaves the KL with a factor of 1.
    weights: Tensor

    @property
    def uses_dual_form(self) -> bool:
        """Whether to factorise (rows, rows) matrices, as rows do not outnumber coordinates."""
        _, n_rows, n_coordinates = self.features.shape
        return n_rows <= n_coordinates

    @cached_property
    def gram(self) -> Tensor:
        """The inner products of each task's rows: (tasks, rows, rows)."""
        return self.features @ self.features.mT

    @cached_property
    def identity(self) -> Tensor:
        """The identity matrix in the smaller of rows and coordinates."""
        features = self.features
        size = features.shape[1 if self.uses_dual_form else 2]
        return torch.eye(size, dtype=features.dtype, device=features.device)

    @cached_property
    def step_lengths(self) -> Tensor:
        """The lengths that the line search tries: (lengths, 1, 1, 1)."""
        features = self.features
        lengths = torch.tensor(_STEP_LENGTHS, dtype=features.dtype, device=features.device)
        return lengths.view(-1, 1, 1, 1)

    def latents(self, shift: Tensor) -> Tensor:
        """The rows' latents at `shift`: (tasks, latents, rows)."""
        return self.offsets + self.on_rows(shift)

    # The solver touches a shift only through these three, so `_DualProblem` can store it otherwise.

    def dot(self, first: Tensor, second: Tensor) -> Tensor:
        """Each task's inner product of two shifts: (tasks, 1, 1)."""
        return (first * second).sum(dim=(1, 2), keepdim=True)

    def on_rows(self, shift: Tensor) -> Tensor:
        """What a shift adds to the rows' latents: (tasks, latents, rows)."""
        return shift @ self.features.mT

    def from_rows(self, coefficients: Tensor) -> Tensor:
        """The shift that sums the rows' features, with coefficients (tasks, latents, rows)."""
        return coefficients @ self.features


@dataclass(frozen=True)
class _DualProblem(Problem):
    """A problem with few rows, in which a shift ``a @ F`` is stored as a: (tasks, latents, rows).

    Newton's steps from 0 never leave the span of the rows' features, so nothing is lost.
    """

    def dot(self, first: Tensor, second: Tensor) -> Tensor:
        return super().dot(self.on_rows(first), second)

    def on_rows(self, shift: Tensor) -> Tensor:
        return shift @ self.gram

    def from_rows(self, coefficients: Tensor) -> Tensor:
        return coefficients


@dataclass(frozen=True)
class KernelProblem(_DualProblem):
    """A problem that is given by covariances under the prior, and not by whitened features.

    `covariances` are those among the rows' latents. `features`, (tasks, rows, unknowns), are the
    covariances between those latents and any Gaussian unknowns, such as other rows' latents. The
    dual form then gives what the rows say of the unknowns: `Mode.shift` is added to their mean, and
    R.T @ R is taken from their covariance, for the `Precision.covariance_factor` R.
    """

    covariances: Tensor  # (tasks, rows, rows)

    @property
    def uses_dual_form(self) -> bool:
        return True

    @cached_property
    def gram(self) -> Tensor:
        return self.covariances


class Precision:
    """The posterior's inverse covariance, ``I + F.T S² F``, with S² = diag(weights * hessians).

    The primal form factorises that matrix as L L.T. The dual form factorises ``I + S F F.T S``
    instead, and Woodbury's identity gives the covariance as ``I - F.T S inv(L L.T) S F``.
    """

    def __init__(self, problem: Problem, hessians: Tensor) -> None:
        """`hessians` (tasks, rows) are the second derivatives of the rows' losses."""
        self._problem = problem
        self.uses_dual_form = problem.uses_dual_form
        # The diagonal of S: (tasks, 1, rows).
        self.row_scales = (problem.weights * hessians).clamp(min=_TINY).sqrt()[:, None]
        if self.uses_dual_form:
            scaled_gram = self.row_scales.mT * problem.gram
            self._matrix = problem.identity.addcmul(scaled_gram, self.row_scales)
        else:
            scaled_features = problem.features * self.row_scales.mT
            self._matrix = problem.identity.baddbmm(scaled_features.mT, scaled_features)
        self._factor, self._needed_jitter = cholesky(self._matrix)

    @property
    def is_accurate(self) -> bool:
        """False if the features are so large that rounding has swallowed the prior."""
        pivots = self._factor.diagonal(dim1=1, dim2=2)
        entries = self._matrix.diagonal(dim1=1, dim2=2)
        has_clear_pivots = (pivots.square() > _SMALLEST_PIVOT * entries).all()
        return bool(has_clear_pivots & ~self._needed_jitter.any())

    def solve(self, gradient: Tensor, problem: Problem) -> Tensor:
        """The covariance times `gradient`, which is Newton's step with the opposite sign.

        `gradient` and the result are stored as `problem` stores a shift; see `_DualProblem`.
        """
        if not self.uses_dual_form:
            return self._solve_factorised(gradient)
        # g - F.T S inv(L L.T) S F g
        return gradient - problem.from_rows(self.duals(problem.on_rows(gradient)))

    def duals(self, residuals: Tensor) -> Tensor:
        """In the dual form: S inv(L L.T) S times `residuals`, which are (tasks, latents, rows)."""
        return self.row_scales * self._solve_factorised(self.row_scales * residuals)

    def _solve_factorised(self, vectors: Tensor) -> Tensor:
        """Multiply each latent's vector by inv(L L.T)."""
        # `cholesky_solve` has no kernel on MPS, and no batched one on CUDA.
        halfway = torch.linalg.solve_triangular(self._factor, vectors.mT, upper=False)
        return torch.linalg.solve_triangular(self._factor.mT, halfway, upper=True).mT

    @cached_property
    def inverse_factor(self) -> Tensor:
        """inv(L): (tasks, n, n), where n is the smaller of rows and coordinates."""
        return torch.linalg.solve_triangular(self._factor, self._problem.identity, upper=False)

    @property
    def covariance_factor(self) -> Tensor:
        """The factor (tasks, n, coordinates) of the covariance, as `row_variances` takes it."""
        if not self.uses_dual_form:
            return self.inverse_factor
        # inv(L) S F
        return (self.inverse_factor * self.row_scales) @ self._problem.features

    @property
    def prior_variance(self) -> float:
        """The value that tells `row_variances` how to read R, the `covariance_factor`.

        It is 1 in the dual form, where the covariance is ``1 * I - R.T @ R``. In the primal form
        it is 0, which is no variance but a marker: the covariance is ``R.T @ R``.
        """
        return 1.0 if self.uses_dual_form else 0.0

    def kls(self, shift: Tensor) -> Tensor:
        """Each task's KL from the prior, for a mean (tasks, latents, coordinates): (tasks,)."""
        n_latents = shift.shape[1]
        return (shift.square().sum(dim=(1, 2)) + n_latents * self.covariance_terms()) / 2

    def covariance_terms(self) -> Tensor:
        """tr(C - I) - ln det C, (tasks,). One latent's KL is half of this plus |shift|²."""
        # The dual and the primal matrix have the same eigenvalues, but for some that are
        # 1 and add nothing to either term. So inv(L L.T) can stand for C in both cases.
        trace = self.inverse_factor.square().sum(dim=(1, 2)) - self._factor.shape[1]
        log_determinant = 2 * self._factor.diagonal(dim1=1, dim2=2).log().sum(dim=1)
        return trace + log_determinant


def row_variances(features: Array, covariance_factor: Array, prior_variance: float) -> Array:
    """The variance (tasks, rows) of the latents of rows with features (tasks, rows, coordinates).

    `prior_variance` selects one of two ways to store a covariance. With R for `covariance_factor`:

    - Above 0, the covariance is ``prior_variance * I - R.T @ R``. That suits a task with few rows,
      as R then needs only one row for each of them.
    - Exactly 0 marks that the covariance is ``R.T @ R``, with a plus sign.
    """
    variances = ((features @ covariance_factor.swapaxes(1, 2)) ** 2).sum(2)
    is_subtracted_from_prior = prior_variance > 0
    if is_subtracted_from_prior:
        variances = prior_variance * (features**2).sum(2) - variances
    return clipped(variances, low=_SMALLEST_VARIANCE)


def covariances_of(covariance_factor: Tensor, prior_variance: float) -> Tensor:
    """The covariances (tasks, coordinates, coordinates) that `row_variances` would read."""
    product = covariance_factor.mT @ covariance_factor
    if prior_variance == 0:
        return product
    product.diagonal(dim1=1, dim2=2).sub_(prior_variance)
    return -product


class Mode(NamedTuple):
    """The posterior's mean (tasks, latents, coordinates), and its inverse covariance.

    If `find_mode` runs out of steps, `precision` is from the point before the last step. That is
    exact under a squared loss, whose Hessian is constant. Under any loss the two still define one
    Gaussian, and the solver takes both its predictions and its KL from that Gaussian. A PAC-Bayes
    bound holds for every posterior, so a certificate does not need the search to converge.
    """

    shift: Tensor
    precision: Precision
    # (tasks,): twice the objective at the mode. For numbers it is about the number of rows if the
    # task is as noisy as usual, like a chi-squared statistic.
    misfits: Tensor


class _Iterate(NamedTuple):
    """A point on the way to the mode, with the objective's derivatives there."""

    shift: Tensor
    latents: Tensor  # (tasks, latents, rows)
    gradient: Tensor
    precision: Precision
    newton_step: Tensor  # the covariance times the gradient; the step goes against it
    decrement: Tensor  # (tasks, 1, 1): the gradient times `newton_step`


def find_mode(problem: Problem, n_steps: int) -> Mode:
    """Minimise each task's objective in at most `n_steps` steps.

    If the link's Hessian is exact, this is Newton's method with a line search. It is not exact for
    a softmax over several latents, where one number stands for a row's (classes, classes) Hessian.
    Newton's step then preconditions conjugate gradients, which still converge to the exact mode.
    """
    if n_steps < 1:
        raise ValueError(f"Newton's method needs at least one step; got {n_steps}.")
    if problem.uses_dual_form and not isinstance(problem, _DualProblem):
        problem = _DualProblem(
            problem.link, problem.features, problem.offsets, problem.y, problem.weights
        )
    n_tasks, n_latents, _ = problem.offsets.shape
    shift = problem.offsets.new_zeros(n_tasks, n_latents, len(problem.identity))
    direction = torch.zeros_like(shift)
    previous = None
    for _ in range(n_steps):
        current = _iterate_at(problem, shift)
        is_done = current.decrement < _CONVERGED_DECREMENT
        if is_done.all():
            break
        if previous is None or problem.link.hessian_is_exact:
            direction = -current.newton_step
        else:
            direction = -current.newton_step + _momentum(problem, current, previous) * direction
        # A task that is done stays put, so that its answer does not depend on its stack.
        shift = torch.where(is_done, shift, _line_search(problem, current, direction))
        previous = current

    summed_losses = (problem.link.losses(problem.latents(shift), problem.y) * problem.weights).sum(
        1
    )
    misfits = 2 * summed_losses + problem.dot(shift, shift).flatten()
    if problem.uses_dual_form:  # from one coefficient for each row to the shift itself
        shift = shift @ problem.features
    return Mode(shift, current.precision, misfits)


def _iterate_at(problem: Problem, shift: Tensor) -> _Iterate:
    latents = problem.latents(shift)
    loss_gradients, hessians = problem.link.gradient_hessian(latents, problem.y)
    # The gradient of |shift|² / 2 + sum(weights * losses).
    gradient = shift + problem.from_rows(loss_gradients * problem.weights[:, None])
    precision = Precision(problem, hessians)
    newton_step = precision.solve(gradient, problem)
    decrement = problem.dot(gradient, newton_step)
    return _Iterate(shift, latents, gradient, precision, newton_step, decrement)


def _momentum(problem: Problem, current: _Iterate, previous: _Iterate) -> Tensor:
    """How much of the previous direction to keep, by Polak and Ribière's rule: (tasks, 1, 1)."""
    # (g - g_previous) C g / (g_previous C_previous g_previous), for gradients g and covariances C.
    change = current.decrement - problem.dot(previous.gradient, current.newton_step)
    return (change / (previous.decrement + _TINY)).clamp(0, 1)


def _line_search(problem: Problem, start: _Iterate, direction: Tensor) -> Tensor:
    """The best of a few shifts along `direction`, for each task.

    A whole step can overshoot where the loss is nearly straight.
    """
    link, weights = problem.link, problem.weights
    latent_moves = problem.on_rows(direction)  # (tasks, latents, rows)
    if link.safe_move and latent_moves.abs().max() <= link.safe_move:
        return start.shift + direction
    squared_norm = problem.dot(direction, direction)  # (tasks, 1, 1)
    lengths = problem.step_lengths  # (lengths, 1 or tasks, 1, 1)
    if not link.hessian_is_exact:
        # The direction has no natural length. So a whole step is the one to the minimum of the
        # true parabola along it: -(first derivative) / (second derivative).
        losses_second_derivative = (link.hessian_along(start.latents, latent_moves) * weights).sum(
            dim=1
        )
        # The penalty |shift|² / 2 adds the direction's squared norm.
        second_derivative = losses_second_derivative[:, None, None] + squared_norm + _TINY
        lengths = lengths * -problem.dot(start.gradient, direction) / second_derivative

    if link.max_log_shift is not None:
        # Under a log link, a step towards a far level can be thousands of times too long.
        longest_moves = latent_moves.abs().amax(dim=(1, 2), keepdim=True)
        lengths = lengths * (_LONGEST_LOG_MOVE / longest_moves).clamp(max=1)

    losses = link.losses(start.latents + lengths * latent_moves, problem.y)
    summed_losses = (losses * weights).sum(dim=2)  # (lengths, tasks)
    # (|shift + t d|² - |shift|²) / 2 = t (shift d + t |d|² / 2), for a length t and a direction d.
    penalties = lengths * (problem.dot(start.shift, direction) + lengths * squared_norm / 2)
    # `argmin` would pick a NaN. But the links cap their exponentials, so an overshoot has a finite
    # loss. A NaN comes from the direction or the rows, and the solver refuses that task's result.
    best = (summed_losses[..., None, None] + penalties).argmin(dim=0, keepdim=True)
    best_lengths = lengths.expand(-1, len(direction), -1, -1).gather(0, best)[0]
    return start.shift + best_lengths * direction
