"""A comparator that promises more than coin flips allow certifies nothing."""

import pytest

from skmeta._certificates.comparator_check import refutation
from skmeta.bounds import KLComparator, TwoStepBound
from skmeta.plot import BoundComparisonDisplay
from tests.helpers import ALL_BOUNDS, HalfSquared, quick


class Slipped(HalfSquared):
    def invert(self, risk, budget, n):
        return risk + budget.sqrt() / n  # n belongs under the root


@pytest.mark.parametrize("level", ["environment", "task"])
def test_a_wrong_comparator_trains_but_certifies_nothing(level, tasks, fresh):
    bound = TwoStepBound(KLComparator(), KLComparator()).set_params(**{level: Slipped()})
    meta = quick(bound, certificate_bound=bound, holdout=3).fit(tasks)
    compared = BoundComparisonDisplay.from_certificate(
        meta.certify(fresh, bound="kl"), bounds=[bound]
    )
    for certificate in (meta.certify(fresh), *compared.certificates.values()):
        assert certificate.is_vacuous
        assert "Slipped() is wrong" in certificate.reason
    assert not meta.certify(fresh, method="holdout").is_vacuous


@pytest.mark.parametrize("name", ALL_BOUNDS)
def test_right_ones_pass(name):
    for comparator in ALL_BOUNDS[name]._comparators():
        assert [refutation(comparator, n) for n in (1, 2, 7, 1000)] == [None] * 4
