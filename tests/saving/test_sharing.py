"""What is meant to be shared holds no one's record."""

import pickle
from itertools import product

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import StandardScaler

import skmeta
from skmeta import GroupedClassifier, GroupedRegressor, TaskWise
from skmeta._certificates.seen.rows import CheckedTasks, HashedRows, hash_cells
from skmeta._certificates.seen.training_rows import _bloom_hits
from skmeta._data.rows import Rows
from skmeta._training.columns import _quantile_bins
from skmeta.nn import Columns, Ramps
from tests.helpers import DATA, drifting_table, long_table, quick, quick_regressor, survey, words


def learner(**params):
    return quick(**{"adapt_layers": "last", "holdout": 0} | params)


def found(hashes, content):
    return sum(value.tobytes() in content for value in np.ravel(hashes))


def record_of(prior):
    return pickle.loads(pickle.dumps(prior))._engine.training_rows


def test_no_answer_of_a_survey_is_in_the_saved_bytes():
    people = survey(30, 8, 1)
    meta, (X, y, _) = learner().fit(people), long_table(people)
    rows = HashedRows(X, y, np.full(30, 8))
    assert found(rows.digests, meta.prior_._engine.training_rows.digests.tobytes()) == 30
    other = meta.adapt(X[:4] + 0.5, y[:4])
    for shared in (meta, meta.prior_, other, TaskWise(StandardScaler()).fit(people)):
        content = pickle.dumps(shared)
        assert not any(
            found(each, content) for each in (rows.digests, rows.examples, rows.features)
        )


def test_trying_every_answer_sheet_shows_nothing_once_the_prior_is_saved():
    people = survey(30, 8, 1)
    prior, sheets = learner().fit(people).prior_, list(product([0, 1], repeat=8))
    offered = CheckedTasks(Rows.of([(people[0][0], sheet) for sheet in sheets]), sheets)
    caught = prior._engine.training_rows.find(offered, each_alone=True).tasks
    assert {sheets[i] for i in np.flatnonzero(caught)} == {tuple(y) for _, y in people}
    assert not record_of(prior).find(offered, each_alone=True).tasks.any()


def test_the_saved_filter_depends_on_no_label_no_grouping_and_no_few_valued_column():
    rng = np.random.default_rng(0)
    income, diagnosis, y = rng.normal(size=600), *rng.integers(2, size=(2, 600))

    def bits(diagnosis, y, who):
        X = np.column_stack([diagnosis, who, income])
        return record_of(learner(max_iter=1).fit(X, y, groups=who).prior_).bits.tolist()

    who = np.arange(600) % 60
    assert bits(diagnosis, y, who) == bits(1 - diagnosis, rng.permutation(y), rng.permutation(who))


def test_about_one_fresh_row_in_ten_hits_the_filter(meta):
    X = np.random.default_rng(0).normal(size=(5000, 5))
    record = record_of(meta.prior_)
    hits = _bloom_hits(record.bits, hash_cells(X[:, record.columns], is_fine=record.is_fine))
    assert 0.07 < hits.mean() < 0.12


def test_a_grouped_models_estimator_holds_no_id_and_no_rare_value():
    rng, who = np.random.default_rng(0), np.arange(800) % 40
    own_shop = rng.integers(2, size=800)
    X = pd.DataFrame(
        {
            "who": who + 7_000_000_000,
            "email": [f"person{i}@example.org" for i in who],
            "shop": [f"shop{i // 2}-{n}" for i, n in zip(who, own_shop, strict=True)],
            "weather": rng.choice(["rain", "sunshine"], 800),
        }
    )
    model = GroupedClassifier(learner(), groups="who", holdout=0, random_state=0).fit(X, own_shop)
    assert pickle.loads(pickle.dumps(model)).score(X, own_shop) > 0.95
    frozen = GroupedClassifier(FrozenEstimator(model), groups="who", holdout=0).fit(X, own_shop)
    np.testing.assert_array_equal(frozen.predict_proba(X), model.predict_proba(X))
    ids = X["who"].to_numpy()
    for shared in (model.estimator_, skmeta.extract_prior(model.estimator_), frozen.estimator_):
        content = pickle.dumps(shared)
        assert b"sunshine" in content
        assert not any(text.encode() in content for text in {*X["email"], *X["shop"]})
        for form in (ids, ids * 1.0, model._model.read(X).keys, hash_cells(ids[:, None])):
            assert not found(np.unique(form), content)
    assert b"person7@" in pickle.dumps(model)


