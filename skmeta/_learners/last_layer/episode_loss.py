"""The loss of a batch of episodes, as a function of all that the last layer's prior has.

Each episode adapts on its support rows, as `solver` would, and is scored on its query rows. Every
row is also scored with no support at all, as for a new task. `EpisodicTrainer` differentiates this.

The posterior is a Gaussian process regression on the support rows' `Sites`. For a Gaussian target
those are the targets. Otherwise a few steps find them first, and no gradient passes through those.
Every shape is fixed, and nothing is read back to the host, so that a CUDA graph can replay it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from skmeta._families.base import Family
from skmeta._families.links import Sites
from skmeta._learners.last_layer.cold_start import ColdStart
from skmeta._learners.last_layer.drift import Drift
from skmeta._learners.last_layer.head import Head
from skmeta._learners.last_layer.newton import KernelProblem, Precision
from skmeta._learners.last_layer.noise_factors import NoiseFactors
from skmeta._runtime.device import to_float64

# The weight of the loss with no support. The query rows have the rest.
_COLD_SHARE = 0.3
_LEAST_PRECISION = 1e-30  # of a site, as in `Precision`. Padding has this
_ROUNDING = 1e-6  # of a covariance in float32, as a fraction of the variance


class TaskModel(NamedTuple):
    """How a task's targets come about, given its rows' features. All of it has gradients."""

    head: Head
    family: Family
    drift: Drift | None
    noise: NoiseFactors | None
    cold_start: ColdStart
    kl_coefficient: float  # it tempers each task's update, as in adapting


class EpisodeBatch(NamedTuple):
    """The first two axes of each tensor are the episodes, and their rows. Support comes first."""

    window: int  # the most support rows of any episode
    features: Tensor  # (episodes, rows, inputs)
    gaps: Tensor  # the rows' times
    is_query: Tensor
    # The targets and the weights to adapt on, which are per unit of exposure. Only support weighs.
    y: Tensor
    weights: Tensor
    # The same to be scored on, with what the exposure adds to the latents. Padding weighs 0.
    scored_y: Tensor
    scored_weights: Tensor
    log_exposures: Tensor


class EpisodeLosses(NamedTuple):
    """Each is (episodes,)."""

    log_losses: Tensor  # in nats a row. Their mean is what training minimises
    risks: Tensor  # the family's mean loss on the query rows
    kls: Tensor  # from the prior to the posterior


class _Posterior(NamedTuple):
    precision: Precision
    inverse: Tensor  # (episodes, window, window): of the sites' covariance
    duals: Tensor  # (episodes, latents, window): the mean moves by these times the covariances


class _Latents(NamedTuple):
    """What is known of some rows' latents, and of their noise."""

    means: Tensor  # (episodes, latents, rows)
    variances: Tensor  # (episodes, rows)
    noise_factors: Tensor  # (episodes, rows)


def episode_losses(model: TaskModel, batch: EpisodeBatch) -> EpisodeLosses:
    """Adapt to each episode, and score it."""
    family = model.family
    prior, covariances = _under_prior(model, batch)
    cold = prior._replace(
        means=prior.means + to_float64(batch.features @ model.cold_start.changes.T).mT,
        variances=prior.variances * to_float64(model.cold_start.variance_factor),
    )
    # On a device with no float64, the latents have moved to the host.
    batch = EpisodeBatch(batch.window, *(part.to(covariances.device) for part in batch[1:]))
    adapted, kls = _under_posterior(model, batch, prior, covariances)

    # One call scores all rows twice: with no support, and with theirs.
    means, variances, noise_factors = (torch.cat(pair) for pair in zip(cold, adapted, strict=True))
    means = means + batch.log_exposures.repeat(2, 1)[:, None]
    outputs = family.link.predictive(means, variances, noise_factors)
    log_losses = family.noise.training_losses(outputs, batch.scored_y.repeat(2, 1))
    cold_losses, adapted_losses = log_losses.chunk(2)
    query_shares = _shares(batch.scored_weights * batch.is_query)
    by_row = _COLD_SHARE * _shares(batch.scored_weights) * cold_losses
    by_row = by_row + (1 - _COLD_SHARE) * query_shares * adapted_losses

    with torch.no_grad():
        _, adapted_outputs = outputs[:, : family.n_outputs].chunk(2)
        risks = (family.losses(adapted_outputs, batch.scored_y) * query_shares).sum(dim=1)
    return EpisodeLosses(by_row.sum(dim=1), risks, kls)


