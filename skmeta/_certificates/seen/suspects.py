"""One question, "may this have been seen?", and what follows from the answer.

Every certificate asks it by making a `Suspects` of the tasks that it is about to measure. A suspect
is never left out, since it may only look like a seen one, as hard tasks often do. It counts against
the model and never for it: in a betting limit it can raise the limit but not lower it, and every
other limit takes it at the largest loss. `Evidence` carries the marks to the limits.

The functions at the end turn the same marks into what the user is told.
"""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import numpy as np

from skmeta._certificates.seen import chance, copies
from skmeta._certificates.seen.own_rows import Matches
from skmeta._certificates.seen.rows import CheckedTasks
from skmeta._certificates.seen.training_rows import InTraining, TrainingRows

# A call is refused if this share of what it passes was seen, as that is surely a mistake.
_REFUSED_SHARE = 2 / 3
_NO_TRAINING_ROWS = TrainingRows()

_CANNOT_CHECK_TRAINING = (
    "The prior cannot check whether it was trained on these rows. The certificate assumes that it "
    "was not."
)
_CANNOT_CHECK_ADAPTING = (
    "The model cannot check which rows it was adapted on. The certificate assumes that the "
    "measured rows were not among them."
)
_TRAINED_ON_A_POOL = (
    "The training tasks were cut from one pool of rows. If the measured rows are from that pool "
    "too, the certificate covers only that pool, and not rows from outside it."
)
_THE_TASK_WAS_SEEN = (
    "the prior seems to have been trained on this task. The model is fine to use. To certify it, "
    "call certify(X_new, y_new) on new rows."
)
_EVERY_TASK_WAS_SEEN = (
    "every task may have been seen in training. Call certify on tasks that fit did not get."
)
COUNT_AGAINST = "count against the model, and never for it"


@dataclass(frozen=True, eq=False)
class Suspects:
    """Which of some tasks and rows may have been seen, and what could not be checked.

    Each mark is computed when it is first read, so a certificate pays only for those that it uses.

    Attributes
    ----------
    tasks : CheckedTasks
        The tasks in question. None of them is empty.
    training : TrainingRows or None
        The prior's record of its training rows. None if there is no need to look for them.
    adapted_on : Matches or None
        For test rows, their matches with the rows that the model was adapted on.
    each_alone : bool
        Whether each task is judged as if it were the only one. That is for tasks that get a
        certificate each, which must not depend on what else was in the call. Tasks that share one
        certificate are judged together, because among many fresh tasks a few always look seen.
    """

    tasks: CheckedTasks
    training: TrainingRows | None
    _: KW_ONLY
    adapted_on: Matches | None = None
    each_alone: bool = False

    @property
    def _record(self) -> TrainingRows:
        return self.training or _NO_TRAINING_ROWS

    @cached_property
    def _in_training(self) -> InTraining:
        return self._record.find(self.tasks, each_alone=self.each_alone)

    # Seen by the prior or by the model.

    @property
    def seen_tasks(self) -> np.ndarray:
        """Marks the tasks that the prior may have been trained on, in the shape (n_tasks,)."""
        return self._in_training.tasks

    @cached_property
    def seen_rows(self) -> np.ndarray:
        """Marks the rows that training or adapting may have had, in the shape (n_rows,)."""
        if self.adapted_on is None:
            return self._in_training.rows
        return self._in_training.rows | self.adapted_on.is_suspect

    # Seen earlier in the same call.

    @cached_property
    def repeated_tasks(self) -> np.ndarray:
        """Marks the tasks that repeat an earlier one, in the shape (n_tasks,)."""
        return self._record.find_repeats(self.tasks)

    @cached_property
    def n_copies(self) -> np.ndarray:
        """How many rows of each task are copies of its other rows, in the shape (n_tasks,)."""
        rows = self.tasks.raw_or_encoded
        pair_chance: np.ndarray | float = self._record.pair_chance
        pairs_by_design = self._record.pairs_by_design
        if not self.each_alone:
            # Like the training tasks, the other tasks of the call show how rows repeat by nature.
            pair_chance = np.maximum(pair_chance, chance.chances_from_other_tasks(rows))
            pairs_by_design = max(pairs_by_design, copies.count_pairs_by_design(rows))
        return copies.count_copies(rows, pair_chance=pair_chance, pairs_by_design=pairs_by_design)

    @cached_property
    def copied_rows(self) -> np.ndarray:
        """Marks the rows that `n_copies` counts, in the shape (n_rows,)."""
        return copies.mark_copies(self.tasks.raw_or_encoded, has_copies=self.n_copies > 0)

    # What the marks cannot show. Tasks with ids need no note about training, since their ids
    # already show that they are not training tasks.

    @property
    def unchecked_notes(self) -> tuple[str, ...]:
        """The assumptions that a certificate must print, since no check could test them."""
        notes = []
        if self.adapted_on is not None and not self.adapted_on.can_tell:
            notes.append(_CANNOT_CHECK_ADAPTING)
        if self.training and not self.tasks.have_ids and not self.training.can_check(self.tasks):
            notes.append(_CANNOT_CHECK_TRAINING)
        return tuple(notes)

    @property
    def notes_for_one_task(self) -> tuple[str, ...]:
        """The `unchecked_notes`, and a note if the task may be from the training tasks' pool."""
        if self._record.is_pool and not self.tasks.have_ids:
            return (*self.unchecked_notes, _TRAINED_ON_A_POOL)
        return self.unchecked_notes

    @property
    def are_from_a_pool(self) -> bool:
        """Whether these tasks, or the training tasks, were cut from one pool of rows.

        A pool is a finite set of rows that all tasks sample from, such as one data set's images.
        A shared row then makes no suspect, as the tasks are independent draws given the pool. The
        certificate is true, but only of that pool, and has to say so.
        """
        if self.tasks.have_ids:
            return False
        return self._record.is_pool or chance.is_pool(self.tasks)


def refuse_if_mostly_seen(is_seen: np.ndarray, *, noun: str, remedy: str) -> None:
    """Raise a ValueError if most of the tasks or rows that the user passed were seen."""
    n_seen = int(is_seen.sum())
    if n_seen >= _REFUSED_SHARE * len(is_seen):
        raise ValueError(
            f"{n_seen} of the {len(is_seen)} {noun} were seen in training, so they cannot certify "
            f"anything. {remedy}"
        )


def why_vacuous(*, n_suspects: int, n_tasks: int) -> str | None:
    """Return why a certificate is vacuous if all of its tasks are suspects, and otherwise None."""
    if n_suspects < n_tasks:
        return None
    return _THE_TASK_WAS_SEEN if n_tasks == 1 else _EVERY_TASK_WAS_SEEN


def suspects_note(is_suspect: np.ndarray, *, noun: str, why: str) -> tuple[str, ...]:
    """Return a note that counts the suspects, or no note if there are none."""
    n_suspects = int(is_suspect.sum())
    if not n_suspects:
        return ()
    return (f"{n_suspects:,} of the {len(is_suspect):,} {noun} {why}. They {COUNT_AGAINST}.",)


def copies_note(
    n_copies: int, n_rows: int, *, consequence: str = "count at the largest loss"
) -> tuple[str, ...]:
    """Return a note that counts the copied rows, or no note if there are none."""
    if not n_copies:
        return ()
    return (
        f"{n_copies:,} of the {n_rows:,} rows equal another row of their task, more often than "
        f"chance explains, as after oversampling. Such copies {consequence}. If you oversampled, "
        "pass each observation once, and use class_weight. If these rows are real, the certificate "
        "is true, but higher than it need be.",
    )
