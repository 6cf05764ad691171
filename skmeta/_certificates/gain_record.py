"""`GainCertificate`, and its words.

As for a `Certificate`, the text is a headline, which is true when read alone, and then details.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from skmeta._certificates.wording import (
    MODEL_AS_IT_IS,
    ONLY_THIS_PERIOD,
    allows_for_search,
    are_unseen,
    as_html,
    as_text,
    counted,
)
from skmeta._saving.versioned import Versioned

_DECIMALS = 4  # gains are often a few thousandths
_MOST_PROBABILITIES_SHOWN = 5
_BASELINES = {
    "constant": "a constant answer",
    "shared": "the shared model",
    "predictions": "the other model",
}


@dataclass(frozen=True, kw_only=True, repr=False)
class GainCertificate(Versioned):
    """A lower limit on how much lower a model's loss is than a baseline's, averaged over tasks.

    Print it to read in plain words what it promises. A grouped model's `certify_gain` makes one, so
    you never need to construct it.

    Attributes
    ----------
    value : float
        The baseline's true loss, minus the model's, is at least this. Both losses lie in [0, 1].
    delta : float
        The limit is too high with at most this probability.
    kind : {"holdout", "test"}
        "holdout" covers new tasks, where each row is predicted after adapting on the earlier rows
        of its task. "test" covers the measured tasks, and the model as it is now.
    baseline : {"constant", "shared", "predictions"}
        What the model was compared with.
    constant : float, tuple of float, or None
        The constant baseline's answer: a number, or a probability for each of `classes_`. With an
        `exposure`, the number is a rate per unit of exposure.
    cap : float or None
        For numbers, the loss is ``min(abs(miss), cap)² / cap²``. For classes this is None, and the
        loss is the Brier score: half the sum of the squared misses of the classes' probabilities.
    model_loss, baseline_loss : float or None
        The measured losses, with each task counting once. None if nothing was measured.
    n_tasks, n_suspects : int
        The number of measured tasks, and how many of them training may have seen. Such a suspect
        counts against the model, and never for it.
    n_tasks_needed : int or None
        If no gain is certified, this is about how many tasks like these it would take. It is None
        if no number of tasks would be enough.
    reason, conditions, notes, n_candidates, period
        As in `Certificate`.

    Examples
    --------
    >>> import numpy as np
    >>> from skmeta import GroupedRegressor
    >>> school, hours = np.arange(400) % 100, np.random.default_rng(0).uniform(0, 5, 400)
    >>> model = GroupedRegressor(groups=0, random_state=0)
    >>> gain = model.fit(np.column_stack([school, hours]), school % 3 + 2 * hours).certify_gain()
    >>> gain.n_tasks, 0 < gain.value < gain.measured_gain
    (25, True)
    """

    value: float = -1.0
    delta: float
    kind: Literal["holdout", "test"]
    baseline: str
    constant: float | tuple[float, ...] | None = None
    cap: float | None = None

    model_loss: float | None = None
    baseline_loss: float | None = None
    n_tasks: int = 0
    n_suspects: int = 0
    n_tasks_needed: int | None = None

    reason: str | None = None
    conditions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    n_candidates: int = 1
    period: str | None = None

    _has_exposure: bool = False
    # The held-out tasks had no times, and their rows were predicted in a random order.
    _is_shuffled: bool = False

    @property
    def measured_gain(self) -> float | None:
        """The measured loss of the baseline, minus that of the model."""
        if self.baseline_loss is None or self.model_loss is None:
            return None
        return self.baseline_loss - self.model_loss

    @property
    def beats_baseline(self) -> bool:
        """Whether the model is certified to be better than the baseline."""
        return self.value > 0

    @property
    def is_vacuous(self) -> bool:
        """Whether the limit is -1, which promises nothing."""
        return self.value <= -1

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        return (
            f"GainCertificate(value={self.value!r}, delta={self.delta!r}, "
            f"baseline={self.baseline!r})"
        )

    def __str__(self) -> str:
        return as_text(_describe(self))

    def _repr_html_(self) -> str:
        return as_html(_describe(self))


def _describe(gain: GainCertificate) -> Iterator[str]:
    """Yield the headline, and then each detail."""
    baseline = _BASELINES[gain.baseline]
    if gain.reason is not None:
        yield f"Vacuous certificate: it promises nothing about the gain over {baseline}."
        yield f"Why: {gain.reason}"
        return
    yield _headline(gain)
    yield (
        f"Measured on {counted(gain.n_tasks, 'task')}: the loss was "
        f"{gain.model_loss:.{_DECIMALS}f} for the model and {gain.baseline_loss:.{_DECIMALS}f} for "
        f"{baseline}, a gain of {gain.measured_gain:.{_DECIMALS}f}."
    )
    if not gain.beats_baseline:
        yield _advice(gain)
    yield _what_the_loss_is(gain)
    if gain.constant is not None:
        yield _what_the_constant_is(gain.constant, has_exposure=gain._has_exposure)
    if gain.baseline == "shared":
        yield "The shared model is this same model, before it adapts on any rows of the task."
    covers = (
        "the average over many tasks, in which each task counts once. On a single task, the model "
        f"may do worse than {baseline}"
    )
    if gain.kind == "test":
        covers += f". The promise is for {MODEL_AS_IT_IS}"
    yield f"Covers: {covers}."
    if gain.period:
        yield ONLY_THIS_PERIOD
    if gain.n_candidates > 1:
        yield allows_for_search(gain.n_candidates)
    yield from gain.notes
    yield f"Assumes: {_assumptions(gain)}"


def _headline(gain: GainCertificate) -> str:
    baseline = _BASELINES[gain.baseline]
    loss = "Brier score" if gain.cap is None else "scaled squared error"
    # A promise is never rounded up, and a small gain keeps a digit.
    decimals = _DECIMALS
    if gain.beats_baseline:
        decimals = max(decimals, -math.floor(math.log10(gain.value)))
    value = math.floor(gain.value * 10**decimals) / 10**decimals
    if gain.beats_baseline:
        promise = f"is at least {value:.{decimals}f} below that of {baseline}"
    else:
        promise = f"is no more than {abs(value):.{decimals}f} worse than that of {baseline}"

    clauses = [f"the model's {loss} {promise}"]
    if gain.cap is not None:
        clauses.append(f"counting no miss as more than {gain.cap:,.15g}")
    if gain.kind == "holdout":
        clauses.append(
            "on average over new tasks, when each row is predicted after adapting on the earlier "
            "rows of its task"
        )
    else:
        rows = "later" if gain.period else "new"
        clauses.append(f"on average over the same {counted(gain.n_tasks, 'task')}, on {rows} rows")
    if gain.period:
        clauses.append(f"in the period {gain.period}")
    if gain.conditions:
        clauses.append(f"among tasks {' and '.join(gain.conditions)}")
    verdict = "" if gain.beats_baseline else "No gain is certified. "
    return f"{verdict}With {100 * (1 - gain.delta):.10g}% confidence, {', '.join(clauses)}."


def _advice(gain: GainCertificate) -> str:
    """Say why no gain is certified, and what would help."""
    if (gain.measured_gain or 0) <= 0:
        return "The model did no better on these tasks, so more tasks may not help."
    if gain.n_tasks_needed is not None:
        cause = f"There are too few tasks: it would take about {gain.n_tasks_needed:,} like these."
    elif gain.n_suspects:
        cause = (
            f"Training may have seen {counted(gain.n_suspects, 'task')}, and such tasks cannot add "
            "to the gain."
        )
    else:
        cause = "The measured gain is too small for how much it varies between tasks."
    if gain.kind == "holdout":
        remedy = (
            "Call certify_gain(X, y) on later rows, which can measure every task, or raise holdout."
        )
    else:
        remedy = "Pass new rows of more tasks. More rows of the same tasks help little."
    return f"{cause} {remedy}"


def _what_the_loss_is(gain: GainCertificate) -> str:
    if gain.cap is None:
        return (
            "The Brier score is the squared error of predict_proba, summed over the classes and "
            "halved. It runs from 0, the best, to 1."
        )
    return (
        f"The scaled squared error is the size of predict's miss, divided by {gain.cap:,.15g} and "
        "then squared. It runs from 0, the best, to 1."
    )


def _what_the_constant_is(constant: float | tuple[float, ...], *, has_exposure: bool) -> str:
    if not isinstance(constant, tuple):
        answer = f"{constant:,.6g}" + (" per unit of exposure" if has_exposure else "")
    elif len(constant) <= _MOST_PROBABILITIES_SHOWN:
        answer = f"the probabilities ({', '.join(f'{share:.3g}' for share in constant)})"
    else:
        answer = "each class's share of the rows"
    return f"The constant answer is {answer}. It was chosen without looking at the measured rows."


def _assumptions(gain: GainCertificate) -> str:
    """Say what the proof needs and no check can confirm."""
    if gain.kind == "holdout":
        rows = "though their rows need not be"
        if gain._is_shuffled:
            rows = "and the order of their rows does not matter"
        return f"tasks are independent draws, {rows}. {are_unseen('tasks')}"
    sentences = ["tasks are independent of each other, so no event affects many of them at once."]
    if not gain.period:
        sentences.append("A task's new rows are drawn in the same way as its measured rows were.")
    if gain.baseline == "predictions":
        sentences.append("The other model's predictions were made before y was known.")
    return " ".join([*sentences, are_unseen("rows")])
