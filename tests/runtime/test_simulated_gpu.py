"""The public API on a pretend accelerator."""

import pickle

import numpy as np
import pytest
import torch
from skorch.callbacks import LRScheduler
from torch import nn

from skmeta import GroupedClassifier, PACBayesClassifier, PACBayesRegressor
from skmeta._runtime.workers import Runtime
from skmeta.datasets import make_linear_tasks
from tests.helpers import long_table, quick
from tests.simulated_gpu import pretend_gpu

TASKS, NEW = make_linear_tasks(6, 8, random_state=0), make_linear_tasks(3, 8, random_state=1)
ROWS = NEW[1][0]


def tiny(**params):
    return quick(
        **{"hidden_layer_sizes": (4,), "max_iter": 10, "adapt_max_iter": 4, "device": "auto"}
        | params
    )


def convolutional():
    return nn.Sequential(nn.Unflatten(1, (1, 5)), nn.Conv1d(1, 2, 3), nn.Flatten(), nn.Linear(6, 2))


@pytest.mark.parametrize("layers", ["all", "last"])
@pytest.mark.parametrize(
    "params",
    [
        {"holdout": 2, "prior_rank": 2, "task_batch_size": 2, "class_weight": "balanced"},
        {"holdout": 0, "prior_rank": 0, "prior_fraction": 0, "kl_weight": 1},
        {"holdout": 2, "module": convolutional(), "hidden_layer_sizes": "auto", "kl_weight": 1},
    ],
    ids=["dense", "paper", "convolutional"],
)
def test_everything_runs_there_and_loads_here(params, layers):
    with pretend_gpu() as gpu:
        meta = tiny(adapt_layers=layers, callbacks=[LRScheduler("StepLR", step_size=1)], **params)
        model = meta.fit(TASKS).adapt_many(NEW)[0]
        there = model.predict_proba(ROWS), meta.predict_proba(ROWS), meta.score(NEW)
        model.predict_randomized(ROWS), model.certify(NEW[1]), model.to_module(), meta.certify(NEW)
        saved = pickle.dumps((meta, model))
    assert gpu.launches.total() > 500
    meta, model = pickle.loads(saved)
    np.testing.assert_allclose(model.predict_proba(ROWS), there[0], atol=1e-6)
    np.testing.assert_allclose(meta.predict_proba(ROWS), there[1], atol=1e-6)
    assert meta.score(NEW) == there[2]


def test_one_table_and_models_from_scratch():
    X, y, groups = long_table(TASKS)
    table = np.column_stack([groups, X, groups % 3])
    with pretend_gpu():
        models = [GroupedClassifier(tiny(adapt_layers="auto"), groups=0, holdout=2)]
        models += [
            kind(max_iter=3, kl_weight=0.1) for kind in (PACBayesClassifier, PACBayesRegressor)
        ]
        there = [model.fit(table, y).predict(table) for model in models]
    for model, answers in zip(models, there, strict=True):
        np.testing.assert_allclose(model.predict(table), answers, atol=1e-6)


def test_replaying_a_recorded_step_equals_running_it():
    tasks = [(np.column_stack([X[:, 1:], np.full(8, i)]), y) for i, (X, y) in enumerate(TASKS)]
    results = []
    for graph in (False, True):
        with pretend_gpu() as gpu:
            meta = tiny(
                cuda_graph=graph,
                max_iter=30,
                adapt_max_iter=6,
                kl_weight=1,
                prior_rank=1,
                batch_size=3,
            ).fit(tasks)
            results.append((meta.prior_.mean, meta.adapt(NEW[0]).predict_proba(ROWS)))
        assert bool(gpu.launches["graph"]) == graph
    for eager, replayed in zip(*results, strict=True):
        np.testing.assert_allclose(eager, replayed, atol=1e-5)


def test_a_module_on_the_device_is_saved_from_the_host():
    with pretend_gpu():
        saved = pickle.dumps(tiny(module=nn.Linear(5, 2).to("meta")))
    assert pickle.loads(saved).module.weight.is_cpu


def test_auto_keeps_small_jobs_on_the_cpu(monkeypatch):
    meta = tiny().fit(TASKS)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert meta.adapt(NEW[0]).predict(ROWS).shape == (8,)
    assert meta._fitted_device(10**7).type == "cuda"


def test_naming_the_cpu_leaves_cuda_alone(monkeypatch):
    meta = tiny(device="cpu").fit(TASKS)
    for name in ("is_available", "device_count"):
        monkeypatch.setattr(torch.cuda, name, lambda: pytest.fail("CUDA was asked"))
    assert meta.adapt(NEW[0]).predict(ROWS).shape == (8,)


def test_a_worker_picks_its_own_device():
    sent = [Runtime(torch.device("cuda"), is_auto=is_auto) for is_auto in (True, False)]
    own = "cuda" if torch.cuda.is_available() else "cpu"
    assert [runtime.device.type for runtime in pickle.loads(pickle.dumps(sent))] == [own, "cuda"]
