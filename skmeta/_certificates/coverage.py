"""Conformal sets and intervals for new tasks, calibrated on held-out tasks.

The *level* is the fraction of targets that the sets should contain, on average over tasks. A row's
*known rows* are the earlier rows of its task, which the model had adapted on when it predicted.

A row's *score* says how far its target is from what was predicted, and a set holds every answer
whose score is at most a threshold. For classes the score is 1 - p(y). For numbers it is the error
over the *reach*: how far the model's own interval extends on that side of the prediction. Below
a prediction of a positive amount, both are measured in logarithms, so that no interval reaches 0.

A grouped estimator's `fit` scores the `prequential` predictions of its held-out tasks, and saves
the scores as a `Coverage`. They are in bins by the number of known rows, and each bin has its own
threshold, since a model that knows more of a task does better. `predict_set` and `predict_interval`
get each row's threshold from `Coverage.for_rows`, and pass it to `sets` or `intervals`.
`certify_coverage` calls `Coverage.certificate`. See "Sets and intervals" in docs/proofs.md.
"""

import bisect
import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from skmeta._certificates import limits
from skmeta._certificates.prequential import MIN_IN_FULL, Turns
from skmeta._certificates.record import Certificate, all_delta_shares, delta_per_candidate, voided
from skmeta._families.base import Family
from skmeta._runtime.precision import ROUNDING_ERROR
from skmeta._runtime.warn import warn

# Bins start at 0 known rows and at 1, and also at each of these that enough tasks reach.
_OPTIONAL_EDGES = (4, MIN_IN_FULL)
# This many held-out tasks in a bin are enough to certify a level of 90%.
_ENOUGH_TASKS = 45
# It takes 9 tasks to reach the default level of 0.9. Fewer could calibrate lower levels, but the
# default's sets would then have to hold those, which are very large from so few tasks.
_MIN_TASKS_TO_CALIBRATE = 9
_LEAST_MISS_FRACTION = 0.5  # at a level of 0.9, it matters only with fewer than 19 held-out tasks
# The reach is that of the model's own interval for this level. Saved scores depend on it.
_REACH_LEVEL = 0.9
# Scores divide by the reach, so it is at least this many predicted standard deviations.
_MIN_REACH_IN_STDS = 1e-3
_LEAST_RATIO = 1e-12  # of a lower end to its prediction, which keeps its logarithm finite
# A bin tells the size of its sets from at most this many rows, which limits what is saved.
_MAX_SIZE_ROWS = 2000
# Turns the distances from a prediction to the two ends of an interval into offsets, and back.
_DOWN_AND_UP = np.array([-1, 1])


class ScoreLimits(NamedTuple):
    """For each row: a threshold on scores, and whether that alone holds the level.

    Where it does not, the set also holds every answer of the model's own set for the level.
    """

    thresholds: np.ndarray  # (n_rows,)
    is_calibrated: np.ndarray  # (n_rows,)
    lowers_by_ratio: bool = False  # see `Coverage`

    @classmethod
    def uncalibrated(cls, n_rows: int) -> "ScoreLimits":
        """Return the limits that leave every set to the model's own estimate."""
        return cls(np.full(n_rows, -np.inf), np.zeros(n_rows, dtype=bool))


# From thresholds to sets and intervals


def sets(
    family: Family, outputs: torch.Tensor, score_limits: ScoreLimits, level: float
) -> np.ndarray:
    """Mark the classes of each row's set, in the shape (n_rows, n_classes)."""
    probabilities = _probabilities(outputs)
    n_rows, n_classes = probabilities.shape
    descending = -np.sort(-probabilities, axis=1)
    # The model's own set has the likeliest classes, until their probabilities add up to the level.
    last_rank = (descending.cumsum(axis=1) < level).sum(axis=1).clip(max=n_classes - 1)
    # A calibrated set needs none of those but the likeliest, so that it is never empty.
    last_rank[score_limits.is_calibrated] = 0
    score_of_last = 1 - descending[np.arange(n_rows), last_rank]
    thresholds = np.maximum(score_limits.thresholds, score_of_last)
    return family.without_gaps(1 - probabilities) <= thresholds[:, None]


