"""Few-shot accuracy on classes that training never saw, with certificates.

python -m benchmarks.few_shot omniglot.npz

omniglot.npz has `images` (1623, 20, 28, 28), ink high, and `background`, which marks Lake's 964
training characters.
"""

import argparse
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.nn.functional import affine_grid, grid_sample

from benchmarks.results import remember
from skmeta import PACBayesMetaClassifier
from skmeta.datasets import make_episodes
from skmeta.nn import Conv4

N_EPISODES, N_QUERY = 1000, 5
Pool = tuple[np.ndarray, np.ndarray]


def as_pool(by_class: np.ndarray) -> Pool:
    n_classes, n_rows = by_class.shape[:2]
    return by_class.reshape(-1, *by_class.shape[2:]), np.repeat(np.arange(n_classes), n_rows)


def with_rotations(characters: np.ndarray) -> np.ndarray:
    return np.concatenate([np.rot90(characters, turns, (-2, -1)) for turns in range(4)])


def nearest_centroid(episodes: list[Pool], n_way: int, n_shot: int) -> np.ndarray:
    accuracies = []
    for X, _ in episodes:
        rows = X.reshape(-1, n_way, X[0].size).astype(np.float32)
        distances = np.square(rows[n_shot:, :, None] - rows[:n_shot].mean(0)).sum(3)
        accuracies.append(np.mean(distances.argmin(2) == np.arange(n_way)))
    return np.array(accuracies)


def evaluate(
    meta: PACBayesMetaClassifier, pool: Pool, ways: tuple[int, ...], n_episodes: int = N_EPISODES
) -> Iterator[list[Any]]:
    for n_way in ways:
        for n_shot in (1, 5):
            episodes = make_episodes(
                *pool,
                5 * n_episodes // n_way,
                n_classes=n_way,
                n_per_class=n_shot + N_QUERY,
                random_state=1,
            )
            c = meta.certify(episodes, method="holdout", split="ordered", n_support=n_way * n_shot)
            error = np.std(c.risks) / np.sqrt(c.n_tasks)
            centroid = nearest_centroid(episodes, n_way, n_shot).mean()
            yield [
                f"{n_way}-way {n_shot}-shot",
                1 - c.empirical_error,
                error,
                1 - c.value,
                centroid,
            ]


def _run(training: list[Pool], test: Pool, ways: tuple[int, ...], **params: Any) -> dict[str, Any]:
    start = time.perf_counter()
    meta = PACBayesMetaClassifier(shared_classes=False, random_state=0, **params).fit(training)
    return {"seconds": time.perf_counter() - start, "rows": list(evaluate(meta, test, ways))}


def with_distortions(characters: np.ndarray, n_copies: int) -> np.ndarray:
    """Each character's drawings, and copies of them under small random affine maps."""
    images = torch.tensor(np.tile(characters, (1, n_copies, 1, 1, 1))).flatten(0, 1)
    noise = torch.randn(len(images), 2, 3, generator=torch.Generator().manual_seed(0))
    parts = []
    for block, maps in zip(
        images.split(4096), (torch.eye(2, 3) + 0.07 * noise).split(4096), strict=True
    ):
        grid = affine_grid(maps, block.shape, align_corners=False)
        parts.append(grid_sample(block.float(), grid, align_corners=False).round().byte())
    copies = torch.cat(parts).unflatten(0, (len(characters), -1)).numpy()
    return np.concatenate([characters, copies], 1)


def _omniglot(path: str, setting: str) -> dict[str, Any]:
    file = np.load(path)
    images, background = file["images"][:, :, None], file["background"]
    characters, test = with_rotations(images[background]), as_pool(images[~background])
    if setting == "defaults":
        training = make_episodes(*as_pool(characters), 2000, random_state=0)
        return _run(training, test, (5, 20), module=Conv4)
    characters = with_distortions(np.concatenate([characters, characters[..., ::-1]]), 2)
    training = make_episodes(
        *as_pool(characters), 3300, n_classes=40, n_per_class=3, random_state=0
    )
    settings = {"holdout": 0, "batch_size": 120, "task_batch_size": 1, "max_iter": 3300}
    return _run(training, test, (5, 20), module=Conv4, **settings)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    path = parser.parse_args().path
    print("| setting | fit | task | accuracy | certified at least | centroid |\n|" + "---|" * 6)
    for name in ("defaults", "40-way"):
        result = remember(f"omniglot-{name}", _omniglot, path, name)
        for task, accuracy, error, certified, centroid in result["rows"]:
            print(
                f"| {name} | {result['seconds']:.0f} s | {task} "
                f"| {100 * accuracy:.1f} ± {100 * error:.1f} "
                f"| {np.floor(1000 * certified) / 10:.1f} | {100 * centroid:.1f} |"
            )
