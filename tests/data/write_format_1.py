"""Write tests/data/format_1/*.joblib. Run it with skmeta at commit b6bfa4a on the path.

Each file holds a saved object, a task, and the answers that the object gave then.
"""

import sys
from pathlib import Path

import joblib
import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import manual_seed, nn

from skmeta import PACBayesClassifier, PACBayesMetaClassifier, TaskWise, adapt
from skmeta.bounds import CatoniComparator, KLComparator, TwoStepBound
from skmeta.datasets import make_linear_tasks
from skmeta.metrics import make_bound_scorer, make_task_scorer

FOLDER = Path(sys.argv[1])
SMALL = {"hidden_layer_sizes": (8,), "max_iter": 40, "random_state": 0}


def named(tasks):
    return [(X, np.where(y, "yes", "no")) for X, y in tasks]


def save(name, saved, task, model, **more):
    last = model[-1] if hasattr(model, "steps") else model
    answers = {"probabilities": model.predict_proba(task[0][:20]), "bound": last.certified_bound_}
    joblib.dump({"saved": saved, "task": task, **answers, **more}, FOLDER / f"{name}.joblib")


manual_seed(0)
tasks, fresh = (named(make_linear_tasks(n, 30, random_state=n)) for n in (24, 12))
task = fresh[0]

meta = PACBayesMetaClassifier(**SMALL).fit(tasks)
model = meta.adapt(task)
save("meta_learner", meta, task, model, training_tasks=tasks)
save("adapted_model", model, task, model, drawn=model.predict_randomized(fresh[1][0], 0))
save("exported_module", model.to_module(), task, model)
save("unfitted", PACBayesMetaClassifier(**SMALL), task, model, training_tasks=tasks)

scratch = PACBayesClassifier(hidden_layer_sizes=(8,), random_state=0).fit(*task)
save("from_scratch", scratch, task, scratch)

bound = TwoStepBound(KLComparator(), CatoniComparator(2.0))
pipe = make_pipeline(TaskWise(StandardScaler()), PACBayesMetaClassifier(bound, **SMALL)).fit(tasks)
save("pipeline", pipe, task, adapt(pipe, task))
save("adapted_pipeline", adapt(pipe, task), task, adapt(pipe, task))
joblib.dump(
    TaskWise(StandardScaler()).fit_transform(tasks[:2]), FOLDER / "transformed_tasks.joblib"
)

scoring = {"auc": make_task_scorer("roc_auc", n_support=10), "bound": make_bound_scorer(bound="kl")}
search = GridSearchCV(
    PACBayesMetaClassifier("fast_rate", **SMALL),
    {"bound__lam_task": [1, 4]},
    scoring=scoring,
    refit="auc",
    cv=2,
).fit(tasks)
save("search", search, task, adapt(search, task), fresh=fresh, score=search.score(fresh))

[large] = named(make_linear_tasks(1, 2500, random_state=3))
factored = PACBayesMetaClassifier(prior_rank=3, **SMALL).fit(tasks)
save("prior_with_factors", factored.prior_, large, factored.adapt(large))

network = nn.Sequential(
    nn.Conv2d(1, 2, 2).requires_grad_(False),
    *(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3), nn.ELU(), nn.Flatten(), nn.Linear(12, 2)),
)
images = [
    (X.reshape(-1, 1, 4, 4), y) for X, y in make_linear_tasks(5, 20, n_features=16, random_state=4)
]
convolutional = PACBayesMetaClassifier(
    module=network, max_iter=20, adapt_max_iter=20, random_state=0
)
save("convolutional", convolutional.fit(images[1:]), images[0], convolutional.adapt(images[0]))

certificates = {
    "bound": meta.certify(fresh),
    "loose": meta.certify(fresh[:3], bound="classic"),
    "holdout": meta.certify(fresh, method="holdout"),
    "task": model.certificate_,
    "test": model.certify(fresh[1]),
    "void": pipe[-1].certificate_,
}
joblib.dump(
    {name: (c, dict(vars(c))) for name, c in certificates.items()}, FOLDER / "certificates.joblib"
)
