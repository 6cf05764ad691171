"""A module is run as its author meant, or refused with the cause."""

from types import SimpleNamespace

import joblib
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from skmeta import PACBayesClassifier
from skmeta.datasets import make_linear_tasks
from tests.helpers import lines, quick, quick_regressor
from tests.simulated_gpu import pretend_gpu

TASKS = make_linear_tasks(10, 30, spread=0.2, random_state=0)
[(X, y)] = make_linear_tasks(1, 200, spread=0.2, random_state=1)
both_learners = pytest.mark.parametrize("layers", ["all", "last"])


class Around(nn.Module):
    """Its forward is `run(self, X, *layers)`. `mask` is neither a parameter nor a buffer."""

    def __init__(self, run, *layers):
        super().__init__()
        self.run, self.layers, self.mask = run, nn.ModuleList(layers), torch.ones(5)

    def forward(self, X):
        return self.run(self, X, *self.layers)


def zeroed(layer):
    nn.init.zeros_(layer.weight)
    return layer


@pytest.mark.parametrize(
    "make",
    [
        lambda: Around(
            lambda _, X, rnn, last: last(rnn(X[..., None])[0][:, -1]),
            nn.LSTM(1, 4),
            nn.Linear(4, 2),
        ),
        lambda: Around(lambda _, X, last: last(X.flip(0).cumsum(0).flip(0)), nn.Linear(5, 2)),
        lambda: Around(lambda _, X, last: last(X - X.mean(0)), zeroed(nn.Linear(5, 2))),
        lambda: Around(lambda _, X, last: last(X / len(X)), nn.Linear(5, 2)),
        lambda: nn.Sequential(nn.Linear(5, 2), nn.Softmax(0)),
    ],
)
def test_any_mixing_of_rows_is_refused(make):
    with pytest.raises(ValueError, match="changes with the other rows"):
        quick(module=make()).fit(TASKS)


@both_learners
def test_a_layer_may_list_its_bias_before_its_weight(layers):
    module = nn.Sequential(nn.Linear(5, 4), nn.ReLU(), nn.Linear(4, 2))
    for layer in module[::2]:
        prune.remove(prune.l1_unstructured(layer, "weight", 0.0), "weight")
    model = quick(module=module, adapt_layers=layers).fit(TASKS).adapt(X, y)
    exported = model.to_module()(torch.tensor(X).float()).softmax(dim=1).detach()
    np.testing.assert_allclose(exported, model.predict_proba(X), atol=1e-4)


def twice():
    layer = nn.Linear(5, 5)
    return nn.Sequential(layer, nn.Tanh(), layer, nn.Linear(5, 2))


def without_cudnn(_, X, last):
    with torch.backends.cudnn.flags(enabled=False):
        return last(X)


MODULES = {
    "softmax": lambda: nn.Sequential(nn.Linear(5, 2), nn.Softmax(-1)),
    "logits attribute": lambda: Around(
        lambda _, X, last: SimpleNamespace(logits=last(X)), nn.Linear(5, 2)
    ),
    "one layer twice": twice,
    "loose tensor": lambda: Around(
        lambda self, X, last: last(X @ self.mask.diag()), nn.Linear(5, 2)
    ),
    "new float32 tensor": lambda: Around(
        lambda _, X, last: last(X @ torch.eye(5)), nn.Linear(5, 2)
    ),
    "cudnn flags": lambda: Around(without_cudnn, nn.Linear(5, 2)),
}


@both_learners
@pytest.mark.parametrize("name", MODULES)
def test_unusual_modules_work(name, layers):
    torch.manual_seed(0)
    n_steps = 150 if layers == "last" else 60  # the first of which train only the variances
    model = (
        quick(module=MODULES[name](), adapt_layers=layers, max_iter=n_steps)
        .fit(TASKS)
        .adapt(X[:20], y[:20])
    )
    assert model.score(X, y) > 0.85
    assert model.predict_proba(X).max() > 0.9
    assert np.mean(model.predict_randomized(X, 0) == y) > 0.7


def test_a_softmax_in_forward_is_undone():
    module = Around(lambda _, X, last: last(X).softmax(1), nn.Linear(5, 2))
    assert PACBayesClassifier(module=module, random_state=0).fit(X, y).predict_proba(X).max() > 0.9


