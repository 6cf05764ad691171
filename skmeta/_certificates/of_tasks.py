"""From tasks and the arguments of `certify` to a certificate of the loss on new tasks.

`Prior.certify` and meta-training call `certify_tasks`. It *screens* the tasks: it leaves out those
with too few rows, and marks the suspects. It hands them to one of three ways to measure them:
`by_bound`, `holdout` or `prequential`. An *obstacle* is a known reason why the proof does not
apply, such as a transformer that was fitted on these tasks. It makes the certificate vacuous.
"""

from dataclasses import replace

import numpy as np

from skmeta._certificates.by_bound import bound_certificate, name_of
from skmeta._certificates.forecast import CertifyDefaults
from skmeta._certificates.holdout import holdout_certificate
from skmeta._certificates.options import CertifyOptions, Claim
from skmeta._certificates.prequential import Observer, prequential_certificate
from skmeta._certificates.record import ROWS_DEPEND, Certificate, voided
from skmeta._certificates.screening import (
    Population,
    is_shuffled,
    screen_tasks,
    unknown_labels_note,
)
from skmeta._certificates.seen.rows import CheckedTasks
from skmeta._certificates.seen.suspects import why_vacuous
from skmeta._certificates.seen.training_rows import TrainingRows
from skmeta._families.labels import NEEDS_ROWS
from skmeta._learners.base import Learner
from skmeta._runtime.seeds import Stream, derive
from skmeta._runtime.workers import Runtime
from skmeta.bounds._names import check_bound

_ONE_TASK = (
    "one task says nothing about other tasks. Read the adapted model's own certificate_, or pass "
    "more tasks."
)


def certify_tasks(
    learner: Learner,
    tasks: CheckedTasks,
    options: CertifyOptions,
    claim: Claim,
    *,
    training: TrainingRows | None,
    runtime: Runtime,
    defaults: CertifyDefaults,
    complain: bool,
    hyper_kl: float | None = None,
    measure_anyway: bool = True,
    observe: Observer | None = None,
) -> Certificate:
    """Bound the learner's loss on new tasks, by adapting it to each of these `tasks`.

    Parameters
    ----------
    training : TrainingRows or None
        The record by which training tasks are noticed. None if they need not be.
    defaults : CertifyDefaults
        The bounds that `fit` saved. They choose the bound if `options` names none.
    complain : bool
        Whether to warn of tasks that are too short or suspect. It then also raises if every task is
        too short, or if most were seen in training.
    hyper_kl : float or None
        None says that the prior has not seen these tasks. A number, even 0, says that they are its
        training tasks, and is the hyper-KL that a bound must pay for that.
    measure_anyway : bool
        Whether to measure a bound's terms even if it is already known to be vacuous.
    observe : callable or None
        With split="prequential", it gets the row-by-row predictions and the screened tasks.
    """
    options.check_loss(claim.loss)
    predicts_from_no_rows = options.n_support == 0 or options.split == "prequential"
    if predicts_from_no_rows and not learner.family.targets.are_shared:
        raise ValueError(NEEDS_ROWS)

    population = screen_tasks(tasks, training, options, complain=complain)
    label_notes = unknown_labels_note(learner.family, population.rows.y)
    blank = claim.blank(
        options.method,
        "an order statistic of the tasks' limits" if options.quantile else "a betting limit",
        population.n_support,
        conditions=population.conditions,
        notes=population.left_out + population.notes + label_notes,
        split=options.split,
        quantile=options.quantile,
        _is_shuffled=is_shuffled(tasks, options),
    )
    bound = None
    if options.method == "bound":
        asked = None if options.bound is None else check_bound(options.bound)
        bound = check_bound(defaults.bound(asked, learner.settings.bound))
        blank = replace(
            blank,
            formula=name_of(bound),
            hyper_kl=hyper_kl or 0.0,
            _prior_is_fixed=hyper_kl is None,
        )
    if learner.drifts and (bound is not None or options.quantile):
        return voided(blank, ROWS_DEPEND)
    if reason := _why_nothing_to_measure(population, tasks.obstacle):
        return voided(blank, reason)

    loss = claim.loss
    rng = np.random.default_rng(derive(learner.settings.seed, Stream.CERTIFYING_ROWS))
    if bound is not None:
        return bound_certificate(
            learner,
            population,
            blank,
            loss,
            runtime=runtime,
            rng=rng,
            bound=bound,
            obstacle=tasks.obstacle,
            measure_anyway=measure_anyway,
        )
    if options.split == "prequential":
        certificate = prequential_certificate(
            learner, population, blank, loss, runtime=runtime, rng=rng, observe=observe
        )
    else:
        certificate = holdout_certificate(
            learner, population, blank, loss, runtime=runtime, rng=rng
        )
    # An obstacle takes the promise away, but the measured loss is still of use.
    return voided(certificate, tasks.obstacle) if tasks.obstacle else certificate


def _why_nothing_to_measure(population: Population, obstacle: str | None) -> str | None:
    """Say why the screened tasks cannot give a certificate, or return None if they can.

    An `obstacle` is named first, since more tasks would not get round it.
    """
    n_tasks = population.rows.n_tasks
    if n_tasks < 2 and not population.left_out:
        return _ONE_TASK
    if n_tasks < 2:
        return obstacle or " ".join(["too few tasks are left.", *population.left_out])
    if reason := why_vacuous(n_suspects=int(population.is_suspect.sum()), n_tasks=n_tasks):
        return obstacle or reason
    return None
