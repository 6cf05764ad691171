"""Adapted tasks as small vectors, of which a grouped model keeps one for each of its tasks.

A task's *state* is all that predicting needs of its rows: a Gaussian over a few coordinates. A long
task also has a *checkpoint*, the Gaussian from all but its latest rows. A new row then takes only
those latest rows to be solved again. Where a checkpoint lies depends on the task's rows alone, so
the state does not depend on how they were batched.

A learner that `keeps_states` makes both kinds of record. They are plain arrays, and the first axis
of each is the tasks.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np


class TaskStates(NamedTuple):
    """The tasks' posteriors, from all their rows."""

    means: np.ndarray  # (tasks, latents, coordinates)
    # The lower triangle of the covariance's Cholesky factor, row by row. These are most of a large
    # model's numbers, and only set how sure it is, so they are in float32.
    factors: np.ndarray
    times: np.ndarray  # of the last row, if tasks drift
    noise_factors: np.ndarray  # how much noisier than usual each task is


class Checkpoints(NamedTuple):
    """The tasks' posteriors from their first `n_rows`, and what it takes to go on from there."""

    n_rows: np.ndarray
    # So many first rows are not read again. It is less than `n_rows` if the checkpoint lies among
    # rows of one time, as it takes them all to tell their order.
    n_settled: np.ndarray
    open_from: np.ndarray  # a new row of an earlier time would belong among the first rows
    means: np.ndarray  # (tasks, latents, coordinates)
    covariances: np.ndarray  # (tasks, coordinates, coordinates)
    times: np.ndarray  # of the last of the first rows
    misfits: np.ndarray  # with `total_weights`, they give the noise factors
    total_weights: np.ndarray


class Continued(NamedTuple):
    """Long tasks' states by way of their checkpoints."""

    states: TaskStates
    checkpoints: Checkpoints
    is_accurate: np.ndarray  # where it is False, the state has to be solved from all rows


Record = TypeVar("Record", bound=tuple)


def take(record: Record, tasks: Any) -> Record:
    """The entries of these `tasks`, which are indices or a mask."""
    parts = [take(part, tasks) if isinstance(part, tuple) else part[tasks] for part in record]
    return type(record)(*parts)


def joined(records: Sequence[Record]) -> Record:
    """The tasks of all `records`, one after another."""
    if len(records) == 1:
        return records[0]
    fields = zip(*records, strict=True)
    return type(records[0])(*map(_joined, fields))


def _joined(parts: Sequence[Any]) -> Any:
    return joined(parts) if isinstance(parts[0], tuple) else np.concatenate(parts)
