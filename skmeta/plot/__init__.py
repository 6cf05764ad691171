"""Pictures of training, priors and certificates, in the manner of scikit-learn's displays.

Drawing needs matplotlib, which the ``plot`` extra installs. Each ``from_estimator`` also
takes a pipeline or a search. A display keeps its axes in ``ax_`` and its figure in
``figure_``.
"""

from skmeta._saving.versioned import publish
from skmeta.plot._certificates import (
    BoundComparisonDisplay,
    CertificateDisplay,
    SupportCurveDisplay,
)
from skmeta.plot._decisions import ColdStartDisplay, ThresholdDisplay
from skmeta.plot._effects import TaskEffectsDisplay
from skmeta.plot._explanation import ExplanationDisplay
from skmeta.plot._monitor import MonitorDisplay
from skmeta.plot._training import HistoryDisplay, PriorSpreadDisplay

__all__ = [
    "BoundComparisonDisplay",
    "CertificateDisplay",
    "ColdStartDisplay",
    "ExplanationDisplay",
    "HistoryDisplay",
    "MonitorDisplay",
    "PriorSpreadDisplay",
    "SupportCurveDisplay",
    "TaskEffectsDisplay",
    "ThresholdDisplay",
]

publish(globals())
