"""Which tasks repeat one another, in data whose rows may also repeat by nature.

Two tasks repeat each other if they have more examples in common than chance explains. If an
example is in a task with chance p, then the chance that some k of m examples are is at most
C(m, k) times the product of their p. The evidence is minus the logarithm of that.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from skmeta._runtime.hashing import mix, owners, sum_by_task
from skmeta._seen.fingerprints import examples_of, features_of_examples, labels_of_examples, look_up

# People's answers are correlated, so the evidence must exceed ln(tasks) by a margin, in nats.
# benchmarks/seen_rows.py shows what these catch, and what they cost fresh tasks.
_MARGIN, _MARGIN_IF_CONTAINED = 7.0, 3.0
_LEAST_OVERLAP = 0.25  # of the smaller task. Tasks that share less are cut from one pool.
_LEAST_OVERLAP_UNLABELLED = 0.9  # few-shot episodes share whole classes by chance
_LEAST_AGREEMENT = 0.8  # in the labels of shared rows. A copy may have a few corrections.
_WHOLESALE = 0.1  # evident copies per distinct task, above which all equal tasks are copies
_MOST_HOLDERS = 1000  # an example that more tasks hold is ignored, which bounds the work
_PAIRS_AT_ONCE = 2**22


class TaskSets(NamedTuple):
    """Each task's distinct examples, sorted by task and then by example."""

    tasks: np.ndarray
    examples: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, fingerprints: np.ndarray, sizes: np.ndarray) -> "TaskSets":
        tasks, examples = owners(sizes), examples_of(fingerprints)
        examples = examples[np.lexsort((examples, tasks))]
        firsts = np.flatnonzero(_changes(tasks) | _changes(examples))
        return cls(tasks[firsts], examples[firsts], np.diff(firsts, append=len(tasks)))

    def where(self, keep: np.ndarray) -> "TaskSets":
        return TaskSets(*(part[keep] for part in self))

    def n_equal_pairs(self, n_tasks: int) -> np.ndarray:
        """How many pairs of each task's rows are equal."""
        return np.bincount(self.tasks, self.counts * (self.counts - 1) / 2, n_tasks)

    @property
    def first_labels(self) -> np.ndarray:
        """Marks one example for each of a task's distinct features."""
        return _changes(self.tasks) | _changes(features_of_examples(self.examples))

    @property
    def only_labels(self) -> np.ndarray:
        """Marks the examples whose features have no other label in their task."""
        first = self.first_labels
        return first & np.append(first[1:], True)[: len(first)]


def _changes(values: np.ndarray) -> np.ndarray:
    return np.append(True, values[1:] != values[:-1])[: len(values)]


