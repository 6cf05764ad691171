"""Input near and past the limits, each in a process whose memory is capped. Linux only.

python -m benchmarks.limits [--gib 6]
"""

import argparse
import multiprocessing
import resource
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from skmeta import PACBayesMetaClassifier


def _wide(n_columns: int, n_rows: int) -> list[tuple]:
    shape, y = (n_rows, n_columns), np.arange(n_rows) % 2
    return [(sparse.random_array(shape, density=0.002, rng=i, format="csr"), y) for i in range(40)]


def _columns(n_columns: int, n_rows: int = 20) -> Callable[[], Any]:
    tasks = _wide(n_columns, n_rows)
    return lambda: PACBayesMetaClassifier(max_iter=20).fit(tasks)


def _classes(n_classes: int) -> Callable[[], Any]:
    def task(count: int) -> tuple[np.ndarray, np.ndarray]:
        y = np.arange(2 * count) // 2
        return rng.normal(size=(count, 32))[y] + rng.normal(size=(len(y), 32)), y

    rng = np.random.default_rng(0)
    meta = PACBayesMetaClassifier(shared_classes=False, max_iter=20)
    meta, new = meta.fit([task(5) for _ in range(20)]), task(n_classes)
    return lambda: meta.adapt(new)


def _exporting() -> Callable[[], Any]:
    new, *tasks = _wide(10_000, 20)
    meta = PACBayesMetaClassifier(adapt_layers="last", max_iter=2).fit(tasks)
    return meta.adapt(new).to_module


CASES: dict[str, Callable[[], Callable[[], Any]]] = {
    "fit, 20 steps, 50,000 sparse columns": lambda: _columns(50_000),
    "the same with 40,000 rows": lambda: _columns(50_000, 1000),
    "fit, 100,000 sparse columns": lambda: _columns(100_000),
    "adapt, 2,000 classes": lambda: _classes(2000),
    "adapt, 10,000 classes": lambda: _classes(10_000),
    "to_module, 10,000 columns": _exporting,
}


def _run(name: str, gib: float) -> None:
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_AS, (int(gib * 2**30),) * 2)
    work, outcome, start = CASES[name](), "done", time.perf_counter()
    try:
        work()
    except (ValueError, MemoryError) as error:
        outcome = f"{type(error).__name__}: {error}"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"| {name} | {time.perf_counter() - start:.1f} s | {peak:.1f} GiB | {outcome} |", flush=True
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=float, default=6)
    cap = parser.parse_args().gib
    print("| case | time | peak memory | outcome |\n|" + "---|" * 4, flush=True)
    for case in CASES:
        process = multiprocessing.Process(target=_run, args=(case, cap))
        process.start()
        process.join()
