"""The version that every saved object carries."""

import inspect
from typing import Any

from sklearn.base import BaseEstimator

FORMAT_VERSION = 4
_KEY = "_skmeta_format"  # a state without it is of format 1

State = dict[str, Any]


def check_format(version: int, what: str) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This {what} was saved in format {version}, but this release of skmeta "
            f"reads formats up to {FORMAT_VERSION}. Upgrade skmeta."
        )


class Versioned:
    """Pickles as a dict with a format number. Subclasses say what goes into the dict."""

    def __getstate__(self) -> State:
        return {_KEY: FORMAT_VERSION, **self._state()}

    def __setstate__(self, state: State) -> None:
        state = dict(state)
        version = state.pop(_KEY, 1)
        check_format(version, type(self).__name__)
        vars(self).update(self._attributes(state, version))

    def _state(self) -> State:
        return vars(self)

    def _attributes(self, state: State, version: int) -> State:
        """The inverse of `_state`, for a state of any format up to the current one."""
        return state


class VersionedEstimator(Versioned, BaseEstimator):
    """A parameter that is newer than the saved object takes its default."""

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        for name, parameter in inspect.signature(type(self).__init__).parameters.items():
            if parameter.default is not parameter.empty and not hasattr(self, name):
                setattr(self, name, parameter.default)


def publish(namespace: dict[str, Any]) -> None:
    """Have a package's classes saved under its name, so that their own modules can move."""
    for value in namespace.values():
        if isinstance(value, type) and value.__module__.startswith(f"{namespace['__name__']}._"):
            value.__module__ = namespace["__name__"]
