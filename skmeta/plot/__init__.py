"""Pictures of training, priors and certificates, in the manner of scikit-learn's displays.

Drawing needs matplotlib, which the ``plot`` extra installs. Make a display with one of its
``from_...`` methods, which draws on the axes `ax`, or on a new figure if you pass none. A display
keeps its axes in ``ax_`` and its figure in ``figure_``.

``from_estimator`` also takes a pipeline or a search that holds the estimator. `TaskEffectsDisplay`,
`ExplanationDisplay` and `ThresholdDisplay` are the exceptions for pipelines: the grouped model must
have no steps in front of it.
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
