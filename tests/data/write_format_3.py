"""Write tests/data/format_3/*.joblib, into the folder that is given, with what format 2 lacked.

Each file holds a saved object, a task, and the answers that the object gave when it was saved.
The files stand for what users have saved with the release b624f58. They were written by that
release, and are not written again. After the folder, name the files to write, or none for all.
"""

import copy
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skmeta
from skmeta._training import by_rows
from skmeta.datasets import make_linear_tasks
from tests.saving.answers import answers

*known, task = make_linear_tasks(61, 24, random_state=0)
small = {"hidden_layer_sizes": (4,), "max_iter": 40, "adapt_layers": "last", "random_state": 0}
meta = skmeta.PACBayesMetaClassifier(preprocessor=PCA(4), **small)
pipe = make_pipeline(skmeta.TaskWise(StandardScaler()), meta).fit(known)
prior = skmeta.extract_prior(pipe)


def save(name, saved, task, known=None):
    if sys.argv[2:] and name not in sys.argv[2:]:
        return
    then = answers(copy.deepcopy(saved), task)
    file = {"saved": saved, "task": task, "known": known, "answers": then}
    joblib.dump(file, Path(sys.argv[1]) / f"{name}.joblib", compress=3)


save("preprocessed_pipeline", pipe, task, known)
save("extracted_prior", prior, task, known)
save("preprocessed_model", prior.adapt(task[0][:12], task[1][:12]), task)

own = skmeta.PACBayesMetaClassifier(shared_classes=False, **small).fit(known)
save("own_classes_model", own.adapt(task[0][:12], task[1][:12]), task)
encoder = skmeta.PretrainedEncoder("sentence-transformers/all-MiniLM-L6-v2").fit()
save("pretrained_encoder", encoder, None)


def save_grouped(name, model, X, y, is_later):
    model.fit(X[~is_later], y[~is_later])
    save(name, model, (X[is_later].to_dict("list"), y[is_later]))


# Over 16,000 training rows, so that a pooled network comes first and old rows fade.
rng = np.random.default_rng(1)
day, who = np.divmod(np.arange(150 * 152), 150)
dose, walks = rng.integers(-8, 9, len(who)) / 4, rng.normal(0, 0.25, (152, 150)).cumsum(0)
X = pd.DataFrame({"who": who, "day": day, "dose": dose})
y = (4 * (np.sin(2 * dose) + walks[day, who] + rng.normal(0, 0.5, len(who)))).round() / 4
model = skmeta.GroupedRegressor(groups="who", order_by="day", random_state=0)
save_grouped("grouped_large_in_time", model, X, y, day >= 150)
assert model._meta._learner.memory

day, who = np.divmod(np.arange(60 * 22), 60)
X = pd.DataFrame(
    {"who": who, "a": rng.normal(size=len(who)), "sky": rng.choice([*"abc"], len(who))}
)
y = X["a"] + (X["sky"] == "b") + rng.normal(size=60)[who] + rng.logistic(size=len(who)) > 0.3
model = skmeta.GroupedClassifier(
    groups="who", pooled_estimator=LogisticRegression(), random_state=0
)
save_grouped("grouped_pooled", model, X, y.to_numpy(), day >= 20)

# More values than get a column each, and an address that only one task has.
item = (300 * rng.random(len(who)) ** 2).astype(int)
X = pd.DataFrame({"who": who, "item": np.char.add("item", item.astype(str))})
X["address"] = [f"person{i}@example.org" for i in who]
y = rng.normal(size=300)[item] + rng.normal(size=60)[who] + rng.normal(0, 0.5, len(who))
model = skmeta.GroupedRegressor(groups="who", random_state=0)
save_grouped("grouped_large_categories", model, X, y, day >= 20)

rng = np.random.default_rng(0)
table = pd.DataFrame(
    {
        "shop": rng.integers(30, size=500),
        "days": rng.choice([2, 6], 500),
        "price": rng.lognormal(0, 1.5, 500),
        "product": np.char.add("p", rng.integers(70, size=500).astype(str)),
        "week": np.arange(500),
    }
)
table["region"] = table["shop"] % 3
sales = 1 + rng.poisson(table["days"] * (1 + table["shop"] % 3))
for family in ("poisson", "gamma"):
    meta = skmeta.PACBayesMetaRegressor(family=family, **small)
    model = skmeta.GroupedRegressor(meta, groups="shop", exposure="days")
    if family == "gamma":  # as a large table is fitted
        by_rows._FEWEST_ROWS, by_rows._HIDDEN, by_rows._LEAST_GAIN = 1, (4,), -1
        model.set_params(groups=["region", "shop"], order_by="week", pooled_estimator=Ridge())
    model.fit(table[:440], sales[:440], sample_weight=1 + np.arange(440) % 2)
    save(f"grouped_{family}", model, (table[440:].to_dict("list"), sales[440:]))

meta = skmeta.PACBayesMetaClassifier(**small)
model = skmeta.GroupedClassifier(meta, groups="shop", holdout=20).fit(table[:440], sales[:440] > 6)
save("grouped_with_sets", model.forget([3]), (table[440:].to_dict("list"), sales[440:] > 6))
