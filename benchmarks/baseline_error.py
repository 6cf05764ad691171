"""The error that the reference recipe reaches on Table 2's problems, after 100 epochs.

python -m benchmarks.baseline_error [--mnist mnist.npz] [--problem labels]
"""

import numpy as np
import torch

from benchmarks import baseline, mnist
from benchmarks.results import remember

NETWORKS = {"labels": baseline.conv_net, "pixels": baseline.dense_net}
N_NEW = 5


def _measure(data: tuple[np.ndarray, ...], problem: str) -> list[float]:
    torch.manual_seed(0)
    experiment = mnist.Experiment(data, problem, n_new=N_NEW)
    tasks = [baseline.image_tensors(task) for task in experiment.tasks]
    learner = baseline.Baseline(NETWORKS[problem], tasks)
    for _ in range(baseline.n_steps(8000)):
        learner.step()
    errors = []
    for index, task in enumerate(experiment.new_tasks):
        network = learner.adapt(baseline.image_tensors(task), baseline.n_steps(2000))
        X, y = baseline.image_tensors(experiment.test_set(index))
        with torch.no_grad():
            errors.append((network(X).argmax(1) != y).double().mean().item())
    return errors


def final_errors(data: tuple[np.ndarray, ...], problem: str) -> list[float]:
    """Test errors on the first new tasks of the experiment."""
    return remember(f"baseline-{problem}", _measure, data, problem)


if __name__ == "__main__":
    args = mnist.parser(__doc__).parse_args()
    for name in args.problem:
        print(f"{name}: {np.mean(final_errors(mnist.load(args.mnist), name)):.2%}")
