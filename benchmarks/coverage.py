"""How often each kind of certificate is too low, over many runs of the whole estimator.

python -m benchmarks.coverage [--runs 60] [--environment noise ...]
"""

import argparse
import warnings

import pandas as pd
from scipy.stats import binom

from benchmarks.decisions import DECISIONS
from benchmarks.environments import DELTA, KINDS_OF_TASK
from benchmarks.fixed_beforehand import FIXED_BEFOREHAND
from benchmarks.gains_and_alarms import GAINS_AND_ALARMS
from benchmarks.look_alikes import LOOK_ALIKES
from benchmarks.results import remember

RUNS_PER_FILE = 20
ENVIRONMENTS = KINDS_OF_TASK | LOOK_ALIKES | DECISIONS | FIXED_BEFOREHAND | GAINS_AND_ALARMS


def _runs(environment: str, first: int) -> list[tuple[str, float, float]]:
    runs = map(ENVIRONMENTS[environment], range(first, first + RUNS_PER_FILE))
    return [(kind, float(c), float(truth)) for run in runs for kind, (c, truth) in run.items()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=60)
    parser.add_argument("--environment", nargs="+", choices=ENVIRONMENTS, default=ENVIRONMENTS)
    args = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # the environments are made to provoke them
    starts = range(0, args.runs, RUNS_PER_FILE)
    n_runs = len(starts) * RUNS_PER_FILE
    limit = binom.isf(0.01, n_runs, DELTA)
    print(f"At delta = {DELTA}, chance explains up to {limit:.0f} of {n_runs} runs.")
    print("\n| environment | certificate | mean value | mean true risk | too low |\n|" + "---|" * 5)
    for name in args.environment:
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
