"""The paper's Table 2: 5 training tasks of 8,000 images, 20 new tasks of 2,000.

python -m benchmarks.table2 [--mnist mnist.npz] [--problem labels] [--new 20]
"""

import warnings
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks import mnist
from benchmarks.results import remember
from skmeta import PACBayesClassifier, PACBayesMetaClassifier
from skmeta.nn import MLP, ConvNet

PAPER = {  # test error in percent
    "mlap": {"pixels": 31.4, "labels": 7.95},
    "liu_kl": {"pixels": 26.7, "labels": 9.86},
    "liu_lambda": {"pixels": 28.1, "labels": 9.8},
    "guan_classic": {"pixels": 31.8, "labels": 8.026},
    "guan_quadratic": {"pixels": 32.0, "labels": 11.06},
    "guan_lambda": {"pixels": 28.8, "labels": 10.3},
    "classic": {"pixels": 9.39, "labels": 3.1},
    "fast_rate": {"pixels": 25.2, "labels": 9.77},
}
SHORT_FIT = 600
PAPERS_METHOD = {  # as in docs/bounds.md, but the pixels need scaling
    "bound": "classic",
    "plain_prior": True,
    "prior_rank": 0,
    "kl_weight": 1,
    "prior_fraction": 0,
    "hyper_prior_std": 100,
    "delta": 0.1,
}
N_CERTIFIED = 3
POOLED_STEPS, TUNING_STEPS = 3000, 400


def _summary(experiment: mnist.Experiment, models: list[PACBayesClassifier]) -> dict[str, Any]:
    certificates = [model.certified_bound_ for model in models[:N_CERTIFIED]]
    return {"errors": experiment.errors(models), "task": certificates}


def _meta(
    experiment: mnist.Experiment, problem: str, own_network: bool = False, **params: Any
) -> dict[str, Any]:
    network = {} if own_network else mnist.network(problem)
    meta = PACBayesMetaClassifier(**network, adapt_layers="all", random_state=0, **params).fit(
        experiment.tasks
    )
    models = meta.adapt_many(experiment.new_tasks)
    return _summary(experiment, models) | {"transfer": meta.certified_bound_}


def _scratch(experiment: mnist.Experiment, problem: str) -> dict[str, Any]:
    make = partial(PACBayesClassifier, **mnist.network(problem), random_state=0)
    return _summary(experiment, [make().fit(*task) for task in experiment.new_tasks])


class _PlainNetwork:
    """Adam on the cross-entropy, with a rate that falls linearly to 0."""

    def __init__(self, problem: str, start: "_PlainNetwork | None" = None) -> None:
        self.module = ConvNet() if problem == "labels" else MLP(784, 10, (400, 400, 400))
        if start is not None:
            self.module.load_state_dict(start.module.state_dict())

    def fit(self, X: np.ndarray, y: np.ndarray, n_steps: int, rate: float) -> "_PlainNetwork":
        images, labels = torch.tensor(X) / 255, torch.tensor(y)
        optimizer = torch.optim.Adam(self.module.parameters(), rate, fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, n_steps)
        for rows in torch.randint(len(y), (n_steps, 64)):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(self.module(images[rows]), labels[rows]).backward()
            optimizer.step()
            schedule.step()
        return self

    @torch.no_grad()
    def score(self, X: np.ndarray, y: np.ndarray) -> float:
        return np.mean(self.module(torch.tensor(X) / 255).argmax(1).numpy() == y)


def _fine_tuned(experiment: mnist.Experiment, problem: str) -> dict[str, Any]:
    """Fine-tune a pooled network, at the rate that is best on a left-out training task."""
    torch.manual_seed(0)

    def pooled(tasks: list) -> _PlainNetwork:
        return _PlainNetwork(problem).fit(
            *map(np.concatenate, zip(*tasks, strict=True)), POOLED_STEPS, 2e-3
        )

    *others, (X, y) = experiment.tasks
    trial = pooled(others)
    rate = max(
        (3e-4, 1e-3, 3e-3, 1e-2),
        key=lambda r: (
            _PlainNetwork(problem, trial)
            .fit(X[:2000], y[:2000], TUNING_STEPS, r)
            .score(X[2000:], y[2000:])
        ),
    )
    start = pooled(experiment.tasks)
    models = [
        _PlainNetwork(problem, start).fit(*t, TUNING_STEPS, rate) for t in experiment.new_tasks
    ]
    return {"errors": experiment.errors(models)}


ROWS = {
    "kl (the default)": _meta,
    **{name: partial(_meta, bound=name, max_iter=SHORT_FIT) for name in PAPER},
    "the paper's method": partial(_meta, max_iter=SHORT_FIT, **PAPERS_METHOD),
    "kl, the default MLP": partial(_meta, own_network=True),
    "from scratch": _scratch,
    "pooled, fine-tuned": _fine_tuned,
}

if __name__ == "__main__":
    parser = mnist.parser(__doc__)
    parser.add_argument("--new", type=int, default=20, help="the number of new tasks")
    args = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # five tasks certify nothing
    data = mnist.load(args.mnist)
    for chosen in args.problem:
        print(
            f"\n{chosen}\n\n| method | paper | error | task certificate | transfer |\n|{'---|' * 5}"
        )
        tasks = mnist.Experiment(data, chosen, n_new=args.new)
        for row, measure in ROWS.items():
            result = remember(f"table2-{chosen}-{args.new}-{row}", measure, tasks, chosen)
            errors = 100 * np.array(result["errors"])
            certificate = f"{100 * np.mean(result['task']):.1f}" if "task" in result else ""
            print(
                f"| {row} | {PAPER.get(row, {}).get(chosen, '')} "
                f"| {errors.mean():.2f} ± {errors.std(ddof=1):.2f} | {certificate} "
                f"| {result.get('transfer', '')} |",
                flush=True,
            )
