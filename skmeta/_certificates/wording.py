"""A certificate in plain words."""

import math
import textwrap
from collections.abc import Iterator

from skmeta._certificates.facts import CertificateFacts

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
AS_IF_OF_ONE_SIZE = "with tasks taken together as if all were of one size"
_USE_HOLDOUT = ', or the hold-out certificate: certify(tasks, method="holdout")'


def terms_of(c: CertificateFacts) -> dict[str, float]:
    """The parts of the bound, by field."""
    return {field: getattr(c, field) or 0.0 for field in TERM_NAMES}


def _is_rate(c: CertificateFacts) -> bool:
    return c.largest == 1 and c._proviso is None


def amount(c: CertificateFacts, value: float) -> str:
    return f"{value:.1%}" if _is_rate(c) else f"{value:,.{_decimals(c)}f}"


def at_most(c: CertificateFacts) -> str:
    return _rounded_up(c, c.value)


def _rounded_up(c: CertificateFacts, value: float) -> str:
    scale = 10 ** (3 if _is_rate(c) else _decimals(c))
    return amount(c, math.ceil(value * scale) / scale)  # never round a promise down


def _decimals(c: CertificateFacts) -> int:
    return max(0, 2 - math.floor(math.log10(c.largest)))


def describe(certificate: CertificateFacts, width: int | None) -> Iterator[str]:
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


def _sentences(c: CertificateFacts) -> Iterator[str]:
    yield _headline(c)
    if c.reason is not None:
        yield f"Why: {c.reason}"
        yield from _of_named_bound(c)
        return
    yield from _of_decision(c) if c._statement else _of_loss(c)
    yield from c.notes
    if not c.is_vacuous:
        yield f"Assumes: {_assumptions(c)}."


def _of_decision(c: CertificateFacts) -> Iterator[str]:
    yield from c._statement[1:]
    yield from _period(c)
    if c.n_candidates > 1:
        yield f"It allows for the {c.n_candidates:,} candidates of a search."


def _of_loss(c: CertificateFacts) -> Iterator[str]:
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
    yield from _of_named_bound(c)
    if _needs_advice(c):
        yield _advice(c)


def _of_named_bound(c: CertificateFacts) -> Iterator[str]:
    if c._named_bound is None:
        return
    formula, value = c._named_bound
    verdict = "which is vacuous" if value >= c.largest else "at a delta of its own"
    yield f"Your bound, {formula}, gives {_rounded_up(c, value)}, {verdict}."


def _advice(c: CertificateFacts) -> str:
    terms = terms_of(c)
    other = f", as might {c._tighter_bound}" if c._tighter_bound else ""
    holdout = _USE_HOLDOUT if c.kind == "bound" else ""
    return f"{_REMEDIES[max(terms, key=terms.__getitem__)]}{other}{holdout}."


def why_vacuous(c: CertificateFacts) -> str:
    return c.reason or f"{' + '.join(_parts(c))} reaches the largest {c.loss}. {_advice(c)}"


def _headline(c: CertificateFacts) -> str:
    """The first sentence, which is true when read alone: what is counted, and on which rows."""
    subject = f"the {c.loss} on new tasks" if c._is_about_tasks else f"this model's {c.loss}"
    if c.is_vacuous:
        return f"Vacuous certificate: it promises nothing about {subject}."
    clauses: list[str | None]
    if c._statement:
        clauses = [c._statement[0]]
    elif c.quantile is not None:
        claim = f"the {c.loss} is at most {at_most(c)} on {100 * c.quantile:g}% of new tasks"
        clauses = [claim, c._proviso, f"for {_answers_on_new_tasks(c)}"]
    elif c._is_about_tasks:
        claim = f"{subject} is at most {at_most(c)}"
        clauses = [claim, c._proviso, _weighting(c), f"for {_answers_on_new_tasks(c)}"]
    else:
        claim = f"{subject} is at most {at_most(c)}"
        clauses = [claim, c._proviso, f"for {c.predictor} {known_rows(c, _weighting(c))}"]
    if c.period:
        clauses.append(f"in the period {c.period}")
    if c.conditions:
        clauses.append(f"among tasks {' and '.join(c.conditions)}")
    return f"With {100 * (1 - c.delta):.10g}% confidence, {', '.join(filter(None, clauses))}."


def _weighting(c: CertificateFacts) -> str:
    """How tasks are weighed. A rate among some of the rows is no average of the tasks' rates."""
    return AS_IF_OF_ONE_SIZE if c._meaning else "on average over tasks"