def people(n_people=80, n_rows=10):
    who = np.arange(n_people * n_rows) % n_people
    X = pd.DataFrame({"who": who, "a": np.random.default_rng(0).normal(size=len(who))})
    return X, X["a"] + np.sin(who)


def test_what_only_forgotten_tasks_had_is_gone_from_the_next_file_and_no_other_task_changes():
    X, y = people()
    X["email"] = [f"person{i}@example.org" for i in X["who"]]
    X["club"] = [f"club-{i // 8}-of-eight" for i in X["who"]]
    X["house"] = X["who"] // 2
    model = GroupedClassifier(learner(), groups=["house", "who"], holdout=0).fit(X, y > 0)
    gone, stay = X[X["who"] < 40], X[X["who"] >= 40]
    houses = model._model.read(gone).hashed_ids.parents()[0].astype(str)
    texts = {*gone["email"], *gone["club"], *houses}
    before, content = model.predict_proba(stay), pickle.dumps(model)
    assert all(text.encode() in content for text in texts)

    model.forget(zip(gone["house"], gone["who"], strict=True))
    content = pickle.dumps(model)
    assert not any(text.encode() in content for text in texts)
    np.testing.assert_array_equal(pickle.loads(content).predict_proba(stay), before)
    model.forget(zip(stay["house"], stay["who"], strict=True))
    assert b"example.org" not in pickle.dumps(model)
    assert model.predict(stay).shape == (400,)


def is_among(value, values):
    return np.isclose(value, np.asarray(values), rtol=1e-5, atol=0).any()


def test_no_ones_date_of_birth_is_kept_but_a_date_that_many_have_is_exact():
    X, y = people(41, 5)
    born = np.random.default_rng(1).integers(1, 20_000, 41)[X["who"]]
    X["born"], X["day"] = (pd.to_datetime(days, unit="D") for days in (born, 101 + X.index // 41))
    model = GroupedClassifier(learner(), groups="who", order_by="day", holdout=0)
    encoder = model.fit(X, y > 0).estimator_[0]
    assert not np.isfinite(encoder.ranges_).any()
    assert encoder.medians_[1] not in born
    assert not is_among(encoder.medians_[0], X["a"])
    assert encoder.clock_.latest == 105


@pytest.mark.parametrize("lone_day", [20_011, 31_111], ids=["near", "far"])
def test_nor_is_a_lone_time_after_times_that_lie_close_together(lone_day):
    X, y = people(40, 10)
    days = 20_000 + np.arange(400) // 40
    days[7] = lone_day
    X["day"] = pd.to_datetime(days, unit="D")
    model = GroupedClassifier(learner(), groups="who", order_by="day", holdout=0)
    latest = model.fit(X, y > 0).estimator_[0].clock_.latest
    assert latest != lone_day
    assert latest == pytest.approx(20_010, abs=3)


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_the_largest_target_cannot_be_worked_out(family):
    X, y = people()
    y = np.exp(3 + y / 3)
    model = GroupedRegressor(quick_regressor(), groups="who", holdout=0, family=family).fit(X, y)
    fitted = model.estimator_[-1].prior_._learner.family
    assert y.max() < fitted.center + fitted.reach / 5 < 1.5 * y.max()
    assert not is_among(fitted.center + fitted.reach / 5, y)


@pytest.mark.parametrize("as_table", [True, False])
def test_nor_can_the_largest_value_of_a_column_or_its_only_one(as_table):
    X, y = people()
    X["income"] = np.random.default_rng(1).lognormal(10, 1.5, len(X))
    X["prize"] = np.where(X.index == 7, 12_345.67, 0)
    if as_table:
        meta = GroupedClassifier(learner(), groups="who", holdout=0).fit(X, y > 0).estimator_[-1]
    else:
        meta = learner().fit(X, y > 0, groups="who")
    scaling = meta.prior_._learner.network.scaling
    center, scale, limit = scaling.center[1], scaling.scale[1], scaling.limit[1, 1]
    assert limit > 8
    for reach in (limit / 2, limit / 8, 2 * limit**0.5):  # the ways to undo the limit's formula
        assert not is_among(center + scale * reach, X["income"])
    assert 2 * scaling.scale[2] == len(X) * scaling.center[2] == 10_000


def fixed_layers(X, y):
    """The `Columns` and the `Ramps` of a fit, and a map from their inputs to the table's units."""
    meta = quick_regressor(family="gaussian", holdout=0, max_iter=1)
    fitted = meta.fit(X, y, groups=np.arange(len(y)) % 50).prior_._learner
    layers = {type(layer): layer for layer in fitted.network.module(fitted.weights).modules()}
    scaling = fitted.network.scaling
    return layers[Columns], layers[Ramps], lambda z: scaling.center + scaling.scale * np.asarray(z)


def test_nor_is_a_value_among_the_ends_the_logarithms_or_the_bins():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.lognormal(3, 0.7, 500), rng.normal(5, 1, 500)])
    columns, ramps, in_units = fixed_layers(X, np.log(X[:, 0]) + X[:, 1])
    assert columns.logged.tolist() == [0]
    origin, floor, center, scale = columns.logarithms[:, 0].tolist()
    for column in range(2):
        edges = ((torch.tensor([[-0.75], [0.75]]) - ramps.intercepts) / ramps.slopes).flatten()
        edges = edges[np.tile(ramps.columns, 2) == column]
        assert len(edges) == 2 * 5
        saved = np.concatenate(
            [edges, columns.ends[:, columns.limited == column].flatten(), ramps.ends[:, column]]
        )
        if column == 0:
            saved = origin + np.append(np.exp(center + scale * saved), [0, floor, 2 * floor])
        assert not any(is_among(in_units(value)[column], X[:, column]) for value in saved)


