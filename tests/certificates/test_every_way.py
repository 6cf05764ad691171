"""Every public way to a certificate, on coin flips that the network can memorise.

The true error is exactly 1/2, so any smaller number is false. A way may refuse instead.
"""

import copy
import inspect
import pickle
from contextlib import suppress
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, HalvingGridSearchCV, KFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler, TargetEncoder

import skmeta
from skmeta import (
    GroupedClassifier,
    GroupedRegressor,
    PACBayesClassifier,
    PACBayesRegressor,
    TaskWise,
    adapt,
    certify,
    plot,
    split_tasks,
)
from skmeta.bounds._betting_limits import gain_limit
from skmeta.metrics import make_bound_scorer
from tests.helpers import long_table, quick, quick_regressor, words

pytestmark = pytest.mark.filterwarnings("ignore:.*(count against|Left out|Skipped)")
METHODS = ("bound", "holdout")


def coin_flips(n_tasks, n_rows, seed, n_features=50):
    rng = np.random.default_rng(seed)
    return [
        (rng.normal(size=(n_rows, n_features)), rng.integers(2, size=n_rows))
        for _ in range(n_tasks)
    ]


def memoriser(**params):
    settings = {
        "hidden_layer_sizes": (64,),
        "max_iter": 200,
        "holdout": 0,
        "kl_weight": 1.0,
        "delta": 1e-3,
    }
    return quick(**settings | params)


TASKS, NEW = coin_flips(12, 40, 0), coin_flips(12, 40, 1)
GUISES = {
    "whole": TASKS,
    "parts": [(X[5:30], y[5:30]) for X, y in TASKS],
    "grown": [
        long_table([old, (X[:10], y[:10])])[:2] for old, (X, y) in zip(TASKS, NEW, strict=True)
    ],
    "part and new": [
        long_table([(X[:30], y[:30]), (A[:5], b[:5])])[:2]
        for (X, y), (A, b) in zip(TASKS, NEW, strict=True)
    ],
    "reversed float32": [(X[::-1].astype("f4"), y[::-1] * 1.0) for X, y in TASKS],
    "regrouped": split_tasks(*long_table(TASKS)[:2], np.arange(480) % 12),
}


@cache
def fitted():
    return memoriser().fit(TASKS)


@cache
def in_pipeline():
    return make_pipeline(TaskWise(StandardScaler()), memoriser()).fit(TASKS)


@cache
def preprocessed():
    return memoriser(preprocessor=PCA()).fit(TASKS)


def own(*models):
    last = [model[-1] if hasattr(model, "steps") else model for model in models]
    return [value for model in last for value in (model.certificate_, model.certified_bound_)]


def shown(display):
    return list(display.certificates.values())


def from_prior(tasks):
    loaded = pickle.loads(pickle.dumps(fitted().prior_))
    priors = fitted().prior_, loaded, FrozenEstimator(fitted())
    models = [PACBayesClassifier(prior).fit(*tasks[0]) for prior in priors]
    return own(*models, PACBayesClassifier(loaded, prior_fraction=0.0).fit(*tasks[0]))


def support_curve(tasks):
    display = plot.SupportCurveDisplay.from_estimator(fitted(), tasks, [10])
    return [*display.holdout, *display.bound]


def fit_with_repeats(tasks):
    meta = memoriser(holdout=0.4, max_iter=100).fit(TASKS + tasks)
    return [*own(meta), meta.holdout_certificate_]


# Each takes tasks with rows that training has seen, and gives certificates or their values.
WAYS = {
    "PACBayesMetaClassifier.fit": fit_with_repeats,
    "PACBayesMetaClassifier.adapt": lambda tasks: own(fitted().adapt(tasks[0])),
    "PACBayesMetaClassifier.adapt_many": lambda tasks: own(*fitted().adapt_many(tasks)),
    "PACBayesMetaClassifier.certify": lambda tasks: [
        fitted().certify(tasks[:8] + NEW[:8], method=method) for method in METHODS
    ],
    "PACBayesClassifier.fit": from_prior,
    "PACBayesClassifier.certify": lambda tasks: [fitted().adapt(NEW[0]).certify(tasks[0])],
    "adapt": lambda tasks: own(adapt(fitted(), tasks[0]), adapt(in_pipeline(), tasks[0])),
    "certify": lambda tasks: [
        certify(in_pipeline(), tasks[:8] + NEW[:8], method=method) for method in METHODS
    ],
    "make_bound_scorer": lambda tasks: [-make_bound_scorer(method="holdout")(fitted(), tasks)],
    "CertificateDisplay.from_estimator": lambda tasks: shown(
        plot.CertificateDisplay.from_estimator(fitted().adapt(tasks[0]))
    ),
    "BoundComparisonDisplay.from_estimator": lambda tasks: shown(
        plot.BoundComparisonDisplay.from_estimator(fitted(), tasks, bounds=["kl"])
    ),
    "SupportCurveDisplay.from_estimator": support_curve,
}


