"""What holds for every bound's formula: its reference values, its shape and its refusals."""

import pickle

import numpy as np
import pytest
import torch
from sklearn.base import clone

from skmeta import bounds
from skmeta.bounds._base import LevelledBound, Levels, Terms
from skmeta.bounds._names import NAMED_BOUNDS
from tests.bounds.conftest import BOUNDS
from tests.helpers import CASES, HalfSquared, named_bounds

TERMS = {"risks": [0.05, 0.1, 0.2] * 20, "kls": [1.0, 4.0, 2.0] * 20, "sizes": [200, 300, 250] * 20}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
@pytest.mark.parametrize("key", CASES[0]["bounds"])
def test_reference_values(case, key):
    terms = {name: case[name] for name in ("risks", "kls", "sizes", "hyper_kl", "delta")}
    value = named_bounds(**case["params"])[key].evaluate(**terms)
    assert value == pytest.approx(case["bounds"][key], abs=1e-9)


def test_every_public_bound_is_tested_and_has_a_name():
    public = {getattr(bounds, name) for name in bounds.__all__ if name.endswith("Bound")}
    # BettingBound takes no hyper-KL, and has tests of its own.
    assert set(map(type, BOUNDS.values())) == public - {bounds.Bound, bounds.BettingBound}
    unnamed = {bounds.Bound, bounds.TwoStepBound, bounds.JointBound}
    assert set(NAMED_BOUNDS.values()) == public - unnamed
    # Saved files name a class by its module, which must be the public one.
    assert {bound_class.__module__ for bound_class in public} == {"skmeta.bounds"}


def test_monotone_in_each_term(bound):
    base = bound.evaluate(**TERMS, hyper_kl=1.0)
    for name in ("risks", "kls"):
        raised = np.array(TERMS[name])
        raised[1] *= 1.5
        assert bound.evaluate(**TERMS | {name: raised}, hyper_kl=1.0) > base
    assert bound.evaluate(**TERMS, hyper_kl=2.0) > base
    assert bound.evaluate(**TERMS, hyper_kl=1.0, delta=0.01) > base
    more_rows = TERMS | {"sizes": 4 * np.array(TERMS["sizes"])}
    # (22) and E.1 pay ln(size) at the environment's rate, so more rows need not help them.
    if not isinstance(bound, bounds.ClassicBound | bounds.PowerBound | bounds.JointBound):
        assert bound.evaluate(**more_rows, hyper_kl=1.0) < base
    assert bound.evaluate(**{name: 3 * part for name, part in TERMS.items()}, hyper_kl=1.0) < base
    assert base > np.mean(TERMS["risks"])


@pytest.mark.parametrize("risk", [0.1, 2.3], ids=["small", "vacuous"])
def test_training_gradients_are_right_and_positive(bound, risk):
    def value(risks, kls, hyper_kl):
        sizes, n_tasks = risks.new_tensor([20, 50]), risks.new_tensor(30)
        return bound.formula(Terms(risks, kls, sizes, hyper_kl, n_tasks, 0.05, training=True))

    parts = [risk, 1.5 * risk], [3.0, 40.0], 2.0
    inputs = [torch.tensor(part, dtype=torch.float64, requires_grad=True) for part in parts]
    assert torch.autograd.gradcheck(value, inputs)
    assert all((gradient > 0).all() for gradient in torch.autograd.grad(value(*inputs), inputs))


def test_a_sample_of_tasks_does_not_shrink_their_number(bound):
    few = Terms.of(*(part[:3] for part in TERMS.values()), 0.0, 0.05)
    sample = Terms(few.risks, few.kls, few.sizes, few.hyper_kl, 20 * few.n_tasks, 0.05)
    assert float(bound.formula(sample)) == pytest.approx(bound.evaluate(**TERMS))


