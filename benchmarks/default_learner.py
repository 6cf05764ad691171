"""The default beside each learner, on Table 2's problems and the digits.

python -m benchmarks.default_learner [--mnist mnist.npz] [--problem labels] [--setting all]
"""

from functools import partial
from typing import Any

import numpy as np

from benchmarks import mnist
from benchmarks.results import remember
from skmeta import PACBayesMetaClassifier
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


def _measure(make_experiment: Any, **params: Any) -> dict[str, Any]:
    experiment = make_experiment()
    meta = PACBayesMetaClassifier(random_state=0, **params).fit(experiment.tasks)
    models = meta.adapt_many(experiment.new_tasks)
    return {
        "layers": meta.adapt_layers_,
        "errors": experiment.errors(models),
        "bounds": [model.certified_bound_ for model in models],
    }


if __name__ == "__main__":
    parser = mnist.parser(__doc__, (*mnist.PROBLEMS, "digits"))
    parser.add_argument("--setting", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    args = parser.parse_args()
    print("| problem | setting | learner | error | certificate |\n|" + "---|" * 5)
    for name in args.problem:
        make, network = Digits, {}
        if name != "digits":
            make = partial(mnist.Experiment, mnist.load(args.mnist), name)
            network = mnist.network(name)
        for setting in args.setting:
            params = network | SETTINGS[setting]
            result = remember(f"default-learner-{name}-{setting}", _measure, make, **params)
            errors = 100 * np.array(result["errors"])
            print(
                f"| {name} | {setting} | {result['layers']} "
                f"| {errors.mean():.2f} ± {errors.std(ddof=1):.2f} "
                f"| {100 * np.mean(result['bounds']):.1f} |",
                flush=True,
            )
