"""What the certificates of the whole procedure share: they run the base learner on many tasks."""

from dataclasses import replace
from typing import Literal

import numpy as np

from skmeta._certificates.claim import Claim
from skmeta._certificates.record import Certificate
from skmeta._certificates.screening import Population
from skmeta._learners.base import BaseLearner
from skmeta._runtime.seeds import Stream, derive
from skmeta._tasks.validation import Task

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
        notes=population.left_out + population.notes + claim.targets.notes(labels),
    )


def too_few(population: Population, obstacle: str | None) -> str | None:
    if len(population.tasks) > 1:
        return None
    if not population.left_out:
        return _ONE_TASK
    return obstacle or " ".join(["too few tasks are left. Use fresh ones.", *population.left_out])


def row_picker(learner: BaseLearner) -> np.random.Generator:
    return np.random.default_rng(derive(learner.settings.seed, Stream.CERTIFYING_ROWS))


def random_split(task: Task, n_support: int, rng: np.random.Generator) -> Episode:
    # Support rows stay in the user's order, as they would be when passed to `adapt`.
    order = rng.permutation(len(task.y))
    return task, np.sort(order[:n_support]), order[n_support:]
