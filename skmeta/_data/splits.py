"""How many tasks to hold out of training, and how many rows of a task to adapt on.

Estimators, scorers and certificates turn the user's `holdout` and `n_support` into counts here.
Either may be a count or a fraction. A task's support rows are those that a model adapts on, and its
query rows are the others, which are scored. `Rows.episodes` then cuts the tasks by these counts.
"""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from skmeta._runtime.precision import ROUNDING_ERROR
from skmeta._runtime.seeds import Stream, derive
from skmeta._runtime.sklearn_private import Interval, RealNotInt, StrOptions
from skmeta._runtime.warn import warn

# The values that `n_support` and `holdout` may take, as scikit-learn's parameter constraints.
N_SUPPORT = [
    Interval(Integral, 0, None, closed="left"),
    Interval(RealNotInt, 0, 1, closed="neither"),
]
HOLDOUT = [
    Interval(Integral, 0, None, closed="left"),
    Interval(RealNotInt, 0, 1, closed="left"),
    StrOptions({"auto"}),
]

# `holdout="auto"` holds out one task in this many,
HOLDOUT_ONE_IN = 4
# or none if that makes fewer than this. At delta = 0.05, no method certifies below 0.5 from fewer.
MIN_HELD_OUT = 5

_MAX_NAMES_IN_WARNING = 10


def n_held_out(holdout: float | str, n_tasks: int) -> int:
    """Return how many of `n_tasks` to hold out, for "auto", a count or a fraction."""
    if isinstance(holdout, str):
        count = n_tasks // HOLDOUT_ONE_IN
        return count if count >= MIN_HELD_OUT else 0
    # A fraction of tasks is rounded as one of rows is, except that 0 stays 0.
    count = int(support_sizes(np.array(n_tasks), holdout)) if holdout else 0
    if count >= n_tasks:
        raise ValueError(
            f"holdout={holdout} leaves none of the {n_tasks} tasks to train on. Lower holdout."
        )
    return count


def task_ranks(n_tasks: int, seed: int) -> np.ndarray:
    """Return each task's rank in a random order. The tasks with the lowest ranks are held out."""
    return np.random.default_rng(derive(seed, Stream.HOLDOUT)).permutation(n_tasks)


def support_sizes(sizes: np.ndarray, n_support: float) -> np.ndarray:
    """Return the number of support rows for tasks of these `sizes`.

    A count stays as it is, even for a smaller task. A fraction is rounded down, but to at least 1.
    """
    if isinstance(n_support, Integral):
        return np.full_like(sizes, n_support)
    # In floating point, 100 * 0.29 is just under 29, and must not be rounded down to 28.
    return np.maximum(1, (sizes * n_support + ROUNDING_ERROR).astype(int))


def between_times(
    support: np.ndarray, sizes: np.ndarray, times: np.ndarray, may_shrink: bool
) -> np.ndarray:
    """Adjust the counts of `support` rows, so that rows of one time stay on one side of the cut.

    `support` and `sizes` have the shape (n_tasks,). `times` has the shape (n_rows,), and is sorted
    within each task. A cut moves on to the next change of time. If that leaves no query row and
    `may_shrink`, the cut moves back to the last change instead, provided that the task has one.
    """
    ends = np.cumsum(sizes)
    starts = ends - sizes
    time_changes = np.flatnonzero(np.diff(times)) + 1
    allowed_cuts = np.union1d(time_changes, [0, *ends])

    wanted_cuts = starts + np.minimum(support, sizes)
    next_allowed = np.searchsorted(allowed_cuts, wanted_cuts)
    later_cuts = allowed_cuts[next_allowed]
    earlier_cuts = allowed_cuts[next_allowed - 1]
    moves_back = may_shrink & (later_cuts == ends) & (earlier_cuts > starts)
    return np.where(moves_back, earlier_cuts, later_cuts) - starts


def fewest_rows(n_support: float | None, n_query: int) -> int:
    """Return the size of the smallest task that has its support rows and `n_query` more."""
    min_support = int(n_support) if isinstance(n_support, Integral) else 1
    return min_support + n_query


def report_skipped(names: Sequence[Any], skipped: np.ndarray, why: str) -> None:
    """Warn about the tasks in the mask `skipped`, or raise if no other task is left.

    `why` completes the sentence "Each task ...", as "has too few rows" does.
    """
    if skipped.all():
        raise ValueError(f"No task is left to measure on, as every one {why}.")
    indices = np.flatnonzero(skipped).tolist()
    if not indices:
        return
    shown = ", ".join(repr(names[index]) for index in indices[:_MAX_NAMES_IN_WARNING])
    if len(indices) > _MAX_NAMES_IN_WARNING:
        shown += ", ..."
    warn(f"Skipped {len(indices)} of {len(names)} tasks ({shown}), as each {why}.")


class ScorableTasks(NamedTuple):
    """The tasks that have a query row. Both arrays have the shape (n_scorable_tasks,)."""

    indices: np.ndarray
    n_support: np.ndarray


def scorable(names: Sequence[Any], sizes: np.ndarray, n_support: float) -> ScorableTasks:
    """Find the tasks that have a row left to score after adapting, and warn about the others."""
    support = support_sizes(sizes, n_support)
    has_query = support < sizes
    report_skipped(names, ~has_query, f"has too few rows for n_support={n_support}")
    return ScorableTasks(indices=np.flatnonzero(has_query), n_support=support[has_query])
