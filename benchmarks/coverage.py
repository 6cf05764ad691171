"""How often each kind of certificate is too low, over many runs of the whole estimator.

python -m benchmarks.coverage [--runs 200]

In the "noise" environment labels are coin flips, so every predictor's true risk is exactly
1/2. In "planes" the true risks are measured on fresh tasks and rows.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import binom

from benchmarks.results import remember
from skmeta import PACBayesClassifier, PACBayesMetaClassifier
from skmeta.datasets import make_linear_tasks

DELTA, N_TASKS, N_ROWS, RUNS_PER_FILE = 0.1, 60, 40, 20
TRUTH_TASKS, TRUTH_ROWS = 250, 20_000
NOISE = {"noise": 0.5, "planes": 0.05}
Learner = partial(
    PACBayesMetaClassifier, hidden_layer_sizes=(8,), delta=DELTA, max_iter=40, adapt_max_iter=20
)


def _gibbs_risk(model: PACBayesClassifier, X: np.ndarray, y: np.ndarray, seed: int) -> float:
    return np.mean(model.predict_randomized(X[N_ROWS:], seed) != y[N_ROWS:])


def _run(environment: str, seed: int) -> dict[str, tuple[float, float]]:
    """Each certificate's value, and the true risk that it speaks of."""
    rng = np.random.RandomState(seed)
    draw = partial(make_linear_tasks, noise=NOISE[environment], random_state=rng)
    tasks, exact = draw(N_TASKS, N_ROWS), environment == "noise"
    unseen = draw(TRUTH_TASKS, N_ROWS + 200)

    def transfer_risk(meta: PACBayesMetaClassifier) -> float:
        models = meta.adapt_many([(X[:N_ROWS], y[:N_ROWS]) for X, y in unseen])
        return np.mean([_gibbs_risk(m, *unseen[i], i) for i, m in enumerate(models)])

    def holdout_risk(meta: PACBayesMetaClassifier) -> float:
        return meta.certify(unseen, method="holdout", n_support=N_ROWS // 2).empirical_error

    held_out = Learner(holdout=0.5, random_state=seed).fit(tasks)
    widths = {"hyper_prior_std": 0.3, "hyper_posterior_std": 0.3}
    paid = Learner(holdout=0, standardize=False, prior_rank=0, random_state=seed, **widths).fit(
        tasks
    )
    [(X, y)] = draw(1, TRUTH_ROWS)
    model = held_out.adapt(X[:N_ROWS], y[:N_ROWS])
    claims = {
        "bound, held-out tasks": (held_out.certificate_, lambda: transfer_risk(held_out)),
        "bound, with the hyper-KL": (paid.certificate_, lambda: transfer_risk(paid)),
        "hold-out": (held_out.holdout_certificate_, lambda: holdout_risk(held_out)),
        "one task": (model.certificate_, lambda: _gibbs_risk(model, X, y, seed)),
        "test rows": (
            model.certify(X[-50:], y[-50:]),
            lambda: 1 - model.score(X[N_ROWS:-50], y[N_ROWS:-50]),
        ),
    }
    return {kind: (c.value, 0.5 if exact else risk()) for kind, (c, risk) in claims.items()}


def _runs(environment: str, first: int) -> list[tuple[str, float, float]]:
    runs = (_run(environment, seed) for seed in range(first, first + RUNS_PER_FILE))
    return [(kind, *pair) for run in runs for kind, pair in run.items()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    starts = range(0, parser.parse_args().runs, RUNS_PER_FILE)
    n_runs = len(starts) * RUNS_PER_FILE
    limit = binom.isf(0.01, n_runs, DELTA)
    print(f"At delta = {DELTA}, chance explains up to {limit:.0f} of {n_runs} runs.")
    print("\n| environment | certificate | mean value | mean true risk | too low |\n|" + "---|" * 5)
    for name in NOISE:
        rows = [
            row
            for start in starts
            for row in remember(f"coverage-{name}-{start}", _runs, name, start)
        ]
        for label, part in pd.DataFrame(rows, columns=["kind", "value", "risk"]).groupby(
            "kind", sort=False
        ):
            too_low = (part["value"] < part["risk"]).sum()
            value, risk = part[["value", "risk"]].mean()
            print(f"| {name} | {label} | {value:.3f} | {risk:.3f} | {too_low} |", flush=True)
