"""Running and inspecting the transformers in front of an estimator.

They come as `Steps`, from a pipeline or from a meta-learner's `preprocessor`. Certificates mainly
ask whether a step `learns`: a step that does has been shaped by the rows that it was fitted on, so
those rows cannot also measure the model.
"""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags

from skmeta._data.tables import in_order_of
from skmeta._runtime.sklearn_private import input_indices_read

Steps = list[tuple[str, Any]]  # (name, transformer), as in `Pipeline.steps`


@dataclass(frozen=True, eq=False)
class Stage:
    """Fitted transformers that a prior carries in front of its network, and saves by these names.

    A prior has a stage for its meta-learner's `preprocessor`. `extract_prior` adds one for the
    steps of a pipeline, so that the prior takes the same raw rows as the pipeline did.
    """

    steps: tuple[tuple[str, Any], ...]  # (name, transformer), in the order that rows pass them
    feature_names: np.ndarray | None  # of the columns that go in, if they had names
    n_features: int | None  # the number of those columns, if it is known
    obstacle: str | None = None  # why no certificate holds behind these transformers, if none does


def active(steps: Steps) -> Steps:
    """Leave out the steps that a pipeline skips."""
    return [(name, step) for name, step in steps if step is not None and step != "passthrough"]


def leaves(steps: Steps, thaw: bool = True) -> Steps:
    """Flatten `steps` into the transformers that do the work, in the order that rows pass them.

    Pipelines and `TaskWise` are replaced by what they hold. With `thaw`, so is a `FrozenEstimator`.
    Without it, a frozen step stays wrapped, so that a caller can see that it will not be fitted.
    """
    flat = []
    for name, step in active(steps):
        if thaw and isinstance(step, FrozenEstimator):
            flat += leaves([(name, step.estimator)])
        elif isinstance(step, Pipeline):
            flat += leaves(step.steps, thaw=thaw)
        elif hasattr(type(step), "_wrapped"):
            # This is a `TaskWise`. Its module imports this one, so `isinstance` cannot be used.
            flat += leaves([(name, step._wrapped)], thaw=thaw)
        else:
            flat.append((name, step))
    return flat


def parts_of(steps: Steps) -> Iterator[Any]:
    """Yield each transformer, and its parameters at any depth, which may be transformers too."""
    for _, step in leaves(steps):
        yield step
        yield from _parameter_values(step)


def _parameter_values(transformer: Any) -> list[Any]:
    return list(transformer.get_params().values()) if hasattr(transformer, "get_params") else []


def transform(steps: Steps, X: Any) -> Any:
    """Pass one table through the fitted `steps`."""
    for _, step in leaves(steps):
        X = step.transform(X)
    return X


def columns_read(steps: Steps, X: Any) -> Any:
    """Return the columns of a data frame that the first step reads, in the order of its `fit`.

    Any other table, and a data frame that lacks one of those columns, is returned as it is.
    """
    first_step = next((step for _, step in leaves(steps)), None)
    names = getattr(first_step, "feature_names_in_", None)
    if isinstance(first_step, ColumnTransformer) and names is not None:
        names = names[input_indices_read(first_step)]  # a column that it drops may be absent later
    return in_order_of(names, X)


class _PlainTransformer(TransformerMixin, BaseEstimator):
    """A transformer with scikit-learn's default tags, which say that it learns."""


def tags_of(transformer: Any) -> Tags:
    """Return the transformer's scikit-learn tags, or the defaults if it has none."""
    try:
        return get_tags(transformer)
    except AttributeError:
        # `hasattr` would not do: `TransformerMixin` has the method for tags, but that method
        # raises unless `BaseEstimator` is behind it.
        return get_tags(_PlainTransformer())


def learns(transformer: Any) -> bool:
    """Return whether fitting can make the transformer depend on the data."""
    return any(_leaf_learns(step) for _, step in leaves([("", transformer)], thaw=False))


def _leaf_learns(step: Any) -> bool:
    if isinstance(step, ColumnTransformer):
        return _column_transformer_learns(step)
    if isinstance(step, FrozenEstimator):
        return False
    return tags_of(step).requires_fit


def _column_transformer_learns(step: ColumnTransformer) -> bool:
    for _, _, columns in step.transformers:
        # `make_column_selector` goes by names and types. Any other function may read the values.
        if callable(columns) and not isinstance(columns, make_column_selector):
            return True
    parts = [step.remainder, *(part for _, part, _ in step.transformers)]
    return any(learns(part) for part in parts if part != "drop")


def learns_from_labels(transformer: Any) -> bool:
    """Return whether the transformer, or an estimator among its parameters, is fitted to y."""
    parts = [transformer, *_parameter_values(transformer)]
    estimators = [part for part in parts if hasattr(part, "fit") and not isinstance(part, type)]
    return any(learns(estimator) and _needs_labels(estimator) for estimator in estimators)


def _needs_labels(estimator: Any) -> bool:
    y_parameter = inspect.signature(estimator.fit).parameters.get("y")
    if y_parameter is not None and y_parameter.default is inspect.Parameter.empty:
        return True
    # Selectors such as `SelectKBest` take y as optional, and pass it to their `score_func`.
    return tags_of(estimator).target_tags.required or hasattr(estimator, "score_func")
