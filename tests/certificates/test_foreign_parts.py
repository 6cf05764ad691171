"""Rows that only scikit-learn's own transformers and wrappers were fitted on."""

import pickle
from functools import cache

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder

from skmeta import GroupedClassifier, PACBayesClassifier, TaskWise, adapt, certify, split_tasks
from skmeta._foreign import fitted_on
from skmeta.datasets import make_linear_tasks
from skmeta.metrics import make_bound_scorer
from tests.helpers import long_table, quick, words
from tests.saving.test_format_2 import private_names_in

pytestmark = pytest.mark.filterwarnings("ignore:.*left out")


def table(seed):
    """Odd codes favour the label 1. Each is so rare that its encoding gives its labels away."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(1500, size=2400)
    X = pd.DataFrame({"code": codes.astype(str), "x": rng.normal(size=2400)})
    return X.assign(who=np.arange(2400) % 30), 1 * (rng.random(2400) < 0.25 + codes % 2 / 2)


(X, y), (FRESH, FRESH_Y) = table(0), table(1)
[(ROWS, LABELS)] = make_linear_tasks(1, 300, noise=0.1, random_state=9)


def encoder(kept=("x",)):
    return make_column_transformer(
        (TargetEncoder(cv=KFold(5)), ["code"]), ("passthrough", list(kept))
    )


@cache
def pipeline():
    pipe = make_pipeline(encoder(), quick(max_iter=100, holdout=0))
    return pipe.fit(X, y, pacbayesmetaclassifier__groups=X["who"])


@pytest.mark.parametrize("kind", ["one task", "grouped"])
def test_a_plain_encoders_own_rows_are_no_test_rows(kind):
    if kind == "grouped":
        model = GroupedClassifier(quick(adapt_layers="last"), groups=2)
        pipe = make_pipeline(encoder(["x", "who"]), model).fit(X, y)
    else:
        pipe = make_pipeline(encoder(), PACBayesClassifier(random_state=0)).fit(X, y)
    assert pipe.score(X, y) > pipe.score(FRESH, FRESH_Y) + 0.08
    assert certify(pipe, X[:500], y[:500]).is_vacuous
    assert certify(pipe, FRESH, FRESH_Y).sizes[0] > 2300


def test_they_are_known_in_another_column_order_and_without_a_dropped_column():
    known = X[["x", "code"]][:900], y[:900]
    model = adapt(pipeline(), known)
    assert model[-1].certificate_.is_vacuous
    assert "was fitted on these rows" in clone(model).fit(*known)[-1].certificate_.reason
    assert certify(adapt(pipeline(), FRESH[:50], FRESH_Y[:50]), known).is_vacuous
    with pytest.raises(ValueError, match="30 of the 30 tasks"):
        make_bound_scorer()(pipeline(), split_tasks(*known, X["who"][:900]))


@pytest.mark.parametrize("wrap", [lambda step: step, TaskWise])
def test_tasks_too_short_to_recognise_one_by_one_are_known_together(wrap):
    pipe, short = make_pipeline(wrap(TargetEncoder(cv=KFold(5))), quick()), np.arange(2400) // 6
    pipe.fit(X[["code"]], y, pacbayesmetaclassifier__groups=X["who"])
    assert certify(pipe, split_tasks(FRESH[["code"]], FRESH_Y, short)).n_tasks > 390
    with pytest.raises(ValueError, match="tasks were seen"):
        certify(pipe, split_tasks(X[["code"]], y, short))
    is_old = np.arange(2400) % 2 == 0
    mixed = X[["code"]].where(is_old[:, None], FRESH), np.where(is_old, y, FRESH_Y)
    with pytest.raises(ValueError, match="tasks were seen"):
        certify(pipe, split_tasks(*mixed, short))


def test_new_rows_and_tasks_still_certify(tasks, fresh):
    assert certify(pipeline(), split_tasks(FRESH, FRESH_Y, "who"), method="holdout").n_tasks >= 29
    rows, labels, groups = long_table(tasks)
    pipe = make_pipeline(StandardScaler(), quick())
    pipe.fit(rows, labels, pacbayesmetaclassifier__groups=groups)
    grown = long_table([tasks[0], (fresh[0][0][:20], fresh[0][1][:20])])[:2]
    assert adapt(pipe, grown)[-1].certificate_.sizes == (20,)


def test_the_record_is_saved_as_plain_data_and_is_not_cloned():
    assert private_names_in(pipeline()) == set()
    assert fitted_on(pickle.loads(pickle.dumps(pipeline()))[0])
    assert not fitted_on(clone(pipeline())[0])


def test_a_pipeline_may_take_what_is_no_table():
    texts = (f"{word} n{i}" for i, word in enumerate(["good", "bad"] * 10))
    pipe = make_pipeline(CountVectorizer(), PACBayesClassifier(random_state=0))
    assert pipe.fit(texts, [1, 0] * 10).predict(["bad", "good"]).tolist() == [0, 1]


@pytest.mark.parametrize("wrap", [lambda step: step, TaskWise])
@pytest.mark.filterwarnings("ignore:.*where they are clipped")
def test_a_grouped_estimator_asks_the_transformers_of_a_frozen_pipeline(wrap):
    def small_tasks(X, first_id):
        return X[["code"]].assign(who=first_id + np.arange(len(X)) // 8)

    pipe = make_pipeline(wrap(TargetEncoder(cv=KFold(5))), quick(adapt_layers="last", holdout=0))
    pipe.fit(X[["code"]], y, pacbayesmetaclassifier__groups=np.arange(2400) // 8)
    model = GroupedClassifier(FrozenEstimator(pipe), groups="who", holdout=0.9, random_state=0)
    fresh = model.fit(small_tasks(FRESH, 0), FRESH_Y).certificate_
    assert fresh.n_tasks > 260
    assert model.certify(small_tasks(X, 1000), y).is_vacuous
    with pytest.raises(ValueError, match="tasks were seen"):
        model.certify(small_tasks(X, 1000), y, method="holdout")
    assert model.fit(small_tasks(X, 0), y).certified_bound_ > fresh.empirical_error
    assert model.set_params(holdout=0).fit(small_tasks(FRESH, 0), FRESH_Y).certificate_.is_vacuous


@pytest.fixture(scope="module")
def frozen(meta):
    return FrozenEstimator(meta.adapt(ROWS[:100], LABELS[:100]))


def test_a_loaded_wrapper_knows_the_rows_that_it_was_tuned_on(frozen):
    wrapper = CalibratedClassifierCV(frozen).fit(ROWS[100:200], LABELS[100:200])
    loaded = pickle.loads(pickle.dumps(wrapper))
    assert certify(loaded, ROWS[200:], LABELS[200:]).sizes == (100,)
    with pytest.raises(ValueError, match="100 of the 100 rows"):
        certify(loaded, ROWS[100:200], LABELS[100:200])


@pytest.mark.parametrize(
    ("wrap", "name"),
    [
        (lambda m: CalibratedClassifierCV(m, n_jobs=2), "CalibratedClassifierCV with n_jobs"),
        (lambda m: make_pipeline(StandardScaler(), m), "step 'standardscaler'"),
        (lambda m: GridSearchCV(FixedThresholdClassifier(m), {"threshold": [0.3]}), "GridSearchCV"),
    ],
)
def test_a_fit_around_a_frozen_model_that_leaves_no_record_is_refused(frozen, wrap, name):
    with joblib.parallel_config(backend="threading"):
        wrapper = wrap(frozen).fit(ROWS[100:200], LABELS[100:200])
    with pytest.raises(ValueError, match=f"{name} was fitted on these rows"):
        certify(wrapper, ROWS[100:200], LABELS[100:200])


def test_around_a_frozen_meta_learner_it_is_named_as_an_assumption(meta, tasks, fresh):
    pipe = make_pipeline(StandardScaler(), FrozenEstimator(meta)).fit(*long_table(tasks)[:2])
    assert "assumes that the pipeline's step 'standardscaler'" in words(certify(pipe, fresh))
