"""90% sets and intervals on the large tables' new tasks, beside MAPIE around LightGBM.

python -m benchmarks.large_sets FOLDER [--splits 5] [--table flights]

A cell is the coverage in percent, and the mean size. In a bin of known rows, tasks count alike.
"""

import argparse
import copy
import warnings
from typing import Any

import numpy as np
import pandas as pd
from mapie.classification import SplitConformalClassifier
from mapie.regression import SplitConformalRegressor
from sklearn.base import BaseEstimator

from benchmarks.boosting import Booster
from benchmarks.large_tables import TABLES, fit_skmeta
from benchmarks.results import remember
from benchmarks.scoring import features, read_table, split

BINS = {"0": (0, 0), "1 to 3": (1, 3), "4 to 15": (4, 15), "16 or more": (16, np.inf)}
N_ASKED, FEWEST_TASKS = 1200, 20


class _Answers(BaseEstimator):
    """Hands MAPIE the predictions that it is given as X."""

    classes_ = np.arange(2)

    def fit(self, X: Any, y: Any) -> "_Answers":
        return self

    def predict(self, X: Any) -> np.ndarray:
        return X[:, 0]

    def predict_proba(self, X: Any) -> np.ndarray:
        return np.hstack([1 - X, X])

    def __sklearn_is_fitted__(self) -> bool:
        return True


def _mapie(name: str, train: pd.DataFrame, seed: int) -> tuple[Booster, Any]:
    """As its guide has it: a random part of the rows calibrates."""
    source, aside = TABLES[name], np.random.default_rng(seed).random(len(train)) < 0.1
    booster = Booster(source.objective, source.categories)
    booster.fit(features(train[~aside]), train["label"][~aside])
    kind = SplitConformalClassifier if source.objective == "binary" else SplitConformalRegressor
    answers = booster.predict(features(train[aside]))[:, None]
    return booster, kind(_Answers(), 0.9).conformalize(answers, train["label"][aside].to_numpy())


def _asked(new: pd.DataFrame, ends: tuple, seed: int) -> tuple[pd.DataFrame, pd.DataFrame] | None:
    """Rows of the bin, each as a task of its own with the rows before it."""
    places, rng = new.groupby("task").cumcount().to_numpy(), np.random.default_rng(seed)
    known = new.groupby("task")["time"].rank(method="min") - 1 if "time" in new else places
    rows = np.flatnonzero((ends[0] <= known) & (known <= ends[1]))
    _, tasks, sizes = np.unique(new["task"].to_numpy()[rows], False, True, True)
    if len(sizes) < FEWEST_TASKS:
        return None
    rows = rng.choice(rows, N_ASKED, p=1 / sizes[tasks] / len(sizes))
    counts, ids = np.asarray(known, dtype=int)[rows], -1 - np.arange(N_ASKED)
    past = np.concatenate(
        [s + np.arange(n) for s, n in zip(rows - places[rows], counts, strict=True)]
    )
    return new.iloc[past].assign(task=ids.repeat(counts)), new.iloc[rows].assign(task=ids)


def _scores(answers: np.ndarray, y: np.ndarray) -> list[float]:
    if answers.dtype == bool:
        return [answers[np.arange(len(y)), y].mean(), answers.sum(1).mean()]
    return [np.mean((answers[:, 0] <= y) & (y <= answers[:, 1])), np.diff(answers).mean()]


def measure(folder: str, name: str, seed: int) -> dict[str, list[float]]:
    parts, found = split(read_table(folder, name), seed), {}
    model = fit_skmeta(name, parts.train, seed=seed)
    booster, mapie = _mapie(name, parts.train, seed)
    call = "predict_set" if hasattr(model, "predict_set") else "predict_interval"
    new = parts.new.sort_values("task", kind="stable")
    for label, ends in BINS.items():
        if pair := _asked(new, ends, seed):
            (past, asked), ours, theirs = pair, copy.copy(model), copy.copy(booster)
            for each in (ours, theirs) if len(past) else ():
                each.partial_fit(features(past), past["label"])
            X, y = features(asked), asked["label"].to_numpy()
            other = getattr(mapie, call)(theirs.predict(X)[:, None])[1][..., 0]
            found[label] = _scores(getattr(ours, call)(X), y) + _scores(other, y)
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--table", nargs="+", default=list(TABLES), choices=list(TABLES))
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    print(f"| table | | {' | '.join(BINS)} |\n|" + "---|" * 6)
    for name in options.table:
        runs = [
            remember(f"sets-{name}-{seed}", measure, options.folder, name, seed)
            for seed in range(options.splits)
        ]
        for who, part in (("skmeta", slice(2)), ("MAPIE", slice(2, 4))):
            cells = ([run[label][part] for run in runs if label in run] for label in BINS)
            means = (np.mean(cell, 0) * [100, 1] if cell else None for cell in cells)
            shown = ("" if m is None else f"{m[0]:.1f}; {m[1]:.3g}" for m in means)
            print(f"| {name} | {who} | {' | '.join(shown)} |", flush=True)
