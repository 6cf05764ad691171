"""The printed sentence is true of what was measured, and of the learner that is deployed."""

import joblib
import numpy as np
import pytest
from sklearn.preprocessing import FunctionTransformer

from skmeta._data.rows import Rows
from skmeta.datasets import load_digits_tasks, make_episodes, make_linear_tasks
from tests.helpers import DATA, quick, words
from tests.simulated_gpu import pretend_gpu


def headline(certificate):
    return words(certificate).partition(" For comparison")[0]


def with_a_new_label(task, count):
    return task[0], np.where(np.arange(len(task[1])) < count, 7, task[1])


def test_test_rows_with_a_label_that_the_model_lacks_are_errors(meta):
    X, y = make_linear_tasks(1, 300, random_state=0)[0]
    model, (X_test, y_test) = meta.adapt(X[:100], y[:100]), with_a_new_label((X[100:], y[100:]), 16)
    c = model.certify(X_test, y_test)
    assert c.empirical_error == pytest.approx(np.mean(model.predict(X_test) != y_test))
    assert "16 of the 200 rows have labels that the model lacks. They count as errors" in words(c)
    with pytest.raises(ValueError, match="same type"):
        model.certify(X_test, y_test.astype(str))
    with pytest.raises(ValueError, match=r"label 7 .* Fit again") as refusal:
        meta.adapt(X_test, y_test)
    assert "drop" not in str(refusal.value).lower()


@pytest.mark.parametrize("method", ["bound", "holdout"])
def test_fresh_tasks_with_such_labels_count_them_as_errors(meta, fresh, method):
    clean = meta.certify(fresh, method=method).empirical_error
    third = meta.certify([with_a_new_label(task, 10) for task in fresh], method=method)
    assert third.empirical_error == pytest.approx(1 / 3 + 2 / 3 * clean, abs=0.06)
    assert meta.certify([with_a_new_label(t, 30) for t in fresh], method=method).risks == (1,) * 12


@pytest.mark.parametrize(("method", "fewest"), [("holdout", 10), ("bound", 9)])
def test_tasks_that_are_too_short_are_named_in_the_headline(meta, method, fewest):
    tasks = make_linear_tasks(5, fewest, random_state=0) + make_linear_tasks(30, 60, random_state=1)
    with pytest.warns(UserWarning, match="Skipped 5 of 35"):
        c = meta.certify(tasks, method=method, n_support=10)
    assert headline(c).endswith(f"among tasks with more than {fewest} rows.")
    assert "Left out: 5 of the 35 tasks, which have too few rows" in words(c)
    assert "among" not in headline(meta.certify(tasks[5:], method=method, n_support=10))


def test_fit_says_that_it_left_out_tasks_of_one_row():
    tasks = make_linear_tasks(20, 1, random_state=0) + make_linear_tasks(20, 20, random_state=1)
    c = quick(holdout=0.5).fit(tasks).holdout_certificate_
    assert headline(c).endswith("among tasks with more than 1 row.")


def test_unequal_sizes_are_called_an_average(meta):
    tasks = [make_linear_tasks(1, size, random_state=size)[0] for size in range(6, 120, 8)]
    text = words(meta.certify(tasks, method="holdout"))
    assert "on average over tasks, when you call predict after adapting on 3 to 59 rows" in text
    assert "may do much worse, above all if it has few rows" in text


def test_each_task_counts_once_and_the_loss_over_rows_stands_beside_it(meta):
    large = make_linear_tasks(3, 400, noise=0.45, random_state=0)
    tasks = large + make_linear_tasks(57, 10, random_state=1)
    for c in (meta.certify(tasks), meta.certify(tasks, method="holdout")):
        assert c.row_error == pytest.approx(np.average(c.risks, weights=[40] * 3 + [1] * 57))
        assert f"every row counts once instead, the measured error is {c.row_error:.1%}" in words(c)
    rate = meta.certify(tasks[3:], method="holdout", loss="false_negative_rate", split="ordered")
    assert "Each task is weighted by the share of such rows in it" in words(rate)
    assert "the promise is for the period that was measured" in words(rate)


