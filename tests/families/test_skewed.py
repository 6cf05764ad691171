"""Heavy tails in columns and targets are information, and only a lone wild value is not."""

import numpy as np
import pytest
import torch

from skmeta import GroupedClassifier, GroupedRegressor
from tests.helpers import lines, quick, quick_regressor, scaling_of

WHO = np.arange(3000) % 100


def amounts(seed):
    rng = np.random.default_rng(seed)
    return np.column_stack([rng.lognormal(3, 1.5, 3000), rng.integers(18, 80, 3000)])


def answers(form, meta, X, y, live):
    """For known tasks, from a table or from a list."""
    if form == "table":
        kind = GroupedClassifier if y.dtype == bool else GroupedRegressor
        model = kind(meta, groups=0).fit(np.column_stack([WHO, X]), y)
        return model.predict(np.column_stack([0 * live[:, 0], live]))
    return meta.fit(X, y, WHO).adapt(X[WHO == 0], y[WHO == 0]).predict(live)


@pytest.mark.parametrize("form", ["table", "list"])
@pytest.mark.parametrize("wild", [False, True])
def test_a_heavy_tail_stays_linear_and_a_wild_cell_ruins_nothing(form, wild):
    X, live = amounts(0), amounts(1)
    y, live[0, 0] = 2 * X[:, 0] + X[:, 1], 1.5 * X[:, 0].max()
    if wild:
        X[1, 0], X[2, 1] = 1e9, 99999
    found = answers(form, quick_regressor(family="gaussian", max_iter=50), X, y, live)
    truth = 2 * live[:, 0] + live[:, 1]
    assert np.mean((found - truth) ** 2) < 0.02 * truth.var()
    assert found[0] == pytest.approx(truth[0], rel=0.15)


@pytest.mark.parametrize("form", ["table", "list"])
def test_a_class_can_turn_on_a_threshold_far_out(form):
    X = amounts(0)
    y, X[2, 1] = X[:, 0] > 400, 99999
    live = np.array([[150, 40], [250, 40], [700, 40], [5000, 40]])
    found = answers(form, quick(adapt_layers="last", max_iter=50), X, y, live)
    assert found.tolist() == [False, False, True, True]


def test_the_clip_is_beyond_the_tail_and_is_exported():
    X = amounts(0)
    scaled = scaling_of(X)(X.max(0) * np.array([[0.5], [1], [1.9], [100], [200]]))[:, 0]
    assert scaled[0] < scaled[1] < scaled[2] < scaled[3] == scaled[4]
    model = quick_regressor(max_iter=1).fit(X, X[:, 1] - 50, WHO).adapt(X[:9], X[:9, 1] - 50)
    live = np.vstack([X[:5], 100 * X[:5], -100 * X[:5]])
    exported = model.to_module()(torch.tensor(live).float()).detach()[:, 0]
    np.testing.assert_allclose(exported, model.predict(live), atol=0.01)


def test_large_targets_that_a_rare_flag_explains_count_in_full():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.arange(3000) % 157 == 0, rng.normal(size=3000)])
    y = 10 + 500 * X[:, 0] + rng.normal(size=3000)
    found = answers(
        "table", quick_regressor(family="gaussian", max_iter=60), X, y, np.array([[1.0, 0], [0, 0]])
    )
    assert found == pytest.approx([510, 10], rel=0.1, abs=2)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma"])
def test_so_do_those_that_nothing_explains(family):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3000, 1)), np.where(np.arange(3000) % 127, rng.uniform(1, 5, 3000), 1e3)
    model = GroupedRegressor(groups=0, family=family, holdout=0, random_state=0)
    found = model.fit(table := np.column_stack([WHO, X]), y).predict(table)
    # The 24 jackpots give the mean itself a standard error of 15%. Without them it would be 3.
    assert found.mean() == pytest.approx(y.mean(), rel=0.2)
    assert found.std() < y.mean()  # no task is taken to have won for good


def test_one_task_far_out_leaves_the_others_alone():
    tasks, [(X, y)] = lines(60, 20, 0), lines(1, 40, 1)
    shifted = [(tasks[0][0], tasks[0][1] + 1000), *tasks[1:]]
    plain, meta = (
        quick_regressor(family="gaussian", holdout=0, max_iter=40).fit(each)
        for each in (tasks, shifted)
    )
    widths = [np.diff(m.adapt(X[:10], y[:10]).predict_interval(X)).mean() for m in (plain, meta)]
    assert widths[1] == pytest.approx(widths[0], rel=0.1)
    assert meta.adapt(shifted[0]).predict(tasks[0][0]).mean() > 1000


def test_a_lone_wild_target_is_named_and_one_that_recurs_later_is_believed():
    rng = np.random.default_rng(0)
    X, y = np.column_stack([WHO, rng.normal(size=3000)]), rng.normal(size=3000)
    y += 0.3 * np.sin(WHO)
    weights, y[1234] = np.arange(3000) != 5, 1e7
    with pytest.warns(UserWarning, match=r"1e\+07 in row 1234 of the table lies far"):
        model = GroupedRegressor(quick_regressor(max_iter=20), groups=0).fit(X, y, weights)
    assert np.abs(model.predict(X)).max() < 3
    new = np.array([[-1, 0.0]])
    with pytest.warns(UserWarning, match="500 in row 0"):
        assert abs(model.partial_fit(new, [500]).predict(new)[0]) < 1
    assert model.partial_fit(new, [510]).predict(new)[0] > 10


def test_a_few_prices_of_which_two_are_nearly_equal_all_stay_apart():
    X = np.repeat([10, 10.01, 20, 30], [500, 300, 100, 100])[:, None]
    assert len(np.unique(scaling_of(X)(X))) == 4
