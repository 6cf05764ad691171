"""LightGBM on a table of tasks, as a practised user would run it."""

from typing import Any, Self

import lightgbm
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

_MOST_NATIVE, _FEWEST_AVERAGED, _N_FOLDS = 255, 31, 5


class Booster(BaseEstimator):
    """It is stopped early and refitted. Large categories, and the task, become means and counts.

    `partial_fit` updates those. `predict` gives the mean, or the chance of the class 1.
    """

    def __init__(self, objective: str, categories: list[str]) -> None:
        self.objective = objective
        self.categories = categories

    def _sums(self, X: pd.DataFrame, y: np.ndarray) -> dict[str, pd.DataFrame]:
        targets = pd.Series(y)
        return {c: targets.groupby(X[c].to_numpy()).agg(["sum", "size"]) for c in self.averaged_}

    def _table(self, X: pd.DataFrame, sums: dict[str, pd.DataFrame]) -> np.ndarray:
        columns = [
            self.levels_[c].get_indexer(X[c]) if c in self.levels_ else X[c].to_numpy(float)
            for c in self.kept_
        ]
        for name, known in sums.items():
            places, ridge = known.index.get_indexer(X[name]), 1 if name == "task" else 5
            total, count = (known[key].to_numpy()[places] * (places >= 0) for key in known)
            columns += [(total + ridge * self.mean_) / (count + ridge), count]
        return np.column_stack(columns).astype(float)

    def fit(self, X: pd.DataFrame, y: Any) -> Self:
        y, names = np.asarray(y), [c for c in X if c not in ("task", "time")]
        self.levels_ = {
            c: pd.Index(X[c].dropna().unique().tolist())
            for c in names
            if c in self.categories or not pd.api.types.is_numeric_dtype(X[c])
        }
        counts = {c: len(levels) for c, levels in self.levels_.items()}
        self.kept_ = [c for c in names if counts.get(c, 0) <= _MOST_NATIVE]
        self.averaged_ = [c for c in counts if counts[c] >= _FEWEST_AVERAGED] + ["task"]
        self.mean_, self.sums_ = y.mean(), self._sums(X, y)
        folds = np.random.default_rng(2).integers(_N_FOLDS, size=len(y))
        table = np.empty((len(y), len(self.kept_) + 2 * len(self.averaged_)))
        for rows in folds == np.arange(_N_FOLDS)[:, None]:
            table[rows] = self._table(X[rows], self._sums(X[~rows], y[~rows]))
        past = pd.Series(y).groupby(X["task"].to_numpy())  # a task's mean is of its earlier rows
        table[:, -1] = past.cumcount()
        table[:, -2] = (past.cumsum() - y + self.mean_) / (table[:, -1] + 1)
        native = [place for place, c in enumerate(self.kept_) if c in self.levels_]

        def data(rows: Any) -> Any:
            return lightgbm.Dataset(table[rows], y[rows], categorical_feature=native)

        settings = {"objective": self.objective, "learning_rate": 0.05, "min_data_in_leaf": 40}
        settings |= {"feature_fraction": 0.8, "num_threads": 1, "verbose": -1, "seed": 0}
        stop, later = (
            lightgbm.early_stopping(30, verbose=False),
            np.random.default_rng(1).random(len(y)) < 0.1,
        )
        trial = lightgbm.train(settings, data(~later), 1000, [data(later)], callbacks=[stop])
        self.model_ = lightgbm.train(settings, data(slice(None)), trial.best_iteration)
        return self

    def partial_fit(self, X: pd.DataFrame, y: Any) -> Self:
        new = self._sums(X, np.asarray(y))
        self.sums_ = {c: known.add(new[c], fill_value=0) for c, known in self.sums_.items()}
        return self

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return self.model_.predict(self._table(X, self.sums_), num_threads=1)
