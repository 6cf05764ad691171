"""Logits and error rates, of fixed weights and of randomised ones."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from skmeta._learners.gaussians import Gibbs
from skmeta._network.network import Network
from skmeta._network.rows import TaskRows
from skmeta._runtime.device import full_precision, working_set
from skmeta._runtime.seeds import normal

_DRAWS_PER_BLOCK = 256
_FEWEST_PASSES, _MOST_PASSES = 4, 50


def fixed_logits(network: Network, weights: Tensor, X: Tensor) -> Tensor:
    """(tasks, classes, rows).

    Dense layers run in float64, so that rounding cannot tie a row's answer to its batch.
    """
    if network.dense is not None and network.device.type != "mps":
        weights, X = weights.double(), X.double()
    with full_precision(network.device):
        return network.logits(weights, X)


def rows_at_once(network: Network, n_tasks: int = 1) -> int:
    return max(1, working_set(network.device) // (n_tasks * network.row_cost))


def _blocks(
    rows: TaskRows, counts: np.ndarray, width: int
) -> Iterator[tuple[Tensor | slice, Tensor, Tensor, Tensor]]:
    """Walk `counts` rows of each task, wrapping round, `width` at a time.

    It yields the tasks that still have rows, their X and y, and which entries count.
    """
    starts, sizes = rows.on_device()
    limits = torch.as_tensor(counts[:, None]).to(starts)
    for start in range(0, counts.max(), width):
        active = np.flatnonzero(counts > start)
        tasks = slice(None) if len(active) == len(rows) else torch.as_tensor(active).to(starts)
        positions = torch.arange(start, start + width, device=starts.device)
        index = starts[tasks] + positions % sizes[tasks]
        yield tasks, rows.X[index], rows.y[index], positions < limits[tasks]


def scored_logits(
    network: Network, weights: Tensor, rows: TaskRows
) -> Iterator[tuple[Tensor | slice, Tensor, Tensor, Tensor]]:
    """Every row once, in blocks: tasks, logits, labels, and which entries count."""
    width = min(rows_at_once(network, len(rows)), rows.sizes.max())
    for tasks, X, y, counted in _blocks(rows, rows.sizes, int(width)):
        yield tasks, fixed_logits(network, weights[tasks], X), y, counted


def fixed_errors(network: Network, weights: Tensor, rows: TaskRows) -> np.ndarray:
    wrong = rows.y.new_zeros(len(rows))
    for tasks, logits, y, counted in scored_logits(network, weights, rows):
        wrong[tasks] += ((logits.argmax(1) != y) & counted).sum(1)
    return wrong.cpu().numpy() / rows.sizes


def _draws_outputs(network: Network, gibbs: Gibbs) -> bool:
    # Anywhere else, convolutions above all, drawing outputs is not drawing weights.
    return network.dense is not None and not len(gibbs.factors)


def draws_at_once(network: Network, gibbs: Gibbs) -> int:
    cheap = _draws_outputs(network, gibbs)
    return _DRAWS_PER_BLOCK if cheap else min(_DRAWS_PER_BLOCK, network.tasks_at_once(1))


def randomized_labels(
    network: Network, gibbs: Gibbs, X: Tensor, generator: torch.Generator, share_draws: bool = False
) -> Tensor:
    """(tasks, rows), with new weights for each row. Tasks may `share_draws` of the noise."""

    def noise(*shape: int) -> Tensor:
        return normal(shape, generator, X.device)

    n_tasks, n_rows = X.shape[:2]
    with full_precision(network.device):
        if network.dense is not None and _draws_outputs(network, gibbs):
            z = noise(1 if share_draws else n_tasks, network.dense.n_units, n_rows)
            return network.dense.sampled_logits(gibbs.mean, gibbs.std.square(), X, z).argmax(1)
        labels = []
        for task in range(n_tasks):
            if task == 0 or not share_draws:
                z, factor_z = noise(n_rows, network.n_weights), noise(n_rows, len(gibbs.factors))
            weights = torch.addcmul(gibbs.mean[task], gibbs.std[task], z)
            weights.addmm_(factor_z * gibbs.factor_scale[task], gibbs.factors)
            labels.append(network.logits(weights, X[task, :, None])[..., 0].argmax(1))
        return torch.stack(labels)


def randomized_errors(
    network: Network, gibbs: Gibbs, rows: TaskRows, generator: torch.Generator, share_draws: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each task's error over whole passes through its rows, and the number of passes.

    That number depends on sizes alone, and caps the work for large tasks and networks.
    """
    cheap = _draws_outputs(network, gibbs)
    affordable = min(10**5, (10**10 if cheap else 10**8) // network.n_weights)
    passes = np.clip(affordable // rows.sizes, _FEWEST_PASSES, _MOST_PASSES)
    wrong = rows.y.new_zeros(len(rows))
    for tasks, X, y, counted in _blocks(rows, passes * rows.sizes, draws_at_once(network, gibbs)):
        labels = randomized_labels(network, gibbs[tasks], X, generator, share_draws)
        wrong[tasks] += ((labels != y) & counted).sum(1)
    return wrong.cpu().numpy() / (passes * rows.sizes), passes
