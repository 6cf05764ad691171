"""Predict each row from its task's earlier rows, and then learn it (Dawid 1984)."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from skmeta._certificates import limits
from skmeta._certificates.evidence import Evidence
from skmeta._certificates.record import Certificate, concluded, spendable, voided
from skmeta._certificates.screening import Population
from skmeta._data.ragged import indices_in_task, joined_ranges
from skmeta._data.rows import Rows
from skmeta._families.costs import EncodedLoss
from skmeta._learners.base import Learner
from skmeta._runtime.workers import Runtime

FEWEST_IN_FULL, _MOST_IN_FULL, _CHEAP_SOLVES = 16, 64, 2000
_N_DRAWN = 4
_NUMBERS_AT_ONCE = 2**23


class Turns(NamedTuple):
    """Rows, each with the outputs after adapting on the `n_known` rows before it.

    It has every row with fewer than `in_full` of those. A few drawn rows stand for a task's others.
    `shares` are the parts of their task that the rows stand for.
    """

    tasks: np.ndarray
    n_known: np.ndarray
    shares: np.ndarray
    y: np.ndarray
    outputs: torch.Tensor
    in_full: int

    def by_task(self, values: np.ndarray) -> np.ndarray:
        """Unbiased estimates of each task's mean, for each column of `values`."""
        means = [np.bincount(self.tasks, self.shares * column) for column in values.T]
        return np.stack(means, 1).clip(max=1)


def predict_in_turn(
    learner: Learner,
    rows: Rows,
    runtime: Runtime,
    rng: np.random.Generator,
    is_shuffled: bool,
    in_full: int | None = None,
) -> Turns:
    """Rows go by their times, or else as they come. With `is_shuffled`, in a random order."""
    tasks, places = rows.task_of_row, indices_in_task(rows.sizes).astype(int)
    keys = rng.random(len(tasks)) if is_shuffled else places if rows.time is None else rows.time
    order = np.lexsort((keys, tasks))
    is_first = np.append(True, np.diff(keys[order]) != 0) | (places == 0)
    n_known = np.maximum.accumulate(is_first * np.arange(len(tasks))) - rows.starts[tasks]
    cheap = _CHEAP_SOLVES // rows.n_tasks if learner.layers == "last" else 0
    in_full = in_full or int(np.clip(cheap, FEWEST_IN_FULL, _MOST_IN_FULL))

    n_later = np.bincount(tasks, n_known >= in_full).astype(int)
    is_long = n_later > _N_DRAWN
    # One point from each quarter of [0, 1). Quarters of the rows would differ in size, and bias it.
    points = (np.arange(_N_DRAWN) + rng.random((is_long.sum(), _N_DRAWN))) / _N_DRAWN
    drawn = (rows.starts + rows.sizes - n_later)[is_long, None] + (
        points * n_later[is_long, None]
    ).astype(int)
    counts = 1.0 * ((n_known < in_full) | ~is_long[tasks])
    np.add.at(counts, drawn, n_later[is_long, None] / _N_DRAWN)

    scored = np.flatnonzero(counts)
    firsts, n_query = np.unique((rows.starts[tasks] + n_known)[scored], return_counts=True)
    starts, n_support, outputs = rows.starts[tasks[firsts]], places[firsts], []
    blocks = np.cumsum(n_support + n_query) * rows.X[0].size // _NUMBERS_AT_ONCE
    rows = replace(rows, raw=None)
    for block in np.unique(blocks):
        part = blocks == block
        support = rows.take(order[joined_ranges(starts[part], n_support[part])], n_support[part])
        query = rows.take(order[scored[part.repeat(n_query)]], n_query[part])
        outputs.append(learner.query_outputs(support, query, runtime))
    shares = counts[scored] / rows.sizes[tasks[scored]]
    return Turns(
        tasks[scored],
        n_known[scored],
        shares,
        rows.y[order[scored]],
        torch.cat(outputs, 2),
        in_full,
    )


def prequential_certificate(
    learner: Learner,
    population: Population,
    blank: Certificate,
    loss: EncodedLoss,
    runtime: Runtime,
    rng: np.random.Generator,
    *,
    observe: Callable[[Turns, np.ndarray], None] | None,
) -> Certificate:
    """`observe` also gets the predictions, and the marks of the tasks that are suspects."""
    rows, delta = population.rows, spendable(blank)
    turns = predict_in_turn(learner, rows, runtime, rng, blank._is_shuffled)
    if observe:
        observe(turns, population.is_suspect | (population.n_copies > 0))
    answers = learner.family.decide(turns.outputs)[0].numpy()
    costs, totals = loss.costs(turns.y, answers), loss.members(turns.y, answers)
    if not totals.any(0).all():
        return voided(blank, f"no measured row is of a class that the {loss.name} needs.")
    evidence = Evidence(
        turns.by_task(costs), turns.by_task(totals), rows.sizes, population.is_suspect
    )
    evidence, curve = evidence.with_copies(population.n_copies), []
    fewest = 2 ** np.frexp(turns.n_known)[1] // 2  # 0, 1, 2 to 3, 4 to 7, and so on
    for count in np.unique(fewest).tolist():
        shares = turns.shares * (fewest == count)
        shares = shares / np.bincount(turns.tasks, shares)[turns.tasks].clip(min=1e-300)
        if (shares @ totals).all():
            curve.append(
                (count, blank.largest * float(np.mean(shares @ costs / (shares @ totals))))
            )
    value = limits.by_betting(evidence, delta)
    measured = evidence.recorded(blank, loss, rows.y, rows.sizes, rows.sizes)
    prices = 0, 0, value - evidence.loss()
    return concluded(
        measured, value, {"environment level": delta}, prices, by_rows_known=tuple(curve)
    )
