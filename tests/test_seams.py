"""A family, a learner and a bound can each be added from outside, with no other change."""

import os
import pickle
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from skmeta import PACBayesMetaClassifier, certify
from skmeta._data.rows import Rows
from skmeta._families.base import Family
from skmeta._families.categorical import Classes
from skmeta._families.gaussian import Gaussian
from skmeta._families.poisson import Poisson
from skmeta._learners.all_layers.learner import AllLayersLearner
from skmeta._learners.all_layers.predictors import GaussianStack, WeightStack
from skmeta._learners.all_layers.trainer import AllLayersTrainer
from skmeta._learners.base import Solver
from skmeta.bounds import Bound
from tests.helpers import QUICK, quick

ROOT = Path(__file__).parents[1]


def saved(estimator):
    return pickle.loads(pickle.dumps(estimator))


USES_THE_NEW_FAMILY = """
import pickle
import numpy as np
import skmeta
from tests.helpers import QUICK

assert skmeta.__file__.startswith({folder!r})
rng = np.random.default_rng(0)
X = rng.normal(size=(100, 30, 2))
means = X[..., 0] + 2 * rng.normal(size=(100, 1))
tasks = list(zip(X, means + 0.3 * rng.standard_t(3, size=means.shape)))
for layers in ("all", "last"):
    params = QUICK | dict(adapt_layers=layers, max_iter=40, adapt_max_iter=20)
    meta = skmeta.PACBayesMetaRegressor(family="log_cosh", random_state=0, **params)
    saved = pickle.dumps(meta.fit(tasks[:40]).prior_)
    assert meta.family_ == "log_cosh"
    assert b"log_cosh" in saved and b"LogCosh" not in saved  # by name, so the code may move
    prior = pickle.loads(saved)
    answers = [model.predict(rows) for model, rows in zip(prior.adapt_many(tasks[40:]), X[40:])]
    assert np.abs(answers - means[40:]).mean() < 0.5
    assert skmeta.certify(prior, tasks[40:], method="holdout").beats_baseline
"""


def test_the_family_in_the_docs_works_with_one_file_and_one_line(tmp_path):
    page = (ROOT / "docs" / "architecture.md").read_text()
    [source] = re.findall(r"```py\n(# skmeta/_families/log_cosh.py\n.*?)```", page, re.DOTALL)
    [line] = re.findall(r'`("log_cosh": .*?,)`', page)
    package = shutil.copytree(ROOT / "skmeta", tmp_path / "skmeta")
    (package / "_families" / "log_cosh.py").write_text(source)
    table = package / "_families" / "__init__.py"
    table.write_text(table.read_text().replace('    "gamma":', f'    {line}\n    "gamma":'))
    subprocess.run(
        [sys.executable, "-c", USES_THE_NEW_FAMILY.format(folder=str(tmp_path))],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        check=True,
    )


@pytest.mark.parametrize("family", [Classes(np.arange(3)), Gaussian(), Poisson()], ids=type)
def test_the_written_out_gradient_is_autograds(family):
    torch.manual_seed(0)
    outputs = torch.randn(2, family.n_outputs, 4, requires_grad=True)
    y, weights = torch.randint(2, (2, 4)), torch.rand(2, 4)
    risks = (family.losses(outputs, y) * weights).sum(1)
    expected = risks, torch.autograd.grad(risks.sum(), outputs)[0]
    for method in {type(family).risks_and_gradient, Family.risks_and_gradient}:
        torch.testing.assert_close(method(family, outputs.detach(), y, weights), expected)


def test_the_logistic_link_is_the_softmax_of_two_classes():
    torch.manual_seed(0)
    family, latents, y = Classes(np.arange(2)), torch.randn(2, 1, 4), torch.randint(2, (2, 4))
    logits = family.link.outputs(latents)
    torch.testing.assert_close(family.link.losses(latents, y), family.losses(logits, y))
    gradient = family.gradient_hessian(logits, y)[0][:, 1:]
    torch.testing.assert_close(family.link.gradient_hessian(latents, y)[0], gradient)


class StaysAtThePrior(AllLayersLearner):
    def solver(self, runtime):
        return Staying(self, self.network_on(runtime.device))


class Staying(Solver):
    def fixed(self, rows):
        weights = self.gibbs(rows)[0].mean
        return WeightStack(self.network, self.learner.family, weights, np.ones(len(rows)))

    def gibbs(self, rows):
        prior = self.learner.prior.on(self.network.device)
        shift = torch.zeros(len(rows), prior.n_coordinates)
        return GaussianStack.of(self.network, prior, shift, shift + 1), np.zeros(len(rows))


class TrainsButStays(AllLayersTrainer):
    def finish(self, draw_seed):
        learner, hyper_kl = super().finish(draw_seed)
        return StaysAtThePrior(
            learner.network, learner.family, learner.prior, learner.settings
        ), hyper_kl


class MetaStaying(PACBayesMetaClassifier):
    def _trainers(self, family):
        return [TrainsButStays]


def test_a_learner_trains_adapts_and_is_saved_and_its_certificates_are_of_what_it_does():
    # Each task has a label of its own. Training's posteriors learn that, but this learner does not.
    tasks = [(np.random.default_rng(i).normal(size=(30, 2)), np.full(30, i % 2)) for i in range(80)]
    meta = saved(MetaStaying(**QUICK, holdout=0.5, random_state=0).fit(tasks))
    assert quick(holdout=0.5).fit(tasks).holdout_certificate_.value < 0.2
    assert min(meta.certified_bound_, meta.holdout_certificate_.value) > 0.5
    assert meta.certificate_.kls == (0,) * 40
    X, y = tasks[0]
    np.testing.assert_array_equal(saved(meta.adapt(X, y)).predict_proba(X), meta.predict_proba(X))


class Pinsker(Bound):
    def formula(self, terms):
        nats = terms.hyper_kl + (4 * terms.n_tasks * terms.sizes.sqrt() / terms.delta).log()
        of_rows = ((terms.kls + nats) / (2 * terms.sizes)).sqrt().mean()
        return terms.risks.mean() + of_rows + (nats.mean() / (2 * terms.n_tasks)).sqrt()


def test_a_bound_trains_certifies_and_is_saved(tasks, fresh):
    meta = quick(Pinsker(), certificate_bound=Pinsker(), adapt_layers="last").fit(tasks)
    c = certify(saved(meta.prior_), fresh * 1)
    assert c.formula == "Pinsker()"
    assert c.value == pytest.approx(min(1, Pinsker().evaluate(c.risks, c.kls, c.sizes)))
    assert (meta.prior_.mean != quick(adapt_layers="last").fit(tasks).prior_.mean).any()


def test_rows_keep_their_weights_offsets_and_times():
    rows = Rows.of([(np.arange(start, start + 4)[:, None], np.zeros(4)) for start in (0, 4, 8)])
    rows = replace(rows, weight=rows.X[:, 0] + 1, offset=rows.X[:, 0] + 2, time=rows.X[:, 0] + 3)
    support, query = rows.episodes(
        np.array([2, 0, 0]), np.array([1, 2, 3]), np.random.default_rng(0)
    )
    assert sorted(support.followed_by(query).X[:, 0]) == sorted(
        [*range(4), *range(4), *range(8, 12)]
    )
    for part in (support, query.first(2), rows.select([1]), support.followed_by(query)):
        columns = np.stack([part.weight - 1, part.offset - 2, part.time - 3], 1)
        assert (columns == part.X).all()
        assert part.sizes.sum() == len(part.y)
