"""What a saved file may name, and how it meets a later or an earlier release."""

import dataclasses
import io
import pickle

import joblib
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skmeta import PACBayesClassifier, PACBayesMetaClassifier, TaskWise, adapt
from skmeta._learners.all_layers.posteriors import DescentConstants
from skmeta.bounds import KLBound
from skmeta.datasets import make_linear_tasks
from skmeta.metrics import make_bound_scorer, make_task_scorer
from skmeta.nn import ConvNet
from tests.helpers import ALL_BOUNDS, DATA, quick


def private_names_in(saved):
    found = set()

    class Spy(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("skmeta") and "._" in f"{module}.{name}":
                found.add(f"{module}.{name}")
            return super().find_class(module, name)

    Spy(io.BytesIO(pickle.dumps(saved))).load()
    return found


def test_a_file_names_no_private_class(meta, tasks, fresh):
    scoring = {"task": make_task_scorer(), "bound": make_bound_scorer(bound="mlap")}
    pipe = make_pipeline(TaskWise(StandardScaler()), quick("power"))
    search = GridSearchCV(pipe, {}, scoring=scoring, refit="task", cv=2).fit(tasks)
    images = make_linear_tasks(2, 6, n_features=256, random_state=0)
    model = meta.adapt(fresh[0])
    everything = [
        *(meta, model, model.to_module(), model.certify(fresh[1]), ALL_BOUNDS),
        *(search, adapt(search, fresh[0]), pipe[0].fit_transform(tasks)),
        quick(module=ConvNet(2, (1, 16, 16)), max_iter=2, kl_weight=1).fit(images),
    ]
    assert private_names_in(everything) == set()
    assert private_names_in(DescentConstants())  # the spy does see one


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("path", sorted(DATA.glob("format_[12]/*")), ids=lambda path: path.stem)
def test_an_older_file_is_saved_again_with_none(path):
    assert private_names_in(joblib.load(path)) == set()


def test_a_prior_knows_the_format_that_it_came_from(meta):
    old = joblib.load(DATA / "format_1.joblib")["prior"]
    assert old.format_version == 1
    assert pickle.loads(pickle.dumps(old)).format_version == meta.prior_.format_version == 4


def test_a_newer_format_is_a_clear_error(meta, monkeypatch):
    objects = meta, meta.prior_, meta.certificate_, quick(), KLBound(), TaskWise(StandardScaler())
    with monkeypatch.context() as patch:
        patch.setattr("skmeta._saving.versioned.FORMAT_VERSION", 5)
        files = [pickle.dumps(each) for each in objects]
    files.append(files[1].replace(b"KLBound", b"NewName"))
    for file in files:
        with pytest.raises(ValueError, match=r"format 5.*Upgrade skmeta"):
            pickle.loads(file)


@pytest.mark.parametrize(
    ("kind", "parameter"),
    [(PACBayesMetaClassifier, "prior_rank"), (PACBayesClassifier, "delta"), (KLBound, "verbose")],
)
def test_a_parameter_that_is_newer_than_the_file_takes_its_default(kind, parameter, monkeypatch):
    older = kind()
    vars(older).pop(parameter, None)
    file = pickle.dumps(older)
    if kind is KLBound:

        def init(self, pooled=True, verbose=7):
            self.pooled, self.verbose = pooled, verbose

        monkeypatch.setattr(KLBound, "__init__", init)
    loaded = pickle.loads(file)
    assert repr(loaded) == f"{kind.__name__}()"
    assert clone(loaded).get_params() == kind().get_params()


def results_under(prior):
    X, y = make_linear_tasks(1, 100, random_state=3)[0]
    model = PACBayesClassifier(prior).fit(X, y)
    return [*model.certificate_.kls, *model.predict_proba(X)[0]]


@pytest.fixture(scope="module")
def prior_and_results():
    meta = quick(prior_rank=1, adapt_max_iter="auto", kl_weight=0.1)
    prior = meta.fit(make_linear_tasks(8, 30, random_state=0)).prior_
    return prior, results_under(prior)


@pytest.mark.parametrize("name", [field.name for field in dataclasses.fields(DescentConstants)])
def test_the_learner_runs_with_the_constants_in_its_file(name, prior_and_results):
    other = {"step_counts": (20,), "longest_factor_step": 0.01, "epochs": 100}
    other |= {"smallest_std": 0.99, "smallest_risk": 0.9}
    prior, usual = prior_and_results
    state = prior.__getstate__()
    constants = state["_engine"]["learner"]["constants"]
    constants[name] = other.get(name) or type(constants[name])(constants[name] / 2)
    retuned = object.__new__(type(prior))
    retuned.__setstate__(state)
    assert not np.allclose(results_under(retuned), usual, rtol=1e-6)
