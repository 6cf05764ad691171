"""Which trainers `fit_prior` runs. Every such rule is in this file.

An estimator calls `trainers_for`, which goes by its parameters. `fit_prior` then calls
`shortlist`, which goes by the data's shape and mostly leaves one trainer. If several are left,
each one trains, and validation tasks decide (see `selection`).

`skmeta._learners.trainer.Trainer` says what a trainer must provide.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from skmeta._data.rows import Rows
from skmeta._families.base import Family
from skmeta._families.links import Softmax
from skmeta._learners.all_layers.plain_prior import PlainTrainer
from skmeta._learners.all_layers.trainer import AllLayersTrainer
from skmeta._learners.last_layer.episodic import EpisodicTrainer
from skmeta._learners.last_layer.few_shot import FewShotTrainer
from skmeta._learners.last_layer.symmetric_head import SymmetricTrainer
from skmeta._learners.trainer import Trainer
from skmeta._runtime.hashing import hash_rows
from skmeta._training.selection import ENOUGH_TASKS
from skmeta._training.untrained import LearnerSpec

Trainers = Sequence[type[Trainer]]

# Up to this many distinct rows, a task does not gain from moving the default network's hidden
# layer. Its last layer alone has a weight for each such row.
_SMALL_TASK_ROWS = 64
# On more columns than this, such as an embedding's, the default network is a large one. Training
# all its layers then takes over ten times as long as the last layer, which matches a linear model.
_MOST_COLUMNS_FOR_ALL_LAYERS = 256
# Class centres are compared on a sample, whose size these three limit.
_MAX_SAMPLED_TASKS = 16
_MAX_SAMPLED_ROWS = 500
_MAX_SAMPLED_CLASSES = 200
# Above this mean cosine, the class centres of two tasks are taken to be of the same classes.
_SIMILAR_COSINE = 0.5
# Keeps a constant column, or a class at its task's mean, from a division by 0.
_TINY = 1e-12


def trainers_for(family: Family, layers: str, plain_prior: bool = False) -> Trainers:
    """The trainers that the estimator's parameters allow, quickest first.

    `layers` is its `adapt_layers`: "last", "all" or "auto".
    """
    if plain_prior:
        return [PlainTrainer]
    if not family.targets.are_shared:
        return [FewShotTrainer]
    of_last_layer = _of_last_layer(family)
    if layers == "last":
        return of_last_layer
    if layers == "all":
        return [AllLayersTrainer]
    return [*of_last_layer, AllLayersTrainer]


def _of_last_layer(family: Family) -> Trainers:
    # With two classes, the ordinary last layer can already treat both alike.
    return [EpisodicTrainer, SymmetricTrainer] if family.n_outputs > 2 else [EpisodicTrainer]


def without_validation(trainers: Trainers, layers: str, *, is_table: bool) -> Trainers:
    """The one trainer to run if there are no validation tasks to compare several on.

    For "auto" that is the all-layers trainer, which `trainers_for` lists last. But a grouped model
    adapts again with every row, and so takes the last layer.
    """
    return trainers[-1:] if layers == "auto" and not is_table else trainers[:1]


def without_last_layer(trainers: Trainers) -> Trainers:
    """The trainers for a module that does not end in a linear layer. There may be none."""
    return _of_class(trainers, AllLayersTrainer)


def shortlist(
    trainers: Trainers, spec: LearnerSpec, rows: Rows, *, n_validation_tasks: int
) -> Trainers:
    """The `trainers` worth running on these training `rows`, by rules of thumb, in their order."""
    if len(trainers) == 1:
        return trainers

    has_one_latent = not isinstance(spec.family.link, Softmax)
    if spec.has_columns and has_one_latent:
        return [EpisodicTrainer]

    if _of_class(trainers, SymmetricTrainer):
        trainers = _by_similarity_of_classes(trainers, spec, rows)

    all_layers = _of_class(trainers, AllLayersTrainer)
    of_last_layer = [trainer for trainer in trainers if trainer not in all_layers]
    if spec.has_columns and rows.time is not None:  # only the last layer follows a drift
        return of_last_layer
    if spec.has_columns and rows.X[0].size > _MOST_COLUMNS_FOR_ALL_LAYERS:
        return of_last_layer
    if all_layers and n_validation_tasks < ENOUGH_TASKS and not spec.family.targets.are_numbers:
        # So few tasks teach shared layers little. On a table the linear part may still do better.
        # The rule does not apply to regression, as on 20 sine waves the last layer is far better.
        return trainers if spec.has_columns else all_layers
    if spec.architecture.is_table:  # a grouped model adapts again with every row
        return of_last_layer
    if spec.architecture.module is None and _median_distinct_rows(rows) <= _SMALL_TASK_ROWS:
        # The default network's last layer also sees the row itself, which a module's may not.
        return of_last_layer
    return trainers


def _by_similarity_of_classes(trainers: Trainers, spec: LearnerSpec, rows: Rows) -> Trainers:
    """Keep the class-symmetric head alone, or drop it, if the tasks' classes make that clear."""
    similarity = _similarity_of_classes(rows)
    if similarity.labels_are_permuted:
        # On a few columns, class centres that are only noise can also be paired up well.
        return trainers if spec.has_columns else [SymmetricTrainer]
    if similarity.labels_agree or spec.has_columns:
        return [trainer for trainer in trainers if trainer is not SymmetricTrainer]
    return trainers


