"""What a prior keeps of its training rows, so that it can suspect a task of being one of them.

It saves a Bloom filter of the rows' features, which holds no label and no grouping. Where rows
recur so often that a hit would mean nothing, as in a survey, it saves no filter. Digests of whole
tasks catch the mistake there, but answers can be enumerated from them, so they are never saved.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy.special import entr
from scipy.stats import binom

from skmeta._certificates.seen import chance, design
from skmeta._certificates.seen.chance import UNLIKELY, is_unusual
from skmeta._certificates.seen.rows import Hashed, Offered, Tally, cell_codes, hash_cells, n_equal
from skmeta._data.ragged import task_indices
from skmeta._runtime.hashing import mix

_BITS_PER_ROW, _N_HASHES, _FEWEST_BYTES = 5, 3, 8  # one false hit in eleven
_LEVEL = 0.01  # of the test on one task
_MOST_RECURRENCE = 0.9
_MANY_VALUES, _ENOUGH_COLUMNS = 32, 8
_NEARLY_ALL = 0.99
_FEWEST_OF_A_TYPE, _SHARE_OF_A_TYPE = 5, 0.05


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """With its defaults, it is that of a prior which cannot check."""

    is_raw: bool = False  # it is of rows from before transformers
    width: int = 0
    columns: np.ndarray | None = None
    is_fine: bool = False  # float32 would not tell the rows apart
    bits: np.ndarray | None = None
    recurrence: float = 0.0  # the chance that a fresh row's features are in training
    twin_rate: float = 1.0  # that a fresh task equals one in training
    has_common_tasks: bool = False
    n_tasks: int = 1
    pair_chance: float = 0.0  # that two rows have equal features
    is_pool: bool = False
    pairs_by_design: int = 0  # of rows with equal features, in every task
    digests: np.ndarray | None = field(default=None, metadata={"is_saved": False})

    @classmethod
    def of(cls, training: Offered) -> "TrainingRows":
        rows, distinct = training.rawest, training.rawest.distinct
        n_coarse, n_fine = (len(np.unique(each)) for each in distinct.examples.T[::-1])
        is_fine = n_coarse < _NEARLY_ALL * n_fine
        columns = _telling_columns(distinct, is_fine)
        hashes = hash_cells(distinct.X[:, columns], is_fine)
        recurrence = chance.recurrence(hashes, distinct.sizes)
        return cls(
            training.rows.raw is not None,
            rows.X.shape[1],
            columns,
            is_fine,
            _bloom_filter(np.unique(hashes)) if recurrence < _MOST_RECURRENCE else None,
            recurrence,
            max(float(np.mean(n_equal(rows.digests) > 1)), 1 / (len(rows.sizes) + 1)),
            bool(_is_common(rows).any()),
            len(rows.sizes),
            float(chance.chances_from_others(distinct).mean()),
            chance.is_pool(rows),
            design.pairs_by_design(rows),
            np.unique(rows.digests),
        )

    def can_check(self, offered: Offered) -> bool:
        has_record = self.bits is not None or self.digests is not None
        return has_record and offered.comparable(self.is_raw, self.width) is not None

    @property
    def _hit_chance(self) -> float:
        false = 1.0 if self.bits is None else np.bitwise_count(self.bits).mean() / 8
        return self.recurrence + (1 - self.recurrence) * false**_N_HASHES

    def _look_up(self, offered: Offered) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's hash and whether it hits the filter, and whether each task equals one."""
        hashes, equal = (
            np.zeros(offered.rows.sizes.sum(), np.uint64),
            np.zeros_like(offered.rows.sizes, bool),
        )
        rows, hits = offered.comparable(self.is_raw, self.width), np.zeros_like(hashes, bool)
        if rows is not None and self.digests is not None:
            equal = np.isin(rows.digests, self.digests)
        if rows is not None and self.bits is not None:
            hashes = hash_cells(rows.X[:, self.columns], self.is_fine)
            places = _places(hashes, 8 * len(self.bits))
            hits = (self.bits[places // 8] >> places % 8 & 1).all(0)
        return hashes, hits, equal

    def _p_values(self, hashes: np.ndarray, hits: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The chance that so many of a fresh task's distinct rows would hit."""
        n_hits = Tally.of(
            hashes[hits], np.bincount(task_indices(sizes)[hits], minlength=len(sizes))
        ).sum()
        return binom.sf(n_hits - 1, Tally.of(hashes, sizes).sum(), self._hit_chance)

    def suspects_alone(self, offered: Offered) -> np.ndarray:
        """Marks the tasks that may have been in training, each judged with no regard to others."""
        hashes, hits, equal = self._look_up(offered)
        return equal | (self._p_values(hashes, hits, offered.rows.sizes) < _LEVEL)

    def suspects(self, offered: Offered) -> np.ndarray:
        """The same, but allowing for the few of many fresh tasks that will look so by chance."""
        (hashes, hits, equal), n = self._look_up(offered), len(offered.rows.sizes)
        p = self._p_values(hashes, hits, offered.rows.sizes)
        level = _LEVEL if is_unusual(np.sum(p < _LEVEL), n, _LEVEL) else UNLIKELY / n
        return (p < level) | self._beyond_chance(offered, equal, self.twin_rate)

    def suspect_rows(self, offered: Offered) -> np.ndarray:
        """Marks the rows of `suspects` that may have been in training."""
        _, hits, equal = self._look_up(offered)
        tasks = offered.rows.task_of_row
        return self.suspects(offered)[tasks] & (hits | equal[tasks])

    def repeats(self, offered: Offered) -> np.ndarray:
        """Marks the tasks that equal an earlier one of those offered."""
        twin_rate = 1 - (1 - self.twin_rate) ** max(1, len(offered.rows.sizes) / self.n_tasks)
        return self._beyond_chance(offered, ~offered.rawest.is_first, twin_rate)

    def _beyond_chance(self, offered: Offered, equal: np.ndarray, twin_rate: float) -> np.ndarray:
        """Unless too many are `equal`, pass those so small or plain that chance explains it."""
        if not equal.any() or is_unusual(equal.sum(), len(equal), twin_rate):
            return equal
        rows, distinct = offered.rawest, offered.rawest.distinct
        recurrence = max(self.recurrence, chance.recurrence(distinct.features, distinct.sizes))
        labels = Tally.of(rows.labels, rows.sizes)
        of_labels = labels.sum(entr(labels.counts / rows.sizes[labels.tasks]))
        nats = of_labels * Tally.of(rows.examples[:, 0], rows.sizes).sum()
        nats -= math.log(recurrence + 1 / len(rows.y)) * Tally.of(rows.features, rows.sizes).sum()
        is_plain = nats < math.log((self.n_tasks + len(equal)) / _LEVEL)
        return equal & ~is_plain & ~(self.has_common_tasks & _is_common(rows))


def _is_common(rows: Hashed) -> np.ndarray:
    """Marks tasks that so many others equal that they are a type, not a duplicate."""
    return n_equal(rows.digests) >= max(_FEWEST_OF_A_TYPE, _SHARE_OF_A_TYPE * len(rows.sizes))


def _telling_columns(rows: Hashed, is_fine: bool) -> np.ndarray:
    """A few columns that tell the rows apart, so that the others cannot be guessed from them.

    Those with most values come first. One that is constant within every task, such as an address,
    is never among them: it would show which rows belong together.
    """
    cells, sizes = rows.X, rows.sizes
    varies = np.ones(cells.shape[1], dtype=bool)
    if sizes.max() > 1:
        later = np.flatnonzero(np.diff(task_indices(sizes)) == 0) + 1
        later = later[:: math.ceil(len(cells) / len(chance.sample_of(cells)))]
        varies = (cell_codes(cells[later]) != cell_codes(cells[later - 1])).any(0)
    ordered = np.sort(cell_codes(chance.sample_of(cells), is_fine), axis=0)
    n_values = varies * (1 + (ordered[1:] != ordered[:-1]).sum(0))
    candidates = np.argsort(-n_values, kind="stable")[: varies.sum()]
    n_all = len(np.unique(hash_cells(cells[:, candidates], is_fine)))

    chosen: list[int] = []
    hashes, n_distinct = np.zeros(len(cells), dtype=np.uint64), 1
    for column in candidates:
        is_wanted = n_values[column] > _MANY_VALUES and len(chosen) < _ENOUGH_COLUMNS
        if not is_wanted and n_distinct >= _NEARLY_ALL * n_all:
            break
        finer = mix(hashes + cell_codes(cells[:, column], is_fine))
        if (count := len(np.unique(finer))) > n_distinct or is_wanted:
            chosen.append(column)
            hashes, n_distinct = finer, count
    return np.array(chosen, dtype=int)


def _places(hashes: np.ndarray, n_bits: int) -> np.ndarray:
    return (mix(hashes + np.arange(_N_HASHES, dtype=np.uint64)[:, None]) % n_bits).astype(int)


def _bloom_filter(hashes: np.ndarray) -> np.ndarray:
    bits = np.zeros(8 * max(_FEWEST_BYTES, math.ceil(_BITS_PER_ROW * len(hashes) / 8)), dtype=bool)
    bits[_places(hashes, len(bits))] = True
    return np.packbits(bits, bitorder="little")
