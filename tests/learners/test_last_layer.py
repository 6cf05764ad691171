"""``adapt_layers="last"`` does all that the paper's learner does."""

import pickle
from functools import cache

import numpy as np
import pytest
import torch
from skorch.callbacks import EarlyStopping, GradientNormClipping, LRScheduler
from torch import nn

from skmeta import PACBayesClassifier, plot
from skmeta.datasets import make_linear_tasks
from skmeta.nn import Conv4, ConvNet
from tests.helpers import quick
from tests.network.test_network import Recurrent, Viewing, partly_frozen, tied
from tests.saving.test_format_2 import private_names_in
from tests.saving.test_persistence import NoTensors
from tests.simulated_gpu import pretend_gpu


def last(*args, **params):
    return quick(*args, **{"adapt_layers": "last", "adapt_max_iter": "auto"} | params)


def linear_tasks(n_classes, n_tasks, n_rows, seed):
    tasks = make_linear_tasks(n_tasks, n_rows, random_state=seed)
    if n_classes == 2:
        return tasks
    return [(X, np.where(X[:, 0] > 1, 2, y)) for X, y in tasks]


@cache
def fitted(n_classes):
    return last(max_iter=100).fit(linear_tasks(n_classes, 40, 30, 0))


two_and_three_classes = pytest.mark.parametrize("n_classes", [2, 3])


@two_and_three_classes
def test_it_learns_adapts_and_certifies(n_classes):
    meta, fresh = fitted(n_classes), linear_tasks(n_classes, 60, 60, 1)
    assert meta.adapt_layers_ == meta.adapt(fresh[0]).adapt_layers_ == "last"
    # Training starts from a mixed model, so even its first loss is far below that of guessing.
    assert meta.history_[0, "train_loss"] < 0.85 * np.log(n_classes)
    unadapted = meta.certify(fresh, method="holdout", n_support=0)
    adapted = meta.certify(fresh, method="holdout")
    assert adapted.value < 0.2
    assert adapted.empirical_error < unadapted.empirical_error - 0.02
    for bound in ("kl", "betting"):
        assert adapted.empirical_error < meta.certify(fresh, bound=bound).value < 0.4


@two_and_three_classes
@pytest.mark.parametrize("fraction", [0.0, 0.5])
def test_the_measured_error_is_that_of_predict_randomized(n_classes, fraction, monkeypatch):
    prior = fitted(n_classes).prior_
    monkeypatch.setattr(
        "skmeta._learners.settings.AdaptSettings.row_order", lambda self, tasks: np.arange(60)
    )
    X, y = linear_tasks(n_classes, 1, 60, 2)[0]
    y[::7] = 0
    model = PACBayesClassifier(prior, prior_fraction=fraction).fit(X, y)
    certificate = model.certificate_
    measured = slice(int(60 * fraction), None)
    drawn = model.predict_randomized(np.tile(X[measured], (1000, 1)), 0)
    assert certificate.empirical_error == pytest.approx(
        np.mean(drawn != np.tile(y[measured], 1000)), abs=0.012
    )
    is_exact = n_classes == 2
    assert (certificate.n_draws == ()) == is_exact
    assert (certificate.monte_carlo_term == 0) == is_exact


def test_the_second_prior_sees_only_the_first_rows_and_the_kl_is_from_it(monkeypatch):
    monkeypatch.setattr(
        "skmeta._learners.settings.AdaptSettings.row_order",
        lambda self, tasks: np.arange(len(tasks.y)),
    )
    X, y = linear_tasks(2, 1, 40, 2)[0]
    y[30:] = 1 - y[30:]
    meta = fitted(2)
    model, first_half = meta.adapt(X, y), meta.adapt(X[:20], y[:20])
    moved = (model._gibbs.shift - first_half._fixed.shift) / model._gibbs.prior_variance**0.5
    assert model.certificate_.kls[0] == pytest.approx(np.square(moved).sum() / 2, rel=1e-4)
    assert model.certificate_.kls[0] > 0.001


@two_and_three_classes
def test_adapt_many_matches_adapt_for_any_size(n_classes):
    meta = fitted(n_classes)
    new = [linear_tasks(n_classes, 1, size, 10 + size)[0] for size in (1, 2, 15, 20, 22, 25, 300)]
    for task, model in zip(new, meta.adapt_many(new), strict=True):
        alone = meta.adapt(task)
        np.testing.assert_allclose(
            *(m.predict_proba(new[-1][0]) for m in (model, alone)), atol=1e-3
        )
        assert model.certified_bound_ == pytest.approx(alone.certified_bound_, abs=1e-3)


