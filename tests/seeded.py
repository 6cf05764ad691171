"""A few seeded fits, and their results. `python -m tests.seeded` records them afresh."""

import json
from functools import partial

import numpy as np
import pandas as pd
import torch
from sklearn.base import is_regressor
from torch import nn

from skmeta import GroupedClassifier, GroupedRegressor, PACBayesClassifier, PACBayesRegressor
from skmeta.datasets import make_linear_tasks
from tests.helpers import DATA, lines, long_table, quick, quick_regressor

RECORD = DATA / "seeded_results.json"


def _convolutional():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = nn.Unflatten(1, (1, 5)), nn.Conv1d(1, 2, 3), nn.Flatten(), nn.Linear(6, 2)
    return nn.Sequential(*layers)


def _two_classes(n_tasks, n_rows, seed):
    return make_linear_tasks(n_tasks, n_rows, random_state=seed)


def _three_classes(n_tasks, n_rows, seed):
    return [(X, y + (X[:, 0] > 0.5) * y) for X, y in _two_classes(n_tasks, n_rows, seed)]


def _outputs(model, X):
    outputs = model.predict_interval(X) if is_regressor(model) else model.predict_proba(X)[:, 1]
    return outputs.ravel().tolist()


def _of_a_list(draw, meta):
    (tasks, fresh), [(X, y)] = (draw(n, 30, n) for n in (24, 20)), draw(1, 300, 1)
    meta.fit(tasks)
    kind = PACBayesRegressor if is_regressor(meta) else PACBayesClassifier
    models = meta.adapt_many([(X[:10], y[:10]), (X[:200], y[:200])])
    if meta.adapt_layers == "all" and meta.bound is meta.module is None and meta.holdout:
        models.append(kind(hidden_layer_sizes=(8,), random_state=0).fit(X[:200], y[:200]))
    certificates = [
        meta.certificate_,
        meta.certify(fresh, n_support=20),
        meta.certify(fresh, method="holdout"),
        *(model.certificate_ for model in models),
        models[1].certify(X[200:], y[200:]),
    ]
    predictors = [meta, *models] if getattr(meta, "shared_classes", True) else models
    return {
        "prior": [float(np.abs(part).sum()) for part in (meta.prior_.mean, meta.prior_.std)],
        "train_loss": meta.history_[:, "train_loss"],
        "outputs": [value for model in predictors for value in _outputs(model, X[-3:])],
        "randomized": [m.predict_randomized(X, 0).mean() for m in models],
        "certificates": [c.value for c in certificates],
        "hyper_kl": [meta.certificate_.hyper_kl],
        "score": [meta.score(fresh)],
    }


def _of_a_table(draw, model):
    X, y, who = long_table(draw(40, 12, 0))
    X = pd.DataFrame(X).add_prefix("x").assign(who=who, day=np.arange(480) % 12 // 2)
    X["sign"], is_later = np.where(X["x1"] > 0, "plus", "minus"), (X["day"] > 3).to_numpy()
    model.fit(X[~is_later], y[~is_later])
    certificates = model.certificate_, model.certify(X[is_later], y[is_later])
    live = X[::100].assign(who=[0, 1, 2, 50, 51])
    return {
        "certificates": [c.value for c in certificates],
        "outputs": _outputs(model, live),
        "after more rows": _outputs(model.partial_fit(X[is_later], y[is_later]), live),
    }


last = partial(quick, adapt_layers="last")
_wide = {"hyper_prior_std": 0.3, "hyper_posterior_std": 0.3}
_table = {"groups": "who", "random_state": 0}
FITS = {
    "default": lambda: _of_a_list(_two_classes, quick(max_iter=60, adapt_max_iter="auto")),
    "minibatches": lambda: _of_a_list(
        _two_classes, quick("fast_rate", task_batch_size=4, batch_size=8, prior_rank=2)
    ),
    "paper": lambda: _of_a_list(
        _two_classes, quick("classic", holdout=0, kl_weight=1, prior_fraction=0, prior_rank=0)
    ),
    "hyper_kl": lambda: _of_a_list(_two_classes, quick(holdout=0, standardize=False, **_wide)),
    "convolutional": lambda: _of_a_list(_two_classes, quick(module=_convolutional())),
    "last layer": lambda: _of_a_list(_two_classes, last(class_weight={1: 2})),
    "three classes": lambda: _of_a_list(_three_classes, quick(adapt_layers="auto")),
    "own classes": lambda: _of_a_list(_three_classes, last(shared_classes=False)),
    "regression": lambda: _of_a_list(lines, quick_regressor()),
    "regression, all layers": lambda: _of_a_list(lines, quick_regressor(adapt_layers="all")),
    "table": lambda: _of_a_table(_two_classes, GroupedClassifier(last(), **_table)),
    "table of numbers": lambda: _of_a_table(
        lines, GroupedRegressor(quick_regressor(), order_by="day", **_table)
    ),
}


if __name__ == "__main__":
    torch.set_num_threads(1)
    RECORD.write_text(json.dumps({name: fit() for name, fit in FITS.items()}, indent=1) + "\n")
