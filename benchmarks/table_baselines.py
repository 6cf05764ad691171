"""What people would otherwise do with many small tables, each tuned on the training tasks.

A method takes the training tasks and the episodes, and returns for each episode the class
probabilities of its query rows.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch.nn.functional import cross_entropy

Task = tuple[np.ndarray, np.ndarray]
N_DRAWS, MOST_SUPPORT_ROWS = 3, 20


class Episode(NamedTuple):
    task: int
    support: Task
    query: Task


Method = Callable[[list[Task], list[Episode], int], list[np.ndarray]]


def draw_episodes(
    tasks: Sequence[Task], rng: np.random.Generator, most: int = MOST_SUPPORT_ROWS
) -> list[Episode]:
    episodes = []
    for index, (X, y) in enumerate(tasks):
        for _ in range(N_DRAWS):
            parts = np.split(rng.permutation(len(y)), [min(most, len(y) // 2)])
            episodes.append(Episode(index, *((X[rows], y[rows]) for rows in parts)))
    return episodes


def log_loss(y: np.ndarray, probabilities: np.ndarray) -> float:
    return -np.log(probabilities[np.arange(len(y)), y].clip(1e-15)).mean()


def _tuned(method: Callable[..., list[np.ndarray]], grid: list[dict[str, Any]]) -> Method:
    """Pick the settings with the lowest log loss on a quarter of the training tasks."""

    def run(tasks: list[Task], episodes: list[Episode], n_classes: int) -> list[np.ndarray]:
        inner = [task for index, task in enumerate(tasks) if index % 4]
        trials = draw_episodes(tasks[::4], np.random.default_rng(0))

        def loss(settings: dict[str, Any]) -> float:
            answers = zip(trials, method(inner, trials, n_classes, **settings), strict=True)
            return np.mean([log_loss(trial.query[1], p) for trial, p in answers])

        return method(tasks, episodes, n_classes, **min(grid, key=loss))

    return run


def pool(tasks: Sequence[Task]) -> Task:
    return tuple(np.concatenate(part) for part in zip(*tasks, strict=True))


def _fit_logistic(tasks: list[Task], centre: torch.Tensor, widths: torch.Tensor) -> torch.Tensor:
    """For each task, the most probable weights under N(centre, widths^2)."""
    pad = torch.nn.utils.rnn.pad_sequence
    X = pad([torch.tensor(X) for X, _ in tasks], batch_first=True)
    y = pad([torch.tensor(y) for _, y in tasks], batch_first=True, padding_value=-100)
    z = torch.zeros(len(tasks), *centre.shape, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([z], max_iter=150, history_size=10, line_search_fn="strong_wolfe")

    def objective() -> torch.Tensor:
        optimizer.zero_grad()
        loss = cross_entropy((X @ (centre + widths * z)).mT, y, reduction="sum") + (z**2).sum() / 2
        loss.backward()
        return loss

    optimizer.step(objective)
    return centre + widths * z.detach()


def _logistic(
    tasks: list[Task],
    episodes: list[Episode],
    n_classes: int,
    pooled: float = 0.0,
    slopes: float = 0.0,
    intercept: float = 0.0,
) -> list[np.ndarray]:
    """A pooled model's C, and prior widths for each task's departure from it. 0 skips a stage."""
    X, y = pool(tasks)
    scaler = StandardScaler().fit(X)

    def design(rows: np.ndarray) -> np.ndarray:
        return np.column_stack([(rows - scaler.mean_) / scaler.scale_, np.ones(len(rows))])

    centre = torch.zeros(X.shape[1] + 1, n_classes, dtype=torch.float64)
    if pooled:
        model = LogisticRegression(C=pooled, solver="newton-cholesky").fit(scaler.transform(X), y)
        # For two classes there is one column, and the first class keeps its logit of 0.
        fitted = np.column_stack([model.coef_, model.intercept_]).T
        centre[:, -fitted.shape[1] :] = torch.tensor(fitted)
    weights = [centre] * len(episodes)
    if slopes:
        supports = [(design(e.support[0]), e.support[1]) for e in episodes]
        widths = torch.tensor([[slopes]] * X.shape[1] + [[intercept]])
        weights = _fit_logistic(supports, centre, widths)
    pairs = zip(episodes, weights, strict=True)
    return [(torch.tensor(design(e.query[0])) @ w).softmax(1).numpy() for e, w in pairs]


def _laplace(tasks: list[Task], mean: np.ndarray, covariance: np.ndarray, start: Any) -> tuple:
    """One Newton step of each task's logistic weights, and Laplace's covariances."""
    precision, weights, spreads = np.linalg.inv(covariance), [], []
    for (Z, y), w in zip(tasks, start, strict=True):
        p = expit(Z @ w)
        spreads.append(np.linalg.inv(precision + (Z.T * p * (1 - p)) @ Z))
        step = spreads[-1] @ ((y - p) @ Z - precision @ (w - mean))
        weights.append(w + step / max(1, np.abs(Z @ step).max() / 2))
    return np.array(weights), np.array(spreads)


def _mixed_model(
    tasks: list[Task], episodes: list[Episode], n_classes: int, n_steps: int
) -> list[np.ndarray]:
    """For two classes: a random intercept and slopes with full covariance, by Laplace's EM."""
    X, y = pool(tasks)
    scaler = StandardScaler().fit(X)

    def design(rows: np.ndarray) -> np.ndarray:
        return np.column_stack([(rows - scaler.mean_) / scaler.scale_, np.ones(len(rows))])

    pooled = LogisticRegression(solver="newton-cholesky").fit(scaler.transform(X), y)
    mean = np.append(pooled.coef_, pooled.intercept_)
    covariance = np.diag([0.3 / X.shape[1]] * X.shape[1] + [0.5])
    training, weights = [(design(X), y) for X, y in tasks], [mean] * len(tasks)
    for _ in range(n_steps):
        weights, spreads = _laplace(training, mean, covariance, weights)
        mean, covariance = weights.mean(0), spreads.mean(0) + np.cov(weights.T, ddof=0)
    supports = [(design(e.support[0]), e.support[1]) for e in episodes]
    weights, answers = [mean] * len(episodes), []
    for _ in range(12):
        weights, spreads = _laplace(supports, mean, covariance, weights)
    for episode, w, spread in zip(episodes, weights, spreads, strict=True):
        Z = design(episode.query[0])
        p = expit(Z @ w / np.sqrt(1 + np.pi * ((Z @ spread) * Z).sum(1) / 8))
        answers.append(np.column_stack([1 - p, p]))
    return answers


