"""The example tasks are what their docstrings say."""

import numpy as np
import pandas as pd
import pytest

from skmeta import datasets
from skmeta.datasets import load_offers
from tests.helpers import ROOT

# No value recurs, so a value // 32 is its image, and a value % 16 is its pixel.
X = np.arange(60 * 2 * 16).reshape(60, 2, 4, 4)
y = np.array(list("abc") * 20)


def test_permuted_labels_rename_classes_consistently():
    renamings = set()
    for rows, labels in datasets.make_permuted_labels(X, y, 20, 50, random_state=0):
        pairs = frozenset(zip(y[rows[:, 0, 0, 0] // 32], labels, strict=True))
        assert len(pairs) == len(set(labels)) == 3
        renamings.add(pairs)
    assert len(renamings) > 3


def test_shuffled_pixels_are_exact_swaps_shared_by_rows_and_channels():
    for rows, labels in datasets.make_shuffled_pixels(X, y, 5, 10, n_swaps=1, random_state=0):
        orders = np.unique(rows.reshape(-1, 16) % 16, axis=0)
        assert len(orders) == 1
        assert sorted(orders[0]) == list(range(16))
        assert np.sum(orders[0] != np.arange(16)) == 2
        np.testing.assert_array_equal(labels, y[rows[:, 0, 0, 0] // 32])


def digit_images(subset, seed):
    tasks = datasets.load_digits_tasks(subset=subset, random_state=seed)
    return {image.tobytes() for images, _ in tasks for image in images}


def test_training_and_new_digits_are_different_images():
    train = digit_images("train", seed=0)
    new = digit_images("new", seed=1)
    assert len(train) > 1100
    assert len(new) > 550
    assert not train & new


def test_linear_tasks_follow_their_parameters():
    [(rows, labels)] = datasets.make_linear_tasks(1, 5000, spread=0, noise=0.2, random_state=0)
    assert np.mean(labels != (rows.sum(1) > 0)) == pytest.approx(0.2, abs=0.02)
    with pytest.raises(ValueError, match="n_tasks"):
        datasets.make_linear_tasks(0)


def test_the_offers_are_those_of_the_example_file():
    saved = pd.read_csv(ROOT / "examples" / "data" / "offers.csv")
    pd.testing.assert_frame_equal(load_offers(), saved)
    X, y = load_offers(return_X_y=True)
    pd.testing.assert_frame_equal(X.assign(accepted=y), saved)
