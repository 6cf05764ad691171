"""Private dataclasses as dicts of arrays, numbers, text and public objects.

The names in `RECORDS` and the names of those classes' fields are the saved format. The classes
can move freely. A new field needs a default that keeps older files behaving as they did.
"""

from dataclasses import fields
from types import MappingProxyType
from typing import Any

from skmeta._certificates.forecast import CertifyDefaults
from skmeta._certificates.seen.own_rows import OwnRows
from skmeta._certificates.seen.training_rows import TrainingRows
from skmeta._compose.stage import Stage
from skmeta._data.scaling import Scaling
from skmeta._families.likelihoods import Categorical, Gaussian, OpenCategorical, Shrinkage
from skmeta._families.links import Identity, Logistic, OneHot, Softmax
from skmeta._families.numbers import Numbers
from skmeta._families.targets import Classes, OwnClasses
from skmeta._learners.all_layers.constants import DescentConstants
from skmeta._learners.all_layers.learner import AllLayersLearner, Temperatures
from skmeta._learners.all_layers.predictors import FixedWeights, RandomWeights
from skmeta._learners.gaussians import StoredPrior
from skmeta._learners.last_layer.learner import LastLayerLearner
from skmeta._learners.last_layer.predictors import LinearPosterior
from skmeta._learners.settings import AdaptSettings
from skmeta._network.blueprint import Blueprint
from skmeta._network.stored import StoredNetwork
from skmeta._runtime.versioned import State, VersionedEstimator
from skmeta._saving import format_2

RECORDS = MappingProxyType(
    {
        "adapt_settings": AdaptSettings,
        "all_layers_learner": AllLayersLearner,
        "blueprint": Blueprint,
        "categorical": Categorical,
        "certify_defaults": CertifyDefaults,
        "classes": Classes,
        "descent_constants": DescentConstants,
        "fixed_weights": FixedWeights,
        "gaussian": Gaussian,
        "identity": Identity,
        "last_layer_learner": LastLayerLearner,
        "linear_posterior": LinearPosterior,
        "logistic": Logistic,
        "network": StoredNetwork,
        "numbers": Numbers,
        "one_hot": OneHot,
        "open_categorical": OpenCategorical,
        "own_classes": OwnClasses,
        "own_rows": OwnRows,
        "prior": StoredPrior,
        "random_weights": RandomWeights,
        "scaling": Scaling,
        "shrinkage": Shrinkage,
        "softmax": Softmax,
        "stage": Stage,
        "temperatures": Temperatures,
        "training_rows": TrainingRows,
    }
)
_NAMES = {kind: name for name, kind in RECORDS.items()}
_KEY = "_record"


def record(name: str, **values: Any) -> dict[str, Any]:
    return {_KEY: name, **values}


def to_plain(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(to_plain, value))
    if type(value) not in _NAMES:
        return value
    names = (field.name for field in fields(value) if field.metadata.get("is_saved", True))
    values = {name: to_plain(getattr(value, name)) for name in names}
    return record(_NAMES[type(value)], **values)


def from_plain(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(from_plain, value))
    if type(value) is not dict or _KEY not in value:
        return value
    values = {name: from_plain(part) for name, part in value.items() if name != _KEY}
    return RECORDS[value[_KEY]](**values)


class RecordKeeper(VersionedEstimator):
    """An estimator whose attributes may be records."""

    def _state(self) -> State:
        return {name: to_plain(value) for name, value in vars(self).items()}

    def _attributes(self, state: State, version: int) -> State:
        state = format_2.without_fingerprints(state) if version < 3 else state
        return {name: from_plain(value) for name, value in state.items()}
