"""What a fitted part remembers of its rows, and how it finds them among offered ones."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import xlogy
from scipy.stats import binom

from skmeta._runtime.hashing import mix, owners, positions, sum_by_task
from skmeta._seen.fingerprints import (
    N_LABEL_HASHES,
    Grid,
    Rows,
    examples_of,
    features_of,
    features_of_examples,
    look_up,
    without_labels,
)
from skmeta._seen.overlap import TaskIndex, TaskSets, whole_tasks

_USUAL_TASKS = 0.95  # what this many of the known tasks stay below is put down to chance
_MOSTLY, _MOST_STRAYS = 0.5, 3
_UNLIKELY = 1e-3
_TOLERATED = 0.25  # of the rows that should be new, since fresh tasks may favour common rows
_LABEL_ORDER_MARGIN = 14.0  # nats


class Sightings(NamedTuple):
    """What a memory finds among the rows of some tasks."""

    seen: np.ndarray  # by row. All of a task's, if its new rows cannot be told from the old.
    shared: np.ndarray  # by row: its features are known, whether seen or by coincidence
    copies: np.ndarray  # by task: it equals a known task, perhaps by coincidence

    @classmethod
    def none(cls, sizes: np.ndarray) -> "Sightings":
        return cls(*(np.zeros(n, dtype=bool) for n in (sizes.sum(), sizes.sum(), len(sizes))))

    def __or__(self, other: "Sightings") -> "Sightings":
        return Sightings(*map(np.logical_or, self, other))


def is_unusual(
    count: np.ndarray, total: np.ndarray | int, chance: np.ndarray | float
) -> np.ndarray:
    """Whether `count` matches of `total` are too many, if each happens with `chance`."""
    return binom.sf(count - 1, total, chance) < _UNLIKELY


def twin_rate(hashes: np.ndarray) -> float:
    """The part of the values that equal another one."""
    counts = np.unique(hashes, return_counts=True)[1]
    return float(counts[counts > 1].sum() / max(1, len(hashes)))


def among(offered: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Marks each `known` value in `offered`, but only as many times as it is known."""
    order = np.argsort(offered, kind="stable")
    values, marks = offered[order], np.empty(len(offered), dtype=bool)
    marks[order] = np.arange(len(values)) - np.searchsorted(values, values) < _n_equal(
        values, known
    )
    return marks


class Chances(NamedTuple):
    """How often rows repeat by nature, in all but the most repetitive of the known tasks."""

    features: float  # a row's features are in another task
    example: float  # they are, with the same label
    pair: float  # two rows of one task are equal