def intervals(
    family: Any, outputs: torch.Tensor, score_limits: ScoreLimits, level: float
) -> np.ndarray:
    """Return each row's lower and upper end, in the shape (n_rows, 2), for a family of numbers."""
    predictions, reaches = _predictions_and_reaches(family, outputs)
    # Many targets may score exactly the threshold, as those on an end of their range do. They count
    # as held, so rounding must not leave them outside.
    thresholds = score_limits.thresholds + ROUNDING_ERROR
    ends = predictions + thresholds[:, None] * reaches * _DOWN_AND_UP
    if score_limits.lowers_by_ratio:
        ends[:, 0] = predictions[:, 0] * _lower_ratios(predictions, reaches) ** thresholds
    if not score_limits.is_calibrated.all():
        model_ends = family.noise.intervals(outputs, level)
        lower = np.minimum(ends[:, 0], model_ends[:, 0])
        upper = np.maximum(ends[:, 1], model_ends[:, 1])
        ends = np.where(score_limits.is_calibrated[:, None], ends, np.stack([lower, upper], axis=1))
    return ends.clip(*family.noise.ends)


def _probabilities(outputs: torch.Tensor) -> np.ndarray:
    """Return the predicted probabilities, in the shape (n_rows, n_classes)."""
    return outputs[0].T.softmax(dim=1).numpy()


