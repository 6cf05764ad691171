"""Why a grouped model answered as it did: each column's contribution, and the task's.

On the link's scale, a prediction is what a new task would get for the row, plus what the task's own
rows added. The first part is split into Shapley values, against the model's `Background`.

A *walk* starts at a row of the background, and takes on the explained row's sources one at a time,
in a random order. Each source is credited with the change at its step, and its contribution is the
mean over walks. Every walk is also made in the reverse order (antithetic sampling), which makes the
values exact if columns interact only in pairs. All rows take the same walks.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from narwhals.stable.v2.dependencies import is_pandas_dataframe

from skmeta._families.additive import AdditiveFamily
from skmeta._families.base import Family
from skmeta._families.log_link import LogLinkFamily
from skmeta._families.ordinal import OrderedClasses
from skmeta._grouped.cells import plain
from skmeta._grouped.frame import make_table
from skmeta._grouped.names import made_unique
from skmeta._grouped.snapshot import Snapshot
from skmeta._grouped.table import Table
from skmeta._runtime.caches import caching_embeddings

BASELINE = "(baseline)"
TASK = "(task)"
# Mixed rows are predicted so many at a time, or fewer if they would have more than so many numbers.
_ROWS_AT_ONCE = 2048
_NUMBERS_AT_ONCE = 2**20


class Explanation(NamedTuple):
    """For each row, baseline + the sum of contributions + task = the prediction."""

    baseline: np.ndarray  # (rows,)
    columns: list[int]  # indices among the columns of the table of `fit`, in rising order
    contributions: np.ndarray  # (rows, columns)
    task: np.ndarray  # (rows,)


class LinkScale(NamedTuple):
    """How a family's predictive outputs become the one number a row that is explained."""

    family: Family
    latent: int = 0
    sign: float = 1.0
    origin: float = 0.0  # the value for an output of 0

    @classmethod
    def of(cls, family: Family, label: Any) -> "LinkScale":
        if isinstance(family, AdditiveFamily):
            return cls(family, origin=family.center)
        if isinstance(family, LogLinkFamily):
            return cls(family, origin=math.log(family.center))
        if family.targets.are_numbers:
            return cls(family)
        if isinstance(family, OrderedClasses):
            if label is not None:
                raise ValueError(
                    "These classes have an order, so there is one explanation for all of them, "
                    "which explains the log-odds of a higher class. Leave label out, or fit with "
                    "ordinal=False."
                )
            return cls(family)

        labels = family.targets.decode(np.arange(family.n_outputs))
        if label is None and len(labels) == 2:
            return cls(family)
        cells = [plain(each) for each in labels]
        if label is None or plain(label) not in cells:
            raise ValueError(
                f"Pass the class to explain as label=, one of {labels.tolist()}; got {label!r}."
            )
        index = cells.index(plain(label))
        if len(labels) == 2:
            return cls(family, sign=1.0 if index else -1.0)
        return cls(family, latent=index)

    def __call__(self, outputs: torch.Tensor) -> np.ndarray:
        """From outputs (1, outputs, rows) to (rows,)."""
        latents = self.family.link.on_link_scale(outputs.double())
        return self.origin + self.sign * latents[self.latent]


@caching_embeddings()
def explanation_table(model: Snapshot, X: Any, *, label: Any, verbose: int) -> Any:
    """Explain a user's rows, in the kind of table that `fit` got."""
    layout = model.layout
    explanation = explain(model, model.read_to_predict(X), label=label, verbose=verbose)
    # A user's column keeps its name, even if that is "(task)".
    own_names = [layout.names[column] for column in explanation.columns]
    *names, baseline_name, task_name = made_unique([*own_names, BASELINE, TASK])
    columns = {
        baseline_name: explanation.baseline,
        **dict(zip(names, explanation.contributions.T, strict=True)),
        task_name: explanation.task,
    }
    if layout.library == "numpy":
        dtype = [(str(name), float) for name in columns]
        return np.rec.fromarrays(list(columns.values()), dtype=dtype)
    table = make_table(layout.library, columns)
    if is_pandas_dataframe(table) and is_pandas_dataframe(X):
        table.index = X.index
    return table


