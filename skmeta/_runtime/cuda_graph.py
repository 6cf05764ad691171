"""Replay a step as a CUDA graph, which saves the launches that dominate small steps."""

import warnings
from collections.abc import Callable, Sequence
from threading import Lock

import torch

_WARM_UP_STEPS = 3
_CAPTURING = Lock()  # torch allows one capture at a time in a process


class GraphedStep:
    """Calls `step`, which must keep its state in tensors that it changes in place.

    When `enabled`, the first calls run on a side stream, as capture requires; they are real
    steps. Capturing runs nothing, so after a failure the plain step can simply go on.
    """

    def __init__(
        self,
        step: Callable[[], None],
        device: torch.device,
        enabled: bool,
        generators: Sequence[torch.Generator] = (),
    ) -> None:
        self._step = step
        self._generators = generators
        self._device = device
        self._n_calls = 0
        self._graph = None if enabled and self._device.type == "cuda" else step

    def __call__(self) -> None:
        (self._graph or self._warm_up)()

    def _warm_up(self) -> None:
        with torch.cuda.device(self._device):
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                self._step()
            torch.cuda.current_stream().wait_stream(side)
            self._n_calls += 1
            if self._n_calls == _WARM_UP_STEPS:
                self._graph = self._capture(side)

    def _capture(self, stream: torch.cuda.Stream) -> Callable[[], None]:
        graph = torch.cuda.CUDAGraph()
        captured = [*self._generators, torch.cuda.default_generators[torch.cuda.current_device()]]
        states = [generator.clone_state() for generator in captured]
        for generator in self._generators if torch.__version__ < "2.14" else ():  # now deprecated
            graph.register_generator_state(generator)
        try:
            # The outer context puts the stream back even if ending the capture fails.
            # torch's own capture stream is on whichever GPU captured first.
            capture = torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local")
            with _CAPTURING, torch.cuda.stream(torch.cuda.current_stream()), capture:
                self._step()
        except RuntimeError as error:
            for generator, state in zip(captured, states, strict=True):
                generator.graphsafe_set_state(state)  # theirs are stuck in capture mode
            warnings.warn(f"Running without a CUDA graph, as capture failed: {error}", stacklevel=2)
            return self._step
        return graph.replay
