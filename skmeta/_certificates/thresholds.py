"""A threshold on a class's probability, with a certified precision, recall or both.

A row is *flagged* if its probability of the class is at least the threshold, and it is a *hit* if
it is also of that class. The thresholds come from a fixed `GRID`, so two `Counts` for each
independent unit and each threshold are all that is needed. A grouped classifier's `fit` saves those
of its held-out tasks, and later rows can give others.

`certify_threshold` wraps the counts in a `Search`, and calls its `certificate`. That tests
thresholds by `limits.margin`, in an order that keeps luck from picking one. Throughout, a `measure`
is "precision" or "recall", and an `index` is that of a threshold in the grid. See "Thresholds" in
docs/proofs.md.

A *unit* is a task or a single row. The test is a bet that the units' error rate is below
1 - target. Its *margin* is ln(final wealth) - ln(1 / delta). It passes at 0 or more.
"""

import bisect
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from skmeta._certificates import limits
from skmeta._certificates.prequential import Turns
from skmeta._certificates.record import Certificate, all_delta_shares, delta_per_candidate, voided
from skmeta._certificates.wording import AS_IF_OF_ONE_SIZE, MODEL_AS_IT_IS, known_rows

# The thresholds: 0, and the log-odds from -7 to 7 in steps of 0.1, as probabilities of four digits,
# so that a certificate prints them exactly. Saved counts depend on these values.
GRID = np.unique([0, *(float(f"{p:.4g}") for p in expit(np.linspace(-7, 7, 141)))])
# The counts grow with the number of classes, so `fit` saves none for more classes than this.
MOST_CLASSES = 20
# No new task counts for more rows than this quantile of the other tasks has. A higher cap would
# come closer to counting every row once, but would shrink all smaller tasks, and weaken the bet.
_CAP_QUANTILE = 0.9
# Guesses at the fraction of the units that have flagged or positive rows. For a rare class, the
# bet must risk more on each of them. See `limits.margin`.
_ACTIVE_FRACTIONS = (1 / 2, 1 / 16, 1 / 128)
# To find where a search should start, every so many thresholds are tried, which saves time.
_START_STRIDE = 4
# A search starts at the threshold that equals the target, unless another has a margin that is
# larger by this many nats.
_CLEAR_NATS = 1
# The estimate of how much more data it would take doubles the units at most this often.
_MAX_DOUBLINGS = 20

# The rows that each measure is a share of, and the loss that is 1 minus the measure.
_AMONG = {"precision": "flagged", "recall": "positive"}
_LOSS_NAMES = {"precision": "false-discovery rate", "recall": "false-negative rate"}


@dataclass(frozen=True, eq=False)
class Counts:
    """How each unit's rows fare at each threshold, for one class. They are saved by these names."""

    flagged: np.ndarray  # (n_units, len(GRID)), the rows that reach the threshold
    hits: np.ndarray  # (n_units, len(GRID)), those of them that are positive
    is_suspect: np.ndarray  # (n_units,), marks the units that may only count against the model

    @classmethod
    def of(
        cls,
        units: np.ndarray,
        probabilities: np.ndarray,
        is_positive: np.ndarray,
        is_suspect: np.ndarray,
    ) -> "Counts":
        """Count rows, from each one's unit, its probability of the class, and whether it has it."""
        n_units = len(is_suspect)
        # Every later row may be a unit of its own, so the counts take as few bytes as they can.
        dtype = np.min_scalar_type(np.bincount(units, minlength=1).max())
        flagged = _count_flagged(units, probabilities, n_units, dtype)
        hits = _count_flagged(units[is_positive], probabilities[is_positive], n_units, dtype)
        # Units are sorted by their counts, so that nothing leads back to their ids.
        order = np.lexsort((flagged.sum(axis=1), hits.sum(axis=1)))
        return cls(flagged[order], hits[order], is_suspect[order])

    @classmethod
    def by_class(cls, turns: Turns, is_suspect: np.ndarray) -> tuple["Counts", ...]:
        """Count each task's first rows for every class, or for none if there are too many."""
        probabilities = turns.outputs[0].softmax(dim=0).numpy()  # (n_classes, n_scored)
        if len(probabilities) > MOST_CLASSES:
            return ()
        is_early = turns.n_known < turns.in_full  # of the later rows, only a few were scored
        tasks = turns.tasks[is_early]
        y = turns.y[is_early]
        return tuple(
            cls.of(tasks, of_class[is_early], is_positive=y == code, is_suspect=is_suspect)
            for code, of_class in enumerate(probabilities)
        )

    @property
    def sizes(self) -> np.ndarray:
        """The number of each unit's rows. All of them reach the first threshold, which is 0."""
        return self.flagged[:, 0].astype(float)

    def among(self, measure: str, index: int) -> np.ndarray:
        """Return how many rows of each unit the measure is a share of: flagged, or positive."""
        n_rows = self.flagged[:, index] if measure == "precision" else self.hits[:, 0]
        return n_rows.astype(float)

    def measured(self, measure: str, index: int) -> float:
        """Return the measure over the rows of all units, or NaN if it is a share of no rows."""
        n_rows = self.among(measure, index).sum()
        return float(self.hits[:, index].sum() / n_rows) if n_rows else math.nan


