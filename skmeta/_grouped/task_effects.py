"""Each task's level and effects, read off its predictions for some reference rows."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from skmeta._data.rows import Rows
from skmeta._grouped.cells import as_numbers, distinct, plain
from skmeta._grouped.frame import Frame
from skmeta._grouped.ids import Ids
from skmeta._grouped.snapshot import Snapshot
from skmeta._grouped.table import Table

_N_REFERENCES, _SAMPLE, _MOST_VALUES = 16, 4096, 12
_ROWS_AT_ONCE = 2**17
_NEARLY_ALL = 0.9


class _Contrast(NamedTuple):
    """Two changes to a column, and how many of its units lie between them."""

    name: str
    place: int
    low: Any
    high: Any
    step: float
    is_shift: bool


def task_effects(model: Snapshot, ids: Frame, known: Table) -> dict[str, np.ndarray]:
    """Columns with a row for each of the `ids`. The `known` rows show what columns are like."""
    hashed, features = model.layout.hashed(ids), known.features
    rng, keys = np.random.default_rng(0), hashed.keys()
    sample = features.take(rng.permutation(features.n_rows)[:_SAMPLE])
    references = sample.take(np.arange(_N_REFERENCES) % sample.n_rows)
    contrasts: list[_Contrast] = []
    for place, (values, name) in enumerate(zip(sample.columns, sample.names, strict=True)):
        if (numbers := _numbers(model, place, values)) is None:
            contrasts += _of_categories(values, name, place)
        elif len(levels := np.unique(numbers)) > 1:
            # With the columns' own means, a task's slopes do not leak into its level.
            some = np.resize(numbers, _N_REFERENCES)
            references.columns[place] = some + numbers.mean() - some.mean()
            low, high = levels if len(levels) == 2 else (-numbers.std(), numbers.std())
            contrasts.append(_Contrast(str(name), place, low, high, high - low, len(levels) > 2))
    own = _own_rows(known, keys), list(_constant_places(known))
    step = max(1, _ROWS_AT_ONCE // (_N_REFERENCES * (2 * len(contrasts) + 1)))
    parts = [
        _of_tasks(model, _reference_table(known, references, ids, hashed, own, tasks), contrasts)
        for tasks in np.array_split(np.arange(len(keys)), -(-len(keys) // step))
    ]
    found = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return {"n_rows": model.store.counts(keys)} | found


def _numbers(model: Snapshot, place: int, values: np.ndarray) -> np.ndarray | None:
    """With the mean for a missing value. None if the column holds no numbers."""
    encoder, name = model.encoder.table_encoder, model.layout.names[model.layout.features[place]]
    read = encoder and [encoder.names_[each] for each in encoder.numeric_]
    if not (name in (read or ()) if encoder else values.dtype.kind in "biuf"):
        return None
    numbers = as_numbers(values, name)
    return None if np.isnan(numbers).all() else np.nan_to_num(numbers, nan=np.nanmean(numbers))


def _of_categories(values: np.ndarray, name: Any, place: int) -> Iterator[_Contrast]:
    """The commonest values, each against the first of them in the alphabet."""
    if values.dtype.kind == "O" and not all(np.ndim(cell) == 0 for cell in values):
        return
    counts = Counter(cell for cell in values.tolist() if plain(cell) is not None)
    common = sorted((cell for cell, _ in counts.most_common(_MOST_VALUES)), key=str)
    for cell in common[1:]:
        yield _Contrast(f"{name}_{cell}", place, common[0], cell, 1.0, False)


def _own_rows(known: Table, keys: np.ndarray) -> np.ndarray:
    """A row of each task, or -1."""
    present, firsts = np.unique(known.keys, return_index=True)
    places = np.searchsorted(present, keys).clip(max=len(present) - 1)
    return np.where(present[places] == keys, firsts[places], -1)


def _constant_places(known: Table) -> Iterator[int]:
    """Those of the columns that describe a task, such as its age."""
    order = np.argsort(known.keys, kind="stable")[:_SAMPLE]
    is_same_task = np.diff(known.keys[order]) == 0
    for place, values in enumerate(known.features.columns if is_same_task.any() else ()):
        codes = distinct(values[order].astype(str), place)[1]
        is_same = np.diff(codes) == 0
        if is_same[is_same_task].all() and is_same[~is_same_task].mean() < _NEARLY_ALL:
            yield place


def _reference_table(
    known: Table, references: Frame, ids: Frame, hashed: Ids, own: tuple, tasks: np.ndarray
) -> Table:
    """The reference rows for each of these tasks, with the task's own constant columns."""
    which, own_rows = tasks.repeat(_N_REFERENCES), own[0][tasks].repeat(_N_REFERENCES)
    features = references.take(np.tile(np.arange(_N_REFERENCES), len(tasks)))
    for place in own[1]:
        values = known.features.columns[place][own_rows].astype(object)
        features.columns[place] = np.where(
            own_rows >= 0, values, features.columns[place].astype(object)
        )
    hashed = hashed._replace(hashes=[each[which] for each in hashed.hashes])
    rows = np.arange(len(which))
    return Table(
        None,
        rows,
        known.feature_places,
        features,
        ids.take(which),
        hashed,
        hashed.keys(),
        None,
        0.0 * rows,
    )


