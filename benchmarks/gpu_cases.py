"""The fits that `benchmarks.gpu` makes on both devices: each estimator, with each learner."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from torch import nn

from benchmarks.gpu_models import write_text_model
from skmeta import (
    GroupedClassifier,
    GroupedRegressor,
    PACBayesClassifier,
    PACBayesMetaClassifier,
    PACBayesMetaRegressor,
    PACBayesRegressor,
    PretrainedEncoder,
)
from skmeta.datasets import make_episodes

Task = tuple[Any, np.ndarray]
N_FEATURES = 6
CLASS_TARGETS = ("binary", "three classes", "ordered classes")
WORDS = [f"word{index}" for index in range(60)]


@dataclass(frozen=True)
class Job:
    """Where a case runs, and how large it is."""

    device: str
    small: bool
    scratch: Path
    cuda_graph: bool = False

    def size(self, full: int, small: int) -> int:
        return small if self.small else full

    def meta_params(self, layers: str) -> dict[str, Any]:
        params = {
            "adapt_layers": layers,
            "max_iter": self.size(full=150, small=5),
            "adapt_max_iter": self.size(full=20, small=1),
            "device": self.device,
            "cuda_graph": self.cuda_graph,
            "random_state": 0,
        }
        if self.small:  # with a KL weight, no candidates are tried
            params["kl_weight"] = 1.0
        return params


@dataclass(frozen=True)
class Trial:
    """An unfitted estimator, the arguments of its `fit`, and new data to judge it on."""

    estimator: Any
    training: tuple[Any, ...]
    new: Any  # tasks for a meta-learner, and else one pair (X, y)

    @property
    def is_meta_learner(self) -> bool:
        return isinstance(self.new, list)

    @property
    def takes_the_cpus_steps(self) -> bool:
        """Whether a fit on any device differs from the CPU's by rounding alone.

        To meta-train all layers, each device draws its own noise. Behind an encoder, the last
        bits of the embeddings differ, and rows are ordered by their hashes.
        """
        meta = getattr(self.estimator, "estimator", self.estimator)
        trains_all_layers = getattr(meta, "adapt_layers", None) == "all"
        return not trains_all_layers and getattr(meta, "preprocessor", None) is None


def predictions(model: Any, X: Any) -> np.ndarray:
    return model.predict_interval(X) if is_regressor(model) else model.predict_proba(X)


def answers(fitted: Any, new: Any) -> np.ndarray:
    """Probabilities or intervals. A meta-learner first adapts to half of each of a few tasks."""
    if not isinstance(new, list):
        return predictions(fitted, new[0][:200])
    tasks = new[:3]
    models = fitted.adapt_many([(X[::2], y[::2]) for X, y in tasks])
    return np.concatenate(
        [predictions(model, X[1::2]).ravel() for model, (X, _) in zip(models, tasks, strict=True)]
    )


def draw_tasks(target: str, n_tasks: int, n_rows: int, seed: int, drift: float = 0) -> list[Task]:
    """Tasks with one linear signal, to which each adds its own level and slopes.

    From row to row, the level takes a random step with the standard deviation `drift`.
    """
    rng = np.random.default_rng(seed)
    tasks = []
    for _ in range(n_tasks):
        X = rng.normal(size=(n_rows, N_FEATURES))
        slopes = np.linspace(1, -1, N_FEATURES) + 0.2 * rng.normal(size=N_FEATURES)
        signal = X @ slopes + 0.5 * rng.normal() + 0.3 * rng.normal(size=n_rows)
        signal += drift * rng.normal(size=n_rows).cumsum()
        targets = {
            "binary": (signal > 0).astype(int),
            "three classes": np.digitize(signal, [-0.8, 0.8]),
            "ordered classes": np.digitize(signal, [-1.5, 0, 1.5]),
            "gaussian": signal,
            "poisson": rng.poisson(np.exp(2 + signal / 3)),
            "gamma": np.exp(signal / 3),
            "tweedie": rng.gamma(rng.poisson(2 * np.exp(signal / 4)), np.exp(signal / 4)),
            "beta": 1 / (1 + np.exp(-signal)),
        }
        tasks.append((X, targets[target]))
    return tasks


def draw_table(
    target: str, n_tasks: int, n_rows: int, drift: float = 0
) -> tuple[pd.DataFrame, np.ndarray]:
    """One table, with each task's id in "id", and each row's place in its task in "time"."""
    tables, targets = zip(*draw_tasks(target, n_tasks, n_rows, seed=0, drift=drift), strict=True)
    X = pd.DataFrame(np.concatenate(tables)).add_prefix("x")
    X["id"] = np.repeat(np.arange(n_tasks), n_rows)
    X["time"] = np.tile(np.arange(n_rows), n_tasks)
    X["region"] = np.where(X["id"] % 2, "north", "south")  # the same in all of a task's rows
    return X, np.concatenate(targets)


def meta_learner(job: Job, target: str, layers: str, **params: Any) -> Any:
    params = job.meta_params(layers) | params
    if target in CLASS_TARGETS:
        return PACBayesMetaClassifier(ordinal=target == "ordered classes", **params)
    return PACBayesMetaRegressor(family=target, **params)


class Convolutional(nn.Sequential):
    """A network that the fast path for dense layers cannot take, so it goes through vmap."""

    def __init__(self) -> None:
        super().__init__(
            nn.Unflatten(1, (1, 2, N_FEATURES // 2)),
            nn.Conv2d(1, 8, kernel_size=2),
            nn.ELU(),
            nn.Flatten(),
            nn.Linear(8 * (N_FEATURES // 2 - 1), 2),
        )


def on_tasks(job: Job, target: str, layers: str, **params: Any) -> Trial:
    n_rows = job.size(full=40, small=8)
    training = draw_tasks(target, job.size(full=60, small=4), n_rows, seed=0)
    new = draw_tasks(target, job.size(full=60, small=3), n_rows, seed=1)
    holdout = job.size(full=15, small=1)
    return Trial(meta_learner(job, target, layers, holdout=holdout, **params), (training,), new)


def on_one_task(job: Job, target: str) -> Trial:
    n_rows = job.size(full=400, small=20)
    [(X, y)] = draw_tasks(target, n_tasks=1, n_rows=5 * n_rows, seed=0)
    kind = PACBayesClassifier if target == "binary" else PACBayesRegressor
    estimator = kind(device=job.device, random_state=0)
    if job.small:
        estimator.set_params(max_iter=3, kl_weight=0.1)
    return Trial(estimator, (X[:n_rows], y[:n_rows]), (X[n_rows:], y[n_rows:]))


def on_a_table(
    job: Job, target: str, layers: str, *, is_large: bool = False, drift: float = 0
) -> Trial:
    n_tasks = job.size(full=1200 if is_large else 100, small=8)
    n_rows = job.size(full=40, small=12)
    X, y = draw_table(target, n_tasks, n_rows, drift)
    is_early = (X["time"] < 0.75 * n_rows).to_numpy()
    kind = GroupedClassifier if target in CLASS_TARGETS else GroupedRegressor
    estimator = kind(
        meta_learner(job, target, layers),
        groups="id",
        order_by="time",
        holdout=n_tasks // 4,
        random_state=0,
    )
    return Trial(estimator, (X[is_early], y[is_early]), (X[~is_early], y[~is_early]))


def _on_episodes(job: Job, pool: Any, labels: np.ndarray, **params: Any) -> Trial:
    """Train on some of the pool's classes, and judge on the others."""
    is_seen = labels < 0.7 * labels.max()
    episodes = []
    for rows, n_tasks in (
        (is_seen, job.size(full=100, small=6)),
        (~is_seen, job.size(full=100, small=3)),
    ):
        part = pool[rows].tolist() if pool.ndim == 1 else pool[rows]
        n_classes = job.size(full=5, small=3)
        episodes.append(
            make_episodes(part, labels[rows], n_tasks, n_classes=n_classes, random_state=0)
        )
    training, new = episodes
    params = job.meta_params("last") | {"holdout": job.size(full=25, small=2)} | params
    return Trial(PACBayesMetaClassifier(shared_classes=False, **params), (training,), new)