@cache
def regressor():
    settings = {"hidden_layer_sizes": (64,), "max_iter": 200, "holdout": 0, "delta": 1e-3}
    return quick_regressor(adapt_layers="all", kl_weight=1.0, **settings).fit(TASKS)


def as_errors(*certificates):
    """Any number misses a coin flip by at least 1/2 on average, or by half the cap."""
    return [c.value / min(1, c.largest) for c in certificates]


WAYS |= {
    "PACBayesMetaRegressor.fit": lambda tasks: as_errors(
        clone(regressor())
        .set_params(holdout=0.4, max_iter=60)
        .fit(TASKS + tasks)
        .holdout_certificate_
    ),
    "PACBayesMetaRegressor.adapt": lambda tasks: as_errors(
        regressor().adapt(tasks[0]).certificate_
    ),
    "PACBayesMetaRegressor.adapt_many": lambda tasks: as_errors(
        *(model.certificate_ for model in regressor().adapt_many(tasks))
    ),
    "PACBayesMetaRegressor.certify": lambda tasks: as_errors(
        *(regressor().certify(tasks[:8] + NEW[:8], method=method) for method in METHODS)
    ),
    "PACBayesRegressor.fit": lambda tasks: as_errors(
        PACBayesRegressor(regressor().prior_).fit(*tasks[0]).certificate_
    ),
    "PACBayesRegressor.certify": lambda tasks: as_errors(
        regressor().adapt(NEW[0]).certify(tasks[0])
    ),
}


def table_of(tasks, first_id=0):
    X, y, groups = long_table(tasks)
    return np.column_stack([groups + first_id, X]), y


@cache
def on_one_table(kind):
    meta = clone(fitted() if kind is GroupedClassifier else regressor())
    return kind(meta, groups=0, holdout=0).fit(*table_of(TASKS))


def refitted(kind, tasks):
    model = copy.deepcopy(on_one_table(kind)).partial_fit(*table_of(tasks, 100))
    return model.set_params(holdout=0.4, estimator__max_iter=60).refit()


def by_threshold(tasks):
    """A coin flip's precision is 1/2, so no higher one may pass."""
    table = table_of(tasks[:8] + NEW, 100)
    return [
        on_one_table(GroupedClassifier).certify_threshold(*table, precision=p) for p in (0.2, 0.51)
    ]


def by_sets(tasks):
    """The share of coin flips that the certified sets miss on fresh tasks, as an error."""
    model = refitted(GroupedClassifier, tasks)
    if (c := model.certify_coverage(0.6, delta=0.1)).is_vacuous:
        return [c]
    missed = 1 - model.predict_set(table_of(NEW, 200)[0], 0.6, 0.1).mean()
    return [c.value + 0.5 - missed]


def grouped_ways(kind):
    def fit(tasks):
        model = clone(on_one_table(kind)).set_params(holdout=0.4, estimator__max_iter=60)
        return as_errors(model.fit(*table_of(TASKS + tasks)).certificate_)

    def certify_with(first_id, method, **options):
        return lambda tasks: as_errors(
            on_one_table(kind).certify(
                *table_of(tasks[:8] + NEW, first_id), method=method, **options
            )
        )

    def gain_with(first_id):
        """On coin flips a model gains nothing over its opposite. On rows that it knows, it does."""

        def way(tasks):
            model, (X, y) = on_one_table(kind), table_of(tasks[:8] + NEW[:8], first_id)
            opposite = 1 - getattr(model, "predict_proba", model.predict)(X)
            return [0.5 - model.certify_gain(X, y, baseline=opposite, delta=0.2).value / 2]

        return way

    return {
        f"{kind.__name__}.fit": fit,
        f"{kind.__name__}.certify_gain": gain_with(0),
        f"{kind.__name__}.certify_gain under new ids": gain_with(100),
        f"{kind.__name__}.refit": lambda tasks: as_errors(refitted(kind, tasks).certificate_),
        f"{kind.__name__}.certify in turn": certify_with(100, "holdout", split="prequential"),
        f"{kind.__name__}.certify": certify_with(0, "test"),
        f"{kind.__name__}.certify under new ids": certify_with(100, "test"),
        f"{kind.__name__}.certify as fresh tasks": certify_with(100, "holdout"),
    }


