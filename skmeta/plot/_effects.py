"""A display of each task's level and effects."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from skmeta._grouped.task_effects import task_effects
from skmeta.plot._display import Display, grouped_of, label_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TASKS, _MOST_SHOWN = 100, 20


class TaskEffectsDisplay(Display):
    """A grouped model's `task_effects`: a dot for each task, and a bar for their mean.

    An effect is for one unit of its column. The picture has the level, and the 20 largest effects.

    Parameters
    ----------
    shared, differing : dict of str to float
        For the level and each column: the mean over tasks, and the standard deviation.
    unit : str, default="log-odds"
        What the effects are measured in.
    by_task : dict of str to sequence of float, default=None
        Each task's own values.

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
        """Draw up to 100 of the known tasks among the rows X."""
        model = grouped_of(estimator)._model
        table = model.read(X, with_times=False)
        firsts = np.sort(np.unique(table.keys, return_index=True)[1])
        if not len(known := firsts[model.knows(table.keys[firsts])][:_MOST_TASKS]):
            raise ValueError("X needs rows of a task that the model knows.")
        stored = model.store.raw_rows()
        typical = table if stored is None else model.read(model.layout.table_of(stored.columns))
        found = task_effects(model, table.ids.take(known), typical)
        by_task = {
            name.removeprefix("effect_") if name != "effect_level" else name: values.tolist()
            for name, values in found.items()
            if name not in ("n_rows", "level_std")
        }
        shared, differing = (
            {k: float(f(v)) for k, v in by_task.items()} for f in (np.mean, np.std)
        )
        of_numbers = (
            "the target's units" if model.family.link.max_log_shift is None else "logarithms"
        )
        return cls(
            shared,
            differing,
            of_numbers if model.family.targets.are_numbers else "log-odds",
            by_task,
        ).plot(ax)

    def _shown(self) -> list[str]:
        differing = {name: np.nan_to_num(value) for name, value in self.differing.items()}
        names = sorted(
            self.shared, key=lambda n: (n != "level", -abs(self.shared[n]) - differing[n])
        )
        return sorted(
            names[: _MOST_SHOWN + 1], key=lambda name: (name != "level", -differing[name])
        )

    def _size(self) -> tuple[float, float]:
        return 7, 1.2 + 0.35 * len(self._shown())

    def _draw(self, ax: "Axes") -> None:
        names = self._shown()
        means, stds = ([each[name] for name in names] for each in (self.shared, self.differing))
        ax.barh(
            range(len(names)),
            means,
            0.6,
            xerr=stds,
            alpha=0.4,
            label="mean, and deviation between tasks",
        )
        for row, name in enumerate(names if self.by_task else ()):
            values = (self.by_task or {})[name]
            heights = row + np.linspace(-0.25, 0.25, len(values) + 2)[1:-1]
            ax.plot(values, heights, ".", color="C1", alpha=0.6, label=None if row else "one task")
        ax.axvline(0, color="k", linewidth=0.8)
        label_rows(ax, names)
        ax.set_xlabel(f"effect of one unit of the column, in {self.unit}", parse_math=False)
        ax.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
