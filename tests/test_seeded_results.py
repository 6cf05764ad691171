import json

import pytest

from tests.seeded import FITS, RECORD


@pytest.mark.parametrize("name", FITS)
def test_a_seeded_fit_gives_the_recorded_results(name):
    # On one machine they are equal to the last bit. Another CPU rounds differently.
    recorded = json.loads(RECORD.read_text())[name]
    for key, values in FITS[name]().items():
        assert values == pytest.approx(recorded[key], rel=1e-3, abs=2e-3), key