def test_a_regressor_may_give_a_vector():
    module, fresh = Around(lambda _, X, last: last(X)[:, 0], nn.Linear(3, 1)), lines(5, 20, 1)
    assert (
        quick_regressor(module=module, adapt_layers="auto").fit(lines(10, 20, 0)).score(fresh) > 0.7
    )


@both_learners
@pytest.mark.parametrize("cast", [lambda X: X, torch.Tensor.long], ids=["as given", "by itself"])
def test_integer_rows_reach_an_embedding_as_they_are(cast, layers):
    torch.manual_seed(0)
    tokens = np.random.default_rng(0).integers(20, size=(9, 60, 3))
    tokens[..., 2] = np.arange(9)[:, None]
    *tasks, (rows, labels) = [(codes, codes[:, 0] % 2) for codes in tokens]
    module = Around(
        lambda _, X, table, last: last(table(cast(X)).flatten(1)),
        nn.Embedding(20, 8),
        nn.Linear(24, 2),
    )
    model = (
        quick(module=module, adapt_layers=layers, max_iter=100)
        .fit(tasks)
        .adapt(rows[:20], labels[:20])
    )
    assert model.score(rows, labels) > 0.9
    exported = model.to_module()(torch.tensor(rows)).softmax(1).detach()
    np.testing.assert_allclose(exported, model.predict_proba(rows), atol=1e-4)


@both_learners
def test_a_loose_tensor_moves_with_its_module(layers):
    with pretend_gpu() as gpu:
        quick(module=MODULES["loose tensor"](), adapt_layers=layers, max_iter=2, kl_weight=1).fit(
            TASKS[:3]
        )
    assert gpu.launches["mm"] + gpu.launches["bmm"] > 0


def test_a_frozen_backbone_gets_each_row_once_and_is_not_copied():
    counts, copies = [], []

    class Backbone(nn.Linear):
        def forward(self, X):
            counts.append(len(X))
            return super().forward(X)

        def __setstate__(self, state):
            copies.append(1)
            super().__setstate__(state)

    module = nn.Sequential(Backbone(5, 8).requires_grad_(False), nn.Linear(8, 2))
    meta = quick(module=module, adapt_layers="auto").fit(make_linear_tasks(24, 100, random_state=0))
    assert 2400 <= sum(counts) < 2500  # a few rows try the module out
    model = meta.adapt(X, y)
    counts.clear()
    copies.clear()
    model.predict(X)
    assert (sum(counts), copies) == (200, [])


@pytest.mark.parametrize("shared_classes", [True, False])
def test_a_module_that_is_all_frozen_gets_a_head_and_is_shared(
    tasks, fresh, shared_classes, tmp_path
):
    torch.manual_seed(0)
    frozen = nn.Sequential(
        nn.Linear(5, 600), nn.Linear(600, 600), nn.Linear(600, 7)
    ).requires_grad_(False)
    meta = quick(module=frozen, adapt_layers="last", shared_classes=shared_classes).fit(tasks)
    models = [PACBayesClassifier(meta.prior_).fit(*task) for task in fresh[:4]]
    assert np.mean([model.score(*task) for model, task in zip(models, fresh, strict=False)]) > 0.65
    backbones = (model._learner.network_on(torch.device("cpu")).backbone for model in models)
    assert len({backbone[1].weight.data_ptr() for backbone in backbones}) == 1
    joblib.dump(models, tmp_path / "models")
    assert (tmp_path / "models").stat().st_size < 1.2 * 4 * 600 * 600
    before = models[0].predict_proba(fresh[0][0])
    for weight in models[0].to_module().parameters():
        weight.data.zero_()
    np.testing.assert_array_equal(models[0].predict_proba(fresh[0][0]), before)


@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
@pytest.mark.parametrize("norm", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
def test_a_computed_weight_is_refused_with_the_remedy(tasks, norm):
    with pytest.raises(ValueError, match="remove_weight_norm"):
        quick(module=nn.Sequential(norm(nn.Linear(5, 2)))).fit(tasks)
