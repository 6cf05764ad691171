"""`Rows`, the one container for checked data.

An estimator checks the user's tasks once and joins them into a `Rows`, which training, adapting and
certifying all take. Tasks differ in size, so they are not padded into one block. Each array holds
the rows of the first task, then those of the second, and so on, and `sizes` says where to cut.
The functions at the end index arrays of that layout, in place of a loop over the tasks.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

import numpy as np

_FIELDS_BY_ROW = ("X", "y", "weight", "offset", "time", "raw", "label")


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows of several tasks, one task after another. Methods never change a `Rows` in place.

    Attributes
    ----------
    X : ndarray of shape (n_rows, ...)
        The features, finite and dense.
    y : ndarray of shape (n_rows,)
        The targets, as their family has encoded them.
    sizes : ndarray of shape (n_tasks,)
        The number of rows in each task, which may be 0.
    weight : ndarray of shape (n_rows,) or None
        The rows' weights. None stands for 1.
    offset : ndarray of shape (n_rows,) or None
        What is added to the network's output for each row, on the scale of the link.
    time : ndarray of shape (n_rows,) or None
        When each row was observed.
    raw : ndarray of shape (n_rows, ...) or None
        The rows' cells from before any transformer, by which certificates recognise rows that
        training has seen. None if there is no transformer.
    label : ndarray of shape (n_rows,) or None
        Only with ``shared_classes=False``, where `y` numbers the classes within each task: a code
        for the row's label that is the same in every task.
    descriptions : ndarray of shape (n_labels, ...) or None
        For each code in `label`, a checked row that describes that class, or NaN throughout if it
        has none. Selecting rows or tasks leaves this array whole.
    """

    X: np.ndarray
    y: np.ndarray
    sizes: np.ndarray
    weight: np.ndarray | None = None
    offset: np.ndarray | None = None
    time: np.ndarray | None = None
    raw: np.ndarray | None = None
    label: np.ndarray | None = None
    descriptions: np.ndarray | None = None

    @classmethod
    def of(cls, tasks: Sequence[tuple[np.ndarray, np.ndarray]]) -> Self:
        """Join checked (X, y) pairs."""
        return cls(
            X=np.concatenate([X for X, _ in tasks]),
            y=np.concatenate([y for _, y in tasks]),
            sizes=np.array([len(y) for _, y in tasks]),
        )

    @property
    def n_tasks(self) -> int:
        return len(self.sizes)

    @cached_property
    def starts(self) -> np.ndarray:
        """The index of each task's first row, of shape (n_tasks,)."""
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def last_times(self) -> np.ndarray:
        """The latest `time` in each task, of shape (n_tasks,). No task may be empty."""
        return np.maximum.reduceat(cast(np.ndarray, self.time), self.starts)

    @property
    def task_of_row(self) -> np.ndarray:
        """The index of each row's task, of shape (n_rows,)."""
        return task_indices(self.sizes)

    def row_indices(self, tasks: Any) -> np.ndarray:
        """Return the indices of all rows of `tasks`, which are indices, a mask or a slice."""
        return joined_ranges(self.starts[tasks], self.sizes[tasks])

    def by_task(self, values: np.ndarray) -> list[np.ndarray]:
        """Cut `values`, of shape (n_rows, ...), into one array for each task."""
        return np.split(values, self.starts[1:])

    def _arrays_by_row(self) -> dict[str, Any]:
        """Return the fields that hold an entry for each row, but for those that are None."""
        fields = vars(self)
        return {name: fields[name] for name in _FIELDS_BY_ROW if fields[name] is not None}

    def with_weights(self) -> Self:
        """Return the rows with explicit weights, which are 1 if there were none."""
        return replace(self, weight=np.ones(len(self.y))) if self.weight is None else self

    def followed_by(self, *others: Self) -> Self:
        """Return these tasks and then those of `others`, which must have every field used here."""
        parts = [self, *others]
        if any(part.weight is not None for part in parts):
            parts = [part.with_weights() for part in parts]
        names = [*parts[0]._arrays_by_row(), "sizes"]
        joined = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return replace(self, **joined)

    def take(self, indices: np.ndarray, sizes: np.ndarray | None = None) -> Self:
        """Return the rows at `indices`, cut into tasks of these `sizes`.

        Without `sizes`, each row stays in its task, and `indices` must go through the tasks in
        order. A task of which no row is taken then stays too, with the size 0.
        """
        if sizes is None:
            sizes = np.bincount(self.task_of_row[indices], minlength=self.n_tasks)
        arrays = {name: array[indices] for name, array in self._arrays_by_row().items()}
        return replace(self, sizes=sizes, **arrays)

    def select(self, tasks: Any) -> Self:
        """Return whole `tasks`, which are indices, a mask or a slice."""
        return self.take(self.row_indices(tasks), self.sizes[tasks])

    def first(self, counts: np.ndarray | int) -> Self:
        """Return the first `counts` rows of each task, or all rows of a task that has fewer."""
        sizes = np.minimum(self.sizes, counts)
        return self.take(joined_ranges(self.starts, sizes), sizes)

    def episodes(
        self, tasks: np.ndarray, n_support: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[Self, Self]:
        """Split each of `tasks` in two, and return the support rows and the query rows.

        `tasks` holds indices, which may repeat, and `n_support` holds a count for each of them.
        The function `split` says which rows go where.
        """
        sizes = self.sizes[tasks]
        starts = self.starts[tasks]
        n_query = sizes - n_support
        in_task = split(sizes, n_support, rng)
        support = self.take(starts.repeat(n_support) + in_task.support, n_support)
        query = self.take(starts.repeat(n_query) + in_task.query, n_query)
        return support, query

    def n_later(self) -> np.ndarray:
        """Return, for each row, the total weight of the rows in its task with a later `time`."""
        times = cast(np.ndarray, self.time)
        weights = cast(np.ndarray, self.with_weights().weight)
        tasks = self.task_of_row

        # Sorting each task by time leaves `tasks` as it is. The other arrays below are sorted.
        order = np.lexsort((times, tasks))
        weight_so_far = np.cumsum(weights[order])
        last_row_of_task = self.starts + self.sizes - 1
        weight_to_end_of_task = weight_so_far[last_row_of_task[tasks]]

        # Rows with the same time are not later than each other, so each takes the running total at
        # the last of them. The totals rise, which makes that the smallest marked one from here on.
        is_last_of_its_time = np.ones(len(order), dtype=bool)
        is_last_of_its_time[:-1] = (np.diff(times[order]) != 0) | (np.diff(tasks) != 0)
        marked_totals = np.where(is_last_of_its_time, weight_so_far, np.inf)
        weight_to_end_of_time = np.minimum.accumulate(marked_totals[::-1])[::-1]

        later_weight = np.empty(len(order))
        later_weight[order] = weight_to_end_of_task - weight_to_end_of_time
        return later_weight


def joined_by_task(parts: Sequence[Rows], *, by_time: bool = False) -> Rows:
    """Join `parts` that have the same tasks. A task's rows go part by part, or `by_time` first."""
    parts = [part for part in parts if len(part.y)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    task_of_row = np.concatenate([part.task_of_row for part in parts])
    sizes = np.sum([part.sizes for part in parts], axis=0)
    rows = Rows.followed_by(*parts)
    keys = [cast(np.ndarray, rows.time), task_of_row] if by_time else [task_of_row]
    return rows.take(np.lexsort(keys), sizes)


class SplitIndices(NamedTuple):
    """Indices that count from each task's own first row, for one task after another."""

    support: np.ndarray  # the rows to adapt on
    query: np.ndarray  # the rows to score


def split(
    sizes: np.ndarray, n_support: np.ndarray, rng: np.random.Generator | None
) -> SplitIndices:
    """Choose `n_support` rows of each task at random, or with no `rng` its first rows.

    The choice ignores the labels. Support rows stay in the user's order, as they would in `adapt`.
    """
    in_task = indices_in_task(sizes).astype(int)
    if rng is None:
        order = in_task
    else:
        order = np.concatenate([rng.permutation(size) for size in sizes.tolist()])
    is_support = in_task < n_support.repeat(sizes)
    support = order[is_support]
    by_task_then_index = np.lexsort((support, task_indices(n_support)))
    return SplitIndices(support=support[by_task_then_index], query=order[~is_support])


def task_indices(sizes: np.ndarray) -> np.ndarray:
    """Return each row's task, where tasks of these `sizes` stand one after another.

    For the sizes [2, 3], that is [0, 0, 1, 1, 1].
    """
    return np.repeat(np.arange(len(sizes)), sizes)


def indices_in_task(sizes: np.ndarray) -> np.ndarray:
    """Return each row's index within its task, in uint64 so that it can be added to a hash.

    For the sizes [2, 3], that is [0, 1, 0, 1, 2].
    """
    starts = np.cumsum(sizes) - sizes
    return (np.arange(sizes.sum()) - np.repeat(starts, sizes)).astype(np.uint64)


def joined_ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return ``range(start, start + size)`` for each start and size, joined into one array.

    For the starts [10, 20] and the sizes [2, 3], that is [10, 11, 20, 21, 22].
    """
    return np.repeat(starts, sizes) + indices_in_task(sizes).astype(int)