def _pooled_boosting(
    tasks: list[Task], episodes: list[Episode], n_classes: int, **settings: Any
) -> list[np.ndarray]:
    model = HistGradientBoostingClassifier(early_stopping=False, **settings).fit(*pool(tasks))
    return _answer(model, [episode.query[0] for episode in episodes])


def _boosting_with_task_id(
    tasks: list[Task], episodes: list[Episode], n_classes: int, **settings: Any
) -> list[np.ndarray]:
    """Trained again for each draw, on the training tasks and the new tasks' support rows.

    The id is a category where the booster allows that (255 at most), and else a number.
    """

    def tagged(X: np.ndarray, task: int) -> np.ndarray:
        return np.column_stack([np.full(len(X), task), X])

    answers: list[Any] = [None] * len(episodes)
    for draw in range(N_DRAWS):
        new = episodes[draw::N_DRAWS]
        known = [*tasks, *(episode.support for episode in new)]
        model = HistGradientBoostingClassifier(
            categorical_features=[0] if len(known) <= 255 else None,
            early_stopping=False,
            **settings,
        ).fit(*pool([(tagged(X, task), y) for task, (X, y) in enumerate(known)]))
        queries = [tagged(e.query[0], len(tasks) + task) for task, e in enumerate(new)]
        answers[draw::N_DRAWS] = _answer(model, queries)
    return answers


def _answer(model: Any, queries: list[np.ndarray]) -> list[np.ndarray]:
    ends = np.cumsum([len(X) for X in queries])[:-1]
    return np.split(model.predict_proba(np.concatenate(queries)), ends)


_WIDTHS = [
    {"slopes": slopes, "intercept": intercept}
    for slopes in (0.03, 0.1, 0.2, 0.4, 1.0, 3.0)
    for intercept in (0.1, 0.5, 1.5)
]
_TREES = [
    {"max_iter": n_trees, "max_leaf_nodes": n_leaves, "random_state": 0}
    for n_trees in (30, 100)
    for n_leaves in (4, 16)
]
BASELINES: dict[str, Method] = {
    "pooled logistic": _tuned(_logistic, [{"pooled": C} for C in (0.01, 0.1, 1.0, 10.0)]),
    "pooled boosting": _tuned(_pooled_boosting, _TREES),
    "boosting with task id": _tuned(_boosting_with_task_id, _TREES),
    "per-task logistic": _tuned(_logistic, _WIDTHS),
    "pooled, then adapted": _tuned(
        _logistic, [{"pooled": pooled, **widths} for pooled in (0.1, 1.0) for widths in _WIDTHS]
    ),
}
BINARY_BASELINES = {
    "logistic mixed model": _tuned(_mixed_model, [{"n_steps": n} for n in (10, 30, 100)])
}
