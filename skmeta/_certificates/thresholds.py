"""A threshold on a class's probability, with a certified precision, recall or both."""

import bisect
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from skmeta._certificates import limits
from skmeta._certificates.prequential import Turns
from skmeta._certificates.record import Certificate, spendable, voided
from skmeta._certificates.wording import AS_IF_OF_ONE_SIZE, known_rows

GRID = np.unique([0, *(float(f"{p:.4g}") for p in expit(np.linspace(-7, 7, 141)))])
MOST_CLASSES = 20  # for which `fit` keeps counts
_CAP_QUANTILE = 0.9
_SHARES = (1 / 2, 1 / 16, 1 / 128)  # of the units, that may be flagged or positive
_AS_IT_IS_NOW = "Covers: the model as it is now, before it gets any more rows."
_ONLY_FIRST_ROWS = (
    "Covers: no row after those. For the tasks that fit got, pass their later rows as X and y."
)


@dataclass(frozen=True, eq=False)
class Counts:
    """Of each unit's rows that reach each threshold of the `GRID`: all, and the positive ones."""

    flagged: np.ndarray
    hits: np.ndarray
    is_suspect: np.ndarray

    @classmethod
    def of(
        cls, units: np.ndarray, chances: np.ndarray, is_positive: np.ndarray, is_suspect: np.ndarray
    ) -> "Counts":
        cells = units * len(GRID) + np.searchsorted(GRID, chances, side="right") - 1
        counts = np.stack(
            [
                np.bincount(c, minlength=len(is_suspect) * len(GRID))
                for c in (cells, cells[is_positive])
            ]
        )
        counts = counts.reshape(2, -1, len(GRID))[..., ::-1].cumsum(2)[..., ::-1]
        order = np.lexsort(counts.sum(2))  # so that nothing leads back to the ids
        flagged, hits = counts[:, order].astype(np.min_scalar_type(counts.max()))
        return cls(flagged, hits, is_suspect[order])

    @classmethod
    def by_class(cls, turns: Turns, is_suspect: np.ndarray) -> tuple["Counts", ...]:
        rows, chances = turns.n_known < turns.in_full, turns.outputs[0].softmax(0).numpy()
        return tuple(
            cls.of(turns.tasks[rows], each[rows], turns.y[rows] == code, is_suspect)
            for code, each in enumerate(chances if len(chances) <= MOST_CLASSES else ())
        )

    def among(self, measure: str, place: int) -> np.ndarray:
        """The rows that the precision, or the recall, is a share of."""
        return (self.flagged[:, place] if measure == "precision" else self.hits[:, 0]).astype(float)

    def measured(self, measure: str, place: int) -> float:
        total = self.among(measure, place).sum()
        return float(self.hits[:, place].sum() / total) if total else math.nan

    @property
    def sizes(self) -> np.ndarray:
        """Each unit's rows. All of them reach the first threshold, which is 0."""
        return self.flagged[:, 0].astype(float)


@dataclass(frozen=True, eq=False)
class HeldOutCounts:
    """For each class: of the held-out tasks' first rows, and of those of some other tasks."""

    measured: tuple[Counts, ...]
    others: tuple[Counts, ...]
    in_full: int


