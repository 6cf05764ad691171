"""An adapted network that stands on its own."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn


class ExportedNetwork(nn.Module):
    """What `to_module` returns: raw rows in, calibrated logits out.

    It computes ``module(clip((X - center) / scale, -limit, limit)) / temperature + offsets``.

    Parameters
    ----------
    module : torch.nn.Module
        The network with its adapted weights.
    center, scale : array-like
        The standardisation. Both broadcast against one row.
    limit : float or array-like of shape (2, ...)
        Where standardised values are clipped: on both sides, or below and above in each column.
    temperature : float
        What the outputs are divided by.
    offsets : array-like, default=None
        What is then added to each output.
    log_link : bool, default=False
        Whether all that is the logarithm of the result.

    Examples
    --------
    >>> import torch
    >>> from skmeta.nn import ExportedNetwork
    >>> ExportedNetwork(torch.nn.Identity(), [1], [2], 8, 2)(torch.tensor([[5.0], [99.0]]))
    tensor([[1.],
            [4.]])
    """

    center: Tensor
    scale: Tensor
    limit: Any
    log_link = False

    def __init__(
        self,
        module: nn.Module,
        center: ArrayLike,
        scale: ArrayLike,
        limit: float | ArrayLike,
        temperature: float,
        offsets: ArrayLike | None = None,
        log_link: bool = False,
    ) -> None:
        super().__init__()
        self.module = module
        self.register_buffer("center", torch.tensor(center, dtype=torch.float32, device="cpu"))
        self.register_buffer("scale", torch.tensor(scale, dtype=torch.float32, device="cpu"))
        if offsets is not None:
            self.register_buffer(
                "offsets", torch.tensor(offsets, dtype=torch.float32, device="cpu")
            )
        if np.ndim(limit):
            self.register_buffer("limit", torch.tensor(limit, dtype=torch.float32, device="cpu"))
        else:
            self.limit = limit
        self.temperature = temperature
        self.log_link = log_link

    def forward(self, X: Tensor) -> Tensor:
        """Compute the outputs for a batch of raw rows."""
        ends = self.limit if isinstance(self.limit, Tensor) else (-self.limit, self.limit)
        scaled = ((X - self.center) / self.scale).clamp(ends[0], ends[1])
        outputs = self.module(scaled.to(self.center.dtype)) / self.temperature
        outputs = outputs + getattr(self, "offsets", 0)
        return outputs.exp() if self.log_link else outputs
