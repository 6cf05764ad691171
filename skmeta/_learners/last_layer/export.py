"""The last layer's Gaussians in terms of the network's own weights, as users get them.

The learner works in whitened coordinates (see `head`). It calls `averaged_layer` for a model's
`to_module`, and `prior_over_all_weights` for a prior's `mean`, `std` and `factors`.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from skmeta._families.links import Link
from skmeta._families.ordinal import CumulativeLink
from skmeta._learners.gaussians import StoredPrior
from skmeta._learners.last_layer.drift import Drift
from skmeta._learners.last_layer.head import Head
from skmeta._learners.last_layer.predictors import LinearPosterior
from skmeta._runtime.device import CPU, to_device
from skmeta._runtime.memory import require_memory
from skmeta.nn import AveragedLinear, CumulativeLogits


def averaged_layer(
    posterior: LinearPosterior,
    head: Head,
    link: Link,
    order: np.ndarray | slice,
    *,
    drift: Drift | None,
) -> nn.Module:
    """A last layer that gives the posterior's predictive outputs. `head` must be on the CPU.

    If the task has classes of its own, the outputs are put in `order`. If it drifts, they are for
    just after its last row.
    """
    variance_to_come = torch.zeros_like(head.prior.std)  # by input
    if drift is not None:
        head, variance_to_come[-1] = _one_step_later(head, drift, posterior.time)

    def as_weights(values: np.ndarray) -> Tensor:
        return head.weight_changes(torch.tensor(values, device="cpu").double())

    shift = posterior.shift if posterior.present is None else posterior.shift[order]
    mean_weights = as_weights(shift)  # (latents, inputs)
    if not head.is_symmetric:
        mean_weights = head.prior.mean + mean_weights
    averaging = link.averaging
    if posterior.cold_start is not None:
        mean_weights = mean_weights + posterior.cold_start.on(CPU).changes
        averaging *= posterior.cold_start.variance_factor

    # For a row with coordinates c, the link divides the logits by sqrt(1 + averaging * variance).
    # For the covariance's factor R, the variance is prior_variance |c|² - |R c|². A prior_variance
    # of 0 marks that it is +|R c|² instead (see `LinearPosterior`).
    # So the term under the square root is floor + prior_scale |c|² + factor_scale |R c|².
    floor = 1.0
    prior_scale = averaging * posterior.prior_variance
    factor_scale = -averaging if posterior.prior_variance else averaging
    if head.is_symmetric:
        # This head first divides c by its norm, which turns the 1 under the square root into |c|².
        floor = 0.0
        prior_scale += 1

    # In the layer's inputs x, |c|² = |std * x|² + |factors @ x|².
    prior = head.prior
    posterior_factors = as_weights(posterior.covariance_factor)
    scales = [prior_scale] * len(prior.factors) + [factor_scale] * len(posterior_factors)
    averaged = partial(
        AveragedLinear,
        covariance=prior_scale * prior.std.square() + averaging * variance_to_come,
        floor=floor,
        most_lift=link.max_log_shift,
        factors=torch.cat([prior.factors, posterior_factors]),
        scales=prior.std.new_tensor(scales),
    )
    if not isinstance(link, CumulativeLink):
        return averaged(link.outputs(mean_weights))
    # One output for each cut: the cut, less the latent.
    cuts = link.family.cuts_like(mean_weights)
    cumulative_weights = nn.functional.pad(cuts[:, None], (len(prior.std) - 1, 0)) - mean_weights
    return nn.Sequential(averaged(cumulative_weights), CumulativeLogits(link.family.ranks_on(CPU)))


def _one_step_later(head: Head, drift: Drift, time: float) -> tuple[Head, Tensor]:
    """A head with the drift's state among its coordinates, and the variance that this leaves out.

    At any one time the state only moves the bias, as further factors would.
    """
    gap = np.array([drift.step])
    loadings = drift.loadings(to_device(gap, CPU))
    along_bias = nn.functional.pad(loadings.T, (len(head.prior.std) - 1, 0))
    prior = replace(head.prior, factors=torch.cat([head.prior.factors, along_bias]))
    return replace(head, prior=prior), drift.variances_to_come(loadings, gap, np.array([time]))


def prior_over_all_weights(
    head_prior: StoredPrior, weights: np.ndarray, module: nn.Module, last_layer: str
) -> StoredPrior:
    """The prior over all trainable `weights` of `module`, of which only the last layer's vary."""
    # The latents are the last outputs: of two classes, the first one's logit is fixed at 0.
    # A class-symmetric head has one output in the module, which stands for any class.
    n_latents = len(head_prior.mean) or 1
    latent_indices = _weight_indices(module, last_layer)[-n_latents:]
    rank = len(head_prior.factors)
    n_weights = len(weights)
    n_bytes = torch.float32.itemsize * len(latent_indices) * rank * n_weights
    require_memory(n_bytes, "Computing the prior's factors", "Lower prior_rank.")

    # Latents are independent, so each has its own copy of the factors.
    std = np.zeros_like(weights)
    factors = np.zeros((len(latent_indices), rank, n_weights), dtype=np.float32)
    for latent, indices in enumerate(latent_indices):
        # A layer without a bias has no weight for the last input, the constant.
        n_inputs = len(indices)
        std[indices] = head_prior.std[:n_inputs]
        factors[latent][:, indices] = head_prior.factors[:, :n_inputs]
    return StoredPrior(weights, std, factors.reshape(-1, n_weights))


def _weight_indices(module: nn.Module, layer_name: str) -> np.ndarray:
    """Where a linear layer's weights lie among all trainable ones: (outputs, inputs).

    The last column is the bias, if that is trainable, in whichever order the layer lists the two.
    """
    indices = {}
    start = 0
    for parameter in module.parameters():
        if parameter.requires_grad:
            end = start + parameter.numel()
            indices[id(parameter)] = np.arange(start, end).reshape(parameter.shape)
            start = end
    layer = module.get_submodule(layer_name)
    weight_and_bias = id(layer.weight), id(layer.bias)
    return np.column_stack([indices[key] for key in weight_and_bias if key in indices])
