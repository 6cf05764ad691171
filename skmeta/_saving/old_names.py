"""The private names in files of formats 1 and 2. Later files name only public ones."""

import sys
from types import ModuleType
from typing import Any

from skmeta._certificates.record import Certificate
from skmeta._compose.taskwise import TaskWise
from skmeta._estimators.classifiers import PACBayesClassifier, PACBayesMetaClassifier
from skmeta._estimators.prior import MetaPrior
from skmeta._estimators.regressors import PACBayesMetaRegressor, PACBayesRegressor
from skmeta._grouped.encoder import TableEncoder
from skmeta._grouped.estimators import GroupedClassifier, GroupedRegressor
from skmeta.nn import Adapter, ExportedNetwork


class _Shell:
    """Unpickling fills it with the fields of a private class, which `format_1` then reads."""


class _Tasks(list):
    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


_OLD_NAMES: dict[str, dict[str, Any]] = {
    "_certificates.record": {"Certificate": Certificate},
    "_classifier": {"PACBayesClassifier": PACBayesClassifier},
    "_compose": {"TaskWise": TaskWise},
    "_engine.adapted": {
        "FixedWeights": _Shell,
        "RandomWeights": _Shell,
        "_Standalone": ExportedNetwork,
    },
    "_engine.blueprint": {"Blueprint": _Shell, "_Slot": _Shell},
    "_engine.calibration": {"Temperatures": _Shell},
    "_engine.learner": {"Recipe": _Shell},
    "_engine.stored": {"StoredLearner": _Shell},
    "_grouped.encoder": {"TableEncoder": TableEncoder},
    "_grouped.estimators": {
        "GroupedClassifier": GroupedClassifier,
        "GroupedRegressor": GroupedRegressor,
    },
    "_meta_classifier": {"PACBayesMetaClassifier": PACBayesMetaClassifier},
    "_meta_regressor": {"PACBayesMetaRegressor": PACBayesMetaRegressor},
    "_network.adapter": {"Adapter": Adapter},
    "_prior": {"_open": lambda format_version: object.__new__(MetaPrior)},
    "_regressor": {"PACBayesRegressor": PACBayesRegressor},
    "_tasks.forms": {"FittedOnTasks": _Tasks},
    "_tasks.scaling": {"Scaling": _Shell},
    "_taskwise": {"TaskWise": TaskWise},
}


def install() -> None:
    """Make each old module importable. Those of `bounds` and `nn` have not moved."""
    for module, names in _OLD_NAMES.items():
        for path in (f"skmeta.{module.partition('.')[0]}", f"skmeta.{module}"):
            sys.modules.setdefault(path, ModuleType(path))
        vars(sys.modules[path]).update(names)
