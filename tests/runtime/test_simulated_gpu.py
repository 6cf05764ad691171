"""The public API on a pretend accelerator, beyond the fits that `make gpu` checks there."""

import pickle

import numpy as np
import pytest
import torch
from sklearn.base import is_regressor
from skorch.callbacks import LRScheduler
from torch import nn

from skmeta import (
    GroupedClassifier,
    GroupedRegressor,
)
from skmeta._data.rows import Rows
from skmeta._learners.last_layer.trainer import LastLayerTrainer
from skmeta._learners.sizing import JobSize
from skmeta._network.network import Network
from skmeta._runtime.workers import Runtime
from skmeta.datasets import make_linear_tasks
from skmeta.nn import MLP
from tests.helpers import drifting_table, learner_for, quick
from tests.simulated_gpu import pretend_gpu

pytestmark = pytest.mark.usefixtures("quick_start")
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
    ],
    ids=["dense", "paper"],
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
    np.testing.assert_allclose(model.predict_proba(ROWS), there[0], atol=1e-5)
    np.testing.assert_allclose(meta.predict_proba(ROWS), there[1], atol=1e-5)
    assert meta.score(NEW) == there[2]


def test_the_learner_is_chosen_there():
    with pretend_gpu():
        meta = tiny(adapt_layers="auto", holdout=0).fit(TASKS)
        there = meta.predict_proba(ROWS)
    np.testing.assert_allclose(meta.predict_proba(ROWS), there, atol=1e-5)


# The last column names the task.
NAMED = [(np.column_stack([X[:, 1:], np.full(8, i)]), y) for i, (X, y) in enumerate(TASKS)]


@pytest.mark.parametrize("layers", ["all", "last"])
def test_a_recorded_step_follows_a_scheduler_minibatches_and_hidden_columns(layers):
    results = []
    for graph in (False, True):
        with pretend_gpu() as gpu:
            schedule = [LRScheduler("StepLR", step_size=1)]
            options = {"max_iter": 14, "kl_weight": 1, "prior_rank": 1, "batch_size": 6}
            meta = tiny(holdout=0, adapt_layers=layers, cuda_graph=graph, callbacks=schedule)
            meta.set_params(**options).fit(NAMED)
            results.append((meta.prior_.mean, meta.adapt(NEW[0]).predict(ROWS)))
        assert bool(gpu.launches["graph"]) == graph
        assert {type(rate) for rate in meta.history_[:, "event_lr"]} == {float}
    for eager, replayed in zip(*results, strict=True):
        np.testing.assert_allclose(eager, replayed, atol=1e-5)


TARGETS = ["binary", "unordered", "ordered", "gaussian", "poisson", "gamma", "tweedie", "beta"]


def grouped(target, drifts, **params):
    """A model that is fitted there, and its answers."""
    table, y = drifting_table(target, n_tasks=10, n_rows=12)
    meta = learner_for(target, hidden_layer_sizes=(4,), device="auto", **params)
    kind = GroupedRegressor if is_regressor(meta) else GroupedClassifier
    model = kind(meta, groups=0, order_by=1 if drifts else None, holdout=0).fit(table, y)
    assert model.estimator_[-1]._learner.drifts == drifts
    return getattr(model, "predict_proba", model.predict)(table)


@pytest.fixture
def short_rounds(monkeypatch):
    """Every stage comes within few steps, and each round still captures a graph and replays it."""
    for module in ("trainer", "last_layer.episodic"):
        monkeypatch.setattr(f"skmeta._learners.{module}.STEPS_PER_ROUND", 5)
    monkeypatch.setattr("skmeta._learners.last_layer.episodic.tasks_drift", lambda *_: True)


@pytest.mark.usefixtures("short_rounds")
@pytest.mark.parametrize("drifts", [False, True], ids=["steady", "drifting"])
@pytest.mark.parametrize("target", TARGETS)
def test_a_last_layer_step_is_few_launches_with_no_transfer(target, drifts, monkeypatch):
    counts, step = [], LastLayerTrainer.step

    def counted(trainer):
        counters = gpu.launches, gpu.uploads, gpu.reads
        before = [each.copy() for each in counters]
        step(trainer)
        counts.append([after - earlier for after, earlier in zip(counters, before, strict=True)])

    monkeypatch.setattr(LastLayerTrainer, "step", counted)
    with pretend_gpu() as gpu:
        grouped(target, drifts, max_iter=6, cuda_graph=True)
    assert gpu.launches["graph"]
    for launches, uploads, reads in counts:
        assert 50 < launches.total() <= 800
        assert not uploads
        assert not reads


