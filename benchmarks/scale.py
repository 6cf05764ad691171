"""Time and peak memory with many tasks, each case in a process of its own. Linux only.

python -m benchmarks.scale
"""

import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor

from benchmarks.timing import seconds
from skmeta import PACBayesMetaClassifier
from skmeta.datasets import make_linear_tasks

WIDE = {"hidden_layer_sizes": (768, 768), "holdout": 0, "max_iter": 40, "kl_weight": 0.5}
CASES = {
    "1,000 tasks of 50 rows": (1000, 0, {}),
    "10,000 tasks of 50 rows": (10_000, 0, {}),
    "1,000 tasks, and one of 50,000 rows": (1000, 50_000, {}),
    "10,000 tasks, 607,000 weights, 40 steps": (10_000, 0, WIDE),
}


def _measure(n_tasks: int, giant: int, params: dict) -> tuple[float, float]:
    tasks = make_linear_tasks(n_tasks, 50, n_features=18, random_state=0)
    if giant:
        tasks += make_linear_tasks(1, giant, n_features=18, random_state=1)
    meta = PACBayesMetaClassifier(adapt_layers="all", device="cpu", random_state=0, **params)
    elapsed = seconds(lambda: meta.fit(tasks))
    return elapsed, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


if __name__ == "__main__":
    print("| fit, with its certificates | time | peak memory |\n|---|---|---|")
    for name, case in CASES.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(
                "| {} | {:.1f} s | {:.2f} GiB |".format(
                    name, *pool.submit(_measure, *case).result()
                ),
                flush=True,
            )
