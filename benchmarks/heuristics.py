"""What each tuned heuristic earns: a loss as things are, and its change without the heuristic.

python -m benchmarks.heuristics coupon.csv school.csv deterding.csv omniglot.npz cigar.csv.gz

A `Case` is a problem on which some heuristics should matter. Each is taken out in turn, by patching
a private name in skmeta. Only training tasks of the other benchmarks are used, and each seed scores
another quarter of them. `--only table` runs the cases on whole tables.
"""

import argparse
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.base import is_regressor
from sklearn.model_selection import KFold, train_test_split

from benchmarks import scoring
from benchmarks.few_shot import as_pool
from benchmarks.grouped_runs import CONFIDENCE_LEVEL, fit_default
from benchmarks.results import remember
from benchmarks.simulated_tables import (
    Grid,
    Size,
    growth_curves,
    nonlinear,
    simulate_linear,
    uneven_noise,
)
from benchmarks.table_baselines import Task, log_loss
from skmeta import PACBayesMetaClassifier, PACBayesMetaRegressor, PACBayesRegressor, split_tasks
from skmeta._learners.last_layer.cold_start import ColdStart
from skmeta._learners.last_layer.episodic import EpisodicTrainer
from skmeta.datasets import load_digits_tasks, make_episodes, make_linear_tasks, make_sine_tasks
from skmeta.nn import Conv4

N_SEEDS = 4
Split = Callable[[int], list[list[Task]]]  # from a seed to training tasks and test tasks
Measure = Callable[[int], float]  # from a seed to a loss
Patches = dict[str, Any]  # from a dotted name inside skmeta to what replaces it

last_layer = partial(PACBayesMetaClassifier, adapt_layers="last", holdout=0)
all_layers = partial(PACBayesMetaClassifier, adapt_layers="all", holdout=0)
regressor = partial(PACBayesMetaRegressor, adapt_layers="last", holdout=0)


class Case(NamedTuple):
    name: str
    measure: Measure
    without: dict[str, Patches]  # for each heuristic, the patches that take it out


# Losses of one adapted model.


def _log_loss(model: Any, X: np.ndarray, y: np.ndarray) -> float:
    if is_regressor(model):
        return -norm.logpdf(y, *model.predict(X, return_std=True)).mean()
    return log_loss(np.searchsorted(model.classes_, y), model.predict_proba(X))


def _error_rate(model: Any, X: np.ndarray, y: np.ndarray) -> float:
    return 1 - model.score(X, y)


def _root_mean_squared_error(model: Any, X: pd.DataFrame, y: np.ndarray) -> float:
    return scoring.loss(y, model.predict(X), "number")


def _interval_score(model: Any, X: pd.DataFrame, y: np.ndarray) -> float:
    """The width, plus a penalty for the distance of a miss (Gneiting and Raftery 2007)."""
    low, high = model.predict_interval(X, confidence_level=CONFIDENCE_LEVEL).T
    distances = np.abs(y - y.clip(low, high))
    return np.mean(high - low + 2 / (1 - CONFIDENCE_LEVEL) * distances)


# Measures. `make_meta` makes a meta-learner from a `random_state`.


def loss_after(
    n_rows: int, make_meta: Callable, split: Split, loss: Callable = _log_loss
) -> Measure:
    """The mean loss on test tasks, after adapting on the first `n_rows` of each."""

    def measure(seed: int) -> float:
        training, test = split(seed)
        meta = make_meta(random_state=seed).fit(training)
        models = meta.adapt_many([(X[:n_rows], y[:n_rows]) for X, y in test])
        pairs = zip(models, test, strict=True)
        return float(np.mean([loss(model, X[n_rows:], y[n_rows:]) for model, (X, y) in pairs]))

    return measure


def allowance(make_meta: Callable, split: Split, **options: Any) -> Measure:
    """How far the test tasks' certificate lies above their error, with `options` for `certify`."""

    def measure(seed: int) -> float:
        training, test = split(seed)
        certificate = make_meta(random_state=seed).fit(training).certify(test, **options)
        return certificate.value - certificate.empirical_error

    return measure


