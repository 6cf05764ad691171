"""Meta-learners inside scikit-learn's pipelines, searches and cross-validation."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from joblib import parallel_config
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    HalvingGridSearchCV,
    RandomizedSearchCV,
    cross_val_score,
    cross_validate,
)
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, OneHotEncoder, StandardScaler

from skmeta import GroupedClassifier, PACBayesClassifier, TaskWise, adapt, certify, split_tasks
from skmeta.bounds import FastRateBound, KLComparator, MLAPBound, TwoStepBound
from skmeta.datasets import make_linear_tasks
from skmeta.metrics import make_bound_scorer, make_task_scorer
from tests.helpers import HalfSquared, frames, long_table, quick

LAM_TASK = "pacbayesmetaclassifier__bound__lam_task"


def survey(n_people, seed, frame=pd.DataFrame):
    """Text categories and empty cells."""
    X, y, who = long_table(make_linear_tasks(n_people, 20, spread=0.2, random_state=seed))
    columns = {
        "customer": who,
        "weather": np.where(X[:, 0] > 0, "sun", "rain"),
        "price": np.where(np.arange(len(y)) % 7, X[:, 1:].sum(1), np.nan),
        "accepted": np.where(y, "yes", "no"),
    }
    return split_tasks(frame(columns), y="accepted", groups="customer")


def encoder():
    return make_column_transformer((OneHotEncoder(), ["weather"]), (SimpleImputer(), ["price"]))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.usefixtures("few_steps")
def test_a_searched_pipeline_adapts_and_certifies(frame):
    tasks, fresh = survey(8, 0, frame), survey(40, 1, frame)
    pipe = make_pipeline(TaskWise(encoder()), quick(FastRateBound()))
    scorer = make_task_scorer("roc_auc", n_support=5)
    search = GridSearchCV(pipe, {LAM_TASK: [0.6, 4]}, scoring=scorer, cv=2).fit(tasks)
    assert search.best_score_ > 0.8
    model = adapt(search, *fresh[0])
    assert isinstance(model[-1], PACBayesClassifier)
    assert np.mean([model.score(*task) for task in fresh[1:]]) > 0.7
    assert cross_val_score(model, *fresh[0], cv=2).mean() > 0.6
    assert certify(search, fresh, method="holdout", n_support=10).value < 0.4


def test_the_adapted_pipeline_keeps_its_transformers_frozen(tasks, fresh):
    pipe = make_pipeline(TaskWise(StandardScaler()), "passthrough", quick()).fit(tasks)
    model, X = adapt(pipe, fresh[0]), fresh[1][0]
    by_hand = quick().fit(TaskWise(StandardScaler()).fit_transform(tasks))
    expected = by_hand.adapt(pipe[0].transform(fresh)[0]).predict_proba(pipe[0].transform(X))
    pipe.fit([(3 * rows + 1, y) for rows, y in tasks])
    np.testing.assert_array_equal(model.predict_proba(X), expected)
    np.testing.assert_array_equal(clone(model).fit(*fresh[0]).predict_proba(X), expected)


def test_a_sparse_one_hot_pipeline_on_a_long_table(tasks):
    X, y, groups = long_table(tasks)
    X = np.round(X).astype(int).astype(str)
    pipe = make_pipeline(OneHotEncoder(), quick()).fit(X, y, pacbayesmetaclassifier__groups=groups)
    assert pipe[-1].n_tasks_ == 8
    assert adapt(pipe, X[:30], y[:30]).score(X[:30], y[:30]) > 0.75


def test_nested_pipelines_and_searches_are_seen_through(tasks, fresh):
    search = GridSearchCV(make_pipeline(TaskWise(Normalizer()), quick()), {}, cv=2)
    pipe = make_pipeline(TaskWise(FunctionTransformer(np.negative)), search).fit(tasks)
    assert len(adapt(pipe, fresh[0])) == 3
    assert adapt(pipe, fresh[0]).score(*fresh[0]) > 0.7
    with pytest.raises(ValueError, match="refit"):
        adapt(GridSearchCV(quick(), {}, cv=2, refit=False).fit(tasks), fresh[0])
    with pytest.raises(TypeError, match="StandardScaler"):
        adapt(make_pipeline(StandardScaler()), fresh[0])


def test_a_transformer_that_saw_the_held_out_tasks_voids_their_certificates(tasks, fresh):
    pipe = make_pipeline(TaskWise(StandardScaler()), TaskWise(Normalizer()), quick(holdout=6))
    meta = pipe.fit(tasks)[-1]
    assert meta.certified_bound_ == meta.holdout_certificate_.value == 1
    assert "certify(pipeline, fresh_tasks)" in meta.certificate_.reason
    with pytest.raises(ValueError, match="8 of the 8 tasks"):
        certify(pipe, tasks)
    for harmless in (Normalizer(), FrozenEstimator(StandardScaler().fit(fresh[0][0]))):
        pipe = make_pipeline(TaskWise(harmless), quick(holdout=6)).fit(tasks)
        assert pipe[-1].holdout_certificate_.value < 1


def test_a_step_with_an_empty_name_voids_certificates_too(tasks):
    pipe = Pipeline([("", TaskWise(PCA(2))), ("meta", quick(holdout=6))]).fit(tasks)
    assert "step '' was fitted on the same data" in str(pipe[-1].holdout_certificate_.reason)


def test_taskwise_names_a_task_with_other_columns(tasks):
    named = frames(tasks)
    named[3] = named[3][0].drop(columns="x1"), named[3][1]
    with pytest.raises(ValueError, match=r"task 3.*columns"):
        TaskWise(SimpleImputer()).fit(named)


@pytest.mark.parametrize("library", [pd, pl])
def test_taskwise_pools_integer_columns_with_float_ones_and_series_of_text(library):
    tasks = [(library.DataFrame({"x": x}), [0, 1]) for x in ([1, 2], [2.5, 4.5])]
    assert TaskWise(StandardScaler()).fit(tasks).transformer_.mean_ == [2.5]
    texts = [(library.Series(words), [0, 1]) for words in (["red", "blue"], ["red", "tan"])]
    assert TaskWise(CountVectorizer()).fit(texts).get_feature_names_out().size == 3


def test_taskwise_can_keep_column_names():
    pipe = make_pipeline(TaskWise(StandardScaler()), quick()).set_output(transform="pandas")
    assert pipe.fit(frames(make_linear_tasks(3, random_state=0)))[-1].feature_names_in_[0] == "x0"


@pytest.mark.parametrize("wrap", [lambda scaler: scaler, FrozenEstimator], ids=["plain", "frozen"])
def test_set_output_reaches_clones_and_leaves_the_users_transformer_alone(wrap):
    X = np.eye(3)
    scaler = StandardScaler().fit(X)
    before_fit = clone(TaskWise(wrap(scaler)).set_output(transform="pandas")).fit(X)
    after_fit = TaskWise(wrap(scaler)).fit(X).set_output(transform="pandas")
    for step in (before_fit, after_fit):
        assert isinstance(step.transform(X), pd.DataFrame)
    assert isinstance(scaler.transform(X), np.ndarray)


def test_set_output_names_a_transformer_that_lacks_it():
    step = TaskWise(CountVectorizer()).set_output(transform=None)
    with pytest.raises(ValueError, match="CountVectorizer has no set_output"):
        step.set_output(transform="pandas")


@pytest.mark.parametrize("method", ["fit", "fit_transform"])
def test_a_failed_fit_leaves_taskwise_as_it_was(method):
    step = TaskWise(StandardScaler())
    with pytest.raises(ValueError, match="could not convert"):
        getattr(step, method)([["text"]])
    with pytest.raises(NotFittedError, match="TaskWise"):
        step.transform([[1.0]])
    step.fit([[1.0], [3.0]])
    with pytest.raises(ValueError, match="could not convert"):
        getattr(step, method)([["text"]])
    assert step.transform([[3.0]]) == 1


@pytest.mark.parametrize("dtype", [float, int], ids=["one schema", "two schemas"])
def test_a_transformers_error_names_the_id_and_the_row_in_the_long_table(dtype):
    def refuse_fours(X):
        if (X == 4).any():
            raise ValueError(f"It fails in row {np.argmax(X == 4)}.")
        return X

    X = np.arange(6)[:, None]
    first, _ = split_tasks(X * 1.0, np.zeros(6), groups=list("aaabbb"))
    _, second = split_tasks(X.astype(dtype), np.zeros(6), groups=list("aaabbb"))
    with pytest.raises(ValueError, match="In task 'b': It fails in row 4 of the table"):
        TaskWise(FunctionTransformer(refuse_fours)).fit_transform([first, second])


SIX_GROUPS = long_table(make_linear_tasks(6, 20, random_state=0))


@pytest.mark.parametrize(("n_jobs", "refit"), [(None, True), (2, True), (2, False)])
def test_a_search_with_groups_but_no_routing_is_refused(n_jobs, refit):
    """With no winner to fit afterwards, only the workers can notice."""
    X, y, groups = SIX_GROUPS
    search = GridSearchCV(quick(), {}, cv=GroupKFold(2), n_jobs=n_jobs, refit=refit)
    with (
        parallel_config(backend="threading"),
        pytest.raises(ValueError, match="enable_metadata_routing"),
    ):
        search.fit(X, y, groups=groups)


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_a_cross_validation_with_groups_but_no_routing_is_refused(n_jobs):
    X, y, groups = SIX_GROUPS
    with (
        parallel_config(backend="threading"),
        pytest.raises(ValueError, match=r"fit would take the whole table.*enable_metadata_routing"),
    ):
        cross_val_score(quick(), X, y, groups=groups, cv=GroupKFold(2), n_jobs=n_jobs)


def test_groups_that_reach_fit_but_not_the_scorer_are_refused():
    X, y, groups = SIX_GROUPS
    search = GridSearchCV(make_pipeline(Normalizer(), quick()), {}, cv=2)
    with pytest.raises(ValueError, match=r"scorer would take the whole table"):
        search.fit(X, y, pacbayesmetaclassifier__groups=groups)


@pytest.mark.parametrize(
    "scoring",
    [None, make_task_scorer(), {"a": make_task_scorer("neg_log_loss"), "b": make_bound_scorer()}],
    ids=["default", "one", "several"],
)
@pytest.mark.parametrize("in_pipeline", [False, True])
def test_groups_with_routing_reach_fit_and_score(scoring, in_pipeline):
    X, y, groups = SIX_GROUPS
    estimator = make_pipeline(StandardScaler(), quick()) if in_pipeline else quick()
    refit = "a" if isinstance(scoring, dict) else True
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(estimator, {}, scoring=scoring, refit=refit, cv=GroupKFold(2))
        best = search.fit(X, y, groups=groups).best_estimator_
    assert (best[-1] if in_pipeline else best).n_tasks_ == 6
    assert np.isfinite(search.best_score_)


@pytest.mark.usefixtures("few_steps")
def test_searches_over_names_strategies_and_nested_comparators(tasks):
    grid = [
        {"bound": [None, "classic", MLAPBound()]},
        {"bound__pooled": [False]},
        {"bound": ["fast_rate"], "bound__lam_env": [2]},
        {"bound": [TwoStepBound(KLComparator(), HalfSquared())], "bound__task__s": [0.2, 0.9]},
    ]
    scoring = {"loss": make_task_scorer("neg_log_loss"), "bound": make_bound_scorer(bound="kl")}
    search = GridSearchCV(quick(), grid, scoring=scoring, refit="loss", cv=2).fit(tasks)
    assert len(set(search.cv_results_["mean_test_loss"])) == 7
    assert np.isfinite(search.cv_results_["mean_test_bound"]).all()


def test_a_randomized_search_inside_cross_validation(tasks):
    search = RandomizedSearchCV(
        quick("fast_rate"), {"bound__lam_task": [0.6, 1, 4]}, n_iter=2, cv=2, random_state=0
    )
    result = cross_validate(search, tasks, cv=2, scoring=make_task_scorer())
    assert result["test_score"].min() > 0.6


@pytest.mark.parametrize("scoring", ["accuracy", {"a": make_task_scorer(), "b": "roc_auc"}])
@pytest.mark.parametrize("in_pipeline", [False, True])
def test_a_scorer_of_plain_rows_is_refused(tasks, scoring, in_pipeline):
    estimator = make_pipeline(TaskWise(Normalizer()), quick()) if in_pipeline else quick()
    search = GridSearchCV(estimator, {}, scoring=scoring, refit=False, cv=GroupKFold(2))
    X, y, groups = SIX_GROUPS
    for fit in (
        lambda: search.fit(tasks, groups=np.arange(8)),
        lambda: cross_validate(estimator, tasks, scoring=scoring, cv=2),
    ):
        with pytest.raises(ValueError, match="make_task_scorer"):
            fit()
    with config_context(enable_metadata_routing=True), pytest.raises(ValueError, match="make_task"):
        search.fit(X, y, groups=groups)


def test_a_grouped_estimator_takes_a_scorer_of_plain_rows():
    X, y, groups = SIX_GROUPS
    model = GroupedClassifier(quick(adapt_layers="last"), groups=5)
    search = GridSearchCV(model, {}, scoring="accuracy", cv=GroupKFold(2))
    assert search.fit(np.c_[X, groups], y, groups=groups).best_score_ > 0.6


@pytest.mark.filterwarnings("ignore:One or more of the test scores")
def test_a_search_that_scored_nothing_has_no_winner(tasks):
    with pytest.raises(ValueError, match="could score no candidate"):
        GridSearchCV(quick(), {}, scoring=lambda *_: np.nan, cv=2).fit(tasks)


def test_any_search_with_a_best_estimator_will_do(meta, tasks, fresh):
    search = SimpleNamespace(best_estimator_=meta)
    assert certify(search, fresh) == meta.certify(fresh)
    assert adapt(search, fresh[0]).certificate_ == meta.adapt(fresh[0]).certificate_
    halving = HalvingGridSearchCV(quick(), {"max_iter": [1, 2]}, cv=2, min_resources=8).fit(tasks)
    assert certify(halving, fresh).n_tasks == 12
