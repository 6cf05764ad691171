"""Every use of scikit-learn's private names.

They may change in any release. Other modules import them from here, so that such a change breaks
this one file.
"""

import copy
import inspect
from typing import Any

from sklearn.compose import ColumnTransformer
from sklearn.metrics._scorer import _BaseScorer, _PassthroughScorer
from sklearn.model_selection._search import BaseSearchCV
from sklearn.utils import _safe_indexing as safe_indexing
from sklearn.utils._optional_dependencies import check_matplotlib_support
from sklearn.utils._param_validation import (
    HasMethods,
    Interval,
    RealNotInt,
    StrOptions,
    validate_parameter_constraints,
    validate_params,
)
from sklearn.utils.validation import _check_sample_weight as check_sample_weight
from sklearn.utils.validation import _num_samples as num_samples

__all__ = [
    "BaseSearchCV",
    "HasMethods",
    "Interval",
    "RealNotInt",
    "StrOptions",
    "check_matplotlib_support",
    "check_sample_weight",
    "num_samples",
    "safe_indexing",
    "validate_parameter_constraints",
    "validate_params",
]

FIT_ONE_FOLD = "_fit_and_score"  # the function that searches and cross-validation call
MetricScorer = _BaseScorer  # what `make_scorer` returns, and what a name like "accuracy" stands for
OwnScore = _PassthroughScorer  # calls the estimator's own `score`, as `scoring=None` does


def scorers_in(scorer: Any) -> list[Any]:
    """Return the scorers that a search has bundled for several metrics, or else `[scorer]`."""
    return list(scorer._scorers.values()) if hasattr(scorer, "_scorers") else [scorer]


def with_labels(scorer: Any, model: Any) -> Any:
    """Return a scorer that tells its metric the classes of `model`, if the metric needs them.

    A metric of probabilities, such as the log loss, otherwise takes the classes from the true
    labels, and fails on a task that lacks one.
    """
    metric = getattr(scorer, "_score_func", None)
    if metric is None or scorer._response_method == "predict" or "labels" in scorer._kwargs:
        return scorer
    if "labels" in inspect.signature(metric).parameters:
        scorer = copy.copy(scorer)
        scorer._kwargs = {**scorer._kwargs, "labels": model.classes_}
    return scorer


def remember_output_container(transformer: Any, container: str) -> None:
    """Record a call of `set_output` under the one attribute that `clone` carries over for it."""
    transformer._sklearn_output_config = {"transform": container}


def output_container(transformer: Any) -> str | None:
    """Return what `remember_output_container` recorded, such as "pandas", or None."""
    return getattr(transformer, "_sklearn_output_config", {}).get("transform")


def input_indices_read(step: ColumnTransformer) -> list[int]:
    """Return the indices of the input columns that the fitted `step` does not drop."""
    indices_by_name = step._transformer_to_input_indices
    indices: set[int] = set()
    for name, transformer, _ in step.transformers_:
        if transformer != "drop":
            indices.update(indices_by_name[name])
    return sorted(indices)
