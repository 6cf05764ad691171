"""The regressor beside a linear mixed model and GPBoost, in five folds over tasks; and sine tasks.

python -m benchmarks.regression school.csv computer_ratings.csv hsb82.csv

Each file has the columns `task` and `label`, and numeric features. It needs the benchmark extra.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gpboost
import numpy as np
import pandas as pd
from scipy.special import ndtri
from sklearn.model_selection import KFold
from sklearn.preprocessing import StandardScaler

from benchmarks.results import remember
from benchmarks.table_baselines import Episode, Task, draw_episodes, pool
from skmeta import PACBayesMetaRegressor, split_tasks
from skmeta.datasets import make_sine_tasks

N_SUPPORT, EM_STEPS, MOST_ROUNDS = 10, 200, 400
Answers = list[tuple[np.ndarray, np.ndarray]]  # for each episode, means and standard deviations
Method = Callable[[list[Task], list[Episode]], Answers]


def skmeta_method(tasks: list[Task], episodes: list[Episode], **params: object) -> Answers:
    meta = PACBayesMetaRegressor(random_state=0, **params).fit(tasks)
    models = meta.adapt_many([episode.support for episode in episodes])
    return [m.predict(e.query[0], return_std=True) for m, e in zip(models, episodes, strict=True)]


def mixed_model(tasks: list[Task], episodes: list[Episode]) -> Answers:
    """A random intercept and slopes with full covariance, by EM."""
    scaler, y_all = StandardScaler().fit(pool(tasks)[0]), pool(tasks)[1]

    def design(X: np.ndarray) -> np.ndarray:
        return np.column_stack([scaler.transform(X), np.ones(len(X))])

    def moments(some: list[Task]) -> tuple[np.ndarray, np.ndarray]:
        designs = [(design(X), y) for X, y in some]
        return np.array([Z.T @ Z for Z, _ in designs]), np.array([y @ Z for Z, y in designs])

    def posteriors(grams: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        spreads = np.linalg.inv(grams / noise + np.linalg.inv(covariance))
        return mean + np.einsum("tij,tj->ti", spreads, sums - grams @ mean) / noise, spreads

    grams, sums = moments(tasks)
    mean = np.linalg.lstsq(grams.sum(0), sums.sum(0), rcond=1e-8)[0]
    noise, covariance = y_all.var() / 2, np.eye(len(mean)) * y_all.var() / 10 / len(mean)
    for _ in range(EM_STEPS):
        weights, spreads = posteriors(grams, sums)
        seconds = spreads + weights[:, :, None] * weights[:, None]
        noise = (y_all @ y_all - 2 * (weights * sums).sum() + (seconds * grams).sum()) / len(y_all)
        mean = weights.mean(0)
        covariance = seconds.mean(0) - np.outer(mean, mean)
    weights, spreads = posteriors(*moments([episode.support for episode in episodes]))
    queries = (design(episode.query[0]) for episode in episodes)
    return [
        (Z @ w, np.sqrt(noise + ((Z @ spread) * Z).sum(1)))
        for Z, w, spread in zip(queries, weights, spreads, strict=True)
    ]


def _gpboost(tasks: list[Task]) -> Callable[[list[Episode], int], Answers]:
    (X, y), groups = pool(tasks), np.repeat(np.arange(len(tasks)), [len(y) for _, y in tasks])
    center, scale, effects = y.mean(), y.std(), gpboost.GPModel(group_data=groups)
    settings = {"learning_rate": 0.03, "max_depth": 4, "min_data_in_leaf": 20, "verbose": -1}
    data = gpboost.Dataset(X, (y - center) / scale)
    booster = gpboost.train(settings, data, MOST_ROUNDS, gp_model=effects)
    noise, between = np.ravel(effects.get_cov_pars())

    def answers(episodes: list[Episode], n_rounds: int) -> Answers:
        # A new task's intercept has a closed form, so the trees need not be fitted again.
        trees = partial(booster.predict, num_iteration=n_rounds, ignore_gp_model=True)
        result = []
        for _, (X, y), (X_query, _) in episodes:
            unsure = 1 / (len(y) / noise + 1 / between)
            intercept = unsure * ((y - center) / scale - trees(X)).sum() / noise
            spread = np.full(len(X_query), scale * np.sqrt(noise + unsure))
            result.append((center + scale * (trees(X_query) + intercept), spread))
        return result

    return answers


def gpboost_method(tasks: list[Task], episodes: list[Episode]) -> Answers:
    """Trees and a random intercept. The rounds are chosen on a quarter of the training tasks."""
    inner = _gpboost([task for index, task in enumerate(tasks) if index % 4])
    trials = draw_episodes(tasks[::4], np.random.default_rng(0), N_SUPPORT)
    rounds = min(
        (50, 100, 200, MOST_ROUNDS), key=lambda n: _scores(trials, inner(trials, n))[:, 0].mean()
    )
    return _gpboost(tasks)(episodes, rounds)


def _scores(episodes: list[Episode], answers: Answers) -> np.ndarray:
    """Each episode's mean squared error, and the share of its targets in the 90% intervals."""
    errors = [(e.query[1] - mean, std) for e, (mean, std) in zip(episodes, answers, strict=True)]
    return np.array([[np.mean(e**2), np.mean(np.abs(e) <= ndtri(0.95) * s)] for e, s in errors])


