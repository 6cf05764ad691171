"""A prior carries its guarantee, and the bound that the user named is in view."""

import pickle
from dataclasses import replace
from functools import cache

import joblib
import pytest
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skmeta import GroupedClassifier, PACBayesClassifier, TaskWise, extract_prior
from skmeta._certificates.by_bound import under_bound, under_other_bound
from skmeta._certificates.record import voided
from skmeta.bounds import BettingBound, FastRateBound, KLBound, MLAPBound
from skmeta.datasets import make_linear_tasks
from skmeta.plot import BoundComparisonDisplay
from tests.helpers import DATA, lines, long_table, quick, quick_regressor, words

TASKS = make_linear_tasks(120, 30, random_state=0)


def last(*args, **params):
    return quick(*args, **{"adapt_layers": "last", "holdout": 100} | params)


@cache
def search():
    pipe = make_pipeline(TaskWise(StandardScaler()), last(FastRateBound(), holdout=0.8))
    grid = {"pacbayesmetaclassifier__bound__lam_task": [1, 4]}
    return GridSearchCV(pipe, grid, cv=2).fit(TASKS)


def test_a_saved_prior_prints_the_certificates_of_its_search_without_any_single_task():
    meta = search().best_estimator_[-1]
    prior = pickle.loads(pickle.dumps(extract_prior(search())))
    assert prior.certified_bound_ == meta.certified_bound_ < 0.5
    for name in ("certificate_", "holdout_certificate_"):
        c = getattr(prior, name)
        assert str(c) == str(getattr(meta, name))
        assert c.n_candidates == 2
        assert c.risks == c.kls == c.sizes == c.n_draws == c.suspects == ()
    with pytest.raises(ValueError, match="A prior does not keep them"):
        BoundComparisonDisplay.from_certificate(prior.certificate_)


def test_a_regressors_prior_and_an_adapted_models_have_them_too():
    meta = quick_regressor(family="gaussian", holdout=20).fit(lines(30, 10, 0))
    model = meta.adapt(lines(1, 10, 1)[0])
    assert str(model.prior_.certificate_) == str(meta.certificate_)
    assert model.fit(*lines(1, 10, 2)[0]).prior_.certificate_ == meta.prior_.certificate_


def test_what_voids_the_meta_learners_certificate_voids_the_priors():
    prior = extract_prior(make_pipeline(TaskWise(PCA(3)), last()).fit(TASKS))
    assert "was fitted on the same data" in prior.holdout_certificate_.reason
    prior = last(holdout=0).fit(TASKS[:8]).prior_
    assert (prior.certified_bound_, prior.holdout_certificate_) == (1, None)


def test_a_step_that_was_fitted_around_a_frozen_meta_learner_is_named(meta):
    pipe = make_pipeline(StandardScaler(), FrozenEstimator(meta)).fit(*long_table(TASKS)[:2])
    assert "assumes that the pipeline's step" in words(extract_prior(pipe).holdout_certificate_)


@pytest.mark.parametrize(
    "change", [{"kl_weight": 9}, {"bound": "mlap"}, {"class_weight": {1: 5}}, {"delta": 0.5}]
)
def test_a_prior_that_adapts_in_another_way_has_lost_them(meta, change):
    prior = PACBayesClassifier(meta.prior_, **change).fit(*TASKS[0]).prior_
    assert "differ from those that were certified" in prior.certificate_.reason
    assert prior.holdout_certificate_ is None


def test_a_prior_with_no_certificate_says_why():
    alone = PACBayesClassifier(max_iter=2, random_state=0).fit(*TASKS[0])
    assert "learned from no tasks" in alone.prior_.certificate_.reason
    X, y, who = long_table(TASKS[:8])
    X[:, 0] = who
    grouped = GroupedClassifier(quick(adapt_layers="last"), groups=0).fit(X, y)
    assert "part of a grouped model" in extract_prior(grouped.estimator_).certificate_.reason


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", ["format_2/prior", "format_3/extracted_prior"])
def test_so_does_one_from_an_older_file_even_if_it_is_saved_again(name):
    prior = pickle.loads(pickle.dumps(joblib.load(DATA / f"{name}.joblib")["saved"]))
    assert prior.certified_bound_ == 1
    for c in (prior.certificate_, prior.holdout_certificate_):
        assert "saved by an earlier release" in words(c)


