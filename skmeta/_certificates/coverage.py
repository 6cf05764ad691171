"""Sets and intervals that hold a level on new tasks, however many of their rows are known.

A row's score says how far its target is from what was predicted, and a set holds every answer whose
score is at most a threshold. Each bin of known rows has its own threshold.
"""

import bisect
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from skmeta._certificates import limits
from skmeta._certificates.prequential import FEWEST_IN_FULL, Turns
from skmeta._certificates.record import Certificate, spendable, voided
from skmeta._families.base import Family
from skmeta._runtime.warn import warn

_FURTHER_EDGES, _ENOUGH_TASKS = (4, FEWEST_IN_FULL), 45  # enough to certify 90%
_OWN_LEVEL = 0.9  # of the model's own interval, which a threshold stretches
_MOST_SAMPLED = 2000
# It takes 9 tasks to reach the default level of 0.9. Fewer could calibrate lower levels, but the
# default's sets would then have to hold those, which are very large from so few tasks.
_FEWEST_TO_CALIBRATE = 9


def bins_for(training_sizes: np.ndarray, n_held_out: int) -> np.ndarray:
    """The fewest known rows of each bin."""
    further = (
        e
        for e in _FURTHER_EDGES
        if np.sum(training_sizes > e) * n_held_out >= _ENOUGH_TASKS * max(len(training_sizes), 1)
    )
    return np.array([0, 1, *further])


