"""Log loss on new people about whom no label is known, on the coupon survey as published.

python -m benchmarks.no_rows in-vehicle-coupon-recommendation.csv
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.utils import shuffle

from skmeta import PACBayesMetaClassifier, split_tasks

N_KNOWN, N_ROWS, N_SPLITS = 400, 11, 3


def read_survey(path: str) -> list:
    """A person is a run of rows with the same profile, whose columns are kept."""
    table = pd.read_csv(path).astype(str)
    labels, profile = (
        table.pop("Y").astype(int),
        table.loc[:, "gender":"Restaurant20To50"].fillna(""),
    )
    people = (profile != profile.shift()).any(axis=1).cumsum()
    tasks = split_tasks(pd.get_dummies(table).to_numpy(float), labels.to_numpy(), people)
    rng = np.random.RandomState(0)  # the survey asks its questions in a fixed order
    return [shuffle(X, y, random_state=rng) for X, y in tasks if N_ROWS < len(y) <= 22]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    all_tasks, losses = read_survey(parser.parse_args().path), []
    for seed in range(N_SPLITS):
        known, new = train_test_split(all_tasks, train_size=N_KNOWN, random_state=seed)
        known = [(X[:N_ROWS], y[:N_ROWS]) for X, y in known]
        meta = PACBayesMetaClassifier(holdout=0, random_state=seed).fit(known)
        X, y = (
            np.concatenate([part[N_ROWS:] for part in parts]) for parts in zip(*new, strict=True)
        )
        rate = np.mean([labels for _, labels in known])
        losses.append([log_loss(y, meta.predict_proba(X)), log_loss(y, np.full(len(y), rate))])
    print("skmeta: {:.3f}; the training tasks' rate: {:.3f}".format(*np.mean(losses, axis=0)))
