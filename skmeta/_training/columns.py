"""How the default network reads a table's columns: in logarithms or not, how far, and in what bins.

`LearnerSpec.build` calls `column_reader` for the last layer's trainer. All is decided on the
training rows, after they were standardised, and does not depend on a column's unit or origin.

- A skewed column goes in as its logarithm, if that explains the targets better than the column,
  within tasks and between them.
- Beyond the range of training, a column goes on only if its effect is a clear trend. A counter that
  says nothing would otherwise carry a chance slope ever further. If the trend clearly bends, as a
  growth curve does, it goes on with the slope that it has at that end.
- Each column is cut into bins with equal numbers of rows, for the ramps of the hidden layers. A
  column that is constant within tasks is not; see `task_columns`.

The first two are judged by a column's *partial residuals* in a mixed model: the residuals, plus
what the model takes the column to contribute. A prior may be shared, so every saved number that
would be one row's value is rounded.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.polynomial import Polynomial
from scipy.stats import skew

from skmeta._data.rounding import MIN_TASKS_TO_SHARE, on_grid
from skmeta._families.base import Family
from skmeta._learners.last_layer.mixed_model import MixedModel, Sample, fit_mixed_model
from skmeta._learners.task_columns import find_task_columns, rows_by_task
from skmeta._runtime.device import CPU, to_device, to_numpy
from skmeta.nn import Columns, Ramps

# A column is tried as a logarithm if it has at least this skewness, and so many distinct values.
_LEAST_SKEW = 1.0
_FEWEST_VALUES = 10
# The origin of a logarithm lies below the lowest value, by one of these multiples of the median
# distance from it. The one that leaves the least skewness is taken.
_ORIGIN_DISTANCES = 2.0 ** np.arange(-6, 3)

# A trend is judged on the means of this many bins, so that rows which share a shock count once.
_TREND_BINS = 10
# A trend is trusted from this t statistic on, and three quarters at twice as much.
_LEAST_T = 3.0
# The same for a bend. It must be much clearer, as a random walk often seems to have one.
_LEAST_T_OF_BEND = 8.0
_FEWEST_BINS_TO_BEND = 4
_MOST_TRUST = 2.0  # a bend may double a slope

# These limit the hidden layers' inputs.
_MAX_BINS_PER_COLUMN = 12
_MAX_BINS = 512
# All tasks share the shocks of each time, such as the weather, so the time gets more.
_MAX_BINS_OF_TIME = 80
_SAME_AS_TIME = 0.9999  # the correlation from which a column is taken to be the time
_ROWS_PER_BIN = 100
# Quantiles and skewness are taken on at most so many rows.
_SAMPLE_ROWS = 8000
_TINY = 1e-12


class ColumnReader(NamedTuple):
    """The fixed layers of the default network on a table."""

    columns: Columns
    ramps: Ramps


def column_reader(sample: Sample, family: Family, *, has_times: bool) -> ColumnReader:
    """Fit both layers to a `sample` of standardised rows, which is on the CPU."""
    X = to_numpy(sample.X)
    spaced = slice(None, None, -(-len(X) // _SAMPLE_ROWS))
    n_distinct = 1 + (np.diff(np.sort(X[spaced], axis=0), axis=0) > 0).sum(axis=0)
    numeric = np.flatnonzero(n_distinct > 2)

    candidates = np.flatnonzero(n_distinct >= _FEWEST_VALUES)
    skewed = candidates[skew(X[spaced][:, candidates].astype(float)) >= _LEAST_SKEW]
    logarithms = np.array([_logarithm(X[spaced, column]) for column in skewed]).reshape(-1, 4).T
    origins, floors, centers, scales = logarithms
    logs = (np.log(np.maximum(X[:, skewed] - origins, floors)) - centers) / scales

    # The model has each skewed column in both forms.
    both = np.hstack([X, logs.astype(np.float32)])
    model = fit_mixed_model(sample._replace(X=to_device(both, CPU)), family, has_times=has_times)
    log_index = dict(zip(skewed.tolist(), range(X.shape[1], both.shape[1]), strict=True))
    # An indicator has no beyond, and the sample may have missed a rare one.
    trust = np.ones((2, X.shape[1]), dtype=np.float32)
    is_logged = np.zeros(len(skewed), dtype=bool)
    precisions = model.precisions.numpy()
    for column in numeric.tolist():
        forms = [column, log_index[column]] if column in log_index else [column]
        partial_residuals = _partial_residuals(model, both, forms)
        if len(forms) > 1 and _logarithm_is_better(
            both[:, forms], partial_residuals, sample, model
        ):
            is_logged[skewed == column] = True
            X[:, column] = both[:, log_index[column]]
        trust[:, column] = _trust(X[:, column], partial_residuals, precisions)

    ends = _ends(X)
    binned = numeric[~_is_task_column(sample)[numeric]]
    bins = _bins(X[spaced], binned, times=None if sample.times is None else sample.times[spaced])
    return ColumnReader(
        Columns(
            logged=_tensor(skewed[is_logged]),
            logarithms=_tensor(logarithms[:, is_logged]),
            limited=_tensor(numeric),
            ends=ends[:, numeric],
            trust=_tensor(trust[:, numeric]),
        ),
        Ramps(_tensor(bins.columns), _tensor(bins.starts), _tensor(bins.widths), ends),
    )


def _tensor(values: np.ndarray) -> torch.Tensor:
    return to_device(values.astype(np.float32) if values.dtype.kind == "f" else values, CPU)


def _is_task_column(sample: Sample) -> np.ndarray:
    sizes = np.bincount(sample.task_of_row.numpy())
    return find_task_columns(rows_by_task(sample.X, starts=sizes.cumsum() - sizes, sizes=sizes))


def _logarithm(values: np.ndarray) -> tuple[float, float, float, float]:
    """The origin, the floor, the center and the scale of a skewed column's logarithm."""
    values = values.astype(float)
    lowest, _ = _inner_range(values)
    above_lowest = (values - lowest).clip(min=0)
    distances = np.median(above_lowest[above_lowest > 0]) * _ORIGIN_DISTANCES
    skews = skew(np.log(above_lowest[:, None] + distances))
    distance = 2 ** np.round(np.log2(distances[np.abs(skews).argmin()]))
    origin = float(on_grid(lowest - distance, widths=distance))
    floor = distance / 2
    logs = np.log(np.maximum(values - origin, floor))
    return origin, floor, logs.mean(), logs.std()


