"""The paper's Figures 1 and 2: error against the number of training tasks, on permuted labels.

python -m benchmarks.figures [--mnist mnist.npz] [--picture docs/images/tasks.png]
"""

import numpy as np
from matplotlib import pyplot

from benchmarks import mnist
from benchmarks.results import remember
from skmeta import PACBayesMetaClassifier

BOUNDS = ("kl", "classic", "mlap")
N_TASKS = (2, 5, 10)
N_NEW = 5
SIZES = ((600, 100), (8000, 2000))  # rows per training task, and per new task
MAX_ITER = 400


def _errors(data: tuple, bound: str, n_tasks: int, n_rows: int, n_support: int) -> list[float]:
    experiment = mnist.Experiment(
        data, "labels", n_tasks=n_tasks, n_rows=n_rows, n_new=N_NEW, n_support=n_support
    )
    meta = PACBayesMetaClassifier(
        bound,
        **mnist.network("labels"),
        adapt_layers="all",
        max_iter=MAX_ITER,
        prior_fraction=0.0,
        random_state=0,
    )
    return experiment.errors(meta.fit(experiment.tasks).adapt_many(experiment.new_tasks))


if __name__ == "__main__":
    parser = mnist.parser(__doc__)
    parser.add_argument("--picture", default="docs/images/tasks.png")
    args = parser.parse_args()
    images = mnist.load(args.mnist)
    figure, axes = pyplot.subplots(1, 2, figsize=(8, 3.2), layout="constrained")
    for ax, sizes in zip(axes, SIZES, strict=True):
        for name in BOUNDS:
            errors = 100 * np.array(
                [
                    remember(f"figure-{sizes[0]}-{name}-{n}", _errors, images, name, n, *sizes)
                    for n in N_TASKS
                ]
            )
            print(sizes, name, errors.mean(1).round(2), flush=True)
            ax.errorbar(
                N_TASKS, errors.mean(1), errors.std(1, ddof=1), fmt="o-", capsize=3, label=name
            )
        ax.set_title("{:,} rows per training task, {:,} per new task".format(*sizes), fontsize=10)
        ax.set(xlabel="training tasks", ylabel="test error (%)", xticks=N_TASKS, ylim=(0, None))
    axes[0].legend(frameon=False)
    figure.savefig(args.picture, dpi=110)
