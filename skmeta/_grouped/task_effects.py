"""Each task's level and effects, as a mixed model would report them.

The prior is a network, and has no coefficients to read. So each task predicts a few *reference
rows*, which are drawn from the stored ones. Its *level* is its mean prediction there, less that of
a task with no rows. An *effect* is how that mean moves when one column is changed in all of them.
Everything is on the link's scale. The method `task_effects` and `TaskEffectsDisplay` call this.

A *variant* is the reference rows with one column changed, and a wide table has thousands. Tasks
have one *profile* if their variants are encoded alike. Those then go through the network's shared
layers only once.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from skmeta._data.rows import Rows
from skmeta._grouped.cells import as_numbers, distinct, plain
from skmeta._grouped.frame import Frame, make_table
from skmeta._grouped.ids import HashedIds
from skmeta._grouped.names import made_unique
from skmeta._grouped.snapshot import Snapshot
from skmeta._grouped.table import Table
from skmeta._runtime.device import CPU

_N_REFERENCES = 16  # more would average a curved model better, and each takes a prediction
_SAMPLE_SIZE = 4096  # stored rows that show what the columns are like
_MOST_CATEGORIES = 12  # of one column, so that the result stays readable
# These bound the memory, however many tasks and columns there are.
_NUMBERS_AT_ONCE = 2**21  # in encoded rows
_PREDICTOR_BYTES_AT_ONCE = 2**27
_ROWS_IN_CACHE = 1024  # a CPU runs a network fastest on about so many at a time
# If this fraction of neighbouring tasks have the same value, a column does not tell tasks apart.
_NEARLY_ALL = 0.9
_NO_WEIGHT = 1e-12  # of a row that is only there because a learner needs one


class _Contrast(NamedTuple):
    """Two settings of one feature. The effect is (outputs at high - outputs at low) / n_units."""

    name: str
    column: int  # the feature's index
    low: Any
    high: Any
    n_units: float  # high - low for numbers, so that the effect is per unit; 1 for categories
    is_added: bool  # True if a setting is added to the column's values, False if it replaces them


class _Variant(NamedTuple):
    """The reference rows with one column at a contrast's `low` or `high` setting."""

    contrast: _Contrast | None = None  # None leaves them as they are
    setting: Any = None


class _Design(NamedTuple):
    """What every task is asked to predict."""

    references: Frame
    contrasts: list[_Contrast]
    task_columns: list[int]  # features that describe a task, where each task keeps its own value
    numeric_columns: set[int]  # features whose contrast is of numbers

    @property
    def variants(self) -> list[_Variant]:
        """The references as they are, and then each contrast's low and high."""
        variants = [_Variant()]
        for contrast in self.contrasts:
            variants += [_Variant(contrast, contrast.low), _Variant(contrast, contrast.high)]
        return variants


def task_effects_table(model: Snapshot, ids: Any) -> Any:
    """Return the effects for a user's list of ids, in the kind of table that `fit` got."""
    layout = model.layout
    stored = model.raw_rows("task_effects")
    id_frame = layout.id_frame(ids)
    if not (id_frame.n_rows and len(stored.y)):
        raise ValueError("task_effects needs at least one id, and a model that holds rows.")
    effects = task_effects(model, id_frame, known=model.read(layout.table_of(stored.columns)))
    names = made_unique([*id_frame.names, *effects])  # the ids may be called "level"
    columns = dict(zip(names, [*id_frame.columns, *effects.values()], strict=True))
    if layout.library != "numpy":
        return make_table(layout.library, columns)
    dtype = [(str(name), column.dtype) for name, column in columns.items()]
    return np.rec.fromarrays(list(columns.values()), dtype=dtype)


