"""All that we take from scikit-learn's private names, so that a new release breaks one file."""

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
MetricScorer, OwnScore = _BaseScorer, _PassthroughScorer


def scorers_in(scorer: Any) -> list[Any]:
    return list(getattr(scorer, "_scorers", {None: scorer}).values())


def with_labels(scorer: Any, model: Any) -> Any:
    """Tell a metric of probabilities which classes its columns are, as a task may lack some."""
    metric = getattr(scorer, "_score_func", None)
    if metric is None or scorer._response_method == "predict" or "labels" in scorer._kwargs:
        return scorer
    if "labels" in inspect.signature(metric).parameters:
        scorer = copy.copy(scorer)
        scorer._kwargs = {**scorer._kwargs, "labels": model.classes_}
    return scorer


def places_read(step: ColumnTransformer) -> list[int]:
    """The columns that it does not drop."""
    places = step._transformer_to_input_indices
    return sorted(
        {i for name, part, _ in step.transformers_ if part != "drop" for i in places[name]}
    )
