"""Which of the offered rows of a table are new to the rows that are stored."""

from collections.abc import Sequence

import numpy as np

from skmeta._certificates.screening import TestRows, copies_in, screen_test_rows
from skmeta._certificates.seen.design import is_asked_again
from skmeta._certificates.seen.own_rows import Matches, find_stored
from skmeta._certificates.seen.rows import Offered
from skmeta._certificates.seen.training_rows import TrainingRows
from skmeta._grouped.store import RowStore


def screen_later_rows(
    offered: Offered,
    keys: np.ndarray,
    stores: Sequence[tuple[RowStore, bool]],
    training: TrainingRows | None,
) -> TestRows:
    """`offered` has these `keys`. Each store comes with whether its rows have times."""
    tasks, times = offered.rows.task_of_row, offered.rows.time
    is_later, is_known = np.ones(len(tasks), dtype=bool), np.zeros(len(keys), dtype=bool)
    stored = [(store.of(keys), is_timed) for store, is_timed in stores]
    for old, is_timed in stored:
        is_known |= old.sizes > 0
        if is_timed and times is not None and old.time is not None:
            last = np.full(len(keys), -np.inf)
            np.maximum.at(last, old.task_of_row, old.time)
            is_later &= times > last[tasks]

    suspects, can_tell, later = np.zeros_like(is_later), True, offered.encoded.take(is_later)
    later_times = None if times is None else times[is_later]
    for old, is_timed in stored:
        if not len(old.y) or not is_later.any():
            continue
        known = Offered(old, []).encoded
        has_copies = not is_timed and bool(copies_in(known, None).any())
        found = find_stored(later, known.examples, old.sizes, has_copies)
        if found.suspects.any() and is_asked_again(later, known, later_times):
            found = Matches(np.zeros_like(found.suspects), can_tell=False)
        if is_timed and times is not None:
            # The times vouch for these rows, unless stored ones have come again under other times.
            # Most of a task's rows would then match, whereas people repeat themselves in a few.
            n_matches = np.bincount(later.task_of_row, found.suspects, minlength=len(keys))
            is_sent_again = 2 * n_matches > later.sizes
            found = Matches(found.suspects & is_sent_again[later.task_of_row], can_tell=True)
        suspects[is_later] |= found.suspects
        can_tell &= found.can_tell
    if training and not is_known.all():  # a training task may come under another id
        suspects[~is_known[tasks]] |= training.suspect_rows(offered.select(~is_known))

    test = screen_test_rows(offered, None, Matches(suspects, can_tell), stored[0][0].sizes)
    if times is None:
        return test
    # Each task is one unit, so copies among its rows add no evidence.
    return test._replace(is_counted=is_later, is_copy=np.zeros_like(is_later), tasks=tasks)
