"""The base learner: one fixed procedure from a prior and a task's rows to its predictors.

`adapt`, the scorers and every certificate run this code, which is what makes a certificate
true of the model that a user gets. A task's result depends on the prior, the seed and its own
rows, and (up to rounding) not on the tasks that are stacked with it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from skmeta._data.validation import Pooled
from skmeta._families.costs import EncodedLoss
from skmeta._families.likelihoods import Likelihood, Shrinkage
from skmeta._families.targets import Targets
from skmeta._learners.gaussians import StoredPrior
from skmeta._learners.predictors import (
    FixedPredictor,
    FixedStack,
    GibbsPredictor,
    GibbsStack,
    RowLosses,
)
from skmeta._learners.rows import TaskRows
from skmeta._learners.settings import AdaptSettings
from skmeta._network.network import Network
from skmeta._network.stored import StoredNetwork
from skmeta._runtime.device import full_precision, to_numpy
from skmeta._runtime.kept import kept_per_device
from skmeta._runtime.seeds import generator
from skmeta._runtime.workers import Runtime
from skmeta.nn import ExportedNetwork

Job = Callable[["Solver", list], Any]  # gives one result for each item

_ONLY_TASK = np.zeros(1, dtype=int)


@dataclass(frozen=True, eq=False)
class BaseLearner(ABC):
    """All that adaptation needs, with no tensor, no training row and no task posterior."""

    network: StoredNetwork
    targets: Targets
    likelihood: Likelihood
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
    def unadapted(self) -> FixedPredictor:
        """The prior's own predictor, with its `shrinkage`."""

    @property
    @abstractmethod
    def unadapted_gibbs(self) -> GibbsPredictor:
        """The prior itself."""

    @abstractmethod
    def model_bytes(self, sizes: np.ndarray) -> int:
        """What the stored predictors of tasks of these sizes take."""

    @property
    def flat_prior(self) -> StoredPrior:
        """The prior over all the network's trainable weights, as users see it."""
        return self.prior

    @kept_per_device
    def network_on(self, device: torch.device) -> Network:
        return self.network.on(device, self.prior.mean)

    def map(
        self,
        job: Job,
        items: Sequence[Any],
        sizes: np.ndarray,
        runtime: Runtime,
        without_rows: Job | None = None,
    ) -> list[Any]:
        """One result per item, where item i is adapted on ``sizes[i]`` rows.

        `job` gets one stack at a time. Stacks do not depend on the number of workers. Items
        with no rows go to `without_rows` instead.
        """
        some, none = np.flatnonzero(sizes), np.flatnonzero(sizes == 0)
        stacks = [some][: len(some)]
        if len(some) > 1:
            stacks = [some[s] for s in self.stacks(sizes[some], self.network_on(runtime.device))]
        jobs = [job] * len(stacks) + [without_rows] * bool(len(none))
        calls = [partial(_with_solver, each, self, runtime) for each in jobs]
        return runtime.map(calls, items, [*stacks, none][: len(jobs)])

    def export(self, predictor: FixedPredictor) -> ExportedNetwork:
        """A module on the CPU that gives the predictor's outputs from raw rows."""
        network, scaling = self.network, self.network.scaling
        module, example = (
            network.module(self.flat_prior.mean),
            torch.zeros(2, *network.row_shape, dtype=torch.float32),
        )
        module, temperature, shrinkage = predictor.export(module, example, self.prior)
        temperature, offsets = self.likelihood.exported(temperature, shrinkage)
        return ExportedNetwork(
            module, scaling.center, scaling.scale, scaling.limit, temperature, offsets
        ).eval()

    def row_losses(self, loss: EncodedLoss) -> RowLosses:
        return lambda y, outputs: loss.costs(y, to_numpy(self.likelihood.decide(outputs)))

    def outputs(self, predictor: FixedPredictor, X: np.ndarray, device: torch.device) -> Tensor:
        """The predictive outputs (1, outputs, rows) for one task's rows, on the host."""
        network = self.network_on(device)
        stack = predictor.on(network, self.prior, self.likelihood)
        blocks = self.network.encoded(X, network, network.rows_at_once())
        return _gathered((stack.outputs(_ONLY_TASK, block) for block in blocks), len(X))

    def adapted_outputs(self, support: Pooled, query: Pooled, runtime: Runtime) -> Tensor:
        """The `outputs` for all query rows, each after adapting on its task's support rows."""
        parts, places = [], []
        if len(rows := query.rows_of(np.flatnonzero(support.sizes == 0))):
            parts.append(self.outputs(self.unadapted, query.X[rows], runtime.device)[0])
            places.append(rows)
        with full_precision(runtime.device):
            solver, some = self.solver(runtime), np.flatnonzero(support.sizes)
            for stack in (some[s] for s in self.stacks(support.sizes[some], solver.network)):
                fixed = solver.fixed(solver.support_rows(support.select(stack)))
                rows = query.rows_of(stack)
                for tasks, X, at, counted in solver.query_rows(query.select(stack)).each_once(
                    solver.network
                ):
                    parts.append(fixed.outputs(tasks, X).cpu().movedim(1, 0)[:, counted])
                    places.append(rows[at[counted]])
        return torch.cat(parts, 1)[None, :, np.argsort(np.concatenate(places))]

    def predict(self, predictor: FixedPredictor, X: np.ndarray, device: torch.device) -> np.ndarray:
        """Encoded predictions for one task's rows."""
        return self.likelihood.decide(self.outputs(predictor, X, device))[0].numpy()

    def predict_randomized(
        self, predictor: GibbsPredictor, X: np.ndarray, device: torch.device, seed: int
    ) -> np.ndarray:
        """Encoded predictions for one task's rows, each from its own draw of the weights."""
        network, draws = self.network_on(device), generator(seed, device)
        stack = predictor.on(network, self.prior, self.likelihood)
        blocks = self.network.encoded(X, network, stack.draws_at_once)
        outputs = (stack.draw_outputs(_ONLY_TASK, block, draws) for block in blocks)
        return _gathered(map(self.likelihood.decide, outputs), len(X))[0].numpy()