def _predictions_and_reaches(family: Any, outputs: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Return the predictions, (n_rows, 1), and their reaches below and above, (n_rows, 2)."""
    predictions = family.decide(outputs)[0].numpy()[:, None]
    stds = family.noise.stds(outputs)[0].numpy()[:, None]
    reaches = (family.noise.intervals(outputs, _REACH_LEVEL) - predictions) * _DOWN_AND_UP
    min_reaches = _MIN_REACH_IN_STDS * stds + 1e-300  # above 0 even if a standard deviation is not
    return predictions, np.maximum(reaches, min_reaches)


def _lower_ratios(predictions: np.ndarray, reaches: np.ndarray) -> np.ndarray:
    """Return the lower end of each row's own interval, over its positive prediction: (n_rows,)."""
    return (1 - reaches[:, 0] / predictions[:, 0]).clip(min=_LEAST_RATIO)


# From held-out tasks to scores


class _ScoredRows(NamedTuple):
    """The scores of predicted rows. A target that no set can contain has an infinite score."""

    scores: np.ndarray  # (n_rows,)
    # What tells the size of each row's set. For numbers, the interval's width at a threshold of 1,
    # of shape (n_rows,). For classes, the scores of all but the likeliest, (n_rows, n_classes - 1).
    spans: np.ndarray


def _score_numbers(family: Any, turns: Turns) -> _ScoredRows:
    predictions, reaches = _predictions_and_reaches(family, turns.outputs)
    # The error is positive on the side where the target lies, and so that side's ratio is taken.
    errors = (turns.y[:, None] - predictions) * _DOWN_AND_UP
    scores_by_side = errors / reaches
    if family.noise.is_positive:
        with np.errstate(divide="ignore"):  # no interval holds a target of 0
            log_ratios = np.log(turns.y.clip(min=0) / predictions[:, 0])
        scores_by_side[:, 0] = log_ratios / np.log(_lower_ratios(predictions, reaches))
    scores = scores_by_side.max(axis=1)
    is_out_of_range = turns.y != turns.y.clip(*family.noise.ends)
    scores = np.where(is_out_of_range, np.inf, scores)
    return _ScoredRows(scores, spans=reaches.sum(axis=1))


def _score_classes(family: Family, turns: Turns) -> _ScoredRows:
    class_scores = family.without_gaps(1 - _probabilities(turns.outputs))
    scores = class_scores[np.arange(len(class_scores)), turns.y]
    scores = np.where(family.targets.is_known(turns.y), scores, np.inf)
    return _ScoredRows(scores, spans=np.sort(class_scores, axis=1)[:, 1:].astype(np.float32))


def bins_for(training_sizes: np.ndarray, n_held_out: int) -> np.ndarray:
    """Choose the edges of the bins: the fewest known rows of each.

    The bins must be fixed without the held-out tasks. So the sizes of the training tasks are used
    to estimate how many held-out tasks will have more rows than an edge.
    """
    n_training = max(len(training_sizes), 1)
    edges = [0, 1]
    for edge in _OPTIONAL_EDGES:
        n_reaching = np.sum(training_sizes > edge) * n_held_out / n_training
        if n_reaching >= _ENOUGH_TASKS:
            edges.append(edge)
    return np.array(edges)


def _bin_indices(edges: np.ndarray, n_known: np.ndarray) -> np.ndarray:
    return np.searchsorted(edges, n_known, side="right") - 1


# From scores to thresholds


@dataclass(frozen=True, eq=False)
class Bin:
    """The held-out rows with one range of known rows. A model saves them by these names.

    Attributes
    ----------
    scores : ndarray of shape (n_rows,)
        In rising order.
    tasks : ndarray of shape (n_rows,)
        Each row's task, numbered among the tasks of this bin.
    shares : ndarray of shape (n_rows,)
        The fraction of its task's rows in this bin that each row stands for.
    is_suspect : ndarray of shape (n_tasks,)
        Marks the tasks that may only count against the model.
    spans : ndarray
        What `mean_size` needs. For numbers it is a scalar, the mean width of an interval at a
        threshold of 1. For classes it has some rows' scores of all classes but the likeliest.
    """

    scores: np.ndarray
    tasks: np.ndarray
    shares: np.ndarray
    is_suspect: np.ndarray
    spans: np.ndarray

    @classmethod
    def of(
        cls, turns: Turns, scored: _ScoredRows, rows: np.ndarray, is_suspect: np.ndarray
    ) -> "Bin":
        """Gather the `rows`, which index `turns` and `scored`. `is_suspect` is for all tasks."""
        stride = 1 + len(rows) // _MAX_SIZE_ROWS
        spans = scored.spans[rows[::stride]]
        if spans.ndim == 1:
            spans = np.array(spans.sum() / max(len(spans), 1))
        else:
            # `mean_size` only counts the scores below a threshold. So each column is sorted on its
            # own, and no row's probabilities are saved together.
            spans = np.sort(spans, axis=0)

        rows = rows[np.argsort(scored.scores[rows])]
        tasks, lowest_rows, task_of_row = np.unique(
            turns.tasks[rows], return_index=True, return_inverse=True
        )
        task_shares = np.bincount(task_of_row, weights=turns.shares[rows])
        # Tasks are numbered by their lowest score, so that nothing leads back to their ids.
        task_order = lowest_rows.argsort()
        task_numbers = task_order.argsort()
        return cls(
            scores=scored.scores[rows],
            tasks=task_numbers[task_of_row],
            shares=turns.shares[rows] / task_shares[task_of_row],
            is_suspect=is_suspect[tasks[task_order]],
            spans=spans,
        )

    @property
    def n_tasks(self) -> int:
        return len(self.is_suspect)

    @property
    def largest_threshold(self) -> float:
        """The highest threshold that any level is calibrated to, or -inf if no level is."""
        if self.n_tasks < _MIN_TASKS_TO_CALIBRATE:
            return -math.inf
        return float(self.scores[np.isfinite(self.scores)].max(initial=-math.inf))

    def misses(self, threshold: float) -> np.ndarray:
        """Return the share of each task's rows whose target lies outside its set."""
        missed_shares = np.where(self.scores > threshold, self.shares, 0.0)
        return np.bincount(self.tasks, weights=missed_shares, minlength=self.n_tasks).clip(max=1)

    def threshold(self, max_miss_rate: float, delta: float | None) -> float:
        """Find the smallest threshold at which new tasks miss at most `max_miss_rate`.

        That holds with confidence 1 - delta, or if `delta` is None, on average over the draw of the
        held-out tasks. The result is NaN if no threshold can be shown to do so.
        """
        if delta is None and self.n_tasks < _MIN_TASKS_TO_CALIBRATE:
            return math.nan
        candidates = self.scores[np.isfinite(self.scores)]
        # Misses fall as the threshold rises, so the candidates that fail come first.
        index = bisect.bisect_left(
            candidates, True, key=lambda candidate: self._holds(candidate, max_miss_rate, delta)
        )
        return float(candidates[index]) if index < len(candidates) else math.nan

    def plain_threshold(self, max_miss_rate: float) -> float:
        """The smallest threshold at which the held-out tasks themselves miss at most that rate.

        It has no allowance for their being few. With no task it is NaN.
        """
        if not self.n_tasks:
            return math.nan
        miss_rates = 1 - np.cumsum(self.shares) / self.n_tasks
        return float(self.scores[np.argmax(miss_rates <= max_miss_rate + ROUNDING_ERROR)])

    def _holds(self, threshold: float, max_miss_rate: float, delta: float | None) -> bool:
        misses = self.misses(threshold)
        if delta is None:
            # (sum_i L_i + 1) / (n + 1) <= max_miss_rate, for the misses L_i of n tasks
            # (Angelopoulos et al. 2024). A suspect counts as missing every row.
            total_misses = np.maximum(misses, self.is_suspect).sum()
            # Rounding must not cost a task where a level is just in reach, as 0.9 is of 9 tasks.
            return total_misses + 1 <= max_miss_rate * (self.n_tasks + 1) + ROUNDING_ERROR
        # A margin of 0 or more says that the betting limit on the misses is at most the rate. The
        # smallest such threshold holds with that limit's confidence, however many were tried
        # (Bates et al. 2021).
        return limits.margin(misses, 1, self.is_suspect, level=max_miss_rate, delta=delta) >= 0

    def mean_size(self, threshold: float) -> float:
        """Measure the mean width of an interval, or the mean number of classes in a set."""
        if self.spans.ndim == 0:
            return threshold * float(self.spans)
        n_further_classes = (self.spans <= threshold).sum(axis=1)  # besides the likeliest
        return 1 + float(n_further_classes.mean())


@dataclass(frozen=True, eq=False)
class Coverage:
    """The scores of a model's held-out tasks, from which any level can be calibrated later."""

    edges: np.ndarray  # (n_bins,), the fewest known rows of each bin
    bins: tuple[Bin, ...]
    # The level is promised for new tasks. With few held-out tasks that takes a threshold which all
    # their rows pass. For training tasks, they may miss this fraction of what the level allows.
    least_miss_fraction: float = 0.0
    # Whether scores below a prediction are in logarithms, as they are for positive amounts.
    lowers_by_ratio: bool = False

    @classmethod
    def of(
        cls, turns: Turns, is_suspect: np.ndarray, family: Family, edges: np.ndarray
    ) -> "Coverage":
        """Score the `turns` of the held-out tasks, and sort them into the bins of `bins_for`."""
        scored = (
            _score_numbers(family, turns)
            if family.targets.are_numbers
            else _score_classes(family, turns)
        )
        bin_of_row = _bin_indices(edges, turns.n_known)
        rows_by_bin = (np.flatnonzero(bin_of_row == index) for index in range(len(edges)))
        bins = tuple(Bin.of(turns, scored, rows, is_suspect) for rows in rows_by_bin)
        return cls(
            edges,
            bins,
            least_miss_fraction=_LEAST_MISS_FRACTION,
            lowers_by_ratio=family.noise.is_positive,
        )

    @cached_property
    def _threshold_cache(self) -> dict[tuple, np.ndarray]:
        """The results of `thresholds`, which every prediction needs. They are not saved."""
        return {}

    def thresholds(self, level: float, delta: float | None) -> np.ndarray:
        """Return each bin's threshold for the level, or NaN. The bins share `delta` equally."""
        if (level, delta) not in self._threshold_cache:
            bin_delta = None if delta is None else delta / len(self.bins)
            thresholds = [bin_.threshold(1 - level, bin_delta) for bin_ in self.bins]
            self._threshold_cache[level, delta] = np.array(thresholds)
        return self._threshold_cache[level, delta]

    def _thresholds_for_training_tasks(self, level: float) -> np.ndarray:
        """Return the `thresholds` without a delta, no higher than `least_miss_fraction` asks."""
        if (level,) not in self._threshold_cache:
            miss_rate = self.least_miss_fraction * (1 - level)
            plain = [bin_.plain_threshold(miss_rate) for bin_ in self.bins]
            self._threshold_cache[level,] = np.minimum(self.thresholds(level, None), plain)
        return self._threshold_cache[level,]

    def for_rows(
        self, n_known: np.ndarray, level: float, delta: float | None, is_training: np.ndarray
    ) -> ScoreLimits:
        """Return the thresholds of rows whose tasks have `n_known` rows, and warn if any has none.

        A level that is out of reach keeps the largest threshold, so that a higher level never
        gives a smaller set than a lower one. `is_training` marks the rows of tasks that the prior
        was learned from.
        """
        bin_of_row = _bin_indices(self.edges, n_known)
        thresholds = self.thresholds(level, delta)[bin_of_row]
        if delta is None and self.least_miss_fraction:
            for_training_tasks = self._thresholds_for_training_tasks(level)[bin_of_row]
            thresholds = np.where(is_training, for_training_tasks, thresholds)
        is_calibrated = ~np.isnan(thresholds)
        if is_calibrated.all():
            return ScoreLimits(thresholds, is_calibrated, self.lowers_by_ratio)

        # Even with no misses, it takes 1 / (n + 1) <= 1 - level.
        n_needed = max(math.ceil(level / (1 - level) - ROUNDING_ERROR), _MIN_TASKS_TO_CALIBRATE)
        lacking_bin = bin_of_row[is_calibrated.argmin()]
        warn(
            f"Too few tasks were held out for confidence_level={level:g}, so these sets or "
            "intervals rest on the model's own estimate, and their coverage may be lower than you "
            f"asked for. To calibrate them, {self._what_it_takes(n_needed, lacking_bin)}"
        )
        largest = np.array([bin_.largest_threshold for bin_ in self.bins])[bin_of_row]
        thresholds = np.where(is_calibrated, thresholds, largest)
        return ScoreLimits(thresholds, is_calibrated, self.lowers_by_ratio)

    def why_not(self, level: float, delta: float) -> str | None:
        """Say why the level cannot be certified in every bin, or return None if it can."""
        is_lacking = np.isnan(self.thresholds(level, delta))
        if not is_lacking.any():
            return None
        n_needed = limits.fewest_to_pass(1 - level, delta / len(self.bins))
        lacking_bin = int(is_lacking.argmax())
        return (
            f"to certify a coverage of {100 * level:g}%, "
            f"{self._what_it_takes(n_needed, lacking_bin)}"
        )

    def certificate(self, blank: Certificate, level: float) -> Certificate:
        """Certify that the sets hold the level in every bin. `blank` says what was measured."""
        delta = delta_per_candidate(blank)
        if reason := self.why_not(level, delta):
            return voided(blank, reason)

        sizes = []
        mean_misses = []
        for bin_, threshold in zip(self.bins, self.thresholds(level, delta).tolist(), strict=True):
            sizes.append(bin_.mean_size(threshold))
            mean_misses.append(float(bin_.misses(threshold).mean()))
        events = {f"{name} known rows": delta / len(self.bins) for name in self._bin_names()}
        return replace(
            blank,
            value=1 - level,
            empirical_error=max(mean_misses),
            delta_shares=all_delta_shares(blank, events),
            mean_size=float(np.average(sizes, weights=[len(bin_.scores) for bin_ in self.bins])),
            _statement=self._statement(blank, level, sizes),
        )

    def _statement(self, blank: Certificate, level: float, sizes: list[float]) -> tuple[str, ...]:
        """Word the promise and its details. `sizes` has each bin's mean size of a set."""
        method = "predict_set" if blank.n_classes else "predict_interval"
        size_name = "number of classes in a set" if blank.n_classes else "width of an interval"
        return (
            f"{method} contains the true answer for at least {100 * level:g}% of the rows of new "
            f"tasks, on average over tasks, when you call {method}(X, confidence_level={level}, "
            f"delta={blank.delta})",
            "Covers: that call only. Without delta the answers are narrower, and not certified. "
            "The promise holds separately for each number of rows adapted on: "
            f"{', '.join(self._bin_names())}. It is not a promise for a single task, row or class, "
            "nor for the tasks that you passed to fit.",
            f"For those numbers of rows, in order, the mean {size_name} was about "
            f"{', '.join(f'{size:.3g}' for size in sizes)}.",
        )

    def _what_it_takes(self, n_needed: int, bin_index: int) -> str:
        """Tell the user that a bin needs `n_needed` tasks, and how many it has."""
        n_rows_needed = self.edges[bin_index] + 1
        long_enough = f" with {n_rows_needed} rows or more" if n_rows_needed > 1 else ""
        return (
            f"it takes at least {n_needed:,} held-out tasks{long_enough}, and there are "
            f"{self.bins[bin_index].n_tasks:,}. It takes more if training may have seen some of "
            "them, or if they have labels that the model lacks. Raise holdout, or lower "
            "confidence_level."
        )

    def _bin_names(self) -> list[str]:
        """Name each bin's range of known rows, such as "0", "1 to 3" and "4 or more"."""
        edges = self.edges.tolist()
        middle = [f"{start} to {next_start - 1}" for start, next_start in pairwise(edges[1:])]
        return ["0", *middle, f"{edges[-1]} or more"]