def test_a_bound_that_takes_one_monte_carlo_limit_reads_only_the_mean_risk(bound):
    terms = Terms.of(**TERMS, hyper_kl=0.0, delta=0.05)
    limits = bound._risk_limits(terms, n_draws=terms.sizes, delta=0.005)
    takes_one_limit = len(limits.unique()) == 1
    at_equal_risks = bound.evaluate(**TERMS | {"risks": [np.mean(TERMS["risks"])] * 60})
    reads_only_the_mean = at_equal_risks == pytest.approx(bound.evaluate(**TERMS), abs=1e-12)
    assert reads_only_the_mean or not takes_one_limit


def test_clone_and_pickle(bound):
    for copy in (clone(bound), pickle.loads(pickle.dumps(bound))):
        assert copy is not bound
        assert copy.evaluate(**TERMS) == bound.evaluate(**TERMS)


def test_the_joint_grid_is_just_above_the_closed_form():
    terms = [0.1] * 40, [3.0] * 40, [70] * 40
    closed = bounds.JointBound(*[bounds.SquaredComparator(0.5)] * 2).evaluate(*terms, hyper_kl=2)
    grid = bounds.JointBound(HalfSquared(), HalfSquared()).evaluate(*terms, hyper_kl=2)
    assert closed <= grid < closed + 2e-4


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        (bounds.FastRateBound(lam_task=0.5), "lam_task"),
        (bounds.FastRateBound(lam_env=np.nan), "lam_env"),
        (bounds.LiuLambdaBound(2), "lam"),
        (bounds.GuanLambdaBound(0), "lam"),
        (bounds.PowerBound(0), "'k'"),
        (bounds.PACOHBound(beta=np.inf), "beta"),
        (bounds.KLBound("no"), "pooled"),
        (bounds.TwoStepBound("kl", bounds.KLComparator()), "environment"),
        (bounds.TwoStepBound(bounds.KLComparator(), bounds.SquaredComparator(1)), "strength"),
        (bounds.JointBound(bounds.KLComparator(), bounds.LinearComparator()), "never negative"),
        (bounds.JointBound(bounds.CatoniComparator(), bounds.KLComparator()), "never negative"),
    ],
)
def test_invalid_strategies_are_refused(strategy, message):
    with pytest.raises(ValueError, match=message):
        strategy.evaluate(**TERMS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"risks": [1.2, 0]}, "risks must lie"),
        ({"risks": [np.nan, 0]}, "risks must lie"),
        ({"kls": [-1, 0]}, "kls must be"),
        ({"sizes": [0, 5]}, "sizes must be"),
        ({"sizes": [5]}, "one value per task"),
        ({"delta": 1}, "delta"),
        ({"hyper_kl": -1}, "hyper_kl"),
        ({"sizes": [1, 5]}, "at least 2 rows"),
        ({"risks": [0], "kls": [0], "sizes": [5]}, "at least 2 tasks"),
    ],
)
def test_invalid_terms_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        bounds.MLAPBound().evaluate(**{"risks": [0, 0], "kls": [0, 0], "sizes": [5, 5]} | change)


class WorstTask(LevelledBound):
    """A new bound that reads the risks one by one, and does not say so."""

    def _levels(self, terms):
        return Levels(terms.risks.max(), terms.risks.max() + 0.1)


@pytest.mark.parametrize("kind", [*NAMED_BOUNDS.values(), WorstTask])
def test_only_a_formula_of_the_mean_risk_gets_one_monte_carlo_limit(kind):
    bound = kind()
    if not bound._needs_each_risk:
        averaged = TERMS | {"risks": [np.mean(TERMS["risks"])] * 60}
        assert bound.evaluate(**averaged) == pytest.approx(bound.evaluate(**TERMS))
    terms = Terms.of(**TERMS, hyper_kl=0, delta=0.05)
    assert bound._certify(terms, n_draws=np.full(60, 1e5)).transfer >= bound.evaluate(**TERMS)


@pytest.mark.parametrize(("hyper_kl", "delta"), [(-1, 0.05), (np.nan, 0.05), (0, 5), (0, 0)])
def test_terms_refuse_an_impossible_hyper_kl_or_delta(hyper_kl, delta):
    with pytest.raises(ValueError, match=r"(hyper_kl|delta) must"):
        Terms.of(**TERMS, hyper_kl=hyper_kl, delta=delta)
