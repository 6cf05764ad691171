"""What every display does."""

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


class Display(ABC):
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

        self.ax_ = (
            pyplot.subplots(figsize=self._size(), layout="constrained")[1] if ax is None else ax
        )
        self.figure_ = self.ax_.figure
        self.ax_.spines[["top", "right"]].set_visible(False)
        self._draw(self.ax_)
        return self

    def _size(self) -> tuple[float, float]:
        return 7, 4

    @abstractmethod
    def _draw(self, ax: "Axes") -> None: ...


def meta_of(estimator: Any) -> BaseMetaLearner:
    """The fitted meta-learner in a pipeline, a search or a grouped estimator."""
    model = walk(estimator)[0].model
    meta = unwrap(model.estimator_ if isinstance(model, BaseGrouped) else estimator).model
    if not isinstance(meta, BaseMetaLearner):
        raise TypeError(
            "This needs the meta-learner itself, as its prior has no record of the fit."
        )
    return meta


def grouped_of(estimator: Any) -> Any:
    part = walk(estimator)[0]
    if part.steps or not isinstance(part.model, BaseGrouped):
        raise TypeError(f"Expected a GroupedClassifier or GroupedRegressor; got {estimator!r}.")
    return part.model


def label_rows(ax: "Axes", names: Iterable[str]) -> None:
    """Name horizontal bars from the top down. A $ in a name is not mathematics."""
    labels = list(names)
    ax.set_yticks(range(len(labels)), labels, parse_math=False)
    ax.set_ylim(len(labels) - 0.5, -0.5)
