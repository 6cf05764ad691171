"""An adapted network that stands on its own."""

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
    limit : float
        Where standardised values are clipped.
    temperature : float
        What the outputs are divided by.
    offsets : array-like, default=None
        What is then added to each output.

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

    def __init__(
        self,
        module: nn.Module,
        center: ArrayLike,
        scale: ArrayLike,
        limit: float,
        temperature: float,
        offsets: ArrayLike | None = None,
    ) -> None:
        super().__init__()
        self.module = module
        self.register_buffer("center", torch.tensor(center, dtype=torch.float32))
        self.register_buffer("scale", torch.tensor(scale, dtype=torch.float32))
        if offsets is not None:
            self.register_buffer("offsets", torch.tensor(offsets, dtype=torch.float32))
        self.limit = limit
        self.temperature = temperature

    def forward(self, X: Tensor) -> Tensor:
        """Compute the outputs for a batch of raw rows."""
        scaled = ((X - self.center) / self.scale).clamp(-self.limit, self.limit)
        outputs = self.module(scaled.to(self.center.dtype)) / self.temperature
        return outputs + getattr(self, "offsets", 0)
