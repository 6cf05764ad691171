"""The drift, its filter and the loss of an episode, against plain Gaussian process regression."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from skmeta._data.rows import Rows
from skmeta._families.gaussian import Gaussian
from skmeta._families.links import Link
from skmeta._families.log_link import LogLink
from skmeta._learners.gaussians import StoredPrior
from skmeta._learners.last_layer.cold_start import ColdStart
from skmeta._learners.last_layer.drift import Drift
from skmeta._learners.last_layer.episode_loss import EpisodeBatch, TaskModel, episode_losses
from skmeta._learners.last_layer.filtering import BLOCK_ROWS
from skmeta._learners.last_layer.head import Head
from skmeta._learners.last_layer.noise_factors import NoiseFactors
from skmeta._learners.validation import targets_of
from skmeta._runtime.device import CPU
from skmeta._runtime.workers import Runtime
from tests.helpers import learner_for, tasks_of

DRIFT = Drift(np.array([0.5, 0.7, 0.4]), np.array([2.0, 60.0, 25.0]), step=1.0)


def kernel(gaps):
    """Two Ornstein-Uhlenbeck processes and a Matérn process, with the numbers of `DRIFT`."""
    d = np.abs(gaps)
    return 0.25 * np.exp(-d / 2) + 0.49 * np.exp(-d / 60) + 0.16 * (1 + d / 25) * np.exp(-d / 25)


def test_the_loadings_the_transitions_and_the_covariances_are_of_one_process():
    drift = DRIFT.on(CPU)
    gaps = torch.tensor([0, 0.3, 4, 50], dtype=torch.float64)
    now = drift.loadings(gaps[0])
    transitions = drift.transitions(gaps)
    np.testing.assert_allclose(drift.covariances(-gaps), kernel(gaps.numpy()))
    np.testing.assert_allclose(drift.loadings(gaps) @ now, kernel(gaps.numpy()))
    assert drift.variance == pytest.approx(kernel(0))

    torch.testing.assert_close(drift.loadings(gaps), now @ transitions)
    torch.testing.assert_close(drift.loadings(-gaps), transitions @ now)
    torch.testing.assert_close(transitions @ transitions[2], drift.transitions(gaps + gaps[2]))
    # Given the state, the past says nothing more of the future.
    through_state = drift.loadings(-gaps) @ drift.loadings(gaps).T
    torch.testing.assert_close(through_state, drift.covariances(gaps[:, None] + gaps))


@cache
def linear_learner(target):
    """Its features are a row's three columns and a 1, and its prior is made up."""
    meta = learner_for(target, hidden_layer_sizes=(), standardize=False, max_iter=10)
    learner = meta.fit(tasks_of(target, 12, 10, seed=0))._learner
    rng = np.random.default_rng(0)
    mean, factors = 0.3 * rng.normal(size=(1, 4)), 0.3 * rng.normal(size=(2, 4))
    prior = StoredPrior(
        *(part.astype(np.float32) for part in (mean, rng.uniform(0.2, 0.6, 4), factors))
    )
    return replace(learner, prior=prior, noise=None).with_kl_coefficient(1.0)


def with_ones(X):
    return np.column_stack([X, np.ones(len(X))])


def test_the_filter_is_a_gaussian_process_regression_on_all_of_a_tasks_rows():
    learner = replace(linear_learner("gaussian"), drift=DRIFT, family=Gaussian(variance=0.3))
    rng = np.random.default_rng(1)
    sizes = np.array([2 * BLOCK_ROWS + 22, BLOCK_ROWS + 16, BLOCK_ROWS + 1, BLOCK_ROWS, 1])
    n_rows = sizes.sum()
    # The times have many ties and uneven gaps, and come in no order.
    times = 20_000 + rng.integers(25, size=n_rows) ** 1.5
    X, y = rng.normal(size=(n_rows, 3)).astype(np.float32), rng.normal(size=n_rows)
    rows = Rows(X, y, sizes, weight=rng.uniform(0.2, 3, n_rows), time=times)
    prior = learner.prior
    of_weights = np.diag(prior.std**2) + prior.factors.T @ prior.factors

    for task, predictor in enumerate(learner.predictors(rows, Runtime(CPU))):
        own = rows.select([task])
        later_times = own.time.max() + np.array([0, 0.5, 7, 300])
        later_X = rng.normal(size=(4, 3)).astype(np.float32)
        [(means, stds)] = learner.outputs(predictor, later_X, CPU, later_times)

        features = with_ones(np.vstack([own.X, later_X]))
        all_times = np.append(own.time, later_times)
        joint = features @ of_weights @ features.T + kernel(all_times[:, None] - all_times)
        prior_means = features @ prior.mean[0]
        gain = np.linalg.solve(joint[:-4, :-4] + np.diag(0.3 / own.weight), joint[:-4, -4:]).T
        variances = (joint[-4:, -4:] - gain @ joint[:-4, -4:]).diagonal()
        expected_means = prior_means[-4:] + gain @ (own.y - prior_means[:-4])
        np.testing.assert_allclose(means, expected_means, atol=1e-5)
        np.testing.assert_allclose(stds**2, 0.3 + variances, atol=1e-5)


