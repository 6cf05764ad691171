"""`Learner`, one fixed procedure from a prior and a task's rows to its predictors, and `Solver`.

A learner works on the host: it cuts tasks into stacks, and puts their results together. A solver is
the learner on a device, and does the arithmetic for one stack. `all_layers` and `last_layer`
subclass both.

Users' `adapt`, the scorers and every certificate go through `Learner.adapt`, which is what makes a
certificate true of the model that a user gets. A task's result depends on the prior, the seed and
its own rows, and (up to rounding) not on the tasks that are stacked with it.

*Support* rows are adapted on, and *query* rows are then predicted. *Predictive outputs* are the
network's outputs after calibration; see `skmeta._families.base`.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from skmeta._data.rows import Rows, task_indices
from skmeta._families.base import Family
from skmeta._families.costs import EncodedLoss, mean_by_task
from skmeta._families.noise import Shrinkage
from skmeta._learners.gaussians import StoredPrior
from skmeta._learners.mixed_view import MixedView
from skmeta._learners.predictors import FixedStack, GibbsStack
from skmeta._learners.rows import TaskRows
from skmeta._learners.settings import AdaptSettings
from skmeta._learners.states import Checkpoints, Continued, TaskStates
from skmeta._network.network import Network
from skmeta._network.stored import StoredNetwork
from skmeta._runtime.caches import cached_per_device
from skmeta._runtime.device import to_numpy
from skmeta._runtime.seeds import generator
from skmeta._runtime.workers import Runtime
from skmeta.nn import ExportedNetwork

# Adapts one stack, given a solver, the indices of the stack's tasks, and their support rows.
Fit = Callable[["Solver", np.ndarray, Rows], FixedStack]
# Receives a task's index and its fixed predictor.
Keep = Callable[[int, Any], None]

# `weighed` copies a row at most this many times, as copies take time. A weight of 80 gives 8 of 10.
_MOST_COPIES = 8
# The task indices of a stack that holds one task.
ONLY_TASK = np.zeros(1, dtype=int)


@dataclass(frozen=True, eq=False)
class Learner(ABC):
    """All that adaptation needs, with no tensor, no training row and no task posterior."""

    network: StoredNetwork  # the module, and the scaling of its inputs
    family: Family  # the likelihood of a target
    prior: StoredPrior  # over the weights that adapt
    settings: AdaptSettings
    # For a task with no rows: pulls the prior's own outputs towards a constant prediction.
    shrinkage: Shrinkage | None = None

    layers: ClassVar[str]  # the learner's name, as a value of `adapt_layers`

    # What a subclass writes.

    @abstractmethod
    def solver(self, runtime: Runtime) -> "Solver":
        """This learner on the runtime's device."""

    @abstractmethod
    def stacks(self, sizes: np.ndarray, network: Network) -> Iterator[np.ndarray]:
        """Indices of tasks that can be adapted together, in bounded memory."""

    @abstractmethod
    def n_steps(self, sizes: np.ndarray) -> np.ndarray:
        """The optimiser's steps behind the fixed predictor of a task of each size."""

    @property
    @abstractmethod
    def unadapted(self) -> tuple[Any, Any]:
        """The predictors of a task with no rows: the fixed one, with `shrinkage`, and the Gibbs."""

    @abstractmethod
    def stack(self, predictor: Any, network: Network) -> Any:
        """One task's predictor on the network's device, as a `FixedStack` or a `GibbsStack`."""

    @abstractmethod
    def as_module(self, predictor: Any, order: np.ndarray | slice) -> tuple[nn.Module, float]:
        """A fixed predictor as a module with its outputs in `order`, and its temperature."""

    @abstractmethod
    def model_bytes(self, sizes: np.ndarray) -> int:
        """The memory that the stored predictors of tasks of these sizes take."""

    # What a subclass may override.

    @property
    def drifts(self) -> bool:
        """Whether it takes tasks to change over time, so that their rows are not independent."""
        return False

    @property
    def time_step(self) -> float:
        """How long after its task's last row a row is taken to be, if it comes without a time."""
        return 0.0

    @property
    def step_variance(self) -> float:
        """The variance of the change in a task's latent over one `time_step`."""
        return 0.0

    @property
    def flat_prior(self) -> StoredPrior:
        """The prior over all the network's trainable weights, as users see it."""
        return self.prior

    @cached_per_device
    def network_on(self, device: torch.device) -> Network:
        return self.network.on(device, self.prior.mean)

    def weighed(self, rows: Rows) -> Rows:
        """The rows, with row weights in the form that adapting takes.

        A row of weight 3 becomes 3 copies of weight 1, so that minibatches treat it as they would
        repeated rows. Weights are then divided by the training rows' mean weight.
        """
        if rows.weight is not None:
            n_copies = rows.weight.clip(1, _MOST_COPIES).astype(int)
            rows = replace(rows, weight=rows.weight / n_copies).take(task_indices(n_copies))
        return self.settings.in_unit_weights(rows)

    def mixed_view(self) -> MixedView | None:
        """The learner as a mixed model, or None if it is none."""
        return None

    def likeness(self, predictor: Any, X: np.ndarray, device: torch.device) -> Tensor:
        """A score, (rows,), on the host, that is higher for a row near one of the task's classes.

        Only a learner for tasks with their own classes has this.
        """
        raise NotImplementedError

    # Adapting to many tasks.

    def adapt(
        self, job: Callable[..., Any], runtime: Runtime, support: Rows, *others: Rows
    ) -> list[tuple[np.ndarray, Any]]:
        """Run `job` on each stack of the tasks that have support rows.

        The call is ``job(solver, task_indices, support, *others)``, with only that stack's tasks in
        the rows. It may run in a worker, but the stacks do not depend on the number of workers.
        Returns each stack's task indices, paired with the job's result.
        """
        stacks = self._stacks_with_rows(support.sizes, runtime.device)
        calls = (
            (self, job, stack, *(rows.select(stack) for rows in (support, *others)))
            for stack in stacks
        )
        results = runtime.map(_run_job, calls, len(stacks))
        return list(zip(stacks, results, strict=True))

    def _stacks_with_rows(self, sizes: np.ndarray, device: torch.device) -> list[np.ndarray]:
        """The task indices of each stack. Tasks of size 0 are in none."""
        with_rows = np.flatnonzero(sizes)
        if len(with_rows) == 0:
            return []
        if len(with_rows) == 1:
            return [with_rows]
        stacks = self.stacks(sizes[with_rows], self.network_on(device))
        return [with_rows[stack] for stack in stacks]

    def query_outputs(
        self,
        support: Rows,
        query: Rows,
        runtime: Runtime,
        *,
        fit: Fit | None = None,
        keep: Keep | None = None,
    ) -> Tensor:
        """Adapt to each task's support rows, and predict its query rows.

        Returns the predictive outputs of all query rows, (1, outputs, rows), on the host. `fit`
        replaces `Solver.fixed`. `keep` is called for each task that was adapted.
        """
        support = self._ready_to_adapt(support)
        job = partial(_query_outputs_job, fit=fit, with_predictors=keep is not None)

        # Pairs of indices into the query rows, and those rows' outputs, (outputs, rows).
        parts: list[tuple[np.ndarray, Tensor]] = []
        for stack, result in self.adapt(job, runtime, support, query):
            parts.append((query.row_indices(stack), result.outputs))
            if keep is not None:
                for task, predictor in zip(stack.tolist(), result.predictors, strict=True):
                    keep(task, predictor)

        unadapted_rows = query.row_indices(support.sizes == 0)
        if len(unadapted_rows):
            times = None if query.time is None else query.time[unadapted_rows]
            prior_predictor, _ = self.unadapted
            prior_outputs = self.outputs(
                prior_predictor, query.X[unadapted_rows], runtime.device, times
            )
            parts.append((unadapted_rows, prior_outputs[0]))

        outputs = _in_row_order(parts, n_rows=len(query.y))
        return self.family.offset(outputs, None if query.offset is None else query.offset[None])

    def query_answers(self, support: Rows, query: Rows, runtime: Runtime) -> np.ndarray:
        """What `predict` gives for all query rows, encoded: (rows,)."""
        return self.family.decide(self.query_outputs(support, query, runtime))[0].numpy()

    def query_risks(
        self, support: Rows, query: Rows, loss: EncodedLoss, runtime: Runtime
    ) -> np.ndarray:
        """The mean cost of `predict` on each task's query rows: (tasks, the loss's groups)."""
        answers = self.query_answers(support, query, runtime)
        return mean_by_task(loss.costs(query.y, answers), query.sizes)

    def predictors(self, support: Rows, runtime: Runtime) -> list[Any]:
        """Each task's fixed predictor, which gives what `query_outputs` would."""
        prior_predictor, _ = self.unadapted
        predictors = [prior_predictor] * support.n_tasks
        for stack, adapted in self.adapt(_predictors_job, runtime, self._ready_to_adapt(support)):
            for task, predictor in zip(stack.tolist(), adapted, strict=True):
                predictors[task] = predictor
        return predictors

    def level_stds(self, support: Rows, query: Rows, runtime: Runtime) -> np.ndarray:
        """The posterior standard deviation of each task's level: (tasks,).

        A task's *level* is its mean latent over its query rows. All tasks must have the same number
        of query rows, and at least one support row.
        """
        stds = np.empty(support.n_tasks)
        for stack, stack_stds in self.adapt(_level_stds_job, runtime, self.weighed(support), query):
            stds[stack] = stack_stds
        return stds

    def _ready_to_adapt(self, support: Rows) -> Rows:
        """The `weighed` rows, without those whose label the model does not know."""
        # An estimator's `adapt` refuses such a label, so a user would adapt on the other rows.
        is_known = self.family.targets.is_known(support.y)
        return self.weighed(support if is_known.all() else support.take(is_known))

    # Tasks as small vectors; see `states`. The first property says whether the rest is there.

    @property
    def keeps_states(self) -> bool:
        """Whether an adapted task is small enough to be kept for every task of a large table."""
        return False

    @property
    def rows_without_checkpoint(self) -> int:
        """A task with more rows than this is *long*."""
        raise NotImplementedError

    def states(self, support: Rows, runtime: Runtime) -> TaskStates:
        """Each task's state. No task may be empty, and no label unknown."""
        raise NotImplementedError

    def continued(self, support: Rows, runtime: Runtime, start: Checkpoints | None) -> Continued:
        """The same for long tasks, all of whose rows the family `weighs_alone`.

        With checkpoints to `start` from, `support` leaves out the rows that those have settled.
        """
        raise NotImplementedError

    def state_outputs(
        self, of_rows: TaskStates, X: np.ndarray, device: torch.device, times: np.ndarray | None
    ) -> Tensor:
        """The predictive outputs (1, outputs, rows), on the host. Each row has its own state."""
        raise NotImplementedError

    # Using one task's predictor.

    def outputs(
        self, predictor: Any, X: np.ndarray, device: torch.device, times: np.ndarray | None = None
    ) -> Tensor:
        """A fixed predictor's predictive outputs, (1, outputs, rows), on the host."""
        network = self.network_on(device)
        stack = self.stack(predictor, network)
        width = network.rows_at_once()

        def blocks() -> Iterator[Tensor]:
            encoded = self.network.encoded(X, network, width)
            for start, block in zip(range(0, len(X), width), encoded, strict=True):
                block_times = None if times is None else times[None, start : start + width]
                yield stack.outputs(ONLY_TASK, block, block_times)

        return _concatenated(blocks(), n_rows=len(X))

    def predict_randomized(
        self, predictor: Any, X: np.ndarray, device: torch.device, seed: int
    ) -> np.ndarray:
        """A Gibbs predictor's encoded answers, (rows,), each from its own draw of the weights."""
        network = self.network_on(device)
        rng = generator(seed, device)
        stack = self.stack(predictor, network)
        blocks = self.network.encoded(X, network, stack.draw_limits.per_block)
        outputs = (stack.draw_outputs(ONLY_TASK, block, rng) for block in blocks)
        return _concatenated(map(self.family.decide, outputs), n_rows=len(X))[0].numpy()

    def export(self, predictor: Any, order: np.ndarray | slice) -> ExportedNetwork:
        """A module on the CPU that gives a fixed predictor's outputs, in `order`, from raw rows."""
        module, temperature = self.as_module(predictor, order)
        scaling = self.network.scaling
        calibration = self.family.noise.exported(temperature, predictor.shrinkage)
        has_log_link = self.family.link.max_log_shift is not None
        return ExportedNetwork(
            copy.deepcopy(module),
            scaling.center,
            scaling.scale,
            scaling.limit,
            temperature=calibration.divisor,
            offsets=calibration.offsets,
            log_link=has_log_link,
            last_step=calibration.last_step,
        ).eval()


