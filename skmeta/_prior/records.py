"""Every private dataclass that a saved prior or estimator may hold, under its saved name.

When a public object is pickled, `RECORDS` turns these dataclasses into plain dicts, and it turns
them back on loading. A file holds only the short names below, so a class can be moved or renamed
freely, but its short name must never change. `skmeta._saving.records` describes the form.
"""

from skmeta._certificates.coverage import Bin, Coverage
from skmeta._certificates.forecast import CertifyDefaults
from skmeta._certificates.seen.own_rows import OwnRows
from skmeta._certificates.seen.training_rows import TrainingRows
from skmeta._certificates.thresholds import Counts, HeldOutCounts
from skmeta._compose.steps import Stage
from skmeta._learners.records import LEARNER_RECORDS
from skmeta._prior.prior import Prior
from skmeta._saving.records import Records

RECORDS = Records(
    {
        **LEARNER_RECORDS,
        "bin": Bin,
        "certify_defaults": CertifyDefaults,
        "counts": Counts,
        "coverage": Coverage,
        "engine": Prior,
        "held_out_counts": HeldOutCounts,
        "own_rows": OwnRows,
        "stage": Stage,
        "training_rows": TrainingRows,
    }
)
