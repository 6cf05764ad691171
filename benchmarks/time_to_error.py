"""Time to fit and to adapt to 20 tasks, at no more than the reference recipe's final error.

python -m benchmarks.time_to_error [--mnist mnist.npz] [--problem labels]

The recipe takes the same time for every step, so its total is a timed sample of steps
multiplied out. Its final error comes from a full run: see baseline_error.
"""

import numpy as np

from benchmarks import baseline, mnist
from benchmarks.baseline_error import NETWORKS, final_errors
from benchmarks.timing import seconds
from skmeta import PACBayesMetaClassifier

# The recipe gives no certificates, so these skip the work that only tightens them.
SHARED = {"prior_fraction": 0.0, "kl_weight": 0.1, "random_state": 0}
SETTINGS = {
    "labels": {"max_iter": 1000, "adapt_max_iter": 150},
    "pixels": {"max_iter": 400, "adapt_max_iter": 100},
}


def _baseline_seconds(experiment: mnist.Experiment, problem: str) -> float:
    learner = baseline.Baseline(
        NETWORKS[problem], [baseline.image_tensors(t) for t in experiment.tasks]
    )
    task = baseline.image_tensors(experiment.new_tasks[0])
    fitting = seconds(learner.step, 30, 2) * baseline.n_steps(8000)
    adapting = seconds(lambda: learner.adapt(task, 50), 3) / 50 * baseline.n_steps(2000)
    return fitting + len(experiment.new_tasks) * adapting


def compare(data: tuple, problem: str) -> None:
    experiment, models = mnist.Experiment(data, problem), []
    theirs = _baseline_seconds(experiment, problem)
    meta = PACBayesMetaClassifier(
        adapt_layers="all", **mnist.network(problem), device="cpu", **SHARED, **SETTINGS[problem]
    )
    fitting = seconds(lambda: meta.fit(experiment.tasks))
    ours = fitting + seconds(lambda: models.extend(meta.adapt_many(experiment.new_tasks)))
    print(
        f"| {problem} | {theirs:,.0f} s, {np.mean(final_errors(data, problem)):.2%} "
        f"| {ours:.0f} s ({fitting:.0f} s to fit), {np.mean(experiment.errors(models)):.2%} "
        f"| {theirs / ours:.0f} |",
        flush=True,
    )


if __name__ == "__main__":
    args = mnist.parser(__doc__).parse_args()
    print("| problem | baseline | skmeta | ratio |\n|---|---|---|---|")
    for name in args.problem:
        compare(mnist.load(args.mnist), name)