def task_effects(model: Snapshot, ids: Frame, *, known: Table) -> dict[str, np.ndarray]:
    """Return columns with a row for each of the `ids`.

    `known` is a table of rows that the model holds, from which the reference rows are drawn.
    """
    hashed_ids = model.layout.hash_ids(ids)
    keys = hashed_ids.keys()
    design = _design(model, known)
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
        task_of_row = tasks[firsts].repeat(_N_REFERENCES)
        references = _as_table(features, ids.take(task_of_row), hashed_ids.take(task_of_row))
        support = model.store.of(keys[tasks])
        blocks.append(_measure(model, design, references, support, profile_of_task=profile_of_task))

    in_users_order = np.argsort(order)
    effects = {
        name: np.concatenate([block[name] for block in blocks])[in_users_order]
        for name in blocks[0]
    }
    return {"n_rows": n_rows} | effects


# Choosing the reference rows and the contrasts.


def _design(model: Snapshot, known: Table) -> _Design:
    rng = np.random.default_rng(0)  # a model always reports the same effects
    sample = known.features.take(rng.permutation(known.features.n_rows)[:_SAMPLE_SIZE])
    references = sample.take(np.arange(_N_REFERENCES) % sample.n_rows)
    contrasts: list[_Contrast] = []
    numeric_columns = set()
    for column, (name, values) in enumerate(zip(sample.names, sample.columns, strict=True)):
        numbers = _filled_numbers(model, column, values)
        if numbers is None:
            contrasts += _contrasts_of_categories(values, name, column, taken=sample.names)
        elif numbers.min() < numbers.max():
            # The references get the column's own mean, or a task's slope would leak into its level.
            first_numbers = np.resize(numbers, _N_REFERENCES)
            references.columns[column] = first_numbers + numbers.mean() - first_numbers.mean()
            contrasts.append(_contrast_of_numbers(numbers, name, column))
            numeric_columns.add(column)
    return _Design(references, contrasts, _columns_that_describe_tasks(known), numeric_columns)


def _filled_numbers(model: Snapshot, column: int, values: np.ndarray) -> np.ndarray | None:
    """Return a feature as numbers, with their mean for a missing one. None if it holds none."""
    name = model.layout.names[model.layout.features[column]]
    encoder = model.encoder.table_encoder
    if encoder:
        numbers = encoder.numbers_of(values, name)
    else:
        numbers = as_numbers(values, name) if values.dtype.kind in "biuf" else None
    if numbers is None or np.isnan(numbers).all():
        return None
    return np.nan_to_num(numbers, nan=np.nanmean(numbers))


def _contrast_of_numbers(numbers: np.ndarray, name: Any, column: int) -> _Contrast:
    """Compare the two values of a binary column. Shift any other by a standard deviation."""
    values = np.unique(numbers)
    is_added = len(values) > 2
    low, high = (-numbers.std(), numbers.std()) if is_added else values
    return _Contrast(str(name), column, low, high, n_units=high - low, is_added=is_added)


def _contrasts_of_categories(
    values: np.ndarray, name: Any, column: int, *, taken: list[Any]
) -> list[_Contrast]:
    """Compare each of the commonest values with the first of them in the alphabet.

    A contrast is called "plan_b", or "plan=b" if that name is `taken` by a column.
    """
    if values.dtype.kind == "O" and not all(np.ndim(cell) == 0 for cell in values):
        return []  # cells with several values, which a user's transformer reads
    counts = Counter(cell for cell in values.tolist() if plain(cell) is not None)
    common = sorted((cell for cell, _ in counts.most_common(_MOST_CATEGORIES)), key=str)
    contrasts = []
    for cell in common[1:]:
        label = f"{name}={cell}" if f"{name}_{cell}" in taken else f"{name}_{cell}"
        contrasts.append(
            _Contrast(label, column, low=common[0], high=cell, n_units=1.0, is_added=False)
        )
    return contrasts


def _columns_that_describe_tasks(known: Table) -> list[int]:
    """The features that differ between tasks but never within one, such as a customer's age."""
    by_task = np.argsort(known.keys, kind="stable")[:_SAMPLE_SIZE]
    is_same_task = np.diff(known.keys[by_task]) == 0  # for each row and the next
    if not is_same_task.any():
        return []
    columns = []
    for column, values in enumerate(known.features.columns):
        is_same_value = np.diff(_codes(values[by_task])) == 0
        if is_same_value[is_same_task].all() and is_same_value[~is_same_task].mean() < _NEARLY_ALL:
            columns.append(column)
    return columns


