"""How small the certificates are, with default settings and delta = 0.05.

python -m benchmarks.certificates [--mnist mnist.npz] [--table coupon.csv]
"""

import numpy as np

from benchmarks import mnist
from benchmarks.results import remember
from benchmarks.tables import read_tasks
from skmeta import Certificate, PACBayesMetaClassifier
from skmeta.datasets import load_digits_tasks, make_permuted_labels

Rows = dict[str, list[float]]


def _row(certificate: Certificate) -> list[float]:
    return [certificate.empirical_error, certificate.value]


def _digits(prior_fraction: float) -> Rows:
    meta = PACBayesMetaClassifier(prior_fraction=prior_fraction, random_state=0)
    meta.fit(load_digits_tasks(30, 200, random_state=0))
    fresh = load_digits_tasks(100, 200, subset="new", random_state=0)
    return {
        "bound": _row(meta.certify(fresh)),
        "hold-out": _row(meta.certify(fresh, method="holdout")),
        "hold-out, 50 rows": _row(meta.certify(fresh, method="holdout", n_support=50)),
    }


def _table(path: str) -> Rows:
    meta = PACBayesMetaClassifier(random_state=0).fit(read_tasks(path))
    return {"bound": _row(meta.certificate_), "hold-out": _row(meta.holdout_certificate_)}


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
    args = parser.parse_args()
    results = {
        f"digits, prior_fraction={share}": remember(f"certificates-digits-{share}", _digits, share)
        for share in (0.5, 0.0)
    }
    if args.table:
        name = args.table.rpartition("/")[2]
        results[name] = remember(f"certificates-{name}", _table, args.table)
    results["MNIST"] = remember("certificates-mnist", _mnist, mnist.load(args.mnist))
    print("| data | certificate | measured error | value |\n|---|---|---|---|")
    for source, rows in results.items():
        for kind, (error, value) in rows.items():
            print(f"| {source} | {kind} | {error:.3f} | {np.ceil(1000 * value) / 1000:.3f} |")
