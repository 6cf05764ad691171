"""A certificate in plain words."""

import math
import textwrap
from collections.abc import Iterator

from skmeta._certificates.fields import CertificateFields

_TERM_NAMES = {
    "empirical_error": "measured error",
    "monte_carlo_term": "Monte-Carlo term",
    "task_term": "task term",
    "environment_term": "environment term",
}
_UNNOTICED = (
    "no pretrained module, choice of yours or preprocessing outside a pipeline or TaskWise "
    "has seen the measured"
)
_ASSUMPTIONS = {
    "tasks": (
        f"tasks, and rows within a task, are independent draws; and {_UNNOTICED} tasks, nor "
        "has training seen other rows of them. It speaks of the average, not of any one task."
    ),
    "rows": f"the task's rows are independent draws; and {_UNNOTICED} rows.",
}


def terms_of(certificate: CertificateFields) -> dict[str, float]:
    """The parts of the bound, by the names that users read."""
    return {name: getattr(certificate, field) or 0.0 for field, name in _TERM_NAMES.items()}


def percent_at_most(value: float) -> str:
    return f"{math.ceil(value * 1000) / 10:.1f}%"  # never round a promise down


def describe(certificate: CertificateFields, width: int | None) -> Iterator[str]:
    """A headline and indented details, wrapped at `width`."""
    for index, text in enumerate(_sentences(certificate)):
        indent = "  " if index else ""
        yield textwrap.fill(
            text, width or len(text) + 2, initial_indent=indent, subsequent_indent=indent * 2
        )


def _sentences(c: CertificateFields) -> Iterator[str]:
    about_tasks = c.kind in ("bound", "holdout")
    subject = "the error on new tasks" if about_tasks else "this model's error"
    if c.reason is not None:
        yield f"Vacuous certificate: it promises nothing about {subject}."
        yield f"Why: {c.reason}"
        return
    if c.is_vacuous:
        yield f"Vacuous certificate: it promises nothing about {subject}."
    else:
        shown = percent_at_most(c.value)
        among = f", among tasks {' and '.join(c.conditions)}" if c.conditions else ""
        yield f"With {100 * (1 - c.delta):.10g}% confidence, {subject} is at most {shown}{among}."
    if about_tasks:
        yield f"Covers: {c.predictor} after adapting on {_span(*c.n_support)}."
        evidence = f"{c.n_tasks:,} tasks"
    else:
        yield f"Covers: {c.predictor} on new rows of the same task."
        evidence = _span(c.sizes[0], c.sizes[0])
    parts = " + ".join(f"{v:.1%} {name}" for name, v in terms_of(c).items() if v or "error" in name)
    yield f"From: {evidence}, by {c.formula}: {parts}."
    if c.value >= 1 - 1 / c.n_classes:
        preface = "Why:" if c.is_vacuous else "That is no better than guessing:"
        yield f"{preface} {_advice(c)}"
    if c.n_candidates > 1:
        yield f"It allows for a search having picked the best of {c.n_candidates:,} candidates."
    yield from c.notes
    if not c.is_vacuous:
        yield f"Assumes: {_ASSUMPTIONS['tasks' if about_tasks else 'rows']}"


def _span(fewest: int, most: int) -> str:
    if fewest != most:
        return (
            f"{fewest:,} to {most:,} rows, averaged over the sizes of the measured tasks. "
            "Tasks with few rows may do much worse"
        )
    return f"{most:,} row" + "s" * (most != 1)


def _advice(c: CertificateFields) -> str:
    terms = terms_of(c)
    largest = max(terms, key=terms.__getitem__)
    if largest == "environment term":
        remedy = "More tasks would help"
    elif largest == "measured error":
        remedy = "More rows to adapt on, or a better prior, would help"
    else:
        remedy = "More rows would help"
    if c.tighter_bound is not None:
        remedy += f", as might {c.tighter_bound}"
    if c.kind == "bound":
        remedy += '; method="holdout" is usually the tightest'
    return f"the {largest} is the largest part. {remedy}."