@pytest.mark.parametrize("drift", [None, DRIFT], ids=["steady", "drifting"])
@pytest.mark.parametrize(
    "target", ["gaussian", "poisson", "gamma", "tweedie", "beta", "binary", "ordered"]
)
def test_an_episode_is_scored_on_what_the_adapted_model_would_answer(target, drift, monkeypatch):
    learner = linear_learner(target)
    family, rng = learner.family, np.random.default_rng(1)
    # Training stops a few steps short of the mode, and takes a log link's expected Hessian.
    monkeypatch.setattr(LogLink, "sites", Link.sites)
    monkeypatch.setattr(type(family.link), "training_steps", 25)
    noise = NoiseFactors(0.3 * rng.normal(size=4), 5.0) if family.noise.is_learned else None
    cold_start = ColdStart(0.2 * rng.normal(size=(1, 4)), 1.5)
    learner = replace(learner, drift=drift, noise=noise, cold_start=cold_start)
    learner = learner.with_kl_coefficient(0.8)
    [(X, y)] = tasks_of(target, 1, 16, seed=1)
    times = np.sort(rng.integers(20, size=16)).astype(float)
    rows = Rows(X.astype(np.float32), y, np.array([16]), time=times)
    n_support, window = 10, 12

    [predictor] = learner.predictors(rows.first(n_support), Runtime(CPU))
    later = slice(n_support, None)
    adapted = learner.outputs(predictor, rows.X[later], CPU, times[later])
    cold = learner.outputs(learner.unadapted[0], rows.X, CPU)
    targets, weights = targets_of(rows, family)
    model = TaskModel(
        head=learner.head_on(CPU),
        family=family,
        drift=drift and drift.on(CPU),
        noise=noise and noise.on(CPU),
        cold_start=ColdStart(torch.tensor(cold_start.changes), torch.tensor(1.5)),
        kl_coefficient=0.8,
    )
    if target == "poisson":  # its training loss needs the grain as a tensor
        model = model._replace(family=replace(family, grain=torch.tensor(family.grain)))
    log_losses = model.family.noise.training_losses
    expected = 0.3 * log_losses(cold, targets).mean()
    expected += 0.7 * log_losses(adapted, targets[:, later]).mean()

    is_query = torch.arange(16)[None] >= n_support
    batch = EpisodeBatch(
        window=window,
        features=torch.tensor(with_ones(rows.X))[None],
        gaps=torch.tensor(times - times[n_support])[None],
        is_query=is_query,
        y=targets,
        weights=weights * ~is_query,
        scored_y=targets,
        scored_weights=weights,
        log_exposures=torch.zeros(1, 16),
    )
    found = episode_losses(model, batch)
    assert found.log_losses.item() == pytest.approx(expected.item(), abs=1e-4)
    risk = family.losses(adapted[:, : family.n_outputs], targets[:, later]).mean()
    assert found.risks.item() == pytest.approx(risk.item(), abs=1e-4)


@pytest.mark.parametrize("size", [1, 2**14])
def test_an_episode_is_solved_even_if_its_float32_features_swallow_the_noise(size):
    learner = linear_learner("gaussian")
    head = Head(learner.prior.on(CPU))
    no_change = ColdStart(torch.zeros(1, 4), torch.tensor(1.0))
    model = TaskModel(head, Gaussian(variance=1e-3), None, None, no_change, kl_coefficient=1.0)
    ones, is_query = torch.ones(1, 30), torch.arange(30)[None] >= 20
    features = torch.full((1, 30, 4), float(size), requires_grad=True)
    batch = EpisodeBatch(
        20, features, 0 * ones, is_query, ones, 1.0 * ~is_query, ones, ones, 0 * ones
    )
    found = episode_losses(model, batch)
    assert found.risks.item() < 1e-4
    assert found.kls.isfinite().all()
    assert torch.autograd.grad(found.log_losses.sum(), features)[0].isfinite().all()
