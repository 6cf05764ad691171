"""From tasks and the arguments of `certify` to a certificate of the whole procedure."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from skmeta._certificates.by_bound import bound_certificate, name_of
from skmeta._certificates.forecast import CertifyDefaults
from skmeta._certificates.holdout import holdout_certificate
from skmeta._certificates.options import CertifyOptions, Claim
from skmeta._certificates.prequential import Turns, prequential_certificate
from skmeta._certificates.record import Certificate, voided
from skmeta._certificates.screening import Population, screen_tasks, unknown_labels_note
from skmeta._certificates.seen.rows import Offered
from skmeta._certificates.seen.training_rows import TrainingRows
from skmeta._families.labels import NEEDS_ROWS
from skmeta._learners.base import Learner
from skmeta._runtime.seeds import Stream, derive
from skmeta._runtime.workers import Runtime
from skmeta.bounds._names import check_bound

_ONE_TASK = (
    "one task says nothing about other tasks. Use the adapted model's own certificate, "
    "or give more tasks."
)


def certify_tasks(
    learner: Learner,
    offered: Offered,
    training: TrainingRows | None,
    claim: Claim,
    runtime: Runtime,
    defaults: CertifyDefaults,
    options: CertifyOptions,
    *,
    complain: bool,
    hyper_kl: float | None = None,
    measure_anyway: bool = True,
    observe: Callable[[Turns, np.ndarray], None] | None = None,
) -> Certificate:
    """Screen the tasks, and measure those that count. `hyper_kl` is None for unseen ones."""
    options.check_loss(claim.loss)
    is_in_turn = options.split == "prequential"
    if (options.n_support == 0 or is_in_turn) and not learner.family.targets.are_shared:
        raise ValueError(NEEDS_ROWS)
    population, obstacle = screen_tasks(offered, training, options, complain), offered.obstacle
    notes = population.notes + unknown_labels_note(learner.family, population.rows.y)
    blank = claim.blank(
        options.method,
        "an order statistic of the tasks' limits" if options.quantile else "a betting limit",
        population.n_support,
        conditions=population.conditions,
        notes=population.left_out + notes,
        split=options.split,
        quantile=options.quantile,
        _is_shuffled=is_in_turn and offered.have_ids and offered.rows.time is None,
    )
    measure = (
        partial(prequential_certificate, observe=observe) if is_in_turn else holdout_certificate
    )
    if options.method == "bound":
        asked = None if options.bound is None else check_bound(options.bound)
        bound = check_bound(defaults.bound(asked, learner.settings.bound))
        blank = replace(
            blank,
            formula=name_of(bound),
            hyper_kl=hyper_kl or 0.0,
            _prior_is_fixed=hyper_kl is None,
        )
        measure = partial(
            bound_certificate, bound=bound, obstacle=obstacle, measure_anyway=measure_anyway
        )
    if reason := _too_few(population, obstacle):
        return voided(blank, reason)
    rng = np.random.default_rng(derive(learner.settings.seed, Stream.CERTIFYING_ROWS))
    certificate = measure(learner, population, blank, claim.loss, runtime, rng)
    return voided(certificate, obstacle) if obstacle and blank.kind == "holdout" else certificate


def _too_few(population: Population, obstacle: str | None) -> str | None:
    if population.rows.n_tasks < 2 and not population.left_out:
        return _ONE_TASK
    if population.rows.n_tasks < 2:
        return obstacle or " ".join(["too few tasks are left.", *population.left_out])
    if population.is_suspect.all():
        return obstacle or "every task may have been seen in training. Use fresh ones."
    return None