@two_and_three_classes
def test_it_is_safe_on_awkward_tasks(n_classes):
    meta, (X, y) = fitted(n_classes), linear_tasks(n_classes, 1, 30_000, 3)[0]
    awkward = {
        "separable": (2 * X[:200], y[:200]),
        "one class": (X[y == 1][:50], y[y == 1][:50]),
        "one row repeated": (np.tile(X[0], (500, 1)), np.repeat(y[0], 500)),
        "contradicting": (np.tile(X[0], (500, 1)), np.arange(500) % 2),
        "huge": (X, y),
    }
    for name, (rows, labels) in awkward.items():
        model = meta.adapt(rows, labels)
        assert np.isfinite(model.predict_proba(X[:100])).all()
        assert model.score(rows, labels) >= (0.5 if name == "contradicting" else 0.85), name
        if name == "huge":
            assert model.certified_bound_ < 0.05
    np.testing.assert_array_equal(
        meta.adapt([], []).predict_proba(X[:9]), meta.predict_proba(X[:9])
    )


@two_and_three_classes
@pytest.mark.parametrize("n_rows", [0, 10, 200])
def test_to_module_gives_predict_proba(n_classes, n_rows):
    X, y = linear_tasks(n_classes, 1, 200, 4)[0]
    model = fitted(n_classes).adapt(X[:n_rows], y[:n_rows])
    logits = model.to_module()(torch.tensor(X))
    np.testing.assert_allclose(logits.softmax(1).detach(), model.predict_proba(X), atol=1e-4)


@two_and_three_classes
def test_the_prior_varies_in_its_last_layer_alone(n_classes):
    prior = fitted(n_classes).prior_
    spreads = plot.PriorSpreadDisplay.from_prior(prior).spreads
    assert {name for name, spread in spreads.items() if spread} == {"1.last.weight", "1.last.bias"}
    # Weights drawn from the public description answer as the prior itself does.
    model, rng = fitted(n_classes).adapt([], []), np.random.default_rng(0)
    module, row = model._learner.network.module(prior.mean), np.full((1, 5), 0.3)
    scaled, answers = torch.tensor(model._learner.network.scaling(row)), []
    for _ in range(1000):
        weights = prior.mean + prior.std * rng.normal(size=len(prior.std))
        weights += rng.normal(size=len(prior.factors)) @ prior.factors
        nn.utils.vector_to_parameters(torch.tensor(weights).float(), module.parameters())
        answers.append(module(scaled).argmax().item())
    drawn = model.predict_randomized(np.repeat(row, 10_000, 0), 0)
    assert np.mean(np.array(answers) == 1) == pytest.approx(np.mean(drawn == 1), abs=0.04)


@two_and_three_classes
def test_it_is_saved_whole_and_plain(n_classes, tmp_path):
    meta, task = fitted(n_classes), linear_tasks(n_classes, 1, 30, 5)[0]
    model = meta.adapt(task)
    with (tmp_path / "model").open("wb") as file:
        NoTensors(file).dump((meta, model))
    assert private_names_in((meta, model, model.to_module())) == set()
    meta_again, model_again = pickle.loads((tmp_path / "model").read_bytes())
    assert meta_again.adapt(task).certificate_ == model.certificate_
    np.testing.assert_array_equal(model_again.predict_proba(task[0]), model.predict_proba(task[0]))


def test_every_bound_trains_it_on_ragged_tasks(bound):
    tasks = [make_linear_tasks(1, size, random_state=size)[0] for size in (1, 3, 50, 200, 20, 21)]
    assert last(bound).fit(tasks).adapt(tasks[3]).score(*tasks[3]) > 0.9


@pytest.mark.parametrize(
    "change",
    [
        {"bound__lam_task": 4},
        {"bound__lam_env": 4},
        {"kl_weight": 3},
        {"hyper_prior_std": 0.1},
        {"class_weight": {0: 5}},
    ],
    ids=str,
)
def test_parameters_change_training(tasks, change):
    plain, changed = last("fast_rate").fit(tasks), last("fast_rate").set_params(**change).fit(tasks)
    assert np.abs(changed.prior_.mean - plain.prior_.mean).max() > 1e-4