@pytest.mark.usefixtures("short_rounds")
@pytest.mark.parametrize(("target", "drifts"), [("ordered", False), ("poisson", True)])
def test_recorded_steps_follow_the_trainers_stages(target, drifts, monkeypatch):
    # Whatever the weights do counts as progress, so they train in the last stage too.
    monkeypatch.setattr("skmeta._learners.last_layer.stopping.BestSoFar._is_clear", lambda *_: True)
    stages, take_steps = [], LastLayerTrainer._take_steps

    def recorded(trainer, *arguments):
        stages.append(trainer._stage.name)
        take_steps(trainer, *arguments)

    monkeypatch.setattr(LastLayerTrainer, "_take_steps", recorded)
    results = []
    for graph in (False, True):
        with pretend_gpu() as gpu:
            results.append(grouped(target, drifts, max_iter=20, cuda_graph=graph))
        assert bool(gpu.launches["graph"]) == graph
    assert set(stages) == {"VARIANCES", "WEIGHTS", "JOINED"}
    np.testing.assert_allclose(*results, atol=1e-5)


@pytest.mark.usefixtures("short_rounds")
def test_recorded_steps_on_single_rows_equal_plain_ones(monkeypatch):
    folder = "skmeta._learners.last_layer"
    monkeypatch.setattr(f"{folder}.stopping.BestSoFar._is_clear", lambda *_: True)
    monkeypatch.setattr(f"{folder}.row_descent._ROUNDS_PER_CHECK", 1)
    without = grouped("poisson", drifts=False, max_iter=5)
    monkeypatch.setattr(f"{folder}.episodic._FEWEST_ROWS_TO_DESCEND", 0)
    results = []
    for graph in (False, True):
        with pretend_gpu():
            results.append(grouped("poisson", drifts=False, max_iter=5, cuda_graph=graph))
    np.testing.assert_allclose(*results, atol=1e-5)
    assert np.abs(results[0] - without).max() > 1e-3


def test_adapting_many_tasks_takes_as_many_launches_as_one():
    meta = tiny(module=convolutional(), hidden_layer_sizes="auto", kl_weight=1).fit(TASKS)
    counts = []
    for tasks in (NEW[:2], NEW[:2], make_linear_tasks(12, 8, random_state=2)):
        with pretend_gpu() as gpu:
            meta.adapt_many(tasks)
        counts.append([each.total() for each in (gpu.launches, gpu.uploads, gpu.reads)])
    assert counts[1] == counts[2]  # the first also builds the network there


def test_a_step_takes_as_many_tasks_there():
    tasks, sizes = Rows.of(make_linear_tasks(40, 8, random_state=0)), []
    for device in ("cpu", "meta"):
        network = Network(MLP(5, 2, (400, 400)), torch.zeros(2, 5, device=device))
        sizes.append(
            JobSize(
                tiny()._plan(seed=0, declared_order=None).train_settings, tasks.sizes, 64, network
            ).tasks_per_step
        )
    assert sizes[0] == sizes[1] < 40


def test_a_module_on_the_device_is_saved_from_the_host():
    with pretend_gpu():
        saved = pickle.dumps(tiny(module=nn.Linear(5, 2).to("meta")))
    assert pickle.loads(saved).module.weight.is_cpu


def test_auto_keeps_small_jobs_on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    meta = tiny(hidden_layer_sizes="auto").fit(make_linear_tasks(40, 40, random_state=0))
    assert meta.adapt(NEW[0]).predict(ROWS).shape == (8,)
    assert meta._placement.for_use(meta._learner, n_rows=10**7).device.type == "cuda"


def test_naming_the_cpu_leaves_cuda_alone(monkeypatch):
    for name in ("is_available", "device_count"):
        monkeypatch.setattr(torch.cuda, name, lambda: pytest.fail("CUDA was asked"))
    monkeypatch.setattr(torch.accelerator, "current_accelerator", torch.cuda.is_available)
    meta = tiny(device="cpu", adapt_layers="auto").fit(TASKS)
    assert meta.adapt(NEW[0]).predict(ROWS).shape == (8,)


def test_a_worker_picks_its_own_device():
    sent = [Runtime(torch.device("cuda"), is_auto=is_auto) for is_auto in (True, False)]
    own = "cuda" if torch.cuda.is_available() else "cpu"
    assert [runtime.device.type for runtime in pickle.loads(pickle.dumps(sent))] == [own, "cuda"]