WAYS |= grouped_ways(GroupedClassifier) | grouped_ways(GroupedRegressor)
WAYS["GroupedClassifier.certify_threshold"] = by_threshold
WAYS["GroupedClassifier.certify_coverage"] = by_sets
WAYS["ColdStartDisplay.from_estimator"] = lambda tasks: [
    plot.ColdStartDisplay.from_estimator(fitted(), tasks[:8] + NEW[:8]).certificate
]
WAYS["adapt_many"] = lambda tasks: own(*skmeta.adapt_many(in_pipeline(), tasks))
WAYS |= {
    "MetaPrior.adapt": lambda tasks: own(fitted().prior_.adapt(tasks[0])),
    "MetaPrior.adapt_many": lambda tasks: own(*fitted().prior_.adapt_many(tasks)),
    "extract_prior": lambda tasks: own(*skmeta.extract_prior(in_pipeline()).adapt_many(tasks)),
    "certify with a preprocessor": lambda tasks: [
        certify(preprocessed().prior_, tasks[:8] + NEW[:8], method=method) for method in METHODS
    ],
}
# These measure nothing on rows, or give no certificate.
OTHERS = {
    *(
        "predict",
        "predict_proba",
        "predict_interval",
        "predict_randomized",
        "score",
        "to_module",
        "plot",
    ),
    *("get_params", "set_params", "from_certificate", "from_prior"),
    *("HistoryDisplay.from_estimator", "PriorSpreadDisplay.from_estimator"),
    *(
        "TaskWise.fit",
        "PretrainedEncoder.fit",
        "score_samples",
        "transform",
        "fit_transform",
        "get_feature_names_out",
        "set_output",
    ),
    *("partial_fit", "TaskEffectsDisplay.from_estimator"),  # partial_fit certifies only as fit
    *("split_tasks", "make_task_scorer", "forget", "task_effects", "summary", "predict_set"),
    "ThresholdDisplay.from_estimator",
    *(
        "Monitor.update",
        "MonitorDisplay.from_monitor",
    ),  # a monitor has no model that could memorise
    *("explain", "ExplanationDisplay.from_estimator"),
    "GroupedRegressor.certify_coverage",  # it is the classifier's, on other scores
}


def public_calls():
    for module in (skmeta, skmeta.metrics, plot):
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.isfunction(value):
                yield name
            elif inspect.isclass(value) and not issubclass(value, Warning):
                for method, call in inspect.getmembers(value, inspect.isroutine):
                    if not method.startswith("_") and call.__module__.startswith("skmeta"):
                        yield f"{name}.{method}"


def test_no_public_call_is_missing_from_this_file():
    calls = {c for c in public_calls() if not {c, c.rpartition(".")[2]} & OTHERS}
    assert calls == {way.split()[0] for way in WAYS}


def test_unguarded_the_network_would_certify_far_too_little(monkeypatch):
    assert np.mean([fitted().score(*task) for task in TASKS]) > 0.9
    monkeypatch.setattr("skmeta._certificates.seen.rows.CheckedTasks.comparable", lambda *_: None)
    assert fitted().adapt(TASKS[0]).certified_bound_ < 0.4
    assert fitted().certify(TASKS, method="holdout").value < 0.45


def test_unguarded_the_network_would_certify_a_gain(monkeypatch):
    monkeypatch.setattr(
        "skmeta._certificates.gain.gain_limit", lambda *given: gain_limit(*given[:2])
    )
    assert WAYS["GroupedClassifier.certify_gain"](TASKS)[0] < 0.5


def guises_for(way):
    if any(part in way for part in ("Regressor", "refit", "coverage")):  # they share others' checks
        return ["grown"]
    if "Display" in way or way.startswith(("adapt_many", "MetaPrior", "extract", "make_")):
        return ["whole", "parts"]
    is_by_id = way.startswith("Grouped") and way.endswith((".certify", ".certify_gain"))
    return [guise for guise in GUISES if not (is_by_id and guise == "regrouped")]


@pytest.mark.parametrize(("way", "guise"), [(way, g) for way in WAYS for g in guises_for(way)])
def test_seen_rows_certify_nothing_false(way, guise):
    try:
        values = [float(each) for each in WAYS[way](GUISES[guise])]
    except ValueError as error:
        assert "were seen in training" in str(error)  # noqa: PT017
    else:
        assert min(values) >= 0.5


