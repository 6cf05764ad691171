"""A skorch callback works or is refused by name, and nothing outlives fit."""

import gc
import pickle

import numpy as np
import pytest
import torch
from skorch import callbacks as skorch

from skmeta._learners.trainer import Trainer
from tests.helpers import quick

both_learners = pytest.mark.parametrize("layers", ["all", "last"])


@pytest.mark.parametrize(
    "callback",
    [
        skorch.EpochScoring("accuracy"),
        skorch.BatchScoring("accuracy"),
        skorch.Freezer("*"),
        skorch.Initializer("*", torch.nn.init.zeros_),
        skorch.LoadInitState(skorch.Checkpoint()),
        skorch.InputShapeSetter(),
        skorch.EarlyStopping(),
        skorch.Checkpoint(),
        skorch.Checkpoint("train_loss_best", f_pickle="model.pkl"),
        skorch.TrainEndCheckpoint(f_pickle="model.pkl"),
    ],
    ids=lambda callback: type(callback).__name__,
)
def test_a_callback_that_cannot_work_is_refused_by_name(tasks, callback):
    with pytest.raises(ValueError, match=type(callback).__name__):
        quick(callbacks=[("name", callback)]).fit(tasks)


def test_a_checkpoint_is_written(tasks, tmp_path):
    quick(callbacks=[skorch.Checkpoint("train_loss_best", dirname=tmp_path)]).fit(tasks)
    assert "offset" in torch.load(tmp_path / "params.pt")


@both_learners
def test_a_scheduler_composes_with_the_decay_and_keeps_nothing(tasks, layers):
    scheduler = skorch.LRScheduler("LambdaLR", lr_lambda=np.ones_like)
    plain, scheduled = (
        quick(adapt_layers=layers, max_iter=80, kl_weight=1, callbacks=callbacks).fit(tasks)
        for callbacks in ([], [scheduler])
    )
    np.testing.assert_array_equal(scheduled.prior_.mean, plain.prior_.mean)
    assert b"_rebuild_tensor" not in pickle.dumps(scheduled)


@both_learners
@pytest.mark.parametrize(
    ("event", "n_calls", "n_steps"),
    [
        ("on_epoch_end", 2, 40),
        ("on_epoch_begin", 3, 40),
        ("on_batch_end", 3, 30),
        ("on_grad_computed", 25, 20),
    ],
)
def test_a_callback_may_stop_training(tasks, layers, event, n_calls, n_steps):
    calls = []

    def count(self, net, **kwargs):
        calls.append(1)
        if len(calls) == n_calls:
            raise KeyboardInterrupt

    stop = type("Stop", (skorch.Callback,), {event: count})()
    meta = quick(adapt_layers=layers, max_iter=100, callbacks=[stop]).fit(tasks)
    assert meta.n_iter_ == n_steps
    assert meta.score(tasks) > 0.6


def test_training_leaves_nothing_for_the_garbage_collector(tasks):
    gc.collect()
    gc.disable()
    try:
        quick(adapt_layers="auto").fit(tasks)
        survivors = [
            instance
            for instance in gc.get_objects()
            if issubclass(type(instance), Trainer | torch.optim.Optimizer)
        ]
        assert not [survivor for survivor in survivors if vars(survivor)]
    finally:
        gc.enable()


def test_a_callback_may_predict_with_a_model_that_has_another_frozen_backbone(tasks):
    def make(**params):
        module = torch.nn.Sequential(torch.nn.Linear(5, 8), torch.nn.Linear(8, 2))
        module[0].requires_grad_(False)
        return quick(module=module, max_iter=10, kl_weight=1, **params)

    torch.manual_seed(0)
    earlier = make().fit(tasks)
    X, _ = tasks[0]
    answers = []

    class Compare(skorch.Callback):
        def on_train_end(self, net, **kwargs):
            answers.append(earlier.predict_proba(X))

    make(callbacks=[Compare()]).fit(tasks)
    np.testing.assert_array_equal(answers[0], earlier.predict_proba(X))
