"""The short names of the bounds, and how a user's ``bound=`` argument becomes a `Bound`.

Estimators, scorers and displays call `check_bound` on that argument. A new bound takes one line in
the table below, from which the package's `__init__` also exports its class.
"""

from collections.abc import Mapping
from pkgutil import resolve_name
from types import MappingProxyType

from sklearn.base import clone

from skmeta.bounds._base import Bound

# Each short name, with the "module:class" of its bound in this folder.
_LOCATIONS = {
    "kl": "_paper:KLBound",
    "betting": "_betting:BettingBound",
    "classic": "_paper:ClassicBound",
    "fast_rate": "_paper:FastRateBound",
    "power": "_paper:PowerBound",
    "log_free": "_paper:LogFreeBound",
    "mlap": "_earlier:MLAPBound",
    "pacoh": "_earlier:PACOHBound",
    "liu_kl": "_earlier:LiuKLBound",
    "liu_lambda": "_earlier:LiuLambdaBound",
    "guan_classic": "_earlier:GuanClassicBound",
    "guan_quadratic": "_earlier:GuanQuadraticBound",
    "guan_lambda": "_earlier:GuanLambdaBound",
}

NAMED_BOUNDS: Mapping[str, type[Bound]] = MappingProxyType(
    {name: resolve_name(f"skmeta.bounds.{location}") for name, location in _LOCATIONS.items()}
)


def make_bound(bound: Bound | str | None) -> Bound:
    """Make a new bound from an instance, a short name, or None for the default.

    Its parameters are not checked, as `set_params` may be about to change them.
    """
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
    """Make a new bound as `make_bound` does, and refuse it if its parameters are invalid."""
    new_bound = make_bound(bound)
    new_bound._check()
    return new_bound
