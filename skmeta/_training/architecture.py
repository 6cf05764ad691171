"""From a user's `module` parameters to a network that fits the data."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils import parametrize

from skmeta._data.validation import MAX_COLUMNS, REDUCE_COLUMNS
from skmeta._families.base import Family
from skmeta._learners.sizing import COPIES_PER_WEIGHT
from skmeta._network.adapter import has_embeddings, takes_codes, with_adapter
from skmeta._network.blueprint import Blueprint, seeded_module
from skmeta._network.network import Network
from skmeta._runtime.hashing import as_float32
from skmeta._runtime.memory import require_memory
from skmeta._runtime.seeds import Stream, derive, generator
from skmeta.nn import MLP, Pooled, SkipMLP

_WIDE_INPUT = 256
N_TRIAL_ROWS = 4
_USE_THE_ENCODER = (
    "For a Hugging Face model, pass preprocessor=skmeta.PretrainedEncoder(name) instead."
)


@dataclass(frozen=True)
class Architecture:
    module: nn.Module | type[nn.Module] | None
    module_params: Mapping[str, Any]
    hidden_layer_sizes: Sequence[int] | int | str
    standardize: bool
    is_table: bool = False  # and so no image, whatever its values
    pooled: Pooled | None = None  # in front of the default network

    def build(
        self,
        rows: np.ndarray,
        family: Family,
        seed: int,
        device: torch.device,
        skip_connection: bool,
    ) -> tuple[Network, Blueprint, bool]:
        """The network for such `rows`, its blueprint, and whether they are to be standardised."""
        row_shape = rows.shape[1:]
        if self.module_params and not isinstance(self.module, type):
            raise ValueError(
                f"module__{next(iter(self.module_params))} needs `module` to be a class. "
                "Pass the class, or set the value on your instance."
            )
        make: Callable[[], nn.Module]
        if self.pooled is not None:
            n_features = row_shape[0] + self.pooled.weights[-1].shape[1]
            rest = self._mlp(n_features, family, device, skip_connection=True)
            make = partial(_behind, self.pooled, rest, family)
        elif self.module is None:
            make = self._mlp(math.prod(row_shape), family, device, skip_connection)
        elif isinstance(self.module, type):
            if not issubclass(self.module, nn.Module):
                raise ValueError(f"module must be a torch.nn.Module; got {self.module!r}.")
            make = partial(self.module, **self.module_params)
        else:
            make = partial(copy.deepcopy, _savable(self.module))
        example = torch.zeros(2, *row_shape, dtype=torch.float32, device="cpu")
        module = seeded_module(make, derive(seed, Stream.INITIAL_WEIGHTS), example)
        standardize = self.standardize
        if self.module is not None:
            module, has_codes = _checked(_savable(module), rows, family, seed)
            standardize = standardize and not has_codes
        blueprint = Blueprint.of(module)
        return Network(module, example.to(device)), blueprint, standardize

    def _mlp(
        self, n_features: int, family: Family, device: torch.device, skip_connection: bool
    ) -> Callable[[], nn.Module]:
        check_width(n_features)
        sizes, n_outputs = self.hidden_layer_sizes, family.n_outputs
        is_wide = n_features > _WIDE_INPUT and family.targets.are_shared
        if isinstance(sizes, str):
            sizes = (400, 400) if is_wide else (64 if skip_connection else 128,)
        sizes = (int(sizes),) if isinstance(sizes, int | Integral) else tuple(sizes)
        if not all(isinstance(size, Integral) and size > 0 for size in sizes):
            raise ValueError(f"hidden_layer_sizes must hold positive integers; got {sizes}.")
        widths = map(int, [n_features, *sizes, n_outputs])
        n_weights = sum((n_in + 1) * n_out for n_in, n_out in pairwise(widths))
        what = f"Training {n_weights:,} weights"
        require_memory(
            4 * COPIES_PER_WEIGHT * n_weights,
            what,
            "Lower hidden_layer_sizes, or use fewer columns.",
            device,
        )
        return partial(SkipMLP if skip_connection else MLP, n_features, n_outputs, sizes)


def _savable(module: nn.Module) -> nn.Module:
    for name, layer in module.named_modules():
        if parametrize.is_parametrized(layer) or hasattr(layer, "weight_g"):
            raise ValueError(
                f"module's layer {name!r} has a computed weight (weight_norm), so it could "
                "not be copied or saved. Fold that in first, with remove_weight_norm or "
                "parametrize.remove_parametrizations from torch.nn.utils."
            )
    return module


def _behind(pooled: Pooled, make: Callable[[], Any], family: Family) -> nn.Module:
    """A network that starts with the answers of `pooled`."""
    rest, n_latents = make(), pooled.weights[-1].shape[1]
    rest.last.bias.zero_()
    rest.last.weight.zero_()[:, -n_latents:] = family.link.outputs(
        torch.eye(n_latents, device="cpu")
    )
    return nn.Sequential(copy.deepcopy(pooled), rest)


@torch.no_grad()
def _checked(
    module: nn.Module, rows: np.ndarray, family: Family, seed: int
) -> tuple[nn.Module, bool]:
    """The module as it will be run, and whether it takes codes."""
    for name, layer in module.named_modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer.running_mean is None:
            raise ValueError(
                f"module's layer {name!r} normalises by the batch even in eval mode, so one "
                "row's answer would depend on the others and no certificate would hold. "
                "Use track_running_stats=True, LayerNorm or GroupNorm."
            )
    example = torch.tensor(
        as_float32(np.resize(rows, (N_TRIAL_ROWS, *rows.shape[1:]))), device="cpu"
    )
    if not has_embeddings(module):  # random rows show more than the user's, which may be alike
        example = torch.randn(
            example.shape, generator=generator(0, example.device), dtype=torch.float32, device="cpu"
        )
    try:
        module = with_adapter(module, example)
        outputs = module(example)
    except (RuntimeError, ValueError, IndexError, TypeError) as error:
        is_from_hub = any(type(m).__module__.startswith("transformers.") for m in module.modules())
        remedy = f" {_USE_THE_ENCODER}" if is_from_hub else ""
        raise ValueError(
            f"module cannot take rows of shape {tuple(example.shape[1:])}: {error}{remedy}"
        ) from error
    if isinstance(outputs, torch.Tensor) and not any(p.requires_grad for p in module.parameters()):
        make = partial(SkipMLP, outputs[0].numel(), family.n_outputs, ())
        head = seeded_module(make, derive(seed, Stream.INITIAL_WEIGHTS), outputs)
        module, outputs = nn.Sequential(module, nn.Flatten(), head).eval(), head(outputs)
    shape = tuple(outputs.shape) if isinstance(outputs, torch.Tensor) else None
    if wanted := family.targets.wanted_outputs(
        shape[1] if shape and shape[:-1] == (len(example),) else None
    ):
        got = f"no tensor. {_USE_THE_ENCODER}" if shape is None else f"shape {shape[1:]}."
        raise ValueError(f"module must give {wanted}, but for each row it gives {got}")
    if _mixes_rows(module, example):
        raise ValueError(
            "module's output for a row changes with the other rows, or at random, so no "
            "certificate would hold. In eval mode it must be a fixed function of each row. "
            "Recurrent and attention layers need batch_first=True."
        )
    return module, takes_codes(module, example)


def _mixes_rows(module: nn.Module, rows: torch.Tensor) -> bool:
    # Weights that start at 0 would hide what training brings out.
    noise, blank = (
        generator(0, rows.device),
        [p for p in module.parameters() if p.requires_grad and not p.any()],
    )
    for weight in blank:
        weight.normal_(0, 0.1, generator=noise)
    together = module(rows)
    others = module(rows.flip(0)).flip(0), torch.cat([module(half) for half in rows.chunk(2)])
    for weight in blank:
        weight.zero_()
    tolerance = 1e-4 * together.nan_to_num().abs().max().item()
    return not all(torch.allclose(each, together, 0, tolerance, equal_nan=True) for each in others)


def check_width(n_features: int) -> None:
    if n_features > MAX_COLUMNS:
        raise ValueError(
            f"A row has {n_features:,} numbers, and the default network's limit is "
            f"{MAX_COLUMNS:,}. {REDUCE_COLUMNS} For images, use PretrainedEncoder or a module."
        )
