"""How often fresh tasks keep their certificate, and how often known rows are noticed.

python -m benchmarks.seen_rows coupon.csv computer.csv ...

Five folds over tasks. What a prior remembers does not depend on its training, so that is short.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from sklearn.model_selection import KFold

from benchmarks.table_baselines import Task
from benchmarks.tables import read_tasks
from skmeta import PACBayesMetaClassifier

COLUMNS = (
    *("fresh: kept", "3/4 of a fresh one: kept", "half: kept"),
    *("known: noticed", "3/4 of a known one: noticed", "half: noticed", "doubled: noticed"),
)


def _parts(tasks: list[Task], fraction: float, rng: np.random.Generator) -> list[Task]:
    picks = (rng.permutation(len(y))[: int(fraction * len(y))] for _, y in tasks)
    return [(X[rows], y[rows]) for (X, y), rows in zip(tasks, picks, strict=True)]


def _fit(tasks: list[Task]) -> PACBayesMetaClassifier:
    options = {"max_iter": 1, "adapt_max_iter": 1, "kl_weight": 1, "hidden_layer_sizes": ()}
    return PACBayesMetaClassifier(holdout=0, random_state=0, **options).fit(tasks)


def _noticed(meta: PACBayesMetaClassifier, tasks: list[Task]) -> float:
    certificates = [model.certificate_ for model in meta.adapt_many(tasks)]
    return np.mean([c.reason is not None or "Left out" in "".join(c.notes) for c in certificates])


def _fold(known: list[Task], fresh: list[Task], rng: np.random.Generator) -> list[float]:
    meta, fractions = _fit(known), (1, 0.75, 0.5)
    return [
        *(1 - _noticed(meta, _parts(fresh, fraction, rng)) for fraction in fractions),
        *(_noticed(meta, _parts(known, fraction, rng)) for fraction in fractions),
        _noticed(_fit(_parts(known, 0.5, rng)), known),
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
