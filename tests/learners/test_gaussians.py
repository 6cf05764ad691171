"""The KLs, the posteriors' optimiser and the hyper-gradients, against exact values."""

import pytest
import torch
from torch.distributions import Normal, kl_divergence

from skmeta._learners.all_layers.hyper_posterior import HyperPosterior
from skmeta._learners.all_layers.plain_prior import PlainHyperPosterior
from skmeta._learners.all_layers.posteriors import DescentConstants, Posteriors
from skmeta._learners.gaussians import gaussian_kl, log_density_ratio
from skmeta._learners.settings import HyperWidths
from skmeta._network.network import Network
from skmeta.nn import MLP

CPU = torch.device("cpu")


def test_the_task_kl_is_28_corrected():
    mean, variance, prior_mean, prior_variance = torch.tensor(
        [[0.3, -0.2], [0.01, 0.5], [0.0, 0.1], [0.04, 0.25]], dtype=torch.float64
    )
    kl = gaussian_kl(
        (mean - prior_mean) / prior_variance.sqrt(), (variance / prior_variance).sqrt()
    )
    assert kl.item() == pytest.approx(1.7765735902799724, abs=1e-12)


@pytest.mark.parametrize(
    "layers",
    [[torch.nn.Linear(10, 1, bias=False)], [torch.nn.Linear(1, 1) for _ in range(5)]],
    ids=["one layer", "five layers"],
)
def test_ten_weights_moved_by_one_cost_five_nats(layers):
    network = Network(torch.nn.Sequential(*layers), torch.zeros(2, layers[0].in_features))
    posteriors = Posteriors(1, network.n_weights, CPU, DescentConstants())
    posteriors.restart(1.0, 1.0)
    assert posteriors.kls().item() == 5


def test_the_mean_density_ratio_is_27_corrected():
    theta, widths = torch.tensor([0.5, -1.0, 2.0], dtype=torch.float64), HyperWidths(10, 0.001**0.5)
    # The ratio is quadratic in z, so z = +-1 gives its exact mean.
    mean = (
        sum(log_density_ratio(theta, sign * torch.ones(3).double(), widths) for sign in (1, -1)) / 2
    )
    assert mean == pytest.approx(15.795653197455342, abs=1e-12)


def test_posteriors_converge_to_the_exact_optimum_of_a_quadratic_risk():
    # risk = hessian (z - 2)^2 / 2, at the KL coefficient 0.1: a conjugate Gaussian.
    hessian, generator = torch.tensor([0.0, 0.1, 0.9]), torch.Generator().manual_seed(0)
    posteriors = Posteriors(200, 3, CPU, DescentConstants())
    for step in range(400):
        posteriors.set_pace(torch.full((200,), 0.1), 0.7, 1 - step / 400)
        noise = torch.randn(200, 3, generator=generator)
        posteriors.step(hessian * (posteriors.sample(noise) - 2), noise)
    precision = 1 + hessian / 0.1
    best = Normal(2 * (1 - 1 / precision), precision**-0.5)
    assert kl_divergence(Normal(posteriors.shift, posteriors.scale), best).sum(1).mean() < 0.05


@pytest.mark.parametrize("kind", [HyperPosterior, PlainHyperPosterior])
def test_the_hyper_gradients_match_finite_differences(kind):
    torch.manual_seed(0)
    network = Network(MLP(3, 2, (4,)), torch.zeros(2, 3))
    hyper = kind(network, 2, HyperWidths(0.7, 0.01), seed=0)
    for part in hyper.parameters():
        part.data = 0.3 * torch.randn_like(part).double()
    z = torch.randn(3, network.n_weights + 2).double()
    gradients = torch.randn(3, network.n_weights).double()
    task_weights = torch.tensor([0.2, 0.3, 0.5]).double()
    coefficient = torch.tensor(0.4).double()

    def objective():
        risks = (hyper.prior().weights(z) * gradients).sum(1)
        return task_weights @ risks + coefficient * hyper.trainable_kl()

    hyper.set_gradients(
        hyper.prior(),
        z.clone(),
        gradients,
        task_weights=task_weights,
        hyper_kl_coefficient=coefficient,
    )
    for part in hyper.parameters():
        direction, before = torch.randn_like(part), objective()
        part.data += 1e-7 * direction
        assert float(objective() - before) / 1e-7 == pytest.approx(
            float((part.grad * direction).sum()), rel=1e-4
        )


def test_a_large_task_does_not_spend_its_whole_step_on_one_factor():
    posteriors = Posteriors(1, 2, CPU, DescentConstants(), rank=1)
    posteriors.set_pace(torch.tensor([1e-6]), 2.3, 1.0)  # steps of length 129
    posteriors.step(torch.ones(1, 2), torch.zeros(1, 2))
    weight, factor = posteriors.shift[0].abs()
    assert factor < 0.25 < 5 < weight
