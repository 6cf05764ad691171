"""Private dataclasses as *records*: dicts of arrays, numbers, text and public objects.

A file names a record by a short name, and never by its class, so the class can move or be renamed.
The short names and the names of the fields are the saved format. A new field needs a default that
keeps older files behaving as they did. A field with ``metadata={"is_saved": False}`` is left out.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

State = dict[str, Any]  # what a public object pickles as

NAME_KEY = "_record"


def record(name: str, **values: Any) -> State:
    """A record with this short name and these fields."""
    return {NAME_KEY: name, **values}


def is_record(value: Any) -> bool:
    return type(value) is dict and NAME_KEY in value


def map_records(change: Callable[[State], State], value: Any) -> Any:
    """`value` with `change` applied to every record in it, the innermost first."""
    if type(value) is tuple:
        return tuple(map_records(change, part) for part in value)
    if not is_record(value):
        return value
    return change({name: map_records(change, part) for name, part in value.items()})


class Records:
    """Turns dataclasses into records and back. `classes` has each class under its short name."""

    def __init__(self, classes: Mapping[str, type]) -> None:
        self.classes = dict(classes)
        self._names = {kind: name for name, kind in classes.items()}

    def to_plain(self, value: Any) -> Any:
        """One of the dataclasses, or a tuple of them, as records. Any other value as it is."""
        if type(value) is tuple:
            return tuple(map(self.to_plain, value))
        if type(value) not in self._names:
            return value
        saved = (field.name for field in fields(value) if field.metadata.get("is_saved", True))
        values = {name: self.to_plain(getattr(value, name)) for name in saved}
        return {NAME_KEY: self._names[type(value)], **values}

    def from_plain(self, value: Any) -> Any:
        """The inverse of `to_plain`."""
        return map_records(self._instance, value)

    def _instance(self, plain: State) -> Any:
        values = dict(plain)
        return self.classes[values.pop(NAME_KEY)](**values)

    def to_state(self, attributes: Mapping[str, Any]) -> State:
        return {name: self.to_plain(value) for name, value in attributes.items()}

    def from_state(self, state: State) -> dict[str, Any]:
        return {name: self.from_plain(value) for name, value in state.items()}
