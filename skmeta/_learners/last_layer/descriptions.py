"""Classes' descriptions as further rows, which only the class-symmetric head's regression sees.

The solver adds them just before it solves some rows, and only for the classes of those rows. So a
second prior learns nothing of the later rows' classes, and no certificate counts a description.
"""

from dataclasses import replace

import numpy as np
import torch

from skmeta._data.rows import task_indices
from skmeta._data.scaling import Scaling
from skmeta._learners.rows import TaskRows
from skmeta._network.encoding import encode
from skmeta._network.network import Network
from skmeta._runtime.device import to_device, to_numpy


def with_descriptions(rows: TaskRows, scaling: Scaling, network: Network) -> TaskRows:
    """Each task's rows, and after them one row of weight 1 for each of its described classes."""
    labels, descriptions = rows.host.label, rows.host.descriptions
    if labels is None or descriptions is None:
        return rows
    indices = rows.indices()
    task_of_row = task_indices(rows.sizes)
    weights = np.ones(len(indices), dtype=np.float32)
    if rows.weights is not None:
        weights = to_numpy(rows.weights)[indices]

    # One row stands for each described class of each task, and lends the description its target.
    is_described = ~np.isnan(descriptions.reshape(len(descriptions), -1)[:, 0])
    candidates = np.flatnonzero(is_described[labels[indices]] & (weights > 0))
    if not len(candidates):
        return rows
    task_and_class = np.column_stack([task_of_row, rows.host.y[indices]])[candidates]
    examples = candidates[np.unique(task_and_class, axis=0, return_index=True)[1]]

    device = rows.X.device
    codes, code_of_example = np.unique(labels[indices[examples]], return_inverse=True)
    encoded = encode(descriptions[codes], scaling, network)[to_device(code_of_example, device)]
    X = torch.cat([rows.X[to_device(indices, device)], encoded])
    weights = np.concatenate([weights, np.ones(len(examples), dtype=weights.dtype)])
    sources = np.concatenate([indices, indices[examples]])
    tasks = np.concatenate([task_of_row, task_of_row[examples]])

    order = np.argsort(tasks, kind="stable")
    host = rows.host.take(sources[order], np.bincount(tasks, minlength=len(rows)))
    return replace(
        rows,
        X=X[to_device(order, device)],
        y=rows.y[to_device(sources[order], rows.y.device)],
        weights=to_device(weights[order], rows.y.device),
        host=host,
        starts=host.starts,
        sizes=host.sizes,
        outlier_weights=None,
    )
