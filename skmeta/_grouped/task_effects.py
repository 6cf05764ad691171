"""Each task's level and effects, as a mixed model would report them.

The prior is a network, and has no coefficients to read. So each task predicts a few *reference
rows*, which are drawn from the stored ones. Its *level* is its mean prediction there, less that of
a task with no rows. An *effect* is how that mean moves when one column is changed in all of them.
Everything is on the link's scale. The method `task_effects` and `TaskEffectsDisplay` call this.
"""

import math
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from skmeta._data.rows import Rows
from skmeta._grouped.cells import as_numbers, distinct, plain
from skmeta._grouped.frame import Frame, make_table
from skmeta._grouped.ids import HashedIds
from skmeta._grouped.names import made_unique
from skmeta._grouped.snapshot import Snapshot
from skmeta._grouped.table import Table

_N_REFERENCES = 16  # more would average a curved model better, and each takes a prediction
_SAMPLE_SIZE = 4096  # stored rows that show what the columns are like
_MOST_CATEGORIES = 12  # of one column, so that the result stays readable
_ROWS_AT_ONCE = 2**17  # it bounds the memory, however many tasks are asked about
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


class _Design(NamedTuple):
    """What every task is asked to predict."""

    references: Frame
    contrasts: list[_Contrast]
    task_columns: list[int]  # features that describe a task, where each task keeps its own value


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

    rows_per_task = _N_REFERENCES * (1 + 2 * len(design.contrasts))
    tasks_at_once = max(1, _ROWS_AT_ONCE // rows_per_task)
    blocks = []
    for tasks in np.array_split(np.arange(len(keys)), math.ceil(len(keys) / tasks_at_once)):
        features = _references_of_tasks(design, known, known_row_of_task[tasks])
        task_of_row = tasks.repeat(_N_REFERENCES)
        table = _as_table(features, ids.take(task_of_row), hashed_ids.take(task_of_row))
        blocks.append(_measure(model, table, design.contrasts))
    effects = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    return {"n_rows": model.store.counts(keys)} | effects


# Choosing the reference rows and the contrasts.


def _design(model: Snapshot, known: Table) -> _Design:
    rng = np.random.default_rng(0)  # a model always reports the same effects
    sample = known.features.take(rng.permutation(known.features.n_rows)[:_SAMPLE_SIZE])
    references = sample.take(np.arange(_N_REFERENCES) % sample.n_rows)
    contrasts: list[_Contrast] = []
    for column, (name, values) in enumerate(zip(sample.names, sample.columns, strict=True)):
        numbers = _filled_numbers(model, column, values)
        if numbers is None:
            contrasts += _contrasts_of_categories(values, name, column, taken=sample.names)
        elif numbers.min() < numbers.max():
            # The references get the column's own mean, or a task's slope would leak into its level.
            first_numbers = np.resize(numbers, _N_REFERENCES)
            references.columns[column] = first_numbers + numbers.mean() - first_numbers.mean()
            contrasts.append(_contrast_of_numbers(numbers, name, column))
    return _Design(references, contrasts, task_columns=_columns_that_describe_tasks(known))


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
        _, codes = distinct(values[by_task].astype(str), column)
        is_same_value = np.diff(codes) == 0
        if is_same_value[is_same_task].all() and is_same_value[~is_same_task].mean() < _NEARLY_ALL:
            columns.append(column)
    return columns


# The reference rows of each task.


def _first_rows(known: Table, keys: np.ndarray) -> np.ndarray:
    """The index of each task's first row in `known`, or -1 if it has none."""
    known_keys, first_rows = np.unique(known.keys, return_index=True)
    nearest = np.searchsorted(known_keys, keys).clip(max=len(known_keys) - 1)
    return np.where(known_keys[nearest] == keys, first_rows[nearest], -1)


def _references_of_tasks(design: _Design, known: Table, known_row_of_task: np.ndarray) -> Frame:
    """Repeat the references for each task, with its own values in the columns that describe it."""
    features = design.references.take(np.tile(np.arange(_N_REFERENCES), len(known_row_of_task)))
    known_rows = known_row_of_task.repeat(_N_REFERENCES)
    for column in design.task_columns:
        of_task = known.features.columns[column][known_rows].astype(object)
        of_references = features.columns[column].astype(object)
        features.columns[column] = np.where(known_rows >= 0, of_task, of_references)
    return features


def _as_table(features: Frame, id_columns: Frame, hashed_ids: HashedIds) -> Table:
    """A table of made-up rows. `_encode` gives it an `X`, which has the features alone."""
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


def _with_setting(features: Frame, contrast: _Contrast, setting: Any) -> Frame:
    """The features with the contrast's column at its `low` or its `high` setting."""
    columns = list(features.columns)
    if contrast.is_added:
        # The encoder has accepted these cells, so any that cannot be read is a missing one.
        numbers = as_numbers(columns[contrast.column], contrast.name, has_typos=True)
        columns[contrast.column] = numbers + setting
    else:
        columns[contrast.column] = np.array([setting] * features.n_rows)
    return features._replace(columns=columns)


def _encode(model: Snapshot, table: Table, features: Frame) -> np.ndarray:
    """Encode `features` as the rows of `table`, in the shape (tasks, references, *row)."""
    X = model.layout.features_as_table(features) if features.columns else None
    encoded = model.encoder.features(table._replace(X=X, features=features))
    return encoded.reshape(-1, _N_REFERENCES, *encoded.shape[1:])


# Predicting them.


def _measure(model: Snapshot, table: Table, contrasts: list[_Contrast]) -> dict[str, np.ndarray]:
    """Return the level and the effects of the tasks whose reference rows are in `table`."""
    # The variants are the references as they are, and then each contrast's low and high.
    variants = [table.features]
    for contrast in contrasts:
        variants.append(_with_setting(table.features, contrast, contrast.low))
        variants.append(_with_setting(table.features, contrast, contrast.high))
    X = np.stack([_encode(model, table, features) for features in variants], axis=1)
    X_unchanged = X[:, :1]
    if encoder := model.encoder.table_encoder:
        # A date's effect is its trend, and not that of the weekday on which a shift happens to end.
        X[..., encoder.calendar_columns] = X_unchanged[..., encoder.calendar_columns]

    support = model.store.of(table.keys[::_N_REFERENCES])
    adapted = _mean_outputs(model, support, X)
    unadapted = _mean_outputs(model, support.first(0), X_unchanged)

    n_outputs = len(adapted)
    suffixes = [""]
    if n_outputs > 1:
        suffixes = [f"_{label}" for label in model.family.targets.decode(np.arange(n_outputs))]
    levels = adapted[..., 0] - unadapted[..., 0]
    columns = [(f"level{suffix}", level) for suffix, level in zip(suffixes, levels, strict=True)]
    columns.append(("level_std", _level_stds(model, support, _as_query(X_unchanged, support))))
    differences = adapted[..., 2::2] - adapted[..., 1::2]  # (outputs, tasks, contrasts)
    for index, contrast in enumerate(contrasts):
        for suffix, difference in zip(suffixes, differences[..., index], strict=True):
            columns.append((f"effect_{contrast.name}{suffix}", difference / contrast.n_units))
    names = made_unique([name for name, _ in columns])
    return {name: values for name, (_, values) in zip(names, columns, strict=True)}


def _as_query(X: np.ndarray, support: Rows) -> Rows:
    """Make query rows, with dummy targets, of X of shape (tasks, variants, references, *row)."""
    n_tasks, n_variants, n_references, *row_shape = X.shape
    flat = X.reshape(-1, *row_shape)
    sizes = np.full(n_tasks, n_variants * n_references)
    return Rows(flat, np.zeros(len(flat), dtype=support.y.dtype), sizes)


def _mean_outputs(model: Snapshot, support: Rows, X: np.ndarray) -> np.ndarray:
    """Adapt on `support`, and average over the references, to (outputs, tasks, variants)."""
    outputs = model.prior.query_outputs(support, _as_query(X, support), model.placement)
    return model.family.link.on_link_scale(outputs).reshape(-1, *X.shape[:3]).mean(3)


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
