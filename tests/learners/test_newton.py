"""The closed-form posterior, against autograd and torch's own Gaussians."""

import pytest
import torch
from torch.distributions import MultivariateNormal, kl_divergence

from skmeta._families.categorical import OwnClasses
from skmeta._families.links import Logistic, OneHot
from skmeta._learners.last_layer.episode_loss import _find_sites, _regression
from skmeta._learners.last_layer.newton import KernelProblem, Problem, find_mode, row_variances

LINKS = {
    "two": (Logistic(), 1, 2),
    "four": (OwnClasses(4).link, 4, 4),
    "own": (OneHot(1.0, 0.0), 3, 3),
}


def problem_of(name, n_rows, scale=1.0, offset=1.0):
    torch.manual_seed(0)
    link, n_latents, n_classes = LINKS[name]
    features = torch.randn(2, n_rows, 6).double()
    offsets = torch.randn(2, n_latents, n_rows).double()
    y = torch.randint(n_classes, (2, n_rows))
    weights = torch.rand(2, n_rows).double()
    weights[1, n_rows // 2 :] = 0  # padding
    return Problem(link, scale * features, offset * offsets, y, weights)


@pytest.mark.parametrize(
    ("scale", "offset"), [(1, 1), (5, 1), (3, 30)], ids=["mild", "broad", "far"]
)
@pytest.mark.parametrize("n_rows", [4, 30])
@pytest.mark.parametrize("name", LINKS)
def test_the_mean_minimises_the_objective(name, n_rows, scale, offset):
    problem = problem_of(name, n_rows, scale, offset)

    def objective(shift):
        losses = problem.link.losses(problem.latents(shift), problem.y)
        return (losses * problem.weights).sum() + shift.square().sum() / 2

    shift = find_mode(problem, problem.link.max_steps).shift
    best = shift.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([best], max_iter=200, line_search_fn="strong_wolfe")

    def evaluate():
        optimizer.zero_grad()
        value = objective(best)
        value.backward()
        return value.detach()

    optimizer.step(evaluate)
    assert objective(shift) - objective(best) < 1e-3


@pytest.mark.parametrize("n_rows", [4, 30])
@pytest.mark.parametrize("name", LINKS)
@pytest.mark.parametrize("n_steps", [1, 25], ids=["cut short", "converged"])
def test_the_kl_and_the_variances_are_those_of_the_stored_gaussian(name, n_rows, n_steps):
    problem, identity = problem_of(name, n_rows), torch.eye(6).double()
    shift, precision, _ = find_mode(problem, n_steps)
    square = precision.covariance_factor.mT @ precision.covariance_factor
    covariance = identity - square if precision.uses_dual_form else square
    posterior = MultivariateNormal(shift, covariance[:, None])
    kls = kl_divergence(posterior, MultivariateNormal(0 * identity[0], identity)).sum(1)
    torch.testing.assert_close(precision.kls(shift), kls)
    torch.testing.assert_close(
        row_variances(problem.features, precision.covariance_factor, precision.prior_variance),
        ((problem.features @ covariance) * problem.features).sum(2),
    )


def test_it_takes_at_least_one_step():
    with pytest.raises(ValueError, match="at least one step"):
        find_mode(problem_of("two", 4), 0)


def test_for_two_classes_the_covariance_is_laplaces():
    problem = problem_of("two", 30)
    shift, precision, _ = find_mode(problem, 25)

    def objective(w):
        losses = problem.link.losses(problem.latents(w.expand(2, 1, 6)), problem.y)
        return (losses * problem.weights)[0].sum() + w.square().sum() / 2

    hessian = torch.autograd.functional.hessian(objective, shift[0, 0])
    torch.testing.assert_close(
        (precision.covariance_factor.mT @ precision.covariance_factor)[0], hessian.inverse()
    )


@pytest.mark.parametrize("n_rows", [4, 30])
@pytest.mark.parametrize("name", ["two", "four"])
def test_the_sites_lead_to_the_posterior_that_adapting_finds(name, n_rows, monkeypatch):
    problem = problem_of(name, n_rows)
    monkeypatch.setattr(type(problem.link), "training_steps", 60)
    by_kernel = KernelProblem(**vars(problem), covariances=problem.features @ problem.features.mT)
    found_precision, _, duals = _regression(by_kernel, _find_sites(by_kernel))
    shift, precision, _ = find_mode(problem, 60)
    found, expected = (
        row_variances(problem.features, each.covariance_factor, each.prior_variance)
        for each in (found_precision, precision)
    )
    torch.testing.assert_close(
        (duals @ problem.features, found), (shift, expected), atol=3e-3, rtol=0
    )
