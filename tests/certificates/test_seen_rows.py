"""Suspects count against and never for, and fresh tasks keep their certificates."""

import pickle
import warnings

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from torch import nn

from skmeta import PACBayesClassifier, TaskWise, adapt, certify, split_tasks
from skmeta._certificates.limits import betting_limit
from skmeta._certificates.seen.rows import hash_cells
from skmeta.bounds import BettingBound
from skmeta.datasets import load_digits_tasks, make_linear_tasks
from tests.helpers import long_table, quick, survey, words

AGAINST = "They count against the model, and never for it"
EITHER_METHOD = pytest.mark.parametrize("method", ["bound", "holdout"])


def saved(estimator):
    return pickle.loads(pickle.dumps(estimator))


def test_the_limit_with_suspects_is_above_that_of_any_reading():
    rng = np.random.default_rng(0)
    for _ in range(10):
        scores, suspects = rng.beta(0.5, 1.5, 60), rng.random(60) < 0.3
        capped = betting_limit(scores, 0.05, suspects=suspects)
        for is_fresh in (~suspects, np.ones(60, bool), ~suspects | (scores > 0.3)):
            assert capped >= betting_limit(scores * is_fresh, 0.05, is_fresh)
        assert capped <= betting_limit(np.where(suspects, 1, scores), 0.05)


@EITHER_METHOD
def test_training_tasks_are_refused_in_any_row_order_and_dtype(tasks, method):
    meta = saved(quick(holdout=2).fit(tasks))
    disguised = [(X[::-1].astype(np.float32), y[::-1].astype(float)) for X, y in tasks]
    with pytest.raises(ValueError, match="6 of the 8 tasks were seen in training"):
        meta.certify(disguised, method=method)


@pytest.mark.parametrize(
    "options",
    [
        {"bound": "kl"},
        {"bound": BettingBound()},
        {"bound": BettingBound(0.05, 0.5)},
        {"method": "holdout"},
        {"method": "holdout", "quantile": 0.5},
    ],
    ids=str,
)
def test_training_tasks_among_fresh_ones_are_kept_and_never_help(meta, options):
    known = make_linear_tasks(24, 30, random_state=2)
    fresh = make_linear_tasks(40, 30, random_state=7)
    with pytest.warns(UserWarning, match="18 of the 64 tasks may have been seen"):
        c = meta.certify(fresh + known, **options)
    assert (c.n_tasks, len(c.suspects), min(c.suspects) >= 40) == (64, 18, True)
    assert AGAINST in words(c)
    not_seen = [task for i, task in enumerate(fresh + known) if i not in c.suspects]
    # Among other tasks, a task gets other draws of the weights.
    assert c.value > meta.certify(not_seen, **options).value - 0.002 * bool(c.n_draws)


def test_hard_tasks_that_look_alike_stay_in_the_measurement():
    def draw(seed):
        rng, [(X, hard)] = np.random.default_rng(seed), survey(1, 20, 0)
        return [(X, (X[:, 0] > 9) ^ (rng.random(20) < 0.15)) for _ in range(70)] + [
            (X, hard > 0)
        ] * 30

    meta = quick(hidden_layer_sizes=(), holdout=0, adapt_layers="last").fit(draw(1))
    with warnings.catch_warnings(action="ignore"):
        alone, mixed = (meta.certify(draw(2) + more, method="holdout") for more in ([], draw(1)))
    assert (alone.n_tasks, mixed.n_tasks) == (100, 200)
    assert set(range(70, 200)) <= set(mixed.suspects)
    assert mixed.value > alone.value > alone.empirical_error == pytest.approx(np.mean(alone.risks))


def test_a_survey_with_a_few_types_of_people_is_accepted():
    types = survey(3, 20, 0)
    c = quick(holdout=0).fit(types * 20).certify(types * 15, method="holdout")
    assert c.suspects == ()


