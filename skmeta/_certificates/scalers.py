"""Whether scalers that saw the held-out tasks cancel against the prior's own scaling.

A scaler in a pipeline is fitted on all tasks, before the meta-learner holds any out. As a rule that
would void the certificates. But the prior scales each column again, on the training tasks, which
often undoes the scaler. The network then gets the inputs that it would have got had the scaler seen
the training tasks alone. So no held-out task has shaped the model, and its certificates hold.

`of_fit.without_scalers` has this tried in every such fit. See "A scaler in front" in
docs/certificates.md.
"""

from collections.abc import Sequence
from itertools import dropwhile
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from skmeta._compose.steps import Steps, learns, leaves
from skmeta._data.rows import Rows
from skmeta._data.scaling import Scaling
from skmeta._learners.base import Learner
from skmeta._learners.settings import order_by_size

# The transformers that are affine in each column. They go by exact type, without subclasses, since
# trying some rows could not show that a transformer is affine on all others.
_AFFINE_SCALERS = (StandardScaler, MinMaxScaler, MaxAbsScaler, RobustScaler)
# Two maps count as the same if they agree to about the precision of the network's float32 inputs.
_TOLERANCE = 1e-7


class _ColumnScaler(NamedTuple):
    """A fitted scaler, and the indices of the columns of the estimator's input that it makes."""

    scaler: Any
    columns: np.ndarray


def scalers_cancel(steps: Sequence[tuple[str, Any]], training: Rows, learner: Learner) -> bool:
    """Whether the `learner`'s scaling undoes all that the fitted `steps` have learned.

    `training` has the training tasks as they came out of the steps. There are two maps from raw
    rows to the network's inputs: the actual one, and the *clean* one, in which the scalers and the
    learner's scaling are fitted on the training tasks alone. The steps cancel if the two agree.
    """
    scalers = _find_scalers(list(steps), columns=np.arange(training.X.shape[1]))
    if scalers is None:
        return False
    if not scalers:  # the steps learn nothing, or only select columns
        return True
    if training.X.ndim != 2:
        return False

    # `Scaling.fit` may read only a sample, so the rows need the order that training gave them.
    X = training.X[order_by_size(training, learner.settings.seed)]
    # Both maps are affine in each column, so they agree everywhere if they agree on two
    # *probes*: rows that differ in every column.
    ranges = np.ptp(X, axis=0).astype(np.float64)
    probes = np.stack([X[0], X[0] + np.where(ranges > 0, ranges, 1)])
    clean_probes, clean_rows = _through_refitted_scalers(scalers, probes, X)

    scaling = learner.network.scaling
    if np.isfinite(scaling.limit).all():
        clean_scaling = Scaling.fit(
            Rows(clean_rows, training.y, training.sizes),
            is_table=np.ndim(scaling.limit) > 0,
            is_behind_steps=True,
        )
    else:  # the learner does not standardise, so it has nothing to fit again
        clean_scaling = scaling

    # Clipping is not affine, so the probes are compared without it, and its limits on their own.
    inputs = (probes - scaling.center) / scaling.scale
    clean_inputs = (clean_probes - clean_scaling.center) / clean_scaling.scale
    # `ends` are the values at which the network's inputs are clipped.
    return _agree(inputs, clean_inputs) and _agree(scaling.ends, clean_scaling.ends)


def _agree(actual: Any, clean: Any) -> bool:
    return np.allclose(actual, clean, rtol=_TOLERANCE, atol=_TOLERANCE)


def _through_refitted_scalers(
    scalers: list[_ColumnScaler], probes: np.ndarray, X: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `probes` and `X` as the scalers would give them, had they been fitted on `X`.

    Both come as the fitted scalers gave them, so they first go back to their raw values.
    """
    n_probes = len(probes)
    rows = np.concatenate([probes, X])
    for scaler, columns in reversed(scalers):
        rows[:, columns] = scaler.inverse_transform(rows[:, columns])
    for scaler, columns in scalers:
        refitted = clone(scaler).fit(rows[n_probes:, columns])
        rows[:, columns] = refitted.transform(rows[:, columns])
    return rows[:n_probes], rows[n_probes:]


def _find_scalers(steps: Steps, columns: np.ndarray) -> list[_ColumnScaler] | None:
    """List the scalers among `steps`, which make these `columns`, in the order that rows pass them.

    Leading steps that learn nothing do not matter. If any later step does more than scale, nothing
    can be shown to cancel, and the result is None.
    """
    transformers = (step for _, step in leaves(steps, thaw=False))  # a frozen step stays closed
    from_first_fitted = dropwhile(lambda step: not learns(step), transformers)
    scalers = []
    for position, step in enumerate(from_first_fitted):
        if type(step) in _AFFINE_SCALERS and not getattr(step, "clip", False):
            scalers.append(_ColumnScaler(step, columns))
        elif position == 0 and _only_routes_columns(step):
            # It must come first. It reorders columns, so the indices of an earlier scaler's columns
            # would be unknown.
            nested_scalers = _find_scalers_in_parts(step, columns)
            if nested_scalers is None:
                return None
            scalers += nested_scalers
        else:
            return None
    return scalers


def _find_scalers_in_parts(
    router: ColumnTransformer, columns: np.ndarray
) -> list[_ColumnScaler] | None:
    """Apply `_find_scalers` to each part of a `ColumnTransformer` that makes these `columns`."""
    scalers = []
    for name, part, _ in router.transformers_:
        part_columns = columns[router.output_indices_[name]]
        if not len(part_columns):
            continue
        part_scalers = _find_scalers([(name, part)], part_columns)
        if part_scalers is None:
            return None
        scalers += part_scalers
    return scalers


def _only_routes_columns(step: Any) -> bool:
    """Whether `step` is a `ColumnTransformer` that learns and changes nothing but by its parts."""
    if type(step) is not ColumnTransformer:
        return False
    # A callable may choose its columns by looking at the rows.
    are_columns_fixed = not any(callable(selection) for _, _, selection in step.transformers)
    return are_columns_fixed and not step.transformer_weights
