"""What a prior keeps of its training rows, so that it can suspect a task of being one of them.

Training makes a `TrainingRows`, and `Suspects` asks it about new tasks. It has two ways to answer.

- A Bloom filter of the rows' features says "no" or "perhaps" about a row, and "perhaps" is a *hit*.
  It holds no label and no grouping, so it is saved. Where rows recur so often that a hit would mean
  nothing, as in a survey, there is no filter.
- *Digests*, which are hashes of whole tasks, notice a training task even there. But a person's
  answers could be found by trying all answers against them, so they are never saved.

Rows or tasks are equal *by nature* if nothing was copied, as when columns have few values. A task's
*twin* is another task with the same rows, and a *pool* is a finite set of rows that all tasks
sample from.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from scipy.special import entr
from scipy.stats import binom

from skmeta._certificates.seen import chance, copies
from skmeta._certificates.seen.chance import SIGNIFICANCE_LEVEL, is_unusual
from skmeta._certificates.seen.rows import (
    EXACT,
    FLOAT32,
    CheckedTasks,
    HashedRows,
    ValueCounts,
    cell_codes,
    hash_cells,
    n_equal,
)
from skmeta._runtime.hashing import mix, sorted_unique

# With 5 bits a row and 3 hashes, a fresh row hits with the chance (1 - exp(-3/5))^3, or 1 in 11.
# More bits would notice smaller tasks, but tell more about who was in the training data.
_BITS_PER_ROW = 5
_N_HASHES = 3
_FEWEST_BYTES = 8
# If at least this share of fresh rows would be in training by nature, no filter is made.
_MOST_RECURRENCE = 0.9
# The level of the test on one task: the share of fresh tasks that may lose their own certificate.
_TASK_LEVEL = 0.01
# Fewer columns, or float32, will do if they tell this share of the distinct rows apart.
_NEARLY_ALL = 0.99
# Up to _ENOUGH_COLUMNS columns with more than _MANY_VALUES values go into the filter even if fewer
# would tell the rows apart, since such values are hard to guess.
_MANY_VALUES = 32
_ENOUGH_COLUMNS = 8
# Equal tasks are a common type, and no duplicates, from this number and this share of all tasks on.
_FEWEST_OF_A_TYPE = 5
_SHARE_OF_A_TYPE = 0.05


class InTraining(NamedTuple):
    """Marks for what a prior may have been trained on."""

    tasks: np.ndarray  # (n_tasks,)
    rows: np.ndarray  # (n_rows,), only in those tasks


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """A prior's record of its training rows. With the defaults, it can check nothing."""

    # The form of the rows that the record was made from.
    is_raw: bool = False  # whether they were taken before any transformer
    width: int = 0  # their number of columns

    # The Bloom filter.
    columns: np.ndarray | None = None  # the indices of the columns that it hashes
    is_fine: bool = False  # whether it hashes float64, as float32 would not tell the rows apart
    bits: np.ndarray | None = None  # packed in bytes

    # How often tasks and rows like these are equal by nature.
    recurrence: float = 0.0  # the chance that a fresh row's features are in training
    twin_rate: float = 1.0  # the chance that a fresh task equals one in training
    has_common_tasks: bool = False  # whether many training tasks are the same
    n_tasks: int = 1
    pair_chance: float = 0.0  # the chance that two rows have equal features
    is_pool: bool = False  # whether the tasks were cut from one pool of rows
    pairs_by_design: int = 0  # the pairs of rows with equal features that every task has

    digests: np.ndarray | None = field(default=None, metadata={"is_saved": False})

    @classmethod
    def of(cls, training: CheckedTasks) -> Self:
        """Make the record of the `training` tasks."""
        rows = training.raw_or_encoded
        # A task that was passed twice must not make its rows look as if they recur by nature.
        distinct = rows.distinct_tasks
        n_exact = len(sorted_unique(distinct.examples[:, EXACT]))
        n_in_float32 = len(sorted_unique(distinct.examples[:, FLOAT32]))
        is_fine = n_in_float32 < _NEARLY_ALL * n_exact
        columns = _telling_columns(distinct, is_fine=is_fine)
        hashes = hash_cells(distinct.X[:, columns], is_fine=is_fine)
        recurrence = chance.recurrence(hashes, distinct.sizes)
        share_of_twins = float(np.mean(n_equal(rows.digests) > 1))
        return cls(
            is_raw=training.has_raw,
            width=rows.X.shape[1],
            columns=columns,
            is_fine=is_fine,
            bits=_bloom_filter(sorted_unique(hashes)) if recurrence < _MOST_RECURRENCE else None,
            recurrence=recurrence,
            # That no two of n tasks are equal does not show that it never happens.
            twin_rate=max(share_of_twins, 1 / (rows.n_tasks + 1)),
            has_common_tasks=bool(_is_of_common_type(rows).any()),
            n_tasks=rows.n_tasks,
            pair_chance=float(chance.chances_from_other_tasks(distinct).mean()),
            is_pool=chance.is_pool(training),
            pairs_by_design=copies.count_pairs_by_design(rows),
            digests=sorted_unique(rows.digests),
        )

    def can_check(self, tasks: CheckedTasks) -> bool:
        """Tell whether `find` would notice a training task among these."""
        has_record = self.bits is not None or self.digests is not None
        return has_record and tasks.comparable(self.is_raw, self.width) is not None

    def find(self, tasks: CheckedTasks, *, each_alone: bool) -> InTraining:
        """Mark the tasks that hit the filter too often or equal a training task, and their rows.

        With `each_alone`, a task's mark does not depend on the other tasks. Without it, the few of
        many fresh tasks that will look seen by chance are not marked.
        """
        n_tasks = tasks.rows.n_tasks
        is_hit = np.zeros(len(tasks.rows.y), dtype=bool)
        p_values = np.ones(n_tasks)
        is_equal = np.zeros(n_tasks, dtype=bool)
        rows = tasks.comparable(self.is_raw, self.width)
        if rows is not None and self.bits is not None:
            hashes = hash_cells(rows.X[:, self.columns], is_fine=self.is_fine)
            is_hit = _bloom_hits(self.bits, hashes)
            hit_chance = self._hit_chance(self.bits)
            p_values = _p_values(rows, hashes, is_hit, hit_chance=hit_chance)
            if not each_alone and not tasks.have_ids:
                p_values[_seen_single_rows(rows, hashes, is_hit, hit_chance=hit_chance)] = 0
        if rows is not None and self.digests is not None:
            is_equal = np.isin(rows.digests, self.digests)

        is_seen = p_values < _TASK_LEVEL
        if each_alone:
            is_seen |= is_equal
        else:
            if not is_unusual(is_seen.sum(), n_tasks, _TASK_LEVEL):
                # No more tasks fail than chance explains, so each gets Bonferroni's level.
                is_seen = p_values < SIGNIFICANCE_LEVEL / n_tasks
            is_seen |= self._without_coincidences(tasks, is_equal, twin_rate=self.twin_rate)

        task_of_row = tasks.rows.task_of_row
        is_seen_row = is_seen[task_of_row] & (is_hit | is_equal[task_of_row])
        return InTraining(tasks=is_seen, rows=is_seen_row)

    def find_repeats(self, tasks: CheckedTasks) -> np.ndarray:
        """Mark the `tasks` that equal an earlier one of them, unless that is a coincidence."""
        # A task finds a twin among k times as many tasks with the chance 1 - (1 - twin_rate)^k.
        times_as_many = max(1, tasks.rows.n_tasks / self.n_tasks)
        twin_rate = 1 - (1 - self.twin_rate) ** times_as_many
        is_repeat = ~tasks.raw_or_encoded.is_first_task
        return self._without_coincidences(tasks, is_repeat, twin_rate=twin_rate)

    def _hit_chance(self, bits: np.ndarray) -> float:
        """The chance that a fresh row hits: it is in training by nature, or the filter errs."""
        share_of_bits_set = np.bitwise_count(bits).mean() / 8
        return self.recurrence + (1 - self.recurrence) * share_of_bits_set**_N_HASHES

    def _without_coincidences(
        self, tasks: CheckedTasks, is_equal: np.ndarray, *, twin_rate: float
    ) -> np.ndarray:
        """Unmark the tasks that may well equal another by chance: small, plain or common ones.

        If more tasks are marked than `twin_rate` explains, all of them stay marked.
        """
        if not is_equal.any() or is_unusual(is_equal.sum(), len(is_equal), twin_rate):
            return is_equal
        rows = tasks.raw_or_encoded
        # A task has a twin among n others with a chance of about n exp(-surprisal).
        n_others = self.n_tasks + rows.n_tasks
        is_coincidence = self._surprisal(rows) < math.log(n_others / _TASK_LEVEL)
        if self.has_common_tasks:
            is_coincidence |= _is_of_common_type(rows)
        return is_equal & ~is_coincidence

    def _surprisal(self, rows: HashedRows) -> np.ndarray:
        """Estimate, for each task, minus the log of the chance that another task equals it."""
        # Each distinct row must get the same label, which costs the entropy of the task's labels.
        labels = ValueCounts.of(rows.labels, rows.sizes)
        entropies = labels.sum(entr(labels.counts / rows.sizes[labels.tasks]))
        label_nats = entropies * rows.example_counts.n_distinct

        # Its features must recur as well. Adding one row's share keeps that chance above 0.
        distinct = rows.distinct_tasks
        recurrence = max(self.recurrence, chance.recurrence(distinct.features, distinct.sizes))
        nats_per_row = -math.log(recurrence + 1 / len(rows.y))
        feature_nats = nats_per_row * rows.feature_counts.n_distinct
        return label_nats + feature_nats


