"""Finished measurements on disk, so that an interrupted benchmark resumes."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent / "results"


def remember(name: str, measure: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Return the saved result called `name`, measuring it first if there is none."""
    path = FOLDER / f"{name}.json"
    if not path.exists():
        result = measure(*args, **kwargs)
        FOLDER.mkdir(exist_ok=True)
        path.write_text(json.dumps(result))
    return json.loads(path.read_text())
