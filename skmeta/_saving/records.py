"""Private dataclasses as dicts of arrays, numbers, text and public objects.

The names in `RECORDS` and the names of those classes' fields are the saved format. The classes
can move freely. A new field needs a default that keeps older files behaving as they did.
"""

from collections.abc import Mapping
from dataclasses import fields
from types import MappingProxyType
from typing import Any

from skmeta._certificates.coverage import Bin, Coverage
from skmeta._certificates.forecast import CertifyDefaults
from skmeta._certificates.seen.own_rows import OwnRows
from skmeta._certificates.seen.training_rows import TrainingRows
from skmeta._certificates.thresholds import Counts, HeldOutCounts
from skmeta._compose.stage import Stage
from skmeta._data.scaling import Scaling
from skmeta._families import FAMILIES
from skmeta._families.base import Shrinkage
from skmeta._families.links import OneHot
from skmeta._learners.all_layers.constants import DescentConstants
from skmeta._learners.all_layers.learner import AllLayersLearner, Temperatures
from skmeta._learners.all_layers.predictors import FixedWeights, RandomWeights
from skmeta._learners.gaussians import StoredPrior
from skmeta._learners.last_layer.learner import LastLayerLearner
from skmeta._learners.last_layer.predictors import LinearPosterior
from skmeta._learners.settings import AdaptSettings
from skmeta._network.blueprint import Blueprint
from skmeta._network.stored import StoredNetwork
from skmeta._runtime.versioned import State
from skmeta._saving import format_1, format_2, format_3

RECORDS = MappingProxyType(
    {
        **FAMILIES,
        "adapt_settings": AdaptSettings,
        "all_layers_learner": AllLayersLearner,
        "bin": Bin,
        "counts": Counts,
        "coverage": Coverage,
        "held_out_counts": HeldOutCounts,
        "blueprint": Blueprint,
        "certify_defaults": CertifyDefaults,
        "descent_constants": DescentConstants,
        "fixed_weights": FixedWeights,
        "last_layer_learner": LastLayerLearner,
        "linear_posterior": LinearPosterior,
        "network": StoredNetwork,
        "one_hot": OneHot,
        "own_rows": OwnRows,
        "prior": StoredPrior,
        "random_weights": RandomWeights,
        "scaling": Scaling,
        "shrinkage": Shrinkage,
        "stage": Stage,
        "temperatures": Temperatures,
        "training_rows": TrainingRows,
    }
)
_NAMES = {kind: name for name, kind in RECORDS.items()}
_KEY = "_record"


def to_plain(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(to_plain, value))
    if type(value) not in _NAMES:
        return value
    names = (field.name for field in fields(value) if field.metadata.get("is_saved", True))
    values = {name: to_plain(getattr(value, name)) for name in names}
    return {_KEY: _NAMES[type(value)], **values}


def from_plain(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(from_plain, value))
    if type(value) is not dict or _KEY not in value:
        return value
    values = {name: from_plain(part) for name, part in value.items() if name != _KEY}
    return RECORDS[value[_KEY]](**values)


def saved(attributes: Mapping[str, Any]) -> State:
    return {name: to_plain(value) for name, value in attributes.items()}


def loaded(state: State, version: int) -> State:
    """From the state of a prior or an estimator, of any format."""
    state = format_1.upgraded(state) if version < 2 else state
    state = format_2.upgraded(state) if version < 3 else state
    state = format_3.upgraded(state) if version < 4 else state
    return {name: from_plain(value) for name, value in state.items()}
