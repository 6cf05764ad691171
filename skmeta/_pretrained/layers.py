"""Running a pretrained model in two parts, with other weights in its top layers.

A row's *state* is what the lower layers hand to the first of the top layers. `SplitModel` computes
states, and finishes them into embeddings. It runs the model's own code both times, so that it need
not know how an architecture masks, normalises or pools.

All encoders in the process share the model, so it is never changed. What runs is a *view* of it:
a copy of the few modules that differ, which shares all the others.
"""

import copy
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from skmeta._pretrained.hub import Model

# In these architectures, one tensor goes from each layer to the next, as its first argument.
_TUNABLE_TYPES = (
    "bert",
    "camembert",
    "dinov2",
    "distilbert",
    "mpnet",
    "resnet",
    "roberta",
    "vit",
    "vit_mae",
    "xlm-roberta",
)
# The path of a layer in any of them. The layers of a ResNet are its residual blocks.
_LAYER_PATH = re.compile(r"((encoder|transformer)\.layer|(encoder\.stages\.\d+\.)?layers)\.\d+")

# Weights of the top layers, under names such as "0.output.dense.bias". 0 is the lowest of them.
Weights = Mapping[str, Tensor]


class SplitModel:
    """A loaded model, cut below its top `n_layers`. `prompt` goes before each text."""

    def __init__(self, model: Model, n_layers: int, prompt: str | None) -> None:
        paths = _layer_paths(model.network)
        if n_layers > len(paths):
            raise ValueError(
                f"tune_layers={n_layers}, but this model has only {len(paths)}. Lower tune_layers."
            )
        self._model = model
        self._prompt = prompt
        self._lower_paths = paths[:-n_layers]
        self._top_paths = paths[-n_layers:]
        self._one_image: dict[str, Tensor] = {}
        self.pretrained: Weights = {
            f"{index}.{name}": parameter.detach()
            for index, path in enumerate(self._top_paths)
            for name, parameter in model.network.get_submodule(path).named_parameters()
        }

    def states(self, rows: list[Any]) -> list[Tensor]:
        """Run the lower layers on texts or PIL images. A text's state has no padding."""
        inputs = self._inputs(rows)
        lower_part = _view(self._model.network, {self._top_paths[0]: _Exit()})
        try:
            with torch.no_grad():
                self._model.forward(lower_part, inputs)
        except _ReachedTop as reached:
            (states,) = reached.args
        if self._model.takes_images:
            self._one_image = {name: values[:1] for name, values in inputs.items()}
            return list(states)
        is_token = inputs["attention_mask"].bool()
        return list(states[is_token].split(is_token.sum(dim=1).cpu().tolist()))

    def finish(self, rows: list[Any], states: list[Tensor], weights: Weights) -> Tensor:
        """Run the top layers on the rows' states, and return embeddings of unit length.

        For images it reads only the states, and `rows` may be empty.
        """
        if self._model.takes_images:
            # The model needs some pixels to start on, and what it makes of them is thrown away.
            inputs, batch = self._one_image, torch.stack(states)
        else:
            inputs = self._inputs(rows)
            is_token = inputs["attention_mask"].bool()
            tokens = torch.cat(states)
            batch = tokens.new_zeros(*is_token.shape, tokens.shape[1])
            batch[is_token] = tokens

        changes: dict[str, Any] = dict.fromkeys(self._lower_paths)
        layers = [self._model.network.get_submodule(path) for path in self._top_paths]
        first, *others = _view(nn.ModuleList(layers), weights).children()
        changes.update(zip(self._top_paths, [_Entrance(first, batch), *others], strict=True))
        top_part = _view(self._model.network, changes)
        return normalize(self._model.forward(top_part, inputs))

    def embed_both_ways(self, rows: list[Any], weights: Weights) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' embeddings under the pretrained weights, and under `weights`."""
        states = self.states(rows)
        pretrained = self.finish(rows, states, self.pretrained)
        tuned = self.finish(rows, states, weights)
        return pretrained.numpy(force=True), tuned.numpy(force=True)

    def _inputs(self, rows: list[Any]) -> dict[str, Any]:
        with self._model.lock:
            return self._model.prepare(rows, self._prompt)


def _layer_paths(network: nn.Module) -> list[str]:
    """Return the paths of the network's layers, the lowest first, or refuse its architecture."""
    from transformers import PreTrainedModel

    # A model of sentence-transformers holds one of transformers, followed by its pooling.
    for prefix, module in network.named_modules():
        if isinstance(module, PreTrainedModel):
            kind = module.config.model_type
            names = [name for name, _ in module.named_modules() if _LAYER_PATH.fullmatch(name)]
            if kind in _TUNABLE_TYPES and names:
                return [f"{prefix}.{name}".lstrip(".") for name in names]
            break
    else:
        kind = type(next(network.children())).__name__
    raise ValueError(
        f"tune_layers cannot find the top layers of a model of the type {kind!r}. Use "
        f"tune_layers=0, or a model of one of these types: {', '.join(_TUNABLE_TYPES)}."
    )


def _view(module: nn.Module, changes: Mapping[str, Any]) -> nn.Module:
    """Return a module like this one, with other submodules or parameters at the given paths.

    None takes a layer out of its list. `torch.func.functional_call` would not do, as it swaps the
    parameters of the module itself while it runs, and other threads would see that.
    """
    view = copy.copy(module)
    children, parameters = dict(module._modules), dict(module._parameters)
    changes_in_child: dict[str, dict[str, Any]] = defaultdict(dict)
    for path, value in changes.items():
        name, _, rest = path.partition(".")
        if rest:
            changes_in_child[name][rest] = value
        elif name in parameters:
            parameters[name] = value
        elif value is None:
            del children[name]
        else:
            children[name] = value
    for name, inner_changes in changes_in_child.items():
        children[name] = _view(module.get_submodule(name), inner_changes)
    vars(view).update(_modules=children, _parameters=parameters)
    return view


class _ReachedTop(Exception):  # noqa: N818
    """Ends a model's run early. Its one argument is the batch of states."""


class _Exit(nn.Module):
    """Stands in for the first top layer, and hands out what that layer would get."""

    def forward(self, states: Tensor, *args: Any, **kwargs: Any) -> None:
        raise _ReachedTop(states)


class _Entrance(nn.Module):
    """Runs the first top layer on states that were computed earlier."""

    def __init__(self, layer: nn.Module, states: Tensor) -> None:
        super().__init__()
        self.layer = layer
        self.states = states

    def forward(self, ignored: Tensor, *args: Any, **kwargs: Any) -> Any:
        return self.layer(self.states, *args, **kwargs)
