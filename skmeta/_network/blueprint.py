"""A module kept without tensors, so that it loads on any machine."""

import copy
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from threading import RLock
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

# Plain data, as it is saved. Recurrent layers keep weak references, which a dict cannot take.
Slot = OrderedDict[str, Any]

# torch initialises layers from its global generator, which threads would share.
_GLOBAL_GENERATOR = RLock()


def seeded_module(make: Callable[[], nn.Module], seed: int, example: Tensor) -> nn.Module:
    """Build a float32 module on the CPU, leaving torch's global generator as it was."""
    with _GLOBAL_GENERATOR, torch.no_grad(), torch.device("cpu"):
        state = torch.get_rng_state()
        try:
            torch.default_generator.manual_seed(seed)
            module = move(make().eval(), torch.device("cpu"), torch.float32)
            if any(map(nn.parameter.is_lazy, module.parameters())):
                module(example)
        finally:
            torch.set_rng_state(state)
    return module


def move(module: nn.Module, device: torch.device, dtype: torch.dtype | None = None) -> nn.Module:
    """Like `module.to`, but tensors that are neither parameters nor buffers move too."""
    for layer in module.to(device, dtype).modules():
        for name, value in vars(layer).items():
            if isinstance(value, Tensor):
                vars(layer)[name] = value.to(device, dtype if value.is_floating_point() else None)
    return module


def slot(shape: tuple[int, ...], values: np.ndarray | None, is_parameter: bool) -> Slot:
    """Stands where a tensor stood. A trainable one has no values: the prior holds those."""
    return OrderedDict(shape=shape, values=values, is_parameter=is_parameter)


def _tensor(shape: tuple[int, ...], values: np.ndarray | None, is_parameter: bool) -> Tensor:
    if values is None:
        return nn.Parameter(torch.zeros(shape, dtype=torch.float32, device="cpu"))
    tensor = (
        torch.from_numpy(values) if values.flags.writeable else torch.tensor(values, device="cpu")
    )
    return nn.Parameter(tensor, requires_grad=False) if is_parameter else tensor


@dataclass(frozen=True, eq=False)
class Blueprint:
    """A module's structure and frozen values. Copying through a memo keeps tied weights tied."""

    skeleton: nn.Module
    slots: tuple[Slot, ...]

    @classmethod
    def of(cls, module: nn.Module) -> "Blueprint":
        loose = (v for m in module.modules() for v in vars(m).values() if isinstance(v, Tensor))
        slots = {}
        for tensor in (*module.parameters(), *module.buffers(), *loose):
            is_parameter = isinstance(tensor, nn.Parameter)
            trainable = is_parameter and tensor.requires_grad
            values = None if trainable else tensor.numpy(force=True).copy()
            slots[id(tensor)] = slot(tuple(tensor.shape), values, is_parameter)
        return cls(copy.deepcopy(module, dict(slots)), tuple(slots.values()))

    def build(self) -> nn.Module:
        """A new module on the CPU, with zeros to train. It shares the frozen values' memory."""
        return copy.deepcopy(self.skeleton, {id(each): _tensor(**each) for each in self.slots})
