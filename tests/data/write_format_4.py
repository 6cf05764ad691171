"""Write tests/data/format_4/*.joblib, into the folder that is given, with what format 3 lacked.

Each file holds a saved object, a task, and the answers that the object gave when it was saved.
The files stand for what users save with the release that has format 4. Once that is out, they are
not written again.
"""

import copy
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.feature_extraction.text import TfidfVectorizer

import skmeta
from skmeta.datasets import make_episodes, make_linear_tasks
from tests.saving.answers import answers

SMALL = {"hidden_layer_sizes": (4,), "max_iter": 60, "random_state": 0}
rng = np.random.default_rng(0)


def save(name, saved, task, known=None):
    then = answers(copy.deepcopy(saved), task)
    file = {"saved": saved, "task": task, "known": known, "answers": then}
    joblib.dump(file, Path(sys.argv[1]) / f"{name}.joblib", compress=3)


*known, task = make_linear_tasks(61, 24, random_state=0)
meta = skmeta.PACBayesMetaClassifier(**SMALL).fit(known)
save("certified_prior", skmeta.extract_prior(meta), task, known)
save("lazily_certified_model", meta.adapt(task[0][:12], task[1][:12]), task)

labels = np.arange(20).repeat(12)
centres = rng.normal(size=(20, 6))
pool = centres[labels] + rng.normal(size=(len(labels), 6))
meta = skmeta.PACBayesMetaClassifier(
    shared_classes=False, class_descriptions=dict(enumerate(centres)), **SMALL
)
[episode] = make_episodes(pool, labels, 1, n_classes=3, n_per_class=8, random_state=0)
save("described_classes", meta.fit(pool, labels), episode)


# Shops whose levels wander, partly together, and whose sales follow the weekday.
N_SHOPS, N_DAYS = 30, 42
day, shop = np.divmod(np.arange(N_SHOPS * N_DAYS), N_SHOPS)
walks = (rng.normal(0, 0.1, (N_DAYS, N_SHOPS)) + rng.normal(0, 0.1, (N_DAYS, 1))).cumsum(axis=0)
table = pd.DataFrame({"shop": shop, "price": rng.normal(size=len(day)).round(2)})
table["date"] = np.datetime_as_string(np.datetime64("2024-01-01") + day).tolist()
latent = walks[day, shop] - 0.5 * table["price"].to_numpy() + 0.5 * (day % 7 == 5)
noisy = latent + rng.normal(0, 0.3, len(day))
is_later = day >= N_DAYS - 2


def save_grouped(name, model, X, y):
    model.set_params(groups="shop", random_state=0).fit(X[~is_later], y[~is_later])
    save(f"grouped_{name}", model, (X[is_later].to_dict("list"), y[is_later]))
    return model


def regressor(family, **params):
    meta = skmeta.PACBayesMetaRegressor(family=family, **SMALL)
    return skmeta.GroupedRegressor(meta, groups="shop", **params)


def classifier(ordinal="auto", **params):
    meta = skmeta.PACBayesMetaClassifier(ordinal=ordinal, **SMALL)
    return skmeta.GroupedClassifier(meta, groups="shop", **params)


plain = table.drop(columns="date")
drifting = save_grouped("drifting", regressor("gaussian", order_by="date"), table, noisy)
assert drifting.summary().half_life
save_grouped("counts", regressor("poisson"), plain, rng.poisson(5 * np.exp(noisy)))
save_grouped("beta", regressor("beta"), plain, expit(noisy))
save_grouped("tweedie", regressor("tweedie"), plain, np.exp(noisy) * (rng.random(len(day)) < 0.4))
save_grouped("ordered", classifier(ordinal=True), plain, np.digitize(noisy, [-0.5, 0.5]))

words = np.where(noisy + rng.normal(0, 0.5, len(day)) > 0, "busy", "quiet")
with_notes = plain.assign(note=[f"a {word} day at till {rng.integers(60) + 10}" for word in words])
with_texts = classifier(text_features={"note": TfidfVectorizer()})
save_grouped("texts", with_texts, with_notes, noisy > 0)

save("gain", drifting.certify_gain(), None)
earlier, later = rng.random((2, 200)) < 0.25
predicted = np.zeros(200, dtype=bool)
save("monitor", skmeta.Monitor(0.2).update(earlier, predicted), (later, predicted))
