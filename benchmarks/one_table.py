"""GroupedClassifier beside LightGBM with the id, on the coupon survey as published.

python -m benchmarks.one_table in-vehicle-coupon-recommendation.csv [--splits 0 1 2 3 4]

It needs the benchmark extra.
"""

import argparse
import copy
import pickle
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.metrics import log_loss

from benchmarks.results import remember
from skmeta import GroupedClassifier

N_KNOWN, N_ROWS, NEW_ROWS = 400, 11, (0, 3, 11)


def read_survey(path: str) -> pd.DataFrame:
    """A person is a run of rows with the same profile, whose columns are kept."""
    table = pd.read_csv(path)
    profile = table.loc[:, "gender":"Restaurant20To50"].astype(str).fillna("")
    table["person"] = (profile != profile.shift()).any(axis=1).cumsum()
    return table[table.groupby("person")["Y"].transform("size").between(N_ROWS + 1, 22)]


def measure(table: pd.DataFrame, seed: int, **params: Any) -> dict[str, list[float]]:
    """Log losses on the rows after the eleventh, of known people and then of new ones."""
    table = table.sample(frac=1, random_state=seed)  # the survey asks in a fixed order
    known = table["person"].isin(
        np.random.default_rng(seed).permutation(table["person"].unique())[:N_KNOWN]
    )
    turn, X, y = table.groupby("person").cumcount(), table.drop(columns="Y"), table["Y"]
    coded = X.astype(dict.fromkeys([*X.select_dtypes(exclude="number"), "person"], "category"))
    first = known & (turn < N_ROWS)
    fitted = (
        GroupedClassifier(groups="person", random_state=seed)
        .set_params(**params)
        .fit(X[first], y[first])
    )
    losses: dict[str, list[float]] = {"skmeta": [], "LightGBM": []}
    for people, n_rows in [(known, 0), *((~known, n) for n in NEW_ROWS)]:
        added, scored = ~known & (turn < n_rows), people & (turn >= N_ROWS)
        ours = copy.copy(fitted).partial_fit(X[added], y[added])
        theirs = LGBMClassifier(verbose=-1, n_jobs=1).fit(coded[first | added], y[first | added])
        losses["skmeta"].append(log_loss(y[scored], ours.predict_proba(X[scored])))
        losses["LightGBM"].append(log_loss(y[scored], theirs.predict_proba(coded[scored])))
    return losses | {"other": [len(pickle.dumps(fitted)) / 1e6, fitted.certified_bound_]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--splits", nargs="+", type=int, default=range(5))
    args = parser.parse_args()
    survey = read_survey(args.path)
    runs = [remember(f"one-table-{seed}", measure, survey, seed) for seed in args.splits]
    results = {name: np.array([run[name] for run in runs]) for name in runs[0]}
    print("| | known | " + " | ".join(f"new, {n} rows" for n in NEW_ROWS) + " |\n|" + "---|" * 5)
    for name in ("skmeta", "LightGBM"):
        print(f"| {name} | " + " | ".join(f"{loss:.3f}" for loss in results[name].mean(0)) + " |")
    lead = results["LightGBM"] - results["skmeta"]
    pairs = zip(lead.mean(0), lead.std(0, ddof=1) / np.sqrt(len(lead)), strict=True)
    print("| skmeta's lead | " + " | ".join(f"{m:+.3f} ± {e:.3f}" for m, e in pairs) + " |")
    print("\nSaved: {:.2f} MB. Certified error: {:.3f}.".format(*results["other"].mean(0)))
