"""The dataclasses that a saved learner or adapted model is made of, under their saved names.

`skmeta._prior.records` adds this table to its own, and `skmeta._saving.records` saves each object
under the name that it has here. So a class may move or be renamed, but a name in this table must
stay. A new learner lists its dataclasses here.
"""

from skmeta._data.scaling import Scaling
from skmeta._families import FAMILIES
from skmeta._families.links import OneHot
from skmeta._families.noise import Shrinkage
from skmeta._learners.all_layers.learner import AllLayersLearner, Temperatures
from skmeta._learners.all_layers.posteriors import DescentConstants
from skmeta._learners.all_layers.predictors import FixedWeights, RandomWeights
from skmeta._learners.gaussians import StoredPrior
from skmeta._learners.last_layer.cold_start import ColdStart
from skmeta._learners.last_layer.drift import Drift
from skmeta._learners.last_layer.learner import LastLayerLearner
from skmeta._learners.last_layer.noise_factors import NoiseFactors
from skmeta._learners.last_layer.over_time import SharedWalk
from skmeta._learners.last_layer.predictors import LinearPosterior
from skmeta._learners.settings import AdaptSettings
from skmeta._network.blueprint import Blueprint
from skmeta._network.stored import StoredNetwork

LEARNER_RECORDS: dict[str, type] = {
    **FAMILIES,
    "adapt_settings": AdaptSettings,
    "all_layers_learner": AllLayersLearner,
    "blueprint": Blueprint,
    "cold_start": ColdStart,
    "descent_constants": DescentConstants,
    "drift": Drift,
    "fixed_weights": FixedWeights,
    "last_layer_learner": LastLayerLearner,
    "linear_posterior": LinearPosterior,
    "network": StoredNetwork,
    "noise_factors": NoiseFactors,
    "one_hot": OneHot,
    "prior": StoredPrior,
    "random_weights": RandomWeights,
    "scaling": Scaling,
    "shared_walk": SharedWalk,
    "shrinkage": Shrinkage,
    "temperatures": Temperatures,
}
