"""Which tasks and rows a certificate measures, and what it must say about them.

To *screen* is to leave out what is too short or too early to measure, and to mark the suspects.
It comes before measuring. `screen_tasks` gives the `Population` for a certificate across tasks,
and `screen_test_rows` gives the `TestRows` for a certificate of one fixed predictor.

Sizes, ids and times alone decide what is measured. What is in the rows can only make a suspect,
which is measured too, and counts against the model and never for it. See `seen.suspects`.
"""

from typing import NamedTuple, Self

import numpy as np

from skmeta._certificates.options import CertifyOptions
from skmeta._certificates.seen.rows import CheckedTasks
from skmeta._certificates.seen.suspects import (
    COUNT_AGAINST,
    Suspects,
    copies_note,
    refuse_if_mostly_seen,
    suspects_note,
)
from skmeta._certificates.seen.training_rows import TrainingRows
from skmeta._data import splits
from skmeta._data.rows import Rows
from skmeta._families.base import Family
from skmeta._runtime.warn import warn

# By default, a hold-out certificate adapts on half of each task's rows and scores the other half.
_HOLDOUT_SUPPORT = 0.5


class Population(NamedTuple):
    """The tasks that are measured, and which tasks they stand for. Arrays are (n_tasks,)."""

    rows: Rows
    n_support: np.ndarray  # how many rows to adapt on
    n_copies: np.ndarray  # how many rows are copies of the task's other rows
    is_suspect: np.ndarray  # whether the task may have been seen, or repeats another
    conditions: tuple[str, ...]  # each completes the words "among tasks ..."
    left_out: tuple[str, ...]  # notes that count the tasks that are not measured
    notes: tuple[str, ...]  # all other notes


def screen_tasks(
    tasks: CheckedTasks, training: TrainingRows | None, options: CertifyOptions, *, complain: bool
) -> Population:
    """Leave out the tasks that have too few rows, and find the suspects among the others.

    With `complain`, it warns of both, and raises if no task is left or most were seen. Without it,
    the population may be empty.
    """
    cut = _cut_tasks(tasks.rows, options)
    if complain:
        splits.report_skipped(
            tasks.names, cut.is_short, f"has {cut.lack} for n_support={cut.asked_support}"
        )
    left_out = left_out_note(cut.is_short, noun="tasks", why=f"have {cut.lack}")
    tasks = tasks.select(~cut.is_short)
    n_support = cut.n_support[~cut.is_short]
    n_copies = np.zeros_like(n_support)
    if cut.is_short.all():
        is_suspect = np.zeros(0, dtype=bool)
        return Population(
            tasks.rows, n_support, n_copies, is_suspect, conditions=(), left_out=left_out, notes=()
        )

    suspects = Suspects(tasks, training)
    is_suspect = suspects.seen_tasks | suspects.repeated_tasks
    suspect_notes = suspects_note(
        is_suspect, noun="tasks", why="may have been seen in training, or repeat another task"
    )
    if complain:
        is_seen = suspects.seen_tasks[tasks.raw_or_encoded.is_first_task]
        refuse_if_mostly_seen(is_seen, noun="tasks", remedy="Pass tasks that fit did not get.")
        _warn_of(suspect_notes)
    if _assumes_independent_rows(tasks, options):
        n_copies = suspects.n_copies

    conditions = [cut.condition] if cut.is_short.any() else []
    if suspects.are_from_a_pool:  # all tasks were sampled from one finite set of rows
        conditions.append("from the same pool of rows")
    copy_notes = copies_note(n_copies.sum(), len(tasks.rows.y))
    return Population(
        rows=tasks.rows,
        n_support=n_support,
        n_copies=n_copies,
        is_suspect=is_suspect,
        conditions=tuple(conditions),
        left_out=left_out,
        notes=suspect_notes + suspects.unchecked_notes + copy_notes,
    )


class _Cut(NamedTuple):
    """Where each task is cut into rows to adapt on and rows to score, and which tasks cannot be."""

    asked_support: float | None  # a count or a share of a task's rows, or None for all of them
    n_support: np.ndarray  # (n_tasks,)
    is_short: np.ndarray  # (n_tasks,)
    lack: str  # what a short task has, such as "too few rows"
    condition: str  # describes the other tasks, as in `Population.conditions`


def _cut_tasks(rows: Rows, options: CertifyOptions) -> _Cut:
    """Decide from sizes and times how many rows each task adapts on."""
    sizes = rows.sizes
    asked = options.n_support
    min_query = 0  # a PAC-Bayes bound is taken on the rows that were adapted on
    if options.method == "holdout" and options.split != "prequential":
        asked = _HOLDOUT_SUPPORT if asked is None else asked
        min_query = 1
    n_support = sizes if asked is None else splits.support_sizes(sizes, asked)
    is_short = n_support + min_query > sizes
    lack = "too few rows"
    longest_short = splits.fewest_rows(asked, min_query) - 1
    condition = f"with more than {longest_short:,} {'row' if longest_short == 1 else 'rows'}"

    if options.split == "prequential":
        n_support = sizes - 1  # the most that any row is predicted from
    elif options.split == "ordered" and rows.time is not None:
        # Rows of one time must stay on one side, so the cut moves to where the time changes.
        n_support = splits.between_times(
            n_support, sizes, rows.time, may_shrink=isinstance(asked, float)
        )
        has_no_later_row = n_support >= sizes
        if (has_no_later_row != is_short).any():
            is_short = has_no_later_row
            lack = "no later row"
            condition = "that have a later row than those adapted on"
    return _Cut(asked, n_support, is_short, lack=lack, condition=condition)


