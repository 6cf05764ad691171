"""What each tuned heuristic earns: a loss as things are, and its change without the heuristic.

python -m benchmarks.heuristics coupon.csv school.csv deterding.csv omniglot.npz

It uses only training tasks of the other benchmarks, and each seed scores another quarter of them.
"""

import argparse
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.base import is_regressor
from sklearn.model_selection import KFold, train_test_split

from benchmarks.few_shot import as_pool
from benchmarks.results import remember
from benchmarks.table_baselines import Task, log_loss
from skmeta import PACBayesMetaClassifier, PACBayesMetaRegressor, PACBayesRegressor, split_tasks
from skmeta._training import candidates
from skmeta.datasets import load_digits_tasks, make_episodes, make_linear_tasks, make_sine_tasks
from skmeta.nn import Conv4

N_SEEDS = 4
Split = Callable[[int], list[list[Task]]]  # from a seed to training tasks and test tasks
last = partial(PACBayesMetaClassifier, adapt_layers="last", holdout=0)
every = partial(PACBayesMetaClassifier, adapt_layers="all", holdout=0)
numbers = partial(PACBayesMetaRegressor, adapt_layers="last", holdout=0)
own = partial(last, shared_classes=False)


def _loss_of(model: Any, X: np.ndarray, y: np.ndarray) -> float:
    if is_regressor(model):
        return -norm.logpdf(y, *model.predict(X, return_std=True)).mean()
    return log_loss(np.searchsorted(model.classes_, y), model.predict_proba(X))


def _error_rate(model: Any, X: np.ndarray, y: np.ndarray) -> float:
    return 1 - model.score(X, y)


def _missed(model: Any, X: np.ndarray, y: np.ndarray) -> float:
    low, high = model.predict_interval(X).T
    return np.mean((y < low) | (y > high))


def after(n_rows: int, make: Callable, split: Split, seed: int, loss: Callable = _loss_of) -> float:
    """The loss after so many rows of a new task."""
    training, test = split(seed)
    meta = make(random_state=seed).fit(training)
    models = meta.adapt_many([(X[:n_rows], y[:n_rows]) for X, y in test])
    pairs = zip(models, test, strict=True)
    return float(np.mean([loss(model, X[n_rows:], y[n_rows:]) for model, (X, y) in pairs]))


def certificate(options: dict[str, Any], make: Callable, split: Split, seed: int) -> float:
    training, test = split(seed)
    return make(random_state=seed).fit(training).certify(test, **options).value


def alone(n_rows: int, split: Split, seed: int) -> float:
    """The log loss of a regressor with no prior."""
    fit = PACBayesRegressor(random_state=seed).fit
    tasks = [(X, y) for X, y in split(seed)[1] if len(y) > 1.5 * n_rows][:8]
    return float(
        np.mean([_loss_of(fit(X[:n_rows], y[:n_rows]), X[n_rows:], y[n_rows:]) for X, y in tasks])
    )


def from_table(path: str) -> Split:
    table = pd.read_csv(path).sample(frac=1, random_state=0).sort_values("task", kind="stable")
    tasks = [(X.to_numpy(float), y.to_numpy()) for X, y in split_tasks(table, "label", "task")]
    first_fold = next(KFold(5, shuffle=True, random_state=0).split(tasks))[0]
    return lambda seed: train_test_split([tasks[i] for i in first_fold], random_state=seed)


def drawn(make: Callable, n_training: int, n_test: int, *sizes: int) -> Split:
    return lambda s: [
        make(n, *sizes, random_state=100 + 2 * s + i) for i, n in enumerate((n_training, n_test))
    ]


def profiles(n_tasks: int, random_state: int) -> list[Task]:
    """Twelve columns describe the task, and one of them matters."""
    rng = np.random.default_rng(random_state)
    profile, x = rng.normal(size=(n_tasks, 1, 12)), rng.normal(size=(n_tasks, 10, 1))
    y = (
        2 * profile[..., 0]
        + rng.normal(size=(n_tasks, 1))
        + x[..., 0]
        + 0.3 * rng.normal(size=x.shape[:2])
    )
    return list(zip(np.concatenate([x, profile.repeat(10, 1)], 2), y, strict=True))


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
        load_digits_tasks(n, 200, subset=s, random_state=seed)
        for n, s in ((20, "train"), (40, "new"))
    ]


