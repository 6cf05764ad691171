"""The display of a `Monitor`: its evidence over time."""

from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from skmeta._grouped.monitor import Monitor, as_evidence
from skmeta.plot._display import Display, legend_above

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The axis ends at this multiple of the threshold. Evidence grows exponentially once a loss has
# risen, and showing all of it would flatten what came before the alarm.
_HEADROOM = 1e4
_MARGIN = 3  # between the lowest evidence and the axis's lower end, as a factor


class MonitorDisplay(Display):
    """A monitor's evidence over time, with the threshold and any alarm.

    Parameters
    ----------
    units : array-like of shape (n_points,)
        How many units had arrived at each point. A unit is a row, or a group of rows, as in
        `Monitor`. A monitor keeps at most about 1,000 evenly spaced points.
    evidence : array-like of shape (n_points,)
        The evidence at each point.
    threshold : float
        The evidence at which the alarm sounds.
    alarm_at : int or None, default=None
        The number of the unit at which the alarm sounded, or None if it has not.
    claim : str, default="the loss has risen"
        What the evidence is for. The vertical axis is labelled "evidence that", followed by
        `claim`.

    Examples
    --------
    >>> from skmeta import Monitor
    >>> from skmeta.plot import MonitorDisplay
    >>> monitor = Monitor(level=0.2).update([1] * 200, [1] * 100 + [0, 1] * 50)
    >>> MonitorDisplay.from_monitor(monitor).ax_.get_ylabel()
    'evidence that the error is above 0.2'
    """

    def __init__(
        self,
        units: ArrayLike,
        evidence: ArrayLike,
        *,
        threshold: float,
        alarm_at: int | None = None,
        claim: str = "the loss has risen",
    ) -> None:
        self.units = np.asarray(units)
        self.evidence = np.asarray(evidence)
        self.threshold = threshold
        self.alarm_at = alarm_at
        self.claim = claim

    @classmethod
    def from_monitor(cls, monitor: Monitor, *, ax: "Axes | None" = None) -> Self:
        """Draw a monitor's evidence on `ax`, or on a new figure."""
        if not isinstance(monitor, Monitor):
            raise TypeError(f"Expected a skmeta.Monitor; got {monitor!r}.")
        wealth = monitor._wealth  # taken once, as another thread may update the monitor
        if not wealth.n_units:
            raise ValueError("The monitor has no rows yet. Call update first.")
        units = wealth.spacing * np.arange(1, len(wealth.history) + 1)
        log_evidence = wealth.history
        if units[-1] < wealth.n_units:
            units = np.append(units, wealth.n_units)
            log_evidence = np.append(log_evidence, wealth.log_evidence)
        display = cls(
            units,
            as_evidence(log_evidence),
            threshold=1 / monitor.delta,
            alarm_at=wealth.alarm_at,
            claim=f"the {monitor.loss.name} is above {monitor.level:,.15g}",
        )
        return display.plot(ax)

    def _draw(self, ax: "Axes") -> None:
        # The limits come first, since matplotlib's own margins overflow on the largest evidence.
        lowest = min(self.evidence.min(), 1) / _MARGIN
        ax.set(yscale="log", ylim=(lowest, _HEADROOM * self.threshold), xlabel="units")
        ax.set_ylabel(f"evidence that {self.claim}", parse_math=False)
        ax.plot(self.units, self.evidence, marker="o", markevery=[-1], label="evidence")
        ax.axhline(self.threshold, color="gray", linestyle="--", label="threshold")
        if self.alarm_at is not None:
            label = f"alarm, at unit {self.alarm_at:,}"
            ax.plot(self.alarm_at, self.threshold, "X", color="C3", markersize=9, label=label)
        legend_above(ax, n_columns=3)
