"""What has seen the tasks of a meta-learner's `fit`, and whether they can still certify it."""

from skmeta._certificates.screening import rows_of
from skmeta._seen import transformed
from skmeta._seen.callers import Surroundings
from skmeta._seen.memory import Memory, RowMemory
from skmeta._tasks.targets import Targets
from skmeta._tasks.validation import Task

USE_FRESH_TASKS = (
    "Call skmeta.certify(pipeline, fresh_tasks), or freeze a transformer fitted on other tasks."
)
_TASKWISE_SAW_THEM = "the tasks came out of a TaskWise that was fitted on them"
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


def with_taskwise(
    outside: Surroundings, tasks: list[Task], targets: Targets
) -> tuple[Surroundings, tuple[Memory, ...]]:
    """Add any TaskWise that was run by hand on these tasks, and give the memories of those."""
    if not transformed.reported():
        return outside, ()
    # A few tasks may resemble a transformer's by chance. Those are left out one by one.
    transformers = transformed.have_seen(rows_of(tasks, targets), least=0.5)
    return outside._replace(obstacle=_TASKWISE_SAW_THEM) if transformers else outside, transformers


def remember(
    training: list[Task], held_out: list[Task], targets: Targets, outside: Surroundings
) -> tuple[tuple[Memory, ...], tuple[Memory, ...]]:
    """Memories of the tasks that shaped the prior, and of those that did not."""
    if outside.obstacle or outside.n_candidates > 1:
        training, held_out = training + held_out, []
    seen = RowMemory.of(rows_of(training, targets))
    return (seen,), (RowMemory.of(rows_of(held_out, targets), seen.grid),) if held_out else ()


def why_not_on_training_tasks(
    targets: Targets, is_standardized: bool, is_balanced: bool, unpaid: str | None
) -> str | None:
    """What `fit` took from its tasks that the hyper-KL does not pay for, and the remedy."""
    if targets.are_numbers:
        return _TARGETS_SAW_THEM
    if is_standardized:
        return _SCALING_SAW_THEM
    if is_balanced:
        return _WEIGHTS_SAW_THEM
    return unpaid and f"{unpaid}. Keep some out with holdout=, or certify on fresh tasks."
