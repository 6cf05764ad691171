"""Columns and ids as users hold them give the clean result, or a message that names the column."""

import copy
import datetime
import uuid
from functools import cache

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.cluster import KMeans

from skmeta import GroupedRegressor
from tests.grouped.test_grouped import LIVE, X, fitted, grouped, learner, same, y
from tests.helpers import DATA, quick_regressor

DAYS = pd.Series(pd.to_datetime(np.arange(len(X)) % 30, unit="D", origin="2024-01-01"))


def encoder_of(table, **params):
    return grouped(learner(max_iter=1), holdout=0, **params).fit(table, y).estimator_[0]


def encoded(table, later=None, **params):
    return encoder_of(table, **params).transform(table if later is None else later)


@cache
def plainly_encoded():
    return encoded(X)


@pytest.mark.parametrize("value", [3.0, np.nan, None, "a"])
def test_a_column_that_never_varied_has_no_effect(value):
    encoder = encoder_of(X.assign(idle=value))
    for later in (50, "fifty 5"):
        same(encoder.transform(X.assign(idle=later)), plainly_encoded())


def test_dates_go_on_and_have_many_spellings():
    encoder = encoder_of(X.assign(day=DAYS))
    clean = encoder.transform(X.assign(day=DAYS))
    for days in (DAYS.astype(str), DAYS.dt.to_period("D"), DAYS.dt.strftime("%Y-%m-%dT00:00:00Z")):
        same(encoded(X.assign(day=days)), clean)
    later = encoder.transform(X.assign(day=DAYS + pd.Timedelta(90, "D")))
    same((later - clean).max(0), 90 * (encoder.get_feature_names_out() == "day"))
    hours = np.arange(len(X)) % 24
    as_numbers = encoded(X.assign(at=hours + 0.5))
    for times in ([datetime.time(h, 30) for h in hours], [f"{h}:30" for h in hours]):
        same(encoded(X.assign(at=times)), as_numbers)
    with pytest.raises(ValueError, match=r"'day' has dates such as '0./01/2024'"):
        encoded(X.assign(day=DAYS.dt.strftime("%d/%m/%Y")))


def test_numbers_as_text():
    is_empty, text = X.index % 7 == 0, X["price"].astype(str)
    same(
        encoded(X.assign(price=text.mask(is_empty, "-"))),
        encoded(X.assign(price=X["price"].mask(is_empty))),
    )
    spoiled = X.assign(price=text.mask(is_empty, "1,200"))
    with pytest.raises(ValueError, match="'price' is mostly numbers, but it has '1,200'"):
        encoded(spoiled)
    with pytest.raises(ValueError, match=r"'price' must hold numbers.*'1,200'"):
        fitted().predict(spoiled)
    rooms = X.assign(rooms=np.resize(["1", "2", "3", "5+"], len(X)))
    with pytest.warns(UserWarning, match=r"'rooms' is mostly numbers, but it has '5\+'"):
        width = encoded(rooms).shape[1]
    assert (
        encoded(rooms, categorical_features=["rooms"]).shape[1]
        == width
        == plainly_encoded().shape[1] + 4
    )


def test_a_category_in_another_spelling_is_the_same():
    turn = np.arange(len(X)) % 2
    table = X.assign(code=np.array(["01", "02"])[turn], flag=np.array(["True", "maybe"])[turn])
    later = table.assign(code=turn + 1, weather=" " + X["weather"].str.title())
    later["flag"] = np.array([True, "MAYBE"], dtype=object)[turn]
    params = {"categorical_features": ["code", "flag"]}
    same(encoded(table, later, **params), encoded(table, **params))
    with pytest.raises(
        ValueError, match="'weather' has 'SUN', which could be either 'Sun' or 'sun'"
    ):
        encoded(X.assign(weather=np.array(["sun", "Sun"])[turn]), X.assign(weather="SUN"))


def test_a_new_product_and_free_text_get_warnings():
    with pytest.warns(UserWarning, match=r"'weather' has 'snow' in 30 rows.*refit"):
        copy.copy(fitted()).partial_fit(X[:30].assign(weather="snow"), y[:30])
    with pytest.warns(UserWarning, match="'note' looks like free text.*PretrainedEncoder"):
        encoded(X.assign(note=[f"she said no to offer {i}" for i in X.index]))


def test_a_table_is_never_an_image():
    rng = np.random.default_rng(0)
    table = X[["who"]].assign(price=rng.random(len(X)))
    for name in "ab":
        table[name] = np.char.add("v", rng.integers(50, size=len(X)).astype(str))
    scale = grouped(learner(max_iter=1)).fit(table, y)._model.prior.learner.network.scaling.scale
    assert scale[0] == pytest.approx(table["price"].std(), rel=0.1)


def test_integer_column_names_are_names():
    names = dict(zip(X.columns, [7, 3, 5, 1, 0], strict=True))
    model = grouped(groups=3).fit(X.rename(columns=names), y)
    same(
        model.predict_proba(LIVE.rename(columns=names).iloc[:, ::-1]), fitted().predict_proba(LIVE)
    )


def an_id(i):
    return uuid.UUID(int=i + 1)


@pytest.mark.parametrize(
    ("then", "now"),
    [
        (int, str),
        (str, float),
        (an_id, lambda i: an_id(i).bytes),
        (lambda i: str(an_id(i)), an_id),
        (lambda i: f"c{i}", lambda i: f"c{i}".encode()),
        (lambda i: (i, "a"), lambda i: (np.int64(i), "a")),
    ],
)
def test_an_id_of_another_type_is_the_same(then, now):
    model = grouped().fit(X.assign(who=X["who"].map(then)), y)
    same(model.predict_proba(LIVE.assign(who=LIVE["who"].map(now))), fitted().predict_proba(LIVE))


