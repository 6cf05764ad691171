"""A linear mixed model with an intercept for each task, from which meta-training starts.

It is fitted by penalised quasi-likelihood (Breslow and Clayton 1993). Each step replaces the rows
by Gaussian *sites*, solves a ridge regression on those with the tasks' intercepts eliminated, and
then updates the variances of the intercepts, of the coefficients and of the noise.

`EpisodicTrainer` starts the last layer from it, and `_training/columns.py` judges columns by it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from skmeta._data.rows import Rows, joined_ranges, task_indices
from skmeta._data.scaling import Scaling
from skmeta._families.base import Family
from skmeta._families.gaussian import Gaussian
from skmeta._learners.rows import TaskRows, combined
from skmeta._runtime.device import CPU, to_device, to_float64

# The model is fitted on about so many numbers, or on the second many if it only has to be rough.
_MOST_NUMBERS = 2**22
_MOST_NUMBERS_IF_ROUGH = 2**20
# These limits on its rows come first.
_FEWEST_ROWS = 8192
_MOST_ROWS = 2**17
# A large task is cut to no fewer rows than this. Tasks are left out instead.
_FEWEST_ROWS_OF_A_TASK = 16

_MOST_STEPS = 10
_SETTLED = 0.02  # it stops sooner once a step moves the fit by less than this, in noise deviations
# The variances before the first step, on the link's scale.
_INITIAL_LEVEL_VARIANCE = 0.5
_INITIAL_COEFFICIENT_VARIANCE = 0.3
# Each coefficient's variance is pulled towards the common one as if by so many more coefficients.
# The lower it is, the more a few strong columns stand out among many that say nothing.
_COMMON_WEIGHT = 3.0
_SCALE_STEPS = 3
# Columns that move together over time explain the same trend, and can do so with large coefficients
# that cancel only in the period of training. With times, this share of what other columns explain
# of a column is added to its ridge.
_COLLINEAR_RIDGE = 0.1
# Up to so many columns, the regression is solved exactly. That is cubic in the columns, so wider
# tables take some steps of conjugate gradients in each step.
_MOST_COLUMNS_TO_INVERT = 400
_GRADIENT_STEPS = 8
_ROUNDING = 1e-6  # of a sum of squares in float32. So much is added, to keep a matrix invertible
# Columns predict tasks' levels only if they explain so many times what chance would.
_CHANCE_FACTOR = 2.0
_ROWS_PER_LEVEL = 2  # more rows of a large table's task say little more about its level
_TINY = 1e-10


class Sample(NamedTuple):
    """Some rows of some tasks, on a device. The first axis of every tensor is the rows."""

    X: Tensor
    y: Tensor
    weights: Tensor
    task_of_row: Tensor  # numbered from 0
    n_tasks: int
    times: np.ndarray | None = None  # on the host

    @classmethod
    def of(cls, rows: TaskRows, *, is_rough: bool = False) -> "Sample":
        """A sample of rows that a trainer has on its device."""
        tasks, sizes = _affordable(rows.sizes, n_columns=rows.X[0].numel(), is_rough=is_rough)
        on_host = joined_ranges(rows.starts[tasks], sizes)
        times = None if rows.host.time is None else rows.host.time[on_host]
        indices = to_device(on_host, rows.y.device)
        X = rows.X[indices]
        weights = X.new_ones(len(X)) if rows.weights is None else rows.weights[indices]
        task_of_row = to_device(task_indices(sizes), X.device)
        return cls(X, rows.y[indices], weights, task_of_row, n_tasks=len(tasks), times=times)

    @classmethod
    def whole(cls, rows: TaskRows) -> "Sample":
        """All of a trainer's rows, with no copy."""
        weights = torch.ones_like(rows.X[:, 0]) if rows.weights is None else rows.weights
        task_of_row = to_device(task_indices(rows.sizes), rows.y.device)
        return cls(rows.X, rows.y, weights, task_of_row, n_tasks=len(rows))

    @classmethod
    def scaled(cls, rows: Rows, scaling: Scaling, family: Family) -> "Sample":
        """A rough sample of checked rows, as a trainer would have them, but on the CPU."""
        tasks, sizes = _affordable(rows.sizes, n_columns=rows.X[0].size, is_rough=True)
        rows = rows.select(tasks).first(sizes)
        y, target_weights = family.for_prior.for_training(rows)
        outlier_weights = scaling.outlier_weights(rows.X)
        weights = combined(np.ones(len(y)), target_weights, outlier_weights, rows.weight)
        assert weights is not None
        return cls(
            X=to_device(scaling(rows.X), CPU),
            y=to_device(y, CPU),
            weights=to_device(weights, CPU),
            task_of_row=to_device(rows.task_of_row, CPU),
            n_tasks=len(tasks),
            times=rows.time,
        )

    def sum_by_task(self, values: Tensor) -> Tensor:
        """Sum `values` (rows, ...) to (tasks, ...)."""
        sums = values.new_zeros(self.n_tasks, *values.shape[1:])
        return sums.index_add_(0, self.task_of_row, values)