def _on_table(method: Method, tasks: list[Task]) -> list[float]:
    """The `_scores` over all folds, and the mean squared error on the first."""
    rng, scores = np.random.default_rng(0), []
    for train, test in KFold(5, shuffle=True, random_state=0).split(tasks):
        episodes = draw_episodes([tasks[i] for i in test], rng, N_SUPPORT)
        scores.append(_scores(episodes, method([tasks[i] for i in train], episodes)))
    return [*np.concatenate(scores).mean(0), scores[0][:, 0].mean()]


def _on_sines() -> list[str]:
    meta = PACBayesMetaRegressor(random_state=0).fit(make_sine_tasks(random_state=0))
    fresh, lines = make_sine_tasks(1000, 110, random_state=1), []
    for n in (0, 1, 2, 5, 10):
        episodes = [Episode(0, (X[:n], y[:n]), (X[10:], y[10:])) for X, y in fresh]
        pairs = list(zip(meta.adapt_many([e.support for e in episodes]), episodes, strict=True))
        answers = [model.predict(e.query[0], return_std=True) for model, e in pairs]
        squared, covered = _scores(episodes, answers).mean(0)
        true = np.mean(
            [np.abs(m - e.query[1]) for (m, _), e in zip(answers, episodes, strict=True)]
        )
        c = meta.certify(make_sine_tasks(300, random_state=2), method="holdout", n_support=n)
        lines.append(
            f"| {n} | {squared**0.5:.3f} | {100 * covered:.1f} | {true:.3f} "
            f"| {c.value:.3f}, with the cap {c.largest} |"
        )
    return lines


def _certificate(tasks: list[Task]) -> list[float]:
    c = PACBayesMetaRegressor(random_state=0).fit(tasks).holdout_certificate_
    return [c.n_tasks, c.largest, c.empirical_error, c.value, c.baseline]


def read_tasks(path: str) -> list[Task]:
    table = pd.read_csv(path)
    y, groups = table.pop("label"), table.pop("task")
    return split_tasks(table.to_numpy(float), y.to_numpy(float), groups)


METHODS: dict[str, Method] = {
    "skmeta": skmeta_method,
    "linear mixed model": mixed_model,
    "GPBoost": gpboost_method,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*")
    print("| table | " + " | ".join(METHODS) + " | hold-out certificate |\n|" + "---|" * 5)
    for path in parser.parse_args().paths:
        name, table = Path(path).name.split(".")[0], read_tasks(path)
        results = [
            remember(f"regression-{name}-{k}", _on_table, m, table) for k, m in METHODS.items()
        ]
        cells = [
            f"{mse**0.5:.3f}; {100 * inside:.1f} ({first**0.5:.3f})"
            for mse, inside, first in results
        ]
        text = "{} tasks, cap {:g}: {:.2f} measured, {:.2f} certified, {:.2f} for a constant"
        cells.append(text.format(*remember(f"regression-{name}-certificate", _certificate, table)))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print("\n| rows | RMSE | covered | mean error | certified, from 300 tasks |\n|" + "---|" * 5)
    print(*remember("regression-sines", _on_sines), sep="\n")
