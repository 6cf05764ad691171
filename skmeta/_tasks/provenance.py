"""Which tables came out of a transformer that was fitted on their own rows.

A pipeline hands its last step nothing but the data, so this is recorded beside the data, for
as long as each table lives.
"""

from collections.abc import Iterable
from typing import Any
from weakref import WeakValueDictionary

from skmeta._tasks.forms import RawTask

_SEEN: WeakValueDictionary[int, Any] = WeakValueDictionary()


def record_as_seen(tasks: Iterable[RawTask]) -> None:
    _SEEN.update({id(X): X for X, _ in tasks if hasattr(X, "shape")})


def any_seen(tasks: Iterable[RawTask]) -> bool:
    return any(id(X) in _SEEN for X, _ in tasks)
