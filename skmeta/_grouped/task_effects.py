"""Each task's level and effects, as a mixed model would report them.

The prior is a network, and has no coefficients to read. So each task predicts a few *reference
rows*, which are drawn from the stored ones. Its *level* is its mean prediction there, less that of
a task with no rows. An *effect* is how that mean moves when one column is changed in all of them.
Everything is on the link's scale, and at the task's mean weights. Averaging over its posterior, as
`predict_proba` does, would shrink a classifier's effects by up to half. The method `task_effects`
and `TaskEffectsDisplay` call this.

A wide table has thousands of `variants`. Tasks have one *profile* if their variants are encoded
alike. Those then go through the network's shared layers only once.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from skmeta._data.rows import Rows
from skmeta._grouped.cells import as_numbers
from skmeta._grouped.frame import Frame, table_to_return
from skmeta._grouped.ids import HashedIds
from skmeta._grouped.names import made_unique
from skmeta._grouped.snapshot import Snapshot
from skmeta._grouped.table import Table
from skmeta._grouped.variants import (
    N_REFERENCES,
    Design,
    cell_codes,
    design_for,
    encode,
    encoded_variants,
    made_up_table,
    variants_at_once,
)
from skmeta._runtime.device import CPU

_PREDICTOR_BYTES_AT_ONCE = 2**27  # bounds the memory, however many tasks there are
_ROWS_IN_CACHE = 1024  # a CPU runs a network fastest on about so many at a time
_NO_WEIGHT = 1e-12  # of a row that is only there because a learner needs one


def task_effects_table(model: Snapshot, ids: Any) -> Any:
    """Return the effects for a list of ids, or None for all, in the user's kind of table."""
    layout = model.layout
    stored = model.raw_rows("task_effects")
    id_frame = None if ids is None else layout.id_frame(ids)
    if not len(stored.y) or (id_frame and not id_frame.n_rows):
        raise ValueError(
            "task_effects needs at least one id, and a model that holds rows. Leave ids out to get "
            "all tasks. If every task was forgotten, add rows with partial_fit first."
        )
    known = model.read(layout.table_of(stored.columns))
    if id_frame is None:
        _, first_rows = np.unique(known.keys, return_index=True)
        id_frame = known.ids.take(np.sort(first_rows))
    effects = task_effects(model, id_frame, known=known)
    names = made_unique([*id_frame.names, *effects])  # the ids may be called "level"
    columns = dict(zip(names, [*id_frame.columns, *effects.values()], strict=True))
    return table_to_return(layout.library, columns)


def task_effects(model: Snapshot, ids: Frame, *, known: Table) -> dict[str, np.ndarray]:
    """Return columns with a row for each of the `ids`.

    `known` is a table of rows that the model holds, from which the reference rows are drawn.
    """
    hashed_ids = model.layout.hash_ids(ids)
    keys = hashed_ids.keys()
    design = design_for(model, known)
    known_row_of_task = _first_rows(known, keys)
    n_rows = model.store.counts(keys)
    profiles = _profiles(model, design, known, ids=hashed_ids, known_row_of_task=known_row_of_task)

    order = np.argsort(profiles, kind="stable")
    blocks = []
    for block in _blocks(model, design, profiles[order], most_rows=n_rows.max()):
        tasks = order[block]
        _, firsts, profile_of_task = np.unique(
            profiles[tasks], return_index=True, return_inverse=True
        )
        # The first task of each profile stands for them all.
        features = _references_of_tasks(design, known, known_row_of_task[tasks[firsts]])
        task_of_row = tasks[firsts].repeat(N_REFERENCES)
        references = made_up_table(features, ids.take(task_of_row), hashed_ids.take(task_of_row))
        support = model.store.of(keys[tasks])
        blocks.append(_measure(model, design, references, support, profile_of_task=profile_of_task))

    in_users_order = np.argsort(order)
    effects = {
        name: np.concatenate([block[name] for block in blocks])[in_users_order]
        for name in blocks[0]
    }
    return {"n_rows": n_rows} | effects


