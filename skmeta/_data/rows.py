"""The one container for checked rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from skmeta._runtime.hashing import owners, positions, runs

_BY_ROW = ("X", "y", "weight", "offset", "time", "raw", "label")


@dataclass(frozen=True, eq=False)
class Rows:
    """Tasks of these `sizes`, one after another. `X` is finite and dense, and `y` is encoded."""

    X: np.ndarray
    y: np.ndarray
    sizes: np.ndarray
    weight: np.ndarray | None = None
    offset: np.ndarray | None = None  # on the link's scale
    time: np.ndarray | None = None
    raw: np.ndarray | None = None  # the cells from before any transformer
    label: np.ndarray | None = None  # a code across tasks, where each numbers its own classes

    @classmethod
    def of(cls, tasks: Sequence[tuple[np.ndarray, np.ndarray]]) -> Self:
        X, y = map(np.concatenate, zip(*tasks, strict=True))
        return cls(X, y, np.array([len(labels) for _, labels in tasks]))

    def followed_by(self, *others: Self) -> Self:
        parts = [self, *others]
        if any(each.weight is not None for each in parts):
            parts = [each.with_weights() for each in parts]
        names = (*parts[0]._by_row(), "sizes")
        joined = {n: np.concatenate([getattr(each, n) for each in parts]) for n in names}
        return replace(self, **joined)

    def with_weights(self) -> Self:
        return replace(self, weight=np.ones(len(self.y))) if self.weight is None else self

    def _by_row(self) -> dict[str, Any]:
        return {name: value for name in _BY_ROW if (value := getattr(self, name)) is not None}

    @property
    def n_tasks(self) -> int:
        return len(self.sizes)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes

    @property
    def owners(self) -> np.ndarray:
        """Each row's task."""
        return owners(self.sizes)

    def places(self, tasks: Any) -> np.ndarray:
        return runs(self.starts[tasks], self.sizes[tasks])

    def take(self, places: np.ndarray, sizes: np.ndarray | None = None) -> Self:
        """These rows as tasks of new `sizes`, or else each still in its task."""
        if sizes is None:
            sizes = np.bincount(self.owners[places], minlength=self.n_tasks)
        return replace(self, sizes=sizes, **{n: v[places] for n, v in self._by_row().items()})

    def select(self, tasks: Any) -> Self:
        return self.take(self.places(tasks), self.sizes[tasks])

    def first(self, counts: np.ndarray | int) -> Self:
        """At most so many rows of each task."""
        sizes = np.minimum(self.sizes, counts)
        return self.take(runs(self.starts, sizes), sizes)

    def episodes(
        self, tasks: np.ndarray, n_support: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[Self, Self]:
        """For each of `tasks`: `n_support` rows to adapt on, and the others. See `split`."""
        sizes, starts = self.sizes[tasks], self.starts[tasks]
        support, query = split(sizes, n_support, rng)
        return (
            self.take(support + starts.repeat(n_support), n_support),
            self.take(query + starts.repeat(sizes - n_support), sizes - n_support),
        )

    def n_later(self) -> np.ndarray:
        """For each row, the weight of its task's rows that have a later time."""
        tasks, weights = self.owners, cast(np.ndarray, self.with_weights().weight)
        order = np.lexsort((times := cast(np.ndarray, self.time), tasks))
        is_last = np.append((np.diff(times[order]) != 0) | (np.diff(tasks) != 0), True)[
            : len(order)
        ]
        sums, found = np.cumsum(weights[order]), np.empty(len(order))
        of_visits = np.minimum.accumulate(np.where(is_last, sums, np.inf)[::-1])[::-1]
        found[order] = sums[(self.starts + self.sizes - 1)[tasks]] - of_visits
        return found

    def by_task(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, self.starts[1:])


def split(
    sizes: np.ndarray, n_support: np.ndarray, rng: np.random.Generator | None
) -> tuple[np.ndarray, np.ndarray]:
    """The places in their tasks of support rows, drawn or else the first, and of the others.

    Splits ignore labels. Support rows stay in the user's order, as they would be in `adapt`.
    """
    order = places = positions(sizes).astype(int)
    if rng is not None:
        order = np.concatenate([rng.permutation(size) for size in sizes.tolist()])
    is_support = places < n_support.repeat(sizes)
    support = order[is_support]
    return support[np.lexsort((support, owners(n_support)))], order[~is_support]
