"""The last layer's posteriors as `TaskStates`, and how a long task goes on from a checkpoint.

`LastLayerLearner` runs the two jobs here on stacks of tasks.

If tasks drift, a checkpoint is the filter's own state between two blocks, so nothing changes by
going on from it. Otherwise the latest rows are solved with the first rows' posterior as their
prior. That is exact for a Gaussian target. For the others its error is about half the square of how
far those rows move a latent, so it is used only where that is next to nothing.
"""

from dataclasses import replace
from functools import cache

import numpy as np
from torch import Tensor

from skmeta._data.rows import Rows
from skmeta._learners.last_layer import filtering
from skmeta._learners.last_layer.drift import Drift
from skmeta._learners.last_layer.newton import covariances_of
from skmeta._learners.last_layer.predictors import LinearStack
from skmeta._learners.last_layer.solver import LastLayerSolver
from skmeta._learners.rows import TaskRows
from skmeta._learners.states import Checkpoints, Continued, TaskStates, take
from skmeta._runtime.device import to_device, to_numpy

# Without a drift, a task has a checkpoint if it has more rows than this. Fewer are solved at once.
ROWS_WITHOUT_CHECKPOINT = 2048
# The checkpoint is solved anew each time that the task has grown by about one part in so many. That
# keeps both the latest rows' effect, and the mean work for a new row, the same at any size.
_PARTS = 256
# The latest rows may move a latent this far. The error is then 0.0002, and mostly far less.
_LARGEST_MOVE = 0.02


def states_job(solver: LastLayerSolver, stack: np.ndarray, support: Rows) -> TaskStates:
    """The states from all rows at once."""
    # Without a drift, the order of the rows changes nothing but the rounding.
    rows = solver.support_rows(support) if solver.drift else solver.on_device(support)
    return _packed(solver.fixed(rows))


def continued_job(
    solver: LastLayerSolver, stack: np.ndarray, support: Rows, *, start: Checkpoints | None
) -> Continued:
    """The states and new checkpoints. With a `start`, the rows are those after its `n_settled`."""
    start = start and take(start, stack)
    if solver.drift is not None:
        return _filtered(solver, solver.drift, solver.support_rows(support), start)
    assert support.time is not None
    in_time_order = np.lexsort((support.time, support.task_of_row))
    rows = solver.on_device(support.take(in_time_order, support.sizes))
    if start is None:
        n_first = _place_of_checkpoint(rows.sizes)
        start = _solved_checkpoints(solver, replace(rows, sizes=n_first))
        rows = rows.after(n_first)
    return _with_latest_rows(solver, rows, start)


# With a drift.


def _filtered(
    solver: LastLayerSolver, drift: Drift, rows: TaskRows, start: Checkpoints | None
) -> Continued:
    times = rows.host.time
    assert times is not None
    # For each row, the index of the first row of its task that has its time.
    is_first = np.diff(times, prepend=np.nan) != 0
    is_first[rows.starts] = True
    first_of_time = np.maximum.accumulate(np.where(is_first, np.arange(len(times)), 0))

    if start is None:
        n_before, weights_before = np.zeros(len(rows), dtype=int), np.zeros(len(rows))
        states = solver.unfiltered(rows, drift)
    else:
        n_before, weights_before = start.n_rows, start.total_weights
        rows = rows.after(start.n_rows - start.n_settled)
        states = filtering.States(
            drift,
            times=start.times.copy(),
            means=to_device(start.means, solver.device),
            covariances=to_device(start.covariances, solver.device),
            misfits=to_device(start.misfits, solver.device),
        )

    # More rows of the latest time may come, and go anywhere among those that are there.
    n_earlier = first_of_time[rows.starts + rows.sizes - 1] - rows.starts
    n_first = n_earlier.clip(min=0) // filtering.BLOCK_ROWS * filtering.BLOCK_ROWS
    first_rows, latest_rows = replace(rows, sizes=n_first), rows.after(n_first)

    solver.filter(states, first_rows)
    n_tied = latest_rows.starts - first_of_time[latest_rows.starts]
    checkpoints = Checkpoints(
        n_rows=n_before + n_first,
        n_settled=n_before + n_first - n_tied,
        open_from=np.nextafter(states.times, np.inf),
        means=to_numpy(states.means),
        covariances=to_numpy(states.covariances),
        times=states.times.copy(),
        misfits=to_numpy(states.misfits),
        total_weights=weights_before + first_rows.total_weights(),
    )
    solver.filter(states, latest_rows)
    stack = solver.stack_of(states, checkpoints.total_weights + latest_rows.total_weights())
    return Continued(_packed(stack), checkpoints, is_accurate=np.ones(len(rows), dtype=bool))


