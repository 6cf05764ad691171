"""Six tables of 20,000 to 280,000 rows, beside LightGBM.

python -m benchmarks.large_tables FOLDER [--table flights] [--seeds 3] [--holdout 0] [--pooled]

The folder has a .csv.gz for each table, in the form that `scoring` describes. A cell is the log
loss or the RMSE over the best rival's, averaged over the model's seeds. The split is the same for
every seed.
"""

import argparse
import copy
import warnings
from time import process_time
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import roc_auc_score

from benchmarks.boosting import Booster
from benchmarks.grouped_runs import (
    add_run_options,
    fit_default,
    print_headings,
    print_row,
    print_summary,
    three_decimals,
)
from benchmarks.results import remember
from benchmarks.scoring import (
    CASES,
    Kind,
    Parts,
    features,
    loss,
    positions_in_tasks,
    predictions,
    read_table,
    split,
    three_predictions,
)


class Source(NamedTuple):
    objective: str  # LightGBM's
    categories: list[str]  # the columns of numbers that are categories
    best_losses: tuple[float, float, float]  # of LightGBM, CatBoost and GPBoost, in separate runs

    @property
    def kind(self) -> Kind:
        """Counts are scored as numbers here, since `best_losses` holds their RMSE."""
        return "binary" if self.objective == "binary" else "number"


TABLES = {
    "assist09": Source("binary", ["item_id", "skill_id"], (0.5464, 0.6026, 0.5884)),
    "statics": Source("binary", ["item_id", "skill_id"], (0.4461, 0.4580, 0.4481)),
    "flights": Source("binary", ["flight"], (0.4496, 0.4703, 0.4707)),
    "insteval": Source("l2", ["lecturer", "dept"], (1.2051, 1.2424, 1.2186)),
    "spotify": Source("l2", ["album_id", "playlist_id"], (0.0867, 0.0928, 0.0881)),
    "randhie": Source("poisson", ["plan", "site"], (3.5287, 4.7132, 4.2474)),
}

# On students' answers, papers report the AUC of each answer predicted from the earlier ones. Every
# scored answer needs a copy of its past, so a sample is scored, and the past is cut short.
TUTORING_TABLES = ("assist09", "statics")
N_AUC_ROWS, MAX_EARLIER_ROWS = 6000, 128
TIMES = ("seconds", "one row", "many rows")


def fit_skmeta(
    name: str, train: pd.DataFrame, *, seed: int, holdout: float | None = None, pooled: bool = False
) -> Any:
    source = TABLES[name]
    is_binary = source.kind == "binary"
    trees = HistGradientBoostingClassifier if is_binary else HistGradientBoostingRegressor
    return fit_default(
        train,
        source.kind,
        seed=seed,
        holdout=holdout,
        categorical_features=source.categories,
        pooled_estimator=trees() if pooled else None,
    )


def one_row_ms(model: Any, X: pd.DataFrame) -> float:
    """The median CPU time to predict a single row."""
    seconds = []
    for position in np.linspace(0, len(X) - 1, 101).astype(int):
        row = X.iloc[[position]]
        start = process_time()
        predictions(model, row)
        seconds.append(process_time() - start)
    return 1e3 * float(np.median(seconds))


def many_rows_ms(model: Any, X: pd.DataFrame) -> float:
    """The CPU time to predict all rows in one call."""
    start = process_time()
    predictions(model, X)
    return 1e3 * (process_time() - start)


def score(model: Any, parts: Parts, source: Source) -> dict[str, Any]:
    cases = three_predictions(model, parts)
    result = {
        "losses": [loss(y, predicted, source.kind) for y, predicted in cases],
        "one row": one_row_ms(model, features(parts.test)),
        "many rows": many_rows_ms(model, features(parts.test)),
    }
    if source.objective == "poisson":
        result["deviances"] = [loss(y, predicted, "count") ** 2 for y, predicted in cases]
    return result


