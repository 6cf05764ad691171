"""Six tables of 20,000 to 280,000 rows, beside LightGBM.

python -m benchmarks.large_tables FOLDER [--pooled] [--table flights]

The folder has a .csv.gz for each table, with `task`, `label`, any `time`, and raw features.
"""

import argparse
import copy
import warnings
from collections.abc import Callable
from pathlib import Path
from time import process_time
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, mean_poisson_deviance, roc_auc_score

from benchmarks.boosting import Booster
from benchmarks.results import remember
from skmeta import GroupedClassifier, GroupedRegressor


class Source(NamedTuple):
    objective: str
    categories: list[str]  # that look like numbers
    best: tuple[float, float, float]  # of LightGBM, CatBoost and GPBoost, from separate runs


TABLES = {
    "assist09": Source("binary", ["item_id", "skill_id"], (0.5464, 0.6026, 0.5884)),
    "statics": Source("binary", ["item_id", "skill_id"], (0.4461, 0.4580, 0.4481)),
    "flights": Source("binary", ["flight"], (0.4496, 0.4703, 0.4707)),
    "insteval": Source("l2", ["lecturer", "dept"], (1.2051, 1.2424, 1.2186)),
    "spotify": Source("l2", ["album_id", "playlist_id"], (0.0867, 0.0928, 0.0881)),
    "randhie": Source("poisson", ["plan", "site"], (3.5287, 4.7132, 4.2474)),
}


class Parts(NamedTuple):
    """Known tasks' first and later rows, and the first, the later and all rows of new tasks."""

    train: pd.DataFrame
    test: pd.DataFrame
    support: pd.DataFrame
    scored: pd.DataFrame
    new: pd.DataFrame