def _n_hidden(n_rows: int) -> int:
    """How many extreme rows to leave out at each end, as rounding cannot hide a whole number."""
    return min(MIN_TASKS_TO_SHARE - 1, (n_rows - 1) // 2)


def _inner_range(X: np.ndarray) -> np.ndarray:
    """The lowest and the highest value of each column, without its extreme rows: (2, ...)."""
    ranks = [_n_hidden(len(X)), len(X) - 1 - _n_hidden(len(X))]
    return np.partition(X, ranks, axis=0)[ranks]


def _partial_residuals(model: MixedModel, X: np.ndarray, columns: list[int]) -> np.ndarray:
    """The residuals plus what these columns contribute: (rows, latents)."""
    return model.residuals.numpy() + X[:, columns] @ model.coefficients.numpy()[:, columns].T


def _logarithm_is_better(
    forms: np.ndarray, partial_residuals: np.ndarray, sample: Sample, model: MixedModel
) -> bool:
    """Compare two `forms` (rows, 2): a column, and its logarithm.

    A column such as a city's size hardly moves within a task, where either form does. Its form
    shows in the tasks' levels, and decides the answer for a new task that is larger than all.
    """
    tasks = sample.task_of_row.numpy()
    with_levels = partial_residuals + model.levels.numpy()[tasks]

    def lead_in_standard_errors(targets: np.ndarray, weights: np.ndarray) -> float:
        plain, logged = (_squared_errors(form, targets, weights) for form in forms.T)
        gains = np.bincount(tasks, weights * (plain - logged))
        return gains.sum() / (np.linalg.norm(gains) + _TINY)

    within = lead_in_standard_errors(partial_residuals, model.precisions.numpy())
    overall = lead_in_standard_errors(with_levels, sample.weights.numpy())
    return within + overall > 0


def _squared_errors(values: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row's squared distance from a line in `values` through `targets` (rows, latents)."""
    values = values - np.average(values, weights=weights)
    targets = targets - np.average(targets, axis=0, weights=weights)
    slopes = (weights * values) @ targets / (weights @ values**2 + _TINY)
    return np.square(targets - np.outer(values, slopes)).sum(axis=1)


def _explained(values: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    """The weighted sum of squares of `targets` (rows, latents) that a line in `values` explains."""
    centred = values - np.average(values, weights=weights)
    return np.square((weights * centred) @ targets).sum() / (weights @ centred**2 + _TINY)


def _trust(values: np.ndarray, partial_residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The factors on the column's slope below and above its range. They are 0 for chance."""
    edges = np.unique(np.quantile(values[:_SAMPLE_ROWS], np.linspace(0, 1, _TREND_BINS + 1)[:-1]))
    _, bins = np.unique(np.searchsorted(edges, values, side="right"), return_inverse=True)
    totals = np.bincount(bins, weights) + _TINY
    positions = np.bincount(bins, weights * values) / totals
    means = np.stack([np.bincount(bins, weights * r) for r in partial_residuals.T], axis=1)
    means = means / totals[:, None]
    means -= np.average(means, axis=0, weights=totals)

    # The weights are precisions, so by chance alone each degree of freedom adds about 1 to a sum of
    # squares. What a fit leaves over may show that bins differ by more than that.
    of_line = _explained(positions, means, totals) / means.shape[1]
    left_over = (totals @ means**2).mean() - of_line
    trust = _belief(of_line, max(left_over / max(len(totals) - 2, 1), 1), least_t=_LEAST_T)
    if not trust or means.shape[1] > 1 or len(totals) < _FEWEST_BINS_TO_BEND:
        return np.full(2, trust)

    line, parabola = (Polynomial.fit(positions, means[:, 0], n, w=totals**0.5) for n in (1, 2))
    beyond_parabola = totals @ (means[:, 0] - parabola(positions)) ** 2
    of_bend = left_over - beyond_parabola
    bend = min(
        _belief(of_bend, 1, least_t=_LEAST_T - 1),
        _belief(of_bend, beyond_parabola / (len(totals) - 3), least_t=_LEAST_T_OF_BEND),
    )
    ends = positions[[0, -1]]
    at_ends = (parabola.deriv()(ends) / line.deriv()(ends)).clip(0, _MOST_TRUST)
    return trust + bend * (at_ends - trust)


def _belief(explained: float, by_chance: float, *, least_t: float) -> float:
    """How far to believe in a term that explains so much of a sum of squares: from 0 to 1."""
    return max(0.0, 1 - least_t**2 * by_chance / (max(explained, 0) + _TINY))


def _ends(X: np.ndarray) -> torch.Tensor:
    """The `_inner_range` of each standardised column, (2, columns), rounded outwards."""
    lowest, highest = _inner_range(X)
    # The further out a value lies, the fewer rows are near it, so the coarser its grid must be.
    low = on_grid(lowest, widths=np.maximum(np.abs(lowest), 1), rounding=np.floor)
    high = on_grid(highest, widths=np.maximum(np.abs(highest), 1), rounding=np.ceil)
    return _tensor(np.stack([low, high]))


class _Bins(NamedTuple):
    """Each bin's column, lower edge and width. Every array has the shape (bins,)."""

    columns: np.ndarray
    starts: np.ndarray
    widths: np.ndarray


def _bins(sample: np.ndarray, numeric: np.ndarray, *, times: np.ndarray | None) -> _Bins:
    """Cut the `numeric` columns into bins, and the one that holds the time into finer ones."""
    is_time = np.zeros(len(numeric), dtype=bool)
    if times is not None and np.ptp(times) > 0:
        correlations = [np.corrcoef(sample[:, column], times)[0, 1] for column in numeric]
        is_time[np.flatnonzero(np.greater(correlations, _SAME_AS_TIME))[:1]] = True
    usual = _quantile_bins(sample, numeric[~is_time], _MAX_BINS_PER_COLUMN)
    fine = _quantile_bins(sample, numeric[is_time], _MAX_BINS_OF_TIME)
    return _Bins(*map(np.concatenate, zip(usual, fine, strict=True)))


def _quantile_bins(sample: np.ndarray, columns: np.ndarray, most_bins: int) -> _Bins:
    """Cut each of these `columns` into bins that hold equal numbers of its rows."""
    ordered = np.sort(sample[:, columns], axis=0)
    bins_per_column = min(
        most_bins, _MAX_BINS // max(len(columns), 1), len(sample) // _ROWS_PER_BIN
    )
    ranks = np.linspace(0, len(ordered) - 1, bins_per_column + 1).astype(int)
    n_hidden = _n_hidden(len(ordered))
    ranks = ranks.clip(n_hidden, len(ordered) - 1 - n_hidden)
    edges = _rounded_edges(ordered[ranks].T)  # (columns, edges)

    # A frequent value is several quantiles at once. The empty bins between those are dropped.
    column_of_bin, lower_edge = np.nonzero(np.diff(edges, axis=1) > 0)
    starts = edges[column_of_bin, lower_edge]
    ends = edges[column_of_bin, lower_edge + 1]
    return _Bins(columns[column_of_bin], starts, ends - starts)


def _rounded_edges(quantiles: np.ndarray) -> np.ndarray:
    """Round `quantiles` (columns, edges), so that a saved prior shows no single row's value.

    Each edge goes to a grid whose spacing follows from its distance to the nearest other edge.
    """
    distances = np.abs(quantiles[:, :, None] - quantiles[:, None, :])  # (columns, edges, edges)
    to_nearest_edge = np.where(distances > 0, distances, np.inf).min(axis=2, initial=np.inf)
    to_nearest_edge[np.isinf(to_nearest_edge)] = 1  # a column with a single edge has no bin
    return on_grid(quantiles, widths=to_nearest_edge).astype(np.float32)