def auc_from_earlier_rows(model: Any, parts: Parts) -> float:
    """The AUC on rows of new tasks. Each row becomes a task that holds only the rows before it."""
    new = pd.concat([parts.support, parts.scored]).sort_values(["task", "time"], kind="stable")
    chosen = np.random.default_rng(0).permutation(len(new))[:N_AUC_ROWS]
    position, _ = positions_in_tasks(new)
    n_earlier = np.minimum(position[chosen], MAX_EARLIER_ROWS)
    earlier = [np.arange(row - n, row) for row, n in zip(chosen, n_earlier, strict=True)]
    unused_ids = -1 - np.arange(len(chosen))

    past = new.iloc[np.concatenate(earlier)].assign(task=unused_ids.repeat(n_earlier))
    model = copy.copy(model).partial_fit(features(past), past["label"])
    # The rows keep their time, so the model knows how long ago the task's last row was.
    asked = new.iloc[chosen].assign(task=unused_ids)
    return roc_auc_score(asked["label"], predictions(model, features(asked)))


def measure_skmeta(
    name: str, parts: Parts, *, seed: int, holdout: float | None, pooled: bool
) -> dict[str, Any]:
    start = process_time()
    model = fit_skmeta(name, parts.train, seed=seed, holdout=holdout, pooled=pooled)
    result = {"seconds": process_time() - start, **score(model, parts, TABLES[name])}
    result["certified"] = model.certified_bound_
    result["constant"] = model.certificate_.baseline
    if name in TUTORING_TABLES and not pooled:
        result["auc"] = auc_from_earlier_rows(model, parts)
    return result


def measure_lightgbm(name: str, parts: Parts) -> dict[str, Any]:
    source = TABLES[name]
    start = process_time()
    booster = Booster(source.objective, source.categories)
    booster.fit(features(parts.train), parts.train["label"])
    return {"seconds": process_time() - start, **score(booster, parts, source)}


def mean_over_seeds(runs: list[dict[str, Any]]) -> dict[str, Any]:
    """A figure that is None, as the baseline of a vacuous certificate may be, becomes NaN."""
    return {key: np.array([run[key] for run in runs], dtype=float).mean(axis=0) for key in runs[0]}


def print_model_row(label: str, result: dict[str, Any], best_losses: np.ndarray) -> None:
    notes = []
    if "certified" in result:
        notes.append(f"certified {result['certified']:.3f}, a constant {result['constant']:.3f}")
    if "auc" in result:
        notes.append(f"AUC from earlier rows {result['auc']:.3f}")
    if "deviances" in result:
        notes.append("Poisson deviance " + " ".join(three_decimals(result["deviances"])))
    ratios = three_decimals(result["losses"] / best_losses)
    times = f"{result['seconds']:.1f}", f"{result['one row']:.2f}", f"{result['many rows']:.0f}"
    print_row(label, *ratios, *times, "; ".join(notes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--table", nargs="+", default=list(TABLES), choices=list(TABLES))
    parser.add_argument("--pooled", action="store_true", help="with histogram boosting inside")
    add_run_options(parser)
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)

    print_headings("table", *CASES, "fit, s", "one row, ms", "many rows, ms", "notes")
    ratios = {}
    our_times, their_times = np.zeros(len(TIMES)), np.zeros(len(TIMES))
    for name in options.table:
        parts = split(read_table(options.folder, name))
        runs = [
            remember(
                f"large-{name}-{options.pooled}-{options.holdout}-{seed}",
                measure_skmeta,
                name,
                parts,
                seed=seed,
                holdout=options.holdout,
                pooled=options.pooled,
            )
            for seed in options.seeds
        ]
        ours = mean_over_seeds(runs)
        theirs = remember(f"large-{name}-lightgbm", measure_lightgbm, name, parts)
        best_losses = np.minimum(TABLES[name].best_losses, theirs["losses"])
        ratios[name] = ours["losses"] / best_losses
        our_times += [ours[name] for name in TIMES]
        their_times += [theirs[name] for name in TIMES]
        print_model_row(name, ours, best_losses)
        print_model_row(f"{name}: LightGBM", theirs, best_losses)
    print_summary(ratios)
    to_fit, for_one, for_many = our_times / their_times
    print(
        f"Times LightGBM's time, over all tables: {to_fit:.2f} to fit, {for_one:.2f} for one row, "
        f"and {for_many:.2f} for many."
    )


if __name__ == "__main__":
    main()
