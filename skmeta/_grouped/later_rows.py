"""Which of the offered rows of known tasks are new."""

from collections.abc import Sequence

import numpy as np

from skmeta._certificates import screening
from skmeta._certificates.unseen_rows import TestRows
from skmeta._runtime.hashing import mix, owners
from skmeta._seen.copies import count_copies
from skmeta._seen.fingerprints import Rows, examples_of, hash_labels
from skmeta._seen.memory import Memory, RowMemory, is_unusual, twin_rate
from skmeta._tasks.targets import Targets
from skmeta._tasks.validation import Pooled

_REMEDY = "Use rows that neither fit nor partial_fit got. If rows recur, order_by tells them apart."
_CANNOT_TELL = (
    "Most rows recur within their task, so old rows cannot be told from new ones. This assumes "
    "that neither fit nor partial_fit got these."
)


def screen_later_rows(
    offered: tuple[Pooled, np.ndarray],
    history: tuple[Pooled, np.ndarray],
    targets: Targets,
    memories: Sequence[Memory],
    tuned_on: Sequence[Memory],
) -> TestRows:
    """`offered` and `history` are the same tasks, each with its rows' times."""
    (tasks, times), (old, old_times) = offered, history
    survey = screening.Survey(_rows(tasks, targets), memories)
    grid, notes = survey.own.grid, survey.caveats
    known = np.zeros(0, dtype=np.uint64)
    identities = _identities(grid.fingerprints(survey.rows), tasks, times)
    seen, chance = np.zeros(len(times), dtype=bool), 0.0
    if len(old.y):
        rows = _rows(old, targets)
        memory = RowMemory.of(rows, grid)
        known = _identities(grid.fingerprints(rows), old, old_times)
        recognised = grid.fingerprints(survey.rows, memory.index.features)
        seen = np.isin(_identities(recognised, tasks, times), known)
        pool_chance = survey.reference.pool_chance if survey.reference else 0
        chance = 0 if count_copies(rows, memory, pool_chance).any() else twin_rate(known)
    is_chance = not is_unusual(seen.sum(), len(seen), min(1.5 * chance, (1 + chance) / 2))
    if is_chance and chance > 0.5 and len(np.setdiff1d(known, identities)):
        seen, notes = np.zeros_like(seen), (_CANNOT_TELL, *notes)
    elif not is_chance:
        screening.complain_of_seen(seen.sum(), len(seen), "rows", _REMEDY, screening.COINCIDENCES)
    # Rows can also be known under another id: to the prior, or among the offered ones.
    seen |= survey.found.seen | ~screening.originals(survey)[survey.owners]
    for memory_of_wrapper in tuned_on:
        seen |= memory_of_wrapper.find(survey.rows).shared
    if seen.any():
        notes = (
            screening.left_out_note(seen.sum(), len(seen), "rows", "may have been seen"),
            *notes,
        )
    n_copies = min(
        survey.count_copies(survey.reference).sum(), len(seen) - len(np.unique(identities))
    )
    notes += screening.copies_note(n_copies, len(seen), screening.COUNT_ONCE)
    obstacle = f"all of these rows were seen before. {_REMEDY}" if seen.all() else None
    screened = screening.ScreenedRows(seen, obstacle, notes, survey.own, int(n_copies))
    return TestRows(tasks.y, identities, screened, old.sizes)


def _rows(tasks: Pooled, targets: Targets) -> Rows:
    X = tasks.X.reshape(len(tasks.X), -1)
    return Rows(X, hash_labels(targets.decode(tasks.y)), tasks.sizes[tasks.sizes > 0])


def _identities(fingerprints: np.ndarray, tasks: Pooled, times: np.ndarray) -> np.ndarray:
    stamps = mix(mix(owners(tasks.sizes).astype(np.uint64)) + (times + 0.0).view(np.uint64))
    return mix(examples_of(fingerprints) + stamps)
