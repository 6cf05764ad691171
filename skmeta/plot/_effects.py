"""A display of each task's level and effects.

The numbers are those of a grouped model's `task_effects`, for the known tasks in a user's table.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from skmeta._families.additive import AdditiveFamily
from skmeta._families.base import Family
from skmeta._grouped.snapshot import Snapshot
from skmeta._grouped.task_effects import task_effects
from skmeta.plot._display import Display, grouped_of, height_of_bars, label_rows, legend_above

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TASKS = 100  # the dots of more would run together
_MOST_EFFECTS = 20  # so that the figure fits a page


class TaskEffectsDisplay(Display):
    """A grouped model's `task_effects`: a dot for each task, and a bar for their mean.

    The picture shows the tasks' level and the 20 largest effects. An effect is the change in the
    prediction, on the link's scale, when its column rises by 1.

    Parameters
    ----------
    shared : dict of str to float
        For the level and for each effect, the mean over tasks.
    differing : dict of str to float
        For the level and for each effect, the standard deviation between tasks.
    unit : str, default="log-odds"
        What the effects are measured in.
    by_task : dict of str to sequence of float, default=None
        For the level and for each effect, the value of each task.

    Examples
    --------
    >>> from skmeta.plot import TaskEffectsDisplay
    >>> display = TaskEffectsDisplay({"price": -1, "rain": 0.2}, {"price": 0.1, "rain": 0.8}).plot()
    >>> [label.get_text() for label in display.ax_.get_yticklabels()]
    ['rain', 'price']
    """

    def __init__(
        self,
        shared: Mapping[str, float],
        differing: Mapping[str, float],
        unit: str = "log-odds",
        by_task: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        self.shared = shared
        self.differing = differing
        self.unit = unit
        self.by_task = by_task

    @classmethod
    def from_estimator(cls, estimator: Any, X: Any, *, ax: "Axes | None" = None) -> Self:
        """Draw the effects of the first 100 known tasks that have rows in X."""
        model = grouped_of(estimator)._model
        by_task = _effects_by_task(model, X)
        return cls(
            shared={name: float(np.mean(values)) for name, values in by_task.items()},
            differing={name: float(np.std(values)) for name, values in by_task.items()},
            unit=_unit_of(model.family),
            by_task=by_task,
        ).plot(ax)

    def _names_to_show(self) -> list[str]:
        """The level, and then the largest effects, with those that differ most by task on top."""
        stds = {name: np.nan_to_num(std) for name, std in self.differing.items()}
        by_size = sorted(
            self.shared, key=lambda name: (name != "level", -abs(self.shared[name]) - stds[name])
        )
        largest = by_size[: 1 + _MOST_EFFECTS]
        return sorted(largest, key=lambda name: (name != "level", -stds[name]))

    def _figure_size(self) -> tuple[float, float]:
        return 7, height_of_bars(len(self._names_to_show()), margin=1.2)

    def _draw(self, ax: "Axes") -> None:
        names = self._names_to_show()
        ax.barh(
            range(len(names)),
            [self.shared[name] for name in names],
            height=0.6,
            xerr=[self.differing[name] for name in names],
            alpha=0.4,
            label="mean, and deviation between tasks",
        )
        if self.by_task:
            for row, name in enumerate(names):
                _draw_tasks(ax, self.by_task[name], row)
        ax.axvline(0, color="k", linewidth=0.8)
        label_rows(ax, names)
        ax.set_xlabel(f"effect of one unit of the column, in {self.unit}", parse_math=False)
        legend_above(ax, n_columns=2)


def _effects_by_task(model: Snapshot, X: Any) -> dict[str, list[float]]:
    """The level and each effect, for the first known tasks among the rows X."""
    table = model.read(X, with_times=False)
    _, first_rows = np.unique(table.keys, return_index=True)
    first_rows.sort()
    first_rows = first_rows[model.knows(table.keys[first_rows])][:_MOST_TASKS]
    if not len(first_rows):
        raise ValueError(
            "X has no rows of a task that the model knows. Pass rows whose ids were given to fit "
            "or partial_fit."
        )

    # The stored rows show what the columns are like. X stands in if the model has no raw ones.
    stored = model.store.raw_rows()
    known = table if stored is None else model.read(model.layout.table_of(stored.columns))
    columns = task_effects(model, table.ids.take(first_rows), known=known)
    del columns["n_rows"], columns["level_std"]
    return {_short_name(name): values.tolist() for name, values in columns.items()}


def _short_name(name: str) -> str:
    """Drop the prefix of an effect, unless it would then be taken for the task's level."""
    return name if name == "effect_level" else name.removeprefix("effect_")


def _unit_of(family: Family) -> str:
    if isinstance(family, AdditiveFamily):
        return "the target's units"
    has_log_link = family.link.max_log_shift is not None
    return "logarithms" if has_log_link else "log-odds"


def _draw_tasks(ax: "Axes", values: Sequence[float], row: int) -> None:
    """Draw a dot for each task, spaced evenly over the bar's height so that none is hidden."""
    heights = row + np.linspace(-0.25, 0.25, len(values) + 2)[1:-1]
    label = "one task" if row == 0 else None  # the legend needs it only once
    ax.plot(values, heights, ".", color="C1", alpha=0.6, label=label)
