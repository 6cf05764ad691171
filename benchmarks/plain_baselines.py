"""Few-shot tasks from unseen classes, beside a nearest centroid and a tuned logistic regression.

python -m benchmarks.plain_baselines [--banking CSV] [--embeddings NPZ ...] [--omniglot NPZ]

The CSV has `text` and `label`. omniglot.npz is as in benchmarks.few_shot, and the other files have
`embeddings` (classes, rows, features). Every figure is a mean over three splits of the classes, of
which a third are unseen. Texts and images are embedded once, and kept in benchmarks/results.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances, roc_auc_score

from benchmarks.few_shot import as_pool
from benchmarks.results import FOLDER, remember
from skmeta import PACBayesClassifier, PACBayesMetaClassifier, PretrainedEncoder
from skmeta.datasets import make_episodes

N_SPLITS = 3
MOST_QUERY_ROWS = 20  # of each class in an episode
SUPPORT_ROWS_IN_ALL = 1500  # of one shape's episodes together, which sets their number
# The rival's C is one of these, divided by the training rows' total variance.
RELATIVE_CS = (1, 10, 100, 1000)

on_disk = joblib.Memory(FOLDER / "embeddings", verbose=0).cache


class Episode(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    X_query: np.ndarray
    y_query: np.ndarray
    X_other: np.ndarray  # rows of a further class, if there is one, which are to be turned away


def episodes(by_class: np.ndarray, counts: list[int], n_episodes: int) -> Iterator[Episode]:
    """Episodes with `counts` support rows of each class, and as many query rows of each."""
    rng = np.random.default_rng(1)
    n_query = min(MOST_QUERY_ROWS, by_class.shape[1] - max(counts))
    classes = np.arange(len(counts))
    for _ in range(n_episodes):
        drawn = rng.permutation(len(by_class))[: len(counts) + 1]
        rows = np.stack([rng.permutation(by_class[label]) for label in drawn])
        yield Episode(
            X=np.concatenate([rows[label, :count] for label, count in enumerate(counts)]),
            y=classes.repeat(counts),
            X_query=np.concatenate(rows[classes, -n_query:]),
            y_query=classes.repeat(n_query),
            X_other=rows[len(counts) :, -n_query:].reshape(-1, rows.shape[2]),
        )


def logistic_answers(episode: Episode, c: float) -> np.ndarray:
    return LogisticRegression(C=c, max_iter=300).fit(episode.X, episode.y).predict(episode.X_query)


def tuned_c(seen: np.ndarray, counts: list[int], n_episodes: int) -> float:
    """The C under which logistic regression does best on episodes of the training classes."""
    trials = list(episodes(seen, counts, n_episodes))

    def accuracy(c: float) -> float:
        return np.mean([logistic_answers(trial, c) == trial.y_query for trial in trials])

    return max(np.divide(RELATIVE_CS, seen.var(axis=(0, 1)).sum()), key=accuracy)


def measure(model: Any, episode: Episode, c: float) -> dict[str, float]:
    """One episode's figures. Recalls are of its first class, and AUCs for a row of no class."""
    X, y, X_query, y_query, X_other = episode
    centroids = np.stack([X[y == label].mean(axis=0) for label in np.unique(y)])
    probabilities = model.predict_proba(X_query)
    answers = {
        "skmeta": probabilities.argmax(axis=1),
        "centroid": pairwise_distances(X_query, centroids).argmin(axis=1),
        "logistic": logistic_answers(episode, c),
    }
    figures = {name: np.mean(answer == y_query) for name, answer in answers.items()}
    figures["confidence"] = probabilities.max(axis=1).mean()
    for name in ("skmeta", "centroid"):
        figures[f"{name} recall"] = np.mean(answers[name][y_query == 0] == 0)
    if len(X_other):
        asked = np.concatenate([X_query, X_other])
        is_known = np.arange(len(asked)) < len(X_query)
        nearness = -pairwise_distances(asked, centroids).min(axis=1)
        figures["skmeta AUC"] = roc_auc_score(is_known, model.score_samples(asked))
        figures["centroid AUC"] = roc_auc_score(is_known, nearness)
    return figures


