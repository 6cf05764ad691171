"""Transformers, wrappers and searches around a fit: what is seen of them, and what is assumed."""

import pickle
from functools import cache, partial

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from sklearn.tree import DecisionTreeClassifier

from skmeta import (
    GroupedClassifier,
    PACBayesClassifier,
    PACBayesRegressor,
    TaskWise,
    adapt,
    certify,
    split_tasks,
)
from skmeta.datasets import make_linear_tasks
from skmeta.metrics import make_bound_scorer
from tests.helpers import long_table, quick, words

SMALL = {"hidden_layer_sizes": (2,), "max_iter": 5, "random_state": 0}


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
    with pytest.raises(ValueError, match="500 of the 500 rows were seen"):
        certify(pipe, X[:500], y[:500])
    assert certify(pipe, FRESH, FRESH_Y).notes == ()


def test_they_are_known_in_another_column_order_and_without_a_dropped_column():
    known = X[["x", "code"]][:900], y[:900]
    model = adapt(pipeline(), known)
    assert model[-1].certificate_.is_vacuous
    assert "trained on this task" in model.fit(*known)[-1].certificate_.reason
    with pytest.raises(ValueError, match="900 of the 900 rows"):
        certify(adapt(pipeline(), FRESH[:50], FRESH_Y[:50]), known)
    with pytest.raises(ValueError, match="30 of the 30 tasks"):
        make_bound_scorer()(pipeline(), split_tasks(*known, X["who"][:900]))


def test_nothing_is_written_on_a_transformer_or_a_wrapper(tasks, frozen):
    rows, labels, groups = long_table(tasks)
    pipe = make_pipeline(StandardScaler(), quick())
    pipe.fit(rows, labels, pacbayesmetaclassifier__groups=groups)
    assert vars(pipe[0]).keys() == vars(StandardScaler().fit(rows)).keys()
    assert not any("skmeta" in name for name in vars(CalibratedClassifierCV(frozen).fit(*tasks[0])))


@pytest.mark.parametrize("wrap", [lambda step: step, lambda step: make_pipeline(step)])
@pytest.mark.usefixtures("few_steps")
def test_a_taskwise_that_learns_from_labels_by_hand_warns_and_leaves_no_trace(tasks, wrap):
    with pytest.warns(UserWarning, match="Certificates on its output do not hold for the rows"):
        chosen = TaskWise(wrap(SelectKBest(k=2))).fit_transform(tasks)
    c = quick(holdout=4).fit(chosen).holdout_certificate_
    assert "were not used" in words(c).partition("TaskWise by hand")[0]
    assert c == quick(holdout=4).fit(pickle.loads(pickle.dumps(chosen))).holdout_certificate_
    TaskWise(StandardScaler()).fit(tasks)
    make_pipeline(TaskWise(SelectKBest(k=2)), quick()).fit(tasks)
    quick(preprocessor=TaskWise(SelectKBest(k=2))).fit(tasks)


def test_a_fit_in_a_worker_says_what_it_could_not_see():
    def fit(n_jobs):
        model = OneVsRestClassifier(PACBayesClassifier(**SMALL), n_jobs=n_jobs)
        with joblib.parallel_config(backend="threading"):
            pipe = make_pipeline(SelectKBest(k=2), model).fit(ROWS, LABELS)
        return pipe[-1].estimators_[0].certificate_

    assert "'selectkbest' was fitted on the same data" in fit(None).reason
    assert "fitted in a parallel worker, where skmeta could not see" in words(fit(2))


COINS = np.random.default_rng(0).integers(2, size=len(ROWS))


def test_the_last_step_of_a_stack_certifies_nothing_but_its_first_steps_do():
    """The tree knows the coin flips by heart, and hands them on as a column."""
    tree = DecisionTreeClassifier().fit(ROWS, COINS)
    stack = StackingClassifier([("tree", tree)], PACBayesClassifier(**SMALL), cv="prefit")
    reason = stack.fit(ROWS, COINS).final_estimator_.certificate_.reason
    assert "inside a StackingClassifier, which may have built" in reason

    model = PACBayesClassifier(**SMALL)
    last = GridSearchCV(make_pipeline(model), {}, cv=2)
    stack = StackingClassifier([("first", model)], last, cv=2).fit(ROWS, LABELS)
    assert stack.estimators_[0].certificate_ == model.fit(ROWS, LABELS).certificate_
    assert stack.final_estimator_.best_estimator_[-1].certificate_.reason == reason


def test_so_it_is_for_a_grouped_model_and_for_a_subclass_of_the_stack():
    class Stack(StackingClassifier):
        pass

    rows = X[["x", "who"]].to_numpy()
    last = grouped().set_params(groups=-1)
    stack = Stack([("tree", DecisionTreeClassifier().fit(rows, y))], last, cv="prefit")
    model = stack.set_params(passthrough=True).fit(rows, y).final_estimator_
    for c in (model.certificate_, model.certify_coverage(0.5), model.refit().certificate_):
        assert "inside a Stack, which" in c.reason


