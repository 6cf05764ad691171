"""The devices that `benchmarks.gpu` can check, and the evidence that work really ran on one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from unittest import mock

import torch

from skmeta._runtime.device import resolve_device
from tests.simulated_gpu import pretend_gpu


@dataclass
class Activity:
    """What a device did inside `watched`. It is filled in when that ends."""

    n_operations: int = 0
    n_graph_replays: int = 0


class Device(ABC):
    parameter: str  # what estimators get as `device`
    is_accelerator: bool
    rounds_as_the_cpu: bool

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def watched(self) -> AbstractContextManager[Activity]:
        """All work on this device goes inside."""

    def still_works(self) -> bool:
        return True


class Cpu(Device):
    """The reference. Checking it against itself tries the checks, at any size."""

    parameter = "cpu"
    is_accelerator = False
    rounds_as_the_cpu = True

    def describe(self) -> str:
        return "no accelerator"

    def watched(self) -> AbstractContextManager[Activity]:
        return nullcontext(Activity())


class Simulated(Device):
    """The tests' pretend accelerator. Its models are saved as if they came from a card."""

    parameter = "cuda"
    is_accelerator = True
    rounds_as_the_cpu = True

    def describe(self) -> str:
        return "a simulated accelerator"

    @contextmanager
    def watched(self) -> Iterator[Activity]:
        activity = Activity()
        with pretend_gpu() as simulator:
            yield activity
        activity.n_operations = simulator.launches.total()
        activity.n_graph_replays = simulator.launches["graph"]


class Cuda(Device):
    is_accelerator = True
    rounds_as_the_cpu = False

    def __init__(self, parameter: str) -> None:
        self.parameter = parameter
        self._device = resolve_device(parameter)
        torch.cuda.set_device(self._device.index or 0)  # for "auto", and for the clocks

    def describe(self) -> str:
        card = torch.cuda.get_device_properties(self._device)
        return f"{card.name} with {card.total_memory / 2**30:.0f} GiB, CUDA {torch.version.cuda}"

    @contextmanager
    def watched(self) -> Iterator[Activity]:
        activity, replay = Activity(), torch.cuda.CUDAGraph.replay

        def counted_replay(graph: torch.cuda.CUDAGraph) -> None:
            activity.n_graph_replays += 1
            replay(graph)

        before = self._n_allocations()
        with mock.patch.object(torch.cuda.CUDAGraph, "replay", counted_replay):
            yield activity
        torch.cuda.synchronize(self._device)  # a kernel's error belongs to this check
        activity.n_operations = self._n_allocations() - before

    def _n_allocations(self) -> int:
        """Most operations allocate their result, and torch counts that at no cost."""
        return torch.cuda.memory_stats(self._device).get("allocation.all.allocated", 0)

    def still_works(self) -> bool:
        """After some errors, such as a bad memory access, every later call in the process fails."""
        try:
            return bool(torch.randn(2, device=self._device).isfinite().all())
        except Exception:
            return False


def device_named(name: str) -> Device:
    if name == "cpu":
        return Cpu()
    if name == "simulated":
        return Simulated()
    return Cuda(name)
