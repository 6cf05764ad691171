"""How small the certificates are, with default settings and delta = 0.05.

python -m benchmarks.certificates [--mnist mnist.npz] [--table coupon.csv] [--ordered movie.csv]
"""

from functools import partial

import numpy as np
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, ParameterGrid, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import mnist
from benchmarks.results import remember
from benchmarks.tables import read_tasks
from skmeta import Certificate, PACBayesMetaClassifier, TaskWise
from skmeta.datasets import load_digits_tasks, make_permuted_labels

Rows = dict[str, list[float]]
NO_HOLDOUT_GRID = ParameterGrid(
    [
        {
            "hyper_prior_std": [prior],
            "hyper_posterior_std": [prior * ratio],
            "kl_weight": [0.3, 1],
            "prior_fraction": [0, 0.5],
        }
        for prior in (0.1, 0.2, 0.4)
        for ratio in (0.5, 1)
    ]
)


def _row(certificate: Certificate) -> list[float]:
    return [certificate.empirical_error, certificate.value, certificate.baseline]


def _digits(prior_fraction: float) -> Rows:
    meta = PACBayesMetaClassifier(prior_fraction=prior_fraction, random_state=0)
    meta.fit(load_digits_tasks(30, 200, random_state=0))
    fresh = load_digits_tasks(100, 200, subset="new", random_state=0)
    return {
        "bound": _row(meta.certify(fresh)),
        "KLBound": _row(meta.certify(fresh, bound="kl")),
        "hold-out": _row(meta.certify(fresh, method="holdout")),
        "hold-out, 90% of tasks": _row(meta.certify(fresh, method="holdout", quantile=0.9)),
        "hold-out, 50 rows": _row(meta.certify(fresh, method="holdout", n_support=50)),
    }


def _table(path: str) -> Rows:
    meta = PACBayesMetaClassifier(random_state=0).fit(read_tasks(path))
    return {"bound": _row(meta.certificate_), "hold-out": _row(meta.holdout_certificate_)}


def _workflows(path: str) -> Rows:
    """The certificates of `fit`, in the ways in which the meta-learner is used."""
    tasks, meta = read_tasks(path), partial(PACBayesMetaClassifier, random_state=0)
    five = {"bound": ["kl", "fast_rate", "classic", "mlap", "pacoh"]}
    fits = {
        "certificate_bound=KLBound()": meta(certificate_bound="kl").fit(tasks),
        "behind StandardScaler": make_pipeline(TaskWise(StandardScaler()), meta()).fit(tasks)[-1],
        "preprocessor=PCA()": meta(preprocessor=PCA()).fit(tasks),
        "bound=FastRateBound()": meta("fast_rate").fit(tasks),
        "best of five bounds": GridSearchCV(meta(), five, cv=3).fit(tasks).best_estimator_,
    }
    return {
        f"{kind}, {name}": _row(certificate)
        for name, fit in fits.items()
        for kind, certificate in (
            ("bound", fit.certificate_),
            ("hold-out", fit.holdout_certificate_),
        )
        if kind == "bound" or fit.certificate_bound == "auto"
    }


def _ordered(path: str) -> Rows:
    """A rare class, and rows in time order. A quarter of the tasks certify."""
    known, fresh = train_test_split(read_tasks(path), test_size=0.25, random_state=0)
    meta = PACBayesMetaClassifier(holdout=0, class_weight="balanced", random_state=0).fit(known)
    return {
        f"ordered, {loss}": _row(meta.certify(fresh, method="holdout", split="ordered", loss=loss))
        for loss in ("false_negative_rate", "false_positive_rate", "balanced_error")
    }


def _no_holdout(path: str) -> Rows:
    """The paper's theorem on all the tasks: the best of a grid, each with its share of delta."""
    raw, delta = read_tasks(path), 0.05 / (2 * len(NO_HOLDOUT_GRID))
    # Standardising would read the tasks. This squashes large values without looking at any.
    squashed = [(np.tanh(np.arcsinh(X) / 2) * 2, y) for X, y in raw]
    options = {"holdout": 0, "hidden_layer_sizes": (), "standardize": False, "prior_rank": 0}
    found = [
        PACBayesMetaClassifier(delta=delta, random_state=0, **options, **params)
        .fit(tasks)
        .certificate_
        for tasks in (raw, squashed)
        for params in NO_HOLDOUT_GRID
    ]
    return {f"no task held out, best of {len(found)}": _row(min(found, key=float))}


def _mnist(data: tuple) -> Rows:
    """The fresh tasks are drawn from the 10,000 official test images."""
    experiment = mnist.Experiment(data, "labels", n_new=1)
    meta = PACBayesMetaClassifier(**mnist.network("labels"), random_state=0).fit(experiment.tasks)
    fresh = make_permuted_labels(data[2].reshape(-1, 1, 28, 28), data[3], 300, 400, random_state=0)
    return {
        "one task of 2,000 rows": _row(meta.adapt(experiment.new_tasks[0]).certificate_),
        "hold-out, 300 tasks, 100 rows": _row(meta.certify(fresh, method="holdout", n_support=100)),
    }


if __name__ == "__main__":
    parser = mnist.parser(__doc__)
    parser.add_argument("--table", help="a CSV with the columns `task` and `label`")
    parser.add_argument("--ordered", help="the same, with a rare class and rows in time order")
    args = parser.parse_args()
    results = {
        f"digits, prior_fraction={share}": remember(f"certificates-digits-{share}", _digits, share)
        for share in (0.5, 0.0)
    }
    if args.table:
        name = args.table.rpartition("/")[2]
        results[name] = remember(f"certificates-{name}", _table, args.table)
        results[name] |= remember(f"certificates-workflows-{name}", _workflows, args.table)
        results[name] |= remember(f"certificates-paid-{name}", _no_holdout, args.table)
    if args.ordered:
        name = args.ordered.rpartition("/")[2]
        results[name] = remember(f"certificates-{name}", _ordered, args.ordered)
    results["MNIST"] = remember("certificates-mnist", _mnist, mnist.load(args.mnist))
    print("| data | certificate | measured | value | best constant |\n|---|---|---|---|---|")
    for source, rows in results.items():
        for kind, (error, value, baseline) in rows.items():
            value = np.ceil(1000 * value) / 1000
            print(f"| {source} | {kind} | {error:.3f} | {value:.3f} | {baseline:.3f} |")
