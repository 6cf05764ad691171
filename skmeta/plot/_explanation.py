"""A display of why a grouped model answered one row as it did.

The numbers are those of the model's `explain`.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from skmeta._families.additive import AdditiveFamily
from skmeta._families.base import Family
from skmeta._families.ordinal import OrderedClasses
from skmeta._grouped.cells import plain
from skmeta._grouped.explaining import BASELINE, TASK, explain
from skmeta._grouped.names import made_unique
from skmeta._grouped.table import Table
from skmeta.plot._display import Display, grouped_of, height_of_bars, label_rows, legend_above

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_COLUMNS = 15  # so that the figure fits a page
_LONGEST_CELL = 30  # in characters; a longer text would squeeze the bars


class ExplanationDisplay(Display):
    """One row of a grouped model's `explain`, as bars that lead from the baseline to the answer.

    The 15 largest contributions get a bar each, and the others share one bar. The last bar is what
    the task's own rows added.

    Parameters
    ----------
    contributions : dict of str to float
        Each column's contribution, by the name to show beside its bar.
    baseline : float, default=0.0
        Where the first bar starts.
    task : float, default=0.0
        What the task's own rows added.
    unit : str, default="log-odds"
        What the contributions, `baseline` and `task` are measured in.

    Examples
    --------
    >>> from skmeta.plot import ExplanationDisplay
    >>> display = ExplanationDisplay({"rain = 1": 0.2, "price = 9": -1}, task=0.5).plot()
    >>> [label.get_text() for label in display.ax_.get_yticklabels()]
    ['price = 9', 'rain = 1', '(task)']
    """

    def __init__(
        self,
        contributions: Mapping[str, float],
        baseline: float = 0.0,
        task: float = 0.0,
        unit: str = "log-odds",
    ) -> None:
        self.contributions = contributions
        self.baseline = baseline
        self.task = task
        self.unit = unit

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, *, label: Any = None, ax: "Axes | None" = None
    ) -> Self:
        """Draw the explanation of X, a table of one row. `label` is as in `explain`."""
        model = grouped_of(estimator)._model
        table = model.read(X, with_times=False)
        if len(table.keys) != 1:
            raise ValueError(
                f"X has {len(table.keys):,} rows, but ExplanationDisplay draws one. Pass one row, "
                "as in X[:1]."
            )
        explanation = explain(model, table, label=label)
        cells = _cells_by_column(table, model.layout.columns_read())
        texts = [
            f"{model.layout.names[column]} = {_as_text(cells.get(column))}"
            for column in explanation.columns
        ]
        [contributions] = explanation.contributions.tolist()
        return cls(
            dict(zip(made_unique(texts), contributions, strict=True)),
            baseline=explanation.baseline.item(),
            task=explanation.task.item(),
            unit=_unit_of(model.family, label),
        ).plot(ax)

    def _bars(self) -> list[tuple[str, float]]:
        bars = sorted(self.contributions.items(), key=lambda bar: -abs(bar[1]))
        if len(bars) > _MOST_COLUMNS + 1:
            others = [value for _, value in bars[_MOST_COLUMNS:]]
            bars[_MOST_COLUMNS:] = [(f"({len(others):,} other columns)", sum(others))]
        return [*bars, (TASK, self.task)]

    def _figure_size(self) -> tuple[float, float]:
        return 7, height_of_bars(len(self._bars()), margin=1.2)

    def _draw(self, ax: "Axes") -> None:
        names, values = zip(*self._bars(), strict=True)
        ends = self.baseline + np.cumsum(values)
        colors = ["C0" if value >= 0 else "C3" for value in values]
        bars = ax.barh(range(len(names)), values, height=0.6, left=ends - values, color=colors)
        ax.bar_label(bars, [f"{value:+.3g}" for value in values], padding=3)
        ax.axvline(
            self.baseline, color="grey", linestyle=":", label=f"{BASELINE} {self.baseline:.4g}"
        )
        ax.axvline(ends[-1], color="k", linewidth=0.8, label=f"prediction {ends[-1]:.4g}")
        ax.use_sticky_edges = False
        ax.margins(x=0.2)  # room for the bars' numbers
        label_rows(ax, names)
        ax.set_xlabel(self.unit, parse_math=False)
        legend_above(ax, n_columns=2)


def _cells_by_column(table: Table, columns_read: list[int]) -> dict[int, Any]:
    """The one row's cells. The time comes last among `columns_read`, and may be lacking."""
    assert table.columns_to_store is not None
    cells = [column[0] for column in table.columns_to_store.columns]
    return dict(zip(columns_read, cells, strict=False))


def _as_text(cell: Any) -> str:
    if isinstance(cell, bool | np.bool_ | np.timedelta64) or getattr(cell, "tzinfo", None):
        return str(cell)
    value = plain(cell) if np.ndim(cell) == 0 else str(cell)
    if value is None:
        return "missing"
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    text = " ".join(str(value).split())
    return text if len(text) <= _LONGEST_CELL else text[: _LONGEST_CELL - 1] + "…"


def _unit_of(family: Family, label: Any) -> str:
    if isinstance(family, OrderedClasses):
        return "log-odds of a higher class"
    if not family.targets.are_numbers:
        if family.n_outputs > 2:
            return f"log-probability of {label}, less the mean over classes"
        shown = family.targets.decode(np.array([1]))[0] if label is None else label
        return f"log-odds of {shown}"
    if isinstance(family, AdditiveFamily):
        return "the prediction"
    has_log_link = family.link.max_log_shift is not None
    return f"{'logarithm' if has_log_link else 'log-odds'} of the prediction"