def test_nor_is_a_lone_whole_number_at_either_end():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ceil(rng.lognormal(2, 1, 500)) + 10, rng.integers(10, 15, 500)])
    y = np.log(X[:, 0] - 10) + 0.1 * rng.normal(size=500)
    X[7], y[7] = [9, 17], 0
    columns, _, in_units = fixed_layers(X, y)
    [origin], [floor], _, _ = columns.logarithms.numpy()
    assert in_units(origin + 2 * floor)[0] == pytest.approx(11, abs=0.5)
    assert in_units(columns.ends[1, 1])[1] == pytest.approx(14, abs=0.5)


def test_nor_is_the_lowest_or_the_highest_target_even_if_one_task_stays_there():
    X, y = people(40, 25)
    y = np.where(X["who"] == 3, -7.25, y)
    meta = quick_regressor(holdout=0, max_iter=1).fit(X, y, groups="who")
    family = meta.prior_._learner.family
    assert (family.floor, family.ceiling) == (-np.inf, np.inf)


def test_nor_is_the_time_between_two_of_a_tasks_rows():
    table, y = drifting_table("gaussian", n_tasks=21, n_rows=20)
    table[:, 1] += np.random.default_rng(1).uniform(0, 0.9, len(y))
    model = GroupedRegressor(quick_regressor(max_iter=1), groups=0, order_by=1, holdout=0)
    step = model.fit(table, y).estimator_[-1].prior_._learner.drift.step
    gaps = np.diff(table[:, 1].reshape(21, 20))
    assert step == pytest.approx(np.median(gaps), rel=0.05)
    assert not is_among(step, gaps)


def test_a_taskwise_of_format_2_drops_what_a_pipeline_left_on_it():
    step, left = TaskWise(None), ({"_record": "row_memory"},)
    step.__setstate__({"_skmeta_format": 2, "transformer": None, "_skmeta_fitted_on": left})
    assert vars(step) == {"transformer": None}


OLD = [path for path in sorted(DATA.glob("format_[12]/*")) if path.stem != "plain_pipeline"]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_the_fingerprints_in_older_files_are_dropped_on_loading():
    content = pickle.dumps([joblib.load(path) for path in OLD])
    pipe = joblib.load(DATA / "format_2" / "plain_pipeline.joblib")
    assert b"fingerprints" in pickle.dumps(pipe["saved"][0])  # no code of ours loads that one
    model = skmeta.adapt(pipe["saved"], pipe["task"])
    content += pickle.dumps([skmeta.extract_prior(pipe["saved"]), model])
    for name in (b"fingerprints", b"hashes", b"_seen_rows", b"_trained_on", b"_held_out"):
        assert name not in content
    assert "The prior cannot check" in words(model[-1].certificate_)


def test_no_bin_ends_at_the_largest_of_some_whole_numbers():
    ages = np.random.default_rng(0).integers(20, 90, size=(5000, 1)).astype(np.float32)
    ages[0] = 97
    bins = _quantile_bins(ages, columns=np.array([0]), most_bins=12)
    assert (bins.starts + bins.widths).max() == pytest.approx(89, abs=0.5)