def loss_without_prior(n_rows: int, split: Split) -> Measure:
    """The log loss of a regressor with no prior, on up to 8 test tasks that have rows to spare."""

    def measure(seed: int) -> float:
        _, test = split(seed)
        tasks = [(X, y) for X, y in test if len(y) > 1.5 * n_rows][:8]
        losses = []
        for X, y in tasks:
            model = PACBayesRegressor(random_state=seed).fit(X[:n_rows], y[:n_rows])
            losses.append(_log_loss(model, X[n_rows:], y[n_rows:]))
        return float(np.mean(losses))

    return measure


def loss_on_table(
    make_table: Callable[[int], pd.DataFrame],
    loss: Callable = _root_mean_squared_error,
    *,
    new_tasks: bool = False,
) -> Measure:
    """A grouped regressor's loss on known tasks' later rows, or on new tasks with no rows."""

    def measure(seed: int) -> float:
        parts = scoring.split(make_table(seed), seed)
        meta = PACBayesMetaRegressor(family="gaussian")  # which saves the trials of the others
        model = fit_default(parts.train, "number", seed=seed, holdout=0, estimator=meta)
        rows = parts.new if new_tasks else parts.test
        return float(loss(model, scoring.features(rows), rows["label"].to_numpy()))

    return measure


# Data.


def from_table(path: str) -> Split:
    """Split the tasks on which the other benchmarks train in their first fold."""
    table = pd.read_csv(path).sample(frac=1, random_state=0).sort_values("task", kind="stable")
    tasks = [(X.to_numpy(float), y.to_numpy()) for X, y in split_tasks(table, "label", "task")]
    training, _ = next(KFold(5, shuffle=True, random_state=0).split(tasks))
    return lambda seed: train_test_split([tasks[index] for index in training], random_state=seed)


def drawn(make_tasks: Callable, n_training: int, n_test: int, *task_size: int) -> Split:
    """Draw new tasks for each seed. Without a `task_size`, `make_tasks` takes its default."""
    return lambda seed: [
        make_tasks(n_training, *task_size, random_state=100 + 2 * seed),
        make_tasks(n_test, *task_size, random_state=101 + 2 * seed),
    ]


def characters(path: str) -> Split:
    """Episodes of Omniglot's training characters. Those that are scored have 10 classes."""
    file = np.load(path)
    by_class = file["images"][file["background"]][:, :, None]

    def split(seed: int) -> list[list[Task]]:
        seen, unseen = train_test_split(by_class, test_size=200, random_state=seed)
        return [
            make_episodes(*as_pool(seen), 500, random_state=seed),
            make_episodes(*as_pool(unseen), 100, n_classes=10, n_per_class=3, random_state=seed),
        ]

    return split


def digits(seed: int) -> list[list[Task]]:
    return [
        load_digits_tasks(20, 200, subset="train", random_state=seed),
        load_digits_tasks(40, 200, subset="new", random_state=seed),
    ]


def profiled_people(n_tasks: int, random_state: int) -> list[Task]:
    """Two columns interact, so the network is needed. A person's profile says nothing."""
    rng = np.random.default_rng(random_state)
    n_rows = 12
    profiles = rng.integers(2, size=(n_tasks, 1, 60)).repeat(n_rows, axis=1)
    X = rng.normal(size=(n_tasks, n_rows, 2))
    levels = rng.normal(size=(n_tasks, 1))
    y = levels + X[..., 0] * X[..., 1] + rng.normal(scale=0.5, size=(n_tasks, n_rows))
    return list(zip(np.concatenate([X, profiles], axis=2), y, strict=True))