def is_shuffled(tasks: CheckedTasks, options: CertifyOptions) -> bool:
    """Tell whether rows are predicted in turn in a random order, as a table has no times."""
    return options.split == "prequential" and tasks.have_ids and tasks.rows.time is None


def _assumes_independent_rows(tasks: CheckedTasks, options: CertifyOptions) -> bool:
    """Tell whether copies among a task's rows could make the certificate too low.

    They can if rows are split at random, which can put a row in the support and its copy in the
    query. They also can if a task gets a limit of its own, which counts each row as evidence.
    """
    if options.split == "prequential":
        return is_shuffled(tasks, options)
    is_split_at_random = options.split == "random" and options.n_support != 0
    return is_split_at_random or options.quantile is not None


class TestRows(NamedTuple):
    """The rows on which a fixed predictor is tested. Unless noted, arrays are (n_rows,)."""

    y: np.ndarray  # the encoded targets
    is_counted: np.ndarray  # False if its time is too early for the row to be measured
    is_suspect: np.ndarray  # whether training or adapting may have had the row
    is_copy: np.ndarray  # whether it is a copy of an earlier test row
    n_support: np.ndarray  # (n_tasks,), how many rows the model was adapted on
    notes: tuple[str, ...] = ()
    obstacle: str | None = None  # why no certificate can come from these rows
    tasks: np.ndarray | None = None  # each row's task, if the tasks are the independent units
    period: str | None = None  # the times that the counted rows span, in words

    def take(self, rows: np.ndarray) -> Self:
        """Return these `rows`, which are indices or a mask."""
        return self._replace(
            y=self.y[rows],
            is_counted=self.is_counted[rows],
            is_suspect=self.is_suspect[rows],
            is_copy=self.is_copy[rows],
            tasks=None if self.tasks is None else self.tasks[rows],
        )

    def merge(self, other: "TestRows") -> Self:
        """Combine two screenings of the same rows, for a predictor that uses two models."""
        return self._replace(
            is_counted=self.is_counted & other.is_counted,
            is_suspect=self.is_suspect | other.is_suspect,
            notes=tuple(dict.fromkeys(self.notes + other.notes)),
            obstacle=self.obstacle or other.obstacle,
        )

    def reported(self) -> Self:
        """Warn of rows that are left out or suspect, and return the rows with notes that say so.

        It raises if no row is counted, or if most of the counted rows were seen.
        """
        n_rows = len(self.y)
        if not self.is_counted.any():
            raise ValueError(
                f"None of the {n_rows:,} rows is later than the last row that the model has of its "
                "task, so these rows cannot certify anything. Call certify on new rows before you "
                "pass them to partial_fit."
            )
        is_seen = self.is_suspect[self.is_counted]
        refuse_if_mostly_seen(
            is_seen, noun="rows", remedy="Pass rows that the model has not been given."
        )
        left_out = left_out_note(
            ~self.is_counted,
            noun="rows",
            why="are no later than the last row that the model has of their task",
        )
        suspect_notes = suspects_note(is_seen, noun="rows", why="may have been seen in training")
        _warn_of(left_out + suspect_notes)
        copy_notes = copies_note(int(self.is_copy.sum()), n_rows, consequence=COUNT_AGAINST)
        return self._replace(notes=left_out + suspect_notes + self.notes + copy_notes)


def screen_test_rows(suspects: Suspects, *, n_support: np.ndarray) -> TestRows:
    """Count every row of `suspects.tasks`, for a model that adapted on `n_support` rows of each."""
    y = suspects.tasks.rows.y
    return TestRows(
        y=y,
        is_counted=np.ones(len(y), dtype=bool),
        is_suspect=suspects.seen_rows,
        is_copy=suspects.copied_rows,
        n_support=n_support,
        notes=suspects.notes_for_one_task,
        obstacle=suspects.tasks.obstacle,
    )


def left_out_note(is_left_out: np.ndarray, *, noun: str, why: str) -> tuple[str, ...]:
    """Return a note that counts the tasks or rows that are left out, or no note if none is."""
    if not is_left_out.any():
        return ()
    return (f"Left out: {is_left_out.sum():,} of the {len(is_left_out):,} {noun}, which {why}.",)


def unknown_labels_note(family: Family, y: np.ndarray) -> tuple[str, ...]:
    """Return a note that counts the labels that the model lacks, or no note if it has them all."""
    n_unknown = np.count_nonzero(~family.targets.is_known(y))
    if not n_unknown:
        return ()
    return (
        f"{n_unknown:,} of the {len(y):,} rows have labels that the model lacks. "
        "They count as errors.",
    )


def _warn_of(notes: tuple[str, ...]) -> None:
    if notes:
        warn(" ".join(notes))
