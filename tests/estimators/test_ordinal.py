"""`ordinal`, on the meta-classifier and on the classifier."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.exceptions import NotFittedError

from skmeta import GroupedClassifier, PACBayesClassifier, PACBayesMetaClassifier
from skmeta._learners.all_layers.trainer import AllLayersTrainer
from tests.helpers import long_table, quick, tasks_of

NAMES = ["low", "mid", "high", "top"]  # which is not their alphabetical order
TASKS = tasks_of("ordered", 30, 20, seed=0)
X, RANKS, GROUPS = long_table(TASKS)
TEXT = np.array(NAMES)[RANKS]


def learner(**params):
    return quick(**{"adapt_layers": "last", "max_iter": 10} | params)


def as_tasks(y):
    return [(rows, y[20 * task : 20 * (task + 1)]) for task, (rows, _) in enumerate(TASKS)]


@pytest.fixture(scope="module")
def by_list():
    return learner(ordinal=NAMES).fit(X, TEXT, groups=GROUPS)


def test_a_list_gives_the_order_and_columns_still_follow_the_sorted_classes(by_list):
    model = by_list.adapt(X[:20], TEXT[:20])
    assert by_list.ordinal_
    assert model.ordinal_
    assert model.classes_.tolist() == sorted(NAMES)
    rising = np.outer(np.linspace(-3, 3, 50), [1, 0, 0])
    assert list(dict.fromkeys(model.predict(rising))) == NAMES
    likeliest = model.classes_[model.predict_proba(rising).argmax(axis=1)]
    np.testing.assert_array_equal(likeliest, model.predict(rising))


@pytest.mark.parametrize("is_list", [False, True], ids=["one table", "list of tasks"])
@pytest.mark.parametrize(
    "y",
    [
        pd.Series(pd.Categorical(TEXT, ["unseen", *NAMES], ordered=True)),
        pd.Categorical(TEXT, NAMES, ordered=True),
        pl.Series(TEXT, dtype=pl.Enum(NAMES)),
    ],
    ids=["pandas series", "pandas categorical", "polars"],
)
def test_auto_takes_the_order_that_the_type_declares(y, is_list, by_list):
    meta = learner().fit(as_tasks(y)) if is_list else learner().fit(X, y, groups=GROUPS)
    assert meta.ordinal_
    np.testing.assert_array_equal(meta.predict_proba(X), by_list.predict_proba(X))


@pytest.mark.parametrize(
    ("y", "ordinal"),
    [
        (TEXT, "auto"),
        (pd.Series(TEXT, dtype="category"), "auto"),
        (pl.Series(TEXT, dtype=pl.Categorical), "auto"),
        (pd.Categorical(TEXT, NAMES, ordered=True), False),
        (RANKS > 1, True),
    ],
    ids=["text", "pandas", "polars", "switched off", "two classes"],
)
def test_these_have_no_order(y, ordinal):
    assert not learner(ordinal=ordinal).fit(X, y, groups=GROUPS).ordinal_


@pytest.mark.parametrize(
    ("labels", "is_ordered"),
    [([1, 2, 3, 10], True), ([2, 10, 1, 3], False)],
    ids=["are", "are not"],
)
def test_auto_finds_out_whether_numeric_labels_are_in_order(labels, is_ordered):
    meta = learner(max_iter=30).fit(X, np.array(labels)[RANKS], groups=GROUPS)
    assert meta.ordinal_ == is_ordered


def test_true_orders_numbers_by_value(by_list):
    meta = learner(ordinal=True).fit(X, RANKS, groups=GROUPS)
    np.testing.assert_array_equal(np.array(NAMES)[meta.predict(X)], by_list.predict(X))


@pytest.mark.parametrize(
    ("params", "complaint"),
    [
        ({"ordinal": True}, "cannot tell the order of labels that are text"),
        ({"ordinal": NAMES[:-1]}, "lacks the label 'top'"),
        ({"ordinal": [*NAMES, "low"]}, "'low' twice"),
        ({"ordinal": NAMES, "shared_classes": False}, "classes that all tasks share"),
        ({"ordinal": "yes"}, "'ordinal' parameter"),
    ],
)
def test_an_order_that_cannot_be_used_is_refused(params, complaint):
    with pytest.raises(ValueError, match=complaint):
        learner(**params).fit(X, TEXT, groups=GROUPS)


def test_tasks_with_their_own_classes_ignore_a_declared_order():
    y = pd.Categorical(TEXT, NAMES, ordered=True)
    assert not learner(shared_classes=False).fit(as_tasks(y)).ordinal_


def test_a_class_that_weighs_more_is_predicted_more(by_list):
    def share_of_mid(model):
        assert model.ordinal_
        return np.mean(model.predict(X) == "mid")

    weights = {"class_weight": {"mid": 8}}
    meta = learner(ordinal=NAMES, **weights).fit(X, TEXT, groups=GROUPS)
    assert share_of_mid(meta) > share_of_mid(by_list) + 0.1
    plain = by_list.adapt(X[:40], TEXT[:40])
    weighted = PACBayesClassifier(by_list.prior_, **weights).fit(X[:40], TEXT[:40])
    assert weighted.ordinal_
    assert not np.allclose(weighted.predict_proba(X), plain.predict_proba(X), atol=0.01)
    assert learner(ordinal=NAMES, class_weight="balanced").fit(as_tasks(TEXT)).ordinal_


def test_a_classifier_follows_its_prior(by_list):
    task = X[:20], TEXT[:20]
    for ordinal in ("auto", True):
        assert PACBayesClassifier(by_list.prior_, ordinal=ordinal).fit(*task).ordinal_
    with pytest.raises(ValueError, match="set ordinal on the meta-learner"):
        PACBayesClassifier(by_list.prior_, ordinal=False).fit(*task)

    alone = PACBayesClassifier(max_iter=2, kl_weight=1, random_state=0)
    assert not alone.fit(X, RANKS).ordinal_
    with pytest.raises(ValueError, match="set ordinal on the meta-learner"):
        alone.set_params(ordinal=True).fit(X, RANKS)


@pytest.mark.parametrize("kind", [PACBayesMetaClassifier, PACBayesClassifier, GroupedClassifier])
def test_an_unfitted_estimator_has_no_ordinal_(kind):
    estimator = kind(groups=0) if kind is GroupedClassifier else kind()
    assert not hasattr(estimator, "ordinal_")
    with pytest.raises((NotFittedError, AttributeError)):
        estimator.ordinal_  # noqa: B018


@pytest.mark.parametrize(("n_tasks", "competes"), [(15, True), (30, False)])
def test_an_order_that_few_tasks_chose_must_also_beat_all_layers(n_tasks, competes, monkeypatch):
    trained = []
    finish = AllLayersTrainer.finish

    def record(trainer, draw_seed):
        trained.append(trainer)
        return finish(trainer, draw_seed)

    monkeypatch.setattr(AllLayersTrainer, "finish", record)
    meta = learner(adapt_layers="auto", kl_weight="auto", holdout=0).fit(TASKS[:n_tasks])
    assert bool(trained) == competes
    assert meta.ordinal_  # the true order wins all the same
