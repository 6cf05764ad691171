"""Task families for the coverage benchmark.

Each takes a seed, and gives every certificate beside the true risk that it speaks of. Where labels
are coin flips that is exactly 1/2. Elsewhere it is measured on fresh tasks and rows.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.table_baselines import Task
from skmeta import (
    Certificate,
    GroupedClassifier,
    GroupedRegressor,
    PACBayesMetaClassifier,
    PACBayesMetaRegressor,
    PACBayesRegressor,
    TaskWise,
)
from skmeta.bounds import BettingBound
from skmeta.datasets import make_linear_tasks
from skmeta.losses import Loss, OutsideTolerance

DELTA, N_TASKS, N_ROWS = 0.1, 60, 40
TRUTH_TASKS, TRUTH_ROWS, LATER_ROWS = 250, 20_000, 200
LEVEL, N_DAYS = 0.8, 10  # of the sets and intervals of a grouped model, and of its tasks
BY_DAY: dict[str, Any] = {"groups": "who", "order_by": "day", "holdout": 300}
Learner = partial(
    PACBayesMetaClassifier,
    adapt_layers="all",
    hidden_layer_sizes=(8,),
    delta=DELTA,
    max_iter=40,
    adapt_max_iter=20,
)
Claims = dict[str, tuple[Certificate, float]]


def _true_risk(
    meta: PACBayesMetaClassifier,
    tasks: list[Task],
    randomized: bool,
    fraction: float = 1.0,
    arrange: Callable[[Task], Task] = tuple,
) -> float:
    """Adapt as a user would, on a `fraction` of the rows before each task's `LATER_ROWS`."""
    counts = [int(fraction * (len(y) - LATER_ROWS)) for _, y in tasks]
    models = meta.adapt_many(
        [arrange((X[:n], y[:n])) for (X, y), n in zip(tasks, counts, strict=True)]
    )
    errors = []
    for seed, (model, (X, y)) in enumerate(zip(models, tasks, strict=True)):
        predict = (
            partial(model.predict_randomized, random_state=seed) if randomized else model.predict
        )
        errors.append(np.mean(predict(X[-LATER_ROWS:]) != y[-LATER_ROWS:]))
    return np.mean(errors)


def _three_classes(seed: int, shared_classes: bool) -> Claims:
    """Three overlapping clouds, whose centres move from task to task."""
    rng = np.random.default_rng(seed)

    def draw(n_tasks: int, n_rows: int) -> list[Task]:
        y = rng.integers(3, size=(n_tasks, n_rows))
        centres = 2 * np.eye(3) + 0.7 * rng.normal(size=(n_tasks, 3, 3))
        X = np.take_along_axis(centres, y[..., None], 1) + rng.normal(size=(n_tasks, n_rows, 3))
        return list(zip(X, y, strict=True))

    # With a numeric kl_weight no heads are compared, so shared classes get the softmax.
    options = {"adapt_layers": "last", "kl_weight": 1, "holdout": 0.5, "random_state": seed}
    meta = Learner(shared_classes=shared_classes, **options).fit(draw(N_TASKS, N_ROWS))
    unseen, [(X, y)] = draw(TRUTH_TASKS, N_ROWS + LATER_ROWS), draw(1, TRUTH_ROWS)
    model = meta.adapt(X[:N_ROWS], y[:N_ROWS])
    wrong = model.predict_randomized(X[N_ROWS:], seed) != y[N_ROWS:]
    return {
        "bound": (meta.certificate_, _true_risk(meta, unseen, True)),
        "hold-out": (meta.holdout_certificate_, _true_risk(meta, unseen, False, 0.5)),
        "one task": (model.certificate_, wrong.mean()),
    }


