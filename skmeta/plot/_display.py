"""The base class of the displays, and the helpers that several of them use.

A display is made in two steps, as in scikit-learn. A ``from_...`` class method gathers numbers,
and the constructor stores them. `Display.plot` then makes the axes, and has the subclass draw.
matplotlib is imported only there, so that `skmeta.plot` can be imported without it.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

from skmeta._compose.walk import walk
from skmeta._estimators.meta import BaseMetaLearner
from skmeta._estimators.unwrap import unwrap
from skmeta._grouped.base import BaseGrouped
from skmeta._runtime.sklearn_private import check_matplotlib_support

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.legend import Legend

BASELINE_LABEL = "best constant answer"
_INCHES_PER_BAR = 0.35  # room for one line of text


class Display(ABC):
    """A picture of stored numbers. A subclass has `_draw`, and may have its own `_figure_size`."""

    def plot(self, ax: "Axes | None" = None) -> Self:
        """Draw the picture.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        self
        """
        check_matplotlib_support(f"{type(self).__name__}.plot")
        from matplotlib import pyplot

        if ax is None:
            _, ax = pyplot.subplots(figsize=self._figure_size(), layout="constrained")
        self.ax_ = ax
        self.figure_ = ax.figure
        ax.spines[["top", "right"]].set_visible(False)
        self._draw(ax)
        return self

    def _figure_size(self) -> tuple[float, float]:
        """The width and the height of a new figure, in inches."""
        return 7, 4

    @abstractmethod
    def _draw(self, ax: "Axes") -> None: ...


# Finding the model inside a user's estimator.


def meta_of(estimator: Any) -> BaseMetaLearner:
    """The fitted meta-learner in a pipeline, a search or a grouped estimator."""
    model = walk(estimator)[0].model
    if isinstance(model, BaseGrouped):
        estimator = model.estimator_
    meta = unwrap(estimator).model
    if not isinstance(meta, BaseMetaLearner):
        raise TypeError(
            "This display needs the fitted meta-learner itself, as a prior or an adapted model has "
            "no record of training. Pass the meta-learner, or the pipeline, search or grouped "
            "model that holds it."
        )
    return meta


def grouped_of(estimator: Any) -> Any:
    """The grouped estimator itself, or the one in a search. It may have no steps in front."""
    part = walk(estimator)[0]
    if part.steps or not isinstance(part.model, BaseGrouped):
        raise TypeError(
            "Expected a GroupedClassifier or GroupedRegressor, or a search over one, with no "
            f"pipeline steps in front of it; got {estimator!r}."
        )
    return part.model


# Drawing.


def height_of_bars(n_bars: int, *, margin: float) -> float:
    """The height in inches of a figure of horizontal bars, with `margin` for its labels."""
    return margin + _INCHES_PER_BAR * n_bars


def legend_above(ax: "Axes", *, n_columns: int) -> "Legend":
    """Put the legend over the axes, where it hides no data."""
    return ax.legend(frameon=False, ncols=n_columns, loc="lower center", bbox_to_anchor=(0.5, 1))


def label_rows(ax: "Axes", names: Iterable[str]) -> None:
    """Name horizontal bars from the top down. A $ in a name is not mathematics."""
    labels = list(names)
    ax.set_yticks(range(len(labels)), labels, parse_math=False)
    ax.set_ylim(len(labels) - 0.5, -0.5)