def worth_comparing(specs: Sequence[LearnerSpec], trainer: type[Trainer]) -> Sequence[LearnerSpec]:
    """The `specs` that this trainer can tell apart. Only one makes use of the classes' order."""
    if specs[0].family.targets.are_numbers or trainer is EpisodicTrainer:
        return specs
    return specs[:1]


def _median_distinct_rows(rows: Rows) -> float:
    """The median number of distinct rows of X in a task. A table of categories repeats many."""
    hashes_by_task = rows.by_task(hash_rows(rows.X))
    return float(np.median([len(np.unique(hashes)) for hashes in hashes_by_task]))


def _of_class(trainers: Trainers, trainer_class: type[Trainer]) -> Trainers:
    """The `trainers` of exactly this class, not of a subclass."""
    return [trainer for trainer in trainers if trainer is trainer_class]


class _Similarity(NamedTuple):
    """The mean cosine between two tasks' class centres, under two ways to pair their classes."""

    by_label: float
    by_best_matching: float

    @property
    def labels_are_permuted(self) -> bool:
        """Whether tasks have the same classes, but each under labels of its own."""
        classes_recur = self.by_best_matching > _SIMILAR_COSINE
        return classes_recur and self.by_label < self.by_best_matching / 4

    @property
    def labels_agree(self) -> bool:
        """Whether pairing by label finds similar centres, and nearly as well as any pairing."""
        return self.by_label > max(_SIMILAR_COSINE / 2, 0.75 * self.by_best_matching)


class _ClassCentres(NamedTuple):
    labels: np.ndarray  # (classes,)
    directions: np.ndarray  # (classes, features): unit vectors from the task's mean to each class's


def _similarity_of_classes(rows: Rows) -> _Similarity:
    """Compare each of the largest tasks with the next one."""
    largest = np.argsort(-rows.sizes, kind="stable")[:_MAX_SAMPLED_TASKS]
    sample = rows.select(largest).first(_MAX_SAMPLED_ROWS)
    X = sample.X.reshape(len(sample.y), -1)
    stds = X.std(axis=0)
    # A column that hardly varies is mostly noise, so it is not scaled up in full.
    X = X / (stds + np.median(stds) + _TINY)
    centres = map(_class_centres, sample.by_task(X), sample.by_task(sample.y))

    by_label: list[float] = []
    by_best_matching: list[float] = []
    for first, second in pairwise(centres):
        cosines = first.directions @ second.directions.T
        by_label += cosines[first.labels[:, None] == second.labels].tolist()
        by_best_matching += cosines[linear_sum_assignment(cosines, maximize=True)].tolist()
    return _Similarity(float(np.mean(by_label or [0])), float(np.mean(by_best_matching or [0])))


def _class_centres(X: np.ndarray, y: np.ndarray) -> _ClassCentres:
    """The centres of one task's most frequent classes."""
    labels, counts = np.unique(y, return_counts=True)
    labels = labels[np.argsort(-counts, kind="stable")[:_MAX_SAMPLED_CLASSES]]
    sums = (labels[:, None] == y) @ (X - X.mean(axis=0))
    return _ClassCentres(labels, sums / (np.linalg.norm(sums, axis=1, keepdims=True) + _TINY))
