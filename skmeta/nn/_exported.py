"""The modules that `to_module` builds, so that an adapted network runs without the estimator.

`ExportedNetwork` wraps the adapted module, and does what the estimator does around it: scaling the
rows before, and calibrating the outputs after. The last-layer learner adapts a Gaussian posterior,
not one set of weights, so its module ends in an `AveragedLinear`, which averages over that.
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
        Whether to return the exponential of the outputs, as for a regressor with a log link.
    last_step : torch.nn.Module, default=None
        What is applied to the result, such as clipping it to the range of a regressor's targets.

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
        last_step: nn.Module | None = None,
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
        self.last_step = last_step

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
        if self.log_link:
            outputs = outputs.exp()
        last_step = getattr(self, "last_step", None)  # a saved network may lack the attribute
        return outputs if last_step is None else last_step(outputs)


def _float32_tensor(values: ArrayLike) -> Tensor:
    return torch.tensor(values, dtype=torch.float32, device="cpu")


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
        Set this for a log link, under which uncertainty raises the mean. If it is given, the layer
        computes ``weight @ z + min(z @ covariance @ z, most_lift)`` instead.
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


class CumulativeLogits(nn.Module):
    """Turns the log-odds of "this class or a lower one" into the log probability of each class.

    It ends the network that `to_module` exports for ordered classes. Its input has a column for
    each class but the highest, in the classes' order. Output i is for the class of ``ranks[i]``.
    """

    ranks: Tensor

    def __init__(self, ranks: Tensor) -> None:
        super().__init__()
        self.register_buffer("ranks", ranks)

    @staticmethod
    def log_probabilities(below: Tensor, above: Tensor) -> Tensor:
        """Compute log(sigmoid(above) - sigmoid(below)), in a form that does not cancel."""
        log_sigmoid = nn.functional.logsigmoid
        gaps = (above - below).clamp(min=torch.finfo(above.dtype).tiny)
        return log_sigmoid(above) + log_sigmoid(-below) + (-(-gaps).expm1()).log()

    @classmethod
    def by_rank(cls, cumulative: Tensor) -> Tensor:
        """Map (batch, classes - 1, ...) to the log probabilities (batch, classes, ...)."""
        log_sigmoid = nn.functional.logsigmoid
        lowest = log_sigmoid(cumulative[:, :1])
        middle = cls.log_probabilities(cumulative[:, :-1], cumulative[:, 1:])
        highest = log_sigmoid(-cumulative[:, -1:])
        return torch.cat([lowest, middle, highest], dim=1)

    def forward(self, cumulative: Tensor) -> Tensor:
        return self.by_rank(cumulative)[:, self.ranks]