@pytest.mark.parametrize(("then", "now"), [("c{}", "C{}"), ("{:04}", "{}"), ("{}", "{:04}")])
def test_ids_in_another_case_or_with_other_zeros_stay_apart_with_a_warning(then, now):
    model = grouped(learner(max_iter=1)).fit(X.assign(who=X["who"].map(then.format)), y)
    with pytest.warns(UserWarning, match="Column 'who' has the new id"):
        answers = model.predict_proba(LIVE.assign(who=LIVE["who"].map(now.format)))
    same(answers, model.predict_proba(LIVE.assign(who="nobody")))
    with pytest.warns(UserWarning, match="Column 'who' has the ids"):
        model.fit(X.assign(who=np.resize([then.format(7), now.format(7)], len(X))), y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_model_of_format_2_keeps_7_and_its_text_apart():
    file = joblib.load(DATA / "format_2" / "grouped_regressor.joblib")
    model, table = file["saved"], pd.DataFrame(file["task"][0])
    with pytest.warns(UserWarning, match="'ward' are text, but in fit they were numbers"):
        same(model.predict(table.astype({"ward": str})), model.predict(table.assign(ward=-1)))


def test_types_that_numpy_lacks():
    table = pl.from_pandas(LIVE)
    same(fitted().predict_proba(table.cast({"who": pl.Int128})), fitted().predict_proba(LIVE))
    with pytest.raises(ValueError, match="Column 'price' has cells that hold several"):
        fitted().predict(table.with_columns(price=pl.struct("price", "age")))


def test_a_new_shop_starts_from_its_regions_level_though_the_table_has_only_ids():
    rng, shop = np.random.default_rng(0), np.arange(600) % 100
    table = pd.DataFrame({"region": shop % 5, "shop": shop})
    own = rng.normal(size=100)
    model = GroupedRegressor(quick_regressor(family="gaussian"), groups=["region", "shop"])
    model.fit(table, 10 * table["region"] + own[shop] + rng.normal(size=600) / 2)
    assert model.predict(table[:5].assign(shop=-1)) == pytest.approx([0, 10, 20, 30, 40], abs=2)
    assert np.abs(model.predict(table[:100]) - 10 * (shop[:100] % 5) - own).mean() < 0.4


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_table_of_ids_gives_shrunken_means(frame):
    rng, who = np.random.default_rng(0), np.arange(800) % 200
    targets, table = rng.normal(size=200)[who] + 2 * rng.normal(size=800), frame({"who": who})
    model = GroupedRegressor(quick_regressor(max_iter=100), groups="who").fit(table, targets)
    slope = np.polyfit(targets.reshape(4, 200).mean(0), model.predict(table[:200]), 1)[0]
    assert slope == pytest.approx(0.5, abs=0.17)


@pytest.mark.parametrize("container", [np.array, list, pd.Series])
def test_a_mask_of_categorical_features_may_come_in_any_container(container):
    mask = container(X.columns == "age")
    same(encoded(X, categorical_features=mask), encoded(X, categorical_features=["age"]))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"categorical_features": [False, True]}, "mask of 2 entries, but X has 5 columns"),
        ({"categorical_features": [True, "age"]}, "categorical_features has the truth value True"),
        ({"groups": list(X.columns == "who")}, "groups has the truth value False"),
        ({"order_by": True}, "order_by has the truth value True"),
        ({"order_by": "who"}, "'who' is in both groups and order_by"),
        ({"groups": ["who", "member"], "order_by": 3}, "'member' is in both groups and order_by"),
        ({"exposure": "who"}, "'who' is both the tasks' id and the exposure"),
        ({"pooled_estimator": KMeans()}, "pooled_estimator must be a regressor"),
    ],
)
def test_a_senseless_role_is_refused(params, message):
    model = GroupedRegressor(quick_regressor(max_iter=1), groups="who", family="poisson")
    with pytest.raises(ValueError, match=message):
        model.set_params(**params).fit(X, X["who"] % 3)


def test_the_time_may_also_be_the_exposure():
    model = GroupedRegressor(quick_regressor(max_iter=1), groups="who", family="poisson", holdout=0)
    table = X.assign(days=1 + X.index % 9)
    model.set_params(order_by="days", exposure="days").fit(table, X["who"] % 3).refit()
    once, twice = (model.predict(table.assign(days=days)) for days in (1, 2))
    np.testing.assert_allclose(twice, 2 * once, rtol=1e-5)


def test_no_two_encoded_columns_have_one_name():
    levels = np.array(["count", "count_2", "effect0", "a", *(f"z{n}" for n in range(66))])
    table = X.assign(c=levels[X.index % 70], c_a=X["price"] ** 2)
    encoder = encoder_of(table)
    names = encoder.get_feature_names_out().tolist()
    assert len(set(names)) == len(names) == encoder.transform(table).shape[1]
    same(encoder.transform(table)[:, names.index("c_count_2")], table["c"] == "count_2")


@pytest.mark.parametrize(("n_levels", "has_mean_target"), [(64, False), (65, True)])
def test_a_category_gets_its_mean_target_only_if_some_level_has_no_column(
    n_levels, has_mean_target
):
    table = X.assign(c=[f"level{row % n_levels}" for row in X.index])
    assert ("c_effect0" in encoder_of(table).get_feature_names_out()) == has_mean_target
