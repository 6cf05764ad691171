"""From tasks and the arguments of `certify` to a certificate of the whole procedure."""

from functools import partial

from skmeta._certificates.by_bound import bound_certificate
from skmeta._certificates.claim import Claim
from skmeta._certificates.forecast import CertifyDefaults
from skmeta._certificates.holdout import holdout_certificate
from skmeta._certificates.options import CertifyOptions
from skmeta._certificates.record import Certificate, voided
from skmeta._certificates.screening import screen_tasks
from skmeta._certificates.seen.rows import Offered
from skmeta._certificates.seen.training_rows import TrainingRows
from skmeta._families.targets import NEEDS_ROWS
from skmeta._learners.base import BaseLearner
from skmeta._runtime.workers import Runtime
from skmeta.bounds._names import check_bound


def certify_tasks(
    learner: BaseLearner,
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
) -> Certificate:
    """Screen the tasks, and measure those that count. The keywords are passed on."""
    options.check_loss(claim.loss)
    if options.n_support == 0 and not learner.targets.are_shared:
        raise ValueError(NEEDS_ROWS)
    screen = partial(screen_tasks, offered, training, complain=complain)
    if options.method == "bound":
        asked = None if options.bound is None else check_bound(options.bound)
        bound = check_bound(defaults.bound(asked, learner.settings.bound))
        population = screen(options.n_support, 0)
        return bound_certificate(
            learner,
            population,
            claim,
            bound,
            runtime,
            hyper_kl=hyper_kl,
            obstacle=offered.obstacle,
            measure_anyway=measure_anyway,
        )
    n_support = 0.5 if options.n_support is None else options.n_support
    is_ordered = options.split == "ordered"
    independent = options.quantile is not None or (n_support > 0 and not is_ordered)
    population = screen(n_support, 1, is_ordered=is_ordered, independent_rows=independent)
    certificate = holdout_certificate(
        learner, population, claim, runtime, split=options.split, quantile=options.quantile
    )
    return voided(certificate, offered.obstacle) if offered.obstacle else certificate
