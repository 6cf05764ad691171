"""Upgrades of the records inside a learner, from format 3 to format 4. `format_3` applies them."""

from skmeta._saving.records import State


def upgraded_record(old: State) -> State:
    """One record of a prior or of an adapted model. The records inside it are upgraded already."""
    return old
