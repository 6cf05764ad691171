"""A last layer whose outputs are averaged over Gaussian weights.

The last-layer learner adapts a Gaussian posterior, not one set of weights. `to_module` puts this
layer at the end of the exported network, so that it answers as the adapted model does.
"""

import torch
from torch import Tensor, nn


class AveragedLinear(nn.Module):
    """The last layer that `to_module` exports for ``adapt_layers="last"``.

    With z for the inputs followed by a 1, it computes
    ``weight @ z / sqrt(floor + z @ covariance @ z)``. So its logits shrink where the task's
    rows left the weights uncertain.

    Parameters
    ----------
    weight : Tensor of shape (n_outputs, n_inputs + 1)
        The mean weights. The last column is the bias.
    covariance : Tensor of shape (n_inputs + 1, n_inputs + 1) or (n_inputs + 1,)
        Their scaled covariance, or its diagonal part.
    floor : float
        What is added to the variance under the square root.
    most_lift : float, default=None
        For a log link, under which uncertainty raises the mean. If it is given, the layer computes
        ``weight @ z + min(z @ covariance @ z, most_lift)`` instead.
    factors : Tensor of shape (rank, n_inputs + 1), default=None
        The covariance's other part, ``factors.T @ diag(scales) @ factors``. It is left out unless
        `scales` is given too.
    scales : Tensor of shape (rank,), default=None
        The weight of each factor, which may be negative.

    Examples
    --------
    >>> import torch
    >>> from skmeta.nn import AveragedLinear
    >>> AveragedLinear(torch.tensor([[5.0, 1.0]]), 1.5 * torch.eye(2), 1.0)(torch.ones(1, 1)).item()
    3.0
    """

    covariance: Tensor
    factors: Tensor
    scales: Tensor
    most_lift: float | None = None  # for a layer that was saved without this attribute

    def __init__(  # noqa: PLR0917 (public, so users may pass these by position)
        self,
        weight: Tensor,
        covariance: Tensor,
        floor: float,
        most_lift: float | None = None,
        factors: Tensor | None = None,
        scales: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight.float())
        self.register_buffer("covariance", covariance.float())
        if factors is not None and scales is not None:
            self.register_buffer("factors", factors.float())
            self.register_buffer("scales", scales.float())
        self.floor = floor
        self.most_lift = most_lift

    def forward(self, X: Tensor) -> Tensor:
        """Compute the logits for a batch of inputs."""
        z = nn.functional.pad(X, (0, 1), value=1.0)  # (n_rows, n_inputs + 1)
        means = z @ self.weight.T
        variances = self._variances(z)[:, None]
        if self.most_lift is not None:
            return means + variances.clamp(max=self.most_lift)
        return means * torch.rsqrt(self.floor + variances)

    def _variances(self, z: Tensor) -> Tensor:
        """Compute z @ covariance @ z for each row, with the factors' part if there is one."""
        is_full_matrix = self.covariance.dim() == 2
        product = z @ self.covariance if is_full_matrix else z * self.covariance
        variances = (product * z).sum(dim=1)
        if hasattr(self, "factors"):  # the buffer exists only if `factors` and `scales` were given
            variances = variances + (z @ self.factors.T).square() @ self.scales
        # With negative scales, rounding can take a small variance below 0.
        return variances.clamp(min=0)