def few_shot(job: Job) -> Trial:
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(job.size(full=40, small=12)), 20)
    centres = rng.normal(size=(labels.max() + 1, 16))
    return _on_episodes(job, centres[labels] + rng.normal(size=(len(labels), 16)), labels)


def few_shot_on_texts(job: Job) -> Trial:
    """A text has its class's word six times, and then two words at random."""
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(job.size(full=40, small=12)), job.size(full=20, small=6))
    texts = [" ".join([WORDS[label]] * 6 + list(rng.choice(WORDS, 2))) for label in labels]
    encoder = PretrainedEncoder(text_model(job.scratch), device=job.device)
    return _on_episodes(job, np.array(texts), labels, preprocessor=encoder)


def text_model(scratch: Path) -> Path:
    folder = scratch / "text-model"
    return folder if (folder / "model.safetensors").exists() else write_text_model(folder, WORDS)


@dataclass(frozen=True)
class Case:
    build: Callable[[Job], Trial]
    has_graph: bool = True  # whether it is also run with `cuda_graph=True`


def _case(build: Callable[..., Trial], has_graph: bool = True, **arguments: Any) -> Case:
    return Case(partial(build, **arguments), has_graph)


CASES = {
    "meta-classifier, all layers": _case(on_tasks, target="binary", layers="all"),
    "meta-classifier, last layer": _case(on_tasks, target="three classes", layers="last"),
    "convolutional, all layers": _case(
        on_tasks,
        target="binary",
        layers="all",
        module=Convolutional,
        kl_weight=0.05,
        task_batch_size=8,
    ),
    "convolutional, last layer": _case(
        on_tasks, target="binary", layers="last", module=Convolutional
    ),
    "meta-regressor, all layers": _case(on_tasks, target="gaussian", layers="all"),
    "meta-regressor, last layer": _case(on_tasks, target="poisson", layers="last"),
    "ordered classes": _case(on_tasks, target="ordered classes", layers="last"),
    "tweedie": _case(on_tasks, target="tweedie", layers="last"),
    "beta": _case(on_tasks, target="beta", layers="last"),
    "few-shot": _case(few_shot),
    "few-shot, pretrained encoder": _case(few_shot_on_texts, has_graph=False),
    "PACBayesClassifier": _case(on_one_task, has_graph=False, target="binary"),
    "PACBayesRegressor": _case(on_one_task, has_graph=False, target="gaussian"),
    "GroupedClassifier, all layers": _case(
        on_a_table, has_graph=False, target="binary", layers="all"
    ),
    "GroupedClassifier, last layer": _case(on_a_table, target="binary", layers="last"),
    "GroupedRegressor, all layers": _case(
        on_a_table, has_graph=False, target="gamma", layers="all"
    ),
    "GroupedRegressor, large table": _case(
        on_a_table, target="gaussian", layers="last", is_large=True
    ),
    "GroupedRegressor, drifting table": _case(on_a_table, target="gamma", layers="last", drift=1.0),
}