@pytest.mark.parametrize("layers", ["last", "all"])
def test_the_named_bound_is_shown_beside_the_one_that_certifies(layers):
    def fit(certificate_bound):
        bound = KLBound(pooled=False)
        return last(bound, certificate_bound=certificate_bound, adapt_layers=layers).fit(TASKS)

    own, other = fit(KLBound(pooled=False)), fit("betting")
    assert own.training_bound_certificate_ is own.certificate_
    assert "Your bound" not in words(own.certificate_)
    assert other.training_bound_certificate_ == own.certificate_
    assert other.certificate_.formula.startswith("BettingBound")
    shown = words(own.certificate_).split("at most ")[1].split(",")[0]
    line = f"Your bound, KLBound(pooled=False), gives {shown}. That is a separate promise"
    assert line in words(other.certificate_)
    assert line in words(other.prior_.certificate_)


@pytest.mark.parametrize("evaluate", [under_bound, under_other_bound])
def test_another_bound_neither_revives_a_certificate_nor_keeps_its_comparison(
    evaluate, meta, fresh
):
    sound = replace(meta.certify(fresh), _named_bound=("PowerBound()", 0.5))
    assert not evaluate(sound, KLBound()).is_vacuous
    still_void = evaluate(voided(sound, "an obstacle"), KLBound())
    assert (still_void.value, still_void.reason) == (1, "an obstacle")
    undefined = evaluate(replace(sound, sizes=(1,) * sound.n_tasks), MLAPBound())
    assert undefined.is_vacuous
    assert undefined._named_bound is None


def test_the_headline_is_never_the_lower_of_the_two():
    meta = last("betting", certificate_bound="mlap").fit(TASKS)
    assert meta.training_bound_certificate_.value < meta.certified_bound_
    assert meta.certificate_.formula == "MLAPBound()"


def test_it_pays_for_a_search_and_an_open_betting_bound_counts_as_itself():
    assert search().best_estimator_[-1].training_bound_certificate_.n_candidates == 2
    meta = last(BettingBound()).fit(TASKS)
    assert meta.training_bound_certificate_ is meta.certificate_


def test_each_of_the_two_is_vacuous_for_its_own_reasons():
    widths = {"hyper_prior_std": 1, "hyper_posterior_std": 1, "standardize": False}
    options = {"holdout": 0, "hidden_layer_sizes": (), "prior_rank": 0} | widths
    meta = quick("kl", certificate_bound="betting", **options).fit(TASKS)
    assert "holds only for tasks that the prior has not seen" in meta.certificate_.reason
    assert meta.training_bound_certificate_.reason is None
    meta = last("mlap", certificate_bound="kl").fit(make_linear_tasks(120, 1, random_state=0))
    assert "at least 2 rows" in meta.training_bound_certificate_.reason
    assert "Your bound, MLAPBound(), gives 100.0%, which is vacuous" in words(meta.certificate_)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_meta_learner_of_an_older_format_has_it_if_its_bound_certified():
    same = joblib.load(DATA / "format_2/meta_logistic.joblib")["saved"]
    assert same.training_bound_certificate_ == same.certificate_
    assert not same.certificate_.is_vacuous

    other = joblib.load(DATA / "format_3/preprocessed_pipeline.joblib")["saved"][-1]
    assert other.certificate_.formula == "BettingBound()"
    assert other.training_bound_certificate_.formula == "KLBound()"
    assert "kept no such certificate" in other.training_bound_certificate_.reason
