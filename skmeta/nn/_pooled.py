"""The fixed network that some saved priors for large tables have in front of their own.

It was trained on the rows of all tasks together, so it answers as if they were one task. The
prior's last layer gets that answer as a feature, and adapts it to each task. Saved priors hold this
module, so its buffers' names and the constants below are part of the saved format.
"""

import torch
from torch import Tensor, nn

# The hidden layers see standardised values clipped to this size, on both sides.
_INPUT_LIMIT = 3
# A ramp rises by this much, centred on 0.
_RAMP_HEIGHT = 0.6


class Pooled(nn.Module):
    """A ReLU network with a linear skip connection, which appends its outputs to each row.

    Besides the row, its first layer gets *ramps*. A ramp follows one column: it is flat below a
    bin, rises linearly across the bin, and is flat above it. For the bin from 1 to 3, the values
    0, 2 and 9 give -0.3, 0 and 0.3.

    Parameters
    ----------
    columns, starts, widths : Tensor of shape (n_ramps,)
        Each ramp's column, and the lower edge and the width of its bin.
    weights : list of Tensor
        A matrix (n_in, n_out) and a bias for each layer in turn, and last the matrix of the skip
        connection, (n_features, n_outputs). They are buffers, so no learner changes them.
    """

    columns: Tensor
    starts: Tensor
    widths: Tensor

    def __init__(
        self, columns: Tensor, starts: Tensor, widths: Tensor, weights: list[Tensor]
    ) -> None:
        super().__init__()
        self.register_buffer("columns", columns)
        self.register_buffer("starts", starts)
        self.register_buffer("widths", widths)
        self._n_weights = len(weights)
        for index, weight in enumerate(weights):
            self.register_buffer(f"weight{index}", weight)

    @property
    def weights(self) -> list[Tensor]:
        return [self.get_buffer(f"weight{index}") for index in range(self._n_weights)]

    def inputs(self, X: Tensor) -> Tensor:
        """Compute what the first layer gets, of shape (n_rows, n_features + n_ramps)."""
        fractions_of_bin = (X.index_select(1, self.columns) - self.starts).div_(self.widths)
        ramps = fractions_of_bin.clamp_(0, 1).sub_(0.5).mul_(_RAMP_HEIGHT)
        return torch.cat([X.clamp(-_INPUT_LIMIT, _INPUT_LIMIT), ramps], dim=1)

    @staticmethod
    def outputs(X: Tensor, inputs: Tensor, weights: list[Tensor]) -> Tensor:
        """Compute the answers, (n_rows, n_outputs), from rows, their `inputs` and any weights."""
        first_matrix, first_bias, *later_layers, skip_matrix = weights
        hidden = torch.addmm(first_bias, inputs, first_matrix)
        for matrix, bias in zip(later_layers[::2], later_layers[1::2], strict=True):
            hidden = torch.addmm(bias, hidden.relu(), matrix)
        return torch.addmm(hidden, X, skip_matrix)

    def forward(self, X: Tensor) -> Tensor:
        answers = self.outputs(X, self.inputs(X), self.weights)
        return torch.cat([X, answers], dim=1)
