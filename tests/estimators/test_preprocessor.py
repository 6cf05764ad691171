"""`preprocessor=`, and priors that carry their transformers."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from sklearn.base import TransformerMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    StandardScaler,
    TargetEncoder,
    scale,
)
from sklearn.random_projection import GaussianRandomProjection

from skmeta import (
    GroupedClassifier,
    PACBayesClassifier,
    PACBayesRegressor,
    TaskWise,
    adapt,
    adapt_many,
    certify,
    extract_prior,
    split_tasks,
)
from skmeta.datasets import make_linear_tasks
from skmeta.metrics import make_task_scorer
from tests.certificates.test_every_way import coded_table, coin_flips
from tests.compose.test_compose import encoder, survey
from tests.helpers import frames, lines, long_table, quick, quick_regressor
from tests.saving.test_format_2 import private_names_in

TASKS, FRESH = (make_linear_tasks(n, 30, random_state=n) for n in (40, 12))


def last(**params):
    return quick(adapt_layers="last", **params)


def reloaded(saved):
    return pickle.loads(pickle.dumps(saved))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_saved_prior_and_its_models_take_raw_frames_with_text(frame):
    meta, fresh = last(preprocessor=encoder()).fit(survey(80, 0, frame)), survey(30, 1, frame)
    assert meta.holdout_certificate_.beats_baseline
    assert meta.feature_names_in_.tolist() == ["weather", "price"]
    assert not hasattr(meta.preprocessor, "transformers_")
    prior, (X, y) = reloaded(meta.prior_), fresh[0]
    expected = meta.adapt(X, y).predict_proba(X)
    for model in (
        prior.adapt(X[["price", "weather"]], y),
        prior.adapt_many({"a": (X, y)})["a"],
        adapt(prior, X, y),
        adapt_many(prior, fresh)[0],
        reloaded(PACBayesClassifier(prior).fit(X, y)),
    ):
        np.testing.assert_allclose(model.predict_proba(X[["price", "weather"]]), expected, 1e-5)
        assert model.n_features_in_ == 2
        assert model.certify(fresh[1]).value < 1
    assert certify(prior, fresh) == meta.certify(fresh)
    assert meta.score(fresh) > 0.7 < make_task_scorer()(prior, fresh)
    assert prior.adapt([], []).predict(X).tolist() == meta.predict(X).tolist()
    assert private_names_in([meta, prior]) == set()


def test_it_takes_lists_of_texts_and_gives_sparse_rows():
    rng = np.random.default_rng(0)
    tasks = [
        ([f"{w} n{rng.integers(99)}" for w in ["good", "bad"] * 5], [1, 0] * 5) for _ in "abcde"
    ]
    meta = last(preprocessor=CountVectorizer()).fit(tasks[1:])
    assert meta.adapt(tasks[0]).predict(["so bad", "good"]).tolist() == [0, 1]
    assert not hasattr(meta, "n_features_in_")


def test_a_regressor_takes_one_and_a_long_table():
    X, y, groups = long_table(lines(40, 20, 0))
    meta = quick_regressor(preprocessor=PCA()).fit(X, y, groups=groups)
    model = reloaded(meta.prior_).adapt(*(task := lines(1, 40, 1)[0]))
    assert isinstance(model, PACBayesRegressor)
    assert model.score(*task) > 0.8
    assert meta.holdout_certificate_.beats_baseline


def test_it_sees_only_the_training_tasks_so_selecting_on_coin_flips_certifies_nothing_false():
    tasks = coin_flips(40, 20, 0, n_features=2000)
    meta = last(preprocessor=SelectKBest(k=100), holdout=0.5).fit(tasks)
    assert 0.5 < meta.holdout_certificate_.value < 0.7
    assert 0.5 < meta.certified_bound_ < 1
    leaky = make_pipeline(TaskWise(SelectKBest(k=100)), last(holdout=0.5)).fit(tasks)[-1]
    assert leaky.holdout_certificate_.empirical_error < 0.42
    assert leaky.holdout_certificate_.is_vacuous
    assert last(preprocessor=StandardScaler()).fit(TASKS).preprocessor_.n_samples_seen_ == 900


def test_with_no_task_held_out_one_that_learns_voids_the_papers_bounds():
    paper = {"holdout": 0, "standardize": False, "hidden_layer_sizes": (), "prior_rank": 0}
    paper |= {"hyper_prior_std": 1, "hyper_posterior_std": 0.5}
    tasks = make_linear_tasks(300, 20, random_state=0)
    assert "preprocessor" in quick(preprocessor=PCA(), **paper).fit(tasks).certificate_.reason
    for fixed in (FunctionTransformer(np.tanh), FrozenEstimator(PCA().fit(FRESH[0][0]))):
        assert quick(preprocessor=fixed, **paper).fit(tasks).certified_bound_ < 1


@pytest.mark.filterwarnings("ignore:.*where they are clipped")
def test_rows_that_it_makes_alike_are_known_by_their_raw_values():
    X, y, groups = coded_table()
    prior = last(preprocessor=TargetEncoder(cv=KFold(5)), holdout=0).fit(X, y, groups=groups).prior_
    parts = [(X[:30], y[:30]) for X, y in split_tasks(X, y, groups)]
    assert all(model.certificate_.is_vacuous for model in prior.adapt_many(parts[:5]))
    assert PACBayesClassifier(prior).fit(*parts[0]).certificate_.is_vacuous
    with pytest.raises(ValueError, match="tasks were seen"):
        certify(prior, parts, method="holdout")


def test_one_that_mixes_rows_voids_every_certificate():
    meta = last(preprocessor=FunctionTransformer(scale)).fit(TASKS)
    model, tiny = meta.adapt(FRESH[0]), [(X[:3], y[:3]) for X, y in FRESH]
    for certificate in (
        *(meta.certificate_, meta.holdout_certificate_, meta.certify(tiny)),
        *(model.certificate_, model.certify(FRESH[1])),
        PACBayesClassifier(meta.prior_).fit(*FRESH[0]).certificate_,
    ):
        assert "which rows come with it" in certificate.reason


@pytest.mark.usefixtures("few_steps")
def test_its_parameters_can_be_searched_and_its_seed_follows_ours():
    grid = [{"preprocessor__n_components": [1, 5]}, {"preprocessor": ["passthrough"]}]
    search = GridSearchCV(last(preprocessor=GaussianRandomProjection(2)), grid, cv=2).fit(TASKS)
    one, *others = search.cv_results_["mean_test_score"]
    assert one < min(others)
    means = [clone(search.estimator).fit(TASKS).prior_.mean for _ in range(2)]
    np.testing.assert_array_equal(*means)


def test_other_columns_are_named():
    meta = last(preprocessor=FunctionTransformer(np.asarray)).fit(frames(TASKS))
    X, y = frames(FRESH)[0]
    np.testing.assert_array_equal(meta.predict_proba(X.iloc[:, ::-1]), meta.predict_proba(X))
    with pytest.raises(ValueError, match=r"lacks the columns \['x1'\], and has \['other'\]"):
        meta.adapt(X.rename(columns={"x1": "other"}), y)


def test_an_exported_module_says_that_it_takes_preprocessed_rows():
    meta, (X, y) = last(preprocessor=PCA()).fit(TASKS), FRESH[0]
    model = meta.adapt(X, y)
    with pytest.raises(ValueError, match="preprocessed=True"):
        model.to_module()
    logits = model.to_module(preprocessed=True)(torch.tensor(meta.preprocessor_.transform(X)))
    np.testing.assert_allclose(logits.softmax(1).detach(), model.predict_proba(X), atol=1e-4)


def test_in_a_grouped_estimator_it_gets_the_raw_columns():
    tasks = survey(40, 0)
    X = pd.concat([X.assign(who=i) for i, (X, _) in enumerate(tasks)])
    y = np.concatenate([y for _, y in tasks])
    model = GroupedClassifier(last(preprocessor=encoder()), groups="who").fit(X, y)
    assert model.score(X, y) > 0.75
    assert model.certified_bound_ < 0.6


@pytest.fixture(scope="module")
def pipe():
    shifted = TaskWise(FunctionTransformer(np.negative))
    return make_pipeline(shifted, TaskWise(StandardScaler()), last()).fit(TASKS)


def test_an_extracted_prior_answers_as_its_pipeline_and_outlives_a_new_fit(pipe):
    pipe, (X, y) = reloaded(pipe), FRESH[0]
    prior, expected = (
        extract_prior(pipe),
        (adapt(pipe, X, y).predict_proba(X), certify(pipe, FRESH)),
    )
    pipe.fit([(5 - X, y) for X, y in TASKS])
    np.testing.assert_array_equal(reloaded(prior).adapt(X, y).predict_proba(X), expected[0])
    assert certify(prior, FRESH) == expected[1]
    with pytest.raises(ValueError, match="30 of the 40 tasks"):  # the scaler cancels
        certify(prior, TASKS)


@pytest.mark.usefixtures("few_steps")
def test_a_prior_from_a_search_knows_what_the_search_has_seen():
    inner = make_pipeline(TaskWise(StandardScaler()), last(preprocessor=PCA(3)))
    search = GridSearchCV(inner, {"pacbayesmetaclassifier__max_iter": [1, 30]}, cv=2).fit(TASKS)
    prior = reloaded(extract_prior(search))
    assert certify(prior, FRESH) == certify(search, FRESH)
    assert all(model.certificate_.is_vacuous for model in prior.adapt_many(TASKS))


def test_what_was_fitted_behind_transformers_refuses_raw_rows(pipe):
    prior, (X, y) = reloaded(pipe[-1].prior_), FRESH[0]
    scratch = make_pipeline(StandardScaler(), PACBayesClassifier(max_iter=5)).fit(X, y)
    table = np.c_[X, np.arange(30) % 3]
    for call in (
        *(lambda: pipe[-1].adapt(X, y), lambda: pipe[-1].adapt_many(FRESH)),
        *(lambda: pipe[-1].certify(FRESH), lambda: certify(pipe[-1:], FRESH)),
        *(lambda: prior.adapt(X, y), lambda: adapt(prior, X, y), lambda: certify(prior, FRESH)),
        *(lambda: PACBayesClassifier(prior).fit(X, y), lambda: extract_prior(pipe[-1])),
        *(lambda: adapt(pipe, X, y)[-1].certify(FRESH[1]), lambda: certify(scratch[-1], FRESH[1])),
        lambda: make_task_scorer()(pipe[-1], FRESH),
        lambda: GroupedClassifier(FrozenEstimator(pipe[-1]), groups=5).fit(table, y),
    ):
        with pytest.raises(ValueError, match=r"skmeta.adapt\(pipeline.*extract_prior"):
            call()


def test_behind_the_same_transformers_frozen_it_works(pipe):
    frozen, (X, y) = [FrozenEstimator(step) for step in pipe[:-1]], FRESH[0]
    expected = adapt(pipe, X, y).predict_proba(X)
    for model in (
        make_pipeline(*frozen, PACBayesClassifier(reloaded(pipe[-1].prior_))).fit(X, y),
        adapt(make_pipeline(*frozen, FrozenEstimator(pipe[-1])), X, y),
    ):
        np.testing.assert_array_equal(model.predict_proba(X), expected)
        assert not model[-1].certificate_.is_vacuous


@pytest.mark.usefixtures("few_steps")
def test_a_search_inside_a_pipeline_scores_its_candidates():
    search = GridSearchCV(last(), {}, scoring=make_task_scorer(), cv=2, error_score="raise")
    assert make_pipeline(TaskWise(StandardScaler()), search).fit(TASKS).score(FRESH) > 0.7


def test_a_new_fit_outside_the_pipeline_lifts_the_refusal(pipe):
    assert reloaded(pipe)[-1].fit(TASKS).adapt(FRESH[0]).score(*FRESH[0]) > 0.7


def in_front(transformer, place):
    """A short fit behind `transformer`, as the preprocessor or as a step of a pipeline."""
    if place == "preprocessor":
        return last(preprocessor=transformer, max_iter=2)
    return make_pipeline(TaskWise(transformer), last(max_iter=2))


@pytest.mark.parametrize("place", ["preprocessor", "pipeline"])
def test_pyarrow_tasks_get_the_answers_of_pandas_tasks(place):
    arrow_tasks = []
    for index, (X, y) in enumerate(TASKS[:8]):
        # Tasks differ in the order of their columns, in their types, and in their levels.
        plan = pa.array(["basic", f"plan {index % 3}"] * 15)
        columns = {
            "x0": X[:, 0].astype(int) if index % 2 else X[:, 0],
            "x1": X[:, 1],
            "plan": plan.dictionary_encode(),
            "old_plan": plan.dictionary_encode() if index % 3 else plan,
        }
        names = list(columns)[::-1] if index == 5 else list(columns)
        arrow_tasks.append((pa.table(columns).select(names), pa.array(y)))
    pandas_tasks = [(X.to_pandas(), y.to_numpy()) for X, y in arrow_tasks]
    one_hot = OneHotEncoder(handle_unknown="ignore")
    encode = make_column_transformer((one_hot, ["plan", "old_plan"]), remainder=StandardScaler())

    answers = []
    for tasks in (arrow_tasks, pandas_tasks):
        fitted = in_front(encode, place).fit(tasks[:6])
        answers.append(adapt(fitted, tasks[6]).predict_proba(tasks[7][0]))
    np.testing.assert_allclose(*answers, atol=1e-6)


def test_a_missing_value_in_a_pyarrow_table_is_named_by_its_column():
    X = pa.table({"age": [1.0, 2.0], "income": [3.0, None]})
    with pytest.raises(ValueError, match="in column 'income', row 1"):
        last().fit([(X, [0, 1])] * 2)


class Centre:
    """A transformer with nothing of scikit-learn's."""

    def fit(self, X, y=None):
        self.mean_ = X.mean(axis=0)
        return self

    def transform(self, X):
        return X - self.mean_


class CentreWithMixin(TransformerMixin, Centre):
    pass


class CentreWithParameters(CentreWithMixin):
    def get_params(self, deep=True):
        return {}


@pytest.mark.parametrize("place", ["preprocessor", "pipeline"])
def test_a_transformer_need_not_be_a_base_estimator(place):
    def answers(fitted):
        return adapt(reloaded(fitted), FRESH[0]).predict_proba(FRESH[1][0])

    expected = answers(in_front(StandardScaler(with_std=False), place).fit(TASKS))
    for transformer in (Centre(), CentreWithMixin(), CentreWithParameters()):
        fitted = in_front(transformer, place).fit(TASKS)
        np.testing.assert_allclose(answers(fitted), expected, atol=1e-5)
        assert not hasattr(transformer, "mean_")
        if place == "pipeline":  # it counts as learning, and it has seen the held-out tasks
            assert "taskwise" in fitted[-1].holdout_certificate_.reason
