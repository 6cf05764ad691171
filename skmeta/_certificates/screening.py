"""Which tasks and rows count as evidence, and what a certificate must say about them.

Sizes, ids and times decide what is measured. What is in the rows can only make a suspect, which
counts against the model and never for it.
"""

from typing import NamedTuple

import numpy as np

from skmeta._certificates.options import CertifyOptions
from skmeta._certificates.seen import chance, design
from skmeta._certificates.seen.own_rows import Matches, OwnRows
from skmeta._certificates.seen.rows import Hashed, Offered
from skmeta._certificates.seen.training_rows import TrainingRows
from skmeta._data import splits
from skmeta._data.rows import Rows
from skmeta._families.base import Family
from skmeta._runtime.hashing import mix
from skmeta._runtime.warn import warn

_REFUSED = 2 / 3  # a call is, if this part of what it offers was seen
_SEEN_TASK = (
    "the prior seems to have been trained on this task. The model is fine to use. To certify it, "
    "call certify(X_new, y_new) on new rows."
)
CANNOT_CHECK = (
    "The prior cannot check whether it was trained on these rows. This assumes that it was not."
)
CANNOT_TELL = (
    "The model cannot check which rows it was adapted on. This assumes that it got none of these."
)
_POOL = (
    "The training tasks were cut from one pool of rows. If these rows are from it too, this "
    "speaks of that pool, and not of fresh rows."
)
_COPIES = (
    "{:,} of the {:,} rows equal another row of their task, more often than chance explains, as "
    "after oversampling. Such copies {}. Pass each observation once, and use class_weight to "
    "balance classes."
)
_AGAINST = "count against the model, and never for it"


class Screened(NamedTuple):
    """One task that is about to be adapted on."""

    obstacle: str | None
    notes: tuple[str, ...]
    n_copies: int
    own_rows: OwnRows


def screen_each(offered: Offered, training: TrainingRows | None) -> list[Screened]:
    """No task's result depends on the others."""
    rows, notes = offered.rawest, _notes(offered, training)
    suspects = training.suspects_alone(offered) if training else np.zeros(len(rows.sizes))
    record = training or TrainingRows()
    copies = chance.count_copies(
        rows, pair_chance=record.pair_chance, pairs_by_design=record.pairs_by_design
    ).tolist()
    examples = rows.by_task(rows.examples)
    return [
        Screened(
            offered.obstacle or (_SEEN_TASK if is_suspect else None),
            notes + _copies_note(n_copies, len(own)),
            n_copies,
            OwnRows(own.copy(), n_copies > 0, offered.rows.raw is not None, rows.X.shape[1]),
        )
        for is_suspect, n_copies, own in zip(suspects, copies, examples, strict=True)
    ]


def _notes(offered: Offered, training: TrainingRows | None) -> tuple[str, ...]:
    notes = []
    if training and not offered.have_ids and not training.can_check(offered):
        notes.append(CANNOT_CHECK)
    if training and not offered.have_ids and training.is_pool:
        notes.append(_POOL)
    return tuple(notes)


class TestRows(NamedTuple):
    """Encoded targets, and by row: whether it is measured, may have been seen, or is a copy."""

    y: np.ndarray
    is_counted: np.ndarray
    is_suspect: np.ndarray
    is_copy: np.ndarray
    n_support: np.ndarray  # by task
    notes: tuple[str, ...] = ()
    obstacle: str | None = None
    tasks: np.ndarray | None = None  # each row's task, if the tasks are the independent units
    period: str | None = None

    def take(self, rows: np.ndarray) -> "TestRows":
        by_row = ("y", "is_counted", "is_suspect", "is_copy", "tasks")
        given = {name: value for name in by_row if (value := getattr(self, name)) is not None}
        return self._replace(**{name: value[rows] for name, value in given.items()})

    def merge(self, other: "TestRows") -> "TestRows":
        """The same rows, screened for two models."""
        return self._replace(
            is_counted=self.is_counted & other.is_counted,
            is_suspect=self.is_suspect | other.is_suspect,
            notes=tuple(dict.fromkeys(self.notes + other.notes)),
            obstacle=self.obstacle or other.obstacle,
        )

    def announced(self) -> "TestRows":
        """With a note and a warning of what does not count in full, unless that is refused."""
        n_rows, n_counted = len(self.y), int(self.is_counted.sum())
        n_seen, notes = int((self.is_suspect & self.is_counted).sum()), []
        if not n_counted:
            raise ValueError(
                f"None of the {n_rows:,} rows is later than its task's last stored one, so they "
                "cannot certify anything. Pass new rows to partial_fit only afterwards."
            )
        refuse_if_seen(n_seen, n_counted, "rows", "Use rows that fit did not get.")
        if n_counted < n_rows:
            why = "are no later than their task's last stored row"
            notes.append(left_out_note(n_rows - n_counted, n_rows, "rows", why))
        if n_seen:
            notes.append(
                _suspects_note(n_seen, n_counted, "rows", "may have been seen in training")
            )
        if notes:
            warn(" ".join(notes))
        copies = _copies_note(int(self.is_copy.sum()), n_rows, _AGAINST)
        return self._replace(notes=(*notes, *self.notes, *copies))


