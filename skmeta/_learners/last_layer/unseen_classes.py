"""Episodes of classes that training has not seen, for tasks that have classes of their own.

`FewShotTrainer` calls these functions in turn. They find which classes recur across
tasks, draw some as validation classes, and score a class-symmetric head on episodes of those. An
episode has some classes (*ways*), and for each of them some support rows (*shots*) and a query row.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import log_softmax, softmax

from skmeta._data.rows import Rows
from skmeta._families.links import OneHot, extra_ridge
from skmeta._learners.last_layer.newton import Problem
from skmeta._learners.last_layer.softmax_fit import fit_softmax
from skmeta._runtime.hashing import hash_rows

# These limit the time that scoring takes.
_MAX_CLASSES = 64  # in a sample
_MAX_ROWS = 768  # in a sample, in equal shares for its classes
_MAX_WAYS = 20  # classes in an episode
_MAX_SHOTS = 5  # support rows of each class in an episode
_SUPPORT_ROWS_IN_ALL = 2000  # of all episodes together, which sets their number
# The scales of the logits that are tried: from 0.13 to 400, in steps of a ninth.
_SCALES = 400 ** (np.arange(-20, 60) / 59)
# A scale is judged by its mean loss over classes, plus so many standard errors.
_STANDARD_ERRORS = 3


def classes_across_tasks(rows: Rows) -> np.ndarray:
    """Number the classes of all tasks together, and return each row's number.

    Two tasks' classes are the same class if they have the same label, such as "cat". But if there
    are no more labels than one task has, such as 0 to 4 in every task, labels say nothing across
    tasks. Two classes are then the same if they have a row of X in common.
    """
    most_classes = rows.y.max() + 1  # in any one task
    _, task_classes = np.unique(rows.task_of_row * most_classes + rows.y, return_inverse=True)
    _, row_ids = np.unique(hash_rows(rows.X), return_inverse=True)
    keys_to_try = [row_ids]
    if rows.label is not None and len(np.unique(rows.label)) > most_classes:
        keys_to_try.insert(0, rows.label)

    for keys in keys_to_try:
        classes = _merged_by_key(task_classes, keys)
        # Fewer classes than one task has would mean that equal rows have merged different classes.
        if len(np.unique(classes)) >= most_classes:
            return classes
    return task_classes


def _merged_by_key(classes: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each row's class, once classes whose rows have a key in common are merged."""
    # The graph has a node for each class and for each key, and an edge for each row.
    key_nodes = classes.max() + 1 + keys
    n_nodes = key_nodes.max() + 1
    edges = np.ones(len(classes))
    graph = sparse.coo_array((edges, (classes, key_nodes)), shape=(n_nodes, n_nodes))
    _, component_of_node = connected_components(graph, directed=False)
    return component_of_node[classes]


