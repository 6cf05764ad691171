"""Adapting to a task in which some classes have a description, but no row.

Those *rowless* classes come last among the model's outputs. `predict` learns each from its
description. The randomised predictor is adapted without them, so its certificate is the usual one.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from skmeta._certificates.record import noted
from skmeta._certificates.single_task import Adapted, Guarantee, LazyGuarantee
from skmeta._data.forms import RawTask, is_empty
from skmeta._data.rows import Rows
from skmeta._families.labels import labels_of_task
from skmeta._prior.descriptions import Setting, checked_descriptions, descriptions_of, labels_of
from skmeta._prior.placement import Placement
from skmeta._prior.preprocessing import Incoming
from skmeta._prior.prior import Prior

_NO_ROWS = "the model was adapted on descriptions alone. Call certify(X, y) on rows of the task."
_ONLY_WITH_ROWS = "predict_randomized never answers with a class that had no row."


def rowless_descriptions(setting: Setting, task: RawTask) -> dict[Any, Any]:
    """The entries of a mapping whose classes have no row in the task."""
    if not isinstance(setting, Mapping):
        return {}
    labels, _ = labels_of([task])
    return descriptions_of(setting, (label for label in setting if label not in labels))


def adapt_with_rowless_classes(
    prior: Prior, task: RawTask, placement: Placement, *, owner: str
) -> tuple[Adapted, np.ndarray]:
    """Adapt to all classes of the prior's descriptions. Also return the labels of the outputs."""
    rowless = rowless_descriptions(prior.class_descriptions, task)
    described = checked_descriptions(rowless, partial(prior.check_rows, owner=owner))
    rowless_labels = prior.family.targets.check(list(rowless), described)
    support = Rows(described, np.arange(len(rowless)), sizes=np.array([len(rowless)]))
    if is_empty(*task):
        [fixed] = prior.learner.predictors(support, prior.runtime(placement, support))
        vacuous = prior.vacuous_certificate("task", _NO_ROWS)
        guarantee = Guarantee(gibbs=fixed, certificate=vacuous, own_rows=None)
        return Adapted(fixed, LazyGuarantee(guarantee)), rowless_labels

    checked = prior.check_tasks(Incoming({None: task}), owner=owner)
    labels = labels_of_task(task[1], checked.rows.X)
    if isinstance(labels.tolist()[0], str) != isinstance(rowless_labels.tolist()[0], str):
        raise ValueError(
            f"class_descriptions has the label {rowless_labels.tolist()[0]!r}, but y has labels "
            f"such as {labels.tolist()[0]!r}. Use strings for both, or numbers for both."
        )
    [adapted] = prior.adapt(checked, placement)
    guarantee = adapted.guarantee.get()
    guarantee = guarantee._replace(certificate=noted(guarantee.certificate, (_ONLY_WITH_ROWS,)))

    support = _followed_by_rowless(checked.rows, described)
    [fixed] = prior.learner.predictors(support, prior.runtime(placement, support))
    return Adapted(fixed, LazyGuarantee(guarantee)), np.concatenate([labels, rowless_labels])


def _followed_by_rowless(rows: Rows, described: np.ndarray) -> Rows:
    """One task's `rows`, and then one row of each of further classes."""
    further_codes = rows.y.max() + 1 + np.arange(len(described))
    joined = Rows(
        np.concatenate([rows.X, described]),
        np.append(rows.y, further_codes),
        sizes=rows.sizes + len(described),
    )
    if rows.descriptions is None or rows.label is None:
        return joined
    # Those rows must not get their descriptions a second time.
    descriptions = np.concatenate([rows.descriptions, np.full_like(described, np.nan)])
    return replace(joined, label=np.append(rows.label, further_codes), descriptions=descriptions)