def shoppers(n_tasks: int, random_state: int) -> list[Task]:
    """Choices among ten brands. Two are common, so the Hessian's eigenvalues are far apart."""
    n_rows, n_columns, n_brands = 60, 5, 10
    slopes = 0.3 * np.random.default_rng(0).normal(size=(n_columns, n_brands))
    rng = np.random.default_rng(random_state)
    X = rng.normal(size=(n_tasks, n_rows, n_columns))
    utilities = X @ slopes + rng.normal(size=(n_tasks, 1, n_brands))
    utilities[..., :2] += 3
    y = (utilities + rng.gumbel(size=utilities.shape)).argmax(axis=2)
    return list(zip(X, y, strict=True))


def first_tasks(simulate: Callable, n_tasks: int) -> Callable[[int], pd.DataFrame]:
    """A smaller table of one of the simulated scenarios."""
    return lambda seed: simulate(seed).table.query(f"task < {n_tasks}")


def many_buildings(seed: int) -> pd.DataFrame:
    """About 33,000 rows."""
    tables = [nonlinear(4 * seed + part).table for part in range(4)]
    return pd.concat(
        [table.assign(task=4 * table["task"] + part) for part, table in enumerate(tables)],
        ignore_index=True,
    )


def mostly_idle_columns(seed: int) -> pd.DataFrame:
    """Three of 100 columns matter."""
    return simulate_linear(Size(tasks=60, rows=12, columns=100), "number", seed).train


def firms(seed: int) -> pd.DataFrame:
    """The logarithm of a firm's assets tells its level, but nothing of its rows beyond that."""
    grid = Grid(seed, n_tasks=150, min_rows=8, max_rows=8)
    level = grid.task_normal(std=1.5)
    log_assets = level + grid.task_normal(std=0.4) + grid.row_normal(std=0.3)
    label = level + grid.row_normal(std=0.2)
    return grid.scenario("number", assets=np.exp(log_assets), label=label).table


def economy(seed: int) -> pd.DataFrame:
    """Regions wander, each alone and all together."""
    n_periods = 32
    grid = Grid(seed, n_tasks=40, min_rows=n_periods, max_rows=n_periods)
    shared_level = grid.rng.normal(0, 0.4, n_periods).cumsum()
    own_level = grid.task_normal() + grid.running_sum(grid.row_normal(std=0.3))
    return grid.scenario(
        "number",
        time=grid.step,
        label=shared_level[grid.step] + own_level + grid.row_normal(std=0.3),
    ).table


# The cases, in the groups of docs/benchmarks.md.


def all_layers_cases(vowels: Split) -> list[Case]:
    unrelated_planes = partial(make_linear_tasks, n_features=10, spread=1.0, noise=0.1)
    return [
        Case(
            "vowels, error rate after 20 rows, by default",
            loss_after(20, PACBayesMetaClassifier, vowels, loss=_error_rate),
            {"all layers for few tasks": {"_training.candidates.ENOUGH_TASKS": 0}},
        ),
        Case(
            "vowels, 20 rows, all layers",
            loss_after(20, all_layers, vowels),
            {
                "a floor under the standard deviations": {
                    "_learners.all_layers.hyper_posterior.HyperPosterior._floor": 0
                },
            },
        ),
        Case(
            "50 unrelated planes, 20 rows, all layers",
            loss_after(20, all_layers, drawn(unrelated_planes, 50, 60, 40)),
            {
                "candidates": {
                    "_learners.all_layers.trainer.AllLayersTrainer._candidates": ((0.1, 0.4),)
                },
                "temperatures": {"_families.noise.Noise.temperatures": np.ones(1)},
            },
        ),
        Case(
            "digits, 50 rows, all layers",
            loss_after(50, all_layers, digits),
            {
                "a firm hold on the factors": {
                    "_learners.all_layers.hyper_posterior._FACTOR_UNIT": 1
                },
                "a lower KL coefficient": {
                    "_learners.all_layers.trainer.AllLayersTrainer.largest_kl_coefficient": 10
                },
            },
        ),
        Case(
            "2,000 planes, 10 rows",
            loss_after(10, all_layers, drawn(make_linear_tasks, 2000, 200, 20)),
            {
                "letting new tasks catch up": {"_learners.all_layers.trainer._CATCH_UP_ROUNDS": 0},
                "the low rank of all layers": {"_learners.sizing._MOST_FACTORS": 0},
            },
        ),
    ]


