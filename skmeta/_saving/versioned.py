"""The base classes of every public object that can be saved.

Such an object pickles as its *state*: a dict of plain data and of other public objects, with the
number of the format. On loading, a state of an older format first goes through the upgrades of
every format since then.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from sklearn.base import BaseEstimator

from skmeta._saving import format_1, format_2, format_3
from skmeta._saving.records import State

FORMAT_VERSION = 4
_VERSION_KEY = "_skmeta_format"  # format 1 has no such key

# For each old format: the functions that turn a state of it into one of the next format.
_UPGRADES: dict[int, Mapping[str, Callable[[State], State]]] = {
    1: format_1.UPGRADES,
    2: format_2.UPGRADES,
    3: format_3.UPGRADES,
}


class Versioned:
    """Pickles as a state with a format number. A subclass says what goes into the state."""

    # The name under which the format modules list this class's upgrades, if it has any.
    _saved_as: ClassVar[str] = ""

    def __getstate__(self) -> State:
        return {_VERSION_KEY: FORMAT_VERSION, **self._to_state()}

    def __setstate__(self, state: State) -> None:
        state = dict(state)
        version = state.pop(_VERSION_KEY, 1)
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {version}, but this release of "
                f"skmeta reads formats up to {FORMAT_VERSION}. Upgrade skmeta."
            )
        for old_version in range(version, FORMAT_VERSION):
            upgrades = _UPGRADES[old_version]
            if self._saved_as in upgrades:
                state = upgrades[self._saved_as](state)
        vars(self).update(self._from_state(state))

    def _to_state(self) -> State:
        return vars(self)

    def _from_state(self, state: State) -> dict[str, Any]:
        """The object's attributes, from a state of the current format."""
        return state


class VersionedEstimator(Versioned, BaseEstimator):
    """An estimator that can be saved. A parameter that is newer than the file takes its default."""

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        for name, parameter in inspect.signature(type(self).__init__).parameters.items():
            if parameter.default is not parameter.empty and not hasattr(self, name):
                setattr(self, name, parameter.default)


def publish(namespace: dict[str, Any]) -> None:
    """Have a package's classes saved under the package's name, so that their modules can move."""
    package = namespace["__name__"]
    for value in namespace.values():
        if isinstance(value, type) and value.__module__.startswith(f"{package}._"):
            value.__module__ = package
