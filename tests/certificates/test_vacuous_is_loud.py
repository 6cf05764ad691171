"""`fit` says once that its certificate promises nothing, why, and what would help."""

import warnings

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skmeta import GroupedClassifier, PACBayesClassifier, TaskWise, VacuousCertificateWarning
from skmeta.datasets import make_linear_tasks
from skmeta.plot import BoundComparisonDisplay
from tests.helpers import long_table, quick

TASKS = make_linear_tasks(24, 12, random_state=0)


def said(estimator, *data):
    with warnings.catch_warnings(record=True, action="always") as caught:
        estimator.fit(*data)
    return [each for each in caught if each.category is VacuousCertificateWarning]


def test_behind_a_transformer_it_names_the_preprocessor_and_keeps_the_terms():
    pipe = make_pipeline(TaskWise(PCA()), quick())
    [warning] = said(pipe, TASKS)
    assert "step 'taskwise' was fitted on the same data" in str(warning.message)
    assert "preprocessor=" in str(warning.message)
    c = pipe[-1].certificate_
    assert len(c.risks) == len(c.kls) == len(c.sizes) == 6
    assert c.empirical_error == pytest.approx(np.mean(c.risks))
    assert (c.value, c.task_term) == (1, None)
    assert not c.beats_baseline
    with pytest.raises(ValueError, match="Pass fresh tasks"):
        BoundComparisonDisplay.from_certificate(c)


@pytest.mark.parametrize("n_tasks", [5, 15])
def test_with_few_tasks_it_says_how_many_it_takes(n_tasks):
    meta = quick()
    [warning] = said(meta, TASKS[:n_tasks])
    assert warning.filename == __file__
    for part in (f"only {n_tasks}.", "takes 20 tasks", "116 for one as low as 10%", "Each adapted"):
        assert part in str(warning.message)
    assert len(meta.certificate_.risks) == n_tasks


def test_with_few_tasks_behind_a_transformer_it_gives_both_causes():
    [warning] = said(make_pipeline(TaskWise(PCA()), quick()), TASKS[:8])
    assert "preprocessor=" in str(warning.message)
    assert "takes 20 tasks" in str(warning.message)


def test_a_formula_that_comes_out_too_high_names_its_largest_part():
    [warning] = said(quick(certificate_bound="fast_rate"), TASKS)
    assert "The largest part is for having few" in str(warning.message)


def test_a_search_warns_only_of_its_winner_and_a_good_fit_not_at_all():
    assert len(said(GridSearchCV(quick(), {"max_iter": [1, 2]}, cv=2), TASKS[:8])) == 1
    assert not said(GridSearchCV(quick(), {"max_iter": [1, 2]}, cv=2), TASKS)


def test_the_other_estimators_warn_once_too():
    X, y, groups = long_table(TASKS)
    table, grouped = np.c_[X, groups], GroupedClassifier(quick(), groups=5)
    [warning] = said(grouped, table[:120], y[:120])
    assert "takes 20 tasks" in str(warning.message)
    assert warning.filename == __file__
    assert not said(grouped, table, y)
    assert not said(grouped.set_params(holdout=0), table, y)  # the user has asked for none
    assert (
        len(said(make_pipeline(PCA(), PACBayesClassifier(max_iter=5, random_state=0)), X, y)) == 1
    )
