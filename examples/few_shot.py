"""Few-shot learning on embeddings: recognise classes that training never saw, from one row each.

The embeddings are made up, so that this runs offline. Put your encoder's output in their place.
"""

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

from skmeta import PACBayesMetaClassifier
from skmeta.datasets import make_episodes

# As in real embeddings, some directions tell the topic, and others only the wording.
rng = np.random.default_rng(0)
topics, wording = rng.normal(size=(12, 64)), rng.normal(size=(8, 64))
labels = np.repeat(np.arange(120), 30)
embeddings = rng.normal(size=(120, 12))[labels] @ topics + rng.normal(size=(3600, 8)) @ wording
embeddings += 2 * rng.normal(size=embeddings.shape)

seen = labels < 80
episodes = make_episodes(embeddings[seen], labels[seen], 300, random_state=0)
meta = PACBayesMetaClassifier(shared_classes=False, holdout=0, random_state=0).fit(episodes)

# An episode's first five rows are one of each of its five classes.
new = make_episodes(embeddings[~seen], labels[~seen], 300, random_state=0)
support = [(X[:5], y[:5]) for X, y in new]
learners = {
    "adapting the prior": meta.adapt_many(support),
    "nearest centroid": [KNeighborsClassifier(1).fit(X, y) for X, y in support],
}
print("Accuracy on five unseen classes, from one row of each:")
for name, models in learners.items():
    scores = [model.score(X[5:], y[5:]) for model, (X, y) in zip(models, new, strict=True)]
    print(f"  {np.mean(scores):5.1%}  {name}")
print(meta.certify(new, method="holdout", split="ordered", n_support=5))