def _codes(values: np.ndarray) -> np.ndarray:
    """A number for each cell, which equal cells share. So do missing ones."""
    comparable = values if values.dtype.kind in "biuf" else values.astype(str)
    _, codes = distinct(comparable, name=None)
    return codes


# The reference rows of each task.


def _first_rows(known: Table, keys: np.ndarray) -> np.ndarray:
    """The index of each task's first row in `known`, or -1 if it has none."""
    known_keys, first_rows = np.unique(known.keys, return_index=True)
    nearest = np.searchsorted(known_keys, keys).clip(max=len(known_keys) - 1)
    return np.where(known_keys[nearest] == keys, first_rows[nearest], -1)


def _profiles(
    model: Snapshot, design: _Design, known: Table, *, ids: HashedIds, known_row_of_task: np.ndarray
) -> np.ndarray:
    """Number the tasks' profiles, from all that encoding reads besides the shared references."""
    traits = [np.zeros(len(known_row_of_task), dtype=int)]
    for column in design.task_columns:
        codes = _codes(known.features.columns[column][known_row_of_task])
        traits.append(np.where(known_row_of_task >= 0, codes, -1))
    encoder = model.encoder.table_encoder
    if encoder and (encoder.holds_categories or encoder.pooled_):  # those are cross-fitted
        traits.append(model.encoder.folds_of(ids.keys()))
        parents = enumerate(ids.parents())
        traits += [_codes(keys) for index, keys in parents if index in encoder.parents_]
    _, profiles = np.unique(np.stack(traits, axis=1), axis=0, return_inverse=True)
    return profiles.ravel()


