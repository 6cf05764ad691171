"""Columns that are constant within a task are hidden in training, and still put to use."""

import numpy as np
import torch

from skmeta._learners.last_layer.episodic import EpisodicTrainer
from skmeta._learners.rows import TaskRows
from skmeta._learners.task_columns import TaskColumns
from skmeta.nn import Ramps
from tests.helpers import quick_regressor


def test_only_columns_that_name_tasks_are_hidden():
    rng = np.random.default_rng(0)
    X = np.zeros((20, 8, 4))
    X[..., 0] = rng.normal(size=(20, 8))  # varies within tasks
    X[..., 1] = rng.normal(size=(20, 1))  # names the task
    X[0, 0, 2] = 1  # a rare indicator. The last column is 0 throughout
    X, sizes = torch.tensor(X), np.full(20, 8)
    rows = TaskRows(
        X.flatten(0, 1),
        torch.zeros(160),
        weights=None,
        family=None,
        host=None,
        starts=8 * np.arange(20),
        sizes=sizes,
    )
    columns = TaskColumns(rows)
    assert columns.hides_any
    changed = (columns.hide(X, torch.tensor(columns.draw(20, rng))) != X).float()
    assert changed.sum((0, 1)).nonzero().tolist() == [[1]]
    assert set(changed[..., 1].mean(1).tolist()) == {0, 1}


def test_a_telling_column_helps_and_idle_ones_do_not_hurt():
    def draw(n_tasks, seed):
        rng = np.random.default_rng(seed)
        profile, x = rng.normal(size=(n_tasks, 1, 12)), rng.normal(size=(n_tasks, 10, 1))
        level = 2 * profile[..., 0] + rng.normal(size=(n_tasks, 1))
        y = level + x[..., 0] + 0.3 * rng.normal(size=(n_tasks, 10))
        return list(zip(np.concatenate([x, profile.repeat(10, 1)], 2), y, strict=True))

    meta = quick_regressor(holdout=0, hidden_layer_sizes="auto", max_iter=150).fit(draw(100, 0))
    fresh = draw(200, 1)
    X, y = map(np.concatenate, zip(*fresh, strict=True))
    assert np.std(meta.predict(X) - y) < 1.4  # 1.04 at best, and 2.26 without the column
    pairs = zip(meta.adapt_many([(X[:3], y[:3]) for X, y in fresh]), fresh, strict=True)
    assert np.std([model.predict(X[3:]) - y[3:] for model, (X, y) in pairs]) < 0.42  # 0.35 at best


def tasks_with_an_age(n_tasks):
    """The first column varies within tasks, and the second only between them."""
    rng = np.random.default_rng(0)
    x, age = rng.normal(size=(n_tasks, 30)), rng.normal(size=(n_tasks, 1)).repeat(30, axis=1)
    return list(zip(np.stack([x, age], axis=2), x**2 + age, strict=True))


def test_such_a_column_gets_no_ramps():
    meta = quick_regressor(holdout=0, adapt_layers="last", hidden_layer_sizes="auto", max_iter=1)
    X, y = tasks_with_an_age(20)[0]
    module = meta.fit(tasks_with_an_age(20)).adapt(X, y).to_module()
    [ramps] = (layer for layer in module.modules() if isinstance(layer, Ramps))
    assert set(ramps.columns.tolist()) == {0}


def test_the_last_layers_network_trains_with_it_hidden_but_its_linear_part_does_not(monkeypatch):
    steps = []
    episode_batch = EpisodicTrainer._episode_batch

    def record(trainer, batch):
        episodes = episode_batch(trainer, batch)
        if "hidden" in batch:
            unhidden = episode_batch(trainer, {n: v for n, v in batch.items() if n != "hidden"})
            steps.append((episodes.features != unhidden.features).any(dim=1).any(dim=0))
        return episodes

    monkeypatch.setattr(EpisodicTrainer, "_episode_batch", record)
    meta = quick_regressor(holdout=0, adapt_layers="last", hidden_layer_sizes="auto", max_iter=40)
    meta.set_params(family="gaussian").fit(tasks_with_an_age(10))
    is_changed = torch.stack(steps)  # (steps, inputs): the network's, then 2 columns and a 1
    assert is_changed[:, :-3].any()
    assert not is_changed[:, -3:].any()
    assert not is_changed[0].any()  # at first only the variances train
