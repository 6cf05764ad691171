"""The private modules that files of formats 1 and 2 name. Later files name only public classes.

Pickle imports a class by its module's name, so each of those modules is put into `sys.modules`,
with today's classes in it. This is the only way to open such a file with a plain `joblib.load`.
"""

import sys
from operator import attrgetter
from types import ModuleType
from typing import Any


class _Shell:
    """Unpickling fills it with the attributes of a private class, which `format_1.py` reads."""


class _Tasks(list):
    """A list of tasks that also held hashes of their rows. Saving it again drops those."""

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


# For each old module: its classes that are public today, and their paths in the package.
_PUBLIC = {
    "_certificates.record": {"Certificate": "Certificate"},
    "_classifier": {"PACBayesClassifier": "PACBayesClassifier"},
    "_compose": {"TaskWise": "TaskWise"},
    "_engine.adapted": {"_Standalone": "nn.ExportedNetwork"},
    "_grouped.encoder": {"TableEncoder": "TableEncoder"},
    "_grouped.estimators": {
        "GroupedClassifier": "GroupedClassifier",
        "GroupedRegressor": "GroupedRegressor",
    },
    "_meta_classifier": {"PACBayesMetaClassifier": "PACBayesMetaClassifier"},
    "_meta_regressor": {"PACBayesMetaRegressor": "PACBayesMetaRegressor"},
    "_network.adapter": {"Adapter": "nn.Adapter"},
    "_regressor": {"PACBayesRegressor": "PACBayesRegressor"},
    "_taskwise": {"TaskWise": "TaskWise"},
    "nn._averaged": {"AveragedLinear": "nn.AveragedLinear"},
}

# And those that are gone, with what stands in for them.
_GONE: dict[str, dict[str, Any]] = {
    "_engine.adapted": {"FixedWeights": _Shell, "RandomWeights": _Shell},
    "_engine.blueprint": {"Blueprint": _Shell, "_Slot": _Shell},
    "_engine.calibration": {"Temperatures": _Shell},
    "_engine.learner": {"Recipe": _Shell},
    "_engine.stored": {"StoredLearner": _Shell},
    "_tasks.forms": {"FittedOnTasks": _Tasks},
    "_tasks.scaling": {"Scaling": _Shell},
}


def install(package: ModuleType) -> None:
    """Make each old module importable. Those that are not listed here have not moved.

    `skmeta/__init__.py` calls this last. It must be last, or a stand-in could hide a real module
    of the same name that has not been imported yet.
    """
    for module, paths in _PUBLIC.items():
        _define(module, {name: attrgetter(path)(package) for name, path in paths.items()})
    for module, stand_ins in _GONE.items():
        _define(module, stand_ins)
    # Old files create a prior by calling this. `Versioned.__setstate__` then checks the format.
    _define("_prior", {"_open": lambda format_version: object.__new__(package.MetaPrior)})


def _define(module: str, names: dict[str, Any]) -> None:
    """Put the names into this module of skmeta, which may be a real one or a new stand-in."""
    folder = module.partition(".")[0]
    for path in (f"skmeta.{folder}", f"skmeta.{module}"):
        sys.modules.setdefault(path, ModuleType(path))
    vars(sys.modules[f"skmeta.{module}"]).update(names)
