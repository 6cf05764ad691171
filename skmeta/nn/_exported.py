"""An adapted network that runs without the estimator.

`to_module` wraps the adapted module in an `ExportedNetwork`, which also does what the estimator
does around it: scaling the rows before, and calibrating the outputs after.
"""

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
        Whether to return the exponential of that, as for a regressor with a log link.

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
    limit: Any  # a number, or a buffer with the lower and the upper limits
    log_link = False  # for a network that was saved without this attribute

    def __init__(  # noqa: PLR0917 (public, so users may pass these by position)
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
        self.register_buffer("center", _float32_tensor(center))
        self.register_buffer("scale", _float32_tensor(scale))
        if offsets is not None:
            self.register_buffer("offsets", _float32_tensor(offsets))
        if np.ndim(limit) > 0:
            self.register_buffer("limit", _float32_tensor(limit))
        else:
            self.limit = limit
        self.temperature = temperature
        self.log_link = log_link

    def forward(self, X: Tensor) -> Tensor:
        """Compute the outputs for a batch of raw rows."""
        scaled = (X - self.center) / self.scale
        if isinstance(self.limit, Tensor):
            clipped = scaled.clamp(min=self.limit[0], max=self.limit[1])
        else:
            clipped = scaled.clamp(min=-self.limit, max=self.limit)
        outputs = self.module(clipped.to(self.center.dtype)) / self.temperature
        if hasattr(self, "offsets"):  # the buffer exists only if `offsets` were given
            outputs = outputs + self.offsets
        return outputs.exp() if self.log_link else outputs


def _float32_tensor(values: ArrayLike) -> Tensor:
    return torch.tensor(values, dtype=torch.float32, device="cpu")