def last_layer_cases(coupon: Split) -> list[Case]:
    return [
        Case(
            "coupon, 11 rows",
            loss_after(11, last_layer, coupon),
            {
                "the last layer's lower KL coefficient": {
                    "_learners.last_layer.trainer.LastLayerTrainer.largest_kl_coefficient": 10
                },
            },
        ),
        Case(
            "sines, 5 rows",
            loss_after(5, regressor, drawn(make_sine_tasks, 150, 100)),
            {"the last layer's low rank": {"_learners.sizing._MOST_HEAD_FACTORS": 0}},
        ),
        Case(
            "ten brands, 20 rows",
            loss_after(20, last_layer, drawn(shoppers, 150, 100)),
            {"short steps to the sites": {"_families.links.Softmax.step_size": 1.0}},
        ),
        Case(
            "people with a profile of 60 answers, 5 rows",
            loss_after(5, regressor, drawn(profiled_people, 200, 200)),
            {
                "hiding columns that are constant within a task": {
                    "_learners.last_layer.episodic.EpisodicTrainer.hides_task_columns": False
                },
            },
        ),
        Case(
            "digits, 10 rows",
            loss_after(10, last_layer, digits),
            {
                "the class-symmetric head": {
                    "_training.candidates._of_last_layer": lambda family: [EpisodicTrainer]
                },
                "its steps on few rows": {
                    "_learners.last_layer.symmetric_head._MIN_SUPPORT_CHANCE": 1.0
                },
            },
        ),
    ]


def table_cases(cigarettes: pd.DataFrame) -> list[Case]:
    def nothing(*_: Any) -> None:
        return None

    def idle_cold_start(changes: Any, variance_factor: Any) -> ColdStart:
        return ColdStart(0 * changes, variance_factor**0)

    folder = "_learners.last_layer"
    return [
        Case(
            "table of mostly idle columns, RMSE",
            loss_on_table(mostly_idle_columns),
            {"the coefficients' own variances": {f"{folder}.mixed_model._COMMON_WEIGHT": 1e6}},
        ),
        Case(
            "table of buildings, RMSE",
            loss_on_table(first_tasks(nonlinear, 40)),
            # The best parameters then stay those of the first stage.
            {"the network": {f"{folder}.stopping.BestSoFar.consider": nothing}},
        ),
        Case(
            "large table of buildings, RMSE",
            loss_on_table(many_buildings),
            {"the head start on single rows": {f"{folder}.row_descent.RowDescent.run": nothing}},
        ),
        Case(
            "table of growth curves, RMSE",
            loss_on_table(first_tasks(growth_curves, 60)),
            {"a trend's bend": {"_training.columns._LEAST_T_OF_BEND": 1e9}},
        ),
        Case(
            "table of firms, RMSE on new tasks",
            loss_on_table(firms, new_tasks=True),
            {
                "the cold start": {f"{folder}.episodic_prior.ColdStart": idle_cold_start},
                "logarithms of skewed columns": {"_training.columns._LEAST_SKEW": np.inf},
            },
        ),
        Case(
            "table of cigarette sales, RMSE",
            loss_on_table(lambda _seed: cigarettes),
            {
                "the mixed-model start": {
                    f"{folder}.episodic_prior.EpisodicHyperPosterior.start_linear_part": nothing
                },
                "the drift": {f"{folder}.episodic.tasks_drift": nothing},
                "the trust in a trend": {"_training.columns._trust": lambda *_: 1.0},
                "the ridge for collinear columns": {f"{folder}.mixed_model._COLLINEAR_RIDGE": 0.0},
            },
        ),
        Case(
            "table of regions, interval score",
            loss_on_table(economy, _interval_score),
            {"the shared walk": {f"{folder}.over_time.SharedWalk.fit": nothing}},
        ),
        Case(
            "table of laboratories, interval score",
            loss_on_table(first_tasks(uneven_noise, 60), _interval_score),
            {
                "the noise factors": {
                    f"{folder}.episodic_prior._NOISE_UNIT": 0.0,
                    f"{folder}.episodic_prior._INITIAL_PRIOR_ROWS": 1e6,
                }
            },
        ),
    ]


