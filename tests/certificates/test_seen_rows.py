"""What is left of a certificate when some rows were seen, and that fresh ones keep theirs."""

import joblib
import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skmeta import PACBayesClassifier, TaskWise, adapt, certify
from skmeta._seen.fingerprints import Rows
from skmeta._seen.memory import RowMemory
from skmeta.datasets import load_digits_tasks, make_linear_tasks
from tests.helpers import DATA, long_table, quick, words


def survey(n_people, n_questions, seed):
    """Everybody answers the same questions, at random."""
    questions = np.random.default_rng(0).normal(size=(n_questions, 3)).round()
    questions[:, 0], rng = np.arange(n_questions), np.random.default_rng(seed)
    return [(questions, rng.integers(2, size=n_questions)) for _ in range(n_people)]


@pytest.mark.parametrize("method", ["bound", "holdout"])
def test_training_tasks_are_refused_in_any_row_order_and_dtype(tasks, method):
    meta = quick(holdout=2).fit(tasks)
    disguised = [(X[::-1].astype(np.float32), y[::-1].astype(float)) for X, y in tasks]
    with pytest.raises(ValueError, match="6 of the 8 tasks were seen in training"):
        meta.certify(disguised, method=method)


def test_a_minority_of_training_tasks_is_left_out(tasks, fresh):
    meta = quick().fit(tasks)
    with pytest.warns(UserWarning, match="1 of the 13 tasks"):
        c = meta.certify([tasks[0], *fresh])
    assert c.value == meta.certify(fresh).value
    assert "Left out: 1 of the 13 tasks, which were seen in training" in words(c)


@pytest.mark.parametrize("data", ["continuous", "survey"])
def test_tasks_that_repeat_each_other_count_once(tasks, fresh, data):
    if data == "survey":
        tasks, fresh = survey(40, 40, 1), survey(12, 40, 3)
    meta = quick(holdout=0).fit(tasks)
    parts = [(X[::-1][:28], y[::-1][:28]) for X, y in fresh]
    with pytest.warns(UserWarning, match="Skipped 24 of 36 tasks"):
        c = meta.certify(fresh + fresh + parts, method="holdout")
    assert c.value == meta.certify(fresh, method="holdout").value


def test_short_tasks_that_repeat_far_more_than_the_training_tasks_count_once():
    meta = quick(holdout=0).fit(survey(60, 9, 1))
    with pytest.warns(UserWarning, match="Skipped|left out"):
        assert meta.certify(survey(20, 9, 2) * 50, method="holdout").n_tasks <= 20


def test_when_a_fit_has_every_task_twice_predictable_ones_count_once_too():
    people = survey(20, 16, 1)
    people += [(people[0][0], np.arange(16) == i) for i in range(16)]  # nearly always "no"
    assert quick(holdout=0).fit(people * 2).certificate_.n_tasks == 36


def test_on_the_training_tasks_copies_do_not_pay_off_the_hyper_kl(tasks):
    widths = {"hyper_prior_std": 1, "hyper_posterior_std": 1}
    assert quick(holdout=0, standardize=False, **widths).fit(tasks * 3).certificate_.n_tasks == 8


@pytest.mark.parametrize("fraction", [0.0, 0.5])
def test_a_task_that_has_grown_is_certified_on_its_new_rows(fraction):
    whole = make_linear_tasks(4, 200, random_state=0)
    meta = quick(prior_fraction=fraction).fit([(X[:120], y[:120]) for X, y in whole])
    X, y = whole[0]
    c = meta.adapt(X[::-1], y[::-1]).certificate_
    assert (c.sizes, c.n_support) == ((80,), (200, 200))
    assert "Left out: 120 of the 200 rows" in words(c)
    # Spoiling the new rows shows that they are the ones that are measured.
    spoiled = meta.adapt(X, np.where(np.arange(200) < 120, y, np.arange(200) % 2)).certificate_
    assert c.empirical_error < 0.3 < spoiled.empirical_error
    assert meta.adapt(X[120:], y[120:]).certificate_.notes == ()


def test_in_a_survey_new_rows_count_only_beside_all_the_old_ones():
    whole = survey(20, 80, 1)
    meta = quick(holdout=0).fit([(X[:60], y[:60]) for X, y in whole])
    X, y = whole[0]
    assert meta.adapt(X, y).certificate_.sizes == (20,)
    assert meta.adapt(X[10:], y[10:]).certificate_.is_vacuous