def _variants_at_once(model: Snapshot) -> int:
    numbers_per_variant = _N_REFERENCES * math.prod(model.prior.learner.network.row_shape)
    return max(1, _NUMBERS_AT_ONCE // numbers_per_variant)


def _blocks(
    model: Snapshot, design: _Design, profiles: np.ndarray, *, most_rows: int
) -> list[np.ndarray]:
    """Cut tasks with these rising `profiles`, and up to `most_rows` rows each, into blocks."""
    n_variants = _variants_at_once(model)
    profiles_at_once = max(1, n_variants // len(design.variants))
    predictor_bytes = model.prior.learner.model_bytes(np.array([most_rows]))
    # For `level_std`, each task has its own copy of the references, which counts as a variant.
    tasks_at_once = np.clip(_PREDICTOR_BYTES_AT_ONCE // max(1, predictor_bytes), 1, n_variants)

    positions = np.arange(len(profiles))
    has_enough_profiles = np.diff(profiles // profiles_at_once) > 0
    has_enough_tasks = np.diff(positions // tasks_at_once) > 0
    return np.split(positions, 1 + np.flatnonzero(has_enough_profiles | has_enough_tasks))


def _references_of_tasks(design: _Design, known: Table, known_row_of_task: np.ndarray) -> Frame:
    """Repeat the references for each task, with its own values in the columns that describe it."""
    features = design.references.take(np.tile(np.arange(_N_REFERENCES), len(known_row_of_task)))
    known_rows = known_row_of_task.repeat(_N_REFERENCES)
    for column in design.task_columns:
        of_task = known.features.columns[column][known_rows]
        if column in design.numeric_columns:
            # The encoder has accepted these cells, so any that cannot be read is a missing one.
            of_task = as_numbers(of_task, features.names[column], has_typos=True)
        features.columns[column] = np.where(known_rows >= 0, of_task, features.columns[column])
    return features


def _as_table(features: Frame, id_columns: Frame, hashed_ids: HashedIds) -> Table:
    """A table of made-up rows. `_encode` may give it an `X`, which has the features alone."""
    return Table(
        X=None,
        row_numbers=np.arange(features.n_rows),
        feature_indices=list(range(len(features.columns))),
        features=features,
        ids=id_columns,
        hashed_ids=hashed_ids,
        keys=hashed_ids.keys(),
        time_column=None,
        times=np.zeros(features.n_rows),
    )


def _varied(references: Table, variants: list[_Variant]) -> Table:
    """The `references` once for each variant, in the order (profiles, variants, references)."""
    rows = references.row_numbers.reshape(-1, 1, _N_REFERENCES).repeat(len(variants), axis=1)
    features = references.features.take(rows.ravel())
    for index, (contrast, setting) in enumerate(variants):
        if contrast is None:
            continue
        cells = features.columns[contrast.column].reshape(rows.shape)  # a view
        if contrast.is_added:
            cells[:, index] += setting
        else:
            cells[:, index] = setting
    ids = references.ids.take(rows.ravel())
    return _as_table(features, ids, references.hashed_ids.take(rows.ravel()))


def _encode(model: Snapshot, table: Table, *, n_profiles: int) -> np.ndarray:
    """Encode made-up rows, in the shape (profiles, variants, references, *row)."""
    encoder = model.encoder.table_encoder
    # Making a data frame is slow, and the table's own encoder needs none if the names agree.
    if table.features.columns and not (encoder and encoder.has_columns(table.features.names)):
        table = table._replace(X=model.layout.features_as_table(table.features))
    encoded = model.encoder.features(table)
    return encoded.reshape(n_profiles, -1, _N_REFERENCES, *encoded.shape[1:])


def _encoded_variants(
    model: Snapshot, references: Table, variants: list[_Variant], X_unchanged: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield the variants, some at a time, as `_encode` gives them."""
    n_at_once = _variants_at_once(model)
    for start in range(0, len(variants), n_at_once):
        table = _varied(references, variants[start : start + n_at_once])
        X = _encode(model, table, n_profiles=len(X_unchanged))
        if encoder := model.encoder.table_encoder:
            # A date's effect is its trend, and not that of the weekday on which a shift ends.
            X[..., encoder.calendar_columns] = X_unchanged[..., encoder.calendar_columns]
        yield X


# Predicting them.


def _measure(
    model: Snapshot,
    design: _Design,
    references: Table,
    support: Rows,
    *,
    profile_of_task: np.ndarray,
) -> dict[str, np.ndarray]:
    """Return the level and the effects of tasks with these stored rows.

    `references` has the reference rows of each of their profiles.
    """
    learner = model.prior.learner
    X_unchanged = _encode(model, references, n_profiles=profile_of_task.max() + 1)
    predictors = learner.predictors(support, model.prior.runtime(model.placement, support))
    parts = _encoded_variants(model, references, design.variants, X_unchanged)
    means = [_mean_outputs(model, predictors, X, profile_of_task) for X in parts]
    adapted = np.concatenate(means, axis=2)  # (outputs, tasks, variants)
    of_tasks = _as_query(X_unchanged[profile_of_task], support)
    cold_outputs = model.prior.query_outputs(support.first(0), of_tasks, model.placement)
    unadapted = _mean_over_references(model, cold_outputs)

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
    return Rows(flat, np.zeros(len(flat), dtype=support.y.dtype), np.full(len(X), _N_REFERENCES))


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
        outputs = torch.cat([stack.outputs(only_task, block).cpu() for block in blocks], dim=2)
        means.append(_mean_over_references(model, outputs))
    return np.stack(means, axis=1)


def _mean_over_references(model: Snapshot, outputs: torch.Tensor) -> np.ndarray:
    """From predictive outputs (1, outputs, n * references) to (outputs, n), on the link's scale."""
    on_link_scale = model.family.link.on_link_scale(outputs)
    return on_link_scale.reshape(len(on_link_scale), -1, _N_REFERENCES).mean(axis=2)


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
