"""How often fresh tasks keep their own certificate, and how often training tasks are caught.

python -m benchmarks.seen_rows coupon.csv computer.csv ...

Five folds over tasks. What a prior keeps of its rows does not depend on training, so that is short.
"""

import argparse
import pickle
import warnings
from pathlib import Path

import numpy as np
from sklearn.model_selection import KFold

from benchmarks.table_baselines import Task
from benchmarks.tables import read_tasks
from skmeta import MetaPrior, PACBayesMetaClassifier

COLUMNS = ("fresh: kept", "once saved", "known: caught", "once saved", "half of a known one")


def _parts(tasks: list[Task], fraction: float, rng: np.random.Generator) -> list[Task]:
    picks = (rng.permutation(len(y))[: int(fraction * len(y))] for _, y in tasks)
    return [(X[rows], y[rows]) for (X, y), rows in zip(tasks, picks, strict=True)]


def _caught(prior: MetaPrior, tasks: list[Task]) -> float:
    return np.mean([model.certificate_.reason is not None for model in prior.adapt_many(tasks)])


def _fold(known: list[Task], fresh: list[Task], rng: np.random.Generator) -> list[float]:
    options = {"max_iter": 1, "adapt_max_iter": 1, "kl_weight": 1, "hidden_layer_sizes": ()}
    prior = PACBayesMetaClassifier(holdout=0, random_state=0, **options).fit(known).prior_
    priors = prior, pickle.loads(pickle.dumps(prior))
    return [
        *(1 - _caught(each, fresh) for each in priors),
        *(_caught(each, _parts(known, 1, rng)) for each in priors),
        _caught(prior, _parts(known, 0.5, rng)),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+")
    warnings.simplefilter("ignore", UserWarning)  # it takes one step, and holds no task out
    print("| table | " + " | ".join(COLUMNS) + " |\n|" + "---|" * (1 + len(COLUMNS)))
    for path in parser.parse_args().paths:
        all_tasks, generator = read_tasks(path), np.random.default_rng(0)
        folds = [
            _fold(*([all_tasks[i] for i in part] for part in split), generator)
            for split in KFold(5, shuffle=True, random_state=0).split(all_tasks)
        ]
        cells = " | ".join(f"{100 * value:.1f}" for value in np.mean(folds, axis=0))
        print(f"| {Path(path).name.split('.')[0]} | {cells} |", flush=True)
