"""The guide's settings for the paper's method give the paper's prior and objective."""

import re

import numpy as np
import pytest
import torch
from skorch.callbacks import Callback
from torch import nn

from skmeta.datasets import make_linear_tasks
from tests.helpers import ROOT, quick

TASKS = make_linear_tasks(6, 40, n_features=2, noise=0.5, random_state=0)


def papers_learner(**params):
    page = (ROOT / "docs" / "bounds.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"## The paper's method.*?```python\n(.*?)```", page, re.DOTALL)[1], names)
    torch.manual_seed(0)
    return names["paper"].set_params(module=nn.Linear(2, 2), random_state=0, **params)


class LastState(Callback):
    def on_train_end(self, net, **kwargs):
        self.prior, self.hyper_kl = net.module_.prior(), net.module_.trainable_kl().item()


@pytest.mark.parametrize("kl_weight", [1, "auto"])
def test_the_prior_is_a_draw_of_means_and_log_variances_and_is_not_widened(kl_weight):
    state = LastState()
    prior = papers_learner(callbacks=[state], max_iter=40, kl_weight=kl_weight).fit(TASKS).prior_
    theta = np.r_[state.prior.mean, 2 * state.prior.std.log()]
    assert state.hyper_kl == pytest.approx(theta @ theta / (2 * 100**2), rel=1e-4)
    noise = np.r_[prior.mean, 2 * np.log(prior.std)] - theta
    assert 0.0003 < noise.std() < 0.003
    assert prior.factors.shape == (0, 6)


def test_the_standard_deviation_has_no_floor():
    alike = make_linear_tasks(6, 40, n_features=2, spread=0, noise=0.5, random_state=0)
    assert papers_learner(max_iter=300).fit(alike).prior_.std.min() < 0.1 / 2**0.5


def test_no_column_is_hidden(monkeypatch):
    tasks = [(np.column_stack([X[:, 0], np.full(40, i)]), y) for i, (X, y) in enumerate(TASKS)]
    monkeypatch.setattr("skmeta._learners.task_columns.TaskColumns.hide", lambda *a, **k: 1 / 0)
    papers_learner(max_iter=2).fit(tasks)
    with pytest.raises(ZeroDivisionError):
        papers_learner(max_iter=2, plain_prior=False).fit(tasks)


def test_training_reaches_the_minimum_that_plain_adam_finds_for_equation_22():
    X, y = (torch.tensor(np.array(part)) for part in zip(*TASKS, strict=True))
    X, generator = nn.functional.pad(X, (0, 1), value=1), torch.Generator().manual_seed(0)
    theta, posteriors = (torch.zeros(2, n, 3, 2, dtype=X.dtype, requires_grad=True) for n in (1, 6))
    optimizer, values = torch.optim.Adam([theta, posteriors], 0.02), []
    for _ in range(600):
        (mean, log_variance), (means, log_variances) = theta, posteriors
        noise = torch.randn(8, *means.shape, generator=generator)
        logits = X @ (means + (log_variances / 2).exp() * noise)
        risk = nn.functional.cross_entropy(logits.movedim(-1, 1), y.expand(8, -1, -1))
        ratios = (log_variances.exp() + (means - mean) ** 2) / log_variance.exp()
        kl = (log_variance - log_variances + ratios - 1).sum() / 2 / 6
        nats = 2 * theta.square().sum() / (2 * 100**2) + kl + np.log(40 * 6**0.5 / 0.1)
        value = risk + ((1 / 5 + 1 / 78) * nats).sqrt()
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
        values.append(value.item())

    at_full_weight, discounted = (
        np.mean(papers_learner(max_iter=400, kl_weight=weight).fit(TASKS).history_[-3:, "bound"])
        for weight in (1, 0.05)
    )
    assert at_full_weight == pytest.approx(np.mean(values[-50:]), abs=0.015)
    assert discounted > at_full_weight + 0.03


@pytest.mark.parametrize("params", [{"adapt_layers": "last"}, {"shared_classes": False}])
def test_it_needs_every_layer_to_adapt(params):
    with pytest.raises(ValueError, match="plain_prior"):
        quick(plain_prior=True, **params).fit(TASKS)
