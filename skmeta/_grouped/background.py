"""The few typical rows that `explain` compares a row with, and the rows in between.

A *source* is a column of the user's table that reaches the network: a feature, the time, or a
parent among nested ids. A *mixed* row takes some sources from the row that is being explained, and
the others from a row of the *background*.

A few rows drawn at random would miss a column's mean by a quarter of its standard deviation. So
each source is sorted in a large sample of the stored rows, and cut into equal *strata*, one for
each row of the background. That is a Latin hypercube. The strata are dealt out in the order that
some real rows have, so columns that rise together in the table do so in the background too.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import rankdata

from skmeta._data.outliers import inlier_moments
from skmeta._grouped.cells import as_numbers, holds_numbers, plain
from skmeta._grouped.encoder import NEW_TASK_FOLD, RawFeatures, TableEncoder
from skmeta._grouped.frame import Frame
from skmeta._grouped.layout import Layout
from skmeta._grouped.row_encoder import RowEncoder
from skmeta._grouped.store import RowStore, joined_column
from skmeta._grouped.table import Table

# The sample has so many rows, or fewer of a wide table. Its means are then within about
# 2% of a standard deviation of the table's.
_MOST_SAMPLED = 4096
_FEWEST_SAMPLED = 128
_SAMPLED_NUMBERS = 2**21
_MOST_SAMPLED_TEXTS = 512  # each must be embedded again
_MOST_CANDIDATES = 512  # for the real rows that guide the dealing; the time is quadratic in them
# More rows of background would average a curved model better, and each takes two predictions for
# each source. A wide table gets fewer, so that a row's mixed rows stay within these budgets.
_MOST_ROWS = 32
_FEWEST_ROWS = 4
_MIXED_ROWS_FOR_A_ROW = 1600
_NUMBERS_FOR_A_ROW = 2**20


@dataclass(frozen=True, eq=False)
class Background(ABC):
    sources: np.ndarray  # their indices among the columns of the table of `fit`
    n_rows: int
    mean_offset: float  # the mean logarithm of the stored exposures, or 0

    @abstractmethod
    def own_cells(self, table: Table) -> Any:
        """The rows to explain, in the form that `mixed` takes."""

    @abstractmethod
    def mixed(
        self, own_cells: Any, *, rows: np.ndarray, background_rows: np.ndarray, is_own: np.ndarray
    ) -> np.ndarray:
        """Encode mixed rows, as rows of a new task.

        Mixed row i has the sources marked in ``is_own[i]`` from ``rows[i]`` of `own_cells`, and the
        others from ``background_rows[i]``.
        """


def _affordable_rows(n_features: int, width: int) -> int:
    n_mixed_rows = min(_MIXED_ROWS_FOR_A_ROW, _NUMBERS_FOR_A_ROW // width)
    return int(np.clip(n_mixed_rows // (2 * max(n_features, 1)), _FEWEST_ROWS, _MOST_ROWS))


def background_of(layout: Layout, encoder: RowEncoder, store: RowStore) -> Background:
    """Make the background of a model that holds raw rows. It always gets the same one."""
    rng = np.random.default_rng(0)
    width = max(math.prod(encoder.prior.learner.network.row_shape), len(layout.features))
    most_sampled = _MOST_SAMPLED_TEXTS if encoder.text_columns else _MOST_SAMPLED
    n_sampled = int(np.clip(_SAMPLED_NUMBERS // width, _FEWEST_SAMPLED, most_sampled))
    columns = store.sample_of_raw_rows(n_sampled, rng).columns
    id_columns, features = layout.frames_of(columns)
    by_index = dict(zip(layout.columns_read(), columns, strict=True))

    mean_offset = 0.0
    if layout.exposure is not None:  # a stored exposure is never 0
        mean_offset = float(np.log(as_numbers(by_index[layout.exposure], None)).mean())
    n_rows = min(_affordable_rows(len(layout.features), width), features.n_rows)

    # Even if no encoded column comes from the time, the model is less sure of a later one.
    time_source = [] if layout.time is None else [layout.time]
    table_encoder = encoder.table_encoder
    if table_encoder is None:
        return _RawBackground(
            sources=np.array([*layout.features, *time_source], dtype=int),
            n_rows=n_rows,
            mean_offset=mean_offset,
            layout=layout,
            encoder=encoder,
            columns=_typical_columns(features.columns, n_rows, rng),
        )

    order = encoder.feature_order(layout)
    time = layout.time
    if time is not None and not table_encoder.takes_times_from(layout.names[time]):
        time = None
    raw = RawFeatures(
        frame=features.select(order),
        folds=np.full(features.n_rows, NEW_TASK_FOLD),
        parents=layout.hash_ids(id_columns).parents() if len(layout.ids) > 1 else [],
        times=None if time is None else as_numbers(by_index[time], None),
    )
    # The parents are each column of ids, and then the first two together, the first three, and so
    # on. Those count for the last of their columns.
    parents = [*layout.ids, *layout.ids[1:-1]] if raw.parents else []
    origins = table_encoder.origins(
        features=[layout.features[position] for position in order],
        parents=parents,
        time=time,
    )
    blocks: dict[int, list[int]] = {}  # each source's encoded columns
    for column, origin in enumerate(origins):
        if origin is not None:
            blocks.setdefault(origin, []).append(column)

    sample = table_encoder.encode(raw, with_pooled=False)
    scaling = encoder.prior.learner.network.scaling
    low, high = (scaling.center + end * scaling.scale for end in scaling.ends)
    sample = sample.clip(low, high)  # as the network will, or one typo would move a whole stratum
    X, source_of_column = _typical_rows(sample, list(blocks.values()), n_rows, rng)
    return _EncodedBackground(
        sources=np.array(list(dict.fromkeys([*blocks, *time_source])), dtype=int),
        n_rows=n_rows,
        mean_offset=mean_offset,
        encoder=table_encoder,
        feature_order=order,
        X=X,
        source_of_column=source_of_column,
    )


@dataclass(frozen=True, eq=False)
class _EncodedBackground(Background):
    """For the table's own encoder, which encodes each source apart. So encoded rows are mixed."""

    encoder: TableEncoder
    feature_order: list[int]  # see `RowEncoder.feature_order`
    X: np.ndarray  # (n_rows, width)
    source_of_column: np.ndarray  # (width,): -1 for a column that no source has to itself

    def own_cells(self, table: Table) -> np.ndarray:
        raw = RawFeatures(
            frame=table.features.select(self.feature_order),
            folds=np.full(len(table.keys), NEW_TASK_FOLD),
            parents=table.hashed_ids.parents(),
            times=table.times if self.encoder.takes_times_from(table.time_name) else None,
        )
        return self.encoder.encode(raw, with_pooled=False)

    def mixed(
        self, own_cells: Any, *, rows: np.ndarray, background_rows: np.ndarray, is_own: np.ndarray
    ) -> np.ndarray:
        padded = np.pad(is_own, [(0, 0), (0, 1)])  # so that the source -1 is never the row's own
        X = np.where(padded[:, self.source_of_column], own_cells[rows], self.X[background_rows])
        self.encoder.write_pooled_answers(X, folds=np.full(len(X), NEW_TASK_FOLD))
        return X