@dataclass(frozen=True)
class Solver(ABC):
    """A learner on a device. Its methods take the rows of one of the learner's stacks."""

    learner: Learner
    network: Network

    @abstractmethod
    def fixed(self, rows: TaskRows) -> FixedStack:
        """The predictors behind `predict`, from all the rows."""

    @abstractmethod
    def gibbs(self, rows: TaskRows) -> tuple[GibbsStack, np.ndarray]:
        """The predictors behind `predict_randomized`, and their KLs, (tasks,), in float64.

        Each KL is from a prior that has seen only the task's first `AdaptSettings.n_prior_rows`.
        """

    def both(self, rows: TaskRows) -> tuple[FixedStack, GibbsStack, np.ndarray]:
        """The results of `fixed` and `gibbs`. A subclass may share work between the two."""
        fixed = self.fixed(rows)
        gibbs, kls = self.gibbs(rows)
        return fixed, gibbs, kls

    def level_stds(self, rows: TaskRows, X: Tensor) -> Tensor:
        """`Learner.level_stds` for one stack, whose query rows `X` are (tasks, rows, ...)."""
        raise NotImplementedError

    def on_device(self, rows: Rows) -> TaskRows:
        """The rows, scaled and on the device, in the order that they have."""
        return TaskRows.of(rows, self.learner.network.scaling, self.learner.family, self.network)

    def support_rows(self, rows: Rows) -> TaskRows:
        """The rows on the device, in the order in which the learner adapts on them."""
        order = self.learner.settings.row_order(rows)
        return self.on_device(rows.take(order, rows.sizes))

    def gibbs_risks(
        self, gibbs: GibbsStack, rows: TaskRows, loss: EncodedLoss, seed: int, *, share_draws: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """`GibbsStack.risks` on the support rows that did not move the prior.

        A bound holds only for rows that the prior has not seen. `GibbsStack.draw_outputs` says
        which certificates may `share_draws`.
        """
        family = self.learner.family
        y = rows.host.y
        offset = rows.host.offset

        def costs(indices: np.ndarray, outputs: Tensor) -> np.ndarray:
            outputs = family.offset(outputs, None if offset is None else offset[indices])
            answers = to_numpy(family.decide(outputs))
            return loss.costs(y[indices], answers)[..., 0]

        unseen_rows = rows.after(self.learner.settings.n_prior_rows(rows.sizes))
        return gibbs.risks(unseen_rows, costs, generator(seed, self.network.device), share_draws)


class DivergedError(ValueError):
    """Training or adapting gave a risk that is not finite, or far worse than guessing."""


def diverged() -> DivergedError:
    return DivergedError(
        "Training diverged. Lower learning_rate, keep standardize=True, and check that the "
        "module gives finite outputs."
    )


# The jobs that `Learner` passes to its `adapt`. They are functions, so that a worker can get them.


def _run_job(runtime: Runtime, learner: Learner, job: Callable[..., Any], *arguments: Any) -> Any:
    return job(learner.solver(runtime), *arguments)


def _predictors_job(solver: Solver, stack: np.ndarray, support: Rows) -> list[Any]:
    return solver.fixed(solver.support_rows(support)).unstack()


def _level_stds_job(solver: Solver, stack: np.ndarray, support: Rows, query: Rows) -> np.ndarray:
    X = solver.on_device(query).X.unflatten(0, (query.n_tasks, -1))
    return to_numpy(solver.level_stds(solver.support_rows(support), X))


class _QueryResult(NamedTuple):
    outputs: Tensor | None  # (outputs, the stack's query rows), on the host
    predictors: list[Any]  # one for each task, or empty if they were not asked for


def _query_outputs_job(
    solver: Solver,
    stack: np.ndarray,
    support: Rows,
    query: Rows,
    *,
    fit: Fit | None,
    with_predictors: bool,
) -> _QueryResult:
    fixed = fit(solver, stack, support) if fit else solver.fixed(solver.support_rows(support))
    outputs = None
    for block in solver.on_device(query).each_once(solver.network):
        times = None if query.time is None else query.time[block.rows]
        padded = fixed.outputs(block.tasks, block.X, times).cpu()  # (tasks, outputs, rows)
        block_outputs = padded.movedim(1, 0)[:, block.counted]  # (outputs, counted rows)
        if outputs is None:
            outputs = block_outputs.new_empty(len(block_outputs), len(query.y))
        outputs[:, block.rows[block.counted]] = block_outputs
    return _QueryResult(outputs, fixed.unstack() if with_predictors else [])


# Putting results together.


def _in_row_order(parts: list[tuple[np.ndarray, Tensor]], n_rows: int) -> Tensor:
    """Pairs of row indices and those rows' outputs, as one tensor of (1, outputs, n_rows)."""
    # Where tasks have their own classes, some have fewer. A logit of -inf is a probability of 0.
    n_outputs = max(len(outputs) for _, outputs in parts)
    _, first_outputs = parts[0]
    all_outputs = first_outputs.new_full((1, n_outputs, n_rows), -torch.inf)
    for indices, outputs in parts:
        all_outputs[0, : len(outputs), indices] = outputs
    return all_outputs


def _concatenated(blocks: Iterator[Tensor], n_rows: int) -> Tensor:
    """The blocks joined along their last axis, on the host.

    Each block is copied into the result as it comes. Small blocks that stayed alive between large
    temporary tensors would fragment the heap, so that freed memory could not be used again.
    """
    joined = torch.empty(0, device="cpu")
    start = 0
    for block in blocks:
        if start == 0:
            joined = torch.empty(*block.shape[:-1], n_rows, dtype=block.dtype, device="cpu")
        stop = start + block.shape[-1]
        joined[..., start:stop] = block.cpu()
        start = stop
    return joined
