"""Making a user's module take float rows and give logits."""

import torch
from torch import Tensor, nn

from skmeta.nn import Adapter

_EMBEDDINGS = (nn.Embedding, nn.EmbeddingBag)


def has_embeddings(module: nn.Module) -> bool:
    return any(isinstance(layer, _EMBEDDINGS) for layer in module.modules())


def takes_codes(module: nn.Module, rows: Tensor) -> bool:
    """Whether some of the rows' values are looked up in an embedding, so must not be scaled."""
    looked_up: list[Tensor] = []
    hooks = [
        layer.register_forward_pre_hook(lambda _, inputs: looked_up.append(inputs[0].flatten()))
        for layer in module.modules()
        if isinstance(layer, _EMBEDDINGS)
    ]
    for X in (rows, torch.zeros_like(rows)) if hooks else ():
        module(X)
    for hook in hooks:
        hook.remove()
    half = len(looked_up) // 2
    return not all(map(torch.equal, looked_up[:half], looked_up[half:]))


def adapted(module: nn.Module, rows: Tensor) -> nn.Module:
    """The module itself if it will do. `rows` are some of the user's, as they are."""
    takes_integers = False
    try:
        outputs = module(rows)
    except (RuntimeError, TypeError, IndexError):
        if not (has_embeddings(module) and torch.equal(rows, rows.round())):
            raise
        takes_integers, outputs = True, module(rows.long())
    logits = getattr(outputs, "logits", outputs)
    if not isinstance(logits, Tensor):
        return module
    gives_probabilities = bool(
        logits.ndim == 2
        and logits.shape[1] > 1
        and (logits >= 0).all()
        and torch.allclose(logits.sum(1), torch.ones((), device="cpu"), atol=1e-5)
    )
    if gives_probabilities and isinstance(module, nn.Sequential) and type(module[-1]) is nn.Softmax:
        module[-1], gives_probabilities = nn.Identity(), False  # so that its last layer can adapt
    if takes_integers or gives_probabilities or logits is not outputs or logits.ndim == 1:
        return Adapter(module, takes_integers, gives_probabilities).eval()
    return module
