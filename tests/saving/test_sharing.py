"""What is meant to be shared holds no one's record."""

import pickle
from itertools import product

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import StandardScaler

import skmeta
from skmeta import GroupedClassifier, TaskWise
from skmeta._certificates.seen.rows import Hashed, Offered, hash_cells
from skmeta._data.rows import Rows
from tests.helpers import DATA, long_table, quick, survey, words


def learner(**params):
    return quick(**{"adapt_layers": "last", "holdout": 0} | params)


def found(hashes, content):
    return sum(value.tobytes() in content for value in np.ravel(hashes))


def record_of(prior):
    return pickle.loads(pickle.dumps(prior))._training_rows


def test_no_answer_of_a_survey_is_in_the_saved_bytes():
    people = survey(30, 8, 1)
    meta, (X, y, _) = learner().fit(people), long_table(people)
    rows = Hashed(X, y, np.full(30, 8))
    assert found(rows.digests, meta.prior_._training_rows.digests.tobytes()) == 30
    other = meta.adapt(X[:4] + 0.5, y[:4])
    for shared in (meta, meta.prior_, other, TaskWise(StandardScaler()).fit(people)):
        content = pickle.dumps(shared)
        assert not any(
            found(each, content) for each in (rows.digests, rows.examples, rows.features)
        )


def test_trying_every_answer_sheet_shows_nothing_once_the_prior_is_saved():
    people = survey(30, 8, 1)
    prior, sheets = learner().fit(people).prior_, list(product([0, 1], repeat=8))
    offered = Offered(Rows.of([(people[0][0], sheet) for sheet in sheets]), sheets)
    caught = prior._training_rows.suspects_alone(offered)
    assert {sheets[i] for i in np.flatnonzero(caught)} == {tuple(y) for _, y in people}
    assert not record_of(prior).suspects_alone(offered).any()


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
    hits = meta.prior_._training_rows._look_up(Offered(Rows.of([(X, np.zeros(5000))]), [0]))[1]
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
