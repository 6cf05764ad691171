"""Kinds of target. A new one is a file here, and a line below, under the name that is saved."""

from skmeta._families.base import Family
from skmeta._families.categorical import Classes, OwnClasses
from skmeta._families.gamma import Gamma
from skmeta._families.gaussian import Gaussian
from skmeta._families.poisson import Poisson

# Those of numbers are also the values of `family`, which "auto" tries in this order.
FAMILIES: dict[str, type[Family]] = {
    "classes": Classes,
    "own_classes": OwnClasses,
    "gaussian": Gaussian,
    "poisson": Poisson,
    "gamma": Gamma,
}
