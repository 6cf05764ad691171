"""The regressors. With all the rows that it likes, a model of `lines` would be off by 1."""

import pickle
from decimal import Decimal
from functools import cache, partial
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skmeta import PACBayesClassifier, PACBayesRegressor, TaskWise, adapt, certify, plot
from skmeta.bounds import FastRateBound
from skmeta.datasets import make_sine_tasks
from skmeta.losses import AbsoluteError, Loss, OutsideTolerance
from skmeta.metrics import make_bound_scorer, make_task_scorer
from tests.helpers import lines, quick_regressor, words
from tests.simulated_gpu import pretend_gpu

TASKS, FRESH, LONG = lines(80, 20, 0), lines(60, 20, 1), lines(100, 110, 2)
X, y = LONG[0]
both_learners = pytest.mark.parametrize("layers", ["last", "all"])
gaussian = partial(quick_regressor, family="gaussian")  # which saves the trials of other families


@cache
def fitted_with(layers):
    return gaussian(adapt_layers=layers, max_iter=200, adapt_max_iter="auto").fit(TASKS)


def fitted(layers="last"):
    return fitted_with(layers)


def errors_and_stds(meta, n_rows, tasks=LONG):
    models = meta.adapt_many([(X[:n_rows], y[:n_rows]) for X, y in tasks])
    answers = [m.predict(X[10:], return_std=True) for m, (X, _) in zip(models, tasks, strict=True)]
    means, stds = np.stack(answers, 1)
    return means - np.array([y[10:] for _, y in tasks]), stds


def rmse(meta, tasks=LONG):
    return np.sqrt(np.mean(errors_and_stds(meta, 10, tasks)[0] ** 2))


@both_learners
def test_errors_and_intervals_shrink_as_rows_arrive(layers):
    sizes = []
    for n_rows in (0, 2, 10):
        errors, stds = errors_and_stds(fitted(layers), n_rows)
        assert 0.8 < np.mean(np.abs(errors) < 1.645 * stds) < 0.97
        sizes.append([np.sqrt(np.mean(errors**2)), stds.mean()])
    assert (np.diff(sizes, axis=0) < 0).all()
    assert sizes[-1][0] < {"last": 1.2, "all": 1.6}[layers]


def test_an_interval_is_the_gaussian_one():
    model = fitted().adapt(X[:5], y[:5])
    mean, std = model.predict(X, return_std=True)
    np.testing.assert_array_equal(mean, model.predict(X))
    np.testing.assert_allclose(
        model.predict_interval(X, 0.95).T, [mean - 1.96 * std, mean + 1.96 * std], 1e-4
    )
    with pytest.raises(ValueError, match="confidence_level"):
        model.predict_interval(X, 90)


def test_the_default_learns_sine_waves():
    meta = quick_regressor(hidden_layer_sizes="auto", max_iter="auto").fit(
        make_sine_tasks(random_state=0)
    )
    errors, _ = errors_and_stds(meta, 5, make_sine_tasks(100, 40, random_state=1))
    assert np.sqrt(np.mean(errors**2)) < 0.2


@both_learners
def test_every_way_to_a_model_gives_the_same(layers):
    meta = fitted(layers)
    model, loaded = meta.adapt(FRESH[0]), pickle.loads(pickle.dumps(meta))
    others = [
        meta.adapt_many(FRESH[:3])[0],
        loaded.adapt(FRESH[0]),
        pickle.loads(pickle.dumps(model)),
    ]
    for other in [*others, PACBayesRegressor(loaded.prior_).fit(*FRESH[0])]:
        np.testing.assert_allclose(other.predict_interval(X), model.predict_interval(X), atol=0.01)
        assert other.certified_bound_ == pytest.approx(model.certified_bound_, abs=0.01)
        assert other.certificate_.baseline == model.certificate_.baseline
    for each in (model, meta.adapt(X[:0], y[:0])):
        exported = each.to_module()(torch.tensor(X, dtype=torch.float32))
        np.testing.assert_allclose(exported.detach()[:, 0], each.predict(X), atol=1e-3)


@both_learners
def test_certificates_are_in_the_targets_units_and_above_the_truth(layers):
    meta = fitted(layers)
    c, errors = meta.certify(FRESH, method="holdout"), np.abs(errors_and_stds(meta, 10)[0])
    assert errors.mean() < c.value < 1.8 * errors.mean()
    assert f"counting no miss as more than {c.largest:g}," in words(c)
    assert "the mean error on new tasks is at most" in words(c)
    assert c.beats_baseline
    assert c.value == meta.certify(FRESH, method="holdout", loss=AbsoluteError()).value
    outside = meta.certify(FRESH, method="holdout", loss=OutsideTolerance(2))
    assert np.mean(errors > 2) < outside.value < np.mean(errors > 2) + 0.12
    assert "share of misses by more than 2 on new tasks" in words(outside)
    of_most = meta.certify(FRESH, method="holdout", quantile=0.8)
    assert np.quantile(errors.mean(1), 0.8) < of_most.value < of_most.largest
    for options in ({"method": "holdout", "split": "ordered"}, {}, {"bound": "betting"}):
        assert errors.mean() < meta.certify(FRESH, **options).value < c.largest

    [(rows, targets)] = lines(1, 3000, 3)
    model = meta.adapt(rows[:200], targets[:200])
    randomized = np.abs(model.predict_randomized(rows[400:], 0) - targets[400:]).mean()
    assert randomized < model.certified_bound_ < 2.2 * randomized
    test = model.certify(rows[200:400], targets[200:400])
    assert test.empirical_error == pytest.approx(
        np.abs(model.predict(rows) - targets)[200:400].mean()
    )


