"""Write tests/data/format_3/*.joblib, into the folder that is given, with what format 2 lacked.

Each file holds a saved object, a task, and the answers that the object gave when it was saved.
Once the format is released, the files stand for what users have saved, and are not written again.
"""

import copy
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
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
