"""Replaying a step of training or adapting as a CUDA graph.

A step on a small network is many tiny kernels, and launching them takes longer than running them. A
graph records the launches once, and replays them in one call. Learners wrap their step in a
`GraphedStep`, which is the plain step unless `cuda_graph=True` and the device is a CUDA card.

A replayed step can upload nothing. So a trainer that draws its minibatches with numpy loads them
into a `Feed` for a *round* of steps at a time, and each step takes its own with ``next(feed)``.
"""

from collections.abc import Callable, Sequence
from threading import Lock

import numpy as np
import torch
from torch import Tensor, cuda

from skmeta._runtime.device import to_device
from skmeta._runtime.warn import warn

# Libraries set themselves up in the first steps, which must not be recorded.
_WARM_UP_STEPS = 3
_DEVICE_WITH_GRAPHS = "cuda"  # the tests put a simulated device here
_CAPTURING = Lock()  # torch allows one capture at a time in a process


class GraphedStep:
    """A callable that runs `step`, which must keep its state in tensors that it changes in place.

    Every call takes exactly one step. When `enabled`, the first calls warm up on a side stream (a
    queue of GPU work besides the default one), as torch requires before it records, or *captures*,
    a graph.

    The next call captures the step on that stream, and from then on the
    graph is replayed. If the capture fails, the plain step goes on.

    `generators` are those that `step` draws from, so that each replay can draw new numbers.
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
        self._n_warm_ups = 0
        # The plain step or the graph's replay. It is None until the capture has been tried.
        self._take_step: Callable[[], None] | None = step
        if enabled and device.type == _DEVICE_WITH_GRAPHS:
            self._take_step = None
            # cuBLAS and torch's allocator keep memory for each stream, so a warm-up prepares
            # only the stream that it runs on.
            self._side_stream = cuda.Stream(device)

    def __call__(self) -> None:
        if self._take_step is None:
            with cuda.device(self._device):
                if self._n_warm_ups < _WARM_UP_STEPS:
                    self._warm_up()
                    return
                self._take_step = self._capture()
        # A capture runs the step's Python but none of its kernels, whether it succeeds or not.
        # So the tensors that the step leaves for its caller hold nothing until this line has run.
        self._take_step()

    def _warm_up(self) -> None:
        """Take a plain step on the side stream, in order with the work before and after it."""
        self._side_stream.wait_stream(cuda.current_stream())
        with cuda.stream(self._side_stream):
            self._step()
        cuda.current_stream().wait_stream(self._side_stream)
        self._n_warm_ups += 1

    def _capture(self) -> Callable[[], None]:
        """Record the step, and return the graph's replay, or the plain step if that fails."""
        graph = cuda.CUDAGraph()
        generators = [*self._generators, cuda.default_generators[cuda.current_device()]]
        states_before = [generator.clone_state() for generator in generators]
        if torch.__version__ < "2.14":  # from that release on, registering is deprecated
            for generator in self._generators:
                graph.register_generator_state(generator)
        try:
            # torch's own capture stream is on whichever GPU captured first.
            capture = cuda.graph(graph, stream=self._side_stream, capture_error_mode="thread_local")
            # The outer context puts the stream back even if ending the capture fails.
            with _CAPTURING, cuda.stream(cuda.current_stream()), capture:
                self._step()
        except RuntimeError as error:
            for generator, state in zip(generators, states_before, strict=True):
                generator.graphsafe_set_state(state)  # its own state is stuck in capture mode
            warn(
                "Running without a CUDA graph, which is slower, as recording the graph failed. Set "
                f"cuda_graph=False to skip the attempt. The error was: {error}"
            )
            return self._step
        return graph.replay


class Feed:
    """The arrays for one round of steps, held on the device.

    Steps index them by a counter that is on the device too. So a step uploads nothing, and a CUDA
    graph can replay it. A graph keeps the buffers' addresses, so they are allocated only once: the
    first round must be the longest, and every step's arrays must have the same shapes.
    """

    def __init__(self, device: torch.device) -> None:
        self._next_step = torch.zeros(1, dtype=torch.int64, device=device)
        self._buffers: dict[str, Tensor] = {}  # each of shape (n_steps, ...)

    def load(self, steps: Sequence[dict[str, np.ndarray]]) -> None:
        """Start a round. `steps` holds each step's arrays by name."""
        for name in steps[0]:
            values = np.stack([step[name] for step in steps])
            if name in self._buffers:
                self._buffers[name][: len(steps)].copy_(torch.from_numpy(values))
            else:
                self._buffers[name] = to_device(values, self._next_step.device)
        self._next_step.zero_()

    def __next__(self) -> dict[str, Tensor]:
        """Return the next step's arrays by name."""
        # Plain indexing would read the counter back to the CPU, which a graph cannot do.
        arrays = {
            name: buffer.index_select(0, self._next_step)[0]
            for name, buffer in self._buffers.items()
        }
        self._next_step += 1
        return arrays