def _encoded(model: Snapshot, table: Table, contrast: _Contrast | None, value: Any) -> np.ndarray:
    columns = list(table.features.columns)
    if contrast:
        base = columns[contrast.place]
        changed = (
            as_numbers(base, contrast.name) + value
            if contrast.is_shift
            else np.array([value] * len(base))
        )
        columns[contrast.place] = changed
    features = table.features._replace(columns=columns)
    X = model.layout.features_as_table(features) if columns else None
    return model.encoder.features(
        table._replace(X=X, features=features, feature_places=list(range(len(columns))))
    )


def _of_tasks(model: Snapshot, table: Table, contrasts: list[_Contrast]) -> dict[str, np.ndarray]:
    prior, family, keys = model.prior, model.family, table.keys[::_N_REFERENCES]
    changes = [
        (None, None),
        *((each, value) for each in contrasts for value in (each.low, each.high)),
    ]
    X = np.stack([_encoded(model, table, *change) for change in changes])
    X = X.reshape(len(changes), len(keys), _N_REFERENCES, *X.shape[2:]).swapaxes(0, 1)
    support = model.store.of(keys)

    def as_rows(part: np.ndarray) -> Rows:
        flat = part.reshape(-1, *X.shape[3:])
        return Rows(
            flat, np.zeros(len(flat), support.y.dtype), np.full(len(keys), len(flat) // len(keys))
        )

    def means(support: Rows, part: np.ndarray) -> np.ndarray:
        outputs = prior.query_outputs(support, as_rows(part), model.placement)
        return family.link.on_link_scale(outputs).reshape(-1, *part.shape[:3]).mean(3)

    own, shared = means(support, X), means(support.first(0), X[:, :1])
    suffixes = (
        [f"_{label}" for label in family.targets.decode(np.arange(len(own)))]
        if len(own) > 1
        else [""]
    )
    found = {f"level{end}": own[i, :, 0] - shared[i, :, 0] for i, end in enumerate(suffixes)}
    stds = prior.learner.level_stds(
        _never_empty(support, as_rows(X[:, 0])),
        as_rows(X[:, 0]),
        prior.runtime(model.placement, support),
    )
    found["level_std"] = family.link.unit * stds
    for index, contrast in enumerate(contrasts):
        effects = (own[..., 2 * index + 2] - own[..., 2 * index + 1]) / contrast.step
        found |= {f"effect_{contrast.name}{end}": effects[i] for i, end in enumerate(suffixes)}
    return found


def _never_empty(support: Rows, references: Rows) -> Rows:
    """A task without rows gets one that weighs nothing."""
    if support.sizes.all():
        return support
    blank = references.first(1 * (support.sizes == 0))
    zeros = np.zeros(len(blank.y))
    blank = replace(
        blank, weight=zeros + 1e-12, time=zeros, offset=None if support.offset is None else zeros
    )
    both = support.followed_by(blank)
    return both.take(
        np.argsort(both.task_of_row % support.n_tasks, kind="stable"), np.maximum(support.sizes, 1)
    )
