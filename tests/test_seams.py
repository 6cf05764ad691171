"""A family, a learner and a bound can each be added from outside, with no other change."""

import pickle
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from skmeta import PACBayesMetaClassifier, PACBayesMetaRegressor, certify
from skmeta._data.rows import Rows
from skmeta._families.base import Family, HeadRecipe
from skmeta._families.categorical import Classes
from skmeta._families.gaussian import Gaussian
from skmeta._families.links import Logistic
from skmeta._families.numbers import Numbers
from skmeta._learners.all_layers.learner import AllLayersLearner
from skmeta._learners.all_layers.predictors import GaussianStack, WeightStack
from skmeta._learners.all_layers.trainer import AllLayersTrainer
from skmeta._learners.base import Solver
from skmeta.bounds import Bound
from tests.helpers import QUICK, quick


def saved(estimator):
    return pickle.loads(pickle.dumps(estimator))


@dataclass(frozen=True, eq=False)
class Counts(Numbers):
    """Poisson counts, with the log of the mean as the output."""

    has_noise, chance_risk, head_recipes = False, 2.0, (HeadRecipe(),)

    def refit(self, mean_loss):
        return self

    def for_training(self, rows):
        return rows.y.astype(np.float32), None

    def losses(self, latents, y):
        logs = latents[..., 0, :].clamp(max=10)
        return logs.exp() - y * logs + (y.xlogy(y) - y).to(logs.dtype)

    def slopes_and_curvatures(self, latents, y):
        means = latents.clamp(max=10).exp()
        return means - y[:, None], means[:, 0]

    def decide(self, outputs):
        return outputs[:, 0].double().exp()

    def stds(self, outputs):
        return self.decide(outputs).sqrt()

    def tempered(self, outputs, temperature):
        return outputs

    def best_constant(self, y, row_weights):
        return (y.double() @ row_weights / row_weights.sum()).log()[None]


class MetaCounts(PACBayesMetaRegressor):
    _family_kind = Counts


@pytest.mark.parametrize("layers", ["all", "last", "auto"])
def test_a_family_trains_under_every_learner_certifies_and_is_saved(layers):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 30, 2))
    means = np.exp(1 + 0.5 * X[..., 0] + 0.7 * rng.normal(size=(100, 1)))
    tasks = list(zip(X, rng.poisson(means), strict=True))
    meta = MetaCounts(
        family="poisson",
        **QUICK | {"adapt_layers": layers, "max_iter": 60, "adapt_max_iter": 20},
        random_state=0,
    )
    prior = saved(meta.fit(tasks[:40]).prior_)
    answers = np.array(
        [saved(m).predict(X[40 + i]) for i, m in enumerate(prior.adapt_many(tasks[40:]))]
    )
    assert answers.min() > 0
    assert np.abs(np.log(answers / means[40:])).mean() < 0.25
    assert certify(prior, tasks[40:], method="holdout").beats_baseline
    assert certify(prior, tasks[40:]) == meta.certify(tasks[40:])
    assert not meta.certificate_.is_vacuous


@pytest.mark.parametrize(
    "family", [Classes(np.arange(3)), Gaussian(), Counts(), Logistic()], ids=type
)
def test_the_written_out_slopes_are_autograds(family):
    torch.manual_seed(0)
    outputs = torch.randn(2, getattr(family, "n_outputs", 1), 4, requires_grad=True)
    y, weights = torch.randint(2, (2, 4)), torch.rand(2, 4)
    risks = (family.losses(outputs, y) * weights).sum(1)
    expected = risks, torch.autograd.grad(risks.sum(), outputs)[0]
    for method in {
        getattr(type(family), "risks_and_slopes", Family.risks_and_slopes),
        Family.risks_and_slopes,
    }:
        torch.testing.assert_close(method(family, outputs.detach(), y, weights), expected)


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
