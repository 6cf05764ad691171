"""A pretend accelerator: tensors say that they are on "meta", but carry real CPU values.

So the whole public API runs down its non-CPU branches and gives real numbers, while mixed
devices and `.numpy()` fail as on a GPU, and launches, syncs and float64 are counted.
`cuda_graph=True` records a step's aten calls once and replays them on the same buffers,
with no Python, as a CUDA graph does.
"""

import sys
from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
DEVICE, CPU = torch.device("meta"), torch.device("cpu")
HOST_INDICES = {aten.index.Tensor, aten.index_put_.default, aten._index_put_impl_.default}
READS = {aten._local_scalar_dense.default, aten.nonzero.default, aten.equal.default}
FREE = {aten._unsafe_view.default, aten.empty.memory_format, aten.empty_like.default}


def site():
    frame = sys._getframe(1)
    while frame and "/skmeta/" not in frame.f_code.co_filename.replace("\\", "/"):
        frame = frame.f_back
    return f"{frame.f_code.co_filename.rsplit('/')[-1]}:{frame.f_lineno}" if frame else "?"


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
        self.tape = None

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
            if self.tape is not None:
                raise RuntimeError(f"Not permitted when capturing: {func} at {site()}")
        if target:
            kwargs["device"] = CPU
        wrappers = {id(t.values_): t for t in there}
        args, kwargs = tree_map(lambda t: getattr(t, "values_", t), (args, kwargs))
        result = func(*args, **kwargs)
        if not func.is_view:
            self.launches[func.overloadpacket.__name__] += func not in FREE and not read
            if self.tape is not None and func not in FREE:
                self.tape.append((func, args, kwargs, result))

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


def _replay_class(simulator):
    class TapedStep:
        def __init__(self, step, device, enabled, generators=()):
            self.step, self.generators, self.enabled = step, generators, enabled
            self.n_calls, self.tape = 0, None

        def __call__(self):
            self.n_calls += 1
            if not self.enabled or self.n_calls <= 3:
                return self.step()
            if self.tape is None:
                self.tape = simulator.tape = []
                try:
                    self.step()
                finally:
                    simulator.tape = None
                used = {k["generator"]._cdata
                        for _, _, k, _ in self.tape if k.get("generator")}  # fmt: skip
                assert used <= {g._cdata for g in self.generators}, "unregistered generator"
                return None
            simulator.launches["graph"] += 1
            with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
                for func, args, kwargs, recorded in self.tape:
                    fresh = func(*args, **kwargs)
                    for old, new in zip(tree_leaves(recorded), tree_leaves(fresh), strict=True):
                        if isinstance(old, torch.Tensor) and old is not new:
                            old.copy_(new)
            return None

    return TapedStep


@contextmanager
def pretend_gpu():
    """Inside, every skmeta estimator runs on the pretend device."""
    simulator = Simulator()

    replay = _replay_class(simulator)
    patches = {
        **{f"skmeta._estimators.{m}.resolve_device": lambda _: DEVICE
           for m in ("base", "task")},
        "skmeta._estimators.base._SMALL_JOB": 0,
        "skmeta._learners.last_layer.trainer.GraphedStep": replay,
        "skmeta._learners.all_layers.trainer.GraphedStep": replay,
        "skmeta._learners.all_layers.learner.GraphedStep": replay,
    }  # fmt: skip
    with ExitStack() as stack:
        for name, value in patches.items():
            stack.enter_context(mock.patch(name, value))
        stack.enter_context(Constructors())
        stack.enter_context(simulator)
        yield simulator
