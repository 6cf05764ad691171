"""Warnings that point at the user's own line, however deep in skmeta they arise."""

import inspect
import warnings
from itertools import count

_NOT_THE_USERS = ("skmeta.", "sklearn.", "contextlib")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the innermost call that is in neither skmeta nor scikit-learn.

    From Python 3.12 on, `warnings.warn` can do this itself, with `skip_file_prefixes`.
    """
    frame = inspect.currentframe()
    for stacklevel in count(1):
        if frame is None or not frame.f_globals.get("__name__", "").startswith(_NOT_THE_USERS):
            warnings.warn(message, category, stacklevel=stacklevel)
            return
        frame = frame.f_back
