"""Data as users hold it gives the result of clean data, or a message that names the cause."""

import datetime
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy import sparse
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_digits
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, TargetEncoder
from torch import nn

from skmeta import GroupedClassifier, PACBayesClassifier, TaskWise, adapt, split_tasks
from skmeta._runtime import memory
from skmeta.datasets import make_linear_tasks
from tests.helpers import frames, lines, long_table, quick, quick_regressor, scaling_of


@pytest.mark.parametrize("shape", [(3,), (5, 3), (2, 5, 3)])
@pytest.mark.parametrize(("value", "count"), [(9999, 1), (-1e30, 2), (-999, 100)])
def test_outliers_and_codes_do_not_move_the_scaling(shape, value, count):
    X = np.random.default_rng(0).normal(size=(500, *shape))
    spoiled = X.copy()
    spoiled[:count, ..., 0] = value
    np.testing.assert_allclose(scaling_of(spoiled)(X), scaling_of(X)(X), atol=0.3)


def test_rare_categories_and_long_tails_are_not_outliers():
    X = np.column_stack([np.arange(1000) < 3, np.random.default_rng(0).lognormal(0, 1, 1000)])
    scaled = scaling_of(X)(X)
    assert scaled[0, 0] == pytest.approx(2, abs=0.1)
    # The whole tail counts for the scale, and none of it is clipped.
    assert scaled[:, 1].std() == pytest.approx(1)
    assert scaled[:, 1].max() == pytest.approx((X[:, 1].max() - X[:, 1].mean()) / X[:, 1].std())


@pytest.mark.parametrize("shape", [(20, 3), (3, 20), (3, 8, 8), (8, 8, 3), (8, 3, 8)])
@pytest.mark.parametrize(("units", "centres"), [([1, 1000, 1], [0, 0, 0]), ([1, 1, 1], [0, 50, 0])])
def test_channels_in_any_layout_get_their_own_scale(shape, units, centres):
    X = np.random.default_rng(0).normal(size=(200, *shape))
    along = [3 if n == 3 else 1 for n in shape]
    raw = X * np.reshape(units, along) + np.reshape(centres, along)
    np.testing.assert_allclose(scaling_of(raw)(raw), X, atol=0.2)


def test_flat_images_are_scaled_as_images():
    digits = load_digits()
    flat, square = (scaling_of(X)(X) for X in (digits.data, digits.images))
    np.testing.assert_allclose(flat, square.reshape(flat.shape))


def test_so_are_a_few_images_and_those_whose_pixels_each_task_permutes():
    digits, rng = load_digits().data, np.random.default_rng(0)
    permuted = np.vstack([task[:, rng.permutation(64)] for task in np.array_split(digits, 20)])
    assert scaling_of(permuted).scale.size == scaling_of(digits[:30]).scale.size == 1


@pytest.mark.parametrize(("n_steps", "correlation"), [(5, 0), (5, 0.7), (100, 0)])
@pytest.mark.parametrize("n_rows", [30, 1800])
def test_a_table_that_is_scaled_from_0_to_1_is_no_image(n_steps, correlation, n_rows):
    rng = np.random.default_rng(0)
    amounts = rng.lognormal(0, 2, (n_rows, 4)) * (rng.random((n_rows, 4)) > 0.3)
    is_as_usual = rng.random((n_rows, 60)) < np.sqrt(correlation)
    usual, other = (rng.integers(n_steps, size=(n_rows, width)) for width in (1, 60))
    X = np.column_stack([amounts, np.where(is_as_usual, usual, other)])
    X = (X - X.min(axis=0)) / np.ptp(X, axis=0)
    assert scaling_of(X).scale.size == 64


def test_a_task_that_is_clipped_warns(tasks, fresh):
    meta, (X, y) = quick().fit(frames(tasks)), frames(fresh)[0]
    with pytest.warns(UserWarning, match=r"columns \['x2'\].*centre those columns"):
        meta.adapt(X.assign(x2=X["x2"] + 12), y)
    assert meta.adapt(X.assign(x2=-999), y).score(X, y) > 0.6


def test_a_fit_whose_network_is_saturated_warns():
    torch.manual_seed(0)
    tasks = [(X + 1000, y) for X, y in lines(16, 40, 0)]
    module = nn.Sequential(nn.Tanh(), nn.Linear(tasks[0][0].shape[1], 1))
    with pytest.warns(UserWarning, match="hardly better than a constant"):
        quick_regressor(module=module, standardize=False).fit(tasks)


def test_a_fit_that_does_not_beat_a_constant_says_so_and_a_weak_one_does_not():
    tasks, meta = make_linear_tasks(60, 60, random_state=0), quick(adapt_layers="last")
    rng = np.random.default_rng(0)
    shifted = [(X + 100 * rng.normal(size=5), y) for X, y in tasks]
    for hopeless in (shifted, [(X, rng.random(60) < 0.5) for X, _ in tasks]):
        with pytest.warns(UserWarning, match="hardly better.*subtract each task's mean"):
            meta.fit(hopeless)
    with warnings.catch_warnings(record=True, action="always") as caught:
        meta.fit([(X, y ^ (rng.random(60) < 0.2)) for X, y in tasks])
    assert not [warning.message for warning in caught]


def test_categories_with_different_levels_stay_categories():
    tasks = [(pd.DataFrame({"c": pd.Categorical([*pair])}), [0, 1]) for pair in ("ab", "bc")]
    chosen = make_column_selector(dtype_include="category")
    step = TaskWise(make_column_transformer((OneHotEncoder(), chosen)))
    assert step.fit_transform(tasks)[0][0].shape == (2, 3)


