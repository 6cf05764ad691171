"""Work and memory, counted rather than timed."""

import numpy as np
import pytest
import torch
from sklearn.base import clone
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from skmeta import PACBayesClassifier
from skmeta._learners.all_layers import trainer as all_layers
from skmeta._training.architecture import N_TRIAL_ROWS
from skmeta.datasets import make_linear_tasks
from tests.helpers import quick


class Meter(TorchDispatchMode):
    n_operations = largest = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        sizes = [leaf.numel() for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        self.n_operations, self.largest = self.n_operations + 1, max([self.largest, *sizes])
        return result


def test_every_step_of_adapting_costs_the_same(meta, fresh):
    counts = []
    for n_steps in (20, 40, 200):
        with Meter() as meter:
            PACBayesClassifier(meta.prior_, max_iter=n_steps).fit(*fresh[0])
        counts.append(meter.n_operations)
    assert counts[2] - counts[0] == 9 * (counts[1] - counts[0])


def test_one_huge_task_pads_no_other(meta):
    tasks = make_linear_tasks(50, 20, random_state=0) + make_linear_tasks(1, 20_000, random_state=1)
    with Meter() as meter:
        quick(max_iter=10).fit(tasks)
        meta.adapt_many(tasks)
        meta.certify(tasks, method="holdout")
    assert meter.largest < 51 * 20_000 * 5 / 4


def test_training_goes_on_when_posteriors_outgrow_their_budget(monkeypatch):
    monkeypatch.setattr(all_layers, "POSTERIOR_BYTES", 0)
    monkeypatch.setattr("skmeta._prior.training._MOST_IDLE_ROWS", 0)
    monkeypatch.setattr("skmeta._learners.validation._MOST_UNADAPTED", 16)
    tasks = make_linear_tasks(260, 20, random_state=0)
    meta = quick(max_iter=30, task_batch_size=10, holdout=0, hidden_layer_sizes=(99,))
    with Meter() as meter:
        n_weights = len(clone(meta).set_params(kl_weight=0.2).fit(tasks[:200]).prior_.mean)
    assert meter.largest < 200 * n_weights
    untrained, trained = (
        meta.set_params(max_iter=n).fit(tasks[:200]).score(tasks[200:]) for n in (1, 100)
    )
    assert trained > untrained + 0.01


def test_frozen_layers_see_each_row_once(tasks):
    seen, backbone = [], nn.Linear(5, 5).requires_grad_(False)
    backbone.register_forward_hook(lambda module, rows, output: seen.append(len(output)))
    quick(module=nn.Sequential(backbone, nn.Linear(5, 2))).fit(tasks)
    assert sum(n for n in seen if n > N_TRIAL_ROWS) == 8 * 30  # the module is tried on a few


def test_a_job_that_cannot_fit_is_refused_with_its_size(tasks, meta, monkeypatch):
    with pytest.raises(MemoryError, match=r"about [\d,.]+ GiB.*hidden_layer_sizes"):
        quick(hidden_layer_sizes=(10**6, 10**6)).fit(tasks)
    with pytest.raises(MemoryError, match="prior_rank"):
        quick(prior_rank=10**12).fit(tasks)
    monkeypatch.setattr("skmeta._runtime.memory._host_memory", lambda: 100)
    monkeypatch.setattr("skmeta._runtime.memory._MIN_BYTES_TO_CHECK", 0)
    with pytest.raises(MemoryError, match=r"8 adapted models.*fewer tasks"):
        meta.adapt_many(tasks)


def test_predicting_in_chunks_changes_nothing(meta, fresh, monkeypatch):
    whole = meta.predict_proba(fresh[0][0])
    monkeypatch.setattr("skmeta._runtime.device._CPU_WORKING_SET", 100)
    with Meter() as meter:
        np.testing.assert_allclose(meta.predict_proba(fresh[0][0]), whole, atol=1e-12)
    assert meter.largest < 100
