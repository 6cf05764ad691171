import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from skmeta import PACBayesMetaClassifier, PACBayesMetaRegressor, PretrainedEncoder
from skmeta import bounds as b
from skmeta._data.rows import Rows
from skmeta._data.scaling import Scaling
from skmeta._learners.all_layers.learner import AllLayersLearner
from skmeta._learners.sizing import JobSize

ROOT = Path(__file__).parent.parent
DATA = Path(__file__).parent / "data"
CASES = json.loads((DATA / "reference_values.json").read_text())["cases"]
TEXT_MODEL, IMAGE_MODEL = "sentence-transformers/all-MiniLM-L6-v2", "facebook/dinov2-small"
QUICK = {
    "hidden_layer_sizes": (8,),
    "max_iter": 30,
    "adapt_max_iter": 10,
    "device": "cpu",
    "adapt_layers": "all",
}


def _settings(params):
    own_layers = {"hidden_layer_sizes": "auto"} if params.get("module") is not None else {}
    return QUICK | {"random_state": 0} | own_layers | params


def quick(*args, **params):
    """A meta-learner that fits in a blink."""
    return PACBayesMetaClassifier(*args, **_settings(params))


def quick_regressor(*args, **params):
    settings = {"adapt_layers": "last", "max_iter": 60}
    return PACBayesMetaRegressor(*args, **_settings(settings | params))


def cap_steps(monkeypatch, to_train, to_adapt):
    size, steps = JobSize.__init__, AllLayersLearner.n_steps

    def capped(self, *arguments, **limits):
        size(self, *arguments, **limits)
        self.n_steps = min(self.n_steps, to_train)

    monkeypatch.setattr(JobSize, "__init__", capped)
    monkeypatch.setattr(
        AllLayersLearner, "n_steps", lambda *given: steps(*given).clip(max=to_adapt)
    )


def lines(n_tasks, n_rows, seed, noise=1.0):
    """Regression tasks near y = 50 + 4 (x0 + x1), each with its own intercept and first slope."""
    rng = np.random.default_rng(seed)
    X, (intercepts, slopes) = (
        rng.normal(size=(n_tasks, n_rows, 3)),
        rng.normal(size=(2, n_tasks, 1)),
    )
    y = 50 + 3 * intercepts + (4 + 2 * slopes) * X[..., 0] + 4 * X[..., 1]
    return list(zip(X, y + noise * rng.normal(size=y.shape), strict=True))


def targets_for(kind, latents, rng):
    """Noisy targets of one `kind`: a family's name, "binary", "ordered" or "unordered"."""
    noisy = latents + 0.3 * rng.logistic(size=latents.shape)
    means = np.exp(latents / 2)
    return {
        "binary": (noisy > 0).astype(int),
        "ordered": np.digitize(noisy, [-1, 0, 1]),
        "unordered": np.digitize(noisy, [-0.5, 0.5]),
        "gaussian": noisy,
        "poisson": rng.poisson(4 * means).astype(float),
        "gamma": means * rng.gamma(8, 1 / 8, means.shape),
        "tweedie": rng.gamma(rng.poisson(2 * means**0.5), 10 * means**0.5),
        "beta": rng.binomial(20, 1 / (1 + np.exp(-latents))) / 20,
    }[kind]


