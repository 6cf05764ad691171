"""For arithmetic that is written once, and runs on torch's tensors and on numpy's arrays alike.

A call into torch takes about five times as long as one into numpy, however small the array. So a
few rows on the CPU are predicted in numpy, by the very functions that train and predict in torch.
Those keep to the operators and methods that both have, and to the helpers here.
"""

from typing import Any, TypeAlias

import numpy as np
import torch

Array: TypeAlias = Any  # a tensor, or a numpy array
FEW_ROWS = 128  # up to about this many are predicted sooner by numpy, and more by torch


def library_of(array: Array) -> Any:
    """numpy or torch, for the functions that both have under one name."""
    return np if isinstance(array, np.ndarray) else torch


def like(reference: Array, values: np.ndarray) -> Array:
    """The `values` in the library and on the device of `reference`."""
    if isinstance(reference, np.ndarray):
        return values
    return torch.tensor(values, device=reference.device)


def columns_of(X: Array, indices: Array) -> Array:
    """A copy of ``X[:, indices]``, in each library's quickest way."""
    return X.take(indices, axis=1) if isinstance(X, np.ndarray) else X.index_select(1, indices)


def as_tensor(array: Array) -> torch.Tensor:
    """A tensor that shares the array's memory."""
    return torch.from_numpy(array) if isinstance(array, np.ndarray) else array


def clipped(array: Array, low: Any = None, high: Any = None) -> Array:
    """``array.clip(low, high)``. In numpy, that method spends most of its time on its arguments."""
    if not isinstance(array, np.ndarray):
        return array.clamp(low, high)
    if low is not None:
        array = np.maximum(array, low)
    return array if high is None else np.minimum(array, high)