# The reference rows of each task.


def _first_rows(known: Table, keys: np.ndarray) -> np.ndarray:
    """The index of each task's first row in `known`, or -1 if it has none."""
    known_keys, first_rows = np.unique(known.keys, return_index=True)
    nearest = np.searchsorted(known_keys, keys).clip(max=len(known_keys) - 1)
    return np.where(known_keys[nearest] == keys, first_rows[nearest], -1)


def _profiles(
    model: Snapshot, design: Design, known: Table, *, ids: HashedIds, known_row_of_task: np.ndarray
) -> np.ndarray:
    """Number the tasks' profiles, from all that encoding reads besides the shared references."""
    traits = [np.zeros(len(known_row_of_task), dtype=int)]
    for column in design.task_columns:
        codes = cell_codes(known.features.columns[column][known_row_of_task])
        traits.append(np.where(known_row_of_task >= 0, codes, -1))
    encoder = model.encoder.table_encoder
    if encoder and (encoder.holds_categories or encoder.texts_ or encoder.pooled_):  # cross-fitted
        traits.append(model.encoder.folds_of(ids.keys()))
        parents = enumerate(ids.parents())
        traits += [cell_codes(keys) for index, keys in parents if index in encoder.parents_]
    _, profiles = np.unique(np.stack(traits, axis=1), axis=0, return_inverse=True)
    return profiles.ravel()


