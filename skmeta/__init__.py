"""Meta-learning for many small tasks, with certified error bounds."""

import sys

from skmeta import bounds, datasets, losses, metrics, nn
from skmeta._certificates.gain_record import GainCertificate
from skmeta._certificates.record import Certificate, VacuousCertificateWarning
from skmeta._compose.taskwise import TaskWise
from skmeta._data.forms import split_tasks
from skmeta._estimators.adapted import MetaPrior, PACBayesClassifier, PACBayesRegressor
from skmeta._estimators.functions import adapt, adapt_many, certify, extract_prior
from skmeta._estimators.meta_learners import PACBayesMetaClassifier, PACBayesMetaRegressor
from skmeta._grouped.encoder import TableEncoder as TableEncoder  # saved files name it
from skmeta._grouped.estimators import GroupedClassifier, GroupedRegressor
from skmeta._grouped.monitor import Monitor
from skmeta._grouped.summary import Summary
from skmeta._pretrained.encoder import PretrainedEncoder
from skmeta._saving import old_names
from skmeta._saving.versioned import publish

__version__ = "0.1.0"

__all__ = [
    "Certificate",
    "GainCertificate",
    "GroupedClassifier",
    "GroupedRegressor",
    "MetaPrior",
    "Monitor",
    "PACBayesClassifier",
    "PACBayesMetaClassifier",
    "PACBayesMetaRegressor",
    "PACBayesRegressor",
    "PretrainedEncoder",
    "Summary",
    "TaskWise",
    "VacuousCertificateWarning",
    "adapt",
    "adapt_many",
    "bounds",
    "certify",
    "datasets",
    "extract_prior",
    "losses",
    "metrics",
    "nn",
    "split_tasks",
]

publish(globals())
old_names.install(sys.modules[__name__])
