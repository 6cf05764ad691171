"""A display of how the features' effects differ between tasks."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import is_classifier

from skmeta._compose.walk import walk
from skmeta._estimators.grouped.base import BaseGrouped
from skmeta._estimators.grouped.cells import distinct
from skmeta._estimators.grouped.frame import names_of
from skmeta._estimators.grouped.table import Table, TaskRuns
from skmeta.plot._display import Display, label_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TASKS, _N_ROWS, _MOST_SHOWN = 100, 32, 20
_NEARLY_ALL = 0.9


class TaskEffectsDisplay(Display):
    """How much each column matters, and how much its effect differs between tasks.

    An effect is the change in a prediction when that column gets another row's value. It is in
    log-odds, or in the target's units. It shows what the model has learned, so tasks with few rows
    look more alike than they are. The picture has the 20 columns that matter most.

    Parameters
    ----------
    shared, differing : dict of str to float
        For each column: the usual size of its mean effect over tasks, and of the effect's standard
        deviation between them. The latter is NaN for a column that is constant within each task.
    unit : str, default="log-odds"
        What the effects are measured in.

    Examples
    --------
    >>> from skmeta.plot import TaskEffectsDisplay
    >>> display = TaskEffectsDisplay({"price": 1, "rain": 0.2}, {"price": 0.1, "rain": 0.8}).plot()
    >>> [label.get_text() for label in display.ax_.get_yticklabels()]
    ['rain', 'price']
    """

    def __init__(
        self, shared: Mapping[str, float], differing: Mapping[str, float], unit: str = "log-odds"
    ) -> None:
        self.shared = shared
        self.differing = differing
        self.unit = unit

    @classmethod
    def from_estimator(cls, estimator: Any, X: Any, *, ax: "Axes | None" = None) -> Self:
        """Draw the effects in a fitted grouped estimator, for the known tasks among the rows X."""
        model = (part := walk(estimator)[0]).model
        if part.steps or not isinstance(model, BaseGrouped):
            raise TypeError(f"Expected a GroupedClassifier or GroupedRegressor; got {estimator!r}.")
        meta, table = model._meta, model._table(X, with_times=False)
        tasks, rng = table.tasks(), np.random.default_rng(0)
        known = tasks.order[tasks.starts[model._store.counts(tasks.keys) > 0]]
        if len(known) < 2:
            raise ValueError("X needs rows of at least two tasks that the model knows.")
        own = np.repeat(rng.permutation(np.sort(known))[:_MOST_TASKS], _N_ROWS)
        usual, other = np.tile(
            rng.integers(len(table.keys), size=(2, _N_ROWS)), len(own) // _N_ROWS
        )
        # Every task gets the same rows, but keeps its id and its own constant columns.
        fixed = {*map(names_of(table.X).index, table.ids.names), *_constant_columns(table, tasks)}
        sources = [own if place in fixed else usual for place in range(table.X.shape[1])]

        def answers(rows_by_column: list[np.ndarray]) -> np.ndarray:
            outputs = model._outputs(_assembled(table.X, rows_by_column))
            if is_classifier(model):
                return 2 * (outputs[0] - outputs[0].mean(0)).numpy()
            return meta._learner.family.decide(outputs).numpy()

        before, shared, differing = answers(sources), {}, {}
        for place in table.feature_places:
            after = answers([*sources[:place], other, *sources[place + 1 :]])
            effects, name = (
                (after - before).reshape(len(after), -1, _N_ROWS),
                names_of(table.X)[place],
            )
            mean_effects = effects if place in fixed else effects.mean(1)
            shared[str(name)] = float(np.sqrt(np.square(mean_effects).mean()))
            differing[str(name)] = np.nan if place in fixed else float(effects.var(1).mean() ** 0.5)
        unit = "log-odds" if is_classifier(model) else "the target's units"
        return cls(shared, differing, unit).plot(ax)

    def _shown(self) -> list[str]:
        differing = {name: np.nan_to_num(value) for name, value in self.differing.items()}
        names = sorted(self.shared, key=lambda name: -self.shared[name] - differing[name])
        return sorted(names[:_MOST_SHOWN], key=lambda name: -differing[name])

    def _size(self) -> tuple[float, float]:
        return 7, 1.2 + 0.35 * len(self._shown())

    def _draw(self, ax: "Axes") -> None:
        names = self._shown()
        bars = {"differs between tasks": self.differing, "shared by all tasks": self.shared}
        for shift, (label, sizes) in zip((-0.2, 0.2), bars.items(), strict=True):
            ax.barh(
                np.arange(len(names)) + shift, [sizes[name] for name in names], 0.4, label=label
            )
        label_rows(ax, names)
        ax.set_xlabel(f"size of the column's effect, in {self.unit}", parse_math=False)
        ax.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))


def _constant_columns(table: Table, tasks: TaskRuns) -> list[int]:
    found, several = [], tasks.sizes > 1
    for place, values in zip(
        table.feature_places, table.features.columns if several.any() else (), strict=False
    ):
        cells, codes = distinct(values[tasks.order], place)
        codes = np.where(
            np.array([cell != cell or cell is None for cell in cells])[codes], -1, codes
        )
        low, high = (f.reduceat(codes, tasks.starts)[several] for f in (np.minimum, np.maximum))
        if np.mean(low == high) >= _NEARLY_ALL and np.ptp(low[low == high]):
            found.append(place)
    return found


def _assembled(X: Any, rows_by_column: list[np.ndarray]) -> Any:
    if isinstance(X, np.ndarray):
        return np.take_along_axis(X, np.stack(rows_by_column, 1), 0)
    frame = nw.from_native(X, eager_only=True)
    parts = [nw.maybe_reset_index(frame[:, [i]][rows]) for i, rows in enumerate(rows_by_column)]
    return nw.concat(parts, how="horizontal").to_native()
