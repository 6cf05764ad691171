"""The bounds that the generic tests of this folder run on."""

import pytest

from skmeta.bounds._names import NAMED_BOUNDS
from tests.helpers import ALL_BOUNDS


def bounds_to_test():
    """The listed variants, and the default of each bound that only has a short name."""
    listed_classes = set(map(type, ALL_BOUNDS.values()))
    # The generic tests pass a hyper-KL. A bound that takes none needs tests of its own.
    unlisted = {
        name: bound_class()
        for name, bound_class in NAMED_BOUNDS.items()
        if bound_class not in listed_classes and not bound_class._needs_fixed_prior
    }
    return ALL_BOUNDS | unlisted


BOUNDS = bounds_to_test()


@pytest.fixture(params=BOUNDS)
def bound(request):
    return BOUNDS[request.param]