def _gathered(blocks: Iterator[Tensor], n_rows: int) -> Tensor:
    """Joined along the last axis. Small results between large temporaries would pin the heap."""
    whole, start = torch.empty(0), 0
    for block in blocks:
        if not start:
            whole = torch.empty(*block.shape[:-1], n_rows, dtype=block.dtype)
        whole[..., start : start + block.shape[-1]] = block.cpu()
        start += block.shape[-1]
    return whole


def _with_solver(job: Any, learner: BaseLearner, runtime: Runtime, items: list) -> Any:
    return job(learner.solver(runtime), items)


@dataclass(frozen=True)
class Solver(ABC):
    """A base learner on a device. Its methods take the rows of one of the learner's stacks."""

    learner: BaseLearner
    network: Network

    @abstractmethod
    def fixed(self, rows: TaskRows) -> FixedStack:
        """The predictors behind `predict`, from all the rows."""

    @abstractmethod
    def gibbs(self, rows: TaskRows) -> tuple[GibbsStack, np.ndarray]:
        """The predictors behind `predict_randomized`, and their KLs in float64.

        Each KL is from a prior that has not seen ``bound_rows(rows)``.
        """

    def both(self, rows: TaskRows) -> tuple[FixedStack, GibbsStack, np.ndarray]:
        """`fixed` and `gibbs`, for a learner that can share work between them."""
        return self.fixed(rows), *self.gibbs(rows)

    def support_rows(self, tasks: Pooled) -> TaskRows:
        """Rows to adapt on, in the learner's order."""
        order = self.learner.settings.row_order(tasks)
        return self.query_rows(Pooled(tasks.X[order], tasks.y[order], tasks.sizes))

    def query_rows(self, tasks: Pooled) -> TaskRows:
        return TaskRows.stack(
            tasks, self.learner.network.scaling, self.learner.targets, self.network
        )

    def bound_rows(self, rows: TaskRows) -> TaskRows:
        """The support rows that did not move the prior."""
        return rows.after(self.learner.settings.n_prior_rows(rows.sizes))


def diverged() -> ValueError:
    return ValueError(
        "Training diverged. Lower learning_rate, keep standardize=True, and check that the "
        "module gives finite outputs."
    )
