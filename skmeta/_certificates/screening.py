"""Which tasks and rows may count as evidence, and what a certificate must say about the rest."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from skmeta._certificates.record import Certificate, voided
from skmeta._runtime.hashing import owners
from skmeta._seen import transformed
from skmeta._seen.copies import chance_of_match, count_copies
from skmeta._seen.fingerprints import Rows
from skmeta._seen.memory import Memory, RowMemory, Sightings, among, is_unusual, twin_rate
from skmeta._tasks import splits
from skmeta._tasks.targets import Targets
from skmeta._tasks.validation import Task

_WORTH_SAYING = 0.01  # of the rows
_MANY_TWINS = 0.1
COINCIDENCES = 2
_ALL_SEEN = (
    "the prior, or a transformer in front of it, was fitted on these rows, or on some that "
    "cannot be told from the rest. The model is fine to use. To certify it, adapt on all the "
    "task's old rows together with new ones, or call certify(X, y) on new rows."
)
_COPIES = "equal another row of their task, more often than chance explains, as after oversampling"
_COUNT_AS_ERRORS, COUNT_ONCE = "count as the worst answers", "add no evidence"
_COPIES_REMEDY = "Pass each observation once, and use class_weight to balance classes."


def rows_of(tasks: Sequence[Task], targets: Targets) -> Rows:
    return Rows.of([task.X for task in tasks], [targets.decode(task.y) for task in tasks])


class Survey:
    """All that the `memories` of fitted parts, and the tasks themselves, show about their rows."""

    def __init__(self, rows: Rows, memories: Sequence[Memory]) -> None:
        self.rows = rows
        self.sizes, self.owners = self.rows.sizes, owners(self.rows.sizes)
        self.found = Sightings.none(self.sizes)
        for memory in dict.fromkeys([*memories, *transformed.reported()]):
            self.found |= memory.find(self.rows)
        self.reference = next((m for m in memories if isinstance(m, RowMemory)), None)
        self.own = RowMemory.of(self.rows, self.reference.grid if self.reference else None)
        self.caveats = tuple(dict.fromkeys(m.caveat for m in memories if m.caveat))

    def by_task(self, marks: np.ndarray) -> np.ndarray:
        return np.bincount(self.owners, marks, len(self.sizes)).astype(int)

    def count_copies(self, *pools: RowMemory | None) -> np.ndarray:
        chances = [pool.pool_chance for pool in pools if pool and self.own.n_equal_pairs.any()]
        return count_copies(self.rows, self.own, max(chances, default=0))

    def notes(self, n_rows: int, n_shared: int, n_equal_pairs: int) -> tuple[str, ...]:
        notes = []
        if n_shared >= _WORTH_SAYING * n_rows:
            notes.append(
                f"{n_shared / n_rows:.0%} of the measured rows also occur in training. This "
                "assumes that they are fresh draws from the same pool."
            )
        if n_equal_pairs >= _MANY_TWINS * n_rows:
            notes.append(
                "Many rows equal another row of their task. This assumes that they do so by "
                "chance, and are not copies."
            )
        return (*notes, *self.caveats)


class ScreenedRows(NamedTuple):
    """For one task: the rows that must not count, and why none may, if that is so."""

    seen: np.ndarray
    obstacle: str | None
    notes: tuple[str, ...]
    memory: RowMemory
    n_copies: int

    def merge(self, other: "ScreenedRows") -> "ScreenedRows":
        """The same rows, screened for two models."""
        seen, notes = self.seen | other.seen, tuple(dict.fromkeys(self.notes + other.notes))
        obstacle = _ALL_SEEN if seen.all() else self.obstacle or other.obstacle
        return ScreenedRows(seen, obstacle, notes, self.memory, max(self.n_copies, other.n_copies))


def qualified(certificate: Certificate, rows: ScreenedRows) -> Certificate:
    if rows.obstacle:
        return voided(certificate, rows.obstacle, keep_terms=False)
    return replace(certificate, notes=certificate.notes + rows.notes) if rows.notes else certificate


def screen_rows(
    tasks: Sequence[Task], targets: Targets, memories: Sequence[Memory]
) -> list[ScreenedRows]:
    """For rows that are about to be adapted on."""
    return _screen_rows(Survey(rows_of(tasks, targets), memories), _COUNT_AS_ERRORS)


def _screen_rows(survey: Survey, fate_of_copies: str) -> list[ScreenedRows]:
    # Even if a whole task coincides by chance, giving up its certificate is safe.
    seen = survey.found.seen | survey.found.copies[survey.owners]
    n_seen, n_shared = survey.by_task(seen), survey.by_task(survey.found.shared & ~seen)
    copies, screened = survey.count_copies(survey.reference).tolist(), []
    masks = np.split(seen, np.cumsum(survey.sizes)[:-1])
    for i, (mask, memory) in enumerate(zip(masks, survey.own.by_task(), strict=True)):
        n_new = len(mask) - n_seen[i]
        obstacle = None if n_new else _ALL_SEEN
        n_equal_pairs = 0 if copies[i] else survey.own.n_equal_pairs[i]
        notes = () if obstacle else survey.notes(n_new, n_shared[i], n_equal_pairs)
        notes += copies_note(copies[i], len(mask), fate_of_copies)
        if n_seen[i] and not obstacle:
            notes = (left_out_note(n_seen[i], len(mask), "rows", "were seen in training"), *notes)
        screened.append(ScreenedRows(mask, obstacle, notes, memory, copies[i]))
    return screened


def screen_test_rows(
    task: Task, targets: Targets, memories: Sequence[Memory], adapted_on: Sequence[Memory]
) -> ScreenedRows:
    """`screen_rows`, for a model that has also seen the rows in `adapted_on`."""
    survey = Survey(rows_of([task], targets), memories)
    [screened] = _screen_rows(survey, COUNT_ONCE)
    own = np.zeros(len(task.y), dtype=bool)
    for memory in adapted_on:
        own |= _own_rows(memory, survey)
    complain_of_seen(own.sum(), len(own), "rows", "Use rows that fit did not see.", COINCIDENCES)
    seen = screened.seen | own
    notes = (left_out_note(own.sum(), len(own), "rows", "the model was fitted on"),) * bool(
        own.any()
    )
    obstacle = _ALL_SEEN if seen.all() else screened.obstacle
    return screened._replace(seen=seen, obstacle=obstacle, notes=notes + screened.notes)


def _own_rows(memory: Memory, survey: Survey) -> np.ndarray:
    """Marks the rows that are in the memory of one task, unless chance explains them."""
    offered, known = memory.comparable(survey.rows)
    matched, own = np.isin(offered, known), among(offered, known)
    chance = max(twin_rate(known), twin_rate(offered[~matched]))
    if chance == 0:
        return matched | memory.find(survey.rows).seen
    # Twins on both sides also come from oversampling before a split, so they are no excuse.
    pool_chance = survey.reference.pool_chance if survey.reference else 0
    natural = chance_of_match(survey.rows, survey.own, pool_chance, len(known))
    if is_unusual(matched.sum(), len(matched), natural):
        return matched
    return own & (own.sum() == len(known) or is_unusual(matched.sum(), len(matched), chance))


class Population(NamedTuple):
    """The tasks that count, the rows of each to adapt on, and whom they stand for."""

    tasks: list[Task]
    n_support: np.ndarray
    n_copies: np.ndarray
    conditions: tuple[str, ...]
    left_out: tuple[str, ...]
    notes: tuple[str, ...]


def screen_tasks(
    tasks: dict[Any, Task],
    targets: Targets,
    memories: Sequence[Memory],
    n_support: float | None,
    n_query: int,
    *,
    complain: bool,
    independent_rows: bool = True,
) -> Population:
    """Leave out tasks that were seen, that repeat one another, or that have too few rows.

    `n_support=None` is all of a task's rows. Unless it may `complain`, it can leave none.
    """
    names, everything = list(tasks), list(tasks.values())
    survey = Survey(rows_of(everything, targets), memories)
    seen, sizes = survey.by_task(survey.found.seen) > 0, survey.sizes
    repeats = ~seen & ~originals(survey)
    copies = survey.count_copies(survey.reference, survey.own) * independent_rows
    support = sizes if n_support is None else splits.support_sizes(sizes, n_support)
    short = support + n_query > sizes
    reasons = {
        "were seen in training, or look so": seen,
        "repeat another of the tasks": repeats,
        "have too few rows": short & ~(seen | repeats),
    }
    kept = ~np.any(list(reasons.values()), axis=0)
    if complain:
        complain_of_seen(seen.sum(), len(seen), "tasks", "Use tasks that fit did not get.", 0)
        splits.report_skipped(names, short, f"has too few rows for n_support={n_support}")
        splits.report_skipped(names, repeats, "repeats another task")

    left_out = [
        left_out_note(m.sum(), len(m), "tasks", why) for why, m in reasons.items() if m.any()
    ]
    conditions: list[str] = []
    notes: list[str] = []
    if short.any():
        fewest = splits.fewest_rows(n_support, n_query) - 1
        conditions.append(f"with more than {fewest:,} row" + "s" * (fewest != 1))
    if kept.any():
        n_rows, n_shared = sizes[kept].sum(), survey.by_task(survey.found.shared)[kept].sum()
        n_common = survey.own.n_rows_in_common(kept)
        if max(n_shared, n_common) >= _WORTH_SAYING * n_rows:
            conditions.append("from the same pool of rows")
        # A pool explains equal rows within a task too.
        n_equal_pairs = survey.own.n_equal_pairs[kept & (copies == 0)].sum()
        n_equal_pairs *= independent_rows and n_common < _MANY_TWINS * n_rows
        notes += survey.notes(n_rows, n_shared, n_equal_pairs)
        notes += copies_note(copies[kept].sum(), n_rows, _COUNT_AS_ERRORS)
    chosen = [everything[i] for i in np.flatnonzero(kept)]
    return Population(
        chosen, support[kept], copies[kept], *map(tuple, (conditions, left_out, notes))
    )


def originals(survey: Survey) -> np.ndarray:
    index, reference = survey.own.index, survey.reference
    if reference is not None:
        # Tasks too short to stand out one by one can still coincide too often.
        n_tasks = len(index.hashes)
        chance = 1 - (1 - reference.chance_of_copy) ** max(1, n_tasks / len(reference.sizes))
        if is_unusual((~index.is_first_copy).sum(), n_tasks, chance):
            return index.originals & index.is_first_copy
    return index.originals


def copies_note(count: int, total: int, fate: str) -> tuple[str, ...]:
    text = f"{count:,} of the {total:,} rows {_COPIES}. Such copies {fate}. {_COPIES_REMEDY}"
    return (text,) if count else ()


def with_copies(risks: Any, n_copies: Any, n_measured: Any, most: Any = 1) -> Any:
    """Mean costs, had all of each task's copies been measured, and each cost the `most` it can.

    A higher risk keeps every bound true if the rows were independent after all.
    """
    return np.minimum(risks + n_copies / n_measured, np.maximum(risks, most))


def left_out_note(count: int, total: int, noun: str, why: str) -> str:
    return f"Left out: {count:,} of the {total:,} {noun}, which {why}."


def complain_of_seen(count: int, total: int, noun: str, remedy: str, tolerated: int) -> None:
    message = f"{count} of the {total} {noun} were seen in training"
    if count > total / 2:
        raise ValueError(f"{message}, so they cannot certify anything. {remedy}")
    if count > tolerated:
        warnings.warn(f"{message}, and are left out. {remedy}", stacklevel=4)
