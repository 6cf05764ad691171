"""The saved names of the private dataclasses that a prior or an estimator may hold.

Those inside a learner, the families among them, come from `_learners.records`.

When a public object is pickled, `RECORDS` turns these dataclasses into plain dicts, and it turns
them back on loading. A file holds only the short names below, so a class can be moved or renamed
freely, but its short name must never change. `skmeta._saving.records` describes the form.
"""

from skmeta._certificates.alarm import Wealth
from skmeta._certificates.coverage import Bin, Coverage
from skmeta._certificates.forecast import CertifyDefaults
from skmeta._certificates.gain import HeldOutLosses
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
        "bin": Bin,  # the calibration of sets or intervals, for tasks with a like number of rows
        "certify_defaults": CertifyDefaults,
        "counts": Counts,  # right and wrong answers above each threshold
        "coverage": Coverage,
        "engine": Prior,  # `MetaPrior` holds it as its `_engine`
        "held_out_counts": HeldOutCounts,
        "held_out_losses": HeldOutLosses,  # of the model and of its baselines
        "own_rows": OwnRows,  # hashes of the rows that a model was adapted on
        "stage": Stage,  # fitted transformers
        "training_rows": TrainingRows,
        "wealth": Wealth,  # a monitor's bets
    }
)
