"""The paper's two MNIST problems, cut as its Table 2 describes."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.datasets import fetch_openml

from skmeta.nn import ConvNet

PROBLEMS = ("labels", "pixels")
N_SWAPS = 100
TRAINING_POOL = 40_000  # the other 20,000 training images make the new tasks


def load(path: str | None) -> tuple[np.ndarray, ...]:
    """Return x_train, y_train, x_test, y_test from an .npz file, or from OpenML."""
    if path is not None:
        file = np.load(path)
        return tuple(file[key] for key in ("x_train", "y_train", "x_test", "y_test"))
    X, y = fetch_openml("mnist_784", version=1, return_X_y=True, as_frame=False)
    X, y = X.astype(np.uint8), y.astype(np.uint8)
    return X[:60_000], y[:60_000], X[60_000:], y[60_000:]


@dataclass
class Variant:
    """One task: an order of the pixels and an order of the labels."""

    pixels: np.ndarray
    labels: np.ndarray

    @classmethod
    def draw(cls, problem: str, rng: np.random.Generator) -> "Variant":
        pixels = np.arange(784)
        if problem == "labels":
            return cls(pixels, rng.permutation(10))
        for _ in range(N_SWAPS):
            pair = rng.choice(784, 2, replace=False)
            pixels[pair] = pixels[pair[::-1]]
        return cls(pixels, np.arange(10))

    def apply(self, X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return X.reshape(-1, 784)[:, self.pixels].reshape(-1, 1, 28, 28), self.labels[y]


class Experiment:
    """Training tasks, new tasks on other images, and each new task's test set."""

    def __init__(
        self,
        data: tuple[np.ndarray, ...],
        problem: str,
        *,
        n_tasks: int = 5,
        n_rows: int = 8000,
        n_new: int = 20,
        n_support: int = 2000,
        seed: int = 0,
    ) -> None:
        X, y, self._X_test, self._y_test = data
        rng, new_rng = np.random.default_rng(seed).spawn(2)
        # Tasks take disjoint images for as long as the pool lasts.
        rows = np.resize(rng.permutation(TRAINING_POOL), (n_tasks, n_rows))
        self.tasks = [Variant.draw(problem, rng).apply(X[r], y[r]) for r in rows]
        self._variants, self.new_tasks = [], []
        for _ in range(n_new):
            self._variants.append(Variant.draw(problem, new_rng))
            r = TRAINING_POOL + new_rng.choice(len(X) - TRAINING_POOL, n_support, replace=False)
            self.new_tasks.append(self._variants[-1].apply(X[r], y[r]))

    def test_set(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The official test images, as new task `index` sees them."""
        return self._variants[index].apply(self._X_test, self._y_test)

    def errors(self, models: Sequence[Any]) -> list[float]:
        """The test error of each new task's model."""
        return [1 - model.score(*self.test_set(index)) for index, model in enumerate(models)]


def network(problem: str) -> dict[str, Any]:
    """The estimator's parameters for the paper's network."""
    return {"module": ConvNet} if problem == "labels" else {"hidden_layer_sizes": (400, 400, 400)}


def parser(description: str | None, problems: Sequence[str] = PROBLEMS) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--mnist", help="an .npz file; by default MNIST is fetched from OpenML")
    result.add_argument("--problem", nargs="+", choices=problems, default=problems)
    return result
