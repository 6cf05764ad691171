"""Few-shot intents with descriptions and a tuned encoder, on classes that training never saw.

python -m benchmarks.intents banking77.csv [--splits 3] [--encoder NAME] [--tune-layers 2]

The CSV has `text` and `label`. Each split fits on one pool of 50 classes, and scores episodes of
the others. The rivals get the frozen embeddings, without the classes' names and with them.
"""

import argparse
import pickle
import warnings
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances_argmin

from benchmarks.grouped_runs import print_headings, print_row
from benchmarks.results import remember
from skmeta import PACBayesMetaClassifier, PretrainedEncoder
from skmeta._runtime.caches import caching_embeddings
from skmeta.datasets import make_episodes

N_TRAINING_CLASSES = 50
N_WAYS, N_QUERY = 20, 10
N_EPISODES = {1: 100, 5: 50, 50: 5}  # by the rows of each class to adapt on
ROWS_OF_A_NEW_CLASS = 70  # more would only take longer to embed
STRENGTHS = (1, 10, 100)  # logistic regression's C


def episodes_of(table: pd.DataFrame, n_shots: int, n_episodes: int) -> list[tuple]:
    """Each episode's support texts and labels, and then its query texts and labels."""
    texts, labels = table["text"].tolist(), table["label"].to_numpy(str)
    sizes = {"n_classes": N_WAYS, "n_per_class": n_shots + N_QUERY}
    episodes = make_episodes(texts, labels, n_episodes, random_state=0, **sizes)
    cut = N_WAYS * n_shots
    return [(X[:cut], y[:cut], X[cut:], y[cut:]) for X, y in episodes]


def rival_accuracy(
    encoder: PretrainedEncoder, episodes: list[tuple], strength: float | None, *, with_names: bool
) -> float:
    """The accuracy of logistic regression, or without a `strength` that of the nearest centroid."""
    accuracies = []
    for texts, labels, asked, answers in episodes:
        classes = np.unique(labels)
        if with_names:
            texts = [*texts, *(name.replace("_", " ") for name in classes)]
            labels = np.append(labels, classes)
        X, X_asked = encoder.transform(texts), encoder.transform(asked)
        if strength is None:
            centroids = np.stack([X[labels == name].mean(axis=0) for name in classes])
            predicted = classes[pairwise_distances_argmin(X_asked, centroids)]
        else:
            predicted = LogisticRegression(C=strength, max_iter=500).fit(X, labels).predict(X_asked)
        accuracies.append(np.mean(predicted == answers))
    return float(np.mean(accuracies))


def measure(path: str, split: int, encoder_name: str, tune_layers: int) -> dict[str, Any]:
    table = pd.read_csv(path).drop_duplicates("text").sample(frac=1, random_state=0)
    classes = np.random.default_rng(split).permutation(np.unique(table["label"]))
    is_training = table["label"].isin(classes[:N_TRAINING_CLASSES])
    training = table[is_training]
    new = table[~is_training].groupby("label").head(ROWS_OF_A_NEW_CLASS)

    meta = PACBayesMetaClassifier(
        preprocessor=PretrainedEncoder(encoder_name, tune_layers=tune_layers),
        shared_classes=False,
        class_descriptions="labels",
        random_state=split,
    )
    start = process_time()
    meta.fit(training["text"].tolist(), training["label"].to_numpy(str))
    result: dict[str, Any] = {
        "seconds": process_time() - start,
        "megabytes": len(pickle.dumps(meta.prior_)) / 1e6,
        "certified": meta.certified_bound_,
    }

    frozen = PretrainedEncoder(encoder_name).fit()
    for_tuning = episodes_of(training.groupby("label").head(20), n_shots=5, n_episodes=10)
    accuracies = [rival_accuracy(frozen, for_tuning, each, with_names=False) for each in STRENGTHS]
    strength = STRENGTHS[np.argmax(accuracies)]
    for n_shots, n_episodes in N_EPISODES.items():
        episodes = episodes_of(new, n_shots, n_episodes)
        ours = []
        for texts, labels, asked, answers in episodes:
            model = meta.adapt(texts, labels)
            chances = model.predict_proba(asked)
            is_right = model.classes_[chances.argmax(axis=1)] == answers
            ours.append([is_right.mean(), chances.max(axis=1).mean()])
        rivals = [
            max(
                rival_accuracy(frozen, episodes, each, with_names=with_names)
                for each in (None, strength)
            )
            for with_names in (False, True)
        ]
        result[str(n_shots)] = [*np.mean(ours, axis=0).tolist(), *rivals]
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--tune-layers", type=int, default=2)
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)

    runs = []
    for split in range(options.splits):
        settings = options.encoder, options.tune_layers
        name = "-".join(map(str, ["intents", split, *settings])).replace("/", "-")
        with caching_embeddings():  # or each episode would be encoded again
            runs.append(remember(name, measure, options.path, split, *settings))
        print(f"Split {split}: {runs[-1]}", flush=True)
    print_headings("rows of a class", "skmeta", "its confidence", "plain rival", "rival with names")
    for n_shots in map(str, N_EPISODES):
        shares = np.mean([run[n_shots] for run in runs], axis=0)
        print_row(n_shots, *(f"{100 * share:.1f}" for share in shares))