@dataclass(frozen=True, eq=False)
class _RawBackground(Background):
    """For a user's transformers, which may combine columns. So raw cells are mixed."""

    layout: Layout
    encoder: RowEncoder
    columns: list[np.ndarray]  # of the features, each with `n_rows` cells

    def own_cells(self, table: Table) -> list[np.ndarray]:
        """Each feature's cells in the background, followed by those in the table."""
        pairs = zip(self.columns, table.features.columns, strict=True)
        cells = [joined_column([typical, _like(typical, own)]) for typical, own in pairs]
        rebuilt = self._encode([column[self.n_rows :] for column in cells], len(table.keys))
        if not np.allclose(rebuilt, self.encoder.features(table), rtol=1e-4, atol=1e-6):
            raise ValueError(
                "explain cannot be used with the transformers in estimator. It builds new rows "
                "from single cells, and the transformers give other results for rows that are "
                "built that way. They may rely on a column's dtype, such as a time zone or the "
                "codes of a categorical. Convert such columns to plain numbers, text or dates, and "
                "fit again."
            )
        return cells

    def mixed(
        self, own_cells: Any, *, rows: np.ndarray, background_rows: np.ndarray, is_own: np.ndarray
    ) -> np.ndarray:
        is_own_feature = is_own.T[: len(self.columns)]  # (features, mixed rows)
        picks = np.where(is_own_feature, self.n_rows + rows, background_rows)
        columns = [cells[pick] for cells, pick in zip(own_cells, picks, strict=True)]
        return self._encode(columns, len(rows))

    def _encode(self, columns: list[np.ndarray], n_rows: int) -> np.ndarray:
        if not columns:
            return self.encoder.through_users_steps(np.zeros((n_rows, 1)))
        X = self.layout.features_as_table(Frame(self.layout.feature_names, columns, n_rows))
        return self.encoder.through_users_steps(X)