def _sides(family: Any, outputs: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The predictions, and how far their own intervals reach below and above them."""
    means, stds = (
        family.decide(outputs)[0].numpy()[:, None],
        family.noise.stds(outputs)[0].numpy()[:, None],
    )
    reaches = (family.noise.intervals(outputs, _OWN_LEVEL) - means) * [-1, 1]
    return means, np.maximum(reaches, 1e-3 * stds + 1e-300)


class ScoreLimits(NamedTuple):
    """For each row: a threshold on scores, and whether that alone holds the level.

    Where it does not, the set also holds every answer of the model's own set for the level.
    """

    thresholds: np.ndarray
    is_calibrated: np.ndarray

    @classmethod
    def uncalibrated(cls, n_rows: int) -> "ScoreLimits":
        return cls(np.full(n_rows, -np.inf), np.zeros(n_rows, dtype=bool))


def intervals(family: Any, outputs: torch.Tensor, limits: ScoreLimits, level: float) -> np.ndarray:
    """Each row's lower and upper end."""
    means, reaches = _sides(family, outputs)
    ends = means + limits.thresholds[:, None] * reaches * [-1, 1]
    if not limits.is_calibrated.all():
        own = family.noise.intervals(outputs, level)
        either = np.stack([np.minimum(ends, own)[:, 0], np.maximum(ends, own)[:, 1]], axis=1)
        ends = np.where(limits.is_calibrated[:, None], ends, either)
    return ends.clip(min=family.noise.lowest)


def sets(outputs: torch.Tensor, limits: ScoreLimits, level: float) -> np.ndarray:
    """Marks each row's classes. The model's own set has the likeliest that add up to `level`."""
    chances = outputs[0].T.softmax(1).numpy()
    ordered = -np.sort(-chances, 1)
    last = (ordered.cumsum(1) < level).sum(1).clip(max=chances.shape[1] - 1)
    last[limits.is_calibrated] = 0  # every set holds the likeliest class
    thresholds = np.maximum(limits.thresholds, 1 - ordered[np.arange(len(last)), last])
    return 1 - chances <= thresholds[:, None]


@dataclass(frozen=True, eq=False)
class Bin:
    """Scores in rising order, each with its task and its share of that task's rows in the bin.

    `spans` tell a set's size: some rows' scores for the classes but the likeliest, or an
    interval's mean width at a threshold of 1.
    """

    scores: np.ndarray
    tasks: np.ndarray
    shares: np.ndarray
    is_suspect: np.ndarray  # by task
    spans: np.ndarray

    @property
    def n_tasks(self) -> int:
        return len(self.is_suspect)

    @property
    def largest_threshold(self) -> float:
        """No level is calibrated to a higher one."""
        if self.n_tasks < _FEWEST_TO_CALIBRATE:
            return -math.inf
        return float(self.scores[np.isfinite(self.scores)].max(initial=-math.inf))

    def misses(self, threshold: float) -> np.ndarray:
        missed = self.shares * (self.scores > threshold)
        return np.bincount(self.tasks, missed, len(self.is_suspect)).clip(max=1)

    def threshold(self, miss: float, delta: float | None) -> float:
        """The smallest that holds on average, or with `delta`. NaN if there is none."""

        def holds(threshold: float) -> bool:
            misses = self.misses(threshold)
            if delta is None:  # Angelopoulos et al. 2024
                return (
                    np.maximum(misses, self.is_suspect).sum() + 1 <= miss * (len(misses) + 1) + 1e-9
                )
            return limits.margin(misses, 1, self.is_suspect, miss, delta) >= 0  # Bates et al. 2021

        if delta is None and self.n_tasks < _FEWEST_TO_CALIBRATE:
            return math.nan
        finite = self.scores[np.isfinite(self.scores)]
        place = bisect.bisect_left(finite, True, key=holds)
        return float(finite[place]) if place < len(finite) else math.nan

    def mean_size(self, threshold: float) -> float:
        if self.spans.ndim == 0:
            return threshold * float(self.spans)
        return 1 + float((self.spans <= threshold).sum(1).mean())


@dataclass(frozen=True, eq=False)
class Coverage:
    edges: np.ndarray
    bins: tuple[Bin, ...]

    @classmethod
    def of(
        cls, turns: Turns, is_suspect: np.ndarray, family: Family, edges: np.ndarray
    ) -> "Coverage":
        if family.targets.are_numbers:
            means, reaches = _sides(family, turns.outputs)
            scores = ((turns.y[:, None] - means) * [-1, 1] / reaches).max(1)
            scores, spans = np.where(turns.y < family.noise.lowest, np.inf, scores), reaches.sum(1)  # type: ignore[attr-defined]
        else:
            spans = 1 - turns.outputs[0].T.softmax(1).numpy()
            scores = np.where(
                family.targets.is_known(turns.y), spans[np.arange(len(spans)), turns.y], np.inf
            )
            spans = np.sort(spans, 1)[:, 1:].astype(np.float32)
        places, bins = np.searchsorted(edges, turns.n_known, side="right") - 1, []
        for rows in (np.flatnonzero(places == place) for place in range(len(edges))):
            own = spans[rows[:: 1 + len(rows) // _MOST_SAMPLED]]
            own = np.array(own.sum() / max(len(own), 1)) if own.ndim == 1 else np.sort(own, 0)
            rows = rows[np.argsort(scores[rows])]
            # Tasks are numbered by their lowest score, so that nothing leads back to their ids.
            present, firsts, tasks = np.unique(
                turns.tasks[rows], return_index=True, return_inverse=True
            )
            shares = turns.shares[rows] / np.bincount(tasks, turns.shares[rows])[tasks]
            numbers, suspects = firsts.argsort().argsort(), is_suspect[present[firsts.argsort()]]
            bins.append(Bin(scores[rows], numbers[tasks], shares, suspects, own))
        return cls(edges, tuple(bins))

    @cached_property
    def _found(self) -> dict[tuple, np.ndarray]:
        return {}

    def thresholds(self, level: float, delta: float | None) -> np.ndarray:
        """For each bin. They share `delta`."""
        if (level, delta) not in self._found:
            share = delta and delta / len(self.bins)
            self._found[level, delta] = np.array([b.threshold(1 - level, share) for b in self.bins])
        return self._found[level, delta]

    def for_rows(self, n_known: np.ndarray, level: float, delta: float | None) -> ScoreLimits:
        """For rows whose tasks have so many known rows.

        A level that is out of reach keeps the largest threshold, so that a higher level never
        gives a smaller set than a lower one.
        """
        places = np.searchsorted(self.edges, n_known, side="right") - 1
        thresholds = self.thresholds(level, delta)[places]
        is_calibrated = ~np.isnan(thresholds)
        if is_calibrated.all():
            return ScoreLimits(thresholds, is_calibrated)
        needed = max(math.ceil(level / (1 - level) - 1e-9), _FEWEST_TO_CALIBRATE)
        warn(
            f"Too few tasks were held out for confidence_level={level:g}, so the answer rests on "
            "the model's own estimate, and may hold less than that. To calibrate it, "
            f"{self._tasks_needed(needed, place=places[is_calibrated.argmin()])}"
        )
        largest = np.array([each.largest_threshold for each in self.bins])[places]
        return ScoreLimits(np.where(is_calibrated, thresholds, largest), is_calibrated)

    def _names(self) -> list[str]:
        ends = zip(self.edges[1:].tolist(), [*self.edges[2:].tolist(), None], strict=True)
        return ["0", *(f"{low} to {high - 1}" if high else f"{low} or more" for low, high in ends)]

    def why_not(self, level: float, delta: float) -> str | None:
        if not (lacking := np.isnan(self.thresholds(level, delta))).any():
            return None
        needed = limits.fewest_to_pass(1 - level, delta / len(self.bins))
        return f"to certify {100 * level:g}%, {self._tasks_needed(needed, int(lacking.argmax()))}"

    def _tasks_needed(self, needed: int, place: int) -> str:
        return (
            f"it takes at least {needed:,} held-out tasks that have a row with "
            f"{self._names()[place]} rows before it, and more if some may have been seen or have "
            f"labels that the model lacks. There are {self.bins[place].n_tasks:,}. Raise holdout, "
            "or lower confidence_level."
        )

    def certificate(self, blank: Certificate, level: float) -> Certificate:
        """`blank` says which tasks were measured."""
        if reason := self.why_not(level, delta := spendable(blank)):
            return voided(blank, reason)
        pairs = list(zip(self.bins, self.thresholds(level, delta).tolist(), strict=True))
        sizes, names = [each.mean_size(threshold) for each, threshold in pairs], self._names()
        call, unit = (
            ("predict_set", "classes in a set") if blank.n_classes else ("predict_interval", "wide")
        )
        statement = (
            f"{call} holds at least {100 * level:g}% of the targets of new tasks, on average over "
            f"tasks, if it is called as {call}(X, confidence_level={level}, delta={blank.delta})",
            "Covers: that call only. Without delta the answers are narrower, and not certified. "
            f"The level holds separately with {', with '.join(names)} known rows. It is no promise "
            "for one task, one row or one class, nor for the tasks that fit got.",
            f"Measured means, in that order: {', '.join(f'{size:.3g}' for size in sizes)} {unit}.",
        )
        events = [(f"{name} known rows", delta / len(pairs)) for name in names]
        events += (
            [("the search's other candidates", blank.delta - delta)] if delta < blank.delta else []
        )
        return replace(
            blank,
            value=1 - level,
            empirical_error=max(float(each.misses(threshold).mean()) for each, threshold in pairs),
            delta_shares=tuple(events),
            mean_size=float(np.average(sizes, weights=[len(each.scores) for each in self.bins])),
            _statement=statement,
        )
