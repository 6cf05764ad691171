"""Distinct names for columns whose names are put together from a user's columns and categories."""

import itertools
from typing import Any


def made_unique(names: list[Any]) -> list[Any]:
    """Number each repeat of a name: "c_count" and "c_count" become "c_count" and "c_count_2"."""
    taken = set(names)
    seen = set()
    unique_names = []
    for name in names:
        unique_name = name
        if name in seen:
            numbered = (f"{name}_{number}" for number in itertools.count(2))
            unique_name = next(candidate for candidate in numbered if candidate not in taken)
            taken.add(unique_name)
        seen.add(name)
        unique_names.append(unique_name)
    return unique_names
