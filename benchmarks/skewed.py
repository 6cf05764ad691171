"""Heavy tails, rare events and counts, with default settings.

python -m benchmarks.skewed

The rivals need the `benchmark` extra.
"""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import mean_poisson_deviance

from benchmarks.results import remember
from skmeta import GroupedClassifier, GroupedRegressor

N_TASKS, N_ROWS = 300, 20
Figures = list[tuple[str, str, str]]


def _table(seed: int) -> tuple[pd.DataFrame, np.ndarray, np.random.Generator]:
    """The first half of the rows is for `fit`. Also gives each row's task effect."""
    rng = np.random.default_rng(seed)
    shop = np.arange(2 * N_TASKS * N_ROWS) % N_TASKS
    X = pd.DataFrame({"shop": shop, "x": rng.normal(size=len(shop))})
    return X, rng.normal(size=N_TASKS)[shop], rng


def _halves(X: pd.DataFrame, y: Any) -> tuple:
    half, y = len(X) // 2, np.asarray(y)
    return X[:half], y[:half], X[half:], y[half:]


def _fitted(X: pd.DataFrame, y: np.ndarray, **params: Any) -> GroupedRegressor:
    return GroupedRegressor(groups="shop", random_state=0, **params).fit(X, y)


def amounts() -> Figures:
    X, _, rng = _table(0)
    X["amount"] = rng.lognormal(3, 1.5, len(X))
    X, y, later, truth = _halves(X, 2 * X["amount"] + rng.normal(size=len(X)))
    scores = (model.score(later, truth) for model in (_fitted(X, y), LinearRegression().fit(X, y)))
    return [
        (
            "twice a log-normal amount: R²",
            f"{next(scores):.4f}",
            f"linear model: {next(scores):.4f}",
        )
    ]


def far_threshold() -> Figures:
    X, _, rng = _table(1)
    X["amount"] = rng.lognormal(3, 1.5, len(X))
    X, y, later, truth = _halves(X, X["amount"] > 600)
    large = (later["amount"] > 300).to_numpy()
    ours, theirs = (
        model.fit(X, y).score(later[large], truth[large])
        for model in (
            GroupedClassifier(groups="shop", random_state=0),
            LogisticRegression(max_iter=9999),
        )
    )
    return [
        ("amount over 600: accuracy over 300", f"{ours:.3f}", f"logistic regression: {theirs:.3f}")
    ]


def promotion() -> Figures:
    X, level, rng = _table(2)
    X["promotion"] = np.arange(len(X)) % 157 == 0
    X, y, later, _ = _halves(X, 10 + level + 500 * X["promotion"] + rng.normal(size=len(X)))
    ours = _fitted(X, y).predict(later[later["promotion"]]).mean()
    return [("a promotion in 39 rows: mean prediction", f"{ours:.0f}", "the truth: 510")]


def jackpots() -> Figures:
    X, _, rng = _table(3)
    y = np.where(
        np.arange(len(X)) % 127 == 0, rng.normal(1000, 50, len(X)), rng.uniform(0, 5, len(X))
    )
    X, y, later, _ = _halves(X, y)
    ours = _fitted(X, y).predict(later).mean()
    return [
        (
            "0.8% of targets near 1,000: mean prediction",
            f"{ours:.1f}",
            f"their mean: {y.mean():.1f}",
        )
    ]


def _covered(model: GroupedRegressor, X: pd.DataFrame, y: np.ndarray) -> str:
    """In each fifth of the predicted level."""
    low, high = model.predict_interval(X).T
    fifths = np.array_split(((low <= y) & (y <= high))[np.argsort(model.predict(X))], 5)
    return f"{', '.join(f'{100 * each.mean():.0f}' for each in fifths)} ({model.family_})"


def intervals() -> Figures:
    X, level, rng = _table(4)
    means = np.exp(3 + 0.5 * level + 0.3 * X["x"])
    targets = {
        "prices": means * rng.lognormal(0, 0.4, len(X)),
        "counts": rng.poisson(means),
        "overdispersed counts": rng.poisson(means * rng.gamma(5, 1 / 5, len(X))),
    }
    halves = {name: _halves(X, y) for name, y in targets.items()}
    return [
        (f"{name}: inside the 90% intervals", _covered(_fitted(*parts[:2]), *parts[2:]), "")
        for name, parts in halves.items()
    ]


def _boosted(X: pd.DataFrame, y: np.ndarray, later: pd.DataFrame) -> Iterator[np.ndarray]:
    """LightGBM's and GPBoost's answers, each stopped early on the last fifth and refitted."""
    import gpboost
    import lightgbm

    offsets, cut = np.log(X["days"].to_numpy()), 4 * len(X) // 5
    parts, settings = (slice(cut), slice(cut, None)), {"learning_rate": 0.05, "verbose": -1}

    def data(rows: slice) -> Any:
        return lightgbm.Dataset(
            X[["shop", "x"]][rows], y[rows], init_score=offsets[rows], categorical_feature=["shop"]
        )

    own = settings | {"objective": "poisson", "min_data_per_group": 5, "num_leaves": 8}
    stop = [lightgbm.early_stopping(30, verbose=False)]
    rounds = lightgbm.train(
        own, data(parts[0]), 2000, [data(parts[1])], callbacks=stop
    ).best_iteration
    yield (
        lightgbm.train(own, data(slice(None)), rounds).predict(later[["shop", "x"]]) * later["days"]
    )

    def mixed(rows: slice, rounds: int) -> Any:
        effects = gpboost.GPModel(group_data=X["shop"][rows], likelihood="poisson")
        table = gpboost.Dataset(np.column_stack([X["x"], offsets])[rows], y[rows])
        return gpboost.train(
            settings | {"learning_rate": 0.02, "max_depth": 2}, table, rounds, effects
        )

    def answers(model: Any, rows: pd.DataFrame, rounds: int) -> np.ndarray:
        table = np.column_stack([rows["x"], np.log(rows["days"])])
        return model.predict(table, group_data_pred=rows["shop"], num_iteration=rounds)[
            "response_mean"
        ]

    model = mixed(parts[0], 400)
    rounds = min(
        (50, 100, 200, 400),
        key=lambda n: mean_poisson_deviance(y[cut:], answers(model, X[cut:], n)),
    )
    yield answers(mixed(slice(None), rounds), later, rounds)


def exposures() -> Figures:
    X, level, rng = _table(5)
    X["days"] = rng.choice([2, 6, 12], len(X))
    X, y, later, truth = _halves(X, rng.poisson(X["days"] * np.exp(0.7 * level + 0.4 * X["x"] - 1)))
    plain, exposed = (_fitted(X, y, exposure=name).predict(later) for name in (None, "days"))
    ours, *theirs = (
        mean_poisson_deviance(truth, each) for each in (exposed, *_boosted(X, y, later))
    )
    return [
        ("counts over 2, 6 or 12 days: negative predictions", f"{(plain < 0).sum()}", ""),
        (
            "the same with `exposure`: deviance",
            f"{ours:.3f}",
            "LightGBM: {:.3f}; GPBoost: {:.3f}".format(*theirs),
        ),
    ]


CASES = {f.__name__: f for f in (amounts, far_threshold, promotion, jackpots, intervals, exposures)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", nargs="+", default=list(CASES), choices=list(CASES))
    print("| case | skmeta | beside |\n|---|---|---|")
    for case in parser.parse_args().case:
        for row in remember(f"skewed-{case}", CASES[case]):
            print(f"| {' | '.join(row)} |", flush=True)
