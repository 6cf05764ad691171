"""`Network` computes for a stack of tasks what the module computes for each alone."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from scipy.stats import norm
from torch import nn
from torch.nn.utils import prune

from skmeta._families.categorical import OwnClasses
from skmeta._learners.all_layers.predictors import GaussianStack
from skmeta._learners.gaussians import StoredPrior
from skmeta._learners.last_layer.export import prior_over_all_weights
from skmeta._network.blueprint import Blueprint
from skmeta._network.network import Network
from skmeta.nn import MLP, ConvNet


class Recurrent(nn.Module):
    def __init__(self, n_classes=3):
        super().__init__()
        self.lstm, self.out = nn.LSTM(2, 4, batch_first=True), nn.Linear(4, n_classes)

    def forward(self, X):
        return self.out(self.lstm(X)[0][:, -1])


class Viewing(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.out = nn.Conv2d(2, 3, 2), nn.Linear(12, 3)

    def forward(self, X):
        return self.out(self.conv(X).view(len(X), -1))


def tied():
    layer = nn.Linear(3, 3)
    return nn.Sequential(layer, nn.Tanh(), layer)


def activations():
    kinds = nn.ELU(0.5), nn.ReLU(), nn.GELU("tanh"), nn.SiLU(), nn.Tanh(), nn.Identity()
    return nn.Sequential(*(layer for kind in kinds for layer in (nn.Linear(3, 3), kind)))


def partly_frozen():
    frozen = [nn.Linear(4, 4).requires_grad_(False) for _ in range(2)]
    return nn.Sequential(frozen[0], nn.Linear(4, 4), nn.BatchNorm1d(4), frozen[1], nn.Linear(4, 3))


def bias_first(n_features=3):
    """Making a pruning permanent registers a layer's weight again, after its bias."""
    chain = nn.Sequential(nn.Linear(n_features, 4), nn.ReLU(), nn.Linear(4, 3))
    for layer in chain[::2]:
        prune.remove(prune.l1_unstructured(layer, "weight", 0.0), "weight")
    return chain


def reverse_gradient(module, grad_input, grad_output):
    return (-grad_input[0],)


def backward_hook(on_chain):
    chain = nn.Sequential(nn.Linear(3, 3), nn.Sequential(nn.Tanh(), nn.Linear(3, 3)))
    hooked = chain[1] if on_chain else chain[1][0]
    hooked.register_full_backward_hook(reverse_gradient)
    return chain


MODULES = {
    "bias_first": (bias_first, (3,)),
    "bias_first_one_feature": (partial(bias_first, 1), (1,)),
    "backward_hook_on_layer": (partial(backward_hook, False), (3,)),
    "backward_hook_on_chain": (partial(backward_hook, True), (3,)),
    "mlp": (lambda: MLP(6, 3, (5, 4)), (2, 3)),
    "convnet": (lambda: ConvNet(3, (1, 16, 17)), (272,)),
    "recurrent": (Recurrent, (5, 2)),
    "viewing": (Viewing, (2, 3, 3)),
    "activations": (activations, (3,)),
    "tied": (tied, (3,)),
    "partly_frozen": (partly_frozen, (4,)),
    "dropout": (lambda: nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 3)), (4,)),
}


@pytest.mark.parametrize("name", MODULES)
@pytest.mark.parametrize("n_rows", [1, 6])
def test_stacked_risks_and_gradients_are_the_modules_own(name, n_rows):
    torch.manual_seed(0)
    make, shape = MODULES[name]
    module = make().eval()
    network = Network(Blueprint.of(module).build(), torch.zeros(2, *shape))
    weights = 0.3 * torch.randn(2, network.n_weights)
    X, y = torch.randn(2, n_rows, *shape), torch.randint(3, (2, n_rows))
    encoded = torch.stack([network.encoder(rows) for rows in X])
    row_weights = torch.full(y.shape, 1 / n_rows)
    loss = partial(OwnClasses(3).risks_and_gradient, y=y, row_weights=row_weights)
    risks, gradients = network.risks_and_gradients(weights, encoded, loss)

    for task in range(2):
        plain = copy.deepcopy(module)
        trainable = [p for p in plain.parameters() if p.requires_grad]
        nn.utils.vector_to_parameters(weights[task], trainable)
        risk = nn.functional.cross_entropy(plain(X[task]), y[task])
        torch.testing.assert_close(risks[task], risk)
        expected = torch.cat([g.flatten() for g in torch.autograd.grad(risk, trainable)])
        torch.testing.assert_close(gradients[task], expected, rtol=1e-4, atol=1e-4)


