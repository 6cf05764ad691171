"""A pretend accelerator: tensors say that they are on "meta", but carry real CPU values.

So the whole public API runs down its non-CPU branches and gives real numbers, while mixed
devices and `.numpy()` fail as on a GPU, and launches, syncs and float64 are counted.
`cuda_graph=True` goes through the real `GraphedStep`, on a stand-in for `torch.cuda`. As with a
CUDA graph, a capture records the step's aten calls and computes nothing, and a replay runs them on
the same buffers with no Python.
"""

import sys
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
DEVICE, CPU = torch.device("meta"), torch.device("cpu")
HOST_INDICES = {aten.index.Tensor, aten.index_put_.default, aten._index_put_impl_.default}
READS = {aten._local_scalar_dense.default, aten.nonzero.default, aten.equal.default}
FREE = {aten._unsafe_view.default, aten.empty.memory_format, aten.empty_like.default}
# On CUDA, torch may hand these to MAGMA, which waits for the device.
MAY_USE_MAGMA = {
    aten._linalg_solve_ex,
    aten.cholesky_inverse,
    aten.cholesky_solve,
    aten.linalg_inv_ex,
    aten.linalg_lu_factor_ex,
    aten.linalg_lu_solve,
}


def site():
    frame = sys._getframe(1)
    while frame and "/skmeta/" not in frame.f_code.co_filename.replace("\\", "/"):
        frame = frame.f_back
    return f"{frame.f_code.co_filename.rsplit('/')[-1]}:{frame.f_lineno}" if frame else "?"


