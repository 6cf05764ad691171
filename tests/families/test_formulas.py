"""The families' written-out formulas, against autograd, integration and simulation."""

import math

import numpy as np
import pytest
import torch
from scipy.integrate import trapezoid

from skmeta._data.rows import Rows
from skmeta._families.beta import Beta
from skmeta._families.gamma import Gamma
from skmeta._families.ordinal import OrderedClasses
from skmeta._families.poisson import Poisson
from skmeta._families.ranges import range_of
from skmeta._families.tweedie import Tweedie

AMOUNTS = torch.tensor([[0, 0.01, 0.5, 1, 3, 40]], dtype=torch.float64)
ORDERED = OrderedClasses(np.arange(4), ranks=np.array([2, 0, 3, 1]), cuts=np.array([-1.5, 0.5, 1]))
LINKS = {
    "poisson": (Poisson(null=0.7).link, AMOUNTS),
    "overdispersed": (Poisson(null=0.7, overdispersion=0.4).link, AMOUNTS),
    "gamma": (Gamma(null=0.7).link, AMOUNTS + 0.1),
    "tweedie": (Tweedie(null=0.7).link, AMOUNTS),
    "beta": (Beta(null=0.7).link, AMOUNTS / 40),
    "ordered": (ORDERED.link, torch.tensor([[0, 1, 2, 3, 1, 2]])),
}


def latents_for(y):
    generator = torch.Generator().manual_seed(0)
    return 2 * torch.randn(5, 1, y.shape[1], dtype=torch.float64, generator=generator)


@pytest.mark.parametrize(("link", "y"), LINKS.values(), ids=LINKS)
def test_the_gradient_and_the_hessian_are_autograds_and_sites_keep_the_gradient(link, y):
    latents, y = latents_for(y).requires_grad_(), y.expand(5, -1)
    [gradients] = torch.autograd.grad(link.losses(latents, y).sum(), latents, create_graph=True)
    [hessians] = torch.autograd.grad(gradients.sum(), latents)
    torch.testing.assert_close(link.gradient_hessian(latents, y), (gradients, hessians[:, 0]))
    sites = link.sites(latents, y)
    assert (sites.hessians > 0).all()
    torch.testing.assert_close(sites.hessians[:, None] * (latents - sites.targets), gradients)


@pytest.mark.parametrize("name", ["poisson", "overdispersed", "gamma", "tweedie", "beta"])
def test_the_loss_is_0_where_the_mean_is_the_target(name):
    link, y = LINKS[name]
    y = y[:, 1:-1]
    latents = y.logit() if name == "beta" else y.log()
    np.testing.assert_allclose(link.losses(latents[:, None], y), 0, atol=1e-12)


def test_ordered_classes_have_the_cumulative_logit_models_probabilities():
    link, y = LINKS["ordered"]
    latents = latents_for(y)
    below = (torch.tensor([-math.inf, *ORDERED.cuts, math.inf])[:, None] - latents).sigmoid()
    expected = below.diff(dim=1)[:, ORDERED.ranks]
    torch.testing.assert_close(link.outputs(latents).exp(), expected)
    y = y.expand(5, -1)
    torch.testing.assert_close(link.losses(latents, y), -expected.gather(1, y[:, None])[:, 0].log())


def tweedie_outputs(mean, n_rows):
    """Predictive outputs with a relative variance of 0.1."""
    outputs = torch.tensor([math.log(mean), 0.1], dtype=torch.float64)
    return outputs[None, :, None].expand(1, 2, n_rows)


@pytest.mark.parametrize(("mean", "grain"), [(0.1, 2.0), (1.0, 1.0), (5.0, 0.05)])
def test_the_tweedie_density_and_its_mass_at_0_make_a_distribution(mean, grain):
    y = np.append(0, np.geomspace(1e-9, 200, 20_000))
    noise = Tweedie(center=1.0, grain=grain).noise
    log_losses = noise.log_losses(tweedie_outputs(mean, len(y)), torch.tensor(y)[None])
    mass_at_0, *densities = np.exp(-log_losses[0].numpy())
    total, first, second = (trapezoid(densities * y[1:] ** power, y[1:]) for power in range(3))
    assert mass_at_0 + total == pytest.approx(1, abs=1e-5)
    assert first == pytest.approx(mean, rel=1e-5)
    assert second - mean**2 == pytest.approx(grain * mean**1.5 + 0.1 * mean**2, rel=1e-4)


@pytest.mark.parametrize(("mean", "grain"), [(0.1, 2.0), (1.0, 1.0), (5.0, 0.05)])
@pytest.mark.parametrize("level", [0.5, 0.9])
def test_tweedie_intervals_end_at_the_quantiles_of_simulated_amounts(mean, grain, level):
    rng = np.random.default_rng(0)
    scale = (grain * mean**1.5 + 0.1 * mean**2) / (2 * mean)
    y = 30 * rng.gamma(rng.poisson(mean / scale, 200_000), scale)
    [ends] = Tweedie(center=30.0, grain=grain).noise.intervals(tweedie_outputs(mean, 1), level)
    for end, wanted in zip(ends, [(1 - level) / 2, (1 + level) / 2], strict=True):
        # A gamma distribution stands in for that of the positive amounts.
        assert (y < end).mean() - 0.025 < wanted < (y <= end).mean() + 0.025


def targets_with_ranges():
    rng, inf = np.random.default_rng(0), math.inf
    normal = rng.normal(size=1000)
    stars = np.rint(3.5 + 1.5 * normal).clip(1, 5)
    return {
        "any number": (normal, (-inf, inf)),
        "far from 0": (170 + 10 * normal, (-inf, inf)),
        "amounts": (np.exp(normal), (0, inf)),
        "counts": (rng.poisson(2, 1000), (0, inf)),
        "whole numbers with thin tails": (np.rint(100 + 2 * normal), (-inf, inf)),
        "proportions": (rng.beta(20, 20, 1000), (0, 1)),
        "stars": (stars, (1, 5)),
        "stars with a slip": (np.append(stars[1:], 55), (1, 5)),
        "a sensor's limit": (normal.clip(max=1.5), (-inf, 1.5)),
        "one task that stays low": (np.append(np.full(50, -9.5), normal[50:]), (-inf, inf)),
        "a constant": (np.full(1000, -3), (-inf, inf)),
    }


@pytest.mark.parametrize(("y", "ends"), targets_with_ranges().values(), ids=targets_with_ranges())
def test_a_range_takes_a_pile_of_targets_or_a_natural_end(y, ends):
    X, y, sizes = np.zeros((1000, 1)), y.astype(float), np.full(20, 50)
    assert range_of(Rows(X, y, sizes)) == ends
    assert range_of(Rows(X, y, sizes, offset=np.zeros(1000))) == (-math.inf, math.inf)
