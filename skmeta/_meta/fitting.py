"""From training tasks to a stored learner."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from skorch.history import History

from skmeta._learners.all_layers.learner import Learner, Recipe
from skmeta._learners.base import Runtime, StoredLearner, to_numpy
from skmeta._learners.gaussians import Prior
from skmeta._learners.kl_price import STEPS_PER_ROUND
from skmeta._meta import skorch_loop
from skmeta._meta.hyper_posterior import HyperPosterior, HyperWidths
from skmeta._meta.trainer import MetaTrainer, Plan
from skmeta._meta.validation import CANDIDATES, Calibration, calibrate, widened
from skmeta._network.architecture import COPIES_PER_WEIGHT, Architecture
from skmeta._network.network import Network
from skmeta._network.rows import TaskRows
from skmeta._runtime.memory import require_memory
from skmeta._runtime.seeds import Stream, derive
from skmeta._tasks.scaling import Scaling
from skmeta._tasks.validation import Task, sizes_of

_LEFT_OUT_SHARE, _MOST_LEFT_OUT = 0.2, 64
_CALIBRATE_AT = 0.7  # of max_iter; the left-out tasks train for the rest
_TASKS_PER_FACTOR, _MOST_FACTORS = 10, 8
_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 12, 400, 2000
_FEWEST_TASKS_PER_STEP, _MOST_TASKS_PER_STEP = 8, 128
_BUFFERS_PER_TASK = 8


@dataclass(frozen=True)
class Options:
    """The estimator's parameters that meta-training reads. None is their "auto"."""

    architecture: Architecture
    standardize: bool
    kl_weight: float | None
    rank: int | None
    widths: HyperWidths
    max_iter: int | None
    task_batch_size: int | None
    learning_rate: float
    callbacks: list[Any]
    verbose: int


class Fitted(NamedTuple):
    stored: StoredLearner
    history: History
    hyper_kl: float  # what certifying on the training tasks would cost, if the prior was drawn


