"""The rows that scikit-learn's own transformers and wrappers were fitted on.

They keep no such record. So while one is being fitted with an estimator of ours, fingerprints of
its rows are left on it. Copies and saved files keep them, and `clone` drops them.
"""

from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.model_selection import TunedThresholdClassifierCV

from skmeta._saving.records import from_plain, to_plain
from skmeta._seen import callers, transformed
from skmeta._seen.fingerprints import Rows
from skmeta._seen.memory import RowMemory
from skmeta._seen.mixing import MIXES_ROWS, MIXING_REMEDY, mixes_rows
from skmeta._tasks.forms import RawTask, as_tasks, is_task_list
from skmeta._tasks.tables import in_order_of

TUNERS = CalibratedClassifierCV | TunedThresholdClassifierCV
_ATTRIBUTE = "_skmeta_fitted_on"  # part of the saved format


class _Memories(tuple):
    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (to_plain(tuple(self)),)


def fitted_on(owner: Any) -> tuple[RowMemory, ...]:
    memories = getattr(owner, "__dict__", {}).get(_ATTRIBUTE, ())
    if memories and not isinstance(memories, _Memories):  # it was copied or loaded
        memories = vars(owner)[_ATTRIBUTE] = _Memories(from_plain(memories))
    return tuple(memories)


def note_tuning(X: np.ndarray) -> None:
    """A wrapper that tunes a threshold or a calibration asks its model to predict its rows."""
    for outer in callers.fitting_now():
        if isinstance(outer, TUNERS):
            memory = RowMemory.of(Rows.of([X], None))
            vars(outer)[_ATTRIBUTE] = _Memories((*fitted_on(outer), memory))


def step_to_note(steps: callers.Steps) -> tuple[str, Any] | None:
    """The first step that learns, unless every step sees to its own rows."""
    if all(getattr(step, "_rows_stay_recognisable", False) for _, step in callers.leaves(steps)):
        return None
    unfrozen = callers.leaves(steps, thaw=False)
    return next(((name, step) for name, step in unfrozen if callers.learns(step)), None)


def surroundings(estimator: Any) -> callers.Surroundings:
    """What else has seen the data of this `fit`. It also notes the raw rows of any pipeline.

    The estimator's own memory is not enough. A transformer can give its training rows other values
    later, as TargetEncoder does, or make them too much alike to recognise.
    """
    outside = callers.surroundings(estimator)
    for pipeline, X, y in callers.pipelines_being_fitted():
        steps = callers.active(pipeline.steps[:-1])
        if not (leaves := callers.leaves(steps)):
            continue
        tasks = as_tasks(X) if is_task_list(X) else {None: (X, y)}
        if (first := step_to_note(steps)) and (rows := raw_rows(leaves[0][1], tasks)):
            getattr(first[1], "__dict__", {})[_ATTRIBUTE] = _Memories([transformed.memory_of(rows)])
        fixed = [each for each in callers.leaves(steps, thaw=False) if not callers.learns(each[1])]
        for name, step in callers.leaves(fixed):
            if np.any(seen_by(step, [(leaves[0][1], tasks)])):
                outside = outside._replace(obstacle=f"the step {name!r} was fitted on these rows")
        if mixes_rows(steps, tasks.values()):
            outside = outside._replace(obstacle=MIXES_ROWS, remedy=MIXING_REMEDY)
    return outside


def raw_rows(step: Any, tasks: dict[Any, RawTask]) -> Rows | None:
    """The columns that `step` reads, in the order that they had in `fit`."""
    names = getattr(step, "feature_names_in_", None)
    if isinstance(step, ColumnTransformer) and names is not None and hasattr(step, "transformers_"):
        places = step._transformer_to_input_indices  # a column that it drops may be absent later
        read = {i for name, part, _ in step.transformers_ if part != "drop" for i in places[name]}
        names = names[sorted(read)]
    return transformed.as_raw_rows([(in_order_of(names, X), y) for X, y in tasks.values()])


def seen_by(step: Any, stages: list[tuple[Any, dict[Any, RawTask]]]) -> np.ndarray | bool:
    """Marks the rows that `step` was fitted on. `stages` pairs steps with what goes into them.

    Any stage so far can be the start of the pipeline in which `step` was fitted.
    """
    marks: np.ndarray | bool = False
    for memory in fitted_on(step):
        for rows in filter(None, (raw_rows(*stage) for stage in stages)):
            marks = marks | memory.find_together(rows)
    return marks
