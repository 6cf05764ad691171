"""Predict each row from its task's earlier rows, and then learn it (Dawid 1984).

That is how a grouped model works in service, so this is its own certificate, and any meta-learner's
with split="prequential". `of_tasks` calls `prequential_certificate`, which takes a betting limit
on the tasks' mean losses. The predictions come from `predict_in_turn`, and a grouped model passes
them on to `coverage`, `thresholds` and `gain`. A row's *known rows* are its task's earlier rows.

Each prediction takes an adaptation of its own. So only a task's first `in_full` rows are all
*scored*, that is, predicted and given a loss. A few rows are drawn to stand for its later ones.
See "Row by row" in docs/proofs.md.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from skmeta._certificates import limits
from skmeta._certificates.evidence import Evidence
from skmeta._certificates.record import (
    AddedTerms,
    Certificate,
    concluded,
    delta_per_candidate,
    voided,
)
from skmeta._certificates.screening import Population
from skmeta._data.rows import Rows, indices_in_task, joined_ranges
from skmeta._families.costs import EncodedLoss
from skmeta._learners.base import Learner
from skmeta._runtime.workers import Runtime

# At least this many of each task's first rows are all scored. More rows make the tasks' estimates
# steadier, and so the limit lower, but take longer.
MIN_IN_FULL = 16
# The last-layer learner adapts quickly, so on few tasks it scores more rows: up to this many of
# each task,
_MAX_IN_FULL = 64
# and no more than make this many adaptations in all.
_CHEAP_ADAPTATIONS = 2000
# This many drawn rows stand for all of a task's later rows.
_N_DRAWN = 4
# Every adaptation gets a copy of its earlier rows. About this many numbers are copied at a time.
_NUMBERS_PER_BLOCK = 2**23


class Turns(NamedTuple):
    """The scored rows, task by task, each with its prediction from the rows before it.

    Attributes
    ----------
    tasks : ndarray of shape (n_scored,)
        The index of each row's task.
    indices : ndarray of shape (n_scored,)
        The index of each row among the rows of all tasks.
    n_known : ndarray of shape (n_scored,)
        The number of the task's rows that came strictly earlier, and were adapted on.
    shares : ndarray of shape (n_scored,)
        The fraction of its task that each row stands for. A task's shares add up to 1.
    y : ndarray of shape (n_scored,)
        The encoded targets.
    outputs : Tensor
        The result of `Learner.query_outputs`, with the rows along the last axis.
    in_full : int
        Every row with fewer known rows than this is scored.
    """

    tasks: np.ndarray
    indices: np.ndarray
    n_known: np.ndarray
    shares: np.ndarray
    y: np.ndarray
    outputs: torch.Tensor
    in_full: int

    def by_task(self, values: np.ndarray) -> np.ndarray:
        """Estimate each task's mean over all its rows, without bias.

        `values`, in [0, 1], have the shape (n_scored, n_groups). The result has a row per task.
        """
        means = [np.bincount(self.tasks, weights=self.shares * group) for group in values.T]
        return np.stack(means, axis=1).clip(max=1)  # rounding can carry a sum of shares over 1


Observer = Callable[[Turns, Population], None]


def prequential_certificate(
    learner: Learner,
    population: Population,
    blank: Certificate,
    loss: EncodedLoss,
    *,
    runtime: Runtime,
    rng: np.random.Generator,
    observe: Observer | None,
) -> Certificate:
    """Bound the mean loss over a new task's rows, each predicted from the rows before it.

    The units are the tasks of the `population`, so nothing is assumed of the rows within a task.
    `observe` is called with the predictions, and with the population. It lets the caller certify
    more without adapting again.
    """
    rows = population.rows
    turns = predict_in_turn(learner, rows, runtime, rng, is_shuffled=blank._is_shuffled)
    if observe:
        observe(turns, population)

    answers = learner.family.decide(turns.outputs)[0].numpy()
    costs = loss.costs(turns.y, answers)  # (n_scored, n_groups)
    totals = loss.members(turns.y, answers)
    if not totals.any(axis=0).all():
        return voided(
            blank,
            f"the measured rows lack a class that the {loss.name} needs. Pass tasks that have rows "
            "of that class, or choose another loss.",
        )
    evidence = Evidence(
        costs=turns.by_task(costs),
        totals=turns.by_task(totals),
        sizes=rows.sizes,
        is_suspect=population.is_suspect,
    ).with_copies(population.n_copies)

    delta = delta_per_candidate(blank)
    value = limits.by_betting(evidence, delta)
    curve = _losses_by_rows_known(turns, costs, totals)
    return concluded(
        evidence.recorded(blank, loss, y=rows.y, y_sizes=rows.sizes, task_sizes=rows.sizes),
        value,
        events={"environment level": delta},
        terms=AddedTerms(environment=value - evidence.loss()),
        by_rows_known=tuple((n_known, blank.largest * mean) for n_known, mean in curve.items()),
    )


def _losses_by_rows_known(turns: Turns, costs: np.ndarray, totals: np.ndarray) -> dict[int, float]:
    """Measure the loss in bins of 0 known rows, 1, 2 to 3, 4 to 7 and so on, by each bin's start.

    In a bin, each task that has a row there counts once. A bin that lacks one of the loss's groups
    has no loss, and is left out.
    """
    _, n_binary_digits = np.frexp(turns.n_known)
    bin_starts = 2**n_binary_digits // 2
    losses = {}
    for bin_start in np.unique(bin_starts).tolist():
        shares = np.where(bin_starts == bin_start, turns.shares, 0)
        # The floor gives a weight of 0, and not NaN, to the tasks with no row in this bin.
        task_shares = np.bincount(turns.tasks, weights=shares).clip(min=1e-300)
        weights = shares / task_shares[turns.tasks]
        group_totals = weights @ totals
        if group_totals.all():
            losses[bin_start] = float(np.mean(weights @ costs / group_totals))
    return losses


def predict_in_turn(
    learner: Learner,
    rows: Rows,
    runtime: Runtime,
    rng: np.random.Generator,
    *,
    is_shuffled: bool,
    in_full: int | None = None,
) -> Turns:
    """Predict the rows of each task in turn, each after adapting on the rows before it.

    Rows go by their times, or without times as they come. With `is_shuffled` they go in a random
    order. Rows of one time do not know each other. `in_full` is as in `Turns`, and None chooses it
    by what the learner can afford.
    """
    sequence = _put_in_sequence(rows, rng, is_shuffled=is_shuffled)
    in_full = in_full or _affordable_in_full(learner, rows.n_tasks)
    n_represented = _draw_scored_rows(rows, sequence, in_full, rng)
    scored = np.flatnonzero(n_represented)
    tasks = rows.task_of_row[scored]
    return Turns(
        tasks=tasks,
        indices=sequence.order[scored],
        n_known=sequence.n_known[scored],
        shares=n_represented[scored] / rows.sizes[tasks],
        y=rows.y[sequence.order[scored]],
        outputs=_outputs(learner, rows, runtime, sequence=sequence, scored=scored),
        in_full=in_full,
    )


class _Sequence(NamedTuple):
    """The order in which the rows come. A *position* in it is an index into both arrays.

    Rows move only within their task, so `Rows.starts` and `Rows.task_of_row` fit positions too.
    """

    order: np.ndarray  # (n_rows,), the index of the row at each position
    n_known: np.ndarray  # (n_rows,), how many rows of its task are strictly earlier than that row


def _put_in_sequence(rows: Rows, rng: np.random.Generator, is_shuffled: bool) -> _Sequence:
    """Order each task's rows as `predict_in_turn` describes."""
    task_of_row = rows.task_of_row
    index_in_task = indices_in_task(rows.sizes).astype(int)
    if is_shuffled:
        times = rng.random(len(task_of_row))
    elif rows.time is None:
        times = index_in_task
    else:
        times = rows.time
    order = np.lexsort((times, task_of_row))

    # A row knows all of its task's rows that come before the first one of its own time.
    has_new_time = np.append(True, np.diff(times[order]) != 0)
    is_first_of_time = has_new_time | (index_in_task == 0)
    first_of_time = np.maximum.accumulate(np.where(is_first_of_time, np.arange(len(order)), 0))
    return _Sequence(order, n_known=first_of_time - rows.starts[task_of_row])