@pytest.mark.parametrize(
    ("wrap", "targets"),
    [(ClassifierChain, np.c_[COINS, COINS]), (partial(BaggingClassifier, n_estimators=1), COINS)],
    ids=["chain", "bagging"],
)
def test_any_other_wrapper_of_scikit_learn_is_not_trusted(wrap, targets):
    wrapper = wrap(PACBayesClassifier(**SMALL)).fit(ROWS, targets)
    assert f"inside a {type(wrapper).__name__}" in wrapper.estimators_[-1].certificate_.reason


class Own(ClassifierMixin, BaseEstimator):
    def __init__(self, model):
        self.model = model

    def fit(self, rows, labels):
        self.estimators_ = [self.model.fit(rows, labels)]
        return self


@pytest.mark.parametrize(
    ("wrap", "targets"),
    [
        (Own, LABELS),
        (OneVsRestClassifier, LABELS),
        (lambda model: VotingClassifier([("only", model)]), LABELS),
        (MultiOutputClassifier, np.c_[LABELS, COINS]),
    ],
    ids=["own", "one against the rest", "voting", "several targets"],
)
def test_a_wrapper_that_passes_rows_on_changes_nothing(wrap, targets):
    alone = PACBayesClassifier(**SMALL).fit(ROWS, LABELS).certificate_
    assert alone.reason is None
    wrapper = wrap(PACBayesClassifier(**SMALL)).fit(ROWS, targets)
    assert wrapper.estimators_[0].certificate_ == alone


def test_a_search_is_paid_for_at_any_depth():
    wrapped = FixedThresholdClassifier(PACBayesClassifier(**SMALL))
    search = GridSearchCV(wrapped, {"estimator__max_iter": [1, 2, 3]}, cv=2).fit(ROWS, LABELS)
    assert search.best_estimator_.estimator_.certificate_.n_candidates == 3
    wrapped = TransformedTargetRegressor(PACBayesRegressor(**SMALL))
    search = GridSearchCV(wrapped, {"regressor__max_iter": [1, 2]}, cv=2).fit(ROWS, ROWS[:, 0])
    assert search.best_estimator_.regressor_.certificate_.n_candidates == 2
    wrapped.set_params(transformer=StandardScaler()).fit(ROWS, ROWS[:, 0])
    assert "the target's transformer" in wrapped.regressor_.certificate_.reason


class WithItsOwnTable(TransformerMixin, BaseEstimator):
    def fit(self, rows, labels=None):
        self.model_ = grouped().fit(X[["x", "who"]], y)
        return self

    def transform(self, rows):
        return rows


def grouped():
    return GroupedClassifier(quick(adapt_layers="last"), groups=1, random_state=0)


def test_steps_that_cannot_have_seen_its_rows_leave_a_grouped_certificate_alone():
    alone = grouped().fit(X[["x", "who"]], y).certificate_
    selector = make_column_transformer(("passthrough", ["x", "who"]))
    assert make_pipeline(selector, grouped()).fit(X, y)[-1].certificate_ == alone
    unrelated = make_pipeline(WithItsOwnTable(), StandardScaler()).fit(ROWS)
    assert unrelated[0].model_.certificate_ == alone
    unrelated = make_pipeline(StandardScaler(), WithItsOwnTable(), StandardScaler()).fit(ROWS)
    assert unrelated[1].model_.certified_bound_ == alone.value
    assert "inside a pipeline's transformer" in words(unrelated[1].model_.certificate_)


def test_a_pipeline_may_take_what_is_no_table():
    texts = (f"{word} n{i}" for i, word in enumerate(["good", "bad"] * 10))
    pipe = make_pipeline(CountVectorizer(), PACBayesClassifier(random_state=0))
    assert pipe.fit(texts, [1, 0] * 10).predict(["bad", "good"]).tolist() == [0, 1]


@pytest.fixture(scope="module")
def frozen(meta):
    return FrozenEstimator(meta.adapt(ROWS[:100], LABELS[:100]))


@pytest.mark.parametrize(
    ("wrap", "part"),
    [
        (CalibratedClassifierCV, "the wrapper CalibratedClassifierCV was not tuned"),
        (lambda m: make_pipeline(StandardScaler(), m), "the pipeline's step 'standardscaler' was"),
        (lambda m: GridSearchCV(FixedThresholdClassifier(m), {"threshold": [0.3]}), "GridSearchCV"),
    ],
)
def test_a_fit_around_a_frozen_model_is_named_as_an_assumption(frozen, wrap, part):
    wrapper = wrap(frozen).fit(ROWS[100:200], LABELS[100:200])
    assert f"The certificate assumes that {part}" in words(
        certify(wrapper, ROWS[200:], LABELS[200:])
    )


def test_around_a_frozen_meta_learner_it_is_named_as_an_assumption(meta, tasks, fresh):
    pipe = make_pipeline(StandardScaler(), FrozenEstimator(meta)).fit(*long_table(tasks)[:2])
    assert "assumes that the pipeline's step 'standardscaler'" in words(certify(pipe, fresh))