def test_a_known_task_still_gets_its_model_and_is_told_what_to_do(tasks):
    model = quick().fit(tasks).adapt(tasks[0])
    assert model.score(*tasks[0]) > 0.8
    assert "together with new ones, or call certify(X, y) on new rows" in words(model.certificate_)


def test_held_out_tasks_keep_their_own_certificates(tasks):
    models = quick(holdout=3).fit(tasks).adapt_many(tasks)
    assert sum(model.certificate_.reason is None for model in models) == 3


def test_a_prior_from_scratch_remembers_the_rows_that_scaled_it(fresh):
    prior = PACBayesClassifier(max_iter=5, prior_fraction=0.8, random_state=0).fit(*fresh[0]).prior_
    assert PACBayesClassifier(prior, prior_fraction=0.0).fit(*fresh[0]).certificate_.sizes == (6,)


FRESH = {
    "survey": lambda seed: survey(60, 20, seed + 1),
    "five yes-or-no columns": lambda seed: [
        ((X > 0) * 1, y) for X, y in make_linear_tasks(60, 40, random_state=seed)
    ],
    "one column": lambda seed: make_linear_tasks(60, 40, n_features=1, random_state=seed),
    "one pool": lambda seed: load_digits_tasks(30, 100, random_state=seed),
    "one order of labels": lambda seed: [
        (X, np.random.default_rng(0).integers(2, size=60))
        for X, _ in make_linear_tasks(30, 60, random_state=seed)
    ],
}


@pytest.mark.parametrize("data", FRESH)
def test_fresh_tasks_keep_their_certificates_where_rows_repeat_by_nature(data):
    models = quick(holdout=0, max_iter=1).fit(FRESH[data](0)).adapt_many(FRESH[data](1))
    assert np.mean([model.certificate_.reason is None for model in models]) >= 0.95


@pytest.mark.parametrize("as_table", [False, True])
def test_fresh_tasks_keep_their_certificates_behind_an_encoder(as_table):
    old, new = (FRESH["five yes-or-no columns"](seed) for seed in (0, 1))
    pipe = make_pipeline(TaskWise(OneHotEncoder()), quick())
    X, y, groups = long_table(old)
    pipe.fit(X, y, pacbayesmetaclassifier__groups=groups) if as_table else pipe.fit(old)
    assert certify(pipe, new, method="holdout").n_tasks == 60
    assert adapt(pipe, new[0])[-1].certificate_.reason is None
    assert adapt(pipe, old[0])[-1].certificate_.is_vacuous


def test_a_transformer_that_saw_other_tasks_or_changed_nothing_voids_nothing(tasks, fresh):
    scaler = TaskWise(StandardScaler()).fit(tasks)
    scaler.transform(tasks), TaskWise(SimpleImputer()).fit_transform(tasks)
    for meta in (
        quick(holdout=4).fit(scaler.transform(fresh)),
        make_pipeline(FrozenEstimator(scaler), quick(holdout=4)).fit(fresh)[-1],
        quick(holdout=4).fit(tasks),
    ):
        assert meta.holdout_certificate_.n_tasks == 4
        assert not meta.holdout_certificate_.is_vacuous


def test_tasks_that_only_a_transformer_has_seen_are_refused(tasks, fresh):
    pipe = make_pipeline(FrozenEstimator(TaskWise(StandardScaler()).fit(fresh)), quick()).fit(tasks)
    with pytest.raises(ValueError, match="12 of the 12 tasks"):
        certify(pipe, fresh)
    assert adapt(pipe, fresh[0])[-1].certificate_.is_vacuous


def test_a_short_survey_on_which_most_people_coincide_is_accepted():
    meta, people = quick(holdout=0).fit(survey(40, 3, 1)), survey(40, 3, 2)
    assert meta.certify(people, method="holdout").n_tasks == 40
    assert "split in the same way" in meta.certify(people).reason


def test_tasks_from_one_pool_that_name_some_classes_alike_are_no_copies():
    tasks = load_digits_tasks(100, 400, subset="new", random_state=0)
    rows = Rows.of(*zip(*tasks, strict=True))
    assert RowMemory.of(rows).index.originals.all()