def _affordable_in_full(learner: Learner, n_tasks: int) -> int:
    """Return how many of each task's first rows are all scored, by how fast the learner adapts."""
    if learner.layers != "last":
        return MIN_IN_FULL
    return int(np.clip(_CHEAP_ADAPTATIONS // n_tasks, MIN_IN_FULL, _MAX_IN_FULL))


def _draw_scored_rows(
    rows: Rows, sequence: _Sequence, in_full: int, rng: np.random.Generator
) -> np.ndarray:
    """Return, by position, how many of its task's rows a row stands for: 0 if it is not scored.

    Every row stands for one on average, so the estimates have no bias.
    """
    task_of_row = rows.task_of_row
    is_later = sequence.n_known >= in_full
    n_later = np.bincount(task_of_row, weights=is_later).astype(int)
    is_long = n_later > _N_DRAWN  # by task; the others are scored in full
    n_represented = np.where(is_later & is_long[task_of_row], 0.0, 1.0)

    # Stratified sampling: one point from each of `_N_DRAWN` equal parts of [0, 1), scaled to a row.
    # Cutting the rows themselves into parts would give some rows a higher chance than others.
    points = (np.arange(_N_DRAWN) + rng.random((is_long.sum(), _N_DRAWN))) / _N_DRAWN
    first_later = rows.starts + rows.sizes - n_later
    offsets = (points * n_later[is_long, None]).astype(int)
    drawn = first_later[is_long, None] + offsets  # (n_long, _N_DRAWN)
    np.add.at(n_represented, drawn, n_later[is_long, None] / _N_DRAWN)  # a row can be drawn twice
    return n_represented


def _outputs(
    learner: Learner, rows: Rows, runtime: Runtime, *, sequence: _Sequence, scored: np.ndarray
) -> torch.Tensor:
    """Compute the outputs at the `scored` positions, each after adapting on the known rows."""
    # The scored rows of one task and one time know the same rows. They form an episode, which the
    # learner takes as a task: the known rows are its support, and the scored rows are its query.
    n_known = sequence.n_known[scored]
    task_starts = rows.starts[rows.task_of_row[scored]]
    _, first_scored, n_query = np.unique(
        task_starts + n_known, return_index=True, return_counts=True
    )
    support_starts = task_starts[first_scored]  # (n_episodes,)
    n_support = n_known[first_scored]

    block_of_episode = np.cumsum(n_support + n_query) * rows.X[0].size // _NUMBERS_PER_BLOCK
    rows = replace(rows, raw=None)  # only the screening reads them, so they need not be copied
    outputs = []
    for block in np.unique(block_of_episode):
        in_block = block_of_episode == block
        support_positions = joined_ranges(support_starts[in_block], n_support[in_block])
        query_positions = scored[in_block.repeat(n_query)]
        support = rows.take(sequence.order[support_positions], n_support[in_block])
        query = rows.take(sequence.order[query_positions], n_query[in_block])
        outputs.append(learner.query_outputs(support, query, runtime))
    return torch.cat(outputs, dim=2)
