"""Finished measurements on disk, so that an interrupted benchmark resumes."""

import ast
import json
import sys
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import joblib

import skmeta

FOLDER = Path(__file__).parent / "results"


def fingerprint(paths: list[Path]) -> str:
    """A hash of what these files do: comments, docstrings and layout are left out."""
    trees = [ast.parse(path.read_bytes()) for path in paths]
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return joblib.hash([ast.dump(tree) for tree in trees])


@cache
def _folder() -> Path:
    """One for each state of the package, the benchmark's own modules and the libraries."""
    loaded = {Path(getattr(module, "__file__", None) or "") for module in [*sys.modules.values()]}
    own = sorted(path for path in loaded if path.parent == FOLDER.parent)
    code = fingerprint([*sorted(Path(skmeta.__file__).parent.rglob("*.py")), *own])
    return FOLDER / joblib.hash([code, *map(version, ("torch", "scikit-learn", "numpy"))])[:12]


def remember(name: str, measure: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The result called `name` that this code has saved, measured first if there is none."""
    path = _folder() / f"{name}.json"
    if not path.exists():
        result = measure(*args, **kwargs)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result))
    return json.loads(path.read_text())
