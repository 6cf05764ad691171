"""PAC-Bayes bounds for meta-learning: numbers in, a number out.

Equation and theorem numbers are those of Rezazadeh, "A General framework for PAC-Bayes
Bounds for Meta-Learning".
"""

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

publish(globals())