def _like(stored: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The cells of a few rows may have been read as objects. Read them as `fit` read its many."""
    if cells.dtype.kind == "O" and stored.dtype.kind in "biuf":
        return as_numbers(cells, None)
    if cells.dtype.kind in "OM" and stored.dtype.kind == "M":
        return np.array([plain(cell) for cell in cells], dtype=stored.dtype)
    return cells


# Strata. A source's *keys* are numbers by which the sample's rows are sorted for it.


def _deal_strata(keys: list[np.ndarray], n_rows: int, rng: np.random.Generator) -> list[np.ndarray]:
    """For each source, say which stratum each row of the background gets."""
    if not keys:
        return []
    candidates = np.column_stack([each[:_MOST_CANDIDATES] for each in keys])
    guides = candidates[_most_representative(candidates, n_rows)]
    # Ties are broken at random, or columns of few values would all rise together.
    return [np.lexsort((rng.random(n_rows), column)).argsort() for column in guides.T]


def _most_representative(keys: np.ndarray, n_rows: int) -> list[int]:
    """Choose so many rows of `keys` (rows, sources), with about the correlations of them all.

    Random rows would have chance correlations, which misplace the effects of interactions. This is
    kernel herding (Chen, Welling and Smola 2010), with the kernel (1 + a . b)^2.
    """
    ranks = rankdata(np.nan_to_num(keys, nan=np.inf), axis=0)
    standardized = (ranks - ranks.mean(axis=0)) / np.maximum(ranks.std(axis=0), 1)
    kernel = (1 + standardized @ standardized.T) ** 2
    to_all = kernel.mean(axis=1)
    to_chosen = kernel.diagonal() / 2
    chosen: list[int] = []
    for n_chosen in range(n_rows):
        # Take the row that brings the chosen rows' moments nearest to those of all rows.
        chosen.append(int((to_chosen - (n_chosen + 1) * to_all).argmin()))
        to_chosen = to_chosen + kernel[chosen[-1]]
    return chosen


def _typical_rows(
    sample: np.ndarray, blocks: list[list[int]], n_rows: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Sum up encoded rows in so many. Also return each column's index in `blocks`, or -1."""
    # Any direction with unequal weights puts a block's equal rows side by side.
    keys = [sample[:, block] @ np.linspace(1, 2, len(block)) for block in blocks]
    strata = _deal_strata(keys, n_rows, rng)
    X = sample[:n_rows].copy()
    block_of_column = np.full(X.shape[1], -1)
    for index, block in enumerate(blocks):
        ascending = sample[:, block][keys[index].argsort()]
        X[:, block] = _means_of_equal_parts(ascending, n_rows)[strata[index]]
        block_of_column[block] = index
    return X, block_of_column


def _means_of_equal_parts(values: np.ndarray, n_parts: int) -> np.ndarray:
    """Cut `values` (rows, columns) into equal parts, which may split a row, and average each."""
    first = values[0]
    departures = values - first  # a constant stays exactly what it is
    size = len(values) / n_parts
    cuts = size * np.arange(n_parts + 1)
    rows = np.minimum(cuts.astype(int), len(values) - 1)
    # The sum up to a cut is that through the cut's row, less the part of that row beyond the cut.
    sums = departures.cumsum(axis=0)[rows] - (rows + 1 - cuts)[:, None] * departures[rows]
    return first + np.diff(sums, axis=0) / size


def _typical_columns(
    columns: list[np.ndarray], n_rows: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Sum up raw columns in so many real cells, as a transformer may know no other values."""
    keys = [_keys_of_cells(cells) for cells in columns]
    typical_columns = []
    for cells, of_cells, strata in zip(columns, keys, _deal_strata(keys, n_rows, rng), strict=True):
        order = of_cells.argsort()
        ascending = of_cells[order]
        picks = ((np.arange(n_rows) + 0.5) * len(cells) / n_rows).astype(int)  # strata's middles
        has_number = np.isfinite(ascending[picks])
        if holds_numbers(cells) and has_number.any():
            [finite] = np.isfinite(ascending).nonzero()
            picks[has_number] = finite[_nearest_to_means(ascending[finite], has_number.sum())]
        typical_columns.append(cells[order[picks[strata]]])
    return typical_columns


def _keys_of_cells(cells: np.ndarray) -> np.ndarray:
    """Numbers and dates are their own keys. Other cells are numbered as they first appear."""
    if holds_numbers(cells) or cells.dtype.kind in "mM":
        return as_numbers(cells, None)
    code_of: dict[str, float] = {}
    return np.array([code_of.setdefault(str(cell), len(code_of)) for cell in cells.tolist()], float)


def _nearest_to_means(ascending: np.ndarray, n_strata: int) -> list[int]:
    """The index of a value near each stratum's mean, such that their mean is the column's."""
    [largest_departure] = inlier_moments([ascending]).largest_departure
    median = np.median(ascending)
    clipped = ascending.clip(median - largest_departure, median + largest_departure)
    indices = []
    shortfall = 0.0  # what the picks so far lack is made up for by the next
    for mean in _means_of_equal_parts(clipped[:, None], n_strata)[:, 0]:
        index = int(np.abs(ascending - (mean + shortfall)).argmin())
        shortfall += mean - ascending[index]
        indices.append(index)
    return indices
