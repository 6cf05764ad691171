"""A scaler that saw the held-out tasks costs nothing if it cancels, and everything if not."""

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    RobustScaler,
    StandardScaler,
)

from skmeta import TaskWise
from skmeta.datasets import make_linear_tasks
from tests.helpers import lines, long_table, quick, quick_regressor


def awkward(seed):
    """Unequal units, counts, a constant, and for each of ten tasks a flag that only it has."""
    rng, tasks = np.random.default_rng(seed), make_linear_tasks(40, 30, random_state=seed)
    return [
        (np.c_[X * [1, 1e3, 1e-3, 5, 1] + 50, rng.geometric(0.2, 30), np.ones(30), flags], y)
        for task, (X, y) in enumerate(tasks)
        for flags in [np.outer(rng.random(30) < 0.2, np.arange(10) == task)]
    ]


TASKS = awkward(0)


def behind(*steps, tasks=TASKS, **params):
    return make_pipeline(*map(TaskWise, steps), quick(adapt_layers="last", **params)).fit(tasks)


@pytest.fixture(scope="module")
def alone():
    return quick(adapt_layers="last").fit(TASKS)


CANCEL = {
    "standard": [StandardScaler()],
    "in place": [StandardScaler(copy=False)],
    "two": [RobustScaler(), MaxAbsScaler()],
    "nested, after a fixed step": [FunctionTransformer(), make_pipeline(MinMaxScaler((-1, 3)))],
    "some columns": [make_column_transformer((StandardScaler(), [0, 1]), remainder="passthrough")],
    "only selecting": [make_column_transformer(("passthrough", slice(0, 17)))],
}


@pytest.mark.parametrize("steps", CANCEL)
def test_the_model_and_its_certificates_are_as_without_it(steps, alone):
    pipe = behind(*CANCEL[steps], tasks=awkward(0))
    X = np.concatenate([X for X, _ in awkward(1)])
    np.testing.assert_allclose(pipe.predict_proba(X.copy()), alone.predict_proba(X), atol=1e-3)
    # Rows are split by a shuffle that their values seed, so the measurements differ by chance.
    assert pipe[-1].certified_bound_ == pytest.approx(alone.certified_bound_, abs=0.06)
    assert pipe[-1].holdout_certificate_.value == pytest.approx(
        alone.holdout_certificate_.value, abs=0.01
    )


def test_on_a_long_table_in_float32_for_a_regressor_and_around_a_search():
    X, y, groups = long_table(lines(40, 20, 0))
    pipe = make_pipeline(StandardScaler(), quick_regressor(family="gaussian", max_iter=20))
    pipe.fit(X.astype("f4"), y, pacbayesmetaregressor__groups=groups)
    assert pipe[-1].holdout_certificate_.beats_baseline
    search = GridSearchCV(quick(), {"max_iter": [1, 2]}, cv=2)
    c = (
        make_pipeline(TaskWise(StandardScaler()), search)
        .fit(TASKS)[-1]
        .best_estimator_.certificate_
    )
    assert (c.reason, c.n_candidates) == (None, 2)


class Sneaky(StandardScaler):
    def transform(self, X):
        return super().transform(X).clip(max=1e3)


DO_NOT = {
    "no scaling of ours": ([StandardScaler()], {"standardize": False}),
    "our preprocessor after it": ([StandardScaler()], {"preprocessor": PCA()}),
    "PCA": ([PCA()], {}),
    "selection": ([SelectKBest(lambda X, y: X.std(0), k=3)], {}),
    "an imputer with nothing to fill": ([SimpleImputer()], {}),
    "clipping": ([MinMaxScaler(clip=True)], {}),
    "a subclass": ([Sneaky()], {}),
    "a function after it": ([StandardScaler(), FunctionTransformer(np.tanh)], {}),
    "one bad part": ([make_column_transformer((StandardScaler(), [0]), (PCA(), [1, 2]))], {}),
}


@pytest.mark.parametrize("case", DO_NOT)
@pytest.mark.usefixtures("few_steps")
def test_anything_else_that_learned_voids_them(case):
    meta = behind(*DO_NOT[case][0], **DO_NOT[case][1])[-1]
    for certificate in (meta.certificate_, meta.holdout_certificate_):
        assert "preprocessor=" in certificate.reason


def test_whether_it_cancels_depends_on_the_data():
    """Columns that look like pixels share one scale, so the scaler's own must not change."""
    rng = np.random.default_rng(0)
    shades = rng.normal(8, 5, (20, 30, 16)).repeat(4, axis=2)  # so that neighbours are alike
    images = rng.normal(shades).round().clip(0, 16)
    tasks = [(X, rng.integers(2, size=30)) for X in images]
    assert behind(MinMaxScaler(), tasks=tasks)[-1].certificate_.reason is None
    for column, (X, _) in enumerate(tasks):
        X[0, column] = 17
    assert "preprocessor=" in behind(MinMaxScaler(), tasks=tasks)[-1].certificate_.reason


def test_a_column_that_never_varied_has_no_effect(alone):
    X = TASKS[0][0]
    np.testing.assert_array_equal(
        alone.predict_proba(X + 50 * (np.arange(17) == 6)), alone.predict_proba(X)
    )