@pytest.mark.parametrize("way", [way for way in WAYS if "Regressor" not in way])
def test_fresh_rows_certify_something(way):
    assert min(map(float, WAYS[way](coin_flips(12, 40, 5)))) < 1


@pytest.mark.parametrize("shared_classes", [True, False])
def test_the_last_layer_learner_is_guarded_too(shared_classes):
    meta = memoriser(adapt_layers="last", shared_classes=shared_classes, max_iter=60).fit(TASKS)
    for guise in ("whole", "parts", "grown"):
        tasks = GUISES[guise]
        of_many = [meta.certify(tasks[:8] + NEW, method=method) for method in METHODS]
        assert min(map(float, [*of_many, *own(*meta.adapt_many(tasks + NEW))])) >= 0.5, guise


def oversampled(tasks, how):
    rng = np.random.default_rng(0)
    picks = {
        "tiled": lambda y: np.tile(np.arange(len(y)), 5),
        "bootstrap": lambda y: rng.integers(len(y), size=5 * len(y)),
        "one class": lambda y: np.append(np.arange(len(y)), rng.choice(np.flatnonzero(y), 100)),
        "a few": lambda y: np.append(np.arange(len(y)), np.arange(8)),
    }[how]
    return [(X[rows], y[rows]) for X, y in tasks for rows in [picks(y)]]


@pytest.mark.parametrize("how", ["tiled", "bootstrap", "one class", "a few"])
@pytest.mark.parametrize("layers", ["all", "last"])
def test_copied_rows_certify_nothing_false(how, layers):
    tasks = oversampled(coin_flips(60, 30, 2), how)
    meta = memoriser(adapt_layers=layers, max_iter=10, holdout=40, kl_weight=0.05).fit(tasks)
    [task] = oversampled(coin_flips(1, 100, 3), how)
    certificates = [
        *own(meta, meta.adapt(task)),
        meta.holdout_certificate_,
        meta.certify(oversampled(NEW, how), method="holdout", loss="balanced_error"),
        meta.adapt(NEW[0]).certify(task),
    ]
    assert min(map(float, certificates)) >= 0.5


@pytest.mark.parametrize("how", ["tiled", "bootstrap", "one class", "a few"])
def test_nor_do_they_with_no_prior(how):
    [task] = oversampled(coin_flips(1, 100, 3), how)
    model = PACBayesClassifier(hidden_layer_sizes=(64,), delta=1e-3, random_state=0).fit(*task)
    assert min(map(float, own(model))) >= 0.5


@pytest.mark.parametrize("how", ["tiled", "bootstrap", "one class"])
def test_oversampling_before_a_split_gives_no_test_rows(how):
    [(X, y)] = oversampled(coin_flips(1, 100, 3), how)
    X, X_test, y, y_test = train_test_split(X, y, random_state=0)
    model = PACBayesClassifier(hidden_layer_sizes=(64,), random_state=0).fit(X, y)
    assert model.score(X_test, y_test) > 0.75
    with suppress(ValueError):  # if most were seen
        assert model.certify(X_test, y_test).value > 0.5