def _blocks(
    model: Snapshot, design: Design, profiles: np.ndarray, *, most_rows: int
) -> list[np.ndarray]:
    """Cut tasks with these rising `profiles`, and up to `most_rows` rows each, into blocks."""
    n_variants = variants_at_once(model)
    profiles_at_once = max(1, n_variants // len(design.variants))
    predictor_bytes = model.prior.learner.model_bytes(np.array([most_rows]))
    # For `level_std`, each task has its own copy of the references, which counts as a variant.
    tasks_at_once = np.clip(_PREDICTOR_BYTES_AT_ONCE // max(1, predictor_bytes), 1, n_variants)

    positions = np.arange(len(profiles))
    has_enough_profiles = np.diff(profiles // profiles_at_once) > 0
    has_enough_tasks = np.diff(positions // tasks_at_once) > 0
    return np.split(positions, 1 + np.flatnonzero(has_enough_profiles | has_enough_tasks))


def _references_of_tasks(design: Design, known: Table, known_row_of_task: np.ndarray) -> Frame:
    """Repeat the references for each task, with its own values in the columns that describe it."""
    features = design.references.take(np.tile(np.arange(N_REFERENCES), len(known_row_of_task)))
    known_rows = known_row_of_task.repeat(N_REFERENCES)
    for column in design.task_columns:
        of_task = known.features.columns[column][known_rows]
        if column in design.numeric_columns:
            # The encoder has accepted these cells, so any that cannot be read is a missing one.
            of_task = as_numbers(of_task, features.names[column], has_typos=True)
        features.columns[column] = np.where(known_rows >= 0, of_task, features.columns[column])
    return features


# Predicting them.


def _measure(
    model: Snapshot,
    design: Design,
    references: Table,
    support: Rows,
    *,
    profile_of_task: np.ndarray,
) -> dict[str, np.ndarray]:
    """Return the level and the effects of tasks with these stored rows.

    `references` has the reference rows of each of their profiles.
    """
    learner = model.prior.learner
    X_unchanged = encode(model, references, n_profiles=profile_of_task.max() + 1)
    runtime = model.prior.runtime(model.placement, support)
    predictors = learner.predictors(support, runtime)
    parts = encoded_variants(model, references, design.variants, X_unchanged)
    means = [_mean_outputs(model, predictors, X, profile_of_task) for X in parts]
    adapted = np.concatenate(means, axis=2)  # (outputs, tasks, variants)
    of_tasks = _as_query(X_unchanged[profile_of_task], support)
    with_no_rows = learner.predictors(support.select(slice(1)).first(0), runtime)
    profiles = np.arange(len(X_unchanged))
    of_profiles = _mean_outputs(model, with_no_rows * len(profiles), X_unchanged, profiles)
    unadapted = of_profiles[:, profile_of_task, 0]

    n_outputs = len(adapted)
    suffixes = [""]
    if n_outputs > 1:
        suffixes = [f"_{label}" for label in model.family.targets.decode(np.arange(n_outputs))]
    levels = adapted[..., 0] - unadapted
    columns = [(f"level{suffix}", level) for suffix, level in zip(suffixes, levels, strict=True)]
    columns.append(("level_std", _level_stds(model, support, of_tasks)))
    differences = adapted[..., 2::2] - adapted[..., 1::2]  # (outputs, tasks, contrasts)
    for index, contrast in enumerate(design.contrasts):
        for suffix, difference in zip(suffixes, differences[..., index], strict=True):
            columns.append((f"effect_{contrast.name}{suffix}", difference / contrast.n_units))
    names = made_unique([name for name, _ in columns])
    return {name: values for name, (_, values) in zip(names, columns, strict=True)}


def _as_query(X: np.ndarray, support: Rows) -> Rows:
    """Make query rows, with dummy targets, of X of shape (tasks, 1, references, *row)."""
    flat = X.reshape(-1, *X.shape[3:])
    return Rows(flat, np.zeros(len(flat), dtype=support.y.dtype), np.full(len(X), N_REFERENCES))


def _mean_outputs(
    model: Snapshot, predictors: list[Any], X: np.ndarray, profile_of_task: np.ndarray
) -> np.ndarray:
    """Each task's mean outputs on its profile's variants in X: (outputs, tasks, variants)."""
    learner = model.prior.learner
    rows = X.reshape(-1, *X.shape[3:])
    network = learner.network_on(model.placement.for_use(learner, n_rows=len(rows)).device)
    n_rows = _ROWS_IN_CACHE if network.device == CPU else len(rows)
    shared = torch.cat(list(learner.network.encoded(rows, network, n_rows)), dim=1)
    shared = shared[0].unflatten(0, (len(X), -1))  # (profiles, rows, ...)

    only_task = np.zeros(1, dtype=int)
    means = []
    for predictor, profile in zip(predictors, profile_of_task.tolist(), strict=True):
        stack = learner.stack(predictor, network)
        blocks = shared[profile, None].split(network.rows_at_once(), dim=1)
        outputs = [stack.outputs_at_mean(only_task, block).cpu() for block in blocks]
        means.append(_mean_over_references(model, torch.cat(outputs, dim=2)))
    return np.stack(means, axis=1)


def _mean_over_references(model: Snapshot, outputs: torch.Tensor) -> np.ndarray:
    """From predictive outputs (1, outputs, n * references) to (outputs, n), on the link's scale."""
    on_link_scale = model.family.link.on_link_scale(outputs)
    return on_link_scale.reshape(len(on_link_scale), -1, N_REFERENCES).mean(axis=2)


def _level_stds(model: Snapshot, support: Rows, references: Rows) -> np.ndarray:
    """The standard deviation of each task's level under its posterior."""
    prior = model.prior
    runtime = prior.runtime(model.placement, support)
    stds = prior.learner.level_stds(_never_empty(support, references), references, runtime)
    return model.family.link.unit * stds


def _never_empty(support: Rows, references: Rows) -> Rows:
    """Give each task that has no support rows one of its references, with next to no weight."""
    if support.sizes.all():
        return support
    fillers = references.first(np.where(support.sizes == 0, 1, 0))
    zeros = np.zeros(len(fillers.y))
    fillers = replace(
        fillers,
        weight=np.full(len(fillers.y), _NO_WEIGHT),
        time=zeros,
        offset=None if support.offset is None else zeros,
    )
    # The fillers follow as tasks of their own, so task n_tasks + i belongs to task i.
    both = support.followed_by(fillers)
    by_task = np.argsort(both.task_of_row % support.n_tasks, kind="stable")
    return both.take(by_task, np.maximum(support.sizes, 1))
