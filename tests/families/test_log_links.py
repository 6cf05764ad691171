"""`family`, `exposure` and `sample_weight`."""

import copy
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.frozen import FrozenEstimator

from skmeta import GroupedClassifier, GroupedRegressor, PACBayesRegressor, plot
from tests.helpers import lines, long_table, quick, quick_regressor, words
from tests.simulated_gpu import pretend_gpu


def sales(family, n_tasks, n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_tasks, n_rows, 2))
    means = np.exp(2.5 + 0.5 * X[..., 0] + 0.6 * rng.normal(size=(n_tasks, 1)))
    y = rng.poisson(means) if family == "poisson" else means * rng.gamma(8, 1 / 8, means.shape)
    return list(zip(X, y, strict=True))


@cache
def fitted(family, layers):
    meta = quick_regressor(family=family, adapt_layers=layers, adapt_max_iter=60)
    meta.set_params(max_iter={"last": 50, "all": 100}[layers])
    return meta.fit(sales(family, 80, 20, 0))


@pytest.mark.parametrize("layers", ["last", "all"])
@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_intervals_follow_the_level_and_certificates_hold(family, layers):
    meta, fresh = pickle.loads(pickle.dumps(fitted(family, layers))), sales(family, 60, 60, 1)
    models = meta.adapt_many([(X[:10], y[:10]) for X, y in fresh])
    pairs = list(zip(models, fresh, strict=True))
    means = np.concatenate([model.predict(X[10:]) for model, (X, _) in pairs])
    low, high = np.concatenate([model.predict_interval(X[10:]) for model, (X, _) in pairs]).T
    y = np.concatenate([y[10:] for _, y in fresh])
    assert models[0].family_ == family
    assert low.min() >= 0
    assert means.mean() == pytest.approx(y.mean(), rel=0.1)
    for third in np.array_split(((low <= y) & (y <= high))[np.argsort(means)], 3):
        assert 0.82 < third.mean() < 0.98
    c = meta.holdout_certificate_
    assert (
        np.fmin(np.abs(means - y), c.largest).mean() < c.value < meta.certified_bound_ < c.largest
    )
    for model in (models[0], meta.adapt(fresh[0][0][:0], y[:0])):
        exported = model.to_module()(torch.tensor(fresh[0][0]).float()).detach()[:, 0]
        np.testing.assert_allclose(exported, model.predict(fresh[0][0]), 1e-3)
    assert plot.BoundComparisonDisplay.from_estimator(meta, bounds=["kl"]).ax_.has_data()


