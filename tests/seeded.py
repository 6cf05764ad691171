"""A few seeded fits, and their results. `python -m tests.seeded` records them afresh."""

import json

import numpy as np
import torch
from torch import nn

from skmeta import PACBayesClassifier
from skmeta.datasets import make_linear_tasks
from tests.helpers import DATA, quick

RECORD = DATA / "seeded_results.json"


def _convolutional():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = nn.Unflatten(1, (1, 5)), nn.Conv1d(1, 2, 3), nn.Flatten(), nn.Linear(6, 2)
    return nn.Sequential(*layers)


FITS = {
    "default": lambda: quick(max_iter=60, adapt_max_iter="auto"),
    "minibatches": lambda: quick("fast_rate", task_batch_size=4, batch_size=8, prior_rank=2),
    "paper": lambda: quick("classic", holdout=0, kl_weight=1, prior_fraction=0, prior_rank=0),
    "hyper_kl": lambda: quick(
        holdout=0, standardize=False, hyper_prior_std=0.3, hyper_posterior_std=0.3
    ),
    "convolutional": lambda: quick(module=_convolutional()),
}


def results(name):
    tasks, fresh = (make_linear_tasks(n, 30, random_state=n) for n in (24, 20))
    X, y = make_linear_tasks(1, 300, random_state=1)[0]
    meta = FITS[name]().fit(tasks)
    models = [
        *meta.adapt_many([(X[:10], y[:10]), (X[:200], y[:200])]),
        PACBayesClassifier(hidden_layer_sizes=(8,), random_state=0).fit(X[:200], y[:200]),
    ]
    certificates = [
        meta.certificate_,
        meta.certify(fresh, n_support=20),
        meta.certify(fresh, method="holdout"),
        *(model.certificate_ for model in models),
        models[1].certify(X[200:], y[200:]),
    ]
    return {
        "prior": [float(np.abs(part).sum()) for part in (meta.prior_.mean, meta.prior_.std)],
        "train_loss": meta.history_[:, "train_loss"],
        "probabilities": [p for m in (meta, *models) for p in m.predict_proba(X[-3:])[:, 1]],
        "randomized": [m.predict_randomized(X, 0).mean() for m in models],
        "certificates": [c.value for c in certificates],
        "hyper_kl": [meta.certificate_.hyper_kl],
        "score": [meta.score(fresh)],
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    RECORD.write_text(json.dumps({name: results(name) for name in FITS}, indent=1) + "\n")