def explain(model: Snapshot, table: Table, *, label: Any, verbose: int = 0) -> Explanation:
    """Explain the rows of a table that was read for predicting."""
    layout = model.layout
    scale = LinkScale.of(model.family, label)
    background = model.background
    predictions = scale(model.outputs(table))
    table = model.with_times(table)

    roles = {*layout.features, *background.sources.tolist(), layout.exposure}
    columns = sorted(column for column in roles if column is not None)
    contributions = np.zeros((len(predictions), len(columns)))
    baseline = np.empty(len(predictions))
    places_of_sources = np.searchsorted(columns, background.sources)
    orders = _orders_of_walks(background.n_rows, n_sources=len(background.sources))
    n_mixed_rows = np.full(len(predictions), orders.size + len(orders))
    for block in model.encoder.blocks(n_mixed_rows, doing="explaining", verbose=verbose):
        part = table.take(np.arange(block.start, block.stop))
        baseline[block], contributions[block, places_of_sources] = _walk(model, part, orders, scale)

    if layout.exposure is not None and table.offsets is not None:
        # The logarithm of an exposure adds to the link's scale, whatever the other columns are.
        assert isinstance(model.family, LogLinkFamily)
        baseline += background.mean_offset - model.family.usual_offset
        contributions[:, columns.index(layout.exposure)] += table.offsets - background.mean_offset

    # For a new task, the remainder is only rounding.
    remainders = predictions - baseline - contributions.sum(axis=1)
    task = np.where(model.knows(table.keys), remainders, 0.0)
    return Explanation(baseline, columns, contributions, task)


def _orders_of_walks(n_background_rows: int, *, n_sources: int) -> np.ndarray:
    """Each walk's order of the sources, (walks, sources). Walk i is from background row i // 2."""
    rng = np.random.default_rng(0)  # a row always gets the same explanation
    forward = rng.random((n_background_rows, n_sources)).argsort(axis=1)
    both = np.stack([forward, forward[:, ::-1]], axis=1)
    return both.reshape(2 * n_background_rows, n_sources)


def _walk(
    model: Snapshot, table: Table, orders: np.ndarray, scale: LinkScale
) -> tuple[np.ndarray, np.ndarray]:
    """Return the baseline (rows,), and the contributions (rows, sources), for a new task."""
    background = model.background
    learner = model.prior.learner
    network = learner.network
    unadapted, _ = learner.unadapted
    is_time = background.sources == model.layout.time
    own_cells = background.own_cells(table)
    n_walks, n_sources = orders.shape
    step_of_source = orders.argsort(axis=1)  # (walks, sources)

    values = np.empty((len(table.keys), n_walks, n_sources + 1))  # before and after each step
    is_change = np.ones(values.shape, dtype=bool)
    width = max(math.prod(network.row_shape), n_sources)
    n_at_once = int(np.clip(_NUMBERS_AT_ONCE // width, 2, _ROWS_AT_ONCE))
    last_inputs = np.empty(0)
    for start in range(0, values.size, n_at_once):
        points = np.arange(start, min(start + n_at_once, values.size))
        rows, walks, n_steps = np.unravel_index(points, values.shape)
        is_own = step_of_source[walks] < n_steps[:, None]
        X = background.mixed(own_cells, rows=rows, background_rows=walks // 2, is_own=is_own)
        # Tasks that drift are less sure at a later time. NaN stands for the end of training.
        has_own_time = is_own[:, is_time].any(axis=1)
        times = np.where(has_own_time, table.times[rows], np.nan) if learner.drifts else None
        values.flat[points] = scale(model.prior.outputs(unadapted, X, model.placement, times))

        # Rounding may give equal inputs unequal outputs, which must not pass for a contribution.
        inputs = network.scaling(X).reshape(len(X), -1)
        is_change.flat[points[1:]] = (inputs[1:] != inputs[:-1]).any(axis=1)
        is_change.flat[start] = not np.array_equal(inputs[0], last_inputs)
        last_inputs = inputs[-1]

    # Both have the shape (rows, walks, sources).
    changes = np.take_along_axis(np.diff(values, axis=2), step_of_source[None], axis=2)
    counts = np.take_along_axis(is_change[..., 1:], step_of_source[None], axis=2)
    counts |= is_time & learner.drifts
    return values[..., 0].mean(axis=1), np.where(counts, changes, 0.0).mean(axis=1)