# Without a drift.


def _place_of_checkpoint(sizes: np.ndarray) -> np.ndarray:
    """How many first rows make the checkpoint of a long task. At least one row comes after them."""
    power_of_two = 2 ** np.log2(sizes - 1).astype(int)
    spacing = power_of_two // _PARTS
    return (sizes - 1) // spacing * spacing


def _solved_checkpoints(solver: LastLayerSolver, first_rows: TaskRows) -> Checkpoints:
    mode = solver.solve(solver.problem(first_rows))
    precision = mode.precision
    assert first_rows.host.time is not None
    last_times = first_rows.host.time[first_rows.starts + first_rows.sizes - 1]
    return Checkpoints(
        n_rows=first_rows.sizes,
        n_settled=first_rows.sizes,
        open_from=last_times,
        means=to_numpy(mode.shift),
        covariances=to_numpy(covariances_of(precision.covariance_factor, precision.prior_variance)),
        times=last_times,
        misfits=to_numpy(mode.misfits),
        total_weights=first_rows.total_weights(),
    )


def _with_latest_rows(solver: LastLayerSolver, rows: TaskRows, start: Checkpoints) -> Continued:
    means = to_device(start.means, solver.device)
    factors = filtering.lower_factors(to_device(start.covariances, solver.device))

    # With shift = means + z @ factors.T, the prior on z is standard normal.
    problem = solver.problem(rows)
    in_z = replace(problem, features=problem.features @ factors, offsets=problem.latents(means))
    mode = solver.solve(in_z)
    precision = mode.precision
    covariances_of_z = covariances_of(precision.covariance_factor, precision.prior_variance)
    misfits = to_device(start.misfits, solver.device) + mode.misfits
    states = _states(
        means=means + mode.shift @ factors.mT,
        covariances=factors @ covariances_of_z @ factors.mT,
        times=None,
        noise_factors=solver.noise_factors(misfits, start.total_weights + rows.total_weights()),
    )
    has_moved_little = to_numpy(in_z.on_rows(mode.shift).abs().amax(dim=(1, 2))) < _LARGEST_MOVE
    is_in_place = _place_of_checkpoint(start.n_rows + rows.sizes) == start.n_rows
    return Continued(states, start, is_accurate=has_moved_little & is_in_place)


# Between states and the tensors that predict.


def _packed(stack: LinearStack) -> TaskStates:
    covariances = covariances_of(stack.covariance_factor, stack.prior_variance)
    return _states(stack.shift, covariances, stack.times, stack.noise_factors)


def _states(
    means: Tensor, covariances: Tensor, times: np.ndarray | None, noise_factors: Tensor | None
) -> TaskStates:
    n_tasks, n_coordinates, _ = covariances.shape
    factors = to_numpy(filtering.lower_factors(covariances).float()).reshape(n_tasks, -1)
    return TaskStates(
        means=to_numpy(means),
        factors=factors.take(np.flatnonzero(np.tri(n_coordinates)), axis=1),
        times=np.zeros(n_tasks) if times is None else times,
        noise_factors=np.ones(n_tasks) if noise_factors is None else to_numpy(noise_factors),
    )


def covariance_factors(states: TaskStates) -> np.ndarray:
    """Matrices R (tasks, coordinates, coordinates), for which the covariance is R.T @ R."""
    places, is_in_triangle = _places_in_packed(states.means.shape[2])
    return states.factors.take(places, axis=1) * is_in_triangle


@cache
def _places_in_packed(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each entry of R lies in `TaskStates.factors`, and 1 if it does, or else 0."""
    is_in_triangle = np.tri(size)
    places = is_in_triangle.cumsum().astype(int).reshape(size, size) - 1
    return places.T.copy(), is_in_triangle.T.copy()
