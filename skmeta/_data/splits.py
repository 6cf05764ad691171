"""Splitting tasks into rows to adapt on and rows to judge by."""

import warnings
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from skmeta._runtime.seeds import Stream, derive
from skmeta._runtime.sklearn_private import Interval, RealNotInt, StrOptions

N_SUPPORT = [
    Interval(Integral, 0, None, closed="left"),
    Interval(RealNotInt, 0, 1, closed="neither"),
]
HOLDOUT = [
    Interval(Integral, 0, None, closed="left"),
    Interval(RealNotInt, 0, 1, closed="left"),
    StrOptions({"auto"}),
]
_NAMES_SHOWN = 10
ONE_IN = 4  # tasks is held out by default
FEWEST_HELD_OUT = 5  # at delta = 0.05, no method can certify less than 0.5 from fewer


def n_held_out(holdout: float | str, n_tasks: int) -> int:
    if isinstance(holdout, str):
        return n_tasks // ONE_IN if n_tasks // ONE_IN >= FEWEST_HELD_OUT else 0
    count = holdout and int(support_sizes(np.array(n_tasks), holdout))
    if count >= n_tasks:
        raise ValueError(
            f"holdout={holdout} leaves none of the {n_tasks} tasks to train on. Lower it."
        )
    return int(count)


def task_ranks(n_tasks: int, seed: int) -> np.ndarray:
    """Each task's place in a random order, whose first tasks are held out."""
    return np.random.default_rng(derive(seed, Stream.HOLDOUT)).permutation(n_tasks)


def support_sizes(sizes: np.ndarray, n_support: float) -> np.ndarray:
    """Rows to adapt on in each task: a count as it is, or a share rounded down to at least 1."""
    if isinstance(n_support, Integral):
        return np.full_like(sizes, n_support)
    return np.maximum(1, (sizes * n_support + 1e-9).astype(int))


def between_times(
    support: np.ndarray, sizes: np.ndarray, times: np.ndarray, may_shrink: bool
) -> np.ndarray:
    """Move each task's cut on to where the time changes, or if it never does again, back."""
    ends = np.cumsum(sizes)
    starts = ends - sizes
    edges = np.union1d(np.flatnonzero(np.diff(times)) + 1, [0, *ends])
    places = np.searchsorted(edges, starts + np.minimum(support, sizes))
    later, earlier = edges[places], edges[places - 1]
    return np.where(may_shrink & (later == ends) & (earlier > starts), earlier, later) - starts


def fewest_rows(n_support: float | None, n_query: int) -> int:
    """The size of the smallest task that has enough rows."""
    return n_query + (int(n_support) if isinstance(n_support, Integral) else 1)


def report_skipped(names: Sequence[Any], skipped: np.ndarray, why: str) -> None:
    """Warn about the `skipped` tasks, or refuse if no other is left."""
    if skipped.all():
        raise ValueError(f"No task is left to measure on, as every one {why}.")
    if skipped.any():
        which = [repr(names[index]) for index in np.flatnonzero(skipped).tolist()]
        shown = ", ".join(which[:_NAMES_SHOWN]) + ", ..." * (len(which) > _NAMES_SHOWN)
        warnings.warn(
            f"Skipped {len(which)} of {len(names)} tasks ({shown}), as each {why}.", stacklevel=3
        )


def scorable(
    names: Sequence[Any], sizes: np.ndarray, n_support: float
) -> tuple[np.ndarray, np.ndarray]:
    """The tasks that have a row left to score, and how many each adapts on."""
    support = support_sizes(sizes, n_support)
    report_skipped(names, support >= sizes, f"has too few rows for n_support={n_support}")
    return np.flatnonzero(support < sizes), support[support < sizes]
