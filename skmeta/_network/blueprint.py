"""Building a module from a seed, moving it, and keeping it without tensors.

A pickled tensor remembers its device, so a prior cannot save its module as it is. It saves a
`Blueprint`, which loads on any machine, and builds a new module from that wherever it needs one.
"""

import copy
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from threading import RLock
from typing import Any

import torch
from torch import Tensor, nn

# A *slot* stands in a blueprint where a tensor stood. Its keys are part of the saved format:
# - "shape";
# - "values", an array, or None for a trainable parameter, whose values the prior holds;
# - "is_parameter", which is False for a buffer or a plain tensor.
# Recurrent layers keep weak references to their weights, which a plain dict does not allow.
Slot = OrderedDict[str, Any]

# torch initialises layers from its global generator, which threads would share.
_GLOBAL_GENERATOR_LOCK = RLock()


def seeded_module(make: Callable[[], nn.Module], seed: int, example: Tensor) -> nn.Module:
    """Build a float32 module on the CPU, leaving torch's global generator as it was.

    `example` is a batch of rows, from which lazy layers take their shapes.
    """
    with _GLOBAL_GENERATOR_LOCK, torch.no_grad(), torch.device("cpu"):
        generator_state = torch.get_rng_state()
        try:
            torch.default_generator.manual_seed(seed)
            module = move(make().eval(), torch.device("cpu"), torch.float32)
            if any(map(nn.parameter.is_lazy, module.parameters())):
                module(example)
        finally:
            torch.set_rng_state(generator_state)
    return module


def move(module: nn.Module, device: torch.device, dtype: torch.dtype | None = None) -> nn.Module:
    """Do as `module.to`, but also move tensors that are neither parameters nor buffers."""
    module = module.to(device, dtype)
    for layer, name, tensor in _plain_tensors(module):
        vars(layer)[name] = tensor.to(device, dtype if tensor.is_floating_point() else None)
    return module


def _plain_tensors(module: nn.Module) -> Iterator[tuple[nn.Module, str, Tensor]]:
    """Yield each tensor that is an ordinary attribute, with its layer and its name there."""
    for layer in module.modules():
        for name, value in vars(layer).items():
            if isinstance(value, Tensor):
                yield layer, name, value


@dataclass(frozen=True, eq=False)
class Blueprint:
    """A module's structure and frozen values.

    `deepcopy` takes a memo of objects that it has already copied, by their ids. Filling that in
    beforehand swaps tensors for slots, or back, wherever they occur. So tied weights stay tied.
    """

    skeleton: nn.Module  # a copy of the module with a slot in place of each tensor; it cannot run
    slots: tuple[Slot, ...]  # the same objects as in the skeleton

    @classmethod
    def of(cls, module: nn.Module) -> "Blueprint":
        plain_tensors = [tensor for _, _, tensor in _plain_tensors(module)]
        tensors = [*module.parameters(), *module.buffers(), *plain_tensors]
        slot_of_tensor = {id(tensor): _to_slot(tensor) for tensor in tensors}
        # `deepcopy` adds to its memo, so it gets a copy.
        skeleton = copy.deepcopy(module, memo=dict(slot_of_tensor))
        return cls(skeleton, tuple(slot_of_tensor.values()))

    def build(self) -> nn.Module:
        """Build a module on the CPU, whose trainable parameters are zeros for the caller to fill.

        Its frozen tensors share memory with the blueprint, so they must not be changed in place.
        """
        tensor_of_slot = {id(slot): _to_tensor(slot) for slot in self.slots}
        return copy.deepcopy(self.skeleton, memo=tensor_of_slot)


def _to_slot(tensor: Tensor) -> Slot:
    is_parameter = isinstance(tensor, nn.Parameter)
    is_trainable = is_parameter and tensor.requires_grad
    values = None if is_trainable else tensor.numpy(force=True).copy()
    return OrderedDict(shape=tuple(tensor.shape), values=values, is_parameter=is_parameter)


def _to_tensor(slot: Slot) -> Tensor:
    values = slot["values"]
    if values is None:
        return nn.Parameter(torch.zeros(slot["shape"], dtype=torch.float32, device="cpu"))
    # torch cannot share a read-only array, such as one that joblib has mapped from a file.
    can_share = values.flags.writeable
    tensor = torch.from_numpy(values) if can_share else torch.tensor(values, device="cpu")
    return nn.Parameter(tensor, requires_grad=False) if slot["is_parameter"] else tensor
