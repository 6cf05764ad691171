"""What can be known about the GPU path without a GPU."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from skmeta import GroupedClassifier
from skmeta._data.rows import Rows
from skmeta._families.categorical import Classes
from skmeta._learners.all_layers.predictors import GaussianStack
from skmeta._learners.all_layers.trainer import AllLayersTrainer
from skmeta._runtime.device import resolve_device
from skmeta._runtime.workers import Runtime
from skmeta._training.untrained import LearnerSpec
from skmeta.nn import ConvNet
from tests.helpers import quick


class OnlyOnDevice(TorchDispatchMode):
    """Fails on a host tensor. Reading a value back fails on the meta device by itself."""

    n_operations = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        for leaf in tree_leaves((args, kwargs, result)):
            assert not isinstance(leaf, torch.Tensor) or leaf.is_meta or leaf.ndim == 0, func
        self.n_operations += 1
        return result


def plan_and_spec(**params):
    plan = quick(**params)._plan(seed=0, declared_order=None)
    return plan, LearnerSpec(plan.architecture, Classes(np.arange(2)), plan.adapt_settings)


@pytest.mark.parametrize("module", [None, ConvNet(2, (1, 16, 16))], ids=["dense", "vmap"])
@pytest.mark.parametrize("rank", [0, 2])
def test_steps_and_draws_stay_on_the_device(module, rank, monkeypatch):
    tasks = Rows.of([(np.ones((size, 256)), np.arange(size) % 2) for size in (3, 70, 9)])
    plan, spec = plan_and_spec(module=module, prior_rank=rank)
    runtime = Runtime(torch.device("meta"))
    with monkeypatch.context() as patch:  # the meta device has no values to store
        patch.setattr("skmeta._learners.gaussians.to_numpy", lambda tensor: np.zeros(tensor.shape))
        patch.setattr(AllLayersTrainer, "hides_task_columns", False)  # or to find such columns by
        trainer = AllLayersTrainer(
            partial(spec.build, tasks, runtime.device), tasks, plan.train_settings, runtime
        )
    trainer.train_on(np.arange(3))
    descent, prior = trainer._descent, trainer.hyper.prior()
    with OnlyOnDevice() as mode:
        trainer.step()
        descent.step(prior)
        gibbs = GaussianStack.of(
            trainer.network, prior, descent.posteriors.shift, descent.posteriors.scale
        )
        X = next(descent.batches)[0]
        outputs = gibbs.draw_outputs(np.arange(3), X, descent.noise.generator)
    assert outputs.is_meta
    assert mode.n_operations > 100


@pytest.mark.parametrize(
    ("cuda", "mps", "expected"), [(1, True, "cuda"), (0, True, "cpu"), (0, False, "cpu")]
)
def test_auto_takes_cuda_but_never_mps(cuda, mps, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(cuda))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert resolve_device("auto").type == expected


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "module", "expected"),
    [
        (2_000, 20, None, "cpu"),
        (50_000, 5, None, "cuda"),
        (50, 784, None, "cpu"),
        (2_000, 784, None, "cuda"),
        (2_000, 784, ConvNet(2), "cuda"),
    ],
    ids=["small table", "long table", "few wide rows", "wide table", "images"],
)
def test_auto_trains_by_the_size_of_the_whole_job(n_rows, n_columns, module, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    rows = Rows.of([(np.ones((n_rows, n_columns)), np.arange(n_rows) % 2)])
    plan, spec = plan_and_spec(module=module, hidden_layer_sizes="auto", device="auto")
    assert plan.placement.for_training(spec, rows).device.type == expected


@pytest.mark.parametrize(("n_rows", "expected"), [(2_000, "cpu"), (50_000, "cuda")])
def test_a_default_grouped_fit_goes_by_the_whole_table(n_rows, expected, monkeypatch):
    def tell_the_device(*arguments, runtime, draw):
        raise InterruptedError(runtime.device.type)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr("skmeta._prior.training.fit_prior", tell_the_device)
    X = np.random.default_rng(0).normal(size=(n_rows, 6))
    X[:, 0] = np.arange(n_rows) // 10  # each task is tiny
    with pytest.raises(InterruptedError, match=expected):
        GroupedClassifier(groups=0).fit(X, X[:, 1] > 0)


@pytest.mark.parametrize("device", ["cuda:99", "gpu", "meta"])
def test_an_absent_device_is_a_clear_error(tasks, device):
    with pytest.raises(ValueError, match=f"device='{device}' is not available.*'cpu'"):
        quick(device=device).fit(tasks)


def test_a_model_from_a_machine_with_a_gpu_falls_back_to_the_cpu(tasks, fresh):
    meta = quick().fit(tasks)
    expected = meta.adapt(fresh[0]).predict_proba(fresh[1][0])
    meta.set_params(device="cuda:99")
    with pytest.warns(UserWarning, match="using the CPU"):
        np.testing.assert_array_equal(meta.adapt(fresh[0]).predict_proba(fresh[1][0]), expected)
