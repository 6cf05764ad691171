"""The learner: one fixed procedure from a prior and a task's rows to its predictors.

Users' `adapt`, the scorers and every certificate go through `Learner.adapt`, which is what makes a
certificate true of the model that a user gets. A task's result depends on the prior, the seed and
its own rows, and (up to rounding) not on the tasks that are stacked with it.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from skmeta._data.ragged import task_indices
from skmeta._data.rows import Rows
from skmeta._families.base import Family
from skmeta._families.costs import EncodedLoss, mean_by_task
from skmeta._families.noise import Shrinkage
from skmeta._learners.gaussians import StoredPrior
from skmeta._learners.predictors import FixedStack, GibbsStack
from skmeta._learners.rows import TaskRows
from skmeta._learners.settings import AdaptSettings
from skmeta._network.network import Network
from skmeta._network.stored import StoredNetwork
from skmeta._runtime.caches import cached_per_device
from skmeta._runtime.device import to_numpy
from skmeta._runtime.seeds import generator
from skmeta._runtime.workers import Runtime
from skmeta.nn import ExportedNetwork

Fit = Callable[["Solver", np.ndarray, Rows], FixedStack]  # from a stack's indices and its rows
Keep = Callable[[int, Any], None]

_MOST_COPIES = 8
_ONLY_TASK = np.zeros(1, dtype=int)


@dataclass(frozen=True, eq=False)
class Learner(ABC):
    """All that adaptation needs, with no tensor, no training row and no task posterior."""

    network: StoredNetwork
    family: Family
    prior: StoredPrior
    settings: AdaptSettings
    shrinkage: Shrinkage | None = None

    layers: ClassVar[str]  # its name, as a value of `adapt_layers`

    @abstractmethod
    def solver(self, runtime: Runtime) -> "Solver":
        """This learner on a device."""

    @abstractmethod
    def stacks(self, sizes: np.ndarray, network: Network) -> Iterator[np.ndarray]:
        """Indices of tasks that can be adapted together, in bounded memory."""

    @abstractmethod
    def n_steps(self, sizes: np.ndarray) -> np.ndarray:
        """The optimiser's steps behind the fixed predictor of a task of each size."""

    @property
    @abstractmethod
    def unadapted(self) -> tuple[Any, Any]:
        """The prior's own predictors: the fixed one, with its `shrinkage`, and the random one."""

    @abstractmethod
    def stack(self, predictor: Any, network: Network) -> Any:
        """A stack of one task's predictor."""

    @abstractmethod
    def as_module(self, predictor: Any, order: np.ndarray | slice) -> tuple[nn.Module, float]:
        """A fixed predictor with its outputs in `order`, and its temperature."""

    @abstractmethod
    def model_bytes(self, sizes: np.ndarray) -> int:
        """What the stored predictors of tasks of these sizes take."""

    @property
    def flat_prior(self) -> StoredPrior:
        """The prior over all the network's trainable weights, as users see it."""
        return self.prior

    @cached_per_device
    def network_on(self, device: torch.device) -> Network:
        return self.network.on(device, self.prior.mean)

    def weighed(self, rows: Rows) -> Rows:
        """Rows whose weights are ready to adapt on. A small whole weight becomes so many copies."""
        if rows.weight is not None:
            copies = rows.weight.clip(1, _MOST_COPIES).astype(int)
            rows = replace(rows, weight=rows.weight / copies).take(task_indices(copies))
        return self.settings.in_unit_weights(rows)

    def adapt(
        self, job: Callable[..., Any], runtime: Runtime, support: Rows, *others: Rows
    ) -> list[tuple[np.ndarray, Any]]:
        """Each stack of the tasks that have rows, with the result of `job` on it.

        `job` gets a solver, the stack's indices, and its part of `support` and the `others`. Stacks
        do not depend on the number of workers.
        """
        some = np.flatnonzero(support.sizes)
        stacks = [some][: len(some)]
        if len(some) > 1:
            network = self.network_on(runtime.device)
            stacks = [some[stack] for stack in self.stacks(support.sizes[some], network)]
        calls = ((self, job, s, *(rows.select(s) for rows in (support, *others))) for s in stacks)
        return list(zip(stacks, runtime.map(_with_solver, calls, len(stacks)), strict=True))

    def query_outputs(
        self,
        support: Rows,
        query: Rows,
        runtime: Runtime,
        fit: Fit | None = None,
        keep: Keep | None = None,
    ) -> Tensor:
        """The `outputs` for all query rows, each after adapting on its task's support rows.

        `keep` is given each task's index and its fixed predictor.
        """
        job, support, parts = partial(_query_outputs, fit, bool(keep)), self._ready(support), []
        for stack, (part, predictors) in self.adapt(job, runtime, support, query):
            parts.append((query.row_indices(stack), part))
            for pair in zip(stack.tolist(), predictors, strict=False):
                keep(*pair)  # type: ignore[misc]
        if len(places := query.row_indices(support.sizes == 0)):
            outputs = self.outputs(self.unadapted[0], query.X[places], runtime.device)
            parts.append((places, outputs[0]))
        # Where tasks have their own classes, some have fewer.
        shape = 1, max(len(part) for _, part in parts), len(query.y)
        whole = parts[0][1].new_full(shape, -torch.inf)
        for places, part in parts:
            whole[0, : len(part), places] = part
        return self.family.offset(whole, None if query.offset is None else query.offset[None])

    def query_answers(self, support: Rows, query: Rows, runtime: Runtime) -> np.ndarray:
        """What `predict` gives for all query rows, encoded."""
        return self.family.decide(self.query_outputs(support, query, runtime))[0].numpy()

    def query_risks(
        self, support: Rows, query: Rows, loss: EncodedLoss, runtime: Runtime
    ) -> np.ndarray:
        """The mean cost of `predict` on each task's query rows: (tasks, groups)."""
        answers = self.query_answers(support, query, runtime)
        return mean_by_task(loss.costs(query.y, answers), query.sizes)

    def predictors(self, support: Rows, runtime: Runtime) -> list[Any]:
        """Each task's fixed predictor, which gives what `query_outputs` would."""
        found = [self.unadapted[0]] * support.n_tasks
        for stack, fixed in self.adapt(_predictors, runtime, self._ready(support)):
            for task, predictor in zip(stack.tolist(), fixed, strict=True):
                found[task] = predictor
        return found

    def level_stds(self, support: Rows, query: Rows, runtime: Runtime) -> np.ndarray:
        """The posterior deviation of each task's mean latent over its query rows.

        All tasks have as many of those, and at least one support row.
        """
        stds = np.empty(support.n_tasks)
        for stack, found in self.adapt(_level_stds, runtime, self.weighed(support), query):
            stds[stack] = found
        return stds

    def _ready(self, support: Rows) -> Rows:
        # `adapt` takes no label that the model lacks, so a user would adapt on the other rows.
        is_known = self.family.targets.is_known(support.y)
        return self.weighed(support if is_known.all() else support.take(is_known))

    def outputs(self, predictor: Any, X: np.ndarray, device: torch.device) -> Tensor:
        """The predictive outputs (1, outputs, rows) for one task's rows, on the host."""
        network = self.network_on(device)
        stack = self.stack(predictor, network)
        blocks = self.network.encoded(X, network, network.rows_at_once())
        return _gathered((stack.outputs(_ONLY_TASK, block) for block in blocks), len(X))

    def likeness(self, predictor: Any, X: np.ndarray, device: torch.device) -> Tensor:
        """How much each row is like one of the task's own classes, on the host."""
        raise NotImplementedError

    def predict_randomized(
        self, predictor: Any, X: np.ndarray, device: torch.device, seed: int
    ) -> np.ndarray:
        """Encoded predictions for one task's rows, each from its own draw of the weights."""
        network, draws = self.network_on(device), generator(seed, device)
        stack = self.stack(predictor, network)
        blocks = self.network.encoded(X, network, stack.draws[0])
        outputs = (stack.draw_outputs(_ONLY_TASK, block, draws) for block in blocks)
        return _gathered(map(self.family.decide, outputs), len(X))[0].numpy()

    def export(self, predictor: Any, order: np.ndarray | slice) -> ExportedNetwork:
        """A module on the CPU that gives the predictor's outputs from raw rows."""
        (module, temperature), scaling = self.as_module(predictor, order), self.network.scaling
        calibration = self.family.noise.exported(temperature, predictor.shrinkage)
        is_log = self.family.link.max_log_shift is not None
        return ExportedNetwork(
            copy.deepcopy(module),
            scaling.center,
            scaling.scale,
            scaling.limit,
            *calibration,
            is_log,
        ).eval()