@pytest.mark.parametrize("data", ["continuous", "survey", "short survey"])
def test_tasks_that_repeat_each_other_add_no_evidence(tasks, fresh, data):
    if data != "continuous":
        tasks, fresh = (survey(n, 40 if data == "survey" else 9, n) for n in (60, 12))
    meta = quick(holdout=0).fit(tasks)
    with pytest.warns(UserWarning, match="repeat another"):
        c = meta.certify(fresh * 20, method="holdout")
    assert set(range(12, 240)) <= set(c.suspects)
    assert c.value > c.empirical_error + 0.1


def test_on_the_training_tasks_copies_do_not_pay_off_the_hyper_kl(tasks):
    widths = {"hyper_prior_std": 1, "hyper_posterior_std": 1}
    c = quick(holdout=0, standardize=False, **widths).fit(tasks * 3).certificate_
    assert c.suspects == tuple(range(8, 24))


@pytest.mark.parametrize("data", ["continuous", "survey"])
def test_a_held_out_task_that_is_also_in_training_is_a_suspect(data):
    tasks = survey(16, 30, 1) if data == "survey" else make_linear_tasks(16, 30, random_state=0)
    meta = quick(holdout=8, max_iter=1).fit(tasks)
    assert meta.holdout_certificate_.suspects == ()
    # Only the held-out tasks keep their own certificates. The split depends on the seed alone.
    was_trained_on = np.array([bool(m.certificate_.reason) for m in meta.adapt_many(tasks)])
    held_out, training = np.flatnonzero(~was_trained_on), np.flatnonzero(was_trained_on)
    assert len(held_out) == 8

    for source, target in zip(held_out[:3], training, strict=False):
        tasks[target] = tasks[source]
    c = meta.fit(tasks).holdout_certificate_
    assert (c.n_tasks, len(c.suspects), c.reason) == (8, 3, None)
    assert AGAINST in words(c)


def test_a_certificate_from_nothing_but_suspects_is_vacuous_and_says_why(tasks):
    c = quick(holdout=2, max_iter=1).fit(tasks[:2] * 4).holdout_certificate_
    assert c.is_vacuous
    assert "every task may have been seen in training" in c.reason


def test_a_known_task_gets_the_same_model_and_is_told_what_to_do(tasks, monkeypatch):
    meta, (X, y) = (
        quick().fit(tasks),
        long_table(tasks[:1] + make_linear_tasks(1, random_state=5))[:2],
    )
    model = meta.adapt(X, y)
    assert "call certify(X_new, y_new) on new rows" in model.certificate_.reason
    monkeypatch.setattr("skmeta._certificates.seen.rows.CheckedTasks.comparable", lambda *_: None)
    unchecked = meta.adapt(X, y)
    assert not unchecked.certificate_.is_vacuous
    np.testing.assert_array_equal(*(m.predict_randomized(X, 0) for m in (model, unchecked)))


@pytest.mark.parametrize("n_features", [1, 5, 800])
@pytest.mark.parametrize("n_rows", [2, 30])
def test_on_continuous_data_a_saved_prior_catches_every_training_task(n_features, n_rows):
    known, fresh = (
        make_linear_tasks(200, n_rows, n_features=n_features, random_state=s) for s in (0, 1)
    )
    # A last layer of 800 inputs would be slow to train and to solve.
    module = nn.Sequential(nn.Linear(800, 4), nn.Linear(4, 2)) if n_features == 800 else None
    meta = quick(module=module, holdout=0, max_iter=1, kl_weight=1, adapt_layers="last")
    prior = saved(meta.fit(known).prior_)
    assert all(model.certificate_.reason for model in prior.adapt_many(known))
    assert np.mean([m.certificate_.reason is None for m in prior.adapt_many(fresh)]) > 0.97


def test_tasks_of_one_row_are_noticed_together():
    known, fresh = (make_linear_tasks(200, 1, random_state=seed) for seed in (0, 1))
    meta = saved(quick(holdout=0, max_iter=1).fit(known))
    assert not meta.certify(fresh, method="holdout", n_support=0).suspects
    with pytest.raises(ValueError, match="200 of the 200 tasks were seen in training"):
        meta.certify(known, method="holdout", n_support=0)