def _under_prior(model: TaskModel, batch: EpisodeBatch) -> tuple[_Latents, Tensor]:
    """All rows' latents, and their covariances with the support's: (episodes, window, rows).

    Noise can be a thousandth of how much tasks differ, so from here on all is in float64.
    """
    coordinates = model.head.coordinates(batch.features)
    # This is coordinates @ coordinates.mT. Written so, its gradient takes one product, and not two.
    half = coordinates @ coordinates.detach().mT
    gram = half + (half - half.detach()).mT
    covariances = gram[:, : batch.window]
    variances = gram.diagonal(dim1=1, dim2=2)
    if model.drift is not None:
        gaps = batch.gaps[:, : batch.window, None] - batch.gaps[:, None]
        covariances = covariances + model.drift.covariances(gaps)
        variances = variances + model.drift.variance
    noise_factors = torch.ones_like(variances)
    if model.noise is not None:
        noise_factors = model.noise.of_rows(batch.features)
    latents = _Latents(
        *map(to_float64, (model.head.offsets(batch.features), variances, noise_factors))
    )
    return latents, to_float64(covariances)


def _under_posterior(
    model: TaskModel, batch: EpisodeBatch, prior: _Latents, covariances: Tensor
) -> tuple[_Latents, Tensor]:
    """The query rows' latents after adapting, and each episode's KL."""
    link = model.family.link
    support = slice(batch.window)
    dispersions = model.family.noise.dispersion * prior.noise_factors[:, support]
    # Each row is given a little noise of its own, which covers the rounding of the covariances.
    rounding = _ROUNDING * prior.variances.detach()
    problem = KernelProblem(
        link,
        features=covariances,
        offsets=prior.means[..., support],
        y=batch.y[:, support],
        weights=batch.weights[:, support] / (model.kl_coefficient * dispersions),
        covariances=covariances[..., support] + torch.diag_embed(rounding[:, support]),
    )
    sites = _find_sites(problem)
    with torch.no_grad():
        precision, inverse, duals = _regression(problem, sites)
        gains = inverse @ problem.features  # (episodes, window, rows)

    # With K for the sites' covariance, k for their covariances with a row, and r for their
    # residuals, that row's mean moves by r inv(K) k, and its variance falls by k inv(K) k. The
    # forms below have those values and their gradients, though no gradient passes through inv(K).
    noise_variances = (problem.weights * sites.hessians).clamp(min=_LEAST_PRECISION).reciprocal()
    of_sites = problem.gram + torch.diag_embed(noise_variances)
    mismatch = problem.features.baddbmm(of_sites, gains, alpha=-1)  # k - K inv(K) k, which is 0
    residuals = sites.targets - problem.offsets
    means = prior.means + residuals @ gains + duals @ mismatch
    explained = (gains * (problem.features + mismatch)).sum(dim=1)
    variances = (prior.variances - explained).clamp(min=0) + rounding

    with torch.no_grad():
        moves = duals @ problem.gram
        squared_norms = (moves * duals).sum(dim=(1, 2))
        kls = (squared_norms + duals.shape[1] * precision.covariance_terms()).clamp(min=0) / 2
    noise_factors = prior.noise_factors
    if model.noise is not None:
        with torch.no_grad():
            losses = link.losses(problem.offsets + moves, problem.y)
            misfits = 2 * (losses * problem.weights).sum(dim=1) + squared_norms
        n_rows = batch.weights[:, support].sum(dim=1)
        task_factors = model.noise.of_tasks(model.kl_coefficient * misfits, n_rows)
        noise_factors = noise_factors * task_factors[:, None]
    return _Latents(means, variances, noise_factors), kls


def _shares(weights: Tensor) -> Tensor:
    """Each row's weight, divided by the number of its episode's rows that have any."""
    return weights / (weights > 0).sum(dim=1, keepdim=True).clamp(min=1)


def _regression(problem: KernelProblem, sites: Sites) -> _Posterior:
    precision = Precision(problem, sites.hessians)
    # For the sites' covariance K, the duals are (targets - offsets) inv(K). And inv(K) = W.T W.
    whitening = precision.inverse_factor * precision.row_scales
    inverse = whitening.mT @ whitening
    return _Posterior(precision, inverse, (sites.targets - problem.offsets) @ inverse)


def _find_sites(problem: KernelProblem) -> Sites:
    """The sites near the posterior's mode. The link shortens steps, in place of a line search."""
    link = problem.link
    with torch.no_grad():
        latents = link.first_guess(problem.offsets, problem.y)
        # The caller's own regression is the last step.
        for _ in range(link.training_steps - 1):
            sites = link.sites(latents, problem.y)
            duals = Precision(problem, sites.hessians).duals(sites.targets - problem.offsets)
            moves = problem.offsets.baddbmm(duals, problem.gram) - latents
            latents = latents + link.step_size * moves.clamp(-link.max_move, link.max_move)
    return link.sites(latents.detach(), problem.y)
