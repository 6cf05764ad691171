"""Write tests/data/format_2/*.joblib, into the folder that is given.

Each file holds a saved object, a task, and the answers that the object gave when it was saved.
The files stand for what users have saved, so they are never written again.
"""

import copy
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import manual_seed, nn

import skmeta
from skmeta.datasets import make_linear_tasks, make_sine_tasks
from skmeta.losses import AbsoluteError, FalseNegativeRate, OutsideTolerance
from skmeta.metrics import make_bound_scorer, make_task_scorer
from tests.saving.answers import answers

SMALL = {"hidden_layer_sizes": (4,), "max_iter": 40, "adapt_max_iter": 20, "random_state": 0}


def save(name, saved, task, known=None):
    then = answers(copy.deepcopy(saved), task)
    file = {"saved": saved, "task": task, "known": known, "answers": then}
    joblib.dump(file, Path(sys.argv[1]) / f"{name}.joblib", compress=3)


def classifier(*args, **params):
    return skmeta.PACBayesMetaClassifier(*args, **SMALL | params)


def regressor(**params):
    return skmeta.PACBayesMetaRegressor(**SMALL | params)


def save_family(name, meta, tasks):
    *known, task = tasks
    model = meta.fit(known).adapt(task[0][:12], task[1][:12])
    save(f"meta_{name}", meta, task, known)
    save(f"adapted_{name}", model, task)
    save(f"exported_{name}", model.to_module(), task)


manual_seed(0)
two = [(X, np.where(y, "yes", "no")) for X, y in make_linear_tasks(25, 24, random_state=0)]
three = [(X, np.where(X[:, 0] > 0.7, "maybe", y)) for X, y in two]
waves = make_sine_tasks(25, 24, random_state=0)
codes = [((X[:, :2] > 0) + [0, 2], y) for X, y in two]
embedding = nn.Sequential(nn.Embedding(4, 2), nn.Flatten(), nn.Linear(4, 2))
softmax = {"adapt_layers": "last", "kl_weight": 1, "class_weight": "balanced"}

save_family("all_layers", classifier("fast_rate", adapt_layers="all"), two)
save_family("logistic", classifier(adapt_layers="last"), two)
save_family("softmax", classifier(**softmax), three)
save_family("own_classes", classifier(shared_classes=False), three)
save_family("regressor_all_layers", regressor(adapt_layers="all"), waves)
save_family("regressor_last_layer", regressor(adapt_layers="last"), waves)
save("meta_integers", classifier(module=embedding, plain_prior=True).fit(codes[:-1]), codes[-1])
save("prior", classifier(adapt_layers="last").fit(two[:-1]).prior_, two[-1])

alone = {"hidden_layer_sizes": (4,), "random_state": 0}
save("classifier", skmeta.PACBayesClassifier(**alone).fit(*two[0]), two[1])
save("regressor", skmeta.PACBayesRegressor(**alone).fit(*waves[0]), waves[1])

pipe = make_pipeline(skmeta.TaskWise(StandardScaler()), classifier(adapt_layers="last"))
scoring = {"auc": make_task_scorer("roc_auc"), "bound": make_bound_scorer(bound="betting")}
grid = {"pacbayesmetaclassifier__bound": ["kl", "classic"]}
search = GridSearchCV(pipe, grid, scoring=scoring, refit="auc", cv=2).fit(two[:-1])
save("search", search, two[-1], two[:-1])

rows, labels = map(np.concatenate, zip(*two[:-1], strict=True))
pipe = make_pipeline(StandardScaler(), classifier(adapt_layers="last"))
pipe.fit(rows, labels, pacbayesmetaclassifier__groups=np.arange(len(rows)) // 24)
save("plain_pipeline", pipe, two[-1], two[:-1])

rng = np.random.default_rng(0)
table = pd.DataFrame(
    {
        "site": rng.choice(["north", "south"], 500),
        "ward": rng.integers(15, size=500),
        "day": np.arange(500),
        "dose": np.where(rng.random(500) < 0.1, np.nan, rng.random(500)),
        "drug": rng.choice(["a", "b", "c"], 500),
    }
)
level = (table["ward"] % 3 + table["dose"].fillna(0) + (table["drug"] == "a")).to_numpy()
for name, kind, meta, y in (
    ("grouped_classifier", skmeta.GroupedClassifier, classifier(adapt_layers="last"), level > 2),
    ("grouped_regressor", skmeta.GroupedRegressor, regressor(adapt_layers="last"), level),
):
    model = kind(meta, groups=["site", "ward"], order_by="day").fit(table[:400], y[:400])
    model.partial_fit(table[400:440], y[400:440])
    save(name, model, (table[440:].to_dict("list"), y[440:]))

meta = regressor(adapt_layers="last").fit(waves[:20])
losses = [AbsoluteError(2), OutsideTolerance(1)]
certificates = [meta.certify(waves[20:], loss=loss) for loss in losses]
meta = classifier(adapt_layers="last").fit(two[:15])
losses.append(FalseNegativeRate("no"))
certificates.append(meta.certify(two[15:], method="holdout", split="ordered", loss=losses[-1]))
certificates.append(meta.adapt(two[0]).certificate_)
fields = [{k: v for k, v in vars(c).items() if k[0] != "_"} for c in certificates]
file = {"saved": certificates, "fields": fields, "losses": losses}
joblib.dump(file, Path(sys.argv[1]) / "certificates.joblib", compress=3)