class Search(NamedTuple):
    """The search for a threshold on `counts`. What it must fix beforehand comes from the `others`.

    The units are new tasks, if `first_rows` says how many rows of each were counted. Otherwise
    they are later rows, or known tasks with their later rows.
    """

    counts: Counts
    others: Counts | None
    first_rows: int | None = None

    def cap(self, measure: str, place: int) -> int:
        """The most rows that a new task counts for."""
        if self.others is None:
            return 1
        return max(1, int(np.quantile(self.others.among(measure, place), _CAP_QUANTILE)))

    def pairs(self, measure: str, place: int) -> tuple[np.ndarray, np.ndarray]:
        """Each unit's errors and the rows that they are among, both scaled to at most 1.

        A unit's scale never depends on the other measured units.
        """
        among = self.counts.among(measure, place)
        errors = among - self.counts.hits[:, place]
        if self.first_rows is None:
            scale = self.counts.sizes
        else:
            scale = np.maximum(among, self.cap(measure, place))
        return errors / scale, among / scale

    def margin(self, measure: str, place: int, target: float, delta: float) -> float:
        errors, totals = self.pairs(measure, place)
        return limits.margin(errors, totals, self.counts.is_suspect, 1 - target, delta, 1, _SHARES)

    def start(self, target: float, delta: float) -> int:
        """Where the other tasks win most. For true probabilities, that is at the target itself."""
        usual = min(int(np.searchsorted(GRID, target)), len(GRID) - 1)
        if self.others is None:
            return usual
        trial = Search(self.others, self.others, first_rows=int(self.others.sizes.max()))
        margins = {
            p: trial.margin("precision", p, target, delta) for p in (usual, *range(0, len(GRID), 4))
        }
        best = max(margins, key=margins.__getitem__)
        return best if margins[best] > max(margins[usual], math.log(delta)) + 1 else usual

    def allowed(self, measure: str, target: float, delta: float) -> tuple[range, int]:
        """The places that are certified, and the one that stood the best chance."""

        def fails(place: int) -> bool:
            return self.margin(measure, place, target, delta) < 0

        if measure == "recall":  # it falls with the threshold
            return range(bisect.bisect_left(range(len(GRID)), True, key=fails)), 0
        # One failure ends the search, or luck would pick the threshold (Angelopoulos et al. 2021).
        start = self.start(target, delta)
        return range(next(filter(fails, range(start, -1, -1)), -1) + 1, start + 1), start

    def what_it_takes(
        self, blank: Certificate, measure: str, place: int, target: float, delta: float
    ) -> str:
        errors, totals = self.pairs(measure, place)
        needed = limits.fewest_to_pass(1 - target, delta)
        kind = "flagged" if measure == "precision" else "positive"
        asked = f"a {measure} of {100 * target:g}%"
        if blank._is_about_tasks:
            units, remedy = f"tasks with {kind} rows", "Raise holdout, or use later rows"
        elif blank._counts_tasks:
            units, remedy = f"tasks with {kind} rows", "Give later rows of more tasks"
        else:
            units, remedy = f"{kind} rows", "Give more rows"
        if errors.sum() >= (1 - target) * totals.sum() > 0:
            found = 1 - errors.sum() / totals.sum()
            return (
                f"{asked} takes a better model, as only {found:.1%} was measured at the most "
                f"promising threshold, {GRID[place]:g}. Ask for less."
            )
        if totals.sum() > 0:
            margin = partial(limits.margin, errors, totals, False, 1 - target, delta)
            enough = next((2**k for k in range(1, 20) if margin(2**k, _SHARES) >= 0), 2**20)
            remedy = f"At the measured rate it would take up to {enough:,} times as many. {remedy}"
        return (
            f"{asked} takes at least {needed:,} {units}, and those measured are "
            f"worth {totals.sum():,.0f}. {remedy}, or ask for less."
        )

    def _rows_covered(self, blank: Certificate, measures: Iterable[str], place: int) -> str:
        """The end of the certificate's first sentence."""
        if self.first_rows is None:
            return known_rows(blank, weighting=AS_IF_OF_ONE_SIZE)
        caps = " or ".join(
            f"{self.cap(measure, place):,} {'flagged' if measure == 'precision' else 'positive'}"
            for measure in measures
        )
        return (
            f"over the first {self.first_rows} rows of new tasks, each predicted from those before "
            f"it, where no task counts for more than {caps} rows"
        )

    def certificate(self, blank: Certificate, targets: dict[str, float], label: str) -> Certificate:
        """Certify the lowest of each measure in `targets`. `blank` says what was measured."""
        delta, first = spendable(blank) / len(targets), next(iter(targets))
        blank = replace(
            blank, loss="false-discovery rate" if first == "precision" else "false-negative rate"
        )
        found = {
            measure: self.allowed(measure, target, delta) for measure, target in targets.items()
        }
        for measure, (places, best) in found.items():
            if not places:
                reason = self.what_it_takes(blank, measure, best, targets[measure], delta)
                return voided(blank, reason)
        low = max(places[0] for places, _ in found.values())
        high = min(places[-1] for places, _ in found.values())
        if low > high:
            return voided(
                blank,
                f"that precision takes a threshold of at least {GRID[low]:g}, and that recall one "
                f"of at most {GRID[high]:g}. Ask for less of one, or give more data.",
            )
        place = (low + high) // 2 if len(targets) > 1 else low if first == "precision" else high
        promises = " and ".join(f"a {m} of at least {100 * t:g}%" for m, t in targets.items())
        measured = {m: self.counts.measured(m, place) for m in ("precision", "recall")}
        rule = f"calling a row {label} from a probability of {GRID[place]:g} on"
        statement = (
            f"{rule} has {promises}, {self._rows_covered(blank, targets, place)}",
            _AS_IT_IS_NOW if self.first_rows is None else _ONLY_FIRST_ROWS,
            f"Measured over all these rows: a precision of {measured['precision']:.1%}, and a "
            f"recall of {measured['recall']:.1%}.",
        )
        events = [(measure, delta) for measure in targets]
        events += (
            [("the search's other candidates", blank.delta - spendable(blank))]
            if blank.n_candidates > 1
            else []
        )
        return replace(
            blank,
            value=1 - targets[first],
            empirical_error=1 - measured[first],
            delta_shares=tuple(events),
            threshold=float(GRID[place]),
            precision=targets.get("precision"),
            recall=targets.get("recall"),
            _statement=statement,
        )
