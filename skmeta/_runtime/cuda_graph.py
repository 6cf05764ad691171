"""Replay a step as a CUDA graph, which saves the launches that dominate small steps."""

import warnings
from collections.abc import Callable, Sequence

import torch

_WARM_UP_STEPS = 3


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
        self._run = self._warm_up if enabled and self._device.type == "cuda" else step

    def __call__(self) -> None:
        self._run()

    def _warm_up(self) -> None:
        with torch.cuda.device(self._device):
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                self._step()
            torch.cuda.current_stream().wait_stream(side)
            self._n_calls += 1
            if self._n_calls == _WARM_UP_STEPS:
                self._run = self._capture()

    def _capture(self) -> Callable[[], None]:
        graph = torch.cuda.CUDAGraph()
        states = [generator.clone_state() for generator in self._generators]
        for generator in self._generators:
            graph.register_generator_state(generator)
        try:
            # The outer context puts the stream back even if ending the capture fails.
            with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph):
                self._step()
        except RuntimeError as error:
            for generator, state in zip(self._generators, states, strict=True):
                generator.graphsafe_set_state(state)  # theirs are stuck in capture mode
            warnings.warn(f"Running without a CUDA graph, as capture failed: {error}", stacklevel=2)
            return self._step
        return graph.replay
