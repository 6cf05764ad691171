"""From an estimator's parameters for the network to a network that fits the data.

An estimator collects `module`, `hidden_layer_sizes` and the like in an `Architecture`, before it
has seen any data. `LearnerSpec.build` later calls `Architecture.build` with a few rows. The result
is the user's module, once `user_module` has checked it, or else the default network.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from skmeta._data.validation import MAX_COLUMNS, REDUCE_COLUMNS
from skmeta._families.base import Family
from skmeta._learners.sizing import COPIES_PER_WEIGHT
from skmeta._network.blueprint import Blueprint, seeded_module
from skmeta._network.network import Network
from skmeta._runtime.memory import require_memory
from skmeta._runtime.seeds import Stream, derive
from skmeta._training import user_module
from skmeta._training.columns import ColumnReader
from skmeta.nn import MLP, SkipMLP

# A user's module is tried on this many rows: enough to reorder them, and to run them in halves.
N_TRIAL_ROWS = 4
# Rows of more numbers than this, such as images, get a larger default network.
_WIDE_INPUT = 256
_TABLE_LAYERS = (64, 32)  # for the last layer's trainer on a table, however wide
_BYTES_PER_WEIGHT = 4  # float32

MakeModule = Callable[[], nn.Module]


class BuiltNetwork(NamedTuple):
    """An untrained network, with what a learner must keep of it."""

    network: Network
    blueprint: Blueprint  # from which the module is built again, as after loading
    standardize: bool  # whether rows are to be standardised before the network gets them


@dataclass(frozen=True)
class Architecture:
    """The estimator's parameters that decide the network. With no `module`, that is an MLP."""

    module: nn.Module | type[nn.Module] | None
    module_params: Mapping[str, Any]  # the parameters `module__x`, by the name x
    hidden_layer_sizes: Sequence[int] | int | str
    standardize: bool
    is_table: bool = False  # if so, rows are never taken for images, whatever their values

    def build(
        self,
        trial_rows: np.ndarray,
        family: Family,
        *,
        seed: int,
        device: torch.device,
        skip_connection: bool,
        reader: ColumnReader | None = None,
    ) -> BuiltNetwork:
        """Build the network for rows like `trial_rows`, which are a few of the user's, unscaled.

        With a `skip_connection`, the default network's last layer also sees the row itself.
        A `reader` then has the fixed layers through which that network reads a table.
        """
        if self.module_params and not isinstance(self.module, type):
            raise ValueError(
                f"module__{next(iter(self.module_params))} needs `module` to be a class. Pass your "
                "module's class, or set the value when you create the instance."
            )
        row_shape = trial_rows.shape[1:]
        make_module: MakeModule
        if reader is not None:
            sizes = (
                _TABLE_LAYERS
                if isinstance(self.hidden_layer_sizes, str)
                else self.hidden_layer_sizes
            )
            on_a_table = replace(self, hidden_layer_sizes=sizes)
            make_mlp = on_a_table._mlp_maker(row_shape[0], family, device, skip_connection=True)
            make_module = partial(_reading_columns, reader, make_mlp)
        elif self.module is None:
            n_features = math.prod(row_shape)
            make_module = self._mlp_maker(n_features, family, device, skip_connection)
        else:
            make_module = user_module.maker(self.module, self.module_params)

        weights_seed = derive(seed, Stream.INITIAL_WEIGHTS)
        zero_rows = torch.zeros(2, *row_shape, dtype=torch.float32, device="cpu")
        module = seeded_module(make_module, weights_seed, zero_rows)
        standardize = self.standardize
        if self.module is not None:
            # If the user has fewer rows than a trial takes, this repeats them.
            trial_rows = np.resize(trial_rows, (N_TRIAL_ROWS, *row_shape))
            module, takes_codes = user_module.prepare(module, trial_rows, family, weights_seed)
            standardize = standardize and not takes_codes
        blueprint = Blueprint.of(module)
        return BuiltNetwork(Network(module, zero_rows.to(device)), blueprint, standardize)

    def _mlp_maker(
        self, n_features: int, family: Family, device: torch.device, skip_connection: bool
    ) -> MakeModule:
        """A function that makes the default network. One that is too large is refused first."""
        check_width(n_features)
        hidden_sizes = self._hidden_sizes(n_features, family, skip_connection)
        widths = map(int, [n_features, *hidden_sizes, family.n_outputs])
        n_weights = sum((n_in + 1) * n_out for n_in, n_out in pairwise(widths))
        require_memory(
            _BYTES_PER_WEIGHT * COPIES_PER_WEIGHT * n_weights,
            f"Training {n_weights:,} weights",
            "Lower hidden_layer_sizes, or use fewer columns.",
            device,
        )
        mlp_class = SkipMLP if skip_connection else MLP
        return partial(mlp_class, n_features, family.n_outputs, hidden_sizes)

    def _hidden_sizes(
        self, n_features: int, family: Family, skip_connection: bool
    ) -> tuple[int, ...]:
        """`hidden_layer_sizes` as a checked tuple, with "auto" resolved."""
        sizes = self.hidden_layer_sizes
        if isinstance(sizes, str):  # "auto" is the only string that the estimators accept
            if n_features > _WIDE_INPUT and family.targets.are_shared:
                return (400, 400)
            return (64,) if skip_connection else (128,)
        sizes = (int(sizes),) if isinstance(sizes, int | Integral) else tuple(sizes)
        if not all(isinstance(size, Integral) and size > 0 for size in sizes):
            raise ValueError(f"hidden_layer_sizes must hold positive integers; got {sizes}.")
        return sizes


def check_width(n_features: int) -> None:
    """Refuse rows that have too many numbers for the default network."""
    if n_features > MAX_COLUMNS:
        raise ValueError(
            f"A row has {n_features:,} numbers, and the default network's limit is "
            f"{MAX_COLUMNS:,}. {REDUCE_COLUMNS} For images, use PretrainedEncoder or a module."
        )


def _reading_columns(reader: ColumnReader, make_mlp: Callable[[], Any]) -> nn.Module:
    """The reader's `Columns`, and then a `SkipMLP` whose hidden layers also get its `Ramps`."""
    mlp = make_mlp()
    if len(mlp.hidden):
        first = mlp.hidden[0]
        mlp.hidden[0] = nn.Linear(first.in_features + len(reader.ramps.columns), first.out_features)
        mlp.hidden.insert(0, reader.ramps)
    return nn.Sequential(reader.columns, mlp)