def test_on_a_survey_only_a_prior_that_was_not_saved_can_check():
    people = survey(40, 20, 1)
    prior, (X, y) = quick(holdout=0).fit(people).prior_, people[0]
    assert prior.adapt(X[::-1], y[::-1]).certificate_.is_vacuous
    assert prior.adapt(survey(1, 20, 2)[0]).certificate_.notes == ()
    for c in (saved(prior).adapt(X, y).certificate_, certify(saved(prior), people)):
        assert "The prior cannot check whether it was trained on these rows" in words(c)


def test_a_prior_from_scratch_knows_the_rows_that_scaled_it(fresh):
    prior = PACBayesClassifier(max_iter=5, random_state=0).fit(*fresh[0]).prior_
    assert PACBayesClassifier(prior, prior_fraction=0.0).fit(*fresh[0]).certificate_.is_vacuous


def within_an_hour(seed):
    rng = np.random.default_rng(seed)
    times = 1.7e9 + rng.uniform(0, 3600, (60, 20, 1))
    return [
        (np.hstack([t, rng.integers(2, size=t.shape)]), rng.integers(2, size=20)) for t in times
    ]


FRESH = {
    "survey": lambda seed: survey(60, 20, seed + 1),
    "five yes-or-no columns": lambda seed: [
        ((X > 0) * 1, y) for X, y in make_linear_tasks(60, 40, random_state=seed)
    ],
    "one pool": lambda seed: load_digits_tasks(30, 100, random_state=seed),
    "timestamps": within_an_hour,
}


@pytest.mark.parametrize("data", FRESH)
def test_fresh_tasks_keep_their_certificates_where_rows_look_alike(data):
    meta, fresh = quick(holdout=0, max_iter=1).fit(FRESH[data](0)), FRESH[data](1)
    assert np.mean([m.certificate_.reason is None for m in meta.adapt_many(fresh)]) >= 0.95
    assert meta.adapt(FRESH[data](0)[0]).certificate_.is_vacuous
    c = meta.certify(fresh, method="holdout")
    assert (c.n_tasks, c.suspects, c.notes) == (len(fresh), (), ())
    assert c.conditions == (("from the same pool of rows",) if data == "one pool" else ())


@pytest.mark.parametrize("as_table", [False, True])
def test_fresh_tasks_keep_their_certificates_behind_an_encoder(as_table):
    old, new = (FRESH["five yes-or-no columns"](seed) for seed in (0, 1))
    pipe = make_pipeline(TaskWise(OneHotEncoder()), quick())
    X, y, groups = long_table(old)
    pipe.fit(X, y, pacbayesmetaclassifier__groups=groups) if as_table else pipe.fit(old)
    assert certify(pipe, new, method="holdout").suspects == ()
    assert adapt(pipe, new[0])[-1].certificate_.reason is None
    assert adapt(pipe, old[0])[-1].certificate_.is_vacuous


def test_a_short_survey_on_which_most_people_coincide_is_accepted():
    meta, people = quick(holdout=0).fit(survey(40, 3, 1)), survey(40, 3, 2)
    assert meta.certify(people, method="holdout").suspects == ()
    assert "split in the same way" in meta.certify(people).reason


def test_small_tasks_that_share_their_split_count_at_the_largest_loss(meta, fresh):
    c = meta.certify([*fresh, *[(np.zeros((2, 5)), [0, 1])] * 2])
    assert c.risks[-2:] == (1, 1)
    assert "2 small tasks equal another" in words(c)


def test_oversampled_rows_are_no_evidence(meta, fresh):
    tiled = [(np.tile(X, (3, 1)), np.tile(y, 3)) for X, y in fresh]
    assert meta.adapt(tiled[0]).certificate_.is_vacuous
    assert "60 of the 90 rows equal another" in words(meta.adapt(tiled[0]).certificate_)
    model = meta.adapt(fresh[0])
    assert model.certify(tiled[1]).value >= model.certify(fresh[1]).value
    assert meta.certify(tiled[:2] + fresh[2:]).risks[:2] == (1, 1)
    assert "oversampling" not in words(meta.certify(tiled, method="holdout", split="ordered"))


