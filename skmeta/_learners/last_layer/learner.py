"""The learner: shared features, and a Gaussian last layer that Newton's method solves."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from skmeta._data.rows import Rows
from skmeta._families.links import Link, OneHot, few_shot_terms
from skmeta._learners.base import Learner, Solver
from skmeta._learners.gaussians import StoredPrior, WeightPrior
from skmeta._learners.last_layer.features import Head, Shared, replace_layer
from skmeta._learners.last_layer.newton import Precision, Problem, find_mode, row_variances
from skmeta._learners.last_layer.predictors import LinearPosterior, LinearStack
from skmeta._learners.rows import TaskRows
from skmeta._learners.tangent import loss_per_nat
from skmeta._network.network import Network, as_channels_last, split_frozen
from skmeta._runtime.caches import cached_per_device
from skmeta._runtime.device import to_device, to_float64, to_numpy, working_set, zeros
from skmeta._runtime.memory import require_memory
from skmeta._runtime.workers import Runtime
from skmeta.nn import AveragedLinear

_MOST_TASKS_AT_ONCE = 1024
_COPIES_PER_LATENT = 24  # at the peak of the line search
_SHRINK_IT = "Use a sample of the task's rows, or fewer columns or classes."
_SHARPENINGS, _SHARPENING_STD = np.linspace(-2, 2, 21), 0.4  # in logarithms
_MOST_PADDING = 2  # a stack's largest task has at most this many times the smallest one's rows


def fading(ages: Any, memory: Any, power: Any) -> Any:
    """The weight of a row that so many later rows of its task have followed."""
    return (1 + ages / memory) ** -power


@dataclass(frozen=True, eq=False, kw_only=True)
class LastLayerLearner(Learner):
    """`prior` is over the layer called `last_layer`, as in `Head`. `weights` are the network's.

    A nat of KL costs as much as `price` rows' worth of loss, where Bayes' rule has 1. That is the
    bound's price for a task of `usual_size`, times the KL's weight and `kl_scale`.
    """

    weights: np.ndarray
    last_layer: str
    usual_size: int
    ridge_link: OneHot | None = None
    channels_last: bool = False  # whether convolutions can take that faster layout
    kl_scale: float = 1.0
    narrowing: float = 0.1  # the second prior's spread, as a part of the first's
    second_kl_coefficient: float = (
        4.0  # under it, where moving gains little and the bound pays in full
    )

    memory: tuple[float, float] | None = None  # of rows with times; see `fading`

    layers = "last"

    @property
    def link(self) -> Link:
        return self.ridge_link or self.family.link

    @cached_per_device
    def head_on(self, device: torch.device) -> Head:
        return Head(WeightPrior(*map(to_float64, vars(self.prior.on(device)).values())))

    @cached_property
    def kl_coefficient(self) -> float:
        settings = self.settings
        unweighted = loss_per_nat(settings.bound, self.usual_size, settings.delta)
        return self.kl_scale * settings.kl_weight * unweighted

    @cached_per_device
    def network_on(self, device: torch.device) -> Network:
        module, example = (
            self.network.module(self.weights),
            zeros(2, *self.network.row_shape, device=torch.device("cpu")),
        )
        last = module.get_submodule(self.last_layer)
        backbone, rest = split_frozen(module, example)
        name = next(name for name, layer in rest.named_modules() if layer is last)
        shared = Shared(replace_layer(rest, name, nn.Identity()), device)
        if self.channels_last:
            for weight in shared.parameters():
                weight.data = as_channels_last(weight.data)
        # The head only tells `Network` where the frozen layers end, and how wide a row is.
        head = nn.utils.skip_init(nn.Linear, len(self.prior.std), 1, dtype=shared.dtype)
        return Network(
            nn.Sequential(backbone, shared, head), example.to(device), n_learner_layers=1
        )

    def weighed(self, rows: Rows) -> Rows:
        # Newton's method sums over rows, so a weight is as good as copies. A blind head counts.
        rows = super().weighed(rows) if self.ridge_link else self.settings.in_unit_weights(rows)
        if self.memory is None or rows.time is None:
            return rows
        weights = rows.with_weights().weight
        return replace(rows, weight=weights * fading(rows.n_later(), *self.memory))

    def solver(self, runtime: Runtime) -> "LastLayerSolver":
        return LastLayerSolver(self, self.network_on(runtime.device), self.head_on(runtime.device))

    def n_steps(self, sizes: np.ndarray) -> np.ndarray:
        most = self.link.max_steps
        return np.full_like(sizes, min(self.settings.max_iter or most, most))

    def stacks(self, sizes: np.ndarray, network: Network) -> Iterator[np.ndarray]:
        order = np.argsort(-sizes, kind="stable")
        width = sum(self.prior.factors.shape) + self.family.n_outputs
        moves = self.settings.n_prior_rows(sizes) > 0
        while len(order):
            largest = sizes[order[0]]
            count = np.clip(
                working_set(network.device) // (largest * width), 1, _MOST_TASKS_AT_ONCE
            )
            stack = order[:count]
            alike = (_MOST_PADDING * sizes[stack] >= largest) & (moves[stack] == moves[stack[0]])
            stack = stack[alike]  # a prefix, by the sort
            yield stack
            order = order[len(stack) :]

    @property
    def unadapted(self) -> tuple[LinearPosterior, LinearPosterior]:
        n_latents = len(self.prior.mean) or self.family.n_outputs
        shift = np.zeros((n_latents, sum(self.prior.factors.shape)))
        gibbs = LinearPosterior(shift, shift[:0], 1.0)
        return replace(gibbs, shrinkage=self.shrinkage), gibbs

    def stack(self, predictor: LinearPosterior, network: Network) -> LinearStack:
        head, present = self.head_on(network.device), predictor.present
        device, sizes = head.prior.std.device, np.array([len(predictor.root)])
        shift, root = (
            to_device(p[None], device).double() for p in (predictor.shift, predictor.root)
        )
        mask = None if present is None else to_device(present[None], device)
        return LinearStack(
            network, head, self.link, shift, root, sizes, predictor.kept, mask, predictor.shrinkage
        )

    def likeness(self, predictor: LinearPosterior, X: np.ndarray, device: torch.device) -> Tensor:
        head, network = self.head_on(device), self.network_on(device)
        # A prior of format 2 has no centroids, but each class's weights point its way.
        given = predictor.shift if predictor.centroids is None else predictor.centroids
        centres = to_device(given, head.prior.std.device).double()
        centres = centres if predictor.centroids is not None else nn.functional.normalize(centres)
        blocks = self.network.encoded(X, network, network.rows_at_once())
        distances = (torch.cdist(head.coordinates(to_float64(b[0])), centres) for b in blocks)
        return -torch.cat([each.amin(1).cpu() for each in distances])

    def as_module(
        self, predictor: LinearPosterior, order: np.ndarray | slice
    ) -> tuple[nn.Module, float]:
        head, averaging = self.head_on(torch.device("cpu")), self.link.averaging
        std, factors = head.prior.std, head.prior.factors

        def in_weights(values: np.ndarray) -> Tensor:
            own, along = torch.tensor(values, device="cpu").double().split(factors.shape[::-1], 1)
            return own * std + along @ factors

        weights = in_weights(
            predictor.shift if predictor.present is None else predictor.shift[order]
        )
        weights, root = (
            weights if head.is_symmetric else head.prior.mean + weights,
            in_weights(predictor.root),
        )
        # A blind head divides by the coordinates' length, which goes under the same root.
        of_prior, of_root = (
            averaging * predictor.kept + head.is_symmetric,
            -averaging if predictor.kept else averaging,
        )
        layer = AveragedLinear(
            self.link.outputs(weights),
            of_prior * std.square(),
            float(not head.is_symmetric),
            self.link.max_log_shift,
            torch.cat([factors, root]),
            std.new_tensor([of_prior] * len(factors) + [of_root] * len(root)),
        )
        return replace_layer(self.network.module(self.weights), self.last_layer, layer), 1.0

    def model_bytes(self, sizes: np.ndarray) -> int:
        width = sum(self.prior.factors.shape)
        return int(8 * width * (np.minimum(sizes, width) + 2 * self.family.n_outputs).sum())

    @cached_property
    def flat_prior(self) -> StoredPrior:
        module = self.network.module(self.weights)
        layer, start, places = module.get_submodule(self.last_layer), 0, {}
        for parameter in (p for p in module.parameters() if p.requires_grad):
            places[id(parameter)] = start + np.arange(parameter.numel()).reshape(len(parameter), -1)
            start += parameter.numel()
        # A layer without a bias has no place for the weight of the constant feature.
        rows = np.hstack([places[id(p)] for p in layer.parameters() if p.requires_grad])
        rows, (rank, _) = rows[-(len(self.prior.mean) or 1) :], self.prior.factors.shape
        require_memory(4 * len(rows) * rank * start, "The prior's factors", "Lower prior_rank.")
        std, factors = np.zeros_like(self.weights), np.zeros((len(rows), rank, start), np.float32)
        for latent, row in enumerate(rows):
            std[row], factors[latent][:, row] = (
                self.prior.std[: len(row)],
                self.prior.factors[:, : len(row)],
            )
        return StoredPrior(self.weights, std, factors.reshape(-1, start))


@dataclass(frozen=True)
class LastLayerSolver(Solver):
    learner: LastLayerLearner
    head: Head

    def fixed(self, rows: TaskRows) -> LinearStack:
        return self._posterior(rows, to_predict=True)[0]

    def gibbs(self, rows: TaskRows) -> tuple[LinearStack, np.ndarray]:
        moved = self.learner.settings.n_prior_rows(rows.sizes)
        if not moved.any():
            return self._posterior(rows, with_kls=True)
        # The second prior is a narrow copy of the first, around the first rows' solution. Only
        # its mean moves on, as so narrow a spread has little to learn from the other rows.
        first, narrowing = self._posterior(rows.first(moved))[0], self.learner.narrowing
        later = self._problem(rows.after(moved), first.shift.shape[1])
        narrow = replace(
            later,
            weights=later.weights
            * (self.learner.kl_coefficient / self.learner.second_kl_coefficient),
            features=narrowing * later.features,
            offsets=later.latents(first.shift),
        )
        shift = self._solve(narrow)[0]
        if first.present is not None:
            shift *= first.present[..., None]
        stack = replace(
            first,
            shift=first.shift + narrowing * shift,
            root=first.root[:, :0],
            n_root_rows=0 * moved,
            kept=narrowing**2,
        )
        return stack, to_numpy(shift.square().sum((1, 2)) / 2)

    def level_stds(self, rows: TaskRows, X: Tensor) -> Tensor:
        stack, mean = self.fixed(rows), self.head.coordinates(to_float64(X)).mean(1, keepdim=True)
        stds = row_variances(mean, stack.root, stack.kept).sqrt()
        return self.learner.link.outputs(stds[:, None]).amax(1)[:, 0]

    def _solve(self, problem: Problem) -> tuple[Tensor, Precision]:
        n_steps = int(self.learner.n_steps(np.zeros(1, dtype=int))[0])
        shift, precision = find_mode(problem, n_steps)
        if not (precision.is_accurate and shift.isfinite().all()):
            raise ValueError(
                "A task's last layer cannot be solved, as its inputs are too large or not finite. "
                "Keep standardize=True, check X for codes that stand for missing values, and check "
                "the module's outputs. A tiny kl_weight can also cause this."
            )
        return shift, precision

    def _problem(self, rows: TaskRows, n_latents: int) -> Problem:
        n_rows, width = int(rows.sizes.max()), sum(self.learner.prior.factors.shape)
        numbers = (
            n_rows * (4 * width + _COPIES_PER_LATENT * n_latents) + 5 * min(n_rows, width) ** 2
        )
        what = f"Adapting on {n_rows:,} rows with {width:,} features and {n_latents:,} outputs"
        require_memory(8 * len(rows) * numbers, what, _SHRINK_IT, rows.y.device)
        [block] = rows.blocks(rows.sizes, rows.sizes.max())
        features = to_float64(block.X)
        device, places = features.device, to_device(block.rows, rows.y.device)
        weights = to_device(
            block.counted / self.learner.kl_coefficient / self.learner.family.noise.dispersion,
            device,
        )
        if rows.weights is not None:
            weights *= rows.weights[places].to(device)
        coordinates, offsets = (
            self.head.coordinates(features),
            self.head.offsets(features, n_latents),
        )
        return Problem(self.learner.link, coordinates, offsets, rows.y[places].to(device), weights)

    def _posterior(
        self, rows: TaskRows, with_kls: bool = False, to_predict: bool = False
    ) -> tuple[LinearStack, np.ndarray]:
        family = self.learner.family
        n_classes = (
            family.targets.n_classes if family.targets.are_shared else int(rows.host.y.max()) + 1
        )
        n_latents = len(self.head.prior.mean) or n_classes
        problem = self._problem(rows, n_latents)
        gains, present = None, None
        if self.head.is_symmetric:
            counts = _members(problem, n_latents).sum(2)
            extra, gains = few_shot_terms(counts)
            problem = replace(
                problem, weights=problem.weights / (1 + extra / self.learner.kl_coefficient)
            )
            present = None if family.targets.are_shared else counts > 0
        shift, precision = self._solve(problem)
        root, kept, centroids = precision.root, float(precision.is_by_rows), None
        if to_predict and gains is not None and getattr(problem.link, "calibrates", False):
            leverages = problem.weights * row_variances(problem.features, root, kept)
            gains = gains * _sharpening(problem, shift, leverages, counts, gains)
            centroids = (
                _members(problem, n_latents) @ problem.features / counts.clamp(min=1)[..., None]
            )
        shift = shift if gains is None else shift * gains[..., None]
        n_root_rows = rows.sizes if precision.is_by_rows else np.full(len(rows), root.shape[1])
        stack = LinearStack(
            self.network,
            self.head,
            problem.link,
            shift,
            root,
            n_root_rows,
            kept,
            present,
            centroids=centroids,
        )
        return stack, to_numpy(precision.kls(shift).clamp(min=0)) if with_kls else np.zeros(0)


def _members(problem: Problem, n_classes: int) -> Tensor:
    """Marks each class's rows: (tasks, classes, rows)."""
    marks = nn.functional.one_hot(problem.y, n_classes).mT * (problem.weights > 0)[:, None]
    return marks.to(problem.weights.dtype)


def _sharpening(
    problem: Problem, shift: Tensor, leverages: Tensor, counts: Tensor, gains: Tensor
) -> Tensor:
    """A factor near 1 for each task's logits, under which its rows predict each other best."""
    labels, leverages = _members(problem, counts.shape[1]), leverages.clamp(max=0.999)[:, None]
    left_out = (problem.latents(shift) - leverages * labels) / (1 - leverages)
    logits = problem.link.outputs(gains[..., None] * left_out).masked_fill(
        counts[..., None] == 0, -1e9
    )
    labels = labels * (counts[..., None] > 1)
    logs = to_device(_SHARPENINGS, shift.device)
    fits = torch.stack([((s.exp() * logits).log_softmax(1) * labels).sum((1, 2)) for s in logs], 1)
    return ((fits - (logs / _SHARPENING_STD).square() / 2).softmax(1) @ logs).exp()[:, None]
