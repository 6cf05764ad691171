"""What the certificates of the whole procedure share: they run the base learner on many tasks."""

from dataclasses import replace
from typing import Literal

import numpy as np

from skmeta._certificates.claim import Claim
from skmeta._certificates.record import Certificate
from skmeta._certificates.screening import Population
from skmeta._data.validation import Task, sizes_of
from skmeta._learners.base import BaseLearner
from skmeta._runtime.seeds import Stream, derive

Episode = tuple[Task, np.ndarray, np.ndarray]  # a task, its support rows and its query rows

_ONE_TASK = (
    "one task says nothing about other tasks. Use the adapted model's own certificate, "
    "or give more tasks."
)


def blank_for(
    claim: Claim, kind: Literal["bound", "holdout"], formula: str, population: Population
) -> Certificate:
    if not population.tasks:
        return replace(claim.blank(kind, formula, np.zeros(1)), n_tasks=0)
    labels = np.concatenate([task.y for task in population.tasks])
    return replace(
        claim.blank(kind, formula, population.n_support),
        conditions=population.conditions,
        suspects=tuple(np.flatnonzero(population.is_suspect).tolist()),
        notes=population.left_out + population.notes + claim.targets.notes(labels),
    )


def too_few(population: Population, obstacle: str | None) -> str | None:
    if len(population.tasks) > 1 and population.is_suspect.all():
        return obstacle or "every task may have been seen in training. Use fresh ones."
    if len(population.tasks) > 1:
        return None
    if not population.left_out:
        return _ONE_TASK
    return obstacle or " ".join(["too few tasks are left.", *population.left_out])


def over_rows(
    population: Population, scores: np.ndarray, totals: np.ndarray | float = 1.0
) -> float | None:
    """The loss with every row weighing the same, from (tasks, groups). None if sizes are equal."""
    sizes = sizes_of(population.tasks)
    if not np.ptp(sizes):
        return None
    return float(np.mean(sizes @ scores / (sizes @ np.broadcast_to(totals, scores.shape))))


def row_picker(learner: BaseLearner) -> np.random.Generator:
    return np.random.default_rng(derive(learner.settings.seed, Stream.CERTIFYING_ROWS))


def random_split(task: Task, n_support: int, rng: np.random.Generator) -> Episode:
    # Support rows stay in the user's order, as they would be when passed to `adapt`.
    order = rng.permutation(len(task.y))
    return task, np.sort(order[:n_support]), order[n_support:]