def test_oversampled_rows_are_no_evidence(meta, fresh):
    tiled = [(np.tile(X, (3, 1)), np.tile(y, 3)) for X, y in fresh]
    assert meta.adapt(tiled[0]).certificate_.is_vacuous
    assert "60 of the 90 rows equal another" in words(meta.adapt(tiled[0]).certificate_)
    model = meta.adapt(fresh[0])
    assert model.certify(tiled[1]).value == model.certify(fresh[1]).value
    assert meta.certify(tiled[:2] + fresh[2:]).risks[:2] == (1, 1)
    assert "oversampling" not in words(meta.certify(tiled, method="holdout", split="ordered"))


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
    model = meta.adapt(X[:20], y[:20])
    with pytest.raises(ValueError, match="20 of the 20 rows"):
        model.certify(X[:20], y[:20])
    c = model.certify((X[20:], y[20:]), delta=0.01)
    assert c.empirical_error == pytest.approx(1 - model.score(X[20:], y[20:]))
    assert (c.predictor, c.delta, c.sizes) == ("predict", 0.01, (80,))
    with pytest.warns(UserWarning, match="20 of the 100 rows"):
        assert model.certify(X, y, delta=0.01).value == c.value


def test_test_rows_may_equal_adapted_rows_by_chance(meta):
    X, y = make_linear_tasks(1, 300, random_state=0)[0]
    X, y = (X > 0) * 1, X[:, 0] > 0
    model = PACBayesClassifier(max_iter=5, random_state=0).fit(X[:200], y[:200])
    assert model.certify(X[200:], y[200:]).sizes == (100,)
    with pytest.raises(ValueError, match="200 of the 300 rows"):
        model.certify(X, y)


def test_a_prior_of_format_1_says_what_it_cannot_check(fresh):
    meta = joblib.load(DATA / "format_1" / "meta_learner.joblib")
    X, y = fresh[0]
    for model in (
        meta["saved"].adapt(X, np.where(y, "yes", "no")),
        joblib.load(DATA / "format_1" / "adapted_model.joblib")["saved"],
    ):
        assert "by a release that" in words(model.certificate_)
    models = meta["saved"].adapt_many(meta["training_tasks"])
    assert sum(model.certificate_.reason is not None for model in models) == 18


@pytest.mark.parametrize("n_features", [1, 2, 5, 50, 800])
def test_a_row_is_recognised_after_a_change_in_its_last_bits(n_features):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, n_features)) * rng.lognormal(0, 5, n_features)
    X[0] = 1e30
    memory = RowMemory.of(Rows.of([X], None))
    nudged = X * (1 + 1e-7 * rng.normal(size=X.shape))
    assert memory.find(Rows.of([nudged[1:]], None)).shared.all()
    assert memory.find(Rows.of([X[1:] * 1.5], None)).shared.mean() < 0.01


@pytest.mark.parametrize("n_rows", [1000, 3000, 20_000])
@pytest.mark.parametrize("are_numbers", [False, True])
@pytest.mark.parametrize("n_flags", [0, 1])
def test_with_one_telling_column_fresh_rows_are_told_from_rounded_copies(
    n_rows, are_numbers, n_flags
):
    def draw():
        X = np.column_stack([rng.normal(size=n_rows), rng.integers(2, size=(n_rows, n_flags))])
        return X, rng.normal(size=n_rows) if are_numbers else rng.integers(2, size=n_rows)

    def seen(X, y):
        return memory.find(Rows.of([X], [y])).seen.mean()

    rng = np.random.default_rng(0)
    for _ in range(5):
        (X, y), (new, new_y) = draw(), draw()
        memory = RowMemory.of(Rows.of([X], [y]))
        assert seen(new, new_y) < 0.002
        new[::20], new_y[::20] = X[::20].round(6), y[::20]
        assert seen(new, new_y) >= 0.05


def test_fingerprints_never_change():
    X = np.arange(40.0).reshape(4, 10) ** 2 % 7
    memory = RowMemory.of(Rows.of([X], [np.array(["a", "b", "a", "b"])]))
    assert memory.fingerprints.tolist() == [
        5090043293471594691,
        7738850053170065194,
        14147220847072106692,
        14738071619262410600,
    ]
