"""Short names for the bounds."""

from types import MappingProxyType

from sklearn.base import clone

from skmeta.bounds import _betting, _earlier, _paper
from skmeta.bounds._base import Bound

NAMED_BOUNDS = MappingProxyType(
    {
        "kl": _paper.KLBound,
        "betting": _betting.BettingBound,
        "classic": _paper.ClassicBound,
        "fast_rate": _paper.FastRateBound,
        "power": _paper.PowerBound,
        "log_free": _paper.LogFreeBound,
        "mlap": _earlier.MLAPBound,
        "pacoh": _earlier.PACOHBound,
        "liu_kl": _earlier.LiuKLBound,
        "liu_lambda": _earlier.LiuLambdaBound,
        "guan_classic": _earlier.GuanClassicBound,
        "guan_quadratic": _earlier.GuanQuadraticBound,
        "guan_lambda": _earlier.GuanLambdaBound,
    }
)


def make_bound(bound: Bound | str | None) -> Bound:
    """A new strategy from what a user gave as `bound`, with its parameters not yet checked."""
    if isinstance(bound, Bound):
        return clone(bound)
    name = "kl" if bound is None else bound
    if not isinstance(name, str) or name not in NAMED_BOUNDS:
        raise ValueError(
            "bound must be an instance from skmeta.bounds, such as KLBound(), or one of "
            f"{', '.join(map(repr, NAMED_BOUNDS))}; got {bound!r}."
        )
    return NAMED_BOUNDS[name]()


def check_bound(bound: Bound | str | None) -> Bound:
    """A new, valid strategy from what a user gave as `bound`."""
    strategy = make_bound(bound)
    strategy._check()
    return strategy