def test_a_cap_of_one_is_no_percentage():
    c = fitted().certify(FRESH, method="holdout", loss=AbsoluteError(1))
    assert f"at most {np.ceil(100 * c.value) / 100:.2f}, counting no miss as more than 1," in words(
        c
    )


def test_held_out_tasks_shape_neither_the_scale_nor_the_cap():
    meta = quick_regressor(max_iter=10).fit(TASKS)
    held_out = [meta.adapt(task).certificate_.reason is None for task in TASKS]
    assert sum(held_out) == 20
    changed = [(X, y * (1 + 2 * is_out)) for (X, y), is_out in zip(TASKS, held_out, strict=True)]
    other = quick_regressor(max_iter=10).fit(changed)
    np.testing.assert_array_equal(other.predict(X), meta.predict(X))
    assert other.certificate_.largest == meta.certificate_.largest
    alone = gaussian(max_iter=10, holdout=0, standardize=False).fit(TASKS)
    assert "scale, noise and cap" in alone.certificate_.reason


def test_known_tasks_certify_nothing():
    meta = gaussian(max_iter=10, holdout=0).fit(TASKS)
    rescaled = [(X, 1.1 * y) for X, y in TASKS]
    cut_and_rounded = [(X[5:], y[5:].astype("f4")) for X, y in TASKS]
    for known in (TASKS, rescaled, cut_and_rounded):
        assert all(model.certificate_.is_vacuous for model in meta.adapt_many(known))
        with pytest.raises(ValueError, match="seen in training"):
            meta.certify(known, method="holdout")


def test_from_scratch_on_pure_noise():
    rng = np.random.default_rng(0)
    rows, targets = rng.normal(size=(3200, 30)), rng.normal(size=3200)
    model = PACBayesRegressor(random_state=0).fit(rows[:200], targets[:200])
    assert model.certified_bound_ > np.sqrt(2 / np.pi)
    low, high = model.predict_interval(rows[200:]).T
    assert 0.82 < np.mean((low < targets[200:]) & (targets[200:] < high)) < 0.97
    unsplit = PACBayesRegressor(
        prior_fraction=0.0, standardize=False, max_iter=5, random_state=0
    ).fit(X, y)
    assert "target was scaled" in unsplit.certificate_.reason


def test_losses_must_suit_the_targets(meta, fresh):
    class Squared(Loss):
        def __call__(self, y_true, y_pred):
            return (y_true - y_pred) ** 2

    for loss, message in [
        ("error", "needs classes"),
        (Squared(), "between 0 and largest"),
        (AbsoluteError(-1), "cap"),
        (OutsideTolerance(np.nan), "tolerance"),
    ]:
        with pytest.raises(ValueError, match=message):
            fitted().certify(FRESH, method="holdout", loss=loss)
    with pytest.raises(ValueError, match="Use PACBayesRegressor"):
        PACBayesClassifier(fitted().prior_).fit(X, y > 50)
    with pytest.raises(ValueError, match="Use PACBayesClassifier"):
        PACBayesRegressor(meta.prior_).fit(*fresh[0])


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (np.where(np.arange(20) == 3, np.nan, 1), "NaN or infinity in row 3"),
        ([1.0] * 19 + [None], "NaN or infinity in row 19"),
        (pd.array([1, pd.NA] * 10, dtype="Int64"), "NaN or infinity in row 1"),
        ([1.0] * 19 + ["1.5"], "'1.5' in row 19"),
        (pd.date_range("2020", periods=20), "must hold numbers"),
        (np.ones((20, 2)), "1d array"),
    ],
)
def test_a_bad_target_is_refused_by_task(bad, message):
    tasks = [*FRESH[:2], (FRESH[2][0], bad)]
    for call in (quick_regressor().fit, fitted().adapt_many, fitted().certify):
        with pytest.raises(ValueError, match=f"In task 2: .*{message}"):
            call(tasks)


def test_any_kind_of_number_will_do():
    whole = y[:10].round()
    expected = fitted().adapt(X[:10], whole).predict(X)
    for same in (
        whole.astype("u1"),
        list(map(Decimal, whole)),
        pd.Series(whole, dtype="Int64"),
        np.fromiter(whole, object),  # of numpy's own scalars
    ):
        np.testing.assert_array_equal(fitted().adapt(X[:10], same).predict(X), expected)


