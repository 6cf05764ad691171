"""An odd cell, a code or another spelling changes its own cell, and nothing else."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from skmeta import GroupedRegressor
from skmeta._grouped.cells import as_numbers, loose, plain
from skmeta._grouped.frame import Frame
from tests.grouped.test_columns import DAYS, encoded, encoder_of
from tests.grouped.test_grouped import X, grouped, learner, same, y
from tests.helpers import quick_regressor


def column(table, name, **params):
    """The encoded columns of `table`, by name."""
    encoder = encoder_of(table, **params)
    columns = pd.DataFrame(encoder.transform(table), columns=encoder.get_feature_names_out())
    return columns.filter(like=name)


def regressor(groups="who"):
    meta = quick_regressor(max_iter=60, family="gaussian")
    return GroupedRegressor(meta, groups=groups, holdout=0, random_state=0)


@pytest.mark.parametrize(
    "spelling",
    ["%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d%b%Y", "%b %d, %Y", "%A, %B %d, %Y", "%Y-%b-%d"],
)
def test_a_date_that_can_be_read_in_one_way_is_read(spelling):
    same(encoded(X.assign(day=DAYS.dt.strftime(spelling))), encoded(X.assign(day=DAYS)))


def test_so_is_a_time_of_order_by():
    model, spelled = grouped(learner(max_iter=1), order_by="day"), DAYS.dt.strftime("%d %b %Y")
    expected = model.fit(X.assign(day=DAYS), y).predict_proba(X.assign(day=DAYS))
    same(model.fit(X.assign(day=spelled), y).predict_proba(X.assign(day=spelled)[:1]), expected[:1])
    assert model.certificate_.period.startswith("from 2024-01-0")


@pytest.mark.parametrize(
    ("text", "iso"),
    [
        ("2024/1/2", "2024-01-02"),
        ("Oct 2024", "2024-10-01"),
        ("Sept. 3rd, 2024 2:30 PM", "2024-09-03T14:30"),
        ("Sun, 13 Oct 2024 14:30:00 +0200", "2024-10-13T12:30"),
        ("13 JUL 2024 14:30 GMT", "2024-07-13T14:30"),
    ],
)
def test_a_single_date_is_read_but_a_category_keeps_its_text(text, iso):
    first, second = as_numbers(np.array([text, iso]), "day")
    assert first == second
    assert loose(text) == text.lower()


@pytest.mark.parametrize(
    "text",
    [
        *("01/02/2024", "31/12/2024", "13-Oct-24", "2024/13/10", "13 Oct 2024 14:30 CST"),
        *("13 févr. 2024", "13. März 2024"),
    ],
)
def test_a_date_in_doubt_is_refused(text):
    with pytest.raises(ValueError, match="Column 'day' has dates such as"):
        encoded(X.assign(day=text))
    with pytest.raises(ValueError, match="Column 'day' must hold"):
        grouped(order_by="day").fit(X.assign(day=text), y)


@pytest.mark.parametrize("odd", ["1", 1, True, "2024-01-01", "n/a", "5+"])
@pytest.mark.parametrize("words", [["yes", "no"], ["yes", None], ["low", "mid", "high"]])
def test_one_odd_cell_leaves_words_as_categories(words, odd):
    cells = np.resize(np.array(words, dtype=object), len(X))
    cells[0] = odd
    same(column(X.assign(said=cells), "said")[f"said_{words[0]}"], cells == words[0])


def test_two_common_words_beside_a_few_numbers_stay_apart():
    cells = np.resize(["yes", "no", "yes", "no", "1", "0"], len(X))
    same(column(X.assign(said=cells), "said")["said_no"], cells == "no")


@pytest.mark.parametrize("gaps", [["n/a", "-"], ["not asked"]])
def test_few_numbers_among_many_gaps_are_numbers(gaps):
    cells = np.where(X.index % 20 == 0, X.index.astype(str), np.resize(gaps, len(X)))
    same(column(X.assign(dose=cells), "dose")["dose"][::20], X.index[::20])


def test_one_typo_among_ratings_is_a_missing_cell():
    ratings = pd.Series(X.index % 5).mask(X.index == 0)
    with pytest.warns(UserWarning, match="'stars' is mostly numbers, so a cell such as '3\\?'"):
        with_typo = encoded(X.assign(stars=ratings.astype(object).fillna("3?")))
    same(with_typo, encoded(X.assign(stars=ratings)))


def test_spellings_of_a_category_are_one_after_refit():
    model = grouped(learner(max_iter=5)).fit(X, y)
    model.partial_fit(X.assign(weather=X["weather"].str.title()), y).refit()
    lower, title, upper = (model.predict_proba(X.assign(weather=w)) for w in ("sun", "Sun", "SUN"))
    same(title, lower)
    same(upper, lower)


@pytest.mark.parametrize(
    ("cells", "n_levels"), [(["1e3", "1000", "1E3", "01", "1"], 4), (["AA", "Aa", "aa"], 3)]
)
def test_categories_that_only_look_alike_stay_apart(cells, n_levels):
    table = X.assign(code=np.resize(cells, len(X)))
    columns = column(table, "code", categorical_features=["code"])
    assert columns.shape[1] == n_levels
    assert (columns.sum(axis=1) == 1).all()


def test_a_null_changes_no_other_cell():
    who = pa.array([None, *X["who"].astype(str)[1:]]).dictionary_encode()
    with pytest.raises(ValueError, match="Row 0 has no task id in column 'who'"):
        grouped().fit(pa.table({"who": who, "price": X["price"]}), y)
    long_codes = [2**60, 2**60 + 1, None]
    assert Frame.of(pl.DataFrame({"code": long_codes}), [0]).columns[0].tolist() == long_codes


def cells_of(table):
    columns = Frame.of(table, range(table.shape[1])).columns
    return [tuple(map(plain, row)) for row in zip(*columns, strict=True)]


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas], ids=["pandas", "polars"])
def test_a_row_alone_has_the_cells_that_it_has_in_a_long_table(library):
    noon = pd.Timestamp("2024-03-31 12:00")
    table = pd.DataFrame(
        {
            "float32": np.array([0.5, np.nan], dtype=np.float32),
            "long": pd.array([2**60 + 1, None], dtype="Int64"),
            "truth": pd.array([True, None], dtype="boolean"),
            "text": pd.array(["a", None], dtype="string[pyarrow]"),
            "category": pd.Categorical(["b", None], categories=["a", "b"]),
            "date": pd.to_datetime([noon, None]),
            "zoned": pd.to_datetime([noon, None]).tz_localize("Europe/Paris"),
        }
    )
    table = library(pd.concat([table] * 10, ignore_index=True))
    filled = (
        0.5,
        2**60 + 1,
        1,
        "a",
        "b",
        np.datetime64("2024-03-31T12"),
        np.datetime64("2024-03-31T10"),
    )
    empty = (None,) * len(filled)
    assert cells_of(table) == [filled, empty] * 10
    assert cells_of(table[:1]) + cells_of(table[1:2]) == [filled, empty]


def test_a_frame_is_read_without_the_private_method_of_pandas():
    class WithoutMethod(pd.DataFrame):
        def _get_column_array(self, index):
            raise AttributeError

    for table in X[:1], X:
        assert cells_of(WithoutMethod(table)) == cells_of(table)


def test_a_code_is_a_missing_cell_and_is_not_kept():
    income, is_coded = np.exp(X["price"]), X["who"] < 2
    table = X.assign(income=income.mask(is_coded, 987_654))
    encoder = pickle.loads(pickle.dumps(encoder_of(table)))
    same(column(table, "income"), column(X.assign(income=income.mask(is_coded)), "income"))
    [code] = encoder.codes_
    assert income.max() < code.limit < 0.75 * 987_654


def test_large_values_that_are_real_keep_their_effects():
    turn = X.index % 20
    prize = X["price"].mask(turn == 0, 5000).mask(turn == 1, -5000).mask(turn == 2)
    table = X[["who"]].assign(prize=prize)
    targets = np.select([turn == 0, turn == 1, turn == 2], [6, -6, 0], default=X["price"])
    model = regressor().fit(table, targets + np.random.default_rng(0).normal(size=len(X)) / 2)
    assert model.predict(table[:3]) == pytest.approx([6, -6, 0], abs=1)
    assert model.task_effects(range(60))["effect_prize"].mean() == pytest.approx(1, abs=0.3)


def test_no_effect_takes_the_name_of_another():
    plan = np.resize(["a", "b", "c"], len(X))
    table = pd.DataFrame({"level": X["who"], "plan": plan, "plan_b": X["price"]})
    targets = 5 * (plan == "b") + 1.5 * X["price"] + np.random.default_rng(0).normal(size=len(X))
    effects = regressor(groups="level").fit(table, targets).task_effects(range(60))
    assert effects["effect_plan_b"].mean() == pytest.approx(1.5, abs=0.4)
    assert effects["effect_plan=b"].mean() == pytest.approx(5, abs=0.6)
    assert effects["level"].tolist() == list(range(60))
    assert "level_2" in effects