class Memory(ABC):
    caveat: ClassVar[str | None] = None  # what a certificate must say that this cannot find

    @abstractmethod
    def find(self, rows: Rows) -> Sightings: ...

    @abstractmethod
    def comparable(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """A number for each of `rows`, and one for each known row. Equal rows get equal ones."""


@dataclass(frozen=True, eq=False)
class Marks(Memory):
    """Rows that were recognised before they were transformed. It serves just those rows."""

    seen: np.ndarray

    def find(self, rows: Rows) -> Sightings:
        return Sightings.none(rows.sizes)._replace(seen=self.seen, shared=self.seen)

    def comparable(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(len(self.seen)), np.flatnonzero(self.seen)


@dataclass(frozen=True, eq=False)
class RowMemory(Memory):
    """A fingerprint for each row of some tasks, and one for the order of each task's labels.

    `label_orders` is None if the labels were not known, and empty if it must not be used.
    """

    grid: Grid
    fingerprints: np.ndarray
    sizes: np.ndarray
    label_orders: np.ndarray | None

    @classmethod
    def of(cls, rows: Rows, grid: Grid | None = None) -> "RowMemory":
        grid = grid or Grid.fit(rows.X)
        fingerprints = grid.fingerprints(rows)
        # Sorted, so that the order of a task's rows is not kept.
        fingerprints = fingerprints[np.lexsort((fingerprints, owners(rows.sizes)))]
        return cls(grid, fingerprints, rows.sizes, _label_orders(rows))

    def without_label_orders(self) -> "RowMemory":
        """A memory that does not know its tasks in other guises."""
        return self if self.label_orders is None else replace(self, label_orders=np.zeros(0, "u8"))

    def by_task(self) -> list["RowMemory"]:
        parts = np.split(self.fingerprints, np.cumsum(self.sizes)[:-1])
        orders = self.label_orders
        return [
            RowMemory(self.grid, part, self.sizes[[i]], None if orders is None else orders[[i]])
            for i, part in enumerate(map(np.copy, parts))
        ]

    @cached_property
    def index(self) -> TaskIndex:
        return TaskIndex(self.fingerprints, self.sizes)

    @cached_property
    def chances(self) -> Chances:
        originals = self.index.originals
        sets, sizes = self.index.sets.where(originals[self.index.sets.tasks]), self.sizes

        def usual(counts: np.ndarray, totals: np.ndarray) -> float:
            sums = np.bincount(sets.tasks, counts, len(sizes))
            return float(np.quantile((sums / np.maximum(totals, 1))[originals], _USUAL_TASKS))

        pair = usual(sets.counts * (sets.counts - 1.0), sizes * (sizes - 1.0))
        if originals.sum() == 1:  # one table: its own rows are all there is to go by
            own = self.fingerprints[originals[owners(sizes)]]
            return Chances(twin_rate(features_of(own)), twin_rate(examples_of(own)), pair)
        same_label = _n_equal(sets.examples, sets.examples) > 1
        n_distinct = np.bincount(sets.tasks, minlength=len(sizes))
        return Chances(usual(_is_elsewhere(sets), n_distinct), usual(same_label, n_distinct), pair)

    @cached_property
    def sets(self) -> TaskSets:
        return TaskSets.of(self.fingerprints, self.sizes)

    @cached_property
    def n_equal_pairs(self) -> np.ndarray:
        return self.sets.n_equal_pairs(len(self.sizes))

    @cached_property
    def pool_chance(self) -> float:
        """The chance that two rows of different tasks have equal features."""
        features = TaskSets.of(without_labels(self.fingerprints), self.sizes)
        # Each task counts a row once, so that copies within tasks cannot vouch for themselves.
        n_holders = np.unique(features.examples, return_counts=True)[1]
        n_pairs = len(features.tasks) ** 2 - np.square(np.bincount(features.tasks)).sum()
        return float((n_holders * (n_holders - 1)).sum() / max(n_pairs, 1))

    @property
    def has_equal_features(self) -> bool:
        return twin_rate(features_of(self.fingerprints)) > 0

    def n_rows_in_common(self, tasks: np.ndarray) -> int:
        """How many rows of the marked `tasks` have their features in another of them."""
        sets = self.sets.where(tasks[self.sets.tasks])
        return int(sets.counts[_is_elsewhere(sets)].sum())

    @cached_property
    def unlabelled(self) -> "RowMemory":
        return RowMemory(self.grid, without_labels(self.fingerprints), self.sizes, None)

    def comparable(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        return examples_of(self._recognise(rows)), examples_of(self.fingerprints)

    def _recognise(self, rows: Rows) -> np.ndarray:
        labels = None if self.label_orders is None else rows.labels
        return self.grid.fingerprints(rows._replace(labels=labels), self.index.features)

    def find(self, rows: Rows) -> Sightings:
        if rows.X.shape[1] != len(self.grid.exponents):
            return Sightings.none(rows.sizes)
        if rows.labels is None and self.label_orders is not None:
            return self.unlabelled.find(rows)
        offered, tasks = self._recognise(rows), owners(rows.sizes)
        shared = look_up(features_of(offered), self.index.features)[0]
        hashes = whole_tasks(offered, rows.sizes)
        seen = np.zeros_like(shared)
        if shared.any():
            is_unique = self.chances.features == self.chances.pair == 0
            inexact = shared & ~look_up(without_labels(offered), self._exact_features)[0]
            luck = self._chances_of_accidents(rows, offered, inexact)
            if is_unique:
                seen = self._find_unique_rows(offered, rows.sizes, shared, inexact, luck)
            else:
                seen = self._find_repeated_tasks(offered, rows.sizes, luck)
        whole = self.index.distinctive_copies(hashes) | self._has_known_label_order(rows)
        copies = self.index.exact_copies(hashes)
        if is_unusual(copies.sum(), len(copies), self.chance_of_copy):
            whole |= copies
        return Sightings(seen | whole[tasks], shared, copies)

    @cached_property
    def chance_of_copy(self) -> float:
        """How often a fresh task equals a known one."""
        hashes = self.index.hashes[self.index.originals]
        return max(twin_rate(hashes), 1 / (len(hashes) + 1))

    @cached_property
    def _exact_features(self) -> np.ndarray:
        return np.sort(without_labels(self.fingerprints))

    @cached_property
    def _task_of_features(self) -> np.ndarray:
        """For each of the index's features, a task that holds it."""
        return owners(self.sizes)[np.unique(features_of(self.fingerprints), return_index=True)[1]]

    def _chances_of_accidents(
        self, rows: Rows, offered: np.ndarray, inexact: np.ndarray
    ) -> np.ndarray:
        """How often a new row of each task falls in a known cell, and does so with a known label.

        That is common if thousands of rows have only one column that tells them apart.
        """
        chances, starts = np.zeros((2, len(rows.sizes))), np.append(0, np.cumsum(rows.sizes))
        suspects = () if sparse.issparse(rows.X) else np.unique(owners(rows.sizes)[inexact])
        for task in suspects:
            here = slice(*starts[task : task + 2])
            labels, found = None if rows.labels is None else rows.labels[here], []
            for X in self.grid.decoys(rows.X[here]):
                decoys = self._recognise(Rows(X, labels, rows.sizes[[task]]))
                has_moved = features_of(decoys) != features_of(offered[here])
                found.append(has_moved & self._are_known(decoys))
            chances[:, task] = np.mean(found, (0, 2)) if found else 0
        return np.maximum(chances, chances[0] / N_LABEL_HASHES)  # other labels can hash alike

    def _are_known(self, offered: np.ndarray) -> np.ndarray:
        """Marks the rows whose features are known, and those whose examples are."""
        features = look_up(features_of(offered), self.index.features)[0]
        return np.stack([features, look_up(examples_of(offered), self.index.examples)[0]])

    def _find_unique_rows(
        self,
        offered: np.ndarray,
        sizes: np.ndarray,
        shared: np.ndarray,
        inexact: np.ndarray,
        luck: np.ndarray,
    ) -> np.ndarray:
        """Where no row repeats by nature, every known row was seen."""
        tasks, known = owners(sizes), self._are_known(offered)
        # With one column, a row often shares a cell by accident, but neither its place nor label.
        is_stray = np.bincount(tasks, shared) <= np.minimum(_MOST_STRAYS, sizes / 5)
        counts = np.stack([np.bincount(tasks, marks & inexact) for marks in known])
        is_luck = is_unusual(counts, sizes, luck).sum(0) == 0
        accidents = inexact & (is_luck[tasks] | (is_stray[tasks] & ~known[1]))
        seen, inexact = shared & ~accidents, inexact & ~accidents
        # If copies were rounded, some may have been missed, unless the old tasks are complete.
        starts, known_tasks = np.append(0, np.cumsum(sizes)), self._task_of_features
        for task in np.flatnonzero(np.bincount(tasks, inexact) > (len(self.grid.exponents) == 1)):
            here = slice(*starts[task : task + 2])
            found, places = look_up(np.unique(features_of(offered[here])), self.index.features)
            old, counts = np.unique(known_tasks[places[found]], return_counts=True)
            seen[here] |= (counts < self.sizes[old]).any()
        return seen

    def _find_repeated_tasks(
        self, offered: np.ndarray, sizes: np.ndarray, luck: np.ndarray
    ) -> np.ndarray:
        """Elsewhere, new rows can be told from old ones only if all the old ones are there."""
        tasks, examples, seen = owners(sizes), examples_of(offered), np.zeros(len(offered), bool)
        starts, known_starts = (np.append(0, np.cumsum(each)) for each in (sizes, self.sizes))
        for ours, theirs in self.index.repeats(TaskSets.of(offered, sizes), len(sizes)):
            for task in np.unique(ours).tolist():
                here = slice(*starts[task : task + 2])
                old = [
                    self.fingerprints[slice(*known_starts[i : i + 2])] for i in theirs[ours == task]
                ]
                marks = among(examples[here], examples_of(np.concatenate(old)))
                seen[here] = marks | (marks.sum() < sum(map(len, old)))

        rest = TaskSets.of(offered[~seen], np.bincount(tasks[~seen], minlength=len(sizes)))
        totals = np.bincount(rest.tasks, minlength=len(sizes))
        chances = np.maximum(luck, [[self.chances.features], [self.chances.example]])
        for values, known, chance in (
            (features_of_examples(rest.examples), self.index.features, chances[0]),
            (rest.examples, self.index.examples, chances[1]),
        ):
            counts = np.bincount(rest.tasks, look_up(values, known)[0], len(sizes))
            seen |= self._are_too_many(counts, totals, chance)[tasks]
        return seen

    def _are_too_many(self, count: Any, total: Any, chance: Any) -> np.ndarray:
        """`is_unusual`, for a `chance` that was itself counted, in pairs, on the known rows."""
        worth = np.ceil(total / (1 + 2 * total / len(self.fingerprints)))
        return is_unusual(np.ceil(count * worth / np.maximum(total, 1)), worth, chance)

    def find_together(self, rows: Rows) -> np.ndarray:
        """Marks the seen rows, or all if far too many are known, which no short task can show."""
        seen = self.find(rows).seen
        if len(rows.sizes) == 1 or seen.all() or rows.X.shape[1] != len(self.grid.exponents):
            return seen
        offered, known = self.comparable(rows)
        matched = np.isin(offered[~seen], known)
        chance = _TOLERATED + (1 - _TOLERATED) * twin_rate(known)
        return seen | self._are_too_many(matched.sum(), len(matched), chance)

    def _has_known_label_order(self, rows: Rows) -> np.ndarray:
        """Marks tasks whose labels give them away, whatever was done to their features."""
        marks, orders = np.zeros(len(rows.sizes), dtype=bool), _label_orders(rows)
        if self.label_orders is None or orders is None or rows.labels is None:
            return marks
        candidates = np.flatnonzero(np.isin(orders, self.label_orders))
        if len(candidates):
            # An order that several known tasks have is a design, such as one list of stimuli.
            alone = _n_equal(orders[candidates], self.label_orders[self.index.originals]) <= 1
            labels = np.split(rows.labels, np.cumsum(rows.sizes))
            needed = math.log(len(self.sizes)) + _LABEL_ORDER_MARGIN
            marks[candidates] = alone & [_information(labels[i]) > needed for i in candidates]
        return marks


def _is_elsewhere(sets: TaskSets) -> np.ndarray:
    features = features_of_examples(sets.examples)
    return _n_equal(features, features[sets.first_labels]) > 1


def _n_equal(values: np.ndarray, pool: np.ndarray) -> np.ndarray:
    pool = np.sort(pool)
    return np.searchsorted(pool, values, "right") - np.searchsorted(pool, values)


def _label_orders(rows: Rows) -> np.ndarray | None:
    if rows.labels is None:
        return None
    return sum_by_task(mix(rows.labels + positions(rows.sizes)), rows.sizes)


def _information(labels: np.ndarray) -> float:
    """The nats in a sequence, given each label's predecessor. Sorted labels have almost none."""
    n_distinct = len(np.unique(labels))
    if n_distinct > _MOSTLY * len(labels):  # as numbers are, where no predecessor occurs twice
        return math.lgamma(n_distinct + 1)
    before, pairs = (
        np.unique(values, return_counts=True)[1]
        for values in (labels[:-1], mix(labels[:-1]) + labels[1:])
    )
    return float(xlogy(before, before).sum() - xlogy(pairs, pairs).sum())
