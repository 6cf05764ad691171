"""Checks of a module that the user brought, and the changes that make it fit.

`Architecture.build` makes the module with `maker`, and hands it to `prepare` with a few rows. A
module is refused if it could not be saved, if it does not fit the rows or the targets, or if a
trial shows that a row's output is not a fixed function of that row, as certificates assume.
"""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from skmeta._families.base import Family
from skmeta._network.blueprint import seeded_module
from skmeta._runtime.hashing import as_float32
from skmeta._runtime.seeds import generator
from skmeta.nn import SkipMLP
from skmeta.nn._adapter import has_embeddings, takes_codes, with_adapter

# Rounding may differ with the batch, so outputs count as equal within this fraction of the largest.
_RELATIVE_TOLERANCE = 1e-4
_USE_THE_ENCODER = (
    "For a Hugging Face model, pass preprocessor=skmeta.PretrainedEncoder(name) instead."
)


class PreparedModule(NamedTuple):
    """A user's module as it will be run."""

    module: nn.Module
    takes_codes: bool  # whether it looks values up in an embedding, so that they must not be scaled


def maker(
    module: nn.Module | type[nn.Module], module_params: Mapping[str, Any]
) -> Callable[[], nn.Module]:
    """A function that makes a new module from the user's class, or copies the user's instance."""
    if not isinstance(module, type):
        _refuse_computed_weights(module)  # or the copying would fail, with no advice
        return partial(copy.deepcopy, module)
    if not issubclass(module, nn.Module):
        raise ValueError(f"module must be a torch.nn.Module; got {module!r}.")
    return partial(module, **module_params)


@torch.no_grad()
def prepare(
    module: nn.Module, trial_rows: np.ndarray, family: Family, weights_seed: int
) -> PreparedModule:
    """Check the module on `trial_rows`, and add an adapter or a last layer if it needs one."""
    _refuse_computed_weights(module)
    _refuse_batch_statistics(module)
    rows = _rows_to_try(module, trial_rows)
    try:
        module = with_adapter(module, rows)
        outputs = module(rows)
    except (RuntimeError, ValueError, IndexError, TypeError) as error:
        remedy = f" {_USE_THE_ENCODER}" if _is_from_transformers(module) else ""
        raise ValueError(
            f"module cannot take rows of shape {tuple(rows.shape[1:])}: {error}{remedy}"
        ) from error

    is_frozen = not any(weight.requires_grad for weight in module.parameters())
    if is_frozen and isinstance(outputs, Tensor):
        # Nothing could learn, so the outputs become the features of a new linear layer.
        make_head = partial(SkipMLP, outputs[0].numel(), family.n_outputs, ())
        head = seeded_module(make_head, weights_seed, outputs)
        module = nn.Sequential(module, nn.Flatten(), head).eval()
        outputs = head(outputs)

    _check_outputs(outputs, len(rows), family)
    if not _is_function_of_each_row(module, rows):
        raise ValueError(
            "module's output for a row changes with the other rows, or at random, so no "
            "certificate would hold. In eval mode, the module must be a fixed function of each "
            "row. Recurrent and attention layers need batch_first=True."
        )
    return PreparedModule(module, takes_codes(module, rows))


def _refuse_computed_weights(module: nn.Module) -> None:
    for name, layer in module.named_modules():
        # torch has two forms of `weight_norm`. The older one leaves a parameter `weight_g`.
        if parametrize.is_parametrized(layer) or hasattr(layer, "weight_g"):
            raise ValueError(
                f"module's layer {name!r} has a computed weight, as weight_norm makes, so the "
                "module could not be copied or saved. Turn it into a plain weight first, with "
                "remove_weight_norm or parametrize.remove_parametrizations from torch.nn.utils."
            )


def _refuse_batch_statistics(module: nn.Module) -> None:
    for name, layer in module.named_modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer.running_mean is None:
            raise ValueError(
                f"module's layer {name!r} normalises by the batch even in eval mode, so one "
                "row's answer would depend on the others and no certificate would hold. "
                "Use track_running_stats=True, LayerNorm or GroupNorm."
            )


def _rows_to_try(module: nn.Module, trial_rows: np.ndarray) -> Tensor:
    """Random rows of the user's shape, or the user's own for an embedding, which needs valid ids.

    The user's first rows may be equal, and would then hide that the module mixes rows.
    """
    rows = torch.tensor(as_float32(trial_rows), device="cpu")
    if has_embeddings(module):
        return rows
    rng = generator(0, rows.device)
    return torch.randn(rows.shape, generator=rng, dtype=torch.float32, device="cpu")


def _is_from_transformers(module: nn.Module) -> bool:
    return any(type(layer).__module__.startswith("transformers.") for layer in module.modules())


def _check_outputs(outputs: Any, n_rows: int, family: Family) -> None:
    """Refuse `outputs` unless they are a tensor (rows, outputs) whose width suits the family."""
    n_outputs = None
    if isinstance(outputs, Tensor):
        description = f"shape {tuple(outputs.shape[1:])}."
        if outputs.shape[:-1] == (n_rows,):
            n_outputs = outputs.shape[1]
    else:
        description = f"no tensor. {_USE_THE_ENCODER}"
    if wanted := family.targets.wanted_outputs(n_outputs):
        raise ValueError(f"module must give {wanted}, but for each row it gives {description}")


def _is_function_of_each_row(module: nn.Module, rows: Tensor) -> bool:
    """Whether the outputs stay the same if the `rows` are reversed, or are run in two halves."""
    # Weights that start at 0 could hide a path between rows, until training moves them.
    zero_weights = [
        weight for weight in module.parameters() if weight.requires_grad and not weight.any()
    ]
    rng = generator(0, rows.device)
    for weight in zero_weights:
        weight.normal_(mean=0, std=0.1, generator=rng)
    in_order = module(rows)
    in_reverse = module(rows.flip(0)).flip(0)
    in_halves = torch.cat([module(half) for half in rows.chunk(2)])
    for weight in zero_weights:
        weight.zero_()

    tolerance = _RELATIVE_TOLERANCE * in_order.nan_to_num().abs().max().item()
    return all(
        torch.allclose(outputs, in_order, rtol=0, atol=tolerance, equal_nan=True)
        for outputs in (in_reverse, in_halves)
    )
