"""Cholesky factors for stacks of positive definite matrices, safe to use in a CUDA graph.

`torch.linalg.cholesky` reads its status back to the host, which a graph cannot capture.
`cholesky_ex` does not, but where it fails it returns a half-finished factor of plausible numbers.
So `newton` and `symmetric_head` call it only through this file, which handles that failure.
"""

from typing import NamedTuple

import torch
from torch import Tensor

# Jitter is added to the diagonal of a matrix that fails, as this fraction of each entry. It is
# about the rounding error of 1,000 sums in float32.
_JITTER = 1e-4


class Cholesky(NamedTuple):
    """Lower triangular factors (tasks, n, n), and which tasks needed jitter (tasks,)."""

    factor: Tensor
    needed_jitter: Tensor


def cholesky(matrices: Tensor) -> Cholesky:
    """Factorise each matrix, with a slightly larger diagonal if rounding has made it indefinite.

    A matrix that fails even then gets a factor of NaN, and so does whatever uses it.
    """
    factor, status = torch.linalg.cholesky_ex(matrices)
    failed = status != 0
    # Only on the CPU does it cost nothing to ask whether a second attempt is needed.
    if matrices.is_cpu and not failed.any():
        return Cholesky(factor, needed_jitter=failed)

    jittered = matrices.clone()
    jittered.diagonal(dim1=1, dim2=2).mul_(torch.where(failed[:, None], 1 + _JITTER, 1.0))
    factor, status = torch.linalg.cholesky_ex(jittered)
    factor = factor.masked_fill(status[:, None, None] != 0, torch.nan)
    return Cholesky(factor, needed_jitter=failed)


def invert(matrices: Tensor) -> Tensor:
    """The inverse of each matrix.

    On CUDA, torch may hand `inv_ex` and `cholesky_inverse` to MAGMA, which waits for the device
    and so cannot be captured. A triangular solve goes to cuBLAS.
    """
    factor = cholesky(matrices).factor
    identity = torch.eye(factor.shape[1], dtype=factor.dtype, device=factor.device)
    inverse_factor = torch.linalg.solve_triangular(factor, identity, upper=False)
    return inverse_factor.mT @ inverse_factor
