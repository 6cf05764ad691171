"""Learn from 30 digit tasks, adapt to new ones from 50 rows, and read the certificates.

Every task gives the ten digits other names, so a pooled model can only guess.
"""

import numpy as np
from sklearn.linear_model import LogisticRegression

from skmeta import PACBayesMetaClassifier
from skmeta.datasets import load_digits_tasks

tasks = load_digits_tasks(30, 200, random_state=0)
meta = PACBayesMetaClassifier(adapt_layers="last", random_state=0).fit(tasks)

# New tasks, on images that training never saw.
new_tasks = load_digits_tasks(100, 200, subset="new", random_state=0)
few_rows = [(X[:50], y[:50]) for X, y in new_tasks[:30]]
learners = {
    "adapting the prior": meta.adapt_many(few_rows),
    "logistic regression from scratch": [
        LogisticRegression(max_iter=1000).fit(X, y) for X, y in few_rows
    ],
}
print("Error on new tasks, from 50 labelled rows of each:")
for name, models in learners.items():
    scores = [model.score(X[50:], y[50:]) for model, (X, y) in zip(models, new_tasks, strict=False)]
    print(f"  {1 - np.mean(scores):5.1%}  {name}")

print("\nFrom the 7 tasks that fit held out:", meta.holdout_certificate_, sep="\n")
print("\nFrom 100 fresh tasks:", meta.certify(new_tasks, method="holdout"), sep="\n")
print("\nThe same tasks, through the PAC-Bayes bound:", meta.certify(new_tasks), sep="\n")
print("\nFor one adapted model:", meta.adapt(new_tasks[0]).certificate_, sep="\n")
