"""A certificate in plain words.

`Certificate.__str__` calls `describe`, and the warning about a vacuous certificate calls
`why_vacuous`. The displays and `thresholds` borrow a few phrases. Nothing here changes a promise.

The text is a headline, which is true when read alone, and then details: what is covered, what the
value is made of, and what is assumed. The file has the same order, after the helpers for numbers.

A *decision* is a certified threshold, or certified sets or intervals. Its maker has worded its
promise already, in `_statement`. The *units* are what was taken to be independent: tasks or rows.
"""

import html
import math
import textwrap
from collections.abc import Iterable, Iterator

from skmeta._certificates.facts import CertificateFacts

# `print` wraps a certificate at this many characters.
_PRINT_WIDTH = 88
# The fields that add up to the bound, each with its label in a display.
TERM_NAMES = {
    "empirical_error": "measured",
    "monte_carlo_term": "for random weights",
    "task_term": "for few rows",
    "environment_term": "for few tasks",
}
# What to advise, by the field that is the largest part of a poor bound.
_REMEDIES = {
    "empirical_error": "The largest part was measured. Only a better model can lower that part.",
    "monte_carlo_term": "The largest part is for drawing weights at random. More rows would help.",
    "task_term": "The largest part is for having few rows. More rows would help.",
    "environment_term": "The largest part is for having few tasks. More tasks would help.",
}
_USE_HOLDOUT = 'The hold-out certificate may be lower: call certify(tasks, method="holdout").'
_USE_GAIN = (
    "The model may still be better than a constant answer: certify_gain compares the two on the "
    "same rows, and so can confirm even a small gain."
)
# How tasks are weighed in a rate among some of the rows, such as the false-negative rate.
AS_IF_OF_ONE_SIZE = "taking all tasks together as if they were the same size"
MODEL_AS_IT_IS = "the model as it is now, before it gets any more rows"
ONLY_THIS_PERIOD = "The promise is for the period that was measured. A later period may differ."


def as_text(paragraphs: Iterable[str]) -> str:
    """Wrap a headline, and then indented details, for `print`."""
    wrapped = []
    for index, paragraph in enumerate(paragraphs):
        indent = "  " if index else ""
        wrapped.append(
            textwrap.fill(
                paragraph,
                width=_PRINT_WIDTH,
                initial_indent=indent,
                subsequent_indent=indent * 2,
                break_on_hyphens=False,
            )
        )
    return "\n".join(wrapped)


def as_html(paragraphs: Iterable[str]) -> str:
    """Set a headline and a list of details for a notebook. Users' text stays text."""
    headline, *details = map(html.escape, paragraphs)
    items = "".join(f"<li>{detail}</li>" for detail in details)
    return f"<div><strong>{headline}</strong><ul>{items}</ul></div>"


def why_vacuous(certificate: CertificateFacts) -> str:
    """Say why a certificate promises nothing: it was voided, or its terms add up to too much."""
    if certificate.reason:
        return certificate.reason
    return (
        f"it reaches the largest possible {certificate.loss}. It comes from "
        f"{_sum_of_terms(certificate)}. {_advice(certificate)}"
    )


def describe(certificate: CertificateFacts) -> Iterator[str]:
    """Yield the headline, and then each detail."""
    yield _headline(certificate)
    if certificate.reason is not None:
        yield f"Why: {certificate.reason}"
        yield from _named_bound_details(certificate)
        return
    if certificate._statement:
        yield from _decision_details(certificate)
    else:
        yield from _loss_details(certificate)
    yield from certificate.notes
    if not certificate.is_vacuous:
        yield f"Assumes: {_what_is_independent(certificate)}. {_what_is_unseen(certificate)}"


# Numbers


def terms_of(certificate: CertificateFacts) -> dict[str, float]:
    """Return the parts of the bound by their fields' names, with 0 for a part that is missing."""
    return {field: getattr(certificate, field) or 0.0 for field in TERM_NAMES}


def at_most(certificate: CertificateFacts) -> str:
    """Format the certificate's value, rounded up."""
    return _format_bound(certificate, certificate.value)