def screen_test_rows(
    offered: Offered, training: TrainingRows | None, own: Matches, n_support: np.ndarray
) -> TestRows:
    """For a model that was adapted on `n_support` rows a task, which `own` may have found."""
    rows, notes = offered.rawest, _notes(offered, training)
    suspects = own.suspects | (training.suspect_rows(offered) if training else False)
    identities = rows.examples[:, 0] + mix(rows.task_of_row.astype(np.uint64))
    is_copy = np.repeat(copies_in(rows, training) > 0, rows.sizes)
    is_copy[np.unique(identities, return_index=True)[1]] = False
    notes = notes if own.can_tell else (CANNOT_TELL, *notes)
    everything = np.ones_like(is_copy)
    return TestRows(rows.y, everything, suspects, is_copy, n_support, notes, offered.obstacle)


def copies_in(rows: Hashed, training: TrainingRows | None) -> np.ndarray:
    """Each task's number of copied rows, judged by the training tasks and by each other."""
    record = training or TrainingRows()
    return chance.count_copies(
        rows,
        pair_chance=np.maximum(record.pair_chance, chance.chances_from_others(rows)),
        pairs_by_design=max(record.pairs_by_design, design.pairs_by_design(rows)),
    )


class Population(NamedTuple):
    """The tasks that are measured, the rows of each to adapt on, and whom they stand for."""

    rows: Rows
    n_support: np.ndarray
    n_copies: np.ndarray
    is_suspect: np.ndarray
    conditions: tuple[str, ...]
    left_out: tuple[str, ...]
    notes: tuple[str, ...]


def screen_tasks(
    offered: Offered, training: TrainingRows | None, options: CertifyOptions, complain: bool
) -> Population:
    """Leave out the tasks that have too few rows, and find the suspects among the others.

    Unless it may `complain`, it can leave none.
    """
    sizes, conditions, left_out = offered.rows.sizes, [], []
    n_support, n_query, is_ordered = options.n_support, 0, options.split == "ordered"
    is_in_turn = options.split == "prequential"
    if options.method == "holdout" and not is_in_turn:
        n_support, n_query = 0.5 if n_support is None else n_support, 1
    support = sizes if n_support is None else splits.support_sizes(sizes, n_support)
    short, lack = support + n_query > sizes, "too few rows"
    fewest = splits.fewest_rows(n_support, n_query) - 1
    condition = f"with more than {fewest:,} row" + ("" if fewest == 1 else "s")
    if is_ordered and offered.rows.time is not None:
        support = splits.between_times(
            support, sizes, offered.rows.time, isinstance(n_support, float)
        )
        if ((support >= sizes) != short).any():
            short, lack = support >= sizes, "no later row"
            condition = "that have a later row than those adapted on"
    if complain:
        splits.report_skipped(offered.names, short, f"has {lack} for n_support={n_support}")
    if short.any():
        conditions.append(condition)
        left_out.append(left_out_note(short.sum(), len(short), "tasks", f"have {lack}"))
    offered, support = offered.select(~short), support[~short]
    if short.all():
        return Population(offered.rows, support, support, short[:0], (), tuple(left_out), ())

    suspects, notes = _suspect_tasks(offered, training, complain)
    if training and not offered.have_ids and not training.can_check(offered):
        notes += (CANNOT_CHECK,)
    if not offered.have_ids and ((training and training.is_pool) or chance.is_pool(offered.rawest)):
        conditions.append("from the same pool of rows")
    needs_independent_rows = options.quantile or (n_support != 0 and not is_ordered)
    if is_in_turn:  # a table without times has no order, and gets a random one
        needs_independent_rows, support = (
            offered.have_ids and offered.rows.time is None,
            support - 1,
        )
    copies = copies_in(offered.rawest, training) if needs_independent_rows else 0 * support
    notes += _copies_note(copies.sum(), offered.rows.sizes.sum())
    return Population(
        offered.rows, support, copies, suspects, tuple(conditions), tuple(left_out), notes
    )


def _suspect_tasks(
    offered: Offered, training: TrainingRows | None, complain: bool
) -> tuple[np.ndarray, tuple[str, ...]]:
    record = training or TrainingRows()
    seen, is_first = record.suspects(offered), offered.rawest.is_first
    suspects = seen | record.repeats(offered)
    why = "may have been seen in training, or repeat another"
    note = _suspects_note(suspects.sum(), len(suspects), "tasks", why)
    if complain:
        refuse_if_seen(seen[is_first].sum(), is_first.sum(), "tasks", "Use fresh ones.")
        if suspects.any():
            warn(note)
    return suspects, (note,) if suspects.any() else ()


def _suspects_note(count: int, total: int, noun: str, why: str) -> str:
    return f"{count:,} of the {total:,} {noun} {why}. They {_AGAINST}."


def _copies_note(count: int, total: int, fate: str = "count as the worst answers") -> tuple:
    return (_COPIES.format(count, total, fate),) if count else ()


def unknown_labels_note(family: Family, y: np.ndarray) -> tuple[str, ...]:
    count = np.count_nonzero(~family.is_known(y))
    text = f"{count:,} of the {len(y):,} rows have labels that the model lacks."
    return (f"{text} They count as errors.",) if count else ()


def left_out_note(count: int, total: int, noun: str, why: str) -> str:
    return f"Left out: {count:,} of the {total:,} {noun}, which {why}."


def refuse_if_seen(count: int, total: int, noun: str, remedy: str) -> None:
    if count >= _REFUSED * total:
        raise ValueError(
            f"{count} of the {total} {noun} were seen in training, so they cannot certify "
            f"anything. {remedy}"
        )