def known_rows(c: CertificateFacts, weighting: str) -> str:
    """The rows that a certificate of known tasks speaks of."""
    if c._counts_tasks:
        return f"on later rows of the same {_count(c.n_tasks, 'task')}, {weighting}"
    if c.n_tasks > 1:
        return f"on new rows of the same {c.n_tasks:,} tasks in the same mix"
    return "on new rows of the same task"


def _answers_on_new_tasks(c: CertificateFacts) -> str:
    """Which method answers which rows of a new task, and from which others."""
    if c.split == "prequential":
        return "predict on each row of a task from the rows before it"
    fewest, most = c.n_support
    if most == 0:
        return "predict with no rows to adapt on"
    if c.split == "ordered":
        return f"predict on a task's later rows, after adapting on its first {_rows(fewest, most)}"
    return f"{c.predictor} after adapting on {_rows(fewest, most)}"


def _rows(fewest: int, most: int) -> str:
    return _count(most, "row") if fewest == most else f"{fewest:,} to {most:,} rows"


def _needs_advice(c: CertificateFacts) -> bool:
    if c.baseline is None:  # as in files of format 1
        return c.value >= 1 - 1 / c.n_classes
    return c.is_vacuous or (c.baseline > 0 and not c.beats_baseline)


def _covers(c: CertificateFacts) -> str:
    """What a reader of the first sentence might wrongly take to be covered too."""
    if c.kind == "task":
        return "predict_randomized only. For predict, call certify on test rows"
    if c.kind == "test":
        return "the model as it is now, before it gets any more rows"
    if c.quantile is not None:
        return f"{100 * c.quantile:g}% of new tasks. It does not say which tasks those are"
    fewest, most = c.n_support
    if c.split == "prequential" or fewest == most:
        text = "the average only; one task may do much worse"
    else:
        text = "the average only; one task, above all with few rows, may do much worse"
    without_rows = dict(c.by_rows_known).get(0)
    if without_rows is not None:
        text += f". With no earlier row, {amount(c, without_rows)} was measured"
    return text


def _scope(c: CertificateFacts) -> Iterator[str]:
    """How tasks are weighted, and which time it speaks of."""
    by_row = ""
    if c.row_error is not None:
        by_row = f"; over all rows, {amount(c, c.row_error)} was measured"
    if _has_tasks_as_units(c) and c._meaning:
        yield (
            "Each task is weighted by the share of its rows that the rate is among, whatever its "
            f"size, so the average task's own rate may be much higher{by_row}."
        )
    elif by_row:
        yield f"Each task counts once, whatever its size{by_row}."
    yield from _period(c)


def _has_tasks_as_units(c: CertificateFacts) -> bool:
    return c._is_about_tasks or c._counts_tasks


def _period(c: CertificateFacts) -> Iterator[str]:
    if c.period or _is_in_order(c):
        yield "It speaks of the period that was measured. A later one may differ."


def _is_in_order(c: CertificateFacts) -> bool:
    return c.split != "random" and not c._is_shuffled


def _parts(c: CertificateFacts) -> Iterator[str]:
    rows = _rows(*(c._size_range or (min(c.sizes), max(c.sizes))))
    reasons = {
        "empirical_error": "measured",
        "monte_carlo_term": "for random weights",
        "task_term": f"for only {rows}" + " a task" * c._is_about_tasks,
        "environment_term": f"for only {_count(c.n_tasks, 'task')}",
    }
    for field, value in terms_of(c).items():
        if field == "empirical_error" or amount(c, abs(value)) != amount(c, 0):
            yield f"{amount(c, value)} {reasons[field]}"


def _assumptions(c: CertificateFacts) -> str:
    new = (
        "are new to training, to any pretrained module, to your own choices, and to any "
        "transformer or TaskWise that you fitted by hand"
    )
    if c._counts_tasks:
        return (
            "tasks are independent of each other, so no shock in this period hits many of them at "
            f"once, and the measured rows {new}"
        )
    if not c._is_about_tasks and c.n_tasks > 1:
        return (
            "rows are independent draws, tasks are independent of each other, and the measured "
            f"rows {new}"
        )
    if not c._is_about_tasks:
        return f"the task's rows are independent draws, and the measured ones {new}"
    drawn = "tasks and their rows are independent draws"
    if c._is_shuffled:
        drawn = "tasks are independent draws, the order of their rows does not matter"
    elif c.quantile is None and (_is_in_order(c) or c.n_support[1] == 0):
        drawn = "tasks are independent draws, though their rows need not be"
    return f"{drawn}, and the measured tasks {new}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)
