"""A transformer that looks at a whole batch would be measured otherwise than it is used."""

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, scale

from skmeta import GroupedClassifier, PACBayesClassifier, TaskWise, adapt, certify
from skmeta.datasets import make_linear_tasks
from skmeta.metrics import make_bound_scorer
from tests.helpers import long_table, quick

[(X, y)] = make_linear_tasks(1, 200, random_state=9)


def with_noise(X):
    return X + 0.01 * np.random.default_rng().normal(size=X.shape)


def only_whole_tasks(X):
    assert len(X) == 30
    return X


def certificates(step, tasks, fresh):
    pipe = make_pipeline(TaskWise(step), quick(holdout=4)).fit(tasks)
    model = adapt(pipe, X[:30], y[:30])
    return [
        pipe[-1].holdout_certificate_,
        certify(pipe, fresh, method="holdout"),
        model[-1].certificate_,
        certify(model, X[30:60], y[30:60]),
    ]


def test_centring_each_batch_voids_every_certificate(tasks, fresh):
    step = FunctionTransformer(scale)
    alone = make_pipeline(step, PACBayesClassifier(random_state=0)).fit(X, y)
    one_by_one = [alone.predict(row[None])[0] for row in X[:60]]
    assert alone.score(X, y) > 0.9 > 0.7 > np.mean(one_by_one == y[:60])
    for certificate in (alone[-1].certificate_, *certificates(step, tasks, fresh)):
        assert "which rows come with it. Compute such features beforehand" in certificate.reason
    assert make_bound_scorer()(make_pipeline(TaskWise(step), quick()).fit(tasks), fresh) == -1


@pytest.mark.parametrize("function", [np.tanh, with_noise, only_whole_tasks])
def test_other_functions_void_nothing(function, tasks, fresh):
    assert not any(c.reason for c in certificates(FunctionTransformer(function), tasks, fresh))


def test_a_grouped_estimator_refuses_it(tasks):
    rows, labels, groups = long_table(tasks)
    step = make_column_transformer((FunctionTransformer(scale), [0]), remainder="passthrough")
    with pytest.raises(ValueError, match="which rows come with it"):
        GroupedClassifier(make_pipeline(step, quick()), groups=5).fit(np.c_[rows, groups], labels)
