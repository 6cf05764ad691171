"""The wrapper that makes a user's module take float rows and return a matrix of logits.

`_network.adapter` finds out whether a module needs it. The wrapper is then saved with the module,
so its attributes' names are part of the saved format.
"""

from typing import Any

from torch import Tensor, nn

# A probability of 0 counts as this, so that its logit is finite.
_SMALLEST_PROBABILITY = 1e-30


class Adapter(nn.Module):
    """Convert a module's inputs and outputs.

    An output with the attribute `logits` is unpacked, and a vector becomes a column.

    Parameters
    ----------
    module : torch.nn.Module
        The user's module.
    takes_integers : bool
        Whether the rows must be cast to integers, as for an embedding.
    gives_probabilities : bool
        Whether the module ends in a softmax, which a logarithm then undoes.
    """

    def __init__(self, module: nn.Module, takes_integers: bool, gives_probabilities: bool) -> None:
        super().__init__()
        self.module = module
        self.takes_integers = takes_integers
        self.gives_probabilities = gives_probabilities

    def forward(self, X: Tensor) -> Any:
        outputs = self.module(X.long() if self.takes_integers else X)
        outputs = getattr(outputs, "logits", outputs)
        if isinstance(outputs, Tensor) and outputs.ndim == 1:
            outputs = outputs[:, None]
        if self.gives_probabilities:
            return outputs.clamp(min=_SMALLEST_PROBABILITY).log()
        return outputs