def cases(
    coupon: Split, school: Split, vowels: Split, drawings: Split
) -> dict[tuple[str, Callable], dict]:
    """For each measurement, what to leave out, and what to replace in skmeta to do so."""
    sines, planes = drawn(make_sine_tasks, 150, 100), drawn(make_linear_tasks, 2000, 200, 20)
    few_sines = drawn(make_sine_tasks, 20, 100)
    unrelated = drawn(partial(make_linear_tasks, spread=1.0), 30, 100, 40)
    like_extremes = partial(make_linear_tasks, n_features=10, spread=1.0, noise=0.1)
    convolutional = partial(own, module=Conv4, max_iter=100)
    blind, trainer = "_learners.last_layer.symmetric_head.", "_learners.all_layers.trainer."
    options = "_training.candidates._OPTIONS_FOR_NUMBERS"
    widen = "_families.additive._WIDENINGS"
    ordinary = [partial(candidates.LastLayerTrainer, options=candidates.HeadOptions())]
    stiff, free = ((one,) for one in candidates._OPTIONS_FOR_NUMBERS)
    return {
        ("coupon, 11 rows", partial(after, 11, last, coupon)): {
            "the last layer's lower price": {
                "_learners.last_layer.trainer.LastLayerTrainer.largest_kl_coefficient": 10
            },
            "training on the validation tasks": {"_training.fitting.VALIDATE_AT": 1.0},
        },
        ("30 unrelated planes, no rows", partial(after, 0, last, unrelated)): {
            "shrinking the prior's own answers": {"_families.noise._SLOPES": np.ones(1)}
        },
        (
            "vowels, error rate after 20 rows, by default",
            partial(after, 20, PACBayesMetaClassifier, vowels, loss=_error_rate),
        ): {"all layers for few tasks": {"_training.candidates.ENOUGH_TASKS": 0}},
        ("vowels, 20 rows, all layers", partial(after, 20, every, vowels)): {
            "a floor under the spread": {
                "_learners.all_layers.hyper_posterior.HyperPosterior._floor": 0
            },
        },
        (
            "50 unrelated planes, 20 rows, all layers",
            partial(after, 20, every, drawn(like_extremes, 50, 60, 40)),
        ): {
            "candidates": {trainer + "AllLayersTrainer._candidates": ((0.1, 0.4),)},
            "temperatures": {"_families.noise.Noise.temperatures": np.ones(1)},
        },
        ("digits, 50 rows, all layers", partial(after, 50, every, digits)): {
            "a firm hold on the factors": {"_learners.all_layers.hyper_posterior._FACTOR_UNIT": 1},
            "a lower price": {trainer + "AllLayersTrainer.largest_kl_coefficient": 10},
        },
        ("2,000 planes, 10 rows", partial(after, 10, every, planes)): {
            "letting new tasks catch up": {trainer + "_CATCH_UP_ROUNDS": 0},
            "the low rank of all layers": {"_learners.sizing._MOST_FACTORS": 0},
        },
        ("profiles, 3 rows", partial(after, 3, numbers, drawn(profiles, 100, 200))): {
            "hiding columns that name a task": {"_learners.task_columns._MOST_HIDDEN": 0.0},
            "the stiff recipe": {options: free},
        },
        ("sines, 5 rows", partial(after, 5, numbers, sines)): {
            "the free recipe": {options: stiff},
            "the last layer's low rank": {"_learners.sizing._MOST_HEAD_FACTORS": 0},
        },
        ("20 sines, outside 90% intervals", partial(after, 5, numbers, few_sines, loss=_missed)): {
            "widening": {widen: np.ones(1)},
        },
        ("vowels, 20 rows", partial(after, 20, last, vowels)): {
            "short steps to the sites": {"_families.links.Softmax.step_size": 1.0},
        },
        ("sines, alone on 100 rows", partial(alone, 100, drawn(make_sine_tasks, 1, 8, 200))): {
            "a narrow prior": {"_training.untrained._FIRST_SPREAD": 1.0},
            "choosing a KL weight": {"_training.untrained._FEWEST_TO_CHOOSE": 10**6},
        },
        ("schools, alone on 40 rows", partial(alone, 40, school)): {
            "a narrow prior": {"_training.untrained._FIRST_SPREAD": 1.0},
            "choosing a KL weight": {"_training.untrained._FEWEST_TO_CHOOSE": 10**6},
        },
        ("unseen characters, 1 shot", partial(after, 10, convolutional, drawings)): {
            "the ridge for few shots": {"_families.links._SPARE_ROWS": 1e3},
            "the one-shot loss": {blind + "SymmetricTrainer._one_shot_loss": lambda *_: 0},
        },
        ("digits, 10 rows", partial(after, 10, last, digits)): {
            "the blind head": {"_training.candidates._of_last_layer": lambda family: ordinary},
            "its steps on few rows": {blind + "_FEWEST_KEPT": 1.0},
        },
        (
            "coupon, hold-out certificate",
            partial(certificate, {"method": "holdout"}, last, coupon),
        ): {
            "several splits": {"_certificates.holdout._MOST_SPLITS": 1},
            "the steady bet": {"bounds._betting._STEADY_STAKE": 0.0},
        },
        ("digits, KLBound", partial(certificate, {"bound": "kl"}, last, digits)): {
            "the uneven shares of delta": {"bounds._combinators._POOLED_SHARE": 0.5}
        },
    }


def _measure(measure: Callable[[int], float], patches: dict[str, Any]) -> list[float]:
    with ExitStack() as stack:
        for name, value in patches.items():
            stack.enter_context(patch(f"skmeta.{name}", value))
        return [measure(seed) for seed in range(N_SEEDS)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs=4)
    parser.add_argument("--only", default="", help="run the measurements whose names contain this")
    args = parser.parse_args()
    *tables, omniglot = args.paths
    splits = [*map(from_table, tables), characters(omniglot)]
    warnings.simplefilter("ignore", UserWarning)  # no task is held out
    print("| measurement | as it is | without | change |\n|" + "---|" * 4)
    for (name, run), variants in cases(*splits).items():
        if args.only not in name:
            continue
        base = np.array(remember(f"heuristics-{name}", _measure, run, {}))
        for variant, changes in variants.items():
            change = remember(f"heuristics-{name}-{variant}", _measure, run, changes) - base
            error = change.std(ddof=1) / N_SEEDS**0.5
            print(
                f"| {name} | {base.mean():.3f} | {variant} | {change.mean():+.3f} ± {error:.3f} |",
                flush=True,
            )