def sample_of_classes(
    rows: Rows,
    class_of_row: np.ndarray,
    fraction: float,
    rng: np.random.Generator,
    *,
    among: np.ndarray | None = None,
) -> list[np.ndarray]:
    """Draw a `fraction` of the classes, and return the indices of some distinct rows of each.

    Only classes with two distinct rows can be drawn, as an episode needs a support and a query row.
    If `among` lists some classes, the others cannot be drawn either.
    """
    example_hashes = hash_rows(rows.X) + class_of_row.astype(np.uint64)
    _, distinct_rows = np.unique(example_hashes, return_index=True)
    distinct_rows = rng.permutation(distinct_rows)
    their_classes = class_of_row[distinct_rows]

    usable_classes = rng.permutation(np.flatnonzero(np.bincount(their_classes) > 1))
    if among is not None:
        usable_classes = usable_classes[np.isin(usable_classes, among)]
    n_classes = np.clip(round(fraction * len(usable_classes)), 2, _MAX_CLASSES)
    return [
        distinct_rows[their_classes == drawn_class][: _MAX_ROWS // n_classes]
        for drawn_class in usable_classes[:n_classes]
    ]


class Score(NamedTuple):
    """The best scale of a class-symmetric head's logits, and each class's log loss under it."""

    scale: float
    losses: np.ndarray  # (classes,)


class Episodes(NamedTuple):
    """Episodes of one shape, by their rows' indices."""

    classes: np.ndarray  # (episodes, ways)
    query: np.ndarray  # (episodes, ways): the index of each class's query row
    support: np.ndarray  # (episodes, ways, shots): the indices of its support rows


# From all rows' coordinates, what a head predicts: (episodes, query rows, classes).
QueryLatents = Callable[[np.ndarray, Episodes], np.ndarray]


def score_on_episodes(
    coordinates: np.ndarray,
    class_sizes: np.ndarray,
    query_latents: QueryLatents,
    *,
    matches_accuracy: bool,
    seed: int,
) -> Score:
    """Score a head by its rows' `coordinates` (rows, coordinates), which come class by class.

    A class's loss is the sum of its losses with one shot and with a few. The scale is for one shot,
    as a task with more rows corrects it. It has a cautiously low log loss, or with
    `matches_accuracy` it makes the mean confidence equal the accuracy. `class_sizes` must have at
    least two classes of two rows or more.
    """
    # Two classes at least must have a row left over as the query.
    most_shots = int(min(_MAX_SHOTS, np.sort(class_sizes)[-2] - 1))

    def score_after(n_shots: int) -> Score:
        episodes = _draw_episodes(class_sizes, n_shots, seed)
        latents = query_latents(coordinates, episodes)
        score = _best_scale(latents, episodes.classes, n_classes=len(class_sizes))
        if matches_accuracy and n_shots == 1:
            return score._replace(scale=_matching_scale(latents, n_rows=len(coordinates)))
        return score

    one_shot = score_after(1)
    few_shot = score_after(most_shots)
    return Score(one_shot.scale, one_shot.losses + few_shot.losses)


def _draw_episodes(class_sizes: np.ndarray, n_shots: int, seed: int) -> Episodes:
    rng = np.random.default_rng(seed)
    usable_classes = np.flatnonzero(class_sizes > n_shots)
    n_ways = min(len(usable_classes), _MAX_WAYS)
    n_episodes = _SUPPORT_ROWS_IN_ALL // (n_ways * n_shots)
    classes = rng.permuted(np.tile(usable_classes, (n_episodes, 1)), axis=1)[:, :n_ways]

    # Sorting random keys shuffles each class's rows. Keys of padding are above 1, and come last.
    is_padding = np.arange(class_sizes.max()) >= class_sizes[classes, None]
    keys = rng.random(is_padding.shape) + np.where(is_padding, 1, 0)
    indices_in_class = keys.argsort(axis=2)[..., : n_shots + 1]
    class_starts = np.cumsum(class_sizes) - class_sizes
    indices = class_starts[classes, None] + indices_in_class
    return Episodes(classes, query=indices[..., 0], support=indices[..., 1:])


def softmax_latents(coordinates: np.ndarray, episodes: Episodes, *, weight: float) -> np.ndarray:
    """The `QueryLatents` of a logistic regression, in which each row's loss has this `weight`."""
    n_episodes, n_ways, n_shots = episodes.support.shape
    features = torch.from_numpy(coordinates[episodes.support.reshape(n_episodes, -1)])
    labels = torch.from_numpy(np.eye(n_ways).repeat(n_shots, axis=1)).expand(n_episodes, -1, -1)
    problem = Problem(
        OneHot(1.0),
        features,
        offsets=torch.zeros_like(labels),
        y=labels.argmax(dim=1),
        weights=features.new_full(features.shape[:2], weight),
    )
    return coordinates[episodes.query] @ fit_softmax(problem, labels).mT.numpy()


def ridge_latents(coordinates: np.ndarray, episodes: Episodes, *, ridge: float) -> np.ndarray:
    """The `QueryLatents` of a ridge regression on one-hot labels."""
    gram = coordinates @ coordinates.T
    n_episodes, n_ways, n_shots = episodes.support.shape
    support = episodes.support.reshape(n_episodes, -1)
    labels = np.eye(n_ways).repeat(n_shots, axis=0)  # (support rows, ways)
    support_gram = gram[support[:, :, None], support[:, None]]
    query_gram = gram[episodes.query[:, :, None], support[:, None]]

    # Ridge regression on one-hot labels. As in `few_shot_terms`, few shots get an extra ridge, and
    # the gain undoes the shrinking that it causes.
    extra = extra_ridge(n_shots - 1)
    gain = 1 + extra / n_shots
    duals = np.linalg.solve(support_gram + (ridge + extra) * np.eye(len(labels)), labels)
    return gain * query_gram @ duals


def _matching_scale(latents: np.ndarray, *, n_rows: int) -> float:
    """The scale of `latents` under which their mean confidence is their accuracy."""
    is_right = latents.argmax(axis=2) == np.arange(latents.shape[1])
    # The episodes reuse `n_rows` rows. One more that is wrong keeps a perfect score from certainty.
    accuracy = is_right.mean() * n_rows / (n_rows + 1)
    confidences = [softmax(scale * latents, axis=2).max(axis=2).mean() for scale in _SCALES]
    return float(np.interp(accuracy, confidences, _SCALES))


def _best_scale(latents: np.ndarray, classes: np.ndarray, *, n_classes: int) -> Score:
    """The scale of `latents` that suits query rows of these `classes` (episodes, ways) best."""
    query_classes = classes.ravel()
    n_queries = np.bincount(query_classes, minlength=n_classes).clip(min=1)
    scores = []
    for scale in _SCALES.tolist():
        # An episode's i-th query row is of its i-th class.
        losses = -log_softmax(scale * latents, axis=2).diagonal(axis1=1, axis2=2).ravel()
        summed_losses = np.bincount(query_classes, weights=losses, minlength=n_classes)
        scores.append(Score(scale, summed_losses / n_queries))
    # New classes may be harder than these, the more so the fewer these are.
    margin = _STANDARD_ERRORS / n_classes**0.5
    return min(scores, key=lambda score: score.losses.mean() + margin * score.losses.std())