def test_a_quantile_always_assumes_independent_rows(meta):
    tasks = [(np.tile(X, (100, 1)), np.tile(y, 100)) for X, y in make_linear_tasks(60, 2)]
    assert meta.certify(tasks, method="holdout", quantile=0.9, n_support=0).is_vacuous
    fresh = make_linear_tasks(60, random_state=5)
    c = meta.certify(fresh, method="holdout", quantile=0.9, n_support=0)
    assert "tasks and their rows are independent draws" in words(c)


@pytest.mark.parametrize("n_columns", [1, 3, 8])
def test_rows_that_repeat_because_columns_have_few_values_are_not_copies(n_columns):
    rng = np.random.default_rng(0)
    X = rng.random((600, n_columns)) < 0.3
    y = X[:, 0] ^ (rng.random(600) < 0.05)
    model = PACBayesClassifier(max_iter=50, random_state=0)
    assert "oversampling" not in words(model.fit(X, y).certificate_)
    assert model.certified_bound_ < 0.2


def test_whole_copies_are_noticed_even_where_columns_have_few_values():
    rng = np.random.default_rng(0)
    X, y = np.tile(rng.integers(2, size=(100, 4)), (5, 1)), np.tile(rng.integers(2, size=100), 5)
    assert PACBayesClassifier(max_iter=20, random_state=0).fit(X, y).certificate_.is_vacuous


def test_an_adapted_models_own_rows_are_no_test_rows(meta):
    X, y = make_linear_tasks(1, 100, random_state=0)[0]
    model = saved(meta.adapt(X[:20], y[:20]))
    with pytest.raises(ValueError, match="20 of the 20 rows"):
        model.certify(X[:20].astype("f4"), y[:20])
    c = model.certify((X[20:], y[20:]), delta=0.01)
    assert c.empirical_error == pytest.approx(1 - model.score(X[20:], y[20:]))
    assert (c.predictor, c.delta, c.sizes) == ("predict", 0.01, (80,))
    with pytest.warns(UserWarning, match="20 of the 100 rows may have been seen"):
        assert model.certify(X, y, delta=0.01).value >= c.value
    with pytest.warns(UserWarning, match="1 of the 81 rows may have been seen"):
        model.certify(X[19:], y[19:])


def test_test_rows_may_equal_adapted_rows_by_chance():
    X, y = make_linear_tasks(1, 300, random_state=0)[0]
    X, y = (X > 0) * 1, X[:, 0] > 0
    model = PACBayesClassifier(max_iter=5, random_state=0).fit(X[:200], y[:200])
    c = model.certify(X[200:], y[200:])
    assert (c.sizes, c.formula) == ((100,), "the Clopper-Pearson limit")
    assert "cannot check which rows it was adapted on" in words(c)


def test_the_hashes_in_saved_filters_never_change():
    cells = np.array([[0.1, -0.0, np.nan], [3, 1e300, 7]])
    assert [hash_cells(cells, is_fine=is_fine).tolist() for is_fine in (True, False)] == [
        [4084327962615014089, 7912210224730774648],
        [11600181117827105136, 14206208922409837418],
    ]


def test_tasks_that_were_split_from_a_shuffled_table_are_noticed_behind_a_pipeline():
    X, y, groups = long_table(make_linear_tasks(12, 30, random_state=0))
    order = np.random.default_rng(0).permutation(len(y))
    tasks = split_tasks(X[order], y[order], groups[order])
    pipeline = make_pipeline(FunctionTransformer(), quick(holdout=0)).fit(tasks)
    record = pipeline[-1].prior_._engine.training_rows
    in_order = quick(holdout=0).fit(tasks).prior_._engine.training_rows
    np.testing.assert_array_equal(record.digests, in_order.digests)
