"""What has seen the tasks of a meta-learner's `fit`, and whether they can still certify it.

`_prior/training.py` asks here after it has trained. Held-out tasks can certify unless a step of a
pipeline has learned from them, and `without_scalers` excuses the scalers that the prior's own
scaling undoes. With no task held out, the training tasks themselves certify. The hyper-KL in the
bound then accounts for the prior having seen them, but for nothing else that `fit` read from them,
such as the scale of the features.

The reasons are clauses that follow "Why: " in the printed certificate, and end with a remedy.
"""

import math
from dataclasses import replace

from skmeta._certificates.record import Certificate
from skmeta._certificates.scalers import scalers_cancel
from skmeta._compose.callers import Surroundings
from skmeta._data import splits
from skmeta._data.rows import Rows
from skmeta._families.base import Family
from skmeta._learners.base import Learner

# The remedy if a step of a pipeline has learned from the tasks that would certify.
USE_PREPROCESSOR = (
    "Pass the transformer as preprocessor= instead, so that it is fitted on the training tasks "
    "alone, or call skmeta.certify(pipeline, fresh_tasks)."
)
# A user with too few tasks is told how many a bound this low takes. It is only an example.
_EXAMPLE_BOUND = 0.1


def without_scalers(surroundings: Surroundings, training: Rows, learner: Learner) -> Surroundings:
    """Leave out the steps in front of the estimator, if nothing they learned reaches the network.

    `training` has the training tasks as they came out of those steps.
    """
    # `fronts` has one entry for each enclosing pipeline with steps before the estimator. The check
    # fits those steps again on these rows, so the rows must be just what the steps gave.
    gets_rows_directly = bool(surroundings.fronts) and surroundings.fronts[0].is_direct
    if gets_rows_directly and scalers_cancel(surroundings.steps, training, learner):
        return surroundings._replace(fronts=())
    return surroundings


def why_not_on_training_tasks(
    family: Family,
    *,
    is_preprocessed: bool,
    is_standardized: bool,
    is_balanced: bool,
    unpaid: str | None,
) -> str | None:
    """Name something that `fit` read from its tasks and that the hyper-KL does not pay for.

    Parameters
    ----------
    family : Family
        The kind of target. A family of numbers reads its scale from the tasks.
    is_preprocessed : bool
        Whether a `preprocessor` has learned from the tasks.
    is_standardized : bool
        Whether the features were scaled by the tasks' moments.
    is_balanced : bool
        Whether the weights of the classes were computed from the tasks.
    unpaid : str or None
        A clause in which the trainer names anything else that it read from the tasks, and that the
        hyper-KL does not account for.

    Returns
    -------
    str or None
        The reason and its remedy, or None if the training tasks can certify.
    """
    if is_preprocessed:
        return (
            "the preprocessor was fitted on the tasks that would certify. Set holdout to keep some "
            "tasks out of training, or call certify on fresh tasks."
        )
    if family.targets.are_numbers:
        return (
            "the target's scale, noise and cap were estimated from the tasks that would certify. "
            "Set holdout to keep some tasks out of training, or call certify on fresh tasks."
        )
    if is_standardized:
        return (
            "the features were scaled using the tasks that would certify. Set holdout to keep some "
            "tasks out of training, call certify on fresh tasks, or set standardize=False."
        )
    if is_balanced:
        return (
            "the classes were balanced using the tasks that would certify. Set holdout to keep "
            "some tasks out of training, call certify on fresh tasks, or give class_weight as a "
            "dict."
        )
    if unpaid:
        return (
            f"{unpaid}. Set holdout to keep some tasks out of training, or call certify on fresh "
            "tasks."
        )
    return None


def too_few_tasks(n_tasks: int, delta: float, instead: str) -> str | None:
    """Say how many tasks a certificate takes, if `n_tasks` are too few for the default hold-out.

    `instead` is a last sentence, about what the user can have with these tasks.
    """
    if splits.n_held_out("auto", n_tasks):
        return None
    # No method certifies less than 1 - delta^(1/n) from n tasks, even if all are flawless. See
    # "How many tasks it takes" in docs/proofs.md.
    n_flawless = math.ceil(math.log(delta) / math.log1p(-_EXAMPLE_BOUND))
    n_for_any_bound = splits.HOLDOUT_ONE_IN * splits.MIN_HELD_OUT
    n_for_example = splits.HOLDOUT_ONE_IN * n_flawless
    return (
        f"no method can say much about new tasks from only {n_tasks}. With the default holdout, it "
        f"takes {n_for_any_bound} tasks to get a certificate, and at least {n_for_example:,} for "
        f"one as low as {_EXAMPLE_BOUND:.0%}. {instead}"
    )


def explained(
    certificate: Certificate, n_tasks: int, from_outside: str | None, is_by_default: bool
) -> Certificate:
    """Give a vacuous certificate on the training tasks every cause that its user must mend.

    `from_outside` is the obstacle, if any, in what surrounds the estimator, such as a pipeline.
    `is_by_default` says that the user left `holdout` at "auto".
    """
    if not certificate.is_vacuous or n_tasks == 1:  # a single task has a reason of its own
        return certificate
    too_few = too_few_tasks(
        n_tasks,
        certificate.delta,
        instead="Each adapted model still has its own certificate.",
    )
    if too_few and is_by_default:
        # With enough tasks the default holds some out, which also mends the certificate's reason.
        causes = [from_outside, too_few]
    else:
        causes = [from_outside, certificate.reason, too_few]
    distinct_causes = dict.fromkeys(cause for cause in causes if cause)
    return replace(certificate, reason=" Also, ".join(distinct_causes) or None)
