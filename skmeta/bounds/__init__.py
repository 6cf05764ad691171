"""PAC-Bayes bounds for meta-learning: numbers in, a number out.

Equation and theorem numbers are those of Rezazadeh, "A General framework for PAC-Bayes
Bounds for Meta-Learning".
"""

# Start with `_base`, which says what a bound is. `_comparators` and `_combinators` are the paper's
# framework, and `_paper`, `_earlier` and `_betting` hold the named bounds. Files of formats 1 and 2
# name those modules, so a public class cannot leave its module.

from skmeta._saving.versioned import publish
from skmeta.bounds._base import Bound, Terms
from skmeta.bounds._betting import BettingBound
from skmeta.bounds._combinators import JointBound, TwoStepBound
from skmeta.bounds._comparators import (
    CatoniComparator,
    Comparator,
    KLComparator,
    LinearComparator,
    SquaredComparator,
)
from skmeta.bounds._earlier import (
    GuanClassicBound,
    GuanLambdaBound,
    GuanQuadraticBound,
    LiuKLBound,
    LiuLambdaBound,
    MLAPBound,
    PACOHBound,
)
from skmeta.bounds._names import NAMED_BOUNDS as _NAMED_BOUNDS
from skmeta.bounds._paper import ClassicBound, FastRateBound, KLBound, LogFreeBound, PowerBound
from skmeta.bounds._planning import required_rows, required_tasks

__all__ = [
    "BettingBound",
    "Bound",
    "CatoniComparator",
    "ClassicBound",
    "Comparator",
    "FastRateBound",
    "GuanClassicBound",
    "GuanLambdaBound",
    "GuanQuadraticBound",
    "JointBound",
    "KLBound",
    "KLComparator",
    "LinearComparator",
    "LiuKLBound",
    "LiuLambdaBound",
    "LogFreeBound",
    "MLAPBound",
    "PACOHBound",
    "PowerBound",
    "SquaredComparator",
    "Terms",
    "TwoStepBound",
    "required_rows",
    "required_tasks",
]

# A short name is all that a new bound needs to be public. Listing it above as well only serves type
# checkers and editors.
for _bound in _NAMED_BOUNDS.values():
    if _bound.__name__ not in __all__:
        globals()[_bound.__name__] = _bound
        __all__.append(_bound.__name__)

publish(globals())