def test_only_plain_chains_take_the_fast_path():
    networks = {
        name: Network(make(), torch.zeros(2, *shape)) for name, (make, shape) in MODULES.items()
    }
    assert {name for name, network in networks.items() if network.linear_chain} == {
        "mlp",
        "dropout",
        "activations",
    }


def test_a_bias_has_the_unit_of_its_own_layer_whichever_comes_first():
    units = Network(bias_first(), torch.zeros(2, 3)).unit_stds()
    torch.testing.assert_close(units, torch.tensor([3.0, 3, 4, 4]).rsqrt())


@pytest.mark.parametrize("has_scalar", [False, True])
def test_the_last_layers_prior_is_laid_out_as_its_parameters_are(has_scalar):
    module = bias_first()
    if has_scalar:
        module.gain = nn.Parameter(torch.tensor(1.0))
    weights = nn.utils.parameters_to_vector(module.parameters()).detach().numpy()
    head = StoredPrior(np.zeros((3, 5)), std=np.arange(1.0, 6), factors=np.zeros((0, 5)))
    std = prior_over_all_weights(head, weights, module, "2").std
    nn.utils.vector_to_parameters(torch.tensor(std), module.parameters())
    assert module[2].weight.tolist() == [[1, 2, 3, 4]] * 3
    assert module[2].bias.tolist() == [5] * 3


def share_of_ones(network, mean, std, X):
    """How often Gaussian weights answer class 1 for the one row X."""
    gibbs = GaussianStack(
        network, mean[None], std[None], torch.zeros(1, 0), torch.zeros(0, len(mean))
    )
    rows = X.expand(1, 20_000, *X.shape)
    outputs = gibbs.draw_outputs(np.arange(1), rows, torch.Generator().manual_seed(0))
    return outputs.argmax(1).float().mean()


def test_a_convolution_draws_its_filter_once_for_all_positions():
    # One weight w ~ N(1, 1) over 100 ones. Drawing each position's output would never err.
    head = nn.Linear(100, 2, bias=False).requires_grad_(False)
    head.weight[0], head.weight[1] = 0, 1
    module = nn.Sequential(nn.Conv2d(1, 1, 1, bias=False), nn.Flatten(), head)
    network, image = Network(module, torch.zeros(2, 1, 10, 10)), torch.ones(1, 10, 10)
    share = share_of_ones(network, torch.ones(1), torch.ones(1), image)
    assert 1 - share == pytest.approx(norm.cdf(-1), abs=0.01)


def test_drawing_a_linear_chains_outputs_equals_drawing_its_weights():
    torch.manual_seed(1)
    network = Network(MLP(3, 2, (4,)), torch.zeros(2, 3))
    mean, std, row = torch.randn(network.n_weights), torch.rand(network.n_weights), torch.randn(3)
    by_drawn_outputs = share_of_ones(network, mean, std, row)
    network.linear_chain = None
    by_drawn_weights = share_of_ones(network, mean, std, row)
    assert 0.05 < by_drawn_outputs < 0.95
    np.testing.assert_allclose(by_drawn_outputs, by_drawn_weights, atol=0.015)


def test_a_network_without_its_last_layer_gives_features():
    network, X = MLP(3, 2, (5,)), torch.randn(4, 3)
    torch.testing.assert_close(network[-1](network[:-1](X)), network(X))