def _count_flagged(
    units: np.ndarray, probabilities: np.ndarray, n_units: int, dtype: np.dtype
) -> np.ndarray:
    """Count each unit's rows that reach each threshold, in the shape (n_units, len(GRID))."""
    highest_reached = np.searchsorted(GRID, probabilities, side="right") - 1
    histogram = np.zeros((n_units, len(GRID)), dtype=dtype)
    np.add.at(histogram, (units, highest_reached), 1)
    # A row also reaches every threshold below its highest, so the sums run from the top down.
    return histogram[:, ::-1].cumsum(axis=1, dtype=dtype)[:, ::-1]


@dataclass(frozen=True, eq=False)
class HeldOutCounts:
    """What `fit` saves for thresholds, by these names. A tuple has the `Counts` of each class."""

    measured: tuple[Counts, ...]  # of the held-out tasks
    others: tuple[Counts, ...]  # of some training tasks, for `Search.others`
    in_full: int  # a row was counted if fewer rows than this came before it


class Allowed(NamedTuple):
    """The result of a search for one measure."""

    indices: range  # of the thresholds that are certified, all at once. It may be empty.
    most_promising: int  # the index that stood the best chance, which explains a failure


class Search(NamedTuple):
    """The search for a threshold whose precision or recall reaches a target.

    Attributes
    ----------
    counts : Counts
        Those of the units that certify.
    others : Counts or None
        Those of some training tasks. They give what must be fixed without the units that certify:
        the cap on a task's rows, and the threshold at which the search starts.
    first_rows : int or None
        If the units are new tasks, how many of each task's first rows were counted. With None, the
        units are later rows, or known tasks with their later rows.
    """

    counts: Counts
    others: Counts | None
    first_rows: int | None = None

    def certificate(self, blank: Certificate, targets: dict[str, float], label: str) -> Certificate:
        """Certify a threshold at which each measure in `targets` has at least its value there.

        `blank` says what was measured, and `label` is the class as it should be printed. The
        certificate's value is 1 minus the first target. The measures share delta equally.
        """
        delta = delta_per_candidate(blank) / len(targets)
        main_measure = next(iter(targets))
        blank = replace(blank, loss=_LOSS_NAMES[main_measure])

        lowest = 0
        highest = len(GRID) - 1
        for measure, target in targets.items():
            indices, most_promising = self.allowed(measure, target, delta)
            if not indices:
                reason = self._what_it_takes(
                    blank, measure, most_promising, target=target, delta=delta
                )
                return voided(blank, reason)
            lowest = max(lowest, indices[0])
            highest = min(highest, indices[-1])
        if lowest > highest:
            return voided(
                blank,
                f"the precision that you asked for takes a threshold of at least {GRID[lowest]:g}, "
                f"but the recall takes one of at most {GRID[highest]:g}. Ask for a lower precision "
                "or recall, or pass more data.",
            )

        # With one target, the best threshold is the one that gives up least of the other measure.
        if len(targets) > 1:
            index = (lowest + highest) // 2
        elif main_measure == "precision":
            index = lowest
        else:
            index = highest
        return replace(
            blank,
            value=1 - targets[main_measure],
            empirical_error=1 - self.counts.measured(main_measure, index),
            delta_shares=all_delta_shares(blank, dict.fromkeys(targets, delta)),
            threshold=float(GRID[index]),
            precision=targets.get("precision"),
            recall=targets.get("recall"),
            _statement=self._statement(blank, targets, label, index),
        )

    # Which thresholds pass

    def allowed(self, measure: str, target: float, delta: float) -> Allowed:
        """Find thresholds that all have a measure of at least `target`, with confidence 1 - delta.

        Theorem (Angelopoulos et al. 2021): test thresholds in an order that was fixed beforehand,
        each at the whole of delta, and stop at the first failure. To pass any wrong threshold, the
        search must pass the first wrong one, which has a chance of at most delta.
        """

        def fails(index: int) -> bool:
            return self.margin(measure, index, target, delta) < 0

        if measure == "recall":
            # The recall falls as the threshold rises, so a bisection finds the first failure.
            first_failure = bisect.bisect_left(range(len(GRID)), True, key=fails)
            return Allowed(range(first_failure), most_promising=0)

        # The precision need not rise with the threshold, so each one is tried, from the start down.
        start = self._start(target, delta)
        index = start
        while index >= 0 and not fails(index):
            index -= 1
        return Allowed(range(index + 1, start + 1), most_promising=start)

    def margin(self, measure: str, index: int, target: float, delta: float) -> float:
        """Return the nats by which one threshold passes the test. Below 0 it fails."""
        errors, totals = self._errors_and_totals(measure, index)
        suspects = self.counts.is_suspect
        return limits.margin(
            errors,
            totals,
            suspects,
            level=1 - target,
            delta=delta,
            active_fractions=_ACTIVE_FRACTIONS,
        )

    def _errors_and_totals(self, measure: str, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each unit's errors and the rows that they are among, both scaled to at most 1.

        A unit's scale never depends on the other measured units, which keeps them independent.
        """
        n_among = self.counts.among(measure, index)
        n_errors = n_among - self.counts.hits[:, index]
        if self.first_rows is None:
            scale = self.counts.sizes
        else:
            # Up to the cap, every row weighs the same. A task with more is shrunk to the cap.
            scale = np.maximum(n_among, self._cap(measure, index))
        return n_errors / scale, n_among / scale

    def _cap(self, measure: str, index: int) -> int:
        """Return the most flagged or positive rows that a new task counts for."""
        if self.others is None:
            return 1
        return max(1, int(np.quantile(self.others.among(measure, index), _CAP_QUANTILE)))

    def _start(self, target: float, delta: float) -> int:
        """Choose the index at which the search for a precision starts, from the other tasks alone.

        If the probabilities are calibrated, the rows flagged at a threshold of 0.8 have a precision
        of at least 0.8. So the start is the threshold that equals the target, unless the other
        tasks have a clearly larger margin at another.
        """
        at_target = min(int(np.searchsorted(GRID, target)), len(GRID) - 1)
        if self.others is None:
            return at_target
        trial = Search(self.others, self.others, first_rows=int(self.others.sizes.max()))
        candidates = [at_target, *range(0, len(GRID), _START_STRIDE)]
        margins = {index: trial.margin("precision", index, target, delta) for index in candidates}
        best = max(margins, key=lambda index: margins[index])
        # A threshold that flags no row neither wins nor loses, and so has the margin ln(delta).
        to_beat = max(margins[at_target], math.log(delta)) + _CLEAR_NATS
        return best if margins[best] > to_beat else at_target

    # The wording

    def _statement(
        self, blank: Certificate, targets: dict[str, float], label: str, index: int
    ) -> tuple[str, ...]:
        """Word the promise of the chosen threshold, and its details."""
        promises = " and ".join(
            f"a {measure} of at least {100 * target:g}%" for measure, target in targets.items()
        )
        if self.first_rows is None:
            rows = known_rows(blank, weighting=AS_IF_OF_ONE_SIZE)
            covers = MODEL_AS_IT_IS
        else:
            rows = self._rows_of_new_tasks(targets, index)
            covers = (
                "only those first rows of a new task. To certify the tasks that you passed to fit, "
                "pass their later rows as X and y"
            )
        precision = self.counts.measured("precision", index)
        recall = self.counts.measured("recall", index)
        return (
            f"flagging a row as {label} whenever that class's probability is at least "
            f"{GRID[index]:g} gives {promises}, {rows}",
            f"Covers: {covers}.",
            f"Over all the measured rows, the precision was {precision:.1%} and the recall was "
            f"{recall:.1%}.",
        )

    def _rows_of_new_tasks(self, measures: Iterable[str], index: int) -> str:
        """Name the rows that a certificate of new tasks speaks of, with the cap of each measure."""
        caps = " or ".join(f"{self._cap(name, index):,} {_AMONG[name]}" for name in measures)
        return (
            f"over the first {self.first_rows} rows of new tasks, when each row is predicted after "
            f"adapting on the earlier rows of its task, and no task counts for more than {caps} "
            "rows"
        )

    def _what_it_takes(
        self, blank: Certificate, measure: str, index: int, *, target: float, delta: float
    ) -> str:
        """Say why the most promising threshold failed: a poor model, or too few units."""
        errors, totals = self._errors_and_totals(measure, index)
        total = totals.sum()
        request = f"a {measure} of {100 * target:g}%"
        if total > 0 and errors.sum() >= (1 - target) * total:
            return (
                f"{request} takes a better model, as only {1 - errors.sum() / total:.1%} was "
                f"measured at the most promising threshold, {GRID[index]:g}. Ask for a lower "
                f"{measure}."
            )

        units = f"tasks with {_AMONG[measure]} rows"
        if blank._is_about_tasks:
            remedy = "Raise holdout, pass later rows as X and y"
        elif blank._counts_tasks:
            remedy = "Pass later rows of more tasks"
        else:
            units = f"{_AMONG[measure]} rows"
            remedy = "Pass more rows"
        if total > 0:
            factor = _repeats_to_pass(errors, totals, level=1 - target, delta=delta)
            remedy = f"At the measured rate it would take up to {factor:,} times as many. {remedy}"
        n_needed = limits.fewest_to_pass(1 - target, delta)
        return (
            f"{request} takes at least {n_needed:,} {units}, and the measured ones count for only "
            f"{total:,.0f}. {remedy}, or ask for a lower {measure}."
        )


def _repeats_to_pass(errors: np.ndarray, totals: np.ndarray, *, level: float, delta: float) -> int:
    """Return the least power of 2 such that so many times these units, none a suspect, pass."""
    for n_doublings in range(1, _MAX_DOUBLINGS):
        repeats = 2**n_doublings
        margin = limits.margin(
            errors,
            totals,
            suspects=False,
            level=level,
            delta=delta,
            repeats=repeats,
            active_fractions=_ACTIVE_FRACTIONS,
        )
        if margin >= 0:
            return repeats
    return 2**_MAX_DOUBLINGS
