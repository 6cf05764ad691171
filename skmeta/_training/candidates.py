"""Which learners are worth training, by the parameters and then by the data's shape."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from skmeta._data.rows import Rows
from skmeta._families.base import Family
from skmeta._learners.all_layers.plain_prior import PlainTrainer
from skmeta._learners.all_layers.trainer import AllLayersTrainer
from skmeta._learners.last_layer.blind_head import BlindTrainer
from skmeta._learners.last_layer.few_shot import FewShotTrainer
from skmeta._learners.last_layer.trainer import LastLayerTrainer
from skmeta._learners.trainer import Trainer
from skmeta._training.selection import ENOUGH_TASKS

Trainers = Sequence[Callable[..., Trainer]]

_SMALL_TASK, _LARGE_TASK = 64, 1000  # rows
_MOST_TASKS, _MOST_ROWS, _MOST_CLASSES = 16, 500, 200
_ALIKE = 0.5  # the cosine between two tasks' centres of one class


def trainers_for(family: Family, layers: str, plain_prior: bool = False) -> Trainers:
    """Those to try, quickest first. A later one must do clearly better to win."""
    blind = BlindTrainer if family.are_shared else FewShotTrainer
    last: Trainers = [
        partial(blind if recipe.is_blind else LastLayerTrainer, recipe=recipe)
        for recipe in family.head_recipes
    ]
    if plain_prior:
        return [PlainTrainer]
    if layers == "last" or not family.are_shared:
        return last
    return [AllLayersTrainer] if layers == "all" else [*last, AllLayersTrainer]


def shortlist(trainers: Trainers, rows: Rows, n_validation: int, sees_row: bool) -> Trainers:
    """Those that can win. `sees_row` says that the last layer gets the row itself."""

    def without(*kinds: Any) -> Trainers:
        return [each for each in trainers if getattr(each, "func", each) not in kinds] or trainers

    if without(BlindTrainer) != list(trainers):
        by_name, at_best = _likeness_of_classes(rows)
        if at_best > _ALIKE and by_name < at_best / 4:  # each task names the classes anew
            return without(LastLayerTrainer, AllLayersTrainer)
        if by_name > max(_ALIKE / 2, 0.75 * at_best):
            trainers = without(BlindTrainer)
    usual = np.median(rows.sizes)
    if n_validation < ENOUGH_TASKS and usual >= _LARGE_TASK:
        return without(LastLayerTrainer, BlindTrainer)
    if n_validation >= ENOUGH_TASKS and usual <= _SMALL_TASK and sees_row:
        return without(AllLayersTrainer)
    return trainers


def _likeness_of_classes(rows: Rows) -> tuple[float, float]:
    """Between neighbouring tasks' class centres: for equal labels, and for the best matching."""
    some = rows.select(np.argsort(-rows.sizes, kind="stable")[:_MOST_TASKS]).first(_MOST_ROWS)
    X = some.X.reshape(len(some.y), -1)
    spreads = X.std(0)
    X = X / (spreads + np.median(spreads) + 1e-12)  # a column that hardly varies is mostly noise
    centres = []
    for part, y in zip(some.by_task(X), some.by_task(some.y), strict=True):
        labels, counts = np.unique(y, return_counts=True)
        labels = labels[np.argsort(-counts, kind="stable")[:_MOST_CLASSES]]
        sums = (labels[:, None] == y) @ (part - part.mean(0))
        centres.append((labels, sums / (np.linalg.norm(sums, axis=1, keepdims=True) + 1e-12)))
    by_name, at_best = [], []
    for (ours, a), (theirs, b) in pairwise(centres):
        cosines = a @ b.T
        by_name += cosines[ours[:, None] == theirs].tolist()
        at_best += cosines[linear_sum_assignment(cosines, maximize=True)].tolist()
    return float(np.mean(by_name or [0])), float(np.mean(at_best or [0]))
