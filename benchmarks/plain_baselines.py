"""Few-shot tasks from unseen classes, beside a nearest centroid and logistic regression.

python -m benchmarks.plain_baselines [--banking CSV] [--embeddings NPZ] [--omniglot NPZ]

The CSV has `text` and `label`. omniglot.npz is as in benchmarks.few_shot, and the other file has
`embeddings` (classes, rows, features).
"""

import argparse
import pickle
import warnings
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances, roc_auc_score

from benchmarks.few_shot import Pool, as_pool
from benchmarks.results import remember
from skmeta import PACBayesClassifier, PACBayesMetaClassifier, PretrainedEncoder
from skmeta._runtime.caches import caching_embeddings
from skmeta.datasets import make_episodes

N_QUERY = 5


def _row(meta: Any, pool: Pool, n_ways: int, n_shots: int) -> list[float]:
    """Each episode has one more class than the model learns, whose rows are to be turned away."""
    n_all = n_ways + (len(np.unique(pool[1])) > n_ways)
    count = max(4, min(200, 2000 // (n_ways * n_shots)))
    episodes = make_episodes(
        *pool, count, n_classes=n_all, n_per_class=n_shots + N_QUERY, random_state=1
    )
    places = np.arange(n_all * (n_shots + N_QUERY))
    is_known, is_query = places % n_all < n_ways, places >= n_all * n_shots
    support, query, known = (
        np.flatnonzero(is_known & ~is_query),
        np.flatnonzero(is_query),
        is_known[is_query],
    )
    found = []
    for X, y in episodes:
        model, asked = meta.adapt([X[i] for i in support], y[support]), [X[i] for i in query]
        features = meta.preprocessor_.transform(X) if meta.preprocessor_ else np.asarray(X)
        chances, truth = model.predict_proba(asked)[known], y[query][known]
        centroids = features[support].reshape(n_shots, n_ways, -1).mean(0)
        distances = pairwise_distances(features[query], centroids)
        linear = LogisticRegression(max_iter=300).fit(features[support], y[support])
        scores = model.score_samples(asked), -distances.min(1)
        found.append([
            np.mean(model.classes_[chances.argmax(1)] == truth),
            chances.max(1).mean(),
            np.mean(y[distances.argmin(1)][known] == truth),
            linear.score(features[query][known], truth),
            *(np.nan if known.all() else roc_auc_score(known, each) for each in scores),
        ])  # fmt: skip
    return np.mean(found, 0).tolist()


def _run(seen: Pool, unseen: Pool, shapes: list, n_tasks: int, encoder: str | None = None) -> dict:
    preprocessor = encoder and PretrainedEncoder(encoder)
    meta = PACBayesMetaClassifier(preprocessor=preprocessor, shared_classes=False, random_state=0)
    with caching_embeddings():  # or each episode would be encoded again
        meta.fit(make_episodes(*seen, n_tasks, random_state=0))
        rows = {
            f"{ways}-way {shots}-shot": _row(meta, unseen, ways, shots) for ways, shots in shapes
        }
    return {"rows": rows, "megabytes": len(pickle.dumps(meta.prior_)) / 1e6}


def digits() -> dict:
    X, y = load_digits(return_X_y=True)
    return _run((X[y < 7], y[y < 7]), (X[y >= 7], y[y >= 7]), [(3, 1), (3, 5), (3, 50)], 200)


def banking(path: str) -> dict:
    """60 texts of each intent that has so many. A third of the intents are unseen."""
    table = pd.read_csv(path).sample(frac=1, random_state=0).groupby("label").head(60)
    is_unseen = table["label"].isin(
        np.random.default_rng(0).permutation(np.unique(table["label"]))[:25]
    )
    seen, unseen = (
        (part["text"].tolist(), part["label"].to_numpy())
        for part in (table[~is_unseen], table[is_unseen])
    )
    shapes = [(2, 1), (5, 1), (20, 1), (20, 5), (20, 50)]
    return _run(seen, unseen, shapes, 2000, "sentence-transformers/all-MiniLM-L6-v2")


def embeddings(path: str) -> dict:
    by_class = np.random.default_rng(0).permutation(np.load(path)["embeddings"])
    unseen, seen = np.split(by_class, [len(by_class) // 3])
    return _run(
        as_pool(seen),
        as_pool(unseen),
        [(5, 1), (5, 5), (len(unseen) - 1, 1), (len(unseen) - 1, 5)],
        2000,
    )


def characters(path: str) -> dict:
    """Ten drawings of 30 training characters and of 21 others."""
    file, rng = np.load(path), np.random.default_rng(0)
    images = (file["images"][mask, :10] for mask in (file["background"], ~file["background"]))
    seen, unseen = (
        as_pool(rng.permutation(each)[:n]) for each, n in zip(images, (30, 21), strict=True)
    )
    return _run(seen, unseen, [(5, 1), (20, 1), (20, 5)], 300, "facebook/dinov2-small")


def no_prior(path: str) -> list[float]:
    by_class = np.load(path)["embeddings"]
    models = PACBayesClassifier(random_state=0), LogisticRegression()
    return [m.fit(*as_pool(by_class[:, :8])).score(*as_pool(by_class[:, 8:24])) for m in models]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--banking")
    parser.add_argument("--embeddings")
    parser.add_argument("--omniglot")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    runs = {
        digits: (),
        banking: (options.banking,),
        embeddings: (options.embeddings,),
        characters: (options.omniglot,),
    }
    print(
        "| data | task | skmeta | its confidence | centroid | logistic | no class, AUC |\n|"
        + "---|" * 7
    )
    for run, paths in runs.items():
        if None not in paths:
            result = remember(f"plain-{run.__name__}-{joblib.hash(paths)}", run, *paths)
            for shape, (*shares, ours, theirs) in result["rows"].items():
                cells = " | ".join(f"{100 * share:.1f}" for share in shares)
                print(
                    f"| {run.__name__} | {shape} | {cells} | {ours:.2f}; {theirs:.2f} |", flush=True
                )
            print(f"  The prior takes {result['megabytes']:.1f} MB.")
    if options.embeddings:
        print(
            "With no prior, from 8 rows a class: {:.3f}; logistic: {:.3f}".format(
                *no_prior(options.embeddings)
            )
        )
