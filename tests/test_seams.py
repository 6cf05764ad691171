"""A new likelihood, loss or base learner needs no change anywhere else."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from skmeta import PACBayesClassifier, PACBayesMetaClassifier
from skmeta._families.likelihoods import Categorical, Likelihood
from skmeta._families.targets import Classes
from skmeta._learners.all_layers.predictors import FixedWeights, GaussianStack, WeightStack
from skmeta._learners.base import BaseLearner, Solver
from skmeta.losses import Loss
from tests.helpers import QUICK, quick


@dataclass(frozen=True)
class OneLogit(Likelihood):
    n_outputs, outputs_in_words, chance_risk = 1, "one logit", np.log(2)

    def losses(self, outputs, y):
        return torch.nn.functional.softplus((1 - 2 * y) * outputs[:, 0])

    def decide(self, outputs):
        return (outputs[:, 0] > 0).long()

    def tempered(self, outputs, temperature):
        return outputs / temperature

    def best_constant(self, y, row_weights):
        return (y.double() @ row_weights / row_weights.sum()).logit()[None]


def test_another_likelihood_trains_adapts_and_certifies(tasks, fresh):
    class Meta(PACBayesMetaClassifier):
        def _likelihood(self, targets):
            return OneLogit()

    meta = Meta(**QUICK, random_state=0).fit(tasks)
    assert len(meta.prior_.mean) == 6 * 8 + 9
    assert meta.adapt(fresh[0]).score(*fresh[0]) > 0.8
    for method in ("bound", "holdout"):
        assert meta.certify(fresh, method=method).empirical_error < 0.3


def test_the_written_out_slopes_are_autograds():
    torch.manual_seed(0)
    arguments = torch.randn(2, 3, 4), torch.randint(3, (2, 4)), torch.rand(2, 4)
    torch.testing.assert_close(
        Categorical(3).risks_and_slopes(*arguments),
        Likelihood.risks_and_slopes(Categorical(3), *arguments),
    )


def test_certificates_count_whichever_loss_they_get(meta, fresh, monkeypatch):
    class Halved(Loss):
        def __call__(self, y_true, y_pred):
            return (y_true != y_pred) / 2

    def risks():
        transfer = (meta.certify(fresh, method=method) for method in ("bound", "holdout"))
        return [c.empirical_error for c in (*transfer, meta.adapt(fresh[0]).certificate_)]

    whole = risks()
    monkeypatch.setattr(Classes, "default_loss", Halved())
    assert risks() == pytest.approx(np.array(whole) / 2)


class StaysAtThePrior(BaseLearner):
    unadapted_gibbs = None

    def model_bytes(self, sizes):
        return 0

    def solver(self, runtime):
        return Staying(self, self.network_on(runtime.device))

    def stacks(self, sizes, network):
        yield np.arange(len(sizes))

    def n_steps(self, sizes):
        return 0 * sizes

    @property
    def unadapted(self):
        return FixedWeights(self.prior.mean)


class Staying(Solver):
    def fixed(self, rows):
        return WeightStack(
            self.network, self.learner.likelihood, self.gibbs(rows)[0].mean, np.ones(len(rows))
        )

    def gibbs(self, rows):
        prior = self.learner.prior.on(self.network.device)
        shift = torch.zeros(len(rows), prior.n_coordinates)
        return GaussianStack.of(self.network, prior, shift, shift + 1), np.zeros(len(rows))


def test_another_base_learner_adapts_scores_and_certifies(tasks, fresh):
    meta = quick().fit(tasks)
    old = meta._learner
    learner = StaysAtThePrior(old.network, old.targets, old.likelihood, old.prior, old.settings)
    meta.prior_, meta._fixed = replace(meta.prior_, _learner=learner), learner.unadapted
    X, y = fresh[0]
    for model in (meta.adapt_many(fresh)[0], PACBayesClassifier(meta.prior_).fit(X, y)):
        np.testing.assert_array_equal(model.predict_proba(X), meta.predict_proba(X))
        assert (model.n_iter_, model.certificate_.kls) == (0, (0,))
    assert meta.certify(fresh).kls == (0,) * 12
    assert meta.score(fresh) > 0.6