def _format_loss(certificate: CertificateFacts, loss: float) -> str:
    """Format a value of the certificate's loss: a rate in percent, and any other as a number."""
    if _is_rate(certificate):
        return f"{loss:.1%}"
    return f"{loss:,.{_n_decimals(certificate)}f}"


def _format_bound(certificate: CertificateFacts, bound: float) -> str:
    """Format a bound on the certificate's loss. A promise is never rounded down."""
    steps_per_unit = 10 ** _n_decimals(certificate)
    return _format_loss(certificate, math.ceil(bound * steps_per_unit) / steps_per_unit)


def _n_decimals(certificate: CertificateFacts) -> int:
    """Return the decimals to which a loss is shown, before a rate is turned into percent."""
    if _is_rate(certificate):
        return 3
    # These give the largest loss three significant digits.
    return max(0, 2 - math.floor(math.log10(certificate.largest)))


def _is_rate(certificate: CertificateFacts) -> bool:
    # An error that happens to be capped at 1 is no rate. Its proviso names the cap.
    return certificate.largest == 1 and certificate._proviso is None


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def _range_of_rows(fewest: int, most: int) -> str:
    return counted(most, "row") if fewest == most else f"{fewest:,} to {most:,} rows"


# The headline


def _headline(certificate: CertificateFacts) -> str:
    """Return the first sentence, which says what is counted, and on which rows."""
    if certificate.is_vacuous:
        return f"Vacuous certificate: it promises nothing about {_subject(certificate)}."
    clauses = [certificate._statement[0]] if certificate._statement else _loss_clauses(certificate)
    if certificate.period:
        clauses.append(f"in the period {certificate.period}")
    if certificate.conditions:
        clauses.append(f"among tasks {' and '.join(certificate.conditions)}")
    confidence = 100 * (1 - certificate.delta)
    return f"With {confidence:.10g}% confidence, {', '.join(clauses)}."


def _subject(certificate: CertificateFacts) -> str:
    if certificate._is_about_tasks:
        return f"the {certificate.loss} on new tasks"
    return f"this model's {certificate.loss}"


def _loss_clauses(certificate: CertificateFacts) -> list[str]:
    """Return the promise about a loss, and then the clauses that say where it holds."""
    provisos = [certificate._proviso] if certificate._proviso else []
    if certificate.quantile is not None:
        promise = (
            f"the {certificate.loss} is at most {at_most(certificate)} on "
            f"{100 * certificate.quantile:g}% of new tasks"
        )
        return [promise, *provisos, _how_new_tasks_are_predicted(certificate)]

    promise = f"{_subject(certificate)} is at most {at_most(certificate)}"
    # A rate among some of the rows is a ratio of two means, and no average of the tasks' rates.
    weighting = AS_IF_OF_ONE_SIZE if certificate._meaning else "on average over tasks"
    if certificate._is_about_tasks:
        return [promise, *provisos, weighting, _how_new_tasks_are_predicted(certificate)]
    rows = known_rows(certificate, weighting)
    return [promise, *provisos, f"when you call {certificate.predictor} {rows}"]


def known_rows(certificate: CertificateFacts, weighting: str) -> str:
    """Name the rows that a certificate of known tasks speaks of.

    The clause `weighting` says how the tasks are weighed. It is added only if they were the units.
    """
    if certificate._counts_tasks:
        return f"on later rows of the same {counted(certificate.n_tasks, 'task')}, {weighting}"
    if certificate.n_tasks > 1:
        return f"on new rows of the same {certificate.n_tasks:,} tasks, in the same proportions"
    return "on new rows of the same task"


def _how_new_tasks_are_predicted(certificate: CertificateFacts) -> str:
    """Say which method answers which rows of a new task, and from which other rows."""
    if certificate.split == "prequential":
        return "when you call predict on each row after adapting on the earlier rows of its task"
    fewest, most = certificate.n_support
    if most == 0:
        return "when you call predict with no rows to adapt on"
    support_rows = _range_of_rows(fewest, most)
    if certificate.split == "ordered":
        return (
            "when you call predict on a task's later rows, after adapting on its first "
            f"{support_rows}"
        )
    return f"when you call {certificate.predictor} after adapting on {support_rows} of the task"


