"""Which learner the default picks on Table 2's problems, and its error.

python -m benchmarks.default_learner [--mnist mnist.npz] [--problem labels]
"""

from typing import Any

import numpy as np

from benchmarks import mnist
from benchmarks.results import remember
from skmeta import PACBayesMetaClassifier

N_NEW = 10


def _measure(data: tuple, problem: str) -> dict[str, Any]:
    experiment = mnist.Experiment(data, problem, n_new=N_NEW)
    meta = PACBayesMetaClassifier(**mnist.network(problem), random_state=0).fit(experiment.tasks)
    models = meta.adapt_many(experiment.new_tasks)
    bounds = [model.certified_bound_ for model in models]
    return {"layers": meta.adapt_layers_, "errors": experiment.errors(models), "bounds": bounds}


if __name__ == "__main__":
    args = mnist.parser(__doc__).parse_args()
    images = mnist.load(args.mnist)
    print("| problem | picked | error | certificate |\n|---|---|---|---|")
    for name in args.problem:
        result = remember(f"default-learner-{name}", _measure, images, name)
        errors = 100 * np.array(result["errors"])
        print(
            f"| {name} | {result['layers']} | {errors.mean():.2f} ± {errors.std(ddof=1):.2f} "
            f"| {100 * np.mean(result['bounds']):.1f} |",
            flush=True,
        )
