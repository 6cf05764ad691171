"""What each guard against a collapsing spread earns in the all-layers learner.

python -m benchmarks.ablation coupon.csv computer.csv ...

It uses only the training tasks of the first fold of benchmarks.tables. Each of five seeds scores
another quarter of them.
"""

import argparse
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from sklearn.model_selection import KFold, train_test_split

from benchmarks.results import remember
from benchmarks.table_baselines import Task, draw_episodes, log_loss
from benchmarks.tables import read_tasks
from skmeta import PACBayesMetaClassifier
from skmeta._learners.all_layers.choice import Choice, Temperatures
from skmeta._learners.kl_price import meta_tangent
from skmeta.datasets import load_digits_tasks

N_SEEDS = 5
FIXED = {"kl_weight": 0.3}
NO_FLOOR = {
    "all_layers.hyper_posterior.HyperPosterior._floor": 0.0,
    "all_layers.hyper_posterior._SPREAD_ABOVE_FLOOR": 0.3,
}
# What to compare with, the estimator's parameters, and what to replace in skmeta._learners.
VARIANTS: dict[str, tuple[str, dict, dict]] = {
    "as it is": ("as it is", {}, {}),
    "no squeeze": (
        "as it is",
        {},
        {
            "trainer.meta_tangent": lambda bound, terms, _, most: meta_tangent(
                bound, terms, 1.0, most
            )
        },
    ),
    "no floor": ("as it is", {}, NO_FLOOR),
    "one candidate": (
        "as it is",
        {},
        {"all_layers.trainer.AllLayersTrainer._candidates": ((0.4, 0.4),)},
    ),
    "kl_weight=0.3": ("kl_weight=0.3", FIXED, {}),
    "that, with no floor": ("kl_weight=0.3", FIXED, NO_FLOOR),
    "that, with no added spread": (
        "kl_weight=0.3",
        FIXED,
        {"all_layers.choice.Choice.assumed": lambda weight, _: Choice(weight, 0.0, Temperatures())},
    ),
}


def _log_loss(
    tasks: list[Task], seed: int, params: dict[str, Any], patches: dict[str, Any]
) -> float:
    training, test = train_test_split(tasks, test_size=0.25, random_state=seed)
    meta = PACBayesMetaClassifier(adapt_layers="all", holdout=0, random_state=seed, **params)
    with ExitStack() as stack:
        for name, value in patches.items():
            stack.enter_context(patch(f"skmeta._learners.{name}", value))
        meta.fit(training)
    episodes = draw_episodes(test, np.random.default_rng(seed))
    pairs = zip(meta.adapt_many([episode.support for episode in episodes]), episodes, strict=True)
    losses = [log_loss(e.query[1], model.predict_proba(e.query[0])) for model, e in pairs]
    owners = [episode.task for episode in episodes]
    return float(np.mean(np.bincount(owners, losses) / np.bincount(owners)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*")
    data = {"digits": load_digits_tasks(16, 200, random_state=0)}
    for path in parser.parse_args().paths:
        table = read_tasks(path)
        first_fold = next(KFold(5, shuffle=True, random_state=0).split(table))[0]
        data[Path(path).name.split(".")[0]] = [table[i] for i in first_fold]
    print("| data | " + " | ".join(VARIANTS) + " |\n|" + "---|" * (1 + len(VARIANTS)))
    for name, all_tasks in data.items():
        results, cells = {}, []
        for variant, (base, *changes) in VARIANTS.items():
            saved = [
                remember(f"ablation-{name}-{variant}-{seed}", _log_loss, all_tasks, seed, *changes)
                for seed in range(N_SEEDS)
            ]
            results[variant] = np.array(saved)
            change = results[variant] - results[base]
            error = change.std(ddof=1) / np.sqrt(len(change))
            text = f"{change.mean():+.3f} ± {error:.3f}"
            cells.append(f"{np.mean(saved):.3f}" if variant == base else text)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
