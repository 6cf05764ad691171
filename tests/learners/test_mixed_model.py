"""The mixed model from which the last layer's training starts."""

import numpy as np
import pytest
import torch

from skmeta._families.categorical import Classes
from skmeta._families.gaussian import Gaussian
from skmeta._families.ordinal import OrderedClasses
from skmeta._families.poisson import Poisson
from skmeta._learners.last_layer import mixed_model
from skmeta._learners.last_layer.mixed_model import Sample, explain_levels, fit_mixed_model
from skmeta._learners.last_layer.over_time import tasks_drift
from skmeta.datasets import make_linear_tasks
from skmeta.nn import SkipMLP
from tests.helpers import quick

COEFFICIENTS = np.array([1.0, -0.5, 0.25, 0, 0, 0.4])  # the last is the intercept
LEVEL_STD, NOISE_STD, CUTS = 0.7, 0.5, np.array([-1.5, 0.25, 1.25])
N_TASKS, N_ROWS = 300, 30
FAMILIES = {
    "gaussian": Gaussian(),
    "poisson": Poisson(),
    "binary": Classes(np.arange(2)),
    "ordered": OrderedClasses(np.arange(4), ranks=np.arange(4), cuts=np.array([-1.0, 0, 1])),
}


def sample_of(target, level_in_column=0.0):
    """A sample from the model itself, and its tasks' levels. The columns are correlated."""
    rng, tasks = np.random.default_rng(0), np.arange(N_TASKS).repeat(N_ROWS)
    levels = LEVEL_STD * rng.normal(size=N_TASKS)
    X = rng.normal(size=(len(tasks), 5)) + 0.5 * rng.normal(size=(len(tasks), 1))
    X[:, 3] += level_in_column * levels[tasks]
    latents = X @ COEFFICIENTS[:-1] + COEFFICIENTS[-1] + levels[tasks]
    noisy = latents + rng.logistic(size=len(tasks))
    y = {
        "gaussian": rng.normal(latents, NOISE_STD),
        "poisson": rng.poisson(np.exp(latents)).astype(float),
        "binary": (noisy > 0).astype(int),
        "ordered": np.digitize(noisy, CUTS),
    }[target]
    X, y, tasks = torch.tensor(X).float(), torch.tensor(y), torch.tensor(tasks)
    return Sample(X, y, torch.ones(len(y)), tasks, N_TASKS), levels


@pytest.mark.parametrize("target", FAMILIES)
def test_it_finds_the_coefficients_and_the_variances(target):
    sample, levels = sample_of(target)
    model = fit_mixed_model(sample, FAMILIES[target], has_times=False)
    # Quasi-likelihood is known to shrink the coefficients of a class by about a tenth.
    np.testing.assert_allclose(model.coefficients[0], COEFFICIENTS, atol=0.1, rtol=0.1)
    assert model.level_variance == pytest.approx(levels.var(), rel=0.2)
    assert np.corrcoef(model.levels[:, 0], levels)[0, 1] > 0.8
    if target == "gaussian":
        assert model.family.variance == pytest.approx(NOISE_STD**2, rel=0.05)
    if target == "ordered":
        np.testing.assert_allclose(model.family.cuts, CUTS, atol=0.1)


@pytest.mark.parametrize("target", FAMILIES)
def test_conjugate_gradients_agree_with_the_exact_solution(target, monkeypatch):
    sample, _ = sample_of(target)
    exact = fit_mixed_model(sample, FAMILIES[target], has_times=False)
    monkeypatch.setattr(mixed_model, "_MOST_COLUMNS_TO_INVERT", 0)
    iterated = fit_mixed_model(sample, FAMILIES[target], has_times=False)
    assert not torch.equal(iterated.coefficients, exact.coefficients)
    np.testing.assert_allclose(iterated.coefficients, exact.coefficients, atol=2e-3)
    assert iterated.level_variance == pytest.approx(exact.level_variance, rel=0.01)


def test_a_column_that_only_shows_the_level_counts_for_a_task_with_no_rows_alone():
    sample, _ = sample_of("gaussian", level_in_column=1.0)
    model = fit_mixed_model(sample, Gaussian(), has_times=False)
    assert abs(model.coefficients[0, 3]) < 0.05
    assert explain_levels(sample, model, has_times=False)[0, 3] > 0.2


@pytest.mark.parametrize("drift_std", [0.0, 0.1])
def test_residuals_show_whether_tasks_drift(drift_std):
    sample, _ = sample_of("gaussian")
    walks = np.random.default_rng(1).normal(0, drift_std, (N_TASKS, N_ROWS)).cumsum(axis=1)
    times = np.tile(np.arange(N_ROWS, dtype=float), N_TASKS)
    sample = sample._replace(y=sample.y + torch.tensor(walks.ravel()), times=times)
    model = fit_mixed_model(sample, Gaussian(), has_times=True)
    assert tasks_drift(sample, model) == (drift_std > 0)


def test_a_skip_mlp_behind_a_trainable_layer_is_not_taken_for_a_linear_part():
    tasks = make_linear_tasks(30, 40, n_features=20, random_state=0)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = torch.nn.Sequential(torch.nn.Linear(20, 4), SkipMLP(4, 2, [4]))
    meta = quick(module=module, adapt_layers="last", max_iter=100, holdout=0).fit(tasks[1:])
    X, y = tasks[0]
    assert meta.adapt(X[:20], y[:20]).score(X[20:], y[20:]) > 0.6
