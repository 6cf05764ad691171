"""Whether scalers that saw the held-out tasks cancel against the prior's own scaling.

If they do, the network gets the inputs that it would have got had they seen the training tasks
alone. The model is then one that no held-out task has shaped, and its certificates hold.
"""

from collections.abc import Sequence
from itertools import dropwhile
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from skmeta._compose.steps import Steps, learns, leaves
from skmeta._data.rows import Rows
from skmeta._data.scaling import Scaling
from skmeta._learners.base import Learner
from skmeta._learners.settings import order_by_size

Scalers = list[tuple[Any, np.ndarray]]  # in turn, each with the network's columns that it made

# By exact type: trying some rows could not show that a transformer is affine on all others.
_AFFINE = (StandardScaler, MinMaxScaler, MaxAbsScaler, RobustScaler)
_ROUNDING = 1e-7


def scalers_cancel(steps: Sequence[tuple[str, Any]], training: Rows, learner: Learner) -> bool:
    """Whether all that `steps` learned cancels. `training` has come out of them."""
    ours, X = learner.network.scaling, training.X[order_by_size(training, learner.settings.seed)]
    scalers = _scalers(list(steps), np.arange(X.shape[1]))
    if not scalers or X.ndim != 2:
        return scalers == []
    # Both maps are affine in each column, so two rows that differ in every column decide.
    widths = np.ptp(X, 0).astype(np.float64)
    probes = np.stack([X[0], X[0] + np.where(widths > 0, widths, 1)])
    rows = np.concatenate([probes, X])
    for scaler, columns in reversed(scalers):
        rows[:, columns] = scaler.inverse_transform(rows[:, columns])
    for scaler, columns in scalers:
        rows[:, columns] = clone(scaler).fit(rows[2:, columns]).transform(rows[:, columns])
    is_scaled = np.isfinite(ours.limit).all()
    theirs = (
        Scaling.fit(
            Rows(rows[2:], training.y, training.sizes),
            is_table=np.ndim(ours.limit) > 0,
            is_behind_steps=True,
        )
        if is_scaled
        else ours
    )
    maps = (probes - ours.center) / ours.scale, (rows[:2] - theirs.center) / theirs.scale
    pairs = maps, (ours.ends, theirs.ends)
    return all(np.allclose(*pair, rtol=_ROUNDING, atol=_ROUNDING) for pair in pairs)


def _scalers(steps: Steps, columns: np.ndarray) -> Scalers | None:
    """None unless, from the first step that learns, every step only scales."""
    found: Scalers = []
    opened = (step for _, step in leaves(steps, thaw=False))
    for place, step in enumerate(dropwhile(lambda step: not learns(step), opened)):
        if type(step) in _AFFINE and not getattr(step, "clip", False):
            found.append((step, columns))
            continue
        if place or type(step) is not ColumnTransformer or not _only_selects(step):
            return None
        for name, part, _ in step.transformers_:
            if len(own := columns[step.output_indices_[name]]):
                if (scalers := _scalers([(name, part)], own)) is None:
                    return None
                found += scalers
    return found


def _only_selects(step: ColumnTransformer) -> bool:
    """Whether its columns are fixed beforehand, and its parts' outputs pass as they are."""
    return not step.transformer_weights and not any(callable(c) for *_, c in step.transformers)
