"""The default beside each learner, on Table 2's problems, the digits and coupon.

python -m benchmarks.default_learner [--mnist mnist.npz] [--coupon coupon.csv] [--problem labels]
"""

import time
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from benchmarks import mnist
from benchmarks.results import remember
from skmeta import PACBayesMetaClassifier, split_tasks
from skmeta.datasets import load_digits_tasks

SETTINGS: dict[str, dict[str, Any]] = {
    "default": {},
    "all": {"adapt_layers": "all"},
    "last": {"adapt_layers": "last"},
}


class Digits:
    """Thirty training tasks of 200 rows. A new task adapts on 50, and is scored on 500."""

    def __init__(self) -> None:
        self.tasks = load_digits_tasks(30, 200, random_state=0)
        self._whole = load_digits_tasks(100, 550, subset="new", random_state=0)
        self.new_tasks = [(X[:50], y[:50]) for X, y in self._whole]

    def errors(self, models: list) -> list[float]:
        return [1 - m.score(X[50:], y[50:]) for m, (X, y) in zip(models, self._whole, strict=True)]


class Table:
    """A fifth of its tasks are new. They adapt on half of their rows."""

    def __init__(self, path: str) -> None:
        table = pd.read_csv(path).sample(frac=1, random_state=0)
        self.tasks, new = train_test_split(
            list(split_tasks(table, "label", "task")), test_size=0.2, random_state=0
        )
        self.new_tasks = [(X[::2], y[::2]) for X, y in new]
        self._others = [(X[1::2], y[1::2]) for X, y in new]

    def errors(self, models: list) -> list[float]:
        return [1 - m.score(*task) for m, task in zip(models, self._others, strict=True)]


def _measure(make_experiment: Any, **params: Any) -> dict[str, Any]:
    experiment = make_experiment()
    meta, start = PACBayesMetaClassifier(random_state=0, **params), time.process_time()
    meta.fit(experiment.tasks)
    fitted = time.process_time()
    models = meta.adapt_many(experiment.new_tasks)
    return {
        "seconds": [fitted - start, time.process_time() - fitted],
        "layers": meta.adapt_layers_,
        "errors": experiment.errors(models),
        "bounds": [model.certified_bound_ for model in models],
    }


if __name__ == "__main__":
    parser = mnist.parser(__doc__, (*mnist.PROBLEMS, "digits", "coupon"))
    parser.add_argument("--coupon", default="coupon.csv")
    parser.add_argument("--setting", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    args = parser.parse_args()
    print("| problem | setting | learner | error | certificate | fit | adapting |\n|" + "---|" * 7)
    for name in args.problem:
        make, network = Digits, {}
        if name == "coupon":
            make = partial(Table, args.coupon)
        elif name != "digits":
            make = partial(mnist.Experiment, mnist.load(args.mnist), name)
            network = mnist.network(name)
        for setting in args.setting:
            params = network | SETTINGS[setting]
            result = remember(f"default-learner-{name}-{setting}", _measure, make, **params)
            errors = 100 * np.array(result["errors"])
            print(
                f"| {name} | {setting} | {result['layers']} "
                f"| {errors.mean():.2f} ± {errors.std(ddof=1):.2f} "
                f"| {100 * np.mean(result['bounds']):.1f} "
                + "| {:.1f} s | {:.1f} s |".format(*result["seconds"]),
                flush=True,
            )