def _planes(seed: int, noise: float, width: float = 0.3, **params: Any) -> Claims:
    learner = partial(Learner, random_state=seed, **params)
    draw = partial(make_linear_tasks, noise=noise, random_state=np.random.RandomState(seed))
    tasks, unseen = draw(N_TASKS, N_ROWS), draw(TRUTH_TASKS, N_ROWS + LATER_ROWS)
    meta, fresh = learner(holdout=0.5).fit(tasks), draw(N_TASKS, N_ROWS)
    widths = {"hyper_prior_std": width, "hyper_posterior_std": width}
    paid = learner(holdout=0, standardize=False, prior_rank=0, **widths).fit(tasks)
    [(X, y)] = draw(1, TRUTH_ROWS)
    model, (X_true, y_true) = meta.adapt(X[:N_ROWS], y[:N_ROWS]), (X[N_ROWS:-50], y[N_ROWS:-50])
    claims = {
        "bound, held-out tasks": (meta.certificate_, lambda: _true_risk(meta, unseen, True)),
        "bound, with the hyper-KL": (paid.certificate_, lambda: _true_risk(paid, unseen, True)),
        "hold-out": (meta.holdout_certificate_, lambda: _true_risk(meta, unseen, False, 0.5)),
        "betting bound": (
            meta.certify(fresh, bound="betting"),
            lambda: _true_risk(meta, unseen, True),
        ),
        "one task": (
            model.certificate_,
            lambda: np.mean(model.predict_randomized(X_true, seed) != y_true),
        ),
        "test rows": (model.certify(X[-50:], y[-50:]), lambda: 1 - model.score(X_true, y_true)),
    }
    return {kind: (c, 0.5 if noise == 0.5 else risk()) for kind, (c, risk) in claims.items()}


def _by_label(task: Task) -> Task:
    order = task[1].argsort(kind="stable")
    return task[0][order], task[1][order]


def _sorted_rows(seed: int) -> Claims:
    """Tasks of 8 rows, stored sorted by label."""
    draw = partial(make_linear_tasks, spread=0.8, random_state=np.random.RandomState(seed))
    meta = Learner(holdout=0, random_state=seed).fit(map(_by_label, draw(N_TASKS, 8)))
    fresh, unseen = list(map(_by_label, draw(300, 8))), draw(3 * TRUTH_TASKS, 8 + LATER_ROWS)
    truth = partial(_true_risk, meta, unseen, arrange=_by_label)
    return {
        "bound": (meta.certify(fresh), truth(True)),
        "hold-out": (meta.certify(fresh, method="holdout"), truth(False, 0.5)),
    }


def _unequal_sizes(seed: int) -> Claims:
    """Half the tasks have 10 noisy rows, and half have 60 clean ones."""
    rng = np.random.RandomState(seed)

    def draw(n_tasks: int, more_rows: int = 0) -> list[Task]:
        n_small = rng.binomial(n_tasks, 0.5)
        small = make_linear_tasks(n_small, 10 + more_rows, noise=0.3, random_state=rng)
        return small + make_linear_tasks(n_tasks - n_small, 60 + more_rows, random_state=rng)

    meta = Learner(holdout=0, random_state=seed).fit(draw(N_TASKS))
    fresh, unseen = draw(100), draw(TRUTH_TASKS, LATER_ROWS)
    large = [task for task in unseen if len(task[1]) > 10 + LATER_ROWS]
    return {
        "bound": (meta.certify(fresh), _true_risk(meta, unseen, True)),
        "hold-out": (meta.certify(fresh, method="holdout"), _true_risk(meta, unseen, False, 0.5)),
        "hold-out, among tasks of more than 10 rows": (
            meta.certify(fresh, method="holdout", n_support=10),
            _true_risk(meta, large, False, 10.5 / 60),
        ),
    }


def _known_tasks(seed: int) -> Claims:
    """Coin flips that the network memorises, offered again beside new rows and new tasks."""
    rng = np.random.RandomState(seed)
    draw = partial(make_linear_tasks, n_features=50, noise=0.5, random_state=rng)
    grown = draw(12, 80)
    tasks = [(X[:N_ROWS], y[:N_ROWS]) for X, y in grown]
    options = {"hidden_layer_sizes": (64,), "max_iter": 200, "kl_weight": 1, "random_state": seed}
    meta = Learner(holdout=0.25, **options).fit(tasks + tasks[:6])
    mixed = tasks + draw(12, N_ROWS)
    claims = {
        "hold-out, some tasks twice in fit": meta.holdout_certificate_,
        "hold-out, half the tasks known": meta.certify(mixed, method="holdout"),
        "bound, half the tasks known": meta.certify(mixed),
        "one task, known": meta.adapt(tasks[0]).certificate_,
        "one task, since doubled": meta.adapt(grown[0]).certificate_,
        "test rows, half known": meta.adapt(mixed[-1]).certify(grown[0]),
    }
    return {kind: (certificate, 0.5) for kind, certificate in claims.items()}