def one_shot_cases(drawings: Split) -> list[Case]:
    convolutional = partial(last_layer, shared_classes=False, module=Conv4, max_iter=100)
    one_shot_loss = "_learners.last_layer.symmetric_head.SymmetricTrainer._one_shot_loss"
    return [
        Case(
            "unseen characters, 1 shot",
            loss_after(10, convolutional, drawings),
            {
                "the ridge for few shots": {"_families.links._SPARE_ROWS": 1e3},
                "the one-shot loss": {one_shot_loss: lambda *_: 0},
            },
        )
    ]


def no_prior_cases(school: Split) -> list[Case]:
    sines = drawn(make_sine_tasks, 1, 8, 200)
    without: dict[str, Patches] = {
        "a narrow prior": {"_training.from_scratch._NARROWING": 1.0},
        "choosing a KL weight": {"_training.from_scratch._MIN_ROWS_TO_CHOOSE": 10**6},
    }
    return [
        Case("sines, alone on 100 rows", loss_without_prior(100, sines), without),
        Case("schools, alone on 40 rows", loss_without_prior(40, school), without),
    ]


def guarantee_cases(coupon: Split) -> list[Case]:
    return [
        Case(
            "coupon, allowance of the hold-out",
            allowance(last_layer, coupon, method="holdout"),
            {
                "several splits": {"_certificates.holdout._MOST_SPLITS": 1},
                "the steady bet": {"bounds._betting_limits._STEADY_STAKE": 0.0},
            },
        ),
        Case(
            "digits, allowance of KLBound",
            allowance(last_layer, digits, bound="kl"),
            {"the uneven shares of delta": {"bounds._combinators._POOLED_TASK_SHARE": 0.5}},
        ),
    ]


def cases(
    coupon: Split, school: Split, vowels: Split, drawings: Split, cigarettes: pd.DataFrame
) -> list[Case]:
    return [
        *all_layers_cases(vowels),
        *last_layer_cases(coupon),
        *table_cases(cigarettes),
        *one_shot_cases(drawings),
        *no_prior_cases(school),
        *guarantee_cases(coupon),
    ]


def _over_seeds(measure: Measure, patches: Patches) -> list[float]:
    with ExitStack() as stack:
        for name, value in patches.items():
            stack.enter_context(patch(f"skmeta.{name}", value))
        return [measure(seed) for seed in range(N_SEEDS)]


def _print_rows(case: Case) -> None:
    """For each heuristic, print the mean change without it, and that mean's standard error."""
    losses = np.array(remember(f"heuristics-{case.name}", _over_seeds, case.measure, {}))
    for heuristic, patches in case.without.items():
        key = f"heuristics-{case.name}-{heuristic}"
        changes = remember(key, _over_seeds, case.measure, patches) - losses
        standard_error = changes.std(ddof=1) / N_SEEDS**0.5
        print(
            f"| {case.name} | {losses.mean():.3f} | {heuristic} "
            f"| {changes.mean():+.3f} ± {standard_error:.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs=5)
    parser.add_argument("--only", default="", help="run the measurements whose names contain this")
    args = parser.parse_args()
    *tables, omniglot, panel = args.paths
    splits = [*map(from_table, tables), characters(omniglot)]
    warnings.simplefilter("ignore", UserWarning)  # no task is held out
    print("| measurement | as it is | without | change |\n|" + "---|" * 4)
    for case in cases(*splits, cigarettes=scoring.split(pd.read_csv(panel)).train):
        if args.only in case.name:
            _print_rows(case)
