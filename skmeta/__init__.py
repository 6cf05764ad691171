"""Meta-learning for many small tasks, with certified error bounds."""

from skmeta import bounds, datasets, losses, metrics, nn
from skmeta._certificates.record import Certificate, VacuousCertificateWarning
from skmeta._classifier import PACBayesClassifier
from skmeta._compose import adapt, adapt_many, certify, extract_prior
from skmeta._grouped.estimators import GroupedClassifier, GroupedRegressor
from skmeta._meta_classifier import PACBayesMetaClassifier
from skmeta._meta_regressor import PACBayesMetaRegressor
from skmeta._prior import MetaPrior
from skmeta._regressor import PACBayesRegressor
from skmeta._tasks.forms import split_tasks
from skmeta._taskwise import TaskWise

__version__ = "0.1.0"

__all__ = [
    "Certificate",
    "GroupedClassifier",
    "GroupedRegressor",
    "MetaPrior",
    "PACBayesClassifier",
    "PACBayesMetaClassifier",
    "PACBayesMetaRegressor",
    "PACBayesRegressor",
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
