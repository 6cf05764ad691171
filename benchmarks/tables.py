"""The default, each learner and the usual baselines on real tables, in five folds over tasks.

python -m benchmarks.tables coupon.csv computer.csv ... [--auc landmine]

Each file has the columns `task` and `label`, and numeric features.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold

from benchmarks.results import remember
from benchmarks.table_baselines import (
    BASELINES,
    BINARY_BASELINES,
    Episode,
    Method,
    Task,
    draw_episodes,
    log_loss,
)
from skmeta import PACBayesMetaClassifier, split_tasks


def read_tasks(path: str) -> list[Task]:
    table = pd.read_csv(path)
    codes = np.unique(table.pop("label"), return_inverse=True)[1]
    groups = table.pop("task")
    return split_tasks(table.to_numpy(float), codes, groups)


def skmeta_method(
    tasks: list[Task], episodes: list[Episode], n_classes: int, layers: str = "auto"
) -> list[np.ndarray]:
    meta = PACBayesMetaClassifier(adapt_layers=layers, holdout=0, random_state=0).fit(tasks)
    models = meta.adapt_many([episode.support for episode in episodes])
    return [m.predict_proba(e.query[0]) for m, e in zip(models, episodes, strict=True)]


def _measure(method: Method, tasks: list[Task], auc: bool) -> list[list[float]]:
    """Each task's fold, score and log loss."""
    n_classes, rng, rows = max(y.max() for _, y in tasks) + 1, np.random.default_rng(0), []
    for fold, (train, test) in enumerate(KFold(5, shuffle=True, random_state=0).split(tasks)):
        episodes = draw_episodes([tasks[i] for i in test], rng)
        answers = method([tasks[i] for i in train], episodes, n_classes)
        for episode, p in zip(episodes, answers, strict=True):
            y = episode.query[1]
            score = roc_auc_score(y, p[:, 1]) if auc else np.mean(p.argmax(1) == y)
            rows.append([test[episode.task], fold, 100 * score, log_loss(y, p)])
    return pd.DataFrame(rows).groupby(0).mean().to_numpy().tolist()


def _cells(ours: np.ndarray, theirs: np.ndarray) -> str:
    """The score and the log loss, each with the default's lead and its paired standard error."""
    lead = (ours - theirs)[:, 1:] * [1, -1]
    mean, error = lead.mean(0), lead.std(0, ddof=1) / np.sqrt(len(lead))
    return (
        f"{theirs[:, 1].mean():.1f} | {mean[0]:+.1f} ± {error[0]:.1f} "
        f"| {theirs[:, 2].mean():.3f} | {mean[1]:+.3f} ± {error[1]:.3f}"
    )


def report(path: str, auc: bool) -> None:
    name, tasks = Path(path).name.split(".")[0], read_tasks(path)
    methods = {layers: partial(skmeta_method, layers=layers) for layers in ("auto", "all", "last")}
    methods |= BASELINES | (BINARY_BASELINES if max(y.max() for _, y in tasks) == 1 else {})
    columns = f"{'AUC' if auc else 'accuracy'} | lead | log loss | lead"
    print(f"\n{name}\n\n| method | {columns} | first fold: {columns} |\n|" + "---|" * 9)
    results = {}
    for method, run in methods.items():
        results[method] = np.array(remember(f"table-{name}-{method}", _measure, run, tasks, auc))
        pair = np.array([results["auto"], results[method]])
        first_fold = pair[:, pair[0, :, 0] == 0]
        print(f"| {method} | {_cells(*pair)} | {_cells(*first_fold)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--auc", nargs="*", default=[], help="tables to score by ROC AUC")
    args = parser.parse_args()
    for table_path in args.paths:
        report(table_path, any(name in table_path for name in args.auc))
