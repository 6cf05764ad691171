"""What has seen the tasks of a meta-learner's `fit`, and whether they can still certify it."""

import math
from dataclasses import replace

from skmeta._certificates.record import Certificate
from skmeta._certificates.scalers import scalers_cancel
from skmeta._compose.callers import Surroundings
from skmeta._data import splits
from skmeta._data.rows import Rows
from skmeta._families.base import Family
from skmeta._learners.base import Learner

USE_PREPROCESSOR = (
    "Pass the transformer as preprocessor= instead, which is fitted on the training tasks alone, "
    "or call skmeta.certify(pipeline, fresh_tasks)."
)
_A_USEFUL_BOUND = 0.1
_OWN_CERTIFICATES = "Each adapted model has its own certificate all the same."
_PREPROCESSOR_SAW_THEM = (
    "the preprocessor was fitted on the tasks that would certify. Keep some tasks out with "
    "holdout=, or call certify on fresh tasks."
)
_SCALING_SAW_THEM = (
    "the features were scaled using the tasks that would certify. Keep some tasks out with "
    "holdout=, call certify on fresh tasks, or set standardize=False."
)
_TARGETS_SAW_THEM = (
    "the target's scale, noise and cap were read from the tasks that would certify. Keep some "
    "tasks out with holdout=, or call certify on fresh tasks."
)
_WEIGHTS_SAW_THEM = (
    "the classes were balanced using the tasks that would certify. Keep some tasks out with "
    "holdout=, call certify on fresh tasks, or give class_weight as a dict."
)


def without_scalers(outside: Surroundings, training: Rows, learner: Learner) -> Surroundings:
    """Leave out the steps in front if nothing that they learned reaches the network."""
    is_direct = outside.fronts and outside.fronts[0].is_direct
    if is_direct and scalers_cancel(outside.steps, training, learner):
        return outside._replace(fronts=())
    return outside


def why_not_on_training_tasks(
    family: Family,
    is_preprocessed: bool,
    is_standardized: bool,
    is_balanced: bool,
    unpaid: str | None,
) -> str | None:
    """What `fit` took from its tasks that the hyper-KL does not pay for, and the remedy."""
    if is_preprocessed:
        return _PREPROCESSOR_SAW_THEM
    if family.targets.are_numbers:
        return _TARGETS_SAW_THEM
    if is_standardized:
        return _SCALING_SAW_THEM
    if is_balanced:
        return _WEIGHTS_SAW_THEM
    return unpaid and f"{unpaid}. Keep some out with holdout=, or certify on fresh tasks."


def too_few_tasks(n_tasks: int, delta: float, instead: str) -> str | None:
    if splits.n_held_out("auto", n_tasks):
        return None
    flawless = math.ceil(math.log(delta) / math.log1p(-_A_USEFUL_BOUND))
    return (
        f"no method can say much about new tasks from only {n_tasks}. It takes "
        f"{splits.HOLDOUT_ONE_IN * splits.MIN_HELD_OUT} tasks to get a certificate, and at least "
        f"{splits.HOLDOUT_ONE_IN * flawless:,} for one as low as {_A_USEFUL_BOUND:.0%}. {instead}"
    )


def explained(
    certificate: Certificate, n_tasks: int, from_outside: str | None, is_by_default: bool
) -> Certificate:
    """A certificate on the training tasks, with every cause that its user would have to mend."""
    if not certificate.is_vacuous or n_tasks == 1:
        return certificate
    too_few = too_few_tasks(n_tasks, certificate.delta, _OWN_CERTIFICATES)
    causes = from_outside, None if too_few and is_by_default else certificate.reason, too_few
    return replace(certificate, reason=" Also, ".join(dict.fromkeys(filter(None, causes))) or None)
