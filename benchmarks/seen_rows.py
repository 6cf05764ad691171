"""How often fresh tasks keep their certificate, and how often known rows are noticed.

python -m benchmarks.seen_rows coupon.csv computer.csv ...

Five folds over tasks. What a prior remembers does not depend on its training, so that is short.
"""

import argparse
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.model_selection import KFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.table_baselines import Task, pool
from benchmarks.tables import read_tasks
from skmeta import PACBayesMetaClassifier, adapt_many

COLUMNS = (
    *("fresh: kept", "3/4 of a fresh one: kept", "half: kept"),
    *("known: noticed", "3/4 of a known one: noticed", "half: noticed", "doubled: noticed"),
    "fresh, in a pipeline: kept",
)


def _parts(tasks: list[Task], fraction: float, rng: np.random.Generator) -> list[Task]:
    picks = (rng.permutation(len(y))[: int(fraction * len(y))] for _, y in tasks)
    return [(X[rows], y[rows]) for (X, y), rows in zip(tasks, picks, strict=True)]


def _learner() -> PACBayesMetaClassifier:
    options = {"max_iter": 1, "adapt_max_iter": 1, "kl_weight": 1, "hidden_layer_sizes": ()}
    return PACBayesMetaClassifier(holdout=0, random_state=0, **options)


def _in_pipeline(tasks: list[Task]) -> Pipeline:
    groups = np.repeat(np.arange(len(tasks)), [len(y) for _, y in tasks])
    pipeline = Pipeline([("scaler", StandardScaler()), ("meta", _learner())])
    return pipeline.fit(*pool(tasks), meta__groups=groups)


def _noticed(estimator: Any, tasks: list[Task]) -> float:
    models = adapt_many(estimator, tasks)
    certificates = [(m[-1] if isinstance(m, Pipeline) else m).certificate_ for m in models]
    return np.mean([c.reason is not None or "Left out" in "".join(c.notes) for c in certificates])


def _fold(known: list[Task], fresh: list[Task], rng: np.random.Generator) -> list[float]:
    meta, fractions = _learner().fit(known), (1, 0.75, 0.5)
    return [
        *(1 - _noticed(meta, _parts(fresh, fraction, rng)) for fraction in fractions),
        *(_noticed(meta, _parts(known, fraction, rng)) for fraction in fractions),
        _noticed(_learner().fit(_parts(known, 0.5, rng)), known),
        1 - _noticed(_in_pipeline(known), fresh),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+")
    warnings.filterwarnings("ignore", "The model is hardly better")  # it takes one step
    print("| table | " + " | ".join(COLUMNS) + " |\n|" + "---|" * (1 + len(COLUMNS)))
    for path in parser.parse_args().paths:
        all_tasks, generator = read_tasks(path), np.random.default_rng(0)
        folds = [
            _fold(*([all_tasks[i] for i in part] for part in split), generator)
            for split in KFold(5, shuffle=True, random_state=0).split(all_tasks)
        ]
        cells = " | ".join(f"{100 * value:.1f}" for value in np.mean(folds, axis=0))
        print(f"| {Path(path).name.split('.')[0]} | {cells} |", flush=True)
