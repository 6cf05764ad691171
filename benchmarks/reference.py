"""skmeta beside the paper's reference code, on Table 2's problems and one thread.

python -m benchmarks.reference [--mnist mnist.npz] [--problem labels]

The reference code is github.com/ron-amit/meta-learning-adjusting-priors2. It is not run here:
its figures are from a run on these same tasks, which docs/benchmarks.md describes.
"""

import warnings
from typing import Any

import numpy as np
import torch

from benchmarks import mnist
from benchmarks.timing import seconds
from skmeta import PACBayesMetaClassifier, VacuousCertificateWarning

N_NEW = 3
REFERENCE = {"labels": (1147, 54, 0.0130), "pixels": (1147, 55, 0.0661)}  # fit, adapt, error


def _measure(experiment: mnist.Experiment, **params: Any) -> tuple[float, float, float]:
    meta, models = PACBayesMetaClassifier(device="cpu", random_state=0, **params), []
    fit = seconds(lambda: meta.fit(experiment.tasks))
    adapt = seconds(lambda: models.extend(map(meta.adapt, experiment.new_tasks))) / N_NEW
    return fit, adapt, np.mean(experiment.errors(models))


def _line(problem: str, method: str, fit: float, adapt: float, error: float) -> str:
    ratio = (REFERENCE[problem][0] + 20 * REFERENCE[problem][1]) / (fit + 20 * adapt)
    return f"| {problem} | {method} | {fit:,.0f} s | {adapt:.2f} s | {error:.2%} | {ratio:.0f} |"


if __name__ == "__main__":
    args = mnist.parser(__doc__).parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", VacuousCertificateWarning)  # five tasks certify nothing
    print("| problem | method | fit | adapt | error | times sooner, for 20 tasks |\n|" + "---|" * 6)
    for name in args.problem:
        tasks = mnist.Experiment(mnist.load(args.mnist), name, n_new=N_NEW)
        print(_line(name, "the reference code", *REFERENCE[name]))
        print(_line(name, "skmeta", *_measure(tasks, **mnist.network(name))), flush=True)