# The details


def _decision_details(certificate: CertificateFacts) -> Iterator[str]:
    """Yield the details of a certificate of a threshold, or of sets and intervals."""
    yield from certificate._statement[1:]
    yield from _period_details(certificate)
    if certificate.n_candidates > 1:
        yield allows_for_search(certificate.n_candidates)


def allows_for_search(n_candidates: int) -> str:
    return (
        f"The certificate allows for a search that chose the best of {n_candidates:,} candidates."
    )


def _loss_details(certificate: CertificateFacts) -> Iterator[str]:
    """Yield the details of a certificate of a loss."""
    if certificate._meaning:
        yield certificate._meaning
    if certificate.baseline is not None:
        baseline = _format_loss(certificate, certificate.baseline)
        verdict = "" if certificate.beats_baseline else " This certificate does not beat that."
        # No model can gain on a constant that has no loss.
        if verdict and certificate._model_certifies_gain and certificate.baseline > 0:
            verdict += f" {_USE_GAIN}"
        yield (
            f"For comparison, always answering {certificate.baseline_answer} gave {baseline}."
            f"{verdict}"
        )
    yield f"Covers: {_what_is_covered(certificate)}."
    yield from _weighting_details(certificate)
    yield from _period_details(certificate)

    origin = f"From: {_sum_of_terms(certificate)}."
    if certificate.kind == "bound":
        origin += f" The formula is {certificate.formula}."
    if certificate.n_candidates > 1:
        origin += f" {allows_for_search(certificate.n_candidates)}"
    yield origin
    yield from _named_bound_details(certificate)
    if _needs_advice(certificate):
        yield _advice(certificate)


def _what_is_covered(certificate: CertificateFacts) -> str:
    """Rule out what a reader of the headline might wrongly take to be covered too."""
    if certificate.kind == "task":
        return "predict_randomized only. For predict, call certify on test rows"
    if certificate.kind == "test":
        return MODEL_AS_IT_IS
    if certificate.quantile is not None:
        return (
            f"{100 * certificate.quantile:g}% of new tasks, without saying which. "
            "The other tasks may do much worse"
        )

    fewest, most = certificate.n_support
    if certificate.split == "prequential" or fewest == most:
        text = "the average over many tasks. A single task may do much worse"
    else:
        text = (
            "the average over many tasks. A single task may do much worse, above all if it has "
            "few rows"
        )
    cold_start_loss = dict(certificate.by_rows_known).get(0)
    if cold_start_loss is not None:
        text += (
            f". On each task's first row, with nothing to adapt on, the measured "
            f"{certificate.loss} was "
            f"{_format_loss(certificate, cold_start_loss)}"
        )
    return text


def _weighting_details(certificate: CertificateFacts) -> Iterator[str]:
    """Say how the tasks are weighted, unless the usual ways of weighting them agree."""
    over_all_rows = ""
    if certificate.row_error is not None:
        row_error = _format_loss(certificate, certificate.row_error)
        over_all_rows = (
            f" If every row counts once instead, the measured {certificate.loss} is {row_error}."
        )
    are_tasks_the_units = certificate._is_about_tasks or certificate._counts_tasks
    if are_tasks_the_units and certificate._meaning:
        yield (
            "This rate looks at only some of the rows. Each task is weighted by the share of such "
            "rows in it, whatever its size. So the average task's own rate may be much higher."
            f"{over_all_rows}"
        )
    elif over_all_rows:
        yield f"Each task counts once, whatever its size.{over_all_rows}"


def _period_details(certificate: CertificateFacts) -> Iterator[str]:
    if certificate.period:
        yield ONLY_THIS_PERIOD
    elif _were_rows_in_order(certificate):
        yield (
            "If the rows are in time order, the promise is for the period that was measured. A "
            "later period may differ."
        )


def _were_rows_in_order(certificate: CertificateFacts) -> bool:
    return certificate.split != "random" and not certificate._is_shuffled