def prepare(
    tasks: Sequence[Task], recipe: Recipe, options: Options, runtime: Runtime
) -> tuple[MetaTrainer, Callable[..., StoredLearner]]:
    """A trainer before its first step, and a way to store what it learns."""
    row_shape, sizes = tasks[0].X.shape[1:], sizes_of(tasks)
    network, blueprint = options.architecture.build(
        row_shape, recipe.n_classes, recipe.seed, runtime.device
    )
    plan = _plan(sizes, network, recipe, options, runtime)
    rank = options.rank
    if rank is None:
        rank = min(len(tasks) // _TASKS_PER_FACTOR, _MOST_FACTORS)
    _check_memory(sizes, math.prod(row_shape), network, plan, rank, recipe.batch_size)

    tasks = recipe.shuffled(tasks)
    scaling = Scaling.fit([task.X for task in tasks]) if options.standardize else Scaling.none()
    rows = TaskRows.stack(tasks, scaling, network)
    hyper = HyperPosterior(network, rank, options.widths, derive(recipe.seed, Stream.FACTORS))
    store = partial(StoredLearner, blueprint, row_shape, scaling)
    return MetaTrainer(network, hyper, rows, recipe, plan), store


def learn_prior(
    tasks: Sequence[Task], recipe: Recipe, options: Options, runtime: Runtime, *, draw: bool
) -> Fitted:
    """Meta-train. The result is a `draw` from the hyper-posterior, or else its centre."""
    trainer, store = prepare(tasks, recipe, options, runtime)
    everything = np.arange(len(tasks))
    auto = options.kl_weight is None
    left_out = _leave_out(trainer.rows.sizes, recipe.seed) if auto else everything[:0]
    trainer.train_on(np.setdiff1d(everything, left_out))
    calibration = None if len(left_out) else Calibration.assumed(recipe.kl_weight, len(tasks))

    def calibrated() -> Calibration:
        learner = Learner(trainer.network, trainer.hyper.prior(), recipe, runtime.cuda_graph)
        return calibrate(learner, trainer.rows[left_out])

    def before_round() -> None:
        nonlocal calibration
        if calibration is None and trainer.n_steps >= _CALIBRATE_AT * trainer.plan.max_iter:
            calibration = calibrated()
            trainer.train_on(everything)

    history = skorch_loop.run(trainer, before_round, options.callbacks, options.verbose)
    # Training may have stopped early.
    kl_weight, extra_spread, temperatures = calibration or calibrated()
    prior, hyper_kl = trainer.hyper.prior(), 0.0
    if draw:
        prior, hyper_kl = trainer.hyper.draw(derive(recipe.seed, Stream.DEPLOYED_PRIOR))
        # The chosen candidate is one more hyper-parameter, under a uniform hyper-prior.
        hyper_kl += math.log(len(CANDIDATES)) if len(left_out) else 0.0
    prior = widened(prior, trainer.network, extra_spread)
    chosen = replace(recipe, kl_weight=kl_weight)
    return Fitted(
        store(**_arrays(prior), recipe=chosen, temperatures=temperatures), history, hyper_kl
    )


def untrained_learner(
    task: Task, recipe: Recipe, architecture: Architecture, standardize: bool, device: torch.device
) -> StoredLearner:
    """A learner for one task from scratch, around the module's own weights.

    Its scaling sees only the rows that move the prior, if there are any.
    """
    row_shape = task.X.shape[1:]
    network, blueprint = architecture.build(row_shape, recipe.n_classes, recipe.seed, device)
    seen = recipe.shuffled([task])[0].X[: recipe.n_prior_rows(sizes_of([task]))[0] or None]
    scaling = Scaling.fit([seen]) if standardize else Scaling.none()
    mean = network.own_weights()
    prior = Prior(mean, network.per_weight(network.unit_spreads()), mean.new_zeros(0, len(mean)))
    return StoredLearner(blueprint, row_shape, scaling, **_arrays(prior), recipe=recipe)


def _arrays(prior: Prior) -> dict[str, Any]:
    return {name: to_numpy(tensor) for name, tensor in vars(prior).items()}


def _leave_out(sizes: np.ndarray, seed: int) -> np.ndarray:
    usable = np.flatnonzero(sizes >= 2)
    count = min(math.ceil(_LEFT_OUT_SHARE * len(sizes)), _MOST_LEFT_OUT, len(sizes) - 1)
    return np.random.default_rng(derive(seed, Stream.LEFT_OUT)).permutation(usable)[:count]


def _plan(
    sizes: np.ndarray, network: Network, recipe: Recipe, options: Options, runtime: Runtime
) -> Plan:
    rows_per_task = np.minimum(sizes, recipe.batch_size)
    n_tasks = options.task_batch_size
    if n_tasks is None:
        comfortable = 2 * network.tasks_at_once(rows_per_task.max())
        n_tasks = int(np.clip(comfortable, _FEWEST_TASKS_PER_STEP, _MOST_TASKS_PER_STEP))
    n_tasks = min(n_tasks, len(sizes))
    max_iter = options.max_iter
    if max_iter is None:
        wanted = _EPOCHS * np.median(sizes / rows_per_task) * len(sizes) / n_tasks
        max_iter = int(np.clip(wanted, _FEWEST_STEPS, _MOST_STEPS))
        max_iter -= max_iter % STEPS_PER_ROUND
    graph = not skorch_loop.watches_gradients(options.callbacks) and runtime.cuda_graph
    return Plan(max_iter, options.learning_rate, n_tasks, options.kl_weight, graph)


def _check_memory(
    sizes: np.ndarray, row_size: int, network: Network, plan: Plan, rank: int, batch_size: int
) -> None:
    copies = COPIES_PER_WEIGHT + 6 * rank + _BUFFERS_PER_TASK * plan.task_batch_size
    activations = plan.task_batch_size * int(min(batch_size, sizes.max())) * network.row_cost
    require_memory(
        4 * (2 * int(sizes.sum()) * row_size + copies * network.n_weights + 2 * activations),
        f"Training {network.n_weights:,} weights on {sizes.sum():,} rows",
        "Lower task_batch_size, batch_size or prior_rank, freeze layers, or use fewer rows.",
        network.device,
    )