def test_an_interval_for_a_rare_count_starts_at_zero():
    tasks = [(X, y // 30) for X, y in sales("poisson", 40, 20, 0)]
    model = quick_regressor(family="poisson", max_iter=20).fit(tasks).adapt(tasks[0])
    assert model.predict_interval([[-2, 0]])[0, 0] == 0


def test_auto_takes_a_log_link_only_where_it_is_better():
    counts = sales("poisson", 80, 20, 0)
    meta = quick_regressor(max_iter=30)
    assert meta.fit(counts).family_ == "poisson"
    assert meta.fit([(X, y - 30) for X, y in lines(60, 20, 0)]).family_ == "gaussian"
    [(X, y)] = sales("poisson", 1, 400, 3)
    alone = PACBayesRegressor(hidden_layer_sizes=(8,), max_iter=60, kl_weight=0.3, random_state=0)
    assert alone.fit(X, y).family_ != "gaussian"


@pytest.mark.usefixtures("few_steps")
def test_auto_reads_no_held_out_task_and_takes_a_later_refund():
    tasks = sales("poisson", 80, 20, 0)
    meta = quick_regressor(max_iter=10).fit(tasks)
    place = [model.certificate_.reason for model in meta.adapt_many(tasks)].index(None)
    X, y = tasks[place]
    tasks[place] = X, np.append(y[:-1], -5)
    with pytest.warns(UserWarning, match=f"-5 in row 19 of task {place} is negative"):
        other = quick_regressor(max_iter=10).fit(tasks)
    np.testing.assert_array_equal(other.predict(X), meta.predict(X))
    with pytest.warns(UserWarning, match="learned as 0"):
        model = meta.adapt(tasks[place])
    np.testing.assert_allclose(model.predict(X), meta.adapt(X, np.append(y[:-1], 0)).predict(X))
    c = model.certify(X[:1] + 1, [-3])
    assert c.empirical_error == pytest.approx(min(c.largest, model.predict(X[:1] + 1)[0] + 3))


@pytest.mark.parametrize(("family", "bad"), [("poisson", -1), ("gamma", 0)])
def test_a_named_family_refuses_what_is_outside_its_range(family, bad):
    meta, tasks = copy.copy(fitted(family, "last")), sales(family, 3, 20, 1)
    tasks[2][1][7], prior = bad, meta.prior_
    for call in (meta.fit, meta.adapt_many):
        with pytest.raises(ValueError, match=f"In task 2: y has {bad} in row 7.*{family}"):
            call(tasks)
    assert meta.prior_ is prior
    with pytest.raises(ValueError, match=f"the prior's is '{family}'"):
        PACBayesRegressor(prior, family="gaussian").fit(*tasks[0])


@pytest.mark.usefixtures("few_steps")
def test_a_log_link_runs_on_a_device():
    with pretend_gpu() as gpu:
        model = GroupedRegressor(
            quick_regressor(max_iter=3, device="auto"), groups="shop", exposure="days"
        ).fit(*shops(0, 20))
        there = model.predict(X)
    assert gpu.launches.total() > 100
    np.testing.assert_allclose(model.predict(X), there, 1e-4)


def shops(seed, n_shops=80):
    rng, shop = np.random.default_rng(seed), np.arange(15 * n_shops) % n_shops
    X = pd.DataFrame({"shop": shop, "x": rng.normal(size=len(shop))})
    X["days"] = rng.choice([2, 6, 120], len(shop))
    return X, rng.poisson(X["days"] * np.exp(0.5 * X["x"] + np.sin(shop)))


X, y = shops(0)


@cache
def exposed():
    meta = quick_regressor(family="gaussian", max_iter=50)
    return GroupedRegressor(meta, groups="shop", family="poisson", exposure="days").fit(X, y)


def test_predictions_are_proportional_to_the_exposure():
    model, (later, truth) = pickle.loads(pickle.dumps(exposed())), shops(1)
    answers = model.predict(later)
    np.testing.assert_allclose(model.predict(later.assign(days=3 * later["days"])), 3 * answers)
    np.testing.assert_allclose(model.predict_interval(later.assign(days=0)), 0, atol=1e-9)
    assert model.score(later, truth) > 0.97
    assert model.certificate_.empirical_error < model.certificate_.baseline / 3
    fresh = later.assign(shop=later["shop"] + 100)
    c = model.certify(fresh, truth, method="bound")
    assert c.empirical_error < c.baseline / 3
    with pytest.raises(ValueError, match="needs a log link"):
        copy.copy(model).set_params(family="auto").fit(X, y)
    with pytest.raises(ValueError, match="estimator was fitted with 'poisson'"):
        GroupedRegressor(FrozenEstimator(model), groups="shop", family="gamma").fit(X, y)


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
def test_bad_exposures_and_weights_are_refused(bad):
    model, values = copy.copy(exposed()), np.where(X.index == 9, bad, 1)
    for call in (model.fit, model.partial_fit, lambda X, y: model.predict(X)):
        with pytest.raises(ValueError, match="Row 9 has the exposure"):
            call(X.assign(days=values), y)
    for call in (model.fit, model.partial_fit):
        with pytest.raises(ValueError, match="sample_weight"):
            call(X, y, sample_weight=values)
    with pytest.raises(ValueError, match="exposure of 0, but its target"):
        model.partial_fit(X[:1].assign(days=0), [3])


@pytest.mark.parametrize("layers", ["last", "all"])
@pytest.mark.parametrize("kind", [GroupedClassifier, GroupedRegressor])
@pytest.mark.usefixtures("few_steps")
def test_a_weight_of_0_is_no_row_and_one_of_2_is_two(kind, layers):
    X, y, who = long_table(lines(24, 10, 0))
    X, y = np.column_stack([who, X]), y > 50 if kind is GroupedClassifier else y
    meta = (quick if kind is GroupedClassifier else quick_regressor)(
        adapt_layers=layers, max_iter=10
    )

    def answers(model):
        return getattr(model, "predict_proba", model.predict)(X)

    weights = np.random.default_rng(0).integers(3, size=len(y))
    kept, spoiled = weights > 0, np.where(weights[:, None] > 0, X, 777)
    model = kind(meta, groups=0).fit(spoiled, y, sample_weight=weights)
    without = kind(meta, groups=0).fit(X[kept], y[kept], sample_weight=weights[kept])
    np.testing.assert_array_equal(answers(model), answers(without))
    assert "counts each row alike" in words(model.certificate_)
    assert not np.allclose(answers(model), answers(kind(meta, groups=0).fit(X[kept], y[kept])))
    twice = copy.copy(model).partial_fit(X[[0, 0, 1]], y[[0, 0, 1]])
    model.partial_fit(X[:3], y[:3], sample_weight=[2, 1, 0])
    np.testing.assert_allclose(answers(pickle.loads(pickle.dumps(model))), answers(twice), 1e-5)
    assert not np.allclose(answers(model), answers(without))