def coded_table(seed=0):
    """A text column whose 5,000 values say nothing, but which a target encoder makes telling."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"code": [f"c{code}" for code in rng.integers(5000, size=2400)]})
    return X, rng.integers(2, size=2400), np.arange(2400) % 60


def by_pipeline_on_a_table(wrap):
    X, y, groups = coded_table()
    pipe = make_pipeline(wrap(TargetEncoder(cv=KFold(5))), quick())
    return pipe.fit(X, y, pacbayesmetaclassifier__groups=groups)[-1]


def encoder():
    return TaskWise(TargetEncoder(cv=KFold(5)))


LEAKS = {
    "pipeline on a table": lambda: by_pipeline_on_a_table(TaskWise),
    "plain transformer on a table": lambda: by_pipeline_on_a_table(lambda step: step),
    "pipeline on a list": lambda: make_pipeline(encoder(), quick()).fit(
        split_tasks(*coded_table())
    )[-1],
}


@pytest.mark.parametrize("leak", LEAKS)
@pytest.mark.usefixtures("few_steps")
def test_a_transformer_that_saw_the_tasks_voids_their_certificates(leak):
    meta = LEAKS[leak]()
    for certificate in (meta.certificate_, meta.holdout_certificate_):
        assert "fresh_tasks" in certificate.reason


@pytest.mark.parametrize("learned_prior", [False, True])
def test_a_transformer_that_saw_the_rows_voids_one_tasks_certificate(learned_prior):
    X, y, _ = coded_table()
    prior = quick().fit(coin_flips(4, 20, 0, n_features=1)).prior_ if learned_prior else None
    model = PACBayesClassifier(prior, max_iter=20, random_state=0)
    assert make_pipeline(encoder(), model).fit(X, y)[-1].certificate_.is_vacuous


ENCODERS = {
    "TaskWise on a list": lambda: [encoder()],
    "TaskWise": lambda: [encoder()],
    "TaskWise, then a plain step": lambda: [encoder(), FunctionTransformer(np.exp)],
    "plain": lambda: [TargetEncoder(cv=KFold(5))],
    "plain, and nested": lambda: [FunctionTransformer(), make_pipeline(TargetEncoder(cv=KFold(5)))],
}


@pytest.mark.parametrize("steps", ENCODERS)
@pytest.mark.usefixtures("few_steps")
@pytest.mark.filterwarnings("ignore:.*where they are clipped")
def test_rows_that_an_encoder_makes_alike_are_known_by_their_raw_values(steps):
    X, y, groups = coded_table()
    pipe = make_pipeline(*ENCODERS[steps](), quick(delta=1e-3, max_iter=10))
    if steps == "TaskWise on a list":
        pipe.fit(split_tasks(X, y, groups))
    else:
        pipe.fit(X, y, pacbayesmetaclassifier__groups=groups)
    pipe, tasks = pickle.loads(pickle.dumps(pipe)), split_tasks(X, y, groups)
    for known in ([(X[:30], y[:30]) for X, y in tasks], split_tasks(X, y, np.arange(2400) // 40)):
        assert all(adapt(pipe, task)[-1].certificate_.is_vacuous for task in known[:5])
        with pytest.raises(ValueError, match="tasks were seen"):
            certify(pipe, known[:12], method="holdout")
    fresh = certify(pipe, split_tasks(*coded_table(seed=1)), method="holdout")
    assert fresh.n_tasks == 60
    assert 0.5 < fresh.value < 0.65

    single = make_pipeline(*ENCODERS[steps](), PACBayesClassifier(max_iter=20, random_state=0)).fit(
        X, y
    )
    with pytest.raises(ValueError, match="500 of the 500 rows were seen"):
        certify(single, X[:500], y[:500])


@pytest.mark.parametrize("solver", ["full", "randomized"])
def test_recomputed_features_do_not_hide_the_training_tasks(solver):
    X, y, groups = long_table(TASKS)
    pipe = make_pipeline(PCA(20, svd_solver=solver, random_state=0), quick())
    pipe.fit(X.astype("f4"), y, pacbayesmetaclassifier__groups=groups)
    tasks = split_tasks(X.astype("f4"), y, groups)
    with pytest.raises(ValueError, match="12 of the 12 tasks"):
        certify(pipe, tasks, method="holdout")
    assert adapt(pipe, tasks[0])[-1].certificate_.is_vacuous


@pytest.mark.usefixtures("few_steps")
def test_the_winner_of_a_search_pays_for_its_rivals():
    tasks = coin_flips(20, 10, 0, n_features=3)
    search = GridSearchCV(quick(holdout=0.5), {"max_iter": [1, 2, 3]}, cv=2).fit(tasks)
    alone = quick(holdout=0.5, **search.best_params_).fit(tasks)
    paid, plain = search.best_estimator_.holdout_certificate_, alone.holdout_certificate_
    assert paid.risks == plain.risks
    assert paid.value == pytest.approx(
        skmeta._certificates.limits.betting_limit(plain.risks, 0.05 / 3)
    )
    assert search.best_estimator_.certified_bound_ > alone.certified_bound_
    assert sum(share for _, share in paid.delta_shares) == pytest.approx(0.05)
    assert "best of 3 candidates" in words(paid)
    assert all(m.certificate_.is_vacuous for m in search.best_estimator_.adapt_many(tasks))


def test_a_search_over_one_tasks_model_pays_too_and_an_unknown_kind_voids():
    model, grid = PACBayesClassifier(hidden_layer_sizes=(2,), random_state=0), {"max_iter": [1, 2]}
    assert (
        GridSearchCV(model, grid, cv=2).fit(*NEW[0]).best_estimator_.certificate_.n_candidates == 2
    )
    halving = HalvingGridSearchCV(model, grid, cv=2, random_state=0).fit(*NEW[0])
    assert "HalvingGridSearchCV" in halving.best_estimator_.certificate_.reason