def whole_tasks(fingerprints: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """One hash for each task, whatever the order of its rows."""
    return sum_by_task(mix(examples_of(fingerprints)), sizes)


class TaskIndex:
    """Known tasks, by the examples that they hold. Exact copies of a task count once."""

    def __init__(self, fingerprints: np.ndarray, sizes: np.ndarray) -> None:
        self.sets, self.hashes = TaskSets.of(fingerprints, sizes), whole_tasks(fingerprints, sizes)
        self._distinct, self._firsts = np.unique(self.hashes, return_index=True)
        self.is_first_copy = np.isin(np.arange(len(sizes)), self._firsts)
        sets = self.sets.where(self.is_first_copy[self.sets.tasks])
        self.examples, self._n_holders = np.unique(sets.examples, return_counts=True)
        features = features_of_examples(sets.examples[sets.first_labels])
        self.features, counts = np.unique(features, return_counts=True)
        places = np.searchsorted(self.features, features_of_examples(self.examples))
        self._n_feature_holders = counts[places]
        self._has_other_labels = np.bincount(places)[places] > 1
        # Rows that recur within a task will recur in other tasks at least as often.
        recurring = sets.counts[sets.counts > 1].sum() / sets.counts.sum()
        self._most_surprise = -math.log(recurring) if recurring else math.inf
        is_labelled = np.ptp(labels_of_examples(self.examples)) > 0
        self._least_overlap = _LEAST_OVERLAP if is_labelled else _LEAST_OVERLAP_UNLABELLED
        self._is_survey = np.average(self._has_other_labels, weights=self._n_holders) > 0.5
        held, self._features_held, self._n_telling = self._telling(sets, len(sizes))
        self._holders = held.T.tocsr()

    def _telling(
        self, sets: TaskSets, n_tasks: int
    ) -> tuple[sparse.csr_array, sparse.csr_array, np.ndarray]:
        """The known examples and features of each task, and its count, of those that can tell."""
        found, places = look_up(sets.examples, self.examples)
        sets = sets.where(sets.only_labels & ~(found & (self._n_holders[places] > _MOST_HOLDERS)))

        def held(values: np.ndarray, known: np.ndarray) -> sparse.csr_array:
            found, places = look_up(values, known)
            entries = np.ones(found.sum()), (sets.tasks[found], places[found])
            return sparse.csr_array(entries, (n_tasks, len(known)))

        features = held(features_of_examples(sets.examples), self.features)
        return (
            held(sets.examples, self.examples),
            features,
            np.bincount(sets.tasks, minlength=n_tasks),
        )

    def _surprises(self, left_out: int, most: float = math.inf) -> np.ndarray:
        """-ln p for each known example, from the known tasks but for `left_out` of its holders."""
        holders = np.maximum(self._n_holders - left_out, 1)
        # Features that recur with other labels are shared by design, as in a survey. Then
        # only the label is evidence.
        by_label = holders / (self._n_feature_holders - left_out + 1)
        by_row = holders / (len(self._distinct) - left_out + 1)
        return np.where(
            self._has_other_labels, -np.log(by_label), np.minimum(-np.log(by_row), most)
        )

    def exact_copies(self, hashes: np.ndarray) -> np.ndarray:
        return look_up(hashes, self._distinct)[0]

    def _is_distinctive(self, tasks: np.ndarray) -> np.ndarray:
        """Whether chance is unlikely to make an exact copy of each of these known tasks."""
        places = np.searchsorted(self.examples, self.sets.examples)
        evidence = np.bincount(self.sets.tasks, self._surprises(0)[places])
        margin = _MARGIN_IF_CONTAINED if self._has_other_labels.any() else 0
        return evidence[tasks] > math.log(len(self.hashes)) + margin

    def distinctive_copies(self, hashes: np.ndarray) -> np.ndarray:
        found, places = look_up(hashes, self._distinct)
        return found & self._is_distinctive(self._firsts[places]) if found.any() else found

    def repeats(
        self, sets: TaskSets, n_tasks: int, left_out: int = 0
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Batches of pairs: a task of `sets`, and a known task that it repeats."""
        held, features, n_telling = self._telling(sets, n_tasks)
        work = np.cumsum(held @ self._n_holders) // _PAIRS_AT_ONCE
        # One product gives both sums: the count as the real part, the surprise as the imaginary.
        surprises = self._surprises(left_out, self._most_surprise)
        held.data = 1 + 1j * surprises[held.indices]
        needed = math.log(len(self.hashes))
        for batch in np.split(np.arange(n_tasks), np.flatnonzero(np.diff(work)) + 1):
            common = (held[batch] @ self._holders).tocoo()
            ours, theirs, k = batch[common.row], common.col, common.data.real
            near = k >= self._least_overlap * np.minimum(n_telling[ours], self._n_telling[theirs])
            ours, theirs, k = ours[near], theirs[near], k[near]
            smaller, larger = np.sort([n_telling[ours], self._n_telling[theirs]], axis=0)
            ways = gammaln(smaller + 1) - gammaln(k + 1) - gammaln(smaller - k + 1)
            evidence = common.data.imag[near] - ways - k * self._size_advantage(larger)
            margin = np.where(k == smaller, _MARGIN_IF_CONTAINED, _MARGIN)
            enough = evidence > needed + margin
            ours, theirs, k = ours[enough], theirs[enough], k[enough]
            n_shared = features[ours].multiply(self._features_held[theirs]).sum(1)
            agree = k >= _LEAST_AGREEMENT * n_shared
            yield ours[agree], theirs[agree]

    def _size_advantage(self, sizes: np.ndarray) -> np.ndarray | float:
        """A task of twice the usual size holds a given row twice as often, but not a label."""
        if self._is_survey:
            return 0.0
        return np.log(np.maximum(sizes * len(self._distinct) / self._n_holders.sum(), 1))

    @cached_property
    def originals(self) -> np.ndarray:
        """Marks the known tasks that repeat no earlier one."""
        n_tasks = len(self.hashes)
        original = self.is_first_copy | ~self._is_distinctive(np.arange(n_tasks))
        if (~original).sum() > _WHOLESALE * len(self._distinct):
            # Keeping only the copies that could be chance would favour predictable tasks.
            original = self.is_first_copy.copy()
        for ours, theirs in self.repeats(self.sets, n_tasks, left_out=1):
            later = (theirs < ours) & (self.hashes[theirs] != self.hashes[ours])
            original[ours[later]] = False
        return original
