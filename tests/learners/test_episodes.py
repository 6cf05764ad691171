"""What the last layer's trainer is shown of a task, and what it is then asked."""

import numpy as np
import pytest
import torch

from skmeta._data.rows import Rows
from skmeta._families.gaussian import Gaussian
from skmeta._learners.gaussians import WeightPrior
from skmeta._learners.last_layer.cold_start import ColdStart
from skmeta._learners.last_layer.drift import Drift
from skmeta._learners.last_layer.episode_loss import EpisodeBatch, TaskModel, episode_losses
from skmeta._learners.last_layer.episodes import EpisodeSampler
from skmeta._learners.last_layer.head import Head

SIZES = np.array([1, 2, 3, 9, 40, 40, 300])


def episodes_of(times):
    """The tasks, and for each of many episodes its task, its support rows and its query rows."""
    tasks = Rows(np.zeros((SIZES.sum(), 1)), np.zeros(SIZES.sum()), SIZES, time=times)
    sampler, rng = EpisodeSampler(tasks, max_window=64), np.random.default_rng(0)
    episodes = []
    for task in range(len(SIZES)):
        drawn = sampler.draw(np.array([task]), 100, rng)
        assert not drawn.is_support[:, sampler.window :].any()
        assert (tasks.task_of_row[drawn.indices] == task).all()
        assert drawn.is_query.any(axis=1).all()
        for indices, is_support, is_query in zip(*drawn[1:4], strict=True):
            episodes.append((task, indices[is_support], indices[is_query]))
    return tasks, episodes


@pytest.mark.parametrize("n_times", [1, 4, 60, 10**9])
def test_the_support_is_the_latest_rows_before_every_query_row(n_times):
    times = np.random.default_rng(0).integers(n_times, size=SIZES.sum()).astype(float)
    tasks, episodes = episodes_of(times)
    for task, support, query in episodes:
        assert len(set(support)) == len(support)
        if len(support):
            assert times[support].max() < times[query].min()
            others = times[np.setdiff1d(tasks.row_indices([task]), support)]
            assert not ((times[support].min() < others) & (others <= times[support].max())).any()
    assert any(len(support) for _, support, _ in episodes) == (n_times > 1)


def test_without_times_no_row_predicts_itself_and_any_row_can_be_support():
    tasks, episodes = episodes_of(times=None)
    assert not any(np.intersect1d(support, query).size for _, support, query in episodes)
    in_support = np.concatenate([support for _, support, _ in episodes])
    assert np.isin(tasks.row_indices([1, 2, 3, 4]), in_support).all()


def test_times_are_counted_in_usual_gaps():
    times = 7.0 * np.tile(np.random.default_rng(0).permutation(20), 5)
    tasks = Rows(np.zeros((100, 1)), np.zeros(100), np.full(5, 20), time=times)
    sampler, rng = EpisodeSampler(tasks, max_window=8), np.random.default_rng(0)
    assert (sampler.usual_gap, sampler.usual_span) == (7, 7 * 19)
    drawn = sampler.draw(np.arange(5), 50, rng)
    np.testing.assert_array_equal(7 * np.diff(drawn.gaps), np.diff(times[drawn.indices]))


def test_the_loss_has_its_true_gradient_though_none_passes_through_the_solve():
    rng = np.random.default_rng(0)

    def normal(*shape):
        return torch.tensor(rng.normal(size=shape))

    y, gaps = normal(2, 5), normal(2, 5).sort().values
    is_support = torch.tensor([[1, 1, 1, 0, 0], [1, 0, 0, 0, 0]]).double()

    def losses(features, mean, std, factors, *others):
        drift_stds, variance = (part.exp() for part in others)
        model = TaskModel(
            head=Head(WeightPrior(mean, std, factors)),
            family=Gaussian(variance=variance),
            drift=Drift(drift_stds, timescales=torch.ones(3).double(), step=1.0),
            noise=None,
            cold_start=ColdStart(0 * mean, torch.tensor(1.0)),
            kl_coefficient=1.0,
        )
        batch = EpisodeBatch(3, features, gaps, is_support == 0, y, is_support, y, y**0, 0 * y)
        return episode_losses(model, batch).log_losses

    inputs = [normal(2, 5, 3), normal(1, 3), normal(3), normal(2, 3), normal(3), normal()]
    assert torch.autograd.gradcheck(losses, [part.requires_grad_() for part in inputs])