def _affordable(
    sizes: np.ndarray, *, n_columns: int, is_rough: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Some tasks, and how many of its first rows to take of each. Those are in random order."""
    n_numbers = _MOST_NUMBERS_IF_ROUGH if is_rough else _MOST_NUMBERS
    n_rows = int(np.clip(n_numbers // max(n_columns, 1), _FEWEST_ROWS, _MOST_ROWS))
    largest = int(sizes.max())
    while largest > _FEWEST_ROWS_OF_A_TASK and np.minimum(sizes, largest).sum() > n_rows:
        largest = largest * 9 // 10
    sizes = np.minimum(sizes, largest)
    tasks = np.arange(0, len(sizes), max(1, round(sizes.sum() / n_rows)))
    return tasks, sizes[tasks]


class MixedModel(NamedTuple):
    """A fitted model. Its tensors are in float64."""

    coefficients: Tensor  # (latents, columns + 1); the last is the intercept
    levels: Tensor  # (tasks, latents): the tasks' own intercepts
    level_variance: float
    family: Family  # with its noise matched to the fit
    residuals: Tensor  # (rows, latents): the sites' targets, less the fit and the task's intercept
    precisions: Tensor  # (rows,): of the sites
    n_free_columns: float  # the degrees of freedom that the coefficients take


class _Solution(NamedTuple):
    coefficients: Tensor  # (columns + 1, latents)
    variances: Tensor  # (columns + 1,): of each coefficient under its posterior
    informations: Tensor  # (columns + 1,): each one's precision from the rows, were it alone


class _Variances(NamedTuple):
    """The priors of the tasks' intercepts and of the coefficients."""

    of_levels: float
    common: Tensor  # what the coefficients' own variances are pulled towards
    ridges: Tensor  # (columns + 1,): the coefficients' precisions. The intercept's is all but 0

    @classmethod
    def initial(cls, X: Tensor) -> "_Variances":
        ridges = torch.full_like(X[0], 1 / _INITIAL_COEFFICIENT_VARIANCE, dtype=torch.float64)
        ridges[-1] = _TINY
        return cls(
            _INITIAL_LEVEL_VARIANCE, ridges.new_tensor(_INITIAL_COEFFICIENT_VARIANCE), ridges
        )


class _Regression(NamedTuple):
    """One step's fit to the sites."""

    solution: _Solution
    levels: Tensor  # (tasks, latents)
    fitted: Tensor  # (rows, latents)
    # The degrees of freedom that the fit spends on all the levels, and on each column.
    free_levels: float
    free_columns: Tensor


def fit_mixed_model(sample: Sample, family: Family, *, has_times: bool) -> MixedModel:
    """Fit the model to rows whose X is (rows, columns). There may be no column."""
    weights = to_float64(sample.weights)
    # Only the columns stay in float32, as nearly all the work is on them.
    X = torch.nn.functional.pad(sample.X, (0, 1), value=1.0).to(weights.device)
    y = sample.y.to(X.device)[None]
    sample = sample._replace(X=X, task_of_row=sample.task_of_row.to(X.device))
    n_rows = weights.sum().item()

    outputs = family.best_constant(y[0].cpu(), weights.cpu()).numpy()
    constant = to_device(family.link.latent_weights(outputs), X.device)
    latents = family.link.first_guess(constant[None, :, None].expand(1, -1, len(X)), y).double()
    coefficients = weights.new_zeros(X.shape[1], len(constant))
    variances = _Variances.initial(X)
    excess = 1.0
    for _ in range(_MOST_STEPS):
        link = family.link
        site_targets, hessians = link.sites(latents, y)
        targets = site_targets[0].T
        precisions = weights * hessians[0] / (family.noise.dispersion * excess)
        fit = _regress(sample, targets, precisions, variances, start=coefficients)
        coefficients = fit.solution.coefficients
        moves = (fit.fitted.T[None] - latents).clamp(-link.max_move, link.max_move)
        latents = latents + link.step_size * moves

        variances = _updated(variances, fit, has_times=has_times)
        n_free_columns = fit.free_columns.sum().item()
        n_free_rows = n_rows - fit.free_levels - n_free_columns - 1
        n_free_rows = max(n_free_rows, min(sample.n_tasks, n_rows) / 2, _TINY)
        family = family.noise.matched(latents, y, weights, n_free_rows)
        if family.link.max_log_shift is not None:
            excess = _excess_dispersion(family, latents, y, weights / n_free_rows)
        precisions_now = weights * hessians[0] / family.noise.dispersion
        if (moves[0].square() @ precisions_now).mean() < _SETTLED**2 * n_rows:
            break
    return MixedModel(
        coefficients=coefficients.T,
        levels=fit.levels,
        level_variance=variances.of_levels,
        family=family,
        residuals=targets - fit.fitted,
        precisions=precisions,
        n_free_columns=n_free_columns,
    )


def _excess_dispersion(family: Family, latents: Tensor, y: Tensor, weights: Tensor) -> float:
    """Under a log link: how much more the rows scatter than their deviance says, by Pearson.

    Rare huge targets add little deviance. Without this, tasks that had one would seem to differ.
    """
    gradients, _ = family.link.gradient_hessian(latents, y)
    _, expected_hessians = family.link.gradient_hessian(latents, latents[:, 0].exp())
    pearson = (gradients[0, 0].square() / (expected_hessians[0] + _TINY)) @ weights
    return max(1.0, pearson.item() / family.noise.dispersion)


def _regress(
    sample: Sample, targets: Tensor, precisions: Tensor, variances: _Variances, *, start: Tensor
) -> _Regression:
    """Fit the coefficients and the tasks' levels to `targets` (rows, latents)."""
    X, tasks = sample.X, sample.task_of_row
    totals = sample.sum_by_task(precisions) + _TINY
    level_precisions = totals + 1 / variances.of_levels

    # Generalised least squares with a random intercept is the ordinary kind, once each row has lost
    # a share of its task's mean and is scaled by the root of its precision (Fuller and Battese).
    shares = 1 - (variances.of_levels * level_precisions).rsqrt()
    roots = precisions.sqrt()[:, None]

    def whitened(values: Tensor) -> Tensor:
        scaled = values * roots.to(values)
        lost = sample.sum_by_task(scaled * roots.to(values)) * (shares / totals)[:, None].to(values)
        return scaled.addcmul_(lost.index_select(0, tasks), roots.to(values), value=-1)

    solution = _solve(whitened(X), whitened(targets).to(X), variances.ridges, start=start)
    shared = (X @ solution.coefficients.to(X)).double()
    levels = sample.sum_by_task(precisions[:, None] * (targets - shared))
    levels /= level_precisions[:, None]
    return _Regression(
        solution,
        levels,
        fitted=shared + levels[tasks],
        free_levels=(1 - 1 / (variances.of_levels * level_precisions)).sum().item(),
        free_columns=(1 - variances.ridges * solution.variances).clamp(0, 1)[:-1],
    )


def _updated(old: _Variances, fit: _Regression, *, has_times: bool) -> _Variances:
    """MacKay's fixed point: each variance is a sum of squares over its degrees of freedom.

    One more degree of freedom, at the variance so far, keeps an estimate from collapsing to 0.
    """
    level_squares = fit.levels.square().mean(dim=1).sum().item()
    of_levels = (level_squares + old.of_levels) / (fit.free_levels + 1) + _TINY
    squares = fit.solution.coefficients[:-1].square().mean(dim=1)
    # The coefficients are taken to follow Student's t, so a few strong ones count less towards the
    # common variance. These are steps of EM for its scale.
    common = old.common
    for _ in range(_SCALE_STEPS):
        weights = (fit.free_columns + _COMMON_WEIGHT) / (squares / common + _COMMON_WEIGHT)
        common = (weights @ squares + old.common) / (fit.free_columns.sum() + 1)
    ridges = (fit.free_columns + _COMMON_WEIGHT) / (squares + _COMMON_WEIGHT * common + _TINY)
    if has_times:
        # The part of each column's information that the other columns could supply as well.
        on_its_own = 1 / fit.solution.variances - old.ridges
        shared = (fit.solution.informations - on_its_own).clamp(min=0)
        ridges = ridges + _COLLINEAR_RIDGE * shared[:-1]
    return _Variances(of_levels, common, torch.cat([ridges, old.ridges[-1:]]))


def fit_levels(sample: Sample, model: MixedModel) -> Tensor:
    """The intercepts (tasks, latents) of any tasks, under the model's coefficients."""
    coefficients = model.coefficients.to(sample.X)
    shared = to_float64(coefficients[:, -1].addmm(sample.X, coefficients[:, :-1].T))
    device = shared.device
    sample = sample._replace(task_of_row=sample.task_of_row.to(device))
    y = sample.y.to(device)[None]
    link = model.family.link
    weights = to_float64(sample.weights) / model.family.noise.dispersion
    latents = link.first_guess(shared.T[None], y).double()
    for _ in range(link.training_steps):
        site_targets, hessians = link.sites(latents, y)
        precisions = (weights * hessians[0])[:, None]
        levels = sample.sum_by_task(precisions * (site_targets[0].T - shared))
        levels /= sample.sum_by_task(precisions) + 1 / model.level_variance
        moves = (shared + levels[sample.task_of_row]).T[None] - latents
        latents = latents + link.step_size * moves.clamp(-link.max_move, link.max_move)
    return levels


def explain_levels(sample: Sample, model: MixedModel, *, has_times: bool) -> Tensor:
    """Coefficients (latents, columns + 1) by which one row's columns predict its task's level.

    With several latents they are 0, and are left to training.
    """
    if model.levels.shape[1] > 1:
        return torch.zeros_like(model.coefficients)
    tasks = sample.task_of_row
    # The rows of a task all have one level, so together they count as one.
    weights = sample.weights / (sample.sum_by_task(sample.weights)[tasks] + _TINY)
    scale = model.level_variance**0.5
    levels = model.levels.to(sample.X)[tasks, 0] / scale
    stride = max(1, len(tasks) // (_ROWS_PER_LEVEL * sample.n_tasks + _FEWEST_ROWS))
    levels, weights = levels[::stride], stride * weights[::stride]
    as_one_task = Sample(sample.X[::stride], levels, weights, 0 * tasks[::stride], n_tasks=1)
    fit = fit_mixed_model(as_one_task, Gaussian(), has_times=has_times)

    # Tasks can be few. So the fit is shrunk as by James and Stein, towards what chance explains.
    explained = to_float64(levels) - fit.residuals[:, 0]
    chi_squared = (fit.precisions @ explained.square()).item()
    by_chance = _CHANCE_FACTOR * (fit.n_free_columns + 1)
    return scale * max(0.0, 1 - by_chance / (chi_squared + _TINY)) * fit.coefficients


def _solve(X: Tensor, targets: Tensor, ridges: Tensor, *, start: Tensor) -> _Solution:
    """Solve ``(X.T @ X + diag(ridges)) @ coefficients = X.T @ targets``."""
    n_rows, n_columns = X.shape
    right_side = (X.T @ targets).double()
    if n_columns <= _MOST_COLUMNS_TO_INVERT:
        matrix = (X.T @ X).double()
        informations = matrix.diagonal()
        penalized = matrix + (ridges + _ROUNDING * informations).diag()
        inverse = torch.linalg.inv(penalized.cpu()).to(X.device)
        return _Solution(inverse @ right_side, inverse.diagonal(), informations)

    informations = X.square().sum(dim=0).double()
    coefficients = _conjugate_gradients(
        lambda vectors: X.T @ (X @ vectors.to(X)) + ridges[:, None] * vectors,
        right_side,
        start=start,
        diagonal=(informations + ridges)[:, None],
    )
    # The rows cannot determine more coefficients than their number, so the columns share that.
    free = informations / (max(1, n_columns / n_rows) * informations + ridges)
    return _Solution(coefficients, (1 - free) / ridges + _TINY, informations)


def _conjugate_gradients(
    multiply: Callable[[Tensor], Tensor], right_side: Tensor, *, start: Tensor, diagonal: Tensor
) -> Tensor:
    """Improve the solution for each column of `right_side`, with Jacobi's preconditioner."""
    solution = start
    residual = right_side - multiply(solution)
    direction = residual / diagonal
    norms = (residual * direction).sum(dim=0)
    for _ in range(_GRADIENT_STEPS):
        product = multiply(direction)
        lengths = norms / ((direction * product).sum(dim=0) + _TINY)
        solution = solution + lengths * direction
        residual = residual - lengths * product
        new_norms = (residual.square() / diagonal).sum(dim=0)
        direction = residual / diagonal + new_norms / (norms + _TINY) * direction
        norms = new_norms
    return solution