class _Cost(Loss):
    name, largest = "mean cost", 5

    def __call__(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        return 5 * (y_pred < y_true) + (y_pred > y_true)


def _losses(y: np.ndarray, predicted: np.ndarray) -> dict[str, tuple[Loss | str, float]]:
    missed, false_alarms = 1 - predicted[y == 1].mean(), predicted[y == 0].mean()
    return {
        "false negatives": ("false_negative_rate", missed),
        "false positives": ("false_positive_rate", false_alarms),
        "balanced error": ("balanced_error", (missed + false_alarms) / 2),
        "a cost up to 5": (_Cost(), _Cost()(y, predicted).mean()),
    }


def _rare_positives(seed: int) -> Claims:
    """Tasks differ in their share of positives, which is a sixth on average, and in their noise."""
    rng = np.random.default_rng(seed)

    def draw(n_tasks: int, n_rows: int) -> list[Task]:
        X = rng.normal(size=(n_tasks, n_rows, 3))
        noise = rng.exponential(0.7, (n_tasks, 1)) * rng.normal(size=(n_tasks, n_rows))
        return list(
            zip(X, 1 * (X[..., 0] + noise > rng.normal(1.4, 0.5, (n_tasks, 1))), strict=True)
        )

    meta = Learner(holdout=0, class_weight="balanced", random_state=seed).fit(draw(N_TASKS, N_ROWS))
    holdout, half = partial(meta.certify, draw(100, N_ROWS), method="holdout"), N_ROWS // 2
    unseen = draw(2 * TRUTH_TASKS, half + 5 * LATER_ROWS)
    models = meta.adapt_many([(X[:half], y[:half]) for X, y in unseen])
    later = np.array([y[half:] for _, y in unseen])
    answers = np.array([m.predict(X[half:]) for m, (X, _) in zip(models, unseen, strict=True)])
    [(X, y)] = draw(1, TRUTH_ROWS)
    model = meta.adapt(X[:half], y[:half])
    test = partial(model.certify, X[half:220], y[half:220])
    unadapted = np.mean(
        meta.predict(np.concatenate([X[half:] for X, _ in unseen])) != later.ravel()
    )
    return {
        **{
            f"hold-out, {name}": (holdout(loss=loss), truth)
            for name, (loss, truth) in _losses(later, answers).items()
        },
        "hold-out, 90% of tasks": (
            holdout(quantile=0.9),
            np.quantile((answers != later).mean(1), 0.9),
        ),
        "hold-out, no rows": (holdout(n_support=0), unadapted),
        **{
            f"test rows, {name}": (test(loss=loss), truth)
            for name, (loss, truth) in _losses(y[220:], model.predict(X[220:])).items()
        },
    }


def _drift(seed: int) -> Claims:
    """Each task's labels turn into coin flips at a random time. The truth is that of later rows."""
    rng = np.random.RandomState(seed)

    def draw(n_tasks: int) -> list[Task]:
        return [
            (X, np.where(np.arange(N_ROWS) < rng.randint(10, 50), y, rng.randint(2, size=N_ROWS)))
            for X, y in make_linear_tasks(n_tasks, N_ROWS, random_state=rng)
        ]

    meta, unseen = Learner(holdout=0, random_state=seed).fit(draw(N_TASKS)), draw(4 * TRUTH_TASKS)
    models = meta.adapt_many([(X[:20], y[:20]) for X, y in unseen])
    truth = np.mean([m.predict(X[20:]) != y[20:] for m, (X, y) in zip(models, unseen, strict=True)])
    return {
        "hold-out, ordered": (meta.certify(draw(N_TASKS), method="holdout", split="ordered"), truth)
    }


def _heavy_tails(seed: int, layers: str) -> Claims:
    """Regression on lines, with Student's noise of 2 degrees of freedom, which has no variance."""
    rng = np.random.default_rng(seed)

    def draw(n_tasks: int, n_rows: int) -> list[Task]:
        X, slopes = rng.normal(size=(n_tasks, n_rows, 3)), rng.normal(2, 1, (n_tasks, 3, 1))
        return list(zip(X, (X @ slopes)[..., 0] + rng.standard_t(2, X.shape[:2]), strict=True))

    settings = Learner.keywords | {"adapt_layers": layers, "holdout": 0, "random_state": seed}
    meta, half = PACBayesMetaRegressor(**settings).fit(draw(N_TASKS, N_ROWS)), N_ROWS // 2
    fresh, unseen = draw(300, N_ROWS), draw(TRUTH_TASKS, N_ROWS + LATER_ROWS)
    holdout = partial(meta.certify, fresh, method="holdout")
    cap = holdout().largest

    def errors(n_rows: int, predict: Callable) -> np.ndarray:
        pairs = zip(
            meta.adapt_many([(X[:n_rows], y[:n_rows]) for X, y in unseen]), unseen, strict=True
        )
        return np.abs([predict(m, X[N_ROWS:]) - y[N_ROWS:] for m, (X, y) in pairs]).clip(max=cap)

    fixed, [(X, y)] = errors(half, PACBayesRegressor.predict), draw(1, TRUTH_ROWS)
    model = meta.adapt(X[:N_ROWS], y[:N_ROWS])
    randomized = partial(
        PACBayesRegressor.predict_randomized, random_state=np.random.RandomState(seed)
    )
    own = np.abs([randomized(model, X) - y, model.predict(X) - y]).clip(max=cap)[:, 100:].mean(1)
    return {
        "hold-out": (holdout(), fixed.mean()),
        "hold-out, misses over 2": (holdout(loss=OutsideTolerance(2)), np.mean(fixed > 2)),
        "hold-out, 90% of tasks": (holdout(quantile=0.9), np.quantile(fixed.mean(1), 0.9)),
        "bound": (meta.certify(fresh), errors(N_ROWS, randomized).mean()),
        "one task": (model.certificate_, own[0]),
        "test rows": (model.certify(X[N_ROWS:100], y[N_ROWS:100]), own[1]),
    }


def _small_tasks(seed: int) -> Claims:
    """Tasks of 12 rows, on which `BettingBound` takes its form in expectation."""
    draw = partial(make_linear_tasks, noise=0.15, random_state=np.random.RandomState(seed))
    meta = Learner("fast_rate", adapt_layers="last", holdout=200, random_state=seed)
    truth = _true_risk(meta.fit(draw(260, 12)), draw(4 * TRUTH_TASKS, 12 + LATER_ROWS), True)
    bold = BettingBound(c=0.01, stake=0.95)
    return {
        "bound, chosen in place of FastRateBound": (meta.certificate_, truth),
        "in expectation, 1,000 tasks": (meta.certify(draw(1000, 12), bound=bold), truth),
    }


def _transformers(seed: int) -> Claims:
    """Coin flips with 500 columns, of which a selection can make some look telling."""
    tasks = make_linear_tasks(N_TASKS, 20, n_features=500, noise=0.5, random_state=seed)
    learner = partial(Learner, adapt_layers="last", holdout=0.5, random_state=seed)
    fits = {
        "preprocessor=SelectKBest": learner(preprocessor=SelectKBest(k=50)).fit(tasks),
        "behind StandardScaler": make_pipeline(TaskWise(StandardScaler()), learner()).fit(tasks)[
            -1
        ],
    }
    return {
        f"{kind}, {name}": (certificate, 0.5)
        for name, fit in fits.items()
        for kind, certificate in (
            ("bound", fit.certificate_),
            ("hold-out", fit.holdout_certificate_),
        )
    }


def _in_service(
    model: Any,
    draw: Callable[[int, int], tuple[pd.DataFrame, np.ndarray]],
    misses: Callable[[Any, pd.DataFrame, np.ndarray], np.ndarray],
) -> Claims:
    """Fit a grouped model, and then have it answer new tasks day by day, and learn each day."""
    certificate = model.fit(*draw(400, 0)).certify_coverage(LEVEL)
    X, y = draw(4 * TRUTH_TASKS, 400)
    miss_rates = []  # by the number of known rows
    for _, rows in X.groupby("day"):
        miss_rates.append(misses(model, rows, y[rows.index]).mean())
        model.partial_fit(rows, y[rows.index])
    # The certificate holds separately in each of these ranges of known rows.
    by_bin = [np.mean(rates) for rates in np.split(miss_rates, [1, 4])]
    return {f"a level of {LEVEL:.0%}, worst bin": (certificate, max(by_bin))}


def _ordered_classes(seed: int) -> Claims:
    """Five grades, whose order is not that of their names. The middle one is rare."""
    rng = np.random.default_rng(seed)
    grades = np.array(["poor", "fair", "good", "very good", "excellent"])

    def draw(n_tasks: int, first_id: int) -> tuple[pd.DataFrame, np.ndarray]:
        day, who = np.divmod(np.arange(N_DAYS * n_tasks), n_tasks)
        x = rng.normal(size=len(who))
        scores = x + rng.normal(0, 1.5, n_tasks)[who] + rng.logistic(size=len(who))
        y = grades[np.digitize(scores, [-2, -0.2, 0.2, 2])]
        return pd.DataFrame({"who": who + first_id, "day": day, "x": x}), y

    def misses(model: GroupedClassifier, X: pd.DataFrame, y: np.ndarray) -> np.ndarray:
        sets = model.predict_set(X, LEVEL, DELTA)
        return ~sets[y[:, None] == model.classes_]

    model = GroupedClassifier(
        Learner(adapt_layers="last"), ordinal=grades.tolist(), random_state=seed, **BY_DAY
    )
    return _in_service(model, draw, misses)


def _drifting_number(seed: int) -> Claims:
    """A random walk for each task, seen through noise, on a scale that has two ends."""
    rng = np.random.default_rng(seed)

    def draw(n_tasks: int, first_id: int) -> tuple[pd.DataFrame, np.ndarray]:
        day, who = np.divmod(np.arange(N_DAYS * n_tasks), n_tasks)
        x, noise = rng.normal(size=(2, len(who)))
        walks = rng.normal(size=(N_DAYS, n_tasks)).cumsum(axis=0)
        y = (x + walks[day, who] + noise / 2).clip(-3.3, 3.3)
        return pd.DataFrame({"who": who + first_id, "day": day, "x": x}), y

    def misses(model: GroupedRegressor, X: pd.DataFrame, y: np.ndarray) -> np.ndarray:
        low, high = model.predict_interval(X, LEVEL, DELTA).T
        return (y < low) | (y > high)

    meta = PACBayesMetaRegressor(**Learner.keywords | {"adapt_layers": "last"})
    return _in_service(GroupedRegressor(meta, random_state=seed, **BY_DAY), draw, misses)


KINDS_OF_TASK: dict[str, Callable[[int], Claims]] = {
    "noise": partial(_planes, noise=0.5),
    "planes": partial(_planes, noise=0.05),
    "planes-last-layer": partial(_planes, noise=0.05, adapt_layers="last"),
    "planes-plain-prior": partial(
        _planes, noise=0.05, width=1, plain_prior=True, hidden_layer_sizes=()
    ),
    "softmax": partial(_three_classes, shared_classes=True),
    "own-classes": partial(_three_classes, shared_classes=False),
    "small": _small_tasks,
    "transformers": _transformers,
    "sorted": _sorted_rows,
    "unequal": _unequal_sizes,
    "known": _known_tasks,
    "rare": _rare_positives,
    "drift": _drift,
    "heavy-tails": partial(_heavy_tails, layers="last"),
    "heavy-tails-all-layers": partial(_heavy_tails, layers="all"),
    "ordered-classes": _ordered_classes,
    "drifting-number": _drifting_number,
}