# torch's own pytree functions would take most of the simulation's time.
def tree_leaves(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return [leaf for item in value for leaf in tree_leaves(item)]
    return [value]


def tree_map(function, value):
    if isinstance(value, dict):
        return {key: tree_map(function, item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)([tree_map(function, item) for item in value])
    return function(value)


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, data):
        self = torch.Tensor._make_wrapper_subclass(
            cls, data.shape, data.stride(), data.storage_offset(), dtype=data.dtype, device=DEVICE
        )
        self.values_ = data
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise AssertionError(f"A device tensor outlived the simulation: {func}")


class Simulator(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.launches, self.reads, self.uploads, self.float64 = (Counter() for _ in range(4))
        self.capturing = None  # the Graph that is being captured
        self.step_streams = []  # of each warm-up and capture, in turn

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        there = [t for t in tensors if isinstance(t, OnDevice)]
        host = [t for t in tensors if not isinstance(t, OnDevice)]
        target = kwargs.get("device")
        if not there and target != DEVICE:
            return func(*args, **kwargs)
        if torch.Tag.inplace_view in func.tags:  # such as squeeze_: reshape wrapper and values
            args[0].values_ = func(aten.alias(args[0].values_), *args[1:], **kwargs)
            with torch._C._DisableTorchDispatch():
                return func(*args, **kwargs)
        lands_there = target == DEVICE if target else True
        if func is aten.copy_.default:
            lands_there = isinstance(args[0], OnDevice)
        moves = func in (aten.copy_.default, aten._to_copy.default)
        indexed = func in HOST_INDICES and isinstance(args[0], OnDevice)
        if there and any(t.ndim for t in host) and not (moves or indexed):
            raise RuntimeError(f"Expected all tensors to be on the same device: {func} at {site()}")
        read = func in READS or (moves and not lands_there)
        upload = lands_there and any(t.ndim or moves for t in host)
        if read or upload:
            (self.reads if read else self.uploads)[site()] += 1
        waits = read or upload or func.overloadpacket in MAY_USE_MAGMA
        if self.capturing and waits:
            raise RuntimeError(f"Not permitted when capturing: {func} at {site()}")
        if target:
            kwargs["device"] = CPU
        wrappers = {id(t.values_): t for t in there}
        args, kwargs = tree_map(lambda t: getattr(t, "values_", t), (args, kwargs))
        if self.capturing and not func.is_view and func not in FREE:
            result = self.capturing.record(func, args, kwargs)
        else:
            result = func(*args, **kwargs)
        if not func.is_view:
            self.launches[func.overloadpacket.__name__] += func not in FREE and not read

        def wrap(t):
            if not isinstance(t, torch.Tensor) or not lands_there:
                return t
            if t.dtype == torch.float64:
                self.float64[site()] += 1
            old = wrappers.get(id(t))
            return old if old is not None and old.shape == t.shape else OnDevice(t)

        return tree_map(wrap, result)


class Constructors(TorchFunctionMode):
    """These calls bypass the dispatcher."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if func in (torch.tensor, torch.as_tensor) and kwargs.get("device") == DEVICE:
            return func(*args, **kwargs | {"device": CPU}).to(DEVICE)
        if args and isinstance(args[0], OnDevice):
            if func is torch.Tensor.new_tensor:
                return torch.tensor(args[1], dtype=args[0].dtype, device=CPU).to(DEVICE)
            if func is torch.Tensor.numpy:
                if not kwargs.get("force"):
                    raise TypeError(f"can't convert a device tensor to numpy at {site()}")
                return args[0].detach().cpu().numpy()
            if func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
                index = args[1] if isinstance(args[1], tuple) else (args[1],)
                index = tuple(torch.as_tensor(i) if hasattr(i, "ndim") else i for i in index)
                if len(args) == 3 and not isinstance(args[2], torch.Tensor):
                    return args[0][index].fill_(args[2])
                args = (args[0], index, *args[2:])
        return func(*args, **kwargs)


@contextmanager
def outside_the_simulation():
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        yield


def storages_in(values):
    return [each.untyped_storage() for each in tree_leaves(values) if torch.is_tensor(each)]


class Graph:
    """Stands for `torch.cuda.CUDAGraph`.

    A call has to run for its result to have a shape. So a capture runs the calls, and then takes
    back what they did.
    """

    def __init__(self, simulator):
        self._simulator = simulator
        self._calls = []
        self._generator_states = {}
        self._storages = {}  # each with its content before the capture, or None if it is new

    def register_generator_state(self, generator):
        self._generator_states[generator._cdata] = generator, generator.get_state()

    def record(self, func, args, kwargs):
        generator = kwargs.get("generator")
        if generator and generator._cdata not in self._generator_states:
            assert torch.__version__ >= "2.14", "unregistered generator"
            self.register_generator_state(generator)
        for storage in storages_in((args, kwargs)):
            if storage._cdata not in self._storages:
                self._storages[storage._cdata] = storage, storage.clone()
        result = func(*args, **kwargs)
        for storage in storages_in(result):
            self._storages.setdefault(storage._cdata, (storage, None))
        self._calls.append((func, args, kwargs, result))
        return result

    @outside_the_simulation()
    def take_back(self):
        for storage, before in self._storages.values():
            if before is None:
                storage.fill_(0xFF)  # NaN, in any type of float
            else:
                storage.copy_(before)
        for generator, state in self._generator_states.values():
            generator.set_state(state)

    @outside_the_simulation()
    def replay(self):
        self._simulator.launches["graph"] += 1
        for func, args, kwargs, recorded in self._calls:
            fresh = func(*args, **kwargs)
            for old, new in zip(tree_leaves(recorded), tree_leaves(fresh), strict=True):
                if isinstance(old, torch.Tensor) and old is not new:
                    old.copy_(new)


class Generator(torch.Generator):
    """A CPU generator with the method that only CUDA's have."""

    def graphsafe_set_state(self, other):
        self.set_state(other.get_state())


def seeded_generator(seed, device):
    return Generator().manual_seed(seed)


class Stream:
    def __init__(self, device=None):
        self.device = device

    def wait_stream(self, other):
        """Every call has finished by the time that it returns."""


class Cuda:
    """Stands for as much of `torch.cuda` as `GraphedStep` uses."""

    Stream = Stream
    device = nullcontext

    def __init__(self, simulator):
        self._simulator = simulator
        self._default_stream = Stream()
        self.default_generators = [Generator()]

    def CUDAGraph(self):
        return Graph(self._simulator)

    def current_device(self):
        return 0

    def current_stream(self):
        return self._default_stream

    def stream(self, stream):
        if stream is not self._default_stream:
            self._simulator.step_streams.append(stream)
        return nullcontext()

    @contextmanager
    def graph(self, graph, stream, capture_error_mode):
        self._simulator.step_streams.append(stream)
        self._simulator.capturing = graph
        try:
            yield
        finally:
            self._simulator.capturing = None
            graph.take_back()


def without_inference_tensors(enabled, real=torch._C._InferenceMode):
    """sentence-transformers uses inference mode, in which a view of an `OnDevice` fails."""
    return torch.no_grad() if enabled else real(False)


@contextmanager
def pretend_gpu():
    """Inside, every skmeta estimator runs on the pretend device."""
    simulator = Simulator()
    patches = {
        "skmeta._prior.placement.resolve_device": lambda _: DEVICE,
        "skmeta._pretrained.encoder.resolve_device": lambda _: DEVICE,
        "skmeta._runtime.device.resolve_device": lambda _: DEVICE,
        "skmeta._prior.placement._SMALL_JOB": 0,
        "skmeta._prior.placement._SMALL_FIT": 0,
        "skmeta._runtime.cuda_graph.cuda": Cuda(simulator),
        "skmeta._runtime.cuda_graph._DEVICE_WITH_GRAPHS": DEVICE.type,
        "torch._C._InferenceMode": without_inference_tensors,
        "skmeta._learners.all_layers.noise.generator": seeded_generator,
    }
    with ExitStack() as stack:
        for name, value in patches.items():
            stack.enter_context(mock.patch(name, value))
        stack.enter_context(Constructors())
        stack.enter_context(simulator)
        yield simulator