def _p_values(
    rows: HashedRows, hashes: np.ndarray, is_hit: np.ndarray, *, hit_chance: float
) -> np.ndarray:
    """For each task, the chance that at least so many distinct rows of a fresh task would hit."""
    hits_by_task = np.bincount(rows.task_of_row[is_hit], minlength=rows.n_tasks)
    n_distinct_hits = ValueCounts.of(hashes[is_hit], hits_by_task).n_distinct
    n_distinct = ValueCounts.of(hashes, rows.sizes).n_distinct
    return binom.sf(n_distinct_hits - 1, n_distinct, hit_chance)


def _seen_single_rows(
    rows: HashedRows, hashes: np.ndarray, is_hit: np.ndarray, *, hit_chance: float
) -> np.ndarray:
    """The indices of the tasks of one row that hit, if such tasks clearly hit more often than not.

    One hit is no evidence, so these tasks are tested together.
    """
    is_single = rows.sizes[rows.task_of_row] == 1
    n_hits = len(sorted_unique(hashes[is_single & is_hit]))
    n_distinct = len(sorted_unique(hashes[is_single]))
    if not is_unusual(n_hits, n_distinct, (1 + hit_chance) / 2):
        return np.zeros(0, dtype=int)
    return rows.task_of_row[is_single & is_hit]


