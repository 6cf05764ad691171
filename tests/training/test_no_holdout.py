"""A certificate on the training tasks must pay for all that the last layer's trainer read there."""

import pickle

import numpy as np
import pytest
import torch

from skmeta._learners.last_layer.hyper_posterior import LastLayerHyperPosterior
from tests.helpers import learner_for, tasks_of

PAPER = {"holdout": 0, "standardize": False, "hidden_layer_sizes": (4,), "max_iter": 30}
CLASSES = ["binary", "unordered", "ordered"]


@pytest.mark.parametrize("target", CLASSES)
def test_the_rows_reach_the_prior_only_through_what_is_drawn(target, monkeypatch):
    draw = LastLayerHyperPosterior.draw

    @torch.no_grad()
    def draw_from_the_origin(self, seed):
        for part in self._parts():
            part.parameter.zero_()
        return draw(self, seed)

    monkeypatch.setattr(LastLayerHyperPosterior, "draw", draw_from_the_origin)
    monkeypatch.setattr("skmeta._training.candidates.shortlist", lambda given, *_, **__: given[:1])
    tasks = tasks_of(target, 20, 12, seed=0)
    others = [(np.exp(X), np.where(X[:, 1] > 0, y, 1)) for X, y in tasks_of(target, 20, 12, seed=1)]
    metas = [learner_for(target, **PAPER).fit(each) for each in (tasks, others)]
    assert all(meta.certificate_.hyper_kl is not None for meta in metas)
    first, second = (pickle.dumps(meta._learner) for meta in metas)
    assert first == second


@pytest.mark.parametrize("target", CLASSES)
def test_the_training_tasks_certify_and_the_certificate_holds(target):
    widths = {"hyper_prior_std": 10, "hyper_posterior_std": 0.3}
    meta = learner_for(target, **PAPER | widths | {"hidden_layer_sizes": (), "prior_rank": 0})
    certificate = meta.fit(tasks_of(target, 600, 20, seed=0)).certificate_
    assert certificate.reason is None
    fresh = tasks_of(target, 20, 70, seed=1)
    models = meta.adapt_many([(X[:20], y[:20]) for X, y in fresh])
    errors = [
        model.predict_randomized(X[20:], random_state=0) != y[20:]
        for model, (X, y) in zip(models, fresh, strict=True)
    ]
    assert np.mean(errors) < certificate.value < 1


@pytest.mark.parametrize("family", ["gaussian", "tweedie", "beta"])
def test_numbers_get_no_such_certificate_as_their_scale_is_not_paid_for(family):
    meta = learner_for(family, **PAPER | {"max_iter": 10}).fit(tasks_of(family, 20, 12, seed=0))
    assert meta.certificate_.is_vacuous
    assert "the target's scale" in meta.certificate_.reason