def test_tasks_from_one_pool_speak_of_that_pool():
    meta = quick(holdout=10).fit(load_digits_tasks(20, 60, random_state=0))
    other_pool = meta.certify(
        load_digits_tasks(10, 60, subset="new", random_state=0), method="holdout"
    )
    for c in (meta.holdout_certificate_, other_pool):
        assert (c.n_tasks, c.conditions) == (10, ("from the same pool of rows",))
    own = meta.adapt(load_digits_tasks(1, 200, random_state=1)[0]).certificate_
    assert "covers only that pool" in words(own)


def embedded(texts):
    return np.array([np.random.default_rng(list(text.encode())).normal(size=12) for text in texts])


@pytest.mark.parametrize("n_classes", [6, 40])
def test_episodes_of_texts_speak_of_their_pool_however_small_it_is(n_classes):
    labels = np.arange(10 * n_classes) % n_classes
    texts = [f"text {index}" for index in range(len(labels))]
    meta = quick(adapt_layers="last", shared_classes=False, holdout=10)
    meta.set_params(preprocessor=FunctionTransformer(embedded))
    meta.fit(make_episodes(texts, labels, 40, n_per_class=6, random_state=0))
    assert meta.holdout_certificate_.conditions == ("from the same pool of rows",)


def sorted_by_label(tasks):
    return [(X[y.argsort(kind="stable")], np.sort(y)) for X, y in tasks]


def test_the_order_of_a_tasks_rows_changes_nothing(meta):
    tasks = make_linear_tasks(4, 100, random_state=0)
    for model, again in zip(*map(meta.adapt_many, (tasks, sorted_by_label(tasks))), strict=True):
        assert model.certificate_ == again.certificate_
        np.testing.assert_array_equal(*(m.predict_proba(tasks[0][0]) for m in (model, again)))
    assert meta.certify(tasks) == meta.certify(sorted_by_label(tasks))


@pytest.mark.parametrize("seed", range(3))
def test_sorted_tasks_are_not_all_split_in_the_same_way(seed):
    tasks = sorted_by_label(make_linear_tasks(1000, 8, random_state=0))
    meta = quick(max_iter=1, random_state=seed).fit(make_linear_tasks(2, random_state=1))
    pooled = Rows.of(tasks)
    orders = meta._learner.settings.row_order(pooled).reshape(len(tasks), -1) % pooled.sizes[0]
    moving_the_prior = np.bincount(np.array(orders)[:, :4].ravel()) / 1000
    np.testing.assert_allclose(moving_the_prior, 0.5, atol=0.06)


def test_a_prior_of_format_1_takes_no_bound_on_sorted_rows():
    meta = joblib.load(DATA / "format_1" / "meta_learner.joblib")["saved"]
    tasks = [(X, np.where(y, "yes", "no")) for X, y in make_linear_tasks(20, 8, random_state=0)]
    assert meta.certify(tasks).reason is None
    assert "not in random order" in meta.certify(sorted_by_label(tasks)).reason
    assert meta.certify(sorted_by_label(tasks), method="holdout").reason is None


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_every_device_adapts_with_the_same_steps_and_noise(tasks, fresh, cuda_graph):
    meta = quick(prior_rank=1, batch_size=16, cuda_graph=cuda_graph).fit(tasks)
    here = meta.adapt(fresh[0])
    with pretend_gpu() as gpu:
        there = meta.adapt(fresh[0])
    assert gpu.launches.total() > 500
    assert bool(gpu.launches["graph"]) == cuda_graph
    np.testing.assert_allclose(*(m.predict_proba(fresh[1][0]) for m in (here, there)), atol=1e-5)
    assert there.certificate_.kls == pytest.approx(here.certificate_.kls, rel=1e-4)
