"""Making a user's module take float rows and return logits, as the learners expect.

Before training, `_training.user_module` tries the module on a few of the user's rows. The functions
here see how it behaves, and wrap it in an `Adapter` if it needs one. The wrapper is saved with the
module, so its attributes' names are part of the saved format.
"""

from typing import Any

import torch
from torch import Tensor, nn

# A probability of 0 counts as this, so that its logit is finite.
_SMALLEST_PROBABILITY = 1e-30
_EMBEDDINGS = (nn.Embedding, nn.EmbeddingBag)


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


def has_embeddings(module: nn.Module) -> bool:
    return any(isinstance(layer, _EMBEDDINGS) for layer in module.modules())


def takes_codes(module: nn.Module, rows: Tensor) -> bool:
    """Whether some of the rows' values are looked up in an embedding, so must not be scaled.

    Such values are *codes*, like the ids of tokens. Having an embedding is not enough, because a
    positional embedding looks up the same indices for any rows.
    """
    if not has_embeddings(module):
        return False
    lookups_for_rows = _embedding_lookups(module, rows)
    lookups_for_zeros = _embedding_lookups(module, torch.zeros_like(rows))
    if len(lookups_for_rows) != len(lookups_for_zeros):
        return True
    return not all(map(torch.equal, lookups_for_rows, lookups_for_zeros))


def _embedding_lookups(module: nn.Module, rows: Tensor) -> list[Tensor]:
    """Run the module, and return the indices that each call of an embedding got."""
    lookups: list[Tensor] = []
    hooks = [
        layer.register_forward_pre_hook(lambda _, inputs: lookups.append(inputs[0].flatten()))
        for layer in module.modules()
        if isinstance(layer, _EMBEDDINGS)
    ]
    module(rows)
    for hook in hooks:
        hook.remove()
    return lookups


def with_adapter(module: nn.Module, rows: Tensor) -> nn.Module:
    """Return the module, inside an `Adapter` if it needs one. `rows` are unscaled user's rows.

    If the module is a `Sequential` that ends in a softmax, that layer is removed, in place.
    """
    takes_integers = False
    try:
        outputs = module(rows)
    except (RuntimeError, TypeError, IndexError):
        are_whole_numbers = torch.equal(rows, rows.round())
        if not (has_embeddings(module) and are_whole_numbers):
            raise
        takes_integers = True
        outputs = module(rows.long())

    logits = getattr(outputs, "logits", outputs)
    if not isinstance(logits, Tensor):
        return module  # no adapter can help, and the caller refuses such outputs

    gives_probabilities = _are_probabilities(logits)
    if gives_probabilities and isinstance(module, nn.Sequential) and type(module[-1]) is nn.Softmax:
        # Dropping the softmax, rather than taking logs after it, lets the last layer adapt alone.
        module[-1] = nn.Identity()
        gives_probabilities = False

    gives_plain_matrix = logits is outputs and logits.ndim != 1
    if takes_integers or gives_probabilities or not gives_plain_matrix:
        return Adapter(module, takes_integers, gives_probabilities).eval()
    return module


def _are_probabilities(outputs: Tensor) -> bool:
    """Whether each row of the outputs is a distribution over two or more classes."""
    return bool(
        outputs.ndim == 2
        and outputs.shape[1] > 1
        and (outputs >= 0).all()
        and torch.allclose(outputs.sum(dim=1), torch.ones((), device="cpu"), atol=1e-5)
    )
