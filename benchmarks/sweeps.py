"""No cliffs: the default grouped estimators on simulated tables of many sizes and kinds.

python -m benchmarks.sweeps [--sweep tasks] [--kind count] [--at 19 20] [--seeds 3 | --seed 0]
python -m benchmarks.sweeps --scenarios [daily_sales] [--rivals] [--seeds 3 | --seed 0]

A sweep changes one size of a table of 60 tasks, 20 rows a task and 6 columns. It prints the loss
beside a constant's, a mixed model's and an oracle's, and ends with a list of suspect points. The
oracle knows the true parameters, and for known tasks also each task's own. The mixed model has no
penalty on its columns, so on wide tables it fits noise, and the constant is the harder rival.

A scenario is split and scored as the real panels are, and a cell is the loss over the best rival's.
In both, the seed draws the table and is the model's `random_state`.
"""

import argparse
import warnings
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.grouped_runs import (
    PANEL_HEADINGS,
    add_run_options,
    fit_default,
    measure_panel,
    print_headings,
    print_panel_row,
    print_row,
    print_summary,
    three_decimals,
)
from benchmarks.results import remember
from benchmarks.rivals import Constant, MixedModel, measure_rivals, remember_rival
from benchmarks.scoring import Kind, features, loss, predictions, split
from benchmarks.simulated_tables import SCENARIOS, Simulation, Size, simulate_linear

# Near neighbours lie on both sides of sizes at which software tends to change its method.
SWEEPS = {
    "tasks": (3, 5, 10, 19, 20, 21, 30, 100, 300, 1000, 3000),
    "rows": (2, 5, 10, 20, 64, 65, 200, 1000),
    "columns": (1, 6, 30, 100, 255, 260, 1000),
}
KINDS = ("number", "binary", "count", "classes")
MODELS = ("skmeta", "constant", "mixed model", "oracle")

CLEARLY_WORSE = 0.02  # the share of the loss that a user might switch models for
NEAR_NEIGHBOURS = 1.05  # a ratio of sizes that should make no difference to the loss

Losses = dict[str, float]  # for known tasks, and for new ones


def losses_on_tests(model: Any, simulation: Simulation, kind: Kind) -> Losses:
    return {
        case: loss(rows["label"], predictions(model, features(rows)), kind)
        for case, rows in simulation.tests.items()
    }


def measure_skmeta(simulation: Simulation, kind: Kind, seed: int, holdout: float | None) -> Losses:
    model = fit_default(simulation.train, kind, seed=seed, holdout=holdout)
    return losses_on_tests(model, simulation, kind)


@remember_rival
def measure_references(simulation: Simulation, kind: Kind) -> dict[str, Losses]:
    rivals = {"constant": Constant(kind), "mixed model": MixedModel(kind)}
    X, y = features(simulation.train), simulation.train["label"]
    losses = {
        name: losses_on_tests(rival.fit(X, y), simulation, kind) for name, rival in rivals.items()
    }
    losses["oracle"] = {
        case: loss(rows["label"], simulation.oracle[case], kind)
        for case, rows in simulation.tests.items()
    }
    return losses


def measure_point(size: Size, kind: Kind, seed: int, holdout: float | None) -> pd.DataFrame:
    """The losses, with a row for each case and a column for each of `MODELS`."""
    simulation = simulate_linear(size, kind, seed)
    name = f"sweep-{kind}-{size.tasks}x{size.rows}x{size.columns}-{holdout}-{seed}"
    ours = remember(name, measure_skmeta, simulation, kind, seed, holdout)
    references = measure_references(simulation, kind)
    return pd.DataFrame({"skmeta": ours, **references}).reindex(columns=MODELS)


def describe_excess(differences: pd.Series, *, at_least: float = 0) -> str | None:
    """The mean over seeds, in words, if it is above two standard errors and above `at_least`."""
    mean = differences.mean()
    standard_error = differences.sem() if len(differences) > 1 else 0.0
    if mean > max(2 * standard_error, at_least) or mean == np.inf:
        return f"{mean:.4f} (standard error {standard_error:.4f})"
    return None


