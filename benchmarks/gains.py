"""Certified gains on the large tables, and the monitor's false alarms and delay.

python -m benchmarks.gains [FOLDER] [--table flights]

The folder is that of `large_tables`. Without it, only the monitor is measured.
"""

import argparse
import warnings

import numpy as np

from benchmarks.grouped_runs import print_headings, print_row
from benchmarks.large_tables import TABLES, fit_skmeta
from benchmarks.results import remember
from benchmarks.scoring import features, read_table, split
from skmeta import Monitor

LEVEL, USUAL_ERROR, RISEN_ERROR = 0.2, 0.15, 0.37
N_RUNS, N_UNITS = 500, 20_000


def measure_gains(folder: str, name: str) -> list[str]:
    parts = split(read_table(folder, name))
    model = fit_skmeta(name, parts.train, seed=0)
    later = features(parts.test), parts.test["label"]
    on_later_rows = model.certify_gain(*later)
    gains = [
        on_later_rows.measured_gain,
        on_later_rows.value,
        model.certify_gain(*later, baseline="shared").value,
        model.certify_gain().value,
    ]
    tasks = f"{on_later_rows.n_tasks:,}", f"{on_later_rows.n_suspects:,}"
    return [*tasks, *(f"{gain:.4f}" for gain in gains)]


def monitor_of(errors: np.ndarray) -> Monitor:
    return Monitor(LEVEL).update(np.zeros_like(errors), errors)


def share_of_false_alarms() -> float:
    rng = np.random.default_rng(0)
    return float(np.mean([monitor_of(rng.random(N_UNITS) < LEVEL).alarm_ for _ in range(N_RUNS)]))


def median_delay(n_quiet_rows: int) -> float:
    """The rows from the rise to the alarm. An alarm before the rise counts as a miss."""
    rng = np.random.default_rng(0)
    chances = np.repeat([USUAL_ERROR, RISEN_ERROR], [n_quiet_rows, 1000])
    alarms = [monitor_of(rng.random(len(chances)) < chances).alarm_at_ or 0 for _ in range(N_RUNS)]
    return float(np.median([at - n_quiet_rows if at > n_quiet_rows else np.inf for at in alarms]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--table", nargs="+", default=list(TABLES), choices=list(TABLES))
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)

    if options.folder:
        gains = "measured", "certified", "over the shared model", "from the held-out tasks"
        print_headings("table", "tasks", "suspects", *gains)
        for name in options.table:
            print_row(name, *remember(f"gains-{name}", measure_gains, options.folder, name))

    false_alarms = remember("false-alarms", share_of_false_alarms)
    print(f"\nFalse alarms in {N_UNITS:,} units at exactly the level: {false_alarms:.1%} of runs.")
    for n_quiet_rows in (1000, 10_000):
        delay = remember(f"delay-{n_quiet_rows}", median_delay, n_quiet_rows)
        print(f"Median delay after {n_quiet_rows:,} quiet rows: {delay:.0f} rows.")


if __name__ == "__main__":
    main()
