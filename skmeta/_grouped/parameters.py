"""Checking that a grouped estimator's parameters can work together.

scikit-learn's constraints check each parameter alone. Before any row is read, `BaseGrouped._plan`
calls these functions, which look inside the parameter `estimator` and compare it with the others.

`grouped` is the `GroupedClassifier` or `GroupedRegressor` that is being checked, and `meta_class`
is the meta-learner that goes with it: `PACBayesMetaClassifier` or `PACBayesMetaRegressor`.
"""

from collections.abc import Mapping
from typing import Any

from sklearn.base import clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from skmeta._compose.steps import learns_from_labels, leaves
from skmeta._estimators.meta import BaseMetaLearner, check_for_table, family_kind_of
from skmeta._estimators.unwrap import unwrap

_NEEDS_SHARED_CLASSES = (
    "estimator has shared_classes=False, but a grouped model needs classes that all tasks share. "
    "Use shared_classes=True. For tasks with their own classes, fit a PACBayesMetaClassifier on a "
    "list of tasks."
)


def last_step(estimator: Any) -> Any:
    """Return the end of a pipeline, however deeply nested. Any other estimator is its own end."""
    while isinstance(estimator, Pipeline):
        estimator = estimator[-1]
    return estimator


def check_unfitted(meta: Any, meta_class: type[BaseMetaLearner]) -> None:
    """Refuse a meta-learner that cannot be trained on one table, or that is no `meta_class`."""
    if not isinstance(meta, meta_class):
        raise _wrong_estimator(meta, meta_class)
    # With `shared_classes=False` each task has classes of its own, and a table has one `classes_`.
    if not family_kind_of(meta).target_kind.are_shared:
        raise ValueError(_NEEDS_SHARED_CLASSES)
    # This refuses settings that do nothing here, such as the meta-learner's own `holdout`.
    check_for_table(meta)


def check_frozen(frozen: FrozenEstimator, meta_class: type[BaseMetaLearner], grouped: Any) -> None:
    """Refuse a frozen estimator that cannot serve the `grouped` one."""
    unwrapped = unwrap(frozen)
    family = unwrapped.engine.family
    frozen_is_classifier = not family.targets.are_numbers
    if frozen_is_classifier != is_classifier(grouped):
        raise _wrong_estimator(unwrapped.model, meta_class)
    if not family.targets.are_shared:
        raise ValueError(_NEEDS_SHARED_CLASSES)
    # A prior that was fitted behind a pipeline's transformers, and then frozen without them, would
    # misread raw rows. It is refused, unless a pipeline around `grouped` supplies transformers.
    unwrapped.refuse_without_steps(grouped)


def check_encoder_parameters(estimator: Any, grouped: Any) -> None:
    """Check the parameters of `grouped` that only the table's encoder reads.

    A model has that encoder only if its `estimator` is a meta-learner with no `preprocessor`.
    """
    has_table_encoder = isinstance(estimator, BaseMetaLearner) and estimator.preprocessor is None
    for name in ("categorical_features", "text_features", "pooled_estimator"):
        if not has_table_encoder and getattr(grouped, name) is not None:
            raise ValueError(
                f"{name} would have no effect, as estimator is a pipeline, has a preprocessor or "
                f"is frozen, and so prepares the columns itself. Leave {name} out, or use a "
                "meta-learner with no preprocessor as estimator."
            )
    for column, transformer in (grouped.text_features or {}).items():
        _check_text_transformer(transformer, column)
    if grouped.pooled_estimator is not None:
        _check_pooled_estimator(grouped.pooled_estimator, needs_classifier=is_classifier(grouped))


def _check_text_transformer(transformer: Any, column: Any) -> None:
    """Refuse a value of `text_features` that is no transformer, or that needs labels."""
    has_methods = hasattr(transformer, "fit") and hasattr(transformer, "transform")
    if not has_methods or isinstance(transformer, type):
        raise ValueError(
            f"text_features must map the column {column!r} to a transformer, with fit and "
            f"transform, such as PretrainedEncoder(name) or TfidfVectorizer(); got {transformer!r}."
        )
    for _, step in leaves([("", transformer)], thaw=False):
        if isinstance(step, FrozenEstimator):
            continue
        params = step.get_params() if hasattr(step, "get_params") else {}
        if any(value for name, value in params.items() if name.endswith("tune_layers")):
            raise ValueError(
                f"In text_features, the encoder of column {column!r} has tune_layers above 0. "
                "Tuning needs labels, but these transformers are fitted without labels. Set "
                "tune_layers=0, or tune the encoder on other rows and pass it in a FrozenEstimator."
            )
        if learns_from_labels(step):
            raise ValueError(
                f"The {type(step).__name__} of column {column!r} needs labels, but the "
                "transformers in text_features are fitted without labels. Leave that step out."
            )


def _check_pooled_estimator(pooled: Any, *, needs_classifier: bool) -> None:
    """Refuse a `pooled_estimator` that does not predict the grouped estimator's kind of target.

    That is the user's model for the rows of all tasks together, whose answer becomes a feature.
    """
    # A user's own regressor often declares no type. A clusterer has `predict` too, but says so.
    allowed_types = ("classifier",) if needs_classifier else ("regressor", None)
    if get_tags(pooled).estimator_type not in allowed_types:
        raise ValueError(f"pooled_estimator must be a {allowed_types[0]}; got {pooled!r}.")


def text_params(text_features: Any) -> dict[str, Any]:
    """The transformers of `text_features` and their parameters, by their nested names."""
    if not isinstance(text_features, Mapping):
        return {}
    params = {}
    for column, transformer in text_features.items():
        prefix = f"text_features__{column}"
        params[prefix] = transformer
        if hasattr(transformer, "get_params") and not isinstance(transformer, type):
            params |= {f"{prefix}__{key}": value for key, value in transformer.get_params().items()}
    return params


def with_text_params(text_features: Any, params: dict[str, Any]) -> dict[Any, Any]:
    """Return a copy of `text_features` with `params` set, whose names begin with a column."""
    changed = dict(text_features or {})
    for name in sorted(params, key=len):  # a new transformer comes before its parameters
        columns = [column for column in changed if f"{name}__".startswith(f"{column}__")]
        if not columns:
            raise ValueError(
                f"text_features__{name} names no column of text_features, whose columns are "
                f"{[*changed]}."
            )
        column = max(columns, key=lambda column: len(str(column)))
        if parameter := name.removeprefix(str(column)).removeprefix("__"):
            # Several columns may share one transformer.
            changed[column] = clone(changed[column]).set_params(**{parameter: params[name]})
        else:
            changed[column] = params[name]
    return changed


def _wrong_estimator(model: Any, meta_class: type[BaseMetaLearner]) -> ValueError:
    return ValueError(
        f"estimator must be a {meta_class.__name__}, a pipeline that ends in one, or "
        f"a FrozenEstimator of either or of a grouped model; got a {type(model).__name__}."
    )
