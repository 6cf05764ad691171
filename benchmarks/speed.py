"""Time per step beside the machine's ceiling, and the cost of adapting. It needs no data.

python -m benchmarks.speed [--device cuda]
"""

import argparse
import warnings
from functools import partial
from typing import Any

import numpy as np
import torch
from skorch.callbacks import Callback
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.timing import ceilings, seconds
from skmeta import PACBayesMetaClassifier, VacuousCertificateWarning
from skmeta.datasets import make_linear_tasks
from skmeta.nn import MLP, ConvNet
from tests.simulated_gpu import pretend_gpu

N_FEATURES, HIDDEN, BATCH_SIZE = 18, 128, 128


class _Stopwatch(Callback):
    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        steps = np.diff(net.history[:, "step"], prepend=0)
        per_step = np.array(net.history[:, "dur"]) / steps
        # The first epoch warms up, so it counts only if it is the only one.
        self.per_step = np.median(per_step[1:] if len(per_step) > 1 else per_step)


def step_seconds(
    tasks: list, module: torch.nn.Module, device: str, graph: bool = False, n_steps: int = 120
) -> float:
    """One step of a real fit over all the tasks at once, with all of skorch's overhead."""
    stopwatch = _Stopwatch()
    PACBayesMetaClassifier(
        "mlap",
        adapt_layers="all",
        module=module,
        holdout=0,
        kl_weight=1.0,
        prior_rank=0,
        batch_size=BATCH_SIZE,
        task_batch_size=len(tasks),
        max_iter=n_steps,
        adapt_max_iter=1,  # only training is timed
        callbacks=[stopwatch],
        device=device,
        cuda_graph=graph,
        random_state=0,
    ).fit(tasks)
    return stopwatch.per_step


def _flops(tasks: list, module: torch.nn.Module) -> float:
    X = torch.tensor(tasks[0][0][:BATCH_SIZE], dtype=torch.float32)
    with FlopCounterMode(display=False) as counter:
        module(X).sum().backward()
    return len(tasks) * counter.get_total_flops()


def time_steps(device: str) -> None:
    gflops, bandwidth = ceilings(device)
    print(f"Ceilings: {gflops:,.0f} GFLOP/s in matrix products, {bandwidth:,.1f} GB/s in copies\n")
    rng = np.random.default_rng(0)
    images = [
        (rng.uniform(-1, 1, (1024, 1, 28, 28)), rng.integers(10, size=1024)) for _ in range(5)
    ]
    tables = make_linear_tasks(500, 20, n_features=N_FEATURES, random_state=0)
    cases = {
        "ConvNet, 5 tasks of 128 rows": (images, ConvNet()),
        "784-400-400-400-10, the same": (images, MLP(784, 10, (400,) * 3)),
        "18-128-2, 500 tasks of 20 rows": (tables, MLP(N_FEATURES, 2, (HIDDEN,))),
    }
    print("| step | time | products alone, at the ceiling |\n|" + "---|" * 3)
    for name, (tasks, module) in cases.items():
        floor = _flops(tasks, module) / gflops / 1e6
        for graph in (False, True)[: 1 + (device == "cuda")]:
            ours = 1e3 * step_seconds(tasks, module, device, graph)
            print(
                f"| {name}{', as a graph' * graph} | {ours:.1f} ms | {floor:.1f} ms |", flush=True
            )


def compare_adapting(device: str) -> None:
    training, new = (
        make_linear_tasks(n, 20, n_features=N_FEATURES, random_state=n) for n in (400, 500)
    )
    print("\n| learner | fit, 400 tasks | one adapt | adapt_many, a task |\n|" + "---|" * 4)
    times = []
    for layers in ("all", "last"):
        meta = PACBayesMetaClassifier(adapt_layers=layers, device=device, random_state=0)
        fit = seconds(partial(meta.fit, training), 3)
        one = 1e3 * seconds(partial(meta.adapt, new[0]), 15, 1)
        many = 1e3 * seconds(partial(meta.adapt_many, new), 5) / len(new)
        times.append(np.array([fit, one, many]))
        print(f"| {layers} | {fit:.1f} s | {one:.1f} ms | {many:.2f} ms |", flush=True)
    print("| ratio | {:.1f} | {:.1f} | {:.1f} |".format(*times[0] / times[1]))


def count_operations() -> None:
    """On the tests' pretend device, from the difference between a short fit and a longer one."""
    tasks = make_linear_tasks(32, 20, n_features=N_FEATURES, random_state=0)
    print("\n| learner | operations a step | reads by the host | uploads |\n|" + "---|" * 4)
    for layers in ("all", "last"):
        counts = []
        for n_steps in (20, 60):
            with pretend_gpu() as gpu:
                settings = {
                    "holdout": 0,
                    "kl_weight": 1.0,
                    "max_iter": n_steps,
                    "adapt_max_iter": 1,
                }
                PACBayesMetaClassifier(adapt_layers=layers, random_state=0, **settings).fit(tasks)
            counts.append([each.total() for each in (gpu.launches, gpu.reads, gpu.uploads)])
        print("| {} | {:.0f} | {:.1f} | {:.1f} |".format(layers, *np.diff(counts, axis=0)[0] / 40))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only-adapting", action="store_true")
    args = parser.parse_args()
    warnings.simplefilter("ignore", VacuousCertificateWarning)  # no task is held out
    if not args.only_adapting:
        time_steps(args.device)
        count_operations()
    compare_adapting(args.device)
