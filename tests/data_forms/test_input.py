"""Data as users hold it gives the result of clean data, or an error that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy import sparse
from torch import nn

from skmeta import split_tasks
from skmeta.datasets import make_linear_tasks
from tests.helpers import frames, long_table, quick, scaling_of

CLEAN = [((X > 0) * 1.0, y) for X, y in make_linear_tasks(4, 20, random_state=0)]


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def probabilities(tasks):
    model = quick(max_iter=10).fit(tasks[:3]).adapt(tasks[3])
    return model.predict_proba(tasks[0][0]), model.predict(tasks[0][0])


ROWS = {
    "float32": lambda X: X.astype(np.float32),
    "float16": lambda X: X.astype(np.float16),
    "uint8": lambda X: X.astype(np.uint8),
    "bool": lambda X: X.astype(bool),
    "object": lambda X: X.astype(object),
    "fortran": np.asfortranarray,
    "read-only": read_only,
    "list": np.ndarray.tolist,
    "sparse": sparse.coo_array,
    "sparse dict": sparse.dok_array,
    "torch": torch.tensor,
    "pandas": lambda X: pd.DataFrame(X, index=range(99, 79, -1)).add_prefix("x"),
    "nullable": lambda X: pd.DataFrame(X).add_prefix("x").astype("Int64").astype({"x0": "boolean"}),
    "polars": pl.DataFrame,
}
LABELS = {
    "int32": (lambda y: y.astype(np.int32), [0, 1]),
    "bool": (lambda y: y.astype(bool), [False, True]),
    "float": (lambda y: y * 1.0, [0.0, 1.0]),
    "3 and 7": (lambda y: 3 + 4 * y, [3, 7]),
    "object": (lambda y: y.astype(object), [0, 1]),
    "text": (lambda y: np.where(y, "yes", "no"), ["no", "yes"]),
    "list": (lambda y: np.where(y, "yes", "no").tolist(), ["no", "yes"]),
    "category": (lambda y: pd.Series(np.where(y, "yes", "no"), dtype="category"), ["no", "yes"]),
    "nullable": (lambda y: pd.Series(y, dtype="Int64"), [0, 1]),
    "polars": (lambda y: pl.Series(np.where(y, "yes", "no")), ["no", "yes"]),
    "torch": (torch.tensor, [0, 1]),
}


@pytest.mark.parametrize("kind", ROWS)
@pytest.mark.usefixtures("few_steps")
def test_rows_in_any_container(kind):
    held = [(ROWS[kind](X), y) for X, y in CLEAN]
    np.testing.assert_array_equal(probabilities(held)[0], probabilities(CLEAN)[0])


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.usefixtures("few_steps")
def test_labels_of_any_type(kind):
    convert, classes = LABELS[kind]
    (p, labels), (clean_p, codes) = (
        probabilities([[X, convert(y)] for X, y in CLEAN]),
        probabilities(CLEAN),
    )
    np.testing.assert_array_equal(p, clean_p)
    assert labels.tolist() == [classes[code] for code in codes]


def test_units_of_columns_do_not_matter(tasks):
    rescaled = [(X * [1e-9, 1, 1e3, 1e40, 2] + [0, 1.7e9, 0, 0, -5], y) for X, y in tasks]
    np.testing.assert_allclose(probabilities(rescaled)[0], probabilities(tasks)[0], atol=1e-3)


def test_rare_and_constant_columns_are_not_blown_up():
    X = np.zeros((1000, 2))
    X[0, 0] = 1
    assert scaling_of(X)(np.array([[1, 1e6]]))[0] == pytest.approx([2, 0], abs=0.01)
    assert scaling_of(X, are_all_rows=False)(np.array([[1, 1e6]]))[0, 1] == 8


def test_a_rare_value_counts_though_the_sample_misses_it(monkeypatch):
    monkeypatch.setattr("skmeta._data.scaling._SAMPLE_NUMBERS", 100)
    X = np.zeros((1000, 2))
    X[-1, 0] = 1
    assert scaling_of(X)(np.ones((1, 2)))[0] == pytest.approx([2, 0], abs=0.01)


def test_classes_come_from_the_prior():
    rng = np.random.default_rng(0)
    meta = quick().fit([(rng.normal(size=(9, 2)), list("abc") * 3) for _ in range(3)])
    X = rng.normal(size=(5, 2))
    assert meta.adapt(X, ["b"] * 5).predict_proba(X).shape == (5, 3)
    with pytest.raises(ValueError, match=r"label 'z' is not among .*\['a', 'b', 'c'\]"):
        meta.adapt(X, list("abzab"))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("columns", "message"), [(["b", "a"], "same order"), (["a"], "yet now missing:\n- b")]
)
def test_columns_are_checked_by_name(tasks, frame, columns, message):
    named = [(frame({"a": X[:, 0], "b": X[:, 1]}), y) for X, y in tasks]
    wrong = named[0][0][columns], named[0][1]
    meta = quick().fit(named)
    assert meta.feature_names_in_.tolist() == meta.prior_.feature_names.tolist() == ["a", "b"]
    for call in (meta.adapt, lambda task: meta.adapt(named[1]).predict(task[0])):
        with pytest.raises(ValueError, match=message):
            call(wrong)
    with pytest.raises(ValueError, match=f"(?s)task 8.*{message}"):
        quick().fit([*named, wrong])


def put(array, value, dtype=object):
    array = np.array(array, dtype=dtype)
    array[(2, 3)[: array.ndim]] = value
    return array


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X, y: (put(X, np.nan, float), y), "NaN or infinity in column 3, row 2"),
        (lambda X, y: (put(X, -np.inf, float), y), "NaN or infinity in column 3"),
        (lambda X, y: (put(X, None).tolist(), y), "NaN or infinity in column 3"),
        (lambda X, y: (X[:0], y[:0]), "0 sample"),
        (lambda X, y: (X[:, :4], y), "4 features"),
        (lambda X, y: (X[..., None], y), r"shape \(5, 1\)"),
        (lambda X, y: (X[0], y[:1]), "2D array"),
        (lambda X, y: (X, y[:-1]), "inconsistent numbers"),
        (lambda X, y: (X, put(y, None)), "NaN or infinity in row 2"),
        (lambda X, y: (X, put(y, pd.NA)), "NaN or infinity in row 2"),
        (lambda X, y: (X, put(y, "1").tolist()), "mixes text with numbers"),
        (lambda X, y: (X, y.astype(str)), "text labels"),
        (lambda X, y: (X, y + 0.5), "continuous"),
        (lambda X, y: (X, y, y), r"not an \(X, y\) pair"),
    ],
)
def test_a_bad_task_is_named(spoil, message, monkeypatch):
    monkeypatch.setattr("skmeta._prior.training.fit_prior", None)  # before any training
    tasks = make_linear_tasks(20, 5, random_state=0)
    tasks[17] = spoil(*tasks[17])
    with pytest.raises(ValueError, match=f"(?s)[Tt]ask 17.*{message}"):
        quick().fit(tasks)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (np.nan, "NaN or infinity in column 'x3'"),
        ("red", "Column 'x3' is not numeric"),
        (pd.Timestamp("2020-01-01"), "Column 'x3' holds dates"),
    ],
)
def test_a_bad_column_is_named_with_its_group(tasks, column, message):
    X, y = frames([long_table(tasks)[:2]])[0]
    with pytest.raises(ValueError, match=f"task 'clinic 0'.*{message}"):
        quick().fit(X.assign(x3=column), y, groups=[f"clinic {i // 30}" for i in range(240)])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"delta": 1}, "delta"),
        ({"holdout": 8}, "holdout=8 leaves none"),
        ({"holdout": 1.0}, "holdout"),
        ({"kl_weight": 0}, "kl_weight"),
        ({"prior_fraction": 1}, "prior_fraction"),
        ({"max_iter": 0}, "max_iter"),
        ({"hidden_layer_sizes": (0,)}, "hidden_layer_sizes"),
        ({"module": nn.Linear(5, 3)}, "each of the 2 classes"),
        ({"module": nn.Linear(4, 2)}, r"cannot take rows of shape \(5,\)"),
        ({"module": nn.Linear(5, 2), "module__bias": False}, "module__bias needs"),
        ({"module": nn.BatchNorm1d(5, track_running_stats=False)}, "normalises by the batch"),
        ({"module": nn.Sequential(nn.Linear(5, 2), nn.Softmax(0))}, "changes with the other rows"),
        ({"module": dict}, "torch.nn.Module"),
        ({"callbacks": ["early"]}, "callbacks"),
    ],
)
def test_a_bad_parameter_is_named(tasks, params, message):
    with pytest.raises(ValueError, match=message):
        quick(**params).fit(tasks)


def test_the_wrong_form_is_named(meta, tasks):
    for call, message in [
        (lambda: quick().fit([]), "non-empty list"),
        (lambda: quick().fit(tasks, [0] * 8), "Leave y and groups out"),
        (lambda: meta.adapt(tasks), "adapt_many"),
        (lambda: meta.adapt(tasks[:2]), "adapt_many"),
        (lambda: meta.predict(tasks), "make_task_scorer"),
        (lambda: meta.predict({"x0": 1.0}), r"DataFrame\(\[row\]\)"),
        (lambda: meta.predict(pl.LazyFrame(tasks[0][0])), "collect"),
        (lambda: meta.certify(tasks, method="holdout", bound="kl"), "uses no bound"),
        (lambda: meta.certify(tasks, n_support=31), "too few rows for n_support=31"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_split_tasks_by_column_names(frame):
    table = frame({"who": ["b", "a", "b"], "x": [1, 2, 3], "ok": [0, 1, 1]})
    (first_X, first_y), (second_X, _) = split_tasks(table, y="ok", groups="who")
    assert isinstance(first_X, frame)
    assert list(first_X.columns) == ["x"]
    assert (list(first_X["x"]), list(first_y), list(second_X["x"])) == ([1, 3], [0, 1], [2])
    with pytest.raises(ValueError, match="no column 'label'"):
        split_tasks(table, y="label", groups="who")


@pytest.mark.parametrize(
    "groups",
    [
        [1, None, 2],
        np.array([1, np.nan, 2]),
        pd.Series([1, None, 2], dtype="Int64"),
        pd.Series(["a", None, "b"]),
        pl.Series([1, None, 2]),
    ],
)
def test_a_row_without_a_task_id_is_named(groups):
    with pytest.raises(ValueError, match="Row 1 has no task id"):
        split_tasks(np.eye(3), [0, 1, 0], groups)


def test_ids_that_only_look_alike_stay_apart():
    assert len(split_tasks(sparse.eye_array(3), [0, 1, 0], [1, "1", 1])) == 2


@pytest.mark.parametrize("container", [list, np.array, lambda parts: dict(enumerate(parts))])
def test_tables_and_labels_in_two_lists_are_told_to_come_in_pairs(container):
    tables, labels = zip(*CLEAN, strict=True)
    with pytest.raises(ValueError, match=r"list of \(X, y\) pairs"):
        quick().fit(container(tables), container(labels))