def _sum_of_terms(certificate: CertificateFacts) -> str:
    """Name the parts that add up to the bound: the measured loss, and each allowance for chance."""
    rows = _range_of_rows(*certificate._fewest_and_most_rows)
    if certificate._is_about_tasks:
        rows += " per task"
    causes = {
        "monte_carlo_term": "for drawing the weights at random",
        "task_term": f"for measuring only {rows}",
        "environment_term": f"for measuring only {counted(certificate.n_tasks, 'task')}",
    }
    terms = terms_of(certificate)
    allowances = []
    for field, cause in causes.items():
        term = terms[field]
        rounds_to_zero = _format_loss(certificate, abs(term)) == _format_loss(certificate, 0)
        if not rounds_to_zero:
            allowances.append(f"{_format_loss(certificate, term)} {cause}")

    measured = f"{_format_loss(certificate, terms['empirical_error'])} measured"
    if not allowances:
        return measured
    *others, last = allowances
    if not others:
        return f"{measured}, plus an allowance for chance of {last}"
    return f"{measured}, plus allowances for chance: {', '.join(others)}, and {last}"


def _named_bound_details(certificate: CertificateFacts) -> Iterator[str]:
    """Report the bound that the user trained with, if another one certified."""
    if certificate._named_bound is None:
        return
    formula, value = certificate._named_bound
    result = f"Your bound, {formula}, gives {_format_bound(certificate, value)}"
    if value >= certificate.largest:
        yield f"{result}, which is vacuous."
    else:
        yield (
            f"{result}. That is a separate promise, with its own "
            f"{100 * certificate.delta:.10g}% chance of being wrong."
        )


def _needs_advice(certificate: CertificateFacts) -> bool:
    """Whether the bound is so poor that the text should say what would help."""
    if certificate.baseline is None:  # then the error of guessing a class stands in for it
        return certificate.value >= 1 - 1 / certificate.n_classes
    # No bound can beat a baseline of 0, so no advice would help there.
    return certificate.is_vacuous or (certificate.baseline > 0 and not certificate.beats_baseline)


def _advice(certificate: CertificateFacts) -> str:
    """Name the largest part of the bound, and what would make it smaller."""
    terms = terms_of(certificate)
    largest_field = max(terms, key=lambda field: terms[field])
    advice = _REMEDIES[largest_field]
    if certificate._tighter_bound:
        advice += f" {certificate._tighter_bound} may give a lower value."
    if certificate.kind == "bound":
        advice += f" {_USE_HOLDOUT}"
    return advice


# The assumptions. A proof needs independent units, and unseen ones. No check can confirm either.


def _what_is_independent(certificate: CertificateFacts) -> str:
    if certificate._counts_tasks:
        return (
            "tasks are independent of each other, so no event in this period affects many of them "
            "at once"
        )
    if certificate._is_about_tasks:
        return _how_tasks_are_drawn(certificate)
    if certificate.n_tasks > 1:
        return "rows are independent draws, and tasks are independent of each other"
    return "the task's rows are independent draws"


def _how_tasks_are_drawn(certificate: CertificateFacts) -> str:
    if certificate._is_shuffled:
        return "tasks are independent draws, and the order of their rows does not matter"
    # Without a random split, a limit on the average treats each task as a black box. A quantile
    # takes a limit within each task, and so always needs independent rows.
    adapts_on_no_rows = certificate.n_support[1] == 0
    if certificate.quantile is None and (_were_rows_in_order(certificate) or adapts_on_no_rows):
        return "tasks are independent draws, though their rows need not be"
    return "tasks and their rows are independent draws"


def _what_is_unseen(certificate: CertificateFacts) -> str:
    # A PAC-Bayes bound allows for the learning that its KL measures, but for no other.
    if certificate.kind == "task":
        return are_unseen("rows", training="to train the prior")
    if certificate.kind == "bound" and certificate.hyper_kl > 0:
        return are_unseen("tasks", training="in any earlier training")
    return are_unseen("tasks" if certificate._is_about_tasks else "rows")


def are_unseen(units: str, training: str = "in training") -> str:
    """Say what every certificate assumes of the `units` that it measured, "tasks" or "rows"."""
    return (
        f"The measured {units} were not used {training}, to pretrain a module, or to fit a "
        "transformer or TaskWise by hand. You made no choice of your own, such as of columns or "
        "settings, by looking at them."
    )