def _is_of_common_type(rows: HashedRows) -> np.ndarray:
    """Mark the tasks that so many others equal that they are a type of task, and no duplicates."""
    return n_equal(rows.digests) >= max(_FEWEST_OF_A_TYPE, _SHARE_OF_A_TYPE * rows.n_tasks)


# Choosing the filter's columns.


def _telling_columns(rows: HashedRows, *, is_fine: bool) -> np.ndarray:
    """Choose a few columns that tell the rows apart, starting with those that have most values.

    If the filter hashed every column, someone who knows most of a row could try out the rest, such
    as a diagnosis. A column that is constant within every task, such as an address, is never
    chosen, as it would show which rows belong together.
    """
    cells = rows.X
    sorted_codes = np.sort(cell_codes(chance.sample_of(cells), is_fine=is_fine), axis=0)
    n_values = 1 + (sorted_codes[1:] != sorted_codes[:-1]).sum(axis=0)
    varying = np.flatnonzero(_varies_within_tasks(rows))
    candidates = varying[np.argsort(-n_values[varying], kind="stable")]
    n_distinct_in_all = len(sorted_unique(hash_cells(cells[:, candidates], is_fine=is_fine)))

    chosen: list[int] = []
    hashes = np.zeros(len(cells), dtype=np.uint64)  # of the chosen columns
    n_distinct = 1
    for column in candidates:
        is_wanted = n_values[column] > _MANY_VALUES and len(chosen) < _ENOUGH_COLUMNS
        if not is_wanted and n_distinct >= _NEARLY_ALL * n_distinct_in_all:
            break
        hashes_with_column = mix(hashes + cell_codes(cells[:, column], is_fine=is_fine))
        n_distinct_with_column = len(sorted_unique(hashes_with_column))
        if is_wanted or n_distinct_with_column > n_distinct:
            chosen.append(column)
            hashes = hashes_with_column
            n_distinct = n_distinct_with_column
    return np.array(chosen, dtype=int)


def _varies_within_tasks(rows: HashedRows) -> np.ndarray:
    """Mark the columns in which a sample of rows differs from the row before, in the same task."""
    cells = rows.X
    if rows.sizes.max() <= 1:  # no rows belong together, so there is nothing to hide
        return np.ones(cells.shape[1], dtype=bool)
    later_rows = np.flatnonzero(np.diff(rows.task_of_row) == 0) + 1
    stride = math.ceil(len(cells) / len(chance.sample_of(cells)))
    sample = later_rows[::stride]
    return (cell_codes(cells[sample]) != cell_codes(cells[sample - 1])).any(axis=0)


# The Bloom filter. Each row sets a few bits, and a row hits if all of its bits are set.


def _bit_indices(hashes: np.ndarray, n_bits: int) -> np.ndarray:
    """Return the indices of each row's bits, in the shape (_N_HASHES, n_rows)."""
    offsets = np.arange(_N_HASHES, dtype=np.uint64)[:, None]
    return (mix(hashes + offsets) % n_bits).astype(int)


def _bloom_filter(hashes: np.ndarray) -> np.ndarray:
    n_bytes = max(_FEWEST_BYTES, math.ceil(_BITS_PER_ROW * len(hashes) / 8))
    bits = np.zeros(8 * n_bytes, dtype=bool)
    bits[_bit_indices(hashes, len(bits))] = True
    return np.packbits(bits, bitorder="little")


def _bloom_hits(packed_bits: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Mark the `hashes` that the filter may hold."""
    byte, bit = np.divmod(_bit_indices(hashes, 8 * len(packed_bits)), 8)
    is_set = (packed_bits[byte] >> bit) & 1
    return is_set.all(axis=0)
