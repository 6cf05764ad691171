"""Files of formats 2 to 4, for every estimator. tests/data/write_format_*.py made them."""

import pickle

import joblib
import numpy as np
import pytest
from sklearn.base import BaseEstimator, clone

import skmeta
from skmeta._prior.records import RECORDS
from tests.helpers import DATA, words
from tests.saving.answers import answers

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
FOLDER = DATA / "format_2"
PATHS = sorted({*DATA.glob("format_[234]/*")} - {FOLDER / "certificates.joblib"})


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
@pytest.mark.filterwarnings("ignore:Too few tasks were held out")
def test_it_answers_as_it_did(path):
    file = joblib.load(path)
    saved = pickle.loads(pickle.dumps(file["saved"]))
    now = answers(saved, file["task"])
    # Before format 4, a certificate counted later rows, and not tasks.
    if getattr(saved, "order_by", None) and path.parent.name != "format_4":
        del file["answers"]["later rows"]
    for name, then in file["answers"].items():
        np.testing.assert_allclose(now[name], then, rtol=2e-3, atol=2e-3, err_msg=name)
    if isinstance(saved, BaseEstimator):
        assert repr(clone(saved)) == repr(saved)
    if file["known"] and path.parent == FOLDER:
        assert "The prior cannot check" in words(skmeta.certify(saved, file["known"]))
    elif file["known"]:
        with pytest.raises(ValueError, match="seen in training"):
            skmeta.certify(saved, file["known"])


def test_certificates_keep_every_field():
    file = joblib.load(FOLDER / "certificates.joblib")
    for certificate, fields in zip(file["saved"], file["fields"], strict=True):
        assert {name: getattr(certificate, name) for name in fields} == fields
    assert "counting no miss as more than 2" in " ".join(str(file["saved"][0]).split())
    assert [loss.largest for loss in file["losses"]] == [2, 1, 1]


def test_there_is_a_file_for_every_estimator_and_every_record():
    content = pickle.dumps([joblib.load(path)["saved"] for path in PATHS])
    classes = [name for name in skmeta.__all__ if hasattr(getattr(skmeta, name), "_to_state")]
    missing = {name for name in [*classes, *RECORDS.classes] if name.encode() not in content}
    assert not missing
