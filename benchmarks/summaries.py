"""The intervals of `summary`, beside a mixed model's.

python -m benchmarks.summaries [--runs 20] [--tasks 20 100 500] [--kind count]
python -m benchmarks.summaries --real school.csv hsb82.csv

The first draws tables with linear truths, and counts how often the 95% intervals hold them. The
rival is GPBoost's mixed model, which is told the true form. The second compares the effects on
real tables with those of statsmodels' mixed model with random slopes.
"""

import argparse
import warnings
from pathlib import Path
from time import process_time
from typing import Any

import gpboost
import numpy as np
import pandas as pd
from scipy.special import expit, ndtri
from statsmodels.regression.mixed_linear_model import MixedLM

from benchmarks.grouped_runs import print_headings, print_row
from benchmarks.results import remember
from skmeta import GroupedClassifier, GroupedRegressor, PACBayesMetaRegressor

# "age" is constant within a task, and only the effect of "dose" differs between tasks.
TRUTH = pd.Series({"dose": 0.6, "heat": -0.3, "idle": 0.0, "plan_b": 0.4, "age": 0.3})
DOSE_STD = 0.4
LEVEL_STD = 0.8
LIKELIHOODS = {"number": "gaussian", "count": "poisson", "binary": "bernoulli_logit"}
N_RIVAL_RUNS = 10  # the rival gives only the widths, which vary little

# The columns of the real tables, without one of each set of indicators. The first have slopes.
REAL = {
    "hsb82": (["ses", "minority", "female"], ["school_mean_ses", "catholic"]),
    "school": (
        ["gender_1", "vr_band_2", "vr_band_3"],
        ["year_2", "year_3", "pct_free_meals", "pct_vr1", "vr_band_1", "school_gender_2"],
    ),
}


def simulate(kind: str, n_tasks: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Tasks of 5 to 20 rows."""
    rng = np.random.default_rng(seed)
    task = np.arange(n_tasks).repeat(rng.integers(5, 21, n_tasks))
    X = pd.DataFrame(rng.normal(size=(len(task), 3)), columns=["dose", "heat", "idle"])
    X["idle"] += 0.5 * X["heat"]
    X["plan_b"] = rng.integers(2, size=len(task))
    X["age"] = rng.normal(size=n_tasks)[task]
    departures = rng.normal(0, [LEVEL_STD, DOSE_STD], (n_tasks, 2))[task]
    latent = (X @ TRUTH + departures[:, 0] + departures[:, 1] * X["dose"]).to_numpy()
    y = {
        "number": latent + rng.normal(size=len(task)),
        "count": rng.poisson(np.exp(latent)),
        "binary": (rng.random(len(task)) < expit(latent)).astype(int),
    }[kind]
    return X.assign(task=task), y


def measure_skmeta(kind: str, n_tasks: int, seed: int) -> dict[str, Any]:
    X, y = simulate(kind, n_tasks, seed)
    X.insert(3, "plan", np.where(X.pop("plan_b"), "b", "a"))
    if kind == "binary":
        model: Any = GroupedClassifier(groups="task", random_state=seed)
    else:  # the truth is on this family's scale
        meta = PACBayesMetaRegressor(family=LIKELIHOODS[kind])
        model = GroupedRegressor(meta, groups="task", random_state=seed)
    start = process_time()
    model.fit(X, y)
    fitted = process_time()
    effects = model.summary().effects.set_index("column").loc[TRUTH.index]
    return {
        "covers": TRUTH.between(effects["low"], effects["high"]).tolist(),
        "widths": (effects["high"] - effects["low"]).tolist(),
        "errors": (effects["effect"] - TRUTH).tolist(),
        "task_stds": effects["task_std"].tolist(),
        "share of time": (process_time() - fitted) / (fitted - start),
    }


def rival_widths(kind: str, n_tasks: int, seed: int) -> np.ndarray:
    X, y = simulate(kind, n_tasks, seed)
    mixed = gpboost.GPModel(
        group_data=X["task"].to_numpy(),
        group_rand_coef_data=X[["dose"]].to_numpy(),
        ind_effect_group_rand_coef=[1],
        likelihood=LIKELIHOODS[kind],
        matrix_inversion_method="cholesky",
    )
    mixed.fit(y=y, X=np.column_stack([X[TRUTH.index], np.ones(len(y))]))
    standard_errors = np.asarray(mixed.get_coef(std_err=True))[1, :-1]
    return 2 * ndtri(0.975) * standard_errors


def print_simulated(kinds: list[str], sizes: list[int], n_runs: int) -> None:
    headings = "cover", "width over the rival's", "widest", "largest bias", "task_std of dose"
    print_headings("target", "tasks", *headings, "of heat", "share of the fit's time")
    for kind in kinds:
        for n_tasks in sizes:
            name = f"summary-{kind}-{n_tasks}"
            runs = [
                remember(f"{name}-{seed}", measure_skmeta, kind, n_tasks, seed)
                for seed in range(n_runs)
            ]
            theirs = [rival_widths(kind, n_tasks, seed) for seed in range(N_RIVAL_RUNS)]
            ours = [run["widths"] for run in runs[:N_RIVAL_RUNS]]
            ratios = np.nanmedian(np.divide(ours, theirs[: len(ours)]), axis=0)
            means = {key: np.mean([run[key] for run in runs], axis=0) for key in runs[0]}
            print_row(
                kind,
                str(n_tasks),
                f"{means['covers'].mean():.1%}",
                f"{ratios.mean():.2f}",
                f"{ratios.max():.2f}",
                f"{np.abs(means['errors']).max():.3f}",
                *(f"{std:.2f}" for std in means["task_stds"][:2]),
                f"{means['share of time']:.0%}",
            )


def print_real(paths: list[str]) -> None:
    print_headings("table", "seed", "largest distance, in standard errors", "at", "widths' ratio")
    for path in paths:
        name = Path(path).name.split(".")[0]
        with_slopes, others = REAL[name]
        table = pd.read_csv(path)
        X = table[with_slopes + others]
        slopes = X[with_slopes].assign(level=1.0)
        mixed = MixedLM(table["label"], X.assign(level=1.0), table["task"], exog_re=slopes)
        mixed = mixed.fit(method="powell")  # the default method does not converge here
        for seed in range(3):
            model = GroupedRegressor(groups="task", random_state=seed)
            model.set_params(estimator__family="gaussian")
            model.fit(X.assign(task=table["task"]), table["label"])
            effects = model.summary().effects.set_index("column")
            errors = mixed.bse_fe[effects.index]
            distances = (effects["effect"] - mixed.fe_params[effects.index]).abs() / errors
            ratio = ((effects["high"] - effects["low"]) / (2 * ndtri(0.975) * errors)).mean()
            print_row(name, str(seed), f"{distances.max():.2f}", distances.idxmax(), f"{ratio:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--tasks", nargs="+", type=int, default=[20, 100, 500])
    parser.add_argument("--kind", nargs="+", default=list(LIKELIHOODS), choices=list(LIKELIHOODS))
    parser.add_argument("--real", nargs="+", metavar="CSV")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.real:
        print_real(options.real)
    else:
        print_simulated(options.kind, options.tasks, options.runs)