@pytest.mark.parametrize("change", [{"kl_weight": 30}, {"bound": "mlap"}, {"max_iter": 1}], ids=str)
def test_a_models_own_settings_override_the_priors(fresh, change):
    plain, changed = (
        PACBayesClassifier(fitted(2).prior_, **c).fit(*fresh[0]) for c in ({}, change)
    )
    assert not np.allclose(plain.predict_proba(fresh[1][0]), changed.predict_proba(fresh[1][0]))


def test_callbacks_work(tasks):
    plain = last(max_iter=60).fit(tasks).prior_.mean
    for callback in (GradientNormClipping(1e-12), LRScheduler("StepLR", step_size=1, gamma=0.1)):
        assert not np.allclose(
            last(max_iter=60, callbacks=[callback]).fit(tasks).prior_.mean, plain
        )
    stop = EarlyStopping("train_loss", patience=2, threshold=0.9, load_best=True)
    assert last(max_iter=1000, callbacks=[stop]).fit(tasks).n_iter_ <= 80


MODULES = {
    "linear": (lambda: nn.Linear(4, 3), (4,)),
    "no bias": (
        lambda: nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3, bias=False)),
        (4,),
    ),
    "partly frozen": (partly_frozen, (4,)),
    "recurrent": (Recurrent, (5, 2)),
    "viewing": (Viewing, (2, 3, 3)),
    "convnet": (lambda: ConvNet(3, (1, 16, 16)), (256,)),
    "conv4": (lambda: Conv4(3, (2, 8, 8)), (2, 8, 8)),
}


@pytest.mark.parametrize("name", MODULES)
def test_any_module_that_ends_in_a_linear_layer(name):
    torch.manual_seed(0)
    make, shape = MODULES[name]
    rng = np.random.default_rng(0)
    y = np.arange(30) % 3
    centres = 3 * rng.normal(size=(3, *shape))
    tasks = [(centres[y] + rng.normal(size=(30, *shape)), y) for _ in range(5)]
    model = last(module=make(), max_iter=40).fit(tasks[:4]).adapt(tasks[4])
    assert model.score(*tasks[0]) > 0.85
    logits = model.to_module()(torch.tensor(tasks[0][0]))
    np.testing.assert_allclose(
        logits.softmax(1).detach(), model.predict_proba(tasks[0][0]), atol=1e-3
    )


def with_idle_relu():
    """The ReLU changes nothing at first, but would once the weights had moved."""
    layer = nn.Linear(3, 3)
    nn.init.constant_(layer.bias, 100)
    return nn.Sequential(layer, nn.ReLU(inplace=True))


def hooked():
    layer = nn.Linear(3, 3)
    layer.register_forward_hook(halve_output)
    return nn.Sequential(layer)


def halve_output(layer, inputs, output):
    return output / 2


@pytest.mark.parametrize(
    "make",
    [
        tied,
        hooked,
        lambda: nn.Sequential(nn.Linear(3, 3), nn.Tanh()),
        with_idle_relu,
        lambda: nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3).requires_grad_(False)),
    ],
)
def test_other_modules_are_refused(make):
    tasks = [(X[:, :3], y) for X, y in linear_tasks(3, 3, 30, 0)]
    with pytest.raises(ValueError, match="ends in a trainable"):
        last(module=make()).fit(tasks)


def test_on_the_training_tasks_it_pays_the_hyper_kl_or_certifies_nothing():
    tasks = make_linear_tasks(300, 20, random_state=0)
    options = {
        "holdout": 0,
        "standardize": False,
        "hyper_prior_std": 0.5,
        "hyper_posterior_std": 0.3,
    }
    c = last(hidden_layer_sizes=(), prior_rank=0, **options).fit(tasks).certificate_
    assert c.hyper_kl > 1
    assert not c._prior_is_fixed
    assert c.empirical_error < c.value < 0.6
    module = nn.Sequential(nn.BatchNorm1d(5), nn.Linear(5, 2))
    assert "batch norm" in last(module=module, **options).fit(tasks).certificate_.reason


@pytest.mark.parametrize("shared_classes", [True, False])
def test_it_runs_on_a_device_and_adapts_there_as_here(shared_classes):
    tasks, (X, y) = linear_tasks(3, 8, 12, 0), linear_tasks(3, 1, 12, 1)[0]
    with pretend_gpu() as gpu:
        meta = last(holdout=2, max_iter=10, shared_classes=shared_classes).fit(tasks)
        there = meta.adapt(X, y)
        answers = there.predict_proba(X)
        assert there.predict_randomized(X).shape == y.shape
    assert gpu.launches.total() > 1000
    np.testing.assert_allclose(meta.adapt(X, y).predict_proba(X), answers, atol=1e-6)
