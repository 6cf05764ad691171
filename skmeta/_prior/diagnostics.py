"""Warnings about a fit: targets that the family doubts, and a prior that is of no use.

They only advise. No prediction or certificate depends on them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from skmeta._data.forms import RawTask, rows_in_table
from skmeta._data.rows import Rows
from skmeta._families.base import Family
from skmeta._learners.validation import targets_of
from skmeta._runtime.warn import warn
from skmeta._runtime.workers import Runtime
from skmeta._training.fitting import MetaFit

_MOST_ROWS_NAMED = 4  # in one warning
# The comparison with a constant uses so many tasks and rows a task, which keeps it quick.
_MOST_TASKS = 64
_MOST_ROWS = 200
_FEWEST_ROWS = 20  # in all tasks together. With fewer, chance would decide the comparison
_NO_BETTER = 0.99  # as a fraction of the constant's loss


def row_namer(tasks: dict[Any, RawTask], rows: Rows) -> Callable[[int], str]:
    """A function from an index into `rows`, which hold these tasks, to the user's name for it."""

    def name_row(index: int) -> str:
        task_index = rows.task_of_row[index]
        task_name, task = list(tasks.items())[task_index]
        row = index - rows.starts[task_index]
        if hasattr(task, "rows"):  # a pair that remembers its rows' numbers in a long table
            return f"row {rows_in_table(task)[row]} of the table"
        return f"row {row}" if task_name is None else f"row {row} of task {task_name!r}"

    return name_row


def warn_of_targets(
    family: Family, rows: Rows, name_row: Callable[[int], str], among: np.ndarray | bool = True
) -> None:
    """Name the rows, `among` those marked, whose targets adapting will not take as they are."""
    if not len(rows.y):
        return
    # A `treatment` ends the sentence, such as "is negative, ... so it is learned as 0".
    for is_doubted, treatment in family.doubts(rows):
        doubted = np.flatnonzero(is_doubted & among)
        if not len(doubted):
            continue
        message = f"The target {rows.y[doubted[0]]:g} in {name_row(doubted[0])} {treatment}."
        if len(doubted) > 1:
            others = ", ".join(map(name_row, doubted[1:_MOST_ROWS_NAMED]))
            if len(doubted) > _MOST_ROWS_NAMED:
                others += f" and {len(doubted) - _MOST_ROWS_NAMED:,} more"
            message += f" The same goes for {others}."
        warn(
            f"{message} Rows count from 0. If a target is a mistake, correct it. Certificates "
            "still use every target exactly as you gave it."
        )


def warn_if_useless(fit: MetaFit, training: Rows, runtime: Runtime) -> None:
    """Warn if adapting does no better on the validation tasks than the best constant answer."""
    # The learner as it was before the validation tasks joined training, and those tasks.
    learner, rows = fit.rehearsal
    family = learner.family
    tasks = np.flatnonzero(rows.sizes > 1)[:_MOST_TASKS]
    halves = np.minimum(rows.sizes[tasks], _MOST_ROWS) // 2
    # Where every task has classes of its own, no one answer means the same in all tasks.
    if not family.targets.are_shared or halves.sum() < _FEWEST_ROWS:
        return
    support, query = rows.episodes(tasks, halves, np.random.default_rng(0))
    query = query.first(halves)  # as many query rows as support rows
    # A family of numbers adds an output for the uncertainty, which the loss does not take.
    outputs = learner.query_outputs(support, query, runtime)[:, : family.n_outputs]

    # With exposures, the constant is fitted per unit of exposure, and then scaled to each row's.
    training_y, training_weights = targets_of(training, family, are_offset=False)
    constant = family.best_constant(training_y.flatten(), training_weights.flatten())
    offsets = None if query.offset is None else query.offset[None]
    constant_outputs = family.offset(constant[:, None].expand_as(outputs), offsets)

    y, weights = targets_of(query, family)
    model_loss = (family.losses(outputs, y) * weights).sum()
    constant_loss = (family.losses(constant_outputs, y) * weights).sum()
    if constant_loss > 0 and not model_loss < _NO_BETTER * constant_loss:  # NaN warns too
        warn(
            "The model is hardly better than a constant answer: on some of the training tasks, its "
            f"loss is {model_loss / constant_loss:.0%} of a constant answer's loss. Perhaps the "
            "columns say little about the target. If a column's typical value differs much between "
            "tasks, subtract each task's mean from that column. Also check the settings "
            "standardize, max_iter and learning_rate."
        )
