"""Write tests/data/format_3/*.joblib, into the folder that is given, with what format 2 lacked.

Each file holds a saved object, a task, and the answers that the object gave when it was saved.
Once the format is released, the files stand for what users have saved, and are not written again.
"""

import copy
import sys
from pathlib import Path

import joblib
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skmeta
from skmeta.datasets import make_linear_tasks
from tests.saving.answers import answers

*known, task = make_linear_tasks(61, 24, random_state=0)
small = {"hidden_layer_sizes": (4,), "max_iter": 40, "adapt_layers": "last", "random_state": 0}
meta = skmeta.PACBayesMetaClassifier(preprocessor=PCA(4), **small)
pipe = make_pipeline(skmeta.TaskWise(StandardScaler()), meta).fit(known)
prior = skmeta.extract_prior(pipe)

for name, saved, seen in (
    ("preprocessed_pipeline", pipe, known),
    ("extracted_prior", prior, known),
    ("preprocessed_model", prior.adapt(task[0][:12], task[1][:12]), None),
):
    then = answers(copy.deepcopy(saved), task)
    file = {"saved": saved, "task": task, "known": seen, "answers": then}
    joblib.dump(file, Path(sys.argv[1]) / f"{name}.joblib", compress=3)
