"""Families: how a network's outputs explain a target, such as a class, an amount or a count.

`base.Family` is the likelihood. It has three parts, and each part has other callers:

- `family.targets` (in `targets`) turns users' targets into numbers and back. Estimators and
  certificates use it.
- `family.link` (in `links`) is the likelihood as the last layer's Newton solver needs it.
- `family.noise` (in `noise`) says how far targets lie from predictions. Trainers calibrate it.

Classes are in `categorical`, and ordered ones in `ordinal`. Families of numbers build on `numbers`,
most of them through `additive` or `log_link`. A new family is a file here, and a line in the table
below.
"""

from pkgutil import resolve_name

from skmeta._families.base import Family

# Each family is saved under its name here. The names of families of numbers are also the values of
# the regressors' parameter `family`, and "auto" considers them in this order.
_WHERE = {
    "classes": "categorical:Classes",
    "own_classes": "categorical:OwnClasses",
    "ordered_classes": "ordinal:OrderedClasses",
    "gaussian": "gaussian:Gaussian",
    "poisson": "poisson:Poisson",
    "gamma": "gamma:Gamma",
    "tweedie": "tweedie:Tweedie",
    "beta": "beta:Beta",
}
FAMILIES: dict[str, type[Family]] = {
    name: resolve_name(f"{__name__}.{where}") for name, where in _WHERE.items()
}
