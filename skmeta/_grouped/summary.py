"""`Summary`, the report on what a grouped model has learned. `average_effects` has its numbers."""

import html
import textwrap
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from skmeta._grouped.average_effects import LEVEL, AverageEffects, average_effects
from skmeta._grouped.encoder import holds_dates
from skmeta._grouped.frame import Frame, table_to_return
from skmeta._grouped.snapshot import Snapshot

_PRINT_WIDTH = 88
_MOST_LINES = 30  # of effects in the report. If there are more, it shows the clearest
_LONGEST_NAME = 36


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What a grouped model has learned, in the terms of a mixed model. Print it for a report.

    `GroupedClassifier.summary` and `GroupedRegressor.summary` return a `Summary`.

    Attributes
    ----------
    effects : DataFrame or structured array
        A table with a row for each effect that `task_effects` reports, from the same library as the
        X of `fit`. With `order_by`, one more row has the trend that all tasks share, per unit of
        time, or per day for dates. The table has these columns:

        - `column` names the effect. For categories, "plan_b" compares the value "b" of the column
          "plan" with the common value of that column that comes first in the alphabet.
        - `effect` is the average change, on the link's scale, when the column rises by 1 and the
          other columns are held fixed. If the effect is curved, `effect` is the slope of the best
          straight line. It is NaN if other columns determine this column, as a plan may determine
          its price.
        - `low` and `high` are the ends of the effect's 95% interval.
        - `task_std` is the standard deviation of the effect between tasks. It is 0 for a column
          that never changes within a task.

        With three or more classes that have no order, each effect has a row for each class, and a
        further column, `label`, names the class.
    variance : dict
        The shares of the variance, on the link's scale, that come from the "columns", from
        differences between "tasks", from "drift" and from "noise".
    half_life : float or None
        The time in which half of a task's drift fades. It is on the scale of the `order_by` column,
        or in days if that column holds dates. It is None if tasks do not drift.
    n_tasks, n_rows : int
        How many tasks and rows the summary was computed from. If the model holds very many rows,
        the summary uses a sample of them.
    """

    effects: Any
    variance: dict[str, float]
    half_life: float | None
    n_tasks: int
    n_rows: int
    _headline: str = field(kw_only=True)
    _cells: list[list[str]] = field(kw_only=True)  # of the report's table, with its headings
    _notes: list[str] = field(kw_only=True)

    def __repr__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self._cells, strict=True)]
        lines = []
        for name, *numbers in self._cells:
            aligned = map(str.rjust, numbers, widths[1:])
            lines.append("  ".join(["", name.ljust(widths[0]), *aligned]))
        notes = [textwrap.fill(note, _PRINT_WIDTH, subsequent_indent="  ") for note in self._notes]
        return "\n".join([textwrap.fill(self._headline, _PRINT_WIDTH), *lines, *notes])

    def _repr_html_(self) -> str:
        def each_in(tag: str, texts: list[str]) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        rows = "".join(
            f"<tr>{each_in('td' if index else 'th', cells)}</tr>"
            for index, cells in enumerate(self._cells)
        )
        headline = each_in("strong", [self._headline])
        # The class keeps a notebook from typesetting dollar signs in users' text as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{headline}<table>{rows}</table>'
            f"<ul>{each_in('li', self._notes)}</ul></div>"
        )


def summarize(model: Snapshot) -> Summary:
    view = model.prior.learner.mixed_view()
    if view is None:
        raise ValueError(
            "summary needs a model in which only the last layer adapts and all tasks share their "
            "classes, as in a mixed model. This model adapts in another way. Use task_effects or "
            'explain, or fit again with an estimator that has adapt_layers="last".'
        )
    stored = model.raw_rows("summary")
    if not len(stored.y):
        raise ValueError(
            "summary needs a model that holds rows, but this one holds none. Add rows with "
            "partial_fit, or fit again."
        )
    known = model.read(model.layout.table_of(stored.columns))
    found = average_effects(model, view, known)

    columns = _effect_columns(model, found)
    total = sum(found.variances)
    variance = {name: part / total for name, part in found.variances._asdict().items()}
    cells = _cells(columns)
    sampled = "" if found.n_rows == len(stored.y) else "a sample of "
    targets = model.family.targets
    last_class = (
        None if targets.are_numbers else targets.decode(np.array([targets.n_classes - 1])).item()
    )
    scale = model.family.link.scale_in_words.format(last_class=last_class)
    source = f"{sampled}{found.n_rows:,} rows of {found.n_tasks:,} tasks"
    if found.names:
        headline = f"The effect of one unit of each column on {scale}, from {source}:"
        notes = _notes_on_effects(columns, n_shown=len(cells) - 1)
    else:
        headline, cells = f"What moves {scale}, from {source}:", []
        notes = ["The table has no column of numbers or categories, so there are no effects."]
    notes += _notes_on_variance(variance, found.half_life, _time_unit(known.time_column))
    return Summary(
        table_to_return(model.layout.library, columns),
        variance,
        found.half_life,
        found.n_tasks,
        found.n_rows,
        _headline=headline,
        _cells=cells,
        _notes=notes,
    )


def _effect_columns(model: Snapshot, found: AverageEffects) -> dict[str, np.ndarray]:
    n_contrasts, n_latents = found.effects.shape
    columns = {"column": np.array(found.names, dtype=str).repeat(n_latents)}
    if n_latents > 1:
        columns["label"] = np.tile(model.family.targets.decode(np.arange(n_latents)), n_contrasts)
    return columns | {
        "effect": found.effects.ravel(),
        "low": (found.effects - found.margins).ravel(),
        "high": (found.effects + found.margins).ravel(),
        "task_std": found.task_stds.ravel(),
    }


# The report's words.


def _cells(columns: dict[str, np.ndarray]) -> list[list[str]]:
    """The headings, and the rows of the effects that lie furthest from 0 for their intervals."""
    clearness = np.abs(columns["effect"]) / (columns["high"] - columns["low"])
    shown = np.sort(np.argsort(-clearness, kind="stable")[:_MOST_LINES])
    texts = [list(map(_as_text, values[shown].tolist())) for values in columns.values()]
    return [list(columns), *map(list, zip(*texts, strict=True))]


def _as_text(cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell:.3g}" if abs(cell) < 1000 else f"{cell:,.0f}"
    text = " ".join(str(cell).split())
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 3] + "..."


def _time_unit(time_column: Frame | None) -> str:
    if time_column is None:
        return "units of time"
    [name], [cells] = time_column.names, time_column.columns
    return "days" if holds_dates(cells, name) else f"units of {name!r}"


def _notes_on_effects(columns: dict[str, np.ndarray], *, n_shown: int) -> list[str]:
    notes = [
        "These are associations, with the other columns held fixed. They need not be causes.",
        f"low and high are a {LEVEL:.0%} interval, which assumes that tasks are independent. "
        "task_std is how much the effect differs between tasks.",
    ]
    n_effects = len(columns["effect"])
    if n_shown < n_effects:
        notes.append(
            f"These are the {n_shown} clearest of {n_effects:,} effects. The attribute effects has "
            "them all."
        )
    if np.isnan(columns["effect"]).any():
        notes.append(
            "An effect is nan if other columns determine its column. The effects of those other "
            "columns then include it."
        )
    return notes


def _notes_on_variance(variance: dict[str, float], half_life: float | None, unit: str) -> list[str]:
    shares = "{columns:.0%} comes from the columns, {tasks:.0%} from how tasks differ, ".format(
        **variance
    )
    if half_life is None:
        return [f"Of the variance, {shares}and {variance['noise']:.0%} is noise."]
    return [
        f"Of the variance, {shares}{variance['drift']:.0%} from how they drift, and "
        f"{variance['noise']:.0%} is noise.",
        f"Half of a task's drift fades in about {_as_text(float(f'{half_life:.2g}'))} {unit}.",
    ]
