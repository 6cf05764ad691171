"""A column of texts in `GroupedClassifier`, beside logistic regression on its embedding.

python -m benchmarks.table_texts banking77_minilm.npz [--tasks 20 36 39 100] [--seeds 3]

The file has `embeddings`, of shape (topics, texts, columns). Each task has 15 rows to learn from,
and all tasks train. A row's topic sets its label, but for some noise. Test rows have other texts.
"""

import argparse
import warnings
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.preprocessing import FunctionTransformer

from benchmarks.grouped_runs import print_headings, print_row
from skmeta import GroupedClassifier, PACBayesMetaClassifier

N_KNOWN_ROWS, N_TEST_ROWS = 15, 60  # of each task
N_TRAINING_TEXTS = 50  # of each topic. Its other texts are for the test
TOPIC_LOGIT = 4.0


class Case(NamedTuple):
    n_classes: int
    n_topics: int
    has_numbers: bool  # two columns that move the label too


CASES = {
    "2 classes": Case(2, 40, has_numbers=False),
    "2 classes, numbers": Case(2, 40, has_numbers=True),
    "5 classes": Case(5, 20, has_numbers=False),
    "5 classes, numbers": Case(5, 20, has_numbers=True),
}


def accuracies(embeddings: np.ndarray, case: Case, n_tasks: int, seed: int) -> list[float]:
    """Those of `text_features`, a `ColumnTransformer`, and two logistic regressions."""
    rng = np.random.default_rng(seed)
    by_topic = rng.permutation(embeddings)[: case.n_topics].astype(np.float32)
    n_rows = n_tasks * (N_KNOWN_ROWS + N_TEST_ROWS)
    is_test = np.arange(n_rows) >= n_tasks * N_KNOWN_ROWS
    topics = rng.integers(case.n_topics, size=n_rows)
    texts = np.where(
        is_test,
        rng.integers(N_TRAINING_TEXTS, by_topic.shape[1], size=n_rows),
        rng.integers(N_TRAINING_TEXTS, size=n_rows),
    )
    logits = TOPIC_LOGIT * np.eye(case.n_classes)[topics % case.n_classes]
    numbers = rng.normal(size=(n_rows, 2 * case.has_numbers))
    if case.has_numbers:
        logits[:, :2] += numbers * [2.5, 1.5]
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)

    # A text is stood in for by its place in the file, so nothing is embedded again.
    X = pd.DataFrame(numbers).add_prefix("number")
    X["task"] = np.arange(n_rows) % n_tasks
    X["text"] = [f"{topic} {text}" for topic, text in zip(topics, texts, strict=True)]
    embedder = FunctionTransformer(
        lambda places: np.array([by_topic[tuple(map(int, place.split()))] for place in places])
    )
    columns = make_column_transformer((embedder, "text"), remainder="passthrough")
    common = {"groups": "task", "holdout": 0, "random_state": seed}
    flat = np.hstack([by_topic[topics, texts], numbers])
    models_and_tables = [
        (GroupedClassifier(text_features={"text": embedder}, **common), X),
        (GroupedClassifier(PACBayesMetaClassifier(preprocessor=columns), **common), X),
        (LogisticRegression(), flat),
        (LogisticRegressionCV(Cs=[1, 3, 10, 30], cv=3, scoring="neg_log_loss"), flat),
    ]
    return [
        np.mean(model.fit(table[~is_test], y[~is_test]).predict(table[is_test]) == y[is_test])
        for model, table in models_and_tables
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("embeddings")
    parser.add_argument("--tasks", type=int, nargs="+", default=[20, 36, 39, 100])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    embeddings = np.load(options.embeddings)["embeddings"]
    warnings.simplefilter("ignore")
    print_headings("case", "tasks", "text_features", "preprocessor", "logistic", "tuned C")
    for name, n_tasks in product(options.cases, options.tasks):
        runs = [accuracies(embeddings, CASES[name], n_tasks, seed) for seed in range(options.seeds)]
        print_row(name, n_tasks, *(f"{100 * mean:.1f}" for mean in np.mean(runs, axis=0)))


if __name__ == "__main__":
    main()
