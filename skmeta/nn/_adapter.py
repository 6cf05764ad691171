"""What goes around a user's module that takes integers, or gives no plain logits."""

from typing import Any

from torch import Tensor, nn


class Adapter(nn.Module):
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
        return outputs.clamp(min=1e-30).log() if self.gives_probabilities else outputs
