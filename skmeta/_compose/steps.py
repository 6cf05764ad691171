"""The fitted transformers in front of an estimator."""

import inspect
from collections.abc import Iterator
from typing import Any

from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags

from skmeta._data.tables import in_order_of
from skmeta._runtime.sklearn_private import places_read

Steps = list[tuple[str, Any]]


def active(steps: Steps) -> Steps:
    return [(name, step) for name, step in steps if step is not None and step != "passthrough"]


def leaves(steps: Steps, thaw: bool = True) -> Steps:
    """The transformers in turn, from inside pipelines, `TaskWise` and, if `thaw`, frozen ones."""
    found = []
    for name, step in active(steps):
        if thaw and isinstance(step, FrozenEstimator):
            found += leaves([(name, step.estimator)])
        elif isinstance(step, Pipeline):
            found += leaves(step.steps, thaw)
        elif hasattr(type(step), "_wrapped"):
            found += leaves([(name, step._wrapped)], thaw)
        else:
            found.append((name, step))
    return found


def parts_of(steps: Steps) -> Iterator[Any]:
    """The transformers, and their parameters at any depth."""
    for _, step in leaves(steps):
        yield step
        yield from step.get_params().values() if hasattr(step, "get_params") else ()


def transform(steps: Steps, X: Any) -> Any:
    for _, step in leaves(steps):
        X = step.transform(X)
    return X


class _PlainTransformer(TransformerMixin, BaseEstimator):
    """Has scikit-learn's default tags, which say that it learns."""


def tags_of(transformer: Any) -> Tags:
    """Its own tags, or the defaults if it has none.

    `TransformerMixin` has the method for tags, but it raises without `BaseEstimator` behind it.
    """
    try:
        return get_tags(transformer)
    except AttributeError:
        return get_tags(_PlainTransformer())


def learns(transformer: Any) -> bool:
    """Whether fitting can make the transformer depend on the data."""
    return any(_learns(step) for _, step in leaves([("", transformer)], thaw=False))


def _learns(step: Any) -> bool:
    if isinstance(step, ColumnTransformer):
        parts = step.remainder, *(part for _, part, _ in step.transformers)
        choosers = (columns for *_, columns in step.transformers if callable(columns))
        reads_values = any(not isinstance(each, make_column_selector) for each in choosers)
        return reads_values or any(learns(part) for part in parts if part != "drop")
    if isinstance(step, FrozenEstimator):
        return False
    return tags_of(step).requires_fit


def learns_from_labels(transformer: Any) -> bool:
    """Whether it, or a part of it, needs y or scores columns."""
    inner = transformer.get_params().values() if hasattr(transformer, "get_params") else ()
    parts = (part for part in (transformer, *inner) if _can_be_fitted(part))
    return any(learns(part) and _needs_labels(part) for part in parts)


def _can_be_fitted(part: Any) -> bool:
    return hasattr(part, "fit") and not isinstance(part, type)


def _needs_labels(step: Any) -> bool:
    y = inspect.signature(step.fit).parameters.get("y")
    is_required = (y and y.default is y.empty) or tags_of(step).target_tags.required
    return is_required or hasattr(step, "score_func")


def columns_read(steps: Steps, X: Any) -> Any:
    """The columns of a data frame that the first step reads, in the order that they had in fit."""
    step = next((step for _, step in leaves(steps)), None)
    names = getattr(step, "feature_names_in_", None)
    if isinstance(step, ColumnTransformer) and names is not None:
        names = names[places_read(step)]  # a column that it drops may be absent later
    return in_order_of(names, X)