def tasks_of(kind, n_tasks, n_rows, seed):
    """Tasks with three columns and a level each, and with `targets_for` this kind."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_tasks, n_rows, 3))
    latents = X @ [1.2, -0.5, 0] + 0.5 * rng.normal(size=(n_tasks, 1))
    return list(zip(X, targets_for(kind, latents, rng), strict=True))


def drifting_table(kind, n_tasks, n_rows):
    """Columns of ids, times and two features, and targets whose level is a random walk."""
    rng = np.random.default_rng(0)
    ids, times = np.divmod(np.arange(n_tasks * n_rows), n_rows)
    X = rng.normal(size=(len(ids), 2))
    walks = rng.normal(0, 0.7, (n_tasks, n_rows)).cumsum(axis=1).ravel()
    return np.column_stack([ids, times, X]), targets_for(kind, 0.5 * X[:, 0] + walks, rng)


def learner_for(kind, **params):
    """A quick meta-learner for `targets_for` this kind. It adapts the last layer."""
    if kind in ("binary", "ordered", "unordered"):
        return quick(**{"adapt_layers": "last", "ordinal": kind == "ordered"} | params)
    return quick_regressor(**{"family": kind} | params)


def survey(n_people, n_questions, seed):
    """Everybody answers the same questions, at random."""
    questions = np.random.default_rng(0).normal(size=(n_questions, 3)).round()
    questions[:, 0], rng = np.arange(n_questions), np.random.default_rng(seed)
    return [(questions, rng.integers(2, size=n_questions)) for _ in range(n_people)]


def downloaded(name):
    """The model's name, unless the test must be skipped as the model cannot be had."""
    pytest.importorskip("sentence_transformers")
    try:
        PretrainedEncoder(name).fit()
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    return name


def scaling_of(X, **options):
    return Scaling.fit(Rows(X, np.zeros(len(X)), np.array([len(X)])), **options)


def words(certificate):
    return " ".join(str(certificate).split())


def frames(tasks):
    return [(pd.DataFrame(X).add_prefix("x"), pd.Series(y)) for X, y in tasks]


def long_table(tasks):
    X, y = (np.concatenate(part) for part in zip(*tasks, strict=True))
    return X, y, np.repeat(np.arange(len(tasks)), [len(labels) for _, labels in tasks])


def named_bounds(
    lam=1.0, lam_env=1.0, lam_task=1.0, k=1, pacoh_lambda=None, pacoh_beta=None, c=None
):
    """Every named bound, under its key in the reference values."""
    return {
        "mlap_46": b.MLAPBound(),
        "pacoh_47": b.PACOHBound(pacoh_lambda, pacoh_beta),
        "liu_lambda_49": b.LiuLambdaBound(lam),
        "liu_kl": b.LiuKLBound(),
        "guan_classic": b.GuanClassicBound(),
        "guan_quadratic": b.GuanQuadraticBound(),
        "guan_lambda": b.GuanLambdaBound(lam),
        "guan_classic_pooled": b.GuanClassicBound(pooled=True),
        "guan_quadratic_pooled": b.GuanQuadraticBound(pooled=True),
        "guan_lambda_pooled": b.GuanLambdaBound(lam, pooled=True),
        "fast_rate_19": b.FastRateBound(lam_env, lam_task),
        "fast_rate_19_min": b.FastRateBound(None, None),
        "classic_22": b.ClassicBound(),
        "classic_22_tight": b.ClassicBound(tight=True),
        "theorem_e1": b.PowerBound(k),
        "theorem_e2": b.LogFreeBound(),
        "nested_kl_per_task": b.KLBound(pooled=False),
        "nested_kl_pooled": b.KLBound(),
    }


class HalfSquared(b.Comparator):
    """What a user would write: F = 2 s n gap^2."""

    nonnegative = True

    def __init__(self, s=0.5):
        self.s = s

    def log_moment(self, n):
        return 0 * n - np.log(1 - self.s) / 2

    def invert(self, risk, budget, n):
        return risk + (budget / (2 * self.s * n)).sqrt()


ALL_BOUNDS = named_bounds() | {
    "two_step_mixed": b.TwoStepBound(b.CatoniComparator(2), b.LinearComparator(150)),
    "two_step_own": b.TwoStepBound(HalfSquared(), HalfSquared()),
    "joint_kl": b.JointBound(b.KLComparator(), b.KLComparator()),
    "joint_own": b.JointBound(HalfSquared(), b.KLComparator("quadratic")),
}


def first_sentence(certificate):
    return " ".join(re.split(r"\n  (?=\S)", str(certificate))[0].split())
