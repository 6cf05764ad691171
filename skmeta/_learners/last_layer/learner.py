"""The learner with shared features and a Gaussian last layer.

A trainer of this folder returns a `LastLayerLearner`, and a prior saves it. It holds what was
learned, and fills in the methods that `Learner` asks for. The work on a task's rows is in `solver`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor, nn

from skmeta._data.rows import Rows
from skmeta._families.links import Link, OneHot
from skmeta._learners.base import ONLY_TASK, Learner
from skmeta._learners.gaussians import StoredPrior, WeightPrior
from skmeta._learners.last_layer import export, states
from skmeta._learners.last_layer.cold_start import ColdStart
from skmeta._learners.last_layer.drift import Drift
from skmeta._learners.last_layer.features import SharedLayers, name_of_layer, replace_layer
from skmeta._learners.last_layer.filtering import BLOCK_ROWS
from skmeta._learners.last_layer.head import WIDTHS, Head
from skmeta._learners.last_layer.mixed_view import LastLayerView
from skmeta._learners.last_layer.noise_factors import NoiseFactors
from skmeta._learners.last_layer.predictors import LinearPosterior, LinearStack
from skmeta._learners.last_layer.shared import Shared
from skmeta._learners.last_layer.solver import LastLayerSolver
from skmeta._learners.states import Checkpoints, Continued, Record, TaskStates, joined, take
from skmeta._learners.tangent import loss_per_nat
from skmeta._network.encoding import encode
from skmeta._network.network import Network, as_channels_last, split_frozen
from skmeta._runtime.arrays import FEW_ROWS, Array, like
from skmeta._runtime.caches import cached_per_device
from skmeta._runtime.device import CPU, to_device, to_float64, working_set, zeros
from skmeta._runtime.workers import Runtime
from skmeta.nn import Columns

_MAX_TASKS_PER_STACK = 1024
# A stack's largest task has at most this many times the smallest one's rows, which limits padding.
_MAX_SIZE_RATIO = 2
# Within these limits a task's state takes at most 45 KB, and usually a fiftieth of that. They
# allow for the widest narrowed head, with a drift.
_MAX_COORDINATES = max(WIDTHS) + 4
_MAX_LATENTS = 64


@dataclass(frozen=True, eq=False, kw_only=True)
class LastLayerLearner(Learner):
    """Its `prior` is over the last layer alone, with the shapes that `Head` gives.

    Adapting minimises a task's summed loss plus `kl_coefficient` times its KL from that prior.
    """

    weights: np.ndarray  # all trainable weights of the network, as one vector
    last_layer: str  # the name of that layer in the module
    usual_size: int  # the rows of a typical training task
    ridge_link: OneHot | None = None  # for a class-symmetric head, in place of the family's link
    channels_last: bool = False  # whether convolutions can take that faster layout
    kl_scale: float = 1.0  # a factor on `kl_coefficient`, through which training sets a ridge

    # For the randomised predictor, a task's first rows make a second prior (see `solver`).
    # This is its standard deviation, as a fraction of the first prior's.
    narrowing: float = 0.1
    # The KL from the second prior has a high coefficient. Moving away from that prior lowers the
    # risk little, and every nat of this KL goes into the certificate.
    second_kl_coefficient: float = 4.0

    drift: Drift | None = None  # how a task changes over time, if rows have times
    noise: NoiseFactors | None = None  # how the noise of numbers differs by row and by task
    cold_start: ColdStart | None = None  # how a task with no rows is answered
    # In place of a `drift`, old rows may count less. With this pair (scale, power), a row that n
    # rows have followed has the weight (1 + n / scale) ** -power.
    memory: tuple[float, float] | None = None

    layers = "last"

    @property
    def link(self) -> Link:
        return self.ridge_link or self.family.link

    @property
    def n_coordinates(self) -> int:
        """The length of a task's state: the head's coordinates, and then the drift's."""
        n_of_drift = 0 if self.drift is None else self.drift.n_states
        return self.head_on(CPU).n_coordinates + n_of_drift

    @property
    def drifts(self) -> bool:
        return self.drift is not None

    @property
    def time_step(self) -> float:
        return 0.0 if self.drift is None else self.drift.step

    @property
    def step_variance(self) -> float:
        drift = self._drift_on(CPU)
        if drift is None:
            return 0.0
        covariance = drift.covariances(drift.stds.new_tensor(drift.step))
        return 2 * (drift.variance - covariance).item()

    @cached_property
    def kl_coefficient(self) -> float:
        """What one nat of KL costs in summed loss. Bayes' rule has 1.

        It starts from the bound's own coefficient for a task of `usual_size`.
        """
        settings = self.settings
        bound_coefficient = loss_per_nat(settings.bound, self.usual_size, settings.delta)
        return self.kl_scale * settings.kl_weight * bound_coefficient

    def with_kl_coefficient(self, kl_coefficient: float) -> "LastLayerLearner":
        """A copy with this `kl_coefficient`, which a later change of `kl_weight` still scales."""
        return replace(self, kl_scale=self.kl_scale * kl_coefficient / self.kl_coefficient)

    @property
    def max_newton_steps(self) -> int:
        limit = self.link.max_steps
        return min(self.settings.max_iter or limit, limit)  # None is "auto"

    # On a device.

    @cached_per_device
    def head_on(self, device: torch.device) -> Head:
        """The prior over the last layer, in float64."""
        prior = self.prior.on(device)
        return Head(
            WeightPrior(to_float64(prior.mean), to_float64(prior.std), to_float64(prior.factors)),
            has_diagonal=bool(self.prior.std.any()),
        )

    @cached_per_device
    def _drift_on(self, device: torch.device) -> Drift | None:
        return self.drift and self.drift.on(self.head_on(device).prior.std.device)

    @cached_per_device
    def _noise_on(self, device: torch.device) -> NoiseFactors | None:
        return self.noise and self.noise.on(self.head_on(device).prior.std.device)

    @cached_per_device
    def network_on(self, device: torch.device) -> Network:
        """A network in which all layers before the last are frozen, so encoding gives features."""
        module = self.network.module(self.weights)
        example = zeros(2, *self.network.row_shape, device=CPU)
        last_layer = module.get_submodule(self.last_layer)
        backbone, trained = split_frozen(module, example)
        body = replace_layer(trained, name_of_layer(trained, last_layer), nn.Identity())
        if any(isinstance(layer, Columns) for layer in backbone):  # it is to be in float64 too
            backbone, body = nn.Sequential(), nn.Sequential(backbone, body)
        shared = SharedLayers(body, device)
        if self.channels_last:
            for weight in shared.parameters():
                weight.data = as_channels_last(weight.data)
        # This layer only tells `Network` where the frozen layers end, and how wide a row is.
        placeholder = nn.Linear(len(self.prior.std), 1, bias=False, device="meta")
        placeholder.weight = nn.Parameter(
            zeros(1, len(self.prior.std), device=CPU).to(shared.dtype)
        )
        layers = nn.Sequential(backbone, shared, placeholder)
        return Network(layers, example.to(device), n_learner_layers=1)

    def solver(self, runtime: Runtime) -> LastLayerSolver:
        return LastLayerSolver(
            learner=self,
            network=self.network_on(runtime.device),
            head=self.head_on(runtime.device),
            link=self.link,
            max_newton_steps=self.max_newton_steps,
            kl_coefficient=self.kl_coefficient,
            second_kl_coefficient=self.second_kl_coefficient,
            narrowing=self.narrowing,
            drift=self._drift_on(runtime.device),
            noise=self._noise_on(runtime.device),
        )

    # Adapting.

    def weighed(self, rows: Rows) -> Rows:
        """Rows whose weights are ready to adapt on, and have faded with age."""
        # Newton's method sums over rows, so a weight is as good as copies of its row. Only a
        # class-symmetric head, which counts the rows of each class, needs the base class's copies.
        rows = super().weighed(rows) if self.ridge_link else self.settings.in_unit_weights(rows)
        if self.memory is None or rows.time is None:
            return rows
        scale, power = self.memory
        fading = (1 + rows.n_later() / scale) ** -power
        return replace(rows, weight=rows.with_weights().weight * fading)

    def n_steps(self, sizes: np.ndarray) -> np.ndarray:
        return np.full_like(sizes, self.max_newton_steps)

    def stacks(self, sizes: np.ndarray, network: Network) -> Iterator[np.ndarray]:
        """Tasks of similar size, largest first. A stack's tasks all have a second prior or none."""
        numbers_per_row = self.n_coordinates + self.family.n_outputs
        has_second_prior = self.settings.n_prior_rows(sizes) > 0
        # The filter solves a block at a time, for the tasks that have one, into a full covariance.
        n_at_once = np.minimum(sizes, BLOCK_ROWS) if self.drifts else sizes
        remaining = np.argsort(-sizes, kind="stable")
        while len(remaining):
            largest = remaining[0]
            numbers_per_task = sizes[largest] * numbers_per_row
            if self.drifts:
                of_block = (n_at_once[largest] + numbers_per_row) ** 2
                numbers_per_task = max(numbers_per_task, of_block)
            if self.keeps_states:  # making a state takes a few copies of a full covariance
                numbers_per_task = max(numbers_per_task, 4 * self.n_coordinates**2)
            n_affordable = working_set(network.device) // numbers_per_task
            candidates = remaining[: np.clip(n_affordable, 1, _MAX_TASKS_PER_STACK)]
            has_like_size = _MAX_SIZE_RATIO * n_at_once[candidates] >= n_at_once[largest]
            has_like_prior = has_second_prior[candidates] == has_second_prior[largest]
            # Both hold for a prefix of the candidates, as those are sorted by size.
            stack = candidates[has_like_size & has_like_prior]
            yield stack
            remaining = remaining[len(stack) :]

    def model_bytes(self, sizes: np.ndarray) -> int:
        # A model has the rows of a covariance factor, and the means of two predictors.
        n_factor_rows = np.minimum(sizes, self.n_coordinates)
        if self.drift is not None:
            n_factor_rows = np.full_like(sizes, self.n_coordinates)
        n_vectors = n_factor_rows + 2 * self.family.n_outputs
        return int(torch.float64.itemsize * self.n_coordinates * n_vectors.sum())

    # Predicting.

    @cached_property
    def unadapted(self) -> tuple[LinearPosterior, LinearPosterior]:
        # A class-symmetric head has a mean with no rows, and one latent for each output.
        n_latents = len(self.prior.mean) or self.family.n_outputs
        standard_normal = LinearPosterior(
            shift=np.zeros((n_latents, self.n_coordinates)),
            covariance_factor=np.zeros((0, self.n_coordinates)),
            prior_variance=1.0,
            time=self.drift.shared.end if self.drift and self.drift.shared else 0.0,
        )
        fixed = replace(standard_normal, shrinkage=self.shrinkage, cold_start=self.cold_start)
        return fixed, standard_normal

    def stack(self, predictor: LinearPosterior, network: Network) -> LinearStack:
        return self._stack_of_one(predictor, self._in_torch(network.device))

    def _stack_of_one(self, predictor: LinearPosterior, shared: Shared) -> LinearStack:
        def with_task_axis(values: np.ndarray) -> Array:
            return like(shared.head.prior.std, values[None])

        cold_start = predictor.cold_start
        if cold_start is not None:
            changes = like(shared.head.prior.std, cold_start.changes.astype(float))
            cold_start = ColdStart(changes, cold_start.variance_factor)
        return shared.stack(
            shift=with_task_axis(np.asarray(predictor.shift, dtype=float)),
            covariance_factor=with_task_axis(np.asarray(predictor.covariance_factor, dtype=float)),
            n_factor_rows=np.array([len(predictor.covariance_factor)]),
            prior_variance=predictor.prior_variance,
            present=None if predictor.present is None else with_task_axis(predictor.present),
            shrinkage=predictor.shrinkage,
            cold_start=cold_start,
            times=np.array([predictor.time]),
            noise_factors=with_task_axis(np.array(predictor.noise_factor)),
        )

    def outputs(
        self,
        predictor: LinearPosterior,
        X: np.ndarray,
        device: torch.device,
        times: np.ndarray | None = None,
    ) -> Tensor:
        if len(X) > FEW_ROWS:
            return super().outputs(predictor, X, device, times)
        shared = self._for_few_rows(device)
        stack = self._stack_of_one(predictor, shared)
        times = None if times is None else times[None]
        return stack.outputs(ONLY_TASK, shared.features(X)[None], times).cpu()

    @cached_per_device
    def _in_torch(self, device: torch.device) -> Shared:
        network = self.network_on(device)
        return Shared(
            features=partial(encode, scaling=self.network.scaling, network=network),
            network=network,
            head=self.head_on(device),
            link=self.link,
            drift=self._drift_on(device),
            noise=self._noise_on(device),
        )

    @cached_per_device
    def _for_few_rows(self, device: torch.device) -> Shared:
        in_torch = self._in_torch(device)
        return (device == CPU and in_torch.in_numpy(self.network.scaling)) or in_torch

    def mixed_view(self) -> LastLayerView | None:
        return None if self.ridge_link else LastLayerView(self, self.solver(Runtime(CPU)))

    def likeness(self, predictor: LinearPosterior, X: np.ndarray, device: torch.device) -> Tensor:
        """Minus each row's distance from the nearest centre of a class, in head coordinates."""
        head = self.head_on(device)
        network = self.network_on(device)
        if predictor.centroids is None:
            # Each class's weights point towards its rows, which have a norm of 1.
            weights = to_device(predictor.shift, head.prior.std.device).double()
            centres = nn.functional.normalize(weights)
        else:
            centres = to_device(predictor.centroids, head.prior.std.device).double()

        distances = []
        for block in self.network.encoded(X, network, network.rows_at_once()):
            coordinates = head.coordinates(to_float64(block[0]))  # (rows, coordinates)
            distances.append(torch.cdist(coordinates, centres).amin(dim=1).cpu())
        return -torch.cat(distances)

    # Tasks as small vectors.

    @cached_property
    def keeps_states(self) -> bool:
        n_latents = len(self.prior.mean)
        is_small = self.n_coordinates <= _MAX_COORDINATES and 0 < n_latents <= _MAX_LATENTS
        # Where rows fade, each new one changes the weights of all the others.
        return is_small and self.memory is None

    @property
    def rows_without_checkpoint(self) -> int:
        return BLOCK_ROWS if self.drifts else states.ROWS_WITHOUT_CHECKPOINT

    def states(self, support: Rows, runtime: Runtime) -> TaskStates:
        return _in_task_order(self.adapt(states.states_job, runtime, self.weighed(support)))

    def continued(self, support: Rows, runtime: Runtime, start: Checkpoints | None) -> Continued:
        job = partial(states.continued_job, start=start)
        return _in_task_order(self.adapt(job, runtime, self.weighed(support)))

    def state_outputs(
        self, of_rows: TaskStates, X: np.ndarray, device: torch.device, times: np.ndarray | None
    ) -> Tensor:
        shared = self._for_few_rows(device) if len(X) <= FEW_ROWS else self._in_torch(device)
        # Each row passes as a task of its own.
        stack = shared.stack(
            shift=shared.array(of_rows.means),
            covariance_factor=shared.array(states.covariance_factors(of_rows)),
            n_factor_rows=np.full(len(X), of_rows.means.shape[2]),
            prior_variance=0.0,
            times=of_rows.times,
            noise_factors=shared.array(of_rows.noise_factors),
        )
        times = None if times is None else times[:, None]
        outputs = stack.outputs(np.arange(len(X)), shared.features(X)[:, None], times)
        return outputs.permute(2, 1, 0).cpu()

    # In the network's own weights.

    def as_module(
        self, predictor: LinearPosterior, order: np.ndarray | slice
    ) -> tuple[nn.Module, float]:
        layer = export.averaged_layer(
            predictor, self.head_on(CPU), self.link, order, drift=self._drift_on(CPU)
        )
        module = replace_layer(self.network.module(self.weights), self.last_layer, layer)
        temperature = 1.0  # the layer itself averages over the posterior
        return module, temperature

    @cached_property
    def flat_prior(self) -> StoredPrior:
        module = self.network.module(self.weights)
        prior = self.prior
        if self.drift is not None:  # at any one time, the drift is one more level
            bias_std = np.hypot(prior.std[-1:], np.linalg.norm(self.drift.stds))
            prior = replace(prior, std=np.append(prior.std[:-1], bias_std))
        return export.prior_over_all_weights(prior, self.weights, module, self.last_layer)


def _in_task_order(by_stack: list[tuple[np.ndarray, Record]]) -> Record:
    """One record for all tasks, from the results of `Learner.adapt`."""
    stacks, records = zip(*by_stack, strict=True)
    return take(joined(records), np.argsort(np.concatenate(stacks)))