def find_suspects(sweep: str, losses: dict[int, pd.DataFrame]) -> Iterator[str]:
    """`losses` has, for each size in rising order, a row for each seed and a column per model."""
    for size, at_size in losses.items():
        for rival in ("constant", "mixed model"):
            gap = at_size["skmeta"] - at_size[rival]
            if excess := describe_excess(gap, at_least=CLEARLY_WORSE * at_size[rival].mean()):
                yield f"at {size} {sweep}, worse than the {rival} by {excess}"

    # Sizes can differ in the tasks that are tested. Subtracting the oracle's loss allows for that.
    regret = {size: at_size["skmeta"] - at_size["oracle"] for size, at_size in losses.items()}
    for smaller, larger in pairwise(regret):
        # More columns are more noise, so they may cost something, unless they are only a few more.
        may_rise = sweep == "columns" and larger > NEAR_NEIGHBOURS * smaller
        if not may_rise and (excess := describe_excess(regret[larger] - regret[smaller])):
            yield f"from {smaller} to {larger} {sweep}, the loss rises by {excess}"


def run_sweep(sweep: str, kind: Kind, options: argparse.Namespace) -> list[str]:
    """Print the sweep's table, and return its suspect points."""
    print(f"\nTarget: {kind}\n")
    print_headings(sweep, "tested on", *MODELS)
    losses: dict[str, dict[int, pd.DataFrame]] = {}  # by case, and then by size
    for value in sorted(options.at or SWEEPS[sweep]):
        size = Size(**{sweep: value})
        runs = [measure_point(size, kind, seed, options.holdout) for seed in options.seeds]
        for case, by_seed in pd.concat(runs).groupby(level=0):
            losses.setdefault(case, {})[value] = by_seed.reset_index(drop=True)
            cells = [f"{mean:.4f}" for mean in by_seed.mean()]
            print_row(value, case, *cells)
    return [
        f"{kind}, {case}: {suspect}"
        for case, by_size in losses.items()
        for suspect in find_suspects(sweep, by_size)
    ]


def run_sweeps(options: argparse.Namespace) -> None:
    suspects = []
    for sweep in options.sweep:
        for kind in options.kind:
            suspects += run_sweep(sweep, kind, options)
    print(f"\nSuspect points: {len(suspects)}")
    for suspect in suspects:
        print(f"- {suspect}")
    if len(options.seeds) == 1:
        print("One seed gives no standard error, so every rise is listed.")
    else:
        print("Standard errors are over seeds. With few seeds, chance alone lists some points.")


def run_scenarios(options: argparse.Namespace) -> None:
    print_headings(*PANEL_HEADINGS)
    ratios = {}
    for name in options.scenarios or SCENARIOS:
        runs, rival_runs = [], []
        for seed in options.seeds:
            table, kind = SCENARIOS[name](seed)
            parts = split(table)
            key = f"scenario-{name}-{options.holdout}-{seed}"
            runs.append(
                remember(key, measure_panel, parts, kind, seed=seed, holdout=options.holdout)
            )
            rival_runs.append(measure_rivals(parts, kind))
        rival_losses = {
            rival: np.mean([run[rival]["losses"] for run in rival_runs], axis=0)
            for rival in rival_runs[0]
        }
        # The best rival is picked after averaging, so that it does not gain from each seed's luck.
        best_losses = np.min(list(rival_losses.values()), axis=0)
        ratios[name] = np.mean([run["losses"] for run in runs], axis=0) / best_losses
        print_panel_row(name, ratios[name], runs)
        if options.rivals:
            for rival, losses in rival_losses.items():
                print_row(f"{name}: {rival}", *three_decimals(losses / best_losses), "", "", "")
    print_summary(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweep", nargs="+", default=list(SWEEPS), choices=list(SWEEPS))
    parser.add_argument("--kind", nargs="+", default=KINDS, choices=KINDS)
    parser.add_argument("--at", nargs="+", type=int, help="sizes in place of the sweep's own")
    parser.add_argument("--scenarios", nargs="*", choices=list(SCENARIOS), help="default: all")
    parser.add_argument("--rivals", action="store_true", help="show each rival in the scenarios")
    add_run_options(parser)
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    if options.scenarios is None:
        run_sweeps(options)
    else:
        run_scenarios(options)


if __name__ == "__main__":
    main()
