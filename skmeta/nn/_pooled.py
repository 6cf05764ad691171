"""The network that is trained on the rows of all tasks together."""

import torch
from torch import Tensor, nn


class Pooled(nn.Module):
    """A fixed network in front of the default one. It appends its outputs to each row.

    Its first layer also gets `columns` of the row as ramps, each rising from -1/2 to 1/2 over one
    bin. Its `weights` are a matrix and a bias for each layer, and then the row's own slopes.
    """

    columns: Tensor
    starts: Tensor
    widths: Tensor

    def __init__(
        self, columns: Tensor, starts: Tensor, widths: Tensor, weights: list[Tensor]
    ) -> None:
        super().__init__()
        self._n_weights = len(weights)
        given = {"columns": columns, "starts": starts, "widths": widths}
        for name, value in (given | {f"weight{i}": w for i, w in enumerate(weights)}).items():
            self.register_buffer(name, value)

    @property
    def weights(self) -> list[Tensor]:
        return [self.get_buffer(f"weight{i}") for i in range(self._n_weights)]

    def inputs(self, X: Tensor) -> Tensor:
        ramps = (X.index_select(1, self.columns) - self.starts).div_(self.widths).clamp_(0, 1)
        return torch.cat([X.clamp(-3, 3), ramps.sub_(0.5).mul_(0.6)], 1)

    @staticmethod
    def outputs(X: Tensor, inputs: Tensor, weights: list[Tensor]) -> Tensor:
        hidden = torch.addmm(weights[1], inputs, weights[0])
        for matrix, bias in zip(weights[2:-1:2], weights[3::2], strict=True):
            hidden = torch.addmm(bias, hidden.relu(), matrix)
        return torch.addmm(hidden, X, weights[-1])

    def forward(self, X: Tensor) -> Tensor:
        return torch.cat([X, self.outputs(X, self.inputs(X), self.weights)], 1)
