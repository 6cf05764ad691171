"""Calibrate the prior's own predictions, which are all that a task without rows gets.

The prior's mean is trained as a starting point, not as a predictor. Alone it is overconfident,
above all if it has learned to tell the training tasks apart by columns that are constant in each.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from skmeta._families.likelihoods import Likelihood, Shrinkage
from skmeta._learners.rows import TaskRows
from skmeta._network.network import Network
from skmeta._runtime.device import to_device

_MOST_TASKS, _MOST_ROWS = 256, 256


def fit_shrinkage(
    unadapted: Callable[[np.ndarray, torch.Tensor], torch.Tensor],
    network: Network,
    likelihood: Likelihood,
    training: TaskRows,
    judges: TaskRows,
) -> Shrinkage:
    """Blend with the constant that suits the `training` rows, as far as suits the `judges`."""
    y, weights = _targets(training)
    constant = likelihood.best_constant(y.flatten(), weights.flatten())
    judges = judges[:_MOST_TASKS]
    judges = replace(judges, sizes=np.minimum(judges.sizes, _MOST_ROWS))
    (y, weights), places = _targets(judges), to_device(judges.places(), judges.X.device)
    blocks = places.split(min(_MOST_ROWS, network.rows_at_once()))
    first = np.zeros(1, dtype=int)
    outputs = torch.cat([unadapted(first, judges.X[b][None]).cpu() for b in blocks], 2)
    return likelihood.shrinkage(outputs, constant, y, weights)


def _targets(rows: TaskRows) -> tuple[torch.Tensor, torch.Tensor]:
    """On the host, as one stack of shape (1, rows). Every task weighs the same."""
    places = to_device(rows.places(), rows.y.device)
    weights = torch.tensor(np.repeat(1 / rows.sizes, rows.sizes))
    if rows.weights is not None:
        weights *= rows.weights[places].cpu()
    return rows.y[places].cpu()[None], weights[None]
