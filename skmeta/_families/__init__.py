"""Kinds of target. A new one is a file here, and a line below, under the name that is saved."""

from skmeta._families.categorical import Classes, OwnClasses
from skmeta._families.gaussian import Gaussian

FAMILIES = {"classes": Classes, "own_classes": OwnClasses, "gaussian": Gaussian}
