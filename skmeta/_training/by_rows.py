"""The first stage for a large table: one *pooled* network for all tasks, trained on their rows.

A step on a minibatch of rows is far cheaper than one through each task's solver. So if a table
`is_large`, `fit_prior` first calls `train_by_rows`. The pooled network is then fixed, and its
answers become features of the last layer, which is meta-trained behind it (see `architecture`).

The network's answers are *latents*: its outputs in the form that `family.link` takes. Its weights
are averaged as training goes, and training stops when the risk of left-out tasks stops falling.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from skmeta._data.rounding import MIN_TASKS_TO_SHARE, on_grid
from skmeta._data.rows import Rows
from skmeta._data.scaling import Scaling
from skmeta._families.base import Family
from skmeta._families.links import Link
from skmeta._learners.optimizer import Adam
from skmeta._learners.rows import combined
from skmeta._runtime.device import CPU, to_device, zeros
from skmeta._runtime.seeds import generator, normal
from skmeta.nn import Pooled

# A table is large from this many rows on.
_FEWEST_ROWS = 16_000
# If most tasks have fewer rows than this, each says little alone, and half of `_FEWEST_ROWS` counts
# as large.
_TINY_TASK_ROWS = 8

# The sizes of the hidden layers.
_HIDDEN = (128, 64)
# The network also sees each column as ramps over bins (see `Pooled`). These limit its inputs.
_MAX_BINS_PER_COLUMN = 24
_MAX_BINS = 512
# The bins are placed on this many rows, and the left-out tasks are scored on no more.
_SAMPLE_ROWS = 8000

_BATCH_SIZE = 256
_LEARNING_RATE = 5e-3
_WEIGHT_DECAY = 0.1
# The averaged weights follow the trained ones at a rate that falls to this: over about 200 steps.
_MIN_AVERAGING_RATE = 0.005

# The fraction of tasks that is left out for early stopping, unless the validation tasks are more.
_LEFT_OUT_FRACTION = 0.08
_STEPS_PER_CHECK = 50
# Training stops after this many checks in a row without progress.
_PATIENCE = 4
# Progress is a fall in the left-out risk by this fraction.
_MIN_PROGRESS = 1e-4
_MOST_STEPS = 4000
# The network is used only if its left-out risk is below a constant's by this fraction.
_LEAST_GAIN = 0.005


def is_large(rows: Rows) -> bool:
    """Whether there are enough rows for a pooled network."""
    has_tiny_tasks = np.median(rows.sizes) < _TINY_TASK_ROWS
    return len(rows.y) >= (_FEWEST_ROWS / 2 if has_tiny_tasks else _FEWEST_ROWS)


@dataclass(frozen=True)
class _Table:
    """The rows of all tasks, on the device."""

    X: Tensor  # (rows, features), scaled
    y: Tensor  # (rows,)
    row_weights: Tensor  # (rows,)
    link: Link

    def risk(self, latents: Tensor, indices: Tensor) -> Tensor:
        """The mean weighted loss of the rows at `indices`, given `latents` (rows, latents)."""
        # A link takes (tasks, latents, rows), so the rows pass as one task.
        losses = self.link.losses(latents.T[None], self.y[indices][None])
        return (losses * self.row_weights[indices]).mean()


class _Split(NamedTuple):
    """The indices of the rows that train, and of those that say when to stop."""

    training: np.ndarray
    left_out: np.ndarray


def train_by_rows(
    rows: Rows,
    validation_tasks: np.ndarray,
    scaling: Scaling,
    family: Family,
    *,
    seed: int,
    device: torch.device,
) -> Pooled | None:
    """Train a pooled network, or return None if it does no better than a constant.

    No step is taken on the `validation_tasks`, since the next stage tunes on them.
    """
    rng = np.random.default_rng(seed)
    split = _split_by_task(rows, validation_tasks, rng)

    X = scaling(rows.X)
    y, family_weights = family.for_prior.for_training(rows)
    row_weights = combined(
        np.ones(len(y)), family_weights, scaling.outlier_weights(rows.X), rows.weight
    )
    assert row_weights is not None
    table = _Table(
        to_device(X, device), to_device(y, device), to_device(row_weights, device), family.link
    )
    constant = to_device(_best_constant(family, y, row_weights), device)

    network = _untrained(X[rng.choice(split.training, _SAMPLE_ROWS)], start=constant, seed=seed)
    checked_indices = to_device(rng.permutation(split.left_out)[:_SAMPLE_ROWS], device)
    X_checked = table.X[checked_indices]
    checked_inputs = network.inputs(X_checked)
    constant_risk = table.risk(constant.expand(len(X_checked), -1), checked_indices).item()

    descent = _AveragedDescent(network, table)
    best_risk = (1 - _LEAST_GAIN) * constant_risk
    best_weights = None
    n_checks_without_progress = 0
    while n_checks_without_progress < _PATIENCE and descent.n_steps < _MOST_STEPS:
        batches = rng.choice(split.training, size=(_STEPS_PER_CHECK, _BATCH_SIZE))
        for indices in to_device(batches, device):
            descent.step(indices)

        latents = network.outputs(X_checked, checked_inputs, descent.averaged_weights)
        risk = table.risk(latents, checked_indices).item()
        n_checks_without_progress += 1
        if risk < best_risk:
            if risk <= (1 - _MIN_PROGRESS) * best_risk:
                n_checks_without_progress = 0
            best_risk = risk
            best_weights = [weight.clone() for weight in descent.averaged_weights]

    if best_weights is None:
        return None
    return Pooled(network.columns, network.starts, network.widths, best_weights).cpu()


def _split_by_task(rows: Rows, validation_tasks: np.ndarray, rng: np.random.Generator) -> _Split:
    """Leave out the validation tasks, and then random others if those are too few."""
    other_tasks = np.setdiff1d(np.arange(rows.n_tasks), validation_tasks)
    tasks = np.append(validation_tasks, rng.permutation(other_tasks))
    n_left_out = max(len(validation_tasks), int(_LEFT_OUT_FRACTION * rows.n_tasks))
    return _Split(
        training=rows.row_indices(tasks[n_left_out:]), left_out=rows.row_indices(tasks[:n_left_out])
    )


def _best_constant(family: Family, y: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
    """The latents, (latents,), with the lowest risk among those that ignore the features."""
    outputs = family.best_constant(
        torch.tensor(y, device="cpu"), torch.tensor(row_weights, device="cpu").double()
    )
    return family.link.latent_weights(outputs.numpy()).astype(np.float32)


class _AveragedDescent:
    """Adam on a copy of the network's weights, with a moving average of that copy."""

    def __init__(self, network: Pooled, table: _Table) -> None:
        self.averaged_weights = network.weights
        self.n_steps = 0
        self._network = network
        self._table = table
        self._weights = [weight.clone().requires_grad_() for weight in network.weights]
        self._optimizer = Adam(
            self._weights, _LEARNING_RATE, betas=(0.9, 0.999), weight_decay=_WEIGHT_DECAY
        )

    def step(self, indices: Tensor) -> None:
        """Take one step on the table's rows at `indices`."""
        X = self._table.X[indices]
        with torch.enable_grad():
            latents = self._network.outputs(X, self._network.inputs(X), self._weights)
            risk = self._table.risk(latents, indices)
        gradients = torch.autograd.grad(risk, self._weights)
        for weight, gradient in zip(self._weights, gradients, strict=True):
            weight.grad = gradient.contiguous()
        self._optimizer.step()
        self.n_steps += 1

        # average += rate * (weights - average). The rate starts high, to forget the random start.
        rate = max(_MIN_AVERAGING_RATE, 4 / (self.n_steps + 4))
        torch._foreach_lerp_(self.averaged_weights, self._weights, rate)


