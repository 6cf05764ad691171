"""`GainCertificate`, and its words.

As for a `Certificate`, the text is a headline, which is true when read alone, and then details.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from skmeta._certificates.wording import ARE_UNSEEN, as_html, as_text, counted
from skmeta._saving.versioned import Versioned

_DECIMALS = 4  # gains are often a few thousandths
_MOST_PROBABILITIES_SHOWN = 5
_BASELINES = {
    "constant": "a constant",
    "shared": "the shared model",
    "predictions": "the other model",
}


@dataclass(frozen=True, kw_only=True, repr=False)
class GainCertificate(Versioned):
    """A lower limit on how much less a model loses than a baseline, on average over tasks.

    Print it to read in plain words what it promises. A grouped estimator's `certify_gain` makes
    one; there is no need to construct it.

    Attributes
    ----------
    value : float
        The baseline's true loss less the model's is at least this. Both losses lie in [0, 1].
    delta : float
        The limit is too high with at most this probability.
    kind : {"holdout", "test"}
        "holdout" speaks of new tasks, each row predicted from those before it. "test" speaks of the
        measured tasks, and of the model as it is now.
    baseline : {"constant", "shared", "predictions"}
        What the model was compared with.
    constant : float, tuple of float, or None
        The constant baseline's answer: a number, or a probability for each of `classes_`. With an
        `exposure`, it is per unit of that.
    cap : float or None
        For numbers, the loss is min(|miss|, cap)² / cap². For classes this is None, and the loss is
        the Brier score: half the sum over the classes of the squared misses of the probabilities.
    model_loss, baseline_loss : float or None
        The measured losses, with each task counting once. None if nothing was measured.
    n_tasks, n_suspects : int
        The number of measured tasks, and of those that may have been seen, and only count against.
    n_tasks_needed : int or None
        If `value` is not above 0: about how many tasks like these would lift it there. None if no
        number would.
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
        """The measured loss of the baseline, less that of the model."""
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
        yield "The shared model is this one with no rows of the task."
    covers = "the average only, in which each task counts once; one task may lose"
    if gain.kind == "test":
        covers += ". It is about the model as it is now, before it gets any more rows"
    yield f"Covers: {covers}."
    if gain.period:
        yield "It speaks of the period that was measured. A later one may differ."
    if gain.n_candidates > 1:
        yield f"It allows for the {gain.n_candidates:,} candidates of a search."
    yield from gain.notes
    yield f"Assumes: {_assumptions(gain)}."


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
        promise = f"is at most {abs(value):.{decimals}f} above that of {baseline}"

    clauses = [f"the model's {loss} {promise}"]
    if gain.cap is not None:
        clauses.append(f"counting no miss as more than {gain.cap:,.15g}")
    if gain.kind == "holdout":
        clauses.append("on average over new tasks, with each row predicted from the rows before it")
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
        return "The model did no better on these tasks, so more of them may not help."
    if gain.n_tasks_needed is not None:
        cause = f"The tasks are too few: it would take about {gain.n_tasks_needed:,} like these."
    elif gain.n_suspects:
        cause = f"The {counted(gain.n_suspects, 'task')} that may have been seen cannot add to it."
    else:
        cause = "The measured gain is too small beside its differences between tasks."
    if gain.kind == "holdout":
        remedy = "Call certify_gain(X, y) on later rows, where every task counts, or raise holdout."
    else:
        remedy = "Pass new rows of more tasks. More rows of the same tasks do little."
    return f"{cause} {remedy}"


def _what_the_loss_is(gain: GainCertificate) -> str:
    if gain.cap is None:
        return (
            "The Brier score is the squared error of predict_proba, summed over the classes and "
            "halved. It runs from 0, the best, to 1."
        )
    return (
        f"The scaled squared error is predict's miss, divided by {gain.cap:,.15g} and squared. It "
        "runs from 0, the best, to 1."
    )


def _what_the_constant_is(constant: float | tuple[float, ...], *, has_exposure: bool) -> str:
    if not isinstance(constant, tuple):
        answer = f"{constant:,.6g}" + (" per unit of exposure" if has_exposure else "")
    elif len(constant) <= _MOST_PROBABILITIES_SHOWN:
        answer = f"the probabilities ({', '.join(f'{share:.3g}' for share in constant)})"
    else:
        answer = "each class's share"
    return f"The constant answers {answer}. It was fixed without the measured rows."


def _assumptions(gain: GainCertificate) -> str:
    """Say what the proof needs and no check can confirm."""
    if gain.kind == "holdout":
        rows = "though their rows need not be"
        if gain._is_shuffled:
            rows = "the order of their rows does not matter"
        return f"tasks are independent draws, {rows}, and the measured tasks {ARE_UNSEEN}"
    clauses = ["tasks are independent of each other, so no shock hits many of them at once"]
    if not gain.period:
        clauses.append("a task's new rows are drawn as its measured ones were")
    if gain.baseline == "predictions":
        clauses.append("the other model's predictions were made before y was known")
    return f"{', '.join(clauses)}, and the measured rows {ARE_UNSEEN}"
