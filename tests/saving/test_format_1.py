"""Files that the first release saved. tests/data/write_format_1.py made them."""

import joblib
import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import estimator_html_repr

from skmeta import PACBayesClassifier, adapt
from tests.helpers import DATA, words

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
META_LEARNERS = ["meta_learner", "pipeline", "search", "convolutional"]
MODELS = ["adapted_model", "adapted_pipeline", "from_scratch"]


@pytest.fixture(params=["as saved", "saved again"])
def load(request, tmp_path):
    def load(name):
        path = (
            DATA / f"{name}.joblib" if name == "format_1" else DATA / "format_1" / f"{name}.joblib"
        )
        if request.param == "saved again":
            [path] = joblib.dump(joblib.load(path), tmp_path / "again.joblib")
        return joblib.load(path)

    return load


def assert_answers_as_then(model, file):
    probabilities = model.predict_proba(file["task"][0][:20])
    np.testing.assert_allclose(probabilities, file["probabilities"], atol=1e-3)
    last = model[-1] if isinstance(model, Pipeline) else model
    assert last.certified_bound_ == pytest.approx(file["bound"], abs=2e-3)
    assert "confidence" in str(last.certificate_)


@pytest.mark.parametrize("name", META_LEARNERS)
def test_a_meta_learner_adapts_as_it_did(load, name):
    file = load(name)
    assert_answers_as_then(adapt(file["saved"], file["task"]), file)
    assert set(file["saved"].predict(file["task"][0])) <= set(file["task"][1])


@pytest.mark.parametrize("name", MODELS)
def test_a_model_predicts_as_it_did(load, name):
    file = load(name)
    assert_answers_as_then(file["saved"], file)


@pytest.mark.parametrize("name", ["adapted_model", "adapted_pipeline"])
def test_the_clone_of_an_adapted_model_fits_as_it_did(load, name):
    file = load(name)
    assert_answers_as_then(clone(file["saved"]).fit(*file["task"]), file)


@pytest.mark.parametrize("name", [*META_LEARNERS, *MODELS, "unfitted"])
def test_an_estimator_prints_and_clones(load, name):
    saved = load(name)["saved"]
    assert repr(clone(saved)) == repr(saved)
    assert "PACBayes" in repr(saved)
    assert "PACBayes" in estimator_html_repr(saved)


@pytest.mark.usefixtures("few_steps")
def test_an_unfitted_estimator_fits(load):
    file = load("unfitted")
    assert file["saved"].fit(file["training_tasks"]).adapt(file["task"]).score(*file["task"]) > 0.8


def test_a_prior_with_factors_adapts_to_a_large_task_as_it_did(load):
    file = load("prior_with_factors")
    assert repr(file["saved"]) == "MetaPrior(n_weights=66, rank=3, classes=['no', 'yes'])"
    model, then = PACBayesClassifier(file["saved"]).fit(*file["task"]), file["probabilities"]
    assert model.certified_bound_ == pytest.approx(file["bound"], abs=5e-4)
    # So long a descent magnifies rounding: that release itself differs by 0.2 between processors.
    is_sure = then.min(1) < 0.01
    np.testing.assert_allclose(
        model.predict_proba(file["task"][0][:20])[is_sure], then[is_sure], atol=0.03
    )


def test_a_search_keeps_its_scorers(load):
    file = load("search")
    search = file["saved"]
    assert search.score(file["fresh"]) == pytest.approx(file["score"], abs=2e-3)
    assert -1 <= search.scorer_["bound"](search, file["fresh"]) < -0.2


def test_an_adapted_model_keeps_its_draws_and_says_that_it_cannot_check(load):
    file = load("adapted_model")
    X, _ = load("search")["fresh"][1]
    np.testing.assert_array_equal(file["saved"].predict_randomized(X, 0), file["drawn"])
    assert "cannot check which rows it was adapted on" in words(file["saved"].certify(file["task"]))


def test_a_meta_learner_says_that_it_cannot_check(load):
    file = load("meta_learner")
    assert "The prior cannot check" in words(file["saved"].certify(file["training_tasks"]))


def test_an_exported_module_runs(load):
    file = load("exported_module")
    logits = file["saved"](torch.tensor(file["task"][0][:20]))
    np.testing.assert_allclose(logits.softmax(1).detach(), file["probabilities"], atol=1e-5)


def test_transformed_tasks_are_a_list(load):
    tasks = load("transformed_tasks")
    assert isinstance(tasks, list)
    assert [X.shape for X, _ in tasks] == [(30, 5), (30, 5)]


def test_certificates_keep_every_field_and_print(load):
    certificates = load("certificates")
    for certificate, fields in certificates.values():
        assert {name: getattr(certificate, name) for name in fields} == fields
        assert ("Vacuous" in str(certificate)) == (fields["value"] == 1)
        assert "<li>" in certificate._repr_html_()
    assert "KLBound()" in str(certificates["loose"][0])


def test_a_prior_a_meta_learner_and_a_model_in_one_file(load):
    saved = load("format_1")
    X, y = saved["task"]
    np.testing.assert_allclose(saved["meta"].predict_proba(X), saved["prior_answers"], atol=1e-6)
    for model in (
        saved["model"],
        saved["meta"].adapt(X, y),
        PACBayesClassifier(saved["prior"]).fit(X, y),
    ):
        np.testing.assert_allclose(model.predict_proba(X), saved["adapted_answers"], atol=0.01)
        assert model.certified_bound_ == pytest.approx(saved["certified_bound"], abs=0.01)
    assert "confidence" in str(saved["meta"].holdout_certificate_)
