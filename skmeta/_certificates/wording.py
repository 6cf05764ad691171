"""A certificate in plain words."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from skmeta._certificates.record import Certificate

TERM_NAMES = {
    "empirical_error": "measured",
    "monte_carlo_term": "for random weights",
    "task_term": "for few rows",
    "environment_term": "for few tasks",
}
_REMEDIES = {
    "empirical_error": "The largest part was measured. More rows, or a better prior, would help",
    "monte_carlo_term": "The largest part is for drawing weights at random. More rows would help",
    "task_term": "The largest part is for having few rows. More rows would help",
    "environment_term": "The largest part is for having few tasks. More tasks would help",
}
_USE_HOLDOUT = ', or the hold-out certificate: certify(tasks, method="holdout")'


def terms_of(c: Certificate) -> dict[str, float]:
    """The parts of the bound, by field."""
    return {field: getattr(c, field) or 0.0 for field in TERM_NAMES}


def _is_rate(c: Certificate) -> bool:
    return c.largest == 1 and c._proviso is None


def amount(c: Certificate, value: float) -> str:
    return f"{value:.1%}" if _is_rate(c) else f"{value:,.{_decimals(c)}f}"


def at_most(c: Certificate) -> str:
    scale = 10 ** (3 if _is_rate(c) else _decimals(c))
    return amount(c, math.ceil(c.value * scale) / scale)  # never round a promise down


def _decimals(c: Certificate) -> int:
    return max(0, 2 - math.floor(math.log10(c.largest)))


def describe(certificate: Certificate, width: int | None) -> Iterator[str]:
    """A headline and indented details, wrapped at `width`."""
    for index, text in enumerate(_sentences(certificate)):
        indent = "  " if index else ""
        yield textwrap.fill(
            text,
            width or len(text) + 2,
            initial_indent=indent,
            subsequent_indent=indent * 2,
            break_on_hyphens=False,
        )


def _sentences(c: Certificate) -> Iterator[str]:
    yield _headline(c)
    if c.reason is not None:
        yield f"Why: {c.reason}"
        return
    yield from _of_decision(c) if c._statement else _of_loss(c)
    yield from c.notes
    if not c.is_vacuous:
        yield f"Assumes: {_assumptions(c)}."


def _of_decision(c: Certificate) -> Iterator[str]:
    yield from c._statement[1:]
    yield from _period(c)
    if c.n_candidates > 1:
        yield f"It allows for the {c.n_candidates:,} candidates of a search."


def _of_loss(c: Certificate) -> Iterator[str]:
    if c._meaning:
        yield c._meaning
    if c.baseline is not None:
        verdict = "" if c.beats_baseline else " This certificate does not beat that."
        measured = amount(c, c.baseline)
        yield f"For comparison, always answering {c.baseline_answer} gave {measured}.{verdict}"
    yield f"Covers: {_covers(c)}."
    yield from _scope(c)
    formula = f", by {c.formula}" if c.kind == "bound" else ""
    search = f", as the best of {c.n_candidates:,} candidates" if c.n_candidates > 1 else ""
    yield f"From: {' + '.join(_parts(c))}{formula}{search}."
    if _needs_advice(c):
        yield _advice(c)


def _advice(c: Certificate) -> str:
    terms = terms_of(c)
    other = f", as might {c._tighter_bound}" if c._tighter_bound else ""
    holdout = _USE_HOLDOUT if c.kind == "bound" else ""
    return f"{_REMEDIES[max(terms, key=terms.__getitem__)]}{other}{holdout}."


def why_vacuous(c: Certificate) -> str:
    return c.reason or f"{' + '.join(_parts(c))} reaches the largest {c.loss}. {_advice(c)}"


def _headline(c: Certificate) -> str:
    subject = f"the {c.loss} on new tasks" if c._is_about_tasks else f"this model's {c.loss}"
    if c.is_vacuous:
        return f"Vacuous certificate: it promises nothing about {subject}."
    claim = f"{subject} is at most {at_most(c)}"
    claim = c._statement[0] if c._statement else claim
    if c.quantile is not None:
        claim = f"the {c.loss} is at most {at_most(c)} on {100 * c.quantile:g}% of new tasks"
    among = f", among tasks {' and '.join(c.conditions)}" if c.conditions else ""
    proviso = f", {c._proviso}" if c._proviso else ""
    return f"With {100 * (1 - c.delta):.10g}% confidence, {claim}{proviso}{among}."


def _needs_advice(c: Certificate) -> bool:
    if c.baseline is None:  # as in files of format 1
        return c.value >= 1 - 1 / c.n_classes
    return c.is_vacuous or (c.baseline > 0 and not c.beats_baseline)


def _covers(c: Certificate) -> str:
    if not c._is_about_tasks and c.n_tasks > 1:
        return f"predict, as it is now, on new rows of the same {c.n_tasks:,} tasks in the same mix"
    if not c._is_about_tasks:
        return f"{c.predictor} on new rows of the same task"
    if c.split == "prequential":
        cold = [
            f"; with none, {amount(c, loss)} was measured" for n, loss in c.by_rows_known if not n
        ]
        return f"predict on each row of a task from the rows before it, on average{''.join(cold)}"
    fewest, most = c.n_support
    rows = _count(most, "row") if fewest == most else f"{fewest:,} to {most:,} rows"
    text = f"{c.predictor} after adapting on {rows}"
    if most == 0:
        text = "predict with no rows to adapt on"
    elif c.split == "ordered":
        text = f"predict on a task's later rows, after adapting on its first {rows}"
    if c.quantile is not None:
        return f"{text}. It does not say which tasks those are"
    worse = "one task" if fewest == most else "one task, above all with few rows,"
    return f"{text}, on average; {worse} may do much worse"


def _scope(c: Certificate) -> Iterator[str]:
    """How tasks are weighted, and which time it speaks of."""
    by_row = (
        "" if c.row_error is None else f"; over all rows, {amount(c, c.row_error)} was measured"
    )
    if c._is_about_tasks and c._meaning:
        yield (
            "Each task is weighted by the share of its rows that the rate is among, whatever its "
            f"size, so the average task's own rate may be much higher{by_row}."
        )
    elif by_row:
        yield f"Each task counts once, whatever its size{by_row}."
    yield from _period(c)


def _period(c: Certificate) -> Iterator[str]:
    if c.period or _is_in_order(c):
        period = f", {c.period}" if c.period else ""
        yield f"It speaks of the period that was measured{period}. A later one may differ."


def _is_in_order(c: Certificate) -> bool:
    return c.split != "random" and not c._is_shuffled


def _parts(c: Certificate) -> Iterator[str]:
    fewest, most = min(c.sizes), max(c.sizes)
    rows = _count(most, "row") if fewest == most else f"{fewest:,} to {most:,} rows"
    reasons = {
        "empirical_error": "measured",
        "monte_carlo_term": "for random weights",
        "task_term": f"for only {rows}" + " a task" * c._is_about_tasks,
        "environment_term": f"for only {c.n_tasks:,} tasks",
    }
    for field, value in terms_of(c).items():
        if field == "empirical_error" or amount(c, abs(value)) != amount(c, 0):
            yield f"{amount(c, value)} {reasons[field]}"


def _assumptions(c: Certificate) -> str:
    new = (
        "are new to training, to any pretrained module, to your own choices, and to any "
        "transformer or TaskWise that you fitted by hand"
    )
    if not c._is_about_tasks:
        whose = "the task's" if c.n_tasks == 1 else "each task's"
        rows = "rows of different times" if c.period else "rows"
        return f"{whose} {rows} are independent draws, and the measured ones {new}"
    drawn = "tasks and their rows are independent draws"
    if c._is_shuffled:
        drawn = "tasks are independent draws, the order of their rows does not matter"
    elif c.quantile is None and (_is_in_order(c) or c.n_support[1] == 0):
        drawn = "tasks are independent draws, though their rows need not be"
    return f"{drawn}, and the measured tasks {new}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)