def _untrained(sample: np.ndarray, start: Tensor, seed: int) -> Pooled:
    """A network whose answer is near `start` (latents,), with bins that suit the `sample`."""
    device = start.device
    n_features = sample.shape[1]
    n_latents = len(start)
    bins = _quantile_bins(sample)

    rng = generator(seed, CPU)
    weights = []
    for n_in, n_out in pairwise([n_features + len(bins.columns), *_HIDDEN]):
        matrix = normal((n_in, n_out), rng, CPU).to(device) / n_in**0.5
        weights += [matrix, zeros(n_out, device=device)]
    # The last layer starts small and the skip connection at 0, which leaves about the last bias.
    last_matrix = normal((_HIDDEN[-1], n_latents), rng, CPU).to(device) / _HIDDEN[-1] ** 0.5
    skip_matrix = zeros(n_features, n_latents, device=device)
    weights += [0.1 * last_matrix, start.clone(), skip_matrix]
    return Pooled(
        columns=to_device(bins.columns, device),
        starts=to_device(bins.starts, device),
        widths=to_device(bins.widths, device),
        weights=weights,
    )


class _Bins(NamedTuple):
    """Each bin's column, lower edge and width. Every array has the shape (bins,)."""

    columns: np.ndarray
    starts: np.ndarray
    widths: np.ndarray


def _quantile_bins(sample: np.ndarray) -> _Bins:
    """Cut each column of more than two values into bins that hold equal numbers of its rows."""
    ordered = np.sort(sample, axis=0)
    n_distinct = 1 + (np.diff(ordered, axis=0) > 0).sum(axis=0)
    binned_columns = np.flatnonzero(n_distinct > 2)
    bins_per_column = min(_MAX_BINS_PER_COLUMN, _MAX_BINS // max(len(binned_columns), 1))
    ranks = np.linspace(0, len(ordered) - 1, bins_per_column + 1).astype(int)
    # Rounding cannot hide a whole number, so the outer edges leave out the most extreme rows.
    n_hidden = MIN_TASKS_TO_SHARE - 1
    ranks = ranks.clip(n_hidden, len(ordered) - 1 - n_hidden)
    edges = _rounded_edges(ordered[ranks][:, binned_columns].T)  # (binned columns, edges)

    # A frequent value is several quantiles at once. The empty bins between those are dropped.
    column_of_bin, lower_edge = np.nonzero(np.diff(edges, axis=1) > 0)
    starts = edges[column_of_bin, lower_edge]
    ends = edges[column_of_bin, lower_edge + 1]
    return _Bins(binned_columns[column_of_bin], starts, ends - starts)


def _rounded_edges(quantiles: np.ndarray) -> np.ndarray:
    """Round `quantiles` (columns, edges), so that a saved prior shows no single row's value.

    Each edge goes to a grid whose spacing follows from its distance to the nearest other edge.
    """
    distances = np.abs(quantiles[:, :, None] - quantiles[:, None, :])  # (columns, edges, edges)
    to_nearest_edge = np.where(distances > 0, distances, np.inf).min(axis=2, initial=np.inf)
    return on_grid(quantiles, widths=to_nearest_edge).astype(np.float32)
