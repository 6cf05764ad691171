"""Made-up rows on which to read a model's effects: some reference rows, and variants of them.

The *reference rows* are drawn from the stored ones. A *variant* is those rows with one column
changed. A *contrast* is two variants, whose difference is one of a column's effects. `task_effects`
and `summary` report the same contrasts.
"""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from skmeta._grouped.cells import as_numbers, distinct, plain
from skmeta._grouped.frame import Frame
from skmeta._grouped.ids import HashedIds
from skmeta._grouped.snapshot import Snapshot
from skmeta._grouped.table import Table

N_REFERENCES = 16  # more would average a curved model better, and each takes a prediction
_SAMPLE_SIZE = 4096  # stored rows that show what the columns are like
_MOST_CATEGORIES = 12  # of one column, so that the result stays readable
_NUMBERS_AT_ONCE = 2**21  # in encoded rows, which bounds the memory
# If this fraction of neighbouring tasks have the same value, a column does not tell tasks apart.
_NEARLY_ALL = 0.9


class Contrast(NamedTuple):
    """Two settings of one feature. The effect is (outputs at high - outputs at low) / n_units."""

    name: str
    column: int  # the feature's index
    low: Any
    high: Any
    n_units: float  # high - low for numbers, so that the effect is per unit; 1 for categories
    is_added: bool  # True if a setting is added to the column's values, False if it replaces them


class Variant(NamedTuple):
    """The reference rows with one column at a contrast's `low` or `high` setting."""

    contrast: Contrast | None = None  # None leaves them as they are
    setting: Any = None


class Design(NamedTuple):
    """What every task is asked to predict."""

    references: Frame
    contrasts: list[Contrast]
    task_columns: list[int]  # features that describe a task, where each task keeps its own value
    numeric_columns: set[int]  # features whose contrast is of numbers

    @property
    def variants(self) -> list[Variant]:
        """The references as they are, and then each contrast's low and high."""
        variants = [Variant()]
        for contrast in self.contrasts:
            variants += [Variant(contrast, contrast.low), Variant(contrast, contrast.high)]
        return variants


# Choosing the reference rows and the contrasts.


def design_for(model: Snapshot, known: Table) -> Design:
    rng = np.random.default_rng(0)  # a model always reports the same effects
    sample = known.features.take(rng.permutation(known.features.n_rows)[:_SAMPLE_SIZE])
    references = sample.take(np.arange(N_REFERENCES) % sample.n_rows)
    contrasts: list[Contrast] = []
    numeric_columns = set()
    encoder = model.encoder.table_encoder
    for column, (name, values) in enumerate(zip(sample.names, sample.columns, strict=True)):
        if encoder and encoder.reads_as_text(name):  # a text has no unit, and no common values
            continue
        numbers = _filled_numbers(model, column, values)
        if numbers is None:
            contrasts += _contrasts_of_categories(values, name, column, taken=sample.names)
        elif numbers.min() < numbers.max():
            # The references get the column's own mean, or a task's slope would leak into its level.
            first_numbers = np.resize(numbers, N_REFERENCES)
            references.columns[column] = first_numbers + numbers.mean() - first_numbers.mean()
            contrasts.append(_contrast_of_numbers(numbers, name, column))
            numeric_columns.add(column)
    constant = columns_constant_within_tasks(known)
    task_columns = [column for column, agreement in constant.items() if agreement < _NEARLY_ALL]
    return Design(references, contrasts, task_columns, numeric_columns)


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


def _contrast_of_numbers(numbers: np.ndarray, name: Any, column: int) -> Contrast:
    """Compare the two values of a binary column. Shift any other by a standard deviation."""
    values = np.unique(numbers)
    is_added = len(values) > 2
    low, high = (-numbers.std(), numbers.std()) if is_added else values
    return Contrast(str(name), column, low, high, n_units=high - low, is_added=is_added)


def _contrasts_of_categories(
    values: np.ndarray, name: Any, column: int, *, taken: list[Any]
) -> list[Contrast]:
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
            Contrast(label, column, low=common[0], high=cell, n_units=1.0, is_added=False)
        )
    return contrasts


def columns_constant_within_tasks(known: Table) -> dict[int, float]:
    """The features that never change within a task, such as a customer's age.

    Each has the fraction of neighbouring tasks that have the same value.
    """
    by_task = np.argsort(known.keys, kind="stable")[:_SAMPLE_SIZE]
    is_same_task = np.diff(known.keys[by_task]) == 0  # for each row and the next
    if is_same_task.all() or not is_same_task.any():
        return {}
    columns = {}
    for column, values in enumerate(known.features.columns):
        is_same_value = np.diff(cell_codes(values[by_task])) == 0
        if is_same_value[is_same_task].all():
            columns[column] = is_same_value[~is_same_task].mean()
    return columns


def cell_codes(values: np.ndarray) -> np.ndarray:
    """A number for each cell, which equal cells share. So do missing ones."""
    comparable = values if values.dtype.kind in "biuf" else values.astype(str)
    _, codes = distinct(comparable, name=None)
    return codes


# Encoding the variants.


def variants_at_once(model: Snapshot) -> int:
    numbers_per_variant = N_REFERENCES * math.prod(model.prior.learner.network.row_shape)
    return max(1, _NUMBERS_AT_ONCE // numbers_per_variant)


def made_up_table(features: Frame, id_columns: Frame, hashed_ids: HashedIds) -> Table:
    """A table of made-up rows. `encode` may give it an `X`, which has the features alone."""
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


def _varied(references: Table, variants: list[Variant]) -> Table:
    """The `references` once for each variant, in the order (profiles, variants, references)."""
    rows = references.row_numbers.reshape(-1, 1, N_REFERENCES).repeat(len(variants), axis=1)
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
    return made_up_table(features, ids, references.hashed_ids.take(rows.ravel()))


def encode(model: Snapshot, table: Table, *, n_profiles: int) -> np.ndarray:
    """Encode made-up rows, in the shape (profiles, variants, references, *row)."""
    encoder = model.encoder.table_encoder
    # Making a data frame is slow, and the table's own encoder needs none if the names agree.
    if table.features.columns and not (encoder and encoder.has_columns(table.features.names)):
        table = table._replace(X=model.layout.features_as_table(table.features))
    encoded = model.encoder.features(table)
    return encoded.reshape(n_profiles, -1, N_REFERENCES, *encoded.shape[1:])


def encoded_variants(
    model: Snapshot, references: Table, variants: list[Variant], X_unchanged: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield the variants, some at a time, as `encode` gives them."""
    n_at_once = variants_at_once(model)
    for start in range(0, len(variants), n_at_once):
        table = _varied(references, variants[start : start + n_at_once])
        X = encode(model, table, n_profiles=len(X_unchanged))
        if encoder := model.encoder.table_encoder:
            # A date's effect is its trend, and not that of the weekday on which a shift ends.
            X[..., encoder.calendar_columns] = X_unchanged[..., encoder.calendar_columns]
        yield X
