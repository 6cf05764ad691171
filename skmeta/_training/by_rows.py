"""The first stage for tables of many rows: one network for all tasks, trained by rows.

Such steps are far cheaper than those through a solver. The weights are averaged as they go, and
training stops when tasks that were left out no longer gain.
"""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from skmeta._data.rounding import on_grid
from skmeta._data.rows import Rows
from skmeta._data.scaling import Scaling
from skmeta._families.base import Family
from skmeta._learners.optimizer import Adam
from skmeta._learners.rows import combined
from skmeta._runtime.device import CPU, to_device, zeros
from skmeta._runtime.seeds import generator, normal
from skmeta.nn import Pooled

_FEWEST_ROWS, _TINY_TASK = 16_000, 8  # half as many will do if the solver has so little to go by
_HIDDEN = (128, 64)
_MOST_BINS, _MOST_RAMPS, _SAMPLE = 24, 512, 8000
_BATCH, _RATE, _DECAY, _SLOWEST_AVERAGE = 256, 5e-3, 0.1, 0.005
_STEPS_PER_CHECK, _PATIENCE, _MOST_STEPS = 50, 4, 4000
_LEFT_OUT = 0.08  # of the tasks, unless the validation tasks are more
_LEAST_GAIN = 0.005  # of a constant's loss


def is_large(rows: Rows) -> bool:
    return len(rows.y) * (2 if np.median(rows.sizes) < _TINY_TASK else 1) >= _FEWEST_ROWS


def train_by_rows(
    rows: Rows,
    waiting: np.ndarray,
    scaling: Scaling,
    family: Family,
    seed: int,
    device: torch.device,
) -> Pooled | None:
    """None if it does no better than a constant. It never learns from the `waiting` tasks."""
    rng, link = np.random.default_rng(seed), family.link
    order = np.append(waiting, rng.permutation(np.setdiff1d(np.arange(rows.n_tasks), waiting)))
    n_left_out = max(len(waiting), int(_LEFT_OUT * rows.n_tasks))
    left_out, pool = rows.row_indices(order[:n_left_out]), rows.row_indices(order[n_left_out:])
    targets, own = family.for_prior.for_training(rows)
    weights = combined(np.ones(len(targets)), own, scaling.outlier_weights(rows.X), rows.weight)
    scaled = scaling(rows.X)
    X, y, w = (to_device(each, device) for each in (scaled, targets, weights))  # type: ignore[arg-type]
    constant = family.best_constant(
        torch.tensor(targets, device="cpu"), torch.tensor(weights, device="cpu").double()
    )
    start = to_device(link.latent_weights(constant.numpy()).astype(np.float32), device)
    net = _untrained(scaled[rng.choice(pool, _SAMPLE)], start, seed)

    def risk(latents: Tensor, places: Tensor) -> Tensor:
        return (link.losses(latents.T[None], y[places][None]) * w[places]).mean()

    checked = to_device(rng.permutation(left_out)[:_SAMPLE], device)
    X_checked, inputs = X[checked], net.inputs(X[checked])
    average, trained = net.weights, [each.clone().requires_grad_() for each in net.weights]
    optimizer = Adam(trained, _RATE, betas=(0.9, 0.999), weight_decay=_DECAY)
    best = (1 - _LEAST_GAIN) * risk(start.expand(len(checked), -1), checked).item()
    kept, n_idle, step = None, 0, 0
    while n_idle < _PATIENCE and step < _MOST_STEPS:
        for places in to_device(rng.choice(pool, (_STEPS_PER_CHECK, _BATCH)), device):
            step, batch = step + 1, X[places]
            with torch.enable_grad():
                loss = risk(net.outputs(batch, net.inputs(batch), trained), places)
            for weight, gradient in zip(trained, torch.autograd.grad(loss, trained), strict=True):
                weight.grad = gradient.contiguous()
            optimizer.step()
            torch._foreach_lerp_(average, trained, max(_SLOWEST_AVERAGE, 4 / (step + 4)))
        now, n_idle = risk(net.outputs(X_checked, inputs, average), checked).item(), n_idle + 1
        if now < best:
            n_idle *= now > (1 - 1e-4) * best
            best, kept = now, [each.clone() for each in average]
    return Pooled(net.columns, net.starts, net.widths, kept).cpu() if kept else None


def _untrained(sample: np.ndarray, start: Tensor, seed: int) -> Pooled:
    """It answers `start`, or nearly. Columns of more than two values get bins of equal shares."""
    ordered, device = np.sort(sample, 0), start.device
    graded = np.flatnonzero((np.diff(ordered, axis=0) > 0).sum(0) > 1)
    n_bins = min(_MOST_BINS, _MOST_RAMPS // max(len(graded), 1))
    quantiles = ordered[np.linspace(0, len(ordered) - 1, n_bins + 1).astype(int)][:, graded].T
    quantiles = _rounded_edges(quantiles)
    column, place = np.nonzero(np.diff(quantiles) > 0)
    starts, ends = quantiles[column, place], quantiles[column, place + 1]
    draws, weights = generator(seed, CPU), []
    for n_in, n_out in pairwise([sample.shape[1] + len(column), *_HIDDEN, len(start)]):
        weights += [
            normal((n_in, n_out), draws, CPU).to(device) / n_in**0.5,
            zeros(n_out, device=device),
        ]
    weights[-2:] = (
        0.1 * weights[-2],
        start.clone(),
        zeros(sample.shape[1], len(start), device=device),
    )
    columns, lows, widths = (
        to_device(each, device) for each in (graded[column], starts, ends - starts)
    )
    return Pooled(columns, lows, widths, weights)


def _rounded_edges(quantiles: np.ndarray) -> np.ndarray:
    """Bins' edges, (columns, edges), each of which would otherwise be one row's value."""
    distances = np.abs(quantiles[:, :, None] - quantiles[:, None, :])
    to_nearest = np.where(distances > 0, distances, np.inf).min(axis=2, initial=np.inf)
    return on_grid(quantiles, widths=to_nearest).astype(np.float32)