def test_taskwise_cross_fits_as_the_transformer_does():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"code": rng.integers(500, size=600)})
    y = rng.integers(2, size=600)
    encoder = TargetEncoder(cv=KFold(3))
    with pytest.warns(UserWarning, match="learns from labels"):
        tasks = TaskWise(encoder).fit_transform(split_tasks(X, y, np.arange(600) // 30))
    np.testing.assert_array_equal(long_table(tasks)[0], encoder.fit_transform(X, y))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_taskwise_pools_tasks_that_differ_in_types_and_order(frame):
    tasks = [
        (frame({"kind": ["a", "b"], "size": [1, 2]}), [0, 1]),
        (frame({"size": [0.5, 3.0], "kind": ["b", "c"]}), [1, 0]),
    ]
    step = TaskWise(make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough"))
    expected = [[1, 0, 0, 1], [0, 1, 0, 2], [0, 1, 0, 0.5], [0, 0, 1, 3]]
    for outputs in (step.fit_transform(tasks), step.transform(tasks)):
        assert long_table(outputs)[0].tolist() == expected
    plain = TaskWise(FunctionTransformer(lambda X: np.asarray(X)[:, 1:])).fit_transform(tasks)
    assert long_table(plain)[0].ravel().tolist() == [1, 2, 0.5, 3]


@pytest.mark.parametrize(
    ("step", "document"),
    [(TfidfVectorizer(), str), (DictVectorizer(), lambda text: dict.fromkeys(text.split(), 1))],
)
def test_documents_in_plain_lists(step, document):
    tasks = [
        ([document(f"{word} n{i}{j}") for j, word in enumerate(["good", "bad"] * 4)], [1, 0] * 4)
        for i in range(6)
    ]
    pipe = make_pipeline(TaskWise(step), quick(max_iter=60)).fit(tasks)
    assert adapt(pipe, tasks[0]).predict([document("bad"), document("good")]).tolist() == [0, 1]


DAYS = [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pd.DataFrame({"day": pd.to_datetime([DAYS[0], None])}), "'day' holds dates"),
        (pd.DataFrame({"a": 1, "day": DAYS}), "'day' holds dates"),
        (pd.DataFrame({"wait": pd.to_timedelta([1, 2], "D")}), "'wait' holds dates"),
        (pl.DataFrame({"a": [1, 2], "day": DAYS}), "'day' holds dates"),
        (np.array(DAYS, "M8[D]")[:, None], "0 holds dates"),
        ([[1, np.datetime64(day)] for day in DAYS], "1 holds dates"),
        (pl.DataFrame({"a": [1, 2], "b": ["1", "x"]}), "'b' is not numeric: it has 'x'"),
        ([[1, "x"], [2, "y"]], "1 is not numeric"),
    ],
)
def test_a_column_that_is_no_number_is_refused_by_name(X, message):
    with pytest.raises(ValueError, match=f"Column {message}"):
        PACBayesClassifier().fit(X, [0, 1])


def test_labels_that_look_like_typos_or_numbers_warn_or_are_refused():
    X = np.random.default_rng(0).normal(size=(400, 2))
    model = quick(max_iter=1, kl_weight=1)
    with pytest.warns(UserWarning, match=r"\['Yes', 'yes'\], \['no', 'no '\]"):
        model.fit(X, ["yes", "Yes", "no ", "no"] * 100, np.arange(400) // 100)
    with pytest.warns(UserWarning, match="PACBayesMetaRegressor"):
        model.fit(X, np.arange(400) % 100, np.arange(400) // 100)
    with pytest.raises(ValueError, match="400 different labels in 400 rows"):
        model.fit(X, np.arange(400), np.arange(400) // 100)
    with pytest.raises(ValueError, match="400 different labels"):
        GroupedClassifier(groups=0).fit(X.round(), np.arange(400))


def test_a_long_table_splits_by_several_columns_and_errors_count_its_rows():
    table = pd.DataFrame(
        {
            "site": np.arange(90) % 2,
            "ward": list("abc") * 30,
            "x": np.random.default_rng(0).normal(size=90),
            "ok": [0, 1, 1, 0, 0] * 18,
        }
    )
    tasks = split_tasks(table, "ok", groups=["site", "ward"])
    assert [(len(y), list(X)) for X, y in tasks] == [(15, ["x"])] * 6
    assert type(pickle.loads(pickle.dumps(tasks))[0]) is tuple
    table.loc[70, "x"] = np.nan
    for arguments in [
        (table, "ok", ["site", "ward"]),
        (split_tasks(table, "ok", ["site", "ward"]),),
    ]:
        with pytest.raises(ValueError, match=r"task \(0, 'b'\).*'x', row 70 of the table"):
            quick().fit(*arguments)
    with pytest.raises(ValueError, match="'row 500', row 70 of the table"):
        quick().fit(table.rename(columns={"x": "row 500"}), "ok", ["site", "ward"])


def test_sizes_count_over_all_tasks_and_against_a_containers_limit(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text(f"{2**32}\n")
    files = [tmp_path / "memory.max", tmp_path / "absent"]
    monkeypatch.setattr(memory, "_cgroup_limit_files", lambda: files)
    tasks = [(sparse.eye(1000, 20_000, format="csr"), np.arange(1000) % 2)] * 200
    with pytest.raises(MemoryError, match=r"and [123]\.\d GiB are free"):
        quick().fit(tasks)