def shapes(n_classes: int, n_rows: int) -> dict[str, list[int]]:
    """Each class's support rows, for the shapes of task that so many classes and rows allow."""
    ways = sorted({min(5, n_classes), min(20, n_classes), n_classes if n_classes >= 40 else 5})
    counts = {
        f"{n_ways} x {n_shots}": [n_shots] * n_ways
        for n_shots in (1, 5, 50)
        for n_ways in ways
        if n_shots < n_rows and n_ways <= n_classes
    }
    if n_classes >= 10 and n_rows > 20:
        counts["9 x 20, 1 x 2"] = [2] + [20] * 9
    return counts


def one_split(by_class: np.ndarray, split: int) -> dict[str, dict[str, float]]:
    """The mean figures for each shape of task."""
    shuffled = np.random.default_rng(split).permutation(by_class)
    unseen, seen = np.split(shuffled, [len(by_class) // 3])
    meta = PACBayesMetaClassifier(shared_classes=False, random_state=split)
    meta.fit(make_episodes(*as_pool(seen), 300, random_state=split))

    results = {}
    for shape, counts in shapes(*unseen.shape[:2]).items():
        n_episodes = int(np.clip(SUPPORT_ROWS_IN_ALL // sum(counts), 3, 60))
        c = tuned_c(seen, counts, max(2, n_episodes // 4))
        figures = [
            measure(meta.adapt(episode.X, episode.y), episode, c)
            for episode in episodes(unseen, counts, n_episodes)
        ]
        results[shape] = pd.DataFrame(figures).mean().to_dict()
    return results


def digits() -> np.ndarray:
    X, y = load_digits(return_X_y=True)
    return np.stack([X[y == digit][:170] for digit in range(10)])


@on_disk
def banking(path: str) -> np.ndarray:
    """70 texts of each intent."""
    table = pd.read_csv(path).sample(frac=1, random_state=0).groupby("label").head(70)
    texts = table.sort_values("label")["text"].tolist()
    embeddings = PretrainedEncoder("sentence-transformers/all-MiniLM-L6-v2").fit_transform(texts)
    return embeddings.reshape(table["label"].nunique(), 70, -1)


@on_disk
def characters(path: str) -> np.ndarray:
    """Ten drawings of each of 60 characters."""
    images = np.random.default_rng(0).permutation(np.load(path)["images"][:, :10])[:60]
    embeddings = PretrainedEncoder("facebook/dinov2-small").fit_transform(np.concatenate(images))
    return embeddings.reshape(60, 10, -1)


def no_prior(by_class: np.ndarray) -> list[float]:
    models = PACBayesClassifier(random_state=0), LogisticRegression()
    return [m.fit(*as_pool(by_class[:, :8])).score(*as_pool(by_class[:, 8:24])) for m in models]


def report(name: str, by_class: np.ndarray) -> None:
    key = f"plain-{joblib.hash(by_class)}"
    splits = [remember(f"{key}-{split}", one_split, by_class, split) for split in range(N_SPLITS)]
    table = sum(pd.DataFrame(split).T for split in splits) / N_SPLITS
    print(f"{name}\n{(100 * table).round(1).to_string()}\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--banking")
    parser.add_argument("--embeddings", nargs="+", default=[])
    parser.add_argument("--omniglot")
    parser.add_argument("--no-prior", action="store_true", help="also fit with no prior at all")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)

    report("digits", digits())
    if options.banking:
        report("Banking77", banking(options.banking))
    if options.omniglot:
        report("Omniglot", characters(options.omniglot))
    for path in options.embeddings:
        by_class = np.load(path)["embeddings"].astype(np.float32)
        report(Path(path).stem, by_class)
        if options.no_prior:
            ours, logistic = no_prior(by_class)
            print(f"With no prior, from 8 rows a class: {ours:.3f}; logistic: {logistic:.3f}")
