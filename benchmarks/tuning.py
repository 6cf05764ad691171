"""What tuning an encoder's top layers costs, and what it gains on classes that it never saw.

python -m benchmarks.tuning CSV [--model NAME] [--seed N]

The CSV has `text` and `label`. Each class is described by its label, with spaces for underscores.
"""

import argparse
import pickle
import time

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from skmeta import PretrainedEncoder

N_TRAINING_CLASSES = 50
N_ROWS = 60  # of each unseen class
N_WAYS, N_QUERY, N_EPISODES = 20, 10, 100


def accuracies(rows: np.ndarray, names: np.ndarray | None, n_shots: int) -> np.ndarray:
    """Score a logistic regression on each episode. `rows` is (classes, N_ROWS, features)."""
    rng, scores = np.random.default_rng(0), []
    for _ in range(N_EPISODES):
        classes = rng.choice(len(rows), N_WAYS, replace=False)
        drawn = rows[classes][:, rng.permutation(N_ROWS)]
        support, query = drawn[:, :n_shots], drawn[:, -N_QUERY:]
        if names is not None:
            support = np.concatenate([support, names[classes, None]], axis=1)
        model = LogisticRegression(C=10, max_iter=500)
        model.fit(np.vstack(support), np.arange(N_WAYS).repeat(support.shape[1]))
        scores.append(model.score(np.vstack(query), np.arange(N_WAYS).repeat(N_QUERY)))
    return 100 * np.array(scores)


def main(path: str, model: str, seed: int) -> None:
    table = pd.read_csv(path).drop_duplicates("text").sample(frac=1, random_state=seed)
    labels = np.random.default_rng(seed).permutation(np.unique(table["label"]))
    name_of = {label: label.replace("_", " ") for label in labels}
    training = table[table["label"].isin(labels[:N_TRAINING_CLASSES])]
    unseen = labels[N_TRAINING_CLASSES:]
    texts = [text for label in unseen for text in table["text"][table["label"] == label][:N_ROWS]]

    frozen = PretrainedEncoder(model).fit()
    start = time.process_time()
    tuned = PretrainedEncoder(model, tune_layers=2, random_state=seed)
    tuned.fit(training["text"], training["label"], descriptions=name_of)
    print(f"{time.process_time() - start:.0f} CPU s, {len(pickle.dumps(tuned)) / 1e6:.1f} MB")
    print(f"kept: {tuned.is_tuned_}, gain in average precision: {tuned.tuning_gain_:.3f}")

    embeddings = [
        (
            encoder.transform(texts).reshape(len(unseen), N_ROWS, -1),
            encoder.transform([name_of[label] for label in unseen]),
        )
        for encoder in (frozen, tuned)
    ]
    print("| rows a class | names | frozen | tuned | standard error of the gain |")
    for n_shots, has_names in ((1, False), (1, True), (5, False), (5, True)):
        before, after = (
            accuracies(rows, names if has_names else None, n_shots) for rows, names in embeddings
        )
        error = np.std(after - before, ddof=1) / np.sqrt(N_EPISODES)
        cells = n_shots, "yes" if has_names else "no", *np.round([before.mean(), after.mean()], 1)
        print("|", " | ".join(map(str, cells)), f"| {error:.1f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
