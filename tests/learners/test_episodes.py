"""What the last layer's trainer is shown of a task, and what it is then asked."""

import numpy as np
import pytest

from skmeta._data.rows import Rows
from skmeta._learners.last_layer.episodes import EpisodeSampler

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