def load(folder: str, name: str, seed: int = 0) -> Parts:
    """A fifth of the tasks are new, with up to 10 first rows. The others' last quarter is later."""
    table, rng = pd.read_csv(Path(folder) / f"{name}.csv.gz"), np.random.default_rng(seed)
    ids = np.sort(table["task"].unique())
    new_ids = rng.permutation(ids)[: len(ids) // 5]
    if "time" in table:
        table = table.sort_values("time", kind="stable")
    else:
        table = table.iloc[rng.permutation(len(table))]
    by_task, is_new = table.groupby("task")["task"], table["task"].isin(new_ids)
    place, size = by_task.cumcount(), by_task.transform("size")
    is_later, is_first = place >= size - (size + 1) // 4, place < np.minimum(10, size // 2)
    masks = (
        ~is_new & ~is_later,
        ~is_new & is_later,
        is_new & is_first,
        is_new & ~is_first & (size > 1),
        is_new,
    )
    return Parts(*(table[mask] for mask in masks))


def features(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.drop(columns="label")


def fitted(name: str, train: pd.DataFrame, pooled: bool = False, seed: int = 0) -> Any:
    source = TABLES[name]
    is_binary = source.objective == "binary"
    trees = HistGradientBoostingClassifier if is_binary else HistGradientBoostingRegressor
    return (GroupedClassifier if is_binary else GroupedRegressor)(
        groups="task",
        order_by="time" if "time" in train else None,
        categorical_features=source.categories,
        pooled_estimator=trees() if pooled else None,
        random_state=seed,
    ).fit(features(train), train["label"])


def answers(model: Any, X: pd.DataFrame) -> np.ndarray:
    return model.predict_proba(X)[:, 1] if hasattr(model, "predict_proba") else model.predict(X)


def _one_row_ms(predict: Callable, X: pd.DataFrame) -> float:
    times = []
    for place in np.linspace(0, len(X) - 1, 21).astype(int):
        row, start = X.iloc[[place]], process_time()
        predict(row)
        times.append(process_time() - start)
    return 1e3 * float(np.median(times))


def _measured(name: str, parts: Parts, fit: Callable[[], Any]) -> dict[str, Any]:
    start, objective = process_time(), TABLES[name].objective
    model, seconds = fit(), process_time() - start
    later = copy.copy(model).partial_fit(features(parts.support), parts.support["label"])
    cases = (model, parts.test), (model, parts.scored), (later, parts.scored)
    pairs = [(rows["label"], answers(each, features(rows))) for each, rows in cases]
    return {
        "losses": [
            log_loss(y, p) if objective == "binary" else np.sqrt(np.mean((y - p) ** 2))
            for y, p in pairs
        ],
        "deviances": [
            mean_poisson_deviance(y, p.clip(1e-6)) for y, p in pairs if objective == "poisson"
        ],
        "seconds": seconds,
        "one row": _one_row_ms(lambda row: answers(model, row), features(parts.test)),
    }


def _auc_from_earlier_rows(model: Any, parts: Parts, n_rows: int = 6000) -> float:
    """For some rows of new tasks. Each gets an id of its own, and its task's 128 rows before it."""
    new = pd.concat([parts.support, parts.scored]).sort_values(["task", "time"], kind="stable")
    chosen = np.random.default_rng(0).permutation(len(new))[:n_rows]
    counts = np.minimum(new.groupby("task").cumcount().to_numpy()[chosen], 128)
    earlier = np.concatenate(
        [np.arange(row - n, row) for row, n in zip(chosen, counts, strict=True)]
    )
    past, ids = new.iloc[earlier], -1 - np.arange(len(chosen))
    model = copy.copy(model).partial_fit(
        features(past).assign(task=ids.repeat(counts)), past["label"]
    )
    asked = new.iloc[chosen]
    return roc_auc_score(asked["label"], answers(model, features(asked).assign(task=ids)))


def ours(folder: str, name: str, pooled: bool) -> dict[str, Any]:
    parts, models = load(folder, name), []
    found = _measured(
        name, parts, lambda: models.append(fitted(name, parts.train, pooled)) or models[0]
    )  # type: ignore[func-returns-value]
    is_tutored = name in ("assist09", "statics")
    found["auc"] = _auc_from_earlier_rows(models[0], parts) if is_tutored and not pooled else None
    return found | {
        "certified": models[0].certified_bound_,
        "constant": models[0].certificate_.baseline,
    }


def theirs(folder: str, name: str) -> dict[str, Any]:
    parts, source = load(folder, name), TABLES[name]
    booster = Booster(source.objective, source.categories)
    return _measured(name, parts, lambda: booster.fit(features(parts.train), parts.train["label"]))


def _cells(values: Any, digits: int = 3) -> str:
    return " ".join(f"{value:.{digits}f}" for value in values)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--pooled", action="store_true", help="with histogram boosting inside")
    parser.add_argument("--table", nargs="+", default=list(TABLES), choices=list(TABLES))
    options, ratios, totals = parser.parse_args(), [], np.zeros(4)
    warnings.simplefilter("ignore", UserWarning)
    print(
        "| table | skmeta | LightGBM | fit, s | one row, ms | certified; a constant |\n|"
        + "---|" * 6
    )
    for name in options.table:
        own = remember(f"large-{name}-{options.pooled}", ours, options.folder, name, options.pooled)
        other = remember(f"large-{name}-lightgbm", theirs, options.folder, name)
        best = np.minimum(TABLES[name].best, other["losses"])
        ratios.append(own["losses"] / best)
        times = np.array([each[key] for key in ("seconds", "one row") for each in (own, other)])
        totals += times
        cells = (
            _cells(ratios[-1]),
            _cells(other["losses"] / best),
            *(f"{a:.1f}; {b:.1f}" for a, b in times.reshape(2, 2)),
        )
        print(
            f"| {name} | {' | '.join(cells)} | {own['certified']:.3f}; {own['constant']:.3f} |",
            flush=True,
        )
        if own["auc"]:
            print(f"  AUC from earlier rows: {own['auc']:.3f}")
        if own["deviances"]:
            print(
                "  Poisson deviance:", *(_cells(each["deviances"]) + ";" for each in (own, other))
            )
    print(f"Geometric mean {np.exp(np.log(ratios).mean()):.3f}, largest {np.max(ratios):.3f}.")
    print("Times LightGBM's time, to fit and for one row:", _cells(totals[::2] / totals[1::2], 1))