@pytest.mark.parametrize(("layers", "offset", "unit"), [("all", 1e9, 1), ("last", 1e-6, 1e-15)])
@pytest.mark.usefixtures("few_steps")
def test_the_units_do_not_matter(layers, offset, unit):
    def moved(tasks):
        return [(X, offset + unit * y) for X, y in tasks]

    plain, meta = (quick_regressor(adapt_layers=layers).fit(t) for t in (TASKS, moved(TASKS)))
    assert rmse(meta, moved(LONG)) / unit == pytest.approx(rmse(plain), rel=0.05)
    assert meta.holdout_certificate_.value / unit == pytest.approx(
        plain.holdout_certificate_.value, rel=0.1
    )


@both_learners
@pytest.mark.usefixtures("few_steps")
def test_a_constant_target_and_tasks_of_one_row(layers):
    meta = quick_regressor(adapt_layers=layers).fit([(X, 0 * y + 7) for X, y in TASKS])
    np.testing.assert_allclose(meta.predict(X), 7)
    np.testing.assert_allclose(meta.adapt(X[:1], [7]).predict(X), 7, atol=0.2)
    with_short = gaussian(adapt_layers=layers).fit([*TASKS, (X[:1], y[:1])])
    assert np.isfinite(with_short.adapt(X[1:2], y[1:2]).predict_interval(X)).all()


@both_learners
def test_one_outlying_target_moves_little(layers):
    def spoiled(task):
        return task[0], np.append(-1e12, task[1][1:])

    plain = gaussian(adapt_layers=layers, holdout=0).fit(TASKS)
    with pytest.warns(UserWarning, match="row 0 of task 0 lies far"):
        meta = gaussian(adapt_layers=layers, holdout=0).fit([spoiled(TASKS[0]), *TASKS[1:]])
    assert rmse(meta) < 1.1 * rmse(plain)
    with pytest.warns(UserWarning, match="and 96 more"):
        assert rmse(plain, list(map(spoiled, LONG))) < 1.1 * rmse(plain)


def test_unscaled_rows_that_are_too_large_to_solve_for_are_refused():
    meta = gaussian(standardize=False, max_iter=10).fit(FRESH)
    for n_rows, code in product([9, 100], [1e9, 1e12, 1e20]):
        spoiled = X[:n_rows].copy()
        spoiled[::3, 2] = code
        with pytest.raises(ValueError, match="inputs are too large"):
            meta.adapt(spoiled, y[:n_rows])


def test_a_task_that_lies_far_out_as_a_whole_is_believed():
    assert fitted().adapt(X, y + 1000).predict(X).mean() == pytest.approx(y.mean() + 1000, rel=0.02)


def test_pipelines_searches_scorers_and_plots():
    pipe = make_pipeline(
        TaskWise(StandardScaler()), gaussian(FastRateBound(), holdout=0, max_iter=20)
    )
    scorer = make_task_scorer("neg_root_mean_squared_error")
    grid = {"pacbayesmetaregressor__bound__lam_task": [0.6, 20]}
    search = GridSearchCV(pipe, grid, scoring=scorer, cv=2, error_score="raise").fit(TASKS)
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert adapt(search, X[:10], y[:10]).predict(X, return_std=True)[1].shape == y.shape
    assert (
        make_bound_scorer(method="holdout")(search, FRESH)
        == -certify(search, FRESH, method="holdout").value
    )
    assert certify(adapt(search, X[:10], y[:10]), X[10:], y[10:]).value < 2.5
    assert 0.9 < make_task_scorer()(fitted(), FRESH) < fitted().score(FRESH) < 1
    for display in (
        plot.HistoryDisplay,
        plot.PriorSpreadDisplay,
        plot.CertificateDisplay,
        plot.BoundComparisonDisplay,
    ):
        assert display.from_estimator(fitted()).ax_.has_data()
    curve = plot.SupportCurveDisplay.from_estimator(fitted(), FRESH, [2, 10])
    assert curve.ax_.get_ylabel() == "mean error"


@both_learners
def test_it_runs_on_a_device_and_adapts_there_as_here(layers):
    tasks = [(np.column_stack([X, np.full(20, i)]), y) for i, (X, y) in enumerate(TASKS[:10])]
    with pretend_gpu() as gpu:
        meta = quick_regressor(adapt_layers=layers, holdout=2, max_iter=3, device="auto")
        meta.set_params(family="gaussian", adapt_max_iter=2)
        there = meta.fit(tasks).adapt(tasks[0]).predict_interval(tasks[1][0])
    assert gpu.launches.total() > 1000
    np.testing.assert_allclose(meta.adapt(tasks[0]).predict_interval(tasks[1][0]), there, 1e-4)


@pytest.mark.filterwarnings("ignore:.*left out")
def test_fresh_tasks_of_one_column_are_not_taken_for_known_ones():
    meta = quick_regressor(max_iter=1, holdout=0).fit(make_sine_tasks(100, random_state=0))
    assert meta.certify(make_sine_tasks(300, random_state=1), method="holdout").n_tasks >= 298
