"""Episodes of classes that training has not seen, for tasks that have classes of their own."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import log_softmax

from skmeta._data.rows import Rows
from skmeta._families.links import extra_ridge
from skmeta._runtime.hashing import hash_rows

_MOST_CLASSES, _MOST_ROWS = 64, 12
_MOST_WAYS, _SHOTS, _ANSWERS = 20, 5, 2000
_SCALES, _STANDARD_ERRORS = np.geomspace(1, 400, 60), 3


def classes_across_tasks(rows: Rows) -> np.ndarray:
    """Each row's class. Those of two tasks are one if they share a row, or a telling label.

    Labels tell if there are more of them than any task has, so that they are not just numbered.
    """
    own = np.unique(rows.task_of_row * (rows.y.max() + 1) + rows.y, return_inverse=True)[1]
    links = [np.unique(hash_rows(rows.X), return_inverse=True)[1]]
    if rows.label is not None and len(np.unique(rows.label)) > rows.y.max() + 1:
        links.insert(0, rows.label)
    for link in links:
        ends = own, own.max() + 1 + link
        graph = sparse.coo_array((np.ones(len(own)), ends), shape=(ends[1].max() + 1,) * 2)
        classes = connected_components(graph, directed=False)[1][own]
        if len(np.unique(classes)) > rows.y.max():  # or equal rows have merged different classes
            return classes
    return own


def sample_of_classes(
    rows: Rows, classes: np.ndarray, share: float, rng: np.random.Generator
) -> list[np.ndarray]:
    """For a `share` of the classes that have two distinct rows: the places of some of those."""
    distinct = rng.permutation(
        np.unique(hash_rows(rows.X) + classes.astype(np.uint64), return_index=True)[1]
    )
    counts = np.bincount(classes[distinct])
    usable = rng.permutation(np.flatnonzero(counts > 1))
    chosen = usable[: min(max(round(share * len(usable)), 2), _MOST_CLASSES)]
    return [distinct[classes[distinct] == each][:_MOST_ROWS] for each in chosen]


class Verdict(NamedTuple):
    """The best scale of a blind head's logits, and each class's log loss under it."""

    scale: float
    losses: np.ndarray


def judge(coordinates: np.ndarray, sizes: np.ndarray, ridge: float, seed: int) -> Verdict:
    """From the rows of classes of these `sizes`, one class after another.

    The scale is for one row of each class, as a task with more can correct it.
    """
    gram, n_shots = coordinates @ coordinates.T, int(min(_SHOTS, np.sort(sizes)[-2] - 1))
    one_shot, few_shot = (_best(gram, sizes, n, ridge, seed) for n in (1, n_shots))
    return Verdict(one_shot.scale, one_shot.losses + few_shot.losses)


def _best(gram: np.ndarray, sizes: np.ndarray, n_shots: int, ridge: float, seed: int) -> Verdict:
    rng, usable = np.random.default_rng(seed), np.flatnonzero(sizes > n_shots)
    n_ways = min(len(usable), _MOST_WAYS)
    n_episodes = _ANSWERS // (n_ways * n_shots)
    classes = rng.permuted(np.tile(usable, (n_episodes, 1)), axis=1)[:, :n_ways]
    is_padding = np.arange(sizes.max()) >= sizes[classes, None]
    drawn = (rng.random(is_padding.shape) + is_padding).argsort(2)[..., : n_shots + 1]
    places = (np.cumsum(sizes) - sizes)[classes, None] + drawn
    query, support = places[..., 0], places[..., 1:].reshape(n_episodes, -1)
    labels, extra = np.eye(n_ways).repeat(n_shots, 0), extra_ridge(n_shots - 1)
    within, across = (gram[rows[:, :, None], support[:, None]] for rows in (support, query))
    duals = np.linalg.solve(within + (ridge + extra) * np.eye(len(labels)), labels)
    latents, found = (1 + extra / n_shots) * across @ duals, []
    counts = np.bincount(classes.ravel(), minlength=len(sizes)).clip(min=1)
    for scale in _SCALES.tolist():
        losses = -log_softmax(scale * latents, 2).diagonal(0, 1, 2).ravel()
        found.append(Verdict(scale, np.bincount(classes.ravel(), losses, len(sizes)) / counts))
    # New classes may be harder than these, the more so the fewer these are.
    margin = _STANDARD_ERRORS / len(sizes) ** 0.5
    return min(found, key=lambda each: each.losses.mean() + margin * each.losses.std())