def _gathered(blocks: Iterator[Tensor], n_rows: int) -> Tensor:
    """Joined along the last axis. Small results between large temporaries would pin the heap."""
    whole, start = torch.empty(0, device="cpu"), 0
    for block in blocks:
        if not start:
            whole = torch.empty(*block.shape[:-1], n_rows, dtype=block.dtype, device="cpu")
        whole[..., start : start + block.shape[-1]] = block.cpu()
        start += block.shape[-1]
    return whole


def _with_solver(runtime: Runtime, learner: Learner, job: Any, *arguments: Any) -> Any:
    return job(learner.solver(runtime), *arguments)


def _predictors(solver: "Solver", stack: np.ndarray, support: Rows) -> list[Any]:
    return solver.fixed(solver.support_rows(support)).unstack()


def _level_stds(solver: "Solver", stack: np.ndarray, support: Rows, query: Rows) -> np.ndarray:
    X = solver.on_device(query).X.unflatten(0, (query.n_tasks, -1))
    return to_numpy(solver.level_stds(solver.support_rows(support), X))


def _query_outputs(
    fit: Fit | None, keeps: bool, solver: "Solver", stack: np.ndarray, support: Rows, query: Rows
) -> tuple[Any, list[Any]]:
    fixed = fit(solver, stack, support) if fit else solver.fixed(solver.support_rows(support))
    whole = None
    for tasks, X, places, counted in solver.on_device(query).each_once(solver.network):
        part = fixed.outputs(tasks, X).cpu().movedim(1, 0)[:, counted]
        whole = part.new_empty(len(part), len(query.y)) if whole is None else whole
        whole[:, places[counted]] = part
    return whole, fixed.unstack() if keeps else []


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
        """The predictors behind `predict_randomized`, and their KLs in float64.

        Each KL is from a prior that has seen only the task's first `n_prior_rows`.
        """

    def level_stds(self, rows: TaskRows, X: Tensor) -> Tensor:
        """See `Learner.level_stds`. `X` is (tasks, rows, ...)."""
        raise NotImplementedError

    def both(self, rows: TaskRows) -> tuple[FixedStack, GibbsStack, np.ndarray]:
        """`fixed` and `gibbs`, for a learner that can share work between them."""
        return self.fixed(rows), *self.gibbs(rows)

    def on_device(self, rows: Rows) -> TaskRows:
        return TaskRows.of(rows, self.learner.network.scaling, self.learner.family, self.network)

    def support_rows(self, rows: Rows) -> TaskRows:
        """Rows to adapt on, in the learner's order."""
        return self.on_device(rows.take(self.learner.settings.row_order(rows), rows.sizes))

    def gibbs_risks(
        self, gibbs: GibbsStack, rows: TaskRows, loss: EncodedLoss, seed: int, share_draws: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """`GibbsStack.risks` on the support rows that did not move the prior."""

        family, y, offset = self.learner.family, rows.host.y, rows.host.offset

        def costs(places: np.ndarray, outputs: Tensor) -> np.ndarray:
            outputs = family.offset(outputs, None if offset is None else offset[places])
            return loss.costs(y[places], to_numpy(family.decide(outputs)))[..., 0]

        measured = rows.after(self.learner.settings.n_prior_rows(rows.sizes))
        return gibbs.risks(measured, costs, generator(seed, self.network.device), share_draws)


class Diverged(ValueError):
    pass


def diverged() -> Diverged:
    return Diverged(
        "Training diverged. Lower learning_rate, keep standardize=True, and check that the "
        "module gives finite outputs."
    )
